//! Turns the records of a file format into events. It finds each record's stream and converts the record, so that an
//! adapter needs to know only its own format.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::repeats::Repeats;
use crate::convert::{Action, Fields, Incoming, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::batch::Intent;
use crate::model::cell::CellKind;
use crate::model::change::{Change, Field, LogPosition, Op};
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::key::Key;
use crate::model::notation::Notations;
use crate::model::stream::{Absent, Mode, Stream, distinct_tabs};

pub struct Item<'a> {
    /// The name of the record's stream, or `None` for the stream that the command names.
    pub stream: Option<&'a str>,
    pub line: u64,
    /// The record's own text goes to the rejects file if it is skipped.
    pub raw: &'a str,
    pub action: Action,
    pub fields: &'a Fields<'a>,
    /// The record gives way to an earlier one with the same version.
    pub loses_ties: bool,
}

type Watcher<'a> = dyn Fn(&Fields<'_>) -> Result<()> + 'a;
type ResolveStream = dyn Fn(&str) -> Result<Stream> + Send;

/// How a command names its streams, and finds their settings.
pub struct StreamResolver {
    /// The stream that the user named.
    pub chosen: Option<String>,
    /// The name to use, such as the file's, if the user named none.
    pub fallback: Option<String>,
    pub resolve: Box<ResolveStream>,
}

impl StreamResolver {
    /// Resolves every name to the one stream.
    pub fn single(stream: Stream) -> Self {
        Self { chosen: Some(stream.name.clone()), fallback: None, resolve: Box::new(move |_| Ok(stream.clone())) }
    }

    pub fn default_name(&self) -> Result<&str> {
        self.chosen.as_deref().or(self.fallback.as_deref()).ok_or_else(|| {
            Error::new(ErrorKind::Config, "the input does not say which tab it is for")
                .advise("Name one with `--stream`.")
        })
    }
}

pub struct RecordSink<'a> {
    sink: &'a dyn Sink,
    resolver: StreamResolver,
    converters: HashMap<String, RecordConverter>,
    repeats: Repeats,
    /// The input is rows and columns, and no series of changes.
    is_table: bool,
    /// The streams of which the input may hold only the records that changed.
    feeds: HashSet<String>,
    /// A watcher sees each record before it is converted, and its error ends the input.
    pub watcher: Option<&'a Watcher<'a>>,
}

impl<'a> RecordSink<'a> {
    pub fn new(sink: &'a dyn Sink, resolver: StreamResolver) -> Self {
        Self {
            sink,
            resolver,
            converters: HashMap::new(),
            repeats: Repeats::default(),
            is_table: false,
            feeds: HashSet::new(),
            watcher: None,
        }
    }

    pub fn chosen(&self) -> Option<&str> {
        self.resolver.chosen.as_deref()
    }

