//! Each test gives a report its source tabs as text, and compares its lines.

use jiff::tz::TimeZone;
use pretty_assertions::assert_eq;
use rust_decimal::Decimal;

use super::statement::ReportValue;
use super::{Coverage, REPORTS, ReportInput, Statement};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::table::FieldValues;

const AMOUNTS: [&str; 8] = ["mrr", "billed", "discount_amount", "tax", "amount_remaining", "amount", "fee", "net"];
const TIMES: [&str; 4] = ["finalized_at", "created", "due_date", "arrival_date"];

/// Reads a header and rows of cells that are separated by commas. Fields that the header lacks are blank.
fn source(text: &str, fields: &[&str], amounts: CellKind) -> ReportInput {
    let mut lines = text.lines().map(|line| line.trim().split(',').collect::<Vec<_>>());
    let header = lines.next().unwrap();
    let kind = |field: &str| match field {
        _ if AMOUNTS.contains(&field) => amounts,
        _ if TIMES.contains(&field) => CellKind::Time,
        _ => CellKind::Text,
    };
    let value = |text: &str| match (Moment::parse(text), text.parse(), text.parse()) {
        (Some(time), ..) => Value::Number(time.serial(&TimeZone::UTC)),
        (_, Ok(number), _) => Value::Number(number),
        (.., Ok(flag)) => Value::Bool(flag),
        _ => Value::text(text),
    };
    let row = |cells: Vec<&str>| {
        let cell = |field| header.iter().position(|name| name == field).map(|at| value(cells[at]));
        fields.iter().map(|field| cell(field).unwrap_or_default()).collect()
    };
    let fields = fields.iter().map(|&field| (field.into(), Some(kind(field)))).collect();
    ReportInput::new(FieldValues { fields, rows: lines.map(row).collect() }, TimeZone::UTC)
}

fn compute_from(name: &str, tabs: &[&str], amounts: CellKind, since: Option<&str>) -> Statement {
    let report = REPORTS.iter().find(|report| report.name == name).unwrap();
    let sources: Vec<_> =
        tabs.iter().zip(report.needs).map(|(text, need)| source(text, need.fields, amounts)).collect();
    let scope = Coverage { since: since.map(|it| it.parse().unwrap()), now: "2026-06-30T12:00:00Z".parse().unwrap() };
    (report.compute)(&sources.iter().collect::<Vec<_>>(), &scope)
}

fn compute(name: &str, tabs: &[&str]) -> Statement {
    compute_from(name, tabs, CellKind::Money, None)
}

fn lines(statement: &Statement) -> Vec<String> {
    let shown = |entry: &ReportValue| match entry {
        ReportValue::Blank => String::new(),
        ReportValue::Text(text) => text.clone(),
        ReportValue::Day(day) => day.to_string(),
        ReportValue::Count(count) => count.to_string(),
        ReportValue::Amount(amount) => amount.normalize().to_string(),
    };
    statement.lines.iter().map(|line| line.iter().map(shown).collect::<Vec<_>>().join(",")).collect()
}

fn points(statement: &Statement) -> Vec<String> {
    let point = |(label, values): &(String, Vec<Decimal>)| format!("{label} {values:?}");
    statement.series.points.iter().map(point).collect()
}

#[test]
fn mrr_is_summed_by_currency_and_product() {
    let items = "subscription,customer,currency,product,product_name,mrr,mrr_note
        sub_1,cus_1,usd,prod_t,Team,0.1,
        sub_2,cus_1,usd,prod_t,Team,0.2,discount unknown
        sub_2,cus_1,usd,prod_s,,7,
        sub_3,cus_2,jpy,prod_t,Team,1500,
        sub_3,cus_2,jpy,prod_c,Calls,0,metered
        sub_3,cus_2,jpy,prod_x,Tiered,,price unknown
        sub_4,cus_3,usd,prod_t,Team,99,
        sub_filtered_out,cus_3,usd,prod_t,Team,99,";
    let statement = compute("MRR", &["id,status\nsub_1,active\nsub_2,past_due\nsub_3,active\nsub_4,canceled", items]);
    assert_eq!(
        lines(&statement),
        [
            "jpy,Team,1500,18000,1,1",
            "usd,prod_s,7,84,1,1",
            "usd,Team,0.3,3.6,2,1",
            "Total,jpy,1500,18000,1,1",
            "Total,usd,7.3,87.6,2,1"
        ]
    );
    assert_eq!(statement.series.currencies, ["usd", "jpy"]);
    assert_eq!(points(&statement), ["Team [0.3, 1500]", "prod_s [7, 0]"]);
    assert_eq!(
        statement.gaps,
        [
            "An item with the mrr_note \"price unknown\" is left out: 1 item.",
            "An item with the mrr_note \"discount unknown\" is counted in full: 1 item."
        ]
    );
}

#[test]
fn the_smallest_products_share_a_bar() {
    let items: String = (1..=13).map(|number| format!("\nsub_1,usd,p{number},{number}")).collect();
    let statement = compute("MRR", &["id,status\nsub_1,active", &format!("subscription,currency,product,mrr{items}")]);
    assert_eq!(points(&statement)[9..], ["p4 [4]", "(others) [6]"]);
}

const INVOICES: &str = "id,status,finalized_at,created
    in_1,paid,2026-01-31T23:59:59Z,2026-01-31
    in_2,open,2026-03-01,2026-02-27
    in_3,uncollectible,2026-03-31,2026-03-31
    in_4,void,2026-03-02,2026-03-02
    in_5,draft,,2026-03-02";
