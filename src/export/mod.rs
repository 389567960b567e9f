//! Reads a tab's records back, with people's cells. It only reads, and holds one page at a time.
//!
//! People may sort between two pages. So one read first lists the tab's keys, a [`Ledger`] tracks which of them have been
//! given, and those that a sort has carried into a page already read are fetched again.

pub mod changes;
pub mod layout;
pub mod ledger;
pub mod page;
pub mod probe;
pub mod values;

use std::collections::BTreeSet;

pub use self::layout::Field;
use self::layout::Layout;
use self::ledger::Ledger;
use self::page::Page;
pub use self::page::{Record, UserCell};
pub use self::probe::Temporal;
use crate::error::{Error, ErrorKind, Result};
use crate::google::state::same_title;
use crate::model::grid::{Position, Row, Span};
use crate::store::retry::{Reason, Retry, Step};
use crate::store::session::Session;
use crate::store::workbook::Workbook;
use crate::tab::metadata::TabState;
use crate::text::list_truncated;

/// A page has at most this many cells, and fewer once they turn out long.
const PAGE_CELLS: u32 = 250_000;
const PAGE_BYTES: usize = 5_000_000;
const MAX_PASSES: usize = 12;
/// In a tab without a key, pages overlap by this many rows, which show whether anything moved between them.
const OVERLAP: u32 = 3;

/// Takes what an export reads.
pub trait Receiver {
    /// It is called once, before any record. `labels` are the headers of people's columns.
    fn begin(&mut self, state: &TabState, fields: &[Field], labels: &[String]) -> Result<()>;

