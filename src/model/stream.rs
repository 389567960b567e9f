//! What a stream is, as plain data. It knows neither where its settings came from nor what the tab holds.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use super::edit::{STATUS, STATUS_LABEL};
use super::look::Look;
use super::notation::Notations;
use crate::error::{Error, ErrorKind, Result};
use crate::selection::exclude::Exclusions;
use crate::selection::filter::Filter;

/// The field that holds [`Stream::refreshed_at`].
pub const REFRESHED_AT: &str = "_refreshed_at";
/// The field that names the account which a record belongs to.
pub const ACCOUNT: &str = "_account_id";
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

/// Where a stream's records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    /// The API of the service with this name, or its events and objects in a file.
    Service(&'static str),
    /// Any other file, a command or a query.
    File,
    /// A protocol or a program, which may pass on any of these.
    Other,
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
    Auto,
    Swap,
    Shift,
}

/// Where a new record goes in a tab that is filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NewRows {
    #[default]
    Bottom,
    Top,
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
    pub(crate) absent: Absent,
    /// Whether text past a cell's 50,000 UTF-16 units is cut, with a mark and a warning, or fails the run.
    pub(crate) oversize: Oversize,
    /// How a deleted record's row is closed: `swap` fills it with another record, and `shift` deletes the row, which
    /// keeps the order. `auto` shifts where people have columns or comments, and otherwise swaps.
    pub(crate) compaction: Compaction,
    /// Where a new record goes once the tab is filled. With `top`, deletes keep the order too. `replace` follows the
    /// order of its input either way.
    pub(crate) new_rows: NewRows,
    /// Whether a bad record fails the run, or is skipped and kept in `rejects_file`.
    pub(crate) on_bad_record: OnBadRecord,
    /// Whether a full load, such as a `mirror`, may delete over half of a tab of more than 20 rows, or any row if it
    /// has no records or is a change feed.
    pub(crate) allow_mass_delete: bool,
    /// Whether `append_only` adds only the rows beyond the equal ones that the tab has, as for statements that overlap.
    pub(crate) skip_existing: bool,
    /// The clock that date cells show, as an IANA name such as `Europe/Berlin`.
    pub(crate) timezone: String,
    /// Whether amounts in minor units, such as cents, are shown as sent, or in major units by each row's currency.
    pub(crate) money: Money,
    /// Whether objects are spread into columns such as `address.city`.
    pub(crate) flatten: bool,
    /// `plain` turns off the header style, widths, colours, named ranges, edit warnings, links and the Overview.
    pub(crate) style: Style,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            absent: Absent::default(),
            oversize: Oversize::default(),
            compaction: Compaction::default(),
            new_rows: NewRows::default(),
            on_bad_record: OnBadRecord::default(),
            allow_mass_delete: false,
            skip_existing: false,
            timezone: "UTC".into(),
            money: Money::default(),
            flatten: false,
            style: Style::default(),
        }
    }
}

/// A named series of records, and how they are stored in one tab. [`Stream::builder`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    pub(crate) name: String,
    pub(crate) tab: String,
    pub(crate) mode: Mode,
    pub(crate) source: SourceKind,
    /// The key has turned out not to tell an overwrite's records apart, so the tab is to give it up too.
    pub(crate) has_dropped_key: bool,
    /// Dotted paths, which are also the names of the key columns.
    pub(crate) key: Vec<String>,
    /// In a stream without a key, `skip_existing` compares only these fields, which tell its records apart.
    pub(crate) identity: Option<Vec<String>>,
    pub(crate) newer_than: Option<String>,
    /// A record may lack its version. It is then older than any record that has one.
    pub(crate) allows_blank_version: bool,
    /// Only a source that numbers its full loads gives a generation.
    pub(crate) generation: Option<Generation>,
    /// The fields known up front from a schema, in order.
    pub(crate) fields: Vec<String>,
    pub(crate) types: BTreeMap<String, FieldType>,
    /// These fields have their type from the source's schema and not from the user, so a value that does not fit is kept.
    pub(crate) schema_typed: BTreeSet<String>,
    /// How the file that is being read writes its columns.
    pub(crate) notations: Notations,
    /// The changes come in the order that they happened, so whatever follows a delete is a new row, at any version.
    pub(crate) in_log_order: bool,
    /// Of two changes with equal versions the later wins, even if the earlier is a delete.
    pub(crate) ties_undo_deletes: bool,
    /// A scheduled snapshot that is appended has this time in each row. It is stored whole or not at all, and only once.
    pub(crate) refreshed_at: Option<jiff::Timestamp>,
    pub(crate) options: StreamOptions,
    /// The clock that date cells show, which `options.timezone` names.
    pub(crate) zone: TimeZone,
    /// The dotted paths to store, in order, each with its header if that is not the path.
    pub(crate) columns: Option<indexmap::IndexMap<String, Option<String>>>,
    /// The `where` and `exclude` options, which [`crate::selection`] applies.
    pub(crate) filter: Filter,
    pub(crate) exclude: Exclusions,
    /// The fields whose cells people may change, for their edits to flow back.
    pub(crate) editable: Vec<String>,
    /// The values that the source allows each of its enums.
    pub(crate) choices: BTreeMap<String, Vec<String>>,
    /// The paths that the user wrote in the options, each with its option. One that no record has is pointed out.
    pub(crate) named_paths: Vec<(&'static str, String)>,

    pub(crate) look: Look,
    /// The values that the schema allows `_account_id`, if it lists any.
    pub(crate) accounts: Vec<String>,
    /// A dialect tells times and amounts from other numbers in records that have no schema.
    pub(crate) dialect: Option<&'static dyn Dialect>,
}

