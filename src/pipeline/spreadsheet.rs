//! The handle on one spreadsheet, through which every command and every program reads and writes.

use std::fmt;
use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, RwLock};

use super::buffer::FlushPolicy;
use super::rejects::Rejects;
use super::turn::Turn;
use crate::error::{Error, Result, Warnings};
use crate::export::{Export, Record};
use crate::flush::Flusher;
use crate::google::state::SpreadsheetState;
use crate::model::stream::Stream;
use crate::selection::Reviews;
use crate::selection::exclude::Exclusions;
use crate::status::{Alerts, Reporter};
use crate::store::Store;

/// A Google spreadsheet that streams are stored in. Its clones share one connection, one budget of calls and one cache.
///
/// Write with a [`Writer`](crate::Writer) or a [`Source`](crate::Source), and read with [`records`](Self::records).
#[derive(Clone)]
pub struct Spreadsheet(Arc<Inner>);

struct Inner {
    session: Mutex<Session>,
    turns: Arc<RwLock<()>>,
    id: String,
    url: String,
    is_dry_run: bool,
    warnings: Warnings,
    policy: FlushPolicy,
    rejects: Rejects,
}

/// All that changes as the spreadsheet is used. One flush or one read has it at a time.
pub struct Session {
    pub flusher: Flusher,
    pub reviews: Reviews,
    pub reporter: Reporter,
}

impl Session {
    pub fn store(&mut self) -> &mut Store {
        &mut self.flusher.store
    }

    /// The tabs and our bookkeeping, as of the last read or commit.
    pub fn known(&self) -> &SpreadsheetState {
        self.flusher.store.known()
    }

    /// Tells people that the streams have caught up, or why they have not.
    pub async fn report(&mut self, streams: &[&Stream], error: Option<&Error>) {
        self.reporter.report(&mut self.flusher.store, streams, error).await;
    }

    pub async fn heartbeat(&mut self) {
        self.reporter.heartbeat(&self.flusher.store).await;
    }
}

impl Spreadsheet {
    /// Makes no call.
    pub(crate) fn new(flusher: Flusher, alerts: Alerts, policy: FlushPolicy, rejects: Rejects) -> Self {
        let store = &flusher.store;
        let (id, url, is_dry_run, warnings) =
            (store.id().into(), store.url(), store.is_dry_run(), store.warnings().clone());
        let session = Mutex::new(Session { flusher, reviews: Reviews::default(), reporter: Reporter::new(alerts) });
        Self(Arc::new(Inner { session, turns: Arc::default(), id, url, is_dry_run, warnings, policy, rejects }))
    }

    /// The id in the spreadsheet's URL.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Where people open the spreadsheet.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Reads a stream's records back from its tab, with the cells that people have added. `stream` may also be the
    /// tab's title. Nothing is written, and each record comes once even if people sort the tab meanwhile.
    pub async fn records(&self, stream: &str) -> Result<Records> {
        self.records_of(stream, stream, Exclusions::default()).await
    }

    /// `tab` is the title that the config asks for.
    pub(crate) async fn records_of(&self, stream: &str, tab: &str, exclude: Exclusions) -> Result<Records> {
        let export = Export::begin(self.session().await.store(), stream, tab, exclude).await?;
        Ok(Records { sheet: self.clone(), export })
    }

    pub(crate) async fn session(&self) -> MutexGuard<'_, Session> {
        self.0.session.lock().await
    }

    /// Waits for a turn, during which no long run that takes turns starts another flush.
    pub(crate) async fn turn(&self) -> Turn {
        Turn::take(self.0.turns.clone()).await
    }

    /// A program may keep its handle for days, so each of its runs starts with a new list of the tabs.
    pub(super) async fn forget_tabs(&self) {
        self.session().await.store().mark_stale();
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.0.is_dry_run
    }

    pub(crate) fn warnings(&self) -> &Warnings {
        &self.0.warnings
    }

    pub(super) fn policy(&self) -> FlushPolicy {
        self.0.policy
    }

    pub(super) fn rejects(&self) -> Rejects {
        self.0.rejects.for_next_run()
    }
}

impl fmt::Debug for Spreadsheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Spreadsheet").field(&self.id()).finish()
    }
}

/// The records of one tab, from the top down. Only one page of them is in memory at a time.
pub struct Records {
    sheet: Spreadsheet,
    pub(crate) export: Export,
}

impl Records {
    pub(crate) async fn departed(&mut self) -> Result<Vec<Record>> {
        self.export.departed(self.sheet.session().await.store()).await
    }

    /// Returns the next record, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(record) = self.export.next_record() {
                return Ok(Some(record));
            }
            if !self.export.next_page(self.sheet.session().await.store()).await? {
                return Ok(None);
            }
        }
    }
}
