//! Airbyte's destination protocol. Records become changes, states become checkpoints, and stream statuses decide which
//! overwrites and refreshes take effect at the end of the input.

pub mod catalog;
mod message;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::io::BufRead;
use std::sync::Arc;

use hashbrown::HashSet;

use self::catalog::ResolvedStream;
use self::message::{AirbyteRecord, AirbyteState, Descriptor, Message, RecordCount};
use crate::convert::{Action, Fields, Incoming, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result};
use crate::model::event::{BadRecord, Event, Evidence, Identity, Sink};
use crate::model::paths;
use crate::model::stream::{Mode, Stream};
use crate::sources::lines::{self, Line, Lines};
use crate::sources::schema::Numerals;
use crate::text::list_truncated;

const DELETED_AT: &str = "_ab_cdc_deleted_at";

pub struct Airbyte {
    catalog: Vec<ResolvedStream>,
}

/// What one input has shown so far.
struct MessageReader {
    streams: Vec<OpenStream>,
    /// The source sends stream statuses, or has reported an error. Otherwise a failure looks like the end of its data.
    reports_outcomes: bool,
}

/// One stream of the catalog, and what the input has shown of it.
struct OpenStream {
    descriptor: Descriptor<'static>,
    converter: RecordConverter,
    numerals: Numerals,
    /// An overwrite as it would be without its key, for as long as it has one.
    without_key: Option<Stream>,
    /// The digests of an overwrite's keys.
    keys: HashSet<u64>,
    count: RecordCount,
    /// Some message has named the stream.
    has_begun: bool,
    /// The stream's last status is `COMPLETE`.
    is_complete: bool,
}

/// The line that is being read.
struct CurrentLine<'a> {
    place: &'a dyn Display,
    raw: &'a str,
    sink: &'a dyn Sink,
}

impl CurrentLine<'_> {
    fn reject(&self, stream: Option<&Arc<Stream>>, error: Error, identity: Identity) -> Result<()> {
        self.sink.send(Event::Reject(BadRecord { stream, place: self.place, raw: self.raw, error, identity }))
    }
}

impl Airbyte {
    pub fn new(catalog: Vec<ResolvedStream>) -> Self {
        Self { catalog }
    }

    pub fn streams(&self) -> Vec<Arc<Stream>> {
        self.catalog.iter().map(|resolved| Arc::new(resolved.stream.clone())).collect()
    }

    /// Returns the names of the streams that were to be overwritten, and that the source began and did not complete.
    pub fn read(self, input: impl BufRead, sink: &dyn Sink) -> Result<Vec<String>> {
        let open = |ResolvedStream { descriptor, stream, numerals, without_key }| OpenStream {
            descriptor,
            without_key: without_key.filter(|keyless| keyless.key.is_empty() && !stream.key.is_empty()),
            keys: HashSet::new(),
            converter: RecordConverter::new(Arc::new(stream), sink.warnings()),
            numerals,
            count: RecordCount::default(),
            has_begun: false,
            is_complete: false,
        };
        MessageReader { streams: self.catalog.into_iter().map(open).collect(), reports_outcomes: false }
            .read(input, sink)
    }
}

impl MessageReader {
    fn read(mut self, input: impl BufRead, sink: &dyn Sink) -> Result<Vec<String>> {
        let mut lines = Lines::new(input);
        while let Some(Line { number, text, fault }) = lines.next_line()? {
            let current = CurrentLine { place: &format_args!("line {number}"), raw: &text, sink };
            match fault.map_or_else(|| message::parse(&text), Err) {
                Ok(Message::Record(record)) => self.record(record, &current)?,
                Ok(Message::State(state)) => self.state(&state, &current)?,
                Ok(Message::Status(status)) => {
                    self.reports_outcomes = true;
                    if let Some(open) = self.begin(&status.stream_descriptor, sink)? {
                        open.is_complete = status.status == "COMPLETE";
                    }
                }
                Ok(Message::Failure) => self.reports_outcomes = true,
                Ok(Message::Other) => {}
                Err(error) => {
                    let named =
                        lines::salvage_stream(&text).map(|name| Descriptor { name: name.into(), namespace: None });
                    let stream =
                        named.and_then(|named| self.find(&named)).map(|at| self.streams[at].converter.stream());
                    current.reject(stream, error, Identity::Unknown)?;
                }
            }
        }
        self.finish(sink)
    }

    /// Some sources leave the namespace out of their messages, which is no matter while the name is unique.
    fn find(&self, wanted: &Descriptor<'_>) -> Option<usize> {
        let namesakes = || (0..self.streams.len()).filter(|&at| self.streams[at].descriptor.name == wanted.name);
        let exact = namesakes().find(|&at| self.streams[at].descriptor.namespace() == wanted.namespace());
        exact.or_else(|| namesakes().next().filter(|_| wanted.namespace().is_none() && namesakes().count() == 1))
    }

    /// Finds a stream that a message names. From then on, an overwrite holds back the states that depend on it.
    fn begin(&mut self, descriptor: &Descriptor<'_>, sink: &dyn Sink) -> Result<Option<&mut OpenStream>> {
        let Some(at) = self.find(descriptor) else { return Ok(None) };
        let open = &mut self.streams[at];
        let stream = open.converter.stream();
        if !std::mem::replace(&mut open.has_begun, true) && stream.is_atomic() {
            sink.send(Event::Begin { stream })?;
        }
        Ok(Some(open))
    }

