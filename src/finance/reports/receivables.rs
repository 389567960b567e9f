//! What each customer owes on open invoices, by how long it is overdue.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::SignedDuration;
use rust_decimal::Decimal;

use super::statement::{ReportValue, Statement, add, line};
use super::{Coverage, Need, Report, ReportInput};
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
    key_columns: 2,
    needs: &[Need {
        stream: "invoices",
        fields: &[
            "status",
            "customer",
            "customer_name",
            "currency",
            "amount_remaining",
            "due_date",
            "finalized_at",
            "created",
        ],
    }],
    is_dated: false,
    charts: None,
    compute,
};

/// The last day overdue in each bucket but the last.
const BUCKET_ENDS: [i64; 5] = [0, 30, 60, 90, 120];
const SUM: usize = BUCKET_ENDS.len() + 1;

type Owed = [Decimal; SUM + 1];

fn compute(sources: &[&ReportInput], scope: &Coverage) -> Statement {
    let invoices = sources[0];
    let now = invoices.zone.to_datetime(scope.now);
    let (mut customers, mut totals) = (BTreeMap::<_, (String, Owed)>::new(), BTreeMap::<_, Owed>::new());
    for invoice in
        invoices.records().filter(|it| it.text("status") == "open" && !it.amount("amount_remaining").is_zero())
    {
        // An invoice that is charged automatically has no due date, since it is due at once.
        let due = ["due_date", "finalized_at", "created"].into_iter().find_map(|field| invoice.time(field));
        let overdue = now.duration_since(due.unwrap_or(now));
        let bucket = BUCKET_ENDS.partition_point(|days| overdue > SignedDuration::from_hours(24 * days));
        let mut owed = Owed::default();
        owed[bucket] = invoice.amount("amount_remaining");
        owed[SUM] = owed[bucket];

        let currency = invoice.text("currency");
        let customer = invoice.name("customer", "customer", "(no customer)");
        let name = || (invoice.name("customer_name", "customer_name", ""), Owed::default());
        add(&mut customers.entry((currency, customer)).or_insert_with(name).1, owed);
        add(totals.entry(currency).or_default(), owed);
    }

    let mut largest_first: Vec<_> = customers.into_iter().collect();
    largest_first.sort_by_key(|((currency, _), (_, owed))| (*currency, Reverse(owed[SUM])));
    let lines = largest_first.into_iter().map(|((currency, customer), (name, owed))| {
        line([ReportValue::Text(customer), currency.into(), ReportValue::Text(name)], owed)
    });
    let totals =
        totals.into_iter().map(|(currency, owed)| line([TOTAL.into(), currency.into(), ReportValue::Blank], owed));
    let note = format!("Open invoices on {}, by days past the due date or, with none, past finalizing.", now.date());
    Statement { lines: lines.chain(totals).collect(), notes: vec![note], ..Statement::default() }
}
