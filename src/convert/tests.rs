use pretty_assertions::assert_eq;

use super::*;
use crate::error::Warnings;
use crate::model::cell::CellKind::{self, Text, Time};
use crate::model::stream::{FieldType, Mode};

fn shape(json: &str) -> Result<Change> {
    let mut stream = Stream::new("s", Mode::FullCdc, vec!["id".into()]);
    stream.newer_than = Some("v".into());
    stream.types.extend(["v", "at"].map(|field| (field.to_owned(), FieldType::Time)));
    RecordConverter::new(Arc::new(stream), &Warnings::default()).upsert(&Fields::parse(json).unwrap())
}

fn last_cell(more: &str) -> (CellKind, Value) {
    let field = shape(&format!(r#"{{"id":"a","v":1,{more}}}"#)).unwrap().fields.pop().unwrap();
    (field.kind, field.value)
}

#[test]
fn cells_are_typed_by_what_is_known_of_their_field() {
    for (more, kind, value) in [
        (r#""at":864e9"#, Time, Value::Number(35_569.0)),
        (r#""x":"cut \ud83d""#, Text, Value::text("cut \u{fffd}")),
        (r#""x":{ "a b": [1.10, "Zo\u00eb\""] }"#, Text, Value::text(r#"{"a b":[1.10,"Zoë\""]}"#)),
    ] {
        assert_eq!(last_cell(more), (kind, value), "{more}");
    }
}

#[test]
fn the_short_way_to_a_cell_gives_what_the_general_one_does() {
    let long = format!("\"{}\"", "é".repeat(30_000));
    let edges = [255, 256].map(|length| format!("\"{}\"", "a".repeat(length)));
    let others = r#""" "a" "é,more.than.twenty-four.bytes" "\"" "a\\" "\n" "1" null true false 0 -0 -7 2147483648 1.0 1e2 [] {}"#;
    for declared in [None, Some(FieldType::Text), Some(FieldType::Time)] {
        let mut stream = Stream::new("s", Mode::FullCdc, vec!["id".into()]);
        stream.types.extend(declared.map(|declared| ("x".into(), declared)));
        stream.schema_typed.insert("x".into());
        for (name, in_dialect) in [("x", false), ("x", true), ("created", true)] {
            let mut rule = Rule::new(&stream, name, &Warnings::default()).unwrap();
            for input in others.split(' ').chain([&long, &edges[0], &edges[1], r#"" a ""#]).map(Input::Json) {
                let mut fields = Vec::new();
                rule.push(&stream, &input, in_dialect, &mut fields).unwrap();
                assert_eq!(fields, [rule.field(&stream, &input, in_dialect).unwrap()], "{name} {declared:?}");
            }
        }
    }
}

#[test]
fn the_version_has_one_cell_in_its_place() {
    let change = shape(r#"{"a":1,"v":86400,"id":"k","b":2}"#).unwrap();
    let cells: Vec<_> =
        change.fields.iter().map(|field| format!("{}={}", &*field.name, field.value.canonical_text())).collect();
    assert_eq!(cells, ["id=k", "a=1", "v=25570", "b=2"]);
}

#[test]
fn of_a_repeated_version_only_the_last_counts() {
    let [mut repeated, single] =
        [r#"{"id":"k","v":1e999,"v":86400}"#, r#"{"id":"k","v":86400}"#].map(|json| shape(json).unwrap());
    repeated.fields.dedup();
    assert_eq!(repeated, single);
}

#[test]
fn versions_finer_than_a_date_cell_still_differ() {
    for pair in [["1.0000001", "1.0000002"], [r#""2026-01-01T00:00:00.0000001Z""#, r#""2026-01-01T00:00:00.0000002Z""#]]
    {
        let [older, newer] = pair.map(|version| shape(&format!(r#"{{"id":"a","v":{version}}}"#)).unwrap());
        assert!(!older.beats(newer.version.as_ref(), false), "{pair:?}");
    }
}

#[test]
fn a_bad_record_is_named_with_its_cause() {
    for (json, message) in [
        (r#"{"id":null,"v":1}"#, r#"stream "s": the key field "id" is missing, null or empty"#),
        (
            r#"{"id":"a"}"#,
            r#"stream "s", key "a": the version field "v" is missing, null or empty: the record has the fields "id""#,
        ),
        (
            r#"{"id":"a","v":{}}"#,
            r#"stream "s", key "a": the version field "v" is an object or a list, which has no order"#,
        ),
        (r#"{"id":"\ud83d","v":1}"#, r#"stream "s": field "id": it has half of a UTF-16 surrogate pair"#),
    ] {
        assert_eq!(shape(json).unwrap_err().message, message);
    }
}
