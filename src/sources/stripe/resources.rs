//! What can be listed: the table of Stripe's resources, and [`Since`], the first day of the records that are wanted. A
//! new resource is an entry in the table.

use std::fmt;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde_json::Value as Json;

use super::children::{Child, first};
use super::client::List;
use super::objects::KEY;
use crate::error::{Error, ErrorKind, Result};
use crate::model::look::Links;
use crate::model::stream::Stream;
use crate::selection::filter::Bound;

/// The streams that are synced when the user names no streams.
pub const DEFAULT_STREAMS: [&str; 3] = ["customers", "subscriptions", "invoices"];

/// What `since` leaves of a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Retention {
    /// Records that other records refer to are all needed.
    All,
    Recent,
    /// An invoice goes by the day of finalizing. An open one is owed however old it is.
    RecentOrOpen,
    /// A payout goes by the day of its arrival.
    Arriving,
}

const DAY: i64 = 86_400;
/// Stripe cannot list invoices by the day of finalizing, so those drafted this long before `since` are listed too.
const LONGEST_DRAFT: i64 = 92 * DAY;

#[derive(Debug, PartialEq, Eq)]
pub struct Resource {
    pub stream: &'static str,
    /// The list in which its records are found. For a child this and the fields below describe its parent.
    pub path: &'static str,
    /// The `object` field of that list's records.
    pub(super) object: &'static str,
    /// The queries whose lists together hold every record.
    queries: &'static [&'static str],
    kept: Retention,
    pub has_events: bool,
    /// New records have no event, so the list is polled by `created`.
    pub(super) is_polled: bool,
    pub(super) child: Option<Child>,
}

const fn dated(stream: &'static str, object: &'static str) -> Resource {
    let kept = Retention::Recent;
    Resource { stream, path: stream, object, queries: &[""], kept, has_events: true, is_polled: false, child: None }
}

const fn whole(stream: &'static str, object: &'static str) -> Resource {
    Resource { kept: Retention::All, ..dated(stream, object) }
}

const fn child(stream: &'static str, child: Child, parent: Resource) -> Resource {
    Resource { stream, child: Some(child), ..parent }
}

const SUBSCRIPTIONS: Resource = Resource { queries: &["status=all"], ..whole("subscriptions", "subscription") };
const INVOICES: Resource = Resource { kept: Retention::RecentOrOpen, ..dated("invoices", "invoice") };
const CREDIT_NOTES: Resource = dated("credit_notes", "credit_note");
pub(super) const PAYOUTS: Resource = Resource { kept: Retention::Arriving, ..dated("payouts", "payout") };
pub(super) const TRANSACTIONS: Resource =
    Resource { has_events: false, is_polled: true, ..dated("balance_transactions", "balance_transaction") };

static RESOURCES: &[Resource] = &[
    whole("customers", "customer"),
    SUBSCRIPTIONS,
    child("subscription_items", Child::SubscriptionItem, SUBSCRIPTIONS),
    INVOICES,
    child("invoice_line_items", Child::InvoiceLine, INVOICES),
    child("invoice_payments", Child::InvoicePayment, INVOICES),
    dated("invoiceitems", "invoiceitem"),
    dated("charges", "charge"),
    dated("payment_intents", "payment_intent"),
    dated("refunds", "refund"),
    dated("disputes", "dispute"),
    whole("products", "product"),
    Resource { queries: &["active=true", "active=false"], ..whole("prices", "price") },
    PAYOUTS,
    TRANSACTIONS,
    whole("coupons", "coupon"),
    CREDIT_NOTES,
    child("credit_note_line_items", Child::CreditNoteLine, CREDIT_NOTES),
    dated("setup_intents", "setup_intent"),
    Resource { path: "checkout/sessions", is_polled: true, ..dated("checkout_sessions", "checkout.session") },
    dated("transfers", "transfer"),
    dated("application_fees", "application_fee"),
];

