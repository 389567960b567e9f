//! `sheetsync run`: starts each refresh when the scheduler says so.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::runner::{Outcome, Runner, Standing, WHILE_BUSY, is_redefined, note_failed_refresh, stopped};
use super::scheduler::{Decision, Pass, Scheduler};
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Turn;
use crate::status::TabStatus;

/// How often the spreadsheet is read for what other processes have done, while none is known to be refreshing.
const WHILE_IDLE: Duration = Duration::from_secs(60);

struct RunLoop {
    runner: Rc<Runner>,
    once: bool,
    scheduler: Scheduler,
    tasks: JoinSet<(usize, Outcome)>,
    running: BTreeSet<usize>,
    /// Each stream's latest failure is kept here too, in case it could not be recorded in the spreadsheet.
    failures: BTreeMap<usize, (Error, TabStatus)>,
    finished: BTreeSet<usize>,
    /// The error of a stream whose edits were not all sent.
    unsent: Option<Error>,
    /// The user has been told that these streams are held back.
    held: BTreeSet<usize>,
}

pub async fn run(runner: Runner, once: bool) -> Result<()> {
    let cancel = runner.cancel.clone();
    let mut run_loop = RunLoop {
        runner: Rc::new(runner),
        once,
        scheduler: Scheduler::default(),
        tasks: JoinSet::new(),
        running: BTreeSet::new(),
        failures: BTreeMap::new(),
        finished: BTreeSet::new(),
        unsent: None,
        held: BTreeSet::new(),
    };
    let first_read = read(&run_loop.runner).await;
    run_loop.runner.sheet.session().await.report(&[], first_read.as_ref().err()).await;
    first_read?;
    let mut read_at = Instant::now();
    let mut can_read = true;
    let mut turn = run_loop.runner.sheet.turn().await;
    loop {
        let pause = if cancel.is_cancelled() { WHILE_IDLE } else { run_loop.start_what_is_due(&turn).await };
        if can_read && !cancel.is_cancelled() {
            if run_loop.tasks.is_empty() {
                run_loop.runner.review_rows().await;
            }
            run_loop.beat_if_well().await;
        }
        if run_loop.tasks.is_empty() && (once || cancel.is_cancelled()) {
            return run_loop.verdict();
        }
        let is_stopping = cancel.is_cancelled();
        drop(turn);
        let ended = tokio::select! {
            Some(ended) = run_loop.tasks.join_next() => Some(ended),
            () = cancel.cancelled(), if !is_stopping => None,
            () = sleep(pause) => None,
        };
        turn = run_loop.runner.sheet.turn().await;
        if let Some(ended) = ended {
            run_loop.record_outcome(ended.map_err(|crash| Error::new(ErrorKind::Io, crash.to_string()))?).await;
        }
        if !once && run_loop.tasks.is_empty() && read_at.elapsed() >= WHILE_BUSY {
            read_at = Instant::now();
            can_read = read(&run_loop.runner).await.inspect_err(|error| tracing::warn!("{error}")).is_ok();
        }
    }
}

/// Reads the schedule's state, unless a signal comes first: an outage is retried for minutes.
async fn read(runner: &Runner) -> Result<()> {
    let mut session = runner.sheet.session().await;
    runner.cancel.run_until_cancelled(session.store().reload()).await.unwrap_or(Ok(()))
}

impl RunLoop {
    /// Returns what the spreadsheet records of each stream, and the same with what only this process knows.
    async fn standing(&self) -> (Vec<TabStatus>, Standing) {
        let session = self.runner.sheet.session().await;
        let mut standing = self.runner.standing(session.known());
        let stored = standing.statuses.clone();
        standing.redefined =
            (0..stored.len()).filter(|&at| is_redefined(session.known(), &self.runner.all.jobs[at])).collect();
        standing.running.extend(&self.running);
        for (&at, (_, failed)) in &self.failures {
            let outcomes = stored[at].success.as_ref().zip(failed.failure.as_ref());
            let has_healed = outcomes.is_some_and(|(success, failure)| success.finished > failure.at);
            if !has_healed {
                standing.statuses[at].failure.clone_from(&failed.failure);
            }
        }
        (stored, standing)
    }

    /// Returns how long there is nothing more to do, unless a refresh ends.
    async fn start_what_is_due(&mut self, turn: &Turn) -> Duration {
        let runner = self.runner.clone();
        let (stored, standing) = self.standing().await;
        if runner.cancel.is_cancelled() {
            return WHILE_IDLE;
        }
        let view = standing.view(&runner.all);
        let pass = if self.once { Pass::Once { tried: &self.finished } } else { Pass::Continuous };
        let decisions = self.scheduler.decisions(&view, pass);

        let mut pause = WHILE_IDLE;
        for (at, decision) in decisions.into_iter().enumerate() {
            let name = |at: usize| &runner.all.entries[at].name;
            match decision {
                Decision::Start => {
                    let (runner, turn) = (runner.clone(), turn.fork());
                    let scheduled = (view.run_id(at), stored[at].clone());
                    self.running.insert(at);
                    self.held.remove(&at);
                    self.tasks.spawn_local(async move { (at, runner.refresh(at, Some(scheduled), turn).await) });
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
        let mut session = self.runner.sheet.session().await;
        let standing = self.runner.standing(session.known());
        let view = standing.view(&self.runner.all);
        let is_failing = |at: usize| standing.statuses[at].failure.is_some() && view.next_run(at).is_some();
        if !(0..standing.statuses.len()).any(is_failing) {
            session.heartbeat().await;
        }
    }

    async fn record_outcome(&mut self, (at, outcome): (usize, Outcome)) {
        self.running.remove(&at);
        self.finished.insert(at);
        let earlier = self.failures.remove(&at).map(|(_, status)| status);
        if let Outcome::Unsent(error) = outcome {
            // A single pass ends with the last such error.
            let logged = if self.once { self.unsent.replace(error) } else { Some(error) };
            logged.iter().for_each(|error| tracing::warn!("{error}"));
        } else if let Outcome::Failed(error) = outcome {
            tracing::error!("{error}");
            let stored = self.runner.standing(self.runner.sheet.session().await.known()).statuses.swap_remove(at);
            let is_recorded = stored.failure.is_some()
                && stored.lease.is_none()
                && earlier.as_ref().is_none_or(|earlier| {
                    earlier.failure.as_ref().map(|it| it.at) < stored.failure.as_ref().map(|it| it.at)
                });
            let mut status = if is_recorded { stored } else { earlier.unwrap_or_default() };
            if !is_recorded {
                note_failed_refresh(&mut status, &self.runner.all.jobs[at].stream, &error);
            }
            self.failures.insert(at, (error, status));
        }
    }

    fn verdict(self) -> Result<()> {
        if !self.once {
            return Ok(());
        }
        if self.finished.is_empty() && self.held.is_empty() && !self.runner.cancel.is_cancelled() {
            tracing::info!("nothing is due; `sheetsync refresh STREAM` refreshes a stream at once");
        }
        let names = self.failures.keys().chain(&self.held).map(|&at| format!("{:?}", self.runner.all.entries[at].name));
        let names = crate::text::list_truncated(names);
        let is_config =
            !self.failures.is_empty() && self.failures.values().all(|(error, _)| error.kind == ErrorKind::Config);
        match names.is_empty() {
            _ if self.runner.cancel.is_cancelled() => Err(stopped()),
            true => self.unsent.map_or(Ok(()), Err),
            false => Err(Error::new(
                if is_config { ErrorKind::Config } else { ErrorKind::Io },
                format!("not refreshed: {names}"),
            )),
        }
    }
}
