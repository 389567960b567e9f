//! Reads a stream's `where` and `exclude`. An error names the key, and never quotes a value.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use serde_json::{Map, Value};

use super::exclude::Exclusions;
use super::filter::{Bound, Condition, Filter, Literal, Test};
use crate::error::{Result, invalid};
use crate::model::decimal::Decimal;
use crate::model::paths;
use crate::model::stream::{Mode, Stream};

const COMPARISONS: [(&str, &[Ordering]); 4] =
    [("gt", &[Greater]), ("gte", &[Greater, Equal]), ("lt", &[Less]), ("lte", &[Less, Equal])];

pub fn read_filter(stream: &str, entries: Option<&Map<String, Value>>) -> Result<Filter> {
    let mut conditions = Vec::new();
    for (path, entry) in entries.into_iter().flatten() {
        let key = format!("streams.{stream}.where.{}", path.escape_debug());
        if path.trim().is_empty() {
            return Err(invalid(&format!("streams.{stream}.where"), "has an empty field name"));
        }
        let mut add = |operator: &str, operand: &Value, test| {
            conditions.push(Condition { path: path.clone(), test, text: format!("{path} {operator} {operand}") });
        };
        match entry {
            Value::Object(tests) if tests.is_empty() => {
                return Err(invalid(&key, "is empty").advise("Give it a value, a list of values, or an operator."));
            }
            Value::Object(tests) => {
                for (operator, operand) in tests {
                    add(
                        operator,
                        operand,
                        read_test(&format!("{key}.{}", operator.escape_debug()), operator, operand)?,
                    );
                }
            }
            values => add("is", values, Test::OneOf(read_literals(&key, values)?)),
        }
    }
    Ok(Filter(conditions))
}

fn read_test(key: &str, operator: &str, operand: &Value) -> Result<Test> {
    if operator == "not" {
        return read_literals(key, operand).map(Test::NoneOf);
    }
    let Some((_, ways)) = COMPARISONS.into_iter().find(|(name, _)| *name == operator) else {
        return Err(invalid(key, "is not an operator").advise(
            "The operators are not, gt, gte, lt and lte. For equality, give the value or a list of values alone.\n\
             Name a nested field by its dotted path, as in `address.country: DE`.",
        ));
    };
    let bound = match operand {
        Value::Number(number) => Bound::parse(&number.to_string()),
        Value::String(text) => Bound::parse(text),
        _ => None,
    };
    bound.map(|bound| Test::Compare(ways, bound)).ok_or_else(|| {
        invalid(key, "must be a number, a date or a time")
            .advise("Write, for instance, `100`, `2026-01-31`, `today`, `12 months ago` or `in 30 days`.")
    })
}

/// Text such as `> 0` or `12 months ago` would equal no value, and so empty the tab.
fn is_meant_as_bound(text: &str) -> bool {
    let operand = text.trim_start_matches(['<', '>', '=', '!']);
    match Bound::parse(operand) {
        Some(Bound::Rolling(_) | Bound::Today) => true,
        Some(Bound::Number(_) | Bound::Fixed(_)) => operand != text,
        None => false,
    }
}

fn read_literals(key: &str, values: &Value) -> Result<Vec<Literal>> {
    if values.as_str().is_some_and(is_meant_as_bound) {
        return Err(invalid(key, "reads like a bound, but would be compared as text").advise(
            "Put a bound under gt, gte, lt or lte, as in `{gt: 0}` or `{gte: 12 months ago}`.\n\
             To match this very text, put it in a list.",
        ));
    }
    let literal = |value: &Value| match value {
        Value::Null => Some(Literal::Null),
        Value::Bool(flag) => Some(Literal::Bool(*flag)),
        Value::Number(number) => Decimal::parse(&number.to_string()).map(Literal::Number),
        Value::String(text) if text.is_empty() => Some(Literal::Null),
        Value::String(text) => Some(Literal::Text(text.clone())),
        Value::Array(_) | Value::Object(_) => None,
    };
    let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
    let literals = values.iter().map(literal).collect::<Option<Vec<_>>>().filter(|literals| !literals.is_empty());
    literals.ok_or_else(|| {
        invalid(key, "must be a value, or a list of one or more values")
            .advise("A value is text, a number, true, false or null.")
    })
}

pub fn read_exclusions(stream: &str, paths: Option<&[String]>) -> Result<Exclusions> {
    let paths = paths.unwrap_or_default();
    if paths.iter().any(|path| path.trim().is_empty()) {
        return Err(invalid(&format!("streams.{stream}.exclude"), "has an empty field name"));
    }
    Ok(Exclusions(paths.to_vec()))
}

/// Makes sure that the tab holds what its rows are later judged by: the key, the version and a rolling window's field.
pub fn keep_needed_fields(stream: &mut Stream) -> Result<()> {
    // The other modes are sent all the records each time, and so need nothing from the row.
    let is_incremental = matches!(stream.mode, Mode::FullCdc | Mode::AppendOnly);
    let windows: Vec<_> = stream.filter.expiring().filter(|_| is_incremental).map(|(path, _)| path).collect();
    let needed = (stream.key.iter().map(|path| (path.as_str(), "is part of the key")))
        .chain(stream.version_field().map(|path| (path, "is the version")))
        .chain(stream.editable.iter().map(|path| (path.as_str(), "is editable")))
        .chain(windows.iter().map(|&path| (path, "tells when a row leaves the window in `where`")));
    for (path, role) in needed {
        if stream.exclude.covers(path) {
            let key = format!("streams.{}.exclude", stream.name);
            return Err(invalid(&key, format!("would hide {path:?}, which {role}")).advise("Take it off the list."));
        }
    }
    let Some(columns) = &mut stream.columns else { return Ok(()) };
    for path in windows {
        if columns.keys().all(|column| paths::under(path, column).is_none()) {
            columns.insert(path.into(), None);
        }
    }
    Ok(())
}

/// Lists each path that the settings name, with its option. Call it before a schema adds types of its own.
pub fn named_paths(stream: &Stream) -> Vec<(&'static str, String)> {
    let columns = stream.columns.iter().flat_map(|columns| columns.keys()).map(|path| ("columns", path));
    let named = (stream.filter.0.iter().map(|condition| ("where", &condition.path)))
        .chain(columns)
        .chain(stream.exclude.0.iter().map(|path| ("exclude", path)))
        .chain(stream.editable.iter().filter(|path| !path.contains('.')).map(|path| ("editable", path)))
        .chain(stream.types.keys().map(|path| ("types", path)));
    let mut named: Vec<_> = named.map(|(option, path)| (option, path.clone())).collect();
    named.dedup();
    named
}
