//! Goes through a tab a page at a time, and gives each record once.
//!
//! People may sort between two pages. So one read first lists the tab's keys, a [`Ledger`] tracks which of them have been
//! given, and those that a sort has carried into a page already read are fetched again in another pass.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::csv::CsvLines;
use super::ledger::{Ledger, digest, row_id};
use super::page::{ExportedColumns, Page, Record};
use crate::error::{Error, ErrorKind, Result};
use crate::google::ranges::Render;
use crate::google::state::{SpreadsheetState, same_title};
use crate::model::grid::{Column, Position, Row, Span};
use crate::selection::exclude::Exclusions;
use crate::store::{Binding, Reason, Retry, Step, Store, TabShape, Transaction, transact};
use crate::text::list_truncated;

/// A page has at most this many cells, and fewer once they turn out long.
const PAGE_CELLS: u32 = 250_000;
const PAGE_BYTES: usize = 5_000_000;
const MAX_PASSES: usize = 12;
/// In a tab without a key, pages overlap by this many rows, which show whether anything moved between them.
const OVERLAP: u32 = 3;

pub struct Export {
    stream: String,
    pages: Pages,
    ledger: Ledger,
    pass: Pass,
    passes: usize,
    /// People's columns with their headers, as of the last page.
    peoples_columns: Vec<(Column, Arc<str>)>,
    /// The current page, with those of its rows and their ids that are still to be given.
    current: Option<(Page, VecDeque<(Row, u64)>)>,
}

/// One pass from the top of the tab to its end.
#[derive(Default)]
struct Pass {
    /// The id of each row when the pass began.
    order: Vec<u64>,
    /// How many ids were still to be given then.
    owed: usize,
    next: Row,
    /// The last pass found nothing where its list said, so this one looks everywhere.
    reads_every_page: bool,
}

impl Export {
    /// Reads the first page. `tab` is the title that the config asks for.
    pub async fn begin(store: &mut Store, stream: &str, tab: &str, exclude: Exclusions) -> Result<Self> {
        store.mark_stale();
        store.list_if_stale().await?;
        let pages =
            Pages { sheet: find_tab(store.known(), stream, tab)?, exclude, columns: None, page_cells: PAGE_CELLS };
        let mut export = Self {
            stream: stream.into(),
            pages,
            ledger: Ledger::default(),
            pass: Pass::default(),
            passes: 0,
            peoples_columns: Vec::new(),
            current: None,
        };
        export.next_page(store).await?;
        Ok(export)
    }

    /// The tab's name in the config.
    pub fn tab(&self) -> &str {
        self.pages.columns.as_ref().map_or("", |columns| &columns.shape.state.name)
    }

    /// The headers of people's columns, as of the current page.
    pub fn headers(&self) -> Vec<Arc<str>> {
        self.peoples_columns.iter().map(|(_, label)| label.clone()).collect()
    }

    /// The layout of a CSV with the fields, and with people's columns under these names.
    pub fn csv_lines(&self, names: Vec<Arc<str>>) -> CsvLines {
        let fields = self.pages.columns.iter().flat_map(|columns| &columns.fields).map(|(name, ..)| name.clone());
        CsvLines::new(fields.collect(), names)
    }

    /// The records that have left the tab, and whose cells of people's wait in `Removed`.
    pub async fn departed(&mut self, store: &mut Store) -> Result<Vec<Record>> {
        let mut records = transact!(store.begin_read_only(), Retry::until_timeout(), |tx| {
            let columns = self.pages.take_columns(tx).await?;
            super::departed::read(tx, &columns, &self.peoples_columns).await
        })
        .await?;
        // An entry whose column is gone stays in `Removed` although its record is back.
        records.retain(|record| !self.ledger.has(record.id));
        Ok(records)
    }

    /// Returns `None` once the current page is used up.
    pub fn next_record(&mut self) -> Option<Record> {
        let (page, rows) = self.current.as_mut()?;
        let (row, id) = rows.pop_front()?;
        Some(page.record(self.pages.columns.as_ref()?, row, id, self.ledger.is_repeated(id)))
    }

    /// Returns `false` if every record has been given.
    pub async fn next_page(&mut self, store: &mut Store) -> Result<bool> {
        self.current = None;
        let page = loop {
            let Pass { order, next, reads_every_page, .. } = &self.pass;
            let is_wanted = |row: &Row| *reads_every_page || self.ledger.is_owed(order[row.index() as usize]);
            if let Some(top) = Span::new(*next, Row::FIRST + order.len() as u32).iter().find(is_wanted) {
                break transact!(store.begin_read_only(), Retry::until_timeout(), |tx| self
                    .pages
                    .read_whole(tx, Some(top))
                    .await)
                .await?;
            }
            if self.pass.next > Row::FIRST && self.ledger.owed() == 0 {
                return Ok(false);
            }
            if self.passes == MAX_PASSES {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("the rows of stream {:?} kept moving, so the export lacks some", self.stream),
                )
                .advise("Discard its output, and try again when nobody is sorting the tab."));
            }
            let reads_every_page = self.passes > 0 && self.ledger.owed() == self.pass.owed;
            let (order, whole) =
                transact!(store.begin_read_only(), Retry::until_timeout(), |tx| self.pages.list(tx).await).await?;
            self.ledger.begin_pass(&order);
            self.pass = Pass { order, owed: self.ledger.owed(), next: Row::FIRST, reads_every_page };
            self.passes += 1;
            if let Some(page) = whole {
                break page;
            }
        };
        self.pass.next = page.rows.end.max(page.rows.start + 1);
        self.ledger.compare(&page.ids, self.pass.order.get(page.rows.start.index() as usize..).unwrap_or_default());
        let mut rows = VecDeque::new();
        for (row, &id) in page.rows.iter().zip(&page.ids).filter(|(row, _)| !page.found.unsettled.contains(row)) {
            if self.ledger.take(id, || page.content_digest(row, id)) && page.found.rows.binary_search(&row).is_ok() {
                rows.push_back((row, id));
            }
        }
        self.peoples_columns.clone_from(&page.peoples_columns);
        self.current = Some((page, rows));
        Ok(true)
    }
}

