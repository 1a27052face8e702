//! Passes a WebSocket's handshake on, and then its bytes in both directions (RFC 6455 §4).
//!
//! No other protocol may be switched to: a tunnel for `h2c` would carry requests past every rule.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join;
use http::header::{CONNECTION, UPGRADE};
use http::{HeaderValue, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::time::{sleep, timeout};

use super::relay;
use crate::body::Body;
use crate::connection::{Activity, Client};
use crate::inbound::Inbound;
use crate::metrics::Counter;
use crate::origin::{Upload, Way};
use crate::reply::{Reason, Reply};

/// How often in a time-out a tunnel is looked at.
const LOOKS: u32 = 8;

pub(crate) async fn answer(
    client: Arc<Client>,
    route: usize,
    origin: usize,
    request: Inbound,
    upgrade: OnUpgrade,
) -> Reply {
    let way = Way { client: &client, route: &client.edge().routes[route], origin };
    let mut answer = match way.send(&request, &request.method, |_| (), Upload::NONE).await {
        Ok(answer) => answer,
        Err(failure) => return failure.reply(Reason::Bypass),
    };
    let Some(origins) = answer.body.take_upgrade() else {
        return relay::unstored(way, &request, answer).because(Reason::Bypass);
    };
    client.count(Counter::WebSockets);
    client.activity.is_tunnel.store(true, Relaxed);
    let (activity, patience) = (Arc::clone(&client.activity), way.route.timeouts.websocket);
    let (claim, first_wait) = (answer.body, client.edge().limits.client_timeout);
    tokio::spawn(async move {
        // So that the server counts as that much busier.
        let _claim = claim;
        let Ok(Ok((near, far))) = timeout(first_wait, try_join(upgrade, origins)).await else {
            return activity.close();
        };
        let (mut near, mut far) = (TokioIo::new(near), TokioIo::new(far));
        tokio::select! {
            _ = copy_bidirectional(&mut near, &mut far) => {}
            () = falls_silent(&activity, patience) => {}
        }
    });
    answer.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    answer.headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    Reply::new(StatusCode::SWITCHING_PROTOCOLS, answer.headers, Body::EMPTY).because(Reason::Bypass)
}

async fn falls_silent(activity: &Activity, patience: Duration) {
    let mut silent_looks = 0;
    while silent_looks < LOOKS {
        let before = activity.traffic();
        sleep(patience / LOOKS).await;
        silent_looks = if activity.traffic() == before { silent_looks + 1 } else { 0 };
    }
}
