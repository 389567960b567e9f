//! How far one flush has got with each of its batches.

use super::stage::Staging;
use crate::model::batch::{Batch, Chain};
use crate::model::stream::Stream;
use crate::plan::{Difference, Tally, Window};
use crate::tab::metadata::CommitStamp;

/// What a flush did, for each stream that it had a batch of.
pub type Flushed = Vec<Stored>;

#[derive(Clone, Debug)]
pub struct Stored {
    pub stream: String,
    pub tally: Tally,
    /// Only a dry run and a changelog list the differences.
    pub differences: Vec<Difference>,
}

pub struct FlushingBatch {
    pub batch: Batch,
    pub stored: Stored,
    /// How much of the tab is read around the end of its data.
    pub window: Window,
    pub staging: Staging,
    pub is_prefiltered: bool,
    /// How many chains are stored. It is `None` before the first round, since even an empty batch makes its tab.
    stored_chains: Option<usize>,
}

/// What one commit stores of one batch.
pub struct CommitCredit {
    /// The batch's index in the flush.
    pub batch: usize,
    pub chains: usize,
    pub tally: Tally,
    pub differences: Vec<Difference>,
    /// The warnings are given only once the commit is known to have landed.
    pub warnings: Vec<String>,
}

/// A commit that was sent, and whose fate is not yet taken into account.
pub struct Attempt {
    pub stamp: CommitStamp,
    pub credits: Vec<CommitCredit>,
}

impl FlushingBatch {
    pub fn new(batch: Batch) -> Self {
        Self {
            stored: Stored { stream: batch.stream.name.clone(), tally: Tally::default(), differences: Vec::new() },
            window: Window::for_intent(batch.intent),
            staging: Staging::default(),
            is_prefiltered: false,
            stored_chains: None,
            batch,
        }
    }

    pub fn is_atomic(&self) -> bool {
        self.batch.intent.is_atomic()
    }

    pub fn stream(&self) -> &Stream {
        &self.batch.stream
    }

    /// The chains that are not stored yet.
    pub fn remaining(&self) -> &[Chain] {
        &self.batch.chains()[self.stored_chains.unwrap_or(0)..]
    }

    pub fn is_done(&self) -> bool {
        self.stored_chains == Some(self.batch.chains().len())
    }

    /// Counts the whole batch as stored, since the tab holds it already.
    pub fn skip(&mut self) {
        self.stored_chains = Some(self.batch.chains().len());
    }

    pub fn credit(&mut self, credit: CommitCredit) {
        self.stored_chains = Some(self.stored_chains.unwrap_or(0) + credit.chains);
        self.stored.tally += credit.tally;
        self.stored.differences.extend(credit.differences);
    }
}

/// The sum of all the tallies.
pub fn total(flushed: &Flushed) -> Tally {
    let mut total = Tally::default();
    flushed.iter().for_each(|stored| total += stored.tally);
    total
}
