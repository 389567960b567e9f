//! Living with people, other processes and bad records, through the binary. What a table can show is in fixtures/.

mod races;

use std::fs;
use std::ops::Range;

use hyper::Request;
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::process::assert_mentions;
use crate::support::{Finished, SPREADSHEET, Sandbox, table};

const WRITE: [&str; 3] =
    ["write", "--catalog", r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]],"newer_than_field":"v"}}]}"#];
const CHECKPOINT: &str = "{\"type\":\"source_state\",\"source_state\":{\"data\":1}}\n";
const REJECTS: &str = "sheetsync-rejects.jsonl";

fn message(data: Json) -> String {
    format!("{}\n", json!({"type": "record", "record": {"stream": "s", "data": data}}))
}

fn puts(ids: Range<u32>, version: u32) -> String {
    ids.map(|id| message(json!({"id": id, "v": version}))).collect()
}

fn deletes(ids: Range<u32>, version: u32) -> String {
    ids.map(|id| message(json!({"id": id, "v": version, "deleted": true}))).collect()
}

#[track_caller]
fn write(sandbox: &Sandbox, input: impl AsRef<[u8]>) -> Finished {
    sandbox.run(&WRITE, input).exits(0)
}

/// The tab has the sheet id 1, and each record is in the row whose index is its id.
fn seeded(settings: Json, records: u32) -> Sandbox {
    let sandbox = Sandbox::default().with(settings);
    sandbox.edit(table::typing("[s]\n  | A | B | C\n1 | \"id\" | \"v\" | \"Owner\""));
    write(&sandbox, puts(1..records + 1, 1));
    sandbox
}

fn ids(sandbox: &Sandbox) -> Vec<u32> {
    sandbox.tab("s").rows[1..].iter().map(|row| row[0].shown.parse().unwrap()).collect()
}

fn set(sandbox: &Sandbox, rows: Range<u32>, columns: Range<u32>, cell: Json, fields: &str) {
    let range = json!({"sheetId": 1, "startRowIndex": rows.start, "endRowIndex": rows.end,
        "startColumnIndex": columns.start, "endColumnIndex": columns.end});
    sandbox.edit(json!([{"repeatCell": {"range": range, "cell": cell, "fields": fields}}]));
}

fn filter_out(sandbox: &Sandbox, id: u32) {
    let specs = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": [id.to_string()]}}]);
    sandbox.edit(json!([{"setBasicFilter": {"filter": {"range": {"sheetId": 1}, "filterSpecs": specs}}}]));
}

#[test]
fn colours_and_notes_stay_with_their_record() {
    let changes =
        [("tail swap", deletes(2..3, 2)), ("donation", deletes(2..3, 2) + &puts(7..8, 1)), ("append", puts(7..9, 1))];
    for (name, change) in &changes {
        for (compaction, filtered) in [("swap", false), ("swap", true), ("shift", false), ("shift", true)] {
            let sandbox = seeded(json!({"compaction": compaction}), 6);
            for (id, colour) in [(2, "red"), (6, "blue")] {
                let cell = json!({"note": colour, "userEnteredFormat": {"backgroundColor": {colour: 1}}});
                set(&sandbox, id..id + 1, 0..3, cell, "note,userEnteredFormat");
            }
            if filtered {
                filter_out(&sandbox, 3);
            }
            let dress = |id: u32| {
                let row = ids(&sandbox).iter().position(|&found| found == id)?;
                let cells = sandbox.tab("s").rows.swap_remove(row + 1).into_iter();
                let dressed = cells.map(|cell| (cell.note, cell.format.filter(|format| *format != json!({}))));
                Some(dressed.filter(|dress| *dress != (None, None)).collect::<Vec<_>>())
            };
            let blue = dress(6).unwrap();
            assert_eq!(blue.len(), 3);
            write(&sandbox, change);
            // This one lands in the row that a swap vacated.
            write(&sandbox, puts(9..10, 1));
            let case = format!("{name} under {compaction}, filtered: {filtered}");
            assert_eq!(dress(6), Some(blue), "{case}");
            for id in ids(&sandbox).into_iter().filter(|id| ![2, 6].contains(id)) {
                assert_eq!(dress(id), Some(vec![]), "record {id} after {case}");
            }
            assert_eq!(sandbox.tab("s").filtered, filtered, "{case}");
            assert_eq!(dress(2).is_none(), *name != "append", "{case}");
            if *name != "append" {
                assert_mentions(&sandbox.rows("Removed").join("\n"), &[",s,2,Owner,,red"]);
            }
        }
    }
}

