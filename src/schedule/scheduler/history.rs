//! What the spreadsheet remembers of a stream's refreshes. A stored format: fields may be added, never changed.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::model::stream::Mode;
use crate::text::shortened;

const FIRST_RETRY: i64 = 2;
const MAX_RETRY: i64 = 900;
/// A history must fit in the metadata that its tab has to spare.
const ERROR_CHARACTERS: usize = 240;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub success: Option<Success>,
    /// Set only while the last refresh is one that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub started: Timestamp,
    pub finished: Timestamp,
    pub rows: u64,
    pub mode: Mode,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    pub error: String,
    /// In a row.
    pub times: u32,
}

/// A process's claim to be the one that refreshes the tab.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub owner: String,
    pub until: Timestamp,
}

impl History {
    pub fn failed(self, at: Timestamp, error: &str) -> Self {
        let times = self.failure.map_or(1, |failure| failure.times + 1);
        let failure = Some(Failure { at, error: shortened(error, ERROR_CHARACTERS), times });
        Self { success: self.success, failure, lease: None }
    }
}

impl Failure {
    pub fn retry_at(&self) -> Timestamp {
        let wait = (FIRST_RETRY << self.times.saturating_sub(1).min(16)).min(MAX_RETRY);
        self.at.saturating_add(SignedDuration::from_secs(wait)).unwrap_or(Timestamp::MAX)
    }
}
