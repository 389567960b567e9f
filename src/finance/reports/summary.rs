//! The last month's figures on one screen, with a column for each currency. Each is taken from its own report.

use jiff::ToSpan;

use super::statement::{ReportValue, Series, Statement};
use super::{Charts, Inputs, Report, basis, checks, earned, mrr_history, revenue, roll_forward, tax};
use crate::finance::books::Amount;
use crate::model::cell::CellKind::Text;
use crate::model::look::Shape;

pub const REPORT: Report = Report {
    name: "Summary",
    columns: &[("section", Text), ("figure", Text)],
    key: &["section", "figure"],
    basis: &basis::NOTHING,
    parts: &[
        &basis::MRR_HISTORY,
        &basis::BILLINGS,
        &basis::EARNED,
        &basis::RECEIVABLES,
        &basis::BALANCE,
        &basis::TAX,
        &basis::INVOICE_CHECKS,
        &basis::PAYMENT_CHECKS,
        &basis::RECONCILIATION,
    ],
    charts: Some(Charts { name: "Summary charts", labels: "month", shape: Shape::Columns }),
    notes: &["The figures are of the last month that has ended. The charts are of the main currency."],
    compute,
};

/// A figure's label, and the columns of its report that add up to it.
type Figure = (&'static str, &'static str);

const SECTIONS: [(&str, &Report, &[Figure]); 6] = [
    (
        "MRR",
        &mrr_history::BY_MONTH,
        &[("Gained", "new expansion reactivation"), ("Lost", "contraction churn"), (MRR, "closing")],
    ),
    ("Revenue", &revenue::REPORT, &[("Billed", "billed")]),
    (
        "Revenue",
        &earned::REPORT,
        &[
            ("Earned", "earned"),
            ("Reversed, less recovered", "credit_notes refunds disputes voids bad_debt recovered"),
            (NET_REVENUE, "net"),
            ("Deferred at month end", "deferred"),
        ],
    ),
    ("Receivables", &roll_forward::RECEIVABLES, &[("Written off", "written_off"), ("Owed at month end", "closing")]),
    (
        "Cash",
        &roll_forward::BALANCE,
        &[("Charges", "charges"), ("Fees", "fees"), ("Payouts", "payouts"), ("At Stripe at month end", "closing")],
    ),
    ("Tax", &tax::REPORT, &[("Invoiced, net", "tax")]),
];
const MRR: &str = "MRR at month end";
const NET_REVENUE: &str = "Net revenue";

fn compute(inputs: &Inputs<'_>) -> Statement {
    let month = inputs.calendar.closed_month();
    let currencies = inputs.currencies();
    let mut lines = vec![
        vec!["Month".into(), ReportValue::Text(month.strftime("%B %Y").to_string())],
        vec!["Checks".into(), ReportValue::Text(verdict(inputs))],
    ];
    let (mut charted, mut gaps) = (Vec::new(), Vec::new());
    // A part of a month must not pass for the whole.
    let is_whole = inputs.covers(inputs.calendar.end(month.saturating_sub(1.month())));
    for (section, report, figures) in SECTIONS.into_iter().filter(|(_, report, _)| is_whole && inputs.has(report.basis))
    {
        let statement = report.compute(inputs);
        gaps.extend(statement.gaps.iter().cloned());
        for &(label, columns) in figures {
            let all: Vec<_> = columns.split(' ').flat_map(|column| statement.figures(report, column)).collect();
            let sum = |currency: &str| {
                let own = || all.iter().filter(|it| it.1 == currency && it.0 <= month);
                let amount = own().filter(|it| it.0 == month).map(|it| it.2).sum::<Amount>();
                own().next().map_or(ReportValue::Blank, |_| ReportValue::Amount(amount))
            };
            lines.push([section.into(), label.into()].into_iter().chain(currencies.iter().map(|it| sum(it))).collect());
            if let Some(main) = currencies.first().filter(|_| [MRR, NET_REVENUE].contains(&label)) {
                let title = format!("{label} ({})", main.to_uppercase());
                let own = all.iter().filter(|it| it.1 == main && it.0 <= month);
                charted.extend(own.map(|&(month, _, amount)| (month, title.clone(), amount)));
            }
        }
    }
    let series =
        Series::of_months(charted.iter().map(|(month, title, amount)| (*month, &**title, *amount)), str::to_owned);
    Statement { lines, currencies, series, gaps, as_of: Some(month.last_of_month()), ..Statement::default() }
}

fn verdict(inputs: &Inputs<'_>) -> String {
    let outcomes = checks::run(inputs);
    match (outcomes.iter().filter(|it| !it.holds).count(), outcomes.len()) {
        (0, checks::COUNT) => format!("All {} hold", checks::COUNT),
        (0, run) => format!("Only {run} of {} could be run", checks::COUNT),
        (failed, run) => format!("{failed} of {run} failed: see Checks"),
    }
}
