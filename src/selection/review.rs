//! Brings the rows that are already in a tab in line with its stream's `where` and `exclude`: after either has changed,
//! and as time moves a rolling window. It reads only the columns that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;

use super::filter::{Bound, Clock};
use super::rows::{RowReviewer, Verdict};
use crate::commit::Bookkeeping;
use crate::error::Result;
use crate::flush::progress::Flushed;
use crate::google::ranges::{self, Dimension};
use crate::google::reply::Plain;
use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::change::{Change, Op};
use crate::model::grid::{Column, Position, Row, Span};
use crate::model::key::Key;
use crate::model::stream::{Compaction, Mode, Stream, StreamOptions};
use crate::pipeline::End;
use crate::store::Store;
use crate::store::retry::{Retry, Step};
use crate::store::scan::RESYNC_ADVICE;
use crate::store::session::{ReadRequest, Session};
use crate::store::workbook::Workbook;
use crate::tab::metadata::TabState;
use crate::tab::selection::Reviewed;
use crate::text::count;

/// A rolling window is applied to the tab this often, or once in its own length if that is shorter.
const WINDOW_SECONDS: i64 = 3600;
/// One read takes this many cells. JSON cells can be long, so a review of `exclude` takes fewer.
const PAGE_CELLS: u32 = 200_000;
const JSON_PAGE_CELLS: u32 = 10_000;
/// Rows that people move during a pass can escape it, so a change of the options is followed by up to this many.
const MAX_PASSES: usize = 5;

/// What a review has to see to.
#[derive(Clone, Copy)]
struct Due {
    changed_filter: bool,
    changed_exclude: bool,
}

/// What one pass over a tab has found.
#[derive(Default)]
struct Pass {
    proposed: Vec<Row>,
    has_changed_rows: bool,
    /// How many rows do not show whether they match.
    unknown: u64,
}

/// When this process last reviewed each tab, in Unix seconds by sheet id.
#[derive(Default)]
pub struct Reviews(BTreeMap<i32, i64>);

/// A review under way. It hands out batches until the tab needs no more.
pub struct Review<'a> {
    stream: &'a Stream,
    /// The stream as one of increments, so that a flush touches only the rows that it is given.
    as_increments: Arc<Stream>,
    sheet: i32,
    due: Due,
    now: Timestamp,
    spared: &'a BTreeSet<Key>,
    /// The pass has read the rows from here down. It goes up, since closing a row moves only those below it.
    read_from: Option<Row>,
    pass: Pass,
    last_pass: Pass,
    passes: usize,
    is_settled: bool,
}

impl Reviews {
    /// How long it is until the stream's tab needs a review, if it ever will.
    pub fn due_in(&self, session: &Session, stream: &Stream) -> Option<Duration> {
        let (_, state) = session.spreadsheet.own_tab(stream)?;
        let now = session.now();
        // Another process may feed the tab with other options, and the two must not take turns for ever.
        let ours = self.0.get(&state.sheet).copied();
        if ours.is_none() && Due::new(stream, state).is_change() {
            return Some(Duration::ZERO);
        }
        let period = stream.filter.expiring().map(|(_, bound)| period(bound, stream, now)).min()?;
        let stored = state.reviewed.as_ref().map(|reviewed| reviewed.time).filter(|&time| time <= now.as_second());
        let due_at = ours.max(stored).map_or(0, |time| time + period);
        Some(Duration::from_secs((due_at - now.as_second()).try_into().unwrap_or(0)))
    }

    /// Returns `None` unless a review is due.
    pub fn begin<'a>(&self, session: &Session, stream: &'a Stream, spared: &'a BTreeSet<Key>) -> Option<Review<'a>> {
        self.due_in(session, stream).filter(Duration::is_zero)?;
        let (sheet, state) = session.spreadsheet.own_tab(stream)?;
        let due = Due::new(stream, state);
        let as_increments = Arc::new(Stream {
            mode: if stream.key.is_empty() { Mode::AppendOnly } else { Mode::FullCdc },
            // Without a key, the order of the rows is all that tells them apart.
            options: StreamOptions {
                compaction: if stream.key.is_empty() { Compaction::Shift } else { stream.options.compaction },
                ..stream.options.clone()
            },
            refreshed_at: None,
            ..stream.clone()
        });
        Some(Review {
            stream,
            as_increments,
            sheet: sheet.id,
            due,
            now: session.now(),
            spared,
            read_from: None,
            pass: Pass::default(),
            last_pass: Pass::default(),
            passes: 0,
            is_settled: stream.filter.is_empty() && (stream.exclude.is_empty() || !due.changed_exclude),
        })
    }

