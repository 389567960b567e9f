//! Debezium's change events.

use std::collections::BTreeMap;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::Value;

use super::{assert_holds, check, records, refused, row, samples, shown, sync, sync_text};
use crate::support::Sandbox;
use crate::support::process::assert_mentions;

const DEBEZIUM: &str = "--format debezium --mode full_cdc --key id";

const TOAST: &str = "__debezium_unavailable_value";

fn change(op: &str, before: impl Into<Json>, after: impl Into<Json>) -> Json {
    json!({"op": op, "before": before.into(), "after": after.into(), "source": {"db": "d", "table": "t", "lsn": 1}})
}

#[test]
fn debezium_changes() {
    let start = [change("r", (), row("a", "long")), change("c", (), row("b", 2))];
    let notices = [
        Json::Null,
        json!({"schema": null, "payload": null}),
        json!({"ts_ms": 1}),
        json!({"status": "BEGIN", "id": "571:1", "event_count": null, "data_collections": null}),
        json!({"op": "m", "source": {}, "message": {"prefix": "p"}}),
        json!({"source": {"table": "t"}, "databaseName": "d", "ddl": "ALTER TABLE t"}),
    ];
    let cases: [(&[Json], &str); 8] = [
        (&notices, "a,long b,2"),
        (&[change("u", (), row("a", ())), change("d", row("b", 0), ())], "a,"),
        (&[change("u", row("a", "long"), row("z", 9))], "b,2 z,9"),
        (&[change("u", row("a", "long"), row("z", TOAST))], "b,2 z,long"),
        (&[change("d", row("a", "long"), ()), Json::Null, change("c", (), row("z", TOAST))], "b,2 z,long"),
        (&[change("u", (), row("b", 3)), change("u", (), row("b", TOAST))], "a,long b,3"),
        (&[json!({"id": "a", "__deleted": "true", "__table": "t"})], "b,2"),
        (&[json!({"id": "a", "v": 1, "op": "x", "__deleted": "false", "__table": "t"})], "a,1 b,2"),
    ];
    cases.iter().for_each(|(input, expected)| check(DEBEZIUM, &[&start, input], "t", expected));
    let filler_version = [change("d", row("b", 0), ())];
    check(&format!("{DEBEZIUM} --newer-than v"), &[&start[1..], &filler_version], "t", "");
}

#[test]
fn debezium_placeholders_never_reach_a_cell() {
    let bytes = json!("X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==");
    let hstore = json!({TOAST: TOAST});
    for form in [json!(TOAST), bytes, json!([TOAST]), json!(TOAST.as_bytes()), json!(hstore.to_string()), hstore] {
        check(DEBEZIUM, &[&[change("c", (), row("a", "long"))], &[change("u", (), row("a", form))]], "t", "a,long");
    }
    let sandbox = Sandbox::default();
    let lost = sync(&sandbox, DEBEZIUM, &[change("u", row("a", ()), row("z", TOAST))]).exits(0);
    assert_mentions(&lost.stderr, &["\"v\"", "REPLICA IDENTITY FULL"]);
    assert_eq!(shown(&sandbox, "t", "id,v"), "z,");
}

