//! The Stripe sync engine's messages. Checkpoints wait for their flush; every other line is echoed as it is read.

mod message;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::BufRead;
use std::sync::Arc;

use hashbrown::HashMap;

use self::message::{EngineRecord, Parsed, parse};
use super::catalog::CatalogStream;
use crate::convert::{Action, Fields, Incoming, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::stream::Stream;
use crate::sources::lines::{Line, Lines};
use crate::sources::records::refuse_change_type;
use crate::sources::salvage;
use crate::text::list_truncated;

pub struct Engine {
    catalog: Vec<CatalogStream>,
}

impl Engine {
    pub fn new(catalog: Vec<CatalogStream>) -> Self {
        Self { catalog }
    }

    pub fn read(self, input: impl BufRead, sink: &dyn Sink, mut echo: impl FnMut(&str) -> Result<()>) -> Result<()> {
        let mut converters = Converters::new(self.catalog, sink.warnings());
        let mut lines = Lines::new(input);
        while let Some(Line { number, text, fault }) = lines.next_line()? {
            let place = &format_args!("line {number}");
            match fault.map_or_else(|| parse(&text), Err) {
                Ok(Parsed::Checkpoint) => sink.send(Event::Checkpoint(text.to_string()))?,
                Ok(Parsed::Record(record)) => {
                    sink.send(converters.event(place, &text, &record))?;
                    echo(&text)?;
                }
                Ok(Parsed::Other) => echo(&text)?,
                Err(error) => {
                    let (stream, error) = converters.attribute(&text, error);
                    sink.send(Event::Reject(BadRecord {
                        stream,
                        place,
                        raw: &text,
                        error,
                        identity: Identity::Unknown,
                    }))?;
                }
            }
        }
        Ok(())
    }
}

struct Converters {
    /// Each stream's converter and `soft_delete_field`, by the stream's name.
    streams: HashMap<String, (RecordConverter, Option<String>)>,
}

impl Converters {
    fn new(catalog: Vec<CatalogStream>, warnings: &Warnings) -> Self {
        let entry = |CatalogStream { stream, soft_delete_field }| {
            (stream.name.clone(), (RecordConverter::new(Arc::new(stream), warnings), soft_delete_field))
        };
        Self { streams: catalog.into_iter().map(entry).collect() }
    }

    fn stream(&self, name: &str) -> Option<&Arc<Stream>> {
        self.streams.get(name).map(|(converter, _)| converter.stream())
    }

    /// Names the stream and the key of a line that cannot be parsed, as far as its start shows them.
    fn attribute(&mut self, line: &str, error: Error) -> (Option<&Arc<Stream>>, Error) {
        let Some(name) = salvage::salvage_stream(line) else { return (None, error) };
        let key = self.streams.get_mut(name).and_then(|(converter, _)| {
            let object = salvage::salvage_object(line)?;
            let data = Fields::parse(Fields::parse(&object)?.at_path("record.data")?.json()?)?;
            converter.key(&data)
        });
        let key = key.map(|key| format!(", key {key}")).unwrap_or_default();
        (self.stream(name), error.at(format_args!("stream {name:?}{key}")))
    }

    fn event<'a>(&'a mut self, place: &'a dyn Display, raw: &'a str, record: &'a EngineRecord<'a>) -> Event<'a> {
        if !self.streams.contains_key(&*record.stream) {
            let mut known: Vec<_> = self.streams.keys().collect();
            known.sort();
            let error = Error::new(ErrorKind::Record, format!("stream {:?} is not in the catalog", record.stream))
                .advise(format!("Add it to the catalog, which has: {}.", list_truncated(known)));
            return Event::Reject(BadRecord { stream: None, place, raw, error, identity: Identity::Unknown });
        }
        let (converter, soft_delete_field) = self.streams.get_mut(&*record.stream).expect("it was just found");
        if let Err(error) = refuse_change_type(converter.stream(), &record.data) {
            return converter.reject(place, raw, &record.data, error);
        }
        let is_delete = record.deleted == Some(true)
            || soft_delete_field.as_ref().and_then(|path| record.data.at_path(path)).is_some_and(|it| it.is_truthy())
            || record.data.get("deleted").and_then(Input::json) == Some("true");
        let action = if is_delete { Action::Delete } else { Action::Upsert };
        converter.event(Incoming { place, raw, action, fields: &record.data, loses_ties: false })
    }
}
