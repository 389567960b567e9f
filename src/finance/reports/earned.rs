//! Revenue as it is earned, with its reversals and what is still deferred.

use super::statement::{Statement, month_line};
use super::{Charts, Inputs, Report, basis};
use crate::finance::books::Amount;
use crate::finance::ledger::Account::{BadDebt, CreditNotes, Deferred, Disputes, Recovered, Refunds, Revenue, Voids};
use crate::finance::ledger::Roll;
use crate::model::cell::CellKind::{Date, Money, Text};
use crate::model::look::Shape;

pub const REPORT: Report = Report {
    name: "Earned revenue",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("earned", Money),
        ("credit_notes", Money),
        ("refunds", Money),
        ("disputes", Money),
        ("voids", Money),
        ("bad_debt", Money),
        ("recovered", Money),
        ("net", Money),
        ("deferred", Money),
    ],
    key: &["month", "currency"],
    basis: &basis::EARNED,
    parts: &[],
    charts: Some(Charts { name: "Net revenue by month", labels: "month", shape: Shape::Columns }),
    notes: &NOTES,
    compute,
};

const NOTES: [&str; 2] = [
    "An invoice line is earned by the second over its period, before tax. Deferred is as at the month's end.",
    "Payments with no invoice are not here. Revenue and the Journal show them.",
];

fn compute(inputs: &Inputs<'_>) -> Statement {
    let line = |Roll { month, currency, postings, closing, .. }| {
        let parts = [Revenue, CreditNotes, Refunds, Disputes, Voids, BadDebt, Recovered].map(|it| -postings.of(it));
        month_line(month, currency, [], parts.into_iter().chain([parts.iter().sum::<Amount>(), -closing]))
    };
    let statement = Statement::by_month(inputs.ledger().roll_forward(Deferred).into_iter().map(line));
    Statement { series: inputs.monthly_charts("Net revenue", statement.figures(&REPORT, "net")), ..statement }
}
