//! What the steps of the pipeline find out about a request, beside what its client sent.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use forestall_http1::Headers;

use super::target::Target;

/// Most requests have none of these, and then carry only a null pointer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Annotations {
    /// It was routed again inside the edge, so it may reach an `internal` route.
    pub(crate) is_rerouted: bool,
    /// It is the edge's own request to a forward authentication service. No access rule applies to
    /// it, and it never uses the cache.
    pub(crate) is_for_auth: bool,
    /// The client's headers, if this is a copy without its credentials. Placeholders read these,
    /// since their values are in the cache key.
    pub(crate) client_headers: Option<Headers>,
    /// What the client asked for, if a `reroute` has replaced that.
    pub(crate) client_target: Option<Target>,
    /// What its route's `rewrite` gives the origin or the files.
    pub(crate) rewritten: Option<Target>,
    /// The protocol that it asks to upgrade to.
    pub(crate) upgrade: Option<String>,
    /// The name under which it passed basic authentication.
    pub(crate) user: Option<String>,
    /// The subject of its client's certificate, once that has been checked.
    pub(crate) subject: Option<String>,
    /// The script that a `php` route found for it.
    pub(crate) script: Option<Script>,
    /// The last switch of the deployment that stands before its origin. The cache key has it.
    pub(crate) deployment_switch: Option<forestall_site::Id>,
    /// The id of the server that its sticky cookie names, or 0. Sending it sets the one that
    /// answered.
    pub(crate) sticky_server: Option<Arc<AtomicU64>>,
}

/// A script to run. The paths are decoded.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    /// The served folder, as the PHP server sees it.
    pub(crate) root: Arc<Path>,
    /// The script's path in that folder.
    pub(crate) name: Vec<u8>,
    /// What follows the script in the request's path.
    pub(crate) path_info: Vec<u8>,
}

impl Annotations {
    pub(super) const NONE: &Annotations = &Annotations {
        is_rerouted: false,
        is_for_auth: false,
        client_headers: None,
        client_target: None,
        rewritten: None,
        upgrade: None,
        user: None,
        subject: None,
        script: None,
        deployment_switch: None,
        sticky_server: None,
    };
}
