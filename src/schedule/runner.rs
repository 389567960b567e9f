//! One refresh, from claiming its tab to recording how it went. Sources run side by side, and are stored one at a time.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufReader;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::fetch;
use super::lease::{self, Claim, Leases};
use super::scheduler::ScheduleView;
use crate::config::{Config, Job, JobSource, Jobs, StripeSource};
use crate::error::{Error, ErrorKind, Result};
use crate::finance::derived;
use crate::flush::KeyChange;
use crate::google::state::SpreadsheetState;
use crate::model::event::Event;
use crate::model::stream::{Mode, Stream};
use crate::pipeline::{Receipt, RunOptions, Session, Spreadsheet, blocking};
use crate::sources::format;
use crate::sources::records::{RecordSink, StreamResolver};
use crate::sources::stripe::pull::Pull;
use crate::status::{self, Failure, Lease, Success, TabStatus};
use crate::text::count;

/// A cautious guess at how fast input is stored. Leases cover that time, since unchanged rows cause no commit.
const BYTES_A_SECOND: u64 = 100_000;
/// How often the spreadsheet is read while another process's refresh is awaited.
pub const WHILE_BUSY: Duration = Duration::from_secs(2);

pub struct Runner {
    pub config: Config,
    pub all: Jobs,
    pub sheet: Spreadsheet,
    /// A refresh holds this while it stores its data.
    pub storing: Mutex<()>,
    pub leases: Leases,
    pub allow_mode_change: bool,
    pub cancel: CancellationToken,
    /// This function is given the name and the receipt of each stream that has been refreshed.
    pub on_success: fn(&str, &Receipt) -> Result<()>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Failed(Error),
    /// Another process is refreshing the tab, or has just done so.
    Elsewhere,
    Stopped,
}

/// The streams' statuses at one moment, and which of them are being refreshed.
pub struct Standing {
    pub statuses: Vec<TabStatus>,
    pub running: BTreeSet<usize>,
    /// Only `run` looks for the streams that the config has redefined.
    pub redefined: BTreeSet<usize>,
}

impl Standing {
    pub fn view<'a>(&'a self, all: &'a Jobs) -> ScheduleView<'a> {
        ScheduleView {
            entries: &all.entries,
            statuses: &self.statuses,
            running: &self.running,
            redefined: &self.redefined,
            now: Timestamp::now(),
        }
    }
}

/// A tab's status as the schedule sees it. The failure of another command, such as `sync`, is no reason to back off.
fn scheduled(mut status: TabStatus) -> TabStatus {
    status.failure.take_if(|failure| failure.times == 0);
    status
}

/// Records one more failed refresh.
pub fn note_failed_refresh(status: &mut TabStatus, stream: &Stream, error: &Error) {
    status.note_failure(stream, error, Timestamp::now()).times += 1;
}

/// The mode of the last refresh, if the config has changed it to or from `append_only`.
fn former_mode(stream: &Stream, before: &TabStatus) -> Option<Mode> {
    let appends = |mode: Mode| mode == Mode::AppendOnly;
    before.success.as_ref().map(|success| success.mode).filter(|&mode| appends(mode) != appends(stream.mode))
}

/// Whether the config has changed the key of the stream's tab, or whether it is appended to.
pub fn is_redefined(known: &SpreadsheetState, stream: &Stream) -> bool {
    KeyChange::find(known, stream).is_some() || former_mode(stream, &status::status_of(known, stream)).is_some()
}

impl Claim {
    fn holds(&self, status: &TabStatus) -> bool {
        status.lease.as_ref().is_some_and(|lease| lease.owner == self.owner)
    }
}

impl Runner {
    pub fn standing(&self, known: &SpreadsheetState) -> Standing {
        let statuses: Vec<_> =
            self.all.jobs.iter().map(|job| scheduled(status::status_of(known, &job.stream))).collect();
        let running = (0..statuses.len()).filter(|&at| self.holder(&statuses[at]).is_some()).collect();
        Standing { running, redefined: BTreeSet::new(), statuses }
    }

