//! Each customer's MRR at every month end, and the movements between them. Stripe's subscriptions hold only the present,
//! so the past is rebuilt from what each invoice line and pending proration added to MRR over its period.

use std::collections::BTreeMap;

use super::statement::{Series, Statement, month_line};
use super::{Charts, Inputs, Report, basis, mrr};
use crate::finance::books::{Amount, Books, Groups, InvoiceItem, Line, Subscription, coin};
use crate::finance::calendar::{Month, Time};
use crate::model::cell::CellKind::{Date, Money, Text};
use crate::model::look::Shape;

pub const CHANGES: Report = Report {
    name: "MRR changes",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("customer", Text),
        ("customer_name", Text),
        ("kind", Text),
        ("before", Money),
        ("after", Money),
        ("change", Money),
    ],
    key: &["month", "currency", "customer"],
    basis: &basis::MRR_HISTORY,
    parts: &[],
    charts: None,
    notes: &["A line is a customer whose MRR differs from the month end before."],
    compute: |inputs| {
        let line = |Change { month, currency, customer, name, kind, before, after }| {
            month_line(
                month,
                currency,
                [customer, name, KINDS[kind as usize]].map(Into::into),
                [before, after, after - before],
            )
        };
        Statement { gaps: gaps(inputs.books), ..Statement::by_month(changes(inputs).into_iter().map(line)) }
    },
};

pub const BY_MONTH: Report = Report {
    name: "MRR by month",
    columns: &[
        ("month", Date),
        ("currency", Text),
        ("opening", Money),
        ("new", Money),
        ("expansion", Money),
        ("contraction", Money),
        ("churn", Money),
        ("reactivation", Money),
        ("rounding", Money),
        ("closing", Money),
    ],
    key: &["month", "currency"],
    basis: &basis::MRR_HISTORY,
    parts: &[],
    charts: Some(Charts { name: "MRR movements", labels: "month", shape: Shape::Columns }),
    notes: &[NOTE],
    compute: by_month,
};

const NOTE: &str = "Months that have ended are rebuilt from invoices. The running month is of today's subscriptions.";
/// Invoices round their tax and prorations, so a change of no more than this many coins is not a movement.
const NOISE_COINS: i64 = 5;
const KINDS: [&str; 5] = ["new", "expansion", "contraction", "churn", "reactivation"];

#[derive(Clone, Copy)]
enum Kind {
    New,
    Expansion,
    Contraction,
    Churn,
    Reactivation,
}

struct Change<'a> {
    month: Month,
    currency: &'a str,
    customer: &'a str,
    name: &'a str,
    kind: Kind,
    before: Amount,
    after: Amount,
}

/// A customer's name, and its MRR at the end of each month in which it had any.
type Course<'a> = (&'a str, BTreeMap<Month, Amount>);

fn courses<'a>(inputs: &Inputs<'a>) -> BTreeMap<(&'a str, &'a str), Course<'a>> {
    let Inputs { books, calendar, .. } = *inputs;
    let running = calendar.running_month();
    let lines = Groups::of(&books.invoice_line_items, |it| &it.subscription);
    let pending = Groups::of(books.invoiceitems.iter().filter(|it| it.invoice.is_empty()), |it| &it.subscription);
    let items = Groups::of(mrr::counted_items(books), |it| &it.subscription);
    let mut courses = BTreeMap::<_, Course<'_>>::new();
    // A subscription whose first payment never succeeded has an invoice, and has never counted.
    for subscription in books.subscriptions.iter().filter(|it| !it.status.starts_with("incomplete")) {
        let mut add = |currency: &'a str, month, mrr: Amount| {
            let course = courses.entry((currency, &*subscription.customer)).or_default();
            course.0 = &subscription.customer_name;
            *course.1.entry(month).or_default() += mrr;
        };
        let month_ends = |start: Option<Time>, end: Option<Time>| {
            let months = start.into_iter().flat_map(|start| calendar.months_from(calendar.month(start)));
            let ends = months.filter(move |month| *month < running).map(|month| (month, calendar.end(month)));
            ends.take_while(move |&(_, at)| end.is_some_and(|end| at <= end && !has_left(subscription, at, end)))
        };
        let lines = lines.get(&subscription.id);
        for line in lines.iter().filter(|line| !line.mrr.is_zero() || !line.mrr_after_discount.is_zero()) {
            for (month, at) in
                month_ends(line.period_start, line.period_end).filter(|(_, at)| !is_superseded(line, lines, *at))
            {
                let has_discount = line.discount_end.is_none_or(|end| at <= end);
                add(&line.currency, month, if has_discount { line.mrr } else { line.mrr_after_discount });
            }
        }
        for item in pending.get(&subscription.id) {
            month_ends(item.period_start, item.period_end)
                .for_each(|(month, _)| add(&item.currency, month, without_tax(item, lines)));
        }
        items.get(&subscription.id).iter().for_each(|item| add(&item.currency, running, item.mrr));
    }
    courses
}

