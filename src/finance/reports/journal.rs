//! Each month's entry, with one line for each account.

use super::statement::{ReportValue, Statement, month_line};
use super::{Inputs, Report, basis};
use crate::model::cell::CellKind::{Date, Money, Text};

pub const REPORT: Report = Report {
    name: "Journal",
    columns: &[("month", Date), ("currency", Text), ("account", Text), ("debit", Money), ("credit", Money)],
    key: &["month", "currency", "account"],
    basis: &basis::JOURNAL,
    parts: &[],
    charts: None,
    notes: &[NOTE],
    compute,
};

const NOTE: &str = "Payments clearing keeps a balance in two currencies where Stripe converted a payment.";

fn compute(inputs: &Inputs<'_>) -> Statement {
    let mut lines = Vec::new();
    for (currency, months) in &inputs.ledger().currencies {
        for (month, postings) in months {
            for (account, amount) in postings.accounts().into_iter().filter(|(_, amount)| !amount.is_zero()) {
                let blank_debit = amount.is_sign_negative().then_some(ReportValue::Blank);
                let labels = [account.name().into()].into_iter().chain(blank_debit);
                lines.push(month_line(*month, currency, labels, [amount.abs()]));
            }
        }
    }
    Statement::by_month(lines)
}
