//! The task that flushes what a source sends. It releases a checkpoint only after the flush that covers it.

use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::buffer::{FlushPolicy, Pending};
use super::holdback::Holdback;
use super::inbox::{End, Inbox, Observer};
use super::spreadsheet::{Session, Spreadsheet};
use crate::baseline::Existing;
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{self, Flushed, Flusher, KeyChange, Stored};
use crate::load::{self, Load, generation};
use crate::model::batch::Batch;
use crate::model::stream::{REFRESHED_AT, Stream};
use crate::plan::Tally;
use crate::status;

/// How long the input must be quiet, past its flush interval, before the cache is saved.
const IDLE: Duration = Duration::from_secs(2);
/// A run that fails at the same record each time must not look healthy until then. One that lasts this long is taken
/// for a stream with no end, and is reported as well after each flush.
const SETTLED: Duration = Duration::from_secs(300);

/// Work on the batches of each flush that needs the spreadsheet, such as looking up names.
pub trait BatchEditor: Send {
    /// Returns what the editor has stored itself.
    fn edit<'a>(
        &'a mut self,
        flusher: &'a mut Flusher,
        batches: &'a mut [Batch],
    ) -> Pin<Box<dyn Future<Output = Result<Flushed>> + Send + 'a>>;
}

/// How a command wants its run to differ from a program's.
#[derive(Default)]
pub struct RunOptions {
    pub observer: Option<Observer>,
    /// The run is one step of a scheduled refresh, whose outcome the schedule reports.
    pub is_scheduled: bool,
    /// Flush at each checkpoint, so that the run is the same every time.
    pub flushes_at_checkpoints: bool,
    /// The source asks nothing about the tabs, so the run may [start from the cache](crate::store::Store::recall).
    pub starts_from_cache: bool,
    /// The run passes this turn after each write but its last.
    pub turn: Option<super::turn::Turn>,
}

/// One run, as both its source and its flushing task see it.
pub struct Run {
    pub sheet: Spreadsheet,
    pub inbox: Arc<Inbox>,
    pub options: Arc<Mutex<RunOptions>>,
    pub editor: tokio::sync::Mutex<Option<Box<dyn BatchEditor>>>,
    existing: tokio::sync::Mutex<Existing>,
}

type SessionGuard<'a> = tokio::sync::MutexGuard<'a, Session>;

/// Lets a waiting source go when the flushing task ends, even if it ends by a panic.
struct ReleaseSource<'a>(&'a Inbox);

impl Drop for ReleaseSource<'_> {
    fn drop(&mut self) {
        self.0
            .shared()
            .outcome
            .get_or_insert_with(|| Err(Error::new(ErrorKind::Io, "the flushing task was cut short")));
        self.0.end(End::Cancelled);
    }
}

/// What the flushing task is to do next.
struct Turn {
    pending: Pending,
    end: Option<End>,
    /// The number of the source's request for a flush, if it waits for this one.
    answers: Option<u64>,
}

impl Run {
    pub fn new(sheet: &Spreadsheet, streams: Vec<Arc<Stream>>, options: Arc<Mutex<RunOptions>>) -> Self {
        let at_checkpoints = options.lock().is_ok_and(|options| options.flushes_at_checkpoints);
        let inbox = Inbox::new(
            streams,
            FlushPolicy { at_checkpoints, ..sheet.policy() },
            sheet.rejects(),
            sheet.warnings().clone(),
        );
        Self {
            sheet: sheet.clone(),
            inbox: Arc::new(inbox),
            options,
            editor: Default::default(),
            existing: Default::default(),
        }
    }

    /// How `drive` has ended.
    pub fn outcome(&self) -> Result<()> {
        self.inbox.shared().outcome.clone().unwrap_or(Ok(()))
    }

