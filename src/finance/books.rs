//! The typed records that the reports are computed from, and how the cells of a tab become them.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use jiff::tz::TimeZone;
use rust_decimal::Decimal;

use super::calendar::{Calendar, Time};
use crate::model::cell::{CellKind, Value};
use crate::model::dates::{self, Moment};
use crate::model::dialect::Dialect;
use crate::model::table::FieldValues;
use crate::sources::stripe::STRIPE_DIALECT;

/// Equal texts share one allocation, since most of them are ids that many records repeat. A blank cell is empty text.
pub type Text = Arc<str>;
/// An amount in major units. A blank cell is zero.
pub type Amount = Decimal;

/// No amount is near this, and products of smaller ones with a period's seconds cannot overflow.
const MAX_AMOUNT: f64 = 1e14;

/// Declares a record for each stream. A field has the name of the column that it is read from.
macro_rules! books {
    ($($stream:ident: $record:ident { $($($field:ident)+: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Debug, Default)]
            pub struct $record { $($(pub $field: $type,)+)* }
        )*

        /// The records of one Stripe account. A stream that was not read has none.
        #[derive(Clone, Debug, Default)]
        pub struct Books { $(pub $stream: Vec<$record>,)* }

        impl Books {
            /// The fields that a stream's records are read from. Amounts in minor units need their `currency` too.
            pub fn fields(stream: &str) -> &'static [&'static str] {
                match stream {
                    $(stringify!($stream) => &["currency", $($(stringify!($field),)+)*],)*
                    _ => &[],
                }
            }

            pub fn clear(&mut self, stream: &str) {
                match stream {
                    $(stringify!($stream) => self.$stream.clear(),)*
                    _ => {}
                }
            }

            fn push(&mut self, stream: &str, row: &mut Cells<'_>) {
                match stream {
                    $(stringify!($stream) => self.$stream.push($record {
                        $($($field: FromCell::read(row, stringify!($field)),)+)*
                    }),)*
                    _ => {}
                }
            }
        }
    };
}

books! {
    subscriptions: Subscription {
        id status customer customer_name: Text,
        cancel_at canceled_at ended_at: Option<Time>,
    }
    subscription_items: Item { subscription customer currency product product_name mrr_note: Text, mrr: Amount }
    invoices: Invoice {
        id status customer customer_name currency tax_by_place: Text,
        total tax shipping_amount amount_remaining starting_balance credited_amount: Amount,
        ending_balance: Option<Amount>,
        created finalized_at due_date paid_at voided_at written_off_at: Option<Time>,
    }
    invoice_line_items: Line {
        id invoice currency product product_name subscription subscription_item mrr_note: Text,
        amount billed discount_amount tax mrr mrr_after_discount: Amount,
        period_start period_end discount_end: Option<Time>,
    }
    invoice_payments: Payment {
        invoice status payment_intent charge: Text,
        amount_paid: Amount,
        created paid_at: Option<Time>,
    }
    invoiceitems: InvoiceItem {
        invoice currency subscription mrr_note: Text,
        mrr: Amount,
        period_start period_end: Option<Time>,
    }
    credit_notes: CreditNote {
        id invoice currency refund_ids tax_by_place: Text,
        total tax pre_payment_amount out_of_band_amount: Amount,
        created voided_at: Option<Time>,
    }
    credit_note_line_items: CreditLine { credit_note invoice_line_item: Text, billed: Amount }
    charges: Charge {
        id status currency payment_intent: Text,
        amount amount_refunded: Amount,
        amount_captured: Option<Amount>,
        captured: Option<bool>,
        created: Option<Time>,
    }
    refunds: Refund { id status charge currency: Text, amount: Amount, created: Option<Time> }
    disputes: Dispute { id charge currency: Text, amount: Amount }
    payouts: Payout {
        id status currency: Text,
        amount: Amount,
        automatic: Option<bool>,
        arrival_date: Option<Time>,
    }
    balance_transactions: Transaction {
        payout source reporting_category currency: Text,
        amount fee net: Amount,
        created: Option<Time>,
    }
}

impl Invoice {
    /// When the invoice was issued. A draft has not been.
    pub fn issued_at(&self) -> Option<Time> {
        self.finalized_at.or(self.created).filter(|_| &*self.status != "draft")
    }

    pub fn void_at(&self) -> Option<Time> {
        self.voided_at.or(self.issued_at().filter(|_| &*self.status == "void"))
    }

    /// What the invoice bills before tax.
    pub fn net(&self) -> Amount {
        self.total - self.tax
    }
}

impl Charge {
    pub fn is_collected(&self) -> bool {
        &*self.status == "succeeded" && self.captured != Some(false)
    }
}

impl Refund {
    pub fn has_failed(&self) -> bool {
        matches!(&*self.status, "failed" | "canceled")
    }
}

impl Books {
    /// The payments that Stripe has collected for invoices.
    pub fn collected_payments(&self) -> impl Iterator<Item = &Payment> {
        self.invoice_payments.iter().filter(|payment| &*payment.status == "paid")
    }

    /// The payments that had no invoice, each with its time and currency. One that was attached to an invoice in a later
    /// month comes off again then.
    pub fn uninvoiced(&self, calendar: &Calendar) -> Vec<(Time, &str, Amount)> {
        let mut entries = Vec::new();
        for (charge, payments) in self.charges_with_payments() {
            let Some(at) = charge.created else { continue };
            let attached_at = payments.iter().map(|it| it.created.unwrap_or(at)).min();
            if attached_at.is_none_or(|attached_at| calendar.month(attached_at) > calendar.month(at)) {
                let amount = charge.amount_captured.filter(|it| !it.is_zero()).unwrap_or(charge.amount);
                entries.push((at, &*charge.currency, amount));
                entries.extend(attached_at.map(|at| (at, &*charge.currency, -amount)));
            }
        }
        entries
    }

