//! Parses one line of Airbyte's protocol as far as its type needs, and adds the record count to a state that goes back.
//! Unknown fields are ignored, and any optional field may be null.

use std::borrow::Cow;
use std::fmt;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::sources::protocol::in_line;

pub enum Message<'a> {
    Record(AirbyteRecord<'a>),
    State(AirbyteState<'a>),
    Status(StatusTrace<'a>),
    /// The source reports an error.
    Failure,
    Other,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object with a `type`")]
struct RawMessage<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    record: Option<AirbyteRecord<'a>>,
    state: Option<AirbyteState<'a>>,
    trace: Option<Trace<'a>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a record with `stream` and `data`")]
pub struct AirbyteRecord<'a> {
    #[serde(borrow)]
    stream: Cow<'a, str>,
    namespace: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub data: Fields<'a>,
}

/// A stream is known by its namespace and its name.
#[derive(Clone, Debug, Deserialize)]
pub struct Descriptor<'a> {
    pub name: Cow<'a, str>,
    pub namespace: Option<Cow<'a, str>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a state, which is an object")]
pub struct AirbyteState<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    stream: Option<PerStreamState<'a>>,
    global: Option<GlobalState<'a>>,
    /// PyAirbyte's spelling of `global`.
    global_: Option<GlobalState<'a>>,
}

#[derive(Deserialize)]
struct PerStreamState<'a> {
    stream_descriptor: Descriptor<'a>,
}

#[derive(Deserialize)]
struct GlobalState<'a> {
    stream_states: Option<Vec<PerStreamState<'a>>>,
}

#[derive(Deserialize)]
struct Trace<'a> {
    error: Option<IgnoredAny>,
    stream_status: Option<StatusTrace<'a>>,
}

#[derive(Deserialize)]
pub struct StatusTrace<'a> {
    pub stream_descriptor: Descriptor<'a>,
    pub status: String,
}

impl AirbyteRecord<'_> {
    pub fn descriptor(&self) -> Descriptor<'_> {
        Descriptor { name: Cow::Borrowed(&self.stream), namespace: self.namespace.as_deref().map(Cow::Borrowed) }
    }
}

impl Descriptor<'_> {
    /// An empty namespace is none.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    }
}

impl fmt::Display for Descriptor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace().iter().try_for_each(|namespace| write!(f, "{namespace}."))?;
        f.write_str(&self.name)
    }
}

impl<'a> AirbyteState<'a> {
    /// The one stream that the state covers. A global or a legacy state covers them all.
    pub fn only_stream(&self) -> Option<&Descriptor<'a>> {
        self.stream.as_ref().filter(|_| self.kind.as_deref() == Some("STREAM")).map(|state| &state.stream_descriptor)
    }

    /// The streams that it names.
    pub fn streams(&self) -> impl Iterator<Item = &Descriptor<'a>> {
        let global = self.global.iter().chain(&self.global_).flat_map(|global| global.stream_states.iter().flatten());
        self.only_stream().into_iter().chain(global.map(|state| &state.stream_descriptor))
    }
}

pub fn parse(line: &str) -> Result<Message<'_>> {
    let RawMessage { kind, record, state, trace } = serde_json::from_str(line).map_err(|cause| malformed(&cause))?;
    let lacks = |part: &str| {
        Error::new(ErrorKind::Input, format!("a {kind} message needs `{part}`")).advise("Mend the source that sent it.")
    };
    match &*kind {
        "RECORD" => record.map(Message::Record).ok_or_else(|| lacks("record")),
        "STATE" => match state {
            Some(AirbyteState { kind: Some(kind), stream: None, .. }) if kind == "STREAM" => Err(lacks("state.stream")),
            state => state.map(Message::State).ok_or_else(|| lacks("state")),
        },
        "TRACE" => Ok(match trace {
            Some(Trace { stream_status: Some(status), .. }) => Message::Status(status),
            Some(Trace { error: Some(_), .. }) => Message::Failure,
            _ => Message::Other,
        }),
        // If it were ignored, the next state would pass over its data.
        _ if record.is_some() || state.is_some() => Err(Error::new(
            ErrorKind::Input,
            format!("a message of the unknown type {kind:?} carries a record or a state"),
        )
        .advise("Airbyte's types are in upper case, such as RECORD and STATE.")),
        _ => Ok(Message::Other),
    }
}

fn malformed(cause: &serde_json::Error) -> Error {
    Error::new(ErrorKind::Input, format!("not an Airbyte message: {}", in_line(cause)))
        .advise(r#"Each line must be one JSON object, such as {"type":"RECORD","record":{"stream":…,"data":{…}}}."#)
}

/// The records since the last state.
#[derive(Clone, Copy, Default)]
pub struct RecordCount {
    pub stored: u64,
    pub rejected: u64,
}

/// The members stay unparsed, so that unknown ones and long numbers go back as they came.
type Members<'a> = IndexMap<String, &'a RawValue>;

/// `line` is a STATE message.
pub fn with_count(line: &str, count: RecordCount) -> serde_json::Result<String> {
    // The protocol's counts are doubles, and some of its parsers insist on the decimal point.
    let mut stats = json!({"recordCount": count.stored as f64});
    if count.rejected > 0 {
        stats["rejectedRecordCount"] = json!(count.rejected as f64);
    }
    let stats = to_raw_value(&stats)?;
    let mut message: Members<'_> = serde_json::from_str(line)?;
    let mut state: Members<'_> = serde_json::from_str(message.get("state").map_or("", |state| state.get()))?;
    state.insert("destinationStats".into(), &stats);
    let state = to_raw_value(&state)?;
    message.insert("state".into(), &state);
    // JSON takes a carriage return for a space, but some readers end a line at it.
    Ok(serde_json::to_string(&message)?.replace('\r', " "))
}
