//! The least that a server can do on io_uring. It shows what the kernel alone costs.
//!
//! It parses nothing, and takes every read for one whole message. That holds on loopback for
//! small messages without pipelining. Any work added here makes the edge's targets easier.

mod buffers;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use io_uring::squeue::Flags;
use io_uring::types::Fd;
use io_uring::{IoUring, SubmissionQueue, Submitter, cqueue, opcode, squeue};
use socket2::{Domain, Socket, Type};

use crate::buffers::BufRing;

const RING_ENTRIES: u32 = 1024;
const BACKLOG: i32 = 4096;
const DESCRIPTORS_MAX: usize = 65_536;

// An operation's `user_data` has one of these in its upper half, and a socket in its lower.
const ACCEPT: u64 = 1;
const CLIENT_RECV: u64 = 2;
const ORIGIN_RECV: u64 = 3;
const SEND: u64 = 4;
const CLOSE: u64 = 5;

/// Answers every read with one fixed response. Listens on loopback, and prints its address.
#[derive(Parser)]
struct Arguments {
    /// A file with the response, head and body
    response: PathBuf,
    /// Forward each request to this origin, and respond when the origin has
    #[arg(long, value_name = "ADDR")]
    origin: Option<SocketAddr>,
    /// Close each connection after its first response
    #[arg(long, conflicts_with = "origin")]
    close: bool,
}

struct Server<'ring> {
    submitter: Submitter<'ring>,
    submissions: SubmissionQueue<'ring>,
    buffers: BufRing,
    listener: Socket,
    response: &'static [u8],
    origin: Option<SocketAddr>,
    close: bool,
    /// By descriptor: a client's connection to the origin, and the reverse.
    paired: Vec<Option<RawFd>>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let response = std::fs::read(&arguments.response)
        .with_context(|| format!("cannot read {}", arguments.response.display()))?;
    let mut ring: IoUring = IoUring::builder()
        .setup_single_issuer()
        .setup_defer_taskrun()
        .build(RING_ENTRIES)
        .context("cannot set up io_uring, which must be allowed and needs Linux 6.1")?;
    let (submitter, submissions, mut completions) = ring.split();
    let mut server = Server {
        buffers: BufRing::register(&submitter)?,
        submitter,
        submissions,
        listener: listen()?,
        response: response.leak(),
        origin: arguments.origin,
        close: arguments.close,
        paired: vec![None; DESCRIPTORS_MAX],
    };
    let address = server.listener.local_addr()?.as_socket().context("not an IP socket")?;
    println!("{address}");

    server.accept()?;
    loop {
        server.submit_and_wait(1)?;
        completions.sync();
        for completion in &mut completions {
            server.complete(&completion)?;
        }
        completions.sync();
    }
}

fn listen() -> io::Result<Socket> {
    let listener = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    // Accepted sockets inherit this.
    listener.set_tcp_nodelay(true)?;
    listener.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    listener.listen(BACKLOG)?;
    Ok(listener)
}

