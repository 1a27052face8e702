//! The protocol's messages. Readers in other languages parse them, so the encoding must not change.

use std::fmt::Write;

use forestall_filter::PortableHash;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// The protocol's version, which every message carries as `v`.
pub const VERSION: u32 = 1;
/// No number is larger, so that JavaScript reads each exactly.
pub const NUMBER_MAX: u64 = (1 << 53) - 1;
/// No request's body, and no reply of the feed, is longer.
pub const MESSAGE_BYTES_MAX: usize = 1 << 20;
/// The longest id that can be announced.
pub const ID_BYTES_MAX: usize = 4096;
/// So many tickets are listed at a time. Their names fit in one message.
pub const TICKETS_LISTED_MAX: usize = 10_000;

/// How a publisher keeps its set true.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// By following the database's change stream.
    Follow,
    /// By having every writer announce before it commits.
    Strict,
    /// By scanning again and again. It promises the least, so an unknown mode is read as this.
    #[default]
    Scan,
}

/// Keeps serde out of the public type.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Mode", rename_all = "lowercase")]
enum WireMode {
    Follow,
    Strict,
    #[serde(other)]
    Scan,
}

/// A reader's request to the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Poll {
    /// Comes back in the reply.
    pub nonce: String,
    /// A registered reader's name.
    pub reader: Option<String>,
    /// What the reader holds. It acknowledges that much.
    pub held: Option<Position>,
    /// How long the publisher may hold the poll, if it has nothing to add.
    pub wait_ms: u64,
}

/// A reader's position in the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// The epoch that the two numbers belong to.
    pub epoch: String,
    /// The number of the snapshot that it answers from.
    pub snapshot: u64,
    /// How many of the epoch's additions it has.
    pub seq: u64,
}

/// The feed's reply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// [`VERSION`].
    pub v: u32,
    /// The poll's nonce.
    pub nonce: String,
    /// The publisher's present epoch.
    pub epoch: String,
    /// The set's mode.
    #[serde(with = "WireMode")]
    pub mode: Mode,
    /// The set's lease.
    pub lease_ms: u64,
    /// The set's staleness bound, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staleness_ms: Option<u64>,
    /// Whether the set follows or watches its source, so that a sync has an effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub live: Option<bool>,
    /// The poll's `seq`, if the publisher can go on from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
    /// The additions after `from`.
    #[serde(with = "hashes")]
    pub added: Vec<PortableHash>,
    /// The claim's length. 0 is no claim.
    pub valid_ms: u64,
    /// The newest snapshot whose ids the reader has, once it has applied a reply with a claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covers: Option<u64>,
    /// The newest snapshot, if the reader should download it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Offer>,
    /// Why there is no claim, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

/// A snapshot to download.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Counts the epoch's snapshots.
    pub number: u64,
    /// The checksum in the file's header, which is also its name.
    pub hash: String,
    /// Where to replay from.
    pub seq: u64,
}

/// The body of `POST …/announce`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announce {
    /// [`VERSION`].
    pub v: u32,
    /// Names the write.
    pub ticket: String,
    /// Always strings, since not every language reads every integer.
    pub ids: Vec<String>,
    /// The rows are committed already, so the ticket closes at once.
    #[serde(default)]
    pub committed: bool,
}

/// The body of `POST …/done`, and the answer to `GET …/tickets`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TicketList {
    /// [`VERSION`].
    pub v: u32,
    /// Their names.
    pub tickets: Vec<String>,
}

/// The body of `POST …/leave`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leave {
    /// [`VERSION`].
    pub v: u32,
    /// A reader that has ended its claim, and will not poll again.
    pub reader: String,
}

/// The body of `POST …/sync` and `POST …/confirm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VersionOnly {
    /// [`VERSION`].
    pub v: u32,
}

/// The answer to a `POST`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// [`VERSION`].
    pub v: u32,
    /// How many ids, tickets or readers the request named.
    pub accepted: usize,
}

impl Mode {
    /// `scan`, `follow` or `strict`.
    pub const fn name(self) -> &'static str {
        match self {
            Mode::Scan => "scan",
            Mode::Follow => "follow",
            Mode::Strict => "strict",
        }
    }
}

impl Poll {
    /// The query, without its `?`. Words need no escaping.
    pub fn to_query(&self) -> String {
        let mut query = format!("v={VERSION}&nonce={}&wait_ms={}", self.nonce, self.wait_ms);
        if let Some(reader) = &self.reader {
            query.extend(["&reader=", reader]);
        }
        if let Some(Position { epoch, snapshot, seq }) = &self.held {
            let _ = write!(query, "&epoch={epoch}&snapshot={snapshot}&seq={seq}");
        }
        query
    }

