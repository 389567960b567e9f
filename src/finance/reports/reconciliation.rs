//! Each payout beside the balance transactions that it paid out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::statement::{ReportValue, Statement, add, line};
use super::{Inputs, Report, basis};
use crate::finance::books::{Amount, Books};
use crate::finance::ledger::Cause;
use crate::model::cell::CellKind::{Date, Money, Text};
use crate::model::look::TOTAL;

pub const REPORT: Report = Report {
    name: "Reconciliation",
    columns: &[
        ("payout", Text),
        ("currency", Text),
        ("arrival_date", Date),
        ("status", Text),
        ("amount", Money),
        ("gross", Money),
        ("fees", Money),
        ("net", Money),
        ("difference", Money),
        ("charges", Money),
        ("refunds", Money),
        ("disputes", Money),
        ("other", Money),
        ("remark", Text),
    ],
    key: &["payout", "currency"],
    basis: &basis::RECONCILIATION,
    parts: &[],
    charts: None,
    notes: &NOTES,
    compute,
};

const NOTES: [&str; 2] = [
    "Difference is amount less net. Charges, refunds, disputes and other add up to gross.",
    "A payout that is not itemised counts only under amount. A failed one came back, so it nets to zero in a total.",
];

/// The sums of one payout's transactions.
#[derive(Clone, Copy, Default)]
pub struct Items {
    pub net: Amount,
    fees: Amount,
    charges: Amount,
    refunds: Amount,
    disputes: Amount,
    other: Amount,
}

impl Items {
    /// The report's columns from `gross` to `other`, for a payout of `amount`.
    fn columns(self, amount: Amount) -> [Amount; 8] {
        let Self { net, fees, charges, refunds, disputes, other } = self;
        [charges + refunds + disputes + other, fees, net, amount - net, charges, refunds, disputes, other]
    }
}

/// The sums by the payout's id.
pub fn itemise(books: &Books) -> HashMap<&str, Items> {
    let mut itemised = HashMap::<_, Items>::new();
    // Stripe lists a payout's own transaction among those that it holds, where it would cancel them out.
    for it in books.balance_transactions.iter().filter(|it| it.source != it.payout) {
        let items = itemised.entry(&*it.payout).or_default();
        items.net += it.net;
        items.fees += it.fee;
        match Cause::of_category(&it.reporting_category) {
            Cause::Paid => items.charges += it.amount,
            Cause::Refunded => items.refunds += it.amount,
            Cause::Disputed => items.disputes += it.amount,
            Cause::Fee => items.fees -= it.amount,
            _ => items.other += it.amount,
        }
    }
    itemised
}

fn compute(inputs: &Inputs<'_>) -> Statement {
    let itemised = itemise(inputs.books);
    let covered = inputs.books.payouts.iter().filter(|it| it.arrival_date.is_none_or(|day| inputs.covers(day)));
    let mut latest_first: Vec<_> = covered.collect();
    latest_first.sort_by_key(|payout| (Reverse(payout.arrival_date), &payout.id));
    let (mut lines, mut totals) = (Vec::new(), BTreeMap::<_, (Amount, [Amount; 8])>::new());
    for payout in latest_first {
        let (currency, items) = (&*payout.currency, itemised.get(&*payout.id).copied());
        let remark = match items {
            Some(items) if items.net == payout.amount => "",
            Some(_) => "Does not add up",
            None if payout.automatic == Some(false) => "Manual, so not itemised",
            None => "No transactions yet",
        };
        let arrival = payout.arrival_date.map_or(ReportValue::Blank, |at| ReportValue::Day(inputs.calendar.day(at)));
        let mut line = line(
            [(*payout.id).into(), currency.into(), arrival, (*payout.status).into()],
            [payout.amount].into_iter().chain(items.into_iter().flat_map(|it| it.columns(payout.amount))),
        );
        line.resize(REPORT.columns.len() - 1, ReportValue::Blank);
        line.push(remark.into());
        lines.push(line);

        // The money of a failed payout is under `other` in a later one, so it comes off `other` here.
        let (amount, items) = match &*payout.status {
            "failed" | "canceled" => {
                (Amount::ZERO, items.map(|it| Items { net: Amount::ZERO, other: it.other - it.net, ..it }))
            }
            _ => (payout.amount, items),
        };
        let total = totals.entry(currency).or_default();
        total.0 += amount;
        add(&mut total.1, items.map(|it| it.columns(amount)).unwrap_or_default());
    }
    let totals = totals.into_iter().map(|(currency, (amount, sums))| {
        line([TOTAL, currency, "", ""].map(ReportValue::from), [amount].into_iter().chain(sums))
    });
    Statement { lines, totals: totals.collect(), ..Statement::default() }
}
