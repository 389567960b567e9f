//! How often `--follow` polls. Stripe allots a small account 10,000 reads a month, so a quiet one is asked less often.

use std::time::Duration;

/// After this many polls with no news the pauses lengthen.
const PROMPT_POLLS: u32 = 20;
/// A poll every six minutes makes 7,440 in a long month.
const IDLE_PAUSE: Duration = Duration::from_secs(360);
/// Lists that have no events are polled this often once the pauses are at their longest.
const IDLE_LIST_PAUSE: Duration = Duration::from_secs(3600);

pub struct Pace {
    every: Duration,
    longest: Duration,
    longest_for_lists: Duration,
    quiet_polls: u32,
    since_lists: Duration,
}

impl Pace {
    /// A platform's reads of its connected accounts all count against one allotment, so more accounts wait longer.
    pub fn new(every: Duration, accounts: usize) -> Self {
        let longest = IDLE_PAUSE.saturating_mul(accounts as u32).max(every);
        let longest_for_lists = IDLE_LIST_PAUSE.saturating_mul(accounts as u32);
        Self { every, longest, longest_for_lists, quiet_polls: 0, since_lists: Duration::ZERO }
    }

    /// Whether the next poll reads the lists that have no events, even if it finds no event.
    pub fn polls_lists(&self) -> bool {
        let is_idle = self.quiet_polls > PROMPT_POLLS && self.pause() == self.longest;
        !is_idle || self.since_lists >= self.longest_for_lists
    }

    /// Notes a poll, and returns the pause before the next.
    pub fn after_poll(&mut self, had_news: bool) -> Duration {
        if had_news || self.polls_lists() {
            self.since_lists = Duration::ZERO;
        }
        self.quiet_polls = if had_news { 1 } else { self.quiet_polls.saturating_add(1) };
        self.since_lists += self.pause();
        self.pause()
    }

    fn pause(&self) -> Duration {
        self.every.saturating_mul(self.quiet_polls.saturating_sub(PROMPT_POLLS)).clamp(self.every, self.longest)
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    /// The reads of events and of one polled list in 31 days with no news.
    fn reads_in_a_quiet_month(every: u64, accounts: usize) -> usize {
        let mut pace = Pace::new(Duration::from_secs(every), accounts);
        let (mut elapsed, mut reads) = (Duration::ZERO, 0);
        while elapsed < Duration::from_secs(31 * 86_400) {
            reads += accounts * (1 + usize::from(pace.polls_lists()));
            elapsed += pace.after_poll(false);
        }
        reads
    }

    #[test]
    fn a_quiet_month_stays_under_a_small_accounts_allotment() {
        assert_eq!(reads_in_a_quiet_month(15, 1), 8_257);
        for (every, accounts) in [(1, 1), (300, 1), (360, 1), (3600, 1), (15, 5)] {
            assert!(reads_in_a_quiet_month(every, accounts) < 9_500, "{every} s, {accounts} accounts");
        }
    }

    #[test]
    fn news_makes_the_polls_prompt_again() {
        let mut pace = Pace::new(Duration::from_secs(15), 1);
        assert_eq!((0..100).map(|_| pace.after_poll(false)).last(), Some(IDLE_PAUSE));
        assert_eq!((pace.after_poll(true), pace.polls_lists()), (Duration::from_secs(15), true));
    }
}