const LINES: &str = "invoice,currency,product_name,billed,discount_amount,tax
    in_1,usd,Team,1000,100,190
    in_2,usd,Team,500,0,0
    in_2,usd,,-200,0,0
    in_3,jpy,Team,1500,0,150
    in_4,usd,Team,7,0,0
    in_5,usd,Team,7,0,0";

#[test]
fn revenue_is_by_the_month_of_finalizing_in_major_units() {
    let statement = compute_from("Revenue", &[INVOICES, LINES], CellKind::Number, None);
    assert_eq!(
        lines(&statement),
        [
            "2026-03-01,jpy,Team,1500,0,150",
            "2026-03-01,usd,(no product),-2,0,0",
            "2026-03-01,usd,Team,5,0,0",
            "2026-01-01,usd,Team,10,1,1.9",
            "Total,jpy,,1500,0,150",
            "Total,usd,,13,1,1.9",
        ]
    );
    assert_eq!(points(&statement), ["2026-01 [10.00, 0]", "2026-02 [0, 0]", "2026-03 [3.00, 1500]"]);
}

#[test]
fn revenue_has_no_invoice_that_would_leave_its_tab_when_paid() {
    let since = |day| compute_from("Revenue", &[INVOICES, LINES], CellKind::Money, Some(day));
    assert_eq!(points(&since("2026-02-27T00:00:00Z")), ["2026-03 [300, 1500]"]);
    let statement = since("2026-03-01T00:00:00Z");
    assert_eq!(points(&statement), ["2026-03 [1500]"]);
    assert!(statement.notes.concat().contains("drafted before `since`"));
}

#[test]
fn a_part_of_a_day_overdue_counts_as_a_day() {
    let invoices = "status,customer,customer_name,currency,amount_remaining,due_date,finalized_at
        open,cus_1,Firm,usd,1,2026-06-30T12:00:00Z,2026-01-01
        open,cus_1,Firm,usd,2,2026-06-30T11:59:59Z,2026-01-01
        open,cus_1,Firm,usd,4,2026-05-31T12:00:00Z,2026-01-01
        open,cus_1,Firm,usd,8,2026-05-31T11:59:59Z,2026-01-01
        open,cus_1,Firm,usd,16,,2026-04-15
        open,cus_1,Firm,usd,32,2026-03-02T12:00:00Z,2026-01-01
        open,cus_1,Firm,usd,64,2026-03-02T11:00:00Z,2026-01-01
        open,cus_1,Firm,eur,5,2026-08-01,2026-01-01
        open,cus_2,,usd,200,2026-08-01,2026-01-01
        uncollectible,cus_3,Gone,usd,9,2026-01-01,2026-01-01";
    assert_eq!(
        lines(&compute("Receivables", &[invoices])),
        [
            "cus_1,eur,Firm,5,0,0,0,0,0,5",
            "cus_2,usd,,200,0,0,0,0,0,200",
            "cus_1,usd,Firm,1,6,8,16,32,64,127",
            "Total,eur,,5,0,0,0,0,0,5",
            "Total,usd,,201,6,8,16,32,64,327",
        ]
    );
}

#[test]
fn a_payout_is_set_against_all_its_transactions_but_its_own() {
    let payouts = "id,status,currency,amount,arrival_date,automatic
        po_1,paid,usd,66.7,2026-05-01,true
        po_2,paid,usd,10,2026-05-02,false
        po_3,failed,usd,5,2026-05-03,true
        po_4,pending,usd,1,2026-05-04,true";
    let transactions = "payout,source,reporting_category,currency,amount,fee,net
        po_1,ch_1,charge,usd,100,3.2,96.8
        po_1,re_1,refund,usd,-0.1,0,-0.1
        po_1,dp_1,dispute,usd,-5,15,-20
        po_1,po_2,payout,usd,-10,0,-10
        po_1,po_1,payout,usd,-66.7,0,-66.7
        po_3,ch_2,charge,usd,4,0,4
        ,ch_3,charge,usd,1000,0,1000";
    assert_eq!(
        lines(&compute("Reconciliation", &[payouts, transactions])),
        [
            "po_4,usd,2026-05-04,pending,1,,,,,,,,,No transactions yet",
            "po_3,usd,2026-05-03,failed,5,4,0,4,1,4,0,0,0,Does not add up",
            "po_2,usd,2026-05-02,paid,10,,,,,,,,,Manual, so not itemised",
            "po_1,usd,2026-05-01,paid,66.7,84.9,18.2,66.7,0,100,-0.1,-5,-10,",
            "Total,usd,,,77.7,84.9,18.2,66.7,0,100,-0.1,-5,-10",
        ]
    );
}

#[test]
fn a_row_with_text_over_a_figure_is_left_out_and_counted() {
    let source = source(
        "amount,created\n1,2026-01-01\nask Finance,2026-01-01\n2,soon\n,",
        &["amount", "created"],
        CellKind::Money,
    );
    assert_eq!((source.records().count(), source.unreadable), (2, 2));
}

#[test]
fn many_small_amounts_add_up_to_the_cent() {
    let mut rng = fastrand::Rng::with_seed(1);
    let cents: Vec<_> = (0..5_000).map(|_| rng.i64(-9_999..99_999_999)).collect();
    let rows: String = cents.iter().map(|&cents| format!("\nin_1,usd,{}", Decimal::new(cents, 2))).collect();
    let statement = compute("Revenue", &[INVOICES, &format!("invoice,currency,billed{rows}")]);
    assert_eq!(statement.lines[0][3], ReportValue::Amount(Decimal::new(cents.iter().sum(), 2)));
}
