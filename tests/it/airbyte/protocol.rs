//! The config, the verbs, states, namespaces, types and errors.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{descriptor, entry, failure, payloads, record, start, state, states, write};
use crate::support::process::assert_mentions;
use crate::support::{Running, SPREADSHEET, Sandbox, table, with};

fn check(settings: Json) -> Json {
    let sandbox = Sandbox::default().with(json!({"access_token": null})).with(settings);
    let finished = sandbox.run(&["airbyte", "check"], "").exits(0);
    assert!(!finished.stdout.contains("hunter2"));
    finished.messages().pop().unwrap()["connectionStatus"].take()
}

#[test]
fn the_spec_has_airbytes_own_config_and_marks_its_secrets() {
    let sandbox = Sandbox::default();
    let finished = Running::start(&mut sandbox.bare(&["airbyte", "spec"])).finish().exits(0);
    let spec = &payloads(&finished, "spec")[0];
    assert_eq!(spec["supported_destination_sync_modes"], json!(["overwrite", "append", "append_dedup"]));
    let properties = &spec["connectionSpecification"]["properties"];
    let [service, oauth] = [0, 1].map(|at| &properties["credentials"]["oneOf"][at]["properties"]);
    for secret in [&service["service_account_info"], &oauth["client_secret"], &oauth["refresh_token"]] {
        assert_eq!(secret["airbyte_secret"], true);
    }
    assert_eq!(properties["compaction"]["enum"], json!(["auto", "swap", "shift"]));
    assert!(properties.as_object().unwrap().values().all(|property| property["type"].is_string()));
}

#[test]
fn check_takes_airbytes_credentials() {
    let oauth = json!({"client_id": "id", "client_secret": "hunter2", "refresh_token": "hunter2"});
    let url = format!("https://docs.google.com/spreadsheets/d/{SPREADSHEET}/edit#gid=0");
    for credentials in [with(oauth.clone(), json!({"auth_type": "oauth2.0"})), oauth.clone()] {
        assert_eq!(check(json!({"credentials": credentials, "spreadsheet_id": url})), json!({"status": "SUCCEEDED"}));
    }
    for (settings, mention) in [
        (json!({"credentials": oauth, "spreadsheet_id": "another"}), "another"),
        (json!({"credentials": oauth, "refresh_token": "hunter2"}), "cannot be used with `refresh_token`"),
        (json!({"credentials": {"auth_type": "service"}}), "`credentials.service_account_info` is required"),
        (json!({"credentials": {"service_account_info": {"private_key": "hunter2"}}}), "service_account"),
        (json!({"credentials": {"auth_type": "hunter2"}}), "service or oauth2.0"),
        (json!({"credentials": "hunter2"}), "must be an object"),
    ] {
        let status = check(settings);
        assert_eq!(status["status"], "FAILED");
        assert_mentions(status["message"].as_str().unwrap(), &[mention]);
    }
}

