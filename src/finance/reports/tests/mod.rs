//! Each test gives a report its source tabs as text, and compares its lines.

mod close;
mod finance;
mod properties;

use jiff::tz::TimeZone;

use super::statement::ReportValue;
use super::{CLOSE, Inputs, Statement};
use crate::finance::books::{Books, BooksReader};
use crate::finance::calendar::{Calendar, Time};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::table::FieldValues;

const NOW: &str = "2026-06-30T12:00:00Z";

/// Reads a header and rows of cells that are separated by commas. A column has the kind of its first value.
fn table(text: &str, amounts: CellKind) -> FieldValues {
    let mut lines = text.lines().map(|line| line.trim().split(',').collect::<Vec<_>>());
    let (header, rows) = (lines.next().unwrap(), lines.collect::<Vec<_>>());
    let cell = |text: &str| match (Moment::parse(text), text.parse(), text.parse()) {
        (Some(time), ..) => (Value::Number(time.serial(&TimeZone::UTC)), CellKind::Time),
        (_, Ok(number), _) => (Value::Number(number), amounts),
        (.., Ok(flag)) => (Value::Bool(flag), CellKind::Bool),
        _ => (Value::text(text), CellKind::Text),
    };
    let kind = |at: usize| rows.iter().find(|row| !row[at].is_empty()).map(|row| cell(row[at]).1);
    FieldValues {
        fields: header.iter().enumerate().map(|(at, &field)| (field.into(), kind(at))).collect(),
        rows: rows.iter().map(|row| row.iter().map(|text| cell(text).0).collect()).collect(),
    }
}

/// Each tab starts with its stream's name and a colon.
fn books_in(amounts: CellKind, tabs: &[&str]) -> Books {
    let mut reader = BooksReader::default();
    for (stream, text) in tabs.iter().map(|tab| tab.split_once(": ").unwrap()) {
        assert_eq!(reader.add(stream, &table(text, amounts), &TimeZone::UTC), 0, "{stream}");
    }
    reader.finish()
}

fn books(tabs: &[&str]) -> Books {
    books_in(CellKind::Money, tabs)
}

fn time(text: &str) -> Time {
    Moment::parse(text).unwrap().instant(&TimeZone::UTC).unwrap().as_second()
}

fn compute_with(name: &str, inputs: &Inputs<'_>) -> Statement {
    CLOSE.iter().find(|report| report.name == name).unwrap().compute(inputs)
}

fn compute_since(name: &str, books: &Books, since: Option<&str>) -> Statement {
    compute_with(name, &Inputs::new(books, &Calendar { zone: TimeZone::UTC, now: time(NOW) }, since.map(time)))
}

fn compute(name: &str, tabs: &[&str]) -> Statement {
    compute_since(name, &books(tabs), None)
}

fn lines(statement: &Statement) -> Vec<String> {
    let shown = |entry: &ReportValue| match entry {
        ReportValue::Blank => String::new(),
        ReportValue::Text(text) => text.clone(),
        ReportValue::Day(day) => day.to_string(),
        ReportValue::Count(count) => count.to_string(),
        ReportValue::Amount(amount) => amount.normalize().to_string(),
    };
    let all = statement.lines.iter().chain(&statement.totals);
    all.map(|line| line.iter().map(shown).collect::<Vec<_>>().join(",")).collect()
}
