//! One spreadsheet, as a place to put batches. When [`Store::flush`] returns `Ok`, every change in them is in its tab.
//!
//! Start at [`flush`], which reads from top to bottom. The decisions that it acts on are made in [`crate::plan`] and
//! [`crate::commit`]; this layer makes the calls, and keeps what they have shown.

pub mod cache;
pub mod committer;
pub mod cursors;
pub mod fields;
pub mod guard;
pub mod header_check;
pub mod keys;
pub mod limits;
pub mod pages;
pub mod retry;
pub mod row_count;
pub mod row_maps;
pub mod scan;
pub mod session;
pub mod settings;
pub mod teardown;
#[cfg(test)]
pub mod tests;
pub mod turns;
pub mod workbook;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;
use tokio::time::Instant;

use self::cursors::Cursors;
use self::retry::Retry;
#[cfg(test)]
pub use self::settings::Safeguard;
pub use self::settings::{Access, Settings};
use self::workbook::Workbook;
use crate::commit::extras::Extra;
use crate::commit::{Bookkeeping, Renewal};
use crate::error::{Error, Result};
use crate::export;
use crate::flush::capacity::{self, Monitor};
pub use crate::flush::prefilter::Likeness;
use crate::flush::prefilter::Prefilters;
pub use crate::flush::progress::Flushed;
use crate::flush::progress::FlushingBatch;
use crate::flush::verify::Verifier;
use crate::flush::{Flush, bind};
use crate::google::Client;
use crate::google::state::SpreadsheetState;
use crate::load::generation::Generation;
use crate::load::retire;
pub use crate::load::retire::Census;
use crate::model::batch::Batch;
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::model::table::Table;
use crate::removed::index::Returns;
use crate::selection::review::Reviews;
use crate::selection::secrets;
use crate::status::alerts::Alerts;
pub use crate::status::health::TabHealth;
use crate::status::health::{self, Health};
use crate::tab::metadata::{Stop, TabState};

/// How often work that only people see, or that the next run can do, is tried.
const OPTIONAL_TRIES: u32 = 2;

pub struct Store {
    workbook: Workbook,
    verifier: Verifier,
    prefilters: Prefilters,
    cursors: Cursors,
    returns: Returns,
    reviews: Reviews,
    monitor: Monitor,
    health: Health,
    /// The streams were stopped for this damage before the run began. A resync lifts only such a stop, never a newer one.
    old_stops: Vec<Stop>,
}

impl Store {
    pub fn new(client: Client, spreadsheet_id: String, settings: Settings) -> Self {
        Self {
            workbook: Workbook::new(client, spreadsheet_id, settings),
            verifier: Verifier::default(),
            prefilters: Prefilters::default(),
            cursors: Cursors::default(),
            returns: Returns::default(),
            reviews: Reviews::default(),
            monitor: Monitor::default(),
            health: Health::default(),
            old_stops: Vec::new(),
        }
    }

    #[must_use]
    pub fn with_access(mut self, access: Access) -> Self {
        self.workbook.session.settings.access = access;
        self
    }

    /// Lets every commit keep notes alive, at no call of their own.
    #[must_use]
    pub fn with_renewal(mut self, renewal: Arc<Renewal>) -> Self {
        self.workbook.session.settings.renewal = Some(renewal);
        self
    }

    #[must_use]
    pub fn with_alerts(mut self, alerts: Alerts) -> Self {
        self.health.alerts = alerts;
        self
    }

    /// Fails early if the spreadsheet is out of reach, or a stream's tab cannot be written.
    pub async fn open(&mut self, streams: &[Arc<Stream>]) -> Result<()> {
        self.workbook.catch_up_with_retries().await?;
        let Workbook { session, committer, warnings, .. } = &mut self.workbook;
        self.old_stops = session.spreadsheet.tabs().filter_map(|state| state.stop.clone()).collect();
        committer.discard_expired_stages(session);
        bind::warn_if_unused(session, streams.iter().map(Arc::as_ref).collect()).await;
        for stream in streams {
            self.cursors.remember(&session.spreadsheet, stream);
            capacity::dropped_columns(&session.spreadsheet, stream)
                .into_iter()
                .for_each(|it| warnings.warn_now_and_then(it));
            secrets::keyless_warning(&session.spreadsheet, stream)
                .into_iter()
                .for_each(|it| warnings.warn_now_and_then(it));
        }
        streams.iter().try_for_each(|stream| bind::check_tab(&session.spreadsheet, stream, &self.old_stops))
    }

