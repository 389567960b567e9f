//! How far a tab has been synced. The cursor is committed with the rows, so it never claims more than the tab holds.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::Money;

/// Stripe keeps events for 30 days. The last is left for reading them.
const CURSOR_TTL: i64 = 29 * 86_400;
/// How late an event may appear in its list, in seconds, and still be found.
pub const OVERLAP: i64 = 120;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The account's id, or `None` if Stripe did not give it.
    pub account: Option<String>,
    pub livemode: bool,
}

/// A listing has reached the record `after`, in the stream's list with the index `list`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub list: usize,
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// A listing is under way that another run can resume.
    Backfill(Position),
    /// Everything is being listed again. This cannot be resumed, since the keys that it has seen are not stored.
    Resync,
    Follow,
}

/// The balance transactions that will change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingTransactions {
    /// The oldest one's `created`.
    pub since: i64,
    /// When to look at them again.
    pub due: i64,
}

/// When a tab was last listed in full, and with which settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub began: i64,
    pub money: Money,
    /// A digest of the settings that choose rows and columns.
    pub selection: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    #[serde(flatten)]
    pub owner: Owner,
    /// Which of Stripe's lists the tab holds.
    pub resource: String,
    pub phase: Phase,
    /// Changes from this second on may be missing.
    pub since: i64,
    pub pending: Option<PendingTransactions>,
    /// When the list was last polled for new records, if it is one that is polled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub polled: Option<i64>,
    pub listing: Listing,
}

/// Whether a tab with this `progress` has been listed to the end.
pub fn is_whole(progress: &Json) -> bool {
    Cursor::read(progress).is_ok_and(|cursor| cursor.is_some_and(|cursor| cursor.phase == Phase::Follow))
}

impl Cursor {
    /// Returns `None` if the progress is another source's.
    pub fn read(progress: &Json) -> Result<Option<Self>> {
        progress.get("stripe").map(Self::deserialize).transpose().map_err(|_| {
            Error::new(ErrorKind::Sheet, "the tab's Stripe cursor cannot be read").advise("Upgrade sheetsync.")
        })
    }

    pub fn has_expired(&self, now: i64) -> bool {
        now - self.since > CURSOR_TTL
    }

    pub fn progress(&self) -> Json {
        json!({"stripe": self})
    }

    /// Remembers a balance transaction if it is pending.
    pub fn watch(&mut self, record: &Json, now: i64) {
        /// How often one that is overdue is looked at.
        const RETRY: i64 = 600;
        if let (Some(created), Some(available_on)) = (record["created"].as_i64(), record["available_on"].as_i64())
            && record["status"] == "pending"
        {
            let due = if available_on > now { available_on } else { now + RETRY };
            let known = self.pending.unwrap_or(PendingTransactions { since: created, due });
            self.pending = Some(PendingTransactions { since: known.since.min(created), due: known.due.min(due) });
        }
    }
}

impl Owner {
    pub fn admit(&self, key: &Self) -> Result<Self> {
        let differs = self.account.as_ref().zip(key.account.as_ref()).is_some_and(|(tab, key)| tab != key);
        if differs || self.livemode != key.livemode {
            let problem = format!("the tab holds {}, but the key reads {}", self.describe(), key.describe());
            return Err(Error::new(ErrorKind::Sheet, problem)
                .advise("Use that account's key, or another spreadsheet, or set `tab` for this stream."));
        }
        Ok(Self { account: self.account.clone().or(key.account.clone()), livemode: self.livemode })
    }

    fn describe(&self) -> String {
        let account = self.account.as_ref().map(|account| format!(" of {account}")).unwrap_or_default();
        format!("{} data{account}", if self.livemode { "live" } else { "test" })
    }
}
