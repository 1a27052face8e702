//! What a route says by itself: a redirect, a fixed response, and error pages.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use forestall_policy::Statuses;
use forestall_setup::Problem;
use forestall_site::Charset;
use http::{HeaderValue, StatusCode};
use toml::Spanned;

use super::file::RouteTable;
use super::values::StatusKey;
use crate::local::{CLOSE_CONNECTION, Fixed};
use crate::route::{ErrorPage, Template};

const PAGE_BYTES_MAX: u64 = 1 << 20;

pub(super) type PagesTable = BTreeMap<StatusKey, Spanned<PathBuf>>;

/// `None` if the route has neither `redirect` nor `respond`.
pub(super) fn fixed(table: &RouteTable, route_path: &str) -> Result<Option<Fixed>, Problem> {
    let status = |usual, is_allowed: fn(u16) -> bool, why| match &table.status {
        None => Ok(usual),
        Some(code) => StatusCode::from_u16(*code.get_ref())
            .ok()
            .filter(|status| is_allowed(status.as_u16()))
            .ok_or_else(|| Problem::at(code, why)),
    };
    match (&table.redirect, &table.respond, &table.status) {
        (Some(target), ..) => {
            let is_allowed = |code| matches!(code, 301..=303 | 307 | 308);
            let why = "a redirect's status is 301, 302, 303, 307 or 308; write one of them";
            let status = status(StatusCode::MOVED_PERMANENTLY, is_allowed, why)?;
            let text = target.get_ref().trim();
            if !(text.starts_with(['/', '{']) || text.contains("://")) {
                return Err(Problem::at(target, "write a URL with its scheme, or a /path"));
            }
            let template =
                Template::new(text, route_path).map_err(|why| Problem::at(target, why))?;
            Ok(Some(Fixed::Redirect(status, template)))
        }
        (None, Some(text), _) => {
            let is_allowed = |code| (200..600).contains(&code);
            let status = status(StatusCode::OK, is_allowed, "write a status from 200 to 599")?;
            if matches!(status.as_u16(), 204 | 304 | CLOSE_CONNECTION) && !text.get_ref().is_empty()
            {
                return Err(Problem::at(
                    text,
                    format!("a {} has no body; write \"\"", status.as_str()),
                ));
            }
            let is_url =
                ["/", "http://", "https://"].iter().any(|it| text.get_ref().starts_with(it));
            if status.is_redirection() && is_url {
                return Err(Problem::at(
                    text,
                    "this would be the body; write `redirect` for a target",
                ));
            }
            Ok(Some(Fixed::Text(status, text.get_ref().clone().into())))
        }
        (None, None, Some(code)) if *code.get_ref() == CLOSE_CONNECTION && !table.serves() => {
            let status = StatusCode::from_u16(CLOSE_CONNECTION).expect("it has three digits");
            Ok(Some(Fixed::Text(status, Default::default())))
        }
        (None, None, Some(code)) => {
            Err(Problem::at(code, "`status` is for a `redirect` or a `respond`; add one"))
        }
        (None, None, None) => Ok(None),
    }
}

/// The narrowest statuses come first.
pub(super) fn error_pages(table: &PagesTable, base: &Path) -> Result<Vec<ErrorPage>, Problem> {
    let page = |(&StatusKey(statuses), file): (&StatusKey, &Spanned<PathBuf>)| {
        if matches!(statuses, Statuses::Exactly(..400) | Statuses::Class(..4)) {
            return Err(Problem::at(file, "an error's status is 400 or more; change the key"));
        }
        let (path, mut body) = (base.join(file.get_ref()), Vec::new());
        let here = |why: String| Problem::at(file, format!("{}: {why}", path.display()));
        let read =
            File::open(&path).and_then(|it| it.take(PAGE_BYTES_MAX + 1).read_to_end(&mut body));
        if read.map_err(|error| here(format!("{error}; check the path")))? as u64 > PAGE_BYTES_MAX {
            return Err(here("an error page may have 1 MiB; make it smaller".to_owned()));
        }
        let media_type =
            forestall_site::media_type(path.as_os_str().as_encoded_bytes(), Charset::of(&body));
        let media_type = HeaderValue::try_from(&*media_type).map_err(|e| here(e.to_string()))?;
        Ok(ErrorPage { statuses, media_type, body: body.into() })
    };
    table.iter().map(page).collect()
}
