//! The reports of the close. The cases of 90 over three months are the worked examples of Stripe's revenue recognition.

use jiff::tz::TimeZone;
use pretty_assertions::assert_eq;
use rust_decimal::Decimal;

use super::{NOW, books, compute, compute_since, compute_with, lines, time};
use crate::finance::books::Books;
use crate::finance::calendar::Calendar;
use crate::finance::reports::{Inputs, checks};

const LINE: &str = "invoice_line_items: id,invoice,currency,billed,period_start,period_end
    il_1,in_1,usd,90,2026-01-01,2026-04-01";
const PAID: [&str; 2] = [
    "invoice_payments: invoice,status,amount_paid,paid_at,charge\nin_1,paid,90,2026-01-01,ch_1",
    "charges: id,status,currency,amount,created\nch_1,succeeded,usd,90,2026-01-01",
];

/// An invoice for 90 of 1 January, with further fields.
fn invoice(fields: &str, values: &str) -> String {
    format!("invoices: id,customer,currency,total,finalized_at,{fields}\nin_1,cus_1,usd,90,2026-01-01,{values}")
}

/// The figures of `Earned revenue` that are not zero, for January to March. `net` and `deferred` are left out.
fn earned(tabs: &[&str]) -> String {
    const COLUMNS: [&str; 7] = ["", "credited ", "refunded ", "disputed ", "voided ", "bad ", "recovered "];
    let month = |line: &String| {
        let figures = COLUMNS.iter().zip(line.split(',').skip(2)).filter(|(_, amount)| *amount != "0");
        figures.map(|(name, amount)| format!("{name}{amount}")).collect::<Vec<_>>().join(" ")
    };
    lines(&compute("Earned revenue", tabs)).iter().rev().take(3).map(month).collect::<Vec<_>>().join(" | ")
}

#[test]
fn a_reversal_takes_its_share_of_what_was_earned() {
    let open = invoice("status", "open");
    let note = |voided: &str| {
        format!(
            "credit_notes: id,invoice,total,pre_payment_amount,created,voided_at\ncn_1,in_1,45,45,2026-02-01,{voided}"
        )
    };
    assert_eq!(earned(&[LINE, &open]), "31 | 28 | 31");
    assert_eq!(earned(&[LINE, &open, &note("")]), "31 | 14 credited -15.5 | 15.5");
    assert_eq!(earned(&[LINE, &open, &note("2026-03-01")]), "31 | 14 credited -15.5 | 45 credited 15.5");

    let paid = |more: &[&str]| earned(&[&[LINE, &open], &PAID[..], more].concat());
    let refund = |amount| format!("refunds: id,charge,currency,amount,created\nre_1,ch_1,usd,{amount},2026-02-01");
    assert_eq!(paid(&[&refund(9)]), "31 | 25.2 refunded -3.1 | 27.9");
    assert_eq!(paid(&[&refund(90)]), "31 | refunded -31 | ");
    let failure =
        "balance_transactions: source,reporting_category,currency,created\nre_1,refund_failure,usd,2026-03-01";
    assert_eq!(paid(&[&refund(90), failure]), "31 | refunded -31 | 59 refunded 31");
    let named = "credit_notes: id,invoice,total,refund_ids,created\ncn_1,in_1,45,re_1,2026-02-01";
    assert_eq!(paid(&[&refund(45), named]), "31 | 14 credited -15.5 | 15.5", "a credit note's refund counts once");
    let later = named.replace("2026-02-01", "2026-03-16");
    assert_eq!(paid(&[&refund(45), &later]), "31 | 14 refunded -15.5 | 37 credited -37 refunded 15.5");

    let dispute = "disputes: id,charge,currency,amount\ndu_1,ch_1,usd,90";
    let lost = "balance_transactions: source,reporting_category,currency,created\ndu_1,dispute,usd,2026-02-01";
    assert_eq!(paid(&[dispute]), "31 | 28 | 31", "an inquiry takes no money");
    assert_eq!(paid(&[dispute, lost]), "31 | disputed -31 | ");
    assert_eq!(
        paid(&[dispute, &format!("{lost}\ndu_1,dispute_reversal,usd,2026-03-01")]),
        "31 | disputed -31 | recovered 90"
    );
}

#[test]
fn a_write_off_can_end_in_a_payment_or_a_void() {
    for (times, expected) in [
        (",2026-02-01,", "31 | voided -31 | "),
        ("2026-02-01,,", "31 | bad -31 | "),
        ("2026-02-01,2026-03-01,", "31 | bad -31 | voided -31 bad 31"),
        ("2026-02-01,,2026-03-01", "31 | bad -31 | bad 31 recovered 59"),
    ] {
        assert_eq!(earned(&[LINE, &invoice("written_off_at,voided_at,paid_at", times)]), expected, "{times}");
    }
}

