//! Stripe, Debezium and DuckLake input, through `sheetsync sync`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox};
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::Value;

const STRIPE: &str = "--format stripe --mode full_cdc";
const DEBEZIUM: &str = "--format debezium --mode full_cdc --key id";
const DUCKLAKE: &str = "--format ducklake --mode full_cdc --key id --stream t";
const TOAST: &str = "__debezium_unavailable_value";

fn sync_text(sandbox: &Sandbox, flags: &str, input: &str) -> Finished {
    sandbox.run(&["sync"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>(), input)
}

fn sync(sandbox: &Sandbox, flags: &str, input: &[Json]) -> Finished {
    sync_text(sandbox, flags, &input.iter().map(|document| format!("{document}\n")).collect::<String>())
}

/// Each row's cells by their header. A missing tab has no rows.
fn records(sandbox: &Sandbox, title: &str) -> Vec<BTreeMap<String, sheetsync::emulator::Cell>> {
    let rows = sandbox.tabs().into_iter().find(|tab| tab.title == title).map(|tab| tab.rows).unwrap_or_default();
    let named = |row: &Vec<_>| rows[0].iter().map(|header| header.shown.clone()).zip(row.clone()).collect();
    rows.iter().skip(1).map(named).collect()
}

/// The named columns as people see them, as `a,1 b,2`, sorted.
fn shown(sandbox: &Sandbox, title: &str, columns: &str) -> String {
    let mut rows = Vec::new();
    for record in records(sandbox, title) {
        let cells = columns.split(',').map(|name| record.get(name).map_or("", |cell| &cell.shown));
        rows.push(cells.collect::<Vec<_>>().join(","));
    }
    rows.sort();
    rows.join(" ")
}

/// Runs each input in turn, and compares the columns `id` and `v`.
#[track_caller]
fn check(flags: &str, runs: &[&[Json]], title: &str, expected: &str) {
    let sandbox = Sandbox::default();
    runs.iter().for_each(|input| drop(sync(&sandbox, flags, input).exits(0)));
    assert_eq!(shown(&sandbox, title, "id,v"), expected, "{runs:?}");
}

#[track_caller]
fn refused(flags: &str, input: &[Json], words: &[&str]) {
    assert_mentions(&sync(&Sandbox::default(), flags, input).exits(1).stderr, words);
}

fn plan(id: &str, v: i64) -> Json {
    json!({"id": id, "object": "plan", "v": v})
}

fn event(kind: &str, created: i64, object: Json) -> Json {
    json!({"id": "evt_1", "object": "event", "type": kind, "created": created, "data": {"object": object}})
}

fn step(from: i64, to: i64) -> Json {
    let mut event = event("plan.updated", 5, plan("a", to));
    event["data"]["previous_attributes"] = json!({"v": from});
    event
}

fn list(url: &str, has_more: bool, data: &[Json]) -> Json {
    json!({"object": "list", "url": url, "has_more": has_more, "data": data})
}

fn orders([a, b, c]: &[Json; 3]) -> [[Json; 3]; 6] {
    [[a, b, c], [a, c, b], [b, a, c], [b, c, a], [c, a, b], [c, b, a]].map(|order| order.map(Json::clone))
}

#[test]
fn stripe_events_give_one_result_in_any_order() {
    let at = |kind: &str, created, v| event(&format!("plan.{kind}"), created, plan("a", v));
    for (events, expected) in [
        ([at("created", 1, 1), at("updated", 2, 2), at("updated", 3, 3)], "a,3"),
        ([at("created", 5, 1), at("updated", 5, 2), at("created", 5, 1)], "a,2"),
        ([at("created", 5, 1), at("updated", 5, 2), at("deleted", 5, 2)], ""),
        ([step(0, 1), step(1, 2), step(2, 3)], "a,3"),
    ] {
        orders(&events).iter().for_each(|order| check(STRIPE, &[order], "plans", expected));
    }
    check(STRIPE, &[&[at("updated", 5, 2)], &[at("created", 5, 1)]], "plans", "a,2");
    check(STRIPE, &[&[at("deleted", 5, 2)], &[at("updated", 5, 1)]], "plans", "");
    check(STRIPE, &[&[at("updated", 5, 1), at("updated", 5, 2), at("updated", 5, 1)]], "plans", "a,2");
}

#[test]
fn stripe_event_lists_are_newest_first_across_pages() {
    let page = |has_more, values: [i64; 2]| {
        list("/v1/events", has_more, &values.map(|v| event("plan.updated", 5, plan("a", v))))
    };
    check(STRIPE, &[&[page(true, [4, 3]), page(false, [2, 1])]], "plans", "a,4");
    check(STRIPE, &[&[page(false, [2, 1]), page(false, [4, 3])]], "plans", "a,4");
}

#[test]
fn stripe_objects_are_routed_by_their_type() {
    let object = |kind| json!({"id": "a", "object": kind});
    let input = [
        event("charge.dispute.created", 86_400, object("dispute")),
        event("invoice.upcoming", 1, object("invoice")),
        event("balance.available", 1, json!({"object": "balance"})),
        list("/v1/checkout/sessions", false, &[object("checkout.session")]),
        object("radar.early_fraud_warning"),
        object("invoiceitem"),
    ];
    let all = ["disputes", "checkout_sessions", "early_fraud_warnings", "invoiceitems"];
    for (flags, expected) in [(STRIPE.to_owned(), &all[..]), (format!("{STRIPE} --stream disputes"), &all[..1])] {
        let sandbox = Sandbox::default();
        sync(&sandbox, &flags, &input).exits(0);
        let filled: Vec<_> = sandbox.tabs().into_iter().filter(|tab| !tab.hidden && tab.rows.len() > 1).collect();
        assert_eq!(filled.iter().map(|tab| &tab.title).collect::<Vec<_>>(), expected);
        assert_eq!(shown(&sandbox, "disputes", "_updated_at"), "1970-01-02 00:00:00");
    }
}

#[test]
fn stripe_stubs_blank_nothing_and_a_listing_outranks_older_events() {
    let sandbox = Sandbox::default();
    let full = json!({"id": "s", "object": "subscription", "status": "active", "v": 1});
    sync(&sandbox, STRIPE, &[event("customer.subscription.created", 1, full)]).exits(0);
    let stub = json!({"id": "s", "object": "subscription", "deleted": true});
    sync(&sandbox, STRIPE, &[event("customer.subscription.deleted", 2, stub)]).exits(0);
    assert_eq!(shown(&sandbox, "subscriptions", "id,status,v"), "s,canceled,1");

    let stub = json!({"id": "b", "object": "plan", "deleted": true});
    let later = [event("plan.updated", 9, plan("a", 9)), stub];
    check(STRIPE, &[&[plan("a", 1), plan("b", 1)], &later], "plans", "a,1");
}

#[test]
fn stripe_listings_must_be_whole_to_remove_rows() {
    let page = |has_more, id| list("/v1/plans", has_more, &[plan(id, 1)]);
    for mode in ["mirror", "replace"] {
        let (sandbox, flags) = (Sandbox::default(), format!("--format stripe --mode {mode}"));
        sync(&sandbox, &flags, &[page(true, "a"), page(false, "b")]).exits(0);
        assert_mentions(&sync(&sandbox, &flags, &[page(true, "a")]).exits(1).stderr, &["line 1", "has_more"]);
        assert_eq!(shown(&sandbox, "plans", "id"), "a b");
        sync(&sandbox, &flags, &[page(false, "a")]).exits(0);
        sync(&sandbox, &flags, &[list("/v1/plans", false, &[])]).exits(0);
        assert_eq!(shown(&sandbox, "plans", "id"), if mode == "mirror" { "a" } else { "" });
    }
    check(STRIPE, &[&[page(true, "a")]], "plans", "a,1");
}

#[test]
fn stripe_refusals() {
    let in_mode = |livemode| json!({"id": "a", "object": "plan", "livemode": livemode});
    refused(STRIPE, &[in_mode(true), in_mode(false)], &["line 2", "live and test"]);
    refused(STRIPE, &[json!({"error": {"type": "invalid_request_error"}})], &["line 1", "invalid_request_error"]);
    refused(STRIPE, &[json!({"object": "v2.core.event", "related_object": {}})], &["thin event"]);
    refused(STRIPE, &[json!({"id": "a"})], &["line 1", "`object`"]);
    refused(STRIPE, &[event("plan.updated", i64::MAX, plan("a", 1))], &["`created`"]);
}

fn row(id: &str, v: impl Into<Json>) -> Json {
    json!({"id": id, "v": v.into()})
}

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
fn ducklake_rows_give_one_result_in_any_order() {
    let at = |snapshot, rowid, change: &str, id, v| {
        let change = if change.ends_with("image") { format!("update_{change}") } else { change.into() };
        json!({"snapshot_id": snapshot, "rowid": rowid, "change_type": change, "id": id, "v": v})
    };
    for (rows, expected) in [
        ([at(9, 0, "insert", "a", 1), at(10, 0, "preimage", "a", 1), at(10, 0, "postimage", "a", 2)], "a,2"),
        ([at(1, 0, "insert", "a", 1), at(1, 0, "preimage", "a", 1), at(1, 0, "postimage", "z", 2)], "z,2"),
        ([at(1, 0, "insert", "a", 1), at(1, 0, "delete", "a", 1), at(1, 1, "insert", "b", 2)], "b,2"),
        ([at(1, 0, "preimage", "a", 1), at(1, 0, "postimage", "a", 2), at(2, 0, "delete", "a", 2)], ""),
        ([at(1, 1, "insert", "a", 1), at(1, 2, "insert", "a", 2), at(2, 0, "delete", "a", 0)], "a,2"),
        ([at(1, 0, "preimage", "a", 0), at(1, 1, "insert", "b", 1), at(1, 1, "insert", "b", 1)], "b,1"),
    ] {
        orders(&rows).iter().for_each(|order| check(DUCKLAKE, &[&[at(0, 0, "insert", "a", 0)], order], "t", expected));
    }
    let sandbox = Sandbox::default();
    sync(&sandbox, DUCKLAKE, &[at(1, 0, "insert", "a", 1)]).exits(0);
    assert_eq!(sandbox.rows("t"), ["id,v", "a,1"]);

    let bare = |change, id| json!({"change_type": change, "id": id, "v": 1});
    let in_order = [bare("delete", "a"), bare("insert", "a"), bare("insert", "b"), bare("delete", "b")];
    check(DUCKLAKE, &[&in_order], "t", "a,1");
    refused(DUCKLAKE, &[at(1, 0, "insert", "a", 1), bare("insert", "b")], &["line 2", "only some rows"]);
    refused(DUCKLAKE, &[bare("upsert", "a")], &["line 1", "change_type"]);
    refused(DUCKLAKE, &[json!({"change_type": "delete"})], &["line 1", "key field"]);
}

/// The name and text of each JSON file in a folder of public samples.
fn samples(folder: &str) -> Vec<(String, String)> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let folder = std::env::var_os("SHEETSYNC_SHARED").map_or_else(beside, PathBuf::from).join("samples").join(folder);
    let read = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".json")?;
        Some((name.into(), std::fs::read_to_string(&path).unwrap()))
    };
    std::fs::read_dir(folder).unwrap().filter_map(|entry| read(entry.unwrap().path())).collect()
}

