//! The text of the config that `sheetsync init` writes. It holds no secret, and people's text only in quotes.

use clap::ValueEnum;
use serde_json::Value;

use super::Config;
use super::document::Document;
use crate::error::Result;
use crate::sources::format::Format;
use crate::sources::stripe::DEFAULT_STREAMS;
use crate::text::printable;

/// The config that a person's command uses when none is named.
pub const USUAL_FILE: &str = "sheetsync.yaml";
pub const URL_VARIABLE: &str = "DATABASE_URL";

const TOP: &str = "\
# sheetsync reads this file when it is run in this folder. `sheetsync doctor` checks it.
# For Google's credentials, set GOOGLE_APPLICATION_CREDENTIALS to a key's path, or see `sheetsync help login`.
";
const UNNAMED: &str = "\
# Add `spreadsheet_id: ID-OR-URL`, or let `sheetsync run --create` make a spreadsheet and add it.";
const KEYED: &str = "\
# The key identifies a record, so that people's cells stay beside it. Check that it can never repeat.";
const KEYLESS: &str = "\
# With no key, each refresh rewrites the rows. To keep people's cells beside their record, use `mirror` and a `key`.";
const SCHEDULE: &str = "# When `sheetsync run` refreshes the tab. A cron expression works too.";

pub enum Origin {
    /// The format is given only if the file's name does not tell it.
    File {
        path: String,
        stream: String,
        format: Option<Format>,
        csv: Vec<String>,
    },
    Postgres {
        url: String,
        table: String,
    },
    Stripe,
}

pub struct Starter {
    pub origin: Origin,
    /// `None` leaves it to a table's primary key.
    pub key: Option<Vec<String>>,
    pub refresh: String,
    pub spreadsheet: Option<String>,
}

/// A YAML string that reads back as `text`, whatever that holds.
pub(super) fn quoted(text: &str) -> String {
    as_name(&text.replace("${", "$${"))
}

/// Variables are not expanded in a key, so it needs only quotes.
fn as_name(text: &str) -> String {
    printable(&Value::from(text).to_string()).into()
}

/// Whether a PostgreSQL URL may hold a password, even one with punctuation that is not escaped.
pub fn may_hold_password(url: &str) -> bool {
    let login = url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':')) || url.to_lowercase().contains("password")
}

impl Starter {
    /// Fails if `run` would refuse the config.
    pub fn text(&self) -> Result<String> {
        let spreadsheet = match &self.spreadsheet {
            Some(named) => format!("spreadsheet_id: {}", quoted(&super::spreadsheet_id(named)?)),
            None => UNNAMED.into(),
        };
        let refresh = [SCHEDULE.into(), format!("refresh: {}", quoted(&self.refresh))];
        let section = |(name, lines): (&str, Vec<String>)| {
            let lines: String = lines.iter().chain(&refresh).map(|line| format!("    {line}\n")).collect();
            format!("  {}:\n{lines}", as_name(name))
        };
        let streams: String = self.streams().into_iter().map(section).collect();
        let text = format!("{TOP}\n{spreadsheet}\n\n# Each stream fills the tab of its name.\nstreams:\n{streams}");
        Config::parse(&Document::yaml(USUAL_FILE, &text), &|_| Some(String::new()))?.jobs()?;
        Ok(text)
    }

    /// The name and the lines of each stream.
    fn streams(&self) -> Vec<(&str, Vec<String>)> {
        match &self.origin {
            Origin::File { path, stream, format, csv } => {
                let named =
                    format.and_then(|it| it.to_possible_value()).map(|it| format!(", format: {}", it.get_name()));
                let words: Vec<_> = csv.iter().map(|word| quoted(word)).collect();
                let csv = if words.is_empty() { String::new() } else { format!(", csv: [{}]", words.join(", ")) };
                let source = format!("source: {{file: {}{}{csv}}}", quoted(path), named.unwrap_or_default());
                vec![(stream, self.with_mode(vec![source], format.is_some_and(Format::is_feed)))]
            }
            Origin::Postgres { url, table } => {
                let url = if may_hold_password(url) { format!("\"${{{URL_VARIABLE}}}\"") } else { quoted(url) };
                let source = format!("source: {{postgres: {url}, table: {}}}", quoted(table));
                vec![(table, self.with_mode(vec![source], false))]
            }
            Origin::Stripe => {
                let note = "# The key is Stripe's `id`. STRIPE_API_KEY gives access.";
                DEFAULT_STREAMS.map(|name| (name, vec![note.into(), format!("source: {{stripe: {name}}}")])).into()
            }
        }
    }

    fn with_mode(&self, mut lines: Vec<String>, is_feed: bool) -> Vec<String> {
        let (mode, effect) = match self.key.as_deref() {
            _ if is_feed => ("full_cdc", "# Each change in the feed updates or deletes its record's row."),
            Some([]) => ("replace", KEYLESS),
            _ => ("mirror", "# The tab follows the source: a record that the source no longer has loses its row."),
        };
        lines.extend([effect.into(), format!("mode: {mode}")]);
        if let Some(key) = self.key.as_ref().filter(|key| !key.is_empty()) {
            let fields: Vec<_> = key.iter().map(|field| quoted(field)).collect();
            lines.extend([KEYED.into(), format!("key: [{}]", fields.join(", "))]);
        }
        lines
    }
}
