//! `where`, `exclude` and list indexes.

use jiff::{Timestamp, ToSpan};
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::stream::{calls, configure, ids, list, sync, with_stream, write};
use crate::support::{Sandbox, lines};

fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - (days * 24).hours()
}

#[test]
fn peoples_column_that_exclude_names_is_kept_and_pointed_out_once() {
    let cases = [
        ("Salary", json!({"exclude": ["salary"]})),
        ("Pay", json!({"columns": ["id", {"salary": "Pay"}], "exclude": ["salary"]})),
        ("address", json!({"columns": ["id"], "exclude": ["address.line1"]})),
    ];
    for mode in ["full_cdc", "mirror", "replace"] {
        for ((label, options), is_adopted_before) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
            let mut sandbox = with_stream(json!({"columns": ["id"]}));
            sandbox.edit(json!([{"addSheet": {"properties": {"title": "s"}}}]));
            for (row, cells) in [["id", label, "2026"], ["a", "typed", "mine"]].iter().enumerate() {
                cells.iter().enumerate().for_each(|(column, text)| enter(&sandbox, "s", row, column, json!(text)));
            }
            let records = json!([{"id": "a", "salary": 1}, {"id": "b", "salary": 2}]);
            if is_adopted_before {
                sync(&sandbox, mode, records.clone()).exits(0);
            }
            configure(&mut sandbox, options.clone());
            for warnings in [1, 0] {
                let log = sync(&sandbox, mode, records.clone()).exits(0).stderr;
                assert_eq!(log.matches("may show what `exclude` names").count(), warnings, "{mode}: {log}");
                assert_eq!(log.matches(&format!("column {label:?}")).count(), warnings, "{mode}: {log}");
                assert_eq!(sandbox.rows("s"), [&format!("id,{label},2026"), "a,typed,mine", "b"], "{mode}");
            }
        }
    }
}

#[test]
fn values_compare_as_their_cells_show_them() {
    let [old, new] = [400, 300].map(days_ago);
    for (condition, matching, others) in [
        (json!(["open", "late"]), json!(["open", "late"]), json!(["Open", "paid", null])),
        (json!(null), json!([null, ""]), json!([0, false, "null"])),
        (json!({"not": ["US", null]}), json!(["DE"]), json!(["US", null])),
        (json!(true), json!([true, "TRUE"]), json!([false, 1, null])),
        (json!(7), json!([7, 7.0, "7", "7.00"]), json!(["007", 8])),
        (json!(["> 90", "today"]), json!(["> 90", "today"]), json!([91])),
        (json!("007"), json!(["007"]), json!([7, "7"])),
        (json!({"gt": 0, "lte": 10}), json!([0.01, 10, "9.50"]), json!([0, 10.5, -1, null, "n/a"])),
        (json!({"gt": 9007199254740992u64}), json!([9007199254740993u64]), json!([9007199254740992u64])),
        (json!({"lte": "2026-03-14"}), json!(["2026-03-14T23:59:00Z", "2026-03-14"]), json!(["2026-03-15T00:00:00Z"])),
        (json!("2026-03-14"), json!(["2026-03-15T01:00:00+02:00"]), json!(["2026-03-13"])),
        (json!({"gte": "12 months ago"}), json!([new, new.as_second()]), json!([old, old.as_second(), 20260314])),
        (json!({"gte": "today", "lt": "in 30 days"}), json!([days_ago(-29)]), json!([days_ago(1), days_ago(-31)])),
    ] {
        let sandbox = with_stream(json!({"where": {"x": condition}}));
        let (matching, others) = (list(matching), list(others));
        let record = |(id, x)| json!({"id": id, "x": x});
        let done = sync(&sandbox, "full_cdc", matching.iter().chain(&others).enumerate().map(record).collect());
        assert_eq!(ids(&sandbox), "0123456789"[..matching.len()], "{condition}");
        assert_mentions(&done.stdout, &[&format!("{} left out by `where`", others.len())]);
    }
}