#[test]
fn a_persons_date_format_is_kept_and_reaches_new_rows() {
    let sandbox = seeded(json!({"streams": {"s": {"types": {"v": "time"}}}}), 3);
    let format = json!({"userEnteredFormat": {"numberFormat": {"type": "DATE", "pattern": "dd/mm/yyyy"}}});
    set(&sandbox, 1..sandbox.tab("s").row_count as u32, 1..2, format, "userEnteredFormat");
    write(&sandbox, puts(3..6, 1_700_000_000));
    assert_eq!(sandbox.rows("s")[2..], ["2,01/01/1970", "3,14/11/2023", "4,14/11/2023", "5,14/11/2023"]);
}

#[test]
fn a_labelled_totals_row_is_never_swapped_up_and_the_row_above_it_is_used_again() {
    let sandbox = seeded(json!({}), 3);
    set(&sandbox, 4..5, 0..1, json!({"userEnteredValue": {"stringValue": "Total"}}), "userEnteredValue");
    set(&sandbox, 4..5, 1..2, json!({"userEnteredValue": {"formulaValue": "=SUM(B2:B4)"}}), "userEnteredValue");
    write(&sandbox, deletes(1..2, 2));
    write(&sandbox, puts(4..5, 1));
    assert_eq!(sandbox.rows("s")[1..], ["3,1", "2,1", "4,1", "Total,=SUM(B2:B4)"]);
}

#[test]
fn churn_never_grows_the_grid() {
    for compaction in ["swap", "shift"] {
        let sandbox = seeded(json!({"compaction": compaction}), 30);
        let height = sandbox.tab("s").row_count;
        for first in (1..60).step_by(10) {
            let (gone, new) = (deletes(first..first + 10, 2), puts(first + 30..first + 40, 1));
            let runs = if first % 20 == 1 { vec![gone + &new] } else { vec![gone, new] };
            runs.iter().for_each(|input| drop(write(&sandbox, input)));
            assert!(sandbox.tab("s").row_count <= height, "{compaction} grew the grid past {height} rows");
        }
        let mut found = ids(&sandbox);
        if compaction == "swap" {
            found.sort_unstable();
        }
        assert_eq!(found, Vec::from_iter(61..91), "{compaction}");
    }
}

#[test]
fn a_full_spreadsheet_still_accepts_deletes() {
    for (compaction, left) in [("swap", [30, 2]), ("shift", [2, 3])] {
        let sandbox = seeded(json!({"compaction": compaction}), 30);
        let cells: usize = sandbox.tabs().iter().map(|tab| tab.row_count * tab.column_count).sum();
        let sandbox = sandbox.with(json!({"max_cells": cells}));
        sandbox.run(&WRITE, puts(100..5000, 1)).exits(1);
        write(&sandbox, deletes(1..2, 2));
        assert_eq!((&ids(&sandbox)[..2], ids(&sandbox).len()), (&left[..], 29));
    }
}

fn cache_file(sandbox: &Sandbox) -> std::path::PathBuf {
    fs::read_dir(sandbox.folder().join("cache")).unwrap().next().unwrap().unwrap().path()
}

