//! The calls that read: the list of tabs, plain values, and whole rows. A failed read is never taken for an empty tab.
//!
//! Too many rows for one reply come in pages. People may sort between two pages, which would show some records twice and
//! others not at all. So every page repeats each tab's header, and a last look at plain values confirms that every row
//! is still where its page found it.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use google_sheets4::api::DataFilter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::Transaction;
use super::retry::{Interrupt, Reason, Step};
use crate::error::{ErrorKind, Result};
use crate::google::ranges::{self, Dimension, Render};
use crate::google::reply::{self, SpreadsheetReply, Values, value_at};
use crate::google::state::SpreadsheetState;
use crate::google::{Call, requests};
use crate::model::cell::{Cell, RowCells, Value};
use crate::model::grid::{Column, Position, Row, Span, runs};
use crate::tab::snapshot::{Snapshot, TabFilter};

/// What a short value takes in a reply, as entered and as shown.
const CELL_BYTES: usize = 100;

/// After this many interrupted reads, each further one doubles the pages. Fewer pages leave people less time to sort.
const PATIENT_READS: u32 = 2;
const MAX_DOUBLINGS: u32 = 4;

type ReadRequests = BTreeMap<i32, ReadRequest>;
type Snapshots = BTreeMap<i32, Snapshot>;

/// What one read asks of a tab.
#[derive(Clone, Default)]
pub struct ReadRequest {
    /// Whole rows, in ascending order.
    pub rows: Vec<Span<Row>>,
    /// The last range goes on to the end of the grid, however far that is by now.
    pub to_last_row: bool,
    /// Data filters for the key columns, if those are read whole.
    pub key_columns: Vec<DataFilter>,
    /// About what a row takes in the reply, if more is known than its number of columns.
    pub row_bytes: Option<usize>,
}

impl ReadRequest {
    pub fn for_rows(rows: Vec<Span<Row>>) -> Self {
        Self { rows, ..Self::default() }
    }

    pub fn for_first_rows(count: u32) -> Self {
        Self::for_rows(vec![Span::first(count)])
    }

    pub fn has_key_columns(&self) -> bool {
        !self.key_columns.is_empty()
    }

    fn filters(&self, sheet: i32) -> impl Iterator<Item = DataFilter> {
        let spans = self.rows.iter().map(move |rows| match self.rows.last() {
            Some(last) if self.to_last_row && last == rows => ranges::rows_from(sheet, rows.start),
            _ => ranges::rows(sheet, *rows),
        });
        spans.map(ranges::by_range).chain(self.key_columns.iter().cloned())
    }

    /// The rows that a reply shows whole, for a grid of `height` rows.
    pub fn whole_rows(&self, height: u32) -> Vec<Span<Row>> {
        let mut rows = self.rows.clone();
        if let Some(last) = rows.last_mut().filter(|_| self.to_last_row) {
            last.end = Row::FIRST + height;
        }
        rows
    }
}

