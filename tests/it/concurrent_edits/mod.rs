//! People edit a tab between our read and our write, with the precondition and without it.

mod contents;
mod races;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::Sandbox;
use crate::support::engine::{CHECKPOINT, WRITE, deletes, filter_out, ids, puts, seeded, set, write};
use crate::support::person::text;
use crate::support::process::assert_mentions;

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
    let sandbox = seeded(json!({"compaction": "swap"}), 6);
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
    let cells: usize =
        sandbox.tabs().into_iter().chain(sandbox.baseline_tab()).map(|tab| tab.row_count * tab.column_count).sum();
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
    assert_eq!(ids(&sandbox), [1, 2, 4, 5, 6]);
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

#[test]
fn a_record_typed_below_the_grid_during_a_delete_is_not_left_below_a_gap() {
    let sandbox = seeded(json!({"compaction": "swap"}), 3);
    let tab = sandbox.tab("s");
    sandbox.edit(json!([{"deleteDimension": {"range": {"sheetId": tab.id, "dimension": "ROWS", "startIndex": 4}}}]));
    let cells = [json!({"userEnteredValue": {"numberValue": 9}}), text("typed")];
    let typed = json!({"sheetId": tab.id, "rows": [{"values": cells}], "fields": "userEnteredValue"});
    before_the_next_write(&sandbox, json!({"appendCells": typed}));
    write(&sandbox, deletes(1..2, 5));
    assert_eq!(ids(&sandbox), [9, 2, 3]);
}