    /// Stores the batches, and makes each one's tab if it is missing.
    pub async fn flush(&mut self, batches: Vec<Batch>) -> Result<Flushed> {
        for batch in &batches {
            let read = async |workbook: &mut Workbook| secrets::clearing(workbook, &batch.stream).await;
            if let Some(clearing) = self.workbook.retrying(Retry::until_timeout(), read).await? {
                self.flush_as_given(vec![clearing]).await?;
            }
        }
        self.flush_as_given(batches).await
    }

    async fn flush_as_given(&mut self, batches: Vec<Batch>) -> Result<Flushed> {
        bind::warn_if_unused(&mut self.workbook.session, batches.iter().map(|batch| &*batch.stream).collect()).await;
        let mut batches: Vec<_> = batches.into_iter().map(FlushingBatch::new).collect();
        let Self { workbook, verifier, prefilters, cursors, returns, old_stops, .. } = self;
        let flush = Flush {
            workbook,
            verifier,
            prefilters,
            cursors,
            returns,
            old_stops,
            batches: &mut batches,
            attempts: Vec::new(),
        };
        let outcome = flush.run().await;
        for flushing in &batches {
            self.monitor.sample(&flushing.batch);
            self.cursors.remember(&self.workbook.session.spreadsheet, &flushing.batch.stream);
        }
        outcome?;
        if !batches.is_empty() {
            self.monitor.warn_near_limits(&self.workbook);
        }
        Ok(batches.into_iter().map(|flushing| flushing.stored).collect())
    }

    /// How each of the batch's chains compares with its row. The list is empty if the tab is in no state to tell.
    pub async fn compare(&mut self, batch: &Batch) -> Result<Vec<Likeness>> {
        let compare = async |workbook: &mut Workbook| self.prefilters.compare(workbook, batch).await;
        self.workbook.retrying(Retry::until_timeout(), compare).await
    }

    /// How long it is until the rows in the stream's tab must be held to `where` and `exclude`, if they ever must.
    pub fn review_due_in(&self, stream: &Stream) -> Option<Duration> {
        self.reviews.due_in(&self.workbook.session, stream)
    }

    /// Reviews the stream's tab if that is due. `spared` has the keys that a dry run has planned for already.
    pub async fn review(&mut self, stream: &Stream, spared: &BTreeSet<Key>) -> Result<Flushed> {
        let mut report = Flushed::new();
        let Some(mut review) = self.reviews.begin(&self.workbook.session, stream, spared) else { return Ok(report) };
        while let Some(batch) = review.next_batch(&mut self.workbook).await? {
            let flushed = self.flush(vec![batch]).await?;
            review.note_flush(&flushed);
            report.extend(flushed);
        }
        self.reviews.finish(&mut self.workbook, review).await?;
        Ok(report)
    }

    /// Gives each record of a stream's tab to `receiver` once. `tab` is the title that the config asks for.
    pub async fn export(&mut self, stream: &str, tab: &str, receiver: &mut impl export::Receiver) -> Result<()> {
        export::read(&mut self.workbook, stream, tab, receiver).await
    }

    /// When the next flush should start, so that other writers get their turns and no read waits for its write.
    pub fn next_turn(&self) -> Instant {
        self.workbook.committer.next_turn(&self.workbook.session)
    }

    /// Reads the bookkeeping afresh.
    pub async fn refresh(&mut self) -> Result<()> {
        self.workbook.session.mark_stale();
        self.workbook.catch_up_with_retries().await
    }

    /// The keys in a stream's tab that `wanted` accepts, read afresh, and how many keys it has in all.
    pub async fn keys_where(&mut self, stream: &Stream, wanted: impl Fn(&Key) -> bool) -> Result<(Vec<Key>, u64)> {
        let sheet =
            self.workbook.retrying(Retry::until_timeout(), async |workbook| workbook.rescan(stream).await).await?;
        let map = self.workbook.maps.get(sheet);
        let keys = || map.keys().filter(|(row, _)| *row >= map.outline.header.first_data_row()).map(|(_, key)| key);
        Ok((keys().map(Key::owned).filter(wanted).collect(), keys().count() as u64))
    }

