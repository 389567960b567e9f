//! Takes a Kafka message apart: its key and value as the usual consumers print them, what kind of value it has, and
//! which stream it belongs to.
//!
//! A value is a change event, a flattened row, a tombstone or a notice. The set of its fields tells which, since a row
//! may have a column of any one name and value.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::de::IgnoredAny;

use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::model::change::LogPosition;
use crate::model::stream::Stream;
use crate::sources::records::RecordSink;

/// `kcat -J` and `rpk topic consume` print objects with only these members.
const WRAPPER: &str =
    "topic partition offset tstype ts timestamp broker headers key payload value key_schema_id value_schema_id";

pub struct KafkaMessage<'a> {
    pub topic: Option<Cow<'a, str>>,
    pub key: Option<Cow<'a, str>>,
    /// For a tombstone this is `null`, or empty if the line ends with its separator.
    pub value: Cow<'a, str>,
}

impl<'a> KafkaMessage<'a> {
    pub fn split(line: &'a str) -> Self {
        let (key, value) = key_and_value(line).map_or((None, line), |(key, value)| (Some(key.trim()), value));
        let value = match value.trim() {
            "NULL" => "null",
            value => value,
        };
        Self::unwrapped(value).unwrap_or(Self { topic: None, key: key.map(Into::into), value: value.into() })
    }

    fn unwrapped(json: &'a str) -> Option<Self> {
        let fields = Some(json).filter(|json| json.contains("\"topic\"")).and_then(Fields::parse)?;
        let text = |name| fields.get(name).and_then(|part| part.as_str().or_else(|| Some(part.json()?.into())));
        (has(&fields, "topic") && has(&fields, "offset") && has_only(&fields, WRAPPER)).then(|| Self {
            topic: text("topic"),
            key: text("key"),
            value: text("payload").or(text("value")).filter(|value| !value.is_empty()).unwrap_or("null".into()),
        })
    }
}

fn key_and_value(line: &str) -> Option<(&str, &str)> {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    if line.contains('\n') {
        return None;
    }
    // A timestamp, a partition, an offset and headers may come first, each with its tab.
    if let Some((head, value)) = line.rsplit_once('\t').filter(|(_, value)| value.trim().is_empty() || !is_json(line)) {
        return Some((head.rsplit('\t').next().unwrap_or(head), value));
    }
    // kcat prints nothing for a null key or value.
    if let Some(value) = line.strip_prefix(':') {
        return Some(("null", value));
    }
    // Any other separator shows only after a key that is JSON.
    let mut values = serde_json::Deserializer::from_str(line).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (key, rest) = line.split_at(values.byte_offset());
    let value = rest.trim_start_matches([' ', ':', '|', '-', ',', ';', '=', '>']);
    (!value.trim().is_empty() || matches!(rest.trim(), ":" | "|")).then_some((key, value))
}

const EVENT: &str = "before after source op ts_ms ts_us ts_ns transaction message";
const HEARTBEAT: &str = "ts_ms ts_us ts_ns serverName";
const TRANSACTION: &str = "status id event_count data_collections ts_ms ts_us ts_ns";
/// The parts of `source` that name a table, of which MongoDB's is a collection.
const ORIGIN: [&str; 4] = ["db", "schema", "table", "collection"];

pub enum Content<'a> {
    Event(Envelope<'a>),
    Tombstone,
    /// A heartbeat, a transaction marker, a schema change or a logical message changes no row.
    Notice,
}

pub struct Envelope<'a> {
    pub schema: Option<&'a str>,
    pub is_flattened: bool,
    /// A delete in this feed has an event of its own, as envelopes and rows with `__deleted` do.
    pub marks_deletes: bool,
    pub op: Cow<'a, str>,
    pub before: Option<&'a str>,
    pub after: Option<&'a str>,
    source: Fields<'a>,
    pub log_position: Option<LogPosition>,
    /// The whole payload, if it has fields that no envelope has and names no connector, so that it may be a row.
    pub possible_row: Option<&'a str>,
}

/// Returns a key's or a value's schema, if it has one, its payload, and the payload's fields if it is an object.
pub fn split_schema(json: &str) -> (Option<&str>, &str, Option<Fields<'_>>) {
    match Fields::parse(json) {
        Some(outer) if has_only(&outer, "schema payload") && has(&outer, "payload") => {
            let payload = present(&outer, "payload").unwrap_or("null");
            (present(&outer, "schema"), payload, Fields::parse(payload))
        }
        fields => (None, json, fields),
    }
}

