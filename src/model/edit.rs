//! What the planner is told to do with a row's edit, and how edits are counted. [`crate::write_back`] has the feature.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::cell::Value;
use super::key::Key;
use crate::text::count;

/// The field of the column that says what became of a row's edit.
pub const STATUS: &str = "_sync_status";
pub const STATUS_LABEL: &str = "Sync status";

/// The words that a status starts with.
pub const PENDING: &str = "pending";
pub const HELD: &str = "held";
pub const REJECTED: &str = "rejected";
pub const CONFLICT: &str = "conflict";

pub type Orders = BTreeMap<Key, Order>;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    /// Bring the row's status up to date.
    Check,
    /// Record that the edit is being sent under this id, if the editable cells still hold what was `seen`.
    Send {
        id: u64,
        seen: Vec<Value>,
        /// The digest of the other cells of a record that these editable cells may belong to, under a retyped key.
        lookalike: Option<[u8; 4]>,
    },
    Hold,
    Discard,
    /// Record the answer to the edit with this id.
    Settle {
        id: u64,
        answer: Answer,
    },
}

/// What the source made of an edit.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Applied,
    /// The source has taken the edit but stored something else, as when it rounds a number.
    Adjusted,

    /// The reason is shown in the tab.
    Rejected(String),
    /// The source has changed an edited field too, or no longer has the record.
    Conflict,
}

/// What became of people's edits. Each row counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EditTally {
    /// The source has taken these.
    pub applied: u64,
    /// These lost to a change at the source, and went to the `Removed` tab.
    pub conflicts: u64,
    /// These went to the `Removed` tab on request.
    pub discarded: u64,
    /// These stay in their cells, and are not sent again until they change.
    pub rejected: u64,
    /// These look like an accident, and wait for consent.
    pub held: u64,
    /// The source has not answered these yet.
    pub pending: u64,
}

impl EditTally {
    pub(crate) fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// Takes the counts of the edits that are still in their cells from `standing`.
    pub(crate) fn with_standing(self, Self { rejected, held, pending, .. }: Self) -> Self {
        Self { rejected, held, pending, ..self }
    }
}

impl fmt::Display for EditTally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.applied, "applied"),
            (self.conflicts, "in conflict"),
            (self.discarded, "discarded"),
            (self.rejected, REJECTED),
            (self.held, HELD),
            (self.pending, PENDING),
        ];
        let phrases = parts.iter().filter(|(edits, _)| *edits > 0);
        f.write_str(
            &phrases.map(|&(edits, what)| format!("{} {what}", count(edits, "edit"))).collect::<Vec<_>>().join(", "),
        )
    }
}

impl AddAssign for EditTally {
    fn add_assign(&mut self, other: Self) {
        self.applied += other.applied;
        self.conflicts += other.conflicts;
        self.discarded += other.discarded;
        self.rejected += other.rejected;
        self.held += other.held;
        self.pending += other.pending;
    }
}
