//! The driver: read on one thread, flush on another, and release a checkpoint only after the flush that covers it.

pub mod buffer;

pub mod handle;
pub mod hooks;
pub mod preview;
pub mod rejects;
pub mod watch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::{Instant, timeout_at};

pub use self::buffer::FlushPolicy;
use self::buffer::Pending;
pub use self::handle::{BufferHandle, End};
pub use self::hooks::Hooks;
use self::preview::Preview;
use self::rejects::Rejects;
use self::watch::Watch;
use crate::error::{Error, ErrorKind, Result};
use crate::load::{ending, retire};
use crate::model::event::Sink;
use crate::model::stream::Stream;
use crate::plan::Tally;
use crate::selection::review;
pub use crate::sources::format::read;
use crate::store::{Flushed, Store};

/// How long the input must be quiet, past its flush interval, before the row maps are saved.
const IDLE: Duration = Duration::from_secs(2);

/// Reads input to its end. It may block, since it has a thread of its own.
pub type ReadInput = Box<dyn FnOnce(&dyn Sink) -> Result<()> + Send>;

pub struct Run {
    /// The streams known before any input is read.
    pub streams: Vec<Arc<Stream>>,
    pub source: ReadInput,
    pub policy: FlushPolicy,
    pub rejects: Rejects,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub end: End,
    /// Each stream's counts are summed over all flushes.
    pub tallies: IndexMap<String, Tally>,
    pub rejected: u64,
}

/// `stored` is told of each flush, with the checkpoints that it releases. `stop` ends the input early.
/// Bad input is an error only once what came before it is stored.
pub async fn run(
    store: &mut Store,
    run: Run,
    stop: impl Future<Output = ()> + Send + 'static,
    stored: impl FnMut(&Flushed, &[String]) -> Result<()>,
) -> Result<Summary> {
    run_with_verdict(store, run, stop, stored, || Ok(())).await
}

/// As [`run`], for a source whose complete input can still be a failure. `verdict` says so before anyone is told that
/// all is well.
pub async fn run_with_verdict(
    store: &mut Store,
    run: Run,
    stop: impl Future<Output = ()> + Send + 'static,
    stored: impl FnMut(&Flushed, &[String]) -> Result<()>,
    verdict: impl FnOnce() -> Result<()>,
) -> Result<Summary> {
    let mut watch = Watch::new(&run.streams);
    let outcome = match run_with(store, run, stop, stored, &mut watch).await {
        Ok(summary) if summary.end == End::Complete => verdict().map(|()| summary),
        outcome => outcome,
    };
    watch.finish(store, outcome.as_ref().map(|summary| &summary.end)).await;
    outcome
}

/// As [`run`], with `hooks` between the flushes. The caller reports the streams' health, since this may be one step of many.
pub async fn run_with(
    store: &mut Store,
    run: Run,
    stop: impl Future<Output = ()> + Send + 'static,
    stored: impl FnMut(&Flushed, &[String]) -> Result<()>,
    hooks: &mut impl Hooks,
) -> Result<Summary> {
    let handle = Arc::new(BufferHandle::new(run.policy, run.rejects));
    let reading = handle.clone();
    let stopping = handle.clone();
    std::thread::spawn(move || {
        let crashed = |_| Err(Error::new(ErrorKind::Input, "the input's reader crashed, which is a bug in sheetsync"));
        let read = catch_unwind(AssertUnwindSafe(|| (run.source)(&*reading))).unwrap_or_else(crashed);
        reading.end(read.map_or_else(End::Failed, |()| End::Complete));
    });
    let watcher = tokio::spawn(async move {
        stop.await;
        stopping.end(End::Interrupted);
    });
    let summary = drain(store, &handle, &run.streams, run.policy, hooks, stored).await;
    watcher.abort();
    summary
}

