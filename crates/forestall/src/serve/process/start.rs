//! Starts the server: on ports of its own, or in place of a running edge.

use forestall_edge::config::{ConfigError, ConfigWatch, Flags, Settings, Source};
use forestall_edge::takeover::{ControlSocket, Identity, Predecessor, RunningEdge, Trial};
use forestall_edge::{Clock, Server};

use super::upgrade;
use crate::messages::print_status;
use crate::systemd::{self, Activated};

#[derive(Debug, clap::Args)]
pub(crate) struct TakeoverFlags {
    /// Take the ports and the cache from the edge that runs on these ports, and let it finish
    #[arg(long, help_heading = "Ports")]
    takeover: bool,
}

pub(super) struct Started {
    pub(super) server: Server,
    pub(super) control: Option<ControlSocket>,
    pub(super) watch: ConfigWatch,
    /// Present after a takeover.
    pub(super) trial: Option<Trial>,
}

/// Adds to `flags` the sockets that a service manager opened for the edge that is taken over.
pub(super) async fn start(
    source: &Source,
    flags: &mut Flags,
    name: &str,
    activated: Activated,
    TakeoverFlags { takeover }: TakeoverFlags,
) -> anyhow::Result<Started> {
    let mut identity = Identity { serves: name.to_owned(), ..Identity::default() };
    if let Source::File(path) = source {
        identity.config = Some(std::path::absolute(path)?);
    }

    let mut predecessor = None;
    if let Some(stream) = upgrade::stream_from_old_process()? {
        predecessor = Some(Predecessor::from_stream(stream).await?);
    } else if takeover {
        match find_running_edge(source, flags, &identity).await? {
            Some(edge) => predecessor = Some(edge.begin_takeover().await?),
            None => {
                print_status("forestall: no edge of this user has these ports; starting afresh")
            }
        }
    }

    let Some(predecessor) = predecessor else {
        identity.activated = activated.sockets;
        let settings = read_settings(source, flags)?;
        let watch = ConfigWatch::new(&settings);
        let server = Server::start_on(settings, Clock::default(), activated.listeners)?;
        let control = ControlSocket::open(&server, identity).inspect_err(|error| {
            tracing::warn!("no control socket: {error}; `reload` and --takeover will not work");
        });
        return Ok(Started { server, control: control.ok(), watch, trial: None });
    };

    identity.activated = activated.sockets;
    if identity.activated.is_empty() {
        identity.activated = predecessor.identity().activated.clone();
        systemd::add_to_flags(&identity.activated, flags);
    }
    let settings = match read_settings(source, flags) {
        Ok(settings) => settings,
        Err(error) => {
            predecessor.abort(&error).await;
            return Err(error.into());
        }
    };
    let watch = ConfigWatch::new(&settings);
    let (server, control, trial) =
        Server::take_over(settings, Clock::default(), predecessor, identity).await?;
    Ok(Started { server, control: Some(control), watch, trial: Some(trial) })
}

fn read_settings(source: &Source, flags: &Flags) -> Result<Settings, ConfigError> {
    let settings = Settings::new(source, flags)?;
    crate::logging::configure(settings.messages());
    Ok(settings.with_state_dir(forestall_setup::state_folder()))
}

/// The edge that has one of our ports. A file does not name those that a service manager opens, so
/// an edge with such ports is known by its file.
async fn find_running_edge(
    source: &Source,
    flags: &Flags,
    ours: &Identity,
) -> anyhow::Result<Option<RunningEdge>> {
    let edges = RunningEdge::of_this_user().await?;
    let names_no_port = flags.listen.is_empty() && flags.tls_listen.is_empty();
    let is_activated_with_our_file = |edge: &&RunningEdge| {
        let theirs = edge.identity();
        ours.config.is_some() && theirs.config == ours.config && !theirs.activated.is_empty()
    };
    if names_no_port && let Some(edge) = edges.iter().find(is_activated_with_our_file) {
        return Ok(Some(edge.clone()));
    }
    let settings = Settings::new(source, flags)?;
    Ok(edges.into_iter().find(|edge| edge.has_a_port_of(&settings)))
}
