//! Stores batches. When [`Flusher::flush`] returns `Ok`, every change in them is in its tab.
//!
//! Start at `round.rs`, which reads from top to bottom, and then at [`planner`]. The two call each feature by name.

mod audit;
mod bind;
mod bulk;
mod capacity;
mod delta;
pub mod ownership;
pub mod planner;
mod prefilter;
mod prepare;
mod progress;
mod rekey;
mod round;
mod stage;
#[cfg(test)]
mod tests;
mod verify;

use std::sync::Arc;

pub use self::audit::Slips;
use self::capacity::Capacity;
pub use self::prefilter::Likeness;
use self::progress::FlushingBatch;
pub use self::progress::{Flushed, Stored, total};
pub use self::rekey::{KeyChange, describe_key};
use self::round::{Flush, Memory};
use crate::baseline::{self, Baselines, Summary, replay};
use crate::commit::Draft;
use crate::error::Result;
use crate::google::state::SpreadsheetState;
use crate::model::batch::{Batch, Intent};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::model::table::FieldValues;
use crate::store::{Retry, Store, transact};

/// A store, with what flushes remember of it.
pub struct Flusher {
    pub store: Store,
    memory: Memory,
    capacity: Capacity,
    /// The tab that the spreadsheet's URL names, until it has been compared with the streams' tabs.
    gid: Option<i32>,
}

/// A flush under way.
pub struct Flushing {
    batches: Vec<FlushingBatch>,
    retry: Retry,
}

impl Flushing {
    pub fn into_flushed(self) -> Flushed {
        self.batches.into_iter().map(|flushing| flushing.stored).collect()
    }
}

impl Flusher {
    pub fn new(store: Store, gid: Option<i32>) -> Self {
        Self { store, memory: Memory::default(), capacity: Capacity::default(), gid }
    }

    /// Starts a run. It fails early if the spreadsheet is out of reach, or a stream does not fit its tab.
    pub async fn open(&mut self, streams: &[Arc<Stream>]) -> Result<()> {
        transact!(self.store.begin(), Retry::until_timeout(), |tx| {
            tx.catch_up().await?;
            tx.discard_stages_of(&[]);
            Ok(())
        })
        .await?;
        self.check_gid(streams.iter().map(Arc::as_ref).collect()).await;
        let known = self.store.known();
        self.memory.old_stops = known.tabs().filter_map(|state| state.stop.clone()).collect();
        for stream in streams {
            self.memory.cursors.remember(known, stream);
        }
        streams.iter().try_for_each(|stream| bind::check_identity(known, stream))
    }

    /// Starts a run of mere changes with no call, if the cache allows. Returns whether it has.
    pub fn recall(&mut self, streams: &[Arc<Stream>]) -> bool {
        let fits = |known: &SpreadsheetState, stream: &Stream| {
            Intent::of(stream) == Intent::Changes
                && stream.generation.is_none()
                && bind::check_identity(known, stream).is_ok()
        };
        self.store.recall(|known| streams.iter().all(|stream| fits(known, stream)))
    }

    /// Fails if the stream's tab is stopped, and changes with this intent cannot mend it.
    pub fn check_stop(&self, stream: &Stream, intent: Intent) -> Result<()> {
        bind::check_stop(self.store.known(), stream, intent, &self.memory.old_stops)
    }

    /// Stores the batches, and makes each one's tab if it is missing.
    pub async fn flush(&mut self, batches: Vec<Batch>) -> Result<Flushed> {
        let mut flushing = self.begin_flush(batches).await;
        self.advance(&mut flushing, false).await?;
        Ok(flushing.into_flushed())
    }

    /// Starts a flush that [`Self::advance`] carries out.
    pub async fn begin_flush(&mut self, batches: Vec<Batch>) -> Flushing {
        self.check_gid(batches.iter().map(|batch| &*batch.stream).collect()).await;
        let mut flushing =
            Flushing { batches: batches.into_iter().map(FlushingBatch::new).collect(), retry: Retry::until_timeout() };
        self.resume(&mut flushing).begin();
        flushing
    }

    /// Returns whether the flush has ended. If it `pauses`, it does so after each write, and other flushes may come between.
    pub async fn advance(&mut self, flushing: &mut Flushing, pauses: bool) -> Result<bool> {
        let outcome = self.resume(flushing).run(pauses).await;
        if outcome == Ok(false) {
            return outcome;
        }
        for flushing in &flushing.batches {
            self.capacity.sample(&flushing.batch);
            self.memory.cursors.remember(self.store.known(), flushing.stream());
        }
        if outcome.is_ok() && !flushing.batches.is_empty() {
            self.capacity.warn_near_limits(&self.store);
        }
        outcome
    }

