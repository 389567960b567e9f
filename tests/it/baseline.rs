//! sheetsync knows what it wrote: people's typing is never destroyed, and a replay changes nothing.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::engine::{self, deletes, puts};
use crate::support::person::enter;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::{calls, configure, sync_by_id, sync_input};
use crate::support::{Finished, Sandbox, lines};

/// Each record is written `ID=NAME`, and has the version 1 unless `@VERSION` follows.
fn sync(sandbox: &Sandbox, flags: &str, records: &str) -> Finished {
    let record = |text: &str| {
        let parts: Vec<_> = text.split(['=', '@']).collect();
        json!({"id": parts[0], "name": parts[1], "v": parts.get(2).map_or(1, |version| version.parse().unwrap())})
    };
    sync_by_id(sandbox, flags, records.split(' ').map(record)).exits(0)
}

fn seeded() -> Sandbox {
    let sandbox = Sandbox::default();
    sync(&sandbox, "--mode mirror --newer-than v", "a=A b=B");
    sandbox
}

fn type_row(sandbox: &Sandbox, row: usize, cells: &[&str]) {
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": row, "endIndex": row + 1});
    sandbox.edit(json!([{"insertDimension": {"range": range, "inheritFromBefore": true}}]));
    cells.iter().enumerate().for_each(|(column, text)| enter(sandbox, "s", row, column, json!(text)));
}

/// The key, the column and the value of each entry in `Removed`.
fn removed(sandbox: &Sandbox) -> Vec<String> {
    let tab = sandbox.tabs().into_iter().find(|tab| tab.title == "Removed");
    let entries = tab.iter().flat_map(|tab| &tab.rows[1..]);
    entries
        .map(|entry| {
            entry[2..5].iter().map(|cell| cell.shown.replace(" by sheetsync", "")).collect::<Vec<_>>().join(",")
        })
        .collect()
}

fn forget_cache(sandbox: &Sandbox) {
    let cache = sandbox.folder().join("cache");
    if cache.exists() {
        std::fs::remove_dir_all(cache).unwrap();
    }
}

#[test]
fn a_correction_is_kept_once_in_every_mode_and_does_not_come_back() {
    for mode in ["full_cdc", "mirror", "replace"] {
        let (sandbox, flags) = (seeded(), format!("--mode {mode}"));
        enter(&sandbox, "s", 1, 1, json!("Alder"));
        forget_cache(&sandbox);
        assert_mentions(&sync(&sandbox, &flags, "a=A b=B2").stderr, &["overwritten", "`Removed`"]);
        sync(&sandbox, "--mode mirror", "b=B2");
        assert_no_warning(sync(&sandbox, &flags, "a=A3 b=B3"));
        assert_eq!(removed(&sandbox), ["a,name (overwritten),Alder"], "{mode}");
        assert_eq!(sandbox.by_id("s", "name")["a"], "A3");
    }
}

#[test]
fn a_deleted_row_is_kept_if_people_edited_or_typed_it_and_a_footnote_stays() {
    for mode in ["mirror", "replace"] {
        let sandbox = seeded();
        enter(&sandbox, "s", 2, 1, json!("Birch"));
        type_row(&sandbox, 3, &["walk-in", "Paid cash"]);
        type_row(&sandbox, 4, &["* as of Friday"]);
        sync(&sandbox, &format!("--mode {mode}"), "a=A c=C");
        assert_eq!(
            removed(&sandbox),
            ["b,name (deleted),Birch", "b,v (deleted),1", "walk-in,name (deleted),Paid cash"]
        );
        assert_eq!(
            sandbox.by_id("s", "name").into_keys().filter(|id| !id.is_empty()).collect::<Vec<_>>(),
            ["* as of Friday", "a", "c"]
        );
    }
}

#[test]
fn an_edit_that_a_patch_leaves_alone_is_kept_when_its_own_cell_is_written() {
    let sandbox = seeded().with(json!({"absent": "keep"}));
    enter(&sandbox, "s", 1, 1, json!("Alder"));
    for patch in [
        json!({"id": "a", "v": 2}),
        json!({"id": "a", "v": 3}),
        json!({"id": "a", "name": "A4"}),
        json!({"id": "a", "name": "A5"}),
    ] {
        sync_by_id(&sandbox, "--mode full_cdc", [patch]).exits(0);
    }
    assert_eq!(removed(&sandbox), ["a,v (overwritten),1", "a,name (overwritten),Alder"]);
}

