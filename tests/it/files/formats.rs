//! Parquet, zip archives, and JSON as APIs and Windows programs write it.

use std::io::{Cursor, Write};

use pretty_assertions::assert_eq;

use super::cells;
use crate::support::Sandbox;
use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::sync_input;

const PARQUET: &[u8] = include_bytes!("fixtures/duckdb.parquet");

fn zipped(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn parquet_keeps_its_types_and_a_cut_changes_nothing() {
    let (sandbox, flags) = (Sandbox::default(), "--format parquet --mode mirror --key id");
    assert_no_warning(sync_input(&sandbox, flags, PARQUET));
    assert_mentions(&sync_input(&sandbox, flags, &PARQUET[..600]).exits(1).stderr, &["Parquet", "finished"]);
    let row = &cells(&sandbox)[1];
    assert!(row.starts_with(r#""007" 12.5 <2026-03-14> <2026-03-14 09:30:00> "9007199254740993" 0.1 "#), "{row}");
    assert!(sandbox.rows("s")[1].ends_with(r#"{"tags":["a"],"on":"2026-03-14"}"#));
}

#[test]
fn an_archive_is_read_if_it_holds_one_file() {
    let (sandbox, flags) = (Sandbox::default(), "--format zip --mode replace");
    let csv = ("out/a.csv", "id,v\na,1\n");
    assert_no_warning(sync_input(&sandbox, flags, zipped(&[csv, ("__MACOSX/out/._a.csv", "")])));
    assert_mentions(&sync_input(&sandbox, flags, zipped(&[csv, ("b.csv", "")])).exits(1).stderr, &["2 files", "b.csv"]);
    assert_eq!(sandbox.rows("s"), ["id,v", "a,1"]);
}

#[test]
fn a_reply_is_unwrapped_and_a_record_with_a_list_is_not() {
    for (flags, input, header) in [
        ("--mode append_only", r#"{"data":[{"n":1}],"next":null}"#, "n"),
        ("--mode mirror --key n", r#"{"orders":[{"n":1}],"page":1} {"orders":[{"n":2}],"page":2}"#, "n"),
        ("--mode replace", r#"{"orders":[{"n":1}],"page":1}"#, "n"),
        ("--mode replace", r#"{"no":1,"lines":[{"n":1}]} {"no":2,"lines":[{"n":1}]}"#, "no,lines"),
        ("--mode replace", r#"[{"no":1,"data":[{"n":1}]}]"#, "no,data"),
        ("--mode mirror --key no", r#"{"no":1,"data":[{"n":1}]}"#, "no,data"),
    ] {
        let sandbox = Sandbox::default();
        sync_input(&sandbox, flags, input).exits(0);
        assert_eq!(sandbox.rows("s")[0], header, "{input}");
    }
}

#[test]
fn dates_in_json_get_a_hint_when_their_column_is_made() {
    let (sandbox, input) = (Sandbox::default(), r#"{"day":"2026-03-14"}"#);
    assert_mentions(&sync_input(&sandbox, "--mode replace", input).exits(0).stderr, &["\"day\"", "`types`"]);
    assert_no_warning(sync_input(&sandbox, "--mode replace", input));
}

#[test]
fn json_takes_an_encoding() {
    let (sandbox, input) = (Sandbox::default(), b"{\"name\":\"Zo\xeb\"}");
    assert_mentions(&sync_input(&sandbox, "--mode replace", input).exits(1).stderr, &["--encoding"]);
    sync_input(&sandbox, "--mode replace --encoding windows-1252", input).exits(0);
    assert_eq!(sandbox.rows("s"), ["name", "Zoë"]);
}
