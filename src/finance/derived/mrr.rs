//! The monthly recurring revenue of a subscription's items, in minor units. docs/finance.md states the rules.

use rust_decimal::Decimal;
use serde_json::Value as Json;

use super::fields::{included, sum, taxes};
use crate::sources::stripe::children::id;

/// The note of an item whose price lacks an amount, its tiers or a known interval.
pub const UNPRICED: &str = "price unknown";
/// The note of an item that is counted without a discount that it has.
pub const UNDISCOUNTED: &str = "discount unknown";
/// The note of an item whose price may include tax, at a rate that no invoice shows.
const UNTAXED: &str = "tax unknown";
/// Each note that puts a figure in doubt, and what it does to the item.
pub const DOUBTS: [(&str, &str); 3] = [
    (UNPRICED, "is left out"),
    (UNDISCOUNTED, "is counted in full"),
    (UNTAXED, "is counted with any tax in its price"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Monthly {
    /// The monthly amount, or `None` if the item cannot be priced.
    pub amount: Option<Decimal>,
    /// Why the amount is zero, or what it lacks.
    pub note: Option<String>,
}

/// An item that counts.
struct Counted<'a> {
    index: usize,
    product: Option<&'a str>,
    period: Period,
    amount: Decimal,
    lacks_a_discount: bool,
}

/// A billing period of `months / parts` months. It stays a fraction, so that only the last step divides.
#[derive(Clone, Copy)]
pub struct Period {
    months: Decimal,
    parts: Decimal,
}

impl Period {
    pub fn of(terms: &Json) -> Option<Self> {
        let count = number(&terms["interval_count"]).unwrap_or(Decimal::ONE);
        let (months, parts) = match terms["interval"].as_str()? {
            "day" => (1, 30),
            "week" => (12, 52),
            "month" => (1, 1),
            "year" => (12, 1),
            _ => return None,
        };
        (count >= Decimal::ONE).then(|| Self { months: count * Decimal::from(months), parts: parts.into() })
    }

    pub fn monthly(self, amount: Decimal) -> Decimal {
        amount * self.parts / self.months
    }
}

/// Why none of a subscription counts, if that is so.
pub fn exclusion(subscription: &Json) -> Option<&str> {
    match subscription["status"].as_str().unwrap_or("no status") {
        "active" | "past_due" if is_leaving(subscription) => Some("set to cancel"),
        "active" | "past_due" => None,
        status => Some(status),
    }
}

/// The customer portal sets only `cancel_at`, to the latest end of an item's period. A later date is a fixed term.
fn is_leaving(subscription: &Json) -> bool {
    let owners = list(&subscription["items"]["data"]).iter().chain([subscription]);
    let period_end = owners.filter_map(|it| it["current_period_end"].as_i64()).max();
    subscription["cancel_at_period_end"] == true
        || subscription["cancel_at"].as_i64().is_some_and(|cancel_at| Some(cancel_at) <= period_end)
}

/// Whether only an invoice can show how much tax an item's price includes, since Stripe Tax works it out.
pub fn needs_invoice(subscription: &Json, item: &Json) -> bool {
    let behavior = &in_currency(price(item), &subscription["currency"])["tax_behavior"];
    subscription["automatic_tax"]["enabled"] == true && behavior != "exclusive"
}

/// An amount less the tax that an item's price includes. An item's own tax rates override its subscription's.
fn without_tax(amount: Decimal, subscription: &Json, item: &Json) -> Option<Decimal> {
    if needs_invoice(subscription, item) && !amount.is_zero() {
        let invoice = &subscription["latest_invoice"];
        let net = number(&invoice["total"])? - sum(taxes(invoice));
        return amount.checked_mul(net)?.checked_div(net + sum(included(taxes(invoice))));
    }
    let own = list(&item["tax_rates"]);
    let rates = if own.is_empty() { list(&subscription["default_tax_rates"]) } else { own };
    let percent: Decimal = included(rates).filter_map(|rate| number(&rate["percentage"])).sum();
    (amount * Decimal::ONE_HUNDRED).checked_div(Decimal::ONE_HUNDRED + percent)
}

/// An item's price, or its plan in the oldest shape.
pub fn price(item: &Json) -> &Json {
    if item["price"].is_object() { &item["price"] } else { &item["plan"] }
}

/// The part of a price that has its interval.
pub fn terms(price: &Json) -> &Json {
    if price["recurring"].is_object() { &price["recurring"] } else { price }
}

pub fn is_metered(price: &Json) -> bool {
    terms(price)["usage_type"] == "metered"
}

/// The part of a price or a coupon that has its amounts in `currency`.
pub fn in_currency<'a>(object: &'a Json, currency: &Json) -> &'a Json {
    match currency.as_str() {
        Some(code) if object["currency"].is_string() && object["currency"] != code => &object["currency_options"][code],
        _ => object,
    }
}

pub fn unit_amount(amounts: &Json) -> Option<Decimal> {
    ["unit_amount_decimal", "unit_amount", "amount_decimal", "amount"].iter().find_map(|name| number(&amounts[name]))
}

/// The discounts of a subscription or an item. The 2024 shape has one in `discount`, and its id in `discounts` too.
pub fn discounts(owner: &Json) -> Vec<&Json> {
    let single = Some(&owner["discount"]).filter(|discount| discount.is_object());
    match list(&owner["discounts"]) {
        [] => single.into_iter().collect(),
        listed => listed.iter().map(|it| single.filter(|single| single["id"] == *it).unwrap_or(it)).collect(),
    }
}