#[test]
fn the_version_that_was_written_counts_and_not_a_retyped_one() {
    for (typed, sent, name) in [(500, "a=new@6", "new"), (0, "a=old@4", "A5")] {
        let (sandbox, flags) = (seeded(), "--mode full_cdc --newer-than v");
        sync(&sandbox, flags, "a=A5@5");
        enter(&sandbox, "s", 1, 2, json!(typed));
        sync(&sandbox, flags, sent);
        assert_eq!(sandbox.by_id("s", "name")["a"], name);
    }
}

#[test]
fn an_adopted_row_is_kept_only_where_it_says_something_else() {
    let sandbox = Sandbox::default();
    sandbox.edit(json!([{"addSheet": {"properties": {"title": "s"}}}]));
    for (row, cells) in
        [["id", "name", "v"], ["a", "A", "1.0"], ["b", "By hand", "1"], ["x", "Mine", "1"]].iter().enumerate()
    {
        cells.iter().enumerate().for_each(|(column, text)| enter(&sandbox, "s", row, column, json!(text)));
    }
    sync(&sandbox, "--mode mirror", "a=A b=B");
    sync(&sandbox, "--mode mirror", "b=B2");
    assert_eq!(removed(&sandbox), ["b,name (overwritten),By hand", "x,name (deleted),Mine", "x,v (deleted),1"]);
}

#[test]
fn what_is_excluded_never_reaches_removed() {
    let mut sandbox = Sandbox::default();
    let record = |id| json!({"id": id, "name": "N", "phone": "555", "home": {"street": "Elm", "city": "Ulm"}});
    sync_by_id(&sandbox, "--mode mirror", [record("a"), record("b")]).exits(0);
    enter(&sandbox, "s", 1, 1, json!("Alder"));
    configure(&mut sandbox, json!({"exclude": ["phone", "home.street"]}));
    sync_by_id(&sandbox, "--mode mirror", [record("b")]).exits(0);
    assert_eq!(removed(&sandbox), ["a,name (deleted),Alder", r#"a,home (deleted),{"city":"Ulm"}"#]);
}

#[test]
fn a_replace_without_a_key_keeps_only_the_cells_of_an_edited_row() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--mode replace --format csv", "day,fare\nmon,1\ntue,2\ntue,2\n").exits(0);
    enter(&sandbox, "s", 1, 1, json!(9));
    for input in ["day,fare\nmon,1\ntue,2\n", "day,fare\nwed,3\nmon,1\n", "day,fare\n"] {
        sync_input(&sandbox, "--mode replace --format csv", input).exits(0);
    }
    assert_eq!(removed(&sandbox), ["mon,fare (overwritten),9"]);
}

#[test]
fn a_baseline_too_large_for_one_request_lands_with_its_replace() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 20_000}));
    for name in ["old", "new"] {
        sync_by_id(&sandbox, "--mode replace", (0..1500).map(|id| json!({"id": id, "name": name}))).exits(0);
        forget_cache(&sandbox);
    }
    assert!(sandbox.emulator.take_calls().iter().all(|call| call.body.len() <= 20_000));
    enter(&sandbox, "s", 700, 1, json!("mine"));
    sync_by_id(&sandbox, "--mode replace", [json!({"id": 0, "name": "last"})]).exits(0);
    assert_eq!(
        (removed(&sandbox), sandbox.titles()),
        (vec!["699,name (deleted),mine".into()], ["Sheet1", "s", "Removed"].map(String::from).into())
    );
}

#[test]
fn a_deleted_or_changed_baseline_is_made_again_from_the_rows() {
    for is_deleted in [true, false] {
        let sandbox = seeded();
        let sheet = sandbox.baseline_tab().unwrap().id;
        let cleared = json!({"updateCells": {"range": {"sheetId": sheet}, "fields": "userEnteredValue"}});
        sandbox.edit(json!([if is_deleted { json!({"deleteSheet": {"sheetId": sheet}}) } else { cleared }]));
        forget_cache(&sandbox);
        assert_mentions(&sync(&sandbox, "--mode full_cdc", "a=A2").stderr, &["`_sheetsync` was deleted or changed"]);
        enter(&sandbox, "s", 2, 1, json!("Birch"));
        sync(&sandbox, "--mode mirror", "a=A3 b=B");
        assert_eq!(removed(&sandbox), ["b,name (overwritten),Birch"]);
    }
}

