//! How much of one invoice line is still deferred at any time. Every amount is a whole number of the currency's smallest
//! coin, and what is earned is the difference of two such balances, so no rounding is ever lost.

use crate::finance::books::Amount;
use crate::finance::calendar::Time;

pub struct Schedule<'a> {
    /// The id of the line.
    pub id: &'a str,
    /// The line's amount, less what reversals have taken.
    pub left: Amount,
    pub deferred: Amount,
    period: Option<(Time, Time)>,
    decimals: u32,
}

impl<'a> Schedule<'a> {
    /// A line with no period, or one of no length, is earned at once.
    pub fn new(id: &'a str, amount: Amount, period: Option<(Time, Time)>, decimals: u32) -> Self {
        Self { id, left: amount, deferred: amount, period: period.filter(|(start, end)| end > start), decimals }
    }

    fn unearned(&self, at: Time) -> Amount {
        let Some((start, end)) = self.period else { return Amount::ZERO };
        (self.left * Amount::from(end - at.clamp(start, end)) / Amount::from(end - start)).round_dp(self.decimals)
    }

    /// Returns what has been earned since this was last called.
    pub fn earn(&mut self, at: Time) -> Amount {
        let unearned = self.unearned(at);
        std::mem::replace(&mut self.deferred, unearned) - unearned
    }

    /// Takes an amount off the line, and returns the part of it that was still deferred. Call `earn` for `at` first.
    pub fn take(&mut self, amount: Amount, at: Time) -> Amount {
        self.left -= amount;
        self.earn(at)
    }

    /// Undoes a `take`. The next `earn` catches up on the time between the two.
    pub fn give_back(&mut self, amount: Amount, deferred: Amount) {
        self.left += amount;
        self.deferred += deferred;
    }
}

/// The share `part / whole` of an amount, rounded. A share of nothing is nothing.
pub fn share(amount: Amount, part: Amount, whole: Amount, decimals: u32) -> Amount {
    (amount * part).checked_div(whole).unwrap_or_default().round_dp(decimals)
}

/// Splits an amount in proportion to some weights. The parts add up to it, unless the weights add up to zero.
pub fn spread(amount: Amount, weights: &[Amount], decimals: u32) -> Vec<Amount> {
    let (whole, mut weighed, mut given) = (weights.iter().sum(), Amount::ZERO, Amount::ZERO);
    let part = |weight: &Amount| {
        weighed += weight;
        let due = share(amount, weighed, whole, decimals);
        due - std::mem::replace(&mut given, due)
    };
    weights.iter().map(part).collect()
}
