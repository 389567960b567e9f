//! Each payout beside the balance transactions that it paid out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use rust_decimal::Decimal;

use super::statement::{ReportValue, Statement, add, line};
use super::{Coverage, InputRecord, Need, Report, ReportInput};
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
    key_columns: 2,
    needs: &[
        Need { stream: "payouts", fields: &["id", "status", "currency", "amount", "arrival_date", "automatic"] },
        Need {
            stream: "balance_transactions",
            fields: &["payout", "source", "reporting_category", "currency", "amount", "fee", "net"],
        },
    ],
    is_dated: true,
    charts: None,
    compute,
};

const NOTES: [&str; 2] = [
    "Difference is amount less net. Charges, refunds, disputes and other add up to gross.",
    "Totals leave out failed and canceled payouts. One that is not itemised counts only under amount.",
];

/// The report's columns from `gross` to `other`.
type PayoutSums = [Decimal; 8];
const NET: usize = 2;
const DIFFERENCE: usize = 3;

fn sums_of(transaction: InputRecord<'_>) -> PayoutSums {
    let mut sums = PayoutSums::default();
    sums[..=NET].copy_from_slice(&["amount", "fee", "net"].map(|field| transaction.amount(field)));
    let category = match transaction.text("reporting_category") {
        "charge" | "charge_failure" | "partial_capture_reversal" => 0,
        "refund" | "refund_failure" => 1,
        "dispute" | "dispute_reversal" => 2,
        _ => 3,
    };
    sums[DIFFERENCE + 1 + category] = sums[0];
    sums
}

fn compute(sources: &[&ReportInput], _: &Coverage) -> Statement {
    let (payouts, transactions) = (sources[0], sources[1]);
    let mut itemised = HashMap::<_, PayoutSums>::new();
    // Stripe lists a payout's own transaction among those that it holds, where it would cancel them out.
    for transaction in transactions.records().filter(|it| it.text("source") != it.text("payout")) {
        add(itemised.entry(transaction.text("payout")).or_default(), sums_of(transaction));
    }

    let mut latest_first: Vec<_> = payouts.records().collect();
    latest_first.sort_by_cached_key(|payout| (Reverse(payout.time("arrival_date")), payout.text("id")));
    let (mut lines, mut totals) = (Vec::new(), BTreeMap::<_, (Decimal, PayoutSums)>::new());
    for payout in latest_first {
        let [id, currency, status] = ["id", "currency", "status"].map(|field| payout.text(field));
        let amount = payout.amount("amount");
        let mut sums = itemised.get(id).copied();
        sums.iter_mut().for_each(|sums| sums[DIFFERENCE] = amount - sums[NET]);
        let remark = match sums {
            Some(sums) if sums[DIFFERENCE].is_zero() => "",
            Some(_) => "Does not add up",
            None if payout.is_false("automatic") => "Manual, so not itemised",
            None => "No transactions yet",
        };
        let arrival = payout.time("arrival_date").map_or(ReportValue::Blank, |time| ReportValue::Day(time.date()));
        let mut line = line(
            [id.into(), currency.into(), arrival, status.into()],
            [amount].into_iter().chain(sums.into_iter().flatten()),
        );
        line.resize(REPORT.columns.len() - 1, ReportValue::Blank);
        line.push(remark.into());
        lines.push(line);
        if !matches!(status, "failed" | "canceled") {
            let total = totals.entry(currency).or_default();
            total.0 += amount;
            add(&mut total.1, sums.unwrap_or_default());
        }
    }
    lines.extend(totals.into_iter().map(|(currency, (amount, sums))| {
        line([TOTAL.into(), currency.into(), ReportValue::Blank, ReportValue::Blank], [amount].into_iter().chain(sums))
    }));
    Statement { lines, notes: NOTES.map(String::from).into(), ..Statement::default() }
}
