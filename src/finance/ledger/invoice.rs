//! Plays each invoice's life through in the order of time. A posting depends only on what came before it, so a later
//! event changes no month that has ended.

use super::Account::{self, *};
use super::cash::Return;
use super::schedule::{Schedule, share, spread};
use super::{Cause, Entry, Ledger};
use crate::finance::books::{Amount, Books, CreditLine, CreditNote, Groups, Invoice, Line, coin};
use crate::finance::calendar::Time;

/// Events of one second happen in this order.
enum Event<'a> {
    Payment(Amount),
    CreditNote(&'a CreditNote),
    WriteOff,
    /// The invoice is marked as paid.
    Settlement,
    Return(&'a Return<'a>),
    Void,
    /// The event with this index is undone.
    Undo(usize),
}

/// What a reversal took from an invoice.
#[derive(Clone, Default)]
struct Taken {
    /// For each line, the amount and the part of it that was still deferred.
    lines: Vec<(Amount, Amount)>,
    earned: Amount,
    deferred: Amount,
    tax: Amount,
    /// What went beyond the invoice.
    excess: Amount,
}

struct Life<'l, 'a> {
    ledger: &'l mut Ledger<'a>,
    invoice: &'a Invoice,
    decimals: u32,
    lines: Vec<Schedule<'a>>,
    /// The tax that no reversal has taken.
    tax: Amount,
    owed: Amount,
    /// What the customer's balance added to the amount due. It is negative for a credit.
    applied: Amount,
    /// What is written off and not recovered.
    written_off: Taken,
    /// Revenue is posted up to this time.
    earned_until: Time,
}

pub fn post_all<'a>(ledger: &mut Ledger<'a>, books: &'a Books, returns: &[Return<'a>]) {
    let lines = Groups::of(&books.invoice_line_items, |it| &it.invoice);
    let payments = Groups::of(books.collected_payments(), |it| &it.invoice);
    let notes = Groups::of(&books.credit_notes, |it| &it.invoice);
    let credit_lines = Groups::of(&books.credit_note_line_items, |it| &it.credit_note);
    let returns = Groups::of(returns, |it| it.invoice);
    for invoice in &books.invoices {
        let Some(issued_at) = invoice.issued_at() else { continue };
        let id = &invoice.id;
        // Each event has its time, and the time at which it was undone.
        let all = (payments.get(id).iter().map(|it| (it.paid_at, Event::Payment(it.amount_paid), None)))
            .chain(notes.get(id).iter().map(|it| (it.created, Event::CreditNote(it), it.voided_at)))
            .chain([(invoice.written_off_at, Event::WriteOff, None), (invoice.paid_at, Event::Settlement, None)])
            .chain(returns.get(id).iter().map(|it| (Some(it.at), Event::Return(it), it.undone_at)))
            .chain([(invoice.void_at(), Event::Void, None)]);
        let (mut events, mut undoings) = (Vec::new(), Vec::new());
        for (at, event, undone_at) in all {
            let Some(at) = at.map(|at| at.max(issued_at)) else { continue };
            undoings.extend(undone_at.map(|undone_at| (undone_at.max(at), Event::Undo(events.len()))));
            events.push((at, event));
        }
        events.append(&mut undoings);
        Life::issue(ledger, invoice, lines.get(id), issued_at).play(&events, &credit_lines);
    }
}

