//! The sync engine's verbs, through the binary.

use std::time::Duration;

use google_sheets4::api::BatchUpdateSpreadsheetRequest;
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Access, Calls, Effect, Fault};

use crate::support::process::assert_mentions;
use crate::support::stream::calls;
use crate::support::{Finished, Running, SPREADSHEET, Sandbox, table};

const KEYED: &str = r#"{"streams":[{"stream":{"name":"customers","primary_key":[["id"]]}}]}"#;
const KEYLESS: &str = r#"{"streams":[{"stream":{"name":"customers"}}]}"#;
const VERSIONED: &str =
    r#"{"streams":[{"stream":{"name":"customers","primary_key":[["id"]],"newer_than_field":"v"}}]}"#;

fn record(stream: &str, data: Json) -> String {
    format!("{}\n", json!({"type": "record", "record": {"stream": stream, "data": data}}))
}

fn customer(id: &str, version: u32) -> String {
    record("customers", json!({"id": id, "v": version}))
}

fn checkpoint(number: u32) -> String {
    format!("{}\n", json!({"type": "source_state", "source_state": {"state_type": "global", "data": number}}))
}

fn write(sandbox: &Sandbox, catalog: &str, input: impl AsRef<[u8]>) -> Finished {
    sandbox.run(&["write", "--catalog", catalog], input)
}

fn released(run: &Finished) -> Vec<u64> {
    run.payloads("source_state").iter().map(|state| state["data"].as_u64().unwrap()).collect()
}

#[track_caller]
fn assert_failed(run: &Finished, parts: &[&str]) {
    let [status] = &run.payloads("connection_status")[..] else { panic!("not one status: {run:?}") };
    assert_eq!(status["status"], "failed");
    assert_mentions(status["message"].as_str().unwrap(), parts);
}

fn oauth() -> Json {
    json!({"access_token": null, "client_id": "app", "client_secret": "hush-client", "refresh_token": "hush-refresh"})
}

#[test]
fn spec_is_a_plain_object_schema_with_the_typescript_connectors_keys() {
    let run = Running::start(&mut Sandbox::default().bare(&["spec"])).finish().exits(0);
    let [message] = &run.messages()[..] else { panic!("not one message: {run:?}") };
    let schema = &message["spec"]["config"];
    assert_eq!((&message["type"], &schema["type"]), (&json!("spec"), &json!("object")));
    for key in
        "client_id client_secret access_token refresh_token spreadsheet_id spreadsheet_title batch_size".split(' ')
    {
        assert!(schema["properties"][key].is_object(), "{key}");
    }
}

#[test]
fn check_succeeds_and_changes_nothing() {
    let sandbox = Sandbox::default();
    let before = sandbox.tabs();
    assert_eq!(sandbox.run(&["check"], "").exits(0).payloads("connection_status")[0]["status"], "succeeded");
    assert_eq!((sandbox.tabs(), sandbox.search(json!({"metadataKey": "sheetsync.book"}))), (before, vec![]));
}

#[test]
fn check_tells_each_failure_apart_and_says_what_to_do() {
    for (access, settings, parts) in [
        (Access::Editor, json!({"spreadsheet_id": "mistyped"}), ["mistyped was not found", "`spreadsheet_id`"]),
        (Access::NotShared, json!({}), ["is not shared with", "press Share"]),
        (Access::Viewer, json!({}), ["view-only", "an Editor"]),
        (Access::ApiDisabled, json!({}), ["API is disabled", "Enable it at"]),
        (Access::OfficeFile, json!({}), [".xlsx", "Save as Google Sheets"]),
        (Access::Editor, json!({"access_token": "stale"}), ["access token has expired", "Pass a new one"]),
        (Access::Editor, oauth(), ["was revoked", "replace `refresh_token`"]),
    ] {
        let sandbox = Sandbox::default().with(settings);
        sandbox.emulator.set_access(SPREADSHEET, access);
        sandbox.emulator.revoke_refresh_tokens();
        assert_failed(&sandbox.run(&["check"], "").exits(0), &parts);
    }
}

