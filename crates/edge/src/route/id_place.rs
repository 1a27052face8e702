//! Finds the id in a request's target.
//!
//! Reading an id otherwise than the origin does could give a 404 for a row that exists.

use std::borrow::Cow;

use forestall_site::RequestPath;
use percent_encoding::percent_decode_str;

use super::pattern::Parameter;
use crate::message::Target;

/// No request creates more rows than this by its URL alone.
const QUERY_VALUES_MAX: usize = 16;

/// Where a route's requests have their id.
#[derive(Debug)]
pub(crate) enum IdPlace {
    Segment(Parameter),
    /// The query parameter of this name.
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
            IdPlace::Query(name) => unambiguous_value(query?, name)?,
        };
        // A NUL is an encoded slash, `;` starts a matrix parameter, and `%` may be decoded again.
        let is_ambiguous = id.iter().any(|byte| matches!(byte, ..b' ' | b';' | b'%'));
        if id.is_empty() || is_ambiguous || str::from_utf8(&id).is_err() {
            return None;
        }
        Some(id)
    }

    /// Every id that an origin might take the target to name.
    pub(crate) fn possible(&self, path: &RequestPath<'_>, query: Option<&str>) -> Vec<String> {
        let mut ids = Vec::new();
        match self {
            IdPlace::Segment(parameter) => {
                if let Some(segment) = parameter.capture(path.as_bytes())
                    && let Ok(id) = str::from_utf8(segment)
                {
                    ids.push(id.replace('\0', "/"));
                }
            }
            IdPlace::Query(name) => {
                for value in query_values(query.unwrap_or_default(), name).take(QUERY_VALUES_MAX) {
                    ids.extend(decode(value));
                    ids.extend(decode(&value.replace('+', " ")));
                }
            }
        }
        // An origin may decode twice, drop a matrix parameter or an extension, or ignore case.
        let normalisations: [fn(&str) -> Option<String>; 4] = [
            decode,
            |id| Some(id.split_once(';')?.0.to_owned()),
            |id| Some(id.rsplit_once('.')?.0.to_owned()),
            |id| Some(id.to_lowercase()),
        ];
        for normalise in normalisations {
            let normalised: Vec<_> = ids.iter().filter_map(|id| normalise(id)).collect();
            ids.extend(normalised);
            ids.sort();
            ids.dedup();
        }
        ids.retain(|id| !id.is_empty());
        ids
    }

    /// The target for a report, without the rest of its query, which may hold secrets.
    pub(crate) fn shown(&self, target: &Target) -> String {
        match self {
            IdPlace::Segment(_) => target.path().to_owned(),
            IdPlace::Query(name) => {
                let id = query_values(target.query().unwrap_or_default(), name).next();
                format!("{}?{name}={}", target.path(), id.unwrap_or_default())
            }
        }
    }
}

/// The decoded value of the parameter `name`, if every origin would find the same one.
fn unambiguous_value<'a>(query: &'a str, name: &str) -> Option<Cow<'a, [u8]>> {
    // Some origins split a query at `;`.
    if query.contains(';') {
        return None;
    }
    let mut values = query_values(query, name);
    let value = values.next()?;
    // Not all take `+` for a space, or the same one of several values.
    if value.contains('+') || values.next().is_some() {
        return None;
    }
    Some(percent_decode_str(value).into())
}

/// The values, still encoded, of the parameters that an origin might take for `name`. One that only
/// resembles it, such as `ID` or `id[]`, counts as an empty value.
fn query_values<'a>(query: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    query.split('&').filter_map(move |pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let key = Cow::from(percent_decode_str(key));
        if *key == *name.as_bytes() {
            return Some(value);
        }
        let stem = key.split(|&byte| byte == b'[').next().unwrap_or_default();
        if stem.eq_ignore_ascii_case(name.as_bytes()) { Some("") } else { None }
    })
}

/// `None` if the result is not UTF-8.
fn decode(text: &str) -> Option<String> {
    Some(percent_decode_str(text).decode_utf8().ok()?.into_owned())
}
