//! A bad record fails the run, or is set aside with its reason.

use std::fs;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::Sandbox;
use crate::support::engine::{CHECKPOINT, WRITE, ids, message, puts, write};
use crate::support::process::assert_mentions;
use crate::support::stream::sync_by_id;

#[test]
fn a_record_with_too_many_fields_is_a_bad_record() {
    let wide = |id: &str, fields: usize| -> Json {
        [("id".into(), json!(id))].into_iter().chain((0..fields).map(|n| (format!("{id}{n}"), json!(1)))).collect()
    };
    let refused = sync_by_id(&Sandbox::default(), "--mode full_cdc", [wide("a", 1), wide("b", 700)]).exits(1);
    assert_mentions(&refused.stderr, &["line 2", "key \"b\"", "too many fields", "`columns`"]);

    // The fields of `d` would fit alone, but not beside those of `a`.
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip", "rejects_file": "rejects.jsonl"}));
    let records = [wide("a", 400), wide("b", 700), wide("b", 700), wide("c", 20_000), wide("d", 400), wide("e", 1)];
    assert_mentions(&sync_by_id(&sandbox, "--mode full_cdc", records).exits(0).stdout, &["4 bad records skipped"]);
    assert_eq!(sandbox.by_id("s", "id").into_keys().collect::<Vec<_>>(), ["a", "e"]);
}

const REJECTS: &str = "sheetsync-rejects.jsonl";

fn rejects(sandbox: &Sandbox) -> Vec<Json> {
    let text = fs::read_to_string(sandbox.folder().join(REJECTS)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bad_line_fails_the_run_or_is_kept_with_its_reason() {
    let start = r#"{"type":"record","record":{"stream":"s","data":{"id":7,"x":"#;
    let after_start = |rest: &[u8]| [start.as_bytes(), rest].concat();
    let (ours, none) = (json!("s"), Json::Null);
    let cases: [(Vec<u8>, &Json, &str, usize); 8] = [
        (after_start(b"1}}}"), &ours, "stream \"s\", key \"7\": the version field", 1),
        (after_start(b"oops"), &ours, "stream \"s\", key \"7\": not a message", 0),
        (after_start(b"\"\xff\"}}}"), &ours, "stream \"s\", key \"7\": invalid UTF-8", 0),
        (after_start(&[b'['; 200]), &ours, "stream \"s\", key \"7\": JSON nesting", 0),
        (after_start(&vec![b'1'; 17 << 20]), &ours, "stream \"s\", key \"7\": the line is longer", 0),
        (
            puts(7..8, 1).trim().replacen("record", "RECORD", 1).into(),
            &ours,
            "stream \"s\", key \"7\": the sync engine",
            0,
        ),
        (br#"{"type":"Source_State"}"#.into(), &none, "the sync engine has no message of type", 0),
        (puts(7..8, 1).trim().replace("\"s\"", "\"t\"").into(), &none, "stream \"t\" is not in the catalog", 1),
    ];
    for (line, stream, reason, echoes) in cases {
        let input = [puts(1..2, 1).as_bytes(), &line, b"\n", (puts(2..3, 1) + CHECKPOINT).as_bytes()].concat();
        let sandbox = Sandbox::default();
        let failed = sandbox.run(&WRITE, &input).exits(1);
        assert_mentions(&failed.stderr, &[&format!("line 2: {reason}")]);
        assert!(failed.payloads("source_state").is_empty() && !sandbox.folder().join(REJECTS).exists());

        let sandbox = sandbox.with(json!({"on_bad_record": "skip"}));
        let run = write(&sandbox, &input);
        assert_mentions(&run.stderr, &[reason, &format!("skipped 1 bad record: see {REJECTS}")]);
        assert_eq!((ids(&sandbox), run.messages().len()), (vec![1, 2], 3 + echoes), "{reason}");
        let [entry] = &rejects(&sandbox)[..] else { panic!("not one entry for {reason}") };
        assert_eq!((&entry["place"], &entry["stream"]), (&json!("line 2"), stream));
        assert_mentions(entry["reason"].as_str().unwrap(), &[reason]);
        assert_eq!(
            entry["record"],
            String::from_utf8_lossy(&line[..line.len().min(64 << 10)]).replace('\u{fffd}', "\\xff")
        );
    }
}

#[test]
fn rejects_are_private_appended_and_warned_of_once() {
    let sandbox = Sandbox::default().with(json!({"streams": {"s": {"on_bad_record": "skip"}}}));
    write(&sandbox, puts(1..2, 1));
    assert!(!sandbox.folder().join(REJECTS).exists());
    for total in [2, 4] {
        let run = write(&sandbox, message(json!({})).repeat(2));
        assert_eq!((run.stderr.matches("warning").count(), rejects(&sandbox).len()), (1, total));
    }
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&sandbox.folder().join(REJECTS).metadata().unwrap()) & 0o777,
        0o600
    );
    sandbox.run(&WRITE, "of no known stream").exits(1);
}

#[test]
fn a_record_that_cannot_be_kept_is_not_skipped() {
    for path in ["missing/rejects.jsonl", "input.jsonl"] {
        let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip", "rejects_file": path}));
        let other = sandbox.file("input.jsonl", CHECKPOINT);
        let run = sandbox.run(&WRITE, message(json!({})) + CHECKPOINT).exits(1);
        assert_mentions(&run.stderr, &["line 1: cannot keep a bad record", path]);
        assert!(run.payloads("source_state").is_empty());
        assert_eq!(fs::read_to_string(other).unwrap(), CHECKPOINT);
    }
}
