//! Joins what a source says of a stream with what the config says. The config wins, and a contradiction is an error.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Config;
use super::document::Document;
use super::jobs::{SourceConfig, WriteBackConfig};
use crate::baseline::editable::MAX_EDITABLE_COLUMNS;
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::model::dates::zone;
use crate::model::edit::STATUS;
use crate::model::stream::{FieldType, Mode, SourceKind, Stream, StreamOptions};
use crate::selection::exclude::Exclusions;
use crate::selection::filter::Filter;
use crate::selection::options;
use crate::sources::format::Format;
use crate::sources::protocol::StreamSettings;
use crate::sources::protocol::catalog::{Catalog, CatalogStream};
use crate::sources::stripe::{STRIPE_DIALECT, objects};

const MAX_TAB_TITLE_LEN: usize = 100;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, transform = add_overrides)]
pub struct StreamConfig {
    /// Required, except under the sync engine and Singer, where a key means `full_cdc` and none `append_only`, and
    /// under Airbyte, whose catalog has it.
    pub(super) mode: Option<Mode>,
    /// The fields that identify a record, as a list or separated by commas, nested ones by dotted path. Overrides the
    /// source's key; `[]` means none.
    #[schemars(with = "Option<Value>", extend("type" = ["array", "string"], "items" = {"type": "string"}))]
    pub(super) key: Option<KeyFields>,
    /// The field that holds a record's version: an older record never replaces a newer one. Overrides the source's;
    /// `""` means none.
    newer_than: Option<String>,
    /// The tab's title, of at most 100 characters. The stream's name by default.
    tab: Option<String>,
    /// Types by field name, each `text`, `number`, `boolean`, `time` or `date`. They override the source's schema.
    types: Option<BTreeMap<String, FieldType>>,
    /// The fields to store, in order, nested ones by dotted path. Each is a path or `{path: header}`. The key and the
    /// version are always stored.
    #[schemars(with = "Option<Value>", extend("type" = ["array", "object"], "items" = {"type": ["string", "object"]}))]
    columns: Option<Value>,
    /// Fields to store after those of `columns` or of the preset, written in the same way.
    #[schemars(with = "Option<Value>", extend("type" = ["array", "object"], "items" = {"type": ["string", "object"]}))]
    extra_columns: Option<Value>,
    /// Conditions by dotted path, all of which a record must meet to have a row. Each is a value, a list of values, or
    /// any of `not`, `gt`, `gte`, `lt` and `lte`, as in `{status: open, created: {gte: 12 months ago}}`.
    #[serde(rename = "where")]
    #[schemars(with = "Option<Value>", extend("type" = "object"))]
    pub(super) filter: Option<Map<String, Value>>,
    /// The dotted paths that reach no cell, not inside JSON either. The key and the version cannot be excluded.
    pub(super) exclude: Option<Vec<String>>,
    /// Overrides the top-level `stripe_account`.
    pub(super) stripe_account: Option<String>,
    /// Where `run` and `refresh` get the data; see the table below.
    pub(super) source: Option<SourceConfig>,
    /// The fields whose cells people may edit. `run`, `refresh` and `stripe` send those edits to the source, so anyone who
    /// can edit the tab can change them there.
    editable: Option<Vec<String>>,
    /// `{command: […]}` names a program that applies the edits, with a `timeout` as in `source`. A PostgreSQL `table` and
    /// Stripe need none.
    pub(super) write_back: Option<WriteBackConfig>,
    /// When `run` refreshes the tab: `every 1 day offset 1 hour`, `after 10 minutes`, or a cron expression in `timezone`.
    pub(super) refresh: Option<String>,
    /// The streams that are refreshed before this one.
    pub(super) depends_on: Option<Vec<String>>,
    /// The keys of [`StreamOptions`] that this stream sets for itself.
    #[serde(flatten)]
    #[schemars(skip)]
    overrides: Map<String, Value>,
}

