//! A protected range blocks only what must write to it, and is then named. So is a merge.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;
use crate::support::person::text;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::records;
use crate::support::team::{Team, sync};

#[test]
fn a_protected_formula_column_blocks_no_change_to_the_records() {
    let team = Team::with_records("abc");
    team.append("ROWS", 5);
    team.fill(1..4, "=B2");
    team.protect(team.column(2));
    team.sandbox.emulator.take_calls();
    assert_mentions(&team.sync("mirror", "abcd").exits(0).stderr, &["column C is protected", "formula"]);
    assert_eq!(team.rows(), ["a,A,=B2", "b,B,=B3", "c,C,=B4", "d,D"]);
    assert_no_warning(team.sync("mirror", "bcd"));
    assert_eq!(team.rows(), ["d,D,=B2", "b,B,=B3", "c,C,=B4"]);
    assert_no_warning(team.sync("replace", "ecb"));
    assert_eq!(team.rows(), ["e,E,=B2", "c,C,=B3", "b,B,=B4"]);
    assert!(team.sandbox.emulator.take_calls().iter().all(|call| call.status == 200));
}

#[test]
fn nor_does_it_once_many_new_rows_lack_the_formula() {
    for mode in ["mirror", "replace"] {
        let team = Team::with_records("abc");
        team.fill(1..4, "=B2");
        team.protect(team.column(2));
        team.sync("mirror", "abcdefghijklmnopqrstuvwxyz").exits(0);
        team.sync(mode, "zbcdefghijklmnopqrstuvwxy").exits(0);
        assert_eq!(team.rows()[..4], ["z,Z,=B2", "b,B,=B3", "c,C,=B4", "d,D"]);
    }
}

#[test]
fn one_records_protected_formula_passes_to_no_other() {
    for row in [1, 3] {
        let team = Team::with_records("abcdefghijklmnopqrstuvwxyz");
        team.enter(row, 2, text(&format!("=B{}", row + 1)));
        team.protect(team.column(2));
        assert_mentions(&team.sync("mirror", "bdefghijklmnopqrstuvwxyz").exits(1).stderr, &["C:C is protected"]);
    }
}

#[test]
fn protected_notes_stay_beside_their_records_while_others_come_and_go() {
    let team = Team::with_records("abcd");
    team.enter(2, 2, text("approved"));
    team.protect(team.column(2));
    assert_no_warning(team.sync("mirror", "bcd"));
    assert_eq!(team.rows(), ["d,D", "b,B,approved", "c,C"]);
    assert_mentions(&team.sync("replace", "bed").exits(0).stderr, &["keep their rows", "column C is protected"]);
    assert_eq!(team.rows(), ["d,D", "b,B,approved", "e,E"]);
}

#[test]
fn a_protected_key_column_allows_a_large_replace_of_the_same_keys() {
    let named = |name: &str| (0..600).map(|id| json!({"id": id, "name": name})).collect::<Json>();
    let team = Team::in_sandbox(Sandbox::default().with(json!({"max_request_bytes": 10_000})), named("old"));
    team.protect(team.column(0));
    assert_no_warning(sync(&team.sandbox, "replace", named("new")));
    assert_eq!(team.rows(), (0..600).map(|id| format!("{id},new")).collect::<Vec<_>>());
}

#[test]
fn a_protected_tab_is_written_through_its_unprotected_columns() {
    let team = Team::with_records("abc");
    let ours = json!({"sheetId": team.sheet, "startColumnIndex": 0, "endColumnIndex": 2});
    let protection = json!({"range": {"sheetId": team.sheet}, "unprotectedRanges": [ours]});
    team.edit(json!({"addProtectedRange": {"protectedRange": protection}}));
    assert_no_warning(team.sync("mirror", "bc"));
    assert_eq!(team.rows(), ["c,C", "b,B"]);
}

