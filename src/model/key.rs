//! A key identifies a record, and a version orders its changes. Both come from cells, so they always read back equal.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use compact_str::CompactString;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::cell::{CellKind, Value};
use super::dates::{self, Moment};
use super::decimal::Decimal;

const SEPARATOR: char = '\u{1f}';
const ESCAPE: char = '\u{1e}';

/// A key is the text of its parts, joined by a separator. It is never empty. A `Key<&str>` is borrowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key<Text = Box<str>>(Text);

impl Key {
    /// Returns `None` if every part is blank, since such a row is not a record.
    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Option<Self> {
        let mut key = String::with_capacity(64);
        for (index, part) in parts.into_iter().enumerate() {
            if index > 0 {
                key.push(SEPARATOR);
            }
            match part {
                Value::Blank => {}
                Value::Text(text) if memchr::memchr2(SEPARATOR as u8, ESCAPE as u8, text.as_bytes()).is_some() => {
                    key.push_str(&text.replace(ESCAPE, "\u{1e}e").replace(SEPARATOR, "\u{1e}s"));
                }
                Value::Text(text) => key.push_str(text),
                other => key.push_str(&other.canonical_text()),
            }
        }
        key.bytes().any(|byte| byte != SEPARATOR as u8).then(|| Self(key.as_str().into()))
    }
}

impl<'a> Key<&'a str> {
    pub fn from_stored(text: &'a str) -> Option<Self> {
        (!text.is_empty()).then_some(Self(text))
    }

    pub fn into_stored(self) -> &'a str {
        self.0
    }

    pub fn owned(self) -> Key {
        Key(self.0.into())
    }
}

impl<Text: Deref<Target = str>> Key<Text> {
    pub fn borrowed(&self) -> Key<&str> {
        Key(&self.0)
    }

    pub fn as_stored(&self) -> &str {
        &self.0
    }

    /// The stored text of each part.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.0.split(SEPARATOR)
    }

    /// A short digest that shows whether a row still holds the key that it had, if it had one.
    pub fn mark(key: Option<Self>) -> u32 {
        key.map_or(0, |key| key.digest() as u32)
    }

    /// The digest must not change between releases, since spreadsheets store it.
    pub fn digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.0.as_bytes())
    }
}

impl<Text: Deref<Target = str>> fmt::Display for Key<Text> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: String = self.0.replace(SEPARATOR, " / ").chars().take(100).collect();
        write!(f, "{shown:?}")
    }
}

/// Instants are held as Unix seconds, so they compare with versions that arrive as numbers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// The record has none, in a stream that allows that. It is lower than any other.
    Blank,
    Number(Decimal),
    Text(CompactString),
}

impl Version {
    pub fn from_cell(value: &Value, kind: Option<CellKind>, zone: &TimeZone) -> Option<Self> {
        match value {
            Value::Blank | Value::Formula(_) | Value::Error(_) => None,
            Value::Number(number) => matches!(kind, Some(CellKind::Time | CellKind::Date))
                .then(|| dates::instant(*number, zone).map(Self::from_instant))
                .flatten()
                .or_else(|| Decimal::from_f64(*number).map(Self::Number)),
            Value::Text(_) | Value::Bool(_) => Some(Self::parse(&value.canonical_text(), zone)),
        }
    }

    pub fn parse(text: &str, zone: &TimeZone) -> Self {
        Decimal::parse(text)
            .map(Self::Number)
            .or_else(|| Moment::parse(text)?.instant(zone).map(Self::from_instant))
            .unwrap_or_else(|| Self::Text(text.into()))
    }

    fn from_instant(instant: Timestamp) -> Self {
        Self::Number(Decimal::scaled(instant.as_nanosecond(), -9))
    }

    /// Orders two versions. This is not `Ord`, because a number and a text compare as text, which is not a total order.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            _ => self.to_string().cmp(&other.to_string()),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blank => Ok(()),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::{assert_eq, assert_ne};

    use super::*;

    #[test]
    fn keys_have_one_form() {
        let key = |parts: &[Value]| Key::from_parts(parts);
        assert_eq!(key(&[Value::Number(1042.0)]), key(&[Value::text("1042")]));
        assert_ne!(key(&[Value::Number(7.0)]), key(&[Value::text("007")]));
        assert_ne!(key(&["a\u{1f}b", "c"].map(Value::text)), key(&["a", "b\u{1f}c"].map(Value::text)));
        assert_ne!(key(&[Value::text("a"), Value::Blank]), key(&[Value::Blank, Value::text("a")]));
        assert_eq!(key(&[Value::Blank, Value::Blank]), None);
    }

    #[test]
    fn one_instant_is_one_version_however_it_is_spelled() {
        let of = |value, kind| Version::from_cell(&value, Some(kind), &TimeZone::UTC).unwrap();
        let unix = of(Value::Number(1_700_000_100.0), CellKind::Number);
        assert_eq!(of(Value::text("2023-11-14 22:15:00Z"), CellKind::Text), unix);
        assert_eq!(of(Value::text("2023-11-15T00:15:00+02:00"), CellKind::Text), unix);
        assert_eq!(of(Value::Number(1_700_000_100.0 / 86400.0 + 25569.0), CellKind::Time), unix);
        assert_eq!(
            of(Value::text("10"), CellKind::Text).compare(&of(Value::text("9"), CellKind::Text)),
            Ordering::Greater
        );
    }
}