    fn record(&mut self, record: AirbyteRecord<'_>, current: &CurrentLine<'_>) -> Result<()> {
        let Some(open) = self.begin(&record.descriptor(), current.sink)? else {
            let known = list_truncated(self.streams.iter().map(|open| &open.descriptor));
            let problem = format!("stream {:?} is not in the catalog", record.descriptor().to_string());
            let error =
                Error::new(ErrorKind::Record, problem).advise(format!("Add it to the catalog, which has: {known}."));
            return current.reject(None, error, Identity::NoKey);
        };
        let mut fields = record.data;
        let action = open.prepare(&mut fields);
        let CurrentLine { place, raw, sink } = *current;
        open.drop_key_unless_unique(&fields, sink)?;
        let event = open.converter.event(Incoming { place, raw, action, fields: &fields, loses_ties: false });
        match event {
            Event::Reject(_) => open.count.rejected += 1,
            _ => open.count.stored += 1,
        }
        sink.send(event)
    }

    fn state(&mut self, state: &AirbyteState<'_>, current: &CurrentLine<'_>) -> Result<()> {
        state.streams().try_for_each(|descriptor| self.begin(descriptor, current.sink).map(drop))?;
        let only = state.only_stream().map(|descriptor| self.find(descriptor));
        let covered = match only {
            None => &mut self.streams[..],
            Some(Some(at)) => &mut self.streams[at..=at],
            Some(None) => &mut [],
        };
        let mut count = RecordCount::default();
        for RecordCount { stored, rejected } in covered.iter_mut().map(|open| std::mem::take(&mut open.count)) {
            count.stored += stored;
            count.rejected += rejected;
        }
        let line = message::with_count(current.raw, count).map_err(|cause| {
            Error::new(ErrorKind::Input, format!("the state is not a JSON object: {cause}")).at(current.place)
        })?;
        current.sink.send(match only.flatten() {
            Some(at) => Event::StreamCheckpoint { stream: self.streams[at].converter.stream(), line },
            None => Event::Checkpoint(line),
        })
    }

    fn finish(self, sink: &dyn Sink) -> Result<Vec<String>> {
        let mut incomplete = Vec::new();
        for OpenStream { converter, has_begun, is_complete, .. } in &self.streams {
            let stream = converter.stream();
            match stream.mode {
                Mode::Replace if *is_complete => sink.send(Event::Complete { stream, may_be_empty: true })?,
                Mode::Replace if !has_begun => {
                    sink.warnings().warn(format!(
                        "stream {:?} is not overwritten, since the source sent nothing of it",
                        stream.name
                    ));
                }
                Mode::Replace if self.reports_outcomes => incomplete.push(stream.name.clone()),
                Mode::Replace => sink.send(Event::PresumedComplete { stream })?,
                _ => finish_generation(stream, *is_complete, sink)?,
            }
        }
        Ok(incomplete)
    }
}

fn finish_generation(stream: &Arc<Stream>, is_complete: bool, sink: &dyn Sink) -> Result<()> {
    // The tab learns its first generation even if no record came.
    sink.send(Event::Begin { stream })?;
    match stream.generation {
        Some(load) if load.minimum > 0 && is_complete => {
            sink.send(Event::Retire { stream, evidence: Evidence::Confirmed })?
        }
        Some(load) if load.minimum > 0 => {
            sink.warnings()
                .warn(format!("stream {:?} did not complete, so any rows of earlier generations stay", stream.name));
        }
        _ => {}
    }
    Ok(())
}

impl OpenStream {
    /// The protocol gives an overwrite no key. The catalog's keeps people's cells beside their records, but only while
    /// it tells them apart.
    fn drop_key_unless_unique(&mut self, fields: &Fields<'_>, sink: &dyn Sink) -> Result<()> {
        if self.without_key.is_none() || self.converter.key(fields).is_some_and(|key| self.keys.insert(key.digest())) {
            return Ok(());
        }
        let Some(keyless) = self.without_key.take() else { return Ok(()) };
        sink.warnings()
            .warn(format!("stream {:?}: its key repeats or is null, so its tab has none from now on", keyless.name));
        self.converter.restart(Stream { has_dropped_key: true, ..keyless });
        sink.send(Event::DropKey { stream: self.converter.stream() })
    }

    /// Readies a record's fields for conversion, and returns what the record does to its row.
    fn prepare(&self, fields: &mut Fields<'_>) -> Action {
        self.numerals.unquote(fields);
        let stream = self.converter.stream();
        // Sources leave out a null, even in the key. A name that the schema lacks is more likely a mistake.
        let is_declared = |path: &&String| stream.fields.iter().any(|field| paths::under(path, field).is_some());
        for path in stream.key.iter().filter(is_declared) {
            if fields.at_path(path).is_none() {
                fields.0.push((path.clone().into(), Input::Json("null")));
            }
        }
        let is_deleted = fields.get(DELETED_AT).is_some_and(Input::is_truthy);
        if is_deleted && stream.mode == Mode::FullCdc { Action::Delete } else { Action::Upsert }
    }
}