#[test]
fn check_names_the_service_account_to_share_with() {
    use rsa::pkcs8::{EncodePrivateKey, LineEnding};
    let key = rsa::RsaPrivateKey::new(&mut rsa::rand_core::OsRng, 2048).unwrap().to_pkcs8_pem(LineEnding::LF).unwrap();
    let sandbox = Sandbox::default();
    let account =
        json!({"private_key": *key, "client_email": "bot@example.invalid", "token_uri": sandbox.config["token_url"]});
    let sandbox = sandbox.with(json!({"access_token": null, "service_account": account}));
    sandbox.emulator.set_access(SPREADSHEET, Access::NotShared);
    assert_failed(&sandbox.run(&["check"], "").exits(0), &["add bot@example.invalid as an Editor"]);
}

#[test]
fn setup_makes_headers_and_is_harmless_to_repeat() {
    let sandbox = Sandbox::default();
    let catalog = include_str!("../../fixtures/catalog.json");
    assert_eq!(sandbox.run(&["setup", "--catalog", catalog], "").exits(0).stdout, "");
    assert_eq!(sandbox.rows("customers"), ["id,name"]);
    write(&sandbox, catalog, customer("a", 1)).exits(0);
    let (before, _) = (sandbox.tabs(), calls(&sandbox));
    sandbox.run(&["setup", "--catalog", catalog], "").exits(0);
    assert_eq!((sandbox.tabs(), calls(&sandbox).1), (before, 0));
}

#[test]
fn a_created_spreadsheet_is_reported_with_the_whole_config() {
    for verb in ["setup", "write"] {
        let mut sandbox = Sandbox::default().with(json!({"batch_size": 50}));
        sandbox.config.as_object_mut().unwrap().remove("spreadsheet_id");
        let controls = sandbox.run(&[verb, "--catalog", KEYED], customer("a", 1)).exits(0).payloads("control");
        let id = controls[0]["destination_config"]["spreadsheet_id"].as_str().unwrap();
        sandbox.config["spreadsheet_id"] = id.into();
        assert_eq!(controls, [json!({"control_type": "destination_config", "destination_config": sandbox.config})]);
        assert!(sandbox.emulator.tabs(id).iter().any(|tab| tab.title == "customers"), "{verb}");
    }
}

#[test]
fn teardown_removes_the_bookkeeping_and_leaves_the_data() {
    let sandbox = Sandbox::default();
    write(&sandbox, VERSIONED, customer("a", 1) + &customer("b", 1)).exits(0);
    write(&sandbox, VERSIONED, record("customers", json!({"id": "b", "v": 2, "deleted": true}))).exits(0);
    let keys = ["book", "c", "tab", "header", "column"];
    let present = || keys.map(|key| !sandbox.search(json!({"metadataKey": format!("sheetsync.{key}")})).is_empty());
    assert_eq!(present(), [true; 5]);
    for _ in 0..2 {
        sandbox.run(&["teardown"], "").exits(0);
        assert_eq!(present(), [false; 5]);
        assert_eq!(sandbox.titles(), ["Sheet1", "customers"]);
        assert_eq!(sandbox.rows("customers"), ["id,v", "a,1"]);
    }
}

#[test]
fn every_message_is_echoed_unchanged_and_checkpoints_keep_their_order() {
    let log = "{\"type\": \"log\", \"log\": {\"n\": 1.50}}\n";
    let run = write(&Sandbox::default(), KEYED, [&customer("a", 1), &checkpoint(1), log, &checkpoint(2)].concat());
    assert_eq!(run.exits(0).stdout, [&customer("a", 1), log, &checkpoint(1), &checkpoint(2)].concat());
}

#[test]
fn a_live_stream_is_flushed_while_stdin_is_open() {
    let sandbox = Sandbox::default().with(json!({"flush_interval_ms": 10}));
    let mut running = sandbox.start(&["write", "--catalog", KEYED]);
    for version in 1..=3 {
        running.send(customer("a", version) + &checkpoint(version));
        running.wait_for("source_state");
        assert_eq!(sandbox.rows("customers"), ["id,v", &format!("a,{version}")]);
    }
    assert_eq!(released(&running.finish().exits(0)), [1, 2, 3]);
}

#[cfg(unix)]
#[test]
fn a_signal_flushes_the_buffer_and_releases_its_checkpoints() {
    for signal in ["TERM", "INT"] {
        let sandbox = Sandbox::default();
        let mut running = sandbox.start(&["write", "--catalog", KEYED]);
        running.send(customer("a", 1) + &checkpoint(1) + &customer("last", 1));
        running.wait_for("last");
        running.signal(signal);
        assert_eq!(released(&running.wait().exits(0)), [1], "{signal}");
        assert_eq!(sandbox.rows("customers"), ["id,v", "a,1", "last,1"]);
    }
}

