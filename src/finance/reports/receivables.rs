//! What each customer owes, by how long it is overdue: today, and when the last month ended.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::statement::{ReportValue, Statement, add, line};
use super::{Report, basis};
use crate::finance::books::{Amount, Invoice, either};
use crate::finance::calendar::{DAY, Time};
use crate::model::cell::CellKind::{Money, Text};
use crate::model::look::TOTAL;

pub const REPORT: Report = Report {
    name: "Receivables",
    columns: &[
        ("customer", Text),
        ("currency", Text),
        ("customer_name", Text),
        ("not_due", Money),
        ("days_1_30", Money),
        ("days_31_60", Money),
        ("days_61_90", Money),
        ("days_91_120", Money),
        ("over_120", Money),
        ("total", Money),
    ],
    key: &["customer", "currency"],
    basis: &basis::OPEN_INVOICES,
    parts: &[],
    charts: None,
    notes: &["Age is in days past the due date or, with none, past finalizing."],
    compute: |inputs| {
        let open = inputs.books.invoices.iter().filter(|it| &*it.status == "open");
        age(open.map(|it| (it, it.amount_remaining)), inputs.calendar.now)
    },
};

pub const AT_MONTH_END: Report = Report {
    name: "Receivables at month end",
    basis: &basis::PAST_DEBTS,
    compute: |inputs| {
        let month = inputs.calendar.closed_month();
        let statement = age(inputs.ledger().owed_at_close.iter().copied(), inputs.calendar.end(month));
        Statement { as_of: Some(month.last_of_month()), ..statement }
    },
    ..REPORT
};

/// The last day overdue in each bucket but the last.
const BUCKET_ENDS: [i64; 5] = [0, 30, 60, 90, 120];
const SUM: usize = BUCKET_ENDS.len() + 1;

type Owed = [Amount; SUM + 1];

fn age<'a>(debts: impl Iterator<Item = (&'a Invoice, Amount)>, at: Time) -> Statement {
    let (mut customers, mut totals) = (BTreeMap::<_, (&str, Owed)>::new(), BTreeMap::<_, Owed>::new());
    for (invoice, amount) in debts.filter(|(_, amount)| !amount.is_zero()) {
        // An invoice that is charged automatically has no due date, since it is due at once.
        let overdue = at - invoice.due_date.or(invoice.issued_at()).unwrap_or(at);
        let mut owed = Owed::default();
        owed[BUCKET_ENDS.partition_point(|days| overdue > days * DAY)] = amount;
        owed[SUM] = amount;

        let (currency, customer) = (&*invoice.currency, either(&invoice.customer, "(no customer)"));
        add(&mut customers.entry((currency, customer)).or_insert((&invoice.customer_name, Owed::default())).1, owed);
        add(totals.entry(currency).or_default(), owed);
    }

    let mut largest_first: Vec<_> = customers.into_iter().collect();
    largest_first.sort_by_key(|((currency, _), (_, owed))| (*currency, Reverse(owed[SUM])));
    let lines = largest_first
        .into_iter()
        .map(|((currency, customer), (name, owed))| line([customer, currency, name].map(ReportValue::from), owed));
    let totals = totals.into_iter().map(|(currency, owed)| line([TOTAL, currency, ""].map(ReportValue::from), owed));
    Statement { lines: lines.collect(), totals: totals.collect(), ..Statement::default() }
}