#[test]
fn a_state_comes_back_whole_with_its_count() {
    let sandbox = Sandbox::default().with(json!({"flush_interval_ms": 1}));
    let mut running = start(&sandbox, &[entry("s", "append")]);
    let sent = r#"{"type":"STATE","new":[1],"state":{"data":{"n":12345678901234567890123.50},"sourceStats":{"recordCount":1.0}}}"#;
    running.send(format!("{}\n{sent}\n", record("s", json!({"id": 1}))));
    let expected = sent.replace("1.0}}}", r#"1.0},"destinationStats":{"recordCount":1.0}}}"#);
    assert_eq!(running.line_with("STATE"), expected);
    assert_eq!(sandbox.rows("s"), ["id,at", "1"]);
    running.signal("TERM");
    assert_mentions(&failure(&running.wait()), &["transient_error: stopped by a signal"]);
}

#[test]
fn a_stream_state_counts_its_own_records_and_a_global_one_all() {
    let global = |id| json!({"type": "STATE", "state": {"type": "GLOBAL", "id": id, "global_": {"stream_states": []}}});
    let (a, b) = (record("a", json!({"id": 1})), record("b", json!({"id": 1})));
    let log = json!({"type": "LOG", "log": {"level": "INFO", "message": "x"}, "record": null});
    let messages =
        [a.clone(), b.clone(), a.clone(), state("a", 1), log, state("a", 2), a, b, global(3), state("other", 4)];
    let finished = write(&Sandbox::default(), &[entry("a", "append"), entry("b", "overwrite")], &messages).exits(0);
    assert_eq!(states(&finished), [(1, 2.0), (2, 0.0), (3, 3.0), (4, 0.0)]);
}

#[test]
fn a_skipped_record_is_counted_as_rejected() {
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip"}));
    let messages = [record("s", json!({"id": null})), record("s", json!({"id": 1})), state("s", 1)];
    let finished = write(&sandbox, &[entry("s", "append_dedup")], &messages).exits(0);
    let expected = json!({"recordCount": 1.0, "rejectedRecordCount": 1.0});
    assert_eq!(payloads(&finished, "state")[0]["destinationStats"], expected);
    assert!(payloads(&finished, "log").iter().any(|log| log["level"] == "WARN"), "{finished:?}");
}

#[test]
fn a_namespace_is_in_the_title_only_where_it_tells_streams_apart() {
    let sandbox = Sandbox::default();
    let sync = |names: &[&str]| {
        let entries: Vec<_> = names.iter().map(|name| entry(name, "overwrite")).collect();
        let records: Vec<_> = names.iter().map(|name| record(name, json!({"id": name}))).collect();
        write(&sandbox, &entries, &records).exits(0);
    };
    sync(&["x/a", "x/b", "y/b"]);
    // A later catalog may have fewer streams, or more.
    sync(&["y/b", "y/a"]);
    sync(&["x/a", "y/a"]);
    assert_eq!(sandbox.titles()[1..], ["a", "x.b", "y.b", "y.a"]);
    assert_eq!(["a", "x.b", "y.b", "y.a"].map(|title| sandbox.rows(title)[1].clone()), ["x/a", "x/b", "y/b", "y/a"]);
}

#[test]
fn settings_go_by_the_full_name_or_else_the_plain_one() {
    let sandbox = Sandbox::default().with(json!({"streams": {"a": {"tab": "First"}, "y.a": {"tab": "Second"}}}));
    let records = [record("x/a", json!({"id": 1})), record("y/a", json!({"id": 2}))];
    write(&sandbox, &[entry("x/a", "append"), entry("y/a", "append")], &records).exits(0);
    assert_eq!([sandbox.rows("First"), sandbox.rows("Second")].concat(), ["id,at", "1", "id,at", "2"]);
}

#[test]
fn airbytes_types_give_typed_cells() {
    let well_known = |name: &str| json!({"$ref": format!("WellKnownTypes.json#/definitions/{name}")});
    let text = |airbyte_type: &str| json!({"type": ["null", "string"], "airbyte_type": airbyte_type});
    let cases = [
        (text("timestamp_with_timezone"), json!("2026-01-02T04:04:05+01:00"), "<2026-01-02 03:04:05>"),
        (text("timestamp_without_timezone"), json!("2026-01-02T04:04:05.000000"), "<2026-01-02 04:04:05>"),
        (text("timestamp_with_timezone"), json!("infinity"), r#""infinity""#),
        (json!({"oneOf": [well_known("Date")]}), json!("2026-01-02"), "<2026-01-02>"),
        (json!({"type": "string", "format": "date"}), json!("2026-01-02"), "<2026-01-02>"),
        (text("time_without_timezone"), json!("04:04:05"), r#""04:04:05""#),
        (text("big_integer"), json!("42"), "42"),
        (text("big_integer"), json!("12345678901234567890"), r#""12345678901234567890""#),
        (well_known("Number"), json!("1.50"), "1.5"),
        (json!({"type": "number"}), json!("NaN"), r#""NaN""#),
        (json!({"type": ["string", "integer"]}), json!("7"), r#""7""#),
        (json!({"type": "string"}), json!("=1+1"), r#""=1+1""#),
        (json!({"type": "boolean"}), json!(true), "true"),
        (json!({"type": "object"}), json!({"a": [1]}), r#""{\"a\":[1]}""#),
    ];
    let by_name = |pick: fn(&(Json, Json, &str)) -> Json| {
        Json::from_iter(cases.iter().enumerate().map(|(at, case)| (format!("f{at}"), pick(case))))
    };
    let stream = json!({"name": "s", "json_schema": {"properties": by_name(|case| case.0.clone())}});
    let sandbox = Sandbox::default();
    write(
        &sandbox,
        &[with(entry("s", "append"), json!({"stream": stream}))],
        &[record("s", by_name(|case| case.1.clone()))],
    )
    .exits(0);
    let shown = table::show(&sandbox.tab("s"));
    let cells: Vec<_> = shown.lines().last().unwrap().split('|').skip(1).map(str::trim).collect();
    assert_eq!(cells, cases.map(|case| case.2));
}

#[test]
fn bad_input_is_a_system_error_and_no_state_passes_it() {
    let no_stream = json!({"type": "STATE", "state": {"type": "STREAM"}});
    for (bad, mention) in [
        (json!("starting"), "not an Airbyte message"),
        (record("other", json!({"id": 2})), r#"stream "other" is not in the catalog"#),
        (record("x/s", json!({"id": 2})), r#"stream "x.s" is not in the catalog"#),
        (record("s", json!([2])), "expected a JSON object"),
        (record("s", json!({"at": 2})), r#"the key field "id""#),
        (json!({"type": "RECORD"}), "needs `record`"),
        (no_stream, "needs `state.stream`"),
        (with(record("s", json!({"id": 2})), json!({"type": "record"})), "unknown type"),
    ] {
        let sandbox = Sandbox::default();
        let messages = [record("s", json!({"id": 1})), state("s", 1), bad, state("s", 2)];
        let finished = write(&sandbox, &[entry("s", "append_dedup")], &messages).exits(1);
        assert_mentions(&failure(&finished), &["system_error: line 3", mention]);
        assert_eq!((states(&finished), sandbox.rows("s").join(" ")), (vec![(1, 1.0)], "id,at 1".into()));
    }
}

#[test]
fn what_a_person_must_mend_is_a_config_error() {
    let keyless = with(entry("s", "append_dedup"), json!({"primary_key": null, "stream": descriptor("s")}));
    for (settings, entry, mention) in [
        (json!({}), keyless, "append_dedup needs a primary key"),
        (json!({"streams": {"s": {"mode": "mirror"}}}), entry("s", "append_dedup"), "Remove `streams.s.mode`"),
        (json!({"streams": {"s": {"key": "id"}}}), entry("s", "append"), "takes no key"),
        (json!({"spreadsheet_id": "another"}), entry("s", "append"), "another"),
        (json!({"max_cells": 1}), entry("s", "append"), "max_cells"),
    ] {
        let finished =
            write(&Sandbox::default().with(settings), &[entry], &[record("s", json!({"id": 1})), state("s", 1)]);
        assert_mentions(&failure(&finished), &["config_error: ", mention]);
        assert_eq!(states(&finished), []);
    }
}

#[test]
fn an_error_on_stderr_has_no_control_characters() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.program(env!("CARGO_BIN_EXE_destination-sheetsync"));
    let stderr =
        Running::start(command.args(["write", "--catalog", "x", "--config", "no\x1b[2J.json"])).finish().stderr;
    assert_mentions(&stderr, &["no\\u001b[2J"]);
}
