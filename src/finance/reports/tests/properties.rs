//! What holds for any history. Each is made of random invoices, with payments and every kind of reversal.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use pretty_assertions::assert_eq;
use rust_decimal::Decimal;

use super::{compute_with, lines, time};
use crate::finance::books::*;
use crate::finance::calendar::{Calendar, DAY, Time};
use crate::finance::reports::Inputs;

const SEEDS: u64 = 40;
const ROLL_FORWARDS: [&str; 3] = ["Receivables by month", "Balance", "MRR by month"];

/// The books of a seed's history as they stand at `now`. A later `now` carries the same history further.
fn history(seed: u64, now: Time) -> Books {
    let (mut rng, mut books) = (fastrand::Rng::with_seed(seed), Books::default());
    for number in 0..25 {
        let id: Text = format!("in_{number}").into();
        let currency: Text = ["usd", "jpy"][rng.usize(..2)].into();
        let mut amount = |coins: std::ops::Range<i64>| coin(&currency) * Decimal::from(rng.i64(coins));
        let (billed, tax, part) = ([amount(5_000..90_000), amount(-900..9_000)], amount(0..900), amount(1..2_000));
        let issued = time("2025-01-01") + rng.i64(0..300 * DAY);
        let [first, second, third] = [1, 2, 3].map(|step| issued + (step - 1) * 40 * DAY + rng.i64(0..40 * DAY));
        let (start, length, fate) = (issued - rng.i64(0..20 * DAY), rng.i64(0..365 * DAY), rng.u8(..7));
        let past = |at: Time| Some(at).filter(|at| *at <= now);
        if issued > now {
            continue;
        }
        let total = billed[0] + billed[1] + tax;
        let (mut invoice, on) = (Invoice::default(), |fates: &[u8], at| past(at).filter(|_| fates.contains(&fate)));
        (invoice.id, invoice.currency, invoice.total, invoice.tax) = (id.clone(), currency.clone(), total, tax);
        (invoice.finalized_at, invoice.written_off_at) = (Some(issued), on(&[0, 1, 2], second));
        (invoice.voided_at, invoice.paid_at) = (on(&[1, 3], third), on(&[2], third).or(on(&[4, 5, 6], first)));
        books.invoices.push(invoice);
        let is_in_arrears = number % 3 == 0;
        let canceled_at = on(&[0, 3], second);
        books.subscriptions.push(Subscription {
            id: id.clone(),
            customer: id.clone(),
            canceled_at,
            ..Default::default()
        });
        books.invoice_line_items.extend(billed.map(|billed| Line {
            invoice: id.clone(),
            subscription: id.clone(),
            currency: currency.clone(),
            billed,
            mrr: if is_in_arrears { Decimal::ZERO } else { billed },
            period_start: Some(if is_in_arrears { start } else { issued }),
            period_end: Some(start + length),
            ..Default::default()
        }));
        books.credit_notes.extend(on(&[0, 1, 3], first).map(|created| CreditNote {
            invoice: id.clone(),
            currency: currency.clone(),
            total: part,
            pre_payment_amount: part,
            created: Some(created),
            voided_at: on(&[3], second),
            ..Default::default()
        }));
        let Some(paid_at) = on(&[4, 5, 6], first) else { continue };
        let (charge, source) = (id.clone(), Text::from(format!("return_{number}")));
        let (invoice, status) = (id.clone(), "paid".into());
        let payment = Payment {
            invoice,
            status,
            charge: id.clone(),
            amount_paid: total,
            paid_at: Some(paid_at),
            ..Default::default()
        };
        books.invoice_payments.push(payment);
        books.charges.push(Charge { id, status: "succeeded".into(), amount: total, ..Default::default() });
        let (id, currency) = (source.clone(), currency.clone());
        let returns = match (fate, past(second)) {
            (5, created @ Some(_)) => {
                let currency = currency.clone();
                books.refunds.push(Refund { id, charge, currency, amount: part, created, ..Default::default() });
                vec![("refund", second, -part), ("refund_failure", third, part)]
            }
            (6, Some(_)) => {
                books.disputes.push(Dispute { id, charge, currency: currency.clone(), amount: total });
                vec![("dispute", second, -total), ("dispute_reversal", third, total)]
            }
            _ => Vec::new(),
        };
        for (category, at, amount) in returns.into_iter().chain([("charge", paid_at, total)]).filter(|it| it.1 <= now) {
            let (source, currency, reporting_category) = (source.clone(), currency.clone(), category.into());
            let (fee, created) = (coin(&currency), Some(at));
            let transaction =
                Transaction { source, currency, reporting_category, amount, fee, created, ..Default::default() };
            books.balance_transactions.push(transaction);
        }
    }
    books
}