    /// Flushes until the input ends, and leaves the outcome in the inbox. Bad input is an error only once what came
    /// before it is stored.
    pub async fn drive(&self) {
        let _release = ReleaseSource(&self.inbox);
        let outcome = self.flush_until_end().await;
        let mut session = self.sheet.session().await;
        match &outcome {
            // The API is out of reach, and the next run can use only the cache.
            Err(error)
                if matches!(error.kind, ErrorKind::Access | ErrorKind::Unavailable)
                    && !session.store().has_unwanted_stages() =>
            {
                session.flusher.save_cache()
            }
            _ => session.flusher.tidy().await,
        }
        self.inbox.rejects().report();
        self.inbox.shared().outcome = Some(outcome);
    }

    async fn flush_until_end(&self) -> Result<()> {
        let streams = self.inbox.shared().working_streams();
        self.open(&streams).await?;
        self.inbox.shared().is_open = true;
        self.inbox.wake_source();
        let (started, mut held) = (Instant::now(), Holdback::default());
        let among_others = self.options().turn.clone();
        loop {
            let mut turn = self.next_turn().await;
            if let Some(own) = &among_others {
                own.resume_after_others().await;
            }
            let mut session = self.sheet.session().await;
            let max_cells = self.sheet.policy().max_cells;
            let lacks_room = |batch| load::room::may_need_deletes(session.known(), batch, max_cells);
            let goes_on = turn.end.is_none() && turn.answers.is_none();
            if self.sheet.is_dry_run() || held.is_holding() || (goes_on && turn.pending.batches.iter().any(lacks_room))
            {
                held.hold(&mut session.flusher, &mut turn.pending).await?;
                if goes_on && (self.sheet.is_dry_run() || held.may_fit(max_cells)) {
                    continue;
                }
                held.release(&mut turn.pending);
            }
            let is_settling = turn.answers.is_some() || turn.end == Some(End::Complete);
            let session = &mut *self
                .store(session, turn.pending, is_settling, turn.end.is_none(), std::mem::take(&mut held))
                .await?;
            match turn.end {
                Some(End::Failed(error)) => return Err(error),
                Some(End::Complete | End::Cancelled) => return Ok(()),
                None if started.elapsed() >= SETTLED && !self.is_scheduled() => self.report_health(session).await,
                None => {
                    let streams = self.inbox.shared().working_streams();
                    status::show_alive(session.store(), &streams.iter().map(Arc::as_ref).collect::<Vec<_>>()).await;
                }
            }
            if let Some(request) = turn.answers {
                session.flusher.tidy().await;
                self.inbox.shared().flushes_answered = request;
                self.inbox.wake_source();
            }
            among_others.iter().for_each(|own| own.pass());
        }
    }

    /// Reads the spreadsheet, and fails early if a stream does not fit its tab.
    pub async fn open(&self, streams: &[Arc<Stream>]) -> Result<()> {
        let mut session = self.sheet.session().await;
        let is_recalled = self.options().starts_from_cache && session.flusher.recall(streams);
        let opened = if is_recalled { Ok(()) } else { session.flusher.open(streams).await };
        self.inbox.tabs.get_or_init(|| session.known().clone());
        opened
    }