#[test]
fn money_is_in_the_tabs_units_and_days_are_on_its_clock() {
    let filter = json!({"amount": {"gte": 10}, "created": "2026-03-15"});
    let sandbox = with_stream(json!({"money": "major", "timezone": "Asia/Tokyo", "where": filter}));
    let charge = |id, amount, currency, created: &str| {
        let created = created.parse::<Timestamp>().unwrap().as_second();
        json!({"id": id, "object": "charge", "amount": amount, "currency": currency, "created": created})
    };
    let (in_day, before) = ("2026-03-14T15:00:00Z", "2026-03-14T14:59:59Z");
    let charges =
        [("a", 1000, "usd", in_day), ("b", 999, "usd", in_day), ("c", 10, "jpy", in_day), ("d", 1000, "usd", before)];
    sync(&sandbox, "full_cdc", charges.map(|it| charge(it.0, it.1, it.2, it.3)).into());
    assert_eq!(ids(&sandbox), "ac");
}

#[test]
fn a_record_leaves_with_its_version_and_returns_on_a_tie() {
    let open = |v| json!({"id": "a", "v": v, "status": "open"});
    let paid = |v| json!({"id": "a", "v": v, "status": "paid"});
    let deleted = |v| json!({"id": "a", "v": v, "deleted": true});
    for (changes, expected) in [
        (vec![open(1), paid(3), open(2)], ""),
        (vec![paid(3), open(2)], ""),
        (vec![open(3), paid(2)], "a"),
        (vec![open(2), paid(2)], ""),
        (vec![open(1), paid(2), open(2)], "a"),
        (vec![open(1), paid(2), deleted(2), open(2)], ""),
        (vec![open(1), deleted(2), paid(2), open(2)], ""),
    ] {
        // Where the flushes fall makes no difference.
        for size in [1, changes.len()] {
            let sandbox = with_stream(json!({"where": {"status": "open"}}));
            changes.chunks(size).for_each(|run| drop(write(&sandbox, run.into())));
            assert_eq!(ids(&sandbox), expected, "{changes:?} in runs of {size}");
        }
    }
}

#[test]
fn a_partial_update_that_lacks_the_field_changes_a_row_and_adds_none() {
    let sandbox = with_stream(json!({"absent": "keep", "where": {"status": "open"}}));
    write(&sandbox, json!([{"id": "a", "v": 1, "status": "open"}, {"id": "b", "v": 1, "status": "paid"}]));
    write(&sandbox, json!([{"id": "a", "v": 2, "name": "A"}, {"id": "b", "v": 2, "name": "B"}]));
    assert_eq!(sandbox.rows("s"), ["id,v,status,name", "a,2,open,A"]);
}

#[test]
fn an_input_with_no_match_is_not_an_empty_input() {
    for mode in ["mirror", "replace"] {
        let sandbox = with_stream(json!({"where": {"status": "open"}}));
        let all = |status: &str, count: u32| (0..count).map(|id| json!({"id": id, "status": status})).collect();
        sync(&sandbox, mode, all("open", 30));
        sync(&sandbox, mode, all("paid", 28));
        assert_eq!(ids(&sandbox), "", "{mode}");
    }
}

#[test]
fn records_that_are_left_out_cost_few_calls_and_a_reload_writes_nothing() {
    let sandbox = with_stream(json!({"where": {"open": true}}));
    let records: Json = (0..10_000).map(|id| json!({"id": id, "v": id % 900, "open": id < 3})).collect();
    write(&sandbox, records.clone());
    assert_eq!(ids(&sandbox), "012");
    calls(&sandbox);
    write(&sandbox, records);
    assert_eq!(calls(&sandbox), (1, 0));
}

#[test]
fn a_narrower_where_takes_out_rows_and_a_wider_one_names_the_command() {
    let mut sandbox = Sandbox::default();
    let record = |id, status, country| json!({"id": id, "v": 5, "status": status, "address": {"country": country}});
    let all = [("a", "open", "DE"), ("b", "paid", "DE"), ("c", "open", "US"), ("d", "", "DE"), ("e", "open", "JP")];
    write(&sandbox, all.map(|it| record(it.0, it.1, it.2)).into());
    enter(&sandbox, "s", 2, 4, json!("about b"));

    configure(&mut sandbox, json!({"where": {"status": "open", "address.country": {"not": "US"}}}));
    let dry = sandbox.run(&["sync", "--mode", "full_cdc", "--key", "id", "--dry-run"], "").exits(0);
    assert_mentions(&dry.stdout, &["delete s row 3", "delete s row 4", "delete s row 5"]);
    assert_eq!(ids(&sandbox), "abcde");
    write(&sandbox, json!([]));
    assert_eq!(sandbox.by_id("s", "id").into_keys().collect::<String>(), "ae");
    assert_mentions(&sandbox.rows("Removed")[1], &["about b"]);

    calls(&sandbox);
    write(&sandbox, json!([]));
    assert_eq!(calls(&sandbox), (1, 0), "a review is not repeated");
    write(&sandbox, json!([{"id": "b", "v": 4, "status": "open"}]));
    assert_eq!(ids(&sandbox).len(), 2, "an older version stays out");

    configure(&mut sandbox, json!({}));
    assert_mentions(&write(&sandbox, json!([])).stderr, &["only when they are sent again", "`mirror`"]);
}

