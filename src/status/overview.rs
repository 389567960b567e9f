//! The Overview tab, so that a dead sync does not look like a quiet day. It rides along with commits that are made
//! anyway. Every name in it is a plain value, never part of a formula.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::commit::inputs::News;
use crate::commit::notes::RETIRED_AFTER_SECONDS;
use crate::commit::style::{header_format, set_width, warn_on_edit};
use crate::google::ranges;
use crate::google::requests::{NewSheet, Requests};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::grid::{Column, Row, Span, onward};
use crate::tab::metadata::{Overview, StreamStatus};
use crate::text::grouped;

const HEADER: [(&str, u32); 4] =
    [("Stream", 200), ("Rows", 90), ("Last successful sync (UTC)", 200), ("Last error", 620)];
/// The share of the cap, a blank row and the header.
const TOP_ROWS: u32 = 3;
/// The cells of an Overview of one stream.
pub const MIN_CELLS: u64 = (TOP_ROWS as u64 + 1) * HEADER.len() as u64;
const ERROR_CHARACTERS: usize = 200;

/// Adds the Overview tab. Once made, it is never made again: a person who deletes it has chosen so.
pub fn create(requests: &mut Requests, spreadsheet: &mut SpreadsheetState) {
    if spreadsheet.metadata.overview.is_some() {
        return;
    }
    let id = new_sheet_id();
    let title = spreadsheet.free_title("Overview");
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
    spreadsheet.metadata.overview =
        Some(Overview { sheet: id, time: 0, streams: BTreeMap::new(), unmade: BTreeMap::new() });
}

/// Stores the news, and drops the rows of tabs that are gone.
pub fn record(spreadsheet: &mut SpreadsheetState, news: &[News], now: Timestamp) {
    let SpreadsheetState { metadata, sheets, listed_at, .. } = spreadsheet;
    let exists = |overview: &&mut Overview| sheets.iter().any(|sheet| sheet.id == overview.sheet);
    let Some(overview) = metadata.overview.as_mut().filter(|_| !news.is_empty()).filter(exists) else { return };
    let tabs = || sheets.iter().filter_map(|sheet| sheet.state.as_ref());
    let names: BTreeSet<_> = tabs().map(|tab| &tab.name).collect();
    for tab in tabs().filter(|tab| !names.contains(&tab.stream) && !overview.unmade.contains_key(&tab.stream)) {
        if let Some(by_old_name) = overview.streams.remove(&tab.stream) {
            overview.streams.entry(tab.name.clone()).or_insert(by_old_name);
        }
    }
    for (tab, outcome) in news {
        let StreamStatus(rows, synced, error) = overview.streams.entry(tab.clone()).or_default();
        match outcome {
            Ok(count) => (*rows, *synced, *error) = (count.unwrap_or(*rows), Some(now.as_second()), None),
            Err(message) => *error = Some(shortened(message)),
        }
        overview.unmade.insert(tab.clone(), now.as_second());
    }
    // A failing stream keeps its row for a while, also if its tab was deleted or release 0.1.0 recorded no time.
    for (tab, _) in overview.streams.iter().filter(|(_, StreamStatus(.., error))| error.is_some()) {
        overview.unmade.entry(tab.clone()).or_insert(now.as_second());
    }
    overview.unmade.retain(|tab, _| !names.contains(tab));
    for (retired, _) in overview.unmade.extract_if(.., |_, time| *time < now.as_second() - RETIRED_AFTER_SECONDS) {
        overview.streams.remove(&retired);
    }
    // Without a current list of the tabs, one that a rival has made would look deleted.
    if listed_at.is_some() {
        overview.streams.retain(|tab, _| names.contains(tab) || overview.unmade.contains_key(tab));
    }
    overview.time = now.as_second();
}

/// How many streams the Overview lists.
pub fn rows(spreadsheet: &SpreadsheetState) -> usize {
    spreadsheet.metadata.overview.as_ref().map_or(0, |overview| overview.streams.len())
}

/// What to call each tab's row, by the tab's name: its stream, with its title if another tab has the same stream.
fn labels(spreadsheet: &SpreadsheetState) -> BTreeMap<String, String> {
    let mut tabs_of = BTreeMap::<_, usize>::new();
    spreadsheet.tabs().for_each(|tab| *tabs_of.entry(&tab.stream).or_default() += 1);
    let label = |sheet: &Sheet| {
        let tab = sheet.state.as_ref()?;
        let is_shared = tabs_of[&tab.stream] > 1;
        Some((
            tab.name.clone(),
            if is_shared { format!("{} ({})", tab.stream, sheet.title) } else { tab.stream.clone() },
        ))
    };
    spreadsheet.sheets.iter().filter_map(label).collect()
}

/// Rewrites the tab, which listed `shown` streams until now.
pub fn write(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, shown: usize, max_cells: u64) {
    let used = spreadsheet.cells();
    let labels = labels(spreadsheet);
    let Some(overview) = &spreadsheet.metadata.overview else { return };
    let Some(sheet) = spreadsheet.sheets.iter_mut().find(|sheet| sheet.id == overview.sheet) else { return };
    let share = format!(
        "{:.1}% of the cell cap is used: {} of {} cells",
        used as f64 * 100.0 / max_cells as f64,
        grouped(used),
        grouped(max_cells)
    );
    let time = |seconds: i64| {
        Timestamp::from_second(seconds).ok().map(|time| Value::Number(Moment::Instant(time).serial(&TimeZone::UTC)))
    };
    let line = |(stream, StreamStatus(rows, synced, error)): (&String, &StreamStatus)| {
        vec![
            Value::text(stream),
            Value::Number(*rows as f64),
            synced.and_then(time).unwrap_or_default(),
            Value::text(error.as_deref().unwrap_or("")),
        ]
    };
    let top = [vec![Value::text(share)], Vec::new(), HEADER.map(|(label, _)| Value::text(label)).to_vec()];
    let mut streams: Vec<_> = overview.streams.iter().map(|(tab, it)| (labels.get(tab).unwrap_or(tab), it)).collect();
    streams.sort_by_key(|(label, _)| *label);
    let mut rows: Vec<_> = top.into_iter().chain(streams.into_iter().map(line)).collect();
    let wanted = rows.len() as u32;
    rows.resize(rows.len().max(TOP_ROWS as usize + shown), vec![Value::Blank; HEADER.len()]);
    if wanted > sheet.height && used + u64::from((wanted - sheet.height) * sheet.width) <= max_cells {
        requests.insert_rows(sheet.id, Span::new(Row::FIRST + sheet.height, Row::FIRST + wanted));
        sheet.height = wanted;
    }
    rows.truncate(sheet.height as usize);
    rows.iter_mut().for_each(|row| row.truncate(sheet.width as usize));
    requests.values(sheet.id, Row::FIRST, Column::FIRST, &rows);
}

pub fn shortened(error: &str) -> String {
    error.chars().take(ERROR_CHARACTERS).collect()
}