#[test]
fn bad_input_is_located_and_nothing_after_it_is_acknowledged() {
    let raw = |value: &[u8]| {
        [br#"{"type":"record","record":{"stream":"customers","data":{"id":"bad","v":1,"x":"#, value, b"}}}\n"].concat()
    };
    let cases: [(Vec<u8>, &[&str]); 9] = [
        (b"{\"type\":\"record\",\n".into(), &["not a message", "column"]),
        (b"[1]\n".into(), &["not a message"]),
        (record("customers", json!({"v": 1})).into(), &["customers", "key field \"id\" is missing"]),
        (record("customers", json!({"id": null, "v": 1})).into(), &["customers", "key field \"id\"", "null"]),
        (record("customers", json!({"id": "cus_9"})).into(), &["customers", "cus_9", "field \"v\" is missing"]),
        (record("orders", json!({"id": "x"})).into(), &["\"orders\" is not in the catalog", "customers"]),
        (raw(b"\"\xff\""), &["customers", "invalid UTF-8"]),
        (raw(json!("x".repeat(16 << 20)).to_string().as_bytes()), &["customers", "longer than 16 MiB"]),
        (raw(("[".repeat(129) + &"]".repeat(129)).as_bytes()), &["customers", "over 128 deep"]),
    ];
    for (line, parts) in cases {
        let sandbox = Sandbox::default();
        let mut running = sandbox.start(&["write", "--catalog", VERSIONED]);
        running.send(customer("a", 1) + &checkpoint(1));
        running.send(line);
        running.wait_for("connection_status");
        // More than a pipe holds, so it is taken only if stdin is drained.
        running.send((customer("late", 1) + &checkpoint(2)).repeat(5000));
        let run = running.finish().exits(1);
        assert_failed(&run, &[&["line 3"], parts].concat());
        assert_eq!((released(&run), run.took_all_input), (vec![1], true), "{parts:?}");
        assert_eq!(sandbox.rows("customers"), ["id,v", "a,1"]);
    }
}

#[test]
fn a_bom_crlf_and_blank_lines_are_fine() {
    let sandbox = Sandbox::default();
    let input = format!("\u{feff}{}\n  \n{}{}", customer("a", 1), customer("b", 1), checkpoint(1).trim_end());
    assert_eq!(released(&write(&sandbox, KEYED, input.replace('\n', "\r\n")).exits(0)), [1]);
    assert_eq!(sandbox.rows("customers"), ["id,v", "a,1", "b,1"]);
}

fn many_customers(count: u32) -> String {
    (0..count).map(|number| customer(&format!("cus_{number}"), 1)).collect()
}

/// Checks that a run fails with these words, acknowledges nothing and writes nothing.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, catalog: &str, input: String, code: i32, parts: &[&str]) {
    let before = sandbox.tabs();
    let run = write(sandbox, catalog, input + &checkpoint(1)).exits(code);
    assert_failed(&run, parts);
    assert_eq!((released(&run), sandbox.tabs()), (vec![], before));
}

#[test]
fn a_load_past_the_cell_cap_is_refused_with_the_sums() {
    let sandbox = Sandbox::default().with(json!({"max_cells": 26_100}));
    let sums = "26,000 cells + 202 more = 26,202, over the cap of 26,100";
    assert_refused(&sandbox, KEYED, many_customers(100), 1, &["customers", sums]);
}