/// Flushes what arrives in `handle` until its input ends. `known` are the streams known before any input is read.
pub async fn drain(
    store: &mut Store,
    handle: &BufferHandle,
    known: &[Arc<Stream>],
    policy: FlushPolicy,
    hooks: &mut impl Hooks,
    mut stored: impl FnMut(&Flushed, &[String]) -> Result<()>,
) -> Result<Summary> {
    let mut tallies = IndexMap::<String, Tally>::new();
    let mut streams: IndexMap<_, _> = known.iter().map(|stream| (stream.name.clone(), stream.clone())).collect();
    let outcome = async {
        let opened = store.open(known).await;
        handle.tabs.get_or_init(|| store.spreadsheet().clone());
        opened?;
        let mut preview = Preview::default();
        loop {
            let review_in = review::due_in(store, &streams).filter(|_| !policy.at_end_only);
            let (Pending { mut batches, retirements, checkpoints }, end) =
                next_flush(handle, store, policy, review_in).await;
            if policy.at_end_only {
                preview.hold(store, batches).await?;
                if end.is_none() {
                    continue;
                }
                batches = preview.take_batches();
            }
            if end == Some(End::Complete) {
                let mirror = std::mem::take(&mut handle.state().mirror);
                ending::complete(store, &mut batches, mirror, &tallies).await?;
            }
            for batch in &batches {
                streams.insert(batch.stream.name.clone(), batch.stream.clone());
            }
            let mut report = review::before_flush(store, &streams, end.as_ref()).await?;
            report.extend(hooks.before_flush(store, &mut batches).await?);
            report.extend(store.flush(batches).await?);
            preview.count_unchanged(&mut report);
            report.iter().for_each(|it| *tallies.entry(it.stream.clone()).or_default() += it.tally);
            for retirement in retirements {
                let tally = tallies.entry(retirement.stream.name.clone()).or_default();
                let swept = retire::retire(store, &retirement, *tally).await?;
                swept.iter().for_each(|it| *tally += it.tally);
                report.extend(swept);
            }
            handle.rejects().make_durable()?;
            stored(&report, &checkpoints)?;
            if end == Some(End::Complete)
                && let reviewed = review::at_end(store, &streams, &report).await?
                && !reviewed.is_empty()
            {
                reviewed.iter().for_each(|it| *tallies.entry(it.stream.clone()).or_default() += it.tally);
                stored(&reviewed, &[])?;
            }
            match end {
                None => store.update_overview(streams.values().map(Arc::as_ref), None).await,
                Some(End::Failed(error)) => return Err(error),
                Some(end) => return Ok(end),
            }
        }
    };
    let outcome = outcome.await;
    handle.end(End::Interrupted);
    clean_up(store, streams.values().map(Arc::as_ref), &outcome).await;
    let rejected = handle.rejects().report();
    Ok(Summary { end: outcome?, tallies, rejected })
}

/// Saves what the next run can use, and shows the outcome in the Overview unless the API is out of reach or time is short.
async fn clean_up(store: &mut Store, streams: impl Iterator<Item = &Stream>, outcome: &Result<End>) {
    match outcome {
        Err(error)
            if matches!(error.kind, ErrorKind::Access | ErrorKind::Unavailable) && !store.has_unwanted_stages() =>
        {
            store.save_maps()
        }
        Ok(End::Interrupted) => store.tidy().await,
        _ => {
            store.update_overview(streams, outcome.as_ref().err()).await;
            store.tidy().await;
        }
    }
}

/// Waits until a flush is due or the input ends, and takes what is to be flushed. A quiet input gets a flush when a
/// review is due.
async fn next_flush(
    handle: &BufferHandle,
    store: &mut Store,
    policy: FlushPolicy,
    review_in: Option<Duration>,
) -> (Pending, Option<End>) {
    let next_turn = store.next_turn();
    let review_at = review_in.map(|wait| Instant::now() + wait.max(policy.interval + IDLE));
    let mut tidy_at = (!store.is_tidy()).then(|| Instant::now() + policy.interval + IDLE);
    loop {
        let due_at = {
            let mut state = handle.state();
            if matches!(state.end, Some(End::Failed(_))) {
                state.buffer.drop_unconfirmed_appends();
                state.buffer.withdraw_retractions();
            }
            // The batch keeps filling while other writers, or the budget, make it wait.
            let due_at = state.buffer.due_at().map(|due_at| due_at.max(next_turn));
            if let Some(end) = state.end.clone() {
                return (state.buffer.take_last(end == End::Complete), Some(end));
            }
            if due_at.or(review_at).is_some_and(|at| at <= Instant::now()) {
                handle.made_room();
                return (state.buffer.take(Instant::now()), None);
            }
            due_at
        };
        let Some(wake_at) = due_at.or(tidy_at).or(review_at) else {
            handle.wake_flusher.notified().await;
            continue;
        };
        if timeout_at(wake_at, handle.wake_flusher.notified()).await.is_err() && due_at.is_none() {
            store.tidy().await;
            tidy_at = None;
        }
    }
}
