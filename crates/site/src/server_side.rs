//! Recognises, by name, the files that an application runs or reads and never sends.
//!
//! A name that is missed here gives away source and passwords. One that is caught by mistake is
//! only left to the origin.

/// Scripts and templates that a web server runs in place. So is any extension that starts
/// with `php`.
const SCRIPTS: &[&str] = &[
    "phtml", "pht", "phar", "ctp", "asp", "aspx", "asa", "asax", "ascx", "ashx", "asmx", "cshtml",
    "vbhtml", "jsp", "jspx", "jspf", "cfm", "cfml", "cfc", "cgi", "fcgi", "wsgi", "psgi", "shtml",
    "shtm",
];

/// These count only as the last extension, since several are also words or languages, as in
/// `terms.pl.pdf`.
const SOURCES: &[&str] = &[
    "inc", "module", "install", "theme", "engine", "profile", "py", "pyc", "pyo", "rb", "ru",
    "rake", "pl", "pm", "lua", "java", "class", "cs", "vb", "go", "ex", "exs", "erb", "haml",
    "slim", "twig", "tpl", "jinja", "ejs", "pug", "razor",
];
const SETTINGS_AND_DATA: &[&str] = &[
    "env",
    "ini",
    "conf",
    "config",
    "cfg",
    "properties",
    "htaccess",
    "htpasswd",
    "key",
    "pem",
    "pfx",
    "jks",
    "sql",
    "sqlite",
    "db",
    "mdb",
    "log",
];

/// The starts of whole names, whose extensions say nothing or are also those of public files.
const SECRETS: &[&str] = &[
    "appsettings.",
    "auth.json",
    "composer.json",
    "composer.lock",
    "credentials.json",
    "credentials.yml",
    "database.yml",
    "docker-compose.",
    "error_log",
    "htpasswd",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "secrets.json",
    "secrets.yaml",
    "secrets.yml",
    "wp-config",
];

/// What editors and people add to a file's name when they keep a copy.
const BACKUPS: &[&str] = &["bak", "backup", "old", "orig", "save", "swp", "swo", "tmp", "rej"];
/// What else may follow the real extension.
const WRAPPERS: &[&str] = &["gz", "br", "zst", "bz", "xz", "zip", "dist", "sample", "example", ""];

/// A name that ends in one of these is an asset, even `highlight.php.js`.
const ASSETS: &[&str] =
    &["js", "mjs", "css", "map", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico"];

/// Whether `path` names a script that a web server runs, such as `/a.php`, or a copy of one.
pub fn is_server_script(path: &[u8]) -> bool {
    let name = file_name(path);
    if extensions(name).next_back().is_some_and(|last| is_among(last, ASSETS)) {
        return false;
    }
    extensions(name).any(|it| starts_with(it, "php") || is_among(it, SCRIPTS))
}

/// Whether `path` names such a script, other source, settings, a database, a log or a backup.
pub fn is_server_side(path: &[u8]) -> bool {
    let name = file_name(path);
    let is_java_folder = |segment| is_among(segment, &["web-inf", "meta-inf"]);
    if path.split(|&byte| byte == b'/').any(is_java_folder) || name.ends_with(b"~") {
        return true;
    }
    let last = extensions(name).rfind(|it| !is_among(it, WRAPPERS)).unwrap_or_default();
    if is_among(last, ASSETS) {
        return false;
    }
    is_server_script(path)
        || SECRETS.iter().any(|start| starts_with(name, start))
        || name.rsplit(|&byte| byte == b'.').next().is_some_and(|it| is_among(it, &["p12"]))
        || [SOURCES, SETTINGS_AND_DATA, BACKUPS].iter().any(|list| is_among(last, list))
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// The letters after each dot. So `a.php5`, `a.php_old`, `a.php~` and `a.php::$DATA` have `php`.
fn extensions(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let first_dot = name.iter().position(|&byte| byte == b'.').unwrap_or(name.len());
    name[first_dot..].split(|&byte| byte == b'.').map(|part| {
        let letters = part.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        &part[..letters]
    })
}

fn is_among(word: &[u8], list: &[&str]) -> bool {
    list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

fn starts_with(word: &[u8], start: &str) -> bool {
    word.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn source_and_its_copies_are_recognised_in_any_spelling() {
        let names = "a.php a.PHP a.php5 a.phtml a.php. a.php~ #a.php# a.php.bak a.php.txt a.php_old \
                     a.phpbak a.php.gz a.php::$DATA a.php.2024 a.aspx.cs a.jsp a.inc a.py a.py.1 \
                     a.py. a.rb.orig Web.config prod.env dump.sql.gz db.sqlite3 debug.log a.bak \
                     wp-config.txt server.pem a.P12 id_rsa database.yml appsettings.Production.json \
                     a.js~ WEB-INF/web.xml";
        for name in names.split(' ') {
            assert!(is_server_side(format!("/x/{name}").as_bytes()), "{name}");
        }
    }

    #[test]
    fn what_pages_load_and_link_to_is_not() {
        let names = "index.html app.js app.js.gz highlight.php.js a.module.css terms.pl.pdf php \
                     php.png messages.cs.json openapi.yaml install.sh a.php/b.txt a.3f9a1c2e.wasm";
        for name in names.split(' ') {
            assert!(!is_server_side(format!("/x/{name}").as_bytes()), "{name}");
        }
    }
}
