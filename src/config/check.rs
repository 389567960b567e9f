//! Checks a config against its own schema before serde sees it, so that an error names the key and what is wanted,
//! and never the value. It knows only the keywords that the config types produce.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::child_path;
use crate::error::{Error, ErrorKind, Result, invalid};

const MAX_SHOWN_KEY_LEN: usize = 32;

pub fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Reduces a derived schema to plain keywords, and lets every key be null.
pub fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| !matches!(keyword.as_str(), "format" | "title") && !value.is_null());
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        properties.values_mut().for_each(tidy_member);
    }
    keywords.get_mut("additionalProperties").into_iter().for_each(tidy_member);
}

fn tidy_member(schema: &mut Value) {
    tidy(schema);
    if schema.get("type").is_some() {
        schema["type"] = types(schema).chain(["null"]).collect();
    }
    if schema.get("enum").is_some() {
        schema["enum"] = choices(schema).map(Some).chain([None]).collect();
    }
}

/// Checks `value`, and drops the keys that are null.
pub fn conform(value: &mut Value, schema: &Value, path: &str) -> Result<()> {
    if schema.get("enum").is_some() {
        return check_choice(value, schema, path);
    }
    if !types(schema).any(|name| is_of_type(value, name)) || !is_in_range(value, schema) {
        let error = invalid(path, format!("must be {}", wanted(schema)));
        let quotable = (value.is_number() || value.is_boolean()) && types(schema).any(|name| name == "string");
        return Err(if quotable { error.advise("If it is meant as text, quote it.") } else { error });
    }
    match value {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, item)| conform(item, &schema["items"], &format!("{path}[{index}]"))),
        Value::Object(object) if schema.get("additionalProperties").is_some() => {
            for (key, member) in object.iter_mut() {
                let member_schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                if !member_schema.is_object() {
                    return Err(unknown_key(key, schema, path));
                }
                if !member.is_null() {
                    conform(member, member_schema, &child_path(path, key))?;
                }
            }
            object.retain(|_, member| !member.is_null());
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Says in words what a schema accepts.
pub fn wanted(schema: &Value) -> String {
    if schema.get("enum").is_some() {
        return format!("one of {}", choices(schema).collect::<Vec<_>>().join(", "));
    }
    let describe = |name| match name {
        "integer" if schema.get("maximum").is_some() => {
            format!("a whole number from {} to {}", schema["minimum"], schema["maximum"])
        }
        "integer" => "a whole number".into(),
        "array" => "a list".into(),
        "object" => "an object".into(),
        name => format!("a {name}"),
    };
    types(schema).map(describe).collect::<Vec<_>>().join(" or ")
}

fn types(schema: &Value) -> impl Iterator<Item = &str> {
    let names = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    names.iter().filter_map(Value::as_str).filter(|name| *name != "null")
}

fn choices(schema: &Value) -> impl Iterator<Item = &str> {
    schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn is_of_type(value: &Value, name: &str) -> bool {
    match name {
        "string" => value.is_string(),
        "integer" => value.is_u64() || value.is_i64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => false,
    }
}

fn is_in_range(value: &Value, schema: &Value) -> bool {
    let bound = |keyword: &str, otherwise| schema[keyword].as_f64().unwrap_or(otherwise);
    value.as_f64().is_none_or(|number| (bound("minimum", f64::MIN)..=bound("maximum", f64::MAX)).contains(&number))
}

fn check_choice(value: &Value, schema: &Value, path: &str) -> Result<()> {
    let wanted = wanted(schema);
    match value.as_str() {
        Some(text) if choices(schema).any(|choice| choice == text) => Ok(()),
        Some(text) if !is_yaml_boolean(text) => {
            let error = invalid(path, format!("is unknown: it must be {wanted}"));
            Err(match nearest(text, choices(schema)) {
                Some(choice) => error.advise(format!("Did you mean `{choice}`?")),
                None => error,
            })
        }
        _ => Err(invalid(path, "must be a string, not a bare yes or no, a number, a list or an object")
            .advise(format!("Write {wanted}, and quote it."))),
    }
}

fn is_yaml_boolean(text: &str) -> bool {
    ["yes", "no", "y", "n", "on", "off"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn unknown_key(key: &str, schema: &Value, path: &str) -> Error {
    // A missing space or colon makes a value part of its key, so only a leading name is shown.
    let name = key.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').next().unwrap_or_default();
    let name = if name.len() > MAX_SHOWN_KEY_LEN { "" } else { name };
    let shown = if name == key { name.to_owned() } else { format!("{name}…") };
    let known = || schema["properties"].as_object().into_iter().flat_map(|object| object.keys()).map(String::as_str);
    let advice = match nearest(name, known()) {
        Some(known) => format!("Did you mean `{known}`?"),
        None => format!("The keys here are {}.", known().collect::<Vec<_>>().join(", ")),
    };
    Error::new(ErrorKind::Config, format!("config: unknown key `{}`", child_path(path, &shown))).advise(advice)
}

/// Each of our keys has the names that other tools give it.
const SYNONYMS: [(&str, &str); 12] = [
    (
        "key",
        "key_column key_field key_properties primary_key primary_key_column unique_key upsert_key merge_key id_column id_field pk",
    ),
    ("mode", "sync_mode write_mode destination_sync_mode load_method write_disposition"),
    ("newer_than", "newer_than_field cursor cursor_field replication_key version_field version_column"),
    ("tab", "sheet sheet_name worksheet tab_name tab_title title"),
    ("types", "column_type field_type dtype"),
    ("columns", "field select include"),
    ("exclude", "exclude_column exclude_field omit"),
    ("where", "filter"),
    ("refresh", "schedule cron interval every"),
    ("timezone", "tz zone"),
    ("spreadsheet_id", "spreadsheet spreadsheet_url spreadsheet_key sheet_id sheet_url"),
    ("service_account", "service_account_file service_account_json service_account_key service_account_info key_file"),
];

pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = bare(word);
    let distance = |candidate: &str| {
        let mut synonyms = SYNONYMS.iter().filter(|(key, _)| *key == candidate).flat_map(|(_, names)| names.split(' '));
        if synonyms.any(|name| bare(name) == word) {
            return Some(0);
        }
        let edits = strsim::damerau_levenshtein(&word, &bare(candidate));
        (edits <= if candidate.len() < 8 { 1 } else { 2 }).then_some(edits)
    };
    known.filter_map(|candidate| Some((distance(candidate)?, candidate))).min().map(|(_, candidate)| candidate)
}

/// Case, separators and a plural do not change what a name means.
fn bare(name: &str) -> String {
    let joined = name.to_lowercase().replace(['_', '-', ' '], "");
    joined.strip_suffix('s').unwrap_or(&joined).to_owned()
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    #[test]
    fn only_a_slip_or_a_synonym_gets_a_suggestion() {
        let known = ["key", "mode", "columns", "tab", "newer_than", "max_cells", "money"];
        for (word, expected) in [
            ("key_columns", Some("key")),
            ("primaryKeys", Some("key")),
            ("replication-key", Some("newer_than")),
            ("colums", Some("columns")),
            ("mdoe", Some("mode")),
            ("api_key", None),
            ("frozen_columns", None),
            ("max_rows", None),
            ("table", None),
        ] {
            assert_eq!(super::nearest(word, known.into_iter()), expected, "{word}");
        }
    }
}
