//! Posts the Stripe balance, and the payments that belong to no invoice.

use hashbrown::HashMap;

use super::{Account, Cause, Ledger};
use crate::finance::books::{Amount, Books, Groups, Transaction};
use crate::finance::calendar::Time;

/// Money that went back to a customer: a refund, or a disputed amount.
#[derive(Clone, Copy)]
pub struct Return<'a> {
    pub invoice: &'a str,
    pub cause: Cause,
    pub amount: Amount,
    pub at: Time,
    /// When the refund failed, or the dispute was won.
    pub undone_at: Option<Time>,
}

/// Returns the refunds and disputes that reverse an invoice's revenue.
pub fn post<'a>(ledger: &mut Ledger<'a>, books: &'a Books) -> Vec<Return<'a>> {
    post_balance(ledger, books);
    for (at, currency, amount) in books.uninvoiced(ledger.calendar) {
        ledger.entry(at, currency, Cause::Paid).post(Account::Clearing, Account::Uninvoiced, amount);
    }
    let invoice_of: HashMap<_, _> = books
        .charges_with_payments()
        .filter_map(|(charge, payments)| Some((&*charge.id, &*payments.first()?.invoice)))
        .collect();

    // Only its balance transactions say when a dispute took money or gave it back, and when a refund failed.
    let by_source = Groups::of(&books.balance_transactions, |it| &it.source);
    let time_of = |source: &str, category: &str| {
        let is_wanted = |it: &&&Transaction| &*it.reporting_category == category;
        by_source.get(source).iter().filter(is_wanted).filter_map(|it| it.created).min()
    };
    // Older API versions call the part of a charge that was not captured a refund.
    let refunds = books.refunds.iter().filter(|it| time_of(&it.id, "partial_capture_reversal").is_none()).map(|it| {
        let failed_at = time_of(&it.id, "refund_failure");
        let at = it.created.filter(|_| !it.has_failed() || failed_at.is_some());
        (&it.id, &it.charge, &it.currency, Cause::Refunded, it.amount, at, failed_at)
    });
    let disputes = books.disputes.iter().map(|it| {
        let [at, won_at] = ["dispute", "dispute_reversal"].map(|category| time_of(&it.id, category));
        (&it.id, &it.charge, &it.currency, Cause::Disputed, it.amount, at, won_at)
    });
    let notes = books.credit_notes.iter();
    let credited_at: HashMap<_, _> =
        notes.flat_map(|note| note.refund_ids.split(' ').map(|id| (id, note.created))).collect();
    let mut returns = Vec::new();
    for (id, charge, currency, cause, amount, at, undone_at) in refunds.chain(disputes) {
        let Some(mut at) = at else { continue };
        let account = match invoice_of.get(&**charge) {
            // The credit note reverses the revenue, and its refund only pays what the note left owing.
            invoice if credited_at.contains_key(&**id) => {
                // A refund from an earlier month stands as one until just before its note.
                let month = |at| ledger.calendar.month(at);
                let before_note = credited_at[&**id].map(|noted| noted - 1).filter(|&noted| month(noted) > month(at));
                if let Some((invoice, before_note)) = invoice.zip(before_note) {
                    returns.push(Return { invoice, cause, amount, at, undone_at: Some(before_note) });
                    at = before_note;
                }
                Account::CustomerBalance
            }
            Some(invoice) => {
                returns.push(Return { invoice, cause, amount, at, undone_at });
                continue;
            }
            None => Account::Uninvoiced,
        };
        ledger.entry(at, currency, cause).post(account, Account::Clearing, amount);
        if let Some(at) = undone_at {
            ledger.entry(at, currency, cause).post(Account::Clearing, account, amount);
        }
    }
    returns
}

fn post_balance<'a>(ledger: &mut Ledger<'a>, books: &'a Books) {
    let automatic = books.payouts.iter().filter(|payout| payout.automatic == Some(true));
    let arrivals: HashMap<_, _> = automatic.filter_map(|payout| Some((&payout.id, payout.arrival_date?))).collect();
    for it in &books.balance_transactions {
        let arrival = arrivals.get(&it.source).copied().filter(|_| &*it.reporting_category == "payout");
        let is_on_its_way = arrival.is_some_and(|day| day > ledger.calendar.now);
        let Some(at) = arrival.or(it.created).filter(|_| !is_on_its_way) else { continue };
        let cause = Cause::of_category(&it.reporting_category);
        let other_side = match cause {
            Cause::Paid | Cause::Refunded | Cause::Disputed => Account::Clearing,
            Cause::Fee => Account::Fees,
            Cause::PaidOut => Account::Bank,
            _ => Account::Other,
        };
        ledger.entry(at, &it.currency, cause).post(Account::StripeBalance, other_side, it.amount);
        ledger.entry(at, &it.currency, Cause::Fee).post(Account::Fees, Account::StripeBalance, it.fee);
    }
}
