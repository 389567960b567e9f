//! Numbers that a protocol sends as strings, so that no JSON parser on the way rounds them.

use hashbrown::HashSet;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::convert::{Fields, Input};

/// The fields of a stream whose numbers may travel as strings.
pub struct Numerals(HashSet<String>);

impl Numerals {
    /// `is_numeral` is asked about each property of the schema, and about each of its branches.
    pub fn new(schema: &Json, is_numeral: impl Fn(&str, &Json) -> bool) -> Self {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let chosen = properties.filter(|(field, property)| branches(property).iter().any(|it| is_numeral(field, it)));
        Self(chosen.map(|(field, _)| field.clone()).collect())
    }

    pub fn unquote(&self, fields: &mut Fields<'_>) {
        for (_, input) in fields.0.iter_mut().filter(|(name, _)| self.0.contains(&**name)) {
            if let Some(number) = input.json().and_then(quoted_number) {
                *input = Input::Json(number);
            }
        }
    }
}

/// A schema, and all that it combines.
pub fn branches(schema: &Json) -> Vec<&Json> {
    let combined = ["anyOf", "oneOf", "allOf"].iter().filter_map(|keyword| schema[keyword].as_array());
    std::iter::once(schema).chain(combined.flatten().flat_map(branches)).collect()
}

/// The number inside a JSON string. `"NaN"` and `"Infinity"` hold none, and stay text.
fn quoted_number(json: &str) -> Option<&str> {
    let number = serde_json::from_str::<&RawValue>(json.strip_prefix('"')?.strip_suffix('"')?).ok()?.get();
    number.starts_with(|first: char| first == '-' || first.is_ascii_digit()).then_some(number)
}
