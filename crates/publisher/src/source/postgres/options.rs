//! Reads a PostgreSQL URL, with the variables and the password file that fill it in, as `psql` does.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use forestall_setup::{decode_text, read_certificates, read_private_key};
use forestall_tls::{Check, Trust};
use rustls::ClientConfig;

use crate::source::Database;
use crate::source::url::{ServerUrl, is_local, password};

const PORT: u16 = 5432;
/// Where Debian and Red Hat keep the server's socket, and then where its own builds do.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
/// libpq parameters that are accepted and ignored, since the publisher decides these itself.
const IGNORED: [&str; 16] = [
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "load_balance_hosts",
    "ssl_min_protocol_version",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
];

pub(super) struct Options {
    /// The first that is a primary is used.
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) application_name: String,
    /// The server's own `options`, such as `-c search_path=shop`.
    pub(super) settings: Option<String>,
}

pub(super) struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub(super) name: String,
    /// What to connect to, if not `name`.
    pub(super) address: Option<String>,
    pub(super) port: u16,
    pub(super) password: Option<String>,
    pub(super) tls: Option<Arc<ClientConfig>>,
    pub(super) is_tls_optional: bool,
}

/// A URL's parameters, and behind them the environment's.
struct Parameters<'a> {
    url: ServerUrl,
    variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Options {
    pub(super) fn new(url: ServerUrl, database: &Database<'_>) -> Result<Options, String> {
        Options::read(Parameters { url, variable: &|name| std::env::var(name).ok() }, database)
    }

    fn read(mut given: Parameters<'_>, database: &Database<'_>) -> Result<Options, String> {
        let user = given.url.take("user").or(given.url.user.take());
        let user = user.or_else(|| given.variable("PGUSER")).or_else(|| given.variable("USER"));
        let user = user.ok_or("name the user, as in postgres://USER@HOST/DATABASE")?;
        let path = Some(given.url.path.clone()).filter(|path| !path.is_empty());
        let name = given.url.take("dbname").or(path).or_else(|| given.variable("PGDATABASE"));
        let name = name.unwrap_or_else(|| user.clone());

        let mut hosts = given.hosts()?;
        given.configure_tls(&mut hosts, database.base)?;
        let named = password(database, Some("PGPASSWORD"))?;
        let file = given.take("passfile", "PGPASSFILE").map(|path| database.base.join(path));
        let file = file.or_else(|| given.in_home(".pgpass")).and_then(|it| decode_text(&it).ok());
        for host in &mut hosts {
            let listed = || find_password(file.as_deref()?, host, &name, &user);
            host.password = named.clone().or_else(listed);
        }

        let application_name = given.take("application_name", "PGAPPNAME");
        let settings = given.take("options", "PGOPTIONS");
        if given.take("gssencmode", "PGGSSENCMODE").is_some_and(|mode| mode == "require") {
            return Err("the publisher has no GSSAPI; use `sslmode` instead".to_owned());
        }
        if given.take("service", "PGSERVICE").is_some() {
            return Err(
                "the publisher reads no \"service\"; unset PGSERVICE, and write it out".into()
            );
        }
        IGNORED.iter().for_each(|key| drop(given.url.take(key)));
        given.url.finish("those that the publisher takes from libpq, such as sslmode")?;
        let application_name = application_name.unwrap_or_else(|| "forestall".to_owned());
        Ok(Options { hosts, user, database: name, application_name, settings })
    }
}

