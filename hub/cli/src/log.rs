//! The log of the commands that keep running.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer, filter::Targets, fmt::format::FmtSpan, layer::SubscriberExt, util::SubscriberInitExt,
};

use crate::output::wants_colour;

#[derive(Args)]
pub struct LogFlags {
    /// The format of the log
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogFlags {
    /// Dropping the result writes out the last lines.
    pub fn start(&self) -> WorkerGuard {
        // A thread of its own writes the log, so that a slow reader delays no cluster. Lines are
        // dropped while this many wait.
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(16_384)
            .finish(std::io::stderr());
        // Only our own lines: the libraries below us log headers and bodies, which hold
        // credentials.
        let ours = Targets::new().with_default(LevelFilter::OFF).with_targets([
            ("clusterhub", self.log_level),
            ("cluster_tracker", self.log_level),
        ]);
        // The spans have the level debug. At that level, each logs its duration when it ends.
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(writer)
            .with_target(false)
            .with_span_events(FmtSpan::CLOSE);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(wants_colour(&std::io::stderr())).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines.with_filter(ours))
            .init();
        guard
    }
}