#[test]
fn debezium_schemas_decode_decimals_and_times() {
    let decimal = json!({"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let time = |name| json!({"name": format!("io.debezium.time.{name}")});
    let parts =
        json!({"year": 2024, "month": 2, "day": 29, "hour": 1, "minute": 2, "second": 3, "offsetSeconds": 3600});
    let cases = [
        (decimal.clone(), json!("B88="), "19.99"),
        (decimal.clone(), json!("+DE="), "-19.99"),
        (decimal.clone(), json!("AIA="), "1.28"),
        (decimal.clone(), json!("/w=="), "-0.01"),
        (decimal.clone(), json!("AQAAAAAAAAAAAAAAAAAAAAA="), "3402823669209384634633746074317682114.56"),
        (decimal.clone(), json!(1.5), "1.5"),
        (json!({"items": decimal}), json!(["B88=", null]), "[19.99,null]"),
        (json!({"name": "io.debezium.data.VariableScaleDecimal"}), json!({"scale": -2, "value": "Bw=="}), "700"),
        (time("Date"), json!(19_782), "2024-02-29"),
        (time("Date"), json!(2_932_896), "9999-12-31"),
        (time("Timestamp"), json!(86_401_000), "1970-01-02 00:00:01"),
        (time("MicroTimestamp"), json!(-1_000_000), "1969-12-31 23:59:59"),
        (time("NanoTimestamp"), json!(2_000_000_000), "1970-01-01 00:00:02"),
        (time("MicroTimestamp"), json!(9_223_372_036_825_200_000_i64), "infinity"),
        (time("Timestamp"), json!(-9_223_372_036_832_400_000_i64), "-infinity"),
        (time("NanoTimestamp"), json!(i64::MAX), "infinity"),
        (time("Time"), json!(3_723_500), "01:02:03.5"),
        (time("MicroTime"), json!(-90_000_000_000_i64), "-25:00:00"),
        (time("NanoTime"), json!(1), "00:00:00.000000001"),
        (time("MicroDuration"), json!(10_000_000), "00:00:10"),
        (time("ZonedTimestamp"), json!("2024-02-29T01:00:00+01:00"), "2024-02-29 00:00:00"),
        (time("ZonedTime"), json!("01:00:00Z"), "01:00:00Z"),
        (time("IsoDate"), json!("2024-02-29Z"), "2024-02-29"),
        (time("IsoTimestamp"), json!("2024-02-29T01:00:00Z"), "2024-02-29 01:00:00"),
        (time("MicroDuration"), json!(1.5e6), "00:00:01.5"),
        (time("StructuredTime"), json!({"hour": 24, "minute": 0, "second": 0}), "24:00:00"),
        (time("StructuredTime"), json!({"hour": 9, "minute": 3, "second": 5, "nanos": 250_000_000}), "09:03:05.25"),
        (time("StructuredZonedTime"), parts.clone(), "01:02:03+01"),
        (time("StructuredDate"), json!({"specialValue": "NEGATIVE_INFINITY"}), "-infinity"),
        (time("StructuredTimestampPrecision6SourceColumn_at"), parts.clone(), "2024-02-29 01:02:03"),
        (time("StructuredTimestamp"), parts.clone(), "2024-02-29 01:02:03"),
        (time("StructuredZonedTimestamp"), parts, "2024-02-29 00:02:03"),
        (json!({"type": "int64"}), json!(1_700_000_000), "1700000000"),
    ];
    let (mut after, mut fields) = (json!({"id": 1}), Vec::new());
    for (at, (schema, value, _)) in cases.iter().enumerate() {
        after[at.to_string()] = value.clone();
        fields.push(schema.clone());
        fields[at]["field"] = at.to_string().into();
    }
    let schema = json!({"fields": [{"field": "after", "fields": fields}]});
    let sandbox = Sandbox::default();
    sync(&sandbox, DEBEZIUM, &[json!({"schema": schema, "payload": change("c", (), after)})]).exits(0);
    let found: Vec<_> = (0..cases.len()).map(|at| shown(&sandbox, "t", &at.to_string())).collect();
    assert_eq!(found, cases.map(|(_, _, expected)| expected));
    assert_eq!(records(&sandbox, "t")[0]["0"].value, Value::Number(19.99));
}

#[test]
fn debezium_tables_never_share_a_tab() {
    let from = |db, table| json!({"op": "c", "after": row("a", table), "source": {"db": db, "table": table}});
    check(DEBEZIUM, &[&[from("d", "t"), from("d", "u")]], "t", "a,t");
    check(DEBEZIUM, &[&[from("d", "t"), from("d", "u")]], "u", "a,u");
    refused(&format!("{DEBEZIUM} --stream t"), &[from("d", "t"), from("d", "u")], &["line 2", "d.t", "d.u"]);
    refused(DEBEZIUM, &[from("d", "t"), from("e", "t")], &["line 2", "d.t", "e.t"]);
}

#[test]
fn debezium_refusals() {
    refused(DEBEZIUM, &[change("t", (), ())], &["line 1", "truncated", "replace"]);
    refused(DEBEZIUM, &[change("d", (), ())], &["line 1", "`before`"]);
    refused(DEBEZIUM, &[change("x", (), row("a", 1))], &["`op`"]);
    refused(DEBEZIUM, &[change("c", (), "{}")], &["`after` is not an object"]);
    refused(DEBEZIUM, &[change("c", (), row(TOAST, 1))], &["key field"]);
    let keyless = sync(&Sandbox::default(), "--format debezium --mode full_cdc", &[]);
    assert_mentions(&keyless.exits(2).stderr, &["primary key"]);
}

#[test]
#[ignore = "needs the samples in ../shared or $SHEETSYNC_SHARED"]
fn shared_debezium_events_each_give_their_row() {
    let samples = samples("debezium");
    assert_eq!(samples.len(), 5);
    for (name, text) in samples {
        let (sandbox, sample) = (Sandbox::default(), serde_json::from_str::<Json>(&text).unwrap());
        let row = sample.pointer("/payload/after").or(sample.get("after")).unwrap_or(&sample);
        if name == "serde-unwrapped" {
            assert_mentions(&sync_text(&sandbox, DEBEZIUM, &text).exits(2).stderr, &["--stream"]);
            sync_text(&sandbox, &format!("{DEBEZIUM} --stream customers"), &text).exits(0);
        } else {
            sync_text(&sandbox, DEBEZIUM, &text).exits(0);
        }
        assert_holds(&sandbox, "customers", std::slice::from_ref(row), &[]);
    }
}

#[test]
#[ignore = "needs the samples in ../shared or $SHEETSYNC_SHARED"]
fn shared_arroyo_events_leave_559_orders() {
    let [(_, text)] = &samples("arroyo")[..] else { panic!("one sample is expected") };
    let mut table = BTreeMap::new();
    for event in text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()) {
        table.remove(&event["before"]["id"].as_i64());
        table.extend(event["after"]["id"].as_i64().map(|id| (Some(id), event["after"].clone())));
    }
    let orders: Vec<_> = table.into_values().collect();
    assert_eq!((orders.len(), orders.iter().filter_map(|order| order["quantity"].as_i64()).sum()), (559, 1648));
    let sandbox = Sandbox::default();
    sync_text(&sandbox, DEBEZIUM, text).exits(0);
    assert_holds(&sandbox, "orders", &orders, &[]);
}