#[test]
fn an_unknown_format_version_is_refused() {
    for key in ["sheetsync.book", "sheetsync.tab"] {
        let sandbox = Sandbox::default();
        write(&sandbox, KEYED, customer("a", 1)).exits(0);
        sandbox.edit(json!([{"updateDeveloperMetadata": {
            "dataFilters": [{"developerMetadataLookup": {"metadataKey": key}}],
            "developerMetadata": {"metadataValue": r#"{"format":99}"#},
            "fields": "metadataValue",
        }}]));
        assert_refused(&sandbox, KEYED, customer("b", 1), 1, &["format version 99", "Upgrade"]);
    }
}

#[test]
fn a_changed_key_is_refused() {
    let other_key = &*KEYED.replace("\"id\"", "\"v\"");
    for (first, second) in [(KEYED, other_key), (KEYED, KEYLESS), (KEYLESS, KEYED)] {
        let sandbox = Sandbox::default();
        write(&sandbox, first, customer("a", 1)).exits(0);
        assert_refused(&sandbox, second, customer("b", 2), 2, &["customers", "Use the tab's key"]);
    }
}

#[test]
fn other_tabs_are_untouched() {
    let sandbox = Sandbox::default();
    sandbox.edit(table::typing("[Budget]\n | A | B\n1 | \"id\" | =1+1 # checked\n2 | \"a\" | 7"));
    let before = sandbox.tabs();
    write(&sandbox, KEYED, customer("a", 1) + &customer("b", 1)).exits(0);
    write(&sandbox, KEYED, record("customers", json!({"id": "a", "deleted": true}))).exits(0);
    sandbox.run(&["teardown"], "").exits(0);
    assert_eq!(sandbox.tabs(), [before, vec![sandbox.tab("customers")]].concat());
}

#[test]
fn an_append_lands_once_whatever_befalls_its_call() {
    let faults = [
        (Calls::Write, Effect::Refuse(429)),
        (Calls::Write, Effect::Refuse(503)),
        (Calls::Write, Effect::Refuse(400)),
        (Calls::Write, Effect::HangUp),
        (Calls::Write, Effect::ApplyThenRefuse(500)),
        (Calls::Write, Effect::ApplyThenRefuse(400)),
        (Calls::Write, Effect::ApplyThenHangUp),
        (Calls::Write, Effect::Stall(Duration::from_millis(50))),
        (Calls::Read, Effect::Refuse(503)),
        (Calls::Read, Effect::HangUp),
    ];
    let check = |(on, effect): (Calls, Effect)| {
        let sandbox = Sandbox::default();
        // The first run creates the tab, and the second adds to it.
        for id in ["a", "b"] {
            // The self-test comes before the first commit, and is refused by design.
            let skip = (id == "a" && matches!(on, Calls::Write)).into();
            sandbox.emulator.inject(Fault { on, skip, effect: effect.clone() });
            assert_eq!(released(&write(&sandbox, KEYLESS, customer(id, 1) + &checkpoint(1)).exits(0)), [1]);
        }
        assert_eq!(sandbox.rows("customers"), ["id,v", "a,1", "b,1"], "{on:?} {effect:?}");
        let failed = sandbox.emulator.take_calls().iter().filter(|call| call.status != 200).count();
        assert_eq!(failed, if matches!(effect, Effect::Stall(_)) { 1 } else { 3 }, "{on:?} {effect:?}");
    };
    // Side by side, since each spends its time backing off.
    std::thread::scope(|scope| faults.into_iter().for_each(|fault| _ = scope.spawn(move || check(fault))));
}

#[test]
fn a_token_that_expires_mid_run_is_renewed() {
    let sandbox = Sandbox::default().with(oauth()).with(json!({"flush_interval_ms": 10}));
    let mut running = sandbox.start(&["write", "--catalog", KEYED]);
    running.send(customer("a", 1) + &checkpoint(1));
    running.wait_for("source_state");
    sandbox.emulator.expire_tokens();
    running.send(customer("b", 1) + &checkpoint(2));
    assert_eq!(released(&running.finish().exits(0)), [1, 2]);
    assert_eq!(sandbox.rows("customers"), ["id,v", "a,1", "b,1"]);
    assert_eq!(sandbox.emulator.take_calls().iter().filter(|call| call.path == "/token").count(), 2);
}

#[test]
fn a_load_is_split_to_fit_max_request_bytes() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 20_000}));
    assert_eq!(released(&write(&sandbox, KEYED, many_customers(1000) + &checkpoint(1)).exits(0)), [1]);
    assert_eq!(sandbox.rows("customers")[1..], (0..1000).map(|number| format!("cus_{number},1")).collect::<Vec<_>>());
    let sizes: Vec<_> = sandbox.emulator.take_calls().iter().map(|call| call.request_bytes).collect();
    assert!(sizes.iter().all(|&size| size <= 20_000), "{sizes:?}");
}

