//! What a source or a preset adds to the look of a tab. The default adds nothing.

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Look {
    /// With this, each amount shows its own currency's decimals.
    pub currency: Option<CurrencyIn>,
    /// The tab is a report. It is made at this index among the tabs, and its totals and notes stand out.
    pub report_index: Option<u32>,
    /// These charts are drawn from the stream's columns.
    pub charts: Vec<Chart>,
    /// A new tab gets a column of links to its records at their source.
    pub links: Option<Links>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Links {
    pub header: &'static str,
    /// A record's address is this text followed by its `id`.
    pub url_prefix: String,
}

/// Where a tab names the currency of an amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CurrencyIn {
    /// The currency is in the first of these fields that holds a code in the amount's row.
    Row(&'static [&'static str]),
    /// The amount's field is named after it.
    FieldName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chart {
    pub title: String,
    pub shape: Shape,
    /// The field that names each bar.
    pub labels: String,
    /// The fields that give each bar its length. Several are stacked.
    pub values: Vec<String>,
    /// The chart is shown on this stream's tab.
    pub shown_on: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Bars,
    Columns,
}

/// A report's line of totals starts with this.
pub const TOTAL: &str = "Total";
/// The only line of a report that has no figures starts with this.
pub const NOTE: &str = "Note";
/// A line that says what a report lacks starts with this.
pub const PARTIAL: &str = "Partial";
