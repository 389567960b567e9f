//! ACTIVATE_VERSION, with and without a key.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{line, run, schema, state};
use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox};

const KEYS: [&[&str]; 2] = [&["id"], &[]];

fn activate(version: i64) -> String {
    line(json!({"type": "ACTIVATE_VERSION", "stream": "s", "version": version}))
}

fn versioned(version: i64, record: Json) -> String {
    line(json!({"type": "RECORD", "stream": "s", "version": version, "record": record}))
}

fn records(version: i64, ids: impl IntoIterator<Item = u32>) -> String {
    ids.into_iter().map(|id| versioned(version, json!({"id": id, "n": format!("n{id}")}))).collect()
}

fn load(sandbox: &Sandbox, key: &[&str], messages: &[String]) -> Finished {
    run(sandbox, schema("s", key, json!({"id": {}, "n": {}})) + &messages.concat())
}

/// A tab with the records 1 to `rows`, of version 1.
fn seeded(key: &[&str], rows: u32) -> Sandbox {
    let sandbox = Sandbox::default();
    load(&sandbox, key, &[records(1, 1..=rows), activate(1), state(json!(1))]).exits(0);
    sandbox
}

fn ids(sandbox: &Sandbox) -> Vec<u32> {
    let mut ids: Vec<_> = sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

/// Gives each row of a tab of two columns a person's note, which names its number.
fn annotate(sandbox: &Sandbox) {
    let tab = sandbox.tab("s");
    let text = |row: usize| if row == 0 { "notes".into() } else { format!("about {row}") };
    let rows = (0..tab.rows.len()).map(|row| json!({"values": [{"userEnteredValue": {"stringValue": text(row)}}]}));
    let start = json!({"sheetId": tab.id, "columnIndex": 2});
    sandbox.edit(json!([
        {"appendDimension": {"sheetId": tab.id, "dimension": "COLUMNS", "length": 1}},
        {"updateCells": {"start": start, "fields": "userEnteredValue", "rows": rows.collect::<Vec<_>>()}},
    ]));
}

#[test]
fn either_order_removes_old_rows_and_keeps_notes_with_the_others() {
    let kept = || records(2, [4, 1, 3]);
    for messages in [[kept(), activate(2), state(json!(2))], [activate(2), kept(), state(json!(2))]] {
        for key in KEYS {
            let sandbox = seeded(key, 3);
            assert_eq!(sandbox.rows("s")[0], "id,n", "one version needs no column");
            annotate(&sandbox);
            assert_eq!(load(&sandbox, key, &messages).exits(0).stdout, "2\n");
            let mut rows = sandbox.rows("s");
            rows[1..].sort();
            assert_eq!(rows, ["id,n,notes,_sync_generation", "1,n1,about 1,2", "3,n3,about 3,2", "4,n4,,2"]);
            assert_mentions(&sandbox.rows("Removed")[1], &["about 2"]);
        }
    }
}

#[test]
fn a_load_is_resumed_in_another_process() {
    for key in KEYS {
        for last in [vec![3], vec![]] {
            let sandbox = seeded(key, 4);
            load(&sandbox, key, &[records(2, [1, 5]), state(json!(2))]).exits(0);
            assert_eq!(ids(&sandbox), [1, 2, 3, 4, 5]);
            load(&sandbox, key, &[records(2, last.clone()), activate(2), state(json!(3))]).exits(0);
            assert_eq!(ids(&sandbox), [vec![1], last, vec![5]].concat());
        }
    }
}

#[test]
fn a_tap_that_fails_removes_nothing() {
    for key in KEYS {
        for (messages, warning) in [
            (vec![activate(2), state(json!(2))], "the input has no records"),
            (vec![activate(2), state(json!(2)), records(2, [1])], "no STATE follows"),
            (vec![activate(2), records(2, [1]), state(json!(2)), activate(2), records(2, [2])], "no STATE follows"),
            (vec![activate(2), records(2, [1]), state(json!(2)), "{\"type\":\"REC".into()], "not a Singer message"),
        ] {
            let sandbox = seeded(key, 3);
            assert_mentions(&load(&sandbox, key, &messages).stderr, &[warning]);
            assert_eq!(ids(&sandbox), [1, 2, 3], "{messages:?}");
        }
    }
}

#[test]
fn the_mass_delete_rule_applies_and_withholds_the_state() {
    for key in KEYS {
        let sandbox = seeded(key, 30);
        let messages = |version| [records(version, 1..=14), activate(version), state(json!(version))];
        for version in [2, 3] {
            let refused = load(&sandbox, key, &messages(version)).exits(1);
            assert_mentions(&refused.stderr, &["would delete 16 of the tab's 30 rows", "allow_mass_delete"]);
            assert_eq!((ids(&sandbox).len(), &*refused.stdout), (30, ""));
        }
        let sandbox = sandbox.with(json!({"allow_mass_delete": true}));
        load(&sandbox, key, &messages(4)).exits(0);
        assert_eq!(ids(&sandbox).len(), 14);
    }
}

#[test]
fn a_table_without_a_key_may_change_every_row_and_keeps_its_order() {
    let sandbox = seeded(&[], 30);
    load(&sandbox, &[], &[records(2, 31..=58), activate(2), state(json!(2))]).exits(0);
    assert_eq!(sandbox.rows("s")[1..], (31..=58).map(|id| format!("{id},n{id},2")).collect::<Vec<_>>());
}

#[test]
fn rows_without_a_key_are_matched_one_for_one_whatever_their_first_cell() {
    let sandbox = Sandbox::default();
    let table = |version, rows: &[(Option<u32>, &str)]| {
        let records = rows.iter().map(|(id, n)| versioned(version, json!({"id": id, "n": n}))).collect();
        load(&sandbox, &[], &[records, activate(version), state(json!(version))]).exits(0);
    };
    table(1, &[(Some(1), "a"), (Some(1), "a"), (Some(1), "b"), (None, "c"), (None, "d"), (None, "e")]);
    annotate(&sandbox);
    table(2, &[(None, "d"), (Some(1), "b"), (Some(1), "a"), (Some(1), "b")]);
    assert_eq!(sandbox.rows("s")[1..], ["1,a,about 1,2", "1,b,about 3,2", ",d,about 5,2", "1,b,,2"]);
    assert_eq!(sandbox.rows("Removed").len(), 1 + 3);
}

#[test]
fn an_unchanged_table_writes_one_cell_a_row() {
    for key in KEYS {
        let sandbox = seeded(key, 50);
        let table = |version| load(&sandbox, key, &[activate(version), records(version, 1..=50), state(json!(1))]);
        table(2).exits(0);
        sandbox.emulator.take_calls();
        table(3).exits(0);
        let calls = sandbox.emulator.take_calls();
        let bodies = calls.iter().filter_map(|call| serde_json::from_slice::<Json>(&call.body).ok());
        let requests = bodies.flat_map(|body| body["requests"].as_array().cloned().unwrap_or_default());
        let id = sandbox.tab("s").id;
        let writes: Vec<_> = requests.filter(|request| request["updateCells"]["start"]["sheetId"] == id).collect();
        assert_eq!(json!(writes).to_string().matches("Value\":{").count(), 50);
        assert_eq!(ids(&sandbox).len(), 50);
    }
}

#[test]
fn rows_without_a_version_count_as_the_first_that_comes() {
    let sandbox = Sandbox::default();
    let unversioned: String = (1..=3).map(|id| super::record("s", json!({"id": id}))).collect();
    let warned = load(&sandbox, &["id"], &[unversioned, activate(4), state(json!(1))]).exits(0);
    assert_mentions(&warned.stderr, &["have no `version`"]);
    // An incremental tap activates its one version in every run.
    for is_first in [true, false] {
        let finished = load(&sandbox, &["id"], &[activate(5), records(5, [1]), state(json!(2))]).exits(0);
        assert_eq!(finished.stderr.contains("removes none of them"), is_first);
        assert_eq!(ids(&sandbox), [1, 2, 3]);
    }
    load(&sandbox, &["id"], &[activate(6), records(6, [1]), state(json!(3))]).exits(0);
    assert_eq!(ids(&sandbox), [1]);
}

#[test]
fn one_run_may_have_several_versions() {
    for key in KEYS {
        let sandbox = Sandbox::default();
        load(&sandbox, key, &[records(1, 1..=3), activate(1), records(2, [2]), activate(2), state(json!(1))]).exits(0);
        assert_eq!(ids(&sandbox), [2]);
    }
}

#[test]
fn deleting_the_column_in_the_middle_of_a_load_loses_no_row() {
    let sandbox = seeded(&["id"], 3);
    load(&sandbox, &["id"], &[records(2, [1]), state(json!(2))]).exits(0);
    let column = json!({"sheetId": sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([{"deleteDimension": {"range": column}}]));
    load(&sandbox, &["id"], &[records(2, [2]), activate(2), state(json!(3))]).exits(0);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
    load(&sandbox, &["id"], &[records(3, [1, 2]), activate(3), state(json!(4))]).exits(0);
    assert_eq!(ids(&sandbox), [1, 2]);
}

#[test]
fn a_skipped_record_keeps_its_row() {
    let sandbox =
        seeded(&["id"], 3).with(json!({"on_bad_record": "skip", "streams": {"s": {"types": {"m": "number"}}}}));
    let bad = |id: Json| versioned(2, json!({"id": id, "m": "many"}));
    load(&sandbox, &["id"], &[bad(json!(2)), bad(json!(9)), state(json!(2))]).exits(0);
    let unsure = load(&sandbox, &["id"], &[records(2, [1]), bad(json!(null)), activate(2), state(json!(3))]).exits(0);
    assert_mentions(&unsure.stderr, &["old rows stay"]);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
    load(&sandbox, &["id"], &[records(2, [1]), activate(2), state(json!(4))]).exits(0);
    assert_eq!(sandbox.rows("s")[1..], ["1,n1,2", "2,n2,2"]);
}

#[test]
fn the_state_after_an_activation_comes_once_the_rows_are_gone() {
    let sandbox = seeded(&["id"], 3).with(json!({"flush_interval_ms": 1}));
    let mut running = super::start(&sandbox);
    running.send([schema("s", &["id"], json!({})), records(2, [1]), activate(2), state(json!("done"))].concat());
    running.wait_for("done");
    assert_eq!(ids(&sandbox), [1]);
}

#[test]
fn a_large_load_takes_several_commits() {
    for key in KEYS {
        let sandbox = seeded(key, 200).with(json!({"max_request_bytes": 20_000}));
        let kept = || (1..=260).filter(|id| id % 3 != 0);
        load(&sandbox, key, &[activate(2), records(2, kept()), state(json!(2))]).exits(0);
        assert_eq!(ids(&sandbox), kept().collect::<Vec<_>>());
    }
}

#[test]
fn a_setting_turns_it_off() {
    let sandbox = seeded(&["id"], 2).with(json!({"process_activate_version_messages": false}));
    load(&sandbox, &["id"], &[records(2, [1]), activate(2), state(json!(2))]).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,n", "1,n1", "2,n2"]);
}

#[test]
fn a_tap_that_never_ends_in_a_state_can_be_trusted_by_a_setting() {
    let sandbox = seeded(&["id"], 3).with(json!({"require_final_state": false}));
    load(&sandbox, &["id"], &[activate(2)]).exits(1);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
    load(&sandbox, &["id"], &[activate(3), records(3, [1]), state(json!(2)), records(3, [2])]).exits(0);
    assert_eq!(ids(&sandbox), [1, 2]);
}

#[test]
fn records_without_a_version_on_both_sides_of_an_activation_all_stay() {
    let sandbox = seeded(&["id"], 2);
    let [before, after] = [3, 1].map(|id| super::record("s", json!({"id": id})));
    let warned = load(&sandbox, &["id"], &[before, activate(2), after, state(json!(2))]).exits(0);
    assert_mentions(&warned.stderr, &["have no `version`"]);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
}

#[test]
fn the_summary_of_a_flush_names_a_stream_once() {
    let sandbox = seeded(&["id"], 3);
    let finished = load(&sandbox, &["id"], &[activate(2), records(2, [1, 2]), state(json!(2))]).exits(0);
    assert_mentions(&finished.stderr, &["1 deleted"]);
    assert!(!finished.stderr.contains("; s: "), "{finished:?}");
}

#[test]
fn without_a_final_state_a_row_goes_once_two_loads_lack_it() {
    for key in KEYS {
        let sandbox = seeded(key, 3);
        for (version, left) in [(2, &[1, 2, 3][..]), (3, &[1, 2])] {
            load(&sandbox, key, &[activate(version), state(json!(1)), records(version, 1..=2)]).exits(0);
            assert_eq!(ids(&sandbox), left);
        }
    }
}

#[test]
fn a_tap_that_dies_in_the_middle_of_a_stream_removes_nothing_however_often() {
    let sandbox = seeded(&["id"], 3);
    for version in [2, 3] {
        let messages = [activate(version), records(version, 1..=2), state(json!({"currently_syncing": "s"}))];
        assert_mentions(&load(&sandbox, &["id"], &messages).exits(0).stderr, &["did not finish"]);
    }
    assert_eq!(ids(&sandbox), [1, 2, 3]);
}