impl Server<'_> {
    fn complete(&mut self, completion: &cqueue::Entry) -> io::Result<()> {
        let socket = completion.user_data() as RawFd;
        match completion.user_data() >> 32 {
            ACCEPT => self.on_accept(completion),
            operation @ (CLIENT_RECV | ORIGIN_RECV) => self.on_recv(operation, socket, completion),
            // A failed send. The socket's receive fails too, and that closes it.
            _ => Ok(()),
        }
    }

    fn on_accept(&mut self, completion: &cqueue::Entry) -> io::Result<()> {
        let client = completion.result();
        if client < 0 {
            return Err(io::Error::from_raw_os_error(-client));
        }
        if !cqueue::more(completion.flags()) {
            self.accept()?;
        }
        self.recv(CLIENT_RECV, client)?;
        if let Some(address) = self.origin {
            let origin = TcpStream::connect(address)?;
            origin.set_nodelay(true)?;
            let origin = origin.into_raw_fd();
            self.paired[client as usize] = Some(origin);
            self.paired[origin as usize] = Some(client);
            self.recv(ORIGIN_RECV, origin)?;
        }
        Ok(())
    }

    fn on_recv(
        &mut self,
        operation: u64,
        socket: RawFd,
        completion: &cqueue::Entry,
    ) -> io::Result<()> {
        let length = completion.result();
        let Some(buffer) = cqueue::buffer_select(completion.flags()) else {
            return self.disconnect(socket);
        };
        // With so few requests in flight, a buffer is sent long before the kernel takes it again.
        self.buffers.recycle(buffer);
        if length <= 0 {
            return self.disconnect(socket);
        }
        if self.close {
            return self.respond_and_close(socket);
        }

        if self.origin.is_none() {
            self.push(&[self.send_response(socket)])?;
        } else if let Some(other) = self.paired[socket as usize] {
            if operation == CLIENT_RECV {
                self.push(&[send(other, self.buffers.address(buffer), length as u32)])?;
            } else {
                self.push(&[self.send_response(other)])?;
            }
        }
        if !cqueue::more(completion.flags()) {
            self.recv(operation, socket)?;
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        let listener = self.listener.as_raw_fd();
        let accept = opcode::AcceptMulti::new(Fd(listener)).build();
        self.push(&[accept.user_data(user_data(ACCEPT, listener))])
    }

    fn recv(&mut self, operation: u64, socket: RawFd) -> io::Result<()> {
        let recv = if self.close {
            // A multishot receive would hold the socket open after its close.
            let recv = opcode::Recv::new(Fd(socket), std::ptr::null_mut(), 0);
            recv.buf_group(buffers::GROUP).build().flags(Flags::BUFFER_SELECT)
        } else {
            opcode::RecvMulti::new(Fd(socket), buffers::GROUP).build()
        };
        self.push(&[recv.user_data(user_data(operation, socket))])
    }

    fn send_response(&self, socket: RawFd) -> squeue::Entry {
        send(socket, self.response.as_ptr(), self.response.len() as u32)
    }

    fn respond_and_close(&mut self, socket: RawFd) -> io::Result<()> {
        self.push(&[self.send_response(socket).flags(Flags::IO_HARDLINK), close(socket)])
    }

    /// Closes `socket`. Its pair is shut down, so that its own receive ends and closes it.
    fn disconnect(&mut self, socket: RawFd) -> io::Result<()> {
        if let Some(other) = self.paired[socket as usize].take() {
            self.paired[other as usize] = None;
            // SAFETY: this takes no pointer, and a socket is open for as long as it is paired.
            unsafe { libc::shutdown(other, libc::SHUT_RDWR) };
        }
        self.push(&[close(socket)])
    }

    fn push(&mut self, entries: &[squeue::Entry]) -> io::Result<()> {
        // SAFETY: entries point only at the response and the receive buffers. Both are leaked, so
        // they outlive every operation, and Rust code neither writes the one nor reads the other.
        while unsafe { self.submissions.push_multiple(entries) }.is_err() {
            self.submit_and_wait(0)?;
        }
        Ok(())
    }

    fn submit_and_wait(&mut self, completions: usize) -> io::Result<()> {
        self.submissions.sync();
        let result = self.submitter.submit_and_wait(completions);
        self.submissions.sync();
        match result {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}

fn send(socket: RawFd, bytes: *const u8, length: u32) -> squeue::Entry {
    opcode::Send::new(Fd(socket), bytes, length)
        .flags(libc::MSG_NOSIGNAL | libc::MSG_WAITALL)
        .build()
        .flags(Flags::SKIP_SUCCESS)
        .user_data(user_data(SEND, socket))
}

fn close(socket: RawFd) -> squeue::Entry {
    let close = opcode::Close::new(Fd(socket)).build();
    close.flags(Flags::SKIP_SUCCESS).user_data(user_data(CLOSE, socket))
}

fn user_data(operation: u64, socket: RawFd) -> u64 {
    operation << 32 | socket as u64
}
