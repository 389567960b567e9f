//! From a config to a store.

use std::sync::Arc;

use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::google::Client;
use crate::model::stream::Stream;
use crate::net::http::Https;
use crate::store::{Settings, Store};

/// The flags that name a spreadsheet and the way to reach it.
#[derive(clap::Args)]
pub struct Named {
    /// Inline JSON, or the path of a JSON or YAML file
    #[arg(long, value_name = "JSON|FILE")]
    config: Option<String>,
    /// The spreadsheet's id, or its URL
    #[arg(long, value_name = "ID|URL")]
    spreadsheet: Option<String>,
}

/// The flags that say where a command writes.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    named: Named,
    /// Make a spreadsheet if the config names none
    #[arg(long, conflicts_with = "spreadsheet")]
    create: bool,
}

impl Named {
    pub fn config(&self) -> Result<Config> {
        let mut config = Config::load(self.config.as_deref())?;
        if let Some(named) = &self.spreadsheet {
            config.set_spreadsheet(named)?;
        }
        Ok(config)
    }
}

impl Target {
    pub fn config(&self) -> Result<Config> {
        self.named.config()
    }

    pub async fn store(&self, config: &Config) -> Result<Store> {
        if self.create { Ok(existing_or_new(config).await?.0) } else { existing(config) }
    }
}

fn client(config: &Config) -> Result<Client> {
    Ok(Client::new(config.connection()?, Arc::new(Https::new())))
}

fn store(config: &Config, client: Client, id: String) -> Result<Store> {
    let settings = Settings::new(config.max_request_bytes, config.max_cells, config.cache_dir());
    Ok(Store::new(client, id, Settings { gid: config.gid, ..settings }).with_alerts(config.alerts()?))
}

fn unnamed(config: &Config) -> Error {
    let name_it = "Set `spreadsheet_id`, or pass `--spreadsheet` where the command has it, with its id or its URL.";
    match config.connection().ok().as_ref().and_then(|connection| connection.credentials.account()) {
        None => Error::new(ErrorKind::Config, "no spreadsheet is named").advise(name_it),
        Some(account) => {
            Error::new(ErrorKind::Config, "no spreadsheet is named, and a service account cannot create spreadsheets")
                .advise(format!("Create one yourself, and share it with {account} as an Editor.\n{name_it}"))
        }
    }
}

pub fn client_and_id(config: &Config) -> Result<(Client, String)> {
    let id = config.spreadsheet_id.clone().ok_or_else(|| unnamed(config))?;
    Ok((client(config)?, id))
}

pub fn existing(config: &Config) -> Result<Store> {
    client_and_id(config).and_then(|(client, id)| store(config, client, id))
}

/// Tells people of a failure that comes before the first call, such as an export that has not arrived. With no
/// `notify_url` it makes no call.
pub async fn report_early_failure(config: &Config, streams: &[Arc<Stream>], error: &Error) {
    let can_notify = config.alerts().is_ok_and(|alerts| alerts.can_notify());
    let Some(mut store) = can_notify.then(|| existing(config).ok()).flatten() else { return };
    // The notice goes out even if Google is out of reach too.
    store.refresh().await.ok();
    // A mistyped file's name must not stay in the Overview as a stream that never recovers.
    let is_real = |stream: &&Stream| store.tab_state(stream).is_some() || config.streams.contains_key(&stream.name);
    let real: Vec<_> = streams.iter().map(Arc::as_ref).filter(is_real).collect();
    store.report_health(real, Some(error)).await;
}

/// Makes a spreadsheet if the config names none, and then returns its id too.
pub async fn existing_or_new(config: &Config) -> Result<(Store, Option<String>)> {
    if config.spreadsheet_id.is_some() {
        return Ok((existing(config)?, None));
    }
    let client = client(config)?;
    let id = client.create(&config.spreadsheet_title).await?;
    let store = store(config, client, id.clone())?;
    tracing::info!("created the spreadsheet {:?}: {}", config.spreadsheet_title, store.url());
    Ok((store, Some(id)))
}
