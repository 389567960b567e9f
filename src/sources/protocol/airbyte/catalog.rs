//! Airbyte's configured catalog, with its additions to JSON Schema: `airbyte_type`, and references to well-known types.
//! Unused fields are ignored, and any optional field may be null.

use serde::Deserialize;
use serde_json::Value as Json;

use super::message::Descriptor;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::stream::{FieldType, Generation, Mode, Stream, distinct_tabs};
use crate::sources::protocol::StreamSettings;
use crate::sources::schema::{self, Numerals, branches};
use crate::tab::metadata::TabState;

#[derive(Debug, Deserialize)]
pub struct ConfiguredCatalog {
    streams: Vec<ConfiguredStream>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an object with a `stream` and a `destination_sync_mode`")]
struct ConfiguredStream {
    stream: SourceStream,
    destination_sync_mode: SyncMode,
    primary_key: Option<Vec<Vec<String>>>,
    cursor_field: Option<Vec<String>>,
    generation_id: Option<i64>,
    minimum_generation_id: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "an object with a `name`")]
struct SourceStream {
    name: String,
    namespace: Option<String>,
    #[serde(default)]
    json_schema: Json,
    source_defined_primary_key: Option<Vec<Vec<String>>>,
    source_defined_cursor: Option<bool>,
    default_cursor_field: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum SyncMode {
    Append,
    AppendDedup,
    Overwrite,
}

/// A stream of the catalog with the config applied.
pub struct ResolvedStream {
    pub descriptor: Descriptor<'static>,
    pub stream: Stream,
    /// An overwrite as it would be if the catalog named no key.
    pub without_key: Option<Stream>,
    pub numerals: Numerals,
}

impl ConfiguredCatalog {
    pub fn from_json(json: Json) -> Result<Self> {
        serde_path_to_error::deserialize(json).map_err(|error| {
            Error::new(ErrorKind::Config, format!("--catalog: {error}")).advise(
                r#"A catalog looks like {"streams": [{"stream": {"name": "a"}, "destination_sync_mode": "append"}]}."#,
            )
        })
    }

    /// Gives each stream a tab of its own. `tabs` are those that sheetsync fills already.
    pub fn resolve(
        &self,
        settings: &dyn StreamSettings,
        tabs: &[TabState],
        warnings: &Warnings,
    ) -> Result<Vec<ResolvedStream>> {
        let resolve = |entry: &ConfiguredStream| entry.resolve(self.title(entry, tabs), settings);
        let resolved = self.streams.iter().map(resolve).collect::<Result<Vec<_>>>()?;
        distinct_tabs(&resolved.iter().map(|it| it.stream.clone()).collect::<Vec<_>>())?;
        let is_known = |name: &str| resolved.iter().any(|it| it.stream.name == name || it.descriptor.name == name);
        for name in settings.configured().into_iter().filter(|name| !is_known(name)) {
            warnings.warn(format!("the config has settings for the stream {name:?}, which is not in the catalog"));
        }
        Ok(resolved)
    }

    /// The stream's name, as Airbyte's own connector has it, unless that needs its namespace to tell it from another.
    /// A stream keeps the title that it has had, since a catalog may list only some of a connection's streams.
    fn title(&self, entry: &ConfiguredStream, tabs: &[TabState]) -> String {
        let (name, full_name) = (&entry.stream.name, entry.descriptor().to_string());
        if let Some(own) = tabs.iter().find(|tab| tab.stream == full_name && [name, &full_name].contains(&&tab.name)) {
            return own.name.clone();
        }
        let is_namesake = |other: &str| other.to_lowercase() == name.to_lowercase();
        let is_shared = self.streams.iter().filter(|other| is_namesake(&other.stream.name)).count() > 1
            || tabs.iter().any(|tab| is_namesake(&tab.name));
        if is_shared { full_name } else { name.clone() }
    }
}

impl ConfiguredStream {
    fn descriptor(&self) -> Descriptor<'static> {
        Descriptor { name: self.stream.name.clone().into(), namespace: self.stream.namespace.clone().map(Into::into) }
    }

