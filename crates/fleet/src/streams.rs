//! Makes the fleet's two streams, within the limits of the NATS account.

use std::time::Duration;

use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{Config, Stream};
use async_nats::jetstream::{Context, ErrorCode};
use serde_json::Value;

use crate::FleetSettings;
use crate::connection::{ConnectionError, failed};

const PURGES_BYTES_MAX: i64 = 256 << 20;
/// About 40,000 entries. An account may insist that each stream has a size.
const MEMBERSHIP_BYTES_MAX: i64 = 16 << 20;
const STREAM_BYTES_MIN: i64 = 1 << 20;
const MEMBERSHIP_AGE_MAX: Duration = Duration::from_secs(86_400);
/// Each edge is a consumer. Since 2.15, NATS allows only 1,000 on a stream that names no limit.
const CONSUMERS_MAX: i32 = 100_000;

pub(crate) fn purges(settings: &FleetSettings) -> Config {
    let name = &settings.name;
    Config {
        name: format!("forestall_{name}_purges"),
        subjects: vec![format!("forestall.{name}.purges")],
        max_messages: settings.keep.into(),
        max_bytes: PURGES_BYTES_MAX,
        ..common(settings)
    }
}

pub(crate) fn membership(settings: &FleetSettings) -> Config {
    let name = &settings.name;
    Config {
        name: format!("forestall_{name}_edges"),
        subjects: vec![format!("forestall.{name}.edges.*")],
        max_messages_per_subject: 1,
        max_age: MEMBERSHIP_AGE_MAX,
        max_bytes: MEMBERSHIP_BYTES_MAX,
        ..common(settings)
    }
}

fn common(settings: &FleetSettings) -> Config {
    Config {
        num_replicas: settings.replicas.into(),
        max_consumers: CONSUMERS_MAX,
        deny_delete: true,
        ..Config::default()
    }
}

/// Opens the stream, or makes it. If the account allows less than `config` asks, it asks for less.
pub(crate) async fn open(context: &Context, mut config: Config) -> Result<Stream, ConnectionError> {
    let wanted_bytes = config.max_bytes;
    loop {
        let error = match context.get_or_create_stream(config.clone()).await {
            Ok(stream) => {
                if config.max_bytes < wanted_bytes {
                    let mebibytes = config.max_bytes >> 20;
                    tracing::warn!("NATS has room for only {mebibytes} MiB in {}", config.name);
                }
                return Ok(stream);
            }
            Err(error) => error,
        };
        let code = match error.kind() {
            CreateStreamErrorKind::JetStream(error) => Some(error.error_code()),
            _ => None,
        };
        match code {
            // The account has a limit of its own, which then applies.
            Some(ErrorCode::MAXIMUM_CONSUMERS_LIMIT) if config.max_consumers > 0 => {
                config.max_consumers = 0;
            }
            Some(
                ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED | ErrorCode::STORAGE_RESOURCES_EXCEEDED,
            ) if config.max_bytes > STREAM_BYTES_MIN => config.max_bytes /= 2,
            _ => {
                let action = "open the streams (is JetStream on, and may this user make them?)";
                return Err(failed(action)(error));
            }
        }
    }
}

/// Gives a stream that names no limit on consumers ours, in place of the server's default. Returns
/// whether it did. The configuration stays JSON, so that settings which the client lacks survive.
pub(crate) async fn raise_consumer_limit(context: &Context, name: &str) -> bool {
    let info = context.request::<_, _, Value>(format!("STREAM.INFO.{name}"), &()).await;
    let Ok(Value::Object(mut info)) = info else { return false };
    let Some(Value::Object(mut config)) = info.remove("config") else { return false };
    let limit = config.insert("max_consumers".to_owned(), CONSUMERS_MAX.into());
    if limit.and_then(|limit| limit.as_i64()).is_some_and(|limit| limit > 0) {
        return false;
    }
    let updated = context.request::<_, _, Value>(format!("STREAM.UPDATE.{name}"), &config).await;
    updated.is_ok_and(|answer| answer.get("error").is_none())
}
