//! Remembers which tabs are failing, so that `status` can say so and people get one notice for each change.
//!
//! The memory is a note in the spreadsheet, which every machine sees. While that cannot be written, it is in the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

use super::alerts::{Alerts, Notice};
use super::overview;
use crate::commit::Bookkeeping;
use crate::error::Error;
use crate::google::state::SpreadsheetState;
use crate::model::stream::Stream;
use crate::store::retry::Retry;
use crate::store::workbook::Workbook;
use crate::tab::metadata::{StreamStatus, TabState};

const NOTE_TRIES: u32 = 3;
/// What is remembered of a run that fails before it knows its streams.
const WHOLE_RUN: &str = "failed";

/// The note `failed TAB`. It is a stored format: fields may be added, never changed.
#[derive(Serialize, Deserialize)]
struct Failure {
    since: Timestamp,
    error: String,
    notified: bool,
}

/// How one of our tabs stands. Only the Overview keeps the rows and the time, so a plain tab has neither.
pub struct TabHealth {
    pub stream: String,
    pub tab: String,
    pub rows: Option<u64>,
    pub last_success: Option<Timestamp>,
    pub error: Option<String>,
    pub failing_since: Option<Timestamp>,
}

#[derive(Default)]
pub struct Health {
    pub alerts: Alerts,
    unrecorded: Unrecorded,
}

fn note_name(tab: &str) -> String {
    format!("failed {}", tab.to_lowercase())
}

fn failure(spreadsheet: &SpreadsheetState, name: &str) -> Option<Failure> {
    Failure::deserialize(spreadsheet.note(name)?).ok()
}

/// What the Overview shows of a tab, unless a person has deleted the Overview.
fn shown<'a>(spreadsheet: &'a SpreadsheetState, state: &TabState) -> Option<&'a StreamStatus> {
    let overview = spreadsheet.metadata.overview.as_ref()?;
    spreadsheet.sheet(overview.sheet).and(spreadsheet.status(state))
}

pub fn of_tabs<'a>(spreadsheet: &SpreadsheetState, but: impl Iterator<Item = &'a Stream>) -> Vec<TabHealth> {
    let left_out: BTreeSet<_> = but.filter_map(|stream| Some(spreadsheet.own_tab(stream)?.0.id)).collect();
    spreadsheet
        .tabs()
        .filter(|state| !left_out.contains(&state.sheet))
        .map(|state| of_tab(spreadsheet, state))
        .collect()
}

fn of_tab(spreadsheet: &SpreadsheetState, state: &TabState) -> TabHealth {
    let shown = shown(spreadsheet, state);
    let failure = failure(spreadsheet, &note_name(&state.name));
    let stop = state.stop.as_ref().map(|stop| stop.what.clone());
    TabHealth {
        stream: state.stream.clone(),
        tab: state.name.clone(),
        rows: shown.map(|shown| shown.0),
        last_success: shown.and_then(|shown| Timestamp::from_second(shown.1?).ok()),
        failing_since: failure.as_ref().map(|failure| failure.since),
        error: shown.and_then(|shown| shown.2.clone()).or(failure.map(|failure| failure.error)).or(stop),
    }
}

/// Whether a failure can be written to the spreadsheet, which it may have come before any read of.
pub async fn can_record(workbook: &mut Workbook) -> bool {
    let session = &mut workbook.session;
    !session.client.is_failing() && (!session.is_stale() || session.fetch_metadata().await.is_ok())
}

impl Health {
    /// Sends the notices that are due, and notes what has changed. It makes no call while all stays as it was.
    pub async fn report(
        &mut self,
        workbook: &mut Workbook,
        spreadsheet_url: &str,
        streams: &[&Stream],
        error: Option<&Error>,
    ) {
        let message = error.map(|error| overview::shortened(&error.message));
        let whole_run = (streams.is_empty() || error.is_none()).then_some(None);
        // A webhook that is down is not asked again for each stream.
        let mut can_notify = self.alerts.can_notify();
        for stream in streams.iter().copied().map(Some).chain(whole_run) {
            let name = stream.map_or_else(|| WHOLE_RUN.into(), |stream| note_name(&stream.tab));
            let stored = failure(&workbook.session.spreadsheet, &name);
            let was_notified = stored.as_ref().is_some_and(|it| it.notified) || self.unrecorded.has(workbook, &name);
            let mut notified = was_notified;
            if can_notify && was_notified != error.is_some() {
                let notice = Notice { stream: stream.map(|it| &*it.name), error: message.as_deref(), spreadsheet_url };
                can_notify = self.alerts.notify(&notice).await;
                notified ^= can_notify;
            }

            let spreadsheet = &workbook.session.spreadsheet;
            let tab = stream.and_then(|stream| spreadsheet.own_tab(stream));
            let is_unseen = tab.is_some_and(|(_, state)| shown(spreadsheet, state).is_none_or(|it| it.2.is_none()));
            let since = stored.as_ref().map_or_else(|| workbook.session.now(), |stored| stored.since);
            let needs_note = stream.is_some() && (notified || is_unseen);
            let wanted = message.clone().filter(|_| needs_note).map(|error| Failure { since, error, notified });
            if wanted.as_ref().map(|it| it.notified) != stored.map(|it| it.notified) {
                write(workbook, &name, json!(wanted)).await;
            }
            let is_recorded = failure(&workbook.session.spreadsheet, &name).is_some_and(|it| it.notified);
            self.unrecorded.set(workbook, &name, notified && !is_recorded);
        }
    }
}

async fn write(workbook: &mut Workbook, name: &str, note: Json) {
    if workbook.session.client.is_failing() {
        return;
    }
    let commit = async |workbook: &mut Workbook| {
        workbook.catch_up_with_tab_list().await?;
        workbook.commit(&Bookkeeping { note: Some((name.into(), note.clone())), ..Bookkeeping::default() }).await
    };
    if let Err(error) = workbook.retrying(Retry::up_to(NOTE_TRIES), commit).await {
        tracing::warn!("`sheetsync status` may be out of date: {}", error.message);
    }
}

/// The failures that people have been told of and the spreadsheet does not hold, each as an empty file in the cache.
#[derive(Default)]
struct Unrecorded {
    /// These could not be kept in the cache either.
    in_memory: BTreeSet<String>,
}

impl Unrecorded {
    fn path(workbook: &Workbook, name: &str) -> Option<PathBuf> {
        let digest = xxh3_64(format!("{} {name}", workbook.session.id()).as_bytes());
        Some(workbook.session.settings.cache_dir.as_ref()?.join(format!("{digest:016x}.notified")))
    }

    fn has(&self, workbook: &Workbook, name: &str) -> bool {
        self.in_memory.contains(name) || Self::path(workbook, name).is_some_and(|path| path.exists())
    }

    fn set(&mut self, workbook: &Workbook, name: &str, is_notified: bool) {
        let path = Self::path(workbook, name);
        let touch = |path: PathBuf| fs::create_dir_all(path.parent()?).and_then(|()| fs::write(path, "")).ok();
        if !is_notified {
            self.in_memory.remove(name);
            path.map(fs::remove_file);
        } else if path.and_then(touch).is_none() {
            self.in_memory.insert(name.into());
        }
    }
}
