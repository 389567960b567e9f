//! A Table grows with the data, and keeps its formulas, its types and its filter.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;
use crate::support::person::text;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::records;
use crate::support::team::{Team, person_chip, sync};

const SHOUT: &str = r#"=UPPER(Table1[name])&"!""#;

fn with_formula(keys: &str, blank_rows: u32) -> Team {
    let team = Team::with_records(keys);
    let end = keys.len() as u32 + 1;
    if blank_rows > 0 {
        team.append("ROWS", blank_rows);
    }
    team.fill(1..end, SHOUT);
    team.make_table(end + blank_rows, json!({}));
    team
}

fn shouting(keys: &str) -> Vec<String> {
    keys.chars().map(|key| format!("{key},{},{SHOUT}", key.to_uppercase())).collect()
}

#[test]
fn it_takes_in_new_rows_and_columns_with_its_formula_in_every_mode() {
    for mode in ["full_cdc", "mirror", "replace"] {
        let team = with_formula("a", 0);
        let mut input = records("abc");
        input[2]["city"] = "Bonn".into();
        assert_no_warning(sync(&team.sandbox, mode, input));
        assert_eq!(team.rows(), [&shouting("ab")[..], &[format!("c,C,{SHOUT},Bonn")]].concat(), "{mode}");
        assert_eq!((team.table_size(), &team.sandbox.rows("s")[0][..]), ([4, 4], "id,name,Notes,city"));
    }
}

#[test]
fn it_grows_without_a_key() {
    let sandbox = Sandbox::default();
    let append = |sandbox: &Sandbox, keys| {
        sandbox.run(&["sync", "--stream", "s", "--mode", "append_only"], records(keys).to_string())
    };
    assert_no_warning(append(&sandbox, "ab"));
    let team = Team { sheet: sandbox.tab("s").id, sandbox };
    team.append("COLUMNS", 1);
    team.append("ROWS", 1);
    team.make_table(
        4,
        json!({"columnProperties": [{"columnIndex": 2, "columnName": "Done", "columnType": "BOOLEAN"}]}),
    );
    assert_no_warning(append(&team.sandbox, "cd"));
    assert_eq!((team.table_size(), team.rows().join(" ")), ([5, 3], "a,A,FALSE b,B,FALSE c,C,FALSE d,D,FALSE".into()));
}

#[test]
fn a_staged_replace_grows_it() {
    let numbered = |count: u32| (0..count).map(|id| json!({"id": id, "name": "n"})).collect::<Json>();
    let team = Team::in_sandbox(Sandbox::default().with(json!({"max_request_bytes": 20_000})), numbered(2));
    team.fill(1..3, SHOUT);
    team.make_table(3, json!({}));
    assert_no_warning(sync(&team.sandbox, "replace", numbered(600)));
    assert_eq!((team.table_size(), team.rows()), ([601, 3], (0..600).map(|id| format!("{id},n,{SHOUT}")).collect()));
}

