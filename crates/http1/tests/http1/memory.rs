//! What reading and writing messages asks of the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use forestall_http1::{
    BodyDecoder, Decoded, Framing, HeadParser, Recipient, encode_chunk_size, encode_last_chunk,
    encode_request, encode_response, is_keep_alive, split_target,
};
use http::{Method, Version};

use crate::support::{post, response};

thread_local!(static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above, and `pointer` came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// How many bytes `work` allocates once the thread has its spare buffers.
fn allocated_bytes(mut work: impl FnMut()) -> usize {
    work();
    let before = ALLOCATED_BYTES.get();
    work();
    ALLOCATED_BYTES.get() - before
}

#[test]
fn passing_on_a_request_and_a_chunked_response_allocates_nothing() {
    let request = post("Host: a\r\nConnection: Keep-Alive\r\nX-B: c\r\nContent-Length: 0", "");
    let response = response(200, "Transfer-Encoding: chunked", "3\r\nabc\r\n0\r\nD: e\r\n\r\n");
    let mut output = Vec::with_capacity(1024);
    let allocated = allocated_bytes(|| {
        let mut parser = HeadParser::new(1024);
        let mut head = parser.request(request.as_bytes()).unwrap().unwrap();
        let (_, path) = split_target(head.target).unwrap();
        let length = Framing::of_request(head.version, &head.headers).unwrap().length();
        let keep_alive = is_keep_alive(head.version, &head.headers);
        encode_request(&mut output, &head.method, path, &mut head.headers, length);

        let mut head = parser.response(response.as_bytes()).unwrap().unwrap();
        let mut decoder = BodyDecoder::new(head.framing(&Method::POST).unwrap());
        let recipient = Recipient { version: Version::HTTP_11, is_head: false, keep_alive };
        encode_response(&mut output, head.status, &mut head.headers.clone(), None, recipient);
        let mut rest = &response.as_bytes()[head.length..];
        while !decoder.has_ended() {
            let length = match decoder.decode(rest).unwrap() {
                Decoded::Skip(length) => length,
                Decoded::Data(length) => {
                    encode_chunk_size(&mut output, length);
                    length
                }
                Decoded::Trailers(trailers, length) => {
                    encode_last_chunk(&mut output, &trailers);
                    length
                }
                other => panic!("{other:?}"),
            };
            rest = &rest[length..];
        }
    });
    assert_eq!(allocated, 0);
}

#[test]
fn a_head_with_many_fields_does_not_pay_for_the_messages_behind_it() {
    let lines = ["a: b"; 40].join("\r\n");
    let for_request = |count| {
        let stream = post(&lines, "").repeat(count);
        allocated_bytes(|| drop(HeadParser::new(64 << 10).request(stream.as_bytes())))
    };
    assert_eq!(for_request(100), for_request(1));
    let for_response = |count| {
        let stream = response(103, &lines, "").repeat(count);
        allocated_bytes(|| drop(HeadParser::new(64 << 10).response(stream.as_bytes())))
    };
    assert_eq!(for_response(100), for_response(1));
}