#[test]
fn a_bad_cache_costs_one_rescan_and_a_good_one_none() {
    type Spoil = fn(&Sandbox);
    let cases: [(&str, Spoil, [usize; 2]); 5] = [
        ("good", |_| {}, [0, 0]),
        ("missing", |sandbox| fs::remove_file(cache_file(sandbox)).unwrap(), [1, 0]),
        ("corrupt", |sandbox| fs::write(cache_file(sandbox), "sheetsync row map 1\nnonsense").unwrap(), [1, 0]),
        (
            "stale",
            |sandbox| {
                let old = fs::read(cache_file(sandbox)).unwrap();
                write(sandbox, deletes(2..3, 2));
                write(sandbox, puts(2..3, 3));
                fs::write(cache_file(sandbox), old).unwrap();
            },
            [1, 0],
        ),
        (
            "unwritable",
            |sandbox| {
                fs::remove_dir_all(sandbox.folder().join("cache")).unwrap();
                sandbox.file("cache", "a file in the folder's place");
            },
            [1, 1],
        ),
    ];
    for (name, spoil, expected) in cases {
        let sandbox = seeded(json!({}), 5);
        spoil(&sandbox);
        let scans = [8, 9].map(|version| {
            sandbox.emulator.take_calls();
            write(&sandbox, puts(5..6, version));
            sandbox.emulator.take_calls().iter().filter(|call| call.path.contains("/values:")).count()
        });
        assert_eq!(scans, expected, "{name}");
        let rows = sandbox.rows("s");
        assert_eq!((rows.len(), rows.iter().filter(|row| *row == "5,9").count()), (6, 1), "{name}");
    }
}