#[test]
fn service_before_the_invoice_is_earned_in_its_month() {
    let billed = |amount: u32, on: &str, period: &str| {
        let line = format!("invoice_line_items: invoice,billed,period_start,period_end\nin_1,{amount},{period}");
        earned(&[&line, &format!("invoices: id,currency,total,finalized_at\nin_1,usd,{amount},{on}")])
    };
    assert_eq!(billed(31, "2026-01-15", "2026-01-15,2026-02-15"), "17 | 14 | ");
    assert_eq!(billed(92, "2025-11-01", "2025-10-01,2026-01-01"), "61 | 31 | ");
    assert_eq!(billed(5, "2026-01-15", ","), "5 |  | ");
}

#[test]
fn a_month_ends_on_the_clock_of_the_timezone() {
    let books = books(&["invoices: id,currency,total,finalized_at\nin_1,usd,9,2026-05-31T23:00:00Z"]);
    let calendar = Calendar { zone: TimeZone::fixed(jiff::tz::offset(2)), now: time(NOW) };
    let statement = compute_with("Receivables by month", &Inputs::new(&books, &calendar, None));
    assert_eq!(lines(&statement), ["2026-06-01,usd,0,9,0,0,0,0,0,9"]);
}

#[test]
fn a_debt_is_aged_as_it_stood_when_the_month_ended() {
    let tabs = [
        &invoice("paid_at,starting_balance,ending_balance", "2026-06-01,-10,0"),
        "invoice_payments: invoice,status,amount_paid,paid_at\nin_1,paid,30,2026-05-31T23:59:59Z",
    ];
    assert_eq!(lines(&compute("Receivables at month end", &tabs))[0], "cus_1,usd,,0,0,0,0,0,50,50");
    let rolled = lines(&compute("Receivables by month", &tabs));
    assert_eq!([&rolled[0], &rolled[5]], ["2026-06-01,usd,50,0,-50,0,0,0,0,0", "2026-01-01,usd,0,90,0,0,0,0,-10,80"]);
}

#[test]
fn an_automatic_payout_leaves_on_arrival_and_since_blanks_the_balances() {
    let books = books(&[
        "payouts: id,automatic,arrival_date\npo_1,true,2026-06-02\npo_2,false,2026-06-02\npo_3,true,2026-07-01",
        "balance_transactions: source,reporting_category,currency,amount,fee,created
        ch_1,charge,usd,100,3,2026-05-01
        ,fee,usd,-1,0,2026-05-02
        po_1,payout,usd,-50,0,2026-05-30
        po_2,payout,usd,-20,0,2026-05-30
        po_3,payout,usd,-5,0,2026-06-29",
    ]);
    assert_eq!(
        lines(&compute_since("Balance", &books, None)),
        ["2026-06-01,usd,76,0,0,0,0,-50,0,26", "2026-05-01,usd,0,100,0,0,-4,-20,0,76"]
    );
    assert_eq!(lines(&compute_since("Balance", &books, Some("2026-06-01"))), ["2026-06-01,usd,,0,0,0,0,-50,0,"]);
}

