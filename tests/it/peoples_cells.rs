//! What people put in single cells follows its record, and reaches `Removed`.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::Sandbox;
use crate::support::person::text;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::records;
use crate::support::team::{Team, chip, person_chip, sync};

const PLACE: &str = "https://maps.example.com/bonn";

/// Each of the records `b` to `e` has a cell that the API cannot write.
fn with_unwritable_cells() -> Team {
    let team = Team::with_records("abcde");
    team.edit(team.typing(1, "call\n#N/A"));
    team.enter(3, 2, person_chip("owner@example.com"));
    team.enter(4, 2, chip(json!({"richLinkProperties": {"uri": PLACE}})));
    team.enter(5, 2, text("=B6&Rates[vat]"));
    team
}

#[test]
fn errors_chips_and_table_formulas_follow_their_records_in_any_order() {
    for hidden in [&[][..], &["b", "e"]] {
        let team = with_unwritable_cells();
        team.filter(hidden);
        assert_no_warning(team.sync("replace", "edfcab"));
        let rows =
            ["e,E,=B2&Rates[vat]", &format!("d,D,{PLACE}"), "f,F", "c,C,owner@example.com", "a,A,call", "b,B,#N/A"];
        assert_eq!(team.rows(), rows);
        assert_eq!(team.cell(6, 2)["userEnteredValue"], json!({"errorValue": {"type": "N_A"}}));
        assert_eq!(team.cell(4, 2)["chipRuns"][0]["chip"]["personProperties"]["email"], "owner@example.com");
        assert_eq!(team.flagged("hiddenByFilter").len(), hidden.len());
        assert_eq!(team.sandbox.titles(), ["Sheet1", "s"]);
    }
}

#[test]
fn they_follow_a_tail_swap_and_reach_removed_as_text() {
    let mut team = with_unwritable_cells();
    team.sandbox.config["compaction"] = json!("swap");
    for (keys, first_row) in [
        ("bcde", "e,E,=B2&Rates[vat]"),
        ("bcd", &format!("d,D,{PLACE}")),
        ("bc", "c,C,owner@example.com"),
        ("b", "b,B,#N/A"),
        ("z", "z,Z"),
    ] {
        assert_no_warning(team.sync("mirror", keys));
        assert_eq!(team.rows()[0], first_row);
    }
    let entries = ["a: call", "e: =B2&Rates[vat]", &format!("d: {PLACE}"), "c: owner@example.com", "b: #N/A"];
    assert_eq!(team.removed(), entries);
}

#[test]
fn an_error_or_a_chip_entered_just_before_a_delete_is_kept() {
    for is_chip in [false, true] {
        let team = Team::with_records("ab");
        team.race(if is_chip {
            team.entering(1, 2, person_chip("owner@example.com"))
        } else {
            team.typing(1, "#REF!")
        });
        assert_no_warning(team.sync("mirror", "b"));
        assert_eq!(team.removed(), [if is_chip { "a: owner@example.com" } else { "a: #REF!" }]);
    }
}

#[test]
fn a_key_that_became_a_chip_or_an_error_does_not_stop_the_other_records() {
    for is_chip in [false, true] {
        let team = Team::with_records("abc");
        let mut error = team.typing(2, "#N/A");
        error["pasteData"]["coordinate"]["columnIndex"] = 0.into();
        team.edit(if is_chip { team.entering(2, 0, person_chip("owner@example.com")) } else { error });
        std::fs::remove_dir_all(team.sandbox.folder().join("cache")).unwrap();
        assert_no_warning(team.sync("full_cdc", "d"));
        team.sync("mirror", "abcd");
        assert_eq!(team.rows(), ["a,A", "c,C", "d,D", "b,B"]);
    }
}

