//! A report's result as lines of exact values, and the batches that replace its tabs' rows with those lines.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

use super::{Charts, Report};
use crate::error::Result;
use crate::finance::Preset;
use crate::finance::calendar::{Calendar, Month};
use crate::model::batch::Batch;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::dates::Moment;
use crate::model::key::Key;
use crate::model::look::{Chart, CurrencyIn, Look, NOTE, PARTIAL};
use crate::model::stream::{Mode, Stream, StreamOptions};
use crate::sources::stripe::STRIPE_DIALECT;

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

/// An entry for each of a report's columns, or for the first few.
pub type Line = Vec<ReportValue>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Statement {
    pub lines: Vec<Line>,
    pub totals: Vec<Line>,
    /// Each of these has a column of amounts after the report's own.
    pub currencies: Vec<String>,
    /// What the figures lack.
    pub gaps: Vec<String>,
    /// The day that the figures are of, if that is not today.
    pub as_of: Option<Date>,
    pub series: Series,
}

impl Statement {
    /// Puts lines that start with their month in order, the latest first.
    pub fn by_month(lines: impl IntoIterator<Item = Line>) -> Self {
        let mut lines: Vec<_> = lines.into_iter().collect();
        lines.sort_by_key(|line| if let ReportValue::Day(month) = line[0] { Some(Reverse(month)) } else { None });
        Self { lines, ..Self::default() }
    }

    /// The amounts in one column of a report by month, each with its month and currency.
    pub fn figures(&self, report: &Report, column: &str) -> Vec<(Month, &str, Decimal)> {
        let at = report.columns.iter().position(|(name, _)| *name == column).expect("the report has the column");
        let figures = self.lines.iter().filter_map(|line| match (&line[..2], line.get(at)?) {
            ([ReportValue::Day(month), ReportValue::Text(currency)], ReportValue::Amount(amount)) => {
                Some((*month, currency.as_str(), *amount))
            }
            _ => None,
        });
        figures.collect()
    }

    pub fn blank(&mut self, column: usize) {
        self.lines.iter_mut().filter_map(|line| line.get_mut(column)).for_each(|entry| *entry = ReportValue::Blank);
    }
}

/// The data of a report's charts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// Each chart's title, and the names of the columns that it stacks.
    pub charts: Vec<(String, Vec<String>)>,
    /// Each label has a value for each column of each chart.
    pub points: Vec<(String, Vec<Decimal>)>,
}

/// A chart by month goes back this far from its latest month.
const CHARTED_MONTHS: usize = 36;

impl Series {
    pub fn title(subject: &str, currency: &str) -> String {
        format!("{subject} ({})", currency.to_uppercase())
    }

    /// The figures name their columns, and those with one `title` share a chart. A month that has no figure has its
    /// place too.
    pub fn of_months<'a>(
        figures: impl IntoIterator<Item = (Month, &'a str, Decimal)>,
        title: impl Fn(&str) -> String,
    ) -> Self {
        let (mut sums, mut columns) = (IndexMap::<_, Decimal>::new(), IndexSet::new());
        for (month, column, amount) in figures {
            *sums.entry((month, column)).or_default() += amount;
            columns.insert(column);
        }
        let months = || sums.keys().map(|(month, _)| *month);
        let (Some(first), Some(last)) = (months().min(), months().max()) else { return Self::default() };
        let mut charts = IndexMap::<_, Vec<_>>::new();
        columns.into_iter().for_each(|column| charts.entry(title(column)).or_default().push(column.to_owned()));
        let point = |month: Month| {
            let values = charts
                .values()
                .flatten()
                .map(|column| sums.get(&(month, column.as_str())).copied().unwrap_or_default());
            (month.strftime("%Y-%m").to_string(), values.collect())
        };
        let months = last.series((-1).months()).take(CHARTED_MONTHS).take_while(|month| *month >= first);
        let mut points: Vec<_> = months.map(point).collect();
        points.reverse();
        Self { points, charts: charts.into_iter().collect() }
    }
}

