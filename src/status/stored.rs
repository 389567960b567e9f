//! The one stored status of each tab, which is the note `status TAB`. Fields may be added to it, and never changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Error;
use crate::google::state::SpreadsheetState;
use crate::model::stream::{Mode, Stream, Style};
use crate::text::shortened;

/// A status must fit in the metadata that its tab has to spare.
const ERROR_CHARACTERS: usize = 240;
const NOTE_KIND: &str = "status";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TabStatus {
    /// How many rows the tab had at `synced_at`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// The Unix time of the last successful sync. It is kept only for the Overview and for a schedule.
    #[serde(rename = "at", skip_serializing_if = "Option::is_none")]
    pub synced_at: Option<i64>,
    /// The stream has `style: plain`, so the Overview leaves it out.
    #[serde(rename = "plain", skip_serializing_if = "std::ops::Not::not")]
    pub is_plain: bool,
    /// The last scheduled refresh that succeeded.
    #[serde(rename = "refresh", skip_serializing_if = "Option::is_none")]
    pub success: Option<Success>,
    /// The last run failed. Only a run that succeeds clears this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Success {
    pub started: Timestamp,
    pub finished: Timestamp,
    pub mode: Mode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    pub at: Timestamp,
    pub error: String,
    /// How many scheduled refreshes have failed since the last success.
    pub times: u32,
    /// `notify_url` has been told, and so is owed a notice of the recovery.
    #[serde(rename = "notified", skip_serializing_if = "std::ops::Not::not")]
    pub is_notified: bool,
    /// The tab's title in its own letter case, which the Overview shows if there is no such tab.
    pub tab: String,
}

/// A process's claim to be the one that refreshes the tab.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub owner: String,
    pub until: Timestamp,
}

/// The name of the note that holds a tab's status.
pub fn note_name(tab: &str) -> String {
    format!("{NOTE_KIND} {}", tab.to_lowercase())
}

/// An error as a status, the Overview and a notice show it.
pub fn brief(error: &Error) -> String {
    shortened(&error.shared(), ERROR_CHARACTERS)
}

impl TabStatus {
    /// The status of the tab that the config calls `tab`.
    pub fn of(spreadsheet: &SpreadsheetState, tab: &str) -> Self {
        spreadsheet.note(&note_name(tab)).and_then(|note| Self::deserialize(note).ok()).unwrap_or_default()
    }

    /// Every stored status, by its tab's name in lower case.
    pub fn all(spreadsheet: &SpreadsheetState) -> Vec<(String, Self)> {
        let tabs =
            spreadsheet.note_names().into_iter().filter_map(|name| name.strip_prefix(NOTE_KIND)?.strip_prefix(' '));
        tabs.map(|tab| (tab.to_owned(), Self::of(spreadsheet, tab)))
            .filter(|(_, status)| *status != Self::default())
            .collect()
    }

    /// An empty status deletes its note.
    pub fn store(&self, spreadsheet: &mut SpreadsheetState, tab: &str) {
        let is_empty = Self { is_plain: false, ..self.clone() } == Self::default();
        spreadsheet.metadata.notes.insert(note_name(tab), json!((!is_empty).then_some(self)));
    }

    /// `rows` is `None` if the run has not seen the tab's rows.
    pub fn note_sync(&mut self, stream: &Stream, rows: Option<u64>, now: Timestamp) {
        (self.rows, self.synced_at) = (rows.or(self.rows), Some(now.as_second()));
        self.is_plain = stream.options.style == Style::Plain;
    }

    pub fn note_failure(&mut self, stream: &Stream, error: &Error, now: Timestamp) -> &mut Failure {
        self.is_plain = stream.options.style == Style::Plain;
        let earlier = self.failure.take().unwrap_or_default();
        self.failure.insert(Failure { at: now, error: brief(error), tab: stream.tab.clone(), ..earlier })
    }
}
