//! Reads too many rows for one reply in pages, and returns them only if they make one picture of each tab.
//!
//! People may sort between two pages, which would show some records twice and others not at all. So every page repeats
//! each tab's header, and a last look at plain values confirms that every row is still where its page found it.

use std::collections::{BTreeMap, VecDeque};

use super::retry::{Interrupt, Reason, Step};
use super::session::{ReadRequest, Session};
use crate::google::ranges::{self, Dimension};
use crate::google::reply::Matched;
use crate::model::batch::Chain;
use crate::model::cell::{Cell, RowCells, Value};
use crate::model::change::{BLANK_CELL_BYTES, Op};
use crate::model::grid::{Column, Position, Row, Span, runs};
use crate::tab::metadata::TabState;
use crate::tab::snapshot::{Snapshot, TabFilter};

/// What a short value takes in a reply, as entered and as shown.
const CELL_BYTES: usize = 100;

/// After this many interrupted reads, each further one doubles the pages. Fewer pages leave people less time to sort.
const PATIENT_READS: u32 = 2;
const MAX_DOUBLINGS: u32 = 4;

type Requests = BTreeMap<i32, ReadRequest>;
type Snapshots = BTreeMap<i32, Snapshot>;

impl Session {
    /// Reads whole rows of several tabs, and the bookkeeping. A large read takes several calls, and is interrupted if
    /// the tabs are rearranged meanwhile.
    pub async fn read_tabs(&mut self, requests: &Requests) -> Step<Snapshots> {
        let Some(pager) = Pager::for_large_read(self, requests) else { return Ok(self.read_page(requests).await?.0) };
        let outcome = read(self, requests, pager).await;
        self.interrupted_reads += u32::from(matches!(outcome, Err(Interrupt::Restart(Reason::RowsMoved(_)))));
        outcome
    }

    pub async fn read_tab(&mut self, sheet: i32, request: ReadRequest) -> Step<Snapshot> {
        let mut snapshots = self.read_tabs(&BTreeMap::from([(sheet, request)])).await?;
        snapshots.remove(&sheet).ok_or_else(|| self.restart_with_tab_list(Reason::TabListIsStale))
    }
}