    /// The owner of the tab's lease, if it still holds.
    fn holder(&self, status: &TabStatus) -> Option<String> {
        status
            .lease
            .as_ref()
            .filter(|lease| self.leases.is_held(lease, Timestamp::now()))
            .map(|lease| lease.owner.clone())
    }

    async fn current_status(&self, stream: &Stream) -> Result<TabStatus> {
        let mut session = self.sheet.session().await;
        session.store().reload().await?;
        Ok(scheduled(status::status_of(session.known(), stream)))
    }

    /// Waits for the refreshes of these streams that other processes have under way, one after another. A refresh that
    /// starts later is not waited for, so a stream that is always running holds nobody up for ever.
    pub async fn wait_for(&self, streams: &BTreeSet<usize>) -> Result<()> {
        if !streams.is_empty() {
            self.sheet.session().await.store().reload().await?;
        }
        for stream in streams.iter().map(|&at| &self.all.jobs[at].stream) {
            let mut status = scheduled(status::status_of(self.sheet.session().await.known(), stream));
            let Some(owner) = self.holder(&status) else { continue };
            tracing::info!("waiting for {:?}, which another process is refreshing", stream.name);
            while self.holder(&status).as_ref() == Some(&owner) {
                self.cancel.run_until_cancelled(sleep(WHILE_BUSY)).await.ok_or_else(stopped)?;
                status = self.current_status(stream).await?;
            }
            if let Some(failure) = status.failure {
                self.sheet
                    .warnings()
                    .warn(format!("going on although the refresh of {:?} has failed: {}", stream.name, failure.error));
            }
        }
        Ok(())
    }

    /// A scheduled refresh names its `run_id`, and the status in which it was found due.
    pub async fn refresh(&self, at: usize, scheduled: Option<(String, TabStatus)>) -> Outcome {
        let job = &self.all.jobs[at];
        let outcome = self.claim_and_refresh(job, scheduled).await;
        if matches!(outcome, Ok(Outcome::Done) | Err(_)) {
            self.sheet.session().await.report(&[&job.stream], outcome.as_ref().err()).await;
        }
        outcome.unwrap_or_else(|error| Outcome::Failed(error.at(format_args!("refreshing {:?}", job.stream.name))))
    }

    async fn claim_and_refresh(&self, job: &Job, scheduled: Option<(String, TabStatus)>) -> Result<Outcome> {
        let (stream, claim) = (&job.stream, self.leases.claim().await);
        if self.cancel.is_cancelled() {
            return Ok(Outcome::Stopped);
        }
        let Some(before) = self.take_lease(stream, &claim, scheduled.as_ref().map(|(_, seen)| seen)).await? else {
            return Ok(Outcome::Elsewhere);
        };
        let started = Timestamp::now();
        let run_id = scheduled.map_or_else(|| claim.owner.clone(), |(run_id, _)| run_id);
        match self.attempt(job, Some(&claim), &before, (started, run_id)).await {
            Ok(Some(receipt)) => {
                let success = Success { started, finished: Timestamp::now(), mode: stream.mode };
                (self.on_success)(&stream.name, &receipt)?;
                let rows = self.count_rows(stream).await?;
                self.release(stream, &claim, |status| {
                    status.note_sync(stream, Some(rows), success.finished);
                    status.success = Some(success.clone());
                    // A failure that people were told of stays until they have been told of the recovery.
                    status.failure =
                        status.failure.take().filter(|it| it.is_notified).map(|it| Failure { times: 0, ..it });
                })
                .await?;
                Ok(Outcome::Done)
            }
            Ok(None) => self.release(stream, &claim, |_| {}).await.map(|()| Outcome::Stopped),
            Err(error) => {
                // The refresh's own error matters more than a failure to record it.
                self.release(stream, &claim, |status| note_failed_refresh(status, stream, &error)).await.ok();
                Err(error)
            }
        }
    }

    async fn count_rows(&self, stream: &Stream) -> Result<u64> {
        let mut session = self.sheet.session().await;
        match session.store().rows_in_use(stream) {
            Some(rows) => Ok(rows),
            // Nothing was written, as when the snapshot had landed before a crash.
            None => Ok(session.store().records(stream, &[]).await?.count()),
        }
    }

