//! A report's result as lines of exact values, and the batches that replace its tabs' rows with those lines.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

use super::{Charts, REPORTS, Report};
use crate::error::Result;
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

/// A monthly share of a price need not end. Sums of them are cut here, far below any currency's smallest coin.
const MAX_DECIMALS: u32 = 5;
/// Only this many currencies get a chart. All of them are in the charts' tab.
const MAX_CHARTS: usize = 6;

/// A report, and the streams of the tabs that it is written to.
pub struct Output {
    pub report: &'static Report,
    pub stream: Arc<Stream>,
    pub chart_stream: Option<Stream>,
    /// The streams that the config names. Only those may take over a tab that exists.
    pub named_by_user: Vec<String>,
}

impl Output {
    /// `configured` gives the settings of the stream with a name. Only its tab and its style apply to a report.
    pub fn all(configured: impl Fn(&str) -> Result<Stream>, named_by_user: &[String]) -> Result<Vec<Self>> {
        let stream = |name: &str, key: Vec<String>, look: Look| -> Result<Stream> {
            let Stream { tab, options, .. } = configured(name)?;
            let options = StreamOptions { style: options.style, ..StreamOptions::default() };
            Ok(Stream { tab, options, look, dialect: Some(&STRIPE_DIALECT), ..Stream::new(name, Mode::Replace, key) })
        };
        let output = |(report, index): (&'static Report, u32)| {
            let fields: Vec<String> = report.columns.iter().map(|(field, _)| (*field).into()).collect();
            // In `MRR` the first column is `currency`, so a line of totals has its currency in the second.
            let currency = Some(CurrencyIn::Row(&["currency", "product"]));
            let look = Look { currency, report_index: Some(index), ..Look::default() };
            let own = stream(report.name, fields[..report.key_columns].into(), look)?;
            let by_currency = Look { currency: Some(CurrencyIn::FieldName), ..Look::default() };
            let chart_stream = report.charts.as_ref().map(|it| stream(it.name, vec![it.labels.into()], by_currency));
            Ok(Self {
                report,
                stream: Arc::new(Stream { fields, ..own }),
                chart_stream: chart_stream.transpose()?,
                named_by_user: named_by_user.into(),
            })
        };
        REPORTS.iter().zip(0..).map(output).collect()
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        [&*self.stream].into_iter().chain(&self.chart_stream)
    }

    /// What a report lacks comes first, where it is seen. `cursor` is stored with each tab.
    pub fn batches(&self, statement: Statement, cursor: &serde_json::Value) -> Vec<Batch> {
        let Statement { lines, gaps, notes, series } = statement;
        let remark = |label: &'static str| move |text| vec![label.into(), ReportValue::Text(text)];
        let lines = gaps.into_iter().map(remark(PARTIAL)).chain(lines).chain(notes.into_iter().map(remark(NOTE)));
        let mut batches = vec![batch(self.stream.clone(), self.report.columns, lines)];
        let charted = self.report.charts.as_ref().zip(self.chart_stream.as_ref());
        batches.extend(charted.map(|(charts, stream)| self.chart_batch(charts, stream, series)));
        batches.iter_mut().for_each(|batch| batch.cursor = Some(cursor.clone()));
        batches
    }

    fn chart_batch(&self, charts: &Charts, stream: &Stream, Series { currencies, points }: Series) -> Batch {
        let chart = |currency: &String| Chart {
            title: format!("{} ({})", charts.name, currency.to_uppercase()),
            shape: charts.shape,
            labels: charts.labels.into(),
            values: currency.clone(),
            shown_on: self.stream.name.clone(),
        };
        let mut stream = stream.clone();
        stream.look.charts = currencies.iter().take(MAX_CHARTS).map(chart).collect();
        let amounts = currencies.iter().map(|currency| (currency.as_str(), CellKind::Money));
        let columns: Vec<_> = [(charts.labels, CellKind::Text)].into_iter().chain(amounts).collect();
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
        let key = Key::from_parts(fields[..batch.stream.key.len()].iter().map(|part| &part.value));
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
