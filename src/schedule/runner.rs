//! One refresh, from claiming its tab to recording how it went. Sources run side by side; the store takes one at a time.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value as Json, json};
use tokio::sync::{Mutex, watch};

use super::fetch;
use super::lease::{self, Claim, Leases};
use super::scheduler::{History, Lease, ScheduleView, Success};
use crate::config::{Config, Job, JobSource, Jobs, StripeSource};
use crate::error::{Error, ErrorKind, Result};
use crate::model::event::{Event, Sink};
use crate::model::stream::{Mode, Stream};
use crate::pipeline::{self, End, FlushPolicy, Run, Summary};
use crate::sources::records::{RecordSink, StreamResolver};
use crate::sources::stripe::pull::{Pull, pull};
use crate::store::{Flushed, Store};
use crate::text::count;

/// A cautious guess at how fast input is stored. Leases cover that time, since unchanged rows cause no commit.
const BYTES_A_SECOND: u64 = 100_000;
/// How often the spreadsheet is read while another process's refresh is awaited.
pub const WHILE_BUSY: Duration = Duration::from_secs(2);

pub struct Runner {
    pub config: Config,
    pub all: Jobs,
    pub store: Mutex<Store>,
    pub leases: Leases,
    pub allow_mode_change: bool,
    pub stopping: watch::Receiver<bool>,
    /// This is told the name and the summary of each stream that has been refreshed.
    pub on_success: fn(&str, &Summary) -> Result<()>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Failed(Error),
    /// Another process is refreshing the tab, or has just done so.
    Elsewhere,
    Stopped,
}

/// The streams' histories at one moment, and which are being refreshed.
pub struct Status {
    pub histories: Vec<History>,
    pub running: BTreeSet<usize>,
    /// Only `run` looks for the streams that the config has redefined.
    pub redefined: BTreeSet<usize>,
}

fn note_name(stream: &Stream) -> String {
    format!("refresh {}", stream.tab.to_lowercase())
}

fn history(note: Option<&Json>) -> History {
    note.and_then(|note| serde_json::from_value(note.clone()).ok()).unwrap_or_default()
}

/// Returns the tab's key and mode, each only if the config has changed it in a way that needs consent.
fn former(store: &Store, stream: &Stream, before: &History) -> (Option<Vec<String>>, Option<Mode>) {
    let old_key = store.key(stream).filter(|key| *key != stream.key).map(<[String]>::to_vec);
    let appends = |mode: Mode| mode == Mode::AppendOnly;
    let old_mode =
        before.success.as_ref().map(|success| success.mode).filter(|&mode| appends(mode) != appends(stream.mode));
    (old_key, old_mode)
}

async fn count_rows(store: &mut Store, stream: &Stream) -> Result<u64> {
    match store.rows(stream) {
        Some(rows) => Ok(rows),
        // Nothing was written, as when the snapshot had landed before a crash.
        None => Ok(store.keys_where(stream, |_| false).await?.1),
    }
}

/// Gives up the lease by storing the history `after` the refresh, unless another process has taken the tab over.
async fn release(store: &mut Store, job: &Job, claim: &Claim, after: History) -> Result<()> {
    let is_ours = |note: Option<&Json>| history(note).lease.is_some_and(|lease| lease.owner == claim.owner);
    store.update_note(&note_name(&job.stream), |note| is_ours(note).then(|| json!(after))).await
}

impl Status {
    pub fn view<'a>(&'a self, all: &'a Jobs) -> ScheduleView<'a> {
        ScheduleView {
            entries: &all.entries,
            histories: &self.histories,
            running: &self.running,
            redefined: &self.redefined,
            now: Timestamp::now(),
        }
    }
}

impl Runner {
    /// Returns the status as of the store's last read.
    pub fn status(&self, store: &Store) -> Status {
        let histories: Vec<_> = self.all.jobs.iter().map(|job| history(store.note(&note_name(&job.stream)))).collect();
        let is_running = |&at: &usize| {
            histories[at].lease.as_ref().is_some_and(|lease| self.leases.is_held(lease, Timestamp::now()))
        };
        Status { running: (0..histories.len()).filter(is_running).collect(), redefined: BTreeSet::new(), histories }
    }

    /// Whether the config has changed the key of the stream's tab, or whether it is appended to.
    pub fn is_redefined(&self, store: &Store, at: usize, before: &History) -> bool {
        former(store, &self.all.jobs[at].stream, before) != (None, None)
    }

