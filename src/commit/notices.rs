//! The visible tabs that we keep for people: what they wrote beside deleted records, and harm that needs their hand.

use google_sheets4::api::AppendDimensionRequest;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::google::ranges::{self, Dimension};
use crate::google::requests::{NewSheet, Requests, cell_data};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::grid::{Column, Row};
use crate::plan::ArchivedCell;

const REMOVED_HEADER: [&str; ArchivedCell::COLUMNS] = ["Removed at (UTC)", "Tab", "Key", "Column", "Value", "Note"];

/// This many of the longest sentences fit in a cell.
const MAX_DETAILS_PER_CELL: usize = 100;

/// How sheetsync itself can mend a stopped tab. A tab without a key cannot be mirrored.
pub fn resync_advice(is_keyed: bool) -> String {
    let how = if is_keyed {
        "send the whole data with `sheetsync sync FILE --mode mirror`, or run `sheetsync stripe --resync`"
    } else {
        "send the whole data with `sheetsync sync FILE --mode replace`"
    };
    format!("Or restore people's own cells there, and have sheetsync mend its columns: {how}.")
}

/// What a commit without the precondition may have done to a tab.
#[derive(Clone, Debug)]
pub struct Harm {
    /// The end of a sentence that starts with "because".
    pub summary: String,
    /// One sentence for each row that may be harmed.
    pub details: Vec<String>,
}

fn add(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    title: &str,
    rows: &[Vec<Value>],
    frozen_rows: u32,
) -> i32 {
    let id = new_sheet_id();
    let title = spreadsheet.free_title(title);
    let height = rows.len() as u32 + frozen_rows;
    let width = rows[0].len() as u32;
    requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows, hidden: false });
    requests.values(id, Row::FIRST, Column::FIRST, rows);
    spreadsheet.put(Sheet { id, title, height, width, ..Sheet::default() });
    id
}

/// Adds one row for each cell to the `Removed` tab, which is made when it is first needed.
pub fn archive_cells(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    tab: &str,
    cells: &[ArchivedCell],
    now: Timestamp,
) {
    if cells.is_empty() {
        return;
    }
    let known = spreadsheet.metadata.removed_tab.filter(|&id| spreadsheet.sheet(id).is_some());
    let id =
        known.unwrap_or_else(|| add(requests, spreadsheet, "Removed", &[REMOVED_HEADER.map(Value::text).to_vec()], 1));
    spreadsheet.metadata.removed_tab = Some(id);
    let when = cell_data(&Value::Number(Moment::Instant(now).serial(&TimeZone::UTC)), CellKind::Time.format());
    let row = |cell: &ArchivedCell| {
        let text = |text: &str| cell_data(&Value::text(text), None);
        let mut value = cell_data(&cell.value, cell.format.clone());
        if let Some(runs) = &cell.runs {
            value["textFormatRuns"] = runs.clone();
        }
        let note = text(cell.note.as_deref().unwrap_or(""));
        vec![when.clone(), text(tab), text(&cell.record), text(&cell.column), value, note]
    };
    let rows: Vec<_> = cells.iter().map(row).collect();
    // People may have deleted columns, and `appendCells` adds none.
    if let Some(sheet) = spreadsheet.sheets.iter_mut().find(|sheet| sheet.id == id) {
        let missing = (REMOVED_HEADER.len() as u32).saturating_sub(sheet.width);
        if missing > 0 {
            requests.push(AppendDimensionRequest {
                sheet_id: Some(id),
                dimension: Some(Dimension::Columns.name()),
                length: ranges::index(missing),
            });
        }
        (sheet.height, sheet.width) = (sheet.height + cells.len() as u32, sheet.width + missing);
    }
    requests.append_cells(id, rows, "userEnteredValue,userEnteredFormat,textFormatRuns");
}

/// Adds the tab whose deletion tells us that a person has mended the damage. It takes at most `room` cells.
pub fn report_damage(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    sheet: i32,
    harm: &Harm,
    room: u64,
) -> Option<i32> {
    let Sheet { title: tab, state, .. } = spreadsheet.sheet(sheet)?;
    let advice = [
        format!("Syncing of the tab {tab:?} has stopped, because {}.", harm.summary),
        "Check those rows against File > Version history, and mend them. Then delete this tab, and syncing goes on."
            .into(),
        resync_advice(state.as_ref().is_some_and(|state| !state.key.is_empty())),
    ];
    // In a nearly full spreadsheet, several sentences share a cell.
    let spare = usize::try_from(room).unwrap_or(usize::MAX).checked_sub(advice.len() + 1)? + 1;
    let per_cell = harm.details.len().div_ceil(spare).clamp(1, MAX_DETAILS_PER_CELL);
    let details = harm.details.chunks(per_cell).map(|details| details.join("\n")).take(spare);
    let lines: Vec<_> = advice.into_iter().chain(details).map(|line| vec![Value::text(line)]).collect();
    Some(add(requests, spreadsheet, "Sync stopped", &lines, 0))
}
