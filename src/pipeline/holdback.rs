//! Holds a run's changes for one flush at its end. A dry run needs that, since a flush that writes nothing cannot build on
//! an earlier one. So does a `mirror` that has room for its new records only once its deletes are known.
//! Records that the tab has already are dropped as they come, so memory follows the differences and not the input.

use hashbrown::HashSet;
use indexmap::IndexMap;

use super::buffer::Pending;
use crate::error::Result;
use crate::flush::{Flushed, Flusher, Likeness};
use crate::load::Retirement;
use crate::model::batch::Batch;
use crate::model::key::Key;

/// Comparing fewer records ahead would cost more than it saves.
const MIN_COMPARED: usize = 2000;

#[derive(Default)]
pub struct Holdback {
    /// By stream name.
    batches: IndexMap<String, Differing>,
    retirements: Vec<Retirement>,
    checkpoints: Vec<String>,
}

struct Differing {
    batch: Batch,
    /// The digests of the keys in `batch`, and of those that were dropped as unchanged. No key is in both.
    keys: HashSet<u64>,
    unchanged: HashSet<u64>,
}

impl Holdback {
    pub fn is_holding(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Whether deletes could still make room for all that is held.
    pub fn may_fit(&self, max_cells: u64) -> bool {
        let cells = |Differing { batch, .. }: &Differing| {
            batch.chains().len() * batch.chains().last().map_or(0, |chain| chain.last().fields.len())
        };
        self.batches.values().map(cells).sum::<usize>() as u64 <= max_cells
    }

    /// Takes all that is pending but its loads, which end only with the last of it.
    pub async fn hold(&mut self, flusher: &mut Flusher, pending: &mut Pending) -> Result<()> {
        self.retirements.append(&mut pending.retirements);
        self.checkpoints.append(&mut pending.checkpoints);
        for batch in std::mem::take(&mut pending.batches) {
            let name = batch.stream.name.clone();
            if batch.intent.is_atomic() {
                // An atomic batch comes whole, at the end of the input.
                self.batches.insert(name, Differing::new(batch));
                continue;
            }
            let held = self
                .batches
                .entry(name)
                .or_insert_with(|| Differing::new(Batch::with_intent(batch.intent, batch.stream.clone())));
            let is_large = batch.chains().len() >= MIN_COMPARED || !held.unchanged.is_empty();
            let likenesses = if is_large { flusher.compare(&batch).await? } else { Vec::new() };
            held.add(batch, &likenesses);
        }
        Ok(())
    }

    pub fn release(&mut self, pending: &mut Pending) {
        let take = |held: &mut Differing| {
            let empty = Batch::with_intent(held.batch.intent, held.batch.stream.clone());
            std::mem::replace(&mut held.batch, empty)
        };
        pending.batches = self.batches.values_mut().map(take).collect();
        pending.retirements = std::mem::take(&mut self.retirements);
        pending.checkpoints = std::mem::take(&mut self.checkpoints);
    }

    /// Adds the records that were dropped to the counts of the last flush.
    pub fn count_unchanged(&self, report: &mut Flushed) {
        for (stream, held) in &self.batches {
            if let Some(stored) = report.iter_mut().rfind(|stored| stored.stream == *stream) {
                stored.tally.unchanged += held.unchanged.len() as u64;
            }
        }
    }
}

impl Differing {
    fn new(batch: Batch) -> Self {
        Self { batch, keys: HashSet::new(), unchanged: HashSet::new() }
    }

    /// `likenesses` says how each chain compares with its row. It is empty if that is not known.
    fn add(&mut self, batch: Batch, likenesses: &[Likeness]) {
        for (index, chain) in batch.chains().iter().enumerate() {
            if chain.key().is_none_or(|key| self.admit(key, likenesses.get(index))) {
                chain.changes().iter().for_each(|change| self.batch.push(change.clone()));
            }
        }
        (self.batch.stream, self.batch.run) = (batch.stream, batch.run);
        self.batch.cursor = batch.cursor.or(self.batch.cursor.take());
    }

    /// Whether a change to `key` must be held. The outcome is that of folding all of the key's changes in one batch.
    fn admit(&mut self, key: &Key, likeness: Option<&Likeness>) -> bool {
        let digest = key.digest();
        match likeness {
            Some(Likeness::Same) if !self.keys.contains(&digest) => {
                self.unchanged.insert(digest);
                false
            }
            // The dropped record equals the row, so it would have won.
            Some(Likeness::Older) if self.unchanged.contains(&digest) => false,
            _ => {
                self.unchanged.remove(&digest);
                self.keys.insert(digest);
                true
            }
        }
    }
}
