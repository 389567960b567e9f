//! The parts of a store that every operation needs, and the steps that all of them share.

use std::sync::LazyLock;
use std::time::Duration;

use super::committer::Committer;
use super::guard;
use super::retry::{Reason, Retry, Step};
use super::row_maps::RowMaps;
use super::session::Session;
use super::settings::Settings;
use crate::commit::{self, Bookkeeping};
use crate::error::{Result, Warnings};
use crate::flush::bind::{self, Binding};
use crate::google::Client;
use crate::migrate::journals;
use crate::model::grid::Span;
use crate::model::stream::Stream;
use crate::plan::Tab;
use crate::tab::metadata::Tombstones;
use crate::tab::snapshot::Snapshot;

/// A commit that follows no read lists the tabs first if the last read is older than this.
const BOOKKEEPING_TTL: Duration = Duration::from_secs(45);

pub struct Workbook {
    pub session: Session,
    pub maps: RowMaps,
    pub committer: Committer,
    pub warnings: Warnings,
}

impl Workbook {
    pub fn new(client: Client, id: String, settings: Settings) -> Self {
        let maps = RowMaps::new(settings.cache_dir.clone(), &id);
        Self {
            session: Session::new(client, id, settings),
            maps,
            committer: Committer::new(),
            warnings: Warnings::default(),
        }
    }

    /// Runs `step` until it succeeds or the retry policy gives up.
    pub async fn retrying<T>(
        &mut self,
        mut retry: Retry,
        mut step: impl AsyncFnMut(&mut Self) -> Step<T>,
    ) -> Result<T> {
        loop {
            match step(self).await {
                Ok(value) => return Ok(value),
                Err(interrupt) => self.committer.recover(&mut self.session, &mut retry, interrupt).await?,
            }
        }
    }

    /// Lists the tabs if that is due, and settles every commit whose soundness is still open.
    pub async fn catch_up(&mut self) -> Step<()> {
        if self.session.is_stale() {
            self.session.fetch_metadata().await?;
        }
        self.committer.turns.note_first_read(&self.session.spreadsheet);
        if !self.session.settings.is_dry_run() {
            if let Some(bookkeeping) = journals::verdicts(&mut self.session, &mut self.maps).await? {
                self.commit(&bookkeeping).await?;
            }
            if let Some(bookkeeping) = guard::verdicts(&mut self.session, &self.committer.protection).await? {
                self.commit(&bookkeeping).await?;
            }
            self.committer.protection.drop_checks_up_to(self.session.spreadsheet.metadata.sequence);
        }
        // A stop is lifted once its notice is gone, which only a fresh list of the tabs can show.
        if self.session.spreadsheet.tabs().any(|state| state.stop.is_some()) && !self.session.has_fresh_tab_list() {
            return Err(self.session.restart_with_tab_list(Reason::TabListIsStale));
        }
        Ok(())
    }

    /// As `catch_up`, for a step that may make or adopt a tab, and so must know all the others.
    pub async fn catch_up_with_tab_list(&mut self) -> Step<()> {
        if !self.session.has_fresh_tab_list() {
            self.session.mark_stale();
        }
        self.catch_up().await
    }

    pub async fn catch_up_with_retries(&mut self) -> Result<()> {
        self.retrying(Retry::until_timeout(), async |workbook| workbook.catch_up().await).await
    }

    /// As `catch_up`, with a fresh list of the tabs if one of the streams has no tab yet.
    pub async fn catch_up_for<'a>(&mut self, mut streams: impl Iterator<Item = &'a Stream>) -> Step<()> {
        if streams.all(|stream| self.session.spreadsheet.own_tab(stream).is_some()) {
            self.catch_up().await
        } else {
            self.catch_up_with_tab_list().await
        }
    }

    /// Sends a commit that changes only bookkeeping and our own tabs.
    pub async fn commit(&mut self, bookkeeping: &Bookkeeping) -> Step<()> {
        bookkeeping.stops.iter().for_each(|stop| self.maps.mark_outdated(stop.sheet));
        let commit = commit::build(&self.committer.context(&self.session), bookkeeping)?;
        self.committer.send(&mut self.session, commit).await.map(drop)
    }

    /// Reads the keys of a stream's tab afresh, and returns its sheet id.
    pub async fn rescan(&mut self, stream: &Stream) -> Step<i32> {
        self.catch_up_for([stream].into_iter()).await?;
        let binding = bind::bind(&mut self.session, stream, &[]).await?;
        self.maps.mark_outdated(binding.state.sheet);
        self.maps.ensure(&mut self.session, &[&binding]).await?;
        Ok(binding.state.sheet)
    }

    pub async fn remove_unwanted_stages(&mut self) -> Step<()> {
        let Self { session, committer, .. } = self;
        // A stage whose commit had an unknown outcome shows only in a new list of the tabs.
        let may_have_some = committer.has_unwanted_stages(&session.spreadsheet)
            || (session.is_stale() && !committer.unwanted_stages.is_empty());
        if session.settings.is_dry_run() || !may_have_some {
            return Ok(());
        }
        if session.is_stale() || session.spreadsheet.seen_at.elapsed() > BOOKKEEPING_TTL {
            session.fetch_metadata().await?;
        }
        if committer.has_unwanted_stages(&session.spreadsheet) {
            self.commit(&Bookkeeping::default()).await
        } else {
            Ok(())
        }
    }

    /// What the planner needs to know of a tab.
    pub fn tab<'a>(&'a self, binding: &'a Binding, snapshot: &'a Snapshot) -> Tab<'a> {
        static NO_DELETES: LazyLock<Tombstones> = LazyLock::new(Tombstones::default);
        let sheet = binding.state.sheet;
        let deletes = self.session.spreadsheet.sheet(sheet).map_or(&*NO_DELETES, |sheet| &sheet.deletes);
        Tab { state: &binding.state, deletes, map: self.maps.get(sheet), snapshot }
    }

    /// How many rows the stream's data took when this process last wrote or read it.
    pub fn rows(&self, stream: &Stream) -> Option<u64> {
        let outline = &self.maps.find(self.session.spreadsheet.own_tab(stream)?.0.id)?.outline;
        Some(Span::new(outline.header.first_data_row(), outline.end).len().into())
    }

    pub fn is_falling_back(&self) -> bool {
        self.committer.protection.is_falling_back(&self.session)
    }

    pub fn max_bytes(&self) -> usize {
        self.committer.max_bytes(&self.session)
    }
}
