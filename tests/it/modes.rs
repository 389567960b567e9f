//! The four modes of `sync`, dry runs and the changelog, through the binary.

use std::ops::Range;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::bookkeeping::edit_entry;
use crate::support::process::assert_mentions;
use crate::support::stream::{calls, sync_by_id, sync_input};
use crate::support::{Sandbox, table};

fn records(ids: impl IntoIterator<Item = u32>, name: &str) -> String {
    ids.into_iter().map(|id| format!("{}\n", json!({"id": id, "name": name}))).collect()
}

/// The rows under the header, with cells joined by a colon.
fn rows(sandbox: &Sandbox) -> Vec<String> {
    let row = |cells: &Vec<sheetsync::emulator::Cell>| {
        cells.iter().map(|cell| cell.shown.as_str()).collect::<Vec<_>>().join(":")
    };
    sandbox.tab("s").rows[1..].iter().map(row).collect()
}

fn plain(ids: Range<u32>, name: &str) -> Vec<String> {
    ids.map(|id| format!("{id}:{name}")).collect()
}

/// Records 1 to 3, each with a person's remark.
fn annotated(settings: Json) -> Sandbox {
    let sandbox = Sandbox::default().with(settings);
    let rows: String = (1..4).map(|id| format!("\n{} | {id} | \"old\" | \"on {id}\"", id + 1)).collect();
    sandbox.edit(table::typing(&format!("[s]\n  | A | B | C\n1 | \"id\" | \"name\" | \"Remarks\"{rows}")));
    sandbox
}

#[test]
fn a_wrong_mode_is_refused_before_any_call() {
    for (flags, parts) in [
        ("--key id", &["mode is required", "full_cdc, append_only, mirror or replace"][..]),
        ("--mode upsert", &["upsert", "full_cdc, append_only, mirror, replace"]),
        ("--mode mirror", &["mode mirror needs a key"]),
        ("--mode full_cdc", &["mode full_cdc needs a key"]),
        ("--mode append_only --key id", &["append_only forbids a key"]),
        ("--mode replace --newer-than v", &["`newer_than` needs a key"]),
        ("--mode replace --format debezium", &["primary key"]),
    ] {
        let sandbox = Sandbox::default();
        assert_mentions(&sync_input(&sandbox, flags, "").exits(2).stderr, parts);
        assert_eq!(sandbox.emulator.take_calls().len(), 0);
    }
}

#[test]
fn append_only_takes_nothing_from_empty_or_bad_input() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--mode append_only", "").exits(0);
    let feed = records(1..3, "a") + r#"{"id":3,"change_type":"insert"}"#;
    assert_mentions(&sync_input(&sandbox, "--mode append_only", feed).exits(1).stderr, &["line 3", "change_type"]);
    assert_eq!(calls(&sandbox).1, 0);
}

#[test]
fn mirror_gathers_composite_keys_over_many_flushes() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 6000}));
    sync_input(&sandbox, "--mode mirror --key id,name", records(0..100, "a") + &records(0..20, "b")).exits(0);
    sync_input(&sandbox, "--mode mirror --key id,name", records(10..110, "a")).exits(0);
    let (mut found, mut wanted) = (rows(&sandbox), plain(10..110, "a"));
    found.sort();
    wanted.sort();
    assert_eq!(found, wanted);
}