    fn resolve(&self, tab: String, settings: &dyn StreamSettings) -> Result<ResolvedStream> {
        let descriptor = self.descriptor();
        let name = descriptor.to_string();
        let (mode, key) = match self.destination_sync_mode {
            SyncMode::Append => (Mode::AppendOnly, Vec::new()),
            SyncMode::AppendDedup => (Mode::FullCdc, self.key()),
            SyncMode::Overwrite => (Mode::Replace, self.key()),
        };
        let described = Stream {
            tab,
            newer_than: self.cursor(),
            allows_blank_version: true,
            ties_undo_deletes: true,
            generation: self.generation().map_err(|error| error.at(format_args!("--catalog: stream {name:?}")))?,
            ..Stream::new(&name, mode, key)
        };
        let section = if settings.configured().contains(&&*name) { &name } else { &self.stream.name };
        let mut stream = settings.resolve_with_mode(section, described.clone())?;
        let numerals = apply_schema(&mut stream, &self.stream.json_schema);
        // Some settings need a key, and then there is no such choice.
        let keyless = || settings.resolve_with_mode(section, Stream { key: Vec::new(), ..described }).ok();
        let mut without_key = (mode == Mode::Replace).then(keyless).flatten();
        if let Some(stream) = &mut without_key {
            apply_schema(stream, &self.stream.json_schema);
        }
        Ok(ResolvedStream { descriptor, stream, without_key, numerals })
    }

    fn key(&self) -> Vec<String> {
        let paths = filled(&self.primary_key).or(filled(&self.stream.source_defined_primary_key));
        paths.into_iter().flatten().map(|path| path.join(".")).collect()
    }

    fn cursor(&self) -> Option<String> {
        let default = filled(&self.stream.default_cursor_field);
        let fixed = default.filter(|_| self.stream.source_defined_cursor == Some(true));
        Some(fixed.or(filled(&self.cursor_field)).or(default)?.join("."))
    }

    fn generation(&self) -> Result<Option<Generation>> {
        let minimum = self.minimum_generation_id.unwrap_or(0);
        if minimum > self.generation_id.unwrap_or(0) {
            return Err(Error::new(ErrorKind::Config, "`minimum_generation_id` is above `generation_id`")
                .advise("That would delete the very records that are sent. Make it 0, or equal to `generation_id`."));
        }
        Ok(self.generation_id.map(|current| Generation { current, minimum, first: current }))
    }
}

fn filled<T>(list: &Option<Vec<T>>) -> Option<&[T]> {
    list.as_deref().filter(|list| !list.is_empty())
}

/// Gives the stream its fields and their time types, and returns those that hold numbers.
fn apply_schema(stream: &mut Stream, json_schema: &Json) -> Numerals {
    let mut standard = json_schema.clone();
    let properties = standard.get_mut("properties").and_then(Json::as_object_mut).into_iter().flatten();
    for (_, property) in properties {
        match branches(property).into_iter().filter_map(time_type).max_by_key(|found| *found == FieldType::Time) {
            Some(FieldType::Date) if property.get("format").is_none() => property["format"] = "date".into(),
            Some(FieldType::Time) => property["format"] = "date-time".into(),
            _ => {}
        }
    }
    schema::apply(stream, &standard);
    Numerals::new(json_schema, |_, branch| is_number(branch))
}

/// The type's name in lower case and without underscores, which is the same in both of its spellings.
fn type_name(schema: &Json) -> Option<String> {
    let well_known = || schema["$ref"].as_str()?.strip_prefix("WellKnownTypes.json#/definitions/");
    Some(schema["airbyte_type"].as_str().or_else(well_known)?.replace('_', "").to_lowercase())
}

/// A time of day has no date, so it stays text.
fn time_type(schema: &Json) -> Option<FieldType> {
    match type_name(schema)?.as_str() {
        "timestampwithtimezone" | "timestampwithouttimezone" => Some(FieldType::Time),
        "date" => Some(FieldType::Date),
        _ => None,
    }
}

/// A field that may be a number or a string keeps what each record has.
fn is_number(schema: &Json) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let has = |wanted: &str| types.iter().any(|name| name == wanted);
    matches!(type_name(schema).as_deref(), Some("integer" | "number" | "biginteger" | "bignumber"))
        || ((has("number") || has("integer")) && !has("string"))
}
