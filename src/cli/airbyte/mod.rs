//! The verbs of an Airbyte destination. Stdout carries Airbyte's messages and nothing else.

mod keys;

use std::sync::mpsc;

use serde_json::{Value as Json, json};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::{connect, connector, stdio};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::model::event::Sink;
use crate::pipeline::{self, End, Run};
use crate::sources::protocol::airbyte::Airbyte;
use crate::sources::protocol::airbyte::catalog::ConfiguredCatalog;
use crate::store::Store;
use crate::text::{list_truncated, printable};

/// An Airbyte destination: stores a source's messages in a Google spreadsheet, one tab for each stream.
#[derive(clap::Parser)]
#[command(name = "destination-sheetsync", version)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print the config's JSON Schema and the sync modes
    Spec,
    /// Test the credentials and access to the spreadsheet
    Check {
        /// Inline JSON, or the path of a JSON or YAML file
        #[arg(long, value_name = "JSON|FILE")]
        config: String,
    },
    /// Store a source's messages from stdin
    Write {
        /// Inline JSON, or the path of a JSON or YAML file
        #[arg(long, value_name = "JSON|FILE")]
        config: String,
        /// The configured catalog: inline JSON, or a path
        #[arg(long, value_name = "JSON|FILE")]
        catalog: String,
    },
}

pub async fn run(args: Args) -> Result<()> {
    match args.verb {
        Verb::Spec => spec(),
        Verb::Check { config } => check(&config).await,
        Verb::Write { config, catalog } => write(&config, &catalog).await.inspect_err(|error| {
            say(&error_trace(error)).ok();
            stdio::discard_stdin(connector::DISCARD_TIMEOUT);
        }),
    }
}

fn say(message: &Json) -> Result<()> {
    stdio::print([message.to_string()])
}

fn spec() -> Result<()> {
    say(&json!({"type": "SPEC", "spec": {
        "connectionSpecification": Config::airbyte_schema(),
        "supportsIncremental": true,
        "supported_destination_sync_modes": ["overwrite", "append", "append_dedup"],
    }}))
}

/// A check that finds a fault has done its job, so it exits with 0.
async fn check(config: &str) -> Result<()> {
    let outcome = async { connect::existing(&Config::load_for_airbyte(config)?)?.check().await };
    let status = match outcome.await {
        Ok(()) => json!({"status": "SUCCEEDED"}),
        Err(error) => json!({"status": "FAILED", "message": error.to_string()}),
    };
    say(&json!({"type": "CONNECTION_STATUS", "connectionStatus": status}))
}

async fn write(config: &str, catalog: &str) -> Result<()> {
    let signal = stdio::stop_signal()?;
    let config = Config::load_for_airbyte(config)?;
    let catalog = Config::airbyte_catalog(catalog)?;
    let mut store = connect::existing(&config)?;
    let airbyte = match reader(&config, catalog, &mut store).await {
        Ok(airbyte) => airbyte,
        Err(error) => {
            store.report_health([], Some(&error)).await;
            return Err(error);
        }
    };
    let streams = airbyte.streams();
    connector::log_modes(&streams);

    let (report, incomplete) = mpsc::channel();
    let source =
        Box::new(move |sink: &dyn Sink| airbyte.read(stdio::stdin(), sink).map(|names| _ = report.send(names)));
    let run = Run { streams, source, policy: config.flush_policy(), rejects: config.rejects() };
    let verdict = || check_complete(incomplete.try_iter().flatten());
    let summary = pipeline::run_with_verdict(&mut store, run, signal, super::report::release, verdict).await?;
    if summary.end == End::Interrupted {
        return Err(Error::new(ErrorKind::Unavailable, "stopped by a signal before the end of the input")
            .advise("Run the sync again. It goes on from the last state that was returned."));
    }
    Ok(())
}

fn check_complete(incomplete: impl Iterator<Item = String>) -> Result<()> {
    match list_truncated(incomplete) {
        names if names.is_empty() => Ok(()),
        names => Err(Error::new(ErrorKind::Unavailable, format!("the source did not complete these streams: {names}"))
            .advise("Their tabs were not overwritten. See the source's own error, and run the sync again.")),
    }
}

async fn reader(config: &Config, catalog: ConfiguredCatalog, store: &mut Store) -> Result<Airbyte> {
    // The titles of the tabs that exist decide which streams need their namespace.
    store.refresh().await?;
    let mut resolved =
        catalog.resolve(config, &store.tabs().cloned().collect::<Vec<_>>(), &crate::error::Warnings::default())?;
    for stream in &mut resolved {
        keys::reconcile(store, stream).await?;
    }
    Ok(Airbyte::new(resolved))
}

fn error_trace(error: &Error) -> Json {
    let failure_type = match error.kind {
        // A person must change the config, the sharing or the spreadsheet.
        ErrorKind::Config | ErrorKind::Access | ErrorKind::Sheet | ErrorKind::CursorLost => "config_error",
        ErrorKind::Unavailable | ErrorKind::Stopped => "transient_error",
        ErrorKind::Input | ErrorKind::Record | ErrorKind::Rejected | ErrorKind::Io => "system_error",
    };
    let now = jiff::Timestamp::now().as_millisecond() as f64;
    let error = json!({"message": error.to_string(), "internal_message": error.message, "failure_type": failure_type});
    json!({"type": "TRACE", "trace": {"type": "ERROR", "emitted_at": now, "error": error}})
}

struct LogMessages;

impl<S: Subscriber> Layer<S> for LogMessages {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| message += &format!("{value:?}"));
        match *event.metadata().level() {
            Level::ERROR => eprintln!("error: {}", printable(&message)),
            level => {
                let log = json!({"type": "LOG", "log": {"level": level.as_str(), "message": message}});
                stdio::print([log.to_string()]).ok();
            }
        }
    }
}

/// Only this crate logs: yup-oauth2 would print tokens.
pub fn log_as_messages() {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::INFO);
    tracing_subscriber::registry().with(LogMessages).with(ours).try_init().ok();
}
