//! People's cells come back from `Removed` with their record.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault, Value};

use crate::support::bookkeeping::edit_entry;
use crate::support::person::{enter, move_column, rename, sort, text};
use crate::support::process::assert_mentions;
use crate::support::stream::{annotated, calls, records, sync};
use crate::support::team::Team;
use crate::support::{Finished, Sandbox, lines};

/// The entries of `Removed`, without their times.
fn entries(sandbox: &Sandbox) -> Vec<String> {
    let untimed = |row: &String| row.split_once(',').unwrap().1.split(" 20").next().unwrap().to_owned();
    sandbox.rows("Removed")[1..].iter().map(untimed).collect()
}

fn sorted_rows(sandbox: &Sandbox, title: &str) -> Vec<String> {
    let mut rows = sandbox.rows(title).split_off(1);
    rows.sort();
    rows
}

#[test]
fn cells_return_in_one_commit_and_only_once() {
    for mode in ["mirror", "replace"] {
        let sandbox = annotated("abc");
        sync(&sandbox, mode, records("c"));
        calls(&sandbox);
        assert_mentions(&sync(&sandbox, mode, records("ac")).stdout, &["1 restored from `Removed`"]);
        assert_eq!(calls(&sandbox).1, 1);
        assert_eq!(sorted_rows(&sandbox, "s"), ["a,A,about a", "c,C,about c"]);
        assert_eq!(entries(&sandbox), ["s,a,Notes,about a,,restored", "s,b,Notes,about b"]);

        // What a person has cleared since stays cleared.
        let row = sandbox.rows("s").iter().position(|row| row.starts_with("a,")).unwrap();
        enter(&sandbox, "s", row, 2, Json::Null);
        sync(&sandbox, mode, records("c"));
        sync(&sandbox, mode, records("ac"));
        assert_eq!(sorted_rows(&sandbox, "s"), ["a,A", "c,C,about c"]);
    }
}

#[test]
fn types_formats_notes_and_formulas_return_as_they_were() {
    let sandbox = annotated("abc");
    let date = json!({"userEnteredValue": {"numberValue": 46095}, "userEnteredFormat": {"numberFormat": {"type": "DATE", "pattern": "yyyy-mm-dd"}}});
    let text = json!({"userEnteredValue": {"stringValue": "=not a formula"}});
    for (column, cell) in (3..).zip([date, json!(true), json!("=LEN(B2)+$A$1"), text, json!({"note": "only a note"})]) {
        enter(&sandbox, "s", 1, column, cell);
    }
    enter(&sandbox, "s", 1, 1, json!({"note": "on our cell"}));
    let mut before = sandbox.tab("s").rows[1].clone();
    sync(&sandbox, "mirror", records("bc"));
    sync(&sandbox, "mirror", json!([{"id": "a", "name": "New"}, {"id": "b"}, {"id": "c"}]));

    before[1].value = Value::Text("New".into());
    before[5].value = Value::Formula("=LEN(B4)+$A$1".into());
    let content = |row: &[sheetsync::emulator::Cell]| {
        row.iter().map(|cell| (cell.value.clone(), cell.note.clone(), cell.format.clone())).collect::<Vec<_>>()
    };
    assert_eq!(content(&sandbox.tab("s").rows[3]), content(&before));
}

#[test]
fn cells_find_their_columns_after_renames_and_moves() {
    let sandbox = annotated("ab");
    enter(&sandbox, "s", 0, 3, json!("Notes"));
    enter(&sandbox, "s", 1, 3, json!("second"));
    enter(&sandbox, "s", 1, 4, json!("unlabelled"));
    rename(&sandbox, "s", "Queue");
    sync(&sandbox, "mirror", records("b"));
    assert_eq!(entries(&sandbox), ["Queue,a,Notes,about a", "Queue,a,Notes (2),second", "Queue,a,column 5,unlabelled"]);

    rename(&sandbox, "Queue", "Work");
    rename(&sandbox, "Removed", "Attic");
    enter(&sandbox, "Work", 0, 2, json!("Remarks"));
    sandbox.edit(move_column(&sandbox, "Work", 4, 1));
    sandbox.edit(move_column(&sandbox, "Work", 4, 0));
    sync(&sandbox, "mirror", records("ab"));
    assert_eq!(sandbox.rows("Work"), ["Notes,id,,name,Remarks", ",b,,B,about b", "second,a,unlabelled,A,about a"]);
}

