//! Debezium's change events, in the order given. A tab takes the rows of one table, and a placeholder never reaches a cell.

mod logical;
mod message;

use std::borrow::Cow;
use std::io::BufRead;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use self::logical::Schema;
use self::message::{Content, Envelope, KafkaMessage, Routes, split_schema, unlike};
use super::json::Documents;
use super::lines::Line;
use super::records::{Item, RecordSink};
use crate::convert::{Action, Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::Stream;

const MAX_SCHEMAS: usize = 64;

pub fn read(documents: Documents<impl BufRead>, records: &mut RecordSink<'_>) -> Result<()> {
    let mut documents = documents.with_keys();
    let mut reader = FeedReader::default();
    let mut opening = Opening::default();
    while let Some(Line { number: line, text: raw, fault }) = documents.next()? {
        match fault {
            Some(error) => {
                opening.awaits_value = false;
                records.reject(None, line, &raw, error)?;
            }
            None if opening.holds(&mut reader, records, line, &raw)? => {}
            None => reader.take(records, line, &raw)?,
        }
    }
    opening.release(&mut reader, records)?;
    if let Some(line) = reader.early_tombstone.filter(|_| !reader.has_delete_events) {
        records
            .warnings()
            .warn(format!("line {line}: a tombstone has no key. If the rows are flattened, its delete is lost"));
    }
    match reader.open_key {
        Some((line, raw)) => {
            let error = Error::new(ErrorKind::Input, "the input is cut off: this message has its key and no value")
                .advise("Check that the consumer finished, and that it prints a tab between a key and its value.");
            records.reject(None, line, &raw, error)
        }
        None => Ok(()),
    }
}

/// A key change comes as a delete and then a create, at one position.
struct LastDelete {
    before: String,
    position: Option<String>,
}

#[derive(Default)]
struct FeedReader {
    routes: Routes,
    /// The parsed schemas by their text, which every event repeats.
    schemas: HashMap<String, Rc<Schema>>,
    last_deletes: HashMap<String, LastDelete>,
    /// The streams and fields that lost a value.
    warned: HashSet<(String, String)>,
    /// The feed has envelopes or rewritten deletes, so a tombstone only repeats the delete before it.
    has_delete_events: bool,
    /// The consumer prints each message's key.
    has_keys: bool,
    has_envelopes: bool,
    /// The last JSON value was a message's key alone, with this line and text.
    open_key: Option<(u64, String)>,
    /// A flattened row with more than its key has come.
    has_rows: bool,
    /// The line of a tombstone with no key, which came before anything showed whether the feed has delete events.
    early_tombstone: Option<u64>,
}

/// The row that an event deletes, and the row that it writes.
struct RowImages<'a> {
    old: Option<Fields<'a>>,
    new: Option<(Action, Fields<'a>)>,
}

impl FeedReader {
    fn take(&mut self, records: &mut RecordSink<'_>, line: u64, raw: &str) -> Result<()> {
        let mut message = KafkaMessage::split(raw);
        if message.value.is_empty() {
            // Unless the line can be a key, its tab is only stray white space.
            let is_key = self.has_keys || self.deleted_row(records, &message)?.is_some();
            message =
                if is_key { KafkaMessage { value: "null".into(), ..message } } else { KafkaMessage::split(raw.trim()) };
        }
        self.has_keys |= message.key.is_some();
        let key_before = self.open_key.take();
        match Content::parse(&message.value) {
            Ok(Content::Event(event)) => {
                if let Some(stream) = self.lone_key(records, &message, &event)?
                    && (self.has_envelopes
                        || self.has_rows
                        || records.holds_other_fields(&stream)
                        || (key_before.is_none() && self.has_keys))
                {
                    self.open_key = Some((line, raw.into()));
                    return Ok(());
                }
                let stream = self.routes.of_event(records, line, message.topic.as_deref(), &event)?;
                let event = match event.settle(&stream.key) {
                    Ok(event) => event,
                    Err(error) => return records.reject(Some(&*stream.name), line, raw, error),
                };
                self.has_envelopes |= !event.is_flattened;
                self.has_delete_events |= event.marks_deletes;
                self.has_rows |= event.is_flattened && self.key_fields(&stream, &message.value).is_none();
                if let Some(line) = self.early_tombstone.take().filter(|_| !self.has_delete_events) {
                    records.reject(None, line, "null", lost_delete())?;
                }
                self.apply(records, &stream, line, raw, &event)
            }
            Ok(Content::Tombstone) if !self.has_delete_events => {
                let key = message.key.clone().or(key_before.map(|(_, key)| key.into()));
                self.delete_by_key(records, line, raw, &KafkaMessage { key, ..message })
            }
            Ok(Content::Tombstone | Content::Notice) => Ok(()),
            Err(error) => records.reject(None, line, raw, error),
        }
    }

    /// A key stands alone if a space or a line break follows it, as after `jq`. As a row, it would blank every cell.
    /// Returns the stream that the message can be a key of.
    fn lone_key(
        &mut self,
        records: &mut RecordSink<'_>,
        message: &KafkaMessage<'_>,
        event: &Envelope<'_>,
    ) -> Result<Option<Arc<Stream>>> {
        if !event.is_flattened || message.key.is_some() || message.topic.is_some() || event.table().is_some() {
            return Ok(None);
        }
        let stream = self.routes.of_tombstone(records, None)?.or_else(|| records.stream(None).ok());
        Ok(stream.filter(|stream| self.key_fields(stream, &message.value).is_some()))
    }

    /// Applies a tombstone, which by default is all that flattening leaves of a delete.
    fn delete_by_key(
        &mut self,
        records: &mut RecordSink<'_>,
        line: u64,
        raw: &str,
        message: &KafkaMessage<'_>,
    ) -> Result<()> {
        if let Some((stream, fields)) = self.deleted_row(records, message)? {
            let stream = Some(&*stream.name);
            return records.send(Item {
                stream,
                line,
                raw,
                action: Action::Retract,
                fields: &fields,
                loses_ties: false,
            });
        }
        if self.routes.is_empty() && message.key.is_none() {
            self.early_tombstone.get_or_insert(line);
            return Ok(());
        }
        records.reject(None, line, raw, lost_delete())
    }

    fn deleted_row<'a>(
        &mut self,
        records: &mut RecordSink<'_>,
        message: &'a KafkaMessage<'_>,
    ) -> Result<Option<(Arc<Stream>, Fields<'a>)>> {
        let stream = self.routes.of_tombstone(records, message.topic.as_deref())?;
        Ok(stream
            .zip(message.key.as_deref())
            .and_then(|(stream, key)| self.key_fields(&stream, key).map(|key| (stream, key))))
    }

    /// Reads a message's key, if it is the stream's: an object of its fields, or the value of its only one.
    fn key_fields<'a>(&mut self, stream: &Stream, key: &'a str) -> Option<Fields<'a>> {
        let (schema, payload, fields) = split_schema(key);
        let mut fields = match (fields, &stream.key[..]) {
            (Some(fields), _) => fields,
            (None, [only]) if payload != "null" && serde_json::from_str::<serde::de::IgnoredAny>(payload).is_ok() => {
                Fields(vec![(only.clone().into(), Input::Json(payload))])
            }
            (None, _) => return None,
        };
        self.schema(schema).ok()?.decode_row(&mut fields, stream).ok()?;
        let is_the_key =
            fields.0.len() == stream.key.len() && stream.key.iter().all(|path| fields.at_path(path).is_some());
        is_the_key.then_some(fields)
    }

    fn apply(
        &mut self,
        records: &mut RecordSink<'_>,
        stream: &Stream,
        line: u64,
        raw: &str,
        event: &Envelope<'_>,
    ) -> Result<()> {
        if event.op == "t" {
            return Err(Error::new(
                ErrorKind::Input,
                format!("line {line}: the table of {:?} was truncated", stream.name),
            )
            .advise("A truncate names no rows. Load the events after it with `--mode replace --allow-mass-delete`, then go on."));
        }
        let name = Some(&*stream.name);
        let last_delete = self.last_deletes.remove(&stream.name);
        let RowImages { old, new } = match self.rows(records, stream, event, last_delete.as_ref()) {
            Ok(rows) => rows,
            Err(error) => return records.reject(name, line, raw, error),
        };
        let removal = if new.is_some() { Action::Delete } else { Action::Retract };
        // The new row goes first, so that a bad one stops the run before the old one is removed.
        for (action, fields) in new.into_iter().chain(old.map(|old| (removal, old))) {
            records.send_at(
                Item { stream: name, line, raw, action, fields: &fields, loses_ties: false },
                event.log_position,
            )?;
        }
        if let Some(before) = event.before.filter(|_| event.op == "d") {
            let delete = LastDelete { before: before.into(), position: event.position().map(Into::into) };
            self.last_deletes.insert(stream.name.clone(), delete);
        }
        Ok(())
    }

    fn rows<'a>(
        &mut self,
        records: &mut RecordSink<'_>,
        stream: &Stream,
        event: &Envelope<'a>,
        last_delete: Option<&'a LastDelete>,
    ) -> Result<RowImages<'a>> {
        let schema = self.schema(event.schema)?;
        let decoded = |side: &str, mut row: Fields<'a>| {
            let schema = if event.is_flattened { Some(&*schema) } else { schema.member(side) };
            schema.unwrap_or(&Schema::default()).decode_row(&mut row, stream).map(|()| row).map_err(|cause| {
                Error::new(ErrorKind::Record, cause)
                    .advise("Check that the event has the schema that it was written with.")
            })
        };
        let before = event.before.map(|json| image("before", json)).transpose()?;
        let old = before.as_ref().map(|before| decoded("before", identity(before, stream))).transpose()?;
        if let Some(before) = before.as_ref().filter(|_| event.position().is_some() && event.op == "d") {
            refuse_blank_part(stream, before)?;
        }
        let mut after = match (&*event.op, event.after) {
            ("d", _) if old.is_some() => {
                // Without its key the delete fails, and the message then lists all that `before` has.
                let lacks_key = |row: &Fields<'_>| stream.key.iter().any(|path| row.at_path(path).is_none());
                return Ok(RowImages { old: before.filter(lacks_key).or(old), new: None });
            }
            ("d", _) => {
                return Err(Error::new(ErrorKind::Record, "the delete has no `before`, so its key is unknown")
                    .advise("Give the table a primary key, or REPLICA IDENTITY FULL."));
            }
            ("c" | "r" | "u", Some(after)) => image("after", after)?,
            ("c" | "r" | "u", None) => return Err(unlike("it has no `after`")),
            (op, _) => return Err(unlike(&format!("its `op` is {op:?}"))),
        };
        let name = Some(&*stream.name);
        let new_key = records.key(name, &decoded("after", identity(&after, stream))?);
        let old = old.filter(|old| new_key.is_some() && records.key(name, old).is_some_and(|key| Some(key) != new_key));

        // A row under a new key has no cell to keep, so the value must come from the old row.
        let is_new_row = old.is_some() || event.op == "c";
        let same_change = last_delete.filter(|delete| delete.position.as_deref() == event.position());
        let earlier = before.or_else(|| Fields::parse(&same_change?.before)).filter(|_| is_new_row).unwrap_or_default();
        let mut action = Action::Upsert;
        after.0.retain_mut(|(field, value)| {
            if !logical::is_toast_placeholder(value) {
                return !(event.is_flattened && field == "__deleted");
            }
            if let Some(known) =
                earlier.get(field).filter(|known| known.is_truthy() && !logical::is_toast_placeholder(known))
            {
                *value = known.clone();
                return true;
            }
            if is_new_row && self.warned.insert((stream.name.clone(), field.to_string())) {
                records.warnings().warn(format!(
                    "stream {:?}: a row changed its key and {field:?} is unavailable (TOAST), so the cell stays blank; \
                     REPLICA IDENTITY FULL prevents this",
                    stream.name
                ));
            }
            action = Action::Patch;
            false
        });
        Ok(RowImages { old, new: Some((action, decoded("after", after)?)) })
    }

    fn schema(&mut self, json: Option<&str>) -> Result<Rc<Schema>> {
        let json = json.unwrap_or("{}");
        if let Some(schema) = self.schemas.get(json) {
            return Ok(Rc::clone(schema));
        }
        let schema = Rc::new(serde_json::from_str(json).map_err(|_| unlike("its `schema` is not Kafka Connect's"))?);
        if self.schemas.len() == MAX_SCHEMAS {
            self.schemas.clear();
        }
        self.schemas.insert(json.into(), Rc::clone(&schema));
        Ok(schema)
    }
}

