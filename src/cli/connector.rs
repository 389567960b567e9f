//! The verbs of a destination for the Stripe sync engine. Stdout carries its messages and nothing else.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::{Value as Json, json};

use super::{output, report, stdio};
use crate::config::Config;
use crate::config::create::STRIPE_TITLE;
use crate::error::{Error, Result};
use crate::model::batch::Batch;
use crate::model::stream::Stream;
use crate::pipeline::{RunOptions, Spreadsheet, blocking};
use crate::sources::protocol::catalog::CatalogStream;
use crate::sources::protocol::engine::Engine;
use crate::sources::stripe::with_dashboard_links;
use crate::store::Access;
use crate::teardown;
use crate::text::list_truncated;

/// Exiting while the orchestrator still writes to us would crash it with EPIPE.
pub const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct WithConfig {
    /// Inline JSON, or the path of a JSON or YAML file
    #[arg(long, value_name = "JSON|FILE")]
    config: String,
}

#[derive(Args)]
pub struct WithCatalog {
    #[command(flatten)]
    config: WithConfig,
    /// The streams: inline JSON, or a path
    #[arg(long, value_name = "JSON|FILE")]
    catalog: String,
}

impl WithConfig {
    fn load(&self) -> Result<Config> {
        Config::load(Some(&self.config))
    }
}

impl WithCatalog {
    async fn open(&self) -> Result<(Vec<CatalogStream>, Spreadsheet)> {
        let config = self.config.load()?;
        let catalog = config.catalog(&self.catalog)?;
        let sheet = config.spreadsheet_or_new(config.store_settings(), STRIPE_TITLE, &streams(&catalog)).await?;
        if config.spreadsheet_id.is_none() {
            say(
                "control",
                json!({"control_type": "destination_config", "destination_config": config.with_spreadsheet_id(sheet.id())}),
            )?;
        }
        Ok((catalog, sheet))
    }
}

fn say(kind: &str, payload: Json) -> Result<()> {
    stdio::print([json!({"type": kind, kind: payload}).to_string()])
}

fn say_failed(error: &Error) {
    say("connection_status", json!({"status": "failed", "message": output::advised(error).to_string()})).ok();
}

pub fn streams(catalog: &[CatalogStream]) -> Vec<Stream> {
    catalog.iter().map(|entry| entry.stream.clone()).collect()
}

pub fn spec() -> Result<()> {
    say("spec", json!({"config": Config::schema()}))
}

/// A check that finds a fault has done its job. The engine takes any exit but 0 for a crash and drops the message.
pub async fn check(args: WithConfig) -> Result<()> {
    let config = args.load().inspect_err(say_failed)?;
    let sheet = config.spreadsheet(Access::Write).inspect_err(say_failed)?;
    match teardown::check_access(sheet.session().await.store()).await {
        Ok(()) => {
            say("connection_status", json!({"status": "succeeded", "message": format!("can edit {}", sheet.url())}))
        }
        Err(error) => say("connection_status", json!({"status": "failed", "message": error.to_string()})),
    }
}

pub async fn setup(args: WithCatalog) -> Result<()> {
    let outcome = async {
        let (catalog, sheet) = args.open().await?;
        let empty_batch = |entry: CatalogStream| Batch::new(Arc::new(with_dashboard_links(entry.stream)));
        let mut session = sheet.session().await;
        session.flusher.flush(catalog.into_iter().map(empty_batch).collect()).await?;
        session.flusher.tidy().await;
        Ok(())
    };
    outcome.await.inspect_err(say_failed)
}

pub async fn write(args: WithCatalog) -> Result<()> {
    let outcome = async {
        let signal = stdio::stop_signal()?;
        let (catalog, sheet) = args.open().await?;
        let streams = streams(&catalog);
        log_modes(&streams);
        let source = blocking(streams, |sink| Engine::new(catalog).read(stdio::stdin(), sink, stdio::queue));
        sheet.run_with(source, signal, RunOptions { starts_from_cache: true, ..report::as_connector() }).await.map(drop)
    };
    outcome.await.inspect_err(|error| {
        say_failed(error);
        stdio::discard_stdin(DISCARD_TIMEOUT);
    })
}

pub fn log_modes(streams: &[impl Borrow<Stream>]) {
    let mut modes: indexmap::IndexMap<String, Vec<&str>> = indexmap::IndexMap::new();
    for stream in streams.iter().map(Borrow::borrow) {
        let why = if stream.key.is_empty() { "no key".into() } else { format!("key {}", stream.key.join(",")) };
        modes.entry(format!("mode {} ({why})", stream.mode)).or_default().push(&stream.name);
    }
    modes.iter().for_each(|(mode, names)| tracing::info!("{mode}: {}", list_truncated(names)));
}

pub async fn teardown(args: WithConfig) -> Result<()> {
    async { teardown::teardown(args.load()?.spreadsheet(Access::Write)?.session().await.store()).await }
        .await
        .inspect_err(say_failed)
}
