//! What `teardown`, `--changelog`, `--check` and the Overview record, and what reaches a terminal.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault, Value};

use super::{edit_entry, lines, metadata, overview, sync};
use crate::support::Sandbox;
use crate::support::process::assert_mentions;

fn rich() -> Sandbox {
    Sandbox::default().with(json!({"style": "rich"}))
}

#[test]
fn teardown_deletes_only_the_hidden_tabs_on_record_whatever_becomes_of_its_reply() {
    for effect in [Effect::ApplyThenHangUp, Effect::ApplyThenRefuse(503), Effect::HangUp] {
        let sandbox = rich();
        sync(&sandbox, "--mode full_cdc", [json!({"id": 1})]).exits(0);
        let hidden = |id, title| json!({"addSheet": {"properties": {"sheetId": id, "title": title, "hidden": true}}});
        sandbox.edit(json!([hidden(7, "sheetsync-settings"), hidden(8, "sheetsync-abcd1234")]));
        edit_entry(&sandbox, |entry| entry["stages"] = json!([{"sheet": 8, "tab": "s", "at": 0}]));
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect });
        sandbox.run(&["teardown"], "").exits(0);
        assert_eq!(sandbox.titles(), ["Sheet1", "Overview", "s", "sheetsync-settings"]);
        assert_eq!(metadata(&sandbox), [] as [Json; 0]);
    }
}

#[test]
fn the_changelog_has_each_commit_that_landed_before_a_failure() {
    let sandbox = Sandbox::default();
    let records = |ids: std::ops::Range<u32>| ids.map(|id| json!({"id": id, "name": "x"}));
    sync(&sandbox, "--mode mirror", records(0..100)).exits(0);
    // The deletes are one flush of several commits.
    let sandbox = sandbox.with(json!({"max_request_bytes": 12_000}));
    let logged = || std::fs::read_to_string(sandbox.folder().join("log")).unwrap().lines().count();
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 2, effect: Effect::Refuse(403) });
    sync(&sandbox, "--mode mirror --changelog log", records(40..100)).exits(1);
    let deleted = 100 - sandbox.by_id("s", "name").len();
    assert!((1..40).contains(&deleted), "{deleted} were deleted");
    assert_eq!(logged(), deleted);
    sync(&sandbox, "--mode mirror --changelog log", records(40..100)).exits(0);
    assert_eq!(logged(), 40);
}

#[test]
fn types_survive_a_tab_that_is_renamed_in_the_sheet_and_in_the_config() {
    let sandbox = Sandbox::default();
    sandbox.file("s.csv", "id,zip\n1,01234\n");
    sandbox.run(&["sync", "s.csv", "--key", "id", "--mode", "full_cdc"], "").exits(0);
    let properties = json!({"sheetId": sandbox.tab("s").id, "title": "Clients"});
    sandbox.edit(json!([{"updateSheetProperties": {"properties": properties, "fields": "title"}}]));
    let sandbox = sandbox.with(json!({"streams": {"s": {"tab": "Clients"}}}));
    sandbox.file("s.csv", "id,zip\n2,53111\n");
    sandbox.run(&["sync", "s.csv", "--key", "id", "--mode", "full_cdc"], "").exits(0);
    assert_eq!(sandbox.tab("Clients").rows[2][1].value, Value::Text("53111".into()));
}

#[test]
fn the_overview_has_a_row_for_each_tab_that_exists() {
    let mut sandbox = rich();
    let load = |sandbox: &mut Sandbox, tab: &str, rows: u32| {
        sandbox.config["streams"] = json!({"s": {"tab": tab}});
        sync(sandbox, "--mode full_cdc", (0..rows).map(|id| json!({"id": id}))).exits(0);
    };
    load(&mut sandbox, "EU", 1);
    // Release 0.1.0 kept the row under the stream's name.
    edit_entry(&sandbox, |entry| entry["overview"]["streams"] = json!({"s": [1, 100, null]}));
    load(&mut sandbox, "US", 2);
    assert_eq!(overview(&sandbox), ["s (EU) 1", "s (US) 2"]);
    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("EU").id}}]));
    load(&mut sandbox, "US", 3);
    assert_eq!(overview(&sandbox), ["s 3"]);
}

#[test]
fn check_counts_stale_rows_of_a_stream_that_the_input_names() {
    let sandbox = Sandbox::default();
    let run = |flags: &str, version: u32| {
        let event = json!({"op": "r", "after": {"id": 1, "v": version}, "source": {"table": "s"}});
        let args = format!("sync --format debezium --key id --newer-than v {flags}");
        sandbox.run(&args.split(' ').collect::<Vec<_>>(), lines([event]))
    };
    run("--mode mirror", 2).exits(0);
    run("--mode mirror --check", 2).exits(0);
    assert_mentions(
        &run("--mode mirror --check", 1).exits(1).stderr,
        &["higher version", "differs from the input in 1 row"],
    );
}

#[test]
fn a_record_with_too_many_fields_is_a_bad_record() {
    let wide = |id: &str, fields: usize| -> Json {
        [("id".into(), json!(id))].into_iter().chain((0..fields).map(|n| (format!("{id}{n}"), json!(1)))).collect()
    };
    let refused = sync(&Sandbox::default(), "--mode full_cdc", [wide("a", 1), wide("b", 700)]).exits(1);
    assert_mentions(&refused.stderr, &["line 2", "key \"b\"", "too many fields", "`columns`"]);

    // The fields of `d` would fit alone, but not beside those of `a`.
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip", "rejects_file": "rejects.jsonl"}));
    let records = [wide("a", 400), wide("b", 700), wide("b", 700), wide("c", 20_000), wide("d", 400), wide("e", 1)];
    assert_mentions(&sync(&sandbox, "--mode full_cdc", records).exits(0).stdout, &["4 bad records skipped"]);
    assert_eq!(sandbox.by_id("s", "id").into_keys().collect::<Vec<_>>(), ["a", "e"]);
}

#[test]
fn control_characters_are_escaped_in_results_and_errors() {
    let nasty = "\u{1b}[2J\r\u{9b}\u{7f}\u{202e}\nadd";
    let source = json!({"command": ["sh", "-c", "cat said >&2; exit 1"]});
    let sandbox = Sandbox::default();
    sandbox.file("said", nasty);
    let record = |value: &str| [json!({"id": nasty, nasty: value})];
    sync(&sandbox, "--mode full_cdc", record("x")).exits(0);
    let listed = sync(&sandbox, "--mode full_cdc --dry-run", record(nasty)).exits(0);
    let as_json = sync(&sandbox, "--mode full_cdc --dry-run --json", record(nasty)).exits(0);
    assert_eq!(as_json.messages()[0]["changes"][0]["after"][nasty], nasty);
    assert!(!listed.stdout.contains("\nadd"), "{}", listed.stdout);

    let sandbox =
        sandbox.with(json!({"streams": {"t": {"mode": "replace", "refresh": "every 1 day", "source": source}}}));
    let (failed, status) = (sandbox.run(&["run", "--once"], "").exits(1), sandbox.run(&["status"], "").exits(1));
    for text in [listed.stdout, as_json.stdout, failed.stderr, status.stdout] {
        assert!(text.contains("[2J"), "{text:?}");
        assert!(!text.contains(['\u{1b}', '\r', '\u{9b}', '\u{7f}', '\u{202e}']), "{text:?}");
    }
}
