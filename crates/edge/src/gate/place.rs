//! Finds the id in a request's target.

use std::borrow::Cow;

use forestall_site::RequestPath;
use http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

use crate::route::Parameter;

/// No request creates more rows than this by its URL alone.
const CANDIDATES_MAX: usize = 16;

/// Where a route's requests have their id.
#[derive(Debug)]
pub(crate) enum IdPlace {
    Segment(Parameter),
    /// The query's parameter of this name.
    Query(String),
}

impl IdPlace {
    /// The id, if no origin could read it any other way.
    pub(crate) fn certain<'a>(
        &self,
        path: &'a RequestPath<'_>,
        query: Option<&'a str>,
    ) -> Option<Cow<'a, [u8]>> {
        let id = match self {
            IdPlace::Segment(parameter) => parameter.capture(path.as_bytes())?.into(),
            IdPlace::Query(name) => {
                // Some origins split at `;`, and not all take `+` for a space.
                let mut values = values(query.filter(|query| !query.contains(';'))?, name);
                let only = values.next().filter(|value| !value.contains('+'));
                Cow::from(percent_decode_str(only.filter(|_| values.next().is_none())?))
            }
        };
        // A NUL is an encoded slash, `;` starts a matrix parameter, and `%` may be decoded again.
        let is_plain = |byte: &u8| !matches!(byte, ..b' ' | b';' | b'%');
        (!id.is_empty() && id.iter().all(is_plain) && str::from_utf8(&id).is_ok()).then_some(id)
    }

    /// Every id that an origin might take the target to name.
    pub(crate) fn possible(&self, path: &RequestPath<'_>, query: Option<&str>) -> Vec<String> {
        let mut ids: Vec<String> = match self {
            IdPlace::Segment(parameter) => {
                let text =
                    parameter.capture(path.as_bytes()).and_then(|id| str::from_utf8(id).ok());
                text.map(|text| text.replace('\0', "/")).into_iter().collect()
            }
            IdPlace::Query(name) => values(query.unwrap_or_default(), name)
                .take(CANDIDATES_MAX)
                .flat_map(|value| [value.to_owned(), value.replace('+', " ")])
                .filter_map(|value| {
                    Some(percent_decode_str(&value).decode_utf8().ok()?.into_owned())
                })
                .collect(),
        };
        let readings: [fn(&str) -> Option<String>; 4] = [
            |id| Some(percent_decode_str(id).decode_utf8().ok()?.into_owned()),
            |id| Some(id.split_once(';')?.0.to_owned()),
            |id| Some(id.rsplit_once('.')?.0.to_owned()),
            |id| Some(id.to_lowercase()),
        ];
        for read in readings {
            let others: Vec<_> = ids.iter().filter_map(|id| read(id)).collect();
            ids.extend(others);
            ids.sort();
            ids.dedup();
        }
        ids.retain(|id| !id.is_empty());
        ids
    }

    /// The target for a report, without the rest of its query, which may hold secrets.
    pub(super) fn shown(&self, target: &PathAndQuery) -> String {
        match self {
            IdPlace::Segment(_) => target.path().to_owned(),
            IdPlace::Query(name) => {
                let id = values(target.query().unwrap_or_default(), name).next();
                format!("{}?{name}={}", target.path(), id.unwrap_or_default())
            }
        }
    }
}

/// The values, still encoded, of the parameters that an origin might take for `name`. One that only
/// resembles it, such as `ID` or `id[]`, counts as an empty value.
fn values<'a>(query: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    query.split('&').filter_map(move |pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let key = Cow::from(percent_decode_str(key));
        let stem = key.split(|&byte| byte == b'[').next().unwrap_or_default();
        if *key == *name.as_bytes() {
            return Some(value);
        }
        stem.eq_ignore_ascii_case(name.as_bytes()).then_some("")
    })
}
