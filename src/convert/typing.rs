//! Turns one field's value into a cell. A value that a typed cell would not give back becomes text, unless the user's
//! `types` asks for a number.

use std::sync::Once;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::fields::{self, Input};
use crate::error::Warnings;
use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::decimal::number_cell;
use crate::model::notation::{DateOrder, Figure, is_placeholder};
use crate::model::stream::FieldType;

/// A cell holds at most this many UTF-16 units.
pub const MAX_UNITS: usize = 50_000;
const CUT_MARK: &str = "… [truncated]";

pub struct Typing<'a> {
    pub declared: Option<FieldType>,
    /// The user declared the type, and not a schema, so a value must have it.
    pub is_binding: bool,
    pub zone: &'a TimeZone,
    /// The field is a key or a version, which must read back to the last digit.
    pub exact: bool,
    pub warnings: &'a Warnings,
}

impl Typing<'_> {
    /// An error gives only the cause, and the caller adds the field's name.
    pub fn cell(&self, input: &Input<'_>) -> Result<(CellKind, Value), String> {
        let value = match input {
            Input::Time(moment) => return Ok(self.time(*moment)),
            Input::Cell(value) => value.clone(),
            Input::Misfit(kind, text) => return Ok((*kind, text.clone())),
            Input::Json(json) => match json.as_bytes().first() {
                None | Some(b'n') => Value::Blank,
                Some(b'"') => match input.as_str() {
                    Some(text) => Value::text(text),
                    None if self.exact => return Err("it has half of a UTF-16 surrogate pair".into()),
                    None => Value::text(fields::decode_lossy(json)),
                },
                Some(b'{' | b'[') => Value::text(fields::compact(json)),
                Some(_) if self.declared == Some(FieldType::Text) => Value::text(*json),
                Some(&first @ (b't' | b'f')) => Value::Bool(first == b't'),
                Some(_) => match number_cell(json) {
                    Some(number @ Value::Number(_)) => number,
                    _ if self.is_binding && !self.exact => Value::text(*json),
                    _ => return Ok((CellKind::Number, Value::text(*json))),
                },
            },
        };
        let unlike = |wanted: &str| format!("{:?} is not {wanted}, as `types` says it is", value.canonical_text());
        let value = match (self.declared, &value) {
            (Some(FieldType::Date), Value::Number(_) | Value::Text(_)) => return self.date(CellKind::Date, value),
            // A key or a version must compare with those in the tab, so its numbers are always seconds.
            (Some(FieldType::Time), Value::Number(_) | Value::Text(_)) if self.is_binding && !self.exact => {
                return self.date(CellKind::Time, value);
            }
            (Some(FieldType::Time), Value::Number(seconds)) => match dates::from_unix(*seconds) {
                Some(instant) if !self.exact || instant.as_microsecond() as f64 / 1e6 == *seconds => {
                    return Ok(self.time(Moment::Instant(instant)));
                }
                Some(_) => return Ok((CellKind::Time, Value::text(value.canonical_text()))),
                None => return Ok((CellKind::Time, value)),
            },
            (Some(FieldType::Time), Value::Text(text)) => match Moment::parse(text) {
                Some(moment) => return Ok(self.time(moment)),
                None => return Ok((CellKind::Time, value)),
            },
            (Some(FieldType::Text), Value::Number(_) | Value::Bool(_)) => Value::text(value.canonical_text()),
            (Some(FieldType::Number), Value::Text(text)) => match number(text.trim()) {
                Some(Value::Text(literal)) if self.is_binding && !self.exact => {
                    rounded(&literal).ok_or_else(|| unlike("a number"))?
                }
                number => number.ok_or_else(|| unlike("a number"))?,
            },
            (Some(FieldType::Boolean), Value::Text(_) | Value::Number(_)) => {
                match value.canonical_text().to_lowercase().as_str() {
                    "true" | "t" | "yes" | "1" => Value::Bool(true),
                    "false" | "f" | "no" | "0" => Value::Bool(false),
                    _ => return Err(unlike("true or false")),
                }
            }
            _ => value,
        };
        Ok((value.kind(), value))
    }

    fn date(&self, kind: CellKind, value: Value) -> Result<(CellKind, Value), String> {
        let text = value.canonical_text();
        let trimmed = text.trim();
        // Zero is the usual stand-in for no date.
        let is_no_date = trimmed.is_empty() || trimmed == "0" || is_placeholder(trimmed);
        // A `time` field may hold text that no date cell can, such as a time of day.
        let stays_text = || kind == CellKind::Time && number_cell(trimmed).is_none();
        if spells_an_hour(trimmed) {
            // Real Unix times look like this too, so it is no error.
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                self.warnings.warn(format!(
                    "{trimmed} is read as Unix seconds, though it could be a day and an hour; if it is, add the minutes, \
                     as in {trimmed}00, or set the field to `text` under `types`"
                ));
            });
        }
        match moment(trimmed) {
            Ok(moment) if self.is_binding && !self.exact && moment.has_doubtful_century(trimmed) => {
                Err(format!("{text:?} could be in either of two centuries; write its year in full"))
            }
            Ok(moment) => Ok(self.time(moment)),
            Err(_) if !self.is_binding || is_no_date || stays_text() => Ok((kind, Value::text(text))),
            Err(problem) => Err(format!("{text:?} {problem}")),
        }
    }

    fn time(&self, moment: Moment) -> (CellKind, Value) {
        let serial = moment.serial(self.zone);
        let inexact = match moment {
            _ if !self.exact && self.declared != Some(FieldType::Text) => None,
            Moment::Instant(instant) => {
                self.is_text(dates::instant(serial, self.zone) == Some(instant)).then(|| dates::as_text(instant))
            }
            Moment::Wall(wall) => self.is_text(dates::wall_clock(serial) == Some(wall)).then(|| wall.to_string()),
            Moment::Day(day) => self.is_text(true).then(|| day.to_string()),
        };
        let is_date = self.declared.map_or(matches!(moment, Moment::Day(_)), |declared| declared == FieldType::Date);
        let kind = if is_date { CellKind::Date } else { CellKind::Time };
        match inexact {
            Some(text) if self.declared == Some(FieldType::Text) => (CellKind::Text, Value::text(text)),
            Some(text) => (kind, Value::text(text)),
            None => (kind, Value::Number(serial)),
        }
    }

    fn is_text(&self, reads_back: bool) -> bool {
        !reads_back || self.declared == Some(FieldType::Text)
    }
}

