//! One connection to NATS, and the fleet's two streams on it.
//!
//! A connection is never repaired. After any error the edge opens a new one and checks the stream
//! again. So there is one recovery path, and every start exercises it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use async_nats::datetime::DateTime;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use async_nats::jetstream::stream::{ConsumerError, ConsumerErrorKind, Stream};
use async_nats::jetstream::{self, Context, ContextBuilder, ErrorCode};
use async_nats::{Event, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::position::{Position, StreamRange};
use crate::{FleetSettings, streams};

/// The timeout for any one reply from NATS.
pub(crate) const NATS_TIMEOUT: Duration = Duration::from_secs(5);
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Why a connection was abandoned, as a message for the operator.
pub(crate) type ConnectionError = String;

#[derive(Debug)]
pub(crate) struct Connection {
    context: Context,
    pub(crate) purges: Stream,
    pub(crate) membership: Stream,
    pub(crate) purges_subject: String,
    /// This edge's subject in the membership stream.
    pub(crate) own_subject: String,
    pub(crate) opened: Instant,
    last_error: watch::Receiver<Option<ConnectionError>>,
}

/// A stream's messages, in order.
#[derive(Debug)]
pub(crate) struct Consumer {
    context: Context,
    subscriber: Subscriber,
}

#[derive(Debug)]
pub(crate) struct Delivery {
    pub(crate) sequence: u64,
    /// When NATS stored it, in nanoseconds since 1970.
    pub(crate) stored: u64,
    /// How many messages follow it in the stream.
    pub(crate) pending: u64,
    pub(crate) subject: async_nats::Subject,
    pub(crate) payload: Bytes,
}

impl Connection {
    /// Connects, and creates any missing stream.
    pub(crate) async fn open(
        settings: &FleetSettings,
        edge: &str,
    ) -> Result<Connection, ConnectionError> {
        let (error_sender, last_error) = watch::channel(None);
        let options = settings.auth.options()?.name(format!("forestall {edge}"));
        // The client cannot be told never to reconnect.
        let options = options.connection_timeout(NATS_TIMEOUT).max_reconnects(1);
        let options = options.event_callback(move |event| {
            if event != Event::Connected && error_sender.borrow().is_none() {
                error_sender.send_replace(Some(format!("the connection to NATS: {event}")));
            }
            async {}
        });
        let client = options.connect(&settings.servers[..]).await.map_err(failed("connect"))?;
        let context = ContextBuilder::new().timeout(NATS_TIMEOUT).build(client);

        // The small stream comes first, since the other may take all the room that is left.
        let membership = streams::open(&context, streams::membership(settings)).await?;
        let purges = streams::open(&context, streams::purges(settings)).await?;
        let name = &settings.name;
        let token = edge.replace(|c: char| !c.is_ascii_graphic() || ".*>".contains(c), "~");
        Ok(Connection {
            purges,
            membership,
            own_subject: format!("forestall.{name}.edges.{token}"),
            opened: Instant::now(),
            context,
            purges_subject: format!("forestall.{name}.purges"),
            last_error,
        })
    }

    /// Waits until the connection breaks or NATS reports an error.
    pub(crate) async fn lost(&self) -> ConnectionError {
        let mut last_error = self.last_error.clone();
        let first = last_error.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        first.unwrap_or_else(|| "the connection to NATS was closed".to_owned())
    }

    /// What the stream of purges holds now.
    pub(crate) async fn range(&self) -> Result<StreamRange, ConnectionError> {
        let info = self.purges.get_info().await.map_err(failed("ask for the newest purge"))?;
        // Without a leader, a replica answers, and it may be behind.
        if info.cluster.is_some_and(|cluster| cluster.leader.is_none()) {
            return Err("the stream of purges has no leader".to_owned());
        }
        let state = info.state;
        let stored = if state.messages == 0 { 0 } else { nanos(state.last_timestamp) };
        Ok(StreamRange {
            first: state.first_sequence,
            last: Position { stream: nanos(info.created), sequence: state.last_sequence, stored },
            has_holes: state.messages > 0 && state.deleted_count.is_some_and(|count| count > 0),
        })
    }

    /// Whether the stream has the very purge that `position` names.
    pub(crate) async fn has_purge(
        &self,
        position: Position,
        range: StreamRange,
    ) -> Result<bool, ConnectionError> {
        let is_in_range = (range.first..=range.last.sequence).contains(&position.sequence);
        if position.stored == 0 || !is_in_range || range.has_holes {
            return Ok(false);
        }
        let found = self.consume(&self.purges, position.sequence).await?.next().await?;
        Ok(found.sequence == position.sequence && found.stored == position.stored)
    }

    /// The number of entries in the membership stream, and the newest one's sequence number.
    pub(crate) async fn membership_size(&self) -> Result<(u64, u64), ConnectionError> {
        let state = self.membership.get_info().await.map_err(failed("count the edges"))?.state;
        Ok((state.messages, state.last_sequence))
    }

    /// Reads `stream` from a sequence on, or from its oldest message if that is later.
    pub(crate) async fn consume(
        &self,
        stream: &Stream,
        from: u64,
    ) -> Result<Consumer, ConnectionError> {
        let inbox = self.context.client().new_inbox();
        let subscriber = self.subscribe(&inbox).await?;
        let consumer = push::Config {
            deliver_subject: inbox,
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: from.max(1) },
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: HEARTBEAT,
            inactive_threshold: NATS_TIMEOUT,
            memory_storage: true,
            num_replicas: 1,
            ..push::Config::default()
        };
        let mut created = stream.create_consumer(consumer.clone()).await;
        if created.as_ref().is_err_and(is_over_consumer_limit) {
            let name = &stream.cached_info().config.name;
            if !streams::raise_consumer_limit(&self.context, name).await {
                return Err(format!(
                    "NATS allows no more consumers on {name}, and each edge needs one; raise \
                     `max_consumers` for the stream or its account"
                ));
            }
            created = stream.create_consumer(consumer).await;
        }
        created.map_err(failed("read a stream"))?;
        Ok(Consumer { context: self.context.clone(), subscriber })
    }

    pub(crate) async fn subscribe(&self, subject: &str) -> Result<Subscriber, ConnectionError> {
        self.context.client().subscribe(subject.to_owned()).await.map_err(failed("subscribe"))
    }

    /// Publishes a message, and waits until a stream has stored it.
    pub(crate) async fn store(&self, subject: &str, payload: Bytes) -> Result<(), ConnectionError> {
        let sent = self.context.publish(subject.to_owned(), payload).await;
        sent.map_err(failed("publish"))?.await.map(drop).map_err(failed("publish"))
    }

    /// The size of the largest message that NATS accepts.
    pub(crate) fn payload_bytes_max(&self) -> usize {
        let server_max = self.context.client().max_payload();
        match usize::try_from(self.purges.cached_info().config.max_message_size) {
            Ok(stream_max) if stream_max > 0 => server_max.min(stream_max),
            _ => server_max,
        }
    }
}

impl Consumer {
    pub(crate) async fn next(&mut self) -> Result<Delivery, ConnectionError> {
        loop {
            let received = timeout(HEARTBEAT + NATS_TIMEOUT, self.subscriber.next()).await;
            let message =
                received.ok().flatten().ok_or("timed out waiting for a message from NATS")?;
            if message.status.is_some() {
                // A heartbeat, or a flow control request, which must be answered to get more
                // messages.
                if let Some(reply) = message.reply {
                    let client = self.context.client();
                    client
                        .publish(reply, Bytes::new())
                        .await
                        .map_err(failed("answer flow control"))?;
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

pub(crate) fn failed<E: Display>(action: &str) -> impl Fn(E) -> ConnectionError {
    move |error| format!("NATS: cannot {action}: {error}")
}

fn is_over_consumer_limit(error: &ConsumerError) -> bool {
    let ConsumerErrorKind::JetStream(error) = error.kind() else { return false };
    error.error_code() == ErrorCode::MAXIMUM_CONSUMERS_LIMIT
}

fn nanos(time: DateTime) -> u64 {
    time.unix_timestamp_nanos().try_into().unwrap_or(0)
}
