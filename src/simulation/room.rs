//! Keeps a spreadsheet nearly full. A ballast tab takes all the cells but those that the writers cannot do without.

use serde_json::json;

use super::history::History;
use super::script::{FIELDS, Script};
use super::view::{View, tab_of};
use super::{BOOK, MAX_CELLS};
use crate::emulator::{Emulator, Tab};
use crate::model::stream::{Mode, Stream, Style};

/// The spreadsheet's first tab.
const BALLAST: i32 = 0;
/// The rows that a precondition compares for one delete: the header, the row, the row that moves into it, and the
/// rows on either side of the end of the data.
const ROWS_FOR_ONE_CHANGE: usize = 5;
const REMOVED_WIDTH: usize = 7;
const OVERVIEW_CELLS: usize = 100;
/// What one commit can add to the baseline's tab, where every column is as long as the longest.
const BASELINE_CELLS: usize = 24;

/// Makes the ballast one column that fills the spreadsheet.
pub fn fill(sheets: &Emulator) {
    resize_ballast(sheets, 1);
    resize_ballast(sheets, MAX_CELLS);
    let cell = json!({"userEnteredValue": {"stringValue": "ballast"}});
    let write = json!({"updateCells": {"start": {"sheetId": BALLAST}, "rows": [{"values": [cell]}], "fields": "*"}});
    sheets.edit(BOOK, json!([write])).unwrap();
}

/// Frees what the changes on their way need, and no more, as an owner would who is warned of the limit.
pub fn make_room(sheets: &Emulator, script: &Script, histories: &[History]) {
    let tabs = sheets.tabs(BOOK);
    let cells = |tab: &Tab| tab.row_count * tab.column_count;
    let used: usize = tabs.iter().filter(|tab| tab.id != BALLAST).map(cells).sum();
    let needs = script.streams.iter().zip(histories).map(|(stream, history)| needed(&tabs, script, stream, history));
    let (growth, scratch) = needs.fold((0, 0), |(growth, scratch), need| (growth + need.0, need.1.max(scratch)));
    let ballast = MAX_CELLS - used - growth - scratch;
    if tabs.iter().any(|tab| tab.id == BALLAST && tab.row_count > ballast) {
        resize_ballast(sheets, ballast);
    }
}

/// The cells that a stream's pending changes can add for good, and those that its smallest commit borrows.
fn needed(tabs: &[Tab], script: &Script, stream: &Stream, history: &History) -> (usize, usize) {
    let tab = tab_of(tabs, &stream.name);
    let view = tab.and_then(View::new);
    let (height, width) = tab.map_or((0, 0), |tab| (tab.row_count, tab.column_count));
    let missing_columns =
        view.as_ref().map_or(FIELDS.len(), |view| view.field_columns.iter().filter(|column| column.is_none()).count());
    let has_row = |key: &str| view.iter().flat_map(View::records).any(|(_, shown)| shown == key);
    let pending = history.keys.iter().filter(|(_, history)| history.pending().any(|event| !event.deletes));
    let new_rows = pending.filter(|(key, _)| stream.key.is_empty() || !has_row(key)).count();
    let (new_height, new_width) = (height.max(2) + new_rows, width + missing_columns);

    // The first restore adds a column to `Removed`.
    let entries = tabs.iter().find(|tab| tab.title == "Removed").map_or(0, |tab| tab.row_count);
    let kept = history.remarks.len() + if history.has_edits { height * width } else { 0 };
    let archive = if kept == 0 { 0 } else { (kept + 2) * REMOVED_WIDTH + entries };
    let overview = if stream.options.style == Style::Rich { OVERVIEW_CELLS } else { 0 };
    let growth = new_height * new_width - height * width + archive + overview + BASELINE_CELLS;

    // A replace is one commit, after a stage. A Table's hidden rows are read from a copy of the tab.
    let is_replace = stream.mode == Mode::Replace;
    let compared_rows = if is_replace { new_height + 1 } else { ROWS_FOR_ONE_CHANGE };
    let copies = usize::from(is_replace) + usize::from(script.has_tables);
    (growth, (2 * compared_rows + 1) * (new_width + 2) + copies * new_height * new_width)
}

fn resize_ballast(sheets: &Emulator, rows: usize) {
    let properties = json!({"sheetId": BALLAST, "gridProperties": {"rowCount": rows, "columnCount": 1}});
    let fields = "gridProperties(rowCount,columnCount)";
    sheets.edit(BOOK, json!([{"updateSheetProperties": {"properties": properties, "fields": fields}}])).unwrap();
}
