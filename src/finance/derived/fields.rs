//! The fields that the finance preset adds. Each reads the same from the 2024 shape of the API and from the current one.

use rust_decimal::Decimal;
use serde_json::Value as Json;

use super::mrr::{self, Monthly, amount, list, number};
use crate::sources::stripe::children::{first, id};

pub fn set<const N: usize>(object: &mut Json, fields: [(&str, Json); N]) {
    if let Some(object) = object.as_object_mut() {
        object.extend(fields.map(|(name, value)| (name.to_owned(), value)));
    }
}

pub fn sum<'a>(entries: impl IntoIterator<Item = &'a Json>) -> Decimal {
    entries.into_iter().filter_map(|entry| number(&entry["amount"])).sum()
}

/// The taxes of an invoice, a credit note or a line of either.
pub fn taxes(owner: &Json) -> &[Json] {
    list(first(["total_taxes", "total_tax_amounts", "taxes", "tax_amounts"].map(|field| &owner[field])))
}

/// The taxes that a price includes.
pub fn included(taxes: &[Json]) -> impl Iterator<Item = &Json> {
    taxes.iter().filter(|tax| tax["inclusive"] == true || tax["tax_behavior"] == "inclusive")
}

/// A line's discounts and credit grants. `pretax_credit_amounts` repeats the discounts.
pub fn deductions(line: &Json) -> Decimal {
    let grants = list(&line["pretax_credit_amounts"]).iter().filter(|credit| credit["type"] != "discount");
    sum(list(&line["discount_amounts"]).iter().chain(grants))
}

/// Sets the amounts of a line of an invoice or a credit note.
pub fn bill(line: &mut Json) {
    let billed = number(&line["amount"]).map(|gross| gross - deductions(line) - sum(included(taxes(line))));
    let fields = [
        ("discount_amount", amount(sum(list(&line["discount_amounts"])))),
        ("tax", amount(sum(taxes(line)))),
        ("billed", billed.map(amount).into()),
    ];
    set(line, fields);
}

pub fn payment(payment: &mut Json) {
    let fields = [
        ("paid_at", payment["status_transitions"]["paid_at"].clone()),
        ("payment_intent", id(&payment["payment"]["payment_intent"]).into()),
        ("charge", id(&payment["payment"]["charge"]).into()),
    ];
    set(payment, fields);
}

pub fn invoice(invoice: &mut Json, lines: &mut [Json]) {
    lines.iter_mut().for_each(|it| line(it, invoice));
    let subscription = first([&invoice["subscription"], &invoice["parent"]["subscription_details"]["subscription"]]);
    let fields = [
        ("subscription", id(subscription).into()),
        ("finalized_at", invoice["status_transitions"]["finalized_at"].clone()),
        ("paid_at", invoice["status_transitions"]["paid_at"].clone()),
        ("voided_at", invoice["status_transitions"]["voided_at"].clone()),
        ("discount_amount", amount(sum(list(&invoice["total_discount_amounts"])))),
        ("tax", amount(number(&invoice["tax"]).unwrap_or(sum(taxes(invoice))))),
    ];
    set(invoice, fields);
}

fn line(line: &mut Json, invoice: &Json) {
    bill(line);
    let fields = [
        ("invoice_number", invoice["number"].clone()),
        ("period_start", line["period"]["start"].clone()),
        ("period_end", line["period"]["end"].clone()),
    ];
    set(line, fields);
}

/// `items` must be all of the subscription's, and `values` has one for each.
pub fn subscription(subscription: &mut Json, items: &mut [Json], values: Vec<Monthly>) {
    let total: Option<Decimal> = values.iter().map(|value| value.amount).sum();
    let mut doubts = mrr::DOUBTS.into_iter().map(|(note, _)| note);
    let doubt = doubts.find(|&doubt| values.iter().any(|it| it.note.as_deref() == Some(doubt)));
    // The current shape has a period for each item. The subscription renews when the first of them ends.
    let times = |name: &'static str| items.iter().chain([&*subscription]).filter_map(move |it| it[name].as_i64());
    let fields = [
        ("current_period_start", times("current_period_start").max().into()),
        ("current_period_end", times("current_period_end").min().into()),
        ("mrr", total.map(amount).into()),
        ("mrr_note", mrr::exclusion(subscription).or(doubt).into()),
    ];
    set(subscription, fields);
    items.iter_mut().zip(values).for_each(|(it, value)| item(it, subscription, value));
}

fn item(item: &mut Json, subscription: &Json, value: Monthly) {
    let price = mrr::price(item);
    let fields = [
        ("customer", id(&subscription["customer"]).into()),
        ("status", subscription["status"].clone()),
        ("interval", mrr::terms(price)["interval"].clone()),
        ("interval_count", mrr::terms(price)["interval_count"].clone()),
        ("mrr", value.amount.map(amount).into()),
        ("mrr_note", value.note.into()),
    ];
    set(item, fields);
}
