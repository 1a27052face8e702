//! Reads the JSON body of a request to the admin port, within limits on its size and time.

use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::protocol::{BODY_BYTES_MAX, TIMEOUT};
use crate::message::Response;

/// How long the rest of a refused body is read and discarded.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) async fn read_json<T: DeserializeOwned>(mut body: Incoming) -> Result<T, Box<Response>> {
    let result = timeout(TIMEOUT, read_to_end(&mut body)).await;
    let bytes = match result.unwrap_or(Err((StatusCode::REQUEST_TIMEOUT, "the body stalled"))) {
        Ok(bytes) => bytes,
        Err((status, why)) => {
            // A client that sends everything before it reads would otherwise see only a reset.
            let drain = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::task::spawn_local(timeout(LINGER_TIMEOUT, drain));
            return Err(Response::message(status, why).into());
        }
    };
    serde_json::from_slice(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes)).map_err(|error| {
        Response::message(StatusCode::BAD_REQUEST, format!("the body's JSON: {error}")).into()
    })
}

async fn read_to_end(body: &mut Incoming) -> Result<Vec<u8>, (StatusCode, &'static str)> {
    let mut bytes = Vec::new();
    while body.size_hint().lower().saturating_add(bytes.len() as u64) <= BODY_BYTES_MAX as u64 {
        let Some(frame) = body.frame().await else { return Ok(bytes) };
        let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body is cut short"))?;
        bytes.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    Err((StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 1 MiB; send it in parts"))
}