    /// How many rows of a stream's tab have a value in any of our columns, read afresh.
    pub async fn count_rows(&mut self, stream: &Stream) -> Result<u64> {
        let count = async |workbook: &mut Workbook| row_count::read(workbook, stream).await;
        self.workbook.retrying(Retry::until_timeout(), count).await
    }

    /// The rows of a stream's tab that are old for `load`, read afresh, unless it cannot have any.
    pub async fn census(&mut self, stream: &Stream, load: Generation) -> Result<Option<Census>> {
        let count = async |workbook: &mut Workbook| retire::census(workbook, stream, load).await;
        self.workbook.retrying(Retry::until_timeout(), count).await
    }

    /// The keys in a stream's tab that `wanted` accepts. The tab is read only if its row map is out of date.
    pub async fn known_keys(&mut self, stream: &Stream, wanted: impl Fn(Key<&str>) -> bool) -> Result<Vec<Key>> {
        let read = async |workbook: &mut Workbook| keys::known(workbook, stream, &wanted).await;
        self.workbook.retrying(Retry::until_timeout(), read).await
    }

    /// Sets a note from its current value, with no other commit in between. `change` may be asked several times, and
    /// may be shown what it returned before. It returns `None` to leave the note alone, and null to delete it.
    pub async fn update_note(
        &mut self,
        name: &str,
        mut change: impl FnMut(Option<&Json>) -> Option<Json>,
    ) -> Result<()> {
        self.workbook.session.mark_stale();
        let update = async |workbook: &mut Workbook| {
            workbook.catch_up().await?;
            let current = workbook.session.spreadsheet.note(name);
            let Some(value) = change(current).filter(|value| value != current.unwrap_or(&Json::Null)) else {
                return Ok(());
            };
            workbook.commit(&Bookkeeping { note: Some((name.into(), value)), ..Bookkeeping::default() }).await
        };
        self.workbook.retrying(Retry::until_timeout(), update).await
    }

    /// Gives the stream's tab the stream's key.
    pub async fn rekey(&mut self, stream: &Stream) -> Result<()> {
        self.workbook.session.mark_stale();
        let rekey = async |workbook: &mut Workbook| {
            workbook.catch_up_with_tab_list().await?;
            let tab = workbook.session.spreadsheet.own_tab(stream).filter(|(_, state)| state.key != stream.key);
            let Some(sheet) = tab.map(|(sheet, _)| sheet.id) else { return Ok(()) };
            workbook.maps.remove(sheet);
            self.prefilters.forget(sheet);
            workbook.commit(&Bookkeeping { rekey: Some((sheet, stream.key.clone())), ..Bookkeeping::default() }).await
        };
        self.workbook.retrying(Retry::until_timeout(), rekey).await?;
        self.workbook.maps.forget_cached(&stream.tab);
        Ok(())
    }

