//! Writes the whole file: listeners, TLS, limits, the log, sites and origins.

use std::net::SocketAddr;
use std::path::Path;

use forestall_access::parse_network;
use indexmap::{IndexMap, IndexSet};

use crate::Import;
use crate::context::Context;
use crate::listeners::{self, Server};
use crate::logs;
use crate::nginx::{Directive, FileSystem, Loaded, Scope, named, review};
use crate::report::{ImportError, NoteKind};
use crate::route::is_header_name;
use crate::site::Site;
use crate::toml::{Document, Table, Toml, subkey};

const INTRODUCTION: &[&str] = &[
    "Unlike nginx, Forestall compresses unless a route has `compress = false`. It sets \
     X-Forwarded-For, -Host and -Proto itself, and trusts them only from \
     `clients.trusted_proxies`.",
    "It serves no hidden files, no script's source beside an origin, and no link out of a `dir` \
     without `allow_link`. A closed path is closed in other spellings too.",
];

pub(crate) fn translate(
    loaded: &Loaded,
    path: &Path,
    files: &dyn FileSystem,
) -> Result<Import, ImportError> {
    let top = &loaded.directives[..];
    let http = named(top, "http").next().map_or(top, Directive::children);
    let mut context = Context::new(http, &loaded.folder, files);
    if !std::ptr::eq(http, top) {
        review(top, &context.report)?;
    }
    review(http, &context.report)?;
    let scope = Scope::default().inside(top).inside(http);
    let comments = context.report.take_comments();

    let mut servers = Vec::new();
    let mut server_comments = Vec::new();
    for directive in named(http, "server") {
        review(directive.children(), &context.report)?;
        servers.push(Server::new(directive, &context.report));
        server_comments.push(context.report.take_comments());
    }
    if servers.iter().all(|server| server.listens.is_empty()) {
        return Err(no_server(path, http));
    }
    let addresses = listeners::addresses(&servers);
    context.listeners = addresses.keys().copied().collect();

    let mut document = Document::default();
    document.comment(&format!("Imported from {}.", path.display()));
    for line in INTRODUCTION {
        document.comment(line);
    }
    document.comments(&comments);
    let scopes: Vec<_> = servers.iter().map(|it| scope.inside(it.directive.children())).collect();
    let has_every_port = write_listeners(&mut document, &context, &addresses, &servers, &scopes);
    write_clients(&mut document, &context, &servers, &scopes);
    let has_main_log = logs::write_main(&mut document, &context, &scope);
    document.blank_line();
    document.comment("nginx's default for `client_max_body_size`.");
    document.table("[limits]", &Table::of("body", "1MiB"));

    let sites = listeners::sites(&servers);
    let ports: IndexSet<_> = servers.iter().flat_map(Server::ports).collect();
    let needs_ports = !has_every_port
        || sites.iter().flat_map(IndexMap::values).any(|own| own.len() < ports.len());
    for ((server, sites), comments) in servers.iter().zip(sites).zip(server_comments) {
        document.blank_line();
        document.comment(&server.directive.describe());
        document.comments(&comments);
        if sites.is_empty() {
            context
                .report
                .differs(server.directive, "no host or port leads to it, so it has no site");
            document.comments(&context.report.take_comments());
            continue;
        }
        let log = logs::of_server(&context, &scope, server.directive, has_main_log);
        let site = Site::new(&context, server, &scope)?;
        for (index, (hosts, ports)) in sites.into_iter().enumerate() {
            let mut keys = Table::default();
            if !hosts.hosts.is_empty() {
                keys.set("hosts", Toml::list(hosts.hosts));
                if hosts.is_default {
                    keys.set("default", true);
                }
            }
            if needs_ports {
                let port =
                    |name: String| name.parse::<u64>().map_or_else(|_| name.into(), Toml::from);
                keys.set("ports", Toml::list(ports.into_iter().map(port)));
            }
            if let Some(log) = &log {
                keys.set("log", log.clone());
            }
            if index > 0 {
                document.blank_line();
                document.comment("The same server, on ports where it has other hosts.");
            }
            site.write(&mut document, keys);
        }
    }
    for (name, table) in context.origins.borrow().iter() {
        document.blank_line();
        document.table(&format!("[{}]", subkey("origins", name)), table);
    }
    Ok(Import { configuration: document.0, notes: context.report.sorted_notes() })
}

fn no_server(path: &Path, http: &[Directive]) -> ImportError {
    if let Some(include) = named(http, "include").next() {
        return ImportError::at(&include.source, format!("{}: {}", include.arg(0), include.arg(1)));
    }
    let advice = match named(http, "location").next() {
        Some(_) => "put `server { … }` around its locations",
        None => "name nginx.conf, or the file of one site",
    };
    ImportError::in_file(path, format!("it has no `server` that listens on a port; {advice}"))
}