pub fn coupon(discount: &Json) -> &Json {
    if discount["coupon"].is_null() { &discount["source"]["coupon"] } else { &discount["coupon"] }
}

/// Values each of a subscription's items at the Unix time `now`.
pub fn monthly(subscription: &Json, items: &[Json], now: i64) -> Vec<Monthly> {
    let currency = &subscription["currency"];
    let zero = |why: &str| Monthly { amount: Some(Decimal::ZERO), note: Some(why.into()) };
    let mut values = Vec::new();
    let mut counted = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let price = price(item);
        let exclusion = exclusion(subscription)
            .or(is_metered(price).then_some("metered"))
            .or((!item["current_trial"].is_null()).then_some("trialing"));
        values.push(exclusion.map_or_else(|| Monthly { amount: None, note: Some(UNPRICED.into()) }, zero));
        if let (None, Some(period), Some(charge)) = (exclusion, Period::of(terms(price)), charge(item, currency)) {
            let amount = period.monthly(charge);
            let mut own = [Counted { index, product: id(&price["product"]), period, amount, lacks_a_discount: false }];
            discounts(item).into_iter().for_each(|discount| subtract(discount, &mut own, currency, now));
            counted.extend(own);
        }
    }
    discounts(subscription).into_iter().for_each(|discount| subtract(discount, &mut counted, currency, now));
    for item in counted {
        let net = without_tax(item.amount, subscription, &items[item.index]);
        let note = item.lacks_a_discount.then_some(UNDISCOUNTED).or(net.is_none().then_some(UNTAXED));
        values[item.index] = Monthly { amount: net.or(Some(item.amount)), note: note.map(Into::into) };
    }
    values
}

/// What an item costs for one period, before discounts.
fn charge(item: &Json, currency: &Json) -> Option<Decimal> {
    let price = price(item);
    let amounts = in_currency(price, currency);
    let quantity = number(&item["quantity"]).unwrap_or(Decimal::ONE);
    if price["billing_scheme"] == "tiered" {
        return tiered(list(&amounts["tiers"]), price["tiers_mode"] == "volume", quantity);
    }
    let packing =
        if price["transform_quantity"].is_object() { &price["transform_quantity"] } else { &price["transform_usage"] };
    let units = match number(&packing["divide_by"]).filter(|size| *size >= Decimal::ONE) {
        Some(size) if packing["round"] == "down" => (quantity / size).floor(),
        Some(size) => (quantity / size).ceil(),
        None => quantity,
    };
    Some(units * unit_amount(amounts)?)
}

/// Volume pricing charges every unit at the tier that is reached, and graduated pricing each at its own.
fn tiered(tiers: &[Json], is_volume: bool, quantity: Decimal) -> Option<Decimal> {
    let (mut total, mut below) = (Decimal::ZERO, Decimal::ZERO);
    for tier in tiers {
        let unit = unit_amount(tier).unwrap_or_default();
        let flat = number(&tier["flat_amount_decimal"]).or(number(&tier["flat_amount"])).unwrap_or_default();
        let top = number(&tier["up_to"]).map_or(quantity, |limit| limit.min(quantity));
        total += (top - below) * unit + flat;
        below = top;
        if top == quantity {
            return Some(if is_volume { quantity * unit + flat } else { total });
        }
    }
    None
}

/// Takes a discount off the items that it covers. A fixed amount is shared among them by their value.
fn subtract(discount: &Json, items: &mut [Counted<'_>], currency: &Json, now: i64) {
    let coupon = coupon(discount);
    if coupon["duration"] == "once" || discount["end"].as_i64().is_some_and(|end| end <= now) {
        return;
    }
    let products = list(&coupon["applies_to"]["products"]);
    let is_covered =
        |item: &&mut Counted<'_>| products.is_empty() || products.iter().any(|it| it.as_str() == item.product);
    let mut covered: Vec<_> = items.iter_mut().filter(is_covered).collect();
    let total: Decimal = covered.iter().map(|item| item.amount).sum();
    // A fixed discount comes off each invoice, and the item with the shortest period says how often there is one.
    let fixed = number(&in_currency(coupon, currency)["amount_off"])
        .and_then(|off| covered.iter().map(|item| item.period.monthly(off)).max());
    for item in &mut covered {
        match (number(&coupon["percent_off"]), fixed) {
            (Some(percent), _) => item.amount -= item.amount * percent.min(Decimal::ONE_HUNDRED) / Decimal::ONE_HUNDRED,
            (None, Some(off)) if off >= total => item.amount = Decimal::ZERO,
            (None, Some(off)) => item.amount -= off * (item.amount / total),
            (None, None) => item.lacks_a_discount = true,
        }
    }
}

/// No amount or quantity at Stripe is near this, and products of smaller numbers cannot overflow.
const MAX_NUMBER: i64 = 1_000_000_000_000;

/// Reads a number, or the text of one as in `unit_amount_decimal`.
pub fn number(json: &Json) -> Option<Decimal> {
    let number: Decimal = match json {
        Json::Number(number) => number.to_string().parse().ok()?,
        other => other.as_str()?.parse().ok()?,
    };
    (number.abs() <= MAX_NUMBER.into()).then_some(number)
}

/// Writes an amount in minor units, with no more digits than a cell gives back.
pub fn amount(amount: Decimal) -> Json {
    let whole_digits = amount.abs().trunc().to_string().len() as u32;
    let rounded = amount.round_dp(15_u32.saturating_sub(whole_digits).min(6)).normalize();
    serde_json::from_str(&rounded.to_string()).unwrap_or_default()
}

pub fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}
