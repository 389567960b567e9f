//! What commit 106101a stored, which includes journals that no later build writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use pretty_assertions::assert_eq;
use regex_lite::Regex;
use serde_json::{Value as Json, json};
use sheetsync::emulator::Tab;

use super::{put_row_map, scanned_just_now};
use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox};

const CLEAN: &str = "clean/spreadsheet";
const ROW_MAP: &str = "04426774ba335589-aeff90bbe9b54d3d.rows";
/// The `max_cells` that the full spreadsheets were written under, with the one cell that their baseline needs.
const FULL: u64 = 26_037;
/// The names of `cus_1` to `cus_8` at version 1, which every spreadsheet started with.
const NAMES: [&str; 8] = ["Acme", "Birch", "Cobalt", "Dune", "Elm", "Fjord", "Grove", "Heath"];

fn fixture(name: &str) -> PathBuf {
    super::fixture("106101a").join(name)
}

fn load(name: &str) -> Sandbox {
    super::load(&fs::read_to_string(fixture(&format!("{name}.yaml"))).unwrap())
}

fn load_full(name: &str) -> Sandbox {
    load(name).with(json!({"max_cells": FULL}))
}

fn customer(number: usize, name: &str, version: u32) -> String {
    format!("{}\n", json!({"id": format!("cus_{number}"), "name": name, "version": version}))
}

fn sync_customers(sandbox: &Sandbox, mode: &str, input: &str) -> Finished {
    sandbox.run(&["sync", "--stream", "customers", "--mode", mode, "--key", "id", "--newer-than", "version"], input)
}

fn update_cus_4(sandbox: &Sandbox) -> Finished {
    sync_customers(sandbox, "full_cdc", &customer(4, "Dune Ltd", 2))
}

fn hidden_titles(sandbox: &Sandbox) -> Vec<String> {
    sandbox.tabs().into_iter().filter(|tab| tab.hidden).map(|tab| tab.title).collect()
}

fn text_of(tab: &Tab) -> String {
    tab.rows.iter().flatten().flat_map(|cell| [&cell.shown, "\n"]).collect()
}

/// Everything that people can read outside `customers`.
fn visible_text(sandbox: &Sandbox) -> String {
    sandbox.tabs().iter().filter(|tab| !tab.hidden && tab.title != "customers").map(text_of).collect()
}

fn has_notice(sandbox: &Sandbox) -> bool {
    sandbox.titles().iter().any(|title| title.starts_with("Sync stopped"))
}

#[test]
fn versions_deletes_and_the_removed_tab_carry_over() {
    let sandbox = load(CLEAN).with(json!({"style": "rich"}));
    let titles = sandbox.titles();
    let stale = customer(2, "older than its delete", 6) + &customer(3, "older than its row", 8);
    sync_customers(&sandbox, "full_cdc", &(stale + &customer(4, "Dune Ltd", 2))).exits(0);
    let delete = json!({"op": "d", "before": {"id": "cus_6", "version": 2}, "source": {"table": "customers"}});
    let args = "sync --stream customers --mode full_cdc --key id --newer-than version --format debezium";
    sandbox.run_line(args, delete.to_string()).exits(0);

    assert_eq!(
        sandbox.rows("customers"),
        [
            "id,name,version,Remark",
            "cus_1,Acme,1",
            "cus_8,Heath,1",
            "cus_3,Cobalt Ltd,9",
            "cus_4,Dune Ltd,2",
            "cus_5,Elm,1",
            "cus_7,Grove,1"
        ]
    );
    let removed = sandbox.rows("Removed");
    let without_time: Vec<_> = removed[1..].iter().map(|row| row.split_once(',').unwrap().1).collect();
    assert_eq!(without_time, ["customers,cus_2,Remark,call back", "customers,cus_6,Remark,key account,since 2019"]);
    assert_mentions(&sandbox.rows("Overview").join("\n"), &["customers,6,", "broken,0,"]);
    assert_eq!(sandbox.titles(), titles);
}