fn lost_delete() -> Error {
    Error::new(ErrorKind::Record, "a tombstone does not say which row it deletes")
        .shareable()
        .advise("Set `delete.tombstone.handling.mode=rewrite`, or print each message's key.")
}

/// By default PostgreSQL sends null or filler for every column of an old row but its primary key's. A null in the key
/// is real only if the row has other values.
fn refuse_blank_part(stream: &Stream, before: &Fields<'_>) -> Result<()> {
    let is_whole = before.0.iter().any(|(name, value)| {
        value.is_truthy() && !name.starts_with("__") && !stream.key.iter().any(|path| path == name)
    });
    let blank = stream.key.iter().find(|path| before.get(path).and_then(Input::json) == Some("null"));
    blank.filter(|_| stream.key.len() > 1 && !is_whole).map_or(Ok(()), |path| {
        Err(Error::new(
            ErrorKind::Record,
            format!("the key field {path:?} is null in a delete's `before`, so its row is unknown"),
        )
        .shareable()
        .advise("Use the table's primary key as the key, or set REPLICA IDENTITY FULL."))
    })
}

/// The key and the version. Other fields of `before` may be filler, and so may a version of zero.
fn identity<'a>(row: &Fields<'a>, stream: &Stream) -> Fields<'a> {
    let leads_to =
        |name: &str, path: &str| path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let identifies = |(name, value): &&(Cow<'a, str>, Input<'a>)| {
        stream.key.iter().any(|path| leads_to(name, path))
            || (stream.version_field().is_some_and(|path| leads_to(name, path)) && value.is_truthy())
    };
    Fields(
        row.0.iter().filter(identifies).filter(|(_, value)| !logical::is_toast_placeholder(value)).cloned().collect(),
    )
}