/// Orders names by their counts. Those with equal counts keep their order.
pub fn most_frequent_first<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Vec<String> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.into_iter().map(|(name, _)| name.to_owned()).collect()
}

/// A line of a month, a currency, further `labels` and then `amounts`.
pub fn month_line(
    month: Month,
    currency: &str,
    labels: impl IntoIterator<Item = ReportValue>,
    amounts: impl IntoIterator<Item = Decimal>,
) -> Line {
    line([ReportValue::Day(month), currency.into()].into_iter().chain(labels), amounts)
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

/// A monthly share of a price need not end. Sums of them are cut here, far below any currency's smallest coin.
const MAX_DECIMALS: u32 = 5;
/// The column in which a report states its day and its clock.
const AS_OF: &str = "as_of";
/// Only this many currencies get a chart. All of them are in the charts' tab.
const MAX_CHARTS: usize = 6;

/// A report, and the streams of the tabs that it is written to.
pub struct Output {
    pub report: &'static Report,
    pub stream: Arc<Stream>,
    pub chart_stream: Option<Stream>,
    /// The streams that the config names. Only those may take over a tab that exists.
    pub named_by_user: Vec<String>,
    /// A workbook that has a `Summary` keeps its totals there, so that a column of a report can be summed.
    has_totals: bool,
}

impl Output {
    /// `configured` gives the settings of the stream with a name. Only its tab and its style apply to a report.
    pub fn all(
        preset: Preset,
        configured: impl Fn(&str) -> Result<Stream>,
        named_by_user: &[String],
    ) -> Result<Vec<Self>> {
        let stream = |name: &str, key: Vec<String>, look: Look| -> Result<Stream> {
            let Stream { tab, options, .. } = configured(name)?;
            let options = StreamOptions { style: options.style, ..StreamOptions::default() };
            Ok(Stream { tab, options, look, dialect: Some(&STRIPE_DIALECT), ..Stream::new(name, Mode::Replace, key) })
        };
        let output = |(&report, index): (&&'static Report, u32)| {
            let fields: Vec<String> = report.columns.iter().map(|(field, _)| (*field).into()).collect();
            // In `MRR` the first column is `currency`, so a line of totals has its currency in the second.
            let in_row = CurrencyIn::Row(&["currency", "product_id"]);
            let currency = Some(if fields.iter().any(|it| it == "currency") { in_row } else { CurrencyIn::FieldName });
            let look = Look { currency, report_index: Some(index), ..Look::default() };
            let own = stream(report.name, report.key.iter().map(|field| (*field).into()).collect(), look)?;
            let by_currency = Look { currency: Some(CurrencyIn::FieldName), ..Look::default() };
            let chart_stream = report.charts.as_ref().map(|it| stream(it.name, vec![it.labels.into()], by_currency));
            Ok(Self {
                report,
                stream: Arc::new(Stream { fields, ..own }),
                chart_stream: chart_stream.transpose()?,
                named_by_user: named_by_user.into(),
                has_totals: preset == Preset::Finance,
            })
        };
        super::of(preset).iter().zip(0..).map(output).collect()
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        [&*self.stream].into_iter().chain(&self.chart_stream)
    }

    /// What a report lacks comes first, where it is seen. `cursor` is stored with each tab.
    pub fn batches(&self, statement: Statement, calendar: &Calendar, cursor: &serde_json::Value) -> Vec<Batch> {
        let series = statement.series.clone();
        let mut batches = vec![self.own_batch(self.stream.clone(), statement, calendar)];
        let charted = self.report.charts.as_ref().zip(self.chart_stream.as_ref());
        batches.extend(charted.map(|(charts, stream)| self.chart_batch(charts, stream, series)));
        batches.iter_mut().for_each(|batch| batch.cursor = Some(cursor.clone()));
        batches
    }

    /// The report's own lines, for a tab with the key of `stream`. The first of them states the report's day.
    pub fn own_batch(&self, stream: Arc<Stream>, statement: Statement, calendar: &Calendar) -> Batch {
        let Statement { lines, totals, currencies, mut gaps, as_of, .. } = statement;
        // The gaps share a line where the key has no room to tell them apart.
        if stream.key.len() == 1 && !gaps.is_empty() {
            gaps = vec![gaps.join(" ")];
        }
        let mut lines: Vec<_> = lines.into_iter().chain(totals.into_iter().filter(|_| self.has_totals)).collect();
        let amounts = currencies.iter().map(|currency| (currency.as_str(), CellKind::Money));
        let mut columns: Vec<_> = self.report.columns.iter().copied().chain(amounts).collect();
        if lines.is_empty() && gaps.is_empty() {
            lines.push(vec![NOTE.into(), "Nothing to report.".into()]);
        }
        // The tab of notes has no figures, and so no day.
        if !self.report.notes.is_empty() {
            if let Some(first) = lines.first_mut() {
                first.resize(columns.len(), ReportValue::Blank);
                first.push(ReportValue::Text(calendar.dateline(as_of)));
            }
            columns.push((AS_OF, CellKind::Text));
        }
        let gaps = gaps.into_iter().map(|gap| vec![PARTIAL.into(), ReportValue::Text(gap)]);
        batch(stream, &columns, gaps.chain(lines))
    }

    fn chart_batch(&self, place: &Charts, stream: &Stream, Series { charts, points }: Series) -> Batch {
        let chart = |(title, columns): &(String, Vec<String>)| Chart {
            title: title.clone(),
            shape: place.shape,
            labels: place.labels.into(),
            values: columns.clone(),
            shown_on: self.stream.name.clone(),
        };
        let mut stream = stream.clone();
        stream.look.charts = charts.iter().take(MAX_CHARTS).map(chart).collect();
        let amounts = charts.iter().flat_map(|(_, columns)| columns).map(|column| (column.as_str(), CellKind::Money));
        let columns: Vec<_> = [(place.labels, CellKind::Text)].into_iter().chain(amounts).collect();
        let lines = points.into_iter().map(|(label, values)| line([ReportValue::Text(label)], values));
        batch(Arc::new(stream), &columns, lines)
    }
}

fn batch(stream: Arc<Stream>, columns: &[(&str, CellKind)], lines: impl Iterator<Item = Vec<ReportValue>>) -> Batch {
    let columns: Vec<(Arc<str>, _)> = columns.iter().map(|&(name, kind)| (name.into(), kind)).collect();
    let mut batch = Batch::new(stream);
    for line in lines {
        let field = |((name, kind), entry): (&(Arc<str>, CellKind), ReportValue)| Field {
            name: name.clone(),
            kind: *kind,
            value: value(entry),
        };
        let fields: Vec<_> =
            columns.iter().zip(line.into_iter().chain(std::iter::repeat(ReportValue::Blank))).map(field).collect();
        let part = |name: &String| fields.iter().find(|field| *field.name == **name).map(|field| &field.value);
        let key = Key::from_parts(batch.stream.key.iter().filter_map(part));
        batch.push(Change { op: Op::Put, key, version: None, loses_ties: false, position: None, fields });
    }
    batch.completes = true;
    batch
}

fn value(entry: ReportValue) -> Value {
    match entry {
        ReportValue::Blank => Value::Blank,
        ReportValue::Text(text) => Value::text(text),
        ReportValue::Day(day) => Value::Number(Moment::Day(day).serial(&TimeZone::UTC)),
        ReportValue::Count(count) => Value::Number(count as f64),
        // Parsing the digits gives the nearest double, which dividing by a power of ten may not.
        ReportValue::Amount(amount) => {
            amount.round_dp(MAX_DECIMALS).normalize().to_string().parse().map_or(Value::Blank, Value::Number)
        }
    }
}
