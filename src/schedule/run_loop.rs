//! `sheetsync run`: starts each refresh when the scheduler says so.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::runner::{Outcome, Runner, Status, WHILE_BUSY};
use super::scheduler::{Decision, History, Pass, Scheduler};
use crate::error::{Error, ErrorKind, Result};

/// How often the spreadsheet is read for what other processes have done, while none is known to be refreshing.
const WHILE_IDLE: Duration = Duration::from_secs(60);

struct RunLoop {
    runner: Rc<Runner>,
    once: bool,
    scheduler: Scheduler,
    tasks: JoinSet<(usize, Outcome)>,
    running: BTreeSet<usize>,
    /// Each stream's latest failure is kept here too, in case it could not be recorded in the spreadsheet.
    failures: BTreeMap<usize, (Error, History)>,
    finished: BTreeSet<usize>,
    /// The user has been told that these streams are held back.
    held: BTreeSet<usize>,
}

pub async fn run(runner: Runner, once: bool) -> Result<()> {
    let mut stopping = runner.stopping.clone();
    let mut run_loop = RunLoop {
        runner: Rc::new(runner),
        once,
        scheduler: Scheduler::default(),
        tasks: JoinSet::new(),
        running: BTreeSet::new(),
        failures: BTreeMap::new(),
        finished: BTreeSet::new(),
        held: BTreeSet::new(),
    };
    let first_read = read(&run_loop.runner).await;
    run_loop.runner.store.lock().await.report_health([], first_read.as_ref().err()).await;
    first_read?;
    let mut read_at = Instant::now();
    let mut can_read = true;
    loop {
        let pause = if *stopping.borrow() { WHILE_IDLE } else { run_loop.start_what_is_due().await };
        if can_read && !*stopping.borrow() {
            if run_loop.tasks.is_empty() {
                run_loop.runner.review_rows().await;
            }
            run_loop.beat_if_well().await;
        }
        if run_loop.tasks.is_empty() && (once || *stopping.borrow()) {
            return run_loop.verdict();
        }
        let is_stopping = *stopping.borrow();
        tokio::select! {
            Some(ended) = run_loop.tasks.join_next() => run_loop.record_outcome(ended.map_err(|crash| Error::new(ErrorKind::Io, crash.to_string()))?).await,
            _ = stopping.changed(), if !is_stopping => {}
            () = sleep(pause) => {}
        }
        if !once && run_loop.tasks.is_empty() && read_at.elapsed() >= WHILE_BUSY {
            read_at = Instant::now();
            can_read = read(&run_loop.runner).await.inspect_err(|error| tracing::warn!("{error}")).is_ok();
        }
    }
}

/// Reads the schedule's state, unless a signal comes first: an outage is retried for minutes.
async fn read(runner: &Runner) -> Result<()> {
    let mut store = runner.store.lock().await;
    let mut stopping = runner.stopping.clone();
    tokio::select! {
        read = store.refresh() => read,
        _ = stopping.wait_for(|stop| *stop) => Ok(()),
    }
}

impl RunLoop {
    /// Returns what the spreadsheet records of each stream, and the same with what only this process knows.
    async fn status(&self) -> (Vec<History>, Status) {
        let store = self.runner.store.lock().await;
        let mut status = self.runner.status(&store);
        let stored = status.histories.clone();
        status.redefined = (0..stored.len()).filter(|&at| self.runner.is_redefined(&store, at, &stored[at])).collect();
        status.running.extend(&self.running);
        for (&at, (_, failed)) in &self.failures {
            let outcomes = stored[at].success.as_ref().zip(failed.failure.as_ref());
            let has_healed = outcomes.is_some_and(|(success, failure)| success.finished > failure.at);
            if !has_healed {
                status.histories[at].failure.clone_from(&failed.failure);
            }
        }
        (stored, status)
    }

