//! What was billed, by month, currency and product.

use std::collections::BTreeMap;

use super::statement::{ReportValue, Statement, add, line, month_line};
use super::{Charts, Inputs, NO_PRODUCT, Report, basis};
use crate::finance::books::{Amount, Groups, either};
use crate::model::cell::CellKind::{Date, Money, Text};
use crate::model::look::{Shape, TOTAL};

pub const REPORT: Report = Report {
    name: "Revenue",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("product_id", Text),
        ("product", Text),
        ("billed", Money),
        ("discounts", Money),
        ("tax", Money),
        ("not_invoiced", Money),
    ],
    key: &["month", "currency", "product_id"],
    basis: &basis::BILLINGS,
    parts: &[&basis::UNINVOICED],
    charts: Some(Charts { name: "Revenue by month", labels: "month", shape: Shape::Columns }),
    notes: &NOTES,
    compute,
};

const NOTES: [&str; 2] = [
    "Billed is after discounts and before tax, by the month of finalizing. A void comes off in its own month.",
    "Credit notes and refunds do not come off. Payments that have no invoice are under not_invoiced.",
];
/// These stand in for a product.
const UNEXPLAINED: &str = "(not on a line)";
const UNINVOICED: &str = "(payments, no invoice)";

/// What was billed, the discounts, the tax, and what was paid with no invoice.
type Sums = [Amount; 4];

fn compute(inputs: &Inputs<'_>) -> Statement {
    let Inputs { books, calendar, .. } = *inputs;
    let (mut sums, mut totals) = (BTreeMap::<_, (&str, Sums)>::new(), BTreeMap::<_, Sums>::new());
    let mut book = |at, currency, id, name, amounts: Sums| {
        add(&mut sums.entry((calendar.month(at), currency, id)).or_insert((name, Sums::default())).1, amounts);
        add(totals.entry(currency).or_default(), amounts);
    };
    let lines = Groups::of(&books.invoice_line_items, |it| &it.invoice);
    for invoice in &books.invoices {
        // An older invoice is in the tab only while it is open, so counting it would make its month fall when it is paid.
        let Some(issued_at) = invoice.issued_at().filter(|&at| inputs.covers(at)) else { continue };
        let void = invoice.void_at().map(|at| (at, Amount::NEGATIVE_ONE));
        for (at, sign) in [(issued_at, Amount::ONE)].into_iter().chain(void) {
            let mut rest = [invoice.net(), Amount::ZERO, invoice.tax, Amount::ZERO];
            for line in lines.get(&invoice.id) {
                let id = either(&line.product, NO_PRODUCT);
                let amounts = [line.billed, line.discount_amount, line.tax, Amount::ZERO];
                book(at, &*invoice.currency, id, either(&line.product_name, id), amounts.map(|it| it * sign));
                add(&mut rest, [-line.billed, Amount::ZERO, -line.tax, Amount::ZERO]);
            }
            // Under a `where` on the lines, the rest would bring back what it leaves out.
            if rest != Sums::default() && !inputs.has_filtered_lines {
                book(at, &*invoice.currency, UNEXPLAINED, UNEXPLAINED, rest.map(|it| it * sign));
            }
        }
    }
    if inputs.has(&basis::UNINVOICED) {
        for (at, currency, amount) in books.uninvoiced(calendar) {
            book(at, currency, UNINVOICED, UNINVOICED, [Amount::ZERO, Amount::ZERO, Amount::ZERO, amount]);
        }
    }

    let mut by_name: Vec<_> = sums.into_iter().collect();
    by_name.sort_by_key(|&((month, currency, _), (name, _))| (month, currency, name));
    let lines = by_name.into_iter().map(|((month, currency, id), (name, sums))| {
        month_line(month, currency, [id, name].map(ReportValue::from), sums)
    });
    let statement = Statement::by_month(lines);
    let totals =
        totals.into_iter().map(|(currency, sums)| line([TOTAL, currency, "", ""].map(ReportValue::from), sums));
    let series = inputs.monthly_charts("Revenue by month", statement.figures(&REPORT, "billed"));
    Statement { totals: totals.collect(), series, ..statement }
}
