//! The verbs of an Airbyte destination. Stdout carries Airbyte's messages and nothing else.

use serde_json::{Value as Json, json};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::{connector, output, stdio};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Flusher, KeyChange, describe_key};
use crate::model::event::Event;
use crate::model::stream::Stream;
use crate::pipeline::blocking;
use crate::sources::protocol::airbyte::Airbyte;
use crate::sources::protocol::airbyte::catalog::{ConfiguredCatalog, ResolvedStream};
use crate::store::Access;
use crate::teardown;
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
    let outcome = async {
        teardown::check_access(Config::load_for_airbyte(config)?.spreadsheet(Access::Write)?.session().await.store())
            .await
    };
    let status = match outcome.await {
        Ok(()) => json!({"status": "SUCCEEDED"}),
        Err(error) => json!({"status": "FAILED", "message": output::advised(&error).to_string()}),
    };
    say(&json!({"type": "CONNECTION_STATUS", "connectionStatus": status}))
}

async fn write(config: &str, catalog: &str) -> Result<()> {
    let signal = stdio::stop_signal()?;
    let config = Config::load_for_airbyte(config)?;
    let catalog = Config::airbyte_catalog(catalog)?;
    let sheet = config.spreadsheet(Access::Write)?;
    let opened = reader(&config, catalog, &mut sheet.session().await.flusher).await;
    if let Err(error) = &opened {
        sheet.session().await.report(&[], Some(error)).await;
    }
    let airbyte = opened?;
    let streams = airbyte.streams();
    connector::log_modes(&streams);
    let source = blocking(streams.iter().map(|stream| Stream::clone(stream)).collect(), move |sink| {
        let Err(error) = check_complete(airbyte.read(stdio::stdin(), sink)?.into_iter()) else { return Ok(()) };
        streams.iter().try_for_each(|stream| sink.send(Event::Fail { stream, error: error.clone() }))
    });
    if sheet.run_with(source, signal, super::report::as_connector()).await?.was_cancelled() {
        return Err(Error::stopped("the end of the input")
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

async fn reader(config: &Config, catalog: ConfiguredCatalog, flusher: &mut Flusher) -> Result<Airbyte> {
    // The titles of the tabs that exist decide which streams need their namespace.
    let store = &mut flusher.store;
    store.reload().await?;
    let mut resolved = catalog.resolve(config, &store.known().tabs().cloned().collect::<Vec<_>>(), store.warnings())?;
    for stream in &mut resolved {
        reconcile_key(flusher, stream).await?;
    }
    Ok(Airbyte::new(resolved))
}

/// Makes a stream and its tab agree on the key, since a connection's sync mode or primary key may be changed. An empty
/// tab takes the stream's, so clearing a stream allows any change.
async fn reconcile_key(
    flusher: &mut Flusher,
    ResolvedStream { stream, without_key, .. }: &mut ResolvedStream,
) -> Result<()> {
    let Some(change) = KeyChange::find(flusher.store.known(), stream) else { return Ok(()) };
    let name = &stream.name;
    if flusher.store.records(stream, &[]).await?.count() == 0 {
        tracing::info!(
            "stream {name:?}: its empty tab had {}, and now has {}",
            describe_key(&change.old),
            describe_key(&stream.key)
        );
        return flusher.rekey(stream).await;
    }
    // Airbyte clears an `append` stream by overwriting it, and names a key that the tab never had.
    let Some(keyless) = without_key.take().filter(|keyless| keyless.key == change.old) else {
        return Err(change.refusal().advise(format!(
            "To change the sync mode or the key, first delete the tab's rows, or set `streams.{name}.tab` to a new tab."
        )));
    };
    flusher
        .store
        .warnings()
        .warn(format!("stream {name:?}: its tab has rows and no key, so the catalog's key is not used"));
    *stream = keyless;
    Ok(())
}

fn error_trace(error: &Error) -> Json {
    let failure_type = match error.kind {
        // A person must change the config, the sharing or the spreadsheet.
        ErrorKind::Config | ErrorKind::Access | ErrorKind::Sheet | ErrorKind::CursorLost => "config_error",
        ErrorKind::Unavailable | ErrorKind::Stopped => "transient_error",
        ErrorKind::Input | ErrorKind::Record | ErrorKind::Rejected | ErrorKind::Io => "system_error",
    };
    let now = jiff::Timestamp::now().as_millisecond() as f64;
    let error = json!({"message": output::advised(error).to_string(), "internal_message": error.message, "failure_type": failure_type});
    json!({"type": "TRACE", "trace": {"type": "ERROR", "emitted_at": now, "error": error}})
}

struct LogMessages;

impl<S: Subscriber> Layer<S> for LogMessages {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| message += &format!("{value:?}"));
        match *event.metadata().level() {
            Level::ERROR => eprintln!("error: {}", printable(&message)),
            level => {
                let log =
                    json!({"type": "LOG", "log": {"level": level.as_str(), "message": output::logged(level, message)}});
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
