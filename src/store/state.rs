//! The store: one spreadsheet, and all that this process knows of it between transactions.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Transaction;
use super::cache::Cache;
use super::guard::Protection;
use super::limits::{CommitSize, Omissions};
use super::retry::Step;
use super::row_maps::RowMaps;
use super::turns::Turns;
use crate::commit::Renewal;
use crate::error::{Result, Warnings};
use crate::google::Client;
use crate::google::state::SpreadsheetState;
use crate::model::grid::Span;
use crate::model::stream::Stream;
use crate::plan::Difference;

/// Brings bookkeeping in an older format up to date. [`crate::migrate`] supplies it.
pub type Migration = for<'a> fn(&'a mut Transaction<'_>) -> Pin<Box<dyn Future<Output = Step<()>> + Send + 'a>>;

pub struct Store {
    pub(super) client: Client,
    pub(super) id: String,
    pub(super) settings: Settings,
    pub(super) warnings: Warnings,
    pub(super) migration: Migration,
    pub(super) known: SpreadsheetState,
    /// The tabs must be listed again before `known` is used.
    pub(super) is_stale: bool,
    /// `known` comes from the cache, and no read has borne it out yet.
    pub(super) is_recalled: bool,
    pub(super) maps: RowMaps,
    pub(super) protection: Protection,
    pub(super) size: CommitSize,
    pub(super) omissions: Omissions,
    /// The service has refused a read that asked for comment threads.
    pub(super) refuses_comments: bool,
    pub(super) turns: Turns,
    /// The hidden tabs that the next commit deletes.
    pub(super) unwanted_stages: BTreeSet<i32>,
    /// One of those is still empty, and may be taken for the next stage.
    pub(super) spare_stage: Option<i32>,
    /// A commit that pasted a stage has failed, so only a batch that must be staged is.
    pub(super) avoids_pastes: bool,
    /// The lowest sequence number to use, past one whose id belongs to someone else's metadata.
    pub(super) min_sequence: u64,
    pub(super) has_warned_of_budget: bool,
}

impl Store {
    pub fn new(client: Client, id: String, settings: Settings, migration: Migration) -> Self {
        Self {
            maps: RowMaps::new(settings.cache_dir.clone(), &id),
            client,
            id,
            settings,
            migration,
            warnings: Warnings::default(),
            known: SpreadsheetState::blank(Instant::now()),
            is_stale: true,
            is_recalled: false,
            protection: Protection::default(),
            size: CommitSize::default(),
            omissions: Omissions::default(),
            refuses_comments: false,
            turns: Turns::new(),
            unwanted_stages: BTreeSet::new(),
            spare_stage: None,
            avoids_pastes: false,
            min_sequence: 0,
            has_warned_of_budget: false,
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn url(&self) -> String {
        format!("https://docs.google.com/spreadsheets/d/{}", self.id)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self.settings.access, Access::DryRun)
    }

    pub fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    pub fn now(&self) -> Timestamp {
        (self.settings.clock)()
    }

    /// The tabs and our bookkeeping, as of the last read or commit.
    pub fn known(&self) -> &SpreadsheetState {
        &self.known
    }

    /// Whether `known` is out of date, or has never been read.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Makes the next transaction list the tabs again.
    pub fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn cache(&self) -> &Cache {
        &self.maps.cache
    }

    pub fn maps(&self) -> &RowMaps {
        &self.maps
    }

    /// How many rows the stream's data spanned when this process last wrote or read its tab.
    pub fn rows_in_use(&self, stream: &Stream) -> Option<u64> {
        let outline = &self.maps.find(self.known.own_tab(stream)?.0.id)?.outline;
        Some(Span::new(outline.header.first_data_row(), outline.end).len().into())
    }

    /// Whether the last call was denied access or got no proper answer, so that another would only be a wait.
    pub fn is_unreachable(&self) -> bool {
        self.client.is_failing()
    }

    /// When the next flush should start, so that other writers get their turns and no read waits for its write.
    pub fn next_turn(&self) -> Instant {
        let after_rivals = self.turns.next_turn(&self.known, self.now().as_second(), self.client.calls_per_minute());
        after_rivals.into_iter().fold(self.client.ready_at(), Instant::max)
    }

    pub fn has_rivals(&self) -> bool {
        self.turns.rivals(&self.known, self.now().as_second()) > 0
    }

    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    pub fn save_cache(&mut self) {
        self.save_state();
        self.maps.save(&self.known, &self.warnings);
    }

    pub fn has_unwanted_stages(&self) -> bool {
        self.known.metadata.stages.iter().any(|stage| self.unwanted_stages.contains(&stage.sheet))
    }

    pub fn is_tidy(&self) -> bool {
        (self.is_dry_run() || !self.has_unwanted_stages()) && self.maps.are_saved()
    }

    #[cfg(test)]
    pub fn has_fallen_back(&self) -> bool {
        self.protection.has_warned
    }
}

/// What a store is told once, by the config or a command's flags.
#[derive(Clone)]
pub struct Settings {
    pub max_request_bytes: usize,
    /// A commit is smaller, since Google takes twice as long over its typed cells as over plain values.
    pub max_commit_bytes: usize,
    /// Below this many rows, a read of their plain values costs more than it saves.
    pub min_compared_rows: usize,

    /// A large read comes in replies of about this size, which Google sends in some ten seconds.
    pub page_bytes: usize,
    pub max_cells: u64,
    pub cache_dir: Option<PathBuf>,
    pub access: Access,
    /// Each commit passes every note through this, so that a busy refresh keeps its lease with no call of its own.
    pub renewal: Option<Arc<Renewal>>,
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// The simulation turns one safeguard off, to show that it is needed.
    #[cfg(test)]
    pub without: Option<Safeguard>,
}

/// A changelog is given a stream's name and the records that one commit has changed.
pub type ChangeLog = dyn Fn(&str, &[Difference]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub enum Access {
    Write,
    WriteAndLog(Arc<ChangeLog>),
    /// A flush lists what would change, and nothing is written.
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    Marker,
    Verify,
    Precondition,
}

impl Settings {
    pub fn new(max_request_bytes: usize, max_cells: u64, cache_dir: Option<PathBuf>) -> Self {
        Self {
            max_request_bytes,
            max_commit_bytes: max_request_bytes.min(4_000_000),
            min_compared_rows: 500,

            page_bytes: 8_000_000,
            max_cells,
            cache_dir,
            access: Access::Write,
            renewal: None,
            clock: Arc::new(Timestamp::now),
            #[cfg(test)]
            without: None,
        }
    }

    pub fn describes(&self) -> bool {
        !matches!(self.access, Access::Write)
    }

    #[cfg(test)]
    pub fn uses(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    #[cfg(not(test))]
    pub fn uses(&self, _: Safeguard) -> bool {
        true
    }
}
