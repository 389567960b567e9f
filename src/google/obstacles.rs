//! Names the protected range or the merge that made the API refuse a sub-request. Its own message names neither, and
//! may be localised, so the request's cells are compared with the tab. Nothing here does I/O.

use google_sheets4::api::GridRange;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::reply::{self, SpreadsheetReply};
use crate::error::{Error, ErrorKind};
use crate::model::grid::{Position, Span};
use crate::tab::snapshot::{Area, Lock, Snapshot};

/// The cells that one sub-request works on.
#[derive(Debug)]
pub struct Reach {
    sheet: i32,
    written: Area,
    /// The cells that it takes or puts as a whole, and so must not hold part of a merge.
    whole: Vec<Area>,
}

impl Reach {
    /// Returns `None` if the request with this index in a `batchUpdate` changes no cells.
    pub fn of_request(body: &[u8], index: usize) -> Option<Self> {
        #[derive(Deserialize)]
        struct Batch<'a> {
            #[serde(borrow)]
            requests: Vec<&'a RawValue>,
        }

        let batch: Batch<'_> = serde_json::from_slice(body).ok()?;
        let request: Json = serde_json::from_str(batch.requests.get(index)?.get()).ok()?;
        let (kind, request) = request.as_object()?.iter().next()?;
        let (written, whole) = match kind.as_str() {
            "updateCells" if request["range"].is_null() => (block(request)?, Vec::new()),
            "updateCells" | "repeatCell" => (request["range"].clone(), Vec::new()),
            "appendCells" | "appendDimension" => (json!({"sheetId": request["sheetId"]}), Vec::new()),
            "insertDimension" | "deleteDimension" | "updateDimensionProperties" => {
                (lines(&request["range"]), Vec::new())
            }
            "unmergeCells" => (request["range"].clone(), vec![request["range"].clone()]),
            "copyPaste" => {
                (request["destination"].clone(), vec![request["source"].clone(), request["destination"].clone()])
            }
            "moveDimension" => {
                let source = lines(&request["source"]);
                let below_destination =
                    json!({"sheetId": source["sheetId"], "startRowIndex": request["destinationIndex"]});
                (source.clone(), vec![source, below_destination])
            }
            _ => return None,
        };
        let parse = |range: Json| serde_json::from_value::<GridRange>(range).ok();
        let written = parse(written)?;
        let whole = whole.into_iter().filter_map(parse).filter(|range| range.sheet_id == written.sheet_id);
        Some(Self {
            sheet: written.sheet_id?,
            whole: whole.map(|range| reply::area(&range)).collect(),
            written: reply::area(&written),
        })
    }

    /// Finds the request's tab in a reply with the [`reply::obstacle_fields`].
    pub fn tab(&self, reply: SpreadsheetReply) -> Option<Snapshot> {
        Some(reply.sheets.into_iter().find(|sheet| sheet.id() == self.sheet)?.into_snapshot(&[]))
    }

    pub fn blocking_lock(&self, tab: &Snapshot) -> Option<Error> {
        let blocks = |lock: &&Lock| {
            let Area { rows, columns } = overlap(&overlap(&lock.area, &self.written), &grid(tab));
            rows.iter().any(|row| columns.iter().any(|column| lock.covers(row, column)))
        };
        let lock = tab.locks.iter().find(blocks)?;
        let description = lock.description.as_ref().map(|text| format!(" ({text:?})")).unwrap_or_default();
        let [locked, written] = [&lock.area, &self.written].map(|area| a1(area, tab));
        let written = if written == locked { "it" } else { &written };
        let problem =
            format!("tab {:?}: {locked} is protected{description}, so sheetsync cannot change {written}", tab.title);
        Some(Error::new(ErrorKind::Sheet, problem).advise(
            "Nothing of this flush was written. Under Data > Protect sheets and ranges, add sheetsync's account to the range's \
             editors, or have the range only show a warning.",
        ))
    }

    pub fn blocking_merge(&self, tab: &Snapshot) -> Option<Error> {
        let is_cut = |merge: &&Area| {
            let mut shared = self.whole.iter().map(|area| overlap(merge, area));
            shared.any(|shared| !shared.rows.is_empty() && !shared.columns.is_empty() && shared != **merge)
        };
        let merge = a1(tab.merges.iter().find(is_cut)?, tab);
        let problem = format!(
            "tab {:?}: the merged cells {merge} keep sheetsync from changing {}",
            tab.title,
            a1(&self.written, tab)
        );
        Some(Error::new(ErrorKind::Sheet, problem).advise(format!(
            "Nothing of this flush was written. Select {merge}, and choose Format > Merge cells > Unmerge."
        )))
    }
}

/// The range that an `updateCells` covers from its `start`.
fn block(request: &Json) -> Option<Json> {
    let start = &request["start"];
    let (top, left) = (start["rowIndex"].as_u64()?, start["columnIndex"].as_u64()?);
    let rows = request["rows"].as_array()?;
    let width = rows.iter().filter_map(|row| row["values"].as_array()).map(Vec::len).max()?;
    Some(json!({
        "sheetId": start["sheetId"],
        "startRowIndex": top,
        "endRowIndex": top + rows.len() as u64,
        "startColumnIndex": left,
        "endColumnIndex": left + width as u64,
    }))
}

/// A `DimensionRange` as a `GridRange`.
fn lines(range: &Json) -> Json {
    let [start, end] = if range["dimension"] == "ROWS" {
        ["startRowIndex", "endRowIndex"]
    } else {
        ["startColumnIndex", "endColumnIndex"]
    };
    json!({"sheetId": range["sheetId"], start: range["startIndex"], end: range["endIndex"]})
}

/// The grid, and the row and the column that an insert at its edge would add.
fn grid(tab: &Snapshot) -> Area {
    Area { rows: Span::first(tab.height + 1), columns: Span::first(tab.width + 1) }
}

fn overlap(a: &Area, b: &Area) -> Area {
    fn shared<P: Position>(a: Span<P>, b: Span<P>) -> Span<P> {
        Span::new(a.start.max(b.start), a.end.min(b.end))
    }

    Area { rows: shared(a.rows, b.rows), columns: shared(a.columns, b.columns) }
}

/// An area as people name it, such as `C2:C9`, `C2:C`, `C:C` or `4:5`.
fn a1(area: &Area, tab: &Snapshot) -> String {
    let Area { rows, columns } = area;
    let last_column = (columns.end - 1).min(grid(tab).columns.end - 2).max(columns.start);
    let is_open = |end: u32| end == reply::OPEN_END;
    match (is_open(rows.end.index()), is_open(columns.end.index()) && columns.start.index() == 0) {
        (true, true) if rows.start.index() == 0 => "the whole tab".into(),
        (true, _) if rows.start.index() == 0 => format!("{}:{}", columns.start.letters(), last_column.letters()),
        (true, _) => format!("{}:{}", columns.start.a1(rows.start), last_column.letters()),
        (false, true) => format!("{}:{}", rows.start.number(), rows.end.index()),
        (false, false) if rows.len() == 1 && columns.len() == 1 => columns.start.a1(rows.start),
        (false, false) => format!("{}:{}", columns.start.a1(rows.start), last_column.a1(rows.end - 1)),
    }
}
