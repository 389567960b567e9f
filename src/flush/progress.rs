//! How far one flush has got with each of its batches.

use std::ops::Range;

use super::delta::Delta;
use super::stage::Staging;
use crate::model::batch::{Batch, Chain, Intent};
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
    /// Bulk appends were tried, and the rest of the batch would fare no better.
    pub avoids_bulk: bool,
    /// What a `replace` changes, if that is planned in place of all its records.
    pub delta: Option<Delta>,
    /// A delta was tried, and the whole tab must be planned after all.
    avoids_delta: bool,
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
            avoids_bulk: false,
            delta: None,
            avoids_delta: false,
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
        match (&self.delta, self.stored_chains) {
            (Some(delta), None) => &delta.chains,
            (_, stored) => &self.batch.chains()[stored.unwrap_or(0)..],
        }
    }

    /// The indexes in the batch of the next `count` chains.
    pub fn next(&self, count: usize) -> Range<usize> {
        let first = self.stored_chains.unwrap_or(0);
        first..first + count
    }

    pub fn may_have_delta(&self) -> bool {
        self.batch.intent == Intent::Replace && !self.avoids_delta && !self.is_done()
    }

    /// Once it is `None`, no other delta is tried.
    pub fn set_delta(&mut self, delta: Option<Delta>) {
        if self.delta.is_some() != delta.is_some() {
            self.window = Window::for_intent(if delta.is_some() { Intent::Mirror } else { Intent::Replace });
        }
        (self.avoids_delta, self.delta) = (delta.is_none(), delta);
    }

    pub fn is_done(&self) -> bool {
        self.stored_chains == Some(self.batch.chains().len())
    }

    /// Counts the whole batch as stored, since the tab holds it already.
    pub fn skip(&mut self) {
        self.stored_chains = Some(self.batch.chains().len());
    }

    pub fn credit(&mut self, credit: CommitCredit) {
        self.stored_chains =
            Some(if self.is_atomic() { self.batch.chains().len() } else { self.next(credit.chains).end });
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
