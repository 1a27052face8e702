//! A server's own messages on standard error: their levels, and their JSON form.

use std::fmt::{self, Display};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use forestall_edge::config::MessageSettings;
use serde_json::Value;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{self, FormatEvent, FormatFields, Writer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Registry, reload};

/// Set once logging has started.
static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Prints an event in the form that is set now.
struct TextOrJson(format::Format);

/// Sends the libraries' messages to standard error.
pub(crate) fn start() {
    let (filter, handle) = reload::Layer::new(targets(Level::INFO));
    let printer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .event_format(TextOrJson(format::Format::default().with_target(false)));
    tracing_subscriber::registry().with(filter).with(printer).init();
    FILTER.get_or_init(|| handle);
}

/// Sets the level and the form of all later messages, status lines included.
pub(crate) fn configure(settings: MessageSettings) {
    IS_JSON.store(settings.is_json, Relaxed);
    if let Some(filter) = FILTER.get() {
        filter.reload(targets(settings.level)).expect("the subscriber lives for ever");
    }
}

fn targets(level: Level) -> Targets {
    // These clients log each retry, and the edge says the same once.
    let quiet = ["async_nats", "object_store"].map(|client| (client, LevelFilter::OFF));
    // Other libraries' debug messages may hold clients' headers.
    let others = level.min(Level::INFO);
    Targets::new().with_default(others).with_targets(quiet).with_target("forestall", level)
}

/// A status line in the form that is set, with its end. `None` if its level is not printed.
pub(crate) fn format_line(level: Level, message: impl Display) -> Option<String> {
    if FILTER.get().is_some() && level > LevelFilter::current() {
        return None;
    }
    let text = message.to_string();
    if !IS_JSON.load(Relaxed) {
        return Some(text + "\n");
    }
    let prefixes = ["forestall: ", "warning: ", "error: "];
    let bare = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
    Some(json_line(level, bare.unwrap_or(&text), ""))
}

/// `more` has further members, each after a comma.
fn json_line(level: Level, message: &str, more: &str) -> String {
    let time = humantime::format_rfc3339_millis(SystemTime::now());
    let level = level.as_str().to_ascii_lowercase();
    let message = Value::from(message);
    format!("{{\"time\":\"{time}\",\"level\":\"{level}\",\"message\":{message}{more}}}\n")
}

impl<S, N> FormatEvent<S, N> for TextOrJson
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        if !IS_JSON.load(Relaxed) {
            return self.0.format_event(context, writer, event);
        }
        let mut message = String::new();
        let mut more = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| match field.name() {
            "message" => message = format!("{value:?}"),
            name => {
                more += &format!(",{}:{}", Value::from(name), Value::from(format!("{value:?}")))
            }
        });
        writer.write_str(&json_line(*event.metadata().level(), &message, &more))
    }
}
