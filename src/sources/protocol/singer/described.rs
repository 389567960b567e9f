//! A stream as its latest SCHEMA describes it. Its key never changes, and its fields only grow.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::convert::{Action, Fields, Incoming, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::load::generation::Generation;
use crate::model::event::Event;
use crate::model::stream::Stream;
use crate::sources::protocol::StreamSettings;
use crate::sources::protocol::numerals::Numerals;
use crate::sources::records::refuse_change_type;
use crate::sources::schema;

/// Null in every record that has a row, so it gets no column.
const DELETED_AT: &str = "_sdc_deleted_at";

pub struct Described {
    converter: RecordConverter,
    required: Vec<String>,
    decimals: Numerals,
}

impl Described {
    pub fn new(
        settings: &dyn StreamSettings,
        name: &str,
        message: &Fields<'_>,
        validates: bool,
        warnings: &Warnings,
    ) -> Result<Self> {
        let invalid = |problem: &str| {
            Error::new(ErrorKind::Input, format!("stream {name:?}: the SCHEMA is invalid: {problem}"))
                .advise("Mend the tap that sent it, or its catalog.")
        };
        let schema: Json = part(message, "schema").ok_or_else(|| invalid("`schema` cannot be read"))?;
        schema["properties"].as_object().ok_or_else(|| invalid("`schema` needs `properties`, an object"))?;
        let key: Option<Vec<String>> =
            part(message, "key_properties").ok_or_else(|| invalid("`key_properties` must be a list of field names"))?;
        let required: Option<Vec<String>> = serde_json::from_value(schema["required"].clone())
            .map_err(|_| invalid("`required` must be a list of field names"))?;

        let mut stream = settings.resolve(name, key.unwrap_or_default(), None)?;
        schema::apply(&mut stream, &schema);
        stream.fields.retain(|field| field != DELETED_AT);
        // Tabs hold an `x-singer.decimal` key as text, and the key "1.50" would not find its row as a number.
        let decimals = Numerals::new(&schema, |field, branch| match branch["format"].as_str() {
            Some("x-singer.decimal") => !stream.key.iter().any(|part| part == field),
            format => format == Some("singer.decimal"),
        });
        Ok(Self {
            converter: RecordConverter::new(Arc::new(stream), warnings),
            required: required.filter(|_| validates).unwrap_or_default(),
            decimals,
        })
    }

    pub fn stream(&self) -> &Arc<Stream> {
        self.converter.stream()
    }

    pub fn revise(&mut self, next: Self) -> Result<()> {
        let old = self.stream();
        let new = next.stream();
        if old.key != new.key {
            let name = &old.name;
            let problem = format!("stream {name:?}: a SCHEMA changes the key from {:?} to {:?}", old.key, new.key);
            return Err(Error::new(ErrorKind::Input, problem)
                .advise(format!("A tab has one key. Set `streams.{name}.key` to the one that identifies a record.")));
        }
        let fields: IndexSet<_> = old.fields.iter().chain(&new.fields).cloned().collect();
        let stream = Stream { fields: fields.into_iter().collect(), generation: old.generation, ..Stream::clone(new) };
        // Some taps repeat the SCHEMA before every record, and a new converter would repeat its warnings.
        if stream != **old {
            self.converter.restart(stream);
        }
        (self.required, self.decimals) = (next.required, next.decimals);
        Ok(())
    }

    pub fn set_generation(&mut self, generation: Option<Generation>) {
        if self.stream().generation != generation {
            self.converter.restart(Stream { generation, ..Stream::clone(self.stream()) });
        }
    }

    /// Converts a record into the event that stores it or rejects it.
    pub fn event<'a>(&'a mut self, place: &'a dyn Display, raw: &'a str, fields: &'a mut Fields<'_>) -> Event<'a> {
        match self.prepare(fields) {
            Ok(action) => self.converter.event(Incoming { place, raw, action, fields, loses_ties: false }),
            Err(error) => self.converter.reject(place, raw, fields, error),
        }
    }

    /// Checks a record and readies its fields for conversion. Returns what the record does to its row.
    fn prepare(&mut self, fields: &mut Fields<'_>) -> Result<Action> {
        self.decimals.unquote(fields);
        refuse_change_type(self.stream(), fields)?;
        if fields.get(DELETED_AT).is_some_and(|at| at.json() != Some("null")) {
            return Ok(Action::Delete);
        }
        if let Some(field) = self.required.iter().find(|field| fields.get(field).is_none()) {
            let key = self.converter.key(fields).map(|key| format!(", key {key}")).unwrap_or_default();
            let problem = format!("stream {:?}{key}: the required property {field:?} is missing", self.stream().name);
            return Err(
                Error::new(ErrorKind::Record, problem).advise("Mend the record at its source, or the tap's schema.")
            );
        }
        fields.0.retain(|(name, _)| name != DELETED_AT);
        Ok(Action::Upsert)
    }
}

/// `None` if the part is not a `T`. An absent part is read as null.
fn part<T: DeserializeOwned>(message: &Fields<'_>, name: &str) -> Option<T> {
    serde_json::from_str(message.get(name).and_then(Input::json).unwrap_or("null")).ok()
}