    /// Waits for the refreshes of these streams that other processes have under way, one after another. A refresh that
    /// starts later is not waited for, so a stream that is always running holds nobody up for ever.
    pub async fn wait_for(&self, streams: &BTreeSet<usize>) -> Result<()> {
        if streams.is_empty() {
            return Ok(());
        }
        let mut store = self.store.lock().await;
        let mut stopping = self.stopping.clone();
        store.refresh().await?;
        for stream in streams.iter().map(|&at| &self.all.jobs[at].stream) {
            let history = |store: &Store| history(store.note(&note_name(stream)));
            let holder = |store: &Store| {
                let lease = history(store).lease.filter(|lease| self.leases.is_held(lease, Timestamp::now()));
                lease.map(|lease| lease.owner)
            };
            let Some(owner) = holder(&store) else { continue };
            tracing::info!("waiting for {:?}, which another process is refreshing", stream.name);
            while holder(&store).as_ref() == Some(&owner) {
                if tokio::time::timeout(WHILE_BUSY, stopping.wait_for(|stop| *stop)).await.is_ok() {
                    return Err(Error::new(ErrorKind::Io, "stopped by a signal"));
                }
                store.refresh().await?;
            }
            if let Some(failure) = history(&store).failure {
                tracing::warn!("going on although the refresh of {:?} has failed: {}", stream.name, failure.error);
            }
        }
        Ok(())
    }

    /// A scheduled refresh names its `run_id`, and the history in which it was found due.
    pub async fn refresh(&self, at: usize, scheduled: Option<(String, History)>) -> Outcome {
        let job = &self.all.jobs[at];
        let outcome = self.claim_and_refresh(job, scheduled).await;
        if matches!(outcome, Ok(Outcome::Done) | Err(_)) {
            self.store.lock().await.report_health([&job.stream], outcome.as_ref().err()).await;
        }
        outcome.unwrap_or_else(|error| Outcome::Failed(error.at(format_args!("refreshing {:?}", job.stream.name))))
    }

    async fn claim_and_refresh(&self, job: &Job, scheduled: Option<(String, History)>) -> Result<Outcome> {
        let claim = self.leases.claim().await;
        if *self.stopping.borrow() {
            return Ok(Outcome::Stopped);
        }
        let Some(before) = self.claim(job, &claim, scheduled.as_ref().map(|(_, seen)| seen)).await? else {
            return Ok(Outcome::Elsewhere);
        };
        let started = Timestamp::now();
        let run_id = scheduled.map_or_else(|| claim.owner.clone(), |(run_id, _)| run_id);
        let attempt = self.attempt(job, &claim, &before, started, run_id).await;
        let finished = Timestamp::now();
        let mut store = self.store.lock().await;
        match attempt {
            Ok(Some(summary)) => {
                (self.on_success)(&job.stream.name, &summary)?;
                let rows = count_rows(&mut store, &job.stream).await?;
                let success = Some(Success { started, finished, rows, mode: job.stream.mode });
                release(&mut store, job, &claim, History { success, ..History::default() }).await?;
                Ok(Outcome::Done)
            }
            Ok(None) => {
                release(&mut store, job, &claim, History { lease: None, ..before }).await?;
                Ok(Outcome::Stopped)
            }
            Err(error) => {
                // The refresh's own error matters more than a failure to record it.
                release(&mut store, job, &claim, before.failed(finished, &error.message)).await.ok();
                Err(error)
            }
        }
    }

    /// Runs the source and returns what a refresh would change, or `None` if a signal came first. The store must be
    /// read-only.
    pub async fn preview(&self, at: usize) -> Result<Option<(Summary, Flushed)>> {
        let job = &self.all.jobs[at];
        let mut store = self.store.lock().await;
        let mut stopping = self.stopping.clone();
        store.refresh().await?;
        let before = self.status(&store).histories.swap_remove(at);
        if self.check_change(&mut store, &job.stream, &before).await? {
            return Err(Error::new(
                ErrorKind::Config,
                "a dry run cannot list changes under a key that the tab does not have yet",
            )
            .advise("To preview the data, point `tab` at a new tab."));
        }
        let mut planned = Flushed::new();
        let plan = |report: &Flushed| planned.extend_from_slice(report);
        let summary = match &job.source {
            JobSource::Stripe(stripe) => self.catch_up(&mut store, job, stripe, plan).await?,
            JobSource::Whole(whole) => {
                let data = tokio::select! {
                    data = fetch::fetch(whole) => data.map_err(|error| error.at(format_args!("stream {:?}", job.stream.name)))?,
                    _ = stopping.wait_for(|stop| *stop) => return Ok(None),
                };
                Some(self.load(&mut store, job, data, (Timestamp::now(), "dry run".into()), plan).await?)
            }
        };
        Ok(summary.map(|summary| (summary, planned)))
    }

