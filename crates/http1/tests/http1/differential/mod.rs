//! Gives the same bytes to this crate and to hyper, and panics if they read them differently for a
//! reason that [`Difference`] does not name. `fuzz/` includes this module too.
//!
//! The two have different limits on sizes, which streams of up to 4 KiB do not reach.

mod difference;
pub(crate) mod message;
pub(crate) mod ours;
mod reference;
mod round_trip;

pub(crate) use difference::Difference;
use message::{Fields, Message, Side};
use ours::Transcript;

/// We drop these from trailers (RFC 9110 §6.5.1), and hyper leaves that to its caller.
const NOT_IN_TRAILERS: [&str; 15] = [
    "authorization",
    "cache-control",
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "cookie",
    "host",
    "keep-alive",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Checks a connection that delivers `pieces` and closes. Returns where the readers part, if they do.
pub(crate) fn check(side: Side<'_>, pieces: &[&[u8]]) -> Option<Difference> {
    let (transcript, difference) = compare(side, pieces);

    let stream = pieces.concat();
    for other_pieces in [vec![&stream[..]], stream.chunks(1).collect()] {
        let other = ours::read(side, &other_pieces);
        assert_eq!(other.messages, transcript.messages, "the pieces changed what we read");
    }

    if !transcript.messages.is_empty() {
        round_trip::check(side, &transcript.messages);
    }
    difference
}

fn compare(side: Side<'_>, pieces: &[&[u8]]) -> (Transcript, Option<Difference>) {
    let stream = pieces.concat();
    let transcript = ours::read(side, pieces);
    let hypers = reference::read(side, &cut_at_ends(&stream, pieces, &transcript.messages));
    let difference = first_difference(side, &stream, &transcript, &hypers);
    (transcript, difference)
}

/// Cuts the pieces further, so that the last byte of each of our messages arrives alone. hyper
/// agrees on the boundary only if exactly that byte completes its message.
fn cut_at_ends<'a>(stream: &'a [u8], pieces: &[&[u8]], messages: &[Message]) -> Vec<&'a [u8]> {
    let mut cuts = vec![0];
    for piece in pieces {
        cuts.push(cuts[cuts.len() - 1] + piece.len());
    }
    cuts.extend(messages.iter().flat_map(|message| [message.end - 1, message.end]));
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|pair| &stream[pair[0]..pair[1]]).collect()
}

fn first_difference(
    side: Side<'_>,
    stream: &[u8],
    transcript: &Transcript,
    hypers: &[Message],
) -> Option<Difference> {
    let shown = stream.escape_ascii();
    let mut hypers = hypers.iter();
    let mut start = 0;
    for ours in &transcript.messages {
        let Some(hypers) = hypers.next() else {
            let difference = Difference::when_only_we_accept(ours, &stream[start..]);
            assert!(difference.is_some(), "only we accept {ours:?} in {shown}");
            return difference;
        };
        assert_eq!(
            comparable(side, ours),
            comparable(side, &without_dropped_trailers(hypers)),
            "{shown}"
        );
        if ours.keep_alive != hypers.keep_alive {
            let difference = Difference::when_only_one_closes(ours);
            assert!(difference.is_some(), "only one closes after {ours:?} in {shown}");
            return difference;
        }
        start = ours.end;
    }

    let hypers = hypers.next()?;
    let refused = &stream[transcript.consumed..];
    let error = transcript.error;
    let difference =
        error.and_then(|error| Difference::when_only_hyper_accepts(hypers, error, refused));
    assert!(difference.is_some(), "only hyper accepts {hypers:?} in {shown}; we say {error:?}");
    difference
}

fn without_dropped_trailers(hypers: &Message) -> Message {
    let mut message = hypers.clone();
    message.trailers.retain(|(name, _)| !NOT_IN_TRAILERS.contains(&name.as_str()));
    message
}

/// Leaves out what hyper does not show: the case and order of names, a length beside a coding, and
/// a request's repeated lengths. `keep_alive` is compared apart.
fn comparable(side: Side<'_>, message: &Message) -> Message {
    let mut fields = sorted(&message.fields);
    if message.has("transfer-encoding") {
        fields.retain(|(name, _)| name != "content-length");
    }
    if let Side::Server = side {
        fields.dedup_by(|a, b| a.0 == "content-length" && b.0 == "content-length");
    }
    Message { fields, trailers: sorted(&message.trailers), keep_alive: false, ..message.clone() }
}

/// Fields of one name keep their order.
fn sorted(fields: &Fields) -> Fields {
    let mut fields = fields.clone();
    fields.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    fields
}