    fn record(&mut self, record: &Record<'_>) -> Result<()>;
}

/// Gives each record of a stream's tab to `receiver` once. `tab` is the title that the config asks for.
pub(super) async fn read(workbook: &mut Workbook, stream: &str, tab: &str, receiver: &mut impl Receiver) -> Result<()> {
    workbook.session.fetch_metadata().await?;
    let sheet = find_tab(&workbook.session, stream, tab)?;
    let mut reader = Reader { sheet, layout: None, page_cells: PAGE_CELLS, has_begun: false };
    let mut ledger = Ledger::default();
    let mut is_stuck = false;
    for _ in 0..MAX_PASSES {
        let listing = async |workbook: &mut Workbook| reader.list(&mut workbook.session).await;
        let (order, whole) = workbook.retrying(Retry::until_timeout(), listing).await?;
        ledger.begin_pass(&order);
        let owed = ledger.owed();
        let mut next = Row::FIRST;
        if let Some(page) = whole {
            return reader.give(&page, &order, &mut ledger, receiver);
        }
        // If the last pass found nothing where the list said, this one looks everywhere.
        let is_wanted = |ledger: &Ledger, row: &Row| is_stuck || ledger.is_owed(order[row.index() as usize]);
        while let Some(top) =
            Span::new(next, Row::FIRST + order.len() as u32).iter().find(|row| is_wanted(&ledger, row))
        {
            let read = async |workbook: &mut Workbook| reader.page(&mut workbook.session, top).await;
            let page = workbook.retrying(Retry::until_timeout(), read).await?;
            reader.give(&page, &order, &mut ledger, receiver)?;
            next = page.rows.end.max(top + 1);
        }
        if ledger.owed() == 0 && reader.has_begun {
            return Ok(());
        }
        is_stuck = ledger.owed() == owed;
    }
    Err(Error::new(
        ErrorKind::Unavailable,
        format!("the rows of stream {stream:?} kept moving, so the export lacks some"),
    )
    .advise("Discard its output, and try again when nobody is sorting the tab."))
}

/// Finds the tab by the title that it was made for or, failing that, by its stream or its present title.
fn find_tab(session: &Session, stream: &str, tab: &str) -> Result<i32> {
    let ours = || session.spreadsheet.sheets.iter().filter_map(|sheet| Some((sheet, sheet.state.as_ref()?)));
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

struct Reader {
    sheet: i32,
    /// This is `None` until it has been read, and once a page's header shows that it has changed.
    layout: Option<Layout>,
    page_cells: u32,
    has_begun: bool,
}

impl Reader {
    async fn layout(&mut self, session: &mut Session) -> Step<Layout> {
        if session.is_stale() {
            session.fetch_metadata().await?;
        }
        match self.layout.take() {
            Some(layout) => Ok(layout),
            None => Layout::read(session, self.sheet).await,
        }
    }

    /// Lists the id of each row at one moment. A tab that fits in one page comes whole with that.
    async fn list(&mut self, session: &mut Session) -> Step<(Vec<u64>, Option<Page>)> {
        let layout = self.layout(session).await?;
        if layout.height <= self.page_cells / layout.width {
            let page = self.read(session, layout, Row::FIRST, None).await?;
            return Ok((page.ids.clone(), Some(self.probe(session, page).await?)));
        }
        if !layout.state.key.is_empty() {
            let order = page::read_key_ids(session, &layout).await?;
            self.layout = Some(layout);
            return Ok((order, None));
        }
        // Only all of its cells identify a row, and they are too many for one read.
        let (title, end) = (layout.title.clone(), Row::FIRST + layout.height);
        self.layout = Some(layout);
        let mut order = Vec::new();
        while Row::FIRST + (order.len() as u32) < end {
            let top = (Row::FIRST + order.len() as u32).saturating_sub(OVERLAP);
            let page = self.read_from(session, top).await?;
            let seen = &order[top.index() as usize..];
            if page.ids.len() <= seen.len() || !page.ids.starts_with(seen) {
                self.layout = None;
                return Err(Reason::RowsMoved(title).into());
            }
            order.extend(&page.ids[seen.len()..]);
        }
        Ok((order, None))
    }

    async fn page(&mut self, session: &mut Session, top: Row) -> Step<Page> {
        let page = self.read_from(session, top).await?;
        self.probe(session, page).await
    }

    async fn read_from(&mut self, session: &mut Session, top: Row) -> Step<Page> {
        let layout = self.layout(session).await?;
        let height = (self.page_cells / layout.width).max(2 * OVERLAP);
        let end = (top + height).min(Row::FIRST + layout.height);
        self.read(session, layout, top, Some(end)).await
    }

    /// Any failure leaves the layout to be read again.
    async fn read(&mut self, session: &Session, layout: Layout, top: Row, end: Option<Row>) -> Step<Page> {
        let (page, bytes) = Page::read(session, &layout, top, end).await?;
        let cells = u64::from(page.rows.len()) * u64::from(layout.width);
        if cells > 0 {
            self.page_cells = (cells * PAGE_BYTES as u64 / bytes.max(1) as u64).clamp(1, PAGE_CELLS.into()) as u32;
        }
        self.layout = Some(layout);
        Ok(page)
    }

    async fn probe(&mut self, session: &Session, mut page: Page) -> Step<Page> {
        let layout = self.layout.take().expect("a page was just read with it");
        page.findings = probe::read(session, &layout, &page.doubts(&layout)).await?;
        self.layout = Some(layout);
        Ok(page)
    }

    fn give(&mut self, page: &Page, order: &[u64], ledger: &mut Ledger, receiver: &mut impl Receiver) -> Result<()> {
        let layout = self.layout.as_ref().expect("the page was read with it");
        let user_columns = page.user_columns(layout);
        if !std::mem::replace(&mut self.has_begun, true) {
            let labels: Vec<_> = user_columns.iter().map(|(_, label)| label.clone()).collect();
            receiver.begin(&layout.state, &layout.fields, &labels)?;
        }
        ledger.compare(&page.ids, order.get(page.rows.start.index() as usize..).unwrap_or_default());
        for (row, &id) in page.rows.iter().zip(&page.ids) {
            if ledger.take(id, || page.content_digest(row)) && page.is_record(layout, row) {
                receiver.record(&page.record(layout, &user_columns, row, ledger.is_repeated(id)))?;
            }
        }
        Ok(())
    }
}