    /// Returns how long there is nothing more to do, unless a refresh ends.
    async fn start_what_is_due(&mut self) -> Duration {
        let runner = self.runner.clone();
        let (stored, status) = self.status().await;
        if *runner.stopping.borrow() {
            return WHILE_IDLE;
        }
        let view = status.view(&runner.all);
        let pass = if self.once { Pass::Once { tried: &self.finished } } else { Pass::Continuous };
        let decisions = self.scheduler.decisions(&view, pass);

        let mut pause = WHILE_IDLE;
        for (at, decision) in decisions.into_iter().enumerate() {
            let name = |at: usize| &runner.all.entries[at].name;
            match decision {
                Decision::Start => {
                    let runner = runner.clone();
                    let scheduled = (view.run_id(at), stored[at].clone());
                    self.running.insert(at);
                    self.held.remove(&at);
                    self.tasks.spawn_local(async move { (at, runner.refresh(at, Some(scheduled)).await) });
                }
                Decision::Held(failed) if self.held.insert(at) => {
                    tracing::warn!(
                        "{:?} is held back, since it depends on {:?}, whose last refresh failed",
                        name(at),
                        name(failed)
                    );
                }
                Decision::Rest(Some(next)) => {
                    pause = pause.min(next.duration_since(view.now).try_into().unwrap_or(WHILE_BUSY))
                }
                Decision::Running if !self.running.contains(&at) => {
                    pause = pause.min(WHILE_BUSY);
                    if self.once && self.finished.insert(at) {
                        tracing::info!(
                            "{:?} is being refreshed by another process, which its dependants wait for",
                            name(at)
                        );
                    }
                }
                Decision::Rest(None) | Decision::Running | Decision::Wait(_) | Decision::Held(_) => {}
            }
        }
        pause
    }

    /// A single pass is judged at its end, and one that goes on as soon as there is something to judge.
    async fn beat_if_well(&self) {
        let has_verdict = self.tasks.is_empty() || (!self.once && !self.finished.is_empty());
        if !has_verdict || !self.failures.is_empty() {
            return;
        }
        let mut store = self.runner.store.lock().await;
        let status = self.runner.status(&store);
        let view = status.view(&self.runner.all);
        let is_failing = |at: usize| status.histories[at].failure.is_some() && view.next_run(at).is_some();
        if !(0..status.histories.len()).any(is_failing) {
            store.heartbeat().await;
        }
    }

    async fn record_outcome(&mut self, (at, outcome): (usize, Outcome)) {
        self.running.remove(&at);
        self.finished.insert(at);
        let earlier = self.failures.remove(&at).map(|(_, history)| history);
        if let Outcome::Failed(error) = outcome {
            tracing::error!("{error}");
            let stored = self.runner.status(&*self.runner.store.lock().await).histories.swap_remove(at);
            let is_recorded = stored.failure.is_some()
                && stored.lease.is_none()
                && earlier.as_ref().is_none_or(|earlier| {
                    earlier.failure.as_ref().map(|it| it.at) < stored.failure.as_ref().map(|it| it.at)
                });
            let history =
                if is_recorded { stored } else { earlier.unwrap_or_default().failed(Timestamp::now(), &error.message) };
            self.failures.insert(at, (error, history));
        }
    }

    fn verdict(self) -> Result<()> {
        if !self.once {
            return Ok(());
        }
        let names = self.failures.keys().chain(&self.held).map(|&at| format!("{:?}", self.runner.all.entries[at].name));
        let names = crate::text::list_truncated(names);
        let is_config =
            !self.failures.is_empty() && self.failures.values().all(|(error, _)| error.kind == ErrorKind::Config);
        match names.is_empty() {
            _ if *self.runner.stopping.borrow() => Err(Error::new(ErrorKind::Io, "stopped by a signal")),
            true => Ok(()),
            false => Err(Error::new(
                if is_config { ErrorKind::Config } else { ErrorKind::Io },
                format!("not refreshed: {names}"),
            )),
        }
    }
}