    /// Each collected charge with the invoice payments that it made. A payment names its charge or its payment intent.
    pub fn charges_with_payments(&self) -> impl Iterator<Item = (&Charge, Vec<&Payment>)> {
        let by_source = Groups::of(self.collected_payments(), |it| either(&it.payment_intent, &it.charge));
        self.charges.iter().filter(|charge| charge.is_collected()).map(move |charge| {
            let sources = [&charge.payment_intent, &charge.id].into_iter().filter(|id| !id.is_empty());
            (charge, sources.flat_map(|id| by_source.get(id)).copied().collect())
        })
    }
}

/// Records by one of their ids. It is a sorted list, since a map of lists would take an allocation for each id.
pub struct Groups<'a, T> {
    records: Vec<&'a T>,
    key: fn(&T) -> &str,
}

impl<'a, T> Groups<'a, T> {
    pub fn of(records: impl IntoIterator<Item = &'a T>, key: fn(&T) -> &str) -> Self {
        let mut records: Vec<_> = records.into_iter().collect();
        records.sort_by(|a, b| key(a).cmp(key(b)));
        Self { records, key }
    }

    pub fn get(&self, id: &str) -> &[&'a T] {
        let rest = &self.records[self.records.partition_point(|it| (self.key)(it) < id)..];
        &rest[..rest.partition_point(|it| (self.key)(it) == id)]
    }
}

/// The first text, or the second if that is empty.
pub fn either<'a>(first: &'a str, second: &'a str) -> &'a str {
    if first.is_empty() { second } else { first }
}

/// The smallest coin of a currency, in major units.
pub fn coin(currency: &str) -> Amount {
    Decimal::new(1, STRIPE_DIALECT.decimals(currency) as u32)
}

/// Fills the books from tabs, a page at a time.
#[derive(Default)]
pub struct BooksReader {
    pub books: Books,
    texts: HashSet<Text>,
}

impl BooksReader {
    /// Adds the rows of a tab whose times are on the clock of `zone`. Returns how many of them were left out, since they
    /// have text in place of an amount or a time.
    pub fn add(&mut self, stream: &str, table: &FieldValues, zone: &TimeZone) -> usize {
        let columns = table.fields.iter().enumerate().map(|(at, (name, kind))| (name.as_str(), (at, *kind))).collect();
        let mut unreadable = 0;
        for values in &table.rows {
            if values.iter().zip(&table.fields).all(|(value, (_, kind))| is_readable(value, *kind)) {
                self.books.push(stream, &mut Cells { columns: &columns, values, zone, texts: &mut self.texts });
            } else {
                unreadable += 1;
            }
        }
        unreadable
    }

    pub fn finish(self) -> Books {
        self.books
    }
}

fn is_readable(value: &Value, kind: Option<CellKind>) -> bool {
    match (value, kind) {
        (Value::Number(number), _) => number.abs() < MAX_AMOUNT,
        (Value::Blank, _) | (_, None | Some(CellKind::Text | CellKind::Bool)) => true,
        (Value::Text(text), Some(CellKind::Time | CellKind::Date)) => Moment::parse(text).is_some(),
        _ => false,
    }
}

struct Cells<'a> {
    columns: &'a HashMap<&'a str, (usize, Option<CellKind>)>,
    values: &'a [Value],
    zone: &'a TimeZone,
    texts: &'a mut HashSet<Text>,
}

impl<'a> Cells<'a> {
    /// A field that has no column is blank.
    fn get(&self, field: &str) -> (&'a Value, Option<CellKind>) {
        self.columns.get(field).map_or((&Value::Blank, None), |&(at, kind)| (&self.values[at], kind))
    }
}

trait FromCell {
    fn read(row: &mut Cells<'_>, field: &str) -> Self;
}

impl FromCell for Text {
    fn read(row: &mut Cells<'_>, field: &str) -> Self {
        let text = row.get(field).0.canonical_text();
        row.texts.get_or_insert_with(text.as_str(), |text| text.into()).clone()
    }
}

impl FromCell for Option<bool> {
    fn read(row: &mut Cells<'_>, field: &str) -> Self {
        if let (Value::Bool(flag), _) = row.get(field) { Some(*flag) } else { None }
    }
}

/// The tab may have either unit. A cell's shortest digits are those that Stripe sent.
impl FromCell for Option<Amount> {
    fn read(row: &mut Cells<'_>, field: &str) -> Self {
        let (value, kind) = row.get(field);
        let amount: Decimal = value.canonical_text().parse().ok()?;
        let is_major = kind == Some(CellKind::Money);
        Some(if is_major { amount } else { amount * coin(&row.get("currency").0.canonical_text()) })
    }
}

impl FromCell for Amount {
    fn read(row: &mut Cells<'_>, field: &str) -> Self {
        Option::<Amount>::read(row, field).unwrap_or_default()
    }
}

impl FromCell for Option<Time> {
    fn read(row: &mut Cells<'_>, field: &str) -> Self {
        let instant = match row.get(field) {
            (Value::Number(serial), Some(CellKind::Time | CellKind::Date)) => dates::instant(*serial, row.zone),
            (Value::Number(seconds), _) => dates::from_unix(*seconds),
            (Value::Text(text), _) => Moment::parse(text)?.instant(row.zone),
            _ => None,
        };
        // A date cell can fall a microsecond short of its second.
        Some((instant?.as_millisecond() + 500).div_euclid(1000))
    }
}