/// Adds the keys of [`StreamOptions`] to the schema of a stream's section.
fn add_overrides(schema: &mut Schema) {
    let options = super::check::schema_of::<StreamOptions>();
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return };
    for (key, option) in options["properties"].as_object().into_iter().flatten() {
        let mut option = option.clone();
        option["description"] = format!("Overrides the top-level `{key}`.").into();
        option["default"] = Value::Null;
        properties.insert(key.clone(), option);
    }
}

impl StreamConfig {
    fn options(&self, top_level: &StreamOptions) -> StreamOptions {
        let mut options = json!(top_level);
        self.overrides.iter().for_each(|(key, value)| options[key] = value.clone());
        serde_json::from_value(options).expect("the overrides were checked against the schema")
    }

    /// A stream that has no list of columns stores every field already.
    pub(super) fn add_extra_columns(&self, stream: &mut Stream) -> Result<()> {
        let Some(extra) = self.extra_columns.clone() else { return Ok(()) };
        for (path, label) in read_columns(&stream.name, "extra_columns", extra)? {
            if stream.columns.as_mut().is_some_and(|columns| columns.insert(path.clone(), label).is_none()) {
                stream.named_paths.push(("extra_columns", path));
            }
        }
        Ok(())
    }

    pub(super) fn selection(&self, name: &str) -> Result<(Filter, Exclusions)> {
        Ok((
            options::read_filter(name, self.filter.as_ref())?,
            options::read_exclusions(name, self.exclude.as_deref())?,
        ))
    }
}

/// What a command's flags say of its streams. They win over the config.
#[derive(Clone, Debug)]
pub struct Choices {
    pub mode: Option<Mode>,
    pub key: Option<Vec<String>>,
    pub newer_than: Option<String>,
    pub allow_mass_delete: bool,
    pub format: Format,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum KeyFields {
    List(Vec<String>),
    Commas(String),
}

impl KeyFields {
    fn to_vec(&self) -> Vec<String> {
        match self {
            Self::List(fields) => fields.clone(),
            Self::Commas(fields) => fields.split(',').map(|field| field.trim().to_owned()).collect(),
        }
    }
}

impl StreamSettings for Config {
    fn resolve(&self, name: &str, key: Vec<String>, newer_than: Option<String>) -> Result<Stream> {
        self.protocol_stream(name, key, newer_than)
    }

    fn resolve_with_mode(&self, section: &str, described: Stream) -> Result<Stream> {
        let own = self.streams.get(section).cloned().unwrap_or_default();
        let key = own.key.as_ref().map_or(described.key.clone(), KeyFields::to_vec);
        let refuse = |problem: &str, advice: String| Err(refusal(&described.name, problem).advise(advice));
        match (described.mode, key.is_empty()) {
            (mode, _) if own.mode.is_some_and(|own| own != mode) => {
                refuse("the catalog's sync mode differs from the config's", format!("Remove `streams.{section}.mode`."))
            }
            (Mode::FullCdc, true) => refuse(
                "the sync mode append_dedup needs a primary key, and there is none",
                format!("Choose one for the stream, set `streams.{section}.key`, or use another sync mode."),
            ),
            (Mode::AppendOnly, false) => refuse(
                "the sync mode append adds a row for every record, so it takes no key",
                format!("Use append_dedup, or remove `streams.{section}.key`."),
            ),
            _ => {
                let newer_than = own.newer_than.clone().or(described.newer_than.clone().filter(|_| !key.is_empty()));
                self.stream(own, Stream { key, newer_than, ..described })
            }
        }
    }

    fn configured(&self) -> Vec<&str> {
        self.streams.keys().map(String::as_str).collect()
    }
}

impl Config {
    /// A stream of the sync engine or of Singer, whose protocols have no field for the mode.
    pub fn protocol_stream(&self, name: &str, key: Vec<String>, newer_than: Option<String>) -> Result<Stream> {
        let own = self.streams.get(name).cloned().unwrap_or_default();
        let key = own.key.as_ref().map_or(key, KeyFields::to_vec);
        let mode = own.mode.unwrap_or(if key.is_empty() { Mode::AppendOnly } else { Mode::FullCdc });
        if matches!(mode, Mode::Mirror | Mode::Replace) {
            let problem =
                format!("mode {mode} needs the complete data, but the sync engine and Singer send increments");
            return Err(refusal(name, problem).advise(format!("Remove `streams.{name}.mode`.")));
        }
        // The sync engine names a version for every stream, keyed or not.
        let newer_than = own.newer_than.clone().or(newer_than.filter(|_| !key.is_empty()));
        self.stream(own, Stream { newer_than, ..Stream::new(name, mode, key) })
    }