/// Finds the tab by the title that it was made for or, failing that, by its stream or its present title.
fn find_tab(spreadsheet: &SpreadsheetState, stream: &str, tab: &str) -> Result<i32> {
    let ours = || spreadsheet.sheets.iter().filter_map(|sheet| Some((sheet, sheet.state.as_ref()?)));
    if let Some((sheet, _)) = ours().find(|(_, state)| same_title(&state.name, tab)) {
        return Ok(sheet.id);
    }
    let of_stream: Vec<_> = ours().filter(|(_, state)| state.stream == stream).map(|(sheet, _)| sheet).collect();
    let titled = ours().map(|(sheet, _)| sheet).find(|sheet| same_title(&sheet.title, tab));
    match (&of_stream[..], titled) {
        ([sheet], _) => Ok(sheet.id),
        (_, Some(sheet)) => Ok(sheet.id),
        ([], None) => {
            let known: BTreeSet<_> = ours().map(|(_, state)| format!("{:?}", state.stream)).collect();
            let advice = match known.is_empty() {
                true => "sheetsync fills no tab there. Check `spreadsheet_id`, or sync first.".to_owned(),
                false => format!("Its streams are {}.", list_truncated(known)),
            };
            Err(Error::new(ErrorKind::Config, format!("the spreadsheet has no stream {stream:?}")).advise(advice))
        }
        (sheets, None) => {
            let titles = list_truncated(sheets.iter().map(|sheet| format!("{:?}", sheet.title)));
            Err(Error::new(ErrorKind::Config, format!("stream {stream:?} has several tabs: {titles}"))
                .advise("Pass one of those titles as `--stream`."))
        }
    }
}

/// Reads a tab's pages.
struct Pages {
    sheet: i32,
    exclude: Exclusions,
    /// The columns are read when they are first needed, and again after any failure.
    columns: Option<ExportedColumns>,
    page_cells: u32,
}

impl Pages {
    async fn take_columns(&mut self, tx: &mut Transaction<'_>) -> Step<ExportedColumns> {
        tx.catch_up().await?;
        match self.columns.take() {
            Some(columns) => Ok(columns),
            None => Ok(ExportedColumns::new(tx.shape(self.sheet).await??, &self.exclude)?),
        }
    }

    /// Lists the id of each row at one moment. A tab that fits in one page comes whole with that.
    async fn list(&mut self, tx: &mut Transaction<'_>) -> Step<(Vec<u64>, Option<Page>)> {
        let columns = self.take_columns(tx).await?;
        let TabShape { state, snapshot, .. } = &columns.shape;
        let (title, end) = (snapshot.title.clone(), Row::FIRST + snapshot.height);
        if snapshot.height <= self.page_cells / snapshot.width.max(1) {
            self.columns = Some(columns);
            let page = self.read_whole(tx, None).await?;
            return Ok((page.ids.clone(), Some(page)));
        }
        if !state.key.is_empty() {
            let (binding, parts) = (Binding::ours(state.clone()), 0..state.key.len());
            let keys = tx.read_columns(&[(&binding, parts.clone().collect())], Render::Shown).await?.swap_remove(0);
            if keys.columns.len() < parts.len() {
                return Err(Reason::RowsMoved(title).into());
            }
            self.columns = Some(columns);
            return Ok((
                keys.rows().iter().map(|row| row_id(parts.clone().map(|part| digest(keys.cell(row, part))))).collect(),
                None,
            ));
        }
        // Only all of its cells identify a row, and they are too many for one read.
        self.columns = Some(columns);
        let mut order = Vec::new();
        while Row::FIRST + (order.len() as u32) < end {
            let top = (Row::FIRST + order.len() as u32).saturating_sub(OVERLAP);
            let page = self.read(tx, Some(top)).await?;
            let seen = &order[top.index() as usize..];
            if page.ids.len() <= seen.len() || !page.ids.starts_with(seen) {
                self.columns = None;
                return Err(Reason::RowsMoved(title).into());
            }
            order.extend(&page.ids[seen.len()..]);
        }
        Ok((order, None))
    }

    /// As `read`, with what it takes to spell people's dates.
    async fn read_whole(&mut self, tx: &mut Transaction<'_>, top: Option<Row>) -> Step<Page> {
        let mut page = self.read(tx, top).await?;
        let columns = self.columns.take();
        page.read_date_formats(tx, self.sheet).await?;
        self.columns = columns;
        Ok(page)
    }

    /// Reads the page that starts at `top`, or else the whole tab.
    async fn read(&mut self, tx: &mut Transaction<'_>, top: Option<Row>) -> Step<Page> {
        let columns = self.take_columns(tx).await?;
        let (height, width) = (columns.shape.snapshot.height, columns.shape.snapshot.width.max(1));
        let end = top.map(|top| (top + (self.page_cells / width).max(2 * OVERLAP)).min(Row::FIRST + height));
        let page = Page::read(tx, &columns, top.unwrap_or(Row::FIRST), end).await?;
        let cells = u64::from(page.rows.len()) * u64::from(width);
        if cells > 0 {
            self.page_cells =
                (cells * PAGE_BYTES as u64 / page.found.bytes.max(1) as u64).clamp(1, PAGE_CELLS.into()) as u32;
        }
        self.columns = Some(columns);
        Ok(page)
    }
}
