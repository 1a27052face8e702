//! One connection to NATS, and the fleet's two streams on it.
//!
//! A link is never mended. Whatever goes wrong, the edge opens another and looks afresh at what the
//! stream holds, so there is one way to recover and every start runs it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use async_nats::datetime::DateTime;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::stream::{Config, Stream};
use async_nats::jetstream::{self, Context, ContextBuilder};
use async_nats::{Event, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::position::{Extent, Position};
use crate::config::fleet::FleetSettings;

/// For any one answer from NATS.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(2);
const PURGES_BYTES_MAX: i64 = 256 << 20;
const ROSTER_AGE_MAX: Duration = Duration::from_secs(86_400);

/// Why a link is given up, in words for the operator.
pub(super) type Trouble = String;

#[derive(Debug)]
pub(super) struct Link {
    context: Context,
    pub(super) purges: Stream,
    pub(super) roster: Stream,
    pub(super) purges_subject: String,
    /// This edge's, in the roster.
    pub(super) own_subject: String,
    pub(super) opened: Instant,
    trouble: watch::Receiver<Option<Trouble>>,
}

/// A stream's messages, in order.
#[derive(Debug)]
pub(super) struct Feed {
    context: Context,
    subscriber: Subscriber,
}

#[derive(Debug)]
pub(super) struct Delivery {
    pub(super) sequence: u64,
    /// When NATS stored it, in nanoseconds since 1970.
    pub(super) stored: u64,
    /// How many more the stream has.
    pub(super) pending: u64,
    pub(super) subject: async_nats::Subject,
    pub(super) payload: Bytes,
}

impl Link {
    /// Connects, and makes whichever stream is missing. One that exists is never changed.
    pub(super) async fn open(settings: &FleetSettings, edge: &str) -> Result<Link, Trouble> {
        let (report, trouble) = watch::channel(None);
        let options = settings.access.options()?.name(format!("forestall {edge}"));
        // The client cannot be told never to reconnect.
        let options = options.connection_timeout(PATIENCE).max_reconnects(1);
        let options = options.event_callback(move |event| {
            if event != Event::Connected && report.borrow().is_none() {
                report.send_replace(Some(format!("the connection to NATS: {event}")));
            }
            async {}
        });
        let client = options.connect(&settings.servers[..]).await.map_err(failed("connect"))?;
        let context = ContextBuilder::new().timeout(PATIENCE).build(client);

        let FleetSettings { name, keep, replicas, .. } = settings;
        let purges_subject = format!("forestall.{name}.purges");
        let common =
            Config { num_replicas: (*replicas).into(), deny_delete: true, ..Config::default() };
        let purges = Config {
            name: format!("forestall_{name}_purges"),
            subjects: vec![purges_subject.clone()],
            max_messages: (*keep).into(),
            max_bytes: PURGES_BYTES_MAX,
            ..common.clone()
        };
        let roster = Config {
            name: format!("forestall_{name}_edges"),
            subjects: vec![format!("forestall.{name}.edges.*")],
            max_messages_per_subject: 1,
            max_age: ROSTER_AGE_MAX,
            ..common
        };
        let doing = "open the streams (is JetStream on, and may this user make them?)";
        let token = edge.replace(|c: char| !c.is_ascii_graphic() || ".*>".contains(c), "~");
        Ok(Link {
            purges: context.get_or_create_stream(purges).await.map_err(failed(doing))?,
            roster: context.get_or_create_stream(roster).await.map_err(failed(doing))?,
            own_subject: format!("forestall.{name}.edges.{token}"),
            opened: Instant::now(),
            context,
            purges_subject,
            trouble,
        })
    }

    /// Waits until the connection breaks, or NATS objects to something.
    pub(super) async fn lost(&self) -> Trouble {
        let mut trouble = self.trouble.clone();
        let first = trouble.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        first.unwrap_or_else(|| "the connection to NATS was closed".to_owned())
    }

    /// What the stream of purges holds now.
    pub(super) async fn extent(&self) -> Result<Extent, Trouble> {
        let info = self.purges.get_info().await.map_err(failed("ask for the newest purge"))?;
        // A replica that answers for want of a leader may be behind.
        if info.cluster.is_some_and(|cluster| cluster.leader.is_none()) {
            return Err("the stream of purges has no leader".to_owned());
        }
        let state = info.state;
        let stored = if state.messages == 0 { 0 } else { nanos(state.last_timestamp) };
        Ok(Extent {
            first: state.first_sequence,
            last: Position { stream: nanos(info.created), sequence: state.last_sequence, stored },
            has_holes: state.messages > 0 && state.deleted_count.is_some_and(|count| count > 0),
        })
    }

    /// How many entries the roster has, and the newest one's sequence.
    pub(super) async fn roster_size(&self) -> Result<(u64, u64), Trouble> {
        let state = self.roster.get_info().await.map_err(failed("count the edges"))?.state;
        Ok((state.messages, state.last_sequence))
    }

    /// Reads `stream` from a sequence on, or from its oldest message if that is later.
    pub(super) async fn feed(&self, stream: &Stream, from: u64) -> Result<Feed, Trouble> {
        let inbox = self.context.client().new_inbox();
        let subscriber = self.overhear(&inbox).await?;
        let consumer = push::Config {
            deliver_subject: inbox,
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: from.max(1) },
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: PATIENCE,
            memory_storage: true,
            num_replicas: 1,
            ..push::Config::default()
        };
        stream.create_consumer(consumer).await.map_err(failed("read a stream"))?;
        Ok(Feed { context: self.context.clone(), subscriber })
    }

    pub(super) async fn overhear(&self, subject: &str) -> Result<Subscriber, Trouble> {
        self.context.client().subscribe(subject.to_owned()).await.map_err(failed("subscribe"))
    }

    /// Returns once a stream has stored the message.
    pub(super) async fn store(&self, subject: &str, payload: Bytes) -> Result<(), Trouble> {
        let sent = self.context.publish(subject.to_owned(), payload).await;
        sent.map_err(failed("publish"))?.await.map(drop).map_err(failed("publish"))
    }

    /// The longest purge that NATS takes.
    pub(super) fn payload_bytes_max(&self) -> usize {
        let of_stream = usize::try_from(self.purges.cached_info().config.max_message_size);
        let of_stream = of_stream.ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX);
        self.context.client().max_payload().min(of_stream)
    }
}

impl Feed {
    pub(super) async fn next(&mut self) -> Result<Delivery, Trouble> {
        loop {
            let heard = timeout(HEARTBEAT + PATIENCE, self.subscriber.next()).await;
            let message = heard.ok().flatten().ok_or("NATS has fallen silent")?;
            if message.status.is_some() {
                // A heartbeat, or flow control, which sends more once it is answered.
                if let Some(reply) = message.reply {
                    let client = self.context.client();
                    client.publish(reply, Bytes::new()).await.map_err(failed("read on"))?;
                }
                continue;
            }
            let message = jetstream::Message { message, context: self.context.clone() };
            let info = message.info().map_err(failed("read a delivery"))?;
            return Ok(Delivery {
                sequence: info.stream_sequence,
                stored: nanos(info.published),
                pending: info.pending,
                subject: message.message.subject,
                payload: message.message.payload,
            });
        }
    }
}

fn failed<E: Display>(doing: &str) -> impl Fn(E) -> Trouble {
    move |error| format!("NATS: cannot {doing}: {error}")
}

fn nanos(time: DateTime) -> u64 {
    time.unix_timestamp_nanos().try_into().unwrap_or(0)
}