    pub fn warnings(&self) -> &'a Warnings {
        self.sink.warnings()
    }

    fn converter(&mut self, name: Option<&str>) -> Result<&mut RecordConverter> {
        let name = name.map_or_else(|| self.resolver.default_name(), Ok)?;
        if !self.converters.contains_key(name) {
            let mut streams: Vec<_> =
                self.converters.values().map(|converter| Stream::clone(converter.stream())).collect();
            streams.push((self.resolver.resolve)(name)?);
            distinct_tabs(&streams)?;
            let warnings = self.sink.warnings();
            self.converters.extend(
                streams.pop().map(|stream| (name.to_owned(), RecordConverter::new(Arc::new(stream), warnings))),
            );
        }
        Ok(self.converters.get_mut(name).expect("it was just added"))
    }

    pub fn stream(&mut self, name: Option<&str>) -> Result<Arc<Stream>> {
        Ok(self.converter(name)?.stream().clone())
    }

    pub fn key(&mut self, stream: Option<&str>, fields: &Fields<'_>) -> Option<Key> {
        self.converter(stream).ok()?.key(fields)
    }

    /// Says that the input has this stream, with these fields, even if no record follows.
    pub fn declare(&mut self, stream: Option<&str>, fields: Vec<String>) -> Result<()> {
        let sink = self.sink;
        let converter = self.converter(stream)?;
        if !fields.is_empty() {
            converter.restart(Stream { fields, ..Stream::clone(converter.stream()) });
        }
        sink.send(Event::Begin { stream: converter.stream() })
    }

    /// Says that the input is a table with these columns, even if no row follows.
    pub fn declare_columns(&mut self, fields: Vec<String>, notations: Notations) -> Result<()> {
        self.is_table = true;
        let mut stream = Stream { notations, ..Stream::clone(&*self.stream(None)?) };
        // A table says nothing of the columns that it lacks.
        if stream.mode == Mode::FullCdc && self.held_kinds()?.keys().any(|held| !fields.contains(held)) {
            stream.options.absent = Absent::Keep;
        }
        self.converter(None)?.restart(stream);
        self.declare(None, fields)
    }

    /// What the tab's columns hold, as earlier runs left them.
    pub fn held_kinds(&mut self) -> Result<BTreeMap<String, CellKind>> {
        Ok(self.sink.column_kinds(&*self.stream(None)?))
    }

    /// How earlier files wrote the tab's columns.
    pub fn notations(&mut self) -> Result<Notations> {
        Ok(self.sink.notations(&*self.stream(None)?))
    }

    /// Says that the input may hold only the rows that changed, which matters to a mode that takes it for all of them.
    pub fn mark_as_feed(&mut self, stream: &str) {
        if !self.feeds.contains(stream) {
            self.feeds.insert(stream.into());
        }
    }

    /// The key of the stream's tab, if it has a tab.
    pub fn held_key(&self, stream: &Stream) -> Option<Vec<String>> {
        self.sink.key(stream)
    }

    /// Whether earlier runs have stored more of the stream's records than their key.
    pub fn holds_other_fields(&self, stream: &Stream) -> bool {
        self.sink.column_kinds(stream).keys().any(|field| !stream.key.contains(field))
    }

    /// Gives a stream another key. None of its records may have been sent.
    pub fn set_key(&mut self, stream: &str, key: Vec<String>) -> Result<()> {
        let converter = self.converter(Some(stream))?;
        converter.restart(Stream { key, ..Stream::clone(converter.stream()) });
        Ok(())
    }

    /// Sends a whole row of the stream that the command names. In a snapshot, each row should have a key of its own.
    pub fn send_row(&mut self, line: u64, raw: &str, fields: &Fields<'_>) -> Result<()> {
        let mut repeats = std::mem::take(&mut self.repeats);
        let item = Item { stream: None, line, raw, action: Action::Upsert, fields, loses_ties: false };
        let is_table = self.is_table;
        let sent = self.send_and_show(item, |stream, change| match stream.mode {
            Mode::Mirror | Mode::Replace => repeats.add(stream, change, line),
            // Under `full_cdc` the later row is an update, though a table seldom means it so.
            _ if is_table => repeats.add(stream, change, line).or_else(|_| {
                repeats.note(change, line);
                Ok(())
            }),
            _ => Ok(()),
        });
        self.repeats = repeats;
        sent
    }

    pub fn send(&mut self, item: Item<'_>) -> Result<()> {
        self.send_and_show(item, |_, _| Ok(()))
    }

    /// Sends a record that was read at some unknown time since its version. It changes its row whatever version that
    /// has, and never lowers it, so a change that is really later still applies. It does not undo a delete.
    pub fn send_undated(&mut self, item: Item<'_>) -> Result<()> {
        let (name, mut undated) = (item.stream, None);
        self.send_and_show(item, |stream, change| {
            let mut again = Change { version: None, loses_ties: true, ..change.clone() };
            again.fields.retain(|field| Some(&*field.name) != stream.version_field());
            if again.op == Op::Put {
                again.op = Op::Patch;
                again.fields.insert(stream.key.len(), Field::clearing(""));
            }
            undated = change.version.is_some().then_some(again);
            Ok(())
        })?;
        let stream = &self.stream(name)?;
        undated.map_or(Ok(()), |change| self.sink.send(Event::Change { stream, change }))
    }

    /// Sends a change of a feed, which a replay of the feed's older changes cannot undo.
    pub fn send_at(&mut self, item: Item<'_>, position: Option<LogPosition>) -> Result<()> {
        self.send_and_show(item, |_, change| {
            change.position = position.map(Box::new);
            Ok(())
        })
    }

    /// An error of `see` makes the record a bad one.
    fn send_and_show(&mut self, item: Item<'_>, see: impl FnOnce(&Stream, &mut Change) -> Result<()>) -> Result<()> {
        let sink = self.sink;
        let place = format_args!("line {}", item.line);
        self.watcher.map_or(Ok(()), |watch| watch(item.fields)).map_err(|error| error.at(place))?;
        let converter = self.converter(item.stream)?;
        refuse_misread_feed(converter.stream(), &item).map_err(|error| error.at(place))?;
        let Item { raw, action, fields, loses_ties, .. } = item;
        let mut event = converter.event(Incoming { place: &place, raw, action, fields, loses_ties });
        if let Event::Change { stream, change } | Event::Retract { stream, change } = &mut event
            && let Err(error) = see(stream, change)
        {
            let (error, key) = (error.at_record(&stream.name, change.key.as_ref()), change.key.take());
            let identity = key.map_or(Identity::NoKey, Identity::Key);
            event = Event::Reject(BadRecord { stream: Some(*stream), place: &place, raw, error, identity });
        }
        sink.send(event)
    }

    /// A command that failed prints nothing too, so nothing at all is not taken to mean no rows.
    pub fn refuse_empty_replace(&mut self) -> Result<()> {
        if !self.stream(None).is_ok_and(|stream| stream.mode == Mode::Replace) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Input,
            "the input is empty (zero bytes, or only white space), so `replace` leaves the tab as it is",
        )
        .advise("To empty the tab, send `[]` as JSON, or a CSV header with no rows."))
    }

    /// Rejects a record that cannot be read far enough to tell its key.
    pub fn reject(&mut self, stream: Option<&str>, line: u64, raw: &str, error: Error) -> Result<()> {
        let stream = self.stream(stream).ok();
        let place = &format_args!("line {line}");
        self.sink.send(Event::Reject(BadRecord {
            stream: stream.as_ref(),
            place,
            raw,
            error,
            identity: Identity::Unknown,
        }))
    }

    /// Says that the input has been read to its end, which completes every stream that it had.
    pub fn complete(mut self) -> Result<()> {
        // An input that has only other streams says nothing of the chosen one, whose rows must not pass for current.
        if let Some(chosen) = self.resolver.chosen.clone().filter(|chosen| !self.converters.contains_key(chosen))
            && Intent::of(&*self.stream(None)?).is_full_load()
        {
            self.mark_as_feed(&chosen);
            self.declare(None, Vec::new())?;
        }
        self.repeats.warn(self.warnings());
        let mut streams = self.converters.values().map(RecordConverter::stream);
        streams.try_for_each(|stream| {
            self.sink.send(match self.feeds.contains(&stream.name) {
                true => Event::FeedComplete { stream },
                false => Event::Complete { stream, may_be_empty: false },
            })
        })
    }
}

