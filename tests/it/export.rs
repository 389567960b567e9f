//! `sheetsync export`.

use std::collections::BTreeSet;
use std::fs;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::person::{enter, move_column, rename, sort};
use crate::support::process::assert_mentions;
use crate::support::stream::{annotated, calls, configure, records, sync, with_stream};
use crate::support::{Finished, Sandbox, table};

fn export(sandbox: &Sandbox, flags: &[&str]) -> Finished {
    sandbox.run(&[&["export", "--stream", "s"], flags].concat(), "")
}

#[test]
fn fields_keep_their_names_and_types_whatever_people_rename_or_move() {
    let sandbox = with_stream(json!({"timezone": "Europe/Berlin", "types": {"at": "time", "day": "date"}}));
    let record = r#"{"id":"007","at":"2026-03-14T09:30:00Z","day":"2026-03-14","big":12345678901234567890,"owed":-5.5,"paid":false,"none":null}"#;
    sandbox.run(&["sync", "--mode", "full_cdc", "--key", "id"], record).exits(0);
    let date =
        json!({"userEnteredValue": {"numberValue": 46095}, "userEnteredFormat": {"numberFormat": {"type": "DATE"}}});
    for (column, (label, cell)) in
        (7..).zip([("Due", date), ("Due", json!(46095)), ("", json!("x")), ("Empty", Json::Null)])
    {
        enter(&sandbox, "s", 0, column, json!(label));
        enter(&sandbox, "s", 1, column, cell);
    }
    enter(&sandbox, "s", 0, 0, json!("Invoice"));
    sandbox.edit(move_column(&sandbox, "s", 7, 0));
    rename(&sandbox, "s", "Queue");
    calls(&sandbox);
    let cells = r#""_sheet":{"Due":"2026-03-14","Due (2)":46095,"column 10":"x"}"#;
    assert_eq!(export(&sandbox, &[]).exits(0).stdout, format!("{},{cells}}}\n", record.trim_end_matches('}')));
    assert_eq!(calls(&sandbox).1, 0);
}

#[test]
fn titles_totals_and_footnotes_are_no_records() {
    let sandbox = annotated("ab");
    for (row, column, text) in
        [(3, 0, "Open in all"), (3, 1, "=COUNTA(B2:B3)"), (5, 0, "Ask finance first"), (6, 2, "stray")]
    {
        enter(&sandbox, "s", row, column, json!(text));
    }
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": 0, "endIndex": 1});
    sandbox.edit(json!([{"insertDimension": {"range": range}}]));
    enter(&sandbox, "s", 0, 0, json!("Collections"));
    assert_eq!(export(&sandbox, &["--format", "csv"]).exits(0).stdout, "id,name,Notes\na,A,about a\nb,B,about b\n");
}

#[test]
fn csv_keeps_text_from_becoming_a_formula() {
    let sandbox = Sandbox::default();
    let names = [json!("=1+1"), json!(" @x"), json!("-a,\"b\""), json!("a;=1"), json!("two\nlines"), json!(-5)];
    sync(&sandbox, "full_cdc", names.iter().enumerate().map(|(id, name)| json!({"id": id, "name": name})).collect());
    enter(&sandbox, "s", 0, 2, json!("name"));
    enter(&sandbox, "s", 0, 3, json!("+more"));
    let csv = "id,name,_sheet.name,'+more\n0,'=1+1,,\n1,' @x,,\n2,\"'-a,\"\"b\"\"\",,\n3,\"a;=1\",,\n4,\"two\nlines\",,\n5,-5,,\n";
    assert_eq!(export(&sandbox, &["--format", "csv"]).exits(0).stdout, csv);
}