#[test]
fn a_staged_replace_keeps_chips_and_links_among_scattered_notes() {
    let numbered =
        |order: &mut dyn Iterator<Item = u32>| order.map(|id| json!({"id": id, "name": "n"})).collect::<Json>();
    let team =
        Team::in_sandbox(Sandbox::default().with(json!({"max_request_bytes": 60_000})), numbered(&mut (0..1600)));
    let notes: Vec<_> = (0..1600).map(|id| if id % 3 == 0 { format!("n{id}") } else { "\"\"".into() }).collect();
    team.edit(team.typing(1, &notes.join("\n")));
    team.enter(2, 2, person_chip("owner@example.com"));
    // Two neighbours have the same cell, so the one that moves into the other's row needs no write.
    let link =
        json!({"userEnteredValue": {"stringValue": "see"}, "textFormatRuns": [{"format": {"link": {"uri": PLACE}}}]});
    [5, 6].into_iter().for_each(|row| team.enter(row, 2, link.clone()));
    assert_no_warning(sync(&team.sandbox, "replace", numbered(&mut [9999].into_iter().chain(0..1600))));
    assert_eq!(team.rows()[..4], ["9999,n", "0,n,n0", "1,n,owner@example.com", "2,n"]);
    assert_eq!(
        [6, 7].map(|row| team.cell(row, 2)["textFormatRuns"].clone()),
        [0; 2].map(|_| link["textFormatRuns"].clone())
    );
}

#[test]
fn without_the_precondition_nothing_unwritable_is_moved() {
    let sandbox = Sandbox::default().with(json!({"compaction": "swap"}));
    // A self-test that is refused whole twice has failed.
    (0..2).for_each(|_| sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::Refuse(400) }));
    let team = Team::in_sandbox(sandbox, records("abc"));
    team.enter(3, 2, person_chip("owner@example.com"));
    assert_mentions(&team.sync("mirror", "bc").exits(0).stderr, &["self-test"]);
    assert_eq!(team.rows(), ["b,B", "c,C,owner@example.com"]);
    assert_mentions(&team.sync("replace", "cb").exits(0).stderr, &["keep their rows", "smart chip in C3"]);
    assert_eq!(team.rows(), ["b,B", "c,C,owner@example.com"]);
}

#[test]
fn a_table_formula_that_a_copy_would_change_is_not_moved() {
    let team = Team::in_sandbox(Sandbox::default().with(json!({"compaction": "swap"})), records("abc"));
    team.enter(3, 2, text("=Rates[vat]*B1"));
    assert_no_warning(team.sync("mirror", "bc"));
    assert_eq!(team.rows(), ["b,B", "c,C,=Rates[vat]*B1"]);
}

#[test]
fn a_link_survives_a_move_onto_the_same_link_and_reaches_removed() {
    let team = Team::with_records("ab");
    let runs = json!([{"format": {"link": {"uri": PLACE}}}]);
    for (row, words) in [(1, "first"), (2, "second")] {
        team.enter(row, 2, json!({"userEnteredValue": {"stringValue": words}, "textFormatRuns": runs}));
    }
    assert_no_warning(team.sync("replace", "ba"));
    assert_eq!([1, 2].map(|row| team.cell(row, 2)["textFormatRuns"].clone()), [runs.clone(), runs.clone()]);
    assert_no_warning(team.sync("mirror", "b"));
    let removed = team.sandbox.read("?ranges=Removed!E2&includeGridData=true");
    assert_eq!(removed["sheets"][0]["data"][0]["rowData"][0]["values"][0]["textFormatRuns"], runs);
}

