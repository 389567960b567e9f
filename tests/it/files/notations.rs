//! Amounts and dates as finance files write them, and what a tab remembers of them.

use pretty_assertions::assert_eq;
use serde_json::json;
use sheetsync::emulator::Value;

use super::cells;
use crate::support::Sandbox;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::sync_input;

const UPSERT: &str = "--format csv --mode full_cdc --key id";
const MIRROR: &str = "--format csv --mode mirror --key id";
const REPLACE: &str = "--format csv --mode replace --key id";

fn typed(kind: &str) -> Sandbox {
    Sandbox::default().with(json!({"streams": {"s": {"types": {"v": kind}}}}))
}

fn numbers(sandbox: &Sandbox) -> Vec<f64> {
    let values = sandbox.tab("s").rows.into_iter().flatten().map(|cell| cell.value);
    values.filter_map(|value| if let Value::Number(number) = value { Some(number) } else { None }).collect()
}

#[track_caller]
fn quietly(sandbox: &Sandbox, flags: &str, input: &str) {
    assert_no_warning(sync_input(sandbox, flags, input));
}

#[test]
fn a_unit_becomes_the_format_of_its_column_and_of_later_rows() {
    let sandbox = Sandbox::default();
    quietly(&sandbox, UPSERT, "id;usd;eur;rate\na;$1,234.50;7,25 €;12%\n");
    quietly(&sandbox, UPSERT, "id;usd;eur;rate\nb;($5.00);+1.200 €;0.125%\n");
    assert_eq!(numbers(&sandbox), [1234.5, 7.25, 0.12, -5.0, 1200.0, 0.00125]);
    assert_eq!(sandbox.rows("s")[1..], ["a,$1,234.50,7.25 €,12.00%", "b,-$5.00,1,200.00 €,0.125%"]);
}

