//! A database server's URL, its password, and the TLS that guards that.
//!
//! No message here quotes the URL, since a mistyped one may hold a password anywhere.

use std::net::IpAddr;
use std::sync::Arc;

use forestall_setup::{decode_text, read_certificates};
use forestall_tls::ClientBuilder;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;

use super::Database;

const PASSWORD_VARIABLE: &str = "FORESTALL_SOURCE_PASSWORD";
pub(super) const PASSWORD_ADVICE: &str = "set FORESTALL_SOURCE_PASSWORD, or name a `password_file`";

/// `scheme://user@host:port,host:port/path?key=value`
pub(super) struct ServerUrl {
    /// The URL without its query.
    pub(super) name: String,
    pub(super) user: Option<String>,
    pub(super) hosts: Vec<(String, Option<u16>)>,
    pub(super) path: String,
    parameters: Vec<(String, String)>,
}

impl ServerUrl {
    pub(super) fn parse(scheme: &str, rest: &str) -> Result<ServerUrl, String> {
        let in_url =
            || format!("a password in a URL ends up in logs; remove it, and {PASSWORD_ADVICE}");
        let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = address.split_once('/').unwrap_or((address, ""));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        // A password with a `/` or a `?` in it puts the `@` further on.
        let is_cut =
            rest[authority.len()..].contains('@') && user.is_empty() && hosts.contains(':');
        if user.contains(':') || is_cut {
            return Err(in_url());
        }
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if key.eq_ignore_ascii_case("password") {
                return Err(in_url());
            }
            Ok((key.to_owned(), decode(value)?))
        });
        Ok(ServerUrl {
            parameters: pairs.collect::<Result<_, _>>()?,
            name: format!("{scheme}://{address}"),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            hosts: hosts
                .split(',')
                .filter(|h| !h.is_empty())
                .map(host)
                .collect::<Result<_, _>>()?,
            path: decode(path)?,
        })
    }

    /// Removes a parameter, and returns its value.
    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let values = self.parameters.extract_if(.., |(other, _)| other == key);
        values.last().map(|(_, value)| value)
    }

    /// Fails if any parameter has not been taken.
    pub(super) fn finish(&self, known: &str) -> Result<(), String> {
        match self.parameters.first() {
            Some((key, _)) => Err(format!("the URL's parameter {key:?} is none of {known}")),
            None => Ok(()),
        }
    }

    /// Beyond this machine, TLS is the default. Where there is TLS, the server is verified.
    pub(super) fn tls(
        &mut self,
        database: &Database<'_>,
    ) -> Result<Option<Arc<ClientConfig>>, String> {
        let mode = self.take("sslmode");
        let authority = self.take("sslrootcert");
        match mode.as_deref() {
            Some("disable") => return Ok(None),
            None if authority.is_none() && self.hosts.iter().all(|(host, _)| is_local(host)) => {
                return Ok(None);
            }
            None | Some("require" | "verify-ca" | "verify-full") => {}
            Some(_) => return Err("`sslmode` must be verify-full or disable".to_owned()),
        }
        let ca = match authority.filter(|path| path != "system") {
            Some(path) => Some(read_certificates(&database.base.join(path))?),
            None => None,
        };
        Ok(Some(Arc::new(ClientBuilder::new(ca).build().map_err(|error| error.to_string())?)))
    }
}

/// The password in the named file, or in our variable, or in the database's usual one.
pub(super) fn password(
    database: &Database<'_>,
    usual: Option<&str>,
) -> Result<Option<String>, String> {
    let Some(path) = database.password_file.map(|path| database.base.join(path)) else {
        let variables = [PASSWORD_VARIABLE].into_iter().chain(usual);
        return Ok(variables.filter_map(|name| std::env::var(name).ok()).find(|p| !p.is_empty()));
    };
    let text = decode_text(&path).map_err(|why| format!("{}: {why}", path.display()))?;
    match text.trim_matches('\n') {
        line if line.is_empty() || line.contains('\n') => {
            Err(format!("{} must hold the password, on one line", path.display()))
        }
        line => Ok(Some(line.to_owned())),
    }
}

pub(super) fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "the URL has an escape that is not UTF-8".to_owned())
}

fn host(text: &str) -> Result<(String, Option<u16>), String> {
    let (name, port) = match text.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        Some((name, port)) => {
            (name, Some(port.parse().map_err(|_| "the URL's port is not valid")?))
        }
        None => (text, None),
    };
    Ok((decode(name.trim_matches(['[', ']']))?, port))
}

/// Whether a host is this machine: a loopback host, or the folder of a Unix socket.
pub(super) fn is_local(host: &str) -> bool {
    is_loopback(host) || host.starts_with('/')
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_taken_apart() {
        let mut url = ServerUrl::parse("x", "a%40b@one,[::1]:9/my%20db?k=%2Fv&other=1").unwrap();
        assert_eq!(url.user.as_deref(), Some("a@b"));
        assert_eq!(url.hosts, [("one".to_owned(), None), ("::1".to_owned(), Some(9))]);
        assert_eq!((url.take("k").as_deref(), url.path.as_str()), (Some("/v"), "my db"));
        assert!(url.finish("k").unwrap_err().contains("\"other\""));
    }

    #[test]
    fn a_password_is_refused_without_being_repeated() {
        for rest in ["u:hunter2@h/d", "u:hun/ter2@h/d", "u:12?ter2@h/d", "u@h/d?password=hunter2"] {
            let message = ServerUrl::parse("x", rest).err().unwrap();
            assert!(message.contains(PASSWORD_VARIABLE) && !message.contains("ter2"), "{message}");
        }
    }
}