impl<'a> Content<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        let (schema, payload, fields) = split_schema(json);
        let fields = match fields {
            Some(fields) => fields,
            None if payload == "null" => return Ok(Self::Tombstone),
            None => return Err(unlike("it is not a whole JSON object")),
        };
        let source = present(&fields, "source").and_then(Fields::parse);
        let (before, after) = (present(&fields, "before"), present(&fields, "after"));
        // Other producers add fields of their own, so objects in the envelope's places count too.
        let has_origin = source
            .as_ref()
            .is_some_and(|source| has(source, "connector") || ORIGIN.iter().any(|part| has(source, part)));
        let has_image = [before, after].iter().flatten().any(|image| image.starts_with('{'));
        let is_marked_flat = ["__deleted", "__op", "__table", "__collection"].iter().any(|name| has(&fields, name));
        let is_certain = has_only(&fields, EVENT) || source.as_ref().is_some_and(|source| has(source, "connector"));
        let is_envelope = !is_marked_flat && (has_only(&fields, EVENT) || has_origin || has_image);
        Ok(match text(&fields, "op").filter(|_| is_envelope) {
            Some(op) if op == "m" && (has(&fields, "message") && source.is_some() || has_only(&fields, EVENT)) => {
                Self::Notice
            }
            Some(op) if op == "m" => Self::Event(Envelope::flattened(schema, payload, &fields)),
            Some(op) => Self::Event(Envelope {
                schema,
                is_flattened: false,
                marks_deletes: true,
                op,
                before,
                after,
                log_position: source.as_ref().and_then(|source| log_position(|part| present(source, part))),
                source: source.unwrap_or_default(),
                possible_row: (!is_certain).then_some(payload),
            }),
            None if is_envelope && source.is_some() && (has(&fields, "before") || has(&fields, "after")) => {
                return Err(unlike("it has no `op`"));
            }
            None if is_notice(&fields, source.is_some()) => Self::Notice,
            None => Self::Event(Envelope::flattened(schema, payload, &fields)),
        })
    }
}

impl<'a> Envelope<'a> {
    fn flattened(schema: Option<&'a str>, row: &'a str, fields: &Fields<'a>) -> Self {
        let op = match (present(fields, "__deleted"), text(fields, "__op")) {
            (Some("true" | "\"true\""), _) => "d".into(),
            (_, op) => op.unwrap_or("u".into()),
        };
        let added = |part: &'static str| {
            let value = fields.get(&format!("__{part}")).or_else(|| fields.get(&format!("__source_{part}")))?;
            Some((part.into(), value.clone()))
        };
        let source = Fields(ORIGIN.into_iter().filter_map(added).collect());
        let (before, after) = if op == "d" { (Some(row), None) } else { (None, Some(row)) };
        // `__ts_ms` is when the connector saw the change, and not when the source made it.
        let short_name = |part: &str| present(fields, &format!("__{part}")).filter(|_| part != "ts_ms");
        let log_position =
            log_position(|part| present(fields, &format!("__source_{part}")).or_else(|| short_name(part)));
        Self {
            schema,
            is_flattened: true,
            marks_deletes: op == "d" || has(fields, "__deleted"),
            op,
            before,
            after,
            source,
            log_position,
            possible_row: None,
        }
    }

    /// Decides what a possible row is. A row has the stream's key among its own fields, and an envelope has it inside.
    pub fn settle(self, key: &[String]) -> Result<Self> {
        let has_key = |fields: &Fields<'_>| !key.is_empty() && key.iter().all(|path| fields.at_path(path).is_some());
        match self.possible_row.and_then(|row| Some((row, Fields::parse(row).filter(has_key)?))) {
            None => Ok(self),
            Some((row, fields)) if self.full_table().is_none() => Ok(Self::flattened(self.schema, row, &fields)),
            Some(_) => Err(Error::new(
                ErrorKind::Record,
                "this could be an event or a flattened row, since it has the key beside `op` and `source`",
            )
            .advise("Mark flattened rows with `add.fields=op`, or keep `source.connector` in events.")),
        }
    }

    pub fn table(&self) -> Option<Cow<'a, str>> {
        text(&self.source, "table").or_else(|| text(&self.source, "collection"))
    }

    /// Returns the table's name with those of its database and schema.
    pub fn full_table(&self) -> Option<String> {
        let parts = || ORIGIN.iter().filter_map(|part| text(&self.source, part)).collect::<Vec<_>>().join(".");
        self.table().map(|_| parts())
    }

    /// Where it is in PostgreSQL's log.
    pub fn position(&self) -> Option<&'a str> {
        present(&self.source, "lsn")
    }

    /// Whether it is a row of the snapshot that a connector starts with. Old releases mark those only in `source`.
    pub fn is_snapshot(&self) -> bool {
        match present(&self.source, "snapshot").map(|mark| mark.trim_matches('"')) {
            // An incremental snapshot comes in chunks, and may be of some rows only.
            Some("incremental") => false,
            mark => self.op == "r" || matches!(mark, Some("true" | "first")),
        }
    }
}