impl Stream {
    /// The name by which a [`Writer`](crate::Writer) and a [`Receipt`](crate::Receipt) know the stream.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn new(name: impl Into<String>, mode: Mode, key: Vec<String>) -> Self {
        let name = name.into();
        Self {
            tab: name.clone(),
            name,
            mode,
            source: SourceKind::Other,
            has_dropped_key: false,
            key,
            identity: None,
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
            editable: Vec::new(),
            choices: BTreeMap::new(),
            named_paths: Vec::new(),

            look: Look::default(),
            accounts: Vec::new(),
            dialect: None,
        }
    }

    /// The fields that get a column before any record has them.
    pub(crate) fn declared_fields(&self) -> Vec<&str> {
        let mut declared = match &self.columns {
            Some(columns) => columns.keys().map(String::as_str).collect(),
            // Which of them are objects, to be spread, shows only in the records.
            None if self.options.flatten => Vec::new(),
            None => self.fields.iter().map(String::as_str).collect(),
        };
        declared.retain(|field| !self.exclude.covers(field));
        declared
    }

    /// An edit is tied to its record by the key, so a stream without one has no editable field.
    pub(crate) fn editable_fields(&self) -> &[String] {
        if self.key.is_empty() { &[] } else { &self.editable }
    }

    pub(crate) fn label<'a>(&'a self, field: &'a str) -> &'a str {
        if field == STATUS {
            return STATUS_LABEL;
        }
        let chosen = self.columns.as_ref().and_then(|columns| columns.get(field)?.as_deref());
        Some(chosen.unwrap_or(field)).filter(|label| !label.is_empty()).unwrap_or("(no name)")
    }

    /// Returns the time zone's name as a tab stores it, where `None` means UTC.
    pub(crate) fn zone_name(&self) -> Option<String> {
        self.zone.iana_name().filter(|name| !matches!(*name, "UTC" | "Etc/UTC")).map(str::to_owned)
    }

    /// Whether all of the stream's input lands in one commit, or none of it does.
    pub(crate) fn is_atomic(&self) -> bool {
        self.mode == Mode::Replace || self.refreshed_at.is_some()
    }

    /// Versions order the changes to one key, so a stream without a key has none.
    pub(crate) fn version_field(&self) -> Option<&str> {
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

/// What a source says of its numbered full loads, such as Airbyte's generation ids and Singer's table versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation {
    /// The records that it is sending belong to this one.
    pub(crate) current: i64,
    /// Rows of lower generations, and of those above `current`, are *old*: they go once the load is complete, unless their record comes again.
    pub(crate) minimum: i64,
    /// The first that it named in this run, which becomes the base of a tab that has none.
    pub(crate) first: i64,
}

impl Stream {
    /// Whether its records are a numbered load that takes the place of the tab's rows.
    pub(crate) fn is_numbered_load(&self) -> bool {
        self.generation.is_some_and(|load| load.minimum > 0)
    }

    /// A numbered load must mark the equal rows as its own, or they would be deleted at its end.
    pub(crate) fn skips_existing(&self) -> bool {
        self.options.skip_existing && !self.is_numbered_load()
    }
}