fn image<'a>(side: &str, json: &'a str) -> Result<Fields<'a>> {
    Fields::parse(json).ok_or_else(|| {
        Error::new(ErrorKind::Record, format!("`{side}` is not an object"))
            .advise("Flatten MongoDB's events with ExtractNewDocumentState.")
    })
}

/// The start of a feed, where a key that stands alone looks like a flattened row with no other fields. It holds what may
/// be keys and their tombstones, until a message shows whether the feed has envelopes.
#[derive(Default)]
struct Opening {
    held: Vec<(u64, String)>,
    /// The last line may be a key, so its value would come next.
    awaits_value: bool,
    is_over: bool,
}

impl Opening {
    /// Returns whether the line is held back. If it is not, all that had to precede it has been applied.
    fn holds(&mut self, reader: &mut FeedReader, records: &mut RecordSink<'_>, line: u64, raw: &str) -> Result<bool> {
        if self.is_over {
            return Ok(false);
        }
        let message = KafkaMessage::split(raw);
        let follows_key = std::mem::take(&mut self.awaits_value);
        match Content::parse(&message.value) {
            Ok(Content::Event(event)) if !event.is_flattened && event.possible_row.is_none() => {
                self.held.clear();
                self.is_over = true;
            }
            Ok(Content::Event(event)) if !follows_key && reader.lone_key(records, &message, &event)?.is_some() => {
                self.awaits_value = true;
                self.held.push((line, raw.into()));
                return Ok(true);
            }
            Ok(Content::Tombstone) if follows_key && message.key.is_none() => {
                self.held.push((line, raw.into()));
                return Ok(true);
            }
            Ok(Content::Notice) => {}
            Ok(Content::Tombstone) | Err(_) if message.key.is_none() && message.topic.is_none() => {}
            _ => self.release(reader, records)?,
        }
        Ok(false)
    }

    /// No envelope came, so what was held are rows.
    fn release(&mut self, reader: &mut FeedReader, records: &mut RecordSink<'_>) -> Result<()> {
        self.is_over = true;
        self.held.drain(..).try_for_each(|(line, raw)| reader.take(records, line, &raw))
    }
}
