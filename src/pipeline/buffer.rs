//! The per-stream buffers: what has been read and not yet flushed. They are told the time, and say when a flush is due.
//!
//! A checkpoint never leaves before a change that preceded it. An atomic batch stays until the end of the input, so the
//! checkpoints after it stay too.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Result, Warnings};
use crate::google::state::SpreadsheetState;
use crate::load::{Load, Loads, Retirement, room};
use crate::model::batch::{Batch, Intent, RunMark};
use crate::model::change::Change;
use crate::model::event::Identity;
use crate::model::key::Key;
use crate::model::stream::{NewRows, Stream};
use crate::store::Settings;
use crate::text::list_truncated;

const MAX_RETRACTIONS: usize = 1000;

#[derive(Clone, Copy, Debug)]
pub struct FlushPolicy {
    pub interval: Duration,
    pub max_commit_bytes: usize,
    pub max_cells: u64,
    /// Flush at each checkpoint, so that a run is the same every time.
    pub at_checkpoints: bool,
}

impl FlushPolicy {
    pub fn new(interval: Duration, &Settings { max_commit_bytes, max_cells, .. }: &Settings) -> Self {
        Self { interval, max_commit_bytes, max_cells, at_checkpoints: false }
    }

    /// The buffer and the flush under way hold this much together. Changes that fill several commits can be compared
    /// with one read, and staged with one write.
    fn capacity(&self) -> usize {
        8 * self.max_commit_bytes
    }
}

/// A checkpoint is the line to print once everything before it is stored.
#[derive(Default)]
pub struct Pending {
    pub batches: Vec<Batch>,
    /// The loads that end with these batches.
    pub loads: Vec<Load>,
    /// The retirements follow the batches, and come before the checkpoints.
    pub retirements: Vec<Retirement>,
    pub checkpoints: Vec<String>,
}

type Retraction = (Arc<Stream>, Change, Instant);

struct HeldCheckpoint {
    line: String,
    /// The checkpoint waits for this many of the atomic batches, which stay in the order that they began.
    atomic_batches: usize,
    /// The name of the one stream that the checkpoint covers, unless it covers all.
    stream: Option<String>,
}

pub struct Buffer {
    policy: FlushPolicy,
    /// A random number that tells this run's appends from another's.
    pub run: u32,
    has_checkpoints: bool,
    pub loads: Loads,
    pending: Pending,
    /// Held checkpoints take no room in the buffer, since no flush before the last could free it.
    held: Vec<HeldCheckpoint>,

    /// How many chains each batch had at the last checkpoint.
    confirmed: Vec<usize>,
    /// Deletes that wait for a create, oldest first, by stream and key.
    retractions: IndexMap<(String, Option<Key>), Retraction>,
    /// The last change that was read is the last of `retractions`.
    ends_in_retraction: bool,
    /// Each change counts with its bytes in memory or in a commit, whichever are more.
    bytes: usize,
    /// The bytes that the last flush took, until it has ended.
    flushing_bytes: usize,
    since: Option<Instant>,
    /// The streams with new rows on top whose last batch said that more would follow, by name.
    filling: IndexMap<String, Arc<Stream>>,
}

impl Buffer {
    pub fn new(policy: FlushPolicy) -> Self {
        Self {
            policy,
            run: fastrand::u32(1..),
            has_checkpoints: false,
            loads: Loads::default(),
            pending: Pending::default(),
            held: Vec::new(),

            confirmed: Vec::new(),
            retractions: IndexMap::new(),
            ends_in_retraction: false,
            bytes: 0,
            flushing_bytes: 0,

            since: None,
            filling: IndexMap::new(),
        }
    }

    fn batch(&mut self, stream: &Arc<Stream>) -> &mut Batch {
        let batches = &mut self.pending.batches;
        let at = batches.iter().position(|batch| batch.stream.name == stream.name).unwrap_or_else(|| {
            let mut batch = Batch::with_intent(self.loads.of(stream).intent, stream.clone());
            let may_be_replayed = stream.key.is_empty() && batch.intent == Intent::Changes && !stream.skips_existing();
            batch.run = may_be_replayed.then_some(RunMark { id: self.run, is_confirmed: false });
            batches.push(batch);
            batches.len() - 1
        });
        // A source may describe a stream again, with more fields.
        if !Arc::ptr_eq(&batches[at].stream, stream) {
            batches[at].stream = stream.clone();
        }
        &mut batches[at]
    }

