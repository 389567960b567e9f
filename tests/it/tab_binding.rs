//! A stream keeps to its tab, its header and its columns, and says so where people may expect otherwise.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault, Value};

use crate::support::engine::{ids, puts, seeded, write};
use crate::support::person::text;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::records;
use crate::support::team::{Team, sync};
use crate::support::{SPREADSHEET, Sandbox};

fn words(keys: &[&str], name: &str) -> Json {
    keys.iter().map(|key| json!({"id": key, "name": name})).collect()
}

#[test]
fn a_record_whose_key_spells_the_field_is_not_the_header() {
    for (keys, labels) in [(["cat", "id", "zoo"], &["Term"][..]), (["ID", "cat", "zoo"], &["Term", "Meaning"])] {
        let team = Team::in_sandbox(Sandbox::default(), words(&keys, "old"));
        (0..).zip(labels).for_each(|(column, label)| team.enter(0, column, text(label)));
        std::fs::remove_dir_all(team.sandbox.folder().join("cache")).unwrap();
        assert_no_warning(sync(&team.sandbox, "mirror", words(&keys[..2], "new")));
        assert_eq!(team.rows(), [0, 1].map(|index| format!("{},new", keys[index])));
        assert_eq!(team.cell(0, 0)["formattedValue"], "Term");
    }
}

#[test]
fn nor_does_it_stand_in_for_a_deleted_header() {
    let team = Team::in_sandbox(Sandbox::default(), words(&["cat", "id"], "old"));
    team.edit(json!({"deleteDimension": {"range": {"sheetId": team.sheet, "dimension": "ROWS", "startIndex": 0, "endIndex": 1}}}));
    sync(&team.sandbox, "full_cdc", words(&["id"], "new")).exits(0);
    assert_eq!(team.sandbox.rows("s"), ["id,name", "cat,old", "id,new"]);
}

#[test]
fn a_header_that_is_cut_and_pasted_under_a_title_is_followed() {
    let team = Team::with_records("a");
    team.append("ROWS", 2);
    team.edit(
        json!({"cutPaste": {"source": team.range(0..2, 0..3), "destination": {"sheetId": team.sheet, "rowIndex": 1}}}),
    );
    team.enter(0, 0, text("Report"));
    assert_no_warning(team.sync("mirror", "ab"));
    assert_eq!(team.sandbox.rows("s"), ["Report", "id,name,Notes", "a,A", "b,B"]);
}

#[test]
fn a_tab_whose_state_google_does_not_show_is_not_adopted_again() {
    let team = Team::with_records("a");
    team.enter(0, 1, text("Customer"));
    team.edit(json!({"deleteDeveloperMetadata": {"dataFilter": {"developerMetadataLookup": {"metadataKey": "sheetsync.tab"}}}}));
    assert_mentions(&team.sync("full_cdc", "ab").exits(1).stderr, &["tab \"s\"", "bookkeeping", "teardown"]);
    assert_eq!(team.sandbox.rows("s"), ["id,Customer,Notes", "a,A"]);
}

#[test]
fn a_renamed_tab_whose_state_the_first_reply_lacks_gets_no_twin() {
    let team = Team::in_sandbox(Sandbox::rich(), records("a"));
    let entries = team.read()["developerMetadata"].take();
    let mut state =
        entries.as_array().unwrap().iter().find(|entry| entry["metadataKey"] == "sheetsync.tab").unwrap().clone();
    state["location"] = json!({"sheetId": team.sheet});
    team.edit(json!({"updateSheetProperties": {"properties": {"sheetId": team.sheet, "title": "Clients"}, "fields": "title"}}));
    team.edit(json!({"deleteDeveloperMetadata": {"dataFilter": {"developerMetadataLookup": {"metadataKey": "sheetsync.tab"}}}}));
    let effect = Effect::EditFirst(json!([{"createDeveloperMetadata": {"developerMetadata": state}}]));
    team.sandbox.emulator.inject(Fault { on: Calls::Read, skip: 1, effect });
    assert_no_warning(team.sync("full_cdc", "b"));
    assert_eq!(team.sandbox.rows("Clients")[1..], ["a,A", "b,B"]);
    assert!(!team.sandbox.titles().contains(&"s".into()));
}

