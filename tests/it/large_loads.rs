//! The short cuts of large loads leave the same tab as the long way, whatever happens meanwhile.

use std::ops::Range;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::person::{enter, sort};
use crate::support::process::assert_mentions;
use crate::support::stream::{calls, sync, sync_input, write};
use crate::support::{Sandbox, lines};

fn records(ids: impl IntoIterator<Item = u32>) -> Json {
    let text = |id: u32| [json!("007"), json!("=1+1"), json!("'a"), Json::Null, json!("\"\n")][id as usize % 5].clone();
    ids.into_iter()
        .map(|id| json!({"id": id, "text": text(id), "flag": id % 2 == 0, "v": f64::from(id) / 7.0}))
        .collect()
}

fn ids(sandbox: &Sandbox) -> Vec<u32> {
    sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.parse().unwrap()).collect()
}

fn in_small_requests() -> Sandbox {
    Sandbox::default().with(json!({"max_request_bytes": 20_000}))
}

#[test]
fn bulk_appends_leave_what_typed_cells_do_in_fewer_calls() {
    for mode in ["full_cdc", "append_only", "mirror"] {
        let (bulk, typed) = (in_small_requests(), Sandbox::default());
        [&bulk, &typed].into_iter().for_each(|sandbox| _ = sync(sandbox, mode, records(0..1400)));
        assert_eq!((bulk.tab("s").rows, bulk.titles()), (typed.tab("s").rows, typed.titles()), "{mode}");
        let (sent, as_typed) =
            (calls(&bulk), typed.emulator.take_calls().iter().map(|call| call.request_bytes).sum::<u64>());
        assert!(sent.0 <= 2 && sent.1 as u64 * 20_000 < as_typed, "{mode}: {sent:?} calls for {as_typed} bytes");
    }
}

#[test]
fn bulk_appends_survive_a_lost_reply_or_a_sort_at_any_write() {
    for (skip, is_lost) in (0..6).flat_map(|skip| [(skip, true), (skip, false)]) {
        let sandbox = in_small_requests();
        sync(&sandbox, "append_only", records(0..5));
        let effect =
            if is_lost { Effect::ApplyThenHangUp } else { Effect::EditFirst(sort(&sandbox, "s", 0, "DESCENDING")) };
        let titles = sandbox.titles();
        sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect });
        sync(&sandbox, "append_only", records(5..1000));
        let mut found = ids(&sandbox);
        found.sort_unstable();
        assert_eq!((found, sandbox.titles()), ((0..1000).collect(), titles), "write {skip}, lost: {is_lost}");
    }
}

#[test]
fn a_large_reload_is_compared_by_plain_values_and_still_mends_what_was_retyped() {
    let sandbox = in_small_requests().with(json!({"max_request_bytes": 100_000}));
    let versioned = |ids: Range<u32>| ids.map(|id| json!({"id": id, "name": "n", "v": 1})).collect::<Json>();
    write(&sandbox, versioned(0..2000));
    calls(&sandbox);
    write(&sandbox, versioned(0..2000));
    // The input may reach the buffer in one part or in two, and each takes a read.
    let (reads, writes) = calls(&sandbox);
    assert!(reads <= 3 && writes == 0, "{reads} reads and {writes} writes");
    enter(&sandbox, "s", 700, 1, json!("typed"));
    write(&sandbox, versioned(0..2000));
    assert_eq!(sandbox.rows("s")[700], "699,n,1");
    assert_mentions(&sandbox.rows("Removed").concat(), &["typed"]);
}

#[test]
fn a_mirror_that_fits_in_one_commit_reads_only_its_changed_rows_whole() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 200_000}));
    sync(&sandbox, "mirror", plain(0..1000));
    enter(&sandbox, "s", 700, 1, json!("typed"));
    calls(&sandbox);
    sync(&sandbox, "mirror", plain(0..1000));
    let reads = sandbox.emulator.take_calls().into_iter().filter(|call| call.path.ends_with(":getByDataFilter"));
    let bytes: u64 = reads.map(|call| call.wire_bytes).sum();
    assert!(bytes < 10_000, "{bytes} bytes");
    assert_eq!(sandbox.rows("s")[700], "699,n699");
}

/// A tab of 600 records, with a remark beside every hundredth.
fn replaced() -> Sandbox {
    let sandbox = Sandbox::default();
    sync(&sandbox, "replace", plain(0..600));
    enter(&sandbox, "s", 0, 2, json!("Notes"));
    (0..600).step_by(100).for_each(|id| enter(&sandbox, "s", id + 1, 2, json!(format!("about {id}"))));
    sandbox
}

fn plain(ids: impl IntoIterator<Item = u32>) -> Json {
    ids.into_iter().map(|id| json!({"id": id, "name": format!("n{id}")})).collect()
}