    /// Shows that the streams are alive, or why they failed. It is only for people, so a failure is only a warning.
    pub async fn update_overview<'a>(&mut self, streams: impl IntoIterator<Item = &'a Stream>, error: Option<&Error>) {
        if self.workbook.committer.omissions.extras.contains(&Extra::overview()) {
            return;
        }
        let news = capacity::overview_news(&self.workbook, streams, error);
        let update = async |workbook: &mut Workbook| {
            if !capacity::is_worth_a_write(&workbook.session, &news) {
                return Ok(());
            }
            workbook.catch_up_with_tab_list().await?;
            workbook.commit(&Bookkeeping { news: news.clone(), ..Bookkeeping::default() }).await
        };
        if let Err(error) = self.workbook.retrying(Retry::up_to(OPTIONAL_TRIES), update).await {
            tracing::warn!("the Overview tab was not updated: {}", error.message);
        }
    }

    /// Tells people that the streams have caught up, or why they have not. With no streams, it is about the whole run.
    pub async fn report_health<'a>(&mut self, streams: impl IntoIterator<Item = &'a Stream>, error: Option<&Error>) {
        if self.settings().is_dry_run() {
            return;
        }
        let streams = Vec::from_iter(streams);
        if error.is_some() && health::can_record(&mut self.workbook).await {
            self.update_overview(streams.iter().copied(), error).await;
        }
        let url = self.url();
        self.health.report(&mut self.workbook, &url, &streams, error).await;
    }

    /// Tells a monitor that all of this process's streams are well.
    pub async fn heartbeat(&mut self) {
        if !self.settings().is_dry_run() {
            self.health.alerts.heartbeat().await;
        }
    }

    /// How each tab of ours stands as of the last read, but for the tabs of `others`.
    pub fn health_apart_from<'a>(&self, others: impl Iterator<Item = &'a Stream>) -> Vec<TabHealth> {
        health::of_tabs(self.spreadsheet(), others)
    }

    /// Saves the row maps and removes unwanted stages. Neither is needed for safety, so a failure is only a warning.
    pub async fn tidy(&mut self) {
        self.save_maps();
        let remove = async |workbook: &mut Workbook| workbook.remove_unwanted_stages().await;
        if let Err(error) = self.workbook.retrying(Retry::up_to(OPTIONAL_TRIES + 1), remove).await {
            tracing::warn!("a hidden tab is left for the next run to remove: {}", error.message);
        }
    }

    pub fn is_tidy(&self) -> bool {
        (self.settings().is_dry_run() || !self.has_unwanted_stages()) && self.workbook.maps.are_saved()
    }

    pub fn has_unwanted_stages(&self) -> bool {
        self.workbook.committer.has_unwanted_stages(self.spreadsheet())
    }

    pub fn save_maps(&mut self) {
        self.workbook.maps.save(&self.workbook.session.spreadsheet);
    }

    /// Proves read and write access, and changes nothing.
    pub async fn check(&mut self) -> Result<()> {
        teardown::check_access(&mut self.workbook).await
    }

    /// Removes our metadata, hidden tabs and edit warnings. The data and the named ranges stay.
    pub async fn teardown(&mut self) -> Result<()> {
        teardown::teardown(&mut self.workbook).await
    }

    pub fn id(&self) -> &str {
        self.workbook.session.id()
    }

    pub fn url(&self) -> String {
        format!("https://docs.google.com/spreadsheets/d/{}", self.id())
    }

    pub fn settings(&self) -> &Settings {
        &self.workbook.session.settings
    }

    /// The table leaves out the fields that have no column, and is empty if the stream has no tab.
    pub async fn read_fields(&mut self, stream: &Stream, names: &[&str]) -> Result<Table> {
        let read = async |workbook: &mut Workbook| fields::read(workbook, stream, names).await;
        self.workbook.retrying(Retry::until_timeout(), read).await
    }

    /// The bookkeeping of the stream's tab, as of the last read.
    pub fn tab_state(&self, stream: &Stream) -> Option<&TabState> {
        Some(self.spreadsheet().own_tab(stream)?.1)
    }

    /// Whether the stream has no tab yet, and another tab has its title.
    pub fn would_adopt(&self, stream: &Stream) -> bool {
        self.tab_state(stream).is_none() && self.spreadsheet().titled(&stream.tab).is_some()
    }

    /// The state of each tab that is ours, as of the last read.
    pub fn tabs(&self) -> impl Iterator<Item = &TabState> {
        self.spreadsheet().tabs()
    }

    /// The key that the stream's tab was made with.
    pub fn key(&self, stream: &Stream) -> Option<&[String]> {
        Some(&self.spreadsheet().own_tab(stream)?.1.key)
    }

    /// What was last committed with the stream's rows, as of the last read.
    pub fn cursor(&self, stream: &Stream) -> Option<&Json> {
        self.spreadsheet().cursor(stream)
    }

    /// How many rows the stream's data took when this process last wrote or read it.
    pub fn rows(&self, stream: &Stream) -> Option<u64> {
        self.workbook.rows(stream)
    }

    /// A value that a command keeps in the spreadsheet, as of the last read.
    pub fn note(&self, name: &str) -> Option<&Json> {
        self.spreadsheet().note(name)
    }

    #[cfg(test)]
    pub fn has_fallen_back(&self) -> bool {
        self.workbook.committer.protection.has_warned()
    }

    /// The tabs and our bookkeeping, as of the last read.
    pub fn spreadsheet(&self) -> &SpreadsheetState {
        &self.workbook.session.spreadsheet
    }
}
