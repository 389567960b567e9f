//! What is known of one Singer stream: its latest SCHEMA, and its table versions, which are its
//! [generations](crate::load::generation). A stream's key never changes, and its fields only grow.
//!
//! Older taps send ACTIVATE_VERSION after a load's records, which shows that the load is whole. Taps of the Singer SDK
//! send it before them, and again for each parent of a child stream, so there only the end of the input can show that.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::convert::{Action, Fields, Incoming, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::event::Event;
use crate::model::stream::{Generation, Stream};
use crate::sources::protocol::StreamSettings;
use crate::sources::records::refuse_change_type;
use crate::sources::schema::{self, Numerals};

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
        if fields.get(DELETED_AT).is_some_and(Input::is_truthy) {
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

#[derive(Default)]
pub struct Versions {
    generation: Option<Generation>,
    /// A record of the current version has come in this run.
    has_records: bool,
    /// One of those records named the version itself.
    has_named_records: bool,
    /// The current version was activated before any such record.
    is_announced: bool,
    /// Records came before any version was known, so their rows cannot be told from old ones.
    has_unversioned: bool,
}

/// When the rows of lower versions may go.
#[derive(Debug, PartialEq, Eq)]
pub enum Activation {
    Now,
    AtTheEnd,
}

impl Versions {
    pub fn generation(&self) -> Option<Generation> {
        self.generation
    }

    /// A record without a version, as in a BATCH file, belongs to the current one.
    pub fn record(&mut self, version: Option<i64>) {
        version.into_iter().for_each(|version| self.switch_to(version));
        self.has_records = self.generation.is_some();
        self.has_named_records |= version.is_some();
        self.has_unversioned |= self.generation.is_none();
    }

    pub fn activate(&mut self, version: i64) -> Activation {
        self.switch_to(version);
        self.is_announced |= !self.has_records;
        if self.is_announced { Activation::AtTheEnd } else { Activation::Now }
    }

    pub fn waits_for_the_end(&self) -> bool {
        self.is_announced
    }

    /// Whether the records that the activation is about lack its version.
    pub fn lacks_versions(&self) -> bool {
        self.has_unversioned && !self.has_named_records
    }

    fn switch_to(&mut self, version: i64) {
        if self.generation.is_none_or(|generation| generation.current != version) {
            let first = self.generation.map_or(version, |generation| generation.first);
            self.generation = Some(Generation { current: version, minimum: version, first });
            (self.has_records, self.has_named_records, self.is_announced) = (false, false, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::Activation::{AtTheEnd, Now};
    use super::*;

    /// `r1` is a record of version 1, `r` one without a version, and `a1` an activation.
    fn activations(script: &str) -> Vec<Activation> {
        let mut versions = Versions::default();
        let step = |step: &str| match (&step[..1], step[1..].parse().ok()) {
            ("a", Some(version)) => Some(versions.activate(version)),
            (_, version) => {
                versions.record(version);
                None
            }
        };
        script.split(' ').filter_map(step).collect()
    }

    #[test]
    fn only_an_activation_that_follows_its_records_acts_at_once() {
        assert_eq!(activations("r1 a1 r2 a2"), [Now, Now]);
        assert_eq!(activations("r1 a2"), [AtTheEnd]);
        assert_eq!(activations("r a1"), [AtTheEnd]);
    }

    #[test]
    fn a_child_stream_is_activated_again_for_each_parent() {
        assert_eq!(activations("a1 r1 a1 r1 a1"), [AtTheEnd, AtTheEnd, AtTheEnd]);
    }
}
