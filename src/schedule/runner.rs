//! One refresh, from claiming its tab to recording how it went. Sources run side by side, and take turns to commit.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::delivery;
use super::fetch::{self, Outset};
use super::lease::{self, Claim, Leases};
use super::scheduler::ScheduleView;
use super::targets::JobTarget;
use crate::config::{Config, Fetch, Job, JobSource, Jobs, StripeSource, advice};
use crate::error::{Error, ErrorKind, Result};
use crate::finance::derived;
use crate::flush::{Flushed, KeyChange};
use crate::google::state::SpreadsheetState;
use crate::model::batch::Intent;
use crate::model::stream::{Mode, Stream};
use crate::pipeline::{Receipt, RunOptions, Session, Spreadsheet, Turn};
use crate::sources::stripe::pull::Pull;
use crate::status::{self, Failure, Lease, Success, TabStatus};
use crate::text::count;
use crate::write_back::{self, Consent, WriteBack};

/// A cautious guess at how fast an atomic batch is stored. Leases cover that time, since none is renewed meanwhile.
const BYTES_A_SECOND: u64 = 100_000;
/// An atomic batch is held whole in memory, so those from more input than this are stored one at a time.
const BULKY_BYTES: u64 = 1_000_000;
/// How often the spreadsheet is read while another process's refresh is awaited.
pub const WHILE_BUSY: Duration = Duration::from_secs(2);

pub struct Runner {
    pub config: Config,
    pub all: Jobs,
    pub sheet: Spreadsheet,
    /// A refresh holds this while it stores a bulky atomic batch.
    pub storing: Mutex<()>,
    pub leases: Leases,
    pub allow_mode_change: bool,
    pub consent: Consent,
    /// Every refresh is a full pass, whatever its cursor says.
    pub is_full: bool,
    pub cancel: CancellationToken,
    /// This function is given the name and the receipt of each stream that has been refreshed.
    pub on_success: fn(&str, &Receipt) -> Result<()>,
    pub on_flush: fn(&Flushed),
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    /// The tab is current, but some of its edits are held or pending.
    Unsent(Error),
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
pub fn is_redefined(known: &SpreadsheetState, Job { stream, awaits_key, .. }: &Job) -> bool {
    (!awaits_key && KeyChange::find(known, stream).is_some())
        || former_mode(stream, &status::status_of(known, stream)).is_some()
}

/// One refresh under way.
struct Refresh<'a> {
    job: &'a Job,
    /// A dry run has no claim.
    claim: Option<&'a Claim>,
    turn: &'a Turn,
    before: &'a TabStatus,
    started: Timestamp,
    run_id: String,
}