impl Transaction<'_> {
    /// Lists every tab, and reads our bookkeeping.
    pub async fn list_tabs(&mut self) -> Result<()> {
        let reply = self.get(reply::metadata_fields()).await?;
        let mut listed = SpreadsheetState::from_tab_list(&reply, Instant::now())?;
        // One reply is not enough to give up a tab that was ours. At first, only their number says that there were more.
        let is_first_list = self.known.sheets.is_empty();
        if reply.sheets.iter().any(|sheet| self.known.is_state_missing(sheet))
            || (is_first_list && listed.lacks_a_tab())
        {
            listed = SpreadsheetState::from_tab_list(&self.get(reply::metadata_fields()).await?, Instant::now())?;
        }
        listed.reinterpret(self.known.reinterpretation.filter(|_| self.is_read_only()));
        (self.store.known, self.store.is_stale, self.store.is_recalled) = (listed, false, false);
        Ok(())
    }

    /// Reads the parts of the spreadsheet that the mask `fields` names.
    pub async fn get(&self, fields: String) -> Result<SpreadsheetReply> {
        reply::parse(&self.client.read(&self.call("", Some(fields), None)).await?)
    }

    /// Reads whole rows of several tabs, and the bookkeeping. A large read takes several calls, and is interrupted if
    /// the tabs are rearranged meanwhile.
    pub async fn read_tabs(&mut self, requests: &ReadRequests) -> Step<Snapshots> {
        let Some(pager) = Pager::for_large_read(self, requests) else { return Ok(self.read_page(requests).await?.0) };
        let outcome = read_in_pages(self, requests, pager).await;
        self.limits.interrupted_reads += u32::from(matches!(outcome, Err(Interrupt::Restart(Reason::RowsMoved(_)))));
        outcome
    }

    pub async fn read_tab(&mut self, sheet: i32, request: ReadRequest) -> Step<Snapshot> {
        let mut snapshots = self.read_tabs(&BTreeMap::from([(sheet, request)])).await?;
        snapshots.remove(&sheet).ok_or_else(|| self.restart_with_tab_list(Reason::TabListIsStale))
    }

    /// Reads whole rows of several tabs, and the bookkeeping, all at one moment. Returns the size of the reply too.
    async fn read_page(&mut self, requests: &BTreeMap<i32, ReadRequest>) -> Step<(BTreeMap<i32, Snapshot>, usize)> {
        let filters: Vec<_> = requests.iter().flat_map(|(&sheet, request)| request.filters(sheet)).collect();
        if filters.is_empty() {
            return Ok((BTreeMap::new(), 0));
        }
        let (reply, bytes): (SpreadsheetReply, _) = {
            let json = self.read_grid(filters).await?;
            (reply::parse(&json)?, json.len())
        };
        self.merge(&reply)?;
        // Google does not promise a tab's metadata in this reply, so the list of tabs has the last word.
        if reply.sheets.iter().any(|sheet| self.known.is_state_missing(sheet)) {
            let sequence = self.known.metadata.sequence;
            self.list_tabs().await?;
            if self.known.metadata.sequence != sequence {
                return Err(Reason::RivalCommitted.into());
            }
        }
        let mut snapshots = BTreeMap::new();
        for sheet in reply.sheets {
            let id = sheet.id();
            let [height, ..] = sheet.size();
            snapshots.extend(requests.get(&id).map(|request| (id, sheet.into_snapshot(&request.whole_rows(height)))));
        }
        for snapshot in snapshots
            .values_mut()
            .filter(|snapshot| self.limits.has_fixed_filters && snapshot.filter != TabFilter::None)
        {
            snapshot.filter = TabFilter::Fixed;
        }
        if snapshots.len() < requests.len() {
            return Err(self.restart_with_tab_list(Reason::TabListIsStale));
        }
        Ok((snapshots, bytes))
    }

    /// Asks for comment threads too, until the service refuses a read with them and answers the same read without.
    async fn read_grid(&mut self, filters: Vec<DataFilter>) -> Step<Bytes> {
        if !self.refuses_comments {
            let body = ranges::grid_read_with_comments(filters.clone());
            match self.post(":getByDataFilter", Some(reply::grid_fields_with_comments()), body).await {
                Err(Interrupt::Refused(_)) => {}
                outcome => return outcome,
            }
        }
        let json = self.post(":getByDataFilter", Some(reply::grid_fields()), ranges::grid_read(filters)).await?;
        self.store.refuses_comments = true;
        Ok(json)
    }

    /// Reads entered values alone, at a tenth of the size of whole cells.
    pub async fn read_values(&self, filters: Vec<DataFilter>, major: Dimension) -> Step<Values> {
        Ok(self.read_rendered(filters, major, Render::Entered).await?.0)
    }

    /// Returns the size of the reply too.
    pub(super) async fn read_rendered(
        &self,
        filters: Vec<DataFilter>,
        major: Dimension,
        render: Render,
    ) -> Step<(Values, usize)> {
        if filters.is_empty() {
            return Ok((Values::default(), 0));
        }
        let body = self.post("/values:batchGetByDataFilter", None, ranges::values_read(filters, major, render)).await?;
        Ok((reply::parse(&body)?, body.len()))
    }

    /// Reads the parts of some cells that the mask `fields` names.
    pub async fn read_cells<T: DeserializeOwned>(&self, filters: Vec<DataFilter>, fields: &str) -> Step<T> {
        Ok(reply::parse(&self.post(":getByDataFilter", Some(fields.into()), ranges::grid_read(filters)).await?)?)
    }

    /// The key of the metadata entry that has this id, whoever made it.
    pub(super) async fn metadata_key(&self, id: i32) -> Result<Option<String>> {
        let body = requests::to_json(&ranges::metadata_search(ranges::by_id(id))).to_string();
        reply::first_metadata_key(
            &self.client.read(&self.call("/developerMetadata:search", None, Some(body.into()))).await?,
        )
    }

    /// A read that gets a 400 has named a tab that has gone or shrunk since the tabs were listed.
    async fn post(&self, suffix: &'static str, fields: Option<String>, body: impl Serialize) -> Step<Bytes> {
        let call = self.call(suffix, fields, Some(requests::to_json(&body).to_string().into()));
        match self.client.read(&call).await {
            Err(error) if error.kind == ErrorKind::Rejected => Err(Interrupt::Refused(error)),
            other => Ok(other?),
        }
    }

    pub(super) fn call(&self, suffix: &'static str, fields: Option<String>, body: Option<Bytes>) -> Call {
        Call { spreadsheet: self.id.clone(), suffix, fields, body }
    }
}