    /// Returns the history that the refresh starts from, unless another process has got there first.
    async fn claim(&self, job: &Job, claim: &Claim, seen: Option<&History>) -> Result<Option<History>> {
        let mut store = self.store.lock().await;
        let name = note_name(&job.stream);
        let take = |note: Option<&Json>| {
            let found = history(note);
            let now = Timestamp::now();
            let is_as_seen = seen.is_none_or(|seen| (&seen.success, &seen.failure) == (&found.success, &found.failure));
            if !is_as_seen || found.lease.as_ref().is_some_and(|lease| self.leases.is_held(lease, now)) {
                return None;
            }
            found.lease.iter().for_each(|dead| self.leases.forget(dead));
            Some(json!(History {
                lease: Some(Lease { owner: claim.owner.clone(), until: self.leases.end(now) }),
                ..found
            }))
        };
        store.update_note(&name, take).await?;
        Ok(Some(history(store.note(&name)))
            .filter(|found| found.lease.as_ref().is_some_and(|lease| lease.owner == claim.owner)))
    }

    /// Renews the job's lease, and with it all of ours, unless a recent commit has. It fails if the lease has lapsed and
    /// been taken.
    async fn renew(&self, store: &mut Store, job: &Job, claim: &Claim) -> Result<()> {
        let name = note_name(&job.stream);
        let is_fresh = |lease: Lease| lease.owner == claim.owner && self.leases.is_fresh(&lease, Timestamp::now());
        if history(store.note(&name)).lease.is_some_and(is_fresh) {
            return Ok(());
        }
        let mut is_ours = false;
        let renew = |note: Option<&Json>| {
            let (mut found, now) = (history(note), Timestamp::now());
            let lease = found.lease.as_mut().filter(|lease| lease.owner == claim.owner);
            is_ours = lease.is_some();
            lease.filter(|lease| !self.leases.is_fresh(lease, now))?.until = self.leases.end(now);
            Some(json!(found))
        };
        store.update_note(&name, renew).await?;
        if is_ours {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Unavailable, "it stalled for so long that another process took the tab over"))
        }
    }

    /// Fetches and stores the data. It returns `None` if a signal came before the data did.
    async fn attempt(
        &self,
        job: &Job,
        claim: &Claim,
        before: &History,
        started: Timestamp,
        run_id: String,
    ) -> Result<Option<Summary>> {
        let mut stopping = self.stopping.clone();
        let rekeys = self.check_change(&mut *self.store.lock().await, &job.stream, before).await?;
        let whole = match &job.source {
            JobSource::Whole(whole) => whole,
            JobSource::Stripe(stripe) => {
                let mut store = self.store.lock().await;
                let _busy = self.leases.busy_for(stripe.timeout, Timestamp::now());
                self.renew(&mut store, job, claim).await?;
                if rekeys {
                    store.rekey(&job.stream).await?;
                }
                return self.catch_up(&mut store, job, stripe, |_| {}).await;
            }
        };
        let mut fetching = std::pin::pin!(fetch::fetch(whole));
        let data = loop {
            tokio::select! {
                data = &mut fetching => break data?,
                _ = stopping.wait_for(|stop| *stop) => return Ok(None),
                () = tokio::time::sleep((lease::TTL / 3).unsigned_abs()) => {}
            }
            self.renew(&mut *self.store.lock().await, job, claim).await?;
        };
        let mut store = self.store.lock().await;
        let seconds = data.metadata().map_or(0, |file| file.len() / BYTES_A_SECOND);
        let _busy = self.leases.busy_for(Duration::from_secs(seconds), Timestamp::now());
        self.renew(&mut store, job, claim).await?;
        if rekeys {
            store.rekey(&job.stream).await?;
        }
        self.load(&mut store, job, data, (started, run_id), |_| {}).await.map(Some)
    }

    /// Refuses a change that alters what the rows in a filled tab mean. Returns whether the tab needs its new key.
    async fn check_change(&self, store: &mut Store, stream: &Stream, before: &History) -> Result<bool> {
        let (old_key, old_mode) = former(store, stream, before);
        if (old_key.is_none() && old_mode.is_none()) || self.allow_mode_change || store.key(stream).is_none() {
            return Ok(old_key.is_some());
        }
        let rows = store.keys_where(stream, |_| false).await?.1;
        if rows == 0 {
            return Ok(old_key.is_some());
        }
        let named = |key: &[String]| if key.is_empty() { "none".to_owned() } else { key.join(",") };
        let key = old_key.map(|old| format!("its key from {} to {}", named(&old), named(&stream.key)));
        let changes: Vec<_> =
            key.into_iter().chain(old_mode.map(|old| format!("its mode from {old} to {}", stream.mode))).collect();
        let effect = match stream.mode {
            Mode::AppendOnly => {
                "would stay as they are, never updated or deleted, and each refresh would add all its rows again"
            }
            Mode::Replace if stream.key.is_empty() => "would be deleted, earlier snapshots included",
            Mode::Replace | Mode::Mirror => {
                "would be matched by the new key and overwritten, or deleted if the source lacks it"
            }
            Mode::FullCdc => "would be matched by the new key, and those that share one would be overwritten alike",
        };
        Err(Error::new(
            ErrorKind::Config,
            format!("the config changes {}, and the tab's {} {effect}", changes.join(" and "), count(rows, "row")),
        )
        .advise("Pass `--allow-mode-change` to go ahead, or point `tab` at a new tab."))
    }

    /// Brings a Stripe stream up to date. It returns `None` if a signal came first. What was read by then is stored.
    async fn catch_up(
        &self,
        store: &mut Store,
        job: &Job,
        &StripeSource { resource, timeout }: &StripeSource,
        mut stored: impl FnMut(&Flushed),
    ) -> Result<Option<Summary>> {
        let policy = FlushPolicy { at_end_only: store.settings().is_dry_run(), ..self.config.flush_policy() };
        let streams = vec![self.config.with_credentials(resource, job.stream.clone())?];
        let scope = self.config.stripe_scope()?;
        let mut stopping = self.stopping.clone();
        let stop = async move { drop(tokio::time::timeout(timeout, stopping.wait_for(|stop| *stop)).await) };
        let stored = |report: &Flushed| {
            stored(report);
            Ok(())
        };
        let once = Pull { streams, scope, follow: None, policy, rejects: self.config.rejects() };
        match pull(store, once, stop, stored, &mut ()).await? {
            summary if summary.end == End::Complete => Ok(Some(summary)),
            _ if *self.stopping.borrow() => Ok(None),
            _ => Err(Error::new(ErrorKind::Unavailable, format!("reading Stripe timed out after {timeout:?}")).advise(
                "What was read is stored. A backfill carries on next time; a resync needs a longer `timeout`.",
            )),
        }
    }

    async fn load(
        &self,
        store: &mut Store,
        job: &Job,
        data: File,
        (started, run_id): (Timestamp, String),
        mut stored: impl FnMut(&Flushed),
    ) -> Result<Summary> {
        let is_snapshot = job.stream.mode == Mode::AppendOnly;
        let refreshed_at = Timestamp::from_second(started.as_second()).ok().filter(|_| is_snapshot);
        let stream = Arc::new(Stream { refreshed_at, ..job.stream.clone() });
        let format = job.format;
        let csv = job.csv.clone();
        let resolver = StreamResolver::single(Stream::clone(&stream));
        let source = Box::new(move |sink: &dyn Sink| {
            let mut records = RecordSink::new(sink, resolver);
            pipeline::read(format, BufReader::with_capacity(1 << 16, data), &csv, &mut records)?;
            if is_snapshot {
                sink.send(Event::Cursor { stream: &records.stream(None)?, cursor: json!({"snapshot": run_id}) })?;
            }
            records.complete()
        });
        let policy = FlushPolicy { at_end_only: store.settings().is_dry_run(), ..self.config.flush_policy() };
        let run = Run { streams: vec![stream], source, policy, rejects: self.config.rejects() };
        let stored = |report: &Flushed, _: &[String]| {
            stored(report);
            Ok(())
        };
        pipeline::run_with(store, run, std::future::pending(), stored, &mut ()).await
    }
}