#[test]
fn mirror_deletes_nothing_unless_the_input_is_whole() {
    let skipping = json!({"on_bad_record": "skip", "oversize": "fail"});
    for (settings, input, code) in [
        (json!({}), String::new(), 1),
        (json!({}), "[]".into(), 1),
        (json!({}), records(1..2, "a") + r#"{"id":2,"na"#, 1),
        (skipping.clone(), records(1..2, "a") + r#"{"id":2,"na"#, 0),
        (skipping.clone(), records(1..2, "a") + r#"{"name":"no key"}"#, 0),
        (skipping, records(1..3, "a") + &records(3..4, &"x".repeat(50_001)), 0),
    ] {
        let sandbox = Sandbox::default().with(settings);
        sync_input(&sandbox, "--mode mirror --key id", records(1..4, "a")).exits(0);
        sync_input(&sandbox, "--mode mirror --key id", input).exits(code);
        assert_eq!(rows(&sandbox), plain(1..4, "a"));
    }
}

#[test]
fn an_interrupted_mirror_deletes_nothing() {
    let sandbox = Sandbox::default().with(json!({"flush_interval_ms": 20}));
    sync_input(&sandbox, "--mode mirror --key id", records(1..4, "a")).exits(0);
    let mut running = sandbox.start(&["sync", "--stream", "s", "--mode", "mirror", "--key", "id"]);
    running.send(records(1..2, "b"));
    let updated = (0..3000).any(|_| {
        rows(&sandbox)[0] == "1:b" || {
            std::thread::sleep(std::time::Duration::from_millis(10));
            false
        }
    });
    assert!(updated);
    running.signal("TERM");
    running.wait().exits(1);
    assert_eq!(rows(&sandbox), ["1:b", "2:a", "3:a"]);
}

#[test]
fn mirror_needs_leave_to_delete_over_half_and_spares_totals() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--mode mirror --key id", records(0..30, "a")).exits(0);
    let cells =
        json!([{"userEnteredValue": {"stringValue": "Total"}}, {"userEnteredValue": {"formulaValue": "=COUNTA(A:A)"}}]);
    sandbox
        .edit(json!([{"appendCells": {"sheetId": sandbox.tab("s").id, "rows": [{"values": cells}], "fields": "*"}}]));
    let other = records(100..130, "a");
    assert_mentions(&sync_input(&sandbox, "--mode mirror --key id", &other).exits(1).stderr, &["--allow-mass-delete"]);
    assert_eq!(rows(&sandbox)[..30], plain(0..30, "a"));
    sync_input(&sandbox, "--mode mirror --key id --allow-mass-delete", &other).exits(0);
    assert_eq!(rows(&sandbox), [plain(100..130, "a"), vec!["Total:=COUNTA(A:A)".into()]].concat());
}

#[test]
fn replace_follows_the_input_and_takes_remarks_along_whether_staged_or_not() {
    let filter = json!({"range": {"sheetId": 1}, "filterSpecs": [{"columnIndex": 0, "filterCriteria": {"hiddenValues": ["3"]}}]});
    let sort = json!({"sortRange": {"range": {"sheetId": 1, "startRowIndex": 1}, "sortSpecs": [{"dimensionIndex": 0, "sortOrder": "DESCENDING"}]}});
    for (bytes, filtered, racing_write) in [
        (4_000_000, false, None),
        (6000, false, None),
        (6000, true, None),
        (4_000_000, false, Some(0)),
        (6000, false, Some(4)),
    ] {
        let sandbox = annotated(json!({"max_request_bytes": bytes}));
        if filtered {
            sandbox.edit(json!([{"setBasicFilter": {"filter": filter}}]));
        }
        sync_input(&sandbox, "--mode replace --key id", records(1..4, "old")).exits(0);
        racing_write.into_iter().for_each(|skip| {
            sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect: Effect::EditFirst(json!([sort])) })
        });
        sync_input(&sandbox, "--mode replace --key id", records([3].into_iter().chain(10..130).chain([1]), "new"))
            .exits(0);
        let wanted = [vec!["3:new:on 3".into()], plain(10..130, "new"), vec!["1:new:on 1".into()]].concat();
        assert_eq!((rows(&sandbox), sandbox.tab("s").id, sandbox.tab("s").filtered), (wanted, 1, filtered));
        assert_eq!(sandbox.titles(), ["Sheet1", "s", "Removed"]);
        assert_eq!(sandbox.tab("Removed").rows[1][4].shown, "on 2");
    }
}

#[test]
fn a_failed_replace_keeps_the_old_data_and_leaves_nothing_behind() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 6000}));
    sync_input(&sandbox, "--mode replace", records(1..4, "old")).exits(0);
    assert_mentions(&sync_input(&sandbox, "--mode replace", "").exits(1).stderr, &["zero bytes"]);
    sync_input(&sandbox, "--mode replace", records(0..200, "new") + "{").exits(1);
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 2, effect: Effect::Refuse(403) });
    sync_input(&sandbox, "--mode replace", records(0..200, "new")).exits(1);
    assert_eq!((rows(&sandbox), sandbox.titles()), (plain(1..4, "old"), vec!["Sheet1".into(), "s".into()]));
}

#[test]
fn replace_without_a_key_shrinks_grows_and_writes_only_differences() {
    let sandbox = Sandbox::default();
    for ids in [0..30, 5..8, 2..40] {
        sync_input(&sandbox, "--mode replace", records(ids.clone(), "a")).exits(0);
        assert_eq!(rows(&sandbox), plain(ids, "a"));
    }
    calls(&sandbox);
    sync_input(&sandbox, "--mode replace", records(2..40, "a")).exits(0);
    assert_eq!(calls(&sandbox).1, 0);
    sync_input(&sandbox, "--mode replace", "[]").exits(0);
    assert_eq!(rows(&sandbox), plain(0..0, ""));
}

