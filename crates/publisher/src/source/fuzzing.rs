//! What must hold for any database's URL.

pub use super::postgres::fuzzing::changes;
use super::url::ServerUrl;

/// The name, which is logged, has no password. `rest` follows the scheme. Nothing is connected to.
pub fn server_url(rest: &str) {
    let Ok(url) = ServerUrl::parse("postgres", rest) else { return };
    let authority = url.name["postgres://".len()..].split('/').next().unwrap_or_default();
    assert!(authority.rsplit_once('@').is_none_or(|(user, _)| !user.contains(':')));
    assert!(!url.name.contains('?'));
}
