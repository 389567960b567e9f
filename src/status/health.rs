//! Records how runs end, and gives people one notice for each change.
//!
//! That a notice was sent is in the tab's status, which every machine sees. While that cannot be written, it is in the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::alerts::{Alerts, Notice};
use super::stored::brief;
use super::{TabStatus, overview};
use crate::baseline::editable::EditableColumns;
use crate::error::{Error, Result};
use crate::google::state::SpreadsheetState;
use crate::model::edit::EditTally;
use crate::model::stream::Stream;
use crate::store::{Retry, Store, transact};

/// A status is only for people, so it is not tried for long.
const TRIES: u32 = 3;
/// How often a run that changes no rows, or that fails as before, may spend a write on saying so.
const REFRESH_SECONDS: i64 = 600;

/// Changes the status of a stream's tab from its current value, with no other commit in between. `change` may be asked
/// several times, and may be shown its own result.
pub async fn update(store: &mut Store, stream: &Stream, mut change: impl FnMut(&mut TabStatus) + Send) -> Result<()> {
    store.mark_stale();
    update_all(store, Retry::until_timeout(), &[stream], |_, _, status| change(status)).await
}

/// Makes no call unless `change` alters a status as it was last read.
async fn update_all(
    store: &mut Store,
    retry: Retry,
    streams: &[&Stream],
    mut change: impl FnMut(&Store, &Stream, &mut TabStatus) + Send,
) -> Result<()> {
    let mut changed = |store: &Store| {
        let mut statuses = Vec::new();
        for stream in streams {
            let (tab, before) = (tab_name(store.known(), stream), status_of(store.known(), stream));
            let mut status = before.clone();
            change(store, stream, &mut status);
            statuses.extend((status != before).then(|| (tab.to_owned(), status)));
        }
        statuses
    };
    transact!(store.begin(), retry, |tx| {
        if tx.is_stale() || !changed(tx).is_empty() {
            tx.catch_up_with_tab_list().await?;
        }
        let statuses = changed(tx);
        if statuses.is_empty() {
            return Ok(());
        }
        tx.commit(|draft| {
            overview::record(draft, &statuses);
            Ok(())
        })
        .await
    })
    .await
}

/// A tab keeps the name that it was made with until its next write, even if the config now uses its present title.
fn tab_name<'a>(spreadsheet: &'a SpreadsheetState, stream: &'a Stream) -> &'a str {
    spreadsheet.own_tab(stream).map_or(&stream.tab, |(_, state)| &state.name)
}

pub fn status_of(spreadsheet: &SpreadsheetState, stream: &Stream) -> TabStatus {
    TabStatus::of(spreadsheet, tab_name(spreadsheet, stream))
}

/// Shows in the Overview, now and then, that quiet streams are alive.
pub async fn show_alive(store: &mut Store, streams: &[&Stream]) {
    record(store, streams, note_life).await;
}

/// A time is renewed once it is old, or if the status is being written anyway.
fn note_life(store: &Store, stream: &Stream, status: &mut TabStatus) {
    let is_listed = overview::lists(store.known(), stream) && store.known().own_tab(stream).is_some();
    let is_old = status.synced_at.is_none_or(|time| store.now().as_second() - time >= REFRESH_SECONDS);
    if is_listed && (is_old || status.failure != status_of(store.known(), stream).failure) {
        status.note_sync(stream, store.rows_in_use(stream), store.now());
    }
}

async fn record(store: &mut Store, streams: &[&Stream], change: impl FnMut(&Store, &Stream, &mut TabStatus) + Send) {
    if store.is_dry_run() || store.is_unreachable() || streams.is_empty() {
        return;
    }
    if let Err(error) = update_all(store, Retry::up_to(TRIES), streams, change).await {
        store.warnings().warn(format!("the Overview and `sheetsync status` may be out of date: {}", error.message));
    }
}

/// Tells people how runs end.
#[derive(Default)]
pub struct Reporter {
    alerts: Alerts,
    unrecorded: Unrecorded,
}

impl Reporter {
    pub fn new(alerts: Alerts) -> Self {
        Self { alerts, unrecorded: Unrecorded::default() }
    }

    pub fn can_notify(&self) -> bool {
        self.alerts.can_notify()
    }

    /// Tells a monitor that all of this process's streams are well.
    pub async fn heartbeat(&mut self, store: &Store) {
        if !store.is_dry_run() {
            self.alerts.heartbeat(store.warnings()).await;
        }
    }

    /// Says that the streams have caught up, or why they have not. With no streams, it is about the whole run.
    ///
    /// A stream whose edits are held or pending has not caught up, however well its source was read.
    pub async fn report(&mut self, store: &mut Store, streams: &[&Stream], error: Option<&Error>) {
        let mut others = Vec::new();
        for &stream in streams {
            match EditableColumns::of_stream(store.known(), stream).unsent().filter(|_| error.is_none()) {
                Some(unsent) => self.report_alike(store, &[stream], Some(&unsent)).await,
                None => others.push(stream),
            }
        }
        self.report_alike(store, &others, error).await;
    }