    /// Under `replace`, a stream with no records still empties its tab.
    pub fn declare(&mut self, stream: &Arc<Stream>) {
        if self.loads.of(stream).intent.is_atomic() {
            self.batch(stream);
        }
    }

    /// Makes the records of a `replace` so far those of `stream`, which has no key.
    pub fn drop_key(&mut self, stream: &Arc<Stream>) {
        let batch = self.batch(stream);
        batch.edit(|change| (change.key, change.version) = (None, None));
        batch.retain(|_| true);
    }

    /// Starts a load of the stream with this intent, and drops what an unfinished one has left.
    pub fn begin_load(&mut self, stream: &Arc<Stream>, intent: Intent) {
        self.pending.batches.retain(|batch| batch.stream.name != stream.name || !batch.intent.is_atomic());
        self.loads.begin(stream, intent);
    }

    pub fn push(&mut self, stream: &Arc<Stream>, change: Change, now: impl FnOnce() -> Instant) {
        self.ends_in_retraction = false;
        self.release_retraction(stream, change.key.as_ref());
        self.add(stream, change, now);
    }

    fn add(&mut self, stream: &Arc<Stream>, change: Change, now: impl FnOnce() -> Instant) {
        let batch = self.batch(stream);
        let (chains, weight, footprint) = (batch.chains().len(), batch.weight(), change.footprint());
        batch.push(change);
        // An atomic batch waits for the end of the input, however large it grows.
        if !batch.intent.is_atomic() {
            // A change that takes the place of another takes no more room.
            let growth = batch.weight().saturating_sub(weight);
            self.bytes += if batch.chains().len() > chains { growth.max(footprint) } else { growth };
            self.since.get_or_insert_with(now);
        }
    }

    pub fn set_cursor(&mut self, stream: &Arc<Stream>, cursor: serde_json::Value, now: impl FnOnce() -> Instant) {
        self.release_oldest_retractions(self.retractions.len());
        let batch = self.batch(stream);
        // A source that resumes from a cursor replays nothing.
        (batch.cursor, batch.run) = (Some(cursor), None);
        if batch.intent.is_atomic() {
            return;
        }
        // The cursor covers the stream's records so far, so they are stored even if the input fails.
        let batches = &self.pending.batches;
        self.confirmed.resize(batches.len(), 0);
        for (confirmed, batch) in self.confirmed.iter_mut().zip(batches).filter(|(_, it)| it.stream.name == stream.name)
        {
            *confirmed = batch.chains().len();
        }
        self.since.get_or_insert_with(now);
    }

    pub fn retract(&mut self, stream: &Arc<Stream>, change: Change, now: Instant) {
        self.release_retraction(stream, change.key.as_ref());
        self.retractions.insert((stream.name.clone(), change.key.clone()), (stream.clone(), change, now));
        self.ends_in_retraction = true;
        self.release_oldest_retractions(self.retractions.len().saturating_sub(MAX_RETRACTIONS));
    }

    fn release_retraction(&mut self, stream: &Stream, key: Option<&Key>) {
        if !self.retractions.is_empty()
            && let Some((stream, change, at)) = self.retractions.shift_remove(&(stream.name.clone(), key.cloned()))
        {
            self.add(&stream, change, || at);
        }
    }

    fn release_oldest_retractions(&mut self, count: usize) {
        let released: Vec<_> = self.retractions.drain(..count).collect();
        released.into_iter().for_each(|(_, (stream, change, at))| self.add(&stream, change, || at));
    }

    /// Makes the next flush see to the stream's tab, even if it has no change.
    pub fn touch(&mut self, stream: &Arc<Stream>) {
        self.batch(stream);
    }