impl Resource {
    pub fn named(name: &str) -> Result<&'static Self> {
        RESOURCES.iter().find(|resource| resource.stream == name).ok_or_else(|| {
            let known: Vec<_> = RESOURCES.iter().map(|resource| resource.stream).collect();
            Error::new(ErrorKind::Config, format!("there is no Stripe stream {name:?}"))
                .advise(format!("The streams are {}.", known.join(", ")))
        })
    }

    /// The key that a child's tab must have: its parent's id, and then its own, which may repeat across parents.
    pub fn child_key(&self) -> Option<Vec<String>> {
        self.child.map(|_| vec![self.object.into(), KEY.into()])
    }

    /// Whether `since` leaves any of its records out.
    pub fn is_dated(&self) -> bool {
        self.kept != Retention::All
    }

    /// The lists that together hold every record that is kept from the time `start` on.
    pub(super) fn lists(&self, start: Option<i64>) -> Vec<List> {
        let lists = self.queries.iter().map(|query| List::new(self.path).with_query(query));
        let Some(start) = start.filter(|_| self.is_dated()) else { return lists.collect() };
        let (filter, from) = match self.kept {
            Retention::RecentOrOpen => ("created[gte]", (start - LONGEST_DRAFT).max(0)),
            Retention::Arriving => ("arrival_date[gte]", first_arrival(start)),
            _ => ("created[gte]", start),
        };
        let older_open = List::new(self.path).with("status", "open").with("created[lt]", from);
        let recent = lists.map(|list| list.with(filter, from));
        recent.chain((self.kept == Retention::RecentOrOpen).then_some(older_open)).collect()
    }

    /// Whether a record is kept from the time `start` on. [`Self::lists`] may give some that are not.
    pub(super) fn keeps(&self, record: &Json, start: Option<i64>) -> bool {
        let Some(start) = start else { return true };
        let is_from = |start, time: &Json| first([time, &record["created"]]).as_i64().is_none_or(|time| time >= start);
        match self.kept {
            Retention::All => true,
            Retention::Recent => is_from(start, &Json::Null),
            Retention::RecentOrOpen => {
                record["status"] == "open" || is_from(start, &record["status_transitions"]["finalized_at"])
            }
            Retention::Arriving => is_from(first_arrival(start), &record["arrival_date"]),
        }
    }
}

/// Stripe gives a day of arrival as midnight in UTC, which is less than a day before that day begins anywhere.
fn first_arrival(start: i64) -> i64 {
    (start - DAY + 1).max(0)
}

#[derive(Clone, Debug)]
pub struct Since {
    text: String,
    day: Day,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Day {
    Fixed(Date),
    /// The span is negative.
    Ago(Span),
}

impl Since {
    /// Reads `2026-01-01` or `12 months ago`. The day begins on the clock of `zone`.
    pub fn parse(text: &str, zone: TimeZone) -> Option<Self> {
        let text = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let day = if text.ends_with(" ago") {
            let Bound::Rolling(distance) = Bound::parse(&text)? else { return None };
            Day::Ago(distance.0)
        } else {
            // A time of day is refused, since it would be ignored.
            Day::Fixed(Date::strptime("%Y-%m-%d", &text).ok().filter(|day| day.year() >= 1970)?)
        };
        Some(Self { text, day, zone })
    }

    /// The Unix time at which the day begins, when it is `now`.
    pub fn start(&self, now: i64) -> i64 {
        let day = match self.day {
            Day::Fixed(day) => day,
            Day::Ago(span) => {
                self.zone.to_datetime(Timestamp::from_second(now).unwrap_or_default()).saturating_add(span).date()
            }
        };
        self.zone.to_timestamp(day.into()).map_or(0, |start| start.as_second().max(0))
    }
}

impl fmt::Display for Since {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Streams, and where Stripe's dashboard shows their objects.
const DASHBOARD: [(&str, &str); 10] = [
    ("charges", "payments"),
    ("coupons", "coupons"),
    ("customers", "customers"),
    ("disputes", "disputes"),
    ("invoices", "invoices"),
    ("payment_intents", "payments"),
    ("payouts", "payouts"),
    ("prices", "prices"),
    ("products", "products"),
    ("subscriptions", "subscriptions"),
];

/// Gives a stream the links to Stripe's dashboard, if that shows its objects.
pub fn with_dashboard_links(mut stream: Stream) -> Stream {
    let path = DASHBOARD.iter().find(|(name, _)| *name == stream.name);
    stream.look.links =
        path.map(|(_, path)| Links { header: "Stripe", url_prefix: format!("https://dashboard.stripe.com/{path}/") });
    stream
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn the_day_begins_on_the_configs_clock() {
        let now = "2026-03-31T23:30:00Z".parse::<Timestamp>().unwrap().as_second();
        for (text, start) in [
            ("2026-01-01", Some("2025-12-31T22:00:00Z")),
            (" 12 Months  ago", Some("2025-03-31T22:00:00Z")),
            ("1 day ago", Some("2026-03-30T22:00:00Z")),
            ("9000 years ago", Some("1970-01-01T00:00:00Z")),
            ("12 months", None),
            ("01/02/2026", None),
            ("26-01-02", None),
            ("2026-02-30", None),
        ] {
            let since = Since::parse(text, TimeZone::fixed(jiff::tz::offset(2)));
            let found = since.map(|since| Timestamp::from_second(since.start(now)).unwrap().to_string());
            assert_eq!(found.as_deref(), start, "{text}");
        }
    }
}