    fn resume<'a>(&'a mut self, Flushing { batches, retry }: &'a mut Flushing) -> Flush<'a> {
        Flush { tx: self.store.begin(), memory: &mut self.memory, batches, attempts: Vec::new(), retry }
    }

    /// How each of the batch's chains compares with its row. The list is empty if the tab is in no state to tell.
    pub async fn compare(&mut self, batch: &Batch) -> Result<Vec<Likeness>> {
        let Memory { prefilters, baselines, .. } = &mut self.memory;
        transact!(self.store.begin_read_only(), Retry::until_timeout(), |tx| prefilters
            .compare(tx, baselines, batch)
            .await)
        .await
    }

    /// The store and the baselines, for a feature's own transactions.
    pub fn parts(&mut self) -> (&mut Store, &mut Baselines) {
        (&mut self.store, &mut self.memory.baselines)
    }

    /// Takes the cursor out of the stream's tab, so that its source is read whole.
    pub async fn forget_cursor(&mut self, stream: &Stream) -> Result<()> {
        let tab = self.store.known().own_tab(stream).filter(|(_, state)| state.cursor.is_some());
        let Some(sheet) = tab.map(|(_, state)| state.sheet) else { return Ok(()) };
        self.memory.cursors.forget(stream);
        self.store.update(Retry::until_timeout(), |draft| draft.update_tab(sheet, |state| state.cursor = None)).await
    }

    /// Gives the stream's tab the stream's key.
    pub async fn rekey(&mut self, stream: &Stream) -> Result<()> {
        self.store.mark_stale();
        let baselines = &mut self.memory.baselines;
        let sheet = transact!(self.store.begin(), Retry::until_timeout(), |tx| rekey::rekey(tx, baselines, stream)
            .await)
        .await?;
        sheet.into_iter().for_each(|sheet| self.memory.prefilters.forget(sheet));
        Ok(())
    }

    /// Reads the records of a stream's tab that are as they were written. See [`audit::audit`].
    pub async fn audit(
        &mut self,
        stream: &Stream,
        fields: &[&str],
        take: &mut (dyn FnMut(Option<FieldValues>) + Send),
    ) -> Result<Slips> {
        let baselines = &mut self.memory.baselines;
        transact!(self.store.begin(), Retry::until_timeout(), |tx| audit::audit(tx, baselines, stream, fields, take)
            .await)
        .await
    }

    /// Those of the keys in a stream's tab whose rows were not added by a load that has yet to complete.
    pub async fn settled_keys(&mut self, stream: &Stream, keys: &[Key]) -> Result<Vec<Key>> {
        let baselines = &mut self.memory.baselines;
        transact!(self.store.begin(), Retry::until_timeout(), |tx| {
            let state = tx.known().own_tab(stream).map(|(_, state)| state.clone());
            let mut settled = keys.to_vec();
            if let Some(state) = state.filter(|_| !keys.is_empty())
                && let Some(load) = Summary::of(&state).unfinished_load()
                && let Some(log) = baselines.fetch(tx, &state).await?
            {
                settled.retain(|key| !baseline::is_of_load(log, load, key));
            }
            Ok(settled)
        })
        .await
    }

    /// Records that the run with this id has ended cleanly, in each tab that it has appended to.
    pub async fn confirm_run(&mut self, id: u32) -> Result<()> {
        let open = self.store.known().tabs().filter(|state| replay::is_open(state, id));
        let open: Vec<_> = open.map(|state| state.sheet).collect();
        if open.is_empty() {
            return Ok(());
        }
        let confirm = |draft: &mut Draft<'_>| {
            open.iter().for_each(|&sheet| draft.update_tab(sheet, |state| replay::confirm(state, id)))
        };
        self.store.update(Retry::until_timeout(), confirm).await
    }

    pub fn save_cache(&mut self) {
        self.memory.baselines.save(&self.store);
        self.store.save_cache();
    }

    /// Saves the cache, and removes unwanted stages.
    pub async fn tidy(&mut self) {
        self.save_cache();
        self.store.remove_stages().await;
    }

    pub fn is_tidy(&self) -> bool {
        self.store.is_tidy() && self.memory.baselines.are_saved()
    }

    async fn check_gid(&mut self, streams: Vec<&Stream>) {
        if let Some(gid) = self.gid.take_if(|_| !streams.is_empty()) {
            bind::warn_of_unused_gid(&self.store.begin(), gid, &streams).await;
        }
    }
}
