//! Reads a connection's messages with a real hyper connection, over memory and without a runtime.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Wake, Waker};

use http::{HeaderMap, Method, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::rt::ReadBufCursor;
use hyper::service::service_fn;

use super::message::{Fields, Message, Side, text};

/// More than fit in 4 KiB. hyper allocates room for so many for each head.
const FIELDS_MAX: usize = 1400;

type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// The messages that hyper accepts. hyper does not say where one ends, so its `end` is that of the
/// piece that completed it.
pub(crate) fn read(side: Side<'_>, pieces: &[&[u8]]) -> Vec<Message> {
    let socket = Socket::default();
    let (connection, application) = match side {
        Side::Server => (serve(socket.clone()), None),
        Side::Client(_) => connect(socket.clone(), side),
    };
    let mut tasks = [Some(connection), application];
    run_until_idle(&mut tasks);
    for piece in pieces.iter().map(Some).chain([None]) {
        let earlier = {
            let mut state = socket.state();
            match piece {
                Some(piece) => state.received.extend_from_slice(piece),
                None => state.is_closed = true,
            }
            state.messages.len()
        };
        run_until_idle(&mut tasks);
        if let [None, _] = tasks {
            if let Some(last) = socket.state().messages[earlier..].last_mut() {
                last.keep_alive = false;
            }
            break;
        }
    }
    std::mem::take(&mut socket.state().messages)
}

fn serve(socket: Socket) -> Task<'static> {
    let io = socket.clone();
    let service = service_fn(move |request: Request<Incoming>| {
        let socket = socket.clone();
        async move {
            let (head, body) = request.into_parts();
            let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            let message = Message {
                method: head.method,
                authority: head
                    .uri
                    .authority()
                    .map(|authority| text(authority.as_str().as_bytes())),
                path: text(format!("{}{query}", head.uri.path()).as_bytes()),
                version: head.version,
                fields: fields(&head.headers),
                ..Message::default()
            };
            socket.record(with_body(message, body).await?);
            // A 2xx would turn a CONNECT into a tunnel.
            let mut response = Response::new(String::new());
            *response.status_mut() = StatusCode::NOT_FOUND;
            Ok::<_, hyper::Error>(response)
        }
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .half_close(true)
        .auto_date_header(false)
        .max_headers(FIELDS_MAX)
        .serve_connection(io, service);
    Box::pin(async { drop(connection.await) })
}

/// The connection, and the task that sends requests on it.
fn connect(socket: Socket, side: Side<'_>) -> (Task<'_>, Option<Task<'_>>) {
    let handshake = hyper::client::conn::http1::Builder::new()
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .max_headers(FIELDS_MAX)
        .handshake(socket.clone());
    let handshake = std::pin::pin!(handshake).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(Ok((mut sender, connection))) = handshake else {
        unreachable!("an HTTP/1 handshake does no I/O");
    };
    let application = async move {
        for number in 0.. {
            let Ok(message) = fetch(&mut sender, side.method(number), &socket).await else { break };
            socket.record(message);
        }
    };
    (Box::pin(async { drop(connection.await) }), Some(Box::pin(application)))
}

async fn fetch(
    sender: &mut hyper::client::conn::http1::SendRequest<String>,
    method: Method,
    socket: &Socket,
) -> hyper::Result<Message> {
    let mut request = Request::new(String::new());
    *request.method_mut() = method.clone();
    let response_head = move |status, version, headers: &HeaderMap| Message {
        method: method.clone(),
        status: Some(status),
        version,
        fields: fields(headers),
        ..Message::default()
    };
    let interim_head = response_head.clone();
    let socket = socket.clone();
    hyper::ext::on_informational(&mut request, move |head| {
        socket.record(interim_head(head.status(), head.version(), head.headers()));
    });
    sender.ready().await?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    with_body(response_head(head.status, head.version, &head.headers), body).await
}

async fn with_body(mut message: Message, mut body: Incoming) -> hyper::Result<Message> {
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let frame = frame?;
        if let Some(data) = frame.data_ref() {
            message.body += &text(data);
        }
        if let Some(trailers) = frame.trailers_ref() {
            message.trailers = fields(trailers);
        }
    }
    Ok(message)
}

fn fields(headers: &HeaderMap) -> Fields {
    headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect()
}

/// Polls the tasks until none has been woken, and drops those that end.
fn run_until_idle(tasks: &mut [Option<Task<'_>>]) {
    let woken = Arc::new(Woken(AtomicBool::new(true)));
    let waker = Waker::from(woken.clone());
    while woken.0.swap(false, Relaxed) {
        for slot in &mut *tasks {
            if let Some(task) = slot
                && task.as_mut().poll(&mut Context::from_waker(&waker)).is_ready()
            {
                *slot = None;
                waker.wake_by_ref();
            }
        }
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// hyper's end of the connection. What it writes is dropped.
#[derive(Clone, Default)]
struct Socket(Arc<Mutex<SocketState>>);

#[derive(Default)]
struct SocketState {
    received: Vec<u8>,
    consumed: usize,
    is_closed: bool,
    messages: Vec<Message>,
}

impl Socket {
    fn state(&self) -> MutexGuard<'_, SocketState> {
        self.0.lock().expect("nothing has panicked")
    }

    fn record(&self, message: Message) {
        let mut state = self.state();
        let end = state.received.len();
        state.messages.push(Message { end, keep_alive: true, ..message });
    }
}

impl hyper::rt::Read for Socket {
    /// It keeps no waker, since [`read`] polls every task after each piece.
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let mut state = self.state();
        let unread = &state.received[state.consumed..];
        if unread.is_empty() && !state.is_closed {
            return Poll::Pending;
        }
        let length = unread.len().min(buffer.remaining());
        buffer.put_slice(&unread[..length]);
        state.consumed += length;
        Poll::Ready(Ok(()))
    }
}

impl hyper::rt::Write for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
