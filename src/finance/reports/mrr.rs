//! Monthly recurring revenue by currency and product. Each item's own figure is worked out as it is read from Stripe.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;

use super::statement::{ReportValue, Series, Statement, line, most_frequent_first};
use super::{Charts, Inputs, NO_PRODUCT, Report, basis};
use crate::finance::books::{Books, Item, either};
use crate::finance::derived::DOUBTS;
use crate::model::cell::CellKind::{Money, Number, Text};
use crate::model::look::{Shape, TOTAL};
use crate::text::count;

pub const REPORT: Report = Report {
    name: "MRR",
    columns: &[
        ("currency", Text),
        ("product_id", Text),
        ("product", Text),
        ("mrr", Money),
        ("arr", Money),
        ("subscriptions", Number),
        ("customers", Number),
    ],
    key: &["currency", "product_id"],
    basis: &basis::MRR,
    parts: &[],
    charts: Some(Charts { name: "MRR by product", labels: "product", shape: Shape::Bars }),
    notes: &NOTES,
    compute,
};

const NOTES: [&str; 5] = [
    "Active and past-due subscriptions. Stripe's dashboard can differ, since here:",
    "Trials, metered prices and subscriptions that cancel at period end count as zero.",
    "Forever and repeating discounts come off, as does tax within a price. One-time discounts do not.",
    "A month has 30 days or 52/12 weeks, and a fixed discount is spread over its period.",
    "Paused collection changes nothing, and currencies are not converted.",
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

    fn line(&self, labels: [&str; 3]) -> Vec<ReportValue> {
        let mut line = line(labels.map(ReportValue::from), [self.mrr, self.mrr * Decimal::from(12)]);
        line.extend([self.subscriptions.len(), self.customers.len()].map(ReportValue::Count));
        line
    }
}

/// The items of the subscriptions that count. A `where` on the subscriptions does not reach the tab of their items.
pub fn counted_items(books: &Books) -> impl Iterator<Item = &Item> {
    let counted = books.subscriptions.iter().filter(|it| matches!(&*it.status, "active" | "past_due"));
    let counted: BTreeSet<_> = counted.map(|it| &it.id).collect();
    books.subscription_items.iter().filter(move |item| counted.contains(&item.subscription))
}

/// By currency, product name and product id.
type Sums<'a> = BTreeMap<(&'a str, &'a str, &'a str), Sum<'a>>;

fn compute(inputs: &Inputs<'_>) -> Statement {
    let (mut sums, mut totals, mut names) = (Sums::new(), BTreeMap::<_, Sum<'_>>::new(), BTreeMap::new());
    for item in counted_items(inputs.books).filter(|item| !item.mrr.is_zero()) {
        let (currency, id) = (&*item.currency, either(&item.product, NO_PRODUCT));
        let name = *names.entry(id).or_insert(either(&item.product_name, id));
        for sum in [sums.entry((currency, name, id)).or_default(), totals.entry(currency).or_default()] {
            sum.add(item.mrr, &item.subscription, &item.customer);
        }
    }

    let mut products: Vec<_> = sums.iter().collect();
    products.sort_by_key(|((currency, ..), sum)| (*currency, Reverse(sum.mrr)));

    Statement {
        lines: products.iter().map(|((currency, name, id), sum)| sum.line([currency, id, name])).collect(),
        totals: totals.iter().map(|(currency, sum)| sum.line([TOTAL, currency, ""])).collect(),
        gaps: gaps(counted_items(inputs.books).map(|item| &item.mrr_note)),
        series: series(&sums, &totals),
        ..Statement::default()
    }
}

/// A `Partial` line for each of these notes that puts a figure in doubt.
pub fn gaps<'a>(notes: impl Iterator<Item = &'a Arc<str>>) -> Vec<String> {
    let notes: Vec<_> = notes.filter(|note| !note.is_empty()).collect();
    let gaps = DOUBTS.into_iter().filter_map(|(note, effect)| {
        let affected = notes.iter().filter(|it| ****it == *note).count();
        (affected > 0).then(|| format!("An item with the mrr_note {note:?} {effect}: {}.", count(affected, "item")))
    });
    gaps.collect()
}

/// Products are ranked by their largest share of any one currency, since currencies cannot be compared.
fn series(sums: &Sums<'_>, totals: &BTreeMap<&str, Sum<'_>>) -> Series {
    let currencies = most_frequent_first(totals.iter().map(|(currency, sum)| (*currency, sum.subscriptions.len())));
    let mut ranked: Vec<_> = sums.iter().collect();
    ranked.sort_by_key(|((currency, ..), sum)| Reverse(sum.mrr.checked_div(totals[currency].mrr)));
    let mut points = indexmap::IndexMap::<&str, _>::new();
    for ((currency, product, _), sum) in ranked {
        let has_bar = points.contains_key(product) || points.len() < CHARTED_PRODUCTS;
        let values = points
            .entry(if has_bar { product } else { "(others)" })
            .or_insert_with(|| vec![Decimal::ZERO; currencies.len()]);
        values
            .iter_mut()
            .zip(&currencies)
            .filter(|(_, code)| code == currency)
            .for_each(|(value, _)| *value += sum.mrr);
    }
    Series {
        charts: currencies.into_iter().map(|code| (Series::title("MRR by product", &code), vec![code])).collect(),
        points: points.into_iter().map(|(product, values)| (product.into(), values)).collect(),
    }
}