/// Refuses a row of a change feed under `append_only`, where its deletes and old images would be stored as data. A
/// `change_type` with any other value is the record's own.
pub fn refuse_change_type(stream: &Stream, fields: &Fields<'_>) -> Result<()> {
    let change = (stream.mode == Mode::AppendOnly).then(|| fields.get("change_type")?.as_str()).flatten();
    match change.as_deref() {
        Some(change @ ("insert" | "delete" | "update_preimage" | "update_postimage")) => {
            let name = &stream.name;
            let problem = format!(
                "stream {name:?} is append_only, but this record's `change_type` is {change:?}, as in a change feed"
            );
            Err(Error::new(ErrorKind::Input, problem)
                .advise("Load the feed with `sheetsync sync --format ducklake --mode full_cdc` and a key."))
        }
        _ => Ok(()),
    }
}

/// Refuses a change feed that is being read as plain rows, since its deletes would be stored as data.
fn refuse_misread_feed(stream: &Stream, item: &Item<'_>) -> Result<()> {
    let is_delete = matches!(item.action, Action::Delete | Action::Retract);
    if stream.mode == Mode::AppendOnly && (is_delete || item.fields.get("change_type").is_some()) {
        let found = if is_delete { "a delete" } else { "a `change_type` field, as a change feed has" };
        let problem = format!("stream {:?} is append_only, but this record has {found}", stream.name);
        let advice = "Use mode full_cdc with a key, and `--format ducklake` for `change_type` rows.";
        return Err(Error::new(ErrorKind::Input, problem).advise(advice));
    }
    if ["change_type", "snapshot_id", "rowid"].iter().all(|field| item.fields.get(field).is_some()) {
        let problem = "this record is from a DuckLake change feed, whose deletes would be stored as rows";
        return Err(Error::new(ErrorKind::Input, problem).advise("Pass `--format ducklake`."));
    }
    Ok(())
}