#[test]
fn vanished_rows_are_named() {
    let sandbox = seeded(json!({}), 5);
    let range = json!({"sheetId": 1, "dimension": "ROWS", "startIndex": 2, "endIndex": 4});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    assert_mentions(&write(&sandbox, puts(5..6, 2)).stderr, &["2 rows vanished", r#""2", "3""#, "resync"]);
    assert_eq!(sandbox.rows("s")[1..], ["1,1", "4,1", "5,2"]);
}

#[test]
fn a_restored_version_is_reported() {
    let sandbox = seeded(json!({}), 3);
    let everything = json!({"developerMetadataLookup": {"visibility": "DOCUMENT"}});
    let search = hyper::Request::post(format!("/v4/spreadsheets/{SPREADSHEET}/developerMetadata:search"));
    let body = json!({"dataFilters": [everything]}).to_string().into();
    let reply = sandbox.emulator.handle(search.header("authorization", "Bearer emulator").body(body).unwrap());
    let earlier: Json = serde_json::from_slice(reply.body()).unwrap();

    write(&sandbox, puts(4..5, 1));
    set(&sandbox, 4..5, 0..2, json!({}), "userEnteredValue");
    sandbox.edit(json!([{"deleteDeveloperMetadata": {"dataFilter": everything}}]));
    for mut entry in earlier["matchedDeveloperMetadata"].as_array().unwrap().clone() {
        entry["developerMetadata"]["location"].as_object_mut().unwrap().remove("locationType");
        sandbox.edit(json!([{"createDeveloperMetadata": {"developerMetadata": entry["developerMetadata"]}}]));
    }
    assert_mentions(&write(&sandbox, puts(5..6, 1)).stderr, &["version history", "lost", "resync"]);
    assert_eq!(ids(&sandbox), [1, 2, 3, 5]);
}

#[test]
fn the_last_500_deletes_stop_late_updates_even_without_a_cache() {
    let sandbox = seeded(json!({}), 501);
    write(&sandbox, deletes(1..2, 5));
    write(&sandbox, deletes(2..502, 5));
    fs::remove_file(cache_file(&sandbox)).unwrap();
    write(&sandbox, puts(1..502, 4));
    assert_eq!(ids(&sandbox), [1]);
    write(&sandbox, puts(2..3, 5) + &puts(3..4, 6));
    assert_eq!(ids(&sandbox), [1, 3]);
}

#[test]
fn two_processes_at_once_lose_nothing() {
    let sandbox = seeded(json!({"flush_interval_ms": 1}), 10);
    let mut writers = [0, 5].map(|offset| (sandbox.start(&WRITE), offset));
    for round in 1..6 {
        for (writer, offset) in &mut writers {
            let id = *offset + round;
            writer.send(deletes(id..id + 1, 2) + &puts(id * 100..id * 100 + 2, 1) + CHECKPOINT);
        }
        writers.iter_mut().for_each(|(writer, _)| writer.wait_for("source_state"));
    }
    writers.into_iter().for_each(|(writer, _)| drop(writer.finish().exits(0)));
    let mut found = ids(&sandbox);
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter((1..11).flat_map(|id| [id * 100, id * 100 + 1])));
}

fn rejects(sandbox: &Sandbox) -> Vec<Json> {
    let text = fs::read_to_string(sandbox.folder().join(REJECTS)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bad_line_fails_the_run_or_is_kept_with_its_reason() {
    let start = r#"{"type":"record","record":{"stream":"s","data":{"id":7,"x":"#;
    let after_start = |rest: &[u8]| [start.as_bytes(), rest].concat();
    let (ours, none) = (json!("s"), Json::Null);
    let cases: [(Vec<u8>, &Json, &str, usize); 8] = [
        (after_start(b"1}}}"), &ours, "stream \"s\", key \"7\": the version field", 1),
        (after_start(b"oops"), &ours, "stream \"s\", key \"7\": not a message", 0),
        (after_start(b"\"\xff\"}}}"), &ours, "stream \"s\", key \"7\": invalid UTF-8", 0),
        (after_start(&[b'['; 200]), &ours, "stream \"s\", key \"7\": JSON nesting", 0),
        (after_start(&vec![b'1'; 17 << 20]), &ours, "stream \"s\", key \"7\": the line is longer", 0),
        (
            puts(7..8, 1).trim().replacen("record", "RECORD", 1).into(),
            &ours,
            "stream \"s\", key \"7\": the sync engine",
            0,
        ),
        (br#"{"type":"Source_State"}"#.into(), &none, "the sync engine has no message of type", 0),
        (puts(7..8, 1).trim().replace("\"s\"", "\"t\"").into(), &none, "stream \"t\" is not in the catalog", 1),
    ];
    for (line, stream, reason, echoes) in cases {
        let input = [puts(1..2, 1).as_bytes(), &line, b"\n", (puts(2..3, 1) + CHECKPOINT).as_bytes()].concat();
        let sandbox = Sandbox::default();
        let failed = sandbox.run(&WRITE, &input).exits(1);
        assert_mentions(&failed.stderr, &[&format!("line 2: {reason}")]);
        assert!(failed.payloads("source_state").is_empty() && !sandbox.folder().join(REJECTS).exists());

        let sandbox = sandbox.with(json!({"on_bad_record": "skip"}));
        let run = write(&sandbox, &input);
        assert_mentions(&run.stderr, &[reason, &format!("skipped 1 bad record: see {REJECTS}")]);
        assert_eq!((ids(&sandbox), run.messages().len()), (vec![1, 2], 3 + echoes), "{reason}");
        let [entry] = &rejects(&sandbox)[..] else { panic!("not one entry for {reason}") };
        assert_eq!((&entry["place"], &entry["stream"]), (&json!("line 2"), stream));
        assert_mentions(entry["reason"].as_str().unwrap(), &[reason]);
        assert_eq!(
            entry["record"],
            String::from_utf8_lossy(&line[..line.len().min(64 << 10)]).replace('\u{fffd}', "\\xff")
        );
    }
}

#[test]
fn rejects_are_private_appended_and_warned_of_once() {
    let sandbox = Sandbox::default().with(json!({"streams": {"s": {"on_bad_record": "skip"}}}));
    write(&sandbox, puts(1..2, 1));
    assert!(!sandbox.folder().join(REJECTS).exists());
    for total in [2, 4] {
        let run = write(&sandbox, message(json!({})).repeat(2));
        assert_eq!((run.stderr.matches("warning").count(), rejects(&sandbox).len()), (1, total));
    }
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&sandbox.folder().join(REJECTS).metadata().unwrap()) & 0o777,
        0o600
    );
    sandbox.run(&WRITE, "of no known stream").exits(1);
}

#[test]
fn a_record_that_cannot_be_kept_is_not_skipped() {
    for path in ["missing/rejects.jsonl", "input.jsonl"] {
        let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip", "rejects_file": path}));
        let other = sandbox.file("input.jsonl", CHECKPOINT);
        let run = sandbox.run(&WRITE, message(json!({})) + CHECKPOINT).exits(1);
        assert_mentions(&run.stderr, &["line 1: cannot keep a bad record", path]);
        assert!(run.payloads("source_state").is_empty());
        assert_eq!(fs::read_to_string(other).unwrap(), CHECKPOINT);
    }
}

fn text(text: &str) -> Json {
    json!({"userEnteredValue": {"stringValue": text}})
}

fn before_the_next_write(sandbox: &Sandbox, edit: Json) {
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::EditFirst(json!([edit])) });
}