    /// A stream of a command, where the mode has no default.
    pub fn command_stream(&self, name: &str, choices: &Choices) -> Result<Stream> {
        let own = self.streams.get(name).cloned().unwrap_or_default();
        let mode = choices.mode.or(own.mode).ok_or_else(|| {
            refusal(name, "a mode is required, and has no default").advise(format!(
                "Pass `--mode`, or set `streams.{name}.mode`: full_cdc, append_only, mirror or replace. \
                 With full_cdc or mirror, pass `--key` too."
            ))
        })?;
        let mut key = choices
            .key
            .as_ref()
            .map(|key| key.iter().map(|field| field.trim().to_owned()).collect())
            .or(own.key.as_ref().map(KeyFields::to_vec));
        let mut newer_than = choices.newer_than.clone().or(own.newer_than.clone());
        if choices.format == Format::Stripe {
            key.get_or_insert_with(|| vec![objects::KEY.into()]);
            newer_than.get_or_insert_with(|| objects::VERSION.into());
        }
        let key = key.unwrap_or_default();
        if matches!(choices.format, Format::Debezium | Format::Ducklake) && (key.is_empty() || mode == Mode::AppendOnly)
        {
            return Err(refusal(name, format!("a change feed has updates and deletes, so it needs a primary key and a mode that takes one, not {mode} with {}", if key.is_empty() { "no key" } else { "a key" }))
                .advise("Pass `--mode full_cdc` and `--key`."));
        }
        let mut stream = self.stream(own, Stream { newer_than, ..Stream::new(name, mode, key) })?;
        stream.options.allow_mass_delete |= choices.allow_mass_delete;
        stream.source = if choices.format == Format::Stripe { SourceKind::Service("Stripe") } else { SourceKind::File };
        stream.in_log_order = choices.format == Format::Debezium;
        Ok(stream)
    }

    /// Whether a file is named for the stream or its tab, as `Customers export 2026 (1)` is for `customers`. Any other word,
    /// as in `orders_by_customers`, may name other records.
    pub fn is_named_by_file(&self, stream: &str, file: &str) -> bool {
        const FILLERS: [&str; 12] =
            ["export", "copy", "of", "all", "new", "latest", "final", "data", "list", "dump", "backup", "v"];
        let tab = self.streams.get(stream).and_then(|own| own.tab.as_deref());
        let letters = |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let is_filler = |rest: &str| {
            FILLERS.iter().fold(rest.to_owned(), |rest, word| rest.replace(word, "")).chars().all(char::is_numeric)
        };
        let file = letters(file);
        let names_it =
            |name| file.split_once(&letters(name)).is_some_and(|(before, after)| is_filler(before) && is_filler(after));
        tab.into_iter().chain([stream]).any(names_it)
    }

    /// What an export needs to know of a stream: the title that its tab was made with, and what it excludes.
    pub fn exported<'a>(&'a self, name: &'a str) -> Result<(&'a str, Exclusions)> {
        let Some(own) = self.streams.get(name) else { return Ok((name, Exclusions::default())) };
        Ok((own.tab.as_deref().unwrap_or(name), own.selection(name)?.1))
    }

