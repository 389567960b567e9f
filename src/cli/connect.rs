//! The flags that name a config and a spreadsheet.

use std::path::Path;

use super::report;
use crate::config::Config;
use crate::config::starter::USUAL_FILE;
use crate::error::{Error, Result};
use crate::model::stream::Stream;
use crate::pipeline::Spreadsheet;
use crate::store::{Access, Settings};

/// The config of a person's command. A connector's verb never looks for one.
#[derive(clap::Args)]
pub struct ConfigFlag {
    /// Inline JSON, or the path of a JSON or YAML file; by default sheetsync.yaml, if this folder has one
    #[arg(long, value_name = "JSON|FILE")]
    config: Option<String>,
}

/// The flags that name a spreadsheet and the way to reach it.
#[derive(clap::Args)]
pub struct Named {
    #[command(flatten)]
    config: ConfigFlag,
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

impl ConfigFlag {
    fn argument(&self) -> Option<&str> {
        self.config.as_deref().or_else(|| Path::new(USUAL_FILE).exists().then_some(USUAL_FILE))
    }

    pub fn load(&self) -> Result<Config> {
        Config::load(self.argument())
    }
}

impl Named {
    pub fn config(&self) -> Result<Config> {
        let mut config = self.config.load()?;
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

    /// What keeps the spreadsheet from being opened. A command adds it to its own errors, so that one names them all.
    pub fn lacks(&self, config: &Config) -> Option<Error> {
        if self.create || config.spreadsheet_id.is_some() {
            return config.connection().err();
        }
        let mut error = config.client_and_id().err()?;
        if !config.connection().is_ok_and(|it| it.credentials.account().is_some()) {
            let create = "With your own login, `--create` makes a new spreadsheet.";
            error.advice = error.advice.map(|advice| format!("{advice}\n{create}"));
        }
        Some(error)
    }

    /// Opens the spreadsheet, or makes one that has this title and is for these streams.
    pub async fn open(
        &self,
        config: &Config,
        settings: Settings,
        title: &str,
        streams: &[Stream],
    ) -> Result<Spreadsheet> {
        // Credentials may come through a pipe, so a command that goes on reads them only once.
        if !self.create && config.spreadsheet_id.is_none() {
            self.lacks(config).map_or(Ok(()), Err)?;
        }
        config.spreadsheet_or_new(settings, title, streams).await.inspect(report::opened)
    }

    /// A command that is run again and again must not make a spreadsheet each time, so a new one goes into the config.
    pub fn remember(&self, config: &Config, sheet: &Spreadsheet) {
        match self.named.config.argument() {
            _ if config.spreadsheet_id.is_some() => {}
            Some(path) if config.record_spreadsheet(path, sheet.id()) => tracing::info!("added its id to {path}"),
            _ => tracing::warn!("set `spreadsheet_id` to {} in the config, or the next run makes another", sheet.id()),
        }
    }
}

/// Tells people of a failure that comes before the first call, such as an export that has not arrived. With no
/// `notify_url` it makes no call.
pub async fn report_early_failure(config: &Config, streams: &[Stream], error: &Error) {
    let Ok(sheet) = config.spreadsheet(Access::Write) else { return };
    let mut session = sheet.session().await;
    if session.reporter.can_notify() {
        // The notice goes out even if Google is out of reach too.
        session.store().list_if_stale().await.ok();
        // A mistyped file's name must not stay in the Overview as a stream that never recovers.
        let is_real =
            |stream: &&Stream| session.known().own_tab(stream).is_some() || config.streams.contains_key(&stream.name);
        let real: Vec<_> = streams.iter().filter(is_real).collect();
        session.report(&real, Some(error)).await;
    }
}
