//! Tax by jurisdiction: what was invoiced in each month, less that month's credit notes and voids.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::statement::{ReportValue, Statement, month_line};
use super::{Inputs, Report, basis};
use crate::finance::books::Amount;
use crate::finance::calendar::Time;
use crate::finance::derived::read_places;
use crate::model::cell::CellKind::{Date, Money, Text};

pub const REPORT: Report = Report {
    name: "Tax",
    columns: &[("month", Date), ("currency", Text), ("jurisdiction", Text), ("tax", Money)],
    key: &["month", "currency", "jurisdiction"],
    basis: &basis::TAX,
    parts: &[],
    charts: None,
    notes: &[NOTE],
    compute,
};

const NOTE: &str =
    "Invoiced, less the month's credit notes and voids. Bad debt, and refunds with no credit note, stay in.";
const UNKNOWN_PLACE: &str = "(unknown)";

fn compute(inputs: &Inputs<'_>) -> Statement {
    let Inputs { books, calendar, .. } = inputs;
    let mut sums = BTreeMap::<_, Amount>::new();
    let mut book = |currency, tax: Amount, places: &str, from: Option<Time>, until: Option<Time>, sign: Amount| {
        let mut places = read_places(places);
        places.push((UNKNOWN_PLACE.into(), tax - places.iter().map(|(_, amount)| amount).sum::<Amount>()));
        for (place, amount) in places.into_iter().filter(|(_, amount)| !amount.is_zero() && from.is_some()) {
            for (at, sign) in [(from, sign), (until, -sign)].into_iter().filter_map(|(at, sign)| Some((at?, sign))) {
                *sums.entry((calendar.month(at), currency, place.clone())).or_default() += sign * amount;
            }
        }
    };
    for it in &books.invoices {
        book(&*it.currency, it.tax, &it.tax_by_place, it.issued_at(), it.void_at(), Amount::ONE);
    }
    // A void takes off only the tax that the invoice's credit notes have left.
    let voids: HashMap<_, _> = books.invoices.iter().filter_map(|it| Some((&it.id, it.void_at()?))).collect();
    for it in &books.credit_notes {
        let until = it.voided_at.or(voids.get(&it.invoice).copied());
        book(&*it.currency, it.tax, &it.tax_by_place, it.created, until, Amount::NEGATIVE_ONE);
    }
    let line = |((month, currency, place), tax)| month_line(month, currency, [ReportValue::Text(place)], [tax]);
    Statement::by_month(sums.into_iter().map(line))
}
