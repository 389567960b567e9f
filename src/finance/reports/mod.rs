//! The reports. Each is a pure function from the [`Books`] to a [`Statement`], in exact decimals.

mod basis;
mod checks;
mod earned;
mod journal;
mod mrr;
mod mrr_history;
mod notes;
mod receivables;
mod reconciliation;
mod revenue;
mod roll_forward;
mod statement;
mod summary;
mod tax;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::BTreeMap;

pub use self::basis::{Basis, History};
use self::statement::Series;
pub use self::statement::{Output, Statement};
use super::Preset;
use super::books::{Amount, Books};
use super::calendar::{Calendar, Month, Time};
use super::ledger::Ledger;
use crate::model::cell::CellKind;
use crate::model::look::Shape;

static FINANCE: [&Report; 5] =
    [&mrr::REPORT, &revenue::REPORT, &receivables::REPORT, &reconciliation::REPORT, &notes::REPORT];
static CLOSE: [&Report; 15] = [
    &summary::REPORT,
    &mrr_history::BY_MONTH,
    &earned::REPORT,
    &roll_forward::RECEIVABLES,
    &receivables::AT_MONTH_END,
    &roll_forward::BALANCE,
    &tax::REPORT,
    &journal::REPORT,
    &checks::REPORT,
    &mrr::REPORT,
    &mrr_history::CHANGES,
    &revenue::REPORT,
    &receivables::REPORT,
    &reconciliation::REPORT,
    &notes::REPORT,
];

/// A preset's reports, in the order of their tabs.
pub fn of(preset: Preset) -> &'static [&'static Report] {
    match preset {
        Preset::Finance => &FINANCE,
        Preset::Close => &CLOSE,
    }
}

/// Whether some preset has a report or a chart's data in a stream of this name.
pub fn has_stream(name: &str) -> bool {
    CLOSE.iter().any(|report| report.name == name || report.charts.as_ref().is_some_and(|it| it.name == name))
}

const NO_PRODUCT: &str = "(no product)";

pub struct Report {
    /// The name of its stream, and so of its tab.
    pub name: &'static str,
    columns: &'static [(&'static str, CellKind)],
    /// The columns that identify a line, so that people's cells can follow it.
    key: &'static [&'static str],
    /// The report is not computed without these records.
    pub basis: &'static Basis,
    /// The report leaves out the figures of any of these that cannot be had.
    pub parts: &'static [&'static Basis],
    charts: Option<Charts>,
    /// How to read the figures.
    notes: &'static [&'static str],
    compute: fn(&Inputs<'_>) -> Statement,
}

impl Report {
    pub fn bases(&self) -> impl Iterator<Item = &'static Basis> + use<> {
        [self.basis].into_iter().chain(self.parts.iter().copied())
    }

    /// The figures, less those that `since` makes unknown.
    pub fn compute(&self, inputs: &Inputs<'_>) -> Statement {
        let mut statement = (self.compute)(inputs);
        if let (Some(_), History::ForColumns(unknown)) = (inputs.since, self.basis.history) {
            let columns = self.columns.iter().enumerate().filter(|(_, (name, _))| unknown.contains(name));
            columns.for_each(|(at, _)| statement.blank(at));
        }
        statement
    }
}

/// A report's charts read a small tab of their own, so that sorting or filtering the report does not change them.
struct Charts {
    /// The name of that tab's stream.
    name: &'static str,
    /// The name of its first column. Each chart has one after it.
    labels: &'static str,
    shape: Shape,
}

/// All that the reports are computed from.
pub struct Inputs<'a> {
    books: &'a Books,
    calendar: &'a Calendar,
    since: Option<Time>,
    /// The workbook's reports.
    pub reports: Vec<&'static Report>,
    /// The names of the bases whose records cannot be had.
    pub lacking: Vec<&'static str>,
    /// A `where` leaves out some of the invoices' lines.
    pub has_filtered_lines: bool,
    ledger: OnceCell<Ledger<'a>>,
}

impl<'a> Inputs<'a> {
    pub fn new(books: &'a Books, calendar: &'a Calendar, since: Option<Time>) -> Self {
        Self {
            books,
            calendar,
            since,
            reports: Vec::new(),
            lacking: Vec::new(),
            has_filtered_lines: false,
            ledger: OnceCell::new(),
        }
    }

    fn has(&self, basis: &Basis) -> bool {
        !self.lacking.contains(&basis.name)
    }

    fn covers(&self, time: Time) -> bool {
        self.since.is_none_or(|since| time >= since)
    }

    /// The account's currencies, the one with the most records first.
    fn currencies(&self) -> Vec<String> {
        let Books { invoices, invoice_line_items: lines, balance_transactions: transactions, .. } = self.books;
        let codes = invoices.iter().map(|it| &it.currency).chain(lines.iter().map(|it| &it.currency));
        let mut counts = BTreeMap::<&str, usize>::new();
        codes.chain(transactions.iter().map(|it| &it.currency)).for_each(|it| *counts.entry(it).or_default() += 1);
        statement::most_frequent_first(counts)
    }

    /// Puts what is in the main currency first, so that its chart is nearest to the figures.
    fn main_currency_first<T>(&self, mut items: Vec<T>, currency: fn(&T) -> &str) -> Vec<T> {
        let currencies = self.currencies();
        items.sort_by_key(|item| currencies.iter().position(|it| it == currency(item)).unwrap_or(usize::MAX));
        items
    }

    /// A chart by month for each currency.
    fn monthly_charts(&self, subject: &str, figures: Vec<(Month, &str, Amount)>) -> Series {
        Series::of_months(self.main_currency_first(figures, |it| it.1), |currency| Series::title(subject, currency))
    }

    fn ledger(&self) -> &Ledger<'a> {
        self.ledger.get_or_init(|| Ledger::new(self.books, self.calendar, self.since))
    }
}
