//! The Overview tab, so that a dead sync does not look like a quiet day. It rides along with commits that are made
//! anyway. Every name in it is a plain value, never part of a formula.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::TabStatus;
use crate::commit::extras::Extra;
use crate::commit::style::{header_format, set_width, warn_on_edit};
use crate::commit::{Draft, Origin, TabCommit};
use crate::google::ranges;
use crate::google::requests::{NewSheet, Requests};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::grid::{Column, Row, Span, onward};
use crate::model::stream::{Stream, Style};
use crate::tab::metadata::Section;
use crate::text::grouped;

pub const TITLE: &str = "Overview";
const HEADER: [(&str, u32); 4] =
    [("Stream", 200), ("Rows", 90), ("Last successful sync (UTC)", 200), ("Last error", 620)];
/// The share of the cap, a blank row and the header.
const TOP_ROWS: u32 = 3;
/// The cells of an Overview of one stream.
const MIN_CELLS: u64 = (TOP_ROWS as u64 + 1) * HEADER.len() as u64;

/// The Overview's part of the spreadsheet's entry.
#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub sheet: i32,
    /// How many streams the tab lists.
    #[serde(default)]
    pub lines: usize,
    /// The id of the stream in each of those rows, with spaces between. The tab is never read, so only this says which
    /// stream a person's remark is beside.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
}

/// One stream's row.
#[derive(PartialEq)]
struct Line {
    /// A short digest of the tab's name.
    id: String,
    cells: Vec<Value>,
}

impl Section for Overview {
    const NAME: &str = "overview";
}

/// The Overview's sheet id, unless it was never made or a person has deleted it.
pub fn sheet_id(spreadsheet: &SpreadsheetState) -> Option<i32> {
    let Overview { sheet, .. } = spreadsheet.metadata.sections.get()?;
    spreadsheet.sheet(sheet).map(|_| sheet)
}

/// Whether the Overview lists the stream, or would if it failed.
pub fn lists(spreadsheet: &SpreadsheetState, stream: &Stream) -> bool {
    stream.options.style == Style::Rich && sheet_id(spreadsheet).is_some()
}

/// The Overview comes with the first styled tab, if there is room.
pub fn add_if_missing(draft: &mut Draft<'_>, parts: &[TabCommit<'_>]) {
    let has_room = draft.free_cells().is_some_and(|free| free >= MIN_CELLS + 2 * parts.len() as u64);
    if has_room && parts.iter().any(|part| part.origin == Origin::New && draft.is_styled(part)) {
        draft.add_extra(Extra::overview(), create);
    }
}

/// Puts the Overview in place of the blank tab of a spreadsheet that we have just made.
pub fn replace_only_tab(draft: &mut Draft<'_>) {
    let ([Sheet { id: blank, .. }], None) = (&draft.spreadsheet.sheets[..], sheet_id(&draft.spreadsheet)) else {
        return;
    };
    let blank = *blank;
    draft.add_extra(Extra::overview(), |requests, spreadsheet| {
        create(requests, spreadsheet);
        requests.delete_sheet(blank);
        spreadsheet.remove(blank);
    });
}

/// Shows how many rows each plan leaves in its tab, and when.
pub fn record_plans(draft: &mut Draft<'_>, parts: &[TabCommit<'_>]) {
    let is_listed = |part: &&TabCommit<'_>| {
        draft.is_styled(part) && part.plan.stores_changes() && lists(&draft.spreadsheet, part.stream)
    };
    let listed: Vec<_> = parts.iter().filter(is_listed).collect();
    for TabCommit { plan, stream, .. } in &listed {
        let mut status = TabStatus::of(&draft.spreadsheet, &plan.state.name);
        status.note_sync(
            stream,
            Some(Span::new(plan.header.first_data_row(), plan.end).len().into()),
            draft.context.now,
        );
        status.store(&mut draft.spreadsheet, &plan.state.name);
    }
    if !listed.is_empty() {
        rewrite(draft);
    }
}

/// Stores these statuses, by the names of their tabs, and rewrites the Overview if that changes what it shows.
pub fn record(draft: &mut Draft<'_>, statuses: &[(String, TabStatus)]) {
    let before = lines(&draft.spreadsheet);
    statuses.iter().for_each(|(tab, status)| status.store(&mut draft.spreadsheet, tab));
    if lines(&draft.spreadsheet) != before {
        rewrite(draft);
    }
}

