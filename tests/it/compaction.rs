//! Rows are moved and used again after deletes, and people's formats and totals stay where they belong.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::engine::{WRITE, deletes, filter_out, ids, puts, seeded, set, write};
use crate::support::mock::{Mock, reply};
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::{Sandbox, table};

/// The records 1 to 5, once 2 is deleted.
const SWAPPED: [u32; 4] = [1, 5, 3, 4];
const SHIFTED: [u32; 4] = [1, 3, 4, 5];

/// The records 1 to 5 in a tab that has only our columns. Each is in the row whose index is its id.
fn bare(settings: Json) -> Sandbox {
    let sandbox = Sandbox::default().with(settings);
    sandbox.edit(table::typing("[s]\n  | A | B\n1 | \"id\" | \"v\""));
    write(&sandbox, puts(1..6, 1));
    sandbox
}

fn comment_on(sandbox: &Sandbox, row: u32) {
    sandbox.edit(json!([{"insertComment": {"coordinate": {"sheetId": 1, "rowIndex": row}, "content": "Why?"}}]));
}

fn after_delete(sandbox: &Sandbox) -> Vec<u32> {
    write(sandbox, deletes(2..3, 2));
    ids(sandbox)
}

#[test]
fn auto_removes_the_row_only_beside_a_persons_column() {
    let links = r#"=ARRAYFORMULA({"Stripe";IF(A2:A="";"";HYPERLINK("https://example.com/"&A2:A;"Open"))})"#;
    for (row, cell, expected) in [
        (0, json!(null), SWAPPED),
        (0, json!({"userEnteredFormat": {"backgroundColor": {"red": 1}}}), SWAPPED),
        (0, json!(links), SWAPPED),
        (0, json!("Owner"), SHIFTED),
        (0, json!("=ARRAYFORMULA(A:A)"), SHIFTED),
        (4, json!("a remark under no header"), SHIFTED),
        (4, json!({"note": "a note"}), SHIFTED),
    ] {
        let sandbox = bare(json!({}));
        enter(&sandbox, "s", row, 3, cell.clone());
        assert_eq!(after_delete(&sandbox), expected, "{cell}");
    }
}

#[test]
fn auto_removes_the_row_if_a_swap_would_change_one_with_a_comment() {
    let mut calls = Vec::new();
    for (compaction, row, expected) in
        [("auto", 2, SHIFTED), ("auto", 5, SHIFTED), ("auto", 3, SWAPPED), ("auto", 0, SWAPPED), ("swap", 5, SWAPPED)]
    {
        let sandbox = bare(json!({"compaction": compaction}));
        comment_on(&sandbox, row);
        sandbox.emulator.take_calls();
        assert_eq!(after_delete(&sandbox), expected, "{compaction}, with a comment in row {row}");
        calls.push(sandbox.emulator.take_calls().len());
    }
    assert!(calls.iter().all(|&count| count == calls[0]), "{calls:?}");
}

#[test]
fn a_new_record_does_not_inherit_a_comment_and_a_deleted_rows_comment_stops_no_swap() {
    let sandbox = bare(json!({}));
    comment_on(&sandbox, 1);
    write(&sandbox, deletes(1..2, 2) + &puts(6..7, 1));
    assert_eq!(ids(&sandbox), [2, 3, 4, 5, 6]);
    assert_eq!(after_delete(&sandbox), [6, 3, 4, 5]);
}

#[test]
fn auto_swaps_where_a_protection_forbids_removing_the_row() {
    let column = json!({"sheetId": 1, "startColumnIndex": 2, "endColumnIndex": 3});
    for (range, expected) in [(column, SWAPPED), (json!({"sheetId": 1, "endRowIndex": 1}), SHIFTED)] {
        let sandbox = seeded(json!({}), 5);
        comment_on(&sandbox, 5);
        sandbox.edit(json!([{"addProtectedRange": {"protectedRange": {"range": range}}}]));
        assert_eq!(after_delete(&sandbox), expected, "{range}");
    }
}

#[test]
fn a_service_that_refuses_to_show_comments_is_asked_once_in_a_run() {
    let sandbox = bare(json!({}));
    let (emulator, (note, refusals)) = (sandbox.emulator.clone(), std::sync::mpsc::channel());
    let google = Mock::start(move |request| {
        if !format!("{}{}", request.uri(), String::from_utf8_lossy(request.body())).contains("comment") {
            return emulator.handle(request.clone());
        }
        note.send(()).unwrap();
        reply(400, json!({"error": {"message": "Invalid JSON payload received."}}))
    });
    let sandbox = sandbox.with(json!({"api_url": google.url, "max_request_bytes": 1000}));
    write(&sandbox, deletes(2..3, 2) + &puts(3..60, 2));
    assert_eq!((ids(&sandbox).len(), refusals.try_iter().count()), (58, 1));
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
    let sandbox = seeded(json!({"compaction": "swap"}), 3);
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
