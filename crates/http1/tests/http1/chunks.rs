//! Chunks, their extensions and trailers (§7.1). Requests and responses are read alike.

use forestall_http1::{BodyDecoder, Decoded, Error, Framing};

use crate::differential::message::{Message, Side::Server};
use crate::differential::ours;
use crate::support::{CLIENT, accepted, lines, post, refused, response};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[track_caller]
fn decoded(chunks: &str) -> Message {
    let request = accepted(Server, &post(CHUNKED, chunks));
    let response = accepted(CLIENT, &response(200, CHUNKED, chunks));
    assert_eq!((&request.body, &request.trailers), (&response.body, &response.trailers));
    request
}

#[track_caller]
fn refusal(chunks: &str) -> Error {
    let error = refused(Server, &post(CHUNKED, chunks));
    assert_eq!(refused(CLIENT, &response(200, CHUNKED, chunks)), error);
    error
}

/// For bodies too large to split at every byte. They are read whole, in packets and byte by byte.
#[track_caller]
fn error_in_large(chunks: &str) -> Option<Error> {
    let stream = post(CHUNKED, chunks);
    let errors = [stream.len(), 1460, 1].map(|piece_bytes| {
        ours::read(Server, &stream.as_bytes().chunks(piece_bytes).collect::<Vec<_>>()).error
    });
    assert_eq!(errors, [errors[0]; 3]);
    errors[0]
}

#[test]
fn chunks_are_joined_and_their_data_is_never_looked_at() {
    assert_eq!(decoded("0\r\n\r\n").body, "");
    assert_eq!(decoded("1\r\n\r\r\n5\r\n0\r\n\r\n\r\n1\r\n\0\r\n0\r\n\r\n").body, "\r0\r\n\r\n\0");
}

#[test]
fn a_size_is_hexadecimal_in_either_case_with_any_leading_zeros() {
    for size in ["a", "A", "0a", "00000000000000000000000A", "a \t"] {
        assert_eq!(decoded(&format!("{size}\r\n0123456789\r\n000\r\n\r\n")).body, "0123456789");
    }
}

#[test]
fn any_other_size_is_refused() {
    for size in [
        "",
        " 3",
        "+3",
        "-3",
        "0x3",
        "0_3",
        "3g",
        "3 3",
        "3,3",
        "3\0",
        "3\x0b",
        "3\r",
        ";a",
        "\r\n3",
        "8000000000000000",
        "10000000000000003",
    ] {
        assert_eq!(refusal(&format!("{size}\r\nabc\r\n0\r\n\r\n")), Error::Chunk, "{size:?}");
    }
}

#[test]
fn data_that_is_longer_or_shorter_than_its_size_is_refused() {
    for data in ["ab", "abcd", "abcde", "abc\r"] {
        assert_eq!(refusal(&format!("3\r\n{data}\r\n0\r\n\r\n")), Error::Chunk, "{data:?}");
    }
}

#[test]
fn no_line_of_a_chunked_body_may_end_in_a_bare_lf() {
    let chunks = "3\r\nabc\r\n1;a\r\nd\r\n0\r\nE: f\r\n\r\n";
    for (at, _) in chunks.match_indices('\r') {
        assert_eq!(
            refusal(&format!("{}{}", &chunks[..at], &chunks[at + 1..])),
            Error::Chunk,
            "{at}"
        );
    }
    assert_eq!(refusal("0\r\n\n"), Error::Chunk);
}

#[test]
fn extensions_are_skipped() {
    for extension in [";a", ";a=b;c", " ;\ta = b", ";a=\"b;\\\"c\"", ";\u{e9}", ";"] {
        assert_eq!(decoded(&format!("3{extension}\r\nabc\r\n0{extension}\r\n\r\n")).body, "abc");
    }
}

#[test]
fn an_extension_that_could_move_the_end_of_its_line_is_refused() {
    for extension in [";a\nb", ";a\rb", ";\0", ";a=\"b", ";a=\"b\\\"", ";a=\"b\\", ";a=\"\r\n\""] {
        let chunks = format!("3{extension}\r\nabc\r\n0\r\n\r\n");
        assert_eq!(refusal(&chunks), Error::Chunk, "{extension:?}");
    }
}

#[test]
fn a_size_line_may_have_4_kib() {
    let chunks = |line_bytes: usize| format!("0;{}\r\n\r\n", "a".repeat(line_bytes - 4));
    assert_eq!(error_in_large(&chunks(4096)), None);
    assert_eq!(error_in_large(&chunks(4097)), Some(Error::ChunkExtrasTooLarge));
}

#[test]
fn extensions_may_not_outweigh_the_data_by_much() {
    let chunks = |data_bytes: usize| {
        let chunk = format!("{data_bytes:x};{}\r\n{}\r\n", "a".repeat(100), "b".repeat(data_bytes));
        chunk.repeat(300) + "0\r\n\r\n"
    };
    assert_eq!(error_in_large(&chunks(100)), None);
    assert_eq!(error_in_large(&chunks(1)), Some(Error::ChunkExtrasTooLarge));
}

#[test]
fn a_body_may_come_in_any_number_of_one_byte_chunks() {
    assert_eq!(error_in_large(&("00000001\r\na\r\n".repeat(20_000) + "0\r\n\r\n")), None);
}

#[test]
fn trailers_keep_their_case_and_stay_apart_from_the_head() {
    let message = decoded("1\r\na\r\n0\r\ngrpc-Status: 0\r\nX-Sum:b \r\n\r\n");
    assert_eq!(lines(&message.trailers), ["grpc-Status: 0", "X-Sum: b"]);
    assert_eq!(lines(&message.fields), [CHUNKED]);
}

#[test]
fn fields_that_belong_in_the_head_are_dropped_from_trailers() {
    let trailers = "Content-Length: 5\r\nA: b\r\nhost: c\r\nSet-Cookie: d\r\nConnection: close";
    let message = decoded(&format!("0\r\n{trailers}\r\n\r\n"));
    assert_eq!(lines(&message.trailers), ["A: b"]);
    assert!(message.keep_alive);
}

#[test]
fn a_malformed_trailer_is_refused_even_in_a_response() {
    for line in ["A", "A : b", " ", "A: b\r\n c", "A: b\rc", "\r", "GET / HTTP/1.1"] {
        assert_eq!(refusal(&format!("0\r\n{line}\r\n\r\n")), Error::Field, "{line:?}");
    }
}

#[test]
fn trailers_may_have_16_kib() {
    let chunks = |bytes: usize| format!("0\r\nA: {}\r\n\r\n", "b".repeat(bytes - 7));
    assert_eq!(error_in_large(&chunks(16 << 10)), None);
    assert_eq!(error_in_large(&chunks((16 << 10) + 1)), Some(Error::ChunkExtrasTooLarge));
}

#[test]
fn data_is_handed_on_before_its_chunk_is_complete() {
    let mut decoder = BodyDecoder::new(Framing::Chunked);
    assert_eq!(decoder.decode(b"7fffffffffffffff\r\nab"), Ok(Decoded::Skip(18)));
    assert_eq!(decoder.decode(b"ab"), Ok(Decoded::Data(2)));
    assert_eq!(decoder.decode(b""), Ok(Decoded::NeedMore));
    assert_eq!((decoder.has_ended(), decoder.expected_bytes()), (false, None));
}
