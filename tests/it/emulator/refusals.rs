//! The emulator refuses and breaks what Google does, so that the tests of the connector can fail.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::person::text;
use crate::support::process::assert_mentions;
use crate::support::team::{Team, chip, person_chip};

/// Sends one request through the API, and returns the message of its refusal, if any.
fn send(team: &Team, request: Json) -> String {
    let (_, reply) = team.sandbox.call(":batchUpdate", Some(json!({"requests": [request]})));
    reply["error"]["message"].as_str().unwrap_or_default().into()
}

#[test]
fn errors_and_links_to_places_cannot_be_written_and_a_value_erases_a_chip() {
    let team = Team::with_records("a");
    let error = json!({"userEnteredValue": {"errorValue": {"type": "N_A"}}});
    assert_mentions(&send(&team, team.entering(1, 2, error)), &["errorValue"]);
    let place = chip(json!({"richLinkProperties": {"uri": "https://maps.example.com"}}));
    assert_mentions(&send(&team, team.entering(1, 2, place)), &["Only Drive files"]);
    assert_eq!(send(&team, team.entering(1, 2, person_chip("owner@example.com"))), "");
    assert_eq!(team.rows(), ["a,A,owner@example.com"]);
    team.fill(1..2, "@");
    assert_eq!(team.rows(), ["a,A,@"]);
}

#[test]
fn a_written_formula_is_parsed_by_locale_and_never_with_a_table_reference() {
    let team = Team::with_records("a");
    for (locale, formula, parses) in [
        ("en_US", "=MAX(A1,2)", true),
        ("en_US", "=MAX(A1;2)", true),
        ("de_DE", "=MAX(A1,2)", false),
        ("de_DE", r#"=MAX(A1;2,5)&"[,]""#, true),
        ("en_US", "=SUM(Table1[amount])", false),
    ] {
        team.edit(json!({"updateSpreadsheetProperties": {"properties": {"locale": locale}, "fields": "locale"}}));
        assert_eq!(send(&team, team.entering(1, 2, text(formula))), "");
        let cell = team.cell(1, 2);
        assert_eq!(cell["userEnteredValue"]["formulaValue"], formula);
        assert_eq!(cell["effectiveValue"]["errorValue"].is_null(), parses, "{formula} in {locale}");
    }
    assert_eq!(send(&team, team.typing(1, "=SUM(Table1[Q1])")), "");
    assert_eq!(team.rows(), ["a,A,=SUM(Table1[Q1])"]);
}

#[test]
fn a_typed_column_refuses_rules_and_number_formats_and_turns_text_to_false() {
    let team = Team::with_records("a");
    team.make_table(2, json!({"columnProperties": [{"columnIndex": 2, "columnType": "BOOLEAN"}]}));
    let range = team.range(1..2, 2..3);
    let dated = json!({"userEnteredFormat": {"numberFormat": {"type": "DATE"}}});
    for request in [
        json!({"setDataValidation": {"range": range}}),
        json!({"repeatCell": {"range": range, "cell": dated, "fields": "userEnteredFormat"}}),
    ] {
        assert_mentions(&send(&team, request), &["typed columns"]);
    }
    team.fill(1..2, "maybe");
    assert_eq!(team.rows(), ["a,A,FALSE"]);
}

#[test]
fn a_column_inserted_at_a_tables_end_joins_it_with_its_neighbours_checkboxes() {
    let team = Team::with_records("a");
    team.edit(
        json!({"setDataValidation": {"range": team.range(1..2, 2..3), "rule": {"condition": {"type": "BOOLEAN"}}}}),
    );
    team.make_table(2, json!({}));
    for (dimension, index) in [("COLUMNS", 3), ("ROWS", 2)] {
        let range = json!({"sheetId": team.sheet, "dimension": dimension, "startIndex": index, "endIndex": index + 1});
        assert_eq!(send(&team, json!({"insertDimension": {"range": range, "inheritFromBefore": true}})), "");
    }
    assert_eq!(
        (team.table_size(), team.sandbox.rows("s").join(" ")),
        ([2, 4], "id,name,Notes,Column 1 a,A,,FALSE".into())
    );
}

#[test]
fn pasted_text_skips_a_filtered_out_row() {
    let team = Team::with_records("ab");
    team.filter(&["a"]);
    assert_eq!(send(&team, team.typing(1, "for a")), "");
    assert_eq!(team.rows(), ["a,A", "b,B,for a"]);
}
