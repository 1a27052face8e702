//! Reads a connection's messages with this crate, as the edge does.

use forestall_http1::{
    BodyDecoder, Decoded, Error, Framing, HeadParser, Headers, is_keep_alive, split_target,
};
use http::{Method, StatusCode};

use super::message::{Fields, Message, Side, text};

pub(crate) const HEAD_BYTES_MAX: usize = 64 << 10;

/// What came of reading a connection to its end.
#[derive(Debug)]
pub(crate) struct Transcript {
    pub(crate) messages: Vec<Message>,
    /// Why the next message was refused. A head that is cut short is `Incomplete` too.
    pub(crate) error: Option<Error>,
    /// How many bytes were taken, which is where the refused head or line starts.
    pub(crate) consumed: usize,
}

/// Reads `pieces`, each of which arrives only once more bytes are needed.
pub(crate) fn read(side: Side<'_>, pieces: &[&[u8]]) -> Transcript {
    let mut connection = Connection { pieces: pieces.iter(), received: Vec::new(), consumed: 0 };
    let mut messages = Vec::new();
    let error = connection.read_messages(side, &mut messages).err();
    Transcript { messages, error, consumed: connection.consumed }
}

pub(crate) fn fields(headers: &Headers) -> Fields {
    headers.iter().map(|(name, value)| (text(name.as_bytes()), text(value))).collect()
}

struct Connection<'a> {
    pieces: std::slice::Iter<'a, &'a [u8]>,
    received: Vec<u8>,
    consumed: usize,
}

impl Connection<'_> {
    fn read_messages(&mut self, side: Side<'_>, messages: &mut Vec<Message>) -> Result<(), Error> {
        let mut parser = HeadParser::new(HEAD_BYTES_MAX);
        let mut answered = 0;
        loop {
            let head = match side {
                Side::Server => self.request_head(&mut parser)?,
                Side::Client(_) => self.response_head(&mut parser, side.method(answered))?,
            };
            let Some((mut message, framing)) = head else {
                if self.receive() {
                    continue;
                }
                let is_idle = self.unread().trim_ascii().is_empty();
                return if is_idle { Ok(()) } else { Err(Error::Incomplete) };
            };
            self.read_body(framing, &mut message)?;
            message.end = self.consumed;
            if !message.is_interim() {
                answered += 1;
            }
            let keep_alive = message.keep_alive;
            messages.push(message);
            if !keep_alive {
                return Ok(());
            }
        }
    }

    fn request_head(
        &mut self,
        parser: &mut HeadParser,
    ) -> Result<Option<(Message, Framing)>, Error> {
        let Some(head) = parser.request(self.unread())? else { return Ok(None) };
        let (authority, path) = split_target(head.target)?;
        let framing = Framing::of_request(head.version, &head.headers)?;
        let slash = if matches!(path, [] | [b'?', ..]) { "/" } else { "" };
        let message = Message {
            method: head.method,
            authority: authority.map(text),
            path: format!("{slash}{}", text(path)),
            version: head.version,
            fields: fields(&head.headers),
            keep_alive: is_keep_alive(head.version, &head.headers),
            ..Message::default()
        };
        self.consumed += head.length;
        Ok(Some((message, framing)))
    }

    fn response_head(
        &mut self,
        parser: &mut HeadParser,
        method: Method,
    ) -> Result<Option<(Message, Framing)>, Error> {
        let Some(mut head) = parser.response(self.unread())? else { return Ok(None) };
        let mut message = Message {
            method,
            status: Some(head.status),
            version: head.version,
            fields: fields(&head.headers),
            keep_alive: true,
            ..Message::default()
        };
        let mut framing = Framing::Length(0);
        if !message.is_interim() {
            framing = head.framing(&message.method)?;
            message.keep_alive = is_keep_alive(head.version, &head.headers)
                && framing != Framing::UntilClose
                && head.status != StatusCode::SWITCHING_PROTOCOLS;
        }
        self.consumed += head.length;
        Ok(Some((message, framing)))
    }

    fn read_body(&mut self, framing: Framing, message: &mut Message) -> Result<(), Error> {
        let mut decoder = BodyDecoder::new(framing);
        loop {
            self.consumed += match decoder.decode(self.unread())? {
                Decoded::Data(length) => {
                    assert!(length > 0, "a caller would never get further");
                    message.body += &text(&self.unread()[..length]);
                    length
                }
                Decoded::Skip(length) => length,
                Decoded::Trailers(trailers, length) => {
                    message.trailers = fields(&trailers);
                    length
                }
                Decoded::NeedMore if self.receive() => 0,
                Decoded::NeedMore => return decoder.end_of_input(),
                Decoded::End => return Ok(()),
            };
        }
    }

    fn unread(&self) -> &[u8] {
        &self.received[self.consumed..]
    }

    /// False once the peer has closed.
    fn receive(&mut self) -> bool {
        let Some(piece) = self.pieces.next() else { return false };
        self.received.extend_from_slice(piece);
        true
    }
}
