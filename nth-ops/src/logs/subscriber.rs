//! Chooses which events are logged, and where. It keeps no spans, and so no state.

use super::{line::Line, output::Stream};
use crate::settings::{LogFlags, LogLevel};
use jiff::Timestamp;
use serde_json::Value;
use tracing::{Event, Level, Metadata, Subscriber, level_filters::LevelFilter, span};

pub(super) struct LogSubscriber<W> {
    level: Level,
    json: bool,
    monitor_field: &'static str,
    write: W,
}

impl<W: Fn(Stream, String)> LogSubscriber<W> {
    pub fn new(flags: &LogFlags, write: W) -> Self {
        let level = match flags.log_level {
            LogLevel::Debug => Level::DEBUG,
            LogLevel::Info => Level::INFO,
            LogLevel::Warn => Level::WARN,
            LogLevel::Error => Level::ERROR,
        };
        let monitor_field = if flags.log_format_version < 2 {
            "event_type"
        } else {
            "monitor_type"
        };
        Self {
            level,
            json: flags.json_logging,
            monitor_field,
            write,
        }
    }
}

impl<W: Fn(Stream, String) + 'static> Subscriber for LogSubscriber<W> {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Libraries log each failed request; our own code reports those at a bounded rate.
        let wanted = if metadata.target().starts_with("nth") {
            *metadata.level() <= self.level
        } else {
            self.level == Level::DEBUG && *metadata.level() <= Level::WARN
        };
        wanted && !metadata.is_span()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level.into())
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line::default();
        event.record(&mut line);
        let source = line.fields.get("source").and_then(Value::as_str);
        if source.is_some_and(|name| name.ends_with("_MONITOR"))
            && let Some(monitor) = line.fields.remove("source")
        {
            line.fields.insert(self.monitor_field.to_owned(), monitor);
        }
        let (now, level) = (Timestamp::now(), *event.metadata().level());
        let stream = if self.json || level <= Level::WARN {
            Stream::Stderr
        } else {
            Stream::Stdout
        };
        (self.write)(
            stream,
            if self.json {
                line.json(now, level)
            } else {
                line.text(now, level)
            },
        );
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
