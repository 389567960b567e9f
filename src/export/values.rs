//! How a cell is spelled in an export.

use jiff::tz::TimeZone;
use serde_json::Value as Json;

use super::{Field, Temporal, UserCell};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::decimal::as_integer;

#[derive(Debug, PartialEq)]
pub enum Exported {
    Null,
    /// It is JSON already, so a long number keeps every digit.
    Raw(String),
    Text(String),
}

impl Exported {
    pub fn json(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Raw(json) => json.clone(),
            Self::Text(text) => Json::from(text.as_str()).to_string(),
        }
    }

    pub fn csv(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::Raw(json) => json.clone(),
            Self::Text(text) => csv_text(text),
        }
    }
}

/// Text that a spreadsheet would take for a formula gets a leading apostrophe.
pub fn csv_text(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    // Where the comma is the decimal mark, a spreadsheet splits at semicolons. PostgreSQL ends its input at `\.`.
    if text.contains([',', ';', '\t', '"', '\r', '\n']) || text == "\\." {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

pub fn of_field(field: &Field, value: &Value, zone: &TimeZone) -> Exported {
    match (field.kind, value) {
        (Some(CellKind::Time), Value::Number(_)) => of_cell(value, Some(Temporal::DateTime), zone),
        (Some(CellKind::Date), Value::Number(_)) => of_cell(value, Some(Temporal::Date), zone),
        // A time or a number that a typed cell would not give back is held as text.
        (Some(CellKind::Time), Value::Text(text)) => {
            let instant = Moment::parse(text).and_then(|moment| moment.instant(zone));
            Exported::Text(instant.map_or_else(|| text.to_string(), |instant| instant.to_string()))
        }
        (Some(CellKind::Number | CellKind::Money), Value::Text(text)) if is_json_number(text) => {
            Exported::Raw(text.to_string())
        }
        _ => of_cell(value, None, zone),
    }
}

pub fn of_user_cell(cell: &UserCell<'_>, zone: &TimeZone) -> Exported {
    of_cell(cell.value, cell.temporal, zone)
}

fn of_cell(value: &Value, temporal: Option<Temporal>, zone: &TimeZone) -> Exported {
    match value {
        Value::Blank => Exported::Null,
        Value::Bool(flag) => Exported::Raw(flag.to_string()),
        Value::Number(number) => match temporal.and_then(|temporal| as_time(*number, temporal, zone)) {
            Some(time) => Exported::Text(time),
            None => Exported::Raw(as_integer(*number).map_or_else(|| Json::from(*number), Json::from).to_string()),
        },
        other => Exported::Text(other.canonical_text().into()),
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
        && serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok_and(|json| json.get() == text)
}
