//! The flags that name a spreadsheet.

use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::stream::Stream;
use crate::pipeline::Spreadsheet;
use crate::store::Access;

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

    pub async fn spreadsheet(&self, config: &Config, access: Access) -> Result<Spreadsheet> {
        if self.create { config.spreadsheet_or_new(access).await } else { config.spreadsheet(access) }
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