#[test]
fn a_new_where_frees_a_full_spreadsheet_before_new_records_need_the_room() {
    let mut sandbox = Sandbox::default().with(json!({"max_cells": 26_000 + 3 * 101 + 1}));
    write(&sandbox, (0..100).map(|id| json!({"id": id, "v": 1, "open": id == 7})).collect());
    configure(&mut sandbox, json!({"where": {"open": true}}));
    write(&sandbox, json!([{"id": "new", "v": 1, "open": true}]));
    assert_eq!(ids(&sandbox), "7new");
}

/// Moves the time of the tab's last review into the past, and its first record's time with it.
fn age(sandbox: &Sandbox, column: usize) {
    let reply = sandbox.read("");
    let entries = reply["sheets"][1]["developerMetadata"].as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["metadataKey"] == "sheetsync.tab").unwrap();
    let mut state: Json = serde_json::from_str(entry["metadataValue"].as_str().unwrap()).unwrap();
    state["reviewed"]["at"] = days_ago(1).as_second().into();
    let filters = json!([{"developerMetadataLookup": {"metadataId": entry["metadataId"]}}]);
    let update = json!({"dataFilters": filters, "developerMetadata": {"metadataValue": state.to_string()}, "fields": "metadataValue"});
    sandbox.edit(json!([{"updateDeveloperMetadata": update}]));
    enter(sandbox, "s", 1, column, json!(days_ago(31)));
}

#[test]
fn rows_age_out_with_no_event_even_if_columns_leaves_out_the_field() {
    for (mode, left) in [("full_cdc", "cb"), ("append_only", "bc")] {
        let sandbox = with_stream(json!({"columns": ["id"], "where": {"at": {"gte": "30 days ago"}}}));
        sync(&sandbox, mode, ["a", "b", "c"].map(|id| json!({"id": id, "at": days_ago(29)})).into());
        age(&sandbox, 1);
        assert_mentions(&sync(&sandbox, mode, json!([])).stdout, &["1 deleted"]);
        assert_eq!(ids(&sandbox), left);
    }
}

#[test]
fn rows_age_out_between_two_scheduled_refreshes() {
    let sandbox = with_stream(json!({
        "mode": "replace", "refresh": "after 7 days", "source": {"file": "in.jsonl"}, "where": {"at": {"gte": "30 days ago"}}
    }));
    sandbox.file("in.jsonl", lines(["a", "b"].map(|id| json!({"id": id, "at": days_ago(29)}))));
    sandbox.run(&["run", "--once"], "").exits(0);
    age(&sandbox, 1);
    assert_mentions(&sandbox.run(&["run", "--once"], "").exits(0).stderr, &["1 row left by `where`"]);
    assert_eq!(ids(&sandbox), "b");
}

#[test]
fn run_applies_a_changed_selection_before_the_next_refresh_is_due() {
    let scheduled = |filter: Json, exclude: Json| json!({"mode": "replace", "refresh": "after 7 days", "source": {"file": "in.jsonl"}, "where": filter, "exclude": exclude});
    let mut sandbox = with_stream(scheduled(json!({"n": {"gt": 0}}), json!([])));
    sandbox.file("in.jsonl", lines([("a", 1), ("b", 2)].map(|(id, n)| json!({"id": id, "n": n, "phone": "hush"}))));
    sandbox.run(&["run", "--once"], "").exits(0);

    configure(&mut sandbox, scheduled(json!({"n": {"lt": 2}}), json!(["phone"])));
    let stderr = sandbox.run(&["run", "--once"], "").exits(0).stderr;
    assert_mentions(&stderr, &["1 row left by `where`", "cleared from 1 row", "`sheetsync refresh`"]);
    assert_eq!(ids(&sandbox), "a");
    assert!(!sandbox.rows("s")[1].contains("hush"));
    calls(&sandbox);
    sandbox.run(&["run", "--once"], "").exits(0);
    assert_eq!(calls(&sandbox).1, 0);
}

