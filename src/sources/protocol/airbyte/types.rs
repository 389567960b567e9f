//! Airbyte's additions to JSON Schema: `airbyte_type`, and references to its well-known types.

use serde_json::Value as Json;

use crate::model::stream::{FieldType, Stream};
use crate::sources::protocol::numerals::{Numerals, branches};
use crate::sources::schema;

/// Gives the stream its fields and their time types, and returns those that hold numbers.
pub fn apply_schema(stream: &mut Stream, json_schema: &Json) -> Numerals {
    let mut standard = json_schema.clone();
    let properties = standard.get_mut("properties").and_then(Json::as_object_mut).into_iter().flatten();
    for (_, property) in properties {
        match branches(property).into_iter().filter_map(time_type).max_by_key(|found| *found == FieldType::Time) {
            Some(FieldType::Date) if property.get("format").is_none() => property["format"] = "date".into(),
            Some(FieldType::Time) => property["format"] = "date-time".into(),
            _ => {}
        }
    }
    schema::apply(stream, &standard);
    Numerals::new(json_schema, |_, branch| is_number(branch))
}

/// The type's name in lower case and without underscores, which is the same in both of its spellings.
fn type_name(schema: &Json) -> Option<String> {
    let well_known = || schema["$ref"].as_str()?.strip_prefix("WellKnownTypes.json#/definitions/");
    Some(schema["airbyte_type"].as_str().or_else(well_known)?.replace('_', "").to_lowercase())
}

/// A time of day has no date, so it stays text.
fn time_type(schema: &Json) -> Option<FieldType> {
    match type_name(schema)?.as_str() {
        "timestampwithtimezone" | "timestampwithouttimezone" => Some(FieldType::Time),
        "date" => Some(FieldType::Date),
        _ => None,
    }
}

/// A field that may be a number or a string keeps what each record has.
fn is_number(schema: &Json) -> bool {
    let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let has = |wanted: &str| types.iter().any(|name| name == wanted);
    matches!(type_name(schema).as_deref(), Some("integer" | "number" | "biginteger" | "bignumber"))
        || ((has("number") || has("integer")) && !has("string"))
}