fn rewrite(draft: &mut Draft<'_>) {
    let spreadsheet = &mut draft.spreadsheet;
    if spreadsheet.listed_at.is_some() {
        forget_deleted_tabs(spreadsheet);
    } else if spreadsheet.sheets.iter().any(|sheet| !sheet.notes.is_empty()) {
        // A rival has committed, and may have changed a status that lies on a tab which we have not read since.
        return;
    }
    let (before, max_cells) = (draft.context.spreadsheet, draft.context.max_cells);
    draft.add_extra(Extra::overview(), |requests, spreadsheet| write(requests, spreadsheet, before, max_cells));
}

/// A stream that is failing or has a schedule keeps its status without a tab, until the notes' budget retires it.
fn forget_deleted_tabs(spreadsheet: &mut SpreadsheetState) {
    let tabs: BTreeSet<_> = spreadsheet.tabs().map(|state| state.name.to_lowercase()).collect();
    for (tab, status) in TabStatus::all(spreadsheet) {
        if !tabs.contains(&tab) && status.synced_at.is_some() && status.failure.is_none() {
            TabStatus { rows: None, synced_at: None, ..status }.store(spreadsheet, &tab);
        }
    }
}

/// The line of each stream, in the order of their labels. A label is the stream's name, with the tab's title if
/// another tab has the same stream.
fn lines(spreadsheet: &SpreadsheetState) -> Vec<Line> {
    let mut tabs_of = BTreeMap::<_, usize>::new();
    spreadsheet.tabs().for_each(|tab| *tabs_of.entry(&tab.stream).or_default() += 1);
    let label = |sheet: &Sheet| {
        let tab = sheet.state.as_ref()?;
        let is_shared = tabs_of[&tab.stream] > 1;
        Some((
            tab.name.to_lowercase(),
            if is_shared { format!("{} ({})", tab.stream, sheet.title) } else { tab.stream.clone() },
        ))
    };
    let mut labels: BTreeMap<_, _> = spreadsheet.sheets.iter().filter_map(label).collect();
    let line = |(tab, TabStatus { rows, synced_at, failure, is_plain, .. }): (String, TabStatus)| {
        if is_plain || (synced_at.is_none() && failure.is_none()) {
            return None;
        }
        // Without a current list of the tabs, one that a rival has made would look deleted.
        let unknown = || {
            failure.as_ref().map(|failure| failure.tab.clone()).or(spreadsheet.listed_at.is_none().then(|| tab.clone()))
        };
        let time = synced_at.and_then(|seconds| Timestamp::from_second(seconds).ok());
        let cells = vec![
            Value::text(labels.remove(&tab).or_else(unknown)?),
            Value::Number(rows.unwrap_or(0) as f64),
            time.map_or(Value::Blank, |time| Value::Number(Moment::Instant(time).serial(&TimeZone::UTC))),
            Value::text(failure.map(|failure| failure.error).unwrap_or_default()),
        ];
        Some(Line { id: format!("{:x}", xxh3_64(tab.as_bytes()) >> 40), cells })
    };
    let mut lines: Vec<_> = TabStatus::all(spreadsheet).into_iter().filter_map(line).collect();
    lines.sort_by_cached_key(|line| line.cells[0].canonical_text());
    lines
}

/// Adds the Overview tab. Once made, it is never made again: a person who deletes it has chosen so.
fn create(requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
    if spreadsheet.metadata.sections.get::<Overview>().is_some() {
        return;
    }
    let id = new_sheet_id();
    let title = spreadsheet.free_title(TITLE);
    let height = TOP_ROWS + 1;
    let width = HEADER.len() as u32;
    let first_stream = Row::FIRST + TOP_ROWS;
    requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows: TOP_ROWS, hidden: false });
    requests.format_cells(&ranges::rows(id, Span::one(first_stream - 1)), Some(&header_format()), "userEnteredFormat");
    let count = json!({"numberFormat": {"type": "NUMBER", "pattern": "#,##0"}});
    requests.format_cells(
        &ranges::columns(id, first_stream, Span::one(Column::FIRST + 1)),
        Some(&count),
        "userEnteredFormat",
    );
    requests.format_cells(
        &ranges::columns(id, first_stream, Span::one(Column::FIRST + 2)),
        CellKind::Time.format().as_ref(),
        "userEnteredFormat",
    );
    onward(Column::FIRST).zip(HEADER).for_each(|(column, (_, pixels))| set_width(requests, id, column, pixels));
    warn_on_edit(requests, &ranges::columns(id, Row::FIRST, Span::first(width)));
    spreadsheet.put(Sheet { id, title, height, width, ..Sheet::default() });
    spreadsheet.metadata.sections.set(Some(Overview { sheet: id, lines: 0, order: None }));
}