#[test]
fn changes_are_only_what_people_changed() {
    let sandbox = annotated("abcd");
    let changes = || {
        let rows = export(&sandbox, &["--changes", "seen.json"]).exits(0).messages();
        rows.iter().map(|row| format!("{}{}", row["id"].as_str().unwrap(), row["_sheet"])).collect::<Vec<_>>()
    };
    assert_eq!(changes().len(), 4);
    assert!(!fs::read_to_string(sandbox.folder().join("seen.json")).unwrap().contains("about"));

    enter(&sandbox, "s", 3, 2, json!("called"));
    enter(&sandbox, "s", 4, 2, Json::Null);
    sync(&sandbox, "mirror", json!([{"id": "a", "name": "New"}, {"id": "c"}, {"id": "d"}, {"id": "e"}]));
    sandbox.edit(move_column(&sandbox, "s", 2, 0));
    assert_eq!(changes(), [r#"c{"Notes":"called"}"#, "d{}"]);
    sync(&sandbox, "full_cdc", records("b"));
    assert_eq!(changes(), [""; 0], "b has come back with the same cells");
}

#[test]
fn the_file_of_changes_is_kept_when_an_export_fails_or_it_is_not_ours() {
    let sandbox = annotated("a");
    let path = sandbox.file("notes.txt", "mine");
    assert_mentions(&export(&sandbox, &["--changes", "notes.txt"]).exits(2).stderr, &["--changes notes.txt"]);
    assert_eq!(fs::read_to_string(path).unwrap(), "mine");
    assert_eq!(export(&sandbox, &["--changes", "missing/seen.json"]).exits(2).stdout, "");

    sandbox.emulator.inject(Fault { on: Calls::Read, skip: 2, effect: Effect::Refuse(403) });
    export(&sandbox, &["--changes", "seen.json"]).exits(1);
    assert_eq!(export(&sandbox, &["--changes", "seen.json"]).exits(0).messages().len(), 1);

    sandbox.run(&["sync", "--stream", "t", "--mode", "append_only"], "{\"n\":1}").exits(0);
    let other = sandbox.run(&["export", "--stream", "t", "--changes", "seen.json"], "").exits(2);
    assert_mentions(&other.stderr, &["follows the tab \"s\""]);
}

#[test]
fn an_unknown_stream_lists_the_known_ones() {
    let refused = annotated("a").run(&["export", "--stream", "invoices"], "").exits(2);
    assert_mentions(&refused.stderr, &["no stream \"invoices\"", "Its streams are \"s\"."]);
}

#[test]
fn a_sort_or_a_moved_column_between_any_two_reads_loses_and_repeats_no_row() {
    for mode in ["full_cdc", "append_only"] {
        let sandbox = Sandbox::default();
        // Empty columns count toward a page, so these few rows take three.
        sandbox.edit(table::typing("[s]\n  | A | B\n1 | \"id\" | \"name\""));
        sync(&sandbox, mode, (0..300).map(|id| json!({"id": id, "name": format!("n{id}")})).collect());
        sandbox.edit(json!([{"appendDimension": {"sheetId": 1, "dimension": "COLUMNS", "length": 2000}}]));
        calls(&sandbox);
        let quiet = export(&sandbox, &[]).exits(0).stdout;
        assert_eq!(
            quiet,
            (0..300).map(|id| format!("{{\"id\":{id},\"name\":\"n{id}\",\"_sheet\":{{}}}}\n")).collect::<String>()
        );
        let reads = calls(&sandbox).0;
        assert!(reads >= 6, "{reads} reads");

        for skip in 1..reads as u32 {
            let edits = [
                (sort(&sandbox, "s", 0, "DESCENDING"), sort(&sandbox, "s", 0, "ASCENDING")),
                (move_column(&sandbox, "s", 5, 0), move_column(&sandbox, "s", 0, 6)),
            ];
            for (edit, undo) in edits {
                sandbox.emulator.inject(Fault { on: Calls::Read, skip, effect: Effect::EditFirst(edit.clone()) });
                let raced = export(&sandbox, &[]).exits(0).stdout;
                assert_eq!(raced.lines().count(), 300, "{mode}, {edit} before read {skip}");
                assert_eq!(raced.lines().collect::<BTreeSet<_>>(), quiet.lines().collect());
                sandbox.edit(undo);
            }
        }
    }
}

#[test]
fn what_is_newly_excluded_is_not_exported_even_before_the_next_sync() {
    let mut sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a", "phone": "hush", "address": {"street": "hush", "city": "Bonn"}}]));
    configure(&mut sandbox, json!({"exclude": ["phone", "address.street"]}));
    let printed: Json = serde_json::from_str(&export(&sandbox, &[]).exits(0).stdout).unwrap();
    assert_eq!(printed, json!({"id": "a", "address": r#"{"city":"Bonn"}"#, "_sheet": {}}));
}

fn changed_cells(sandbox: &Sandbox) -> Vec<Json> {
    let records = export(sandbox, &["--changes", "seen.json"]).exits(0).messages();
    records.into_iter().map(|record| json!([record["id"], record["_sheet"]])).collect()
}

#[test]
fn under_changes_a_column_keeps_its_first_name() {
    let sandbox = annotated("ab");
    let first = changed_cells(&sandbox)[0][1].as_object().unwrap().keys().next().unwrap().clone();
    for header in ["Renamed", "Again"] {
        enter(&sandbox, "s", 0, 2, json!(header));
        enter(&sandbox, "s", 2, 2, json!(header));
        assert_eq!(changed_cells(&sandbox), [json!(["b", {&first: header}])]);
    }
    enter(&sandbox, "s", 1, 2, json!("last word"));
    enter(&sandbox, "s", 0, 2, json!("A header that no export sees"));
    sync(&sandbox, "mirror", records("b"));
    enter(&sandbox, "s", 0, 2, json!("Last"));
    enter(&sandbox, "s", 0, 3, json!("Empty"));
    assert_eq!(changed_cells(&sandbox), [json!(["a", {&first: "last word"}])]);
    assert_eq!(changed_cells(&sandbox).len(), 0);
    enter(&sandbox, "s", 0, 3, json!("Filled"));
    enter(&sandbox, "s", 1, 3, json!("x"));
    assert_eq!(changed_cells(&sandbox), [json!(["b", {&first: "Again", "Empty": "x"}])]);
}

#[test]
fn a_deleted_column_does_not_pass_for_cleared_cells() {
    let sandbox = annotated("ab");
    changed_cells(&sandbox);
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    let refused = export(&sandbox, &["--changes", "seen.json"]).exits(1);
    assert_eq!((refused.stdout.as_str(), refused.stderr.contains("is gone")), ("", true));
}
