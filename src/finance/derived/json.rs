//! Reads the parts of a Stripe object that come in more than one form.

use rust_decimal::Decimal;
use serde_json::Value as Json;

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
