//! Turns the books into dated postings, each with one debit and one equal credit, and keeps their sums by month. Every
//! report of the close but those of MRR and tax is a grouping of these sums. Nothing here does I/O.

mod cash;
mod invoice;
mod schedule;

use std::collections::BTreeMap;

use super::books::{Amount, Books, Invoice};
use super::calendar::{Calendar, Month, Time};

/// In the order of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    Bank,
    StripeBalance,
    /// Payments enter it in the invoice's currency, and leave it in the currency that Stripe settles them in.
    Clearing,
    PaidOutside,
    Receivable,
    CustomerBalance,
    Deferred,
    Tax,
    /// The tax within refunds, disputes and write-offs. Whether it can be reclaimed depends on the jurisdiction.
    TaxToReview,
    Revenue,
    Uninvoiced,
    CreditNotes,
    Refunds,
    Disputes,
    Voids,
    BadDebt,
    Recovered,
    Fees,
    Other,
}

impl Account {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bank => "Bank",
            Self::StripeBalance => "Stripe balance",
            Self::Clearing => "Payments clearing",
            Self::PaidOutside => "Paid outside Stripe",
            Self::Receivable => "Accounts receivable",
            Self::CustomerBalance => "Customer balances",
            Self::Deferred => "Deferred revenue",
            Self::Tax => "Tax payable",
            Self::TaxToReview => "Tax on reversals",
            Self::Revenue => "Revenue",
            Self::Uninvoiced => "Payments with no invoice",
            Self::CreditNotes => "Credit notes",
            Self::Refunds => "Refunds",
            Self::Disputes => "Disputes",
            Self::Voids => "Voids",
            Self::BadDebt => "Bad debt",
            Self::Recovered => "Recoveries",
            Self::Fees => "Stripe fees",
            Self::Other => "Other gains and losses",
        }
    }
}

/// What happened. A roll-forward has a column for each cause that moves its account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Invoiced,
    Earned,
    Paid,
    Credited,
    Voided,
    WrittenOff,
    BalanceApplied,
    Refunded,
    Disputed,
    Fee,
    PaidOut,
    Other,
}

impl Cause {
    /// The cause of a balance transaction with this `reporting_category`.
    pub fn of_category(category: &str) -> Self {
        match category {
            "charge" | "charge_failure" | "partial_capture_reversal" => Self::Paid,
            "refund" | "refund_failure" => Self::Refunded,
            "dispute" | "dispute_reversal" => Self::Disputed,
            "fee" => Self::Fee,
            "payout" | "payout_reversal" => Self::PaidOut,
            _ => Self::Other,
        }
    }
}

/// One month's postings in one currency, with debits positive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Postings(BTreeMap<(Account, Cause), Amount>);

impl Postings {
    pub fn by(&self, account: Account, cause: Cause) -> Amount {
        self.0.get(&(account, cause)).copied().unwrap_or_default()
    }

    pub fn of(&self, account: Account) -> Amount {
        self.0.iter().filter(|((own, _), _)| *own == account).map(|(_, amount)| amount).sum()
    }

    /// The net movement of each account.
    pub fn accounts(&self) -> BTreeMap<Account, Amount> {
        self.0.keys().map(|&(account, _)| (account, self.of(account))).collect()
    }
}

pub struct Ledger<'a> {
    calendar: &'a Calendar,
    /// Postings before this time are left out.
    since: Option<Time>,
    pub currencies: BTreeMap<&'a str, BTreeMap<Month, Postings>>,
    /// What was owed on each invoice when the last month ended.
    pub owed_at_close: Vec<(&'a Invoice, Amount)>,
}

/// One month of one account.
pub struct Roll<'a> {
    pub month: Month,
    pub currency: &'a str,
    pub opening: Amount,
    pub postings: Postings,
    pub closing: Amount,
}

impl<'a> Ledger<'a> {
    pub fn new(books: &'a Books, calendar: &'a Calendar, since: Option<Time>) -> Self {
        let mut ledger = Self { calendar, since, currencies: BTreeMap::new(), owed_at_close: Vec::new() };
        let returns = cash::post(&mut ledger, books);
        invoice::post_all(&mut ledger, books, &returns);
        ledger
    }

    /// An account's balance in each currency, from the month of its first posting to the running one.
    pub fn roll_forward(&self, account: Account) -> Vec<Roll<'a>> {
        let mut rolls = Vec::new();
        for (&currency, months) in &self.currencies {
            let first = months.iter().find(|(_, postings)| postings.accounts().contains_key(&account));
            let mut closing = Amount::ZERO;
            for month in first.into_iter().flat_map(|(&first, _)| self.calendar.months_from(first)) {
                let (opening, postings) = (closing, months.get(&month).cloned().unwrap_or_default());
                closing += postings.of(account);
                rolls.push(Roll { month, currency, opening, postings, closing });
            }
        }
        rolls
    }

    /// Starts an entry. Stripe's clock may be ahead of ours, so nothing is booked later than now.
    fn entry(&mut self, at: Time, currency: &'a str, cause: Cause) -> Entry<'_, 'a> {
        let month = self.since.is_none_or(|since| at >= since).then(|| self.calendar.month(at.min(self.calendar.now)));
        Entry { ledger: self, month, currency, cause }
    }
}

struct Entry<'l, 'a> {
    ledger: &'l mut Ledger<'a>,
    month: Option<Month>,
    currency: &'a str,
    cause: Cause,
}

impl Entry<'_, '_> {
    fn post(&mut self, debit: Account, credit: Account, amount: Amount) -> &mut Self {
        if let Some(month) = self.month.filter(|_| !amount.is_zero()) {
            let Postings(sums) = self.ledger.currencies.entry(self.currency).or_default().entry(month).or_default();
            *sums.entry((debit, self.cause)).or_default() += amount;
            *sums.entry((credit, self.cause)).or_default() -= amount;
        }
        self
    }
}
