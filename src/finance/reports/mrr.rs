//! Monthly recurring revenue by currency and product. Each item's own figure is worked out as it is read from Stripe.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;

use super::statement::{ReportValue, Series, Statement, by_frequency, line};
use super::{Charts, Coverage, Need, Report, ReportInput};
use crate::finance::derived::{UNDISCOUNTED, UNPRICED};
use crate::model::cell::CellKind::{Money, Number, Text};
use crate::model::look::{Shape, TOTAL};
use crate::text::count;

pub const REPORT: Report = Report {
    name: "MRR",
    columns: &[
        ("currency", Text),
        ("product", Text),
        ("mrr", Money),
        ("arr", Money),
        ("subscriptions", Number),
        ("customers", Number),
    ],
    key_columns: 2,
    needs: &[
        Need { stream: "subscriptions", fields: &["id", "status"] },
        Need {
            stream: "subscription_items",
            fields: &["subscription", "customer", "currency", "product", "product_name", "mrr", "mrr_note"],
        },
    ],
    is_dated: false,
    charts: Some(Charts { name: "MRR by product", labels: "product", shape: Shape::Bars }),
    compute,
};

const NOTES: [&str; 6] = [
    "Active and past-due subscriptions. Stripe's dashboard can differ, since here:",
    "Trials, metered prices and subscriptions that cancel at period end count as zero.",
    "Forever and repeating discounts come off; one-time ones do not.",
    "A month has 30 days or 52/12 weeks, and a fixed discount is spread over its period.",
    "Tax within a price stays in. Paused collection or a cancel_at date changes nothing.",
    "Currencies are not converted.",
];
/// A chart has room for this many products. The rest share one bar.
const CHARTED_PRODUCTS: usize = 10;

#[derive(Default)]
struct Sum<'a> {
    mrr: Decimal,
    subscriptions: BTreeSet<&'a str>,
    customers: BTreeSet<&'a str>,
}

impl<'a> Sum<'a> {
    fn add(&mut self, mrr: Decimal, subscription: &'a str, customer: &'a str) {
        self.mrr += mrr;
        self.subscriptions.insert(subscription);
        self.customers.insert(customer);
    }

    fn line(&self, labels: [&str; 2]) -> Vec<ReportValue> {
        let mut line = line(labels.map(ReportValue::from), [self.mrr, self.mrr * Decimal::from(12)]);
        line.extend([self.subscriptions.len(), self.customers.len()].map(ReportValue::Count));
        line
    }
}

fn compute(sources: &[&ReportInput], _: &Coverage) -> Statement {
    let (subscriptions, items) = (sources[0], sources[1]);
    let known: BTreeSet<_> = subscriptions
        .records()
        .filter(|it| matches!(it.text("status"), "active" | "past_due"))
        .map(|it| it.text("id"))
        .collect();
    let items = || items.records().filter(|item| known.contains(item.text("subscription")));
    let (mut sums, mut totals) = (BTreeMap::<_, Sum<'_>>::new(), BTreeMap::<_, Sum<'_>>::new());
    for item in items().filter(|item| !item.amount("mrr").is_zero()) {
        let currency = item.text("currency");
        let product = item.name("product_name", "product", super::NO_PRODUCT);
        for sum in [sums.entry((currency, product)).or_default(), totals.entry(currency).or_default()] {
            sum.add(item.amount("mrr"), item.text("subscription"), item.text("customer"));
        }
    }

    let mut products: Vec<_> = sums.iter().collect();
    products.sort_by_key(|((currency, _), sum)| (*currency, Reverse(sum.mrr)));
    let lines = products.iter().map(|((currency, product), sum)| sum.line([currency, product]));
    let gaps =
        [(UNPRICED, "is left out"), (UNDISCOUNTED, "is counted in full")].into_iter().filter_map(|(note, effect)| {
            let affected = items().filter(|item| item.text("mrr_note") == note).count();
            (affected > 0).then(|| format!("An item with the mrr_note {note:?} {effect}: {}.", count(affected, "item")))
        });
    Statement {
        lines: lines.chain(totals.iter().map(|(currency, sum)| sum.line([TOTAL, currency]))).collect(),
        gaps: gaps.collect(),
        notes: NOTES.map(String::from).into(),
        series: series(&sums, &totals),
    }
}

/// Products are ranked by their largest share of any one currency, since currencies cannot be compared.
fn series(sums: &BTreeMap<(&str, String), Sum<'_>>, totals: &BTreeMap<&str, Sum<'_>>) -> Series {
    let currencies =
        by_frequency(totals.iter().flat_map(|(currency, sum)| sum.subscriptions.iter().map(|_| *currency)));
    let mut ranked: Vec<_> = sums.iter().collect();
    ranked.sort_by_key(|((currency, _), sum)| Reverse(sum.mrr.checked_div(totals[currency].mrr)));
    let mut points = indexmap::IndexMap::<&str, _>::new();
    for ((currency, product), sum) in ranked {
        let has_bar = points.contains_key(product.as_str()) || points.len() < CHARTED_PRODUCTS;
        let values = points
            .entry(if has_bar { product } else { "(others)" })
            .or_insert_with(|| vec![Decimal::ZERO; currencies.len()]);
        values
            .iter_mut()
            .zip(&currencies)
            .filter(|(_, code)| code == currency)
            .for_each(|(value, _)| *value += sum.mrr);
    }
    Series { points: points.into_iter().map(|(product, values)| (product.into(), values)).collect(), currencies }
}