#[test]
fn replace_without_a_key_refuses_rows_with_remarks() {
    let sandbox = annotated(json!({}));
    assert_mentions(&sync_input(&sandbox, "--mode replace", records(5..6, "new")).exits(1).stderr, &["rows 2, 3, 4"]);
    assert_eq!(calls(&sandbox).1, 0);
}

#[test]
fn a_dry_run_lists_what_the_changelog_then_records() {
    let (sandbox, input) = (annotated(json!({"compaction": "swap"})), records([1], "old") + &records([2, 4], "new"));
    let listed = sync_input(&sandbox, "--mode mirror --key id --dry-run", &input).exits(0).stdout;
    assert_eq!(
        listed.lines().take(4).collect::<Vec<_>>(),
        [
            r#"delete s row 4, key "3": {"id":3,"name":"old"}"#,
            r#"change s row 3, key "2": name "old" -> "new""#,
            r#"add    s row 4, key "4": {"id":4,"name":"new"}"#,
            "s: 1 added, 1 updated, 1 deleted, 1 unchanged, 1 freed row taken by a new record",
        ]
    );
    sync_input(&sandbox, "--mode mirror --key id --check", &input).exits(1);
    assert_eq!(calls(&sandbox).1, 0);

    let summary =
        sync_input(&sandbox, "--mode mirror --key id --json --changelog log.jsonl", &input).exits(0).messages();
    assert_eq!(summary[0]["streams"]["s"]["updated"], 1);
    let log = std::fs::read_to_string(sandbox.folder().join("log.jsonl")).unwrap();
    let events: Vec<Json> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let brief: Vec<_> =
        events.iter().map(|event| json!([event["op"], event["before"]["name"], event["after"]["name"]])).collect();
    assert_eq!(brief, [json!(["d", "old", null]), json!(["u", "old", "new"]), json!(["c", null, "new"])]);
    sync_input(&sandbox, "--mode mirror --key id --check", &input).exits(0);
}

#[test]
fn replace_keeps_the_tab_when_no_record_is_usable_and_the_row_of_a_skipped_one() {
    let sandbox =
        Sandbox::default().with(json!({"on_bad_record": "skip", "oversize": "fail", "max_request_bytes": 6000}));
    sync_input(&sandbox, "--mode replace --key id", records(1..4, "old")).exits(0);
    sync_input(&sandbox, "--mode replace --key id", r#"{"ID":1}"#).exits(1);
    sync_input(&sandbox, "--mode replace --key id --format csv", "ERROR: connection refused\n").exits(1);
    assert_eq!(rows(&sandbox), plain(1..4, "old"));
    let input = records(10..130, "new") + &records([2, 9], &"x".repeat(50_001)) + &records([1], "new");
    sync_input(&sandbox, "--mode replace --key id", input).exits(0);
    assert_eq!(rows(&sandbox), [plain(10..130, "new"), vec!["2:old".into(), "1:new".into()]].concat());
}

#[test]
fn trying_a_refused_mirror_again_does_not_get_it_through() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 6000}));
    sync_input(&sandbox, "--mode mirror --key id", records(0..30, "a")).exits(0);
    for _ in 0..2 {
        sync_input(&sandbox, "--mode mirror --key id", records(100..300, "a")).exits(1);
    }
    assert_eq!(rows(&sandbox)[..30], plain(0..30, "a"));
}

#[test]
fn a_change_feed_is_not_taken_for_a_snapshot() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--mode mirror --key id", records(1..3, "a")).exits(0);
    let delete = r#"{"snapshot_id":1,"rowid":1,"change_type":"delete","id":9}"#;
    sync_input(&sandbox, "--mode mirror --key id --format ducklake", delete).exits(1);
    assert_mentions(&sync_input(&sandbox, "--mode full_cdc --key id", delete).exits(1).stderr, &["--format ducklake"]);
    sync_input(&sandbox, "--mode replace --key id --format debezium", "null").exits(0);
    assert_eq!(rows(&sandbox), plain(1..3, "a"));
}

fn leave_free_cells(sandbox: &mut Sandbox, free: usize) {
    let cells: usize = sandbox.tabs().iter().map(|tab| tab.row_count * tab.column_count).sum();
    sandbox.config["max_cells"] = json!(cells + free);
}

