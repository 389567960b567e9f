//! The four reports, and the records that they read. Each report is a pure function from the records of some tabs to a
//! [`Statement`], in exact decimals.

mod mrr;
mod receivables;
mod reconciliation;
mod revenue;
mod statement;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

pub use self::statement::Output;
pub use self::statement::Statement;
use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::dialect::Dialect;
use crate::model::look::Shape;
use crate::model::table::FieldValues;
use crate::sources::stripe::STRIPE_DIALECT;

/// Every report, in the order of the tabs.
pub static REPORTS: [Report; 4] = [mrr::REPORT, revenue::REPORT, receivables::REPORT, reconciliation::REPORT];

const NO_PRODUCT: &str = "(no product)";

pub struct Report {
    /// The name of its stream, and so of its tab.
    pub name: &'static str,
    columns: &'static [(&'static str, CellKind)],
    /// How many of the first columns identify a line, so that people's cells can follow it.
    key_columns: usize,
    pub needs: &'static [Need],
    /// `since` narrows it.
    pub is_dated: bool,
    charts: Option<Charts>,
    /// Computes the report from one input for each of `needs`.
    pub compute: fn(&[&ReportInput], &Coverage) -> Statement,
}

/// The fields that a report reads from one stream's tab.
pub struct Need {
    pub stream: &'static str,
    pub fields: &'static [&'static str],
}

/// A report's charts read a small tab of their own, so that sorting or filtering the report does not change them.
struct Charts {
    /// The name of that tab's stream.
    name: &'static str,
    /// The name of its first column. Each currency has one after it.
    labels: &'static str,
    shape: Shape,
}

/// The time that the reports cover.
pub struct Coverage {
    pub since: Option<Timestamp>,
    pub now: Timestamp,
}

/// No amount is near this, and sums of smaller ones cannot overflow.
const MAX_AMOUNT: f64 = 1e18;

pub struct ReportInput {
    table: FieldValues,
    /// The clock that the tab's times show.
    pub zone: TimeZone,
    /// How many rows were left out, since someone has typed over one of their amounts or times.
    pub unreadable: usize,
}

#[derive(Clone, Copy)]
pub struct InputRecord<'a> {
    source: &'a ReportInput,
    cells: &'a [Value],
}

impl ReportInput {
    pub fn new(mut table: FieldValues, zone: TimeZone) -> Self {
        let all = table.rows.len();
        let kinds: Vec<_> = table.fields.iter().map(|(_, kind)| *kind).collect();
        table.rows.retain(|row| row.iter().zip(&kinds).all(|(value, kind)| is_readable(value, *kind)));
        Self { unreadable: all - table.rows.len(), table, zone }
    }

    pub fn has(&self, field: &str) -> bool {
        self.table.fields.iter().any(|(name, _)| name == field)
    }

    pub fn records(&self) -> impl Iterator<Item = InputRecord<'_>> {
        self.table.rows.iter().map(|cells| InputRecord { source: self, cells })
    }
}

fn is_readable(value: &Value, kind: Option<CellKind>) -> bool {
    match (value, kind) {
        (Value::Number(number), _) => number.abs() < MAX_AMOUNT,
        (Value::Blank, _) | (_, None | Some(CellKind::Text | CellKind::Bool)) => true,
        (Value::Text(text), Some(CellKind::Time | CellKind::Date)) => Moment::parse(text).is_some(),
        _ => false,
    }
}

impl<'a> InputRecord<'a> {
    fn cell(self, field: &str) -> (&'a Value, Option<CellKind>) {
        let fields = &self.source.table.fields;
        let at =
            fields.iter().position(|(name, _)| name == field).expect("a report reads only the fields that it needs");
        (&self.cells[at], fields[at].1)
    }

    /// A cell that holds no text gives the empty one.
    pub fn text(self, field: &str) -> &'a str {
        if let (Value::Text(text), _) = self.cell(field) { text } else { "" }
    }

    pub fn is_false(self, field: &str) -> bool {
        *self.cell(field).0 == Value::Bool(false)
    }

    /// Reads an amount in major units, whichever the tab has. A cell's shortest digits are those that Stripe sent.
    pub fn amount(self, field: &str) -> Decimal {
        let (value, kind) = self.cell(field);
        let amount: Decimal = value.canonical_text().parse().unwrap_or_default();
        let decimals = if kind == Some(CellKind::Money) { 0 } else { STRIPE_DIALECT.decimals(self.text("currency")) };
        amount * Decimal::new(1, decimals as u32)
    }

    /// Reads a time on the tab's clock.
    pub fn time(self, field: &str) -> Option<DateTime> {
        let zone = &self.source.zone;
        match self.cell(field) {
            (Value::Number(serial), Some(CellKind::Time | CellKind::Date)) => dates::wall_clock(*serial),
            (Value::Number(seconds), _) => Some(zone.to_datetime(dates::from_unix(*seconds)?)),
            (Value::Text(text), _) => Some(zone.to_datetime(Moment::parse(text)?.instant(zone)?)),
            _ => None,
        }
    }

    /// The name in `field`, or else the id in `id_field`, or else `neither`.
    pub fn name(self, field: &str, id_field: &str, neither: &'a str) -> String {
        let name = self.cell(field).0.canonical_text();
        [&name, self.text(id_field)].into_iter().find(|text| !text.is_empty()).unwrap_or(neither).into()
    }
}