/// Returns the text cut to fit a cell and marked as cut, or `None` if it already fits.
pub fn cut(text: &str) -> Option<String> {
    if text.len() <= MAX_UNITS || text.encode_utf16().count() <= MAX_UNITS {
        return None;
    }
    let mut units = CUT_MARK.chars().count();
    let fits = |letter: &char| {
        units += letter.len_utf16();
        units <= MAX_UNITS
    };
    Some(text.chars().take_while(fits).chain(CUT_MARK.chars()).collect())
}

/// Unix seconds reached this in March 1973. A smaller number is far likelier to count days, from an unknown start.
const FIRST_UNIX_TIME: f64 = 1e8;

/// Returns the cell for a number as a program or a person writes it. The cell is text if a double would lose digits.
pub fn number(text: &str) -> Option<Value> {
    number_cell(text).or_else(|| number_cell(&Figure::split(text)?.sure_literal()?))
}

/// Returns the nearest double to a number that is too long for one.
pub fn rounded(literal: &str) -> Option<Value> {
    literal.parse::<f64>().ok().filter(|number| number.is_finite()).map(Value::Number)
}

/// Reads a date or a time. An error says what is wrong with it.
pub fn moment(text: &str) -> Result<Moment, &'static str> {
    if let Some(moment) = Moment::parse(text) {
        return Ok(moment);
    }
    let orders = DateOrder::ALL.into_iter().filter(|order| order.is_usual_for(text));
    let readings: Vec<_> = orders.filter_map(|order| order.read_known(text)).collect();
    match (&readings[..], number_cell(text)) {
        ([first, others @ ..], _) if others.iter().all(|other| other == first) => Ok(*first),
        ([_, ..], _) => Err("can be read as more than one date; write it as 2026-03-14"),
        ([], Some(_)) => {
            unix_time(text).map(Moment::Instant).ok_or("is neither a day such as 20260314 nor a Unix time")
        }
        ([], None) => Err("is not a date, as `types` says it is"),
    }
}

/// Whether a Unix time from 2030 to 2036 also spells a day and an hour, as `2026031409` does.
pub fn spells_an_hour(text: &str) -> bool {
    text.len() == 10
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && DateOrder::Ymd.read_known(&format!("{text}00")).is_some()
}

/// Seconds, milliseconds, microseconds and nanoseconds do not overlap between 1973 and the year 5138.
fn unix_time(literal: &str) -> Option<Timestamp> {
    let count = literal.parse::<f64>().ok().filter(|count| count.abs() >= FIRST_UNIX_TIME)?;
    let per_second =
        [1, 1_000, 1_000_000, 1_000_000_000].into_iter().find(|&unit| count.abs() < 1e11 * f64::from(unit))?;
    match literal.parse::<i128>() {
        Ok(whole) => Timestamp::from_nanosecond(whole * i128::from(1_000_000_000 / per_second)).ok(),
        Err(_) => dates::from_unix(count / f64::from(per_second)),
    }
}
