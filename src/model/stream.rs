//! What a stream is, as plain data. It knows neither where its settings came from nor what the tab holds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use super::look::Look;
use super::notation::Notations;
use super::paths::Exclusions;
use crate::error::{Error, ErrorKind, Result};
use crate::load::generation::Generation;
use crate::selection::filter::Filter;

/// Row positions that the sync engine remembers for the TypeScript connector. They are never trusted or stored.
pub const POSITION_FIELDS: [&str; 2] = ["_row_key", "_row_number"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Mode {
    // Doc comments here would turn the config schema's plain `enum` into a `oneOf`.
    #[value(help = "Upserts and deletes by key")]
    FullCdc,
    #[value(help = "Adds rows, and has no key")]
    AppendOnly,
    #[value(help = "Upserts, then deletes the keys that the input lacks")]
    Mirror,
    #[value(help = "The tab's data becomes the input, in one step")]
    Replace,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FullCdc => "full_cdc",
            Self::AppendOnly => "append_only",
            Self::Mirror => "mirror",
            Self::Replace => "replace",
        })
    }
}

/// What happens to a cell whose field a record lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Absent {
    #[default]
    Clear,
    Keep,
}

/// What happens to text that is too long for a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Oversize {
    #[default]
    Truncate,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FieldType {
    Text,
    Number,
    Boolean,
    Time,
    Date,
}

/// How the rows of deleted records are closed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compaction {
    #[default]
    Swap,
    Shift,
}

/// What happens to a record that cannot be read or stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBadRecord {
    #[default]
    Fail,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Money {
    #[default]
    Minor,
    Major,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    #[default]
    Rich,
    Plain,
}

// The config takes each of these keys both at its top level and in a stream's own section.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct StreamOptions {
    /// Whether a field that a record lacks clears its cell. Use `keep` for partial updates.
    pub absent: Absent,
    /// Whether text past a cell's 50,000 UTF-16 units is cut, with a mark and a warning, or fails the run.
    pub oversize: Oversize,
    /// How a deleted record's row is closed: `swap` fills it with another record, and `shift` deletes the row, which
    /// keeps the order.
    pub compaction: Compaction,
    /// Whether a bad record fails the run, or is skipped and kept in `rejects_file`.
    pub on_bad_record: OnBadRecord,
    /// Whether a full load, such as a `mirror`, may delete over half of a tab of more than 20 rows.
    pub allow_mass_delete: bool,
    /// The clock that date cells show, as an IANA name such as `Europe/Berlin`.
    pub timezone: String,
    /// Whether amounts in minor units, such as cents, are shown as sent, or in major units by each row's currency.
    pub money: Money,
    /// Whether objects are spread into columns such as `address.city`.
    pub flatten: bool,
    /// `plain` turns off the header style, widths, colours, named ranges, edit warnings, links and the Overview.
    pub style: Style,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            absent: Absent::default(),
            oversize: Oversize::default(),
            compaction: Compaction::default(),
            on_bad_record: OnBadRecord::default(),
            allow_mass_delete: false,
            timezone: "UTC".into(),
            money: Money::default(),
            flatten: false,
            style: Style::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub name: String,
    pub tab: String,
    pub mode: Mode,
    /// Dotted paths, which are also the names of the key columns.
    pub key: Vec<String>,
    pub newer_than: Option<String>,
    /// A record may lack its version. It is then older than any record that has one.
    pub allows_blank_version: bool,
    /// This is set if the source numbers its full loads.
    pub generation: Option<Generation>,
    /// The fields known up front from a schema, in order.
    pub fields: Vec<String>,
    pub types: BTreeMap<String, FieldType>,
    /// These fields have their type from the source's schema and not from the user, so a value that does not fit is kept.
    pub schema_typed: BTreeSet<String>,
    /// How the file that is being read writes its columns.
    pub notations: Notations,
    /// The changes come in the order that they happened, so whatever follows a delete is a new row, at any version.
    pub in_log_order: bool,
    /// Of two changes with equal versions the later wins, even if the earlier is a delete.
    pub ties_undo_deletes: bool,
    /// A scheduled snapshot that is appended has this time in each row. It is stored whole or not at all, and only once.
    pub refreshed_at: Option<jiff::Timestamp>,
    pub options: StreamOptions,
    /// The clock that date cells show, which `options.timezone` names.
    pub zone: TimeZone,
    /// The dotted paths to store, in order, each with its header if that is not the path.
    pub columns: Option<indexmap::IndexMap<String, Option<String>>>,
    /// Only the records that match it have rows.
    pub filter: Filter,
    pub exclude: Exclusions,
    /// The paths that the user wrote in the options, each with its option. One that no record has is pointed out.
    pub named_paths: Vec<(&'static str, String)>,
    /// A new tab of Stripe objects gets a column of links to the dashboard.
    pub links: bool,
    pub look: Look,
    /// The values that the schema allows `_account_id`, if it lists any.
    pub accounts: Vec<String>,
    /// This tells times and amounts from other numbers in records that have no schema.
    pub dialect: Option<&'static dyn Dialect>,
}

