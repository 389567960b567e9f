//! The Stripe sync engine's messages. Checkpoints wait for their flush; every other line is echoed as it is read.

mod message;
#[cfg(test)]
mod tests;

use std::io::BufRead;
use std::sync::Arc;

use hashbrown::HashMap;

use self::message::{Parsed, Record, parse};
use super::catalog::CatalogStream;
use crate::convert::{Fields, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::change::{Change, Op};
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::stream::Stream;
use crate::sources::lines::{Line, Lines};
use crate::sources::records::refuse_change_type;
use crate::sources::salvage;
use crate::text::list_truncated;

pub struct Engine {
    streams: HashMap<String, (RecordConverter, Option<String>)>,
}

impl Engine {
    pub fn new(catalog: Vec<CatalogStream>) -> Self {
        let entry = |it: CatalogStream| {
            (
                it.stream.name.clone(),
                (RecordConverter::new(Arc::new(it.stream), &Warnings::default()), it.soft_delete_field),
            )
        };
        Self { streams: catalog.into_iter().map(entry).collect() }
    }

    pub fn read(
        mut self,
        input: impl BufRead,
        sink: &dyn Sink,
        mut echo: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut lines = Lines::new(input);
        while let Some(Line { number, text, fault }) = lines.next_line()? {
            let reject = |stream: Option<&Arc<Stream>>, error| {
                let place = &format_args!("line {number}");
                sink.send(Event::Reject(BadRecord { stream, place, raw: &text, error, identity: Identity::Unknown }))
            };
            match fault.map_or_else(|| parse(&text), Err) {
                Ok(Parsed::Checkpoint) => sink.send(Event::Checkpoint(text.to_string()))?,
                Ok(Parsed::Record(record)) => {
                    match self.change(&record) {
                        Ok((stream, change)) => sink.send(Event::Change { stream, change })?,
                        Err(error) => reject(self.stream(&record.stream), error)?,
                    }
                    echo(&text)?;
                }
                Ok(Parsed::Other) => echo(&text)?,
                Err(error) => {
                    let (stream, error) = self.attribute(&text, error);
                    reject(stream, error)?;
                }
            }
        }
        Ok(())
    }

    fn stream(&self, name: &str) -> Option<&Arc<Stream>> {
        self.streams.get(name).map(|(converter, _)| converter.stream())
    }

    /// Names the stream and the key of a line that cannot be parsed, as far as its start shows them.
    fn attribute(&mut self, line: &str, error: Error) -> (Option<&Arc<Stream>>, Error) {
        let Some(name) = salvage::stream(line) else { return (None, error) };
        let key = self.streams.get_mut(name).and_then(|(converter, _)| {
            let object = salvage::object(line)?;
            let data = Fields::parse(Fields::parse(&object)?.at_path("record.data")?.json()?)?;
            converter.key(&data)
        });
        let key = key.map(|key| format!(", key {key}")).unwrap_or_default();
        (self.stream(name), error.at(format_args!("stream {name:?}{key}")))
    }

    fn change(&mut self, record: &Record<'_>) -> Result<(&Arc<Stream>, Change)> {
        if !self.streams.contains_key(&*record.stream) {
            let mut known: Vec<_> = self.streams.keys().collect();
            known.sort();
            return Err(Error::new(ErrorKind::Record, format!("stream {:?} is not in the catalog", record.stream))
                .advise(format!("Add it to the catalog, which has: {}.", list_truncated(known))));
        }
        let (converter, soft_delete_field) = self.streams.get_mut(&*record.stream).expect("it was just found");
        refuse_change_type(converter.stream(), &record.data)?;
        let is_delete = record.deleted == Some(true)
            || soft_delete_field.as_ref().and_then(|path| record.data.at_path(path)).is_some_and(|it| it.is_truthy())
            || record.data.get("deleted").and_then(Input::json) == Some("true");
        let change =
            if is_delete { converter.change(Op::Delete, &record.data) } else { converter.upsert(&record.data) };
        Ok((converter.stream(), change?))
    }
}