#[test]
fn a_cell_that_it_put_in_removed_returns_with_its_record() {
    let sandbox = load(CLEAN);
    let args = "sync --stream customers --mode full_cdc --key id --newer-than version";
    sandbox.run_line(args, r#"{"id":"cus_2","name":"Birch","version":99}"#).exits(0);
    assert_eq!(sandbox.by_id("customers", "Remark")["cus_2"], "call back");
    assert_mentions(&sandbox.rows("Removed")[1], &["cus_2,Remark,call back,,restored "]);
}

#[test]
fn tags_still_find_a_renamed_tab_and_its_moved_column() {
    let sandbox = load(CLEAN);
    let prices = "plan,currency,amount,active\nbasic,usd,12,true\nbasic,eur,9.5,true\n";
    let args = ["sync", "--stream", "prices", "--mode", "mirror", "--key", "plan,currency", "--format", "csv"];
    sandbox.run(&args, prices).exits(0);
    assert_eq!(
        sandbox.rows("Price list"),
        ["Monthly price,plan,currency,active", "9.5,basic,eur,TRUE", "12,basic,usd,TRUE"]
    );
}

#[test]
fn a_tab_without_a_key_stays_so_and_takes_more_rows() {
    let sandbox = load(CLEAN);
    let (before, event) = (sandbox.rows("events"), r#"{"kind": "logout", "at": "later"}"#);
    let keyed = sandbox.run(&["sync", "--stream", "events", "--mode", "full_cdc", "--key", "kind"], event);
    assert_mentions(&keyed.exits(2).stderr, &["events", "key"]);
    sandbox.run(&["sync", "--stream", "events", "--mode", "append_only"], event).exits(0);
    assert_eq!(sandbox.rows("events"), [before, vec!["logout,later".into()]].concat());
}

#[test]
fn schedules_go_on_from_their_stored_state() {
    let scheduled = |mode| json!({"source": {"file": "sales.csv"}, "mode": mode, "refresh": "after 5000 weeks"});
    let mut sandbox = load(CLEAN).with(json!({"streams": {
        "sales": scheduled("replace"),
        "history": scheduled("append_only"),
        "broken": {"source": {"command": ["false"]}, "mode": "replace"},
    }}));
    sandbox.file("sales.csv", "region,total\neast,5\n");
    let status = sandbox.run(&["status", "--json"], "").exits(1).messages().remove(0);
    let summary = |it: &Json| json!([it["stream"], it["state"], it["last_success"], it["rows"], it["last_error"]]);
    assert_eq!(
        status["streams"].as_array().unwrap()[..3].iter().map(summary).collect::<Json>(),
        json!([
            ["sales", "ok", "2026-12-25T19:17:28Z", 2, null],
            ["history", "ok", "2026-12-25T19:17:28Z", 2, null],
            ["broken", "failed", null, null, "its source \"false\" exited with code 1"],
        ])
    );

    sandbox.config["streams"].as_object_mut().unwrap().remove("broken");
    let before = [sandbox.rows("sales"), sandbox.rows("history")];
    sandbox.run(&["run", "--once"], "").exits(0);
    assert_eq!([sandbox.rows("sales"), sandbox.rows("history")], before, "neither is due");
    sandbox.run(&["refresh", "sales"], "").exits(0);
    assert_eq!(sandbox.rows("sales"), ["region,total", "east,5"]);
}

#[test]
fn the_row_map_file_saves_reading_the_keys() {
    let (cached, uncached) = (load(CLEAN), load(CLEAN));
    put_row_map(&cached, ROW_MAP, &scanned_just_now(fs::read(fixture("clean").join(ROW_MAP)).unwrap()));
    let reads = |sandbox: &Sandbox| {
        update_cus_4(sandbox).exits(0);
        assert_eq!(sandbox.rows("customers")[4], "cus_4,Dune Ltd,2");
        sandbox.emulator.take_calls().iter().filter(|call| !call.is_write).count()
    };
    assert_eq!(reads(&cached) + 1, reads(&uncached));
}

#[test]
fn the_row_map_file_as_stored_shows_which_row_has_vanished() {
    let sandbox = load(CLEAN);
    put_row_map(&sandbox, ROW_MAP, &fs::read(fixture("clean").join(ROW_MAP)).unwrap());
    let row = json!({"sheetId": sandbox.tab("customers").id, "dimension": "ROWS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([{"deleteDimension": {"range": row}}]));
    assert_mentions(&update_cus_4(&sandbox).exits(0).stderr, &["vanished", "cus_8"]);
}

#[test]
fn the_saved_login_works() {
    let sandbox = load(CLEAN).with(json!({"access_token": null}));
    assert_mentions(&update_cus_4(&sandbox).exits(2).stderr, &["sheetsync login"]);
    fs::create_dir(sandbox.folder().join("config")).unwrap();
    sandbox.file("config/login.json", fs::read(fixture("login.json")).unwrap());
    update_cus_4(&sandbox).exits(0);
    assert_eq!(sandbox.rows("customers")[4], "cus_4,Dune Ltd,2");
}

#[test]
fn the_next_replace_removes_a_left_staging_tab() {
    let sandbox = load("staging");
    assert_eq!(hidden_titles(&sandbox).len(), 1);
    sync_customers(&sandbox, "replace", &(customer(6, "Fjord", 1) + &customer(2, "Birch Ltd", 2))).exits(0);
    assert_eq!(
        sandbox.rows("customers"),
        ["id,name,version,Remark", "cus_6,Fjord,1,key account", "cus_2,Birch Ltd,2,call back"]
    );
    assert_eq!(sandbox.titles(), ["Sheet1", "customers"]);
}

/// The journal goes without a trace, and the sync changes its own row and no other.
fn check_cleared(sandbox: &Sandbox) {
    let updated = |row: &String| row.replace("cus_4,Dune,1", "cus_4,Dune Ltd,2");
    let expected: Vec<_> = sandbox.rows("customers").iter().map(updated).collect();
    update_cus_4(sandbox).exits(0);
    assert_eq!(sandbox.by_id("customers", "name")["cus_4"], "Dune Ltd");
    assert_eq!(sandbox.rows("customers"), expected);
    assert_eq!(sandbox.titles(), ["Sheet1", "customers"]);

    // A journal that was left in the metadata would be judged again, and take this for harm.
    sync_customers(sandbox, "full_cdc", &(customer(3, "Cobalt plc", 10) + &customer(5, "Elm", 10))).exits(0);
    sync_customers(sandbox, "full_cdc", &customer(1, "Acme Ltd", 2)).exits(0);
    assert_eq!(sandbox.by_id("customers", "name")["cus_1"], "Acme Ltd");
}

#[test]
fn a_sound_journal_of_copies_is_cleared() {
    check_cleared(&load("journals/copies-sound"));
}

#[test]
fn a_sound_journal_of_outcomes_is_cleared() {
    check_cleared(&load("journals/outcome-sound"));
}

#[test]
fn a_sound_brief_journal_is_cleared() {
    check_cleared(&load("journals/brief-sound"));
    check_cleared(&load_full("journals/brief-sound"));
}

#[test]
fn a_raced_journal_is_cleared_with_its_sound_undo() {
    check_cleared(&load("journals/undo-sound"));
}

/// In every fixture, the write that lost its race went to row 4. A run such as `rows 2-6` names it too.
#[track_caller]
fn assert_names_the_row(text: &str) {
    let lists = Regex::new(r"\b[Rr]ows? \d.*").unwrap();
    let runs = Regex::new(r"\b(\d+)(?:-(\d+))?\b").unwrap();
    let is_named = lists.find_iter(text).flat_map(|list| runs.captures_iter(list.as_str())).any(|run| {
        let first: u32 = run[1].parse().unwrap();
        let last = run.get(2).map_or(first, |last| last.as_str().parse().unwrap());
        (first..=last).contains(&4)
    });
    assert!(is_named, "row 4 is not named in:\n{text}");
}

/// Every run fails, says what to do and leaves the tab alone. Nothing stays hidden from people.
fn check_stopped(sandbox: &Sandbox) {
    let before = sandbox.rows("customers");
    let run = || {
        let stderr = update_cus_4(sandbox).exits(1).stderr;
        assert_mentions(&stderr, &["customers", "--mode mirror"]);
        assert_names_the_row(&stderr);
        assert_eq!(sandbox.rows("customers"), before);
        assert_eq!(hidden_titles(sandbox), [""; 0]);
        sandbox.titles()
    };
    assert_eq!(run(), run(), "a second run adds no tab");
}

/// The resync sends version 1, which is lower than the version 9 that a raced update left on `cus_6`.
fn check_resync(sandbox: &Sandbox) {
    let remarks = |sandbox: &Sandbox| {
        let mut remarks = sandbox.by_id("customers", "Remark");
        remarks.retain(|_, remark| !remark.is_empty());
        remarks
    };
    let remarks_before = remarks(sandbox);
    let input: String = (1..).zip(NAMES).map(|(number, name)| customer(number, name, 1)).collect();
    sync_customers(sandbox, "mirror", &input).exits(0);

    let names: BTreeMap<_, _> = (1..).zip(NAMES).map(|(number, name)| (format!("cus_{number}"), name.into())).collect();
    assert_eq!(sandbox.by_id("customers", "name"), names);
    assert_eq!(sandbox.by_id("customers", "version").into_values().collect::<Vec<_>>(), ["1"; 8]);
    assert_eq!(remarks(sandbox), remarks_before);
    assert!(!has_notice(sandbox), "the notice is still among {:?}", sandbox.titles());
    assert_eq!(hidden_titles(sandbox), [""; 0]);

    // The stop is lifted, and versions count again.
    sync_customers(sandbox, "full_cdc", &(customer(6, "Fjord Ltd", 2) + &customer(1, "stale", 0))).exits(0);
    let names = sandbox.by_id("customers", "name");
    assert_eq!([&names["cus_6"], &names["cus_1"]], ["Fjord Ltd", "Acme"]);
}

/// `evidence` is what only the journal still holds, which people must be able to read.
fn check_raced(name: &str, evidence: &[&str]) {
    let sandbox = load(name);
    let journals: Vec<_> = sandbox.tabs().into_iter().filter(|tab| tab.hidden).map(|tab| tab.id).collect();
    check_stopped(&sandbox);
    assert!(has_notice(&sandbox), "no notice is among {:?}", sandbox.titles());
    assert_names_the_row(&text_of(&sandbox.tab("Sync stopped")));
    let ids: Vec<_> = sandbox.tabs().iter().map(|tab| tab.id).collect();
    assert!(journals.iter().all(|id| ids.contains(id)), "a raced journal was deleted");
    assert_mentions(&visible_text(&sandbox), evidence);
    check_resync(&sandbox);
}

#[test]
fn a_journal_of_copies_that_raced_a_sort_stops_the_stream() {
    check_raced("journals/copies-sorted", &["Fjord"]);
}

#[test]
fn a_journal_of_copies_that_raced_typing_shows_what_was_typed() {
    check_raced("journals/copies-typed", &["typed just now"]);
}

#[test]
fn a_resync_keeps_text_that_only_a_journal_holds() {
    let sandbox = load("journals/copies-typed");
    check_resync(&sandbox);
    assert_mentions(&visible_text(&sandbox), &["typed just now"]);
}

#[test]
fn a_journal_of_outcomes_that_raced_a_sort_stops_the_stream() {
    check_raced("journals/outcome-sorted", &[]);
}

#[test]
fn a_journal_of_outcomes_that_raced_typing_stops_the_stream() {
    check_raced("journals/outcome-typed", &["typed just now"]);
}

#[test]
fn a_raced_brief_journal_stops_the_stream() {
    check_raced("journals/brief-sorted", &[]);
}

#[test]
fn a_raced_brief_journal_stops_the_stream_with_no_room_for_a_notice() {
    let sandbox = load_full("journals/brief-sorted");
    check_stopped(&sandbox);
    check_resync(&sandbox);
}

#[test]
fn a_raced_undo_stops_the_stream_and_shows_both_journals() {
    check_raced("journals/undo-sorted", &["Cobalt", "Fjord"]);
}

#[test]
fn a_resync_may_be_the_first_run_to_meet_a_raced_journal() {
    check_resync(&load("journals/copies-sorted"));
}

#[test]
fn a_stop_holds_until_a_resync() {
    let sandbox = load("stops/with-notice");
    check_stopped(&sandbox);
    check_resync(&sandbox);
}

#[test]
fn a_stop_without_a_notice_holds_until_a_resync() {
    let sandbox = load_full("stops/without-notice");
    check_stopped(&sandbox);
    check_resync(&sandbox);
}

#[test]
fn deleting_the_notice_lifts_a_stop_as_it_promises() {
    let sandbox = load("stops/with-notice");
    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("Sync stopped").id}}]));
    update_cus_4(&sandbox).exits(0);
    assert_eq!(sandbox.by_id("customers", "name")["cus_4"], "Dune Ltd");
}
