//! The log, as Patroni's `log` section describes it.

mod files;
mod layout;
mod output;

use std::fmt::{self, Write};
use std::sync::{Arc, PoisonError, RwLock};

use files::Files;
use layout::Layout;
pub use layout::on_one_line;
use output::Output;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::{Document, Invalid};

#[derive(Clone)]
pub struct LogConfig {
    level: LevelFilter,
    layout: Layout,
    files: Option<Files>,
}

impl LogConfig {
    pub fn read(document: &Document) -> Result<Self, Invalid> {
        let log = document.value("log");
        let level = match log["level"].as_str() {
            Some("DEBUG") => LevelFilter::DEBUG,
            Some("INFO") | None => LevelFilter::INFO,
            Some("WARN" | "WARNING") => LevelFilter::WARN,
            Some(_) => LevelFilter::ERROR,
        };
        Ok(Self { level, layout: Layout::read(log)?, files: Files::read(log) })
    }
}

/// The process's log. No call to it waits for a disk or a pipe, except [`flush`](Self::flush).
#[derive(Clone)]
pub struct Log {
    config: Arc<RwLock<LogConfig>>,
    output: Output,
}

impl Log {
    pub fn start(config: LogConfig) -> anyhow::Result<Self> {
        let output = Output::start(config.files.clone())?;
        let log = Self { config: Arc::new(RwLock::new(config)), output };
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log.clone()))?;
        Ok(log)
    }

    pub fn reconfigure(&self, config: LogConfig) {
        self.output.reopen(config.files.clone());
        *self.config.write().unwrap_or_else(PoisonError::into_inner) = config;
        tracing::callsite::rebuild_interest_cache();
    }

    /// Waits, briefly, until all that was logged has been written.
    pub fn flush(&self) {
        self.output.flush();
    }

    fn config(&self) -> impl std::ops::Deref<Target = LogConfig> {
        self.config.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: Subscriber> Layer<S> for Log {
    /// Other crates' lines repeat our errors, and at `DEBUG` may show credentials.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let ours = ["ha_", "dcs_"].iter().any(|prefix| metadata.target().starts_with(prefix));
        ours && metadata.is_event() && *metadata.level() <= self.config().level
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        self.output.write(self.config().layout.line(event.metadata(), &(message + &fields)));
    }
}
