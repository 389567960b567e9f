//! One line from the sync engine, parsed as far as its kind needs.

use std::borrow::Cow;

use serde::Deserialize;

use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::model::json_scan::{self, ObjectScanner};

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
pub struct EngineRecord<'a> {
    #[serde(borrow)]
    pub stream: Cow<'a, str>,
    #[serde(borrow)]
    pub data: Fields<'a>,
    #[serde(rename = "recordDeleted")]
    pub deleted: Option<bool>,
}

pub enum Parsed<'a> {
    Record(EngineRecord<'a>),
    Checkpoint,
    Other,
}

pub fn parse(line: &str) -> Result<Parsed<'_>> {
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
    use pretty_assertions::assert_eq;

    use super::*;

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