    /// Records the review in the tab's state, unless the next run must go on with it.
    pub async fn finish(&mut self, workbook: &mut Workbook, review: Review<'_>) -> Result<()> {
        let Review { stream, sheet, now, .. } = review;
        if !review.is_settled {
            let tab = &stream.tab;
            tracing::warn!(
                "tab {tab:?} kept changing while it was held to `where` and `exclude`; the next run goes on"
            );
        } else if review.due.changed_filter && matches!(stream.mode, Mode::FullCdc | Mode::AppendOnly) {
            warn_of_changed_filter(&workbook.session, stream, review.last_pass.unknown);
        }
        if review.is_settled && !workbook.session.settings.is_dry_run() {
            let reviewed = Some((sheet, Reviewed::new(stream, now.as_second())));
            let record = async |workbook: &mut Workbook| {
                workbook.catch_up_with_tab_list().await?;
                workbook.commit(&Bookkeeping { reviewed: reviewed.clone(), ..Bookkeeping::default() }).await
            };
            workbook.retrying(Retry::until_timeout(), record).await?;
        }
        self.0.insert(sheet, now.as_second());
        Ok(())
    }
}

impl Review<'_> {
    /// Reads on until some rows seem to need a change. The batch before must have been flushed.
    pub async fn next_batch(&mut self, workbook: &mut Workbook) -> Result<Option<Batch>> {
        while !self.is_settled && self.passes < MAX_PASSES {
            let (stream, due, end) = (self.stream, self.due, self.read_from);
            let read = async |workbook: &mut Workbook| Page::read(workbook, stream, due, end).await;
            let page = match end {
                Some(Row::FIRST) => None,
                _ => workbook.retrying(Retry::until_timeout(), read).await?,
            };
            let Some(page) = page else {
                self.end_pass(workbook.session.settings.is_dry_run());
                continue;
            };
            self.read_from = Some(page.rows.start);
            let mut batch = Batch::new(self.as_increments.clone());
            page.propose(stream, self.now, self.spared, &mut self.pass).into_iter().for_each(|it| batch.push(it));
            if !batch.chains().is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    pub fn note_flush(&mut self, report: &Flushed) {
        self.pass.has_changed_rows |= report.iter().any(|stored| stored.tally.deleted + stored.tally.updated > 0);
    }

    /// Rows that are proposed twice and not changed are people's own. What a rolling window misses, the next review finds.
    fn end_pass(&mut self, is_dry_run: bool) {
        let pass = std::mem::take(&mut self.pass);
        let is_repeat = !pass.has_changed_rows && pass.proposed == self.last_pass.proposed;
        self.is_settled = pass.proposed.is_empty() || is_repeat || !self.due.is_change() || is_dry_run;
        self.last_pass = pass;
        self.read_from = None;
        self.passes += 1;
    }
}

/// Says what only the source can put right.
fn warn_of_changed_filter(session: &Session, stream: &Stream, unknown: u64) {
    let Some((sheet, state)) = session.spreadsheet.own_tab(stream) else { return };
    let had_filter = state.reviewed.as_ref().is_some_and(|reviewed| reviewed.filter.is_some());
    let kept =
        (unknown > 0).then(|| format!("The tab keeps {} that it cannot judge by their cells. ", count(unknown, "row")));
    let absent = had_filter.then_some("Records that it left out before get a row only when they are sent again. ");
    let advice = match stream.key.is_empty() {
        true => "To resync, send the whole data with `sheetsync sync FILE --mode replace`.",
        false => RESYNC_ADVICE,
    };
    if kept.is_some() || absent.is_some() {
        let (kept, absent) = (kept.unwrap_or_default(), absent.unwrap_or_default());
        tracing::warn!("tab {:?}: `where` has changed. {kept}{absent}{advice}", sheet.title);
    }
}

impl Due {
    fn new(stream: &Stream, state: &TabState) -> Self {
        let old = state.reviewed.clone().unwrap_or_default();
        Self {
            changed_filter: old.filter != stream.filter.digest(),
            changed_exclude: old.exclude != stream.exclude.digest(),
        }
    }

    fn is_change(self) -> bool {
        self.changed_filter || self.changed_exclude
    }
}

fn period(bound: &Bound, stream: &Stream, now: Timestamp) -> i64 {
    let start = bound.moment(Clock { now, zone: &stream.zone }).and_then(|start| start.instant(&stream.zone));
    let length = start.filter(|_| *bound != Bound::Today).map(|start| now.as_second() - start.as_second());
    length.filter(|length| (1..WINDOW_SECONDS).contains(length)).unwrap_or(WINDOW_SECONDS)
}

/// Some columns of some rows.
struct Page {
    state: TabState,
    positions: BTreeMap<usize, Column>,
    header: Option<Row>,
    rows: Span<Row>,
    columns: BTreeMap<Column, Vec<Plain>>,
}

impl Page {
    /// Reads the rows just above `end`, or the tab's last ones. Returns `None` if the tab has gone.
    async fn read(workbook: &mut Workbook, stream: &Stream, due: Due, end: Option<Row>) -> Step<Option<Self>> {
        workbook.catch_up().await?;
        let session = &mut workbook.session;
        let Some((sheet, state)) = session.spreadsheet.own_tab(stream).map(|(sheet, state)| (sheet.id, state.clone()))
        else {
            return Ok(None);
        };
        let top = session.read_tab(sheet, ReadRequest::for_first_rows(1)).await?;
        let mut positions = top.positions;
        positions.retain(|&ordinal, _| ordinal < state.columns.len());
        let reviewer = RowReviewer::new(stream, &state, &positions);
        let excluded: Vec<_> = reviewer.excluded_columns().filter(|_| due.changed_exclude).collect();
        let keys = positions.range(..state.mapped_columns()).map(|(_, &column)| column);
        let wanted: BTreeSet<_> = keys.chain(reviewer.filtered_columns()).chain(excluded.iter().copied()).collect();

        let has_json = stream.exclude.0.iter().any(|path| path.contains('.')) && !excluded.is_empty();
        let height = (if has_json { JSON_PAGE_CELLS } else { PAGE_CELLS }).div_ceil(wanted.len().max(1) as u32);
        let end = end.into_iter().fold(Row::FIRST + top.height, Row::min);
        let rows = Span::new(end.saturating_sub(height), end);
        let filter = |&column: &Column| ranges::by_range(ranges::block(sheet, rows, Span::one(column)));
        let mut columns = BTreeMap::new();
        if !wanted.is_empty() {
            for found in
                session.read_values(wanted.iter().map(filter).collect(), Dimension::Columns).await?.value_ranges
            {
                let range = found.data_filters.first().and_then(|filter| filter.grid_range.as_ref());
                let column =
                    Column::from_index(range.and_then(|range| range.start_column_index).unwrap_or(0).unsigned_abs());
                columns.extend(found.value_range.values.into_iter().next().map(|values| (column, values)));
            }
        }
        let header = top.tagged_header.or_else(|| workbook.maps.find(sheet)?.outline.header.row());
        Ok(Some(Self { state, positions, header, rows, columns }))
    }

    /// Lists, from the bottom up, the rows that seem to need a change.
    fn propose(&self, stream: &Stream, now: Timestamp, spared: &BTreeSet<Key>, pass: &mut Pass) -> Vec<Change> {
        let reviewer = RowReviewer::new(stream, &self.state, &self.positions);
        let mut changes = Vec::new();
        for row in self.rows.iter().rev().filter(|&row| Some(row) > self.header) {
            let index = row.offset_from(self.rows.start) as usize;
            let cell =
                |column| self.columns.get(&column).and_then(|it| it.get(index)).map_or(&Value::Blank, |it| &it.0);
            let key =
                Key::from_parts(self.positions.range(..self.state.mapped_columns()).map(|(_, &column)| cell(column)));
            if key.as_ref().is_some_and(|key| spared.contains(key)) {
                continue;
            }
            let verdict = reviewer.verdict(cell, now);
            pass.unknown += u64::from(verdict == Verdict::Unknown && key.is_some());
            let fields = if verdict == Verdict::Leaves { Vec::new() } else { reviewer.cleared(cell) };
            if verdict == Verdict::Leaves || !fields.is_empty() {
                pass.proposed.push(row);
                changes.push(Change {
                    op: Op::Review { row, now },
                    key: None,
                    version: None,
                    loses_ties: false,
                    fields,
                });
            }
        }
        changes
    }
}

type Streams = IndexMap<String, Arc<Stream>>;

/// A stream that sends its whole data is reviewed only at the end, when that has settled most rows already.
fn sends_increments(stream: &Stream) -> bool {
    matches!(stream.mode, Mode::FullCdc | Mode::AppendOnly) && !stream.is_atomic()
}

/// How long an input may stay quiet before a review is due.
pub fn due_in(store: &Store, streams: &Streams) -> Option<Duration> {
    streams.values().filter(|stream| sends_increments(stream)).filter_map(|stream| store.review_due_in(stream)).min()
}

/// Reviews the streams that send increments. That comes first, since a full spreadsheet needs the rows that it frees.
pub async fn before_flush(store: &mut Store, streams: &Streams, end: Option<&End>) -> Result<Flushed> {
    let mut report = Flushed::new();
    if matches!(end, None | Some(End::Complete)) && !store.settings().is_dry_run() {
        for stream in streams.values().filter(|stream| sends_increments(stream)) {
            report.extend(store.review(stream, &BTreeSet::new()).await?);
        }
    }
    Ok(report)
}

/// Runs the reviews that are still due once the input has ended cleanly, and its last flush has reported `flushed`.
pub async fn at_end(store: &mut Store, streams: &Streams, flushed: &Flushed) -> Result<Flushed> {
    let mut report = Flushed::new();
    let is_dry_run = store.settings().is_dry_run();
    for stream in streams.values() {
        let own = || flushed.iter().filter(|stored| stored.stream == stream.name);
        // An atomic stream that was not stored leaves its tab as it was, and its dry run has listed every row.
        if stream.is_atomic() && (is_dry_run || own().next().is_none()) {
            continue;
        }
        // A dry run has changed no row, so those that it has listed must not be listed again.
        let listed = own().flat_map(|stored| &stored.differences).filter(|_| is_dry_run);
        report.extend(store.review(stream, &listed.filter_map(|difference| difference.key.clone()).collect()).await?);
    }
    Ok(report)
}