/// The id of the stream in each row of the list, or `None` for a row that any stream may take. Without a stored order,
/// the rows are the lines of the spreadsheet `before` the commit, unless their number has changed.
fn listed(overview: &Overview, before: &SpreadsheetState) -> Vec<Option<String>> {
    if let Some(order) = &overview.order {
        return order.split_whitespace().map(|id| Some(id.into())).collect();
    }
    let ids: Vec<_> = lines(before).into_iter().map(|line| Some(line.id)).collect();
    if overview.lines > 0 && ids.len() == overview.lines { ids } else { vec![None; overview.lines.max(1)] }
}

/// Rows are inserted and moved, and never pass to another stream, so that people's remarks stay beside theirs.
fn write(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, before: &SpreadsheetState, max_cells: u64) {
    let Some(overview) = spreadsheet.metadata.sections.get::<Overview>() else { return };
    let (used, mut unplaced) = (spreadsheet.cells(), lines(spreadsheet));
    let Some(sheet) = spreadsheet.sheet_mut(overview.sheet) else { return };
    let row_at = |index: usize| Row::FIRST + TOP_ROWS + index as u32;
    let mut ids = listed(&overview, before);
    ids.truncate(sheet.height.saturating_sub(TOP_ROWS) as usize);

    let mut rows = Vec::new();
    for (index, id) in ids.iter().enumerate() {
        match unplaced.iter().position(|line| id.as_ref().is_none_or(|id| *id == line.id)) {
            Some(found) => rows.push(unplaced.remove(found)),
            None => retire(requests, sheet, Span::new(row_at(rows.len()), row_at(rows.len() + ids.len() - index))),
        }
    }
    let room = max_cells.saturating_sub(used) / u64::from(sheet.width.max(1));
    for line in unplaced.into_iter().take(room as usize) {
        let label = line.cells[0].canonical_text();
        let index = rows.iter().position(|row| row.cells[0].canonical_text() > label).unwrap_or(rows.len());
        if index == 0 && sheet.height > TOP_ROWS {
            // The first stream must not inherit the header's format.
            requests.insert_row_above(sheet.id, row_at(0));
            sheet.height += 1;
        } else {
            // People may have deleted the rows at the top too.
            let new = Span::new(row_at(index).min(Row::FIRST + sheet.height), row_at(index + 1));
            requests.insert_rows(sheet.id, new);
            sheet.height += new.len();
        }
        rows.insert(index, line);
    }

    let order = rows.iter().map(|line| line.id.as_str()).collect::<Vec<_>>().join(" ");
    let overview = Overview { sheet: sheet.id, lines: rows.len(), order: Some(order) };
    let share = format!(
        "{:.1}% of the cell cap is used: {} of {} cells",
        used as f64 * 100.0 / max_cells as f64,
        grouped(used),
        grouped(max_cells)
    );
    let top = [vec![Value::text(share)], Vec::new(), HEADER.map(|(label, _)| Value::text(label)).to_vec()];
    let all = top.iter().chain(rows.iter().map(|line| &line.cells)).take(sheet.height as usize);
    requests.values(sheet.id, Row::FIRST, Column::FIRST, all.map(|row| row.iter().take(sheet.width as usize)));
    spreadsheet.metadata.sections.set(Some(overview));
}

/// Blanks the first of `rows`, whose stream has gone, and moves it below the others. It is not deleted, since it may hold
/// a remark, and it keeps the stream's name if the tab has a column for one.
fn retire(requests: &mut Requests, sheet: &Sheet, rows: Span<Row>) {
    let ours = Span::<Column>::first(sheet.width.min(HEADER.len() as u32));
    let blanked = Span::new(ours.start + u32::from(sheet.width > ours.len()), ours.end);
    requests.clear(ranges::block(sheet.id, Span::one(rows.start), blanked), "userEnteredValue");
    if rows.len() > 1 {
        requests.move_row(sheet.id, rows.start, rows.end);
    }
}
