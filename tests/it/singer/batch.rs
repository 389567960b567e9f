//! BATCH messages and their files.

use std::io::Read;

use flate2::Compression;
use flate2::read::GzEncoder;
use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{line, opening, run, state};
use crate::support::Sandbox;
use crate::support::process::assert_mentions;

fn gzipped(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn url(sandbox: &Sandbox, name: &str, content: impl AsRef<[u8]>) -> String {
    format!("file://{}", sandbox.file(name, content).display()).replace(' ', "%20")
}

fn batch(encoding: Json, manifest: &[&str]) -> String {
    line(json!({"type": "BATCH", "stream": "s", "encoding": encoding, "manifest": manifest}))
}

#[test]
fn files_are_read_in_order_whether_gzipped_or_not() {
    let sandbox = Sandbox::default();
    let plain = url(&sandbox, "first part.jsonl", "\u{feff}{\"id\":2,\"n\":\"old\"}\r\n\r\n{\"id\":3,\"n\":\"c\"}");
    let packed =
        url(&sandbox, "100%25.json.gz", gzipped("{\"id\":2,\"n\":\"b\"}\n{\"id\":1,\"_sdc_deleted_at\":\"x\"}\n"));
    let input =
        [opening(), batch(json!({"format": "jsonl", "compression": null}), &[&plain, &packed]), state(json!(2))];
    assert_eq!(run(&sandbox, input.concat()).exits(0).stdout, "1\n2\n");
    assert_eq!(sandbox.rows("s"), ["id,n", "2,b", "3,c"]);
}

#[test]
fn records_in_a_file_belong_to_the_active_version() {
    let sandbox = Sandbox::default();
    for (version, records) in [(1, "{\"id\":1}\n{\"id\":2}"), (2, "{\"id\":2}")] {
        let input = [
            super::schema("s", &["id"], json!({})),
            line(json!({"type": "ACTIVATE_VERSION", "stream": "s", "version": version})),
            batch(json!({"format": "jsonl"}), &[&url(&sandbox, "a.jsonl", records)]),
            state(json!(version)),
        ];
        run(&sandbox, input.concat()).exits(0);
    }
    assert_eq!(sandbox.rows("s")[1..], ["2,2"]);
}

#[test]
fn what_cannot_be_read_ends_the_run_even_under_skip() {
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip"}));
    let (jsonl, packed) = (|| json!({"format": "jsonl", "compression": "gzip"}), gzipped("{\"id\":1,\"n\":\"a\"}\n"));
    let good = url(&sandbox, "good.jsonl", "{\"id\":2,\"n\":\"b\"}");
    let folder = format!("file://{}", sandbox.folder().display());
    for (message, mention) in [
        (batch(json!({"format": "parquet"}), &[&good]), "the format \"parquet\""),
        (batch(json!({"format": "jsonl", "compression": "zstd"}), &[&good]), "the compression \"zstd\""),
        (batch(jsonl(), &[&good, "s3://key:hunter2@bucket/a"]), "files on s3:// are not supported"),
        (batch(jsonl(), &[&format!("{folder}/missing.gz")]), "missing.gz"),
        (batch(jsonl(), &[&folder]), "not a regular file"),
        (batch(jsonl(), &[&url(&sandbox, "cut.gz", &packed[..packed.len() - 4])]), "cut off"),
    ] {
        let finished = run(&sandbox, [opening(), message, state(json!(2))].concat()).exits(1);
        assert_mentions(&finished.stderr, &["line 4", mention]);
        assert!(!finished.stderr.contains("hunter2"));
        assert_eq!((&*finished.stdout, sandbox.rows("s").join(" ")), ("1\n", "id,n 1,a".into()));
    }
}

#[test]
fn a_bad_record_names_its_file_and_line() {
    let sandbox = Sandbox::default();
    let file = url(&sandbox, "a.jsonl", "{\"id\":2,\"n\":\"b\"}\n[3]\n");
    let input = [opening(), batch(json!({"format": "jsonl"}), &[&file]), state(json!(2))].concat();
    let finished = run(&sandbox, input).exits(1);
    assert_mentions(&finished.stderr, &["a.jsonl\", line 2: not a record"]);
    assert_eq!(finished.stdout, "1\n");
}