impl<'l, 'a> Life<'l, 'a> {
    fn issue(ledger: &'l mut Ledger<'a>, invoice: &'a Invoice, lines: &[&'a Line], at: Time) -> Self {
        let decimals = coin(&invoice.currency).scale();
        let schedule = |it: &&'a Line| Schedule::new(&it.id, it.billed, it.period_start.zip(it.period_end), decimals);
        let mut lines: Vec<_> = lines.iter().map(schedule).collect();
        // Sorting the tab must not move a rounded cent to another line.
        lines.sort_by_key(|line| line.id);
        let unexplained = invoice.net() - lines.iter().map(|line| line.left).sum::<Amount>();
        lines.push(Schedule::new("", unexplained, None, decimals));
        let applied = invoice.ending_balance.map_or(Amount::ZERO, |ending| invoice.starting_balance - ending);
        let (tax, owed, written_off) = (invoice.tax, invoice.total + applied, Taken::default());
        let mut life = Self { ledger, invoice, decimals, lines, tax, owed, applied, written_off, earned_until: at };
        life.entry(at, Cause::Invoiced).post(Receivable, Deferred, invoice.net()).post(Receivable, Tax, tax);
        life.entry(at, Cause::BalanceApplied).post(Receivable, CustomerBalance, applied);
        life
    }

    fn play(mut self, events: &[(Time, Event<'_>)], credit_lines: &Groups<'_, CreditLine>) {
        let calendar = self.ledger.calendar;
        let close = calendar.end(calendar.closed_month());
        let mut owed_at_close = if self.earned_until < close { self.owed } else { Amount::ZERO };
        let mut order: Vec<_> = (0..events.len()).collect();
        order.sort_by_key(|&index| events[index].0);
        let mut taken = vec![Taken::default(); events.len()];
        for index in order {
            let (at, event) = (events[index].0, &events[index].1);
            self.earn(at);
            match *event {
                Event::Payment(amount) => self.pay(at, Clearing, amount),
                Event::CreditNote(note) => taken[index] = self.credit(at, note, credit_lines.get(&note.id)),
                Event::WriteOff => self.write_off(at),
                Event::Settlement => self.settle(at),
                Event::Return(it) => {
                    taken[index] = self.take_gross(at, it.amount);
                    self.post_return(at, it.cause, &taken[index], Amount::ONE);
                }
                Event::Void => self.void(at),
                Event::Undo(undone) => self.undo(at, &events[undone].1, &taken[undone]),
            }
            if at < close {
                owed_at_close = self.owed;
            }
        }
        self.earn(calendar.now.max(self.earned_until));
        self.ledger.owed_at_close.extend((!owed_at_close.is_zero()).then_some((self.invoice, owed_at_close)));
    }

    fn entry(&mut self, at: Time, cause: Cause) -> Entry<'_, 'a> {
        self.ledger.entry(at, &self.invoice.currency, cause)
    }

    /// Posts revenue up to a time, each month's in that month. Service from before the invoice falls in its first month.
    fn earn(&mut self, until: Time) {
        let calendar = self.ledger.calendar;
        while self.lines.iter().any(|line| !line.deferred.is_zero()) {
            let from = self.earned_until;
            let month_end = calendar.end(calendar.month(from));
            self.earned_until = month_end.min(until);
            let earned = self.lines.iter_mut().map(|line| line.earn(self.earned_until)).sum();
            self.entry(from, Cause::Earned).post(Deferred, Revenue, earned);
            if until < month_end || month_end == Time::MAX {
                break;
            }
        }
        self.earned_until = until;
    }

    fn pay(&mut self, at: Time, into: Account, amount: Amount) {
        let recovered = self.reinstate(amount - self.owed);
        let Taken { earned, deferred, tax, excess, .. } = recovered;
        let mut entry = self.entry(at, Cause::WrittenOff);
        entry.post(Receivable, BadDebt, earned).post(Receivable, Recovered, deferred);
        entry.post(Receivable, TaxToReview, tax).post(Receivable, Other, excess);
        self.entry(at, Cause::Paid).post(into, Receivable, amount);
        self.owed -= amount;
    }

    /// Makes up to `amount` of what was written off owed again, and returns its parts for the caller to post.
    fn reinstate(&mut self, amount: Amount) -> Taken {
        let Taken { earned, deferred, tax, excess, .. } = &mut self.written_off;
        let held = [*earned, *deferred, *tax, *excess];
        let amount = amount.min(held.iter().sum()).max(Amount::ZERO);
        let parts = spread(amount, &held, self.decimals);
        [earned, deferred, tax, excess].into_iter().zip(&parts).for_each(|(held, part)| *held -= part);
        self.owed += amount;
        Taken { lines: Vec::new(), earned: parts[0], deferred: parts[1], tax: parts[2], excess: parts[3] }
    }

    /// What no payment at Stripe explains was paid outside it. An overpayment goes to the customer's balance.
    fn settle(&mut self, at: Time) {
        let unpaid = self.owed + self.written_off.gross();
        if unpaid > Amount::ZERO {
            self.pay(at, PaidOutside, unpaid);
        }
        let overpaid = -std::mem::take(&mut self.owed);
        self.entry(at, Cause::BalanceApplied).post(Receivable, CustomerBalance, overpaid);
    }

    /// A credit note's lines name the lines that they credit. The rest of it is spread over all of them.
    fn credit(&mut self, at: Time, note: &CreditNote, credited: &[&CreditLine]) -> Taken {
        let named = |line: &Schedule<'_>| {
            let own = credited.iter().filter(|it| !line.id.is_empty() && *it.invoice_line_item == *line.id);
            own.map(|it| it.billed).sum()
        };
        let named: Vec<Amount> = self.lines.iter().map(named).collect();
        let rest = note.total - note.tax - named.iter().sum::<Amount>();
        let weights: Vec<_> = self.lines.iter().zip(&named).map(|(line, named)| line.left - named).collect();
        let amounts = spread(rest, &weights, self.decimals).into_iter().zip(named).map(|(part, named)| part + named);
        let taken = self.take(at, amounts.collect(), note.tax, note.total);
        self.post_credit(at, note, &taken, Amount::ONE);
        taken
    }

    /// What the note does not take off the invoice is owed to the customer. `sign` is negative when the note is voided.
    fn post_credit(&mut self, at: Time, note: &CreditNote, taken: &Taken, sign: Amount) {
        self.owed -= sign * note.pre_payment_amount;
        let mut entry = self.entry(at, Cause::Credited);
        entry.reverse(taken, [CreditNotes, Tax], CustomerBalance, sign);
        entry.post(CustomerBalance, Receivable, sign * note.pre_payment_amount);
        entry.post(CustomerBalance, PaidOutside, sign * note.out_of_band_amount);
    }

    fn post_return(&mut self, at: Time, cause: Cause, taken: &Taken, sign: Amount) {
        let contra = if cause == Cause::Disputed { Disputes } else { Refunds };
        self.entry(at, cause).reverse(taken, [contra, TaxToReview], Clearing, sign);
    }

    fn write_off(&mut self, at: Time) {
        let owed = std::mem::take(&mut self.owed);
        let taken = self.take_gross(at, owed);
        self.entry(at, Cause::WrittenOff).reverse(&taken, [BadDebt, TaxToReview], Receivable, Amount::ONE);
        self.written_off = taken;
    }

    /// A void takes all that is left, moves any bad debt to voids, and gives the customer's balance back.
    fn void(&mut self, at: Time) {
        let bad_debt = self.reinstate(self.written_off.gross());
        self.entry(at, Cause::WrittenOff).reverse(&bad_debt, [BadDebt, TaxToReview], Receivable, Amount::NEGATIVE_ONE);
        let (owed, applied) = (std::mem::take(&mut self.owed), self.applied);
        let amounts = self.lines.iter().map(|line| line.left).collect();
        let taken = self.take(at, amounts, self.tax, owed - applied - bad_debt.gross());
        let mut entry = self.entry(at, Cause::Voided);
        entry.reverse(&bad_debt, [Voids, Tax], Receivable, Amount::ONE);
        entry.reverse(&taken, [Voids, Tax], Receivable, Amount::ONE).post(CustomerBalance, Receivable, applied);
    }

    fn undo(&mut self, at: Time, event: &Event<'_>, taken: &Taken) {
        match *event {
            // The service of a dispute that is won stays reversed, and the money is a recovery.
            Event::Return(Return { cause: Cause::Disputed, .. }) => {
                let mut entry = self.entry(at, Cause::Disputed);
                entry.post(Clearing, Recovered, taken.earned + taken.deferred);
                entry.post(Clearing, TaxToReview, taken.tax).post(Clearing, Other, taken.excess);
                return;
            }
            Event::Return(it) => self.post_return(at, it.cause, taken, Amount::NEGATIVE_ONE),
            Event::CreditNote(note) => self.post_credit(at, note, taken, Amount::NEGATIVE_ONE),
            _ => return,
        }
        self.tax += taken.tax;
        self.lines
            .iter_mut()
            .zip(&taken.lines)
            .for_each(|(line, &(amount, deferred))| line.give_back(amount, deferred));
        let caught_up = self.lines.iter_mut().map(|line| line.earn(at)).sum();
        self.entry(at, Cause::Earned).post(Deferred, Revenue, caught_up);
    }

    /// Takes an amount with tax off the invoice, the same share from each line and from the tax.
    fn take_gross(&mut self, at: Time, gross: Amount) -> Taken {
        let weights: Vec<_> = self.lines.iter().map(|line| line.left).collect();
        let left = weights.iter().sum::<Amount>() + self.tax;
        let covered = gross.min(left).max(Amount::ZERO);
        let tax = share(self.tax, covered, left, self.decimals);
        self.take(at, spread(covered - tax, &weights, self.decimals), tax, gross)
    }

    fn take(&mut self, at: Time, amounts: Vec<Amount>, tax: Amount, gross: Amount) -> Taken {
        let net: Amount = amounts.iter().sum();
        let lines: Vec<_> = self.lines.iter_mut().zip(amounts).map(|(line, it)| (it, line.take(it, at))).collect();
        let deferred = lines.iter().map(|(_, deferred)| deferred).sum();
        self.tax -= tax;
        Taken { lines, earned: net - deferred, deferred, tax, excess: gross - net - tax }
    }
}

impl Taken {
    fn gross(&self) -> Amount {
        self.earned + self.deferred + self.tax + self.excess
    }
}

impl Entry<'_, '_> {
    /// Debits the parts of a reversal, and credits their sum to one account.
    fn reverse(&mut self, taken: &Taken, [contra, tax]: [Account; 2], credit: Account, sign: Amount) -> &mut Self {
        for (debit, amount) in
            [(contra, taken.earned), (Deferred, taken.deferred), (tax, taken.tax), (Other, taken.excess)]
        {
            self.post(debit, credit, sign * amount);
        }
        self
    }
}
