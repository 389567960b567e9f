//! The Stripe sync engine's messages. Checkpoints wait for their flush; every other line is echoed as it is read.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::BufRead;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;

use super::catalog::CatalogStream;
use crate::convert::{Action, Fields, Incoming, Input, RecordConverter};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::json_scan::{self, ObjectScanner};
use crate::model::stream::Stream;
use crate::sources::lines::{self, Line, Lines};
use crate::sources::records::refuse_change_type;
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
        let Some(name) = lines::salvage_stream(line) else { return (None, error) };
        let key = self.streams.get_mut(name).and_then(|(converter, _)| {
            let object = lines::salvage_object(line)?;
            let data = Fields::parse(Fields::parse(&object)?.at_path("record.data")?.json()?)?;
            converter.key(&data)
        });
        (self.stream(name), error.at_record(name, key))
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

#[derive(Debug, Deserialize)]
#[serde(expecting = "a JSON object with a `type`")]
struct EngineMessage<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<EngineRecord<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a record with `stream` and `data`")]
struct EngineRecord<'a> {
    #[serde(borrow)]
    pub stream: Cow<'a, str>,
    #[serde(borrow)]
    pub data: Fields<'a>,
    #[serde(rename = "recordDeleted")]
    pub deleted: Option<bool>,
}

enum Parsed<'a> {
    Record(EngineRecord<'a>),
    Checkpoint,
    Other,
}

fn parse(line: &str) -> Result<Parsed<'_>> {
    let EngineMessage { kind, record } = json_scan::parse(line, scan_message).map_err(|cause| malformed(&cause))?;
    match (&*kind, record) {
        ("source_state", _) => Ok(Parsed::Checkpoint),
        ("record", Some(record)) => Ok(Parsed::Record(record)),
        ("record", None) => Err(Error::new(ErrorKind::Record, "a message of type `record` has no `record`")),
        // Echoed, it would pass for a record that was stored, or for a checkpoint that was earned.
        _ if ["record", "source_state"].iter().any(|ours| kind.eq_ignore_ascii_case(ours)) => {
            Err(Error::new(ErrorKind::Input, format!("the sync engine has no message of type {kind:?}"))
                .advise(format!("Write {:?}. Types are in lower case.", kind.to_ascii_lowercase())))
        }
        _ => Ok(Parsed::Other),
    }
}

fn malformed(cause: &serde_json::Error) -> Error {
    let text = cause.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    Error::new(ErrorKind::Input, format!("not a message of the sync engine: {problem}, at column {}", cause.column()))
        .advise(r#"Each line must be one JSON object, such as {"type":"record","record":{"stream":…,"data":{…}}}."#)
}

fn scan_message<'a>(json: &mut ObjectScanner<'a>) -> Option<EngineMessage<'a>> {
    let mut kind = None;
    let mut record = None;
    json.object(|name, json| match name {
        "type" => set_once(&mut kind, json.text()?),
        "record" => set_once(&mut record, scan_record(json)?),
        _ => json.value().map(drop),
    })?;
    Some(EngineMessage { kind: kind?.into(), record })
}

fn scan_record<'a>(json: &mut ObjectScanner<'a>) -> Option<EngineRecord<'a>> {
    let mut stream = None;
    let mut data = None;
    let mut deleted = None;
    json.object(|name, json| match name {
        "stream" => set_once(&mut stream, json.text()?),
        "data" => set_once(&mut data, Fields::scan(json)?),
        "recordDeleted" => set_once(&mut deleted, json.value()?.parse().ok()?),
        _ => json.value().map(drop),
    })?;
    Some(EngineRecord { stream: stream?.into(), data: data?, deleted })
}