    pub fn retire(&mut self, retirement: Retirement, now: impl FnOnce() -> Instant) {
        self.pending.retirements.push(retirement);
        // The old rows go even if the input fails later, so the records that take their place must be stored.
        self.confirm(now);
    }

    pub fn checkpoint(&mut self, line: String, now: impl FnOnce() -> Instant) {
        self.checkpoint_of(None, line, now);
    }

    /// `stream` is the only one that the checkpoint covers, if it does not cover all.
    pub fn checkpoint_of(&mut self, stream: Option<&Stream>, line: String, now: impl FnOnce() -> Instant) {
        self.release_oldest_retractions(self.retractions.len());
        self.has_checkpoints = true;
        for batch in self.pending.batches.iter_mut().filter(|batch| batch.run.is_some()) {
            batch.mark_checkpoint(xxh3_64(line.as_bytes()));
        }
        let atomic_batches = self.atomic_batches().count();
        if atomic_batches > 0 {
            self.held.push(HeldCheckpoint { line, atomic_batches, stream: stream.map(|stream| stream.name.clone()) });
            return;
        }
        self.bytes += line.len();
        self.pending.checkpoints.push(line);
        self.confirm(now);
    }

    /// Everything so far is to be stored, whatever becomes of the rest of the input.
    fn confirm(&mut self, now: impl FnOnce() -> Instant) {
        self.confirmed = self.pending.batches.iter().map(|batch| batch.chains().len()).collect();
        self.since.get_or_insert_with(now);
    }

    fn atomic_batches(&self) -> impl Iterator<Item = &Batch> {
        self.pending.batches.iter().filter(|batch| batch.intent.is_atomic())
    }

    fn is_at_limit(&self) -> bool {
        self.bytes + self.flushing_bytes >= self.policy.capacity()
    }

    /// Frees the room of what was taken last.
    pub fn end_flush(&mut self) {
        self.flushing_bytes = 0;
    }

    /// Fails once a `replace` has outgrown the spreadsheet, so that the rest of it is not held in vain.
    pub fn check_room(&mut self, stream: &Arc<Stream>, known: &SpreadsheetState) -> Result<()> {
        const STRIDE: u64 = 4096;
        let FlushPolicy { max_commit_bytes, max_cells, .. } = self.policy;
        let &mut Load { intent, rows, .. } = self.loads.of(stream);
        if intent != Intent::Replace || !rows.is_multiple_of(STRIDE) {
            return Ok(());
        }
        let batch = &*self.batch(stream);
        let rows = rows.min(batch.chains().len() as u64);
        let width = batch.chains().last().map_or(0, |chain| chain.last().fields.len());
        room::check_so_far(known, batch, (rows, width as u64), max_commit_bytes, max_cells)
    }

    pub fn is_full(&self) -> bool {
        self.is_at_limit() || (self.policy.at_checkpoints && !self.pending.checkpoints.is_empty())
    }

    pub fn due_at(&self) -> Option<Instant> {
        let waiting = self.retractions.first().map(|(_, (.., at))| *at + self.policy.interval);
        let buffered = self.since.map(|since| if self.is_full() { since } else { since + self.policy.interval });
        buffered.into_iter().chain(waiting).min()
    }

    /// Drops the rows without a key that no checkpoint covers, so that an input which is mended and sent again is judged whole.
    pub fn drop_unconfirmed_appends(&mut self) {
        for (at, batch) in self.pending.batches.iter_mut().enumerate().filter(|(_, batch)| batch.stream.key.is_empty())
        {
            batch.retain(|chain| self.confirmed.get(at).is_some_and(|&confirmed| chain < confirmed));
        }
        self.pending
            .batches
            .retain(|batch| !batch.chains().is_empty() || !batch.stream.key.is_empty() || batch.cursor.is_some());
    }

