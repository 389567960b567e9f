//! What was billed, by month, currency and product.

use std::collections::{BTreeMap, HashMap};

use jiff::ToSpan;
use jiff::civil::Date;
use rust_decimal::Decimal;

use super::statement::{ReportValue, Series, Statement, add, by_frequency, line};
use super::{Charts, Coverage, Need, Report, ReportInput};
use crate::model::cell::CellKind::{self, Money, Text};
use crate::model::look::{Shape, TOTAL};

pub const REPORT: Report = Report {
    name: "Revenue",
    columns: &[
        ("month", CellKind::Date),
        ("currency", Text),
        ("product", Text),
        ("billed", Money),
        ("discounts", Money),
        ("tax", Money),
    ],
    key_columns: 3,
    needs: &[
        Need { stream: "invoices", fields: &["id", "status", "finalized_at", "created"] },
        Need {
            stream: "invoice_line_items",
            fields: &["invoice", "currency", "product", "product_name", "billed", "discount_amount", "tax"],
        },
    ],
    is_dated: true,
    charts: Some(Charts { name: "Revenue by month", labels: "month", shape: Shape::Columns }),
    compute,
};

const NOTES: [&str; 2] = [
    "Billed is after discounts and before tax, by the month of finalizing.",
    "Drafts and void invoices are left out. Credit notes and refunds do not come off.",
];
const SINCE_NOTE: &str = "An invoice drafted before `since` is left out, even if it was finalized later.";
/// The charts go back this far from the latest month.
const CHARTED_MONTHS: usize = 36;

type MonthlySums<'a> = BTreeMap<(Date, &'a str, String), [Decimal; 3]>;

fn compute(sources: &[&ReportInput], scope: &Coverage) -> Statement {
    let (invoices, lines) = (sources[0], sources[1]);
    // Older invoices are in the tab only while they are open, so counting one would make its month fall when it is paid.
    let since = scope.since.map(|since| invoices.zone.to_datetime(since));
    let mut months = HashMap::new();
    for invoice in invoices.records().filter(|it| matches!(it.text("status"), "open" | "paid" | "uncollectible")) {
        let created = invoice.time("created");
        let finalized = invoice.time("finalized_at").or(created).filter(|&time| created.or(Some(time)) >= since);
        months.extend(finalized.map(|time| (invoice.text("id"), time.date().first_of_month())));
    }

    let (mut sums, mut totals) = (MonthlySums::new(), BTreeMap::<_, [Decimal; 3]>::new());
    for line in lines.records() {
        let Some(&month) = months.get(line.text("invoice")) else { continue };
        let (currency, product) = (line.text("currency"), line.name("product_name", "product", super::NO_PRODUCT));
        let amounts = ["billed", "discount_amount", "tax"].map(|field| line.amount(field));
        add(sums.entry((month, currency, product)).or_default(), amounts);
        add(totals.entry(currency).or_default(), amounts);
    }

    let mut latest_first: Vec<_> = sums.iter().collect();
    latest_first.sort_by_key(|((month, ..), _)| std::cmp::Reverse(*month));
    let lines = latest_first.into_iter().map(|((month, currency, product), sums)| {
        line([ReportValue::Day(*month), (*currency).into(), product.as_str().into()], *sums)
    });
    let totals = totals.into_iter().map(|(currency, sums)| line([TOTAL, currency, ""].map(ReportValue::from), sums));
    Statement {
        lines: lines.chain(totals).collect(),
        gaps: Vec::new(),
        notes: NOTES.into_iter().chain(since.map(|_| SINCE_NOTE)).map(String::from).collect(),
        series: series(&sums),
    }
}

/// A month in which nothing was billed has its place too.
fn series(sums: &MonthlySums<'_>) -> Series {
    let currencies = by_frequency(sums.keys().map(|(_, currency, _)| *currency));
    let mut billed = HashMap::<_, Decimal>::new();
    sums.iter().for_each(|((month, currency, _), sums)| *billed.entry((*month, *currency)).or_default() += sums[0]);
    let (Some((first, ..)), Some((last, ..))) = (sums.keys().next(), sums.keys().next_back()) else {
        return Series::default();
    };
    let point = |month: Date| {
        let values = currencies.iter().map(|code| billed.get(&(month, code.as_str())).copied().unwrap_or_default());
        (month.strftime("%Y-%m").to_string(), values.collect())
    };
    let months = last.series((-1).months()).take(CHARTED_MONTHS).take_while(|month| month >= first);
    let mut points: Vec<_> = months.map(point).collect();
    points.reverse();
    Series { currencies, points }
}
