//! Tells people how the spreadsheet is doing: the Overview when no commit has updated it, and warnings near its limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::commit::News;
use crate::error::Error;
use crate::google::state::SpreadsheetState;
use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::stream::{Stream, Style};
use crate::status::overview;
use crate::store::session::Session;
use crate::store::workbook::Workbook;
use crate::text::{grouped, list_truncated};

/// How often a run that changes no rows may spend a write on the Overview.
const OVERVIEW_SECONDS: i64 = 600;
/// Google's limit on a file's size, which it gives only roughly.
const FILE_BYTES: u64 = 100_000_000;
const SAMPLED_RECORDS: usize = 200;

type CopyLimits = BTreeMap<Arc<str>, f64>;

/// The mean size of a cell, by stream and field, in the last batch that had any.
#[derive(Default)]
pub struct Monitor {
    streams: BTreeMap<String, (Arc<Stream>, CopyLimits)>,
    has_warned: [bool; 2],
}

impl Monitor {
    pub fn sample(&mut self, batch: &Batch) {
        let chains = batch.chains().iter().step_by(batch.chains().len() / SAMPLED_RECORDS + 1);
        let records: Vec<_> = chains.map(|chain| &chain.last().fields).filter(|fields| !fields.is_empty()).collect();
        let mut copy_limits = BTreeMap::new();
        for field in records.iter().copied().flatten() {
            let bytes = match &field.value {
                Value::Blank => 0,
                Value::Text(text) => text.len(),
                _ => 8,
            };
            *copy_limits.entry(field.name.clone()).or_default() += bytes as f64 / records.len() as f64;
        }
        if !copy_limits.is_empty() {
            self.streams.insert(batch.stream.name.clone(), (batch.stream.clone(), copy_limits));
        }
    }

    /// Warns, once for each limit, at four fifths of it.
    pub fn warn_near_limits(&mut self, workbook: &Workbook) {
        let max_cells = workbook.session.settings.max_cells;
        let mut columns = Vec::new();
        for (stream, copy_limits) in self.streams.values() {
            let rows = workbook.rows(stream).unwrap_or(0) as f64;
            columns.extend(copy_limits.iter().map(|(field, mean)| ((mean * rows) as u64, &stream.name, field)));
        }
        let cells = workbook.session.spreadsheet.cells();
        let bytes: u64 = columns.iter().map(|column| column.0).sum();
        let is_near = [cells * 5 >= max_cells * 4, bytes * 5 >= FILE_BYTES * 4];
        if (0..2).all(|limit| !is_near[limit] || self.has_warned[limit]) {
            return;
        }
        columns.sort_by(|a, b| b.cmp(a));
        let widest = list_truncated(
            columns
                .iter()
                .take(5)
                .map(|(bytes, stream, field)| format!("{stream}.{field} ({} kB)", grouped(bytes / 1000))),
        );
        let problems = [
            format!("has {} cells, over 80% of the cell cap of {}", grouped(cells), grouped(max_cells)),
            format!(
                "holds about {} MB, over 80% of Google's file limit of roughly 100 MB, past which every edit fails",
                bytes / 1_000_000
            ),
        ];
        for limit in (0..2).filter(|&limit| is_near[limit] && !self.has_warned[limit]) {
            tracing::warn!(
                "the spreadsheet {}. The widest columns are {widest}; pick fewer with `columns`.",
                problems[limit]
            );
        }
        self.has_warned = is_near;
    }
}

/// The warning for a tab that has columns which the stream no longer fills.
pub fn dropped_columns(spreadsheet: &SpreadsheetState, stream: &Stream) -> Option<String> {
    let (picked, (sheet, state)) = stream.columns.as_ref().zip(spreadsheet.own_tab(stream))?;
    let is_kept = |field: &&str| {
        picked.contains_key(*field)
            || stream.version_field() == Some(field)
            || ["_refreshed_at", crate::load::generation::COLUMN].contains(field)
    };
    let dropped = list_truncated(
        state.columns[state.key.len()..].iter().map(|column| column.0.as_str()).filter(|field| !is_kept(field)),
    );
    (!dropped.is_empty()).then(|| {
        format!(
            "tab {:?}: `columns` leaves out {dropped}. Any such column that the tab still has is cleared row by row as records change",
            sheet.title
        )
    })
}

/// What the Overview should say of each stream: that it is alive, or why it failed.
pub fn overview_news<'a>(
    workbook: &Workbook,
    streams: impl IntoIterator<Item = &'a Stream>,
    error: Option<&Error>,
) -> Vec<News> {
    let own_tab = |stream: &Stream| workbook.session.spreadsheet.own_tab(stream);
    let outcome = |stream: &Stream| match error {
        None => Ok(workbook.rows(stream)),
        Some(error) => Err(overview::shortened(&error.message)),
    };
    let shown = streams
        .into_iter()
        .filter(|stream| stream.options.style == Style::Rich && (error.is_some() || own_tab(stream).is_some()));
    let name = |stream: &Stream| own_tab(stream).map_or(&stream.tab, |(_, tab)| &tab.name).clone();
    shown.map(|stream| (name(stream), outcome(stream))).collect()
}

/// Whether to write the Overview. An error that appears or clears is written at once, and a newer time only now and then.
pub fn is_worth_a_write(session: &Session, news: &[News]) -> bool {
    let spreadsheet = &session.spreadsheet;
    let Some(overview) =
        spreadsheet.metadata.overview.as_ref().filter(|overview| spreadsheet.sheet(overview.sheet).is_some())
    else {
        return false;
    };
    let is_news = |(name, outcome): &News| {
        let tab = spreadsheet.tabs().find(|tab| tab.name == *name);
        let shown = tab.map_or_else(|| overview.streams.get(name), |tab| spreadsheet.status(tab));
        let since = shown.and_then(|shown| shown.1).filter(|_| outcome.is_ok()).unwrap_or(overview.time);
        shown.is_some_and(|shown| shown.2.is_some()) != outcome.is_err()
            || session.now_seconds() - since >= OVERVIEW_SECONDS
    };
    !session.settings.is_dry_run() && news.iter().any(is_news)
}