#[test]
fn the_baseline_is_hidden_costs_one_read_without_a_cache_and_goes_with_teardown() {
    let sandbox = seeded();
    calls(&sandbox);
    sync(&sandbox, "--mode full_cdc", "a=A2");
    let cached = calls(&sandbox);
    forget_cache(&sandbox);
    sync(&sandbox, "--mode full_cdc", "a=A3");
    // The other read is that of the keys.
    assert_eq!([cached, calls(&sandbox)], [(2, 1), (4, 1)]);
    assert!(sandbox.baseline_tab().unwrap().hidden);
    sandbox.run(&["teardown"], "").exits(0);
    assert!(sandbox.baseline_tab().is_none());
}

#[test]
fn a_late_update_stays_out_after_any_number_of_deletes() {
    let sandbox = engine::seeded(json!({}), 2001);
    engine::write(&sandbox, deletes(1..2, 5));
    engine::write(&sandbox, deletes(2..2001, 5));
    forget_cache(&sandbox);
    engine::write(&sandbox, puts(1..2001, 4));
    assert_eq!(engine::ids(&sandbox), [2001]);
    engine::write(&sandbox, puts(2..3, 5) + &puts(3..4, 6));
    assert_eq!(engine::ids(&sandbox), [2001, 3]);
}

#[test]
fn an_append_that_fails_at_any_write_is_not_repeated_when_it_runs_again() {
    let input = lines((0..300).map(|n| json!({"n": n / 2})));
    for writes in 1..5 {
        let sandbox = Sandbox::default().with(json!({"max_request_bytes": 5000}));
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: writes, effect: Effect::ApplyThenRefuse(403) });
        sync_input(&sandbox, "--mode append_only", &input).exits(1);
        forget_cache(&sandbox);
        assert_mentions(&sync_input(&sandbox, "--mode append_only", &input).exits(0).stderr, &["not added twice"]);
        assert_eq!(sandbox.rows("s")[1..], (0..300).map(|n| (n / 2).to_string()).collect::<Vec<_>>(), "{writes}");
    }
}

#[test]
fn the_same_file_after_a_clean_run_is_added_again_unless_existing_rows_are_skipped() {
    let (sandbox, flags) = (Sandbox::default(), "--mode append_only --format csv");
    sync_input(&sandbox, flags, "day,fare\nmon,3.20\n").exits(0);
    assert_mentions(
        &sync_input(&sandbox, flags, "day,fare\nmon,3.20\n").exits(0).stderr,
        &["added again", "--skip-existing"],
    );
    let overlapping = "fare,day\n3.20,mon\n3.200,mon\n3.20,mon\n3.20,tue\n";
    let skipping =
        |more: &str| sync_input(&sandbox, &format!("{flags} --skip-existing{more}"), overlapping).exits(0).stdout;
    assert_mentions(&skipping(" --dry-run"), &["2 added, 2 unchanged"]);
    assert_mentions(&[skipping(""), skipping("")].concat(), &["2 added, 2 unchanged", "4 unchanged"]);
    assert_eq!(sandbox.rows("s")[1..], ["mon,3.2", "mon,3.2", "mon,3.2", "tue,3.2"]);
    assert_mentions(&sync_input(&sandbox, "--mode replace --skip-existing", "[]").exits(2).stderr, &["append_only"]);
}

fn event(source: &Json, op: &str, id: &str, name: &str) -> Json {
    let (row, side) = (json!({"id": id, "name": name}), if op == "d" { "before" } else { "after" });
    json!({"op": op, side: row, "source": crate::support::with(json!({"connector": "c", "table": "s"}), source.clone())})
}

#[test]
fn events_that_come_again_do_not_undo_later_ones() {
    let postgres = |lsn: u32| json!({"lsn": lsn, "ts_ms": 1000 + lsn / 20});
    let mysql = |n: u32| json!({"file": format!("bin.{:06}", n / 20), "pos": 100 - n % 20 / 10, "row": n % 10});
    for at in [&postgres as &dyn Fn(u32) -> Json, &mysql] {
        let (sandbox, flags) = (Sandbox::default(), "--format debezium --mode full_cdc --key id");
        let old = lines([event(&at(10), "c", "a", "old"), event(&at(11), "c", "b", "B")]);
        let new = lines([event(&at(20), "u", "a", "new"), event(&at(21), "d", "b", "B")]);
        sync_input(&sandbox, flags, [&*old, &new, &old].concat()).exits(0);
        assert_mentions(&sync_input(&sandbox, flags, &old).exits(0).stdout, &["2 stale"]);
        assert_eq!(sandbox.rows("s"), ["id,name", "a,new"]);
    }
}