/// Replaces the tab, checks it, and returns how many bytes were sent.
#[track_caller]
fn replace(sandbox: &Sandbox, order: Vec<u32>) -> u64 {
    calls(sandbox);
    sync(sandbox, "replace", plain(order.clone()));
    let sent = sandbox.emulator.take_calls().iter().map(|call| call.request_bytes).sum();
    let row = |id: &u32| {
        format!("{id},n{id}")
            + &if *id < 600 && id.is_multiple_of(100) { format!(",about {id}") } else { String::new() }
    };
    let tab = sandbox.tab("s");
    let shown =
        tab.rows[1..].iter().map(|row| row.iter().take(3).map(|cell| &*cell.shown).collect::<Vec<_>>().join(","));
    assert_eq!(
        shown.map(|row| row.trim_end_matches(',').to_owned()).collect::<Vec<_>>(),
        order.iter().map(row).collect::<Vec<_>>()
    );
    sent
}

#[test]
fn a_large_replace_sends_only_its_differences_and_its_order() {
    let sandbox = replaced();
    let width = sandbox.tab("s").column_count;
    let mut shuffled: Vec<_> = (0..610).filter(|id| id % 150 != 100).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    for order in
        [(600..602).chain(0..590).collect(), (0..600).rev().collect(), shuffled.clone(), shuffled, (0..600).collect()]
    {
        let sent = replace(&sandbox, order);
        assert!(sent < 60_000 && sandbox.tab("s").column_count == width, "{sent} bytes");
    }
}

#[test]
fn differences_past_the_size_of_a_commit_are_sent_alone_while_they_cost_less_than_every_record() {
    const ROWS: usize = 5400;
    // Every third record changes, which takes over 5,000 sub-requests.
    for (length, expected) in [(800, "nothing"), (500, "the comparison"), (200, "every record")] {
        let load = |values: [u8; 3]| -> Json {
            (0..ROWS).map(|id| json!({"id": id, "text": "t".repeat(length), "v": values[id % 3]})).collect()
        };
        let sandbox = Sandbox::default();
        sync(&sandbox, "replace", load([0, 1, 2]));
        enter(&sandbox, "s", 3, 2, json!("typed"));
        calls(&sandbox);
        sync(&sandbox, "replace", load([0, 1, 9]));
        let fills = sandbox.emulator.take_calls().into_iter().filter(|call| call.path.ends_with("values:batchUpdate"));
        let staged = match fills.map(|call| call.request_bytes as usize).sum() {
            0 => "nothing",
            bytes if bytes < ROWS * length => "the comparison",
            _ => "every record",
        };
        assert_eq!(staged, expected);
        let shown: Vec<_> = sandbox.tab("s").rows[1..].iter().map(|row| row[2].shown.clone()).collect();
        assert_eq!(shown, ["0", "1", "9"].repeat(ROWS / 3));
        assert_mentions(&sandbox.rows("Removed").concat(), &["typed"]);
    }
}

#[test]
fn a_large_replace_gets_its_order_whatever_stands_in_the_way_of_a_sort() {
    let sheet = |sandbox: &Sandbox| sandbox.tab("s").id;
    let hide = |sandbox: &Sandbox| {
        let range = json!({"sheetId": sheet(sandbox), "dimension": "ROWS", "startIndex": 250, "endIndex": 251});
        json!([{"updateDimensionProperties": {"range": range, "properties": {"hiddenByUser": true}, "fields": "hiddenByUser"}}])
    };
    let filter = |sandbox: &Sandbox| {
        let spec = json!({"columnIndex": 1, "filterCriteria": {"hiddenValues": ["n250"]}});
        let range = json!({"sheetId": sheet(sandbox), "endRowIndex": 601, "endColumnIndex": 3});
        json!([{"setBasicFilter": {"filter": {"range": range, "filterSpecs": [spec]}}}])
    };
    let sorted = |sandbox: &Sandbox| sort(sandbox, "s", 1, "ASCENDING");
    for (obstacle, may_race) in [(&hide as &dyn Fn(&Sandbox) -> Json, false), (&filter, true), (&sorted, true)] {
        for is_race in [false, true].into_iter().filter(|is_race| may_race || !is_race) {
            let sandbox = replaced();
            match is_race {
                true => sandbox.emulator.inject(Fault {
                    on: Calls::Write,
                    skip: 0,
                    effect: Effect::EditFirst(obstacle(&sandbox)),
                }),
                false => sandbox.edit(obstacle(&sandbox)),
            }
            replace(&sandbox, (1..600).rev().collect());
        }
    }
}