    /// Adds the options to a stream whose mode, key and version are settled.
    fn stream(&self, own: StreamConfig, settled: Stream) -> Result<Stream> {
        let (filter, exclude) = own.selection(&settled.name)?;
        let options = own.options(&self.options);
        let mut stream = Stream {
            filter,
            exclude,
            tab: own.tab.clone().unwrap_or_else(|| settled.tab.clone()),
            newer_than: settled.newer_than.clone().filter(|field| !field.is_empty()),
            types: own.types.clone().unwrap_or_default(),
            editable: own.editable.clone().unwrap_or_default(),
            zone: zone(&options.timezone)?,
            options,
            columns: own.columns.clone().map(|columns| read_columns(&settled.name, "columns", columns)).transpose()?,
            // Any format may carry Stripe's objects, so every stream looks for them.
            dialect: Some(&STRIPE_DIALECT),
            ..settled
        };
        stream.named_paths = options::named_paths(&stream);
        own.add_extra_columns(&mut stream)?;
        options::keep_needed_fields(&mut stream)?;
        check_mode(&stream)?;
        check_key(&stream)?;
        check_editable(&stream)?;
        check_tab(&stream)?;
        Ok(stream)
    }
}

/// Takes a list of `path` or `{path: header}`, or one map of paths to headers.
fn read_columns(stream: &str, option: &str, columns: Value) -> Result<IndexMap<String, Option<String>>> {
    let wrong = |why: &str| {
        invalid(&format!("streams.{stream}.{option}"), why)
            .advise("Write, for instance, `[name, {address.country: Country}]`.")
    };
    let mut read = IndexMap::new();
    let is_list = columns.is_array();
    for entry in if let Value::Array(entries) = columns { entries } else { vec![columns] } {
        let pairs = match entry {
            Value::String(path) => vec![(path, Value::Null)],
            Value::Object(pairs) if is_list && pairs.len() > 1 => {
                return Err(wrong("has an entry with several fields"));
            }
            Value::Object(pairs) => pairs.into_iter().collect(),
            _ => return Err(wrong("has an entry that is not a field")),
        };
        for (path, label) in pairs {
            let label =
                serde_json::from_value(label).map_err(|_| wrong(&format!("needs text as the header of {path:?}")))?;
            if path.is_empty() || read.insert(path.clone(), label).is_some() {
                return Err(wrong(&format!("has {path:?}, which is empty or listed twice")));
            }
        }
    }
    if read.is_empty() { Err(wrong("is empty")) } else { Ok(read) }
}

fn check_mode(Stream { name, mode, key, newer_than, .. }: &Stream) -> Result<()> {
    match (mode, key.is_empty()) {
        (Mode::FullCdc | Mode::Mirror, true) => {
            Err(refusal(name, format!("mode {mode} needs a key, and there is none"))
                .advise(format!("Pass `--key`, or set `streams.{name}.key`.")))
        }
        (Mode::AppendOnly, false) => {
            Err(refusal(name, format!("mode append_only forbids a key, but the key is {}", key.join(", "))).advise(
                format!("Use mode full_cdc, or drop the key (`streams.{name}.key: []`) to add a row for every record."),
            ))
        }
        (_, true) if newer_than.is_some() => {
            Err(refusal(name, "`newer_than` needs a key, to tell which records to compare")
                .advise(format!("Set `streams.{name}.key`, or remove `newer_than`.")))
        }
        _ => Ok(()),
    }
}

fn check_key(stream: &Stream) -> Result<()> {
    let mut seen = HashSet::new();
    for field in &stream.key {
        if field.trim().is_empty() {
            return Err(refusal(&stream.name, "the key has an empty field name"));
        }
        if !seen.insert(field) {
            return Err(refusal(&stream.name, format!("the key names {field:?} twice")));
        }
    }
    Ok(())
}

fn check_editable(stream: &Stream) -> Result<()> {
    let unusable = |problem: String| invalid(&format!("streams.{}.editable", stream.name), problem);
    if stream.editable.len() > MAX_EDITABLE_COLUMNS {
        return Err(unusable(format!("has over {MAX_EDITABLE_COLUMNS} fields")));
    }
    let mut seen = HashSet::new();
    for field in &stream.editable {
        let problem = match field {
            _ if stream.key.contains(field) => "is part of the key",
            _ if stream.version_field() == Some(field) => "is the version",
            _ if field.trim().is_empty() || field == STATUS || !seen.insert(field) => "is no field, or is listed twice",
            _ => continue,
        };
        return Err(unusable(format!("names {field:?}, which {problem}")).advise("Take it off the list."));
    }
    Ok(())
}