#[test]
fn thirty_tabs_take_at_most_five_calls_and_no_write_when_unchanged() {
    let sandbox = Sandbox::default();
    let names: Vec<_> = (0..30).map(|number| format!("stream_{number}")).collect();
    let streams: Vec<_> = names.iter().map(|name| json!({"stream": {"name": name, "primary_key": [["id"]]}})).collect();
    let catalog = json!({"streams": streams}).to_string();
    for (version, changes) in [(1, true), (2, true), (2, false)] {
        let input: String = names.iter().map(|name| record(name, json!({"id": name, "v": version}))).collect();
        write(&sandbox, &catalog, input).exits(0);
        let (reads, writes) = calls(&sandbox);
        assert!(reads + writes <= 5 && (writes > 0) == changes, "{reads} reads, {writes} writes for version {version}");
        names.iter().for_each(|name| assert_eq!(sandbox.rows(name), ["id,v", &format!("{name},{version}")]));
    }
}

fn contents(path: &std::path::Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned(),
    }
}

#[test]
fn no_secret_reaches_the_output_or_the_cache() {
    let sandbox = Sandbox::default().with(oauth()).with(json!({"access_token": "hush-access"}));
    let stored = write(&sandbox, KEYED, customer("a", 1)).exits(0);
    sandbox.emulator.revoke_refresh_tokens();
    let (refused, checked) = (write(&sandbox, KEYED, customer("b", 1)).exits(1), sandbox.run(&["check"], "").exits(0));
    let cache = contents(sandbox.folder());
    assert!(!cache.is_empty());
    let misconfigured = sandbox.with(json!({"refresh_tokn": "hush-typo"})).run(&["check"], "").exits(2);
    let seen = format!("{:?}{cache}", [stored, refused, checked, misconfigured]);
    assert!(!seen.contains("hush") && !seen.contains("emulator-access"), "{seen}");
}

#[test]
fn the_demo_runs_in_an_empty_folder_and_leaves_it_empty() {
    let sandbox = Sandbox::default();
    let run = Running::start(&mut sandbox.bare(&["demo"])).finish().exits(0);
    assert_mentions(&run.stdout, &["customers", "subscriptions", "invoices", "cus_"]);
    assert_eq!(std::fs::read_dir(sandbox.folder()).unwrap().count(), 0);
}

/// Without nulls, and with 1 the same as 1.0.
fn plain(json: Json) -> Json {
    match json {
        Json::Object(fields) => fields.into_iter().filter(|it| !it.1.is_null()).map(|(k, v)| (k, plain(v))).collect(),
        Json::Array(items) => items.into_iter().map(plain).collect(),
        Json::Number(number) => number.as_f64().into(),
        other => other,
    }
}

#[test]
fn googles_own_types_keep_every_field_of_our_requests() {
    let sandbox = Sandbox::default().with(json!({"streams": {"customers": {"types": {"at": "time"}}}}));
    write(&sandbox, KEYED, many_customers(3)).exits(0);
    let id = sandbox.tab("customers").id;
    let column = json!({"sheetId": id, "dimension": "COLUMNS", "startIndex": 1, "endIndex": 2});
    let note = |text: &str| json!({"values": [{"userEnteredValue": {"stringValue": text}, "note": text}]});
    let start = json!({"sheetId": id, "columnIndex": 1});
    let rows = ["Notes", "first", "second", "third"].map(note);
    sandbox.edit(json!([
        {"insertDimension": {"range": column}},
        {"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue,note"}},
    ]));
    let typed = json!({"id": "new", "at": 1_700_000_000, "ok": true, "rate": 0.5, "none": null});
    write(&sandbox, KEYED, record("customers", typed)).exits(0);
    write(&sandbox, KEYED, record("customers", json!({"id": "cus_0", "deleted": true}))).exits(0);
    sandbox.run(&["teardown"], "").exits(0);

    let mut seen = String::new();
    for call in sandbox.emulator.take_calls().iter().filter(|call| call.is_write) {
        let theirs: BatchUpdateSpreadsheetRequest = serde_json::from_slice(&call.body).unwrap();
        let ours: Json = serde_json::from_slice(&call.body).unwrap();
        seen += &ours.to_string();
        assert_eq!(plain(json!(theirs)), plain(ours));
    }
    assert_mentions(&seen, &["addSheet", "insertDimension", "copyPaste", "appendCells", "numberFormat", "boolValue"]);
}