#[test]
fn one_records_dropdown_or_checkbox_follows_it_and_passes_to_no_other() {
    let dropdown = json!({"condition": {"type": "ONE_OF_LIST", "values": [{"userEnteredValue": "late"}]}});
    for (value, rule, shown) in [
        (json!({"stringValue": "late"}), dropdown, "late"),
        (json!({"boolValue": true}), json!({"condition": {"type": "BOOLEAN"}}), "TRUE"),
    ] {
        let mut team = Team::with_records("abc");
        team.sandbox.config["compaction"] = json!("swap");
        team.enter(3, 2, json!({"userEnteredValue": value, "dataValidation": rule}));
        let rows_with_rule = || (1..6).filter(|&row| team.cell(row, 2)["dataValidation"] == rule).collect::<Vec<_>>();
        for (mode, keys, wanted) in
            [("mirror", "abcd", 3), ("replace", "cabd", 1), ("replace", "abdc", 4), ("mirror", "bdc", 1)]
        {
            assert_no_warning(team.sync(mode, keys));
            assert_eq!(rows_with_rule(), [wanted], "after {keys}");
        }
        assert_no_warning(team.sync("mirror", "bde"));
        assert_eq!((rows_with_rule(), team.rows()), (vec![], ["e,E", "b,B", "d,D"].map(String::from).into()));
        assert_eq!(team.removed(), [format!("c: {shown}")]);
    }
}

#[test]
fn a_whole_columns_dropdown_is_never_written() {
    let team = Team::with_records("abc");
    let rule = json!({"condition": {"type": "ONE_OF_LIST", "values": [{"userEnteredValue": "late"}]}});
    team.edit(json!({"setDataValidation": {"range": team.range(1..4, 2..3), "rule": rule}}));
    team.sandbox.emulator.take_calls();
    assert_no_warning(team.sync("replace", "dcea"));
    let calls = team.sandbox.emulator.take_calls();
    assert!(calls.iter().all(|call| !String::from_utf8_lossy(&call.body).contains("ONE_OF_LIST")));
    assert!((1..5).all(|row| team.cell(row, 2)["dataValidation"] == rule));
}

#[test]
fn a_new_column_beside_hidden_checkboxes_starts_blank_and_shown() {
    let team = Team::with_records("ab");
    team.edit(
        json!({"setDataValidation": {"range": team.range(1..3, 2..3), "rule": {"condition": {"type": "BOOLEAN"}}}}),
    );
    hide(&team, "COLUMNS", 2);
    assert_no_warning(sync(&team.sandbox, "full_cdc", json!([{"id": "a", "name": "A", "city": "Bonn"}])));
    assert_eq!(team.rows(), ["a,A,,Bonn", "b,B"]);
    assert_eq!([&team.cell(2, 3), &team.read()["data"][0]["columnMetadata"][3]["hiddenByUser"]], [&Json::Null; 2]);
}

fn hide(team: &Team, dimension: &str, index: u32) {
    let range = json!({"sheetId": team.sheet, "dimension": dimension, "startIndex": index, "endIndex": index + 1});
    team.edit(json!({"updateDimensionProperties": {"range": range, "properties": {"hiddenByUser": true}, "fields": "hiddenByUser"}}));
}

#[test]
fn only_the_record_that_a_person_hid_is_ever_hidden() {
    for (row, mode, keys, hidden) in [
        (1, "mirror", "bc", ""),
        (1, "mirror", "bcd", ""),
        (3, "mirror", "abcd", "c"),
        (3, "mirror", "bc", "c"),
        (1, "replace", "cdab", "a"),
        (4, "mirror", "abcde", ""),
    ] {
        let team = Team::with_records("abc");
        if row == 4 {
            team.append("ROWS", 1);
        }
        hide(&team, "ROWS", row);
        assert_no_warning(team.sync(mode, keys));
        assert_eq!(team.flagged("hiddenByUser").concat(), hidden, "{mode} {keys} with row {row} hidden");
    }
}

#[test]
fn empty_text_in_the_header_does_not_cost_the_precondition() {
    let team = Team::with_records("ab");
    team.enter(0, 2, text(""));
    assert_no_warning(sync(&team.sandbox, "full_cdc", json!([{"id": "a", "name": "New"}])));
    assert_eq!(team.rows(), ["a,New", "b,B"]);
}