/// The stream fails twice, naming `parts`, and goes on once the notice is deleted.
#[track_caller]
fn assert_stops_until_mended(sandbox: &Sandbox, input: &str, parts: &[&str]) {
    for _ in 0..2 {
        let run = sandbox.run(&WRITE, format!("{input}{CHECKPOINT}")).exits(1);
        assert_mentions(&run.stderr, parts);
        assert_eq!(run.payloads("source_state").len(), 0);
    }
    sandbox.edit(json!([{"deleteSheet": {"sheetId": sandbox.tab("Sync stopped").id}}]));
    write(sandbox, input);
}

#[test]
fn a_remark_typed_during_a_write_to_a_large_filtered_tab_moves_with_its_record() {
    let sandbox = seeded(json!({}), 6);
    sandbox.edit(json!([{"appendDimension": {"sheetId": 1, "dimension": "ROWS", "length": 70_000}}]));
    set(&sandbox, 6..7, 2..3, text("old"), "userEnteredValue");
    filter_out(&sandbox, 3);
    let start = json!({"sheetId": 1, "rowIndex": 6, "columnIndex": 2});
    before_the_next_write(
        &sandbox,
        json!({"updateCells": {"start": start, "rows": [{"values": [text("fresh")]}], "fields": "userEnteredValue"}}),
    );
    write(&sandbox, deletes(1..2, 2));
    let tab = sandbox.tab("s");
    assert_eq!((tab.rows[1][0].shown.as_str(), tab.rows[1][2].shown.as_str(), tab.filtered), ("6", "fresh", true));
}

#[test]
fn a_sort_under_a_write_that_has_no_room_for_a_precondition_stops_the_stream() {
    let mut sandbox = seeded(json!({}), 6);
    let cells: usize = sandbox.tabs().iter().map(|tab| tab.row_count * tab.column_count).sum();
    sandbox.config["max_cells"] = json!(cells + 8);
    let (range, specs) =
        (json!({"sheetId": 1, "startRowIndex": 1}), json!([{"dimensionIndex": 0, "sortOrder": "DESCENDING"}]));
    before_the_next_write(&sandbox, json!({"sortRange": {"range": range, "sortSpecs": specs}}));
    assert_stops_until_mended(&sandbox, &puts(1..2, 2), &["keys \"1\"", "2 (key \"6\")"]);
}