impl Parameters<'_> {
    fn variable(&self, name: &str) -> Option<String> {
        (self.variable)(name).filter(|value| !value.is_empty())
    }

    fn take(&mut self, key: &str, variable: &str) -> Option<String> {
        self.url.take(key).or_else(|| self.variable(variable))
    }

    fn in_home(&self, name: &str) -> Option<PathBuf> {
        Some(Path::new(&self.variable("HOME")?).join(name)).filter(|path| path.exists())
    }

    fn hosts(&mut self) -> Result<Vec<Host>, String> {
        let list = |text: Option<String>| -> Option<Vec<String>> {
            Some(text?.split(',').map(str::to_owned).collect())
        };
        let (own_names, own_ports): (Vec<_>, Vec<_>) = self.url.hosts.iter().cloned().unzip();
        let addresses = list(self.take("hostaddr", "PGHOSTADDR"));
        let names = list(self.url.take("host"))
            .or(Some(own_names).filter(|names| names.iter().any(|name| !name.is_empty())))
            .or_else(|| list(self.variable("PGHOST")))
            .or_else(|| addresses.clone())
            .unwrap_or_else(|| SOCKET_FOLDERS.map(str::to_owned).into());
        let ports = list(self.url.take("port"));
        let default_ports = list(self.variable("PGPORT"));
        let host = |(at, name)| {
            let pick = |ports: &Option<Vec<String>>| {
                let ports = ports.as_ref()?;
                Some(ports.get(at).unwrap_or(&ports[0]).parse().map_err(|_| "`port` is not valid"))
            };
            let url_port = own_ports.get(at).or(own_ports.first()).copied().flatten().map(Ok);
            let port = pick(&ports).or(url_port).or(pick(&default_ports)).unwrap_or(Ok(PORT))?;
            let address = addresses.as_ref().and_then(|all| all.get(at).cloned());
            Ok(Host { name, address, port, password: None, tls: None, is_tls_optional: false })
        };
        names.into_iter().enumerate().map(host).collect()
    }

    /// Without `sslmode`, a server beyond this machine must have TLS, and is verified.
    fn configure_tls(&mut self, hosts: &mut [Host], base: &Path) -> Result<(), String> {
        let is_jdbc = self.url.take("ssl").is_some_and(|ssl| ssl == "true");
        let mut mode = self.take("sslmode", "PGSSLMODE");
        if mode.is_none() && is_jdbc {
            mode = Some("require".to_owned());
        }
        let named = self.take("sslrootcert", "PGSSLROOTCERT");
        let is_system = named.as_deref() == Some("system");
        let ca = match &named {
            _ if is_system => None,
            Some(path) => Some(base.join(path)),
            None => self.in_home(".postgresql/root.crt"),
        };
        // Verifying the server stops a machine in the middle, as channel binding would.
        let is_bound = match self.take("channel_binding", "PGCHANNELBINDING").as_deref() {
            None | Some("disable" | "prefer") => false,
            Some("require") if mode.as_deref() != Some("disable") => true,
            Some("require") => return Err("channel binding needs TLS; change `sslmode`".into()),
            Some(_) => return Err("`channel_binding` must be disable, prefer or require".into()),
        };
        let client_cert = self.take("sslcert", "PGSSLCERT").map(|path| base.join(path));
        let key = self.take("sslkey", "PGSSLKEY").map(|path| base.join(path));
        let is_asked_for = mode.is_some() || named.is_some() || client_cert.is_some() || is_bound;
        let client_cert = client_cert.or_else(|| self.in_home(".postgresql/postgresql.crt"));
        let key = key.or_else(|| self.in_home(".postgresql/postgresql.key"));
        let (check, is_optional) = match mode.as_deref() {
            Some("disable") => return Ok(()),
            None | Some("verify-full") => (Check::Name, false),
            Some("allow" | "prefer" | "require" | "verify-ca") if is_bound || is_system => {
                (Check::Name, false)
            }
            Some("verify-ca") if ca.is_none() => (Check::Name, false),
            Some("require" | "verify-ca") if ca.is_some() => (Check::Authority, false),
            Some("require") => (Check::Nothing, false),
            Some("allow" | "prefer") => (Check::Nothing, true),
            Some(_) => {
                let modes = "disable, allow, prefer, require, verify-ca or verify-full";
                return Err(format!("`sslmode` must be {modes}"));
            }
        };
        let is_remote = |host: &Host| !is_local(host.address.as_ref().unwrap_or(&host.name));
        let hosts = hosts.iter_mut().filter(|host| !host.name.starts_with('/'));
        let hosts: Vec<_> = hosts.filter(|host| is_asked_for || is_remote(host)).collect();
        if hosts.is_empty() {
            return Ok(());
        }
        let trust = Trust::new(ca.as_deref().map(read_certificates).transpose()?);
        let builder = trust.checking(check).into_builder();
        let config = Arc::new(match (client_cert, key) {
            (None, _) => builder.with_no_client_auth(),
            (Some(_), None) => return Err("`sslcert` needs its `sslkey`".to_owned()),
            (Some(client_cert), Some(key)) => builder
                .with_client_auth_cert(read_certificates(&client_cert)?, read_private_key(&key)?)
                .map_err(|error| format!("`sslcert` with `sslkey`: {error}"))?,
        });
        for host in hosts {
            host.tls = Some(Arc::clone(&config));
            host.is_tls_optional = is_optional;
        }
        Ok(())
    }
}