/// Reads PostgreSQL's `lsn`, or MySQL's `file`, `pos` and `row`. `source` gives the JSON of one of the source's fields.
fn log_position<'a>(source: impl Fn(&str) -> Option<&'a str>) -> Option<LogPosition> {
    let number = |json: &str| json.trim_matches('"').parse::<u64>().ok().map(u128::from);
    let in_binlog = || {
        let file = number(source("file")?.rsplit('.').next()?)? as u32;
        let row = source("row").and_then(number).unwrap_or(0) as u32;
        Some(u128::from(file) << 96 | number(source("pos")?)? << 32 | u128::from(row))
    };
    let offset = source("lsn").and_then(number).or_else(in_binlog)?;
    // A snapshot's time may be zero.
    Some(LogPosition { offset, time: source("ts_ms").and_then(|json| json.parse().ok()).filter(|&time| time > 0) })
}

fn is_notice(fields: &Fields<'_>, has_source: bool) -> bool {
    let is_marker = has_only(fields, TRANSACTION)
        && ["status", "event_count", "data_collections"].iter().all(|name| has(fields, name));
    let is_schema_change =
        has_source && has(fields, "databaseName") && (has(fields, "ddl") || has(fields, "tableChanges"));
    is_marker || is_schema_change || has_only(fields, HEARTBEAT)
}

pub fn has(fields: &Fields<'_>, name: &str) -> bool {
    fields.get(name).is_some()
}

/// Spaces separate the `names`.
fn has_only(fields: &Fields<'_>, names: &str) -> bool {
    !fields.0.is_empty() && fields.0.iter().all(|(name, _)| names.split(' ').any(|known| known == name))
}

fn present<'a>(fields: &Fields<'a>, name: &str) -> Option<&'a str> {
    fields.get(name)?.json().filter(|json| *json != "null")
}

fn text<'a>(fields: &Fields<'a>, name: &str) -> Option<Cow<'a, str>> {
    fields.get(name)?.as_str()
}

pub fn unlike(why: &str) -> Error {
    Error::new(ErrorKind::Record, format!("not a Debezium event: {why}")).advise(
        "Send each message as Kafka Connect's JSON converter writes it: its value alone, or after its key and a tab.",
    )
}

#[derive(Default)]
pub struct Routes {
    /// Each stream has its table's full name, once an event has given it.
    tables: HashMap<String, Option<String>>,
    /// Each topic has the stream of its events, or `None` if they went to several. Unnamed topics count as one.
    topics: HashMap<String, Option<Arc<Stream>>>,
}

impl Routes {
    /// Whether no event has come yet.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// A flattened row may name no table. Then its topic does, as `server.schema.table`.
    pub fn of_event(
        &mut self,
        records: &mut RecordSink<'_>,
        line: u64,
        topic: Option<&str>,
        event: &Envelope<'_>,
    ) -> Result<Arc<Stream>> {
        let table = event.table().or_else(|| Some(topic?.rsplit('.').next()?.into()));
        let stream = records.stream(table.as_deref().filter(|_| records.chosen().is_none()))?;
        if !self.tables.contains_key(&stream.name) && !event.is_snapshot() {
            records.mark_as_feed(&stream.name);
        }
        let first = self.tables.entry_ref(&stream.name).or_default();
        if let Some(table) = event.full_table().or(topic.map(Into::into)) {
            let first = first.get_or_insert_with(|| table.clone());
            if *first != table {
                let problem = format!(
                    "line {line}: the tables {first:?} and {table:?} would both go to the tab {:?}",
                    stream.tab
                );
                return Err(Error::new(ErrorKind::Input, problem)
                    .advise("Leave out `--stream` to give each table name a tab, or send one table a run."));
            }
        }
        let only = self.topics.entry_ref(topic.unwrap_or_default()).or_insert_with(|| Some(stream.clone()));
        only.take_if(|only| only.name != stream.name);
        Ok(stream)
    }

    /// A tombstone names no table, so its stream is known only if there can be no other.
    pub fn of_tombstone(&self, records: &mut RecordSink<'_>, topic: Option<&str>) -> Result<Option<Arc<Stream>>> {
        match self.topics.get(topic.unwrap_or_default()) {
            Some(only) => Ok(only.clone()),
            None if records.chosen().is_none() => Ok(None),
            None => {
                let stream = records.stream(None)?;
                let is_own_topic = topic.is_none_or(|topic| topic.rsplit('.').next() == Some(&stream.name));
                Ok(is_own_topic.then_some(stream))
            }
        }
    }
}