/// Deals out the rows of a read, about one reply's worth at a time.
struct Pager {
    unread: VecDeque<Run>,
    page_bytes: usize,
    /// How many times larger than its estimate the next reply is taken to be.
    scale: f64,
    /// The estimate for the last page.
    dealt_bytes: usize,
}

/// Adjacent rows of one tab, with an estimate of what each takes in a reply.
struct Run {
    sheet: i32,
    rows: Span<Row>,
    row_bytes: usize,
}

impl Pager {
    /// Returns `None` if one reply can hold the read. It may then be half as large again as a page.
    fn for_large_read(tx: &Transaction<'_>, requests: &ReadRequests) -> Option<Self> {
        let mut unread = VecDeque::new();
        for (&id, request) in requests {
            let sheet = tx.known.sheet(id)?;
            let columns = sheet.state.as_ref().map_or(sheet.width as usize, |state| state.columns.len());
            let row_bytes = request.row_bytes.unwrap_or(columns * CELL_BYTES).max(CELL_BYTES);
            let in_grid = |rows: Span<Row>| Span::new(rows.start, rows.end.min(Row::FIRST + sheet.height));
            let spans = request.whole_rows(sheet.height).into_iter().map(in_grid).filter(|rows| !rows.is_empty());
            unread.extend(spans.map(|rows| Run { sheet: id, rows, row_bytes }));
        }
        let bytes: usize = unread.iter().map(|run| run.rows.len() as usize * run.row_bytes).sum();
        let doublings = tx.limits.interrupted_reads.saturating_sub(PATIENT_READS).min(MAX_DOUBLINGS);
        let page_bytes = tx.settings.page_bytes << doublings;
        // The first page is a small one, since the estimate may be far off.
        (bytes > page_bytes / 2 * 3).then_some(Self { unread, page_bytes, scale: 2.0, dealt_bytes: 0 })
    }

    /// Takes at least one row, unless none is left.
    fn next_page(&mut self) -> BTreeMap<i32, Vec<Span<Row>>> {
        let mut page = BTreeMap::<_, Vec<_>>::new();
        let room = ((self.page_bytes as f64 / self.scale) as usize).max(1);
        self.dealt_bytes = 0;
        while self.dealt_bytes < room {
            let Some(run) = self.unread.front_mut() else { break };
            let count = (room - self.dealt_bytes).div_ceil(run.row_bytes).min(run.rows.len() as usize);
            let rows = Span::with_len(run.rows.start, count as u32);
            page.entry(run.sheet).or_default().push(rows);
            self.dealt_bytes += count * run.row_bytes;
            run.rows.start = rows.end;
            if run.rows.is_empty() {
                self.unread.pop_front();
            }
        }
        page
    }

    /// Pages grow slowly, since a stretch of empty rows says little about the next.
    fn note_reply(&mut self, bytes: usize) {
        self.scale = (bytes as f64 / self.dealt_bytes as f64).max(self.scale / 2.0);
    }
}

async fn read_in_pages(tx: &mut Transaction<'_>, requests: &ReadRequests, mut pager: Pager) -> Step<Snapshots> {
    let outline = |tx: &Transaction<'_>, id| tx.known.sheet(id).map(|tab| (tab.height, tab.state.clone()));
    let outlines: BTreeMap<_, _> = requests.keys().map(|&id| (id, outline(tx, id))).collect();
    let mut joined = Snapshots::new();
    while !pager.unread.is_empty() {
        let mut dealt = pager.next_page();
        // Every page names every tab, so that the bookkeeping of the last page is current for all of them.
        let mut page = ReadRequests::new();
        for (&id, request) in requests {
            let mut rows = dealt.remove(&id).unwrap_or_default();
            let anchor = anchor(request, joined.get(&id));
            if !rows.iter().any(|rows| rows.contains(anchor)) {
                rows.insert(rows.partition_point(|rows| rows.start < anchor), Span::one(anchor));
            }
            let key_columns = if pager.unread.is_empty() { request.key_columns.clone() } else { Vec::new() };
            page.insert(id, ReadRequest { key_columns, ..ReadRequest::for_rows(rows) });
        }
        let (snapshots, bytes) = tx.read_page(&page).await?;
        pager.note_reply(bytes);
        for (id, snapshot) in snapshots {
            let fits = |earlier: &Snapshot| has_same_columns(earlier, &snapshot, anchor(&requests[&id], Some(earlier)));
            if outline(tx, id) != outlines[&id] || !joined.get(&id).is_none_or(fits) {
                return Err(Reason::RowsMoved(snapshot.title).into());
            }
            match joined.get_mut(&id) {
                Some(earlier) => earlier.join(snapshot),
                None => _ = joined.insert(id, snapshot),
            }
        }
    }
    for (&id, snapshot) in &joined {
        confirm_rows(tx, id, snapshot).await?;
    }
    Ok(joined)
}

