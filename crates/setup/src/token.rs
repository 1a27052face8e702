//! The bearer tokens that guard an edge's admin port and a publisher's routes.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use subtle::ConstantTimeEq;

use crate::decode_text;

const VARIABLE: &str = "FORESTALL_TOKEN";
const READ_VARIABLE: &str = "FORESTALL_READ_TOKEN";

/// A token that the operator chose, or else the one in the user's private file.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Token(Option<String>);

impl Token {
    /// The token in `file` if one is named, or else in `FORESTALL_TOKEN`.
    pub fn find(file: Option<&Path>) -> Result<Token, String> {
        from_file_or_env(file, VARIABLE).map(Token)
    }

    /// The token that only reads id sets: in `file`, or else in `FORESTALL_READ_TOKEN`.
    pub fn find_for_reading(file: Option<&Path>) -> Result<Option<String>, String> {
        from_file_or_env(file, READ_VARIABLE)
    }

    /// Makes the private file if need be. Without any token a server runs, but takes no changes.
    pub fn for_server(&self) -> Option<String> {
        let private = || {
            let path = private_file()?;
            if !path.exists() {
                create(&path)
                    .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            }
            read(&path)
        };
        let token = self.0.clone().map_or_else(private, Ok);
        token.inspect_err(|why| tracing::warn!("{why}; set {VARIABLE} to allow changes")).ok()
    }

    /// The token to send, which the private file supplies to the server's own user.
    pub fn for_client(&self) -> Result<String, String> {
        let private = || read(&private_file()?);
        let token = self.0.clone().map_or_else(private, Ok);
        token.map_err(|why| format!("{why}; run this as the server's user, or set {VARIABLE}"))
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The token in the value of an `Authorization` header.
pub fn bearer(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("bearer ".len())?;
    if scheme.eq_ignore_ascii_case(b"bearer ") { Some(token.trim_ascii()) } else { None }
}

/// Compares tokens in constant time.
pub fn same_token(ours: &str, theirs: &[u8]) -> bool {
    ours.as_bytes().ct_eq(theirs).into()
}

/// The folder for state that must survive restarts.
pub fn state_folder() -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("forestall"))
}

fn from_file_or_env(file: Option<&Path>, variable: &str) -> Result<Option<String>, String> {
    match (file, std::env::var_os(variable)) {
        (Some(path), _) => read(path).map(Some),
        (None, Some(text)) if !text.is_empty() => {
            check(&text.to_string_lossy(), variable).map(Some)
        }
        _ => Ok(None),
    }
}

fn private_file() -> Result<PathBuf, String> {
    Ok(state_folder().ok_or("this user has no home folder for a token")?.join("token"))
}

/// The file appears whole or not at all, so two servers that start together agree on it.
fn create(path: &Path) -> io::Result<()> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(io::Error::other)?;
    let text = blake3::Hash::from(secret).to_hex();
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let temporary = path.with_extension(&blake3::hash(&secret).to_hex()[..8]);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
    let linked = writeln!(file, "{text}").and_then(|()| fs::hard_link(&temporary, path));
    fs::remove_file(&temporary)?;
    linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

fn read(path: &Path) -> Result<String, String> {
    let source = format!("the token file {}", path.display());
    let text = decode_text(path).map_err(|why| format!("{source}: {why}"))?;
    check(&text, &source)
}

fn check(text: &str, source: &str) -> Result<String, String> {
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("{source} must hold one word of ASCII letters, digits and signs"));
    }
    Ok(token.to_owned())
}
