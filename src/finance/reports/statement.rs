//! What a report comes to: lines of exact values, before they are cells.

use jiff::civil::Date;
use rust_decimal::Decimal;

/// One value in a report.
#[derive(Clone, Debug, PartialEq)]
pub enum ReportValue {
    Blank,
    Text(String),
    Day(Date),
    Count(usize),
    Amount(Decimal),
}

impl From<&str> for ReportValue {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Statement {
    /// The lines have an entry for each of the report's columns, or for the first few. The totals come last.
    pub lines: Vec<Vec<ReportValue>>,
    /// What the figures lack.
    pub gaps: Vec<String>,
    /// How to read the figures.
    pub notes: Vec<String>,
    pub series: Series,
}

/// The data of a report's charts, of which there is one for each currency.
#[derive(Debug, Default, PartialEq)]
pub struct Series {
    pub currencies: Vec<String>,
    /// Each label has a value for each currency.
    pub points: Vec<(String, Vec<Decimal>)>,
}

/// Lists the currencies among `codes`, the most frequent first.
pub fn by_frequency<'a>(codes: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    codes.for_each(|code| *counts.entry(code).or_default() += 1);
    let mut codes: Vec<_> = counts.into_iter().collect();
    codes.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    codes.into_iter().map(|(code, _)| code.to_owned()).collect()
}

/// Adds each of `amounts` to the sum at its place.
pub fn add<const N: usize>(sums: &mut [Decimal; N], amounts: [Decimal; N]) {
    sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
}

/// A line of `labels` and then `amounts`.
pub fn line(
    labels: impl IntoIterator<Item = ReportValue>,
    amounts: impl IntoIterator<Item = Decimal>,
) -> Vec<ReportValue> {
    labels.into_iter().chain(amounts.into_iter().map(ReportValue::Amount)).collect()
}