    /// Takes what is due at `now`. Atomic batches stay, and so do the checkpoints that wait for them.
    pub fn take(&mut self, now: Instant) -> Pending {
        self.release_oldest_retractions(
            self.retractions.partition_point(|_, (.., at)| *at + self.policy.interval <= now),
        );
        let mut taken = std::mem::take(&mut self.pending);
        self.pending.batches = taken.batches.extract_if(.., |batch| batch.intent.is_atomic()).collect();
        for batch in &mut taken.batches {
            batch.is_cut_off = self.is_at_limit();
            if batch.is_cut_off && batch.stream.options.new_rows == NewRows::Top {
                self.filling.insert(batch.stream.name.clone(), batch.stream.clone());
            }
        }
        self.confirmed.clear();
        self.flushing_bytes = std::mem::take(&mut self.bytes);

        self.since = None;
        taken
    }

    /// Takes all that can be stored, for a source that waits until it is. Only an unfinished atomic batch stays.
    pub fn take_all(&mut self) -> Pending {
        self.release_oldest_retractions(self.retractions.len());
        // A tab must learn that its first fill has ended, even if no record came after the last full buffer.
        std::mem::take(&mut self.filling).values().for_each(|stream| self.touch(stream));
        let mut taken = std::mem::take(&mut self.pending);
        taken.loads = self.loads.take_ended();
        // A source with checkpoints may send its records again until it has the last one back.
        taken
            .batches
            .iter_mut()
            .flat_map(|batch| &mut batch.run)
            .for_each(|run| run.is_confirmed = !self.has_checkpoints);
        let is_whole = |batch: &Batch| taken.loads.iter().any(|load| load.stream.name == batch.stream.name);
        let atomic = taken.batches.iter().filter(|batch| batch.intent.is_atomic());
        let whole_batches = atomic.take_while(|batch| is_whole(batch)).count();
        self.pending.batches =
            taken.batches.extract_if(.., |batch| batch.intent.is_atomic() && !is_whole(batch)).collect();

        let stays = |stream: &String| self.pending.batches.iter().any(|batch| batch.stream.name == *stream);
        let covered = self.held.extract_if(.., |held| {
            held.atomic_batches <= whole_batches || held.stream.as_ref().is_some_and(|it| !stays(it))
        });
        taken.checkpoints.extend(covered.map(|held| held.line));
        self.held.iter_mut().for_each(|held| held.atomic_batches = self.pending.batches.len());
        (self.confirmed, self.bytes, self.since) = (Vec::new(), 0, None);
        taken
    }

    /// Takes what is left at the end of the input. An atomic batch is dropped, with the checkpoints that wait for it,
    /// unless its stream is complete and the input `ended_cleanly`.
    pub fn take_last(&mut self, ended_cleanly: bool) -> Pending {
        if ended_cleanly {
            return self.take_all();
        }
        self.release_oldest_retractions(self.retractions.len());
        let mut last = std::mem::take(&mut self.pending);
        last.batches.retain(|batch| !batch.intent.is_atomic());
        last
    }
}

impl Buffer {
    /// Withdraws the waiting retractions, since half of an update must not delete its row. The input has failed, so the
    /// create of any of them may be in what was not read.
    pub fn withdraw_retractions(&mut self, warnings: &Warnings) {
        warn(warnings, self.retractions.drain(..).map(|(_, retraction)| retraction));
    }

    /// A record was skipped. It may be the create of its own key or, if that is unknown, of the delete just before it.
    pub fn withdraw_retraction_before(&mut self, stream: Option<&Stream>, skipped: &Identity, warnings: &Warnings) {
        let follows_retraction = std::mem::take(&mut self.ends_in_retraction);
        warn(
            warnings,
            match (stream, skipped) {
                (Some(stream), Identity::Key(key)) => {
                    self.retractions.shift_remove(&(stream.name.clone(), Some(key.clone())))
                }
                _ if follows_retraction => self.retractions.pop().map(|(_, retraction)| retraction),
                _ => None,
            },
        );
    }
}

fn warn(warnings: &Warnings, withdrawn: impl IntoIterator<Item = Retraction>) {
    let name = |(stream, change, _): Retraction| Some(format!("{} in {:?}", change.key?, stream.name));
    let keys = list_truncated(withdrawn.into_iter().filter_map(name));
    if !keys.is_empty() {
        warnings.warn(format!(
            "these deletes are not applied, since each may be half of an update whose other half could not be read: {keys}"
        ));
    }
}