#[test]
fn a_lasting_refusal_ends_the_run_with_advice() {
    let sandbox = Sandbox::default();
    write(&sandbox, KEYED, customer("a", 1)).exits(0);
    let range = json!({"sheetId": sandbox.tab("customers").id});
    sandbox.edit(json!([{"addProtectedRange": {"protectedRange": {"range": range, "editors": {"users": ["owner@example.com"]}}}}]));
    let run = write(&sandbox, KEYED, customer("a", 2) + &checkpoint(1)).exits(1);
    assert_failed(&run, &["protected", "Nothing of this flush was written"]);
    assert_eq!(released(&run), [0; 0]);
}

#[test]
fn rows_from_before_versions_were_used_are_still_records() {
    let sandbox = Sandbox::default();
    write(
        &sandbox,
        KEYED,
        ["a", "b", "c", "d"].map(|id| record("customers", json!({"id": id, "note": null}))).concat(),
    )
    .exits(0);
    write(&sandbox, VERSIONED, customer("a", 2) + &record("customers", json!({"id": "b", "v": 2, "deleted": true})))
        .exits(0);
    let keys: Vec<_> = sandbox.tab("customers").rows.iter().map(|row| row[0].shown.clone()).collect();
    assert_eq!(keys, ["id", "a", "d", "c"]);
}

#[test]
fn setup_without_a_schema_leaves_headers_to_be_matched_by_the_first_records() {
    let sandbox = Sandbox::default();
    let named = |name: &str, version: u32| record("customers", json!({"id": "a", "name": name, "v": version}));
    write(&sandbox, VERSIONED, named("new", 5)).exits(0);
    let before = sandbox.rows("customers");
    sandbox.run(&["teardown"], "").exits(0);
    sandbox.run(&["setup", "--catalog", VERSIONED], "").exits(0);
    write(&sandbox, VERSIONED, named("old", 1)).exits(0);
    assert_eq!(sandbox.rows("customers"), before);
}

#[test]
fn a_wide_tab_takes_deletes_and_one_too_wide_is_refused_with_the_sums() {
    let sandbox = Sandbox::default();
    let wide = |fields: usize| {
        let more = (0..fields).map(|number| (format!("a_long_field_name_{number}"), json!(1)));
        record(
            "customers",
            [("id".to_owned(), json!("a")), ("v".to_owned(), json!(1))].into_iter().chain(more).collect(),
        )
    };
    let deletes =
        (0..600).map(|number| record("customers", json!({"id": number, "v": 1_700_000_001, "deleted": true})));
    write(&sandbox, VERSIONED, deletes.collect::<String>()).exits(0);
    write(&sandbox, VERSIONED, wide(350)).exits(0);
    assert_failed(&write(&sandbox, VERSIONED, wide(600)).exits(1), &["602 columns", "30000"]);
}

#[test]
fn a_reload_is_sifted_by_plain_values_and_still_mends_what_people_overtyped() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 150_000}));
    let input: String =
        (0..5000).map(|id| record("customers", json!({"id": id, "name": "=1+1", "note": null}))).collect();
    let input = input.replacen("=1+1", "plain", 4990);
    write(&sandbox, KEYED, &input).exits(0);
    let before = sandbox.rows("customers");
    for (row, column, value) in [
        (3000, 1, json!({"stringValue": "typo"})),
        (4000, 2, json!({"numberValue": 1})),
        (4995, 1, json!({"formulaValue": "=1+1"})),
    ] {
        let start = json!({"sheetId": sandbox.tab("customers").id, "rowIndex": row, "columnIndex": column});
        sandbox.edit(json!([{"updateCells": {"start": start, "rows": [{"values": [{"userEnteredValue": value}]}], "fields": "userEnteredValue"}}]));
    }
    sandbox.emulator.take_calls();
    write(&sandbox, KEYED, &input).exits(0);
    assert_eq!(sandbox.rows("customers"), before);
    assert!(
        sandbox.emulator.take_calls().iter().filter(|call| call.path.ends_with("batchGetByDataFilter")).count() >= 2
    );
}

#[test]
fn input_is_read_while_a_call_is_stalled() {
    let sandbox = Sandbox::default().with(json!({"flush_interval_ms": 1}));
    sandbox.emulator.inject(Fault { on: Calls::Read, skip: 0, effect: Effect::Stall(Duration::from_secs(600)) });
    let mut running = sandbox.start(&["write", "--catalog", KEYED]);
    running.send((0..500).map(|id| customer(&format!("id{id}"), 1)).collect::<String>());
    running.wait_for("id499");
    assert_eq!(sandbox.titles(), ["Sheet1"]);
    running.signal("KILL");
}