/// The cells of a report's lines, oldest first.
fn report(name: &str, seed: u64, now: &str) -> Vec<Vec<String>> {
    let calendar = Calendar { zone: TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap(), now: time(now) };
    let statement = compute_with(name, &Inputs::new(&history(seed, calendar.now), &calendar, None));
    lines(&statement).iter().rev().map(|line| line.split(',').map(Into::into).collect()).collect()
}

fn amounts(cells: &[String]) -> Vec<Decimal> {
    cells.iter().map(|cell| cell.parse().unwrap_or_default()).collect()
}

#[test]
fn every_roll_forward_rolls() {
    for (seed, name) in (0..SEEDS).flat_map(|seed| ROLL_FORWARDS.map(|name| (seed, name))) {
        let mut closings = BTreeMap::new();
        for line in report(name, seed, "2026-02-10") {
            let amounts = amounts(&line[2..]);
            let (closing, moved) = amounts.split_last().unwrap();
            let before = closings.insert(line[1].clone(), *closing).unwrap_or_default();
            assert_eq!((moved[0], moved.iter().sum()), (before, *closing), "{name}, seed {seed}: {line:?}");
        }
        assert!(!closings.is_empty(), "{name}, seed {seed}");
    }
}

#[test]
fn the_journal_balances_in_whole_coins_and_leaves_nothing_behind() {
    for seed in 0..SEEDS {
        let (mut entries, mut accounts) = (BTreeMap::<_, Decimal>::new(), BTreeMap::<_, Decimal>::new());
        for line in report("Journal", seed, "2027-06-10") {
            let sides = amounts(&line[3..]);
            let amount = sides[0] - sides.get(1).copied().unwrap_or_default();
            assert!((amount % coin(&line[1])).is_zero(), "seed {seed}: {line:?}");
            *entries.entry(line[..2].to_vec()).or_default() += amount;
            *accounts.entry([line[2].clone(), line[1].clone()]).or_default() += amount;
        }
        assert!(entries.len() > 12 && entries.values().all(Decimal::is_zero), "seed {seed}: {entries:?}");
        // Every period has ended by then, and every invoice has met its fate.
        let passing = ["Deferred revenue", "Accounts receivable", "Payments clearing", "Other gains and losses"];
        accounts.retain(|[account, _], balance| passing.contains(&account.as_str()) && !balance.is_zero());
        assert_eq!(accounts, BTreeMap::new(), "seed {seed}");
    }
}

#[test]
fn a_later_event_changes_no_month_that_has_ended() {
    let names = ROLL_FORWARDS.into_iter().chain(["Earned revenue", "Journal", "Tax", "Revenue", "MRR changes"]);
    for (name, seed) in names.flat_map(|name| (0..SEEDS).map(move |seed| (name, seed))) {
        let [early, late] = ["2025-08-10", "2026-03-10"].map(|now| {
            let ended = report(name, seed, now).into_iter().filter(|line| line[0].as_str() < "2025-08");
            ended.collect::<Vec<_>>()
        });
        assert!(!early.is_empty(), "{name}, seed {seed}");
        assert_eq!(early, late, "{name}, seed {seed}");
    }
}