#[test]
fn its_filter_stays_and_hides_no_new_row_from_the_formula() {
    for (mode, blank_rows) in [("mirror", 0), ("mirror", 1), ("replace", 0), ("replace", 1)] {
        let team = with_formula("abcdefghijklm", blank_rows);
        // The only row to copy the formula from is far from the end.
        let hidden = ["", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n"];
        team.filter(&hidden);
        assert_no_warning(team.sync(mode, "abcdefghijklmno"));
        assert_eq!((team.table_size(), team.rows()), ([16, 3], shouting("abcdefghijklmno")));
        assert_eq!(team.flagged("hiddenByFilter"), hidden[1..]);
    }
}

#[test]
fn a_formula_that_cannot_be_copied_is_pointed_out_and_not_written_broken() {
    let team = with_formula("ab", 0);
    team.filter(&["a", "b"]);
    assert_mentions(&team.sync("mirror", "abc").exits(0).stderr, &["formula of column C"]);
    assert_eq!(team.rows()[2], "c,C");
}

#[test]
fn under_its_filter_replace_leaves_a_chip_beside_its_record() {
    let team = Team::with_records("abc");
    team.enter(3, 2, person_chip("owner@example.com"));
    team.make_table(4, json!({}));
    team.filter(&["b"]);
    assert_mentions(&team.sync("replace", "dcb").exits(0).stderr, &["keep their rows", "Table's filter"]);
    assert_eq!(team.rows(), ["b,B", "c,C,owner@example.com", "d,D"]);
    assert_eq!(team.flagged("hiddenByFilter"), ["b"]);
}

#[test]
fn new_rows_go_above_its_footer_even_a_blank_one() {
    for total in ["=SUM(Table1[name])", ""] {
        let team = Team::with_records("ab");
        team.append("ROWS", 1);
        team.enter(3, 1, if total.is_empty() { json!({}) } else { text(total) });
        team.make_table(4, json!({"rowsProperties": {"footerColorStyle": {"themeColor": "ACCENT1"}}}));
        assert_no_warning(team.sync("mirror", "abcd"));
        assert_eq!((team.table_size(), team.rows()[..4].join(" ")), ([6, 3], "a,A b,B c,C d,D".into()));
        assert_eq!(team.cell(5, 1)["formattedValue"].as_str().unwrap_or_default(), total);
    }
}

#[test]
fn a_typed_column_keeps_its_own_format() {
    let mut team = Team::in_sandbox(Sandbox::default(), json!([{"id": "a", "name": null}, {"id": "b", "name": null}]));
    team.make_table(3, json!({"columnProperties": [{"columnIndex": 1, "columnType": "DATE"}]}));
    team.sandbox.config["streams"] = json!({"s": {"types": {"name": "date"}}});
    let dated = |keys: &str| keys.chars().map(|key| json!({"id": key.to_string(), "name": "2020-01-01"})).collect();
    for (mode, keys) in [("mirror", "abc"), ("mirror", "bd"), ("replace", "edb")] {
        assert_no_warning(sync(&team.sandbox, mode, dated(keys)));
        assert_eq!(team.cell(1, 1)["userEnteredValue"]["numberValue"], 43831);
        assert!((1..4).all(|row| team.cell(row, 1)["userEnteredFormat"]["numberFormat"].is_null()));
    }
}

#[test]
fn a_checkbox_column_of_ours_takes_blanks_and_refuses_text() {
    let flags = |flags: Json| json!([{"id": "a", "paid": flags[0]}, {"id": "b", "paid": flags[1]}]);
    let team = Team::in_sandbox(Sandbox::default(), flags(json!([true, null])));
    team.append("ROWS", 1);
    team.make_table(4, json!({"columnProperties": [{"columnIndex": 1, "columnType": "BOOLEAN"}]}));
    let check = ["sync", "--stream", "s", "--key", "id", "--mode", "mirror", "--check"];
    team.sandbox.run(&check, flags(json!([true, null])).to_string()).exits(0);
    assert_no_warning(sync(&team.sandbox, "full_cdc", json!([{"id": "c", "paid": true}])));
    let refused = sync(&team.sandbox, "full_cdc", flags(json!([true, "partly"]))).exits(1);
    assert_mentions(&refused.stderr, &["column B", "Table1", "\"paid\"", "another type"]);
    assert_eq!(team.rows(), ["a,TRUE", "b,FALSE", "c,TRUE"]);
}

#[test]
fn it_takes_in_records_that_were_left_below_it_unless_that_would_lose_text() {
    for (note, size) in [(json!({}), [5, 3]), (text("ask"), [2, 3])] {
        let team = Team::with_records("abc");
        team.enter(3, 2, note.clone());
        team.make_table(2, json!({"columnProperties": [{"columnIndex": 2, "columnType": "BOOLEAN"}]}));
        let stderr = team.sync("mirror", "abcd").exits(0).stderr;
        assert_eq!((team.table_size(), stderr.contains("Adjust its range")), (size, size == [2, 3]));
        assert_eq!(team.rows()[2] == "c,C,ask", note != json!({}));
    }
}

#[test]
fn a_table_that_cannot_grow_does_not_stop_the_records() {
    let team = with_formula("ab", 0);
    team.append("COLUMNS", 2);
    team.enter(0, 4, text("Other"));
    team.edit(json!({"addTable": {"table": {"range": team.range(0..3, 4..5)}}}));
    let run = sync(&team.sandbox, "full_cdc", json!([{"id": "a", "name": "A", "city": "Bonn"}])).exits(0);
    assert_mentions(&run.stderr, &["its Table does not take in", "overlap another table"]);
    assert_eq!(team.cell(1, 5)["formattedValue"], "Bonn");
}

#[test]
fn it_does_not_grow_over_a_formula_in_the_header_row() {
    let team = with_formula("a", 0);
    team.append("COLUMNS", 1);
    team.enter(0, 3, text("=ARRAYFORMULA(B:B)"));
    let run = sync(&team.sandbox, "full_cdc", json!([{"id": "b", "city": "Bonn"}])).exits(0);
    assert_mentions(&run.stderr, &["cannot take in the new columns", "D1"]);
    assert_eq!(team.table_size(), [3, 3]);
}

#[test]
fn a_row_inserted_just_before_the_write_stays_in_it() {
    let team = with_formula("ab", 0);
    let row = json!({"sheetId": team.sheet, "dimension": "ROWS", "startIndex": 2, "endIndex": 3});
    team.race(json!({"insertDimension": {"range": row}}));
    assert_no_warning(team.sync("mirror", "abcd"));
    assert_eq!((team.table_size(), team.rows()), ([5, 3], shouting("abcd")));
}

/// The record `b` has left a Table, and its `formula` is in `Removed`.
fn after_a_formula_left(formula: &str) -> Team {
    let team = Team::with_records("abc");
    team.enter(2, 2, text(formula));
    team.make_table(4, json!({}));
    assert_no_warning(team.sync("mirror", "ac"));
    team
}

#[track_caller]
fn assert_parsed(team: &Team, row: usize, formula: &str) {
    let cell = team.cell(row, 2);
    assert_eq!(cell["userEnteredValue"], json!({"formulaValue": formula}));
    assert_eq!(cell["effectiveValue"]["errorValue"], Json::Null);
}

#[test]
fn its_formula_returns_from_removed_as_a_formula() {
    for (mode, hidden) in [("mirror", &[][..]), ("replace", &[]), ("mirror", &["", "a", "b"])] {
        let team = after_a_formula_left("=Table1[name]&B3&\"a,\t\"\"b\"\"\"\n&B1");
        team.filter(hidden);
        assert_no_warning(team.sync(mode, "acb"));
        assert_parsed(&team, 3, "=Table1[name]&B4&\"a,\t\"\"b\"\"\"\n&B1");
        assert_eq!((team.table_size(), team.rows().len()), ([4, 3], 3));
        assert_eq!(team.sandbox.titles(), ["Sheet1", "s", "Removed"]);
    }
}

#[test]
fn a_formula_returns_to_its_own_row_under_a_basic_filter_however_new() {
    for is_racing in [false, true] {
        let mut team = Team::with_records("ab");
        team.sandbox.config["compaction"] = json!("swap");
        team.enter(2, 2, text("=Rates[vat]"));
        team.sync("mirror", "a").exits(0);
        team.enter(2, 1, text("a line"));
        // The filter hides only the inserted row, which the precondition does not compare.
        let specs = json!([{"columnIndex": 1, "filterCriteria": {"hiddenValues": ["", "B"]}}]);
        let filter = json!({"setBasicFilter": {"filter": {"range": {"sheetId": team.sheet}, "filterSpecs": specs}}});
        if is_racing {
            team.race(filter)
        } else {
            team.edit(filter)
        }
        assert_no_warning(team.sync("mirror", "ab"));
        assert_eq!(team.rows(), ["a,A", "b,B,=Rates[vat]", ",a line"]);
        assert_parsed(&team, 2, "=Rates[vat]");
    }
}

#[test]
fn a_formula_returns_as_text_to_a_row_that_its_filter_hides() {
    let team = after_a_formula_left(SHOUT);
    team.filter(&["a", "b"]);
    assert_mentions(&team.sync("replace", "bc").exits(0).stderr, &["formula in C2", "as text"]);
    assert_eq!(team.cell(1, 2)["userEnteredValue"], json!({"stringValue": SHOUT}));
    assert_eq!(team.rows()[1], "c,C");
}

#[test]
fn under_its_filter_replace_moves_no_record_away_from_its_formula() {
    let team = with_formula("ab", 0);
    team.filter(&["a", "b"]);
    assert_mentions(&team.sync("replace", "cab").exits(0).stderr, &["keep their rows", "Table's filter"]);
    assert_eq!(team.rows()[..2], shouting("ab"));
}