#[test]
fn a_log_that_starts_again_is_followed_after_a_failover_or_a_mirror() {
    let sandbox = Sandbox::default();
    let feed = |mode: &str, source: Json, name: &str| {
        sync_input(
            &sandbox,
            &format!("--format debezium --mode {mode} --key id"),
            lines([event(&source, "u", "a", name)]),
        )
        .exits(0);
        sandbox.by_id("s", "name")["a"].clone()
    };
    feed("full_cdc", json!({"lsn": 900, "ts_ms": 10}), "first");
    assert_eq!(feed("full_cdc", json!({"lsn": 500, "ts_ms": 20}), "failed over"), "failed over");
    assert_eq!(feed("full_cdc", json!({"lsn": 5}), "restored"), "failed over");
    assert_eq!(feed("mirror", json!({"lsn": 5}), "restored"), "restored");
    assert_eq!(feed("full_cdc", json!({"lsn": 6}), "next"), "next");
}

#[test]
fn an_old_ducklake_snapshot_is_skipped() {
    let sandbox = Sandbox::default();
    for (snapshot, change, name) in [(2, "update_postimage", "new"), (1, "insert", "old")] {
        let row = json!({"snapshot_id": snapshot, "rowid": 0, "change_type": change, "id": "a", "name": name});
        sync_by_id(&sandbox, "--format ducklake --mode full_cdc", [row]).exits(0);
    }
    assert_eq!(sandbox.by_id("s", "name")["a"], "new");
}

#[test]
fn a_failed_load_does_not_disarm_the_mass_delete_rule() {
    let sandbox = Sandbox::default();
    let records = |first: u32| (first..first + 30).map(|id| json!({"id": id}));
    sync_by_id(&sandbox, "--mode mirror", records(0)).exits(0);
    for first in [100, 200] {
        sync_by_id(&sandbox, "--mode mirror", records(first).chain([json!({"no": "key"})])).exits(1);
    }
    assert_mentions(
        &sync_by_id(&sandbox, "--mode mirror", records(100).chain(records(200))).exits(1).stderr,
        &["30 of the tab's 90 rows, of which failed loads added 60"],
    );
    sync_by_id(&sandbox, "--mode mirror --allow-mass-delete", records(100).chain(records(200))).exits(0);
    sync_by_id(&sandbox, "--mode mirror", records(100)).exits(0);
}

#[test]
fn a_failed_append_whose_rows_were_deleted_is_stored_again() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 5000}));
    sync_input(&sandbox, "--mode append_only", lines([json!({"n": -1})])).exits(0);
    let input = lines((0..300).map(|n| json!({"n": n})));
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 2, effect: Effect::Refuse(403) });
    sync_input(&sandbox, "--mode append_only", &input).exits(1);
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": 2});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    sync_input(&sandbox, "--mode append_only", &input).exits(0);
    assert_eq!(sandbox.rows("s")[1..], (-1..300).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_retyped_version_does_not_keep_out_a_record_that_left_by_where() {
    let mut sandbox = seeded();
    enter(&sandbox, "s", 1, 2, json!(500));
    configure(&mut sandbox, json!({"where": {"name": ["B", "A2"]}}));
    sync(&sandbox, "--mode full_cdc --newer-than v", "b=B");
    assert_eq!(sandbox.rows("s")[1..], ["b,B,1"]);
    sync(&sandbox, "--mode full_cdc --newer-than v", "a=A2@2");
    assert_eq!(sandbox.by_id("s", "name")["a"], "A2");
}

#[test]
fn an_unticked_box_is_kept_when_it_is_overwritten() {
    let sandbox = Sandbox::default();
    let send = || sync_by_id(&sandbox, "--mode mirror", [json!({"id": "a", "paid": true})]).exits(0);
    send();
    enter(&sandbox, "s", 1, 1, json!(false));
    send();
    assert_eq!(removed(&sandbox), ["a,paid (overwritten),FALSE"]);
}

#[test]
fn an_excluded_value_does_not_name_a_row_without_a_key() {
    let (mut sandbox, input) = (Sandbox::default(), lines([json!({"ssn": "078-05-1120", "name": "A"})]));
    sync_input(&sandbox, "--mode replace", &input).exits(0);
    enter(&sandbox, "s", 1, 1, json!("Alder"));
    configure(&mut sandbox, json!({"exclude": ["ssn"]}));
    sync_input(&sandbox, "--mode replace", &input).exits(0);
    assert_eq!(removed(&sandbox), ["Alder,name (overwritten),Alder"]);
}

#[test]
fn the_right_file_passes_after_a_wrong_one_has_failed() {
    let sandbox = Sandbox::default();
    let records = |first: u32| (first..first + 30).map(|id| json!({"id": id}));
    sync_by_id(&sandbox, "--mode mirror", records(0)).exits(0);
    sync_by_id(&sandbox, "--mode mirror", records(100).chain([json!({"no": "key"})])).exits(1);
    assert_eq!(sandbox.rows("s").len(), 61);
    forget_cache(&sandbox);
    sync_by_id(&sandbox, "--mode mirror", records(0)).exits(0);
    assert_eq!(sandbox.rows("s")[1..], (0..30).map(|id| id.to_string()).collect::<Vec<_>>());
}

#[test]
fn an_older_update_does_not_bring_back_a_row_that_a_mirror_or_a_person_deleted() {
    let sandbox = Sandbox::default();
    sync(&sandbox, "--mode mirror --newer-than v", "a=A@5 b=B@5 c=C@5 d=D@5");
    sync(&sandbox, "--mode mirror --newer-than v", "a=A@5 b=B@5");
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    sync(&sandbox, "--mode full_cdc --newer-than v", "b=old@4 c=old@4");
    assert_eq!(sandbox.rows("s")[1..], ["a,A,5"]);
    sync(&sandbox, "--mode full_cdc --newer-than v", "b=B@5 c=C@5");
    assert_eq!(sandbox.rows("s")[1..], ["a,A,5", "b,B,5", "c,C,5"]);
    // A source that was restored from a backup has older versions.
    sync(&sandbox, "--mode mirror --newer-than v", "a=A@5 b=B@5 c=C@5 d=old@4");
    assert_eq!(sandbox.by_id("s", "name")["d"], "old");
}

#[test]
fn existing_rows_are_skipped_after_one_of_their_columns_was_deleted() {
    let (sandbox, input) = (Sandbox::default(), lines([json!({"day": 1, "memo": "x", "sum": 5})]));
    sync_input(&sandbox, "--mode append_only", &input).exits(0);
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 1, "endIndex": 2});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    sync_input(&sandbox, "--mode append_only --skip-existing", &input).exits(0);
    assert_eq!(sandbox.rows("s").len(), 2);
}

