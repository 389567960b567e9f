//! `new_rows: top`, in a tab that people work in.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;
use crate::support::person::{sort, text};
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::{ids, records, sync, with_stream};
use crate::support::team::Team;

fn on_top() -> Sandbox {
    with_stream(json!({"new_rows": "top"}))
}

/// Each record has a remark, and the tab has our styles and named ranges.
fn annotated(keys: &str) -> Team {
    let team = Team::in_sandbox(on_top().with(json!({"style": "rich"})), records(keys));
    keys.chars().zip(1..).for_each(|(key, row)| team.enter(row, 2, text(&format!("about {key}"))));
    team
}

#[test]
fn every_mode_that_adds_rows_puts_the_last_one_highest() {
    for (mode, input, expected) in [
        ("full_cdc", "de", "edabc"),
        ("append_only", "de", "edabc"),
        ("mirror", "bcde", "edbc"),
        ("replace", "bd", "bd"),
    ] {
        let sandbox = on_top();
        sync(&sandbox, mode, records("abc"));
        sync(&sandbox, mode, records(input));
        assert_eq!(ids(&sandbox), expected, "{mode}");
    }
}

#[test]
fn a_first_fill_of_many_commits_keeps_its_order_and_a_later_record_costs_little_at_any_size() {
    let [small, large] = [300, 3000].map(|count| {
        let sandbox = on_top().with(json!({"max_request_bytes": 10_000}));
        sync(&sandbox, "full_cdc", (0..count).map(|id| json!({"id": id})).collect());
        sandbox.emulator.take_calls();
        sync(&sandbox, "full_cdc", json!([{"id": -1}]));
        let calls = sandbox.emulator.take_calls();
        assert_eq!(sandbox.rows("s")[1..], (-1..count).map(|id| id.to_string()).collect::<Vec<_>>());
        (calls.len(), calls.iter().map(|call| call.wire_bytes).sum::<u64>())
    });
    assert!(large.0 == small.0 && large.1 < small.1 * 2, "{small:?}, then {large:?}");
}

#[test]
fn ranges_take_the_new_rows_in_and_the_header_lends_them_no_format() {
    let team = annotated("abc");
    team.append("ROWS", 1);
    team.enter(4, 2, text("=COUNTA(B2:B4)"));
    team.edit(json!({"addNamedRange": {"namedRange": {"name": "theirs", "range": team.range(1..4, 1..2)}}}));
    assert_no_warning(team.sync("full_cdc", "de").exits(0));
    assert_eq!(team.rows(), ["e,E", "d,D", "a,A,about a", "b,B,about b", "c,C,about c", ",,=COUNTA(B2:B6)"]);
    let names = team.sandbox.read("")["namedRanges"].take();
    let rows = |name: &Json| json!([name["name"], name["range"]["startRowIndex"], name["range"]["endRowIndex"]]);
    let names: Json = names.as_array().unwrap().iter().map(rows).collect();
    assert_eq!(names, json!([["s.id", 1, null], ["s.name", 1, null], ["theirs", 1, 6]]));
    let is_bold = |row| team.cell(row, 0)["userEnteredFormat"]["textFormat"]["bold"] == true;
    assert_eq!([0, 1, 2, 3].map(is_bold), [true, false, false, false]);
}

#[test]
fn remarks_stay_with_their_records_under_any_filter() {
    for (has_table, hidden, is_race) in [false, true]
        .into_iter()
        .flat_map(|has_table| [(has_table, "", false), (has_table, "a", false), (has_table, "", true)])
    {
        let team = annotated("abc");
        if has_table {
            team.make_table(4, json!({}));
        }
        let specs = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": [hidden]}}]);
        let filter = json!({"setBasicFilter": {"filter": {"range": team.range(0..4, 0..3), "filterSpecs": specs}}});
        if is_race {
            team.race(filter)
        } else {
            team.edit(filter)
        }
        team.sync("mirror", "acde").exits(0);
        let case = format!("Table: {has_table}, hidden: {hidden:?}, race: {is_race}");
        let mut expected = ["e,E", "d,D", "a,A,about a", "c,C,about c"];
        // Under a Table's filter, the first record cannot be moved safely.
        expected[..3].rotate_right(usize::from(has_table));
        assert_eq!(team.rows(), expected, "{case}");
        assert!(team.sandbox.tab("s").filtered && (!has_table || team.table_size() == [5, 3]), "{case}");
    }
}

#[test]
fn a_sort_during_the_write_harms_nothing() {
    let team = annotated("abc");
    team.race(sort(&team.sandbox, "s", 0, "DESCENDING")[0].take());
    team.sync("full_cdc", "d").exits(0);
    assert_eq!(team.rows(), ["d,D", "c,C,about c", "b,B,about b", "a,A,about a"]);
}

#[test]
fn a_filled_down_formula_reaches_the_new_rows() {
    let team = Team::in_sandbox(on_top(), records("ab"));
    [1, 2].into_iter().for_each(|row| team.enter(row, 2, text(&format!("=B{}", row + 1))));
    team.sync("full_cdc", "cd").exits(0);
    assert_eq!(team.rows(), ["d,D,=B2", "c,C,=B3", "a,A,=B4", "b,B,=B5"]);
}

#[test]
fn a_first_record_with_a_comment_thread_keeps_its_row() {
    let team = annotated("ab");
    team.edit(json!({"insertComment": {"coordinate": {"sheetId": team.sheet, "rowIndex": 1}, "content": "Why?"}}));
    assert_mentions(&team.sync("full_cdc", "cd").exits(0).stderr, &["stays above the new ones", "comment thread"]);
    assert_eq!(ids(&team.sandbox), "adcb");
}

#[test]
fn a_table_formula_returns_as_a_formula_under_the_tables_filter() {
    let team = Team::in_sandbox(on_top(), records("abc"));
    team.enter(2, 2, text("=Table1[name]"));
    team.make_table(4, json!({}));
    team.sync("mirror", "ac").exits(0);
    team.filter(&["", "b"]);
    assert_mentions(&team.sync("mirror", "acb").exits(0).stderr, &["new rows go to the bottom"]);
    assert_eq!(team.cell(3, 2)["userEnteredValue"], json!({"formulaValue": "=Table1[name]"}));
}