#[test]
fn a_field_that_is_renamed_or_changes_case_is_pointed_out_once() {
    let all = |field: &str, count: u32| (0..count).map(|id| json!({"id": id, field: 1})).collect::<Json>();
    for (mode, field, count) in [
        ("replace", "net_revenue", 3),
        ("mirror", "net_revenue", 3),
        ("mirror", "net_revenue", 400),
        ("full_cdc", "Revenue", 1),
    ] {
        let sandbox = Sandbox::default().with(json!({"max_request_bytes": 20_000}));
        assert_no_warning(sync(&sandbox, mode, all("revenue", count.max(3))));
        let stderr = sync(&sandbox, mode, all(field, count)).exits(0).stderr;
        assert_mentions(&stderr, &["column B is being emptied", "\"revenue\"", &format!("{field:?} (column C)")]);
        assert_eq!(stderr.matches("warning").count(), 1, "{stderr}");
        assert_no_warning(sync(&sandbox, mode, all(field, count)));
    }
}

#[test]
fn a_rename_is_pointed_out_though_each_commit_clears_few_cells() {
    let sparse =
        |field: &str| (0..600).map(|id| json!({"id": id, field: (id % 20 == 0).then_some(id)})).collect::<Json>();
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 20_000}));
    assert_no_warning(sync(&sandbox, "mirror", sparse("discount")));
    let stderr = sync(&sandbox, "mirror", sparse("rebate")).exits(0).stderr;
    assert_eq!(stderr.matches("column B is being emptied").count(), 1, "{stderr}");
}

#[test]
fn a_rename_is_pointed_out_by_a_dry_run_and_after_a_lost_reply() {
    let sandbox = Sandbox::default();
    sync(&sandbox, "mirror", json!([{"id": "a", "revenue": 1}])).exits(0);
    let renamed = json!([{"id": "a", "net": 1}]);
    let dry =
        sandbox.run(&["sync", "--stream", "s", "--key", "id", "--mode", "mirror", "--dry-run"], renamed.to_string());
    assert_mentions(&dry.exits(0).stderr, &["dry run: tab \"s\": column B is being emptied"]);
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::ApplyThenHangUp });
    assert_mentions(&sync(&sandbox, "mirror", renamed).exits(0).stderr, &["column B is being emptied"]);
}

#[test]
fn one_record_that_trades_an_optional_field_for_another_is_no_rename() {
    let sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a", "phone": 1}, {"id": "b", "phone": 2}])).exits(0);
    assert_no_warning(sync(&sandbox, "full_cdc", json!([{"id": "a", "email": "a@example.com"}])));
}

#[test]
fn a_urls_gid_is_mentioned_only_if_it_names_a_tab_that_someone_else_uses() {
    let url = |gid: i32| json!({"spreadsheet_id": format!("https://docs.google.com/spreadsheets/d/{SPREADSHEET}/edit?gid={gid}#gid={gid}")});
    let add = |title: &str| json!([{"addSheet": {"properties": {"sheetId": 5, "title": title}}}]);
    let type_in =
        json!([{"updateCells": {"start": {"sheetId": 0}, "rows": [{"values": [text("id")]}], "fields": "*"}}]);
    for (gid, edits, named) in [
        (5, add("Clients"), Some("Clients")),
        (5, add("S"), None),
        (0, add("Clients"), None),
        (0, type_in, Some("Sheet1")),
    ] {
        let sandbox = Sandbox::default().with(url(gid));
        sandbox.edit(edits);
        let run = sync(&sandbox, "full_cdc", records("a"));
        match named {
            Some(title) => {
                assert_mentions(&run.exits(0).stderr, &[&format!("gid names the tab {title:?}"), "streams.s.tab"])
            }
            None => assert_no_warning(run),
        }
    }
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
fn a_header_that_a_record_was_pasted_over_comes_back() {
    let sandbox = seeded(json!({}), 2);
    let row = |at: u32| json!({"sheetId": 1, "startRowIndex": at, "endRowIndex": at + 1});
    sandbox.edit(json!([{"copyPaste": {"source": row(2), "destination": row(0)}}]));
    assert_mentions(&write(&sandbox, puts(2..3, 2)).stderr, &["header", "duplicate"]);
    assert_eq!(ids(&sandbox), [2, 1, 2]);
}
