//! The control socket's messages and their framing. Later releases must go on reading them: see
//! `spec/takeover.md`.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use forestall_cache::{Purge, Scope};
use forestall_policy::Time;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The version of the messages.
pub(super) const VERSION: u32 = 1;
/// The version of the cached objects' format, which can change by itself.
pub(super) const OBJECT_FORMAT: u32 = 1;

const MESSAGE_BYTES_MAX: u32 = 64 << 20;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Message {
    Hello(Hello),
    Busy,
    Abort {
        why: String,
    },

    Reload {
        takeover: TakeoverMode,
    },
    Reloaded {
        ok: bool,
        status: String,
    },

    Takeover {
        version: u32,
        pid: u32,
    },
    /// The control socket and then each port follow it, as descriptors.
    Sockets {
        ports: Vec<PortInfo>,
        cache_bytes: u64,
    },
    SendCache {
        format: u32,
        bytes_max: u64,
    },
    /// So many bytes follow it.
    Objects {
        bytes: u64,
    },
    CacheSent {
        fleet_position: Option<String>,
    },
    ReleaseDisk,
    DiskReleased,
    Serving,
    Commit,
    Committed,

    /// A process that was replaced has more to say.
    Rejoin,
    Purge {
        id: u64,
        scopes: Vec<PurgeScope>,
        /// For a soft purge, in milliseconds since 1970.
        stale_from: Option<u64>,
    },
    Sync {
        id: u64,
    },
    UnansweredWrites {
        id: u64,
        /// Each is a host and a target.
        urls: Vec<(String, String)>,
    },
    Confirmed {
        id: u64,
    },

    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// What an edge says first on each connection.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Hello {
    pub(super) version: u32,
    pub(super) pid: u32,
    /// Its control socket's name.
    pub(super) socket: String,
    /// Where it serves clients.
    pub(super) addresses: Vec<SocketAddr>,
    #[serde(flatten)]
    pub(super) identity: Identity,
}

/// What tells an edge from the others on its machine.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Identity {
    /// What it serves, for people.
    pub serves: String,
    /// The absolute path of its configuration file.
    pub config: Option<PathBuf>,
    /// The sockets that a service manager opened for it.
    pub activated: Vec<ActivatedSocket>,
}

/// A socket that a service manager opened.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ActivatedSocket {
    /// The service manager's name for it.
    pub name: String,
    /// Where it listens.
    pub address: SocketAddr,
}

/// Whether a reload starts a new process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TakeoverMode {
    /// The running process takes the new settings.
    Never,
    /// Only if the program has been replaced, or a changed setting needs a new process.
    IfNeeded,
    /// In any case.
    Always,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct PortInfo {
    pub(super) kind: PortKind,
    /// As the settings have it, perhaps with port 0.
    pub(super) configured: SocketAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PortKind {
    Http,
    Https,
    Admin,
    /// From a later release. Its descriptor is closed.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum PurgeScope {
    Url {
        host: Option<String>,
        target: String,
    },
    Prefix {
        host: Option<String>,
        target: String,
    },
    Tag {
        tag: String,
    },
    /// A kind that we do not know may cover anything.
    #[serde(other)]
    All,
}

impl Message {
    pub(super) fn abort(why: impl ToString) -> Message {
        Message::Abort { why: why.to_string() }
    }

    /// Its `id` is set when it is sent.
    pub(super) fn purge(scopes: &[Scope], purge: Purge) -> Message {
        let stale_from = match purge {
            Purge::Hard => None,
            Purge::Soft(Time(millis)) => Some(millis),
        };
        let scopes = scopes.iter().cloned().map(PurgeScope::from).collect();
        Message::Purge { id: 0, scopes, stale_from }
    }

    /// Numbers a message that is to be confirmed.
    pub(super) fn with_id(mut self, number: u64) -> Message {
        if let Message::Purge { id, .. }
        | Message::Sync { id }
        | Message::UnansweredWrites { id, .. } = &mut self
        {
            *id = number;
        }
        self
    }

    /// It reads nothing past the message, since descriptors may follow.
    pub(super) async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Message> {
        let length = input.read_u32_le().await?;
        if length > MESSAGE_BYTES_MAX {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a message is too long"));
        }
        let json = read_bytes(input, length.into()).await?;
        serde_json::from_slice(&json).map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))
    }

    pub(super) async fn write(&self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        let length = u32::try_from(json.len()).map_err(io::Error::other)?;
        output.write_all(&[&length.to_le_bytes()[..], &json].concat()).await
    }
}

/// Takes memory only as the bytes arrive.
pub(super) async fn read_bytes(
    input: &mut (impl AsyncRead + Unpin),
    length: u64,
) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
    if input.take(length).read_to_end(&mut bytes).await? as u64 == length {
        Ok(bytes)
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl From<Scope> for PurgeScope {
    fn from(scope: Scope) -> PurgeScope {
        match scope {
            Scope::Url { authority, target } => PurgeScope::Url { host: authority, target },
            Scope::Prefix { authority, target } => PurgeScope::Prefix { host: authority, target },
            Scope::Tag(tag) => PurgeScope::Tag { tag },
            Scope::All => PurgeScope::All,
        }
    }
}

impl From<PurgeScope> for Scope {
    fn from(scope: PurgeScope) -> Scope {
        match scope {
            PurgeScope::Url { host, target } => Scope::Url { authority: host, target },
            PurgeScope::Prefix { host, target } => Scope::Prefix { authority: host, target },
            PurgeScope::Tag { tag } => Scope::Tag(tag),
            PurgeScope::All => Scope::All,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const VECTORS: &str = include_str!("../../../../../spec/vectors/takeover/messages.jsonl");

    #[tokio::test]
    async fn the_messages_of_version_1_are_read_and_written_as_the_vectors_have_them() {
        for line in VECTORS.lines() {
            let frame = [&(line.len() as u32).to_le_bytes()[..], line.as_bytes()].concat();
            let message = Message::read(&mut &frame[..]).await.unwrap();
            let mut written = Vec::new();
            message.write(&mut written).await.unwrap();

            let expected: Value = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::from_slice::<Value>(&written[4..]).unwrap(), expected);
            assert!(Message::read(&mut &frame[..frame.len() - 1]).await.is_err());
        }
    }

    #[test]
    fn what_a_later_release_adds_is_skipped_or_purges_everything() {
        let read = |json| serde_json::from_str::<Message>(json).unwrap();

        assert!(matches!(read(r#"{"type": "migrate", "x": 1}"#), Message::Unknown));
        assert!(matches!(read(r#"{"type": "serving", "x": 1}"#), Message::Serving));
        let purge = read(r#"{"type": "purge", "id": 1, "scopes": [{"kind": "regex", "x": 1}]}"#);
        assert!(
            matches!(purge, Message::Purge { scopes, .. } if matches!(scopes[..], [PurgeScope::All]))
        );
    }
}