#[test]
fn another_currency_is_never_shown_as_the_tabs() {
    let sandbox = Sandbox::default();
    quietly(&sandbox, UPSERT, "id,v\na,$5.00\n");
    assert_mentions(&sync_input(&sandbox, UPSERT, "id,v\nb,€7.00\n").exits(0).stderr, &["line 2", "€7.00", "not in $"]);
    assert_eq!(cells(&sandbox)[1..], [r#""a" <$5.00>"#, r#""b" "€7.00""#]);
    quietly(&sandbox, MIRROR, "id,v\nb,€7.00\n");
    assert_eq!(cells(&sandbox)[1..], [r#""b" <€7.00>"#]);
}

#[test]
fn a_value_that_does_not_fit_leaves_its_column_numbers() {
    let sandbox = Sandbox::default();
    for odd in ["N/A", "pending"] {
        assert_mentions(
            &sync_input(&sandbox, MIRROR, format!("id,v\na,1.50\nb,{odd}\n")).exits(0).stderr,
            &["line 3", odd],
        );
        assert_eq!(cells(&sandbox)[1..], [r#""a" 1.5"#.to_owned(), format!(r#""b" "{odd}""#)]);
    }
    quietly(&sandbox, MIRROR, "id,v\na,1.50\nb,2\n");
    assert_eq!(cells(&sandbox)[1..], [r#""a" 1.5"#, r#""b" 2"#]);
}

#[test]
fn amounts_that_stay_text_are_warned_of() {
    for (values, cause) in [
        ("120.00 CR", "not a number"),
        ("$5\nb,€5", "another unit"),
        ("(12)", "may be a code"),
        ("-000012.50", "not a number"),
    ] {
        let finished = sync_input(&Sandbox::default(), MIRROR, format!("id,v\na,{values}\n"));
        assert_mentions(&finished.exits(0).stderr, &[cause, "whole column is text"]);
    }
    quietly(&Sandbox::default(), MIRROR, "id,phone,zip,sku\na,+15550100,01234,A17\nb,5550100,75001,1001\n");
}

#[test]
fn what_may_be_a_thousand_times_larger_is_asked_about() {
    for input in ["id,v\na,1.250 €\nb,950 €\n", "id,v\na,Rp 15.000\n", "id|v\na|1,250\nb|3,400\nc|1250,000\n"] {
        assert_mentions(
            &sync_input(&Sandbox::default(), MIRROR, input).exits(1).stderr,
            &["line 2", "--decimal comma"],
        );
    }
    let sandbox = Sandbox::default();
    quietly(&sandbox, MIRROR, "id,fuel,rate\na,$3.459,1.250%\n");
    assert_eq!(numbers(&sandbox), [3.459, 0.0125]);
}

#[test]
fn a_dash_stands_for_no_cents() {
    let sandbox = Sandbox::default();
    quietly(&sandbox, MIRROR, "id;eur;chf\na;1.200,- €;CHF 5.–\nb;-7,-- €;CHF 1'000.-\n");
    assert_eq!(numbers(&sandbox), [1200.0, 5.0, -7.0, 1000.0]);
}

#[test]
fn a_phone_number_keeps_its_plus_in_a_column_of_numbers() {
    let sandbox = Sandbox::default();
    quietly(&sandbox, UPSERT, "id,phone,total\na,5550100,1.50\n");
    let finished = sync_input(&sandbox, UPSERT, "id,phone,total\nb,+15550100,+2500000\n");
    assert_mentions(&finished.exits(0).stderr, &["line 2", "phone number"]);
    assert_eq!(cells(&sandbox)[2], r#""b" "+15550100" 2500000"#);
}

#[test]
fn replace_mends_amounts_and_leaves_codes_text() {
    let (sandbox, mended) = (Sandbox::default(), "id,n,zip\na,3,75002\nb,4,75001\n");
    let first = sync_input(&sandbox, REPLACE, "id,n,zip\na,three,01234\nb,4,75001\n").exits(0).stderr;
    assert_mentions(&first, &["three", "whole column is text"]);
    assert!(!first.contains("zip"), "{first}");
    assert_mentions(&sync_input(&sandbox, MIRROR, mended).exits(0).stderr, &["\"n\"", "stays text", "`replace`"]);
    quietly(&sandbox, REPLACE, mended);
    assert_eq!(cells(&sandbox)[1..], [r#""a" 3 "75002""#, r#""b" 4 "75001""#]);
}

#[test]
fn a_tab_remembers_marks_and_orders_until_a_file_contradicts_them() {
    let (sandbox, unclear) = (Sandbox::default(), "id;n;day\nb;1.250;01/04/2026\n");
    sync_input(&sandbox, UPSERT, unclear).exits(1);
    quietly(&sandbox, UPSERT, "id;n;day\na;12,50;14/03/2026\n");
    quietly(&sandbox, UPSERT, unclear);
    assert_eq!(cells(&sandbox)[2], r#""b" 1250 <2026-04-01>"#);

    let other = sync_input(&sandbox, UPSERT, "id;n;day\nc;12.50;03/14/2026\n").exits(0);
    assert_mentions(&other.stderr, &["`--decimal comma`", "`--date-order dmy`"]);
    sync_input(&sandbox, UPSERT, unclear).exits(1);
    quietly(&sandbox, &format!("{UPSERT} --decimal point --date-order mdy"), unclear);
    quietly(&sandbox, UPSERT, unclear);
    assert_eq!(cells(&sandbox)[2], r#""b" 1.25 <2026-01-04>"#);
}

#[test]
fn a_declared_type_is_read_or_refused() {
    let day = Ok("<2026-03-14>");
    let time = Ok("<2026-03-14 09:30:00>");
    for (kind, json, expected) in [
        ("date", "20260314", day),
        ("date", r#""20260314""#, day),
        ("date", r#""14.03.26""#, day),
        ("date", r#""2026-03-14Z""#, day),
        ("date", r#""2026-03-14+01:00""#, day),
        ("date", "1773446400", day),
        ("date", "0", Ok(r#""0""#)),
        ("date", "20526", Err("20260314")),
        ("date", "20261314", Err("20260314")),
        ("date", r#""01/02/2026""#, Err("more than one date")),
        ("date", r#""15.03.65""#, Err("two centuries")),
        ("date", r#""soon""#, Err("not a date")),
        ("time", "20260314093000", time),
        ("time", "202603140930", time),
        ("time", r#""09:30:05Z""#, Ok(r#""09:30:05Z""#)),
        ("time", "1773480600000", time),
        ("time", "1773480600000000000", time),
        ("time", "46095.5", Err("Unix time")),
        ("number", "33.3333333333333333333", Ok("33.333333333333336")),
        ("number", r#""$1,250""#, Ok("1250")),
        ("number", r#""12,5 %""#, Ok("0.125")),
        ("number", r#""1,250""#, Err("not a number")),
    ] {
        let sandbox = typed(kind);
        let finished = sync_input(&sandbox, "--mode full_cdc --key id", format!(r#"{{"id":1,"v":{json}}}"#));
        match expected {
            Ok(cell) => assert_eq!(cells(&sandbox)[1], format!("1 {cell}"), "{json}"),
            Err(cause) => assert_mentions(&finished.exits(1).stderr, &["line 1", cause]),
        }
    }
}

#[test]
fn a_unix_time_that_spells_a_day_and_an_hour_is_warned_of() {
    let flags = "--mode full_cdc --key id";
    let finished = sync_input(&typed("date"), flags, r#"{"id":1,"v":2026031409}"#);
    assert_mentions(&finished.exits(0).stderr, &["2026031409", "Unix seconds", "`types`"]);
    assert_no_warning(sync_input(&typed("date"), flags, r#"{"id":1,"v":2026991409}"#));
}

#[test]
fn a_declared_date_in_a_debezium_feed_counts_days() {
    let sandbox = typed("date");
    let feed = r#"{"op":"c","after":{"id":1,"v":20526}} {"op":"c","after":{"id":2,"v":-366}}"#;
    quietly(&sandbox, "--format debezium --mode full_cdc --key id", feed);
    assert_eq!(cells(&sandbox)[1..], ["1 <2026-03-14>", "2 <1968-12-31>"]);
}