/// The row that every page repeats: the header once a page has shown it, and until then the first row of the read.
fn anchor(request: &ReadRequest, so_far: Option<&Snapshot>) -> Row {
    let header = so_far.and_then(|snapshot| snapshot.tagged_header.filter(|row| snapshot.rows.contains_key(row)));
    header.or(request.rows.first().map(|rows| rows.start)).unwrap_or(Row::FIRST)
}

fn has_same_columns(earlier: &Snapshot, page: &Snapshot, anchor: Row) -> bool {
    let (before, now) = (earlier.row_or_keys(anchor), page.row_or_keys(anchor));
    (earlier.width, &earlier.positions) == (page.width, &page.positions)
        && Span::first(page.width).iter().all(|column| before.value(column) == now.value(column))
}

impl Snapshot {
    /// Adds the rows of a later page. What is said of the whole tab is taken from that page.
    fn join(&mut self, page: Self) {
        let mut earlier = std::mem::replace(self, page);
        earlier.rows.extend(std::mem::take(&mut self.rows));
        self.rows = earlier.rows;
        self.commented.extend(earlier.commented);
        self.hidden.extend(earlier.hidden);
        self.hidden_by_user.extend(earlier.hidden_by_user);
        earlier.tables.retain(|table| self.tables.iter().all(|later| later.id != table.id));
        self.tables.extend(earlier.tables);
        self.tagged_header = self.tagged_header.or(earlier.tagged_header);
        self.merges.retain(|merge| !earlier.merges.contains(merge));
        self.merges.extend(earlier.merges);
        // A slicer shows only in a page that has a row which it hides.
        if self.filter == TabFilter::None {
            self.filter = earlier.filter;
        }
    }
}

/// Reads again the cells that tell rows apart: the key or, in a tab that has none, all of our columns.
async fn confirm_rows(tx: &Transaction<'_>, sheet: i32, snapshot: &Snapshot) -> Step<()> {
    let state = tx.known.sheet(sheet).and_then(|sheet| sheet.state.as_ref());
    let keys = state.map(|state| state.key.len()).filter(|&keys| keys > 0).unwrap_or(usize::MAX);
    let columns: Vec<_> = snapshot.positions.range(..keys).map(|(_, &column)| column).collect();
    let Some((&left, &right)) = columns.iter().min().zip(columns.iter().max()) else { return Ok(()) };
    let span = Span::new(left, right + 1);
    let plain_bytes = |cells: &RowCells| -> usize {
        span.iter().map(|column| if let Value::Text(text) = cells.value(column) { text.len() + 3 } else { 12 }).sum()
    };
    let mut unconfirmed = snapshot.rows.iter().peekable();
    while unconfirmed.peek().is_some() {
        let mut bytes = 0;
        let page = runs(std::iter::from_fn(|| {
            let (&row, cells) = unconfirmed.next_if(|_| bytes < tx.settings.page_bytes)?;
            bytes += plain_bytes(cells);
            Some(row)
        }));
        let filters = page.iter().map(|&rows| ranges::by_range(ranges::block(sheet, rows, span))).collect();
        let by_top = tx.read_values(filters, Dimension::Columns).await?.by_top();
        let has_stayed = |rows: &Span<Row>| {
            by_top.get(&rows.start).is_some_and(|lines| {
                let line = |column: Column| lines.get(column.offset_from(left) as usize).map_or(&[][..], Vec::as_slice);
                let is_same = |row: Row, column| {
                    is_same(
                        snapshot.rows[&row].cell(column),
                        value_at(line(column), row.offset_from(rows.start) as u32),
                    )
                };
                rows.iter().all(|row| columns.iter().all(|&column| is_same(row, column)))
            })
        };
        if !page.iter().all(has_stayed) {
            return Err(Reason::RowsMoved(snapshot.title.clone()).into());
        }
    }
    Ok(())
}

/// The two kinds of read spell only constants alike, so any other cell passes.
pub(super) fn is_same(cell: &Cell, plain: &Value) -> bool {
    let is_constant = matches!(cell.value, Value::Blank | Value::Text(_) | Value::Number(_) | Value::Bool(_));
    cell.value == *plain || cell.spilled || cell.is_copy_only() || !is_constant
}
