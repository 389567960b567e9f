//! The four reports. Each is a pure function from the records of some tabs to a [`Statement`], in exact decimals.

mod batches;
mod mrr;
mod receivables;
mod reconciliation;
mod revenue;
mod source;
mod statement;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

pub use self::batches::Output;
pub use self::source::ReportInput;
pub use self::statement::Statement;
use crate::model::cell::CellKind;
use crate::model::look::Shape;

/// They are in the order of their tabs.
pub static REPORTS: [Report; 4] = [mrr::REPORT, revenue::REPORT, receivables::REPORT, reconciliation::REPORT];

const NO_PRODUCT: &str = "(no product)";

pub struct Report {
    /// The name of its stream, and so of its tab.
    pub name: &'static str,
    columns: &'static [(&'static str, CellKind)],
    /// This many of the first columns identify a line, so that people's cells can follow it.
    key_columns: usize,
    pub needs: &'static [Need],
    /// `since` narrows it.
    pub is_dated: bool,
    charts: Option<Charts>,
    /// It takes one source for each of `needs`.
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