#[test]
fn a_sort_that_puts_a_record_among_the_lines_below_leaves_no_gap() {
    let team = Team::with_records("abc");
    team.append("ROWS", 2);
    team.edit(team.typing(1, "1\n5\n2\n3\n4"));
    team.filter(&["a", "c"]);
    // Only `b` and the two lines move, so the rows on either side of the end of the data keep their keys.
    let by_notes = json!([{"dimensionIndex": 2, "sortOrder": "ASCENDING"}]);
    team.race(json!({"sortRange": {"range": team.range(1..6, 0..3), "sortSpecs": by_notes}}));
    team.sync("mirror", "bc").exits(0);
    assert!(team.rows().iter().all(|row| !row.is_empty()), "{:?}", team.rows());
}

/// Two records, then `vacant` rows, and a row with `total` in column C.
fn with_total(vacant: u32, total: &str) -> Team {
    let team = Team::with_records("ab");
    team.append("ROWS", vacant + 1);
    team.enter(3 + vacant, 2, text(total));
    team
}

#[test]
fn a_total_takes_in_new_rows_whether_they_are_inserted_or_vacant() {
    for (mode, vacant) in [("full_cdc", 0), ("full_cdc", 1), ("mirror", 3), ("replace", 1)] {
        let team = with_total(vacant, "=SUM(C2:C3)/COUNTA($A$1:$A$3)+C3");
        assert_no_warning(team.sync(mode, "abcd"));
        let rows = team.rows();
        assert_eq!(rows[..4], ["a,A", "b,B", "c,C", "d,D"]);
        assert_eq!(rows.last().unwrap(), ",,=SUM(C2:C5)/COUNTA($A$1:$A$5)+C3", "{mode} with {vacant} vacant");
    }
}

#[test]
fn a_total_that_moves_just_before_the_write_is_followed() {
    let team = with_total(1, "=SUM(C2:C3)");
    team.append("ROWS", 1);
    let row = json!({"sheetId": team.sheet, "dimension": "ROWS", "startIndex": 4, "endIndex": 5});
    team.race(json!({"insertDimension": {"range": row}}));
    assert_no_warning(team.sync("mirror", "abc"));
    assert_eq!(team.rows()[2..], ["c,C", "", ",,=SUM(C2:C4)"]);
}

#[test]
fn a_total_that_cannot_be_written_is_pointed_out() {
    for (total, is_protected) in [("=SUM(C2:C3)", true), ("=SUM(C2:C3)*Rates[vat]", false)] {
        let team = with_total(0, total);
        team.edit(team.entering(3, 0, text("Total")));
        if is_protected {
            team.protect(team.range(3..4, 2..3));
        }
        assert_mentions(&team.sync("mirror", "abc").exits(0).stderr, &["formula in C5 leaves out the new rows"]);
        assert_eq!(team.rows()[2..], ["c,C".into(), format!("Total,,{total}")]);
    }
}

#[test]
fn a_filter_takes_in_new_rows_with_or_without_criteria() {
    for (vacant, hidden) in [(0, &[][..]), (0, &["a", "d"]), (1, &["d"]), (3, &[])] {
        let team = with_total(vacant, "a line");
        let specs = (!hidden.is_empty()).then(|| json!({"columnIndex": 0, "filterCriteria": {"hiddenValues": hidden}}));
        let filter = json!({"range": team.range(0..3, 0..3), "filterSpecs": Vec::from_iter(specs)});
        team.edit(json!({"setBasicFilter": {"filter": filter}}));
        assert_no_warning(team.sync("mirror", "abcd"));
        assert_eq!(team.read()["basicFilter"]["range"]["endRowIndex"], 5);
        assert_eq!(team.flagged("hiddenByFilter"), hidden);
    }
}

#[test]
fn a_formula_that_is_filled_down_during_a_write_reaches_the_new_row() {
    let team = Team::with_records("ab");
    team.race(team.typing(1, "=A2&B2\n=A3&B3"));
    team.sync("mirror", "abc").exits(0);
    assert_eq!(team.rows()[2], "c,C,=A4&B4");
}
