//! Where a request is sent to be routed again: a route's `reroute` and `on_error`.

use forestall_policy::Statuses;

use super::template::Template;

/// It has a name, a target or both.
#[derive(Clone, Debug)]
pub(crate) struct Reroute {
    /// The `name` of the routes to choose among.
    pub(crate) name: Option<String>,
    /// The request's new target.
    pub(crate) target: Option<Template>,
}

/// Another route's response, in place of an error with one of these statuses.
#[derive(Debug)]
pub(crate) struct ErrorRoute {
    pub(crate) statuses: Statuses,
    pub(crate) reroute: Reroute,
    /// The client gets the error's status, and not that of the other response.
    pub(crate) keeps_status: bool,
}

impl Reroute {
    /// As it was written.
    pub(crate) fn describe(&self) -> String {
        let name = self.name.iter().map(|name| format!("@{name}"));
        name.chain(self.target.iter().map(|target| target.text.clone())).collect()
    }
}

/// Splits `@name/path` into the name and the rest. Either may be missing.
pub(crate) fn split_route_name(text: &str) -> (Option<&str>, &str) {
    let Some(named) = text.strip_prefix('@') else { return (None, text) };
    let (name, rest) = named.split_at(named.find(['/', '{']).unwrap_or(named.len()));
    (Some(name), rest)
}