/// From the first of the lines `host:port:database:user:password` that fits. A field may be `*`.
fn find_password(file: &str, host: &Host, database: &str, user: &str) -> Option<String> {
    let name = if host.name.starts_with('/') { "localhost" } else { &host.name };
    let wanted = [name, &host.port.to_string(), database, user];
    file.lines().map(fields).find_map(|mut fields| {
        let fits = wanted.iter().zip(&fields).all(|(ours, field)| field == "*" || field == ours);
        if fits && fields.len() > wanted.len() {
            Some(fields.swap_remove(wanted.len()))
        } else {
            None
        }
    })
}

fn fields(line: &str) -> Vec<String> {
    let mut done = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => done.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            other => field.push(other),
        }
    }
    done.push(field);
    done
}

#[cfg(test)]
mod tests {
    use forestall_filter::KeyType;

    use super::*;

    fn read(rest: &str, variables: &[(&str, &str)]) -> Result<Options, String> {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        let key_type = KeyType::Int;
        let base = Path::new("");
        let url = "";
        let table = "";
        let column = "";
        let database =
            Database { url, table, column, condition: None, key_type, password_file: None, base };
        let url = ServerUrl::parse("postgres", rest)?;
        Options::read(Parameters { url, variable: &variable }, &database)
    }

    fn endpoints(options: &Options) -> Vec<(&str, u16, bool)> {
        options.hosts.iter().map(|host| (&*host.name, host.port, host.tls.is_some())).collect()
    }

    #[test]
    fn only_a_host_beyond_this_machine_needs_tls_by_default() {
        let options = read("app@db:1,localhost:2/shop?target_session_attrs=primary", &[]).unwrap();
        assert_eq!(endpoints(&options), [("db", 1, true), ("localhost", 2, false)]);
        assert!(!options.hosts[0].is_tls_optional);
        let options = read("app@localhost/shop?hostaddr=192.0.2.1", &[]).unwrap();
        assert_eq!(endpoints(&options), [("localhost", PORT, true)]);
    }

    #[test]
    fn parameters_come_before_the_url_and_that_before_variables() {
        let variables = [("PGHOST", "/run"), ("PGPORT", "9"), ("PGUSER", "a"), ("PGDATABASE", "b")];
        let options = read("", &variables).unwrap();
        assert_eq!((endpoints(&options), &*options.user), (vec![("/run", 9, false)], "a"));
        assert_eq!(options.database, "b");
        let options =
            read("c@x:1/d?host=y,z&port=2,3&dbname=e&sslmode=disable", &variables).unwrap();
        assert_eq!(endpoints(&options), [("y", 2, false), ("z", 3, false)]);
        assert_eq!((&*options.user, &*options.database), ("c", "e"));
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (query, words) in [
            ("sslmode=yes", "verify-ca"),
            ("gssencmode=require", "GSSAPI"),
            ("service=shop", "\"service\""),
            ("channel_binding=required", "prefer or require"),
            ("channel_binding=require&sslmode=disable", "needs TLS"),
            ("sslcert=own.pem", "`sslkey`"),
            ("port=x", "`port`"),
        ] {
            assert!(read(&format!("a@b/c?{query}"), &[]).err().unwrap().contains(words), "{query}");
        }
    }

    #[test]
    fn the_password_files_first_fitting_line_counts() {
        let file = "db:1:*:app:wrong\nshort:line\ndb:*:shop:app:a\\:b\\\\\n*:*:*:*:last";
        let host = &read("app@db/shop?sslmode=disable", &[]).unwrap().hosts[0];
        assert_eq!(find_password(file, host, "shop", "app").as_deref(), Some("a:b\\"));
        assert_eq!(find_password(file, host, "other", "app").as_deref(), Some("last"));
    }
}