impl Stream {
    pub fn new(name: impl Into<String>, mode: Mode, key: Vec<String>) -> Self {
        let name = name.into();
        Self {
            tab: name.clone(),
            name,
            mode,
            key,
            newer_than: None,
            allows_blank_version: false,
            generation: None,
            fields: Vec::new(),
            types: BTreeMap::new(),
            schema_typed: BTreeSet::new(),
            notations: Notations::new(),
            in_log_order: false,
            ties_undo_deletes: false,
            refreshed_at: None,
            options: StreamOptions::default(),
            zone: TimeZone::UTC,
            columns: None,
            filter: Filter::default(),
            exclude: Exclusions::default(),
            named_paths: Vec::new(),
            links: false,
            look: Look::default(),
            accounts: Vec::new(),
            dialect: None,
        }
    }

    /// The fields that get a column before any record has them.
    pub fn declared_fields(&self) -> Vec<&str> {
        let mut declared = match &self.columns {
            Some(columns) => columns.keys().map(String::as_str).collect(),
            // Which of them are objects, to be spread, shows only in the records.
            None if self.options.flatten => Vec::new(),
            None => self.fields.iter().map(String::as_str).collect(),
        };
        declared.retain(|field| !self.exclude.covers(field));
        declared
    }

    pub fn label<'a>(&'a self, field: &'a str) -> &'a str {
        let chosen = self.columns.as_ref().and_then(|columns| columns.get(field)?.as_deref());
        Some(chosen.unwrap_or(field)).filter(|label| !label.is_empty()).unwrap_or("(no name)")
    }

    /// Returns the time zone's name as a tab stores it, where `None` means UTC.
    pub fn zone_name(&self) -> Option<String> {
        self.zone.iana_name().filter(|name| !matches!(*name, "UTC" | "Etc/UTC")).map(str::to_owned)
    }

    /// Whether all of its input lands in one commit, or none does.
    pub fn is_atomic(&self) -> bool {
        self.mode == Mode::Replace || self.refreshed_at.is_some()
    }

    /// Versions order the changes to one key, so a stream without a key has none.
    pub fn version_field(&self) -> Option<&str> {
        self.newer_than.as_deref().filter(|_| !self.key.is_empty())
    }
}

/// Refuses one name twice, and two streams that want one tab. Titles ignore case.
pub fn distinct_tabs(streams: &[Stream]) -> Result<()> {
    let mut names = HashSet::new();
    let mut owners = HashMap::new();
    for Stream { name, tab, .. } in streams {
        if !names.insert(name) {
            return Err(Error::new(ErrorKind::Config, format!("stream {name:?}: it is listed twice")));
        }
        if let Some(owner) = owners.insert(tab.to_lowercase(), name) {
            return Err(Error::new(
                ErrorKind::Config,
                format!("streams {owner:?} and {name:?} both want the tab {tab:?}"),
            )
            .advise(format!("Titles ignore case. Set `streams.{name}.tab` to another title.")));
        }
    }
    Ok(())
}