impl Runner {
    /// It makes no call unless a review is due. A failure is only a warning, since the next refresh tries again.
    pub async fn review_rows(&self) {
        let mut store = self.store.lock().await;
        let status = self.status(&store);
        for (at, job) in self.all.jobs.iter().enumerate() {
            let is_left_alone = status.running.contains(&at) || self.is_redefined(&store, at, &status.histories[at]);
            if is_left_alone || store.review_due_in(&job.stream) != Some(Duration::ZERO) {
                continue;
            }
            let name = &job.stream.name;
            let old_filter = store.tab_state(&job.stream).and_then(|state| state.reviewed.as_ref()?.filter.clone());
            if old_filter.is_some() && old_filter != job.stream.filter.digest() {
                tracing::warn!(
                    "{name:?}: `where` has changed. Records that it left out before get a row with the next refresh, \
                     which `sheetsync refresh` starts at once"
                );
            }
            match store.review(&job.stream, &BTreeSet::new()).await {
                Ok(report) => {
                    let deleted: u64 = report.iter().map(|stored| stored.tally.deleted).sum();
                    let cleared: u64 = report.iter().map(|stored| stored.tally.updated).sum();
                    if deleted > 0 {
                        tracing::info!("{name:?}: {} left by `where`", count(deleted, "row"));
                    }
                    if cleared > 0 {
                        tracing::info!("{name:?}: excluded fields were cleared from {}", count(cleared, "row"));
                    }
                }
                Err(error) => tracing::warn!("{name:?}: the tab is not yet held to `where` and `exclude`: {error}"),
            }
        }
    }
}
