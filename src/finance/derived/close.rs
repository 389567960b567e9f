//! The fields that only the close needs: what a line adds to MRR, where tax is owed, and how a credit note was settled.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use rust_decimal::Decimal;
use serde_json::Value as Json;

use super::fields::{self, included, set, sum, taxes};
use super::mrr::{self, Period, amount, list, number};
use crate::finance::books::coin;
use crate::sources::stripe::children::{first, id};

pub fn invoice(invoice: &mut Json) {
    let credited = ["pre_payment_credit_notes_amount", "post_payment_credit_notes_amount"];
    let shipping = &invoice["shipping_cost"];
    let shipping =
        number(&shipping["amount_total"]).map(|total| total - number(&shipping["amount_tax"]).unwrap_or_default());
    let fields = [
        ("written_off_at", invoice["status_transitions"]["marked_uncollectible_at"].clone()),
        ("shipping_amount", amount(shipping.unwrap_or_default())),
        ("credited_amount", amount(credited.iter().filter_map(|field| number(&invoice[field])).sum())),
    ];
    set(invoice, fields);
}

/// Before API version 2025-03-31, a note is wholly before or wholly after the payment, and names at most one refund.
pub fn credit_note(note: &mut Json, lines: &mut [Json]) {
    lines.iter_mut().for_each(fields::bill);
    let wholly_before = if note["type"] == "pre_payment" { note["total"].clone() } else { 0.into() };
    let refunds = list(&note["refunds"]).iter().map(|it| &it["refund"]).chain([&note["refund"]]);
    let fields = [
        ("tax", amount(sum(taxes(note)))),
        ("pre_payment_amount", first([&note["pre_payment_amount"], &wholly_before]).clone()),
        ("refund_ids", refunds.filter_map(id).collect::<Vec<_>>().join(" ").into()),
    ];
    set(note, fields);
}

pub fn invoice_item(item: &mut Json) {
    let origin = &item["parent"]["subscription_details"];
    let fields = [
        ("subscription", id(first([&origin["subscription"], &item["subscription"]])).into()),
        ("period_start", item["period"]["start"].clone()),
        ("period_end", item["period"]["end"].clone()),
    ];
    set(item, fields);
}

/// The price of a line or an invoice item that may count towards MRR: its id, or the object.
pub fn recurring_price(line: &Json) -> Option<&Json> {
    let recurs = line["proration"] == true || !line["subscription_item"].is_null() || line["type"] == "subscription";
    let price = first([&line["pricing"]["price_details"]["price"], &line["price"], &line["plan"]]);
    Some(price).filter(|price| recurs && !price.is_null() && !line["subscription"].is_null())
}

/// Sets what a line adds to MRR during its period. `discounts` are its invoice's, with their coupons.
pub fn line_mrr(line: &mut Json, price: &Json, discounts: &[Json]) {
    if price.is_string() {
        return set(line, [("mrr_note", mrr::UNPRICED.into())]);
    }
    let mut note = None;
    let period = Period::of(mrr::terms(price)).filter(|_| !mrr::is_metered(price));
    let (Some(period), Some(gross)) = (period, number(&line["amount"])) else { return };
    let (mut lasting, mut ending, mut ends_at) = (Decimal::ZERO, Decimal::ZERO, None);
    for applied in list(&line["discount_amounts"]) {
        let discount = discounts.iter().find(|it| id(it) == id(&applied["discount"])).unwrap_or(&Json::Null);
        note = note.or(mrr::coupon(discount).is_string().then_some(mrr::UNDISCOUNTED));
        let end = discount["end"].as_i64().filter(|&end| Some(end) < line["period"]["end"].as_i64());
        match end {
            _ if mrr::coupon(discount)["duration"] == "once" => {}
            Some(_) => (ending, ends_at) = (ending + sum([applied]), ends_at.max(end)),
            None => lasting += sum([applied]),
        }
    }
    let taxed = gross - fields::deductions(line);
    let tax_share = sum(included(taxes(line))).checked_div(taxed).unwrap_or_default();
    let scale = if line["proration"] == true { whole_periods(line, price) } else { Some(Decimal::ONE) };
    let monthly = |net: Decimal| scale.map(|scale| amount(period.monthly(net * (Decimal::ONE - tax_share) * scale)));
    let fields = [
        ("mrr", monthly(gross - lasting - ending).into()),
        ("mrr_after_discount", ends_at.and_then(|_| monthly(gross - lasting)).into()),
        ("discount_end", ends_at.into()),
        ("mrr_note", note.into()),
    ];
    set(line, fields);
}

/// How many times a proration's period fits in the billing period that ends with it.
fn whole_periods(line: &Json, price: &Json) -> Option<Decimal> {
    let (start, end) = (line["period"]["start"].as_i64()?, line["period"]["end"].as_i64()?);
    let terms = mrr::terms(price);
    let count = terms["interval_count"].as_i64().unwrap_or(1);
    let length = match terms["interval"].as_str()? {
        "day" => Span::new().try_days(count),
        "week" => Span::new().try_weeks(count),
        "month" => Span::new().try_months(count),
        _ => Span::new().try_years(count),
    };
    let ends = TimeZone::UTC.to_datetime(Timestamp::from_second(end).ok()?);
    let whole = ends.duration_since(ends.checked_sub(length.ok()?).ok()?);
    Decimal::from(whole.as_secs()).checked_div((end - start).into())
}

/// The tax rate behind one of a document's taxes: its id, or the object.
pub fn tax_rate(tax: &Json) -> &Json {
    first([&tax["tax_rate_details"]["tax_rate"], &tax["tax_rate"]])
}

/// Names a tax rate's jurisdiction, after its country and state, since many counties and cities share a name.
pub fn place(rate: &Json) -> Option<String> {
    let region: Vec<_> = ["country", "state"].iter().filter_map(|field| rate[field].as_str()).collect();
    let code = region.join("-");
    let name = rate["jurisdiction"].as_str().filter(|name| *name != code && !region.contains(name));
    let place = format!("{code} {}", name.unwrap_or_default()).trim().to_owned();
    Some(place).filter(|place| !place.is_empty()).or(id(rate).map(Into::into))
}

/// Sets a document's tax for each place, as JSON in major units. `places` has one for each of its taxes.
pub fn tax_by_place(document: &mut Json, places: Vec<Option<String>>) {
    let (mut sums, coin) = (BTreeMap::<_, Decimal>::new(), coin(document["currency"].as_str().unwrap_or_default()));
    for (place, tax) in places.into_iter().zip(taxes(document)).filter_map(|(place, tax)| Some((place?, tax))) {
        *sums.entry(place).or_default() += sum([tax]) * coin;
    }
    let cell: Json = sums.into_iter().map(|(place, tax)| (place, amount(tax))).collect();
    set(document, [("tax_by_place", Some(cell.to_string()).filter(|text| text != "{}").into())]);
}

/// Reads a cell that [`tax_by_place`] has filled.
pub fn read_places(cell: &str) -> Vec<(String, Decimal)> {
    let places: BTreeMap<String, Json> = serde_json::from_str(cell).unwrap_or_default();
    places.into_iter().filter_map(|(place, tax)| Some((place, number(&tax)?))).collect()
}
