//! Rows are moved and used again after deletes, and people's formats and totals stay where they belong.

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::engine::{WRITE, deletes, filter_out, ids, puts, seeded, set, write};
use crate::support::process::assert_mentions;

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
