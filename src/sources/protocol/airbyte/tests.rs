use std::cell::RefCell;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::catalog::ConfiguredCatalog;
use super::*;
use crate::error::Warnings;

use crate::sources::fuzz;
use crate::sources::protocol::NoSettings;

/// Keeps the checkpoints, and skips every bad record.
#[derive(Default)]
struct Checkpoints(RefCell<Vec<String>>);

impl Sink for Checkpoints {
    fn warnings(&self) -> &Warnings {
        static WARNINGS: std::sync::LazyLock<Warnings> = std::sync::LazyLock::new(Warnings::default);
        &WARNINGS
    }

    fn send(&self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Checkpoint(line) | Event::StreamCheckpoint { line, .. } => self.0.borrow_mut().push(line),
            Event::Change { stream, change } => assert_eq!(change.key.is_none(), stream.key.is_empty()),
            _ => {}
        }
        Ok(())
    }
}

fn resolve(streams: Json) -> Result<Vec<ResolvedStream>> {
    ConfiguredCatalog::from_json(json!({"streams": streams}))?.resolve(&NoSettings, &[], &Warnings::default())
}

const SEEDS: [&str; 3] = [
    r#"{"type":"RECORD","record":{"stream":"s","namespace":"n","data":{"id":"7","owner":{"id":null},"at":"2026-01-02T03:04:05Z"}}}
{"type":"STATE","state":{"type":"STREAM","id":5,"stream":{"stream_descriptor":{"name":"s","namespace":"n"},"stream_state":{}}}}"#,
    r#"{"type":"RECORD","record":{"stream":"s","data":{"id":1,"at":null,"_ab_cdc_deleted_at":"2026-01-01"}},"state":null}
{"type":"STATE","state":{"type":"GLOBAL","global_":{"stream_states":[{"stream_descriptor":{"name":"log"}}]}}}"#,
    r#"{"type":"TRACE","trace":{"type":"STREAM_STATUS","stream_status":{"stream_descriptor":{"name":"log"},"status":"COMPLETE"}}}
{"type":"STATE","state":{"data":{"a":[1.5]}}}"#,
];

#[test]
fn fuzz_airbyte() {
    let properties = json!({"id": {"type": "integer"}, "owner": {}, "at": {"airbyte_type": "timestamp_with_timezone"}});
    let catalog = json!([
        {"stream": {"name": "log"}, "destination_sync_mode": "overwrite"},
        {"stream": {"name": "s", "namespace": "n", "json_schema": {"properties": properties}},
         "destination_sync_mode": "append_dedup", "primary_key": [["id"], ["owner", "id"]], "cursor_field": ["at"]},
    ]);
    fuzz::run(&SEEDS, move |input| {
        let sink = Checkpoints::default();
        Airbyte::new(resolve(catalog.clone()).unwrap()).read(input, &sink).ok();
        for line in sink.0.take() {
            assert!(!line.contains(['\r', '\n']) && line.contains(r#""destinationStats":{"recordCount":"#), "{line}");
            serde_json::from_str::<serde::de::IgnoredAny>(&line).unwrap();
        }
    });
}

#[test]
fn a_cursor_that_the_source_defines_wins() {
    for (is_fixed, chosen, expected) in
        [(json!(true), json!(["a"]), "d.e"), (json!(null), json!(["a"]), "a"), (json!(false), json!([]), "d.e")]
    {
        let stream = json!({"name": "s", "source_defined_cursor": is_fixed, "default_cursor_field": ["d", "e"]});
        let entry = json!({"stream": stream, "destination_sync_mode": "append_dedup", "cursor_field": chosen});
        assert_eq!(resolve(json!([entry])).unwrap()[0].stream.newer_than.as_deref(), Some(expected));
    }
}

#[test]
fn a_wrong_catalog_says_where() {
    for (entry, expected) in [
        (json!({"stream": {"name": "s"}}), "streams[0]: missing field `destination_sync_mode`"),
        (json!({"stream": {"name": "s"}, "destination_sync_mode": "update"}), "unknown variant `update`"),
        (
            json!({"stream": {"name": "s"}, "destination_sync_mode": "append", "minimum_generation_id": 2}),
            r#"stream "s": `minimum_generation_id` is above `generation_id`"#,
        ),
    ] {
        let error = resolve(json!([entry])).err().unwrap();
        assert!(error.kind == ErrorKind::Config && error.message.contains(expected), "{error}");
    }
}