    async fn report_alike(&mut self, store: &mut Store, streams: &[&Stream], error: Option<&Error>) {
        if store.is_dry_run() {
            return;
        }
        // A failure may have come before any read, and the statuses show who has been told.
        let can_record = error.is_none() || (!store.is_unreachable() && store.list_if_stale().await.is_ok());
        let notified = self.notify(store, streams, error).await;
        if can_record {
            record(store, streams, |store, stream, status| {
                note_outcome(store, stream, status, error, notified.contains(&cache_name(Some(stream))))
            })
            .await;
        }
        for stream in streams.iter().copied().map(Some).chain((streams.is_empty() || error.is_none()).then_some(None)) {
            let name = cache_name(stream);
            self.unrecorded.set(store, &name, notified.contains(&name) && !is_recorded_as_notified(store, stream));
        }
    }

    /// Sends the notices that are due. Returns the cache names of those that people now know to be failing.
    async fn notify(&mut self, store: &Store, streams: &[&Stream], error: Option<&Error>) -> BTreeSet<String> {
        let (message, spreadsheet_url) = (error.map(brief), &store.url());
        let mut notified = BTreeSet::new();
        // A webhook that is down is not asked again for each stream.
        let mut can_notify = self.alerts.can_notify();
        let whole_run = (streams.is_empty() || error.is_none()).then_some(None);
        let subjects: Vec<_> = streams.iter().copied().map(Some).chain(whole_run).collect();
        for stream in subjects {
            let name = cache_name(stream);
            let mut is_notified = is_recorded_as_notified(store, stream) || self.unrecorded.has(store, &name);
            if can_notify && is_notified != error.is_some() {
                let edits =
                    stream.map(|stream| EditableColumns::of_stream(store.known(), stream).edits).unwrap_or_default();
                let notice =
                    Notice { stream: stream.map(|it| &*it.name), error: message.as_deref(), edits, spreadsheet_url };
                can_notify = self.alerts.notify(&notice, store.warnings()).await;
                is_notified ^= can_notify;
            }
            notified.extend(is_notified.then_some(name));
        }
        notified
    }
}

fn note_outcome(store: &Store, stream: &Stream, status: &mut TabStatus, error: Option<&Error>, is_notified: bool) {
    let Some(error) = error else {
        status.failure = None;
        return note_life(store, stream, status);
    };
    // A first run that fails leaves no trace in a spreadsheet that has nowhere to show it.
    let has_a_place = store.known().own_tab(stream).is_some() || overview::lists(store.known(), stream);
    let is_news = match &status.failure {
        None => has_a_place || is_notified,
        Some(failure) => {
            failure.is_notified != is_notified || store.now().as_second() - failure.at.as_second() >= REFRESH_SECONDS
        }
    };
    if is_news {
        status.note_failure(stream, error, store.now()).is_notified = is_notified;
    }
}

fn is_recorded_as_notified(store: &Store, stream: Option<&Stream>) -> bool {
    stream.and_then(|stream| status_of(store.known(), stream).failure).is_some_and(|failure| failure.is_notified)
}

/// What the cache calls a stream's failure or, with no stream, that of a run which fails before it knows its streams.
fn cache_name(stream: Option<&Stream>) -> String {
    stream.map_or_else(|| "failed".into(), |stream| format!("failed {}", stream.tab.to_lowercase()))
}

/// The failures that people have been told of and the spreadsheet does not hold, each as an empty file in the cache.
#[derive(Default)]
struct Unrecorded {
    /// The failures that could not be kept in the cache either.
    in_memory: BTreeSet<String>,
}

impl Unrecorded {
    fn path(store: &Store, name: &str) -> Option<PathBuf> {
        let digest = xxh3_64(format!("{} {name}", store.id()).as_bytes());
        Some(store.settings().cache_dir.as_ref()?.join(format!("{digest:016x}.notified")))
    }

    fn has(&self, store: &Store, name: &str) -> bool {
        self.in_memory.contains(name) || Self::path(store, name).is_some_and(|path| path.exists())
    }

    fn set(&mut self, store: &Store, name: &str, is_notified: bool) {
        let path = Self::path(store, name);
        let touch = |path: PathBuf| fs::create_dir_all(path.parent()?).and_then(|()| fs::write(path, "")).ok();
        if !is_notified {
            self.in_memory.remove(name);
            path.map(fs::remove_file);
        } else if path.and_then(touch).is_none() {
            self.in_memory.insert(name.into());
        }
    }
}

/// How a tab stands, as `sheetsync status` shows it.
pub struct Shown {
    pub rows: Option<u64>,
    pub last_success: Option<Timestamp>,
    pub error: Option<String>,
    pub failed_at: Option<Timestamp>,
    pub edits: EditTally,
}

/// `tab` is the name that the tab was made with. A stop counts as a failure even if no run has met it yet.
pub fn shown(spreadsheet: &SpreadsheetState, tab: &str) -> Shown {
    let TabStatus { rows, synced_at, success, failure, is_plain, .. } = TabStatus::of(spreadsheet, tab);
    // Only a schedule and the Overview keep the rows and the time current.
    let is_current = success.is_some() || (!is_plain && overview::sheet_id(spreadsheet).is_some());
    let synced_at = synced_at.filter(|_| is_current).and_then(|seconds| Timestamp::from_second(seconds).ok());
    let state = spreadsheet.tabs().find(|state| state.name == tab);
    let stop = state.and_then(|state| state.stop.as_ref());
    Shown {
        edits: state.map(|state| EditableColumns::of(state).edits).unwrap_or_default(),
        rows: rows.filter(|_| is_current),
        last_success: success.map(|success| success.finished).or(synced_at),
        failed_at: failure.as_ref().map(|failure| failure.at),
        error: failure.map(|failure| failure.error).or(stop.map(|stop| stop.what.clone())),
    }
}