#[test]
fn cells_that_are_merged_during_a_staged_replace_swallow_no_value() {
    let seeded = || {
        let sandbox = in_small_requests();
        let old = |id: u32| json!({"id": id, "v": id, "t": (id == 0).then_some("old")});
        sync(&sandbox, "replace", (0..20).map(old).collect::<Json>());
        calls(&sandbox);
        sandbox
    };
    // A new record takes the merged row in the first order, and one that moves does in the second.
    for order in [(0..400).rev().collect::<Vec<u32>>(), (0..20).rev().chain(20..400).collect()] {
        let load = || order.iter().map(|id| json!({"id": id, "v": id, "t": "new"})).collect::<Json>();
        let (trial, sandbox) = (seeded(), seeded());
        sync(&trial, "replace", load());
        let range = json!({"sheetId": sandbox.tab("s").id, "startRowIndex": 5, "endRowIndex": 6,
            "startColumnIndex": 1, "endColumnIndex": 3});
        let effect = Effect::EditFirst(json!([{"mergeCells": {"range": range, "mergeType": "MERGE_ALL"}}]));
        sandbox.emulator.inject(Fault { on: Calls::Write, skip: calls(&trial).1 as u32 - 1, effect });
        sync(&sandbox, "replace", load());
        assert_eq!(sandbox.rows("s"), trial.rows("s"));
    }
}

#[test]
fn a_large_replace_leaves_a_formula_pointing_where_it_did() {
    let sandbox = replaced();
    enter(&sandbox, "s", 301, 3, json!("=B302&B1"));
    replace(&sandbox, (0..600).rev().collect());
    assert_eq!(sandbox.tab("s").rows[300][3].shown, "=B301&B1");
}

#[test]
fn a_large_replace_gives_a_column_its_new_type() {
    let mut sandbox = Sandbox::default();
    let records: Json = (0..600).map(|id| json!({"id": id, "at": "2026-03-14T00:00:00Z"})).collect();
    for (kind, shown) in [("date", "0,2026-03-14"), ("time", "0,2026-03-14 00:00:00")] {
        sandbox.config["streams"] = json!({"s": {"types": {"at": kind}}});
        sync(&sandbox, "replace", records.clone());
        assert_eq!(sandbox.rows("s")[1], shown);
    }
}

fn leave_room(sandbox: &mut Sandbox, cells: usize) {
    let tabs = sandbox.emulator.tabs(crate::support::SPREADSHEET);
    sandbox.config["max_cells"] = json!(cells + tabs.iter().map(|tab| tab.row_count * tab.column_count).sum::<usize>());
}

#[test]
fn a_line_among_the_records_does_not_make_an_unchanged_replace_need_room() {
    let mut sandbox = in_small_requests();
    sync(&sandbox, "replace", plain(0..1500));
    let range = json!({"sheetId": sandbox.tab("s").id, "dimension": "ROWS", "startIndex": 3, "endIndex": 4});
    sandbox.edit(json!([{"insertDimension": {"range": range}}]));
    enter(&sandbox, "s", 3, 1, json!("a remark"));
    leave_room(&mut sandbox, 1000);
    sync(&sandbox, "replace", plain(0..1500));
    assert_eq!(sandbox.rows("s")[2..5], ["1,n1", ",a remark", "2,n2"]);
}

#[test]
fn a_mirror_whose_result_fits_makes_room_for_its_new_records() {
    let mut sandbox = in_small_requests();
    sync(&sandbox, "mirror", plain(0..1000));
    leave_room(&mut sandbox, 500);
    sync(&sandbox, "mirror", plain((400..1400).rev()));
    let mut found = ids(&sandbox);
    found.sort_unstable();
    assert_eq!(found, (400..1400).collect::<Vec<_>>());
}

#[test]
fn a_replace_that_cannot_fit_is_refused_before_its_end() {
    let sandbox = Sandbox::default().with(json!({"max_cells": 30_000}));
    let input = lines(std::iter::repeat_n(json!({"a": 1}), 300_000)) + "not JSON";
    assert_mentions(&sync_input(&sandbox, "--mode replace", input).exits(1).stderr, &["max_cells", "as it was"]);
}

#[test]
fn an_excluded_column_is_cleared_though_the_cache_does_not_know_it() {
    let mut sandbox = Sandbox::default();
    write(&sandbox, json!([{"id": "a", "v": 1}]));
    let own_cache = std::mem::replace(&mut sandbox.config["cache_dir"], json!("elsewhere"));
    write(&sandbox, json!([{"id": "b", "v": 1, "salary": 5000}]));
    (sandbox.config["cache_dir"], sandbox.config["streams"]) = (own_cache, json!({"s": {"exclude": ["salary"]}}));
    write(&sandbox, json!([{"id": "c", "v": 1}]));
    let rows = sandbox.rows("s");
    assert!(rows.len() == 4 && !rows.concat().contains("5000"), "{rows:?}");
}

#[test]
fn a_run_that_starts_from_the_cache_sees_what_another_machine_has_done() {
    let mut sandbox = Sandbox::default();
    let record = |id: &str, v: u32| json!([{"id": id, "v": v}]);
    write(&sandbox, record("a", 1));
    let own_cache = std::mem::replace(&mut sandbox.config["cache_dir"], json!("elsewhere"));
    write(&sandbox, record("b", 5));
    sandbox.config["cache_dir"] = own_cache;
    write(&sandbox, record("b", 2));
    assert_eq!(sandbox.rows("s")[1..], ["a,1", "b,5"]);

    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("s").id}}]));
    write(&sandbox, record("c", 1));
    assert_eq!(sandbox.rows("s")[1..], ["c,1"]);
}
