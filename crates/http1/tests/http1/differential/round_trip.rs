//! Sends messages on with our encoder, as a proxy does, and has both readers read them back.

use forestall_http1::{
    CRLF, Framing, Headers, Name, Recipient, encode_chunk_size, encode_interim, encode_last_chunk,
    encode_request, encode_response,
};
use http::{Method, Version};

use super::message::{Fields, Message, Side, bytes};
use super::{Difference, compare};

/// Panics unless what is read back is what was sent.
pub(super) fn check(side: Side<'_>, messages: &[Message]) {
    let mut output = Vec::new();
    let mut sent = Vec::new();
    for message in messages {
        let mut message = message.clone();
        match side {
            Side::Server => send_request(&mut output, &mut message),
            Side::Client(_) => send_response(&mut output, &mut message),
        }
        message.end = output.len();
        let keep_alive = message.keep_alive;
        sent.push(message);
        if !keep_alive {
            break;
        }
    }

    let finals = sent.iter().filter(|message| !message.is_interim());
    let methods: Vec<_> = finals.map(|message| message.method.clone()).collect();
    let side = if let Side::Server = side { side } else { Side::Client(&methods) };
    let (transcript, difference) = compare(side, &[&output]);
    let shown = output.escape_ascii();
    // These two come from the parts that are passed on as they are.
    let expected = [None, Some(Difference::TargetIsNoUri), Some(Difference::NonAsciiConnection)];
    assert!(expected.contains(&difference), "{difference:?} in our own output: {shown}");
    assert_eq!(transcript.error, None, "{shown}");
    let read: Vec<_> = transcript.messages.into_iter().map(end_to_end).collect();
    assert_eq!(read, sent.into_iter().map(end_to_end).collect::<Vec<_>>(), "{shown}");
}

/// Leaves in `message` what its recipient should see.
fn send_request(output: &mut Vec<u8>, message: &mut Message) {
    let mut headers = headers(&message.fields);
    let target = bytes(&message.path);
    let length = announced_length(message);
    let framing = encode_request(output, &message.method, &target, &mut headers, length);
    send_body(output, framing, message);

    message.authority = None;
    message.version = Version::HTTP_11;
    message.keep_alive = forestall_http1::is_keep_alive(message.version, &headers);
    let is_host = |field: &(String, String)| field.0.eq_ignore_ascii_case("host");
    let host = message.fields.iter().find(|field| is_host(field)).cloned();
    message.fields.retain(|field| !is_host(field));
    message.fields.splice(..0, host);
}

/// The same for a response.
fn send_response(output: &mut Vec<u8>, message: &mut Message) {
    let status = message.status.expect("it is a response");
    let mut headers = headers(&message.fields);
    if message.method == Method::CONNECT {
        message.method = Method::GET;
    }
    if message.is_interim() {
        message.version = Version::HTTP_11;
        return encode_interim(output, status, &headers);
    }
    let recipient = Recipient {
        version: message.version,
        is_head: message.method == Method::HEAD,
        keep_alive: message.keep_alive,
    };
    let encoded =
        encode_response(output, status, &mut headers, announced_length(message), recipient);
    send_body(output, encoded.framing, message);
    message.keep_alive = encoded.keep_alive;
}

/// Half of all messages are sent as if their length were not known yet.
fn announced_length(message: &Message) -> Option<u64> {
    if message.end.is_multiple_of(2) { Some(message.body.chars().count() as u64) } else { None }
}

fn send_body(output: &mut Vec<u8>, framing: Framing, message: &mut Message) {
    let body = bytes(&message.body);
    if framing != Framing::Chunked {
        message.trailers.clear();
        return output.extend_from_slice(&body);
    }
    for chunk in body.chunks(27) {
        encode_chunk_size(output, chunk.len());
        output.extend_from_slice(chunk);
        output.extend_from_slice(CRLF);
    }
    encode_last_chunk(output, &headers(&message.trailers));
}

fn headers(fields: &Fields) -> Headers {
    let name = |name| Name::parse(String::as_bytes(name)).expect("we parsed it");
    fields.iter().map(|field| (name(&field.0), bytes(&field.1))).collect()
}

/// Without what each hop writes anew.
fn end_to_end(mut message: Message) -> Message {
    let rewritten = ["connection", "content-length", "transfer-encoding"];
    message.fields.retain(|field| !rewritten.iter().any(|name| field.0.eq_ignore_ascii_case(name)));
    if message.is_interim() {
        message.method = Method::GET;
    }
    message
}
