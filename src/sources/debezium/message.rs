//! A Kafka message as the usual consumers print it: its value alone, its key and value on a line, or a JSON object of both.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::envelope::{has, has_only};
use crate::convert::Fields;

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
