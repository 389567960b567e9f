use std::sync::Arc;

use jiff::tz::TimeZone;
use pretty_assertions::assert_eq;

use super::*;
use crate::convert::{Fields, RecordConverter};
use crate::error::Warnings;
use crate::model::cell::CellKind::{self, Money as Major, Number, Time};
use crate::model::change::{Field, Op};
use crate::model::stream::{Mode, Money, Stream, StreamOptions};

/// Converts a record for a tab in major units whose clock is six hours behind UTC.
fn convert(json: &str, flatten: bool) -> Vec<Field> {
    let stream = Stream {
        dialect: Some(&STRIPE_DIALECT),
        options: StreamOptions { money: Money::Major, flatten, ..StreamOptions::default() },
        zone: TimeZone::fixed(jiff::tz::offset(-6)),
        ..Stream::new("s", Mode::AppendOnly, vec![])
    };
    RecordConverter::new(Arc::new(stream), &Warnings::default())
        .change(Op::Put, &Fields::parse(json).unwrap())
        .unwrap()
        .fields
}

/// Checks the cell of the record's last field.
#[track_caller]
fn check(members: &str, kind: CellKind, text: &str) {
    let field = convert(&format!("{{{members}}}"), true).pop().unwrap();
    assert_eq!((field.kind, field.value.canonical_text().to_string().as_str()), (kind, text), "{members}");
}

#[test]
fn only_stripes_own_fields_become_times() {
    check(r#""object":"customer","created":1577858400"#, Time, "43831");
    check(r#""object":"issuing.card","created":1577858400"#, Time, "43831");
    check(r#""object":"fee_refund","created":1577858400"#, Time, "43831");
    check(r#""object":"car","created":1577858400"#, Number, "1577858400");
    check(r#""object":"car","_account_id":"acct_1","created":1577858400"#, Time, "43831");
    check(r#""object":"car","livemode":true,"created":1577858400"#, Time, "43831");
    check(r#""_account_id":"acct_1","start":1"#, Number, "1");
}

#[test]
fn a_day_given_as_midnight_in_utc_stays_that_day() {
    check(r#""object":"payout","arrival_date":1577836800"#, Time, "43831");
    check(r#""object":"invoice","due_date":1577901600"#, Time, "43831.5");
    check(r#""object":"payout","created":1577836800"#, Time, "43830.75");
}

#[test]
fn an_amount_is_converted_by_its_own_currency() {
    for (members, text) in [
        (r#""amount":1234"#, "12.34"),
        (r#""currency_options":{"kwd":{"unit_amount":1234}}"#, "1.234"),
        (r#""presentment_details":{"presentment_currency":"jpy","presentment_amount":1234}"#, "1234"),
        (r#""currency_conversion":{"source_currency":"JPY","amount_total":1234}"#, "1234"),
        (r#""merchant_currency":"jpy","merchant_amount":1234"#, "1234"),
        (r#""merchant_currency":"jpy","amount":1234"#, "12.34"),
        (r#""restrictions":{"minimum_amount_currency":"jpy","minimum_amount":1234}"#, "1234"),
        (r#""price":{"currency":"jpy","custom_unit_amount":{"minimum":1234}}"#, "1234"),
        (r#""coupon":{"currency":null,"amount_off":1234}"#, "12.34"),
        (r#""invoice_credit_balance":{"jpy":1234}"#, "1234"),
        (r#""amount_refunded":{"currency":"jpy","value":1234}"#, "1234"),
    ] {
        check(&format!(r#""object":"charge","currency":"usd",{members}"#), Major, text);
    }
}

#[test]
fn other_numbers_are_left_alone() {
    for members in
        [r#""metadata":{"amount":25}"#, r#""transfer_data":{"amount_percent":25}"#, r#""alert":{"value":25}"#]
    {
        check(&format!(r#""object":"charge","currency":"usd",{members}"#), Number, "25");
    }
}

#[test]
fn a_client_secret_reaches_no_cell() {
    for (json, cells) in [
        (r#"{"object":"payment_intent","client_secret":"hush","a":1}"#, "payment_intent 1"),
        (r#"{"object":"invoice","a":[{"b":{"client_secret":"hush","c":1.10}},2]}"#, r#"invoice [{"b":{"c":1.10}},2]"#),
        (r#"{"object":"invoice","a":"{\"client_secret\":\"hush\",\"b\":1}"}"#, r#"invoice {"b":1}"#),
        (r#"{"object":"invoice","payment_intent.client_secret":"hush"}"#, "invoice"),
        (r#"{"object":"invoice","a":{"b":"about client_secret"}}"#, r#"invoice {"b":"about client_secret"}"#),
        (r#"{"id":"pi_1","client_secret":"pi_1_secret_hush"}"#, "pi_1"),
        (r#"{"id":"app","client_secret":"not from Stripe"}"#, "app not from Stripe"),
    ] {
        let texts: Vec<_> = convert(json, false).iter().map(|field| field.value.canonical_text().to_string()).collect();
        assert_eq!(texts.join(" "), cells);
    }
}
