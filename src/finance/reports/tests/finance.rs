//! The four reports of the finance preset.

use jiff::tz::TimeZone;
use pretty_assertions::assert_eq;
use rust_decimal::Decimal;

use super::{books, books_in, compute, compute_since, lines, table};
use crate::finance::books::BooksReader;
use crate::finance::reports::Statement;
use crate::finance::reports::statement::ReportValue;
use crate::model::cell::CellKind;

fn points(statement: &Statement) -> Vec<String> {
    let point = |(label, values): &(String, Vec<Decimal>)| format!("{label} {values:?}");
    statement.series.points.iter().map(point).collect()
}

#[test]
fn mrr_is_summed_by_currency_and_product() {
    let items = "subscription_items: subscription,customer,currency,product,product_name,mrr,mrr_note
        sub_1,cus_1,usd,prod_t,Team,0.1,
        sub_2,cus_1,usd,prod_t,Team,0.2,discount unknown
        sub_2,cus_1,usd,prod_s,,7,
        sub_3,cus_2,jpy,prod_t,Team,1500,
        sub_3,cus_2,jpy,prod_c,Calls,0,metered
        sub_3,cus_2,jpy,prod_x,Tiered,,price unknown
        sub_4,cus_3,usd,prod_t,Team,99,
        sub_filtered_out,cus_3,usd,prod_t,Team,99,";
    let statement = compute(
        "MRR",
        &["subscriptions: id,status\nsub_1,active\nsub_2,past_due\nsub_3,active\nsub_4,canceled", items],
    );
    assert_eq!(
        lines(&statement),
        [
            "jpy,prod_t,Team,1500,18000,1,1",
            "usd,prod_s,prod_s,7,84,1,1",
            "usd,prod_t,Team,0.3,3.6,2,1",
            "Total,jpy,,1500,18000,1,1",
            "Total,usd,,7.3,87.6,2,1"
        ]
    );
    assert_eq!(statement.series.charts[0].0, "MRR by product (USD)");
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
    let statement = compute(
        "MRR",
        &[
            "subscriptions: id,status\nsub_1,active",
            &format!("subscription_items: subscription,currency,product,mrr{items}"),
        ],
    );
    assert_eq!(points(&statement)[9..], ["p4 [4]", "(others) [6]"]);
}

const INVOICES: &str = "invoices: id,status,currency,total,tax,finalized_at,created,voided_at
    in_1,paid,usd,1190,190,2026-01-31T23:59:59Z,2026-01-31,
    in_2,open,usd,350,0,2026-03-01,2026-02-27,
    in_3,uncollectible,jpy,1650,150,2026-03-31,2026-03-31,
    in_4,void,usd,7,0,2026-03-02,2026-03-02,2026-04-01
    in_5,draft,usd,7,0,,2026-03-02,";
const LINES: &str = "invoice_line_items: invoice,currency,product,product_name,billed,discount_amount,tax
    in_1,usd,t,Team,1000,100,190
    in_2,usd,t,Team,500,0,0
    in_2,usd,,,-200,0,0
    in_3,jpy,t,Team,1500,0,150
    in_4,usd,t,Team,7,0,0
    in_5,usd,t,Team,7,0,0";

#[test]
fn revenue_sums_to_the_invoices_by_the_month_of_finalizing_in_major_units() {
    let charges = "charges: id,status,currency,amount,captured,created
        ch_1,succeeded,usd,1190,true,2026-01-31
        ch_2,succeeded,usd,400,true,2026-01-02
        ch_3,succeeded,usd,900,false,2026-01-02";
    let payments = "invoice_payments: invoice,status,charge\nin_1,paid,ch_1";
    let statement = compute_since("Revenue", &books_in(CellKind::Number, &[INVOICES, LINES, charges, payments]), None);
    assert_eq!(
        lines(&statement),
        [
            "2026-04-01,usd,t,Team,-0.07,0,0,0",
            "2026-03-01,jpy,t,Team,1500,0,150,0",
            "2026-03-01,usd,(no product),(no product),-2,0,0,0",
            "2026-03-01,usd,(not on a line),(not on a line),0.5,0,0,0",
            "2026-03-01,usd,t,Team,5.07,0,0,0",
            "2026-01-01,usd,(payments, no invoice),(payments, no invoice),0,0,0,4",
            "2026-01-01,usd,t,Team,10,1,1.9,0",
            "Total,jpy,,,1500,0,150,0",
            "Total,usd,,,13.5,1,1.9,4",
        ]
    );
    assert_eq!(points(&statement)[1..3], ["2026-02 [0, 0]", "2026-03 [3.57, 1500]"]);
}

#[test]
fn since_goes_by_the_day_of_finalizing() {
    let since = |day| points(&compute_since("Revenue", &books(&[INVOICES, LINES]), Some(day)));
    assert_eq!(since("2026-03-01"), ["2026-03 [357, 1500]", "2026-04 [-7, 0]"]);
    assert_eq!(since("2026-03-03"), ["2026-03 [1500]"]);
}

#[test]
fn a_part_of_a_day_overdue_counts_as_a_day() {
    let invoices = "invoices: status,customer,customer_name,currency,amount_remaining,due_date,finalized_at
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
    let payouts = "payouts: id,status,currency,amount,arrival_date,automatic
        po_1,paid,usd,66.7,2026-05-01,true
        po_2,paid,usd,10,2026-05-02,false
        po_3,failed,usd,5,2026-05-03,true
        po_4,pending,usd,1,2026-05-04,true";
    let transactions = "balance_transactions: payout,source,reporting_category,currency,amount,fee,net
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
            "Total,usd,,,77.7,84.9,18.2,66.7,0,104,-0.1,-5,-14",
        ]
    );
}

#[test]
fn a_row_with_text_over_a_figure_is_left_out_and_counted() {
    let mut reader = BooksReader::default();
    let rows = table("amount,created\n1,2026-01-01\nask Finance,2026-01-01\n2,soon\n,", CellKind::Money);
    assert_eq!((reader.add("refunds", &rows, &TimeZone::UTC), reader.books.refunds.len()), (2, 2));
}

#[test]
fn many_small_amounts_add_up_to_the_cent() {
    let mut rng = fastrand::Rng::with_seed(1);
    let cents: Vec<_> = (0..5_000).map(|_| rng.i64(-9_999..99_999_999)).collect();
    let rows: String = cents.iter().map(|&cents| format!("\nin_1,usd,t,{}", Decimal::new(cents, 2))).collect();
    let statement =
        compute("Revenue", &[INVOICES, &format!("invoice_line_items: invoice,currency,product,billed{rows}")]);
    assert_eq!(statement.lines.last().unwrap()[4], ReportValue::Amount(Decimal::new(cents.iter().sum(), 2)));
}