    /// Runs the source and returns what a refresh would change, or `None` if a signal came first. The spreadsheet must
    /// be opened for a dry run.
    pub async fn preview(&self, at: usize) -> Result<Option<Receipt>> {
        let job = &self.all.jobs[at];
        let before = self.current_status(&job.stream).await?;
        let outcome = self.attempt(job, None, &before, (Timestamp::now(), "dry run".into())).await;
        outcome.map_err(|error| error.at(format_args!("refreshing {:?}", job.stream.name)))
    }

    /// Returns the status that the refresh starts from, unless another process has got there first.
    async fn take_lease(&self, stream: &Stream, claim: &Claim, seen: Option<&TabStatus>) -> Result<Option<TabStatus>> {
        let last_runs = |status: &TabStatus| {
            let TabStatus { success, failure, .. } = scheduled(status.clone());
            (success, failure.map(|failure| failure.times))
        };
        let mut session = self.sheet.session().await;
        status::update(session.store(), stream, |status| {
            if seen.is_none_or(|seen| last_runs(seen) == last_runs(status)) && self.holder(status).is_none() {
                status.lease.iter().for_each(|dead| self.leases.forget(dead));
                status.lease = Some(Lease { owner: claim.owner.clone(), until: self.leases.end(Timestamp::now()) });
            }
        })
        .await?;
        Ok(Some(status::status_of(session.known(), stream)).filter(|status| claim.holds(status)))
    }

