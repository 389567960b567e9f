//! The two roll-forwards: of receivables, and of the Stripe balance.

use super::statement::{Statement, month_line};
use super::{Inputs, Report, basis};
use crate::finance::ledger::{Account, Cause, Roll};
use crate::model::cell::CellKind::{Date, Money, Text};

pub const RECEIVABLES: Report = Report {
    name: "Receivables by month",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("opening", Money),
        ("invoiced", Money),
        ("paid", Money),
        ("credited", Money),
        ("voided", Money),
        ("written_off", Money),
        ("customer_balance", Money),
        ("closing", Money),
    ],
    key: &["month", "currency"],
    basis: &basis::RECEIVABLES,
    parts: &[],
    charts: None,
    notes: &["Amounts are with tax. Paid includes payments outside Stripe."],
    compute: |inputs| {
        use Cause::{BalanceApplied, Credited, Invoiced, Paid, Voided, WrittenOff};
        let causes = [Invoiced, Paid, Credited, Voided, WrittenOff, BalanceApplied];
        roll(inputs, Account::Receivable, causes)
    },
};

pub const BALANCE: Report = Report {
    name: "Balance",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("opening", Money),
        ("charges", Money),
        ("refunds", Money),
        ("disputes", Money),
        ("fees", Money),
        ("payouts", Money),
        ("other", Money),
        ("closing", Money),
    ],
    key: &["month", "currency"],
    basis: &basis::BALANCE,
    parts: &[],
    charts: None,
    notes: &["Pending funds count. An automatic payout leaves on its day of arrival."],
    compute: |inputs| {
        use Cause::{Disputed, Fee, Other, Paid, PaidOut, Refunded};
        roll(inputs, Account::StripeBalance, [Paid, Refunded, Disputed, Fee, PaidOut, Other])
    },
};

fn roll(inputs: &Inputs<'_>, account: Account, causes: [Cause; 6]) -> Statement {
    let line = |Roll { month, currency, opening, postings, closing }| {
        let movements = causes.map(|cause| postings.by(account, cause));
        month_line(month, currency, [], [opening].into_iter().chain(movements).chain([closing]))
    };
    Statement::by_month(inputs.ledger().roll_forward(account).into_iter().map(line))
}