fn set_once<T>(member: &mut Option<T>, value: T) -> Option<()> {
    member.replace(value).is_none().then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::fuzz;
    use crate::sources::protocol::NoSettings;
    use crate::sources::protocol::catalog::Catalog;
    use pretty_assertions::assert_eq;

    const CATALOG: &str = r#"{"streams": [{"stream": {"name": "log"}}, {"stream": {
    "name": "s", "primary_key": [["id"], ["owner", "id"]], "newer_than_field": "at", "soft_delete_field": "owner.gone",
    "json_schema": {"properties": {"at": {"format": "unix-time"}, "day": {"format": "date"}}}}}]}"#;

    const SEEDS: [&str; 4] = [
        r#"{"type":"record","record":{"stream":"s","data":{"id":"a\u00e9","owner":{"id":7,"gone":0},"at":1767225600,"day":"2026-01-02","n":-1.5e3}}}"#,
        r#"{"type":"record","record":{"stream":"s","data":{"id":1,"owner":{"id":"x"},"at":"2026-01-02T03:04:05Z"},"recordDeleted":true}}"#,
        r#"{"type":"record","record":{"stream":"log","data":{"id":"cus_1","object":"customer","created":1,"list":[{"a": null}],"deleted":false}}}"#,
        "{\"type\":\"source_state\",\"source_state\":{\"state_type\":\"global\",\"data\":{}}}\r\n{\"type\":\"log\",\"log\":{}}\n",
    ];

    #[test]
    fn fuzz_engine() {
        let catalog =
            Catalog::from_json(CATALOG.parse().unwrap()).unwrap().streams(&NoSettings, &Warnings::default()).unwrap();
        fuzz::run(&SEEDS, move |input| {
            let (mut engine, mut lines) = (Converters::new(catalog.clone(), &Warnings::default()), Lines::new(input));
            while let Some(Line { text, fault, .. }) = lines.next_line().unwrap() {
                match fault.map_or_else(|| parse(&text), Err) {
                    Ok(Parsed::Record(record)) => {
                        if let Event::Change { stream, change } = engine.event(&"line", &text, &record) {
                            assert_eq!(change.key.is_none(), stream.key.is_empty());
                        }
                    }
                    Ok(Parsed::Checkpoint | Parsed::Other) => {}
                    Err(error) => assert!(engine.attribute(&text, error.clone()).1.message.ends_with(&error.message)),
                }
            }
        });
    }

    #[test]
    fn a_scanned_message_is_what_serde_json_gives() {
        let usual = [
            r#"{"type":"record","record":{"stream":"s","data":{"id":"a\u00e9","id":[1],"n":-1.5},"emitted_at":"x"}}"#,
            r#"{ "record": {"recordDeleted": true, "data": {}, "stream": ""}, "other": {"type": 1}, "type": "record" }"#,
            r#"{"type":"record","record":{"stream":"s","data":{},"recordDeleted":false}}"#,
            r#"{"type":"source_state","source_state":{"data":null}}"#,
        ];
        for line in usual {
            let expected = serde_json::from_str::<EngineMessage<'_>>(line).unwrap();
            assert_eq!(format!("{:?}", json_scan::scan_all(line, scan_message).unwrap()), format!("{expected:?}"));
        }
    }

    #[test]
    fn an_unusual_message_is_left_to_serde_json() {
        let outcome = |record: &str| {
            let line = format!(r#"{{"type":"record","record":{record}}}"#);
            assert!(json_scan::scan_all(&line, scan_message).is_none(), "{line}");
            match parse(&line) {
                Ok(Parsed::Record(EngineRecord { stream, data, deleted })) => {
                    format!("{stream} {} {deleted:?}", data.0[0].0)
                }
                Ok(Parsed::Checkpoint | Parsed::Other) => "no record".into(),
                Err(error) => error.message,
            }
        };
        for (record, expected) in [
            (r#"{"stream":"\u00e9","data":{"a":1}}"#, "é a None"),
            (r#"{"stream":"s","data":{"\u00e9":1}}"#, "s é None"),
            (r#"{"stream":"s","data":{"a":1},"record\u0044eleted":true}"#, "s a Some(true)"),
            (r#"{"stream":"s","data":{"a":1},"recordDeleted":null}"#, "s a None"),
            (r#"{"stream":"s","data":{"a":1},"recordDeleted":"true"}"#, "expected a boolean"),
            (r#"{"stream":"s","data":{"a":1},"data":{"b":1}}"#, "duplicate field `data`"),
            (r#"{"stream":"s","data":{"a":1}},"type":"log""#, "duplicate field `type`"),
            (r#"{"stream":"s"}"#, "missing field `data`"),
            (r#"{"stream":"s","data":{"a":1}}} {"#, "trailing characters"),
            ("null", "has no `record`"),
        ] {
            assert!(outcome(record).contains(expected), "{record}: {}", outcome(record));
        }
    }
}
