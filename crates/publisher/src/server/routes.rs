//! The routes that carry the protocol's messages.

use forestall_ids::protocol::wire::{
    Announce, ID_BYTES_MAX, Leave, MESSAGE_BYTES_MAX, Poll, Receipt, TICKETS_LISTED_MAX,
    TicketList, VERSION, VersionOnly, check_version, check_word,
};
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{HttpError, JSON, Response, TIMEOUT, ok};
use crate::set::{Set, WriteError};

pub(super) async fn feed(set: &Set, uri: &Uri) -> Result<Response, HttpError> {
    let poll = Poll::from_query(uri.query().unwrap_or_default()).map_err(bad_request)?;
    Ok(ok("application/jsonl", set.poll(&poll).await.to_bytes()))
}

pub(super) async fn announce(set: &Set, body: Incoming) -> Result<Response, HttpError> {
    let announce: Announce = read(body).await?;
    check_word("ticket", &announce.ticket).map_err(bad_request)?;
    if announce.ids.iter().any(|id| id.len() > ID_BYTES_MAX) {
        return Err(bad_request(format!("an id has at most {ID_BYTES_MAX} bytes")));
    }
    set.announce(&announce).await?;
    Ok(receipt(announce.ids.len()))
}

pub(super) async fn done(set: &Set, body: Incoming) -> Result<Response, HttpError> {
    let TicketList { tickets, .. } = read(body).await?;
    set.done(&tickets).await?;
    Ok(receipt(tickets.len()))
}

pub(super) async fn sync(set: &Set, body: Incoming) -> Result<Response, HttpError> {
    read::<VersionOnly>(body).await?;
    set.sync().await;
    Ok(receipt(1))
}

pub(super) async fn confirm(set: &Set, body: Incoming) -> Result<Response, HttpError> {
    read::<VersionOnly>(body).await?;
    set.confirm();
    Ok(receipt(1))
}

pub(super) async fn leave(set: &Set, body: Incoming) -> Result<Response, HttpError> {
    set.leave(&read::<Leave>(body).await?.reader);
    Ok(receipt(1))
}

pub(super) fn tickets(set: &Set, uri: &Uri) -> Result<Response, HttpError> {
    let mut pairs = uri.query().unwrap_or_default().split('&');
    let skip = pairs.find_map(|pair| pair.strip_prefix("skip=")).map_or(Ok(0), str::parse);
    let skip = skip.map_err(|_| bad_request("`skip` must be a number".to_owned()))?;
    let feed = set.feed();
    let page = feed.open_tickets().into_iter().skip(skip).take(TICKETS_LISTED_MAX);
    Ok(json(&TicketList { v: VERSION, tickets: page.map(str::to_owned).collect() }))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, HttpError> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u64,
    }
    let body = timeout(TIMEOUT, Limited::new(body, MESSAGE_BYTES_MAX).collect()).await;
    let body = body.map_err(|_| HttpError::new(StatusCode::REQUEST_TIMEOUT, "the body stalled"))?;
    let too_large = "the body is cut short or larger than 1 MiB; send it in parts";
    let body =
        body.map_err(|_| HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, too_large))?.to_bytes();
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let invalid_json = |error| bad_request(format!("the body's JSON: {error}"));
    check_version(serde_json::from_slice::<Versioned>(body).map_err(invalid_json)?.v)
        .map_err(bad_request)?;
    serde_json::from_slice(body).map_err(invalid_json)
}

fn receipt(accepted: usize) -> Response {
    json(&Receipt { v: VERSION, accepted })
}

pub(super) fn json(message: &impl Serialize) -> Response {
    ok(JSON, serde_json::to_string(message).expect("strings and numbers always serialise") + "\n")
}

fn bad_request(why: String) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, why)
}

impl From<WriteError> for HttpError {
    fn from(error: WriteError) -> HttpError {
        let status = match error {
            WriteError::InvalidId(_) => StatusCode::UNPROCESSABLE_ENTITY,
            WriteError::Disk => StatusCode::SERVICE_UNAVAILABLE,
        };
        HttpError::new(status, error)
    }
}