    /// Reads a query. Parameters that it does not know are skipped.
    pub fn from_query(query: &str) -> Result<Poll, String> {
        let word = |name: &str| {
            let mut values =
                query.split('&').filter_map(|p| p.strip_prefix(name)?.strip_prefix('='));
            match (values.next(), values.next()) {
                (_, Some(_)) => Err(format!("`{name}` is given twice")),
                (Some(value), _) => check_word(name, value).map(|()| Some(value.to_owned())),
                (None, _) => Ok(None),
            }
        };
        let number = |name: &str| {
            let read = |text: String| {
                let number = text.parse().ok().filter(|&number| number <= NUMBER_MAX);
                number.ok_or_else(|| format!("`{name}` must be a whole number below 2^53"))
            };
            word(name)?.map(read).transpose()
        };
        check_version(number("v")?.ok_or("the query lacks `v`; send v=1")?)?;
        let held = match (word("epoch")?, number("snapshot")?, number("seq")?) {
            (Some(epoch), Some(snapshot), Some(seq)) => Some(Position { epoch, snapshot, seq }),
            (None, None, None) => None,
            _ => return Err("send all of `epoch`, `snapshot` and `seq`, or none".to_owned()),
        };
        Ok(Poll {
            nonce: word("nonce")?.ok_or("the query lacks `nonce`; send a new word each time")?,
            reader: word("reader")?,
            held,
            wait_ms: number("wait_ms")?.unwrap_or(0),
        })
    }
}

impl Reply {
    /// A line of JSON, then a line with its checksum.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).expect("strings and numbers always serialise");
        bytes.extend(trailer(&bytes).bytes());
        bytes
    }

    /// Parses a reply, and checks its checksum and version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Reply, String> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u64,
        }
        let (line, rest) = bytes.split_at(bytes.len().saturating_sub(TRAILER_BYTES));
        if rest != trailer(line).as_bytes() {
            return Err("the reply is damaged, or not a publisher's".to_owned());
        }
        let reply: Reply = serde_json::from_slice(line).map_err(|error| {
            let version = serde_json::from_slice(line).map(|Versioned { v }| check_version(v));
            let unknown = version.ok().and_then(Result::err);
            unknown.unwrap_or_else(|| format!("the reply is not understood: {error}"))
        })?;
        check_version(reply.v.into())?;
        check_word("epoch", &reply.epoch)?;
        let offer = reply.snapshot.as_ref();
        if offer.is_some_and(|offer| parse_hex(offer.hash.as_bytes()).is_none()) {
            return Err("a snapshot's hash must be 16 hexadecimal digits".to_owned());
        }
        let (number, seq) = offer.map(|offer| (offer.number, offer.seq)).unzip();
        let numbers = [Some(reply.valid_ms), Some(reply.lease_ms), reply.from, reply.covers];
        if numbers
            .into_iter()
            .chain([reply.staleness_ms, number, seq])
            .flatten()
            .any(|number| number > NUMBER_MAX)
        {
            return Err("the reply has a number of 2^53 or more".to_owned());
        }
        Ok(reply)
    }
}

const TRAILER_BYTES: usize = 20;

fn trailer(line: &[u8]) -> String {
    format!("\n\"{:016x}\"\n", XxHash64::oneshot(0, line))
}

/// Refuses a version that is not ours.
pub fn check_version(version: u64) -> Result<(), String> {
    if version == u64::from(VERSION) {
        return Ok(());
    }
    Err(format!("version {version} of the protocol is unknown here, where it is {VERSION}"))
}

/// Checks the syntax that names of sets, readers and tickets share with epochs and nonces.
pub fn check_word(what: &str, text: &str) -> Result<(), String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=64).contains(&text.len()) && text.bytes().all(is_plain) && !text.starts_with('.') {
        return Ok(());
    }
    Err(format!(
        "`{what}` must be 1 to 64 ASCII letters, digits, `.`, `_` and `-`, with no `.` first"
    ))
}

/// The checksum in a portable filter's header.
pub fn snapshot_hash(file: &[u8]) -> Option<String> {
    let header = serde_json::Deserializer::from_slice(file).into_iter().next()?.ok()?;
    let header: serde_json::Value = header;
    Some(header["forestall"]["xxh64"].as_str()?.to_owned())
}

/// Exactly 16 digits, in lower case.
fn parse_hex(digits: &[u8]) -> Option<u64> {
    let digits: &[u8; 16] = digits.try_into().ok()?;
    digits.iter().try_fold(0, |number: u64, digit| match digit {
        b'0'..=b'9' => Some(number << 4 | u64::from(digit - b'0')),
        b'a'..=b'f' => Some(number << 4 | u64::from(digit - b'a' + 10)),
        _ => None,
    })
}

/// Hashes as one string, with 16 digits of `h1` and 16 of `h2` for each.
mod hashes {
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::{Deserialize, PortableHash, Write, parse_hex};

    pub(super) fn serialize<S: Serializer>(
        all: &[PortableHash],
        out: S,
    ) -> Result<S::Ok, S::Error> {
        let mut text = String::with_capacity(all.len() * 32);
        for (h1, h2) in all.iter().map(|hash| hash.parts()) {
            let _ = write!(text, "{h1:016x}{h2:016x}");
        }
        out.serialize_str(&text)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Vec<PortableHash>, D::Error> {
        let read = |digits: &[u8]| {
            let (h1, h2) = digits.split_at_checked(16)?;
            Some(PortableHash::from_parts(parse_hex(h1)?, parse_hex(h2)?))
        };
        let all: Option<_> = String::deserialize(input)?.as_bytes().chunks(32).map(read).collect();
        all.ok_or_else(|| D::Error::custom("`added` must have 32 hexadecimal digits for each key"))
    }
}