    /// Stores one turn's batches. `is_settling` says that the source has no more for now, and `goes_on` that the input
    /// has not ended.
    async fn store<'s>(
        &'s self,
        mut session: SessionGuard<'s>,
        pending: Pending,
        is_settling: bool,
        goes_on: bool,
        held: Holdback,
    ) -> Result<SessionGuard<'s>> {
        let Session { flusher, reviews, .. } = &mut *session;
        let Pending { mut batches, loads, retirements, checkpoints } = pending;
        let (streams, was_recalled) = (self.check_streams(flusher, &batches, &loads)?, flusher.store.is_recalled());

        // 1. A full load that has ended gets the deletes of the rows that it lacks.
        let keyless =
            loads.iter().map(|load| load.stream.clone()).filter(|stream| stream.has_dropped_key).collect::<Vec<_>>();
        load::complete(flusher, &mut batches, loads).await?;
        let mut keyed = Vec::new();
        for stream in keyless {
            let change = KeyChange::find(flusher.store.known(), &stream);
            keyed.extend(change.map(|change| Stream { key: change.old, ..Stream::clone(&stream) }));
            flusher.rekey(&stream).await?;
        }
        // 2. The rows that are stored already are held to `where` and `exclude`, if that is due.
        let mut flushed =
            if goes_on || is_settling { reviews.before_flush(flusher, &streams).await? } else { Flushed::new() };

        // 3. The batches are stored.
        if let Some(editor) = self.editor.lock().await.as_mut() {
            flushed.extend(editor.edit(flusher, &mut batches).await?);
        }
        for batch in &mut batches {
            // A refresh's input has an end, so more of it follows even a flush that the clock made due.
            batch.is_cut_off |= goes_on && !is_settling && self.is_scheduled();
            let mut existing = self.existing.lock().await;
            let unchanged = existing.skip(&mut flusher.store, batch, &[REFRESHED_AT, generation::COLUMN]).await?;
            let tally = Tally { unchanged, ..Tally::default() };
            flushed.extend((unchanged > 0).then(|| Stored {
                stream: batch.stream.name.clone(),
                tally,
                differences: Vec::new(),
            }));
        }
        let turn = self.options().turn.clone();
        let mut flushing = flusher.begin_flush(batches).await;
        loop {
            match session.flusher.advance(&mut flushing, turn.is_some()).await {
                Ok(true) => break,
                Ok(false) => drop(session),
                Err(error) => {
                    // A tab that has refused a load without a key keeps the one that it had.
                    for stream in keyed.iter().filter(|_| error.kind() == ErrorKind::Sheet) {
                        session.flusher.rekey(stream).await?;
                    }
                    return Err(error);
                }
            }
            if let Some(turn) = &turn {
                turn.pass();
                turn.resume_after_others().await;
            }
            session = self.sheet.session().await;
        }
        let Session { flusher, reviews, .. } = &mut *session;
        flushed.extend(flushing.into_flushed());
        held.count_unchanged(&mut flushed);
        flushed.iter().for_each(|stored| _ = self.inbox.shared().buffer.loads.count(&stored.stream, stored.tally));
        // 4. The rows of old generations go.
        for mut retirement in retirements {
            retirement.spare_later_loads(&streams);
            let name = &retirement.stream.name;
            let so_far = self.inbox.shared().buffer.loads.count(name, Tally::default());
            let swept = load::retire(flusher, &retirement, so_far).await?;
            self.inbox.shared().buffer.loads.count(name, flush::total(&swept));
            flushed.extend(swept);
        }
        // The cache may not have known of a stream that is stopped, or does not fit its tab.
        if was_recalled {
            flusher.open(&streams).await?;
            self.check_streams(flusher, &[], &[])?;
        }
        // 5. All is durable, so the checkpoints are released. Only then can a replay be ruled out.
        self.inbox.rejects().make_durable()?;
        self.observe(&flushed, &checkpoints)?;
        if is_settling {
            let run = self.inbox.shared().buffer.run;
            flusher.confirm_run(run).await?;
        }

        let reviewed = if is_settling { reviews.at_end(flusher, &streams, &flushed).await } else { Ok(Flushed::new()) };
        self.inbox.shared().receipt.count(flushed);
        self.record(reviewed?).map(|()| session)
    }

    /// Returns the run's streams, with those of the batches. No checkpoint may be released while one of them is stopped.
    fn check_streams(&self, flusher: &Flusher, batches: &[Batch], ended: &[Load]) -> Result<Vec<Arc<Stream>>> {
        let mut shared = self.inbox.shared();
        shared.streams.extend(batches.iter().map(|batch| (batch.stream.name.clone(), batch.stream.clone())));
        let streams = shared.working_streams();
        for stream in &streams {
            let ended = ended.iter().find(|load| load.stream.name == stream.name).map(|load| load.intent);
            flusher.check_stop(stream, ended.unwrap_or_else(|| shared.buffer.loads.of(stream).intent))?;
        }
        Ok(streams)
    }

    /// Counts what was stored apart from the source's own batches.
    pub fn record(&self, flushed: Flushed) -> Result<()> {
        if !flushed.is_empty() {
            self.observe(&flushed, &[])?;
        }
        self.inbox.shared().receipt.count(flushed);
        Ok(())
    }

    fn observe(&self, flushed: &Flushed, checkpoints: &[String]) -> Result<()> {
        self.options().observer.as_mut().map_or(Ok(()), |observer| observer(flushed, checkpoints))
    }

    /// Tells people that the streams have caught up, but for those that the source has given up on.
    pub async fn report_health(&self, session: &mut Session) {
        let (working, failures) = {
            let shared = self.inbox.shared();
            let failures = shared.failures.iter().map(|(name, error)| (shared.streams[name].clone(), error.clone()));
            (shared.working_streams(), failures.collect::<Vec<_>>())
        };
        // Streams are reported together, so that a webhook that is down holds the run up only once.
        for alike in failures.chunk_by(|a, b| a.1 == b.1) {
            session.report(&alike.iter().map(|(stream, _)| &**stream).collect::<Vec<_>>(), Some(&alike[0].1)).await;
        }
        if !working.is_empty() || failures.is_empty() {
            session.report(&working.iter().map(Arc::as_ref).collect::<Vec<_>>(), None).await;
        }
        if failures.is_empty() {
            session.heartbeat().await;
        }
    }

    pub fn is_scheduled(&self) -> bool {
        self.options().is_scheduled
    }

    fn options(&self) -> MutexGuard<'_, RunOptions> {
        self.options.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until a flush is due or asked for, or the input ends. A quiet input gets a flush when a review is due.
    async fn next_turn(&self) -> Turn {
        let (inbox, quiet) = (&self.inbox, self.sheet.policy().interval + IDLE);
        inbox.shared().buffer.end_flush();
        inbox.wake_source();
        let (turn_at, review_at, mut tidy_at) = {
            let Session { flusher, reviews, .. } = &*self.sheet.session().await;
            let store = &flusher.store;
            let review_in = reviews.next_due_in(store, &inbox.shared().working_streams());
            (
                store.next_turn(),
                review_in.map(|wait| Instant::now() + wait.max(quiet)),
                (!flusher.is_tidy()).then(|| Instant::now() + quiet),
            )
        };
        loop {
            let due_at = match self.take_turn(turn_at, review_at) {
                Ok(turn) => return turn,
                Err(due_at) => due_at,
            };
            let Some(wake_at) = due_at.or(tidy_at).or(review_at) else {
                inbox.wake_flusher.notified().await;
                continue;
            };
            if timeout_at(wake_at, inbox.wake_flusher.notified()).await.is_err() && due_at.is_none() {
                self.sheet.session().await.flusher.tidy().await;
                tidy_at = None;
            }
        }
    }

    /// Takes what is to be flushed now, or else says when a flush is due. None is due before `turn_at`, and the batch
    /// keeps filling while other writers, or the budget, make it wait.
    fn take_turn(&self, turn_at: Instant, review_at: Option<Instant>) -> Result<Turn, Option<Instant>> {
        let shared = &mut *self.inbox.shared();
        let due_at = shared.buffer.due_at().map(|due_at| due_at.max(turn_at));
        let answers =
            Some(shared.flushes_asked).filter(|&asked| asked > shared.flushes_answered && shared.end.is_none());
        let pending = match &shared.end {
            Some(end) => {
                if matches!(end, End::Failed(_)) {
                    shared.buffer.drop_unconfirmed_appends();
                    shared.buffer.withdraw_retractions(self.sheet.warnings());
                }
                shared.buffer.take_last(*end == End::Complete)
            }
            None if answers.is_some() => shared.buffer.take_all(),
            None if due_at.or(review_at).is_some_and(|at| at <= Instant::now()) => shared.buffer.take(Instant::now()),
            None => return Err(due_at),
        };
        self.inbox.wake_source();
        Ok(Turn { pending, end: shared.end.clone(), answers })
    }
}