    /// Renews the stream's lease, and with it all of ours, unless a recent commit has. It fails if the lease has lapsed
    /// and been taken.
    async fn renew_lease(&self, stream: &Stream, claim: Option<&Claim>) -> Result<()> {
        let Some(claim) = claim else { return Ok(()) };
        let is_fresh = |status: &TabStatus| {
            status.lease.as_ref().is_some_and(|lease| self.leases.is_fresh(lease, Timestamp::now()))
        };
        let mut session = self.sheet.session().await;
        let known = status::status_of(session.known(), stream);
        if !(claim.holds(&known) && is_fresh(&known)) {
            status::update(session.store(), stream, |status| {
                if claim.holds(status) && !is_fresh(status) {
                    status.lease = Some(Lease { owner: claim.owner.clone(), until: self.leases.end(Timestamp::now()) });
                }
            })
            .await?;
        }
        if claim.holds(&status::status_of(session.known(), stream)) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Unavailable, "it stalled for so long that another process took the tab over"))
    }

    /// Gives up the lease and records the outcome, unless another process has taken the tab over.
    async fn release(&self, stream: &Stream, claim: &Claim, record: impl Fn(&mut TabStatus) + Sync) -> Result<()> {
        status::update(self.sheet.session().await.store(), stream, |status| {
            if claim.holds(status) {
                status.lease = None;
                record(status);
            }
        })
        .await
    }

    /// Fetches and stores the data. It returns `None` if a signal came first. A dry run has no claim.
    async fn attempt(
        &self,
        job: &Job,
        claim: Option<&Claim>,
        before: &TabStatus,
        (started, run_id): (Timestamp, String),
    ) -> Result<Option<Receipt>> {
        let stream = &job.stream;
        let rekeys = self.check_change(stream, before).await?;
        // Nothing may be committed for a long while, so the leases are taken in advance.
        let begin_storing = async |busy_for: Duration| {
            let turn = (self.storing.lock().await, self.leases.busy_for(busy_for, Timestamp::now()));
            self.renew_lease(stream, claim).await?;
            if rekeys {
                self.sheet.session().await.flusher.rekey(stream).await?;
            }
            Ok::<_, Error>((turn.1, turn.0))
        };
        match &job.source {
            JobSource::Stripe(stripe) => {
                let _turn = begin_storing(stripe.timeout).await?;
                self.catch_up(stream, stripe).await
            }
            JobSource::Whole(whole) => {
                let mut fetching = std::pin::pin!(fetch::fetch(whole));
                let fetch::Fetched { data, stderr } = loop {
                    tokio::select! {
                        data = &mut fetching => break data?,
                        () = self.cancel.cancelled() => return Ok(None),
                        () = sleep((lease::TTL / 3).unsigned_abs()) => self.renew_lease(stream, claim).await?,
                    }
                };
                let _turn =
                    begin_storing(Duration::from_secs(data.metadata().map_or(0, |file| file.len() / BYTES_A_SECOND)))
                        .await?;
                let explain = |error: Error| match error.kind {
                    ErrorKind::Input | ErrorKind::Record if !stderr.is_empty() => {
                        error.quoting(&format!("its source said: {stderr}"))
                    }
                    _ => error,
                };
                self.load(job, data, started, run_id).await.map(Some).map_err(explain)
            }
        }
    }

    /// Refuses a change that alters what the rows in a filled tab mean. Returns whether the tab needs its new key.
    async fn check_change(&self, stream: &Stream, before: &TabStatus) -> Result<bool> {
        let mut session = self.sheet.session().await;
        let (old_key, old_mode) =
            (KeyChange::find(session.known(), stream).map(|change| change.old), former_mode(stream, before));
        let needs_consent = (old_key.is_some() || old_mode.is_some())
            && !self.allow_mode_change
            && session.known().own_tab(stream).is_some();
        let rows = if needs_consent { session.store().records(stream, &[]).await?.count() } else { 0 };
        if rows == 0 && old_key.is_some() && self.sheet.is_dry_run() {
            return Err(Error::new(
                ErrorKind::Config,
                "a dry run cannot list changes under a key that the tab does not have yet",
            )
            .advise("To preview the data, point `tab` at a new tab."));
        }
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
        stream: &Stream,
        &StripeSource { resource, timeout }: &StripeSource,
    ) -> Result<Option<Receipt>> {
        let streams = vec![self.config.with_credentials(resource, stream.clone())?];
        let pull = Pull::new(streams, self.config.stripe_scope()?, None, derived::enricher);
        let cancel = self.cancel.child_token();
        let time_out = async {
            sleep(timeout).await;
            cancel.cancel();
            std::future::pending().await
        };
        let receipt = tokio::select! {
            receipt = self.sheet.run_with(pull, cancel.clone(), RunOptions { is_scheduled: true, ..RunOptions::default() }) => receipt?,
            never = time_out => never,
        };
        match receipt.was_cancelled() {
            false => Ok(Some(receipt)),
            true if self.cancel.is_cancelled() => Ok(None),
            true => Err(Error::new(ErrorKind::Unavailable, format!("reading Stripe timed out after {timeout:?}"))
                .advise(
                    "What was read is stored. A backfill carries on next time; a resync needs a longer `timeout`.",
                )),
        }
    }

    /// Data that has been fetched is stored whole, even after a signal.
    async fn load(&self, job: &Job, data: File, started: Timestamp, run_id: String) -> Result<Receipt> {
        let is_snapshot = job.stream.mode == Mode::AppendOnly;
        let refreshed_at = Timestamp::from_second(started.as_second()).ok().filter(|_| is_snapshot);
        let stream = Stream { refreshed_at, ..job.stream.clone() };
        let (format, csv, resolver) = (job.format, job.csv.clone(), StreamResolver::single(stream.clone()));
        let source = blocking(vec![stream], move |sink| {
            let mut records = RecordSink::new(sink, resolver);
            format::read(format, BufReader::with_capacity(1 << 16, data), &csv, &mut records)?;
            if is_snapshot {
                sink.send(Event::Cursor { stream: &records.stream(None)?, cursor: json!({"snapshot": run_id}) })?;
            }
            records.complete()
        });
        self.sheet
            .run_with(source, CancellationToken::new(), RunOptions { is_scheduled: true, ..RunOptions::default() })
            .await
    }

    /// Holds the tabs to their `where` and `exclude` between refreshes. It makes no call unless a review is due.
    pub async fn review_rows(&self) {
        let Session { flusher, reviews, .. } = &mut *self.sheet.session().await;
        let running = self.standing(flusher.store.known()).running;
        for (at, Job { stream, .. }) in self.all.jobs.iter().enumerate() {
            if !running.contains(&at) && !is_redefined(flusher.store.known(), stream) {
                reviews.between_refreshes(flusher, stream).await;
            }
        }
    }
}

/// The error for a refresh that a signal has cut short.
pub fn stopped() -> Error {
    Error::stopped("the refresh had ended")
}