#[test]
fn a_new_column_pushes_protected_empty_ones_aside() {
    let mut team = Team::with_records("abc");
    team.append("COLUMNS", 2);
    team.protect(json!({"sheetId": team.sheet, "startColumnIndex": 3, "endColumnIndex": 5}));
    team.sandbox.config["streams"] = json!({"s": {"types": {"due": "date"}}});
    let input = json!([{"id": "b", "name": "B"}, {"id": "c", "name": "C", "due": "2020-01-01"}]);
    assert_no_warning(sync(&team.sandbox, "mirror", input));
    assert_eq!(team.rows(), ["c,C,,2020-01-01", "b,B"]);
}

#[test]
fn a_protection_that_blocks_a_write_is_named() {
    type Place = fn(&Team) -> Json;
    let cases: [(Place, &str, &str); 5] = [
        (|team| team.column(2), "bc", "C:C"),
        (|team| team.column(2), "ab", "C:C"),
        (|team| team.range(1..4, 0..2), "abd", "A2:B4"),
        (|team| json!({"sheetId": team.sheet, "startRowIndex": 1, "endRowIndex": 2}), "bcd", "2:2"),
        (|team| json!({"sheetId": team.sheet}), "abcd", "the whole tab"),
    ];
    for (place, keys, name) in cases {
        let team = Team::with_records("abc");
        team.enter(3, 2, text("approved"));
        team.protect(place(&team));
        let before = team.rows();
        let stderr = team.sync("mirror", keys).exits(1).stderr;
        assert_mentions(
            &stderr,
            &["tab \"s\"", &format!("{name} is protected (\"Finance only\")"), "Protect sheets and ranges"],
        );
        assert_eq!(team.rows(), before);
    }
}

#[test]
fn a_protection_added_just_before_the_write_is_planned_around() {
    let team = Team::with_records("abc");
    team.race(json!({"addProtectedRange": {"protectedRange": {"range": team.column(2)}}}));
    assert_no_warning(team.sync("mirror", "bc"));
    assert_eq!(team.rows(), ["c,C", "b,B"]);
}

#[test]
fn a_protected_removed_tab_is_named() {
    let team = Team::with_records("abc");
    team.edit(team.typing(1, "one\ntwo"));
    team.sync("mirror", "bc").exits(0);
    team.protect(json!({"sheetId": team.sandbox.tab("Removed").id}));
    assert_mentions(&team.sync("mirror", "c").exits(1).stderr, &["tab \"Removed\"", "the whole tab"]);
    assert_eq!(team.rows(), ["b,B,two", "c,C"]);
}

#[test]
fn a_merge_that_blocks_a_write_is_named() {
    let team = Team::with_records("ab");
    // The header is sorted in below the records, and then merged with the row above.
    let spec = json!({"dimensionIndex": 0, "sortOrder": "ASCENDING"});
    team.edit(json!({"sortRange": {"range": {"sheetId": team.sheet}, "sortSpecs": [spec]}}));
    team.edit(json!({"mergeCells": {"range": team.range(1..3, 2..3)}}));
    assert_mentions(&team.sync("full_cdc", "a").exits(1).stderr, &["tab \"s\"", "merged cells C2:C3", "Unmerge"]);
}

#[test]
fn a_protected_overview_warns_once_and_costs_no_styling() {
    let team = Team::in_sandbox(Sandbox::rich(), records("a"));
    team.protect(json!({"sheetId": team.sandbox.tab("Overview").id}));
    let stderr = sync(&team.sandbox, "full_cdc", json!([{"id": "b", "city": "Bonn"}])).exits(0).stderr;
    assert_mentions(&stderr, &["tab \"Overview\": it is not updated", "Protect sheets and ranges"]);
    assert_eq!(stderr.matches("warning:").count(), 1, "{stderr}");
    assert_eq!((team.rows().len(), &team.cell(0, 3)["userEnteredFormat"]["textFormat"]["bold"]), (2, &json!(true)));
}
