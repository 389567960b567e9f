//! The verbs of a destination for the Stripe sync engine. Stdout carries its messages and nothing else.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::{Value as Json, json};

use super::{connect, stdio};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::batch::Batch;
use crate::model::event::Sink;
use crate::model::stream::Stream;
use crate::pipeline::{self, Run};
use crate::sources::protocol::catalog::CatalogStream;
use crate::sources::protocol::engine::Engine;
use crate::store::Store;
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
    async fn open(&self) -> Result<(Config, Vec<CatalogStream>, Store)> {
        let config = self.config.load()?;
        let catalog = config.catalog(&self.catalog)?;
        let (store, created) = connect::existing_or_new(&config).await?;
        if let Some(id) = created {
            say(
                "control",
                json!({"control_type": "destination_config", "destination_config": config.with_spreadsheet_id(&id)}),
            )?;
        }
        Ok((config, catalog, store))
    }
}

fn say(kind: &str, payload: Json) -> Result<()> {
    stdio::print([json!({"type": kind, kind: payload}).to_string()])
}

fn say_failed(error: &Error) {
    say("connection_status", json!({"status": "failed", "message": error.to_string()})).ok();
}

pub fn streams(catalog: &[CatalogStream]) -> Vec<Arc<Stream>> {
    catalog.iter().map(|entry| Arc::new(entry.stream.clone())).collect()
}

pub fn spec() -> Result<()> {
    say("spec", json!({"config": Config::schema()}))
}

/// A check that finds a fault has done its job. The engine takes any exit but 0 for a crash and drops the message.
pub async fn check(args: WithConfig) -> Result<()> {
    let config = args.load().inspect_err(say_failed)?;
    let mut store = connect::existing(&config).inspect_err(say_failed)?;
    match store.check().await {
        Ok(()) => {
            say("connection_status", json!({"status": "succeeded", "message": format!("can edit {}", store.url())}))
        }
        Err(error) => say("connection_status", json!({"status": "failed", "message": error.to_string()})),
    }
}

pub async fn setup(args: WithCatalog) -> Result<()> {
    let outcome = async {
        let (_, catalog, mut store) = args.open().await?;
        let with_links = catalog.into_iter().map(|entry| Arc::new(Stream { links: true, ..entry.stream }));
        store.flush(with_links.map(Batch::new).collect()).await?;
        store.tidy().await;
        Ok(())
    };
    outcome.await.inspect_err(say_failed)
}

pub async fn write(args: WithCatalog) -> Result<()> {
    let outcome = async {
        let signal = stdio::stop_signal()?;
        let (config, catalog, mut store) = args.open().await?;
        let streams = streams(&catalog);
        log_modes(&streams);
        let source = Box::new(|sink: &dyn Sink| Engine::new(catalog).read(stdio::stdin(), sink, stdio::queue));
        let run = Run { streams, source, policy: config.flush_policy(), rejects: config.rejects() };
        pipeline::run(&mut store, run, signal, super::report::release).await.map(drop)
    };
    outcome.await.inspect_err(|error| {
        say_failed(error);
        stdio::discard_stdin(DISCARD_TIMEOUT);
    })
}

pub fn log_modes(streams: &[Arc<Stream>]) {
    let mut modes: indexmap::IndexMap<String, Vec<&str>> = indexmap::IndexMap::new();
    for stream in streams {
        let why = if stream.key.is_empty() { "no key".into() } else { format!("key {}", stream.key.join(",")) };
        modes.entry(format!("mode {} ({why})", stream.mode)).or_default().push(&stream.name);
    }
    modes.iter().for_each(|(mode, names)| tracing::info!("{mode}: {}", list_truncated(names)));
}

pub async fn teardown(args: WithConfig) -> Result<()> {
    async { connect::existing(&args.load()?)?.teardown().await }.await.inspect_err(say_failed)
}
