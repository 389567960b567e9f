use super::*;
use crate::sources::fuzz;
use crate::sources::protocol::NoSettings;
use crate::sources::protocol::catalog::Catalog;

const CATALOG: &str = r#"{"streams": [{"stream": {"name": "log"}}, {"stream": {
    "name": "s", "primary_key": [["id"], ["owner", "id"]], "newer_than_field": "at", "soft_delete_field": "owner.gone",
    "json_schema": {"properties": {"at": {"format": "unix-time"}, "day": {"format": "date"}}}}}]}"#;

const SEEDS: [&str; 4] = [
    r#"{"type":"record","record":{"stream":"s","data":{"id":"a\u00e9","owner":{"id":7,"gone":0},"at":1767225600,"day":"2026-01-02","n":-1.5e3}}}"#,
    r#"{"type":"record","record":{"stream":"s","data":{"id":1,"owner":{"id":"x"},"at":"2026-01-02T03:04:05Z"},"recordDeleted":true}}"#,
    r#"{"type":"record","record":{"stream":"log","data":{"id":"cus_1","object":"customer","created":1,"list":[{"a": null}],"deleted":false}}}"#,
    "{\"type\":\"source_state\",\"source_state\":{\"state_type\":\"global\",\"data\":{}}}\r\n{\"type\":\"log\",\"log\":{}}\n",
];

#[test]
fn fuzz_engine() {
    let catalog =
        Catalog::from_json(CATALOG.parse().unwrap()).unwrap().streams(&NoSettings, &Warnings::default()).unwrap();
    fuzz::run(&SEEDS, move |input| {
        let (mut engine, mut lines) = (Converters::new(catalog.clone(), &Warnings::default()), Lines::new(input));
        while let Some(Line { text, fault, .. }) = lines.next_line().unwrap() {
            match fault.map_or_else(|| parse(&text), Err) {
                Ok(Parsed::Record(record)) => {
                    if let Event::Change { stream, change } = engine.event(&"line", &text, &record) {
                        assert_eq!(change.key.is_none(), stream.key.is_empty());
                    }
                }
                Ok(Parsed::Checkpoint | Parsed::Other) => {}
                Err(error) => assert!(engine.attribute(&text, error.clone()).1.message.ends_with(&error.message)),
            }
        }
    });
}
