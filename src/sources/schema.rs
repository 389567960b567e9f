//! Reads a record's JSON Schema: its field names, its time types, and which numbers travel as strings so that no JSON
//! parser rounds them. A schema only adds to what the stream already has.

use hashbrown::HashSet;
use indexmap::IndexSet;
use serde_json::value::RawValue;
use serde_json::{Value, Value as Json};

use crate::convert::{Fields, Input};
use crate::model::stream::{FieldType, POSITION_FIELDS, Stream};

pub fn apply(stream: &mut Stream, schema: &Value) {
    let Some(properties) = schema["properties"].as_object() else { return };
    let accounts = schema["properties"]["_account_id"]["enum"].as_array().into_iter().flatten();
    stream.accounts.extend(accounts.filter_map(|account| Some(account.as_str()?.to_owned())));
    let mut fields: IndexSet<String> = stream.fields.drain(..).collect();
    for (field, property) in properties.iter().filter(|(field, _)| !POSITION_FIELDS.contains(&field.as_str())) {
        fields.insert(field.clone());
        if let Some(choices) = property["enum"].as_array().filter(|_| stream.editable.contains(field)) {
            stream.choices.insert(field.clone(), choices.iter().filter_map(Value::as_str).map(Into::into).collect());
        }
        if let Some(field_type) = time_type(property).filter(|_| !stream.types.contains_key(field)) {
            stream.types.insert(field.clone(), field_type);
            stream.schema_typed.insert(field.clone());
        }
    }
    stream.fields.extend(fields);
}

fn time_type(schema: &Value) -> Option<FieldType> {
    match schema["format"].as_str() {
        Some("unix-time" | "date-time") => Some(FieldType::Time),
        Some("date") => Some(FieldType::Date),
        // Where a field may be either, only a time shows all of it.
        _ => ["anyOf", "oneOf", "allOf"]
            .iter()
            .filter_map(|keyword| schema[keyword].as_array())
            .flatten()
            .filter_map(time_type)
            .max_by_key(|field_type| *field_type == FieldType::Time),
    }
}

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

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;
    use serde_json::json;

    use super::*;
    use crate::model::stream::FieldType::{Date, Time};
    use crate::model::stream::Mode;

    #[test]
    fn a_field_is_a_time_only_by_its_format() {
        for (property, expected) in [
            (json!({"type": "integer", "format": "unix-time"}), Some(Time)),
            (json!({"type": ["null", "string"], "format": "date-time"}), Some(Time)),
            (json!({"anyOf": [{"type": "null"}, {"allOf": [{"format": "date"}]}]}), Some(Date)),
            (json!({"oneOf": [{"format": "date-time"}, {"format": "date"}]}), Some(Time)),
            (json!({"type": "array", "items": {"format": "date"}}), None),
            (json!({"type": "integer"}), None),
            (json!(true), None),
        ] {
            let mut stream = Stream::new("s", Mode::AppendOnly, vec![]);
            apply(&mut stream, &json!({"properties": {"created": property}}));
            assert_eq!(stream.types.get("created").copied(), expected, "{property}");
        }
    }

    #[test]
    fn a_second_schema_adds_its_new_fields_on_the_right() {
        let mut stream = Stream::new("s", Mode::AppendOnly, vec![]);
        apply(&mut stream, &json!({"properties": {"z": {}, "_row_key": {}, "b": {}}}));
        apply(&mut stream, &json!({"properties": {"a": {}, "z": {}, "_row_number": {}}}));
        assert_eq!(stream.fields, ["z", "b", "a"]);
    }
}