fn check_tab(stream: &Stream) -> Result<()> {
    if stream.tab.trim().is_empty() || stream.tab.chars().count() > MAX_TAB_TITLE_LEN {
        return Err(refusal(&stream.name, format!("a tab's title must have 1 to {MAX_TAB_TITLE_LEN} characters"))
            .advise("Set `tab` for this stream."));
    }
    Ok(())
}

fn refusal(stream: &str, problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, problem).at(format_args!("stream {stream:?}"))
}

impl Config {
    /// Loads a catalog from inline JSON or a file, and returns its streams with this config applied.
    pub fn catalog(&self, argument: &str) -> Result<Vec<CatalogStream>> {
        let object = Document::read("--catalog", argument)?.object()?;
        Catalog::from_json(Value::Object(object))?.streams(self, &crate::error::Warnings::default())
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;
    use crate::error::ErrorKind;
    use crate::model::stream::{FieldType, Mode, Stream};
    use crate::sources::stripe::STRIPE_DIALECT;

    fn stream(name: &str, mode: Mode, key: Vec<String>) -> Stream {
        Stream { dialect: Some(&STRIPE_DIALECT), ..Stream::new(name, mode, key) }
    }

    fn streams(catalog: &Value, config: &Value) -> Result<Vec<CatalogStream>> {
        Config::load(Some(&config.to_string()))?.catalog(&catalog.to_string())
    }

    #[test]
    fn streams_join_the_catalog_and_the_config() {
        let time = json!({"format": "unix-time"});
        let catalog = json!({"future": 1, "streams": [
            {"sync_mode": "incremental", "fields": ["created"], "stream": {
                "name": "a", "primary_key": [["id"], ["owner", "id"]], "newer_than_field": "at",
                "soft_delete_field": "gone",
                "json_schema": {"properties": {"id": {}, "unselected": {}, "created": time, "at": time}}}},
            {"stream": {"name": "b", "primary_key": [], "newer_than_field": "at", "json_schema": null}},
        ]});
        let a = Stream {
            newer_than: Some("at".into()),
            fields: vec!["id".into(), "created".into(), "at".into()],
            types: [("created".into(), FieldType::Time), ("at".into(), FieldType::Number)].into(),
            schema_typed: ["created".into()].into(),
            named_paths: vec![("types", "at".into())],
            ..stream("a", Mode::FullCdc, vec!["id".into(), "owner.id".into()])
        };
        assert_eq!(
            streams(&catalog, &json!({"streams": {"a": {"types": {"at": "number"}}}})).unwrap(),
            [
                CatalogStream { stream: a, soft_delete_field: Some("gone".into()) },
                CatalogStream { stream: stream("b", Mode::AppendOnly, vec![]), soft_delete_field: None },
            ]
        );
    }

    #[test]
    fn a_wrong_catalog_says_where() {
        for (catalog, expected) in [
            (json!({}), "--catalog: missing field `streams`"),
            (json!({"streams": [{"name": "a"}]}), "--catalog: streams[0]: missing field `stream`"),
            (
                json!({"streams": [{"stream": {"name": "a", "primary_key": ["id"]}}]}),
                r#"--catalog: streams[0].stream.primary_key[0]: invalid type: string "id", expected a sequence"#,
            ),
            (
                json!({"streams": [{"stream": {"name": "a"}}, {"stream": {"name": "A"}}]}),
                r#"streams "a" and "A" both want the tab "A""#,
            ),
        ] {
            let error = streams(&catalog, &json!({})).unwrap_err();
            assert_eq!((error.kind, &*error.message), (ErrorKind::Config, expected));
        }
    }

    #[test]
    fn a_file_is_named_for_a_stream_only_if_no_other_word_may_name_its_records() {
        let files =
            ["CustomersExport", "Copy of customers 2026 (1)", "orders_by_customers", "customers_orders", "orders"];
        let config = Config::default();
        assert_eq!(files.map(|file| config.is_named_by_file("customers", file)), [true, true, false, false, false]);
    }
}