/// Asserts that the tab has exactly these records, in any order. `times` says which numbers are Unix seconds.
#[track_caller]
fn assert_holds(sandbox: &Sandbox, title: &str, expected: &[Json], times: &[&str]) {
    let found = records(sandbox, title);
    assert_eq!(found.len(), expected.len(), "rows of {title}");
    for record in expected {
        let id = record["id"].to_string();
        let cells = found.iter().find(|cells| cells["id"].shown == id.trim_matches('"')).expect(&id);
        assert!(cells.keys().all(|name| record.get(name).is_some()), "{id} has other columns");
        for (name, value) in record.as_object().unwrap() {
            let cell = cells.get(name).cloned().unwrap_or_default();
            match value {
                Json::Number(seconds) if times.contains(&&**name) => {
                    let time = jiff::Timestamp::from_second(seconds.as_i64().unwrap()).unwrap();
                    assert_eq!(cell.shown, time.strftime("%F %T").to_string(), "{id} {name}");
                }
                Json::Number(number) => assert_eq!(cell.value, Value::Number(number.as_f64().unwrap()), "{id} {name}"),
                Json::Bool(flag) => assert_eq!(cell.value, Value::Bool(*flag), "{id} {name}"),
                Json::Null => assert_eq!(cell.shown, "", "{id} {name}"),
                Json::String(text) => assert_eq!(&cell.shown, text, "{id} {name}"),
                nested => assert_eq!(&serde_json::from_str::<Json>(&cell.shown).unwrap(), nested, "{id} {name}"),
            }
        }
    }
}