#[test]
fn typing_outlasts_a_change_of_the_key() {
    for (before, after) in [(json!(["id"]), json!(["name"])), (json!(["id"]), json!([])), (json!([]), json!(["id"]))] {
        let mut sandbox = Sandbox::default();
        let declare = |sandbox: &mut Sandbox, key: &Json, rows: &str| {
            sandbox.file("s.csv", format!("id,name,city\n{rows}"));
            let stream = json!({"mode": "replace", "key": key, "source": {"file": "s.csv"}, "refresh": "after 1 day"});
            sandbox.config["streams"] = json!({"s": stream});
        };
        declare(&mut sandbox, &before, "a,A,Oslo\nb,B,Rome\n");
        sandbox.run_line("refresh s", "").exits(0);
        enter(&sandbox, "s", 1, 2, json!("Bergen"));
        declare(&mut sandbox, &after, "c,C,Bern\n");
        sandbox.run_line("refresh s --allow-mode-change", "").exits(0);
        let kept = removed(&sandbox).join(" ");
        assert!(kept.contains("Bergen") && !kept.contains("Rome"), "{before} to {after}: {kept}");
    }
}

#[test]
fn a_record_that_left_by_where_keeps_its_place_in_the_log() {
    let mut sandbox = Sandbox::default();
    let send = |sandbox: &Sandbox, lsn: u32, id: &str, name: &str| {
        let input = lines([event(&json!({"connector": "postgresql", "lsn": lsn}), "u", id, name)]);
        sync_input(sandbox, "--format debezium --mode full_cdc --key id", &input).exits(0);
    };
    send(&sandbox, 20, "a", "closed");
    configure(&mut sandbox, json!({"where": {"name": "open"}}));
    send(&sandbox, 30, "b", "open");
    send(&sandbox, 10, "a", "open");
    assert_eq!(sandbox.rows("s")[1..], ["b,open"]);
}

#[test]
fn an_edit_in_a_row_without_a_key_is_kept_after_another_of_its_cells_was_excluded() {
    let (mut sandbox, record) =
        (Sandbox::default(), |name| lines([json!({"name": name, "city": "Oslo", "ssn": "078-05-1120"})]));
    sync_input(&sandbox, "--mode append_only", record("A")).exits(0);
    enter(&sandbox, "s", 1, 0, json!("Alder"));
    configure(&mut sandbox, json!({"exclude": ["ssn"]}));
    sync_input(&sandbox, "--mode append_only", record("B")).exits(0);
    sync_input(&sandbox, "--mode replace", record("C")).exits(0);
    assert_eq!(removed(&sandbox), ["Alder,name (overwritten),Alder"]);
}