/// Estimates a row's size in a reply from the records that go to its tab. A reply has each value twice.
pub fn row_bytes(chains: &[Chain], state: &TabState) -> Option<usize> {
    let records = || chains.iter().filter(|chain| chain.last().op == Op::Put);
    let mean = records().map(Chain::weight).sum::<usize>().checked_div(records().count())?;
    Some(2 * mean + BLANK_CELL_BYTES * state.columns.len())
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
    fn for_large_read(session: &Session, requests: &Requests) -> Option<Self> {
        let mut unread = VecDeque::new();
        for (&id, request) in requests {
            let sheet = session.spreadsheet.sheet(id)?;
            let columns = sheet.state.as_ref().map_or(sheet.width as usize, |state| state.columns.len());
            let row_bytes = request.row_bytes.unwrap_or(columns * CELL_BYTES).max(CELL_BYTES);
            let in_grid = |rows: Span<Row>| Span::new(rows.start, rows.end.min(Row::FIRST + sheet.height));
            let spans = request.whole_rows(sheet.height).into_iter().map(in_grid).filter(|rows| !rows.is_empty());
            unread.extend(spans.map(|rows| Run { sheet: id, rows, row_bytes }));
        }
        let bytes: usize = unread.iter().map(|run| run.rows.len() as usize * run.row_bytes).sum();
        let doublings = session.interrupted_reads.saturating_sub(PATIENT_READS).min(MAX_DOUBLINGS);
        let page_bytes = session.settings.page_bytes << doublings;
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

async fn read(session: &mut Session, requests: &Requests, mut pager: Pager) -> Step<Snapshots> {
    let outline = |session: &Session, id| session.spreadsheet.sheet(id).map(|tab| (tab.height, tab.state.clone()));
    let outlines: BTreeMap<_, _> = requests.keys().map(|&id| (id, outline(session, id))).collect();
    let mut joined = Snapshots::new();
    while !pager.unread.is_empty() {
        let mut dealt = pager.next_page();
        // Every page names every tab, so that the bookkeeping of the last page is current for all of them.
        let mut page = Requests::new();
        for (&id, request) in requests {
            let mut rows = dealt.remove(&id).unwrap_or_default();
            let anchor = anchor(request, joined.get(&id));
            if !rows.iter().any(|rows| rows.contains(anchor)) {
                rows.insert(rows.partition_point(|rows| rows.start < anchor), Span::one(anchor));
            }
            let key_columns = if pager.unread.is_empty() { request.key_columns.clone() } else { Vec::new() };
            page.insert(id, ReadRequest { key_columns, ..ReadRequest::for_rows(rows) });
        }
        let (snapshots, bytes) = session.read_page(&page).await?;
        pager.note_reply(bytes);
        for (id, snapshot) in snapshots {
            let fits = |earlier: &Snapshot| has_same_columns(earlier, &snapshot, anchor(&requests[&id], Some(earlier)));
            if outline(session, id) != outlines[&id] || !joined.get(&id).is_none_or(fits) {
                return Err(Reason::RowsMoved(snapshot.title).into());
            }
            match joined.get_mut(&id) {
                Some(earlier) => earlier.join(snapshot),
                None => _ = joined.insert(id, snapshot),
            }
        }
    }
    for (&id, snapshot) in &joined {
        confirm_rows(session, id, snapshot).await?;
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
async fn confirm_rows(session: &Session, sheet: i32, snapshot: &Snapshot) -> Step<()> {
    let state = session.spreadsheet.sheet(sheet).and_then(|sheet| sheet.state.as_ref());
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
            let (&row, cells) = unconfirmed.next_if(|_| bytes < session.settings.page_bytes)?;
            bytes += plain_bytes(cells);
            Some(row)
        }));
        let filters = page.iter().map(|&rows| ranges::by_range(ranges::block(sheet, rows, span))).collect();
        let read = session.read_values(filters, Dimension::Columns).await?;
        let by_top: BTreeMap<_, _> = read.value_ranges.iter().map(|found| (found.top(), found)).collect();
        let has_stayed = |rows: &Span<Row>| {
            let corner = (rows.start, left);
            by_top.get(&rows.start).is_some_and(|found| {
                let is_same =
                    |row, column| is_same(snapshot.rows[&row].cell(column), value(found, corner, row, column));
                rows.iter().all(|row| columns.iter().all(|&column| is_same(row, column)))
            })
        };
        if !page.iter().all(has_stayed) {
            return Err(Reason::RowsMoved(snapshot.title.clone()).into());
        }
    }
    Ok(())
}

/// A cell of a range that was read column by column, from `corner` on.
fn value(found: &Matched, corner: (Row, Column), row: Row, column: Column) -> &Value {
    let cells = found.value_range.values.get(column.offset_from(corner.1) as usize);
    cells.and_then(|cells| cells.get(row.offset_from(corner.0) as usize)).map_or(&Value::Blank, |plain| &plain.0)
}

/// The two kinds of read spell only constants alike, so any other cell passes.
fn is_same(cell: &Cell, plain: &Value) -> bool {
    let is_constant = matches!(cell.value, Value::Blank | Value::Text(_) | Value::Number(_) | Value::Bool(_));
    cell.value == *plain || cell.spilled || cell.is_copy_only() || !is_constant
}

impl Matched {
    /// The first row of the range that it answers. An echo leaves zeros out.
    pub fn top(&self) -> Row {
        let range = self.data_filters.first().and_then(|filter| filter.grid_range.as_ref());
        Row::from_index(range.and_then(|range| range.start_row_index).unwrap_or(0).unsigned_abs())
    }
}