fn remove_client_secrets(value: &mut Json) {
    match value {
        Json::Object(members) => {
            members.shift_remove("client_secret");
            members.values_mut().for_each(remove_client_secrets);
        }
        Json::Array(items) => items.iter_mut().for_each(remove_client_secrets),
        _ => {}
    }
}

#[test]
#[ignore = "needs the samples in ../shared or $SHEETSYNC_SHARED"]
fn shared_stripe_events_each_give_their_row() {
    // A file's name starts with its object's, and the longest match counts.
    let tabs = "charge charge_dispute:disputes checkout_session credit_note customer customer_tax_id:tax_ids \
        early_fraud_warning invoice invoice_payment payment_intent payment_method plan price product refund review \
        setup_intent subscription subscription_schedule";
    let tabs = tabs.split(' ').map(|tab| tab.split_once(':').map_or((tab, format!("{tab}s")), |(a, b)| (a, b.into())));
    let gone = ["customer", "customer_tax_id", "invoice", "plan", "price", "product"].map(|of| format!("{of}_deleted"));
    let times = "_updated_at billing_cycle_anchor canceled_at created current_period_end current_period_start due_date \
        effective_at ended_at expires_at next_payment_attempt period_end period_start start_date trial_end trial_start \
        released_at updated webhooks_delivered_at";
    let samples = samples("stripe-events");
    assert_eq!(samples.len(), 71);
    for (name, text) in samples {
        let (sandbox, sample) = (Sandbox::default(), serde_json::from_str::<Json>(&text).unwrap());
        let Some((_, tab)) = tabs.clone().rfind(|(start, _)| name.starts_with(start)) else {
            assert_eq!(name, "active_entitlement_summary_updated");
            assert_mentions(&sync_text(&sandbox, STRIPE, &text).exits(0).stderr, &["skipped"]);
            assert!(sandbox.tabs().iter().all(|tab| tab.rows.is_empty()));
            continue;
        };
        let mut object = sample["data"]["object"].clone();
        let earlier = json!({"id": object["id"], "object": object["object"]});
        sync(&sandbox, STRIPE, &[event("earlier.created", 1, earlier)]).exits(0);
        assert_eq!(records(&sandbox, &tab).len(), 1, "{name}");
        sync_text(&sandbox, STRIPE, &text).exits(0);
        object["_updated_at"] = sample["created"].clone();
        remove_client_secrets(&mut object);
        let expected = Vec::from_iter((!gone.contains(&name)).then_some(object));
        assert_holds(&sandbox, &tab, &expected, &times.split(' ').collect::<Vec<_>>());
    }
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
