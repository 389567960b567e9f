//! The three sync modes, and refreshes.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{entry, failure, record, state, states, status, write};
use crate::support::process::assert_mentions;
use crate::support::{Sandbox, table, with};

fn records(ids: impl IntoIterator<Item = u32>) -> Vec<Json> {
    ids.into_iter().map(|id| record("s", json!({"id": id, "at": 1}))).collect()
}

fn ids(sandbox: &Sandbox) -> Vec<u32> {
    let mut ids: Vec<_> = sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn generation(mode: &str, current: u32, minimum: u32) -> [Json; 1] {
    [with(entry("s", mode), json!({"generation_id": current, "minimum_generation_id": minimum}))]
}

fn completed(ids: impl IntoIterator<Item = u32>) -> Vec<Json> {
    [records(ids), vec![state("s", 1), status("s", "COMPLETE")]].concat()
}

/// Each step is a record's cursor and its name, where `gone` is a delete. The result is the same in one run or in several.
#[track_caller]
fn check_dedup(steps: &[(Option<u32>, &str)], winner: Option<&str>) {
    let change = |(at, name): &(Option<u32>, &str)| {
        record(
            "s",
            json!({"id": 1, "at": at, "n": name, "_ab_cdc_deleted_at": (*name == "gone").then_some("2026-01-01")}),
        )
    };
    let messages: Vec<_> = steps.iter().map(change).collect();
    for size in [1, steps.len()] {
        let sandbox = Sandbox::default();
        messages.chunks(size).for_each(|run| _ = write(&sandbox, &[entry("s", "append_dedup")], run).exits(0));
        assert_eq!(sandbox.by_id("s", "n").get("1").map(String::as_str), winner, "{size} at a time");
    }
}

#[test]
fn the_highest_cursor_wins_and_then_the_later_record() {
    check_dedup(&[(Some(10), "a"), (Some(10), "b"), (Some(9), "c")], Some("b"));
}

#[test]
fn a_null_cursor_loses_to_any_other() {
    check_dedup(&[(None, "a"), (Some(0), "b"), (None, "c"), (None, "gone")], Some("b"));
    check_dedup(&[(None, "a"), (None, "gone"), (None, "b")], Some("b"));
}

#[test]
fn a_delete_counts_only_if_it_wins() {
    check_dedup(&[(Some(2), "a"), (Some(1), "gone")], Some("a"));
    check_dedup(&[(Some(2), "a"), (Some(2), "gone"), (Some(1), "b")], None);
    check_dedup(&[(Some(2), "a"), (Some(2), "gone"), (Some(2), "b")], Some("b"));
}

#[test]
fn a_delete_is_reported_as_one() {
    let (sandbox, catalog) = (Sandbox::default(), [entry("s", "append_dedup")]);
    write(&sandbox, &catalog, &records([1, 2])).exits(0);
    let gone = record("s", json!({"id": 2, "at": 2, "_ab_cdc_deleted_at": "then"}));
    let finished = write(&sandbox, &catalog, &[gone]).exits(0);
    assert_mentions(&finished.stdout, &["1 deleted"]);
    assert!(!finished.stdout.contains("left out"), "{finished:?}");
}

#[test]
fn null_key_parts_match_each_other() {
    let (sandbox, catalog) = (Sandbox::default(), json!({"primary_key": [["at"], ["id"]], "cursor_field": null}));
    for data in [json!({"id": 1, "at": null, "n": "a"}), json!({"id": 1, "at": 2}), json!({"id": 1, "n": "b"})] {
        write(&sandbox, &[with(entry("s", "append_dedup"), catalog.clone())], &[record("s", data)]).exits(0);
    }
    assert_eq!(sandbox.rows("s"), ["at,id,n", ",1,b", "2,1"]);
}

#[test]
fn append_keeps_every_record_whatever_its_key() {
    let sandbox = Sandbox::default();
    let messages = [record("s", json!({"id": 1})), record("s", json!({"id": 1, "_ab_cdc_deleted_at": "then"}))];
    write(&sandbox, &[entry("s", "append")], &messages).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,at,_ab_cdc_deleted_at", "1", "1,,then"]);
    // Airbyte clears it with an overwrite, whose catalog may name a key.
    write(&sandbox, &[entry("s", "overwrite")], &[state("s", 1)]).exits(0);
    assert_eq!(sandbox.rows("s").len(), 1);
}

/// That connector sorts its headers, and writes Python's `None` for a null.
#[test]
fn a_tab_of_airbytes_own_connector_is_adopted() {
    let made = r#"[s]
          | A                           | B    | C      | D
        1 | "at"                        | "id" | "n"    | "notes"
        2 | "2026-01-02T03:04:05+00:00" | 1    | "None" | "about 1"
        3 | "None"                      | 2    | "old"  | "about 2"
        4 | "2026-01-02T03:04:05+00:00" | 3    | "old"  | "about 3""#;
    let schema = json!({"properties": {"id": {}, "n": {}, "at": {"format": "date-time"}}});
    let catalog =
        |mode| [with(entry("s", mode), json!({"stream": {"name": "s", "namespace": "x", "json_schema": schema}}))];
    let new = |id, at: Option<&str>| record("x/s", json!({"id": id, "n": "new", "at": at}));
    let messages = [new("2", Some("2026-02-01T00:00:00Z")), new("3", Some("2026-01-01T00:00:00Z")), new("4", None)];
    for (mode, expected) in [
        ("append_dedup", &["1 None about 1", "2 new about 2", "3 old about 3", "4 new"][..]),
        ("overwrite", &["2 new about 2", "3 new about 3", "4 new"]),
        ("append", &["1 None about 1", "2 old about 2", "3 old about 3", "2 new", "3 new", "4 new"]),
    ] {
        let sandbox = Sandbox::default();
        sandbox.edit(table::typing(made));
        write(&sandbox, &catalog(mode), &messages).exits(0);
        let rows = sandbox.rows("s");
        assert_eq!(rows[0], "at,id,n,notes");
        let shown: Vec<_> = rows[1..].iter().map(|row| row.split_once(',').unwrap().1.replace(',', " ")).collect();
        assert_eq!(shown, expected, "{mode}");
    }
}

#[test]
fn an_overwrite_that_the_source_did_not_complete_changes_nothing() {
    let error = json!({"type": "TRACE", "trace": {"type": "ERROR", "error": {"message": "down"}}});
    for ending in [status("s", "INCOMPLETE"), status("s", "RUNNING"), status("t", "COMPLETE"), error] {
        let sandbox = Sandbox::default();
        write(&sandbox, &[entry("s", "overwrite")], &completed([1, 2])).exits(0);
        let messages =
            [records([3]), vec![state("s", 1), record("t", json!({"id": 1})), state("t", 2), ending]].concat();
        let finished = write(&sandbox, &[entry("s", "overwrite"), entry("t", "append")], &messages);
        assert_mentions(&failure(&finished), &["transient_error: the source did not complete these streams: s"]);
        assert_eq!((ids(&sandbox), states(&finished), sandbox.rows("t").len()), (vec![1, 2], vec![(2, 1.0)], 2));
    }
}

#[test]
fn an_overwrite_without_statuses_is_held_to_the_mass_delete_rule() {
    for key in [json!([["id"]]), json!([])] {
        let (sandbox, catalog) = (Sandbox::default(), [with(entry("s", "overwrite"), json!({"primary_key": key}))]);
        write(&sandbox, &catalog, &records(1..=30)).exits(0);
        let refused = write(&sandbox, &catalog, &[records(1..=14), vec![state("s", 1)]].concat());
        assert_mentions(&failure(&refused), &["would delete 16 of the tab's 30 rows"]);
        assert_eq!((ids(&sandbox).len(), states(&refused)), (30, vec![]));
        write(&sandbox, &catalog, &records(1..=15)).exits(0);
        assert_mentions(&write(&sandbox, &catalog, &[]).exits(0).stdout, &["sent nothing of it"]);
        assert_eq!(ids(&sandbox).len(), 15);
        write(&sandbox, &catalog, &[status("s", "COMPLETE")]).exits(0);
        assert_eq!(sandbox.rows("s"), ["id,at"]);
    }
}

#[test]
fn rows_whose_first_cell_is_blank_count_as_rows() {
    let (sandbox, catalog) = (Sandbox::default(), [with(entry("s", "overwrite"), json!({"primary_key": []}))]);
    let messages: Vec<_> = (1..=30).map(|at| record("s", json!({"id": null, "at": at}))).collect();
    write(&sandbox, &catalog, &messages).exits(0);
    assert_mentions(&failure(&write(&sandbox, &catalog, &messages[..1])), &["would delete 29 of the tab's 30 rows"]);
    assert_mentions(&failure(&write(&sandbox, &[entry("s", "append_dedup")], &[])), &["was made with no key"]);
    assert_eq!(sandbox.rows("s").len(), 31);
}

#[test]
fn a_refresh_removes_older_generations_over_several_attempts() {
    for mode in ["append", "append_dedup"] {
        let sandbox = Sandbox::default();
        write(&sandbox, &generation(mode, 1, 0), &completed(1..=30)).exits(0);
        let attempt = [records([1, 31]), vec![state("s", 1), status("s", "INCOMPLETE")]].concat();
        assert_eq!(states(&write(&sandbox, &generation(mode, 2, 2), &attempt).exits(0)), [(1, 2.0)]);
        assert_eq!(ids(&sandbox).len(), 31);
        write(&sandbox, &generation(mode, 2, 2), &completed([2])).exits(0);
        assert_eq!(ids(&sandbox), [1, 2, 31]);
        write(&sandbox, &generation(mode, 3, 0), &completed([4])).exits(0);
        assert_eq!(ids(&sandbox), [1, 2, 4, 31]);
        write(&sandbox, &generation(mode, 4, 4), &completed([])).exits(0);
        assert_eq!(sandbox.rows("s"), ["id,at,_sync_generation"]);
    }
}

#[test]
fn rows_without_a_generation_count_as_the_first_that_comes() {
    let sandbox = Sandbox::default();
    write(&sandbox, &[entry("s", "append")], &records([1])).exits(0);
    write(&sandbox, &generation("append", 5, 5), &completed([])).exits(0);
    write(&sandbox, &generation("append", 5, 5), &completed([1])).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,at", "1,1", "1,1"]);
    write(&sandbox, &generation("append", 6, 6), &completed([2])).exits(0);
    assert_eq!(ids(&sandbox), [2]);
}

#[test]
fn a_refresh_wins_over_the_cursors_and_deletes_before_it() {
    let sandbox = Sandbox::default();
    let before = [json!({"id": 1, "at": 9}), json!({"id": 2, "at": 9, "_ab_cdc_deleted_at": "then"})];
    write(&sandbox, &generation("append_dedup", 1, 0), &before.map(|data| record("s", data))).exits(0);
    write(&sandbox, &generation("append_dedup", 2, 2), &completed([1, 2])).exits(0);
    assert_eq!(sandbox.rows("s")[1..], ["1,1,2", "2,1,2"]);
}

#[test]
fn an_overwrite_starts_its_generation() {
    let sandbox = Sandbox::default();
    write(&sandbox, &generation("append_dedup", 1, 1), &completed([1])).exits(0);
    write(&sandbox, &generation("overwrite", 2, 2), &completed([2])).exits(0);
    write(&sandbox, &generation("append_dedup", 2, 2), &completed([3])).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,at", "2,1", "3,1"]);
}

#[test]
fn a_source_cannot_set_a_rows_generation() {
    let messages = [record("s", json!({"id": 1, "_sync_generation": 0}))];
    let finished = write(&Sandbox::default(), &generation("append", 1, 1), &messages);
    assert_mentions(&failure(&finished), &["config_error", "_sync_generation"]);
}

#[test]
fn an_adopted_none_is_a_null_cursor() {
    let made = r#"[s]
          | A      | B    | C
        1 | "at"   | "id" | "n"
        2 | "None" | 1    | "old""#;
    let sandbox = Sandbox::default();
    sandbox.edit(table::typing(made));
    let messages = [record("s", json!({"id": 1, "at": "01KDVDNA00", "n": "new"}))];
    write(&sandbox, &[entry("s", "append_dedup")], &messages).exits(0);
    assert_eq!(sandbox.rows("s")[1..], ["01KDVDNA00,1,new"]);
}

#[test]
fn a_stream_that_was_cleared_may_change_its_mode_or_its_key() {
    let by_at = with(entry("s", "append_dedup"), json!({"primary_key": [["at"]]}));
    let sandbox = Sandbox::default();
    let messages = records([1, 1, 2]);
    let mut former = entry("s", "append");
    write(&sandbox, &[entry("s", "append")], &messages).exits(0);
    for (next, expected) in
        [(entry("s", "append_dedup"), vec![1, 2]), (by_at, vec![2]), (entry("s", "append"), vec![1, 1, 2])]
    {
        let catalog = [next.clone()];
        let before = sandbox.rows("s");
        assert_mentions(&failure(&write(&sandbox, &catalog, &messages)), &["config_error", "delete the tab's rows"]);
        assert_eq!(sandbox.rows("s"), before);

        let clear = with(std::mem::replace(&mut former, next), json!({"destination_sync_mode": "overwrite"}));
        write(&sandbox, &[clear], &[state("s", 1)]).exits(0);
        write(&sandbox, &catalog, &messages).exits(0);
        assert_eq!(ids(&sandbox), expected);
    }
}

#[test]
fn a_refresh_without_a_key_that_is_tried_again_holds_each_row_once() {
    let sandbox = Sandbox::default();
    write(&sandbox, &generation("append", 1, 1), &completed(1..=3)).exits(0);
    write(&sandbox, &generation("append", 2, 2), &records(1..=2)).exits(0);
    write(&sandbox, &generation("append", 2, 2), &completed(1..=3)).exits(0);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
}

#[test]
fn skip_existing_does_not_cost_a_refresh_its_rows() {
    let sandbox = Sandbox::default().with(json!({"skip_existing": true}));
    write(&sandbox, &generation("append", 1, 1), &completed(1..=3)).exits(0);
    write(&sandbox, &generation("append", 2, 2), &completed(1..=4)).exits(0);
    assert_eq!(ids(&sandbox), [1, 2, 3, 4]);
}

#[test]
fn a_connection_that_is_made_anew_retires_the_rows_of_higher_generations() {
    for mode in ["append_dedup", "append"] {
        let sandbox = Sandbox::default();
        for (number, rows) in [(5, 4), (6, 4), (1, 3), (2, 2)] {
            write(&sandbox, &generation(mode, number, number), &completed(1..=rows)).exits(0);
            assert_eq!(ids(&sandbox), Vec::from_iter(1..=rows), "{mode} {number}");
        }
    }
}

#[test]
fn an_overwrite_keeps_records_whose_key_repeats_or_is_null() {
    for odd in [json!(1), Json::Null] {
        let (sandbox, streams) = (Sandbox::default(), [entry("s", "overwrite")]);
        write(&sandbox, &streams, &completed(7..=9)).exits(0);
        let messages = [records([1]), vec![record("s", json!({"id": odd, "at": 2}))], completed([2])].concat();
        for _ in 0..2 {
            write(&sandbox, &streams, &messages).exits(0);
            assert_eq!(
                sandbox.tab("s").rows[1..].iter().map(|row| &*row[1].shown).collect::<Vec<_>>(),
                ["1", "2", "1"]
            );
        }
    }
}