#[test]
fn a_cell_whose_column_is_gone_stays_in_removed_with_a_warning() {
    let sandbox = annotated("ab");
    sync(&sandbox, "mirror", records("b"));
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    assert_mentions(&sync(&sandbox, "mirror", records("ab")).stderr, &[r#""a" in "Notes" stay in `Removed`"#]);
    assert_eq!(entries(&sandbox), ["s,a,Notes,about a"]);
}

#[test]
fn the_latest_entry_wins_and_neither_another_tabs_entry_nor_a_persons_column_is_touched() {
    let sandbox = annotated("ab");
    sync(&sandbox, "mirror", records("b"));
    enter(&sandbox, "Removed", 0, 6, json!("Checked by"));
    for (row, tab) in [(2, "s"), (3, "other")] {
        let cells = [json!(40_000), json!(tab), json!("a"), json!("Notes"), json!("older")];
        cells.into_iter().enumerate().for_each(|(column, cell)| enter(&sandbox, "Removed", row, column, cell));
    }
    sync(&sandbox, "mirror", records("ab"));
    assert_eq!(sorted_rows(&sandbox, "s"), ["a,A,about a", "b,B,about b"]);
    assert_eq!(
        entries(&sandbox),
        ["s,a,Notes,about a,,,restored", "s,a,Notes,older,,,superseded", "other,a,Notes,older"]
    );
}

#[test]
fn a_sort_of_removed_at_any_moment_marks_no_other_entry() {
    for (on, skip) in [(Calls::Read, 3), (Calls::Write, 0)] {
        let sandbox = annotated("abc");
        sync(&sandbox, "mirror", records("c"));
        sandbox.emulator.inject(Fault {
            on,
            skip,
            effect: Effect::EditFirst(sort(&sandbox, "Removed", 2, "DESCENDING")),
        });
        sync(&sandbox, "full_cdc", records("a"));
        assert_eq!(sorted_rows(&sandbox, "s"), ["a,A,about a", "c,C,about c"]);
        assert_eq!(entries(&sandbox), ["s,b,Notes,about b", "s,a,Notes,about a,,restored"]);
    }
}

#[test]
fn a_run_with_no_returning_record_pays_one_read_however_many_flushes_it_has() {
    let reads = |is_annotated: bool| {
        let sandbox = annotated("ab").with(json!({"max_request_bytes": 10_000}));
        enter(&sandbox, "s", 1, 2, if is_annotated { json!("about a") } else { Json::Null });
        sync(&sandbox, "mirror", records("b"));
        calls(&sandbox);
        sync(&sandbox, "full_cdc", records("b"));
        let updating = calls(&sandbox).0;
        sync(&sandbox, "full_cdc", (0..1000).map(|id| json!({"id": id, "name": "new"})).collect());
        (updating, calls(&sandbox).0)
    };
    let (updating, adding) = reads(false);
    assert_eq!(reads(true), (updating, adding + 1));
}

/// Mirrors records that have only a key of two parts.
fn mirror_pairs(sandbox: &Sandbox, keys: &[[&str; 2]]) -> Finished {
    let records = lines(keys.iter().map(|[a, b]| json!({"a": a, "b": b})));
    sandbox.run(&["sync", "--stream", "s", "--mode", "mirror", "--key", "a,b"], records).exits(0)
}

const STAYING: [&str; 2] = ["p", "q"];
const ALIKE: [[&str; 2]; 2] = [["x / y", "z"], ["x", "y / z"]];

/// The first of the keys that read alike has left, with a remark.
fn after_one_of_two_alike_left() -> Sandbox {
    let sandbox = Sandbox::default();
    mirror_pairs(&sandbox, &[STAYING, ALIKE[0]]);
    enter(&sandbox, "s", 0, 2, json!("Notes"));
    enter(&sandbox, "s", 2, 2, json!("mine"));
    mirror_pairs(&sandbox, &[STAYING]);
    sandbox
}

#[test]
fn keys_that_read_alike_do_not_share_entries() {
    let sandbox = after_one_of_two_alike_left();
    assert_eq!(sandbox.tab("Removed").rows[1][2].shown, r#"["x \/ y","z"]"#);
    mirror_pairs(&sandbox, &[STAYING, ALIKE[1]]);
    assert_eq!(sorted_rows(&sandbox, "s"), ["p,q", "x,y / z"]);
    mirror_pairs(&sandbox, &[STAYING, ALIKE[1], ALIKE[0]]);
    assert_eq!(sorted_rows(&sandbox, "s"), ["p,q", "x / y,z,mine", "x,y / z"]);
}

#[test]
fn an_entry_with_a_joined_key_returns_only_if_one_key_reads_that_way() {
    let sandbox = after_one_of_two_alike_left();
    enter(&sandbox, "Removed", 1, 2, json!("x / y / z"));
    edit_entry(&sandbox, |entry| entry["format"] = json!(1));
    let warned = mirror_pairs(&sandbox, &[STAYING, ALIKE[0], ALIKE[1]]);
    assert_mentions(&warned.stderr, &[r#""x / y / z" of "s" stay in `Removed`"#, "since more than one key"]);
    assert_eq!(sorted_rows(&sandbox, "s"), ["p,q", "x / y,z", "x,y / z"]);
    assert_eq!(entries(&sandbox), ["s,x / y / z,Notes,mine"]);

    let sandbox = after_one_of_two_alike_left();
    enter(&sandbox, "Removed", 1, 2, json!("x / y"));
    mirror_pairs(&sandbox, &[STAYING, ["x", "y"]]);
    assert_eq!(sorted_rows(&sandbox, "s"), ["p,q", "x,y,mine"]);
}

#[test]
fn a_cell_that_returns_is_not_swallowed_by_a_merge_made_just_before_the_write() {
    for mode in ["mirror", "replace"] {
        let mut team = Team::with_records("ab");
        team.sandbox.config["compaction"] = json!("swap");
        team.enter(2, 2, text("about b"));
        team.sync(mode, "a").exits(0);
        team.enter(2, 1, text("a line"));
        team.race(json!({"mergeCells": {"range": team.range(1..3, 2..3), "mergeType": "MERGE_ALL"}}));
        team.sync(mode, "ab").exits(0);
        assert_eq!(team.rows(), ["a,A", "b,B,about b", ",a line"], "{mode}");
    }
}