fn person(id: &str) -> Json {
    json!({"id": id, "phone": "hush", "address": {"street": "hush", "city": "Bonn"}, "pets": [{"name": "hush", "age": 1.10}],
        "blob": r#"{"pin": "hush"}"#})
}

const EXCLUDED: [&str; 4] = ["phone", "address.street", "pets.name", "blob.pin"];

#[test]
fn an_excluded_field_reaches_no_cell() {
    for (settings, rows) in [
        (json!({}), ["id,address,pets,blob", r#"a,{"city":"Bonn"},[{"age":1.1}],{}"#]),
        (json!({"flatten": true}), ["id,address.city,pets,blob", r#"a,Bonn,[{"age":1.1}],{}"#]),
        (json!({"columns": ["phone", "pets.0", "pets.0.name"]}), ["id,pets.0", r#"a,{"age":1.1}"#]),
    ] {
        let mut sandbox = with_stream(settings);
        sandbox.config["streams"]["s"]["exclude"] = json!(EXCLUDED);
        let stderr = sync(&sandbox, "full_cdc", json!([person("a")])).stderr;
        assert!(!stderr.contains("warning"), "{stderr}");
        assert_eq!(sandbox.rows("s"), rows);
    }
}

#[test]
fn a_newly_excluded_field_is_cleared_from_rows_that_are_not_sent_again() {
    for mode in ["full_cdc", "append_only"] {
        let mut sandbox = Sandbox::default();
        sync(&sandbox, mode, json!([person("a"), person("b")]));
        enter(&sandbox, "s", 2, 5, json!("about b"));
        configure(&mut sandbox, json!({"exclude": EXCLUDED}));
        assert_mentions(&sync(&sandbox, mode, json!([])).stdout, &["2 updated"]);
        let cleared = r#",,{"city":"Bonn"},[{"age":1.1}],{}"#;
        assert_eq!(sandbox.rows("s")[1..], [format!("a{cleared}"), format!("b{cleared},about b")]);
    }
}

#[test]
fn a_number_in_a_path_is_an_index() {
    let sandbox = with_stream(json!({"columns": [{"items.data.1.plan": "plan"}], "where": {"tags.0": "vip"}}));
    let items = json!({"data": [{"plan": "team"}, {"plan": "scale"}]});
    sync(
        &sandbox,
        "full_cdc",
        json!([{"id": "a", "tags": ["vip"], "items": items}, {"id": "b", "tags": ["x", "vip"]}]),
    );
    assert_eq!(sandbox.rows("s"), ["id,plan", "a,scale"]);
}

#[test]
fn a_path_that_no_record_has_is_pointed_out_with_the_nearest_field() {
    let sandbox = with_stream(json!({
        "columns": ["staus", "rare", "parent.child"], "where": {"country": null}, "exclude": ["phone_no"], "types": {"creatd": "time"}
    }));
    let first = json!({"id": "a", "status": 1, "phone": 1, "created": 1, "address": {"country": "DE"}, "parent": null});
    let stderr = sync(&sandbox, "full_cdc", json!([first, {"id": "b", "rare": 1, "parent": null}])).stderr;
    let quoted = |line: &str| line.split('"').skip(3).step_by(2).collect::<Vec<_>>().join(" ");
    let warnings: Vec<_> = stderr.lines().filter(|line| line.starts_with("warning")).map(quoted).collect();
    assert_eq!(warnings, ["country address.country", "staus status", "phone_no phone", "creatd created"]);
}

#[test]
fn a_wrong_setting_names_its_key_before_any_call() {
    for (settings, key) in [
        (json!({"where": {"owed": {"greater": 0}}}), "streams.s.where.owed.greater"),
        (json!({"where": {"address": {"country": "DE"}}}), "streams.s.where.address.country"),
        (json!({"where": {"at": {"gte": "12 monts ago"}}}), "streams.s.where.at.gte"),
        (json!({"where": {"at": {"gte": "12 months"}}}), "streams.s.where.at.gte"),
        (json!({"where": {"at": {"lt": "2026-02-30"}}}), "streams.s.where.at.lt"),
        (json!({"where": {"owed": {"gt": [1]}}}), "streams.s.where.owed.gt"),
        (json!({"where": {"owed": {"not": {"gt": 1}}}}), "streams.s.where.owed.not"),
        (json!({"where": {"at": "12 months ago"}}), "streams.s.where.at"),
        (json!({"where": {"at": {"not": "today"}}}), "streams.s.where.at.not"),
        (json!({"where": {"owed": ">= 0"}}), "streams.s.where.owed"),
        (json!({"where": {"status": []}}), "streams.s.where.status"),
        (json!({"where": {"status": {}}}), "streams.s.where.status"),
        (json!({"where": "status = open"}), "streams.s.where"),
        (json!({"exclude": ["id"]}), "streams.s.exclude"),
        (json!({"exclude": ["meta"], "newer_than": "meta.v"}), "streams.s.exclude"),
        (json!({"exclude": ["at"], "where": {"at": {"gt": "1 day ago"}}}), "streams.s.exclude"),
    ] {
        let sandbox = with_stream(settings);
        let refused = sandbox.run(&["sync", "--mode", "full_cdc", "--key", "id"], lines([json!({"id": 1})])).exits(2);
        assert_mentions(&refused.stderr, &[&format!("`{key}`")]);
        assert_eq!(calls(&sandbox), (0, 0));
    }
}

#[test]
fn a_singer_tap_is_filtered_too() {
    let sandbox = with_stream(json!({"where": {"open": true}, "exclude": ["phone"]}));
    let properties = json!({"id": {}, "phone": {}, "open": {}});
    let schema =
        json!({"type": "SCHEMA", "stream": "s", "key_properties": ["id"], "schema": {"properties": properties}});
    let record =
        |id, open| json!({"type": "RECORD", "stream": "s", "record": {"id": id, "phone": "hush", "open": open}});
    let mut target = sandbox.program(env!("CARGO_BIN_EXE_target-sheetsync"));
    let mut target = crate::support::Running::start(target.args(["--config", &sandbox.config.to_string()]));
    target.send(lines([schema, record("a", true), record("b", false)]));
    target.finish().exits(0);
    assert_eq!(sandbox.rows("s"), ["id,open", "a,TRUE"]);
}

#[test]
fn records_that_are_left_out_count_as_sent_in_a_singer_version() {
    // Version 2 has the first records of the 30, and only some of them still match.
    for (sent, matching, left) in [(20, 0, ""), (20, 2, "01")] {
        let sandbox = with_stream(json!({"where": {"open": true}}));
        for (version, sent, matching) in [(1, 30, 30), (2, sent, matching)] {
            let properties = json!({"properties": {"id": {}, "open": {}}});
            let schema = json!({"type": "SCHEMA", "stream": "s", "key_properties": ["id"], "schema": properties});
            let record = |id: u32| json!({"type": "RECORD", "stream": "s", "version": version, "record": {"id": id, "open": id < matching}});
            let activate = json!({"type": "ACTIVATE_VERSION", "stream": "s", "version": version});
            let state = json!({"type": "STATE", "value": version});
            let mut target = sandbox.program(env!("CARGO_BIN_EXE_target-sheetsync"));
            let mut target = crate::support::Running::start(target.args(["--config", &sandbox.config.to_string()]));
            target.send(lines([schema].into_iter().chain((0..sent).map(record)).chain([activate, state])));
            target.finish().exits(0);
        }
        assert_eq!(ids(&sandbox), left);
    }
}

#[test]
fn a_row_that_moves_away_and_back_during_each_pass_is_still_cleared() {
    let mut sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a", "n": 1}, {"id": "b", "n": 2, "phone": "hush"}, {"id": "c", "n": 3}]));
    configure(&mut sandbox, json!({"exclude": ["phone"]}));
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": 1, "endIndex": 2});
    // Each blank row moves `b` down just before its row is verified, and the flush then closes that gap.
    for skip in [3, 5] {
        let effect = Effect::EditFirst(json!([{"insertDimension": {"range": range}}]));
        sandbox.emulator.inject(Fault { on: Calls::Read, skip, effect });
    }
    sync(&sandbox, "full_cdc", json!([]));
    assert_eq!(sandbox.by_id("s", "phone")["b"], "");
}