#[test]
fn a_void_takes_off_the_tax_that_credit_notes_have_left() {
    let tabs = [
        &invoice("tax,tax_by_place,voided_at", r#"10,{"DE":9},2026-03-01"#),
        "credit_notes: invoice,currency,tax,tax_by_place,created\nin_1,usd,4,{\"DE\":4},2026-02-01",
    ];
    assert_eq!(
        lines(&compute("Tax", &tabs)),
        [
            "2026-03-01,usd,(unknown),-1",
            "2026-03-01,usd,DE,-5",
            "2026-02-01,usd,DE,-4",
            "2026-01-01,usd,(unknown),1",
            "2026-01-01,usd,DE,9"
        ]
    );
}

#[test]
fn mrr_moves_by_customer_and_closes_at_todays_total() {
    let tabs = [
        "subscriptions: id,status,customer,canceled_at,ended_at
        sub_1,canceled,cus_1,2026-03-20,2026-04-15
        sub_2,active,cus_1,,
        sub_3,incomplete_expired,cus_2,,",
        "invoice_line_items: subscription,currency,mrr,period_start,period_end
        sub_1,usd,10,2026-01-15,2026-02-15
        sub_1,usd,30,2026-02-15,2026-03-15
        sub_1,usd,30,2026-03-15,2026-04-15
        sub_2,usd,20,2026-04-20,2026-07-20
        sub_3,usd,99,2026-04-20,2026-05-20",
        "invoiceitems: invoice,subscription,currency,mrr,period_start,period_end
        ,sub_2,usd,-5,2026-05-10,2026-07-20
        in_9,sub_2,usd,-7,2026-05-10,2026-07-20",
        "subscription_items: subscription,currency,mrr\nsub_2,usd,15.013",
    ];
    assert_eq!(
        lines(&compute("MRR changes", &tabs)),
        [
            "2026-05-01,usd,cus_1,,contraction,20,15,-5",
            "2026-04-01,usd,cus_1,,reactivation,0,20,20",
            "2026-03-01,usd,cus_1,,churn,30,0,-30",
            "2026-02-01,usd,cus_1,,expansion,10,30,20",
            "2026-01-01,usd,cus_1,,new,0,10,10",
        ]
    );
    assert_eq!(lines(&compute("MRR by month", &tabs))[0], "2026-06-01,usd,15,0,0,0,0,0,0.013,15.013");
}

#[test]
fn each_check_can_fail() {
    let sound = books(&[
        LINE,
        &invoice("paid_at,credited_amount", "2026-01-01,9"),
        PAID[0],
        "charges: id,status,currency,amount,amount_refunded,created\nch_1,succeeded,usd,90,9,2026-01-01",
        "credit_notes: id,invoice,total,refund_ids,created\ncn_1,in_1,9,re_1,2026-02-01",
        "refunds: id,charge,currency,amount,created\nre_1,ch_1,usd,9,2026-02-01",
        "payouts: id,amount\npo_1,87",
        "balance_transactions: payout,source,reporting_category,currency,amount,net\npo_1,ch_1,charge,usd,90,87",
    ]);
    let faults: [fn(&mut Books); checks::COUNT] = [
        |it| it.invoice_line_items[0].billed += Decimal::ONE,
        |it| (it.invoices[0].status, it.invoices[0].amount_remaining) = ("open".into(), Decimal::ONE),
        |it| it.credit_notes.clear(),
        |it| it.charges.clear(),
        |it| it.balance_transactions[0].amount += Decimal::ONE,
        |it| it.refunds.clear(),
        |it| it.payouts[0].amount += Decimal::ONE,
    ];
    let failing = |books: &Books| {
        let results = lines(&compute_since("Checks", books, None)).into_iter().enumerate();
        results.filter(|(_, line)| line.contains(",differs,")).map(|(at, _)| at).collect::<Vec<_>>()
    };
    assert_eq!((failing(&sound), &*lines(&compute_since("Summary", &sound, None))[1]), (vec![], "Checks,All 7 hold"));
    for (at, fault) in faults.into_iter().enumerate() {
        let mut books = sound.clone();
        fault(&mut books);
        assert_eq!(failing(&books), [at]);
        assert_eq!(lines(&compute_since("Summary", &books, None))[1], "Checks,1 of 7 failed: see Checks");
    }
}

#[test]
fn a_payment_has_no_invoice_until_it_is_attached_and_counts_as_captured() {
    let tabs = [
        "charges: id,status,currency,amount,amount_captured,created\nch_1,succeeded,usd,100,60,2026-01-10",
        "invoice_payments: invoice,status,amount_paid,created,paid_at,charge\nin_1,paid,60,2026-02-03,2026-02-03,ch_1",
    ];
    let journal = lines(&compute("Journal", &tabs));
    let uninvoiced: Vec<_> = journal.iter().filter(|line| line.contains("no invoice")).collect();
    assert_eq!(
        uninvoiced,
        ["2026-02-01,usd,Payments with no invoice,60", "2026-01-01,usd,Payments with no invoice,,60"]
    );
}

#[test]
fn a_change_of_interval_ends_the_old_period_and_a_doubt_is_stated() {
    let tabs = [
        "subscriptions: id,status,customer\nsub_1,canceled,cus_1",
        "invoice_line_items: subscription,subscription_item,currency,mrr,mrr_note,period_start,period_end
        sub_1,si_1,usd,100,,2026-01-01,2027-01-01
        sub_1,si_1,usd,110,discount unknown,2026-02-10,2026-03-10",
    ];
    let statement = compute("MRR by month", &tabs);
    let closings: Vec<_> =
        lines(&statement).iter().rev().take(3).map(|line| line.rsplit(',').next().unwrap().to_owned()).collect();
    assert_eq!(closings, ["100", "110", "0"]);
    assert_eq!(statement.gaps, ["An item with the mrr_note \"discount unknown\" is counted in full: 1 item."]);
}