impl Refresh<'_> {
    fn options(&self, on_flush: fn(&Flushed)) -> RunOptions {
        let observe = move |flushed: &Flushed, _: &[String]| {
            on_flush(flushed);
            Ok(())
        };
        let turn = Some(self.turn.clone());
        RunOptions { is_scheduled: true, turn, observer: Some(Box::new(observe)), ..RunOptions::default() }
    }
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
    pub async fn refresh(&self, at: usize, scheduled: Option<(String, TabStatus)>, turn: Turn) -> Outcome {
        let job = &self.all.jobs[at];
        let outcome = self.claim_and_refresh(job, scheduled, &turn).await;
        if matches!(outcome, Ok(Outcome::Done | Outcome::Unsent(_)) | Err(_)) {
            self.sheet.session().await.report(&[&job.stream], outcome.as_ref().err()).await;
        }
        outcome.unwrap_or_else(|error| Outcome::Failed(error.at(format_args!("refreshing {:?}", job.stream.name))))
    }

    async fn claim_and_refresh(
        &self,
        job: &Job,
        scheduled: Option<(String, TabStatus)>,
        turn: &Turn,
    ) -> Result<Outcome> {
        let (stream, claim) = (&job.stream, turn.during(self.leases.claim()).await);
        if self.cancel.is_cancelled() {
            return Ok(Outcome::Stopped);
        }
        let Some(before) = self.take_lease(stream, &claim, scheduled.as_ref().map(|(_, seen)| seen)).await? else {
            return Ok(Outcome::Elsewhere);
        };
        let started = Timestamp::now();
        let run_id = scheduled.map_or_else(|| claim.owner.clone(), |(run_id, _)| run_id);
        match self.attempt(&Refresh { job, claim: Some(&claim), turn, before: &before, started, run_id }).await {
            Ok(Some(mut receipt)) => {
                let sent = write_back::conclude(&self.sheet, stream, &mut receipt).await;
                let success = Success { started, finished: Timestamp::now(), mode: stream.mode };
                (self.on_success)(&stream.name, &receipt)?;
                let rows = self.count_rows(job).await?;
                self.release(stream, &claim, |status| {
                    status.note_sync(stream, Some(rows), success.finished);
                    status.success = Some(success.clone());
                    // A failure that people were told of stays until they have been told of the recovery.
                    status.failure = status
                        .failure
                        .take()
                        .filter(|it| it.is_notified || sent.is_err())
                        .map(|it| Failure { times: 0, ..it });
                })
                .await?;
                Ok(sent.map_or_else(Outcome::Unsent, |()| Outcome::Done))
            }
            Ok(None) => self.release(stream, &claim, |_| {}).await.map(|()| Outcome::Stopped),
            Err(error) => {
                // The refresh's own error matters more than a failure to record it.
                self.release(stream, &claim, |status| note_failed_refresh(status, stream, &error)).await.ok();
                Err(error)
            }
        }
    }

    /// The job's stream without asking its source. A key that is left to the source is taken from the tab.
    pub fn stored_stream(&self, known: &SpreadsheetState, job: &Job) -> Stream {
        let keyed = known.own_tab(&job.stream).and_then(|(_, tab)| self.config.keyed_stream(job, &tab.key).ok());
        keyed.unwrap_or_else(|| job.stream.clone())
    }

    async fn count_rows(&self, job: &Job) -> Result<u64> {
        let mut session = self.sheet.session().await;
        let stream = &self.stored_stream(session.known(), job);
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
        let (turn, started) = (&self.sheet.turn().await, Timestamp::now());
        let outcome =
            self.attempt(&Refresh { job, claim: None, turn, before: &before, started, run_id: "dry run".into() }).await;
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

    /// Fetches and stores the data, and keeps the lease meanwhile. It returns `None` if a signal came first.
    async fn attempt(&self, refresh: &Refresh<'_>) -> Result<Option<Receipt>> {
        let (Refresh { job, claim, .. }, done) = (refresh, CancellationToken::new());
        let working = async {
            let _done = done.drop_guard_ref();
            Ok(self.send_and_read(refresh).await)
        };
        // A renewal that has begun is awaited, so that its commit has a known outcome.
        let renewing = async {
            while done.run_until_cancelled(sleep((lease::TTL / 3).unsigned_abs())).await.is_some() {
                self.renew_lease(&job.stream, *claim).await?;
            }
            Ok::<_, Error>(())
        };
        // The advice is stored in the spreadsheet too, so it is reworded here.
        tokio::try_join!(working, renewing)?.0.map_err(|error| advice::advised(error, &["allow-mass-delete"]))
    }

    /// Sends people's edits, and then reads the source.
    async fn send_and_read(&self, refresh: &Refresh<'_>) -> Result<Option<Receipt>> {
        let &Refresh { job, turn, .. } = refresh;
        if let (JobSource::Stripe(_), None) = (&job.source, &job.write_back) {
            // The pull sends them itself, once it knows that the tab is of its key's account.
            return self.read(refresh).await;
        }
        let stream = self.stored_stream(self.sheet.session().await.known(), job);
        let mut write_back = WriteBack::new(&self.sheet, stream.clone(), self.consent);
        let target = &mut JobTarget { job, turn, cancel: &self.cancel };
        write_back.before_read(target).await?;
        let Some(mut receipt) = self.read(refresh).await? else { return Ok(None) };
        if write_back.after_read(target).await? && job.cursor.is_some() {
            self.forget_cursor(&stream).await?;
            let Some(full_pass) = self.read(refresh).await? else { return Ok(None) };
            receipt.add(full_pass);
        }
        receipt.count(write_back.flushed);
        Ok(Some(receipt))
    }

    async fn read(&self, refresh: &Refresh<'_>) -> Result<Option<Receipt>> {
        match &refresh.job.source {
            JobSource::Stripe(stripe) => self.catch_up(refresh, stripe).await,
            JobSource::Whole(source) => match self.load(refresh, source).await {
                Err(error) if error.kind == ErrorKind::CursorLost => {
                    self.sheet.warnings().warn(format!("{}, so the source is read again", error.message));
                    self.load(refresh, source).await
                }
                outcome => outcome,
            },
        }
    }

    /// Data that has been fetched is stored whole, even after a signal.
    async fn load(&self, refresh: &Refresh<'_>, source: &Fetch) -> Result<Option<Receipt>> {
        let &Refresh { job, turn, started, .. } = refresh;
        // A refusal that needs nothing from the source comes before the source is run.
        if !job.awaits_key {
            self.check_change(&job.stream, refresh.before).await?;
        }
        let outset = Outset::new(self.sheet.session().await.known(), job, self.is_full, started);
        let fetching = self.cancel.run_until_cancelled(fetch::fetch(job, source, &outset));
        let Some(fetched) = turn.during(fetching).await.transpose()? else { return Ok(None) };
        let keyed = self.config.keyed_stream(job, fetched.shape.as_ref().map_or(&[], |shape| &shape.primary_key))?;
        let stream = delivery::stream_for(keyed.clone(), &fetched, started);

        let bytes = fetched.data.metadata().map_or(0, |file| file.len());
        let _alone = match Intent::of(&stream).is_atomic() && bytes > BULKY_BYTES {
            true => {
                let alone = turn.during(self.storing.lock()).await;
                Some((self.leases.busy_for(Duration::from_secs(bytes / BYTES_A_SECOND), Timestamp::now()), alone))
            }
            false => None,
        };
        self.prepare_tab(refresh, &keyed).await?;
        if fetched.pass.as_ref().is_some_and(|pass| !pass.is_increment()) {
            self.forget_cursor(&keyed).await?;
        }
        let stderr = fetched.stderr.clone();
        if bytes == 0 && !stderr.is_empty() {
            self.sheet
                .warnings()
                .warn(format!("stream {:?}: its source printed nothing, and said: {stderr}", keyed.name));
        }
        let source = delivery::source(job, stream, fetched, outset, &refresh.run_id);
        let stored = self.sheet.run_with(source, CancellationToken::new(), refresh.options(self.on_flush)).await;
        stored.map(Some).map_err(|error| match error.kind {
            ErrorKind::Input | ErrorKind::Record if !stderr.is_empty() => {
                error.quoting(&format!("its source said: {stderr}"))
            }
            _ => error,
        })
    }

    /// A full pass that fails may leave any rows, so no increment may follow until one has succeeded.
    async fn forget_cursor(&self, stream: &Stream) -> Result<()> {
        self.sheet.session().await.flusher.forget_cursor(stream).await
    }

    /// Makes sure that the tab is still ours to refresh, and gives it the stream's key if that has changed.
    async fn prepare_tab(&self, refresh: &Refresh<'_>, stream: &Stream) -> Result<()> {
        self.renew_lease(stream, refresh.claim).await?;
        if self.check_change(stream, refresh.before).await? {
            self.sheet.session().await.flusher.rekey(stream).await?;
        }
        Ok(())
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
        refresh: &Refresh<'_>,
        &StripeSource { resource, timeout }: &StripeSource,
    ) -> Result<Option<Receipt>> {
        let stream = &refresh.job.stream;
        self.prepare_tab(refresh, stream).await?;
        // Stripe may take long to send anything.
        refresh.turn.pass();
        let streams = vec![self.config.with_credentials(resource, stream.clone())?];
        let pull = Pull::new(streams, self.config.stripe_scope()?, None, derived::enricher)
            .writing_back(refresh.job.write_back.is_none().then_some(self.consent));
        let cancel = self.cancel.child_token();
        let time_out = async {
            sleep(timeout).await;
            cancel.cancel();
            std::future::pending().await
        };
        let receipt = tokio::select! {
            receipt = self.sheet.run_with(pull, cancel.clone(), refresh.options(self.on_flush)) => receipt?,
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

    /// Holds the tabs to their `where` and `exclude` between refreshes. It makes no call unless a review is due.
    pub async fn review_rows(&self) {
        let Session { flusher, reviews, .. } = &mut *self.sheet.session().await;
        let running = self.standing(flusher.store.known()).running;
        for (at, job) in self.all.jobs.iter().enumerate() {
            if !running.contains(&at) && !is_redefined(flusher.store.known(), job) {
                let stream = self.stored_stream(flusher.store.known(), job);
                reviews.between_refreshes(flusher, &stream).await;
            }
        }
    }
}

/// The error for a refresh that a signal has cut short.
pub fn stopped() -> Error {
    Error::stopped("the refresh had ended")
}