#[test]
fn a_scattered_replace_with_no_room_for_a_stage_lands_in_one_write() {
    let mut sandbox = Sandbox::default();
    sync_input(&sandbox, "--mode replace --key id", records(0..5200, "old")).exits(0);
    leave_free_cells(&mut sandbox, 5000);
    sandbox.emulator.take_calls();
    let input: String = (0..5200).map(|id| records([id], ["old", "new"][id as usize % 2])).collect();
    let run = sync_input(&sandbox, "--mode replace --key id", input).exits(0);
    assert_mentions(&format!("{}{}", run.stdout, run.stderr), &["2,600 updated, 2,600 unchanged"]);
    assert_eq!(calls(&sandbox).1, 1);
    assert_eq!(rows(&sandbox)[..2], ["0:old", "1:new"]);
}

#[test]
fn a_sort_under_a_staged_replace_without_the_precondition_stops_the_stream() {
    let [twin, sandbox] = [(); 2].map(|()| {
        let sandbox = annotated(json!({"max_request_bytes": 6000}));
        sync_input(&sandbox, "--mode replace --key id", records(1..200, "old")).exits(0);
        edit_entry(&sandbox, |entry| entry["self_test"]["passed"] = json!(false));
        calls(&sandbox);
        sandbox
    });
    sync_input(&twin, "--mode replace --key id", records(1..200, "new")).exits(0);
    let range = json!({"sheetId": 1, "startRowIndex": 1});
    let sort =
        json!([{"sortRange": {"range": range, "sortSpecs": [{"dimensionIndex": 0, "sortOrder": "DESCENDING"}]}}]);
    // The last write records the verdict on the commit before it.
    sandbox.emulator.inject(Fault {
        on: Calls::Write,
        skip: calls(&twin).1 as u32 - 2,
        effect: Effect::EditFirst(sort),
    });
    let run = sync_input(&sandbox, "--mode replace --key id", records(1..200, "new")).exits(1);
    assert_mentions(&run.stderr, &["failed its self-test", "needs mending"]);
}

#[test]
fn a_staged_replace_is_whole_if_the_grid_loses_a_blank_row_before_any_write() {
    let size =
        json!({"properties": {"sheetId": 1, "gridProperties": {"rowCount": 121}}, "fields": "gridProperties.rowCount"});
    let delete = json!({"range": {"sheetId": 1, "dimension": "ROWS", "startIndex": 120, "endIndex": 121}});
    for skip in 0.. {
        let sandbox = Sandbox::default().with(json!({"max_request_bytes": 6000}));
        sandbox.edit(table::typing("[s]\n  | A | B\n1 | \"id\" | \"name\""));
        sandbox.edit(json!([{"updateSheetProperties": size}]));
        let effect = Effect::EditFirst(json!([{"deleteDimension": delete}]));
        sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect });
        sync_input(&sandbox, "--mode replace --key id", records(0..120, "new")).exits(0);
        assert_eq!(rows(&sandbox), plain(0..120, "new"));
        // Stop once the edit has met the commit. An earlier refusal is the self-test's.
        let statuses: Vec<_> =
            sandbox.emulator.take_calls().iter().filter(|call| call.is_write).map(|call| call.status).collect();
        if skip > 0 && statuses[skip as usize - 1..=skip as usize] == [400, 400] {
            break;
        }
    }
}

#[test]
fn a_paste_that_keeps_failing_leaves_the_old_data_and_names_mirror() {
    let records = |name: &'static str| (0..150).map(move |id| json!({"id": id, "name": name}));
    let loaded = || {
        let sandbox = Sandbox::default();
        sync_by_id(&sandbox, "--mode replace", records("old")).exits(0);
        sandbox.emulator.take_calls();
        sandbox.with(json!({"max_request_bytes": 5000}))
    };
    // The paste is the last write of a run that meets no fault.
    let rehearsal = loaded();
    sync_by_id(&rehearsal, "--mode replace", records("new")).exits(0);
    let before_paste = rehearsal.emulator.take_calls().iter().filter(|call| call.is_write).count() as u32 - 1;

    let sandbox = loaded();
    for skip in [before_paste, 0, 0] {
        sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect: Effect::Refuse(500) });
    }
    let failed = sync_by_id(&sandbox, "--mode replace", records("new")).exits(1);
    assert_mentions(&failed.stderr, &["tab \"s\"", "300 cells", "as it was", "`mirror`"]);
    assert_eq!(sandbox.by_id("s", "name").into_values().collect::<Vec<_>>(), ["old"; 150]);
    assert_eq!(sandbox.titles(), ["Sheet1", "s"]);
}