#[test]
fn a_full_spreadsheet_is_written_without_the_precondition_and_says_so_once() {
    let mut sandbox = seeded(json!({}), 6);
    let cells: usize = sandbox.tabs().iter().map(|tab| tab.row_count * tab.column_count).sum();
    sandbox.config["max_cells"] = json!(cells);
    let run = write(&sandbox, puts(1..3, 2) + &deletes(3..4, 2));
    assert_eq!(run.stderr.matches("too few free cells for the precondition").count(), 1);
    assert_eq!(ids(&sandbox), [1, 2, 6, 4, 5]);
}

#[test]
fn text_typed_over_a_version_does_not_freeze_its_record() {
    let sandbox = seeded(json!({}), 1);
    set(&sandbox, 1..2, 1..2, text("checked"), "userEnteredValue");
    write(&sandbox, puts(1..2, 2));
    assert_eq!(sandbox.tab("s").rows[1][1].shown, "2");
}

#[test]
fn a_deleted_tab_is_reported_as_it_starts_again() {
    let sandbox = seeded(json!({}), 2);
    sandbox.edit(json!([{"deleteSheet": {"sheetId": 1}}]));
    assert_mentions(&write(&sandbox, puts(3..4, 1)).stderr, &["vanished", "\"1\", \"2\""]);
}

#[test]
fn a_header_that_a_record_was_pasted_over_comes_back() {
    let sandbox = seeded(json!({}), 2);
    let row = |at: u32| json!({"sheetId": 1, "startRowIndex": at, "endRowIndex": at + 1});
    sandbox.edit(json!([{"copyPaste": {"source": row(2), "destination": row(0)}}]));
    assert_mentions(&write(&sandbox, puts(2..3, 2)).stderr, &["header", "duplicate"]);
    assert_eq!(ids(&sandbox), [2, 1, 2]);
}

#[test]
fn a_dead_process_cannot_land_its_commit_after_a_replay_that_changes_nothing() {
    let sandbox = seeded(json!({}), 3);
    let unversioned = ["write", "--catalog", r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]]}}]}"#];
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::Refuse(403) });
    sandbox.run(&unversioned, puts(4..5, 1)).exits(1);
    let commit = sandbox.emulator.take_calls().into_iter().rfind(|call| call.is_write).unwrap();

    sandbox.run(&unversioned, puts(4..5, 1) + &deletes(4..5, 2) + CHECKPOINT).exits(0);
    let late = Request::post(commit.path).header("authorization", "Bearer emulator").body(commit.body).unwrap();
    let reply = sandbox.emulator.handle(late);
    assert_mentions(&String::from_utf8_lossy(reply.body()), &["createDeveloperMetadata"]);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
}

#[test]
fn a_filter_that_cannot_be_set_again_does_not_cost_the_precondition() {
    let sandbox = seeded(json!({}), 6);
    let block = |left: u32, right: u32, top: u32, bottom: u32| json!({"sheetId": 1, "startRowIndex": top, "endRowIndex": bottom, "startColumnIndex": left, "endColumnIndex": right});
    let hide = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": ["3"]}}]);
    let owner = json!({"sheetId": 1, "dimension": "COLUMNS", "startIndex": 2, "endIndex": 3});
    sandbox.edit(json!([
        {"setBasicFilter": {"filter": {"range": block(0, 2, 0, 7), "filterSpecs": hide}}},
        {"mergeCells": {"range": block(2, 3, 5, 7), "mergeType": "MERGE_ALL"}},
        {"moveDimension": {"source": owner, "destinationIndex": 1}},
    ]));
    sandbox.emulator.take_calls();
    assert!(!write(&sandbox, puts(3..4, 2)).stderr.contains("precondition"));
    let writes = sandbox.emulator.take_calls().into_iter().filter(|call| call.is_write);
    assert_eq!(writes.map(|call| call.status).collect::<Vec<_>>(), [400, 200]);
    assert_eq!((sandbox.tab("s").rows[3][2].shown.as_str(), sandbox.tab("s").filtered), ("2", true));
}
