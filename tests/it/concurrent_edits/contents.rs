//! What the precondition sees, whatever the cells hold and however a commit writes them.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use super::before_the_next_write;
use crate::support::person::text;
use crate::support::team::{Team, sync};
use crate::support::{SPREADSHEET, Sandbox};

fn typing(team: &Team, row: u32, column: u32, typed: &str) -> Json {
    let start = json!({"sheetId": team.sheet, "rowIndex": row, "columnIndex": column});
    json!({"updateCells": {"start": start, "rows": [{"values": [text(typed)]}], "fields": "userEnteredValue"}})
}

/// The status of each write that the run makes, which must not fall back.
#[track_caller]
fn writes(team: &Team, mode: &str, records: Json) -> Vec<u16> {
    team.sandbox.emulator.take_calls();
    let run = sync(&team.sandbox, mode, records).exits(0);
    assert!(!run.stderr.contains("precondition"), "{}", run.stderr);
    team.sandbox.emulator.take_calls().iter().filter(|call| call.is_write).map(|call| call.status).collect()
}

fn named(name: &str) -> Json {
    json!([{"id": "a", "name": name}])
}

#[test]
fn an_update_is_refused_only_if_the_cell_that_it_overwrites_has_changed() {
    let long = "A".repeat(49_999);
    for (read, typed) in [
        ("", "typed"),
        ("acme", "Acme"),
        ("10k\u{2126}", "10k\u{3a9}"),
        ("10K", "10\u{212a}"),
        (&format!("{long}B"), &format!("{long}b")),
        (&format!("{long}B"), &format!("{long}C")),
    ] {
        let team = Team::with_records("a");
        team.enter(1, 1, text(read));
        assert_eq!(writes(&team, "full_cdc", named("new"))[0], 200, "{read:.9}");
        team.enter(1, 1, text(read));
        before_the_next_write(&team.sandbox, typing(&team, 1, 1, typed));
        assert_eq!(writes(&team, "full_cdc", named("newer"))[..2], [400, 200], "{read:.9}");
    }
}

#[test]
fn a_staged_replace_is_refused_if_a_cell_that_it_pastes_over_has_changed() {
    let records = |name: &str| (0..100).map(|id| json!({"id": id, "name": format!("{name:.<400}")})).collect::<Json>();
    let seeded = || Team::in_sandbox(Sandbox::default().with(json!({"max_request_bytes": 30_000})), records("old"));
    let undisturbed = writes(&seeded(), "replace", records("new"));
    assert!(undisturbed.len() > 2 && !undisturbed.contains(&400), "{undisturbed:?}");

    let team = seeded();
    let (skip, effect) = (undisturbed.len() - 1, Effect::EditFirst(json!([typing(&team, 50, 1, "typed")])));
    team.sandbox.emulator.inject(Fault { on: Calls::Write, skip: skip as _, effect });
    assert_eq!(writes(&team, "replace", records("new"))[skip], 400);
}

#[test]
fn the_duplicate_of_a_filtered_table_leaves_no_names_behind() {
    let team = Team::in_sandbox(Sandbox::rich(), json!([{"id": "a", "name": "A"}, {"id": "b", "name": "B"}]));
    team.make_table(3, json!({}));
    team.filter(&["a"]);
    let names = || {
        let mut names = team.sandbox.read("?fields=namedRanges")["namedRanges"].as_array().unwrap().clone();
        names.sort_by_key(Json::to_string);
        names
    };
    let before = names();
    assert_eq!(writes(&team, "full_cdc", named("new")), [200]);
    assert_eq!((names(), team.sandbox.emulator.orphaned_names(SPREADSHEET)), (before, vec![]));

    let duplicate = json!({"sourceSheetId": team.sheet, "newSheetId": 9, "newSheetName": "Copy"});
    team.sandbox.edit(json!([{"duplicateSheet": duplicate}, {"deleteSheet": {"sheetId": 9}}]));
    assert_eq!(team.sandbox.emulator.orphaned_names(SPREADSHEET), ["'Copy'!s.id", "'Copy'!s.name"]);
}