/// A change of interval starts a new period for the item, which ends the old one and its prorations.
fn is_superseded(line: &Line, lines: &[&Line], at: Time) -> bool {
    let is_later = |other: &&Line| {
        other.subscription_item == line.subscription_item
            && other.mrr > Amount::ZERO
            && other.period_end != line.period_end
            && (line.period_start..Some(at)).contains(&other.period_start)
            && (other.period_start != line.period_start || line.mrr < Amount::ZERO)
    };
    !line.subscription_item.is_empty() && lines.iter().any(is_later)
}

/// The `Partial` lines for all that is counted in doubt.
fn gaps(books: &Books) -> Vec<String> {
    let lines = books.invoice_line_items.iter().map(|it| &it.mrr_note);
    let items = books.invoiceitems.iter().map(|it| &it.mrr_note);
    mrr::gaps(mrr::counted_items(books).map(|it| &it.mrr_note).chain(lines).chain(items))
}

/// A cancellation counts from its request, unless it takes effect after the period that ends at `period_end`.
fn has_left(subscription: &Subscription, at: Time, period_end: Time) -> bool {
    let ends_at = subscription.ended_at.or(subscription.cancel_at);
    subscription.canceled_at.or(subscription.ended_at).is_some_and(|requested| requested < at)
        && ends_at.is_none_or(|end| end <= period_end)
}

/// A pending proration has not been taxed yet. Its price includes the same share of tax as the line that it corrects.
fn without_tax(item: &InvoiceItem, lines: &[&Line]) -> Amount {
    let corrected = lines.iter().filter(|line| line.period_end == item.period_end && !line.mrr.is_zero());
    let net = |line: &&Line| (item.mrr * line.billed).checked_div(line.amount - line.discount_amount);
    corrected.max_by_key(|line| line.amount).and_then(net).unwrap_or(item.mrr)
}

fn changes<'a>(inputs: &Inputs<'a>) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    for ((currency, customer), (name, values)) in courses(inputs) {
        let (coin, mut before, mut has_paid) = (coin(currency), Amount::ZERO, false);
        for month in values.keys().take(1).flat_map(|&first| inputs.calendar.months_from(first)) {
            let after = values.get(&month).copied().unwrap_or_default().round_dp(coin.scale()).max(Amount::ZERO);
            let kind = match (before.is_zero(), after.is_zero()) {
                (true, true) => continue,
                (true, false) if has_paid => Kind::Reactivation,
                (true, false) => Kind::New,
                (false, true) => Kind::Churn,
                _ if (after - before).abs() <= coin * Amount::from(NOISE_COINS) => continue,
                _ if after > before => Kind::Expansion,
                _ => Kind::Contraction,
            };
            changes.push(Change { month, currency, customer, name, kind, before, after });
            (before, has_paid) = (after, true);
        }
    }
    changes
}

fn by_month(inputs: &Inputs<'_>) -> Statement {
    let mut currencies = BTreeMap::<_, BTreeMap<_, [Amount; 5]>>::new();
    for it in changes(inputs) {
        currencies.entry(it.currency).or_default().entry(it.month).or_default()[it.kind as usize] +=
            it.after - it.before;
    }
    let (mut lines, mut charted) = (Vec::new(), Vec::new());
    for (currency, months) in currencies {
        let today = mrr::counted_items(inputs.books).filter(|item| &*item.currency == currency).map(|item| item.mrr);
        let (today, mut opening) = (today.sum(), Amount::ZERO);
        for month in months.keys().take(1).flat_map(|&first| inputs.calendar.months_from(first)) {
            let movements = months.get(&month).copied().unwrap_or_default();
            let moved = opening + movements.iter().sum::<Amount>();
            let closing = if month == inputs.calendar.running_month() { today } else { moved };
            let amounts = [opening].into_iter().chain(movements).chain([closing - moved, closing]);
            lines.push(month_line(month, currency, [], amounts));
            charted.extend(
                KINDS.iter().zip(movements).map(|(kind, it)| (currency, month, format!("{kind} {currency}"), it)),
            );
            opening = closing;
        }
    }
    let charted = inputs.main_currency_first(charted, |it| it.0);
    let figures = charted.iter().map(|(_, month, column, amount)| (*month, column.as_str(), *amount));
    let title = |column: &str| Series::title("MRR movements", column.rsplit(' ').next().unwrap_or_default());
    Statement { series: Series::of_months(figures, title), gaps: gaps(inputs.books), ..Statement::by_month(lines) }
}
