//! What a flush or a run has stored.

use indexmap::IndexMap;

use crate::error::Warning;
use crate::flush::Flushed;
use crate::plan::{Difference, Tally};

/// A run that goes on for months keeps only its first warnings. All of them are logged.
const MAX_WARNINGS: usize = 1000;

/// Proof that changes are in the spreadsheet, with what became of them.
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    pub(crate) tallies: IndexMap<String, Tally>,
    pub(crate) warnings: Vec<Warning>,
    pub(crate) rejected: u64,
    /// What a dry run would have changed, with the name of each stream.
    pub(crate) planned: Vec<(String, Difference)>,
    pub(crate) was_cancelled: bool,
}

impl Receipt {
    /// What became of a stream's records. All of the counts are zero for a stream that had none.
    pub fn tally(&self, stream: &str) -> Tally {
        self.tallies.get(stream).copied().unwrap_or_default()
    }

    /// The tally of each stream that was written, by its name.
    pub fn tallies(&self) -> impl Iterator<Item = (&str, Tally)> {
        self.tallies.iter().map(|(stream, tally)| (stream.as_str(), *tally))
    }

    /// What a person should know, such as that rows have vanished from a tab. Each is logged with `tracing` too.
    /// Writers that share a [`Spreadsheet`](crate::Spreadsheet) share its warnings, and each goes to the next receipt.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// How many bad records were skipped, under `on_bad_record: skip`.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// Whether the run was cancelled before its source had ended. What the source had sent by then is stored, but no
    /// `mirror` has deleted a row, and no `replace` has changed one.
    pub fn was_cancelled(&self) -> bool {
        self.was_cancelled
    }

    pub(crate) fn count(&mut self, flushed: Flushed) {
        for stored in flushed {
            *self.tallies.entry(stored.stream.clone()).or_default() += stored.tally;
            self.planned.extend(stored.differences.into_iter().map(|difference| (stored.stream.clone(), difference)));
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        other.tallies.into_iter().for_each(|(stream, tally)| *self.tallies.entry(stream).or_default() += tally);
        self.warnings.extend(other.warnings.into_iter().take(MAX_WARNINGS.saturating_sub(self.warnings.len())));
        self.rejected += other.rejected;
        self.planned.extend(other.planned);
    }
}
