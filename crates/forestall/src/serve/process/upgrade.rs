//! Starts the installed program from the running edge, so that it has the same user, arguments,
//! environment and control group.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tokio::net::UnixStream;

/// It is set for a process whose standard input is a connection to the edge that it takes over.
const VARIABLE: &str = "FORESTALL_TAKEOVER_ON_STDIN";

/// Runs its arguments in the background with its own standard input, and exits. The new process
/// then becomes the service manager's child, which is how that learns when it ends.
const DETACH: &str = r#"exec 3<&0; "$@" <&3 3<&- &"#;

/// Says why, if this process cannot be replaced by one that it starts.
pub(super) fn is_possible() -> Result<(), String> {
    if std::process::id() == 1 {
        return Err("it is its container's first process; replace the container instead".into());
    }
    Ok(())
}

/// Whether the program's file is no longer the one that is running.
pub(super) fn is_installed() -> bool {
    let id = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let installed = program().and_then(|path| id(&path));
    installed.is_some() && installed != id(Path::new("/proc/self/exe"))
}

/// Returns the connection to the new process.
pub(super) fn start_new_process() -> Result<UnixStream, String> {
    is_possible()?;
    let program = program().ok_or("the program's file is gone; install it again")?;
    let start = || {
        let (ours, theirs) = net::UnixStream::pair()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", DETACH, "sh"]).arg(&program).args(env::args_os().skip(1));
        shell.env(VARIABLE, "1").stdin(OwnedFd::from(theirs)).status()?;
        to_async(ours)
    };
    start().map_err(|error| format!("cannot start {} with /bin/sh: {error}", program.display()))
}

/// The connection to the edge that started this process, if one did.
pub(super) fn stream_from_old_process() -> io::Result<Option<UnixStream>> {
    if env::var_os(VARIABLE).is_none() {
        return Ok(None);
    }
    let stream = io::stdin().as_fd().try_clone_to_owned()?;
    to_async(stream.into()).map(Some)
}

/// The file that this process's command names now. A link there may have been switched.
fn program() -> Option<PathBuf> {
    let name = PathBuf::from(env::args_os().next()?);
    if name.components().count() > 1 {
        return name.is_file().then_some(name);
    }
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(&name)).find(|path| path.is_file())
}

fn to_async(stream: net::UnixStream) -> io::Result<UnixStream> {
    stream.set_nonblocking(true)?;
    UnixStream::from_std(stream)
}
