//! Starts a run from the bookkeeping that the last one left in the cache, which saves the call that lists the tabs.
//! The first read of rows shows the markers, and so whether anyone has committed since. Nothing is written, and nothing
//! fails, on the strength of the cache alone.

use super::retry::{Reason, Step};
use super::row_maps::MAP_TTL_SECONDS;
use super::{Store, Transaction};
use crate::google::reply::SpreadsheetReply;
use crate::google::state::SpreadsheetState;

/// The file belongs to no tab, and no tab's title is empty.
const NO_TAB: &str = "";
const CACHED: &str = "state";

impl Store {
    /// Takes the cached bookkeeping, if there is some that is recent, needs no care and `fits` the run.
    pub fn recall(&mut self, fits: impl Fn(&SpreadsheetState) -> bool) -> bool {
        let file = self.cache().open(NO_TAB, CACHED).filter(|_| self.known.sheets.is_empty() && !self.is_dry_run());
        let is_usable = |(saved_at, state): &(i64, SpreadsheetState)| {
            (self.now().as_second() - saved_at).abs() < MAP_TTL_SECONDS
                && !state.is_outdated()
                && state.metadata.stages.is_empty()
                && state.tabs().all(|tab| tab.stop.is_none() && tab.unchecked.is_none())
                && fits(state)
        };
        if let Some((_, state)) = file.and_then(|file| serde_json::from_reader(file).ok()).filter(is_usable) {
            (self.known, self.is_stale, self.is_recalled) = (state, false, true);
        }
        self.is_recalled
    }

    pub fn is_recalled(&self) -> bool {
        self.is_recalled
    }

    /// A failure costs the next run one call, and the row maps warn of the same cause.
    pub(super) fn save_state(&self) {
        if !self.is_stale && !self.is_recalled && self.known.reinterpretation.is_none() && !self.is_dry_run() {
            let saved = (self.now().as_second(), &self.known);
            let _ = self.cache().write(NO_TAB, CACHED, |file| Ok(serde_json::to_writer(file, &saved)?));
        }
    }
}

impl Transaction<'_> {
    /// Takes in the bookkeeping that a read of rows has brought.
    pub(super) fn merge(&mut self, reply: &SpreadsheetReply) -> Step<()> {
        let recalled = self.is_recalled.then(|| self.known.markers.last().cloned());
        self.store.known.merge(reply, tokio::time::Instant::now())?;
        if recalled.is_some_and(|last| last.as_ref() != self.known.markers.last()) {
            return Err(self.restart_with_tab_list(Reason::RivalCommitted));
        }
        self.store.is_recalled = false;
        self.store.turns.note_first_read(&self.store.known);
        Ok(())
    }
}
