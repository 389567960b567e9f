//! How a cell is spelt as JSON: in an export, a dry run and a changelog.

use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::cell::{CellKind, Value};
use super::dates::{self, Moment};
use super::decimal::as_integer;

/// How a number is shown, if that is as a date or a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    Date,
    DateTime,
    TimeOfDay,
}

/// A cell as JSON.
#[derive(Clone, Debug, PartialEq)]
pub enum Spelt {
    Null,
    /// The text is JSON already, so a long number keeps every digit.
    Raw(String),
    Text(String),
}

impl Spelt {
    pub fn json(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Raw(json) => json.clone(),
            Self::Text(text) => Json::from(text.as_str()).to_string(),
        }
    }
}

/// Spells a cell of a column of ours, whose values are of this kind.
pub fn of_field(kind: Option<CellKind>, value: &Value, zone: &TimeZone) -> Spelt {
    match (kind, value) {
        (Some(CellKind::Time), Value::Number(_)) => of_cell(value, Some(Temporal::DateTime), zone),
        (Some(CellKind::Date), Value::Number(_)) => of_cell(value, Some(Temporal::Date), zone),
        // A time or a number that a typed cell would not give back is held as text.
        (Some(CellKind::Time), Value::Text(text)) => {
            let instant = Moment::parse(text).and_then(|moment| moment.instant(zone));
            Spelt::Text(instant.map_or_else(|| text.to_string(), |instant| instant.to_string()))
        }
        (Some(CellKind::Number | CellKind::Money), Value::Text(text)) if is_json_number(text) => {
            Spelt::Raw(text.to_string())
        }
        _ => of_cell(value, None, zone),
    }
}

/// Spells a cell whose number, if it has one, is shown as `temporal`.
pub fn of_cell(value: &Value, temporal: Option<Temporal>, zone: &TimeZone) -> Spelt {
    match value {
        Value::Blank => Spelt::Null,
        Value::Bool(flag) => Spelt::Raw(flag.to_string()),
        Value::Number(number) => match temporal.and_then(|temporal| as_time(*number, temporal, zone)) {
            Some(time) => Spelt::Text(time),
            None => Spelt::Raw(as_integer(*number).map_or_else(|| Json::from(*number), Json::from).to_string()),
        },
        other => Spelt::Text(other.canonical_text().into()),
    }
}

fn as_time(serial: f64, temporal: Temporal, zone: &TimeZone) -> Option<String> {
    let wall = dates::wall_clock(serial).filter(|wall| wall.year() >= 0)?;
    match temporal {
        Temporal::Date => Some(wall.date().to_string()),
        Temporal::DateTime => Some(dates::instant(serial, zone)?.to_string()),
        // A length of time has this format too, and one of a day or more stays a number of days.
        Temporal::TimeOfDay => (0.0..1.0).contains(&serial).then(|| wall.time().to_string()),
    }
}

fn is_json_number(text: &str) -> bool {
    text.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && serde_json::from_str::<&RawValue>(text).is_ok_and(|json| json.get() == text)
}

impl Serialize for Spelt {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_none(),
            Self::Raw(json) => {
                serde_json::from_str::<&RawValue>(json).map_err(serde::ser::Error::custom)?.serialize(serializer)
            }
            Self::Text(text) => serializer.serialize_str(text),
        }
    }
}
