//! The bearer token that changes through the admin port need.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::config::decode_text;

const VARIABLE: &str = "FORESTALL_TOKEN";

/// A token that the operator chose, or else the one in the user's private file.
#[derive(Clone, Default)]
pub struct Token(Option<String>);

impl Token {
    /// The token in `file` if one is named, or else in `FORESTALL_TOKEN`.
    pub fn find(file: Option<&Path>) -> Result<Token, String> {
        let chosen = match (file, std::env::var_os(VARIABLE)) {
            (Some(path), _) => read(path)?,
            (None, Some(text)) if !text.is_empty() => check(&text.to_string_lossy(), VARIABLE)?,
            _ => return Ok(Token(None)),
        };
        Ok(Token(Some(chosen)))
    }

    /// Makes the private file if need be. Without any token the edge runs, but cannot be purged.
    pub(crate) fn for_server(&self) -> Option<String> {
        let private = || {
            let path = private_file()?;
            if !path.exists() {
                create(&path)
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            }
            read(&path)
        };
        let token = self.0.clone().map_or_else(private, Ok);
        token.inspect_err(|why| tracing::warn!("{why}; set {VARIABLE} to allow purges")).ok()
    }

    pub(super) fn for_client(&self) -> Result<String, String> {
        let private = || read(&private_file()?);
        let token = self.0.clone().map_or_else(private, Ok);
        token.map_err(|why| format!("{why}; run this as the edge's user, or set {VARIABLE}"))
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token(..)")
    }
}

fn private_file() -> Result<PathBuf, String> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir);
    Ok(folder.ok_or("this user has no home folder for a token")?.join("forestall/token"))
}

/// The file appears whole or not at all, so two edges that start together agree on it.
fn create(path: &Path) -> io::Result<()> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(io::Error::other)?;
    let text = blake3::Hash::from(secret).to_hex();
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(&blake3::hash(&secret).to_hex()[..8]);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{text}").and_then(|()| fs::hard_link(&draft, path));
    fs::remove_file(&draft)?;
    linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

fn read(path: &Path) -> Result<String, String> {
    let place = format!("the token file {}", path.display());
    let text = decode_text(path).map_err(|why| format!("{place}: {why}"))?;
    check(&text, &place)
}

fn check(text: &str, place: &str) -> Result<String, String> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{place} must hold one word of ASCII letters, digits and signs"));
    }
    Ok(token.to_owned())
}
