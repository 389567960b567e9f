//! Makes a spreadsheet that is titled after its data and has no empty tab, and records its id in the config file.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use super::Config;
use super::document::Document;
use crate::error::Result;
use crate::google::state::same_title;
use crate::model::stream::{Stream, Style};
use crate::pipeline::Spreadsheet;
use crate::status::overview;
use crate::store::{Retry, Settings};

/// The title that the TypeScript connector gives a spreadsheet of Stripe's data.
pub const STRIPE_TITLE: &str = "Stripe Sync";

/// Names a spreadsheet after the tabs that it will have.
pub fn title_for(streams: &[Stream]) -> Option<String> {
    match streams {
        [] => None,
        [only] => Some(only.tab.clone()),
        [first, second] => Some(format!("{} and {}", first.tab, second.tab)),
        [first, second, rest @ ..] => Some(format!("{}, {} and {} more", first.tab, second.tab, rest.len())),
    }
}

impl Config {
    /// The spreadsheet that the config names, or else a new one for `streams`. `spreadsheet_title` wins over `title`.
    pub async fn spreadsheet_or_new(&self, settings: Settings, title: &str, streams: &[Stream]) -> Result<Spreadsheet> {
        if self.spreadsheet_id.is_some() {
            return self.spreadsheet_with(settings);
        }
        // A spreadsheet cannot be without a tab. The Overview comes first, or else the first stream adopts that tab.
        let style = streams.first().map_or(self.options.style, |stream| stream.options.style);
        let has_overview = style == Style::Rich && !streams.iter().any(|it| same_title(&it.tab, overview::TITLE));
        let first_tab = streams.first().filter(|_| !has_overview).map(|stream| stream.tab.as_str());

        let (client, title) = (self.google_client()?, self.spreadsheet_title.as_deref().unwrap_or(title));
        let id = client.create(title, first_tab).await?;
        let sheet = self.assemble(client, id, settings)?;
        tracing::info!("created the spreadsheet {title:?}: {}", sheet.url());
        if has_overview {
            // The caller must learn the id, whatever becomes of this.
            let replaced = sheet.session().await.store().update(Retry::up_to(3), overview::replace_only_tab).await;
            replaced.unwrap_or_else(|error| tracing::warn!("its empty first tab may still be there: {error}"));
        }
        Ok(sheet)
    }

    /// Adds `spreadsheet_id` as the last line of a YAML file, and says whether it could. The file is left alone if
    /// that line would mean anything else there.
    pub fn record_spreadsheet(&self, path: &str, id: &str) -> bool {
        if !Path::new(path).is_file() {
            return false;
        }
        let line = format!("\nspreadsheet_id: {}\n", super::starter::quoted(id));
        let extended = Document::read("--config", path).ok().filter(Document::is_yaml).map(|it| it.followed_by(&line));
        extended.and_then(|it| it.object().ok()).is_some_and(|it| self.with_spreadsheet_id(id).as_object() == Some(&it))
            && OpenOptions::new().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes())).is_ok()
    }
}
