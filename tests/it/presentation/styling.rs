//! Styling works in any locale, and a piece that is refused takes no other with it.

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::Sandbox;
use crate::support::process::assert_mentions;
use crate::support::stream::records;
use crate::support::team::Team;

fn catalog(names: impl Iterator<Item = String>) -> String {
    let streams: Vec<_> = names.map(|name| json!({"stream": {"name": name, "primary_key": [["id"]]}})).collect();
    json!({"streams": streams}).to_string()
}

#[test]
fn the_links_parse_with_either_decimal_mark() {
    for locale in ["en_US", "de_DE"] {
        let sandbox = Sandbox::rich();
        sandbox.edit(json!([{"updateSpreadsheetProperties": {"properties": {"locale": locale}, "fields": "locale"}}]));
        sandbox.run(&["setup", "--catalog", &catalog(["customers".into()].into_iter())], "").exits(0);
        assert_mentions(&sandbox.rows("customers")[0], &["HYPERLINK"]);
    }
}

#[test]
fn a_deleted_tab_comes_back_with_all_but_its_names() {
    let mut team = Team::in_sandbox(Sandbox::rich(), records("a"));
    team.edit(json!({"deleteSheet": {"sheetId": team.sheet}}));
    assert_mentions(&team.sync("full_cdc", "b").exits(0).stderr, &["tab \"s\": new columns have no named ranges"]);
    team.sheet = team.sandbox.tab("s").id;
    let sheet = team.read();
    assert_eq!(sheet["properties"]["gridProperties"]["frozenRowCount"], 1);
    assert_eq!(sheet["protectedRanges"].as_array().unwrap().len(), 2);
    assert_eq!(sheet["data"][0]["columnMetadata"][0]["pixelSize"], 190);
    assert_eq!(team.cell(0, 0)["userEnteredFormat"]["textFormat"]["bold"], true);
}

#[test]
fn seventy_deleted_tabs_come_back_in_few_calls() {
    let (sandbox, catalog) = (Sandbox::rich(), catalog((0..70).map(|number| format!("tab_{number}"))));
    sandbox.run(&["setup", "--catalog", &catalog], "").exits(0);
    let ours = sandbox.tabs().into_iter().filter(|tab| tab.title.starts_with("tab_"));
    sandbox.edit(ours.map(|tab| json!({"deleteSheet": {"sheetId": tab.id}})).collect());
    sandbox.emulator.take_calls();
    let run = sandbox.run(&["setup", "--catalog", &catalog], "").exits(0);
    assert_mentions(&run.stderr, &["tab \"tab_69\": new columns have no named ranges"]);
    assert_eq!(sandbox.emulator.take_calls().iter().filter(|call| call.is_write).count(), 12);
    assert_eq!(sandbox.tab("tab_69").frozen_rows, 1);
}
