//! Ties between figures that are found in different ways. Each compares two amounts for every record or currency.

use std::collections::{BTreeMap, HashSet};

use super::basis::{self, Basis};
use super::statement::Statement;
use super::{Inputs, Report, reconciliation};
use crate::finance::books::{Amount, Groups};
use crate::finance::calendar::Time;
use crate::finance::ledger::Account;
use crate::model::cell::CellKind::Text;
use crate::text::count;

pub const REPORT: Report = Report {
    name: "Checks",
    columns: &[("check", Text), ("result", Text), ("detail", Text)],
    key: &["check"],
    basis: &basis::NOTHING,
    parts: &[&basis::INVOICE_CHECKS, &basis::PAYMENT_CHECKS, &basis::RECONCILIATION],
    charts: None,
    notes: &["Each check compares two figures that Stripe gives in different places."],
    compute: |inputs| {
        let line = |it: Outcome| [it.name, if it.holds { "ok" } else { "differs" }, &it.detail].map(Into::into).into();
        Statement { lines: run(inputs).into_iter().map(line).collect(), ..Statement::default() }
    },
};

/// A charge's balance transaction can take an hour to appear, and the poll of their list another.
const SETTLING_TIME: Time = 2 * 3600;

/// What is compared, and its two amounts.
type Ties<'a> = Vec<(&'a str, Amount, Amount)>;

struct Check {
    name: &'static str,
    /// What one tie is of.
    noun: &'static str,
    basis: &'static Basis,
    ties: for<'a> fn(&Inputs<'a>) -> Ties<'a>,
}

pub const COUNT: usize = 7;

const CHECKS: [Check; COUNT] = [
    Check { name: "Lines equal invoices", noun: "invoice", basis: &basis::INVOICE_CHECKS, ties: lines },
    Check { name: "Receivables equal debts", noun: "balance", basis: &basis::INVOICE_CHECKS, ties: receivables },
    Check { name: "Credit notes equal credits", noun: "invoice", basis: &basis::INVOICE_CHECKS, ties: credit_notes },
    Check { name: "Payments have charges", noun: "invoice", basis: &basis::PAYMENT_CHECKS, ties: payments },
    Check { name: "Charges are in the balance", noun: "charge", basis: &basis::PAYMENT_CHECKS, ties: charges },
    Check { name: "Refunds equal refunded", noun: "charge", basis: &basis::PAYMENT_CHECKS, ties: refunds },
    Check { name: "Payouts equal their items", noun: "payout", basis: &basis::RECONCILIATION, ties: payouts },
];

pub struct Outcome {
    pub name: &'static str,
    pub holds: bool,
    detail: String,
}

/// Runs the checks whose records can be had.
pub fn run(inputs: &Inputs<'_>) -> Vec<Outcome> {
    let outcome = |check: &Check| {
        let ties = (check.ties)(inputs);
        let differing = || ties.iter().filter(|(_, one, other)| one != other);
        let compared = count(ties.len(), check.noun);
        let detail = match differing().min() {
            None => format!("{compared} compared"),
            Some((id, one, other)) => {
                let (one, other) = (one.normalize(), other.normalize());
                format!("{} of {compared}, such as {id}: {one} against {other}", differing().count())
            }
        };
        Outcome { name: check.name, holds: differing().next().is_none(), detail }
    };
    CHECKS.iter().filter(|check| inputs.has(check.basis)).map(outcome).collect()
}

fn lines<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let lines = Groups::of(&inputs.books.invoice_line_items, |it| &it.invoice);
    let billed = |id| lines.get(id).iter().map(|line| line.billed).sum::<Amount>();
    let issued = inputs.books.invoices.iter().filter(|it| it.issued_at().is_some());
    let known: HashSet<_> = inputs.books.invoices.iter().map(|it| &it.id).collect();
    let strays = inputs.books.invoice_line_items.iter().filter(|it| !known.contains(&it.invoice));
    let ties = issued.map(|it| (&*it.id, billed(&it.id) + it.shipping_amount, it.net()));
    ties.chain(strays.map(|it| (&*it.invoice, it.billed, Amount::ZERO))).collect()
}

/// The roll-forward's last `closing` against what Stripe says is left on the open invoices.
fn receivables<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let mut sums = BTreeMap::<_, (Amount, Amount)>::new();
    for roll in inputs.ledger().roll_forward(Account::Receivable) {
        sums.entry(roll.currency).or_default().0 = roll.closing;
    }
    for invoice in inputs.books.invoices.iter().filter(|it| &*it.status == "open") {
        sums.entry(&invoice.currency).or_default().1 += invoice.amount_remaining;
    }
    sums.into_iter().map(|(currency, (closing, open))| (currency, closing, open)).collect()
}

fn credit_notes<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let notes = Groups::of(inputs.books.credit_notes.iter().filter(|it| it.voided_at.is_none()), |it| &it.invoice);
    let credited = |id| notes.get(id).iter().map(|note| note.total).sum();
    inputs.books.invoices.iter().map(|it| (&*it.id, credited(&it.id), it.credited_amount)).collect()
}

/// Each invoice's payments against those of them that a successful charge covers.
fn payments<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let mut sums = BTreeMap::<&str, (Amount, Amount)>::new();
    inputs.books.collected_payments().for_each(|it| sums.entry(&it.invoice).or_default().0 += it.amount_paid);
    for (charge, payments) in inputs.books.charges_with_payments() {
        let mut left = charge.amount;
        for payment in payments {
            let covered = left.min(payment.amount_paid);
            sums.entry(&payment.invoice).or_default().1 += covered;
            left -= covered;
        }
    }
    sums.into_iter().map(|(invoice, (paid, charged))| (invoice, paid, charged)).collect()
}

/// A charge that Stripe converted need only have its transaction, whose amount is in another currency.
fn charges<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let transactions = inputs.books.balance_transactions.iter().filter(|it| &*it.reporting_category == "charge");
    let by_source = Groups::of(transactions, |it| &it.source);
    let settled_by = Some(inputs.calendar.now - SETTLING_TIME);
    let settled = inputs.books.charges.iter().filter(|it| it.is_collected() && it.created < settled_by);
    let ties = settled.map(|charge| {
        let own = by_source.get(&charge.id).iter();
        let found = own.map(|it| if it.currency == charge.currency { it.amount } else { charge.amount });
        (&*charge.id, charge.amount, found.sum())
    });
    ties.collect()
}

fn refunds<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let refunds = Groups::of(inputs.books.refunds.iter().filter(|it| !it.has_failed()), |it| &it.charge);
    let refunded = |id| refunds.get(id).iter().map(|refund| refund.amount).sum();
    let collected = inputs.books.charges.iter().filter(|it| it.is_collected());
    collected.map(|it| (&*it.id, refunded(&it.id), it.amount_refunded)).collect()
}

fn payouts<'a>(inputs: &Inputs<'a>) -> Ties<'a> {
    let itemised = reconciliation::itemise(inputs.books);
    inputs.books.payouts.iter().filter_map(|it| Some((&*it.id, it.amount, itemised.get(&*it.id)?.net))).collect()
}
