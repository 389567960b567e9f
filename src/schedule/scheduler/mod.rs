//! The scheduler. It is told the time and each stream's status, and says what to start. It never sleeps or reads a clock.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::config::ScheduleEntry;
use crate::config::cadence::Cadence;
use crate::status::{Failure, Success, TabStatus};

/// After a failure, the wait doubles from the first of these seconds up to the second.
const FIRST_RETRY: i64 = 2;
const MAX_RETRY: i64 = 900;
/// The most that a tab may be late before it counts as overdue. A short period allows only its own length.
const GRACE_SECONDS: std::ops::RangeInclusive<i64> = 2..=600;

/// A recorded time that is further ahead than this came from a wrong clock, and waiting for it would freeze the schedule.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// The streams at one moment.
pub struct ScheduleView<'a> {
    pub entries: &'a [ScheduleEntry],
    pub statuses: &'a [TabStatus],
    /// The streams at these positions are being refreshed, here or elsewhere.
    pub running: &'a BTreeSet<usize>,
    /// The config has changed the key or the mode of these streams. Each is due at once, so that whoever made the change
    /// sees it refused or applied.
    pub redefined: &'a BTreeSet<usize>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Start,
    /// There is nothing to do until this time or, with none, until someone asks.
    Rest(Option<Timestamp>),
    Running,
    /// The stream waits for the dependency at that position.
    Wait(usize),
    /// The stream is held back by the failed dependency at that position.
    Held(usize),
}

/// How long the scheduler is to go on.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    Continuous,
    /// Each stream gets one try, with no back-off. The streams at the positions in `tried` have had theirs.
    Once {
        tried: &'a BTreeSet<usize>,
    },
}

impl ScheduleView<'_> {
    fn is_believable(&self, time: Timestamp) -> bool {
        time.duration_since(self.now) <= MAX_CLOCK_SKEW
    }

    /// Returns the stream's last success, unless it has been redefined since or is dated in the future.
    fn success(&self, at: usize) -> Option<&Success> {
        let is_past = |success: &&Success| self.is_believable(success.started.max(success.finished));
        self.statuses[at].success.as_ref().filter(|_| !self.redefined.contains(&at)).filter(is_past)
    }

    /// Returns the stream's cadence, moved to be no earlier in the period than that of a dependency with the same period.
    fn cadence(&self, at: usize) -> Option<Cadence> {
        let mut cadences: Vec<Option<Cadence>> = Vec::new();
        for entry in &self.entries[..=at] {
            let others = entry.depends_on.iter().filter_map(|&other| cadences[other].as_ref());
            cadences.push(entry.cadence.clone().map(|own| others.fold(own, Cadence::not_before)));
        }
        cadences.swap_remove(at)
    }

    /// When the stream is next due, or first became due. One that has never been refreshed has always been due.
    pub fn due_at(&self, at: usize) -> Option<Timestamp> {
        let entry = &self.entries[at];
        match (self.cadence(at), self.success(at)) {
            (None, _) if entry.depends_on.is_empty() => None,
            (_, None) => Some(Timestamp::MIN),
            (Some(cadence), Some(success)) => Some(cadence.next(success.started, success.finished)),
            (None, Some(success)) => {
                let finishes = entry.depends_on.iter().filter_map(|&other| Some(self.success(other)?.finished));
                finishes.filter(|&finished| finished > success.started).min()
            }
        }
    }

    /// As `due_at`, but after a failure it is the retry.
    pub fn next_run(&self, at: usize) -> Option<Timestamp> {
        let is_scheduled = self.entries[at].cadence.is_some() || !self.entries[at].depends_on.is_empty();
        let failure = self.statuses[at].failure.as_ref();
        let retry = failure.map(|failure| if self.is_believable(failure.at) { retry_at(failure) } else { self.now });
        retry.filter(|_| is_scheduled).or(self.due_at(at))
    }

    pub fn is_overdue(&self, at: usize) -> bool {
        let period = self.entries[at].cadence.as_ref().map_or(i64::MAX, Cadence::period_seconds);
        let grace = SignedDuration::from_secs(period.clamp(*GRACE_SECONDS.start(), *GRACE_SECONDS.end()));
        !self.running.contains(&at) && self.due_at(at).is_some_and(|due| self.now.duration_since(due) > grace)
    }

    /// Names what a refresh that starts now is for. It stays the same until one succeeds or a new slot begins.
    pub fn run_id(&self, at: usize) -> String {
        let slot = self.cadence(at).and_then(|cadence| cadence.slot(self.now));
        let last = self.statuses[at].success.as_ref().map(|success| success.finished);
        if let Some(last) = last.filter(|_| self.redefined.contains(&at)) {
            return format!("redefined after {last}");
        }
        slot.map_or_else(|| format!("after {}", last.unwrap_or_default()), |slot| format!("slot {slot}"))
    }
}

/// Remembers since when each stream has been waiting, so that a dependency that is always due cannot starve it.
#[derive(Default)]
pub struct Scheduler {
    waiting_since: Vec<Option<Timestamp>>,
}

impl Scheduler {
    /// Returns a decision for each stream.
    pub fn decisions(&mut self, view: &ScheduleView<'_>, pass: Pass<'_>) -> Vec<Decision> {
        self.waiting_since.resize(view.entries.len(), None);
        let mut decisions: Vec<Decision> = Vec::new();
        for (at, entry) in view.entries.iter().enumerate() {
            let next = view.next_run(at);
            let is_due = next.is_some_and(|next| match pass {
                Pass::Continuous => next <= view.now,
                Pass::Once { tried } => {
                    !tried.contains(&at) && (next <= view.now || view.statuses[at].failure.is_some())
                }
            });
            if view.running.contains(&at) || !is_due {
                self.waiting_since[at] = None;
                decisions.push(if view.running.contains(&at) { Decision::Running } else { Decision::Rest(next) });
                continue;
            }
            let since = *self.waiting_since[at].get_or_insert(view.now);
            let obstacle = |&other: &usize| {
                let failure = &view.statuses[other].failure;
                let has_just_run = view.success(other).is_some_and(|success| success.finished >= since);
                match decisions[other] {
                    Decision::Held(failed) => Some(Decision::Held(failed)),
                    Decision::Rest(_) if failure.is_some() => Some(Decision::Held(other)),
                    Decision::Rest(_) => None,
                    Decision::Start | Decision::Running | Decision::Wait(_) => {
                        (failure.is_some() || !has_just_run).then_some(Decision::Wait(other))
                    }
                }
            };
            let decision = entry.depends_on.iter().find_map(obstacle).unwrap_or(Decision::Start);
            decisions.push(decision);
        }
        decisions
    }
}

fn retry_at(failure: &Failure) -> Timestamp {
    let wait = (FIRST_RETRY << failure.times.saturating_sub(1).min(16)).min(MAX_RETRY);
    failure.at.saturating_add(SignedDuration::from_secs(wait)).unwrap_or(Timestamp::MAX)
}