/// Returns `false` if the TLS ports had to be commented out.
fn write_listeners(
    document: &mut Document,
    context: &Context<'_>,
    addresses: &IndexMap<SocketAddr, bool>,
    servers: &[Server<'_>],
    scopes: &[Scope<'_>],
) -> bool {
    let of_kind = |is_tls: bool| {
        let own = addresses.iter().filter(|(_, kind)| **kind == is_tls);
        own.map(|(address, _)| address.to_string()).collect::<Vec<_>>()
    };
    if !of_kind(false).is_empty() {
        document.blank_line();
        document.keys(&Table::of("listen", Toml::list(of_kind(false))));
    }
    if of_kind(true).is_empty() {
        return true;
    }
    let mut tls = Table::of("listen", Toml::list(of_kind(true)));
    if !of_kind(false).is_empty() {
        tls.set("redirect", false);
    }
    let mut certificates = IndexMap::new();
    for (server, scope) in servers.iter().zip(scopes) {
        if !server.listens.iter().any(|it| it.is_tls || addresses.get(&it.address) == Some(&true)) {
            continue;
        }
        for (chain, key) in
            scope.all("ssl_certificate").into_iter().zip(scope.all("ssl_certificate_key"))
        {
            let paths = [chain, key].map(|it| context.path(it.arg(0)));
            let missing = paths.iter().find(|path| !context.files.exists(path));
            if let Some(path) = missing {
                let why =
                    format!("{} is missing, so the certificate is commented out", path.display());
                context.report.add(NoteKind::MissingFile, chain, why);
            }
            certificates.insert(paths.clone(), missing.is_none());
        }
    }
    if certificates.is_empty()
        && let Some(server) = servers.iter().find(|it| it.listens.iter().any(|it| it.is_tls))
    {
        let why = "it has no `ssl_certificate`; add a [[tls.certificate]] or [tls.acme]";
        context.report.add(NoteKind::MissingFile, server.directive, why);
    }
    let has_any = certificates.values().any(|&exists| exists);
    document.blank_line();
    document.comments(&context.report.take_comments());
    if has_any {
        document.table("[tls]", &tls);
    } else {
        document.comment("HTTPS is off until it has a certificate.");
        if of_kind(false).is_empty() {
            document.comment("Then remove this port, which no site is served on.");
            document.keys(&Table::of("listen", "127.0.0.1:0"));
        }
        document.commented_table("[tls]", &tls);
    }
    for ([chain, key], exists) in certificates {
        let mut table = Table::of("chain", chain.display().to_string());
        table.set("key", key.display().to_string());
        if exists {
            document.table("[[tls.certificate]]", &table);
        } else {
            document.commented_table("[[tls.certificate]]", &table);
        }
    }
    has_any
}

/// nginx has these for each server, and Forestall for the whole edge.
fn write_clients(
    document: &mut Document,
    context: &Context<'_>,
    servers: &[Server<'_>],
    scopes: &[Scope<'_>],
) {
    let mut proxies = IndexSet::new();
    let mut header = None;
    for scope in scopes {
        for directive in scope.all("set_real_ip_from") {
            match parse_network(directive.arg(0)) {
                Ok(network) => drop(proxies.insert(network.to_string())),
                Err(why) => context.report.left_out(directive, why),
            }
            if scopes.iter().any(|other| other.get("set_real_ip_from").is_none()) {
                context.report.differs(directive, "the proxy is trusted for every site");
            }
            header = header.or(scope.get("real_ip_header"));
        }
    }
    let mut table = Table::default();
    if !proxies.is_empty() {
        table.set("trusted_proxies", Toml::list(proxies));
        let name = header.map_or("X-Real-IP", |it| it.arg(0));
        if name != "proxy_protocol" && is_header_name(name) {
            table.set("address_header", name);
        }
    }
    if let Some(server) =
        servers.iter().find(|it| it.listens.iter().any(|it| it.has_proxy_protocol))
    {
        if table.is_empty() {
            let why = "for `proxy_protocol`, list the proxies in `clients.trusted_proxies`";
            context.report.left_out(server.directive, why);
        } else {
            table.remove("address_header");
            table.set("proxy_protocol", true);
        }
    }
    let comments = context.report.take_comments();
    if !table.is_empty() || !comments.is_empty() {
        document.blank_line();
        document.comments(&comments);
        document.table("[clients]", &table);
    }
}
