//! Routes as plain data, and the matching that picks one for a request. Nothing here does I/O.

mod access;
mod backend;
mod concurrency;
mod condition;
mod field;
mod file_aliases;
mod file_search;
mod fixed;
mod gate;
mod header_aliases;
mod id_place;
mod interpretations;
mod path;
mod path_confusion;
mod path_index;
mod path_matcher;
mod pattern;
mod placeholder;
mod prefix;
mod rate;
mod reroute;
mod response_headers;
mod response_rule;
mod route_list;
mod router;
mod settings;
mod template;
mod text_match;
mod trust;
mod unreachable;

pub(crate) use access::{
    AccessRules, Applying, BasicAuth, CertificateRule, ForwardAuth, Guard, Guards, PasswordFile,
    RuleSet,
};
pub(crate) use backend::{Backend, Files};
pub(crate) use concurrency::{ClientCounts, ClientSlot};
pub(crate) use condition::{Condition, Test};
pub(crate) use field::{Field, RequestInfo};
pub(crate) use file_search::{FileSearch, Php};
pub(crate) use fixed::{ErrorPage, Fixed};
pub(crate) use gate::Gate;
pub(crate) use header_aliases::ReservedNames;
pub(crate) use id_place::IdPlace;
pub(crate) use interpretations::may_have_dot_dot;
pub(crate) use path::{SCRIPT_SPLITS_MAX, script_splits};
pub(crate) use path_matcher::PathMatcher;
pub(crate) use pattern::{Parameter, Pattern};
pub(crate) use placeholder::{Inputs, Scope};
pub(crate) use prefix::Prefix;
pub(crate) use rate::{RateLimit, network_of};
pub(crate) use reroute::{ErrorRoute, Reroute, split_route_name};
pub(crate) use response_headers::{
    CACHEABILITY_HEADERS, LIFETIME_HEADERS, child_strip_list, proxied_strip_list,
};
pub(crate) use response_rule::{CookieEdits, ResponseRule, matching_rules};
pub(crate) use route_list::{Precedence, RouteEntry, RouteKind, RouteList, RouteSearch, Unrouted};
pub(crate) use router::{Port, Router, Site, SiteLog};
pub(crate) use settings::{Bandwidth, RequestLimit, Route, StripLists, Timeouts, Withheld};
pub(crate) use template::{Template, check_header_value, with_plain_slashes};
pub(crate) use text_match::{TextMatch, compile_regex};
pub(crate) use trust::Trust;
