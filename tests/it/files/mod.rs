//! JSON, CSV, workbooks and consumers' output through `sheetsync sync`.

mod formats;
mod lost_rows;
mod notations;
mod workbook;

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::process::assert_mentions;
use crate::support::stream::sync_input;
use crate::support::{Sandbox, table};

/// The rows with each cell's type, header included.
fn cells(sandbox: &Sandbox) -> Vec<String> {
    let shown = table::show(&sandbox.tab("s"));
    shown.lines().skip(2).map(|row| row.split('|').skip(1).map(str::trim).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn every_spelling_gives_the_same_tab() {
    let (a, b) = (json!({"id": 1, "zip": "01234", "total": 1234.5}), json!({"id": 2, "zip": "75001", "total": 7}));
    for (name, text) in [
        ("in.jsonl", format!("{a}\n{b}\n")),
        ("in.json", format!("{:#}", json!([a, b]))),
        ("in.json", format!("{a:#}{b:#}")),
        ("in.csv", "Export\r\n\r\nid;zip;total\r\n1;01234;1.234,50\r\n;;\r\n2;75001;7\r\n".into()),
        ("in.tsv", "id\tzip\ttotal\n1\t01234\t1234.5\n2\t75001\t7\n(2 rows)\n".into()),
    ] {
        let wide: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            let sandbox = Sandbox::default();
            sandbox.file(name, bytes);
            sync_input(&sandbox, &format!("{name} --mode full_cdc --key id"), "").exits(0);
            assert_eq!(cells(&sandbox), [r#""id" "zip" "total""#, r#"1 "01234" 1234.5"#, r#"2 "75001" 7"#], "{text}");
        }
    }
}

#[test]
fn types_do_not_flip_between_runs() {
    let sandbox = Sandbox::default().with(json!({"streams": {"s": {"types": {"code": "text"}}}}));
    let flags = "--format csv --mode full_cdc --key id";
    sync_input(&sandbox, flags, "id,zip,code,at,late\n7,01234,5,2026-01-02 03:04:05+00,\n").exits(0);
    sync_input(&sandbox, flags, "id,zip,code,at,late\n007,75001,6,2026-01-03,3\n7,75002,5,,4\n").exits(0);
    assert_eq!(cells(&sandbox)[1..], [r#"7 "75002" "5"  4"#, r#""007" "75001" "6" <2026-01-03 00:00:00> 3"#]);
}

#[test]
fn cut_off_or_ambiguous_input_changes_nothing() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--format csv --mode mirror --key id", "id,n\na,1\nb,2\n").exits(0);
    for (format, input, parts) in [
        ("csv", "id,n\na,5\nc", ["line 3", "cut off"]),
        ("csv", "id,n\na,\"5\n", ["line 2", "never closed"]),
        ("csv", "id;n\na;1.234\n", ["line 2", "--decimal"]),
        ("json", "[\n{\"id\":\"a\",\"n\":1}", ["line 2", "cut off"]),
    ] {
        assert_mentions(
            &sync_input(&sandbox, &format!("--format {format} --mode mirror --key id"), input).exits(1).stderr,
            &parts,
        );
        assert_eq!(sandbox.rows("s"), ["id,n", "a,1", "b,2"]);
    }
}

#[test]
fn a_skipped_row_spares_the_others_and_cancels_the_deletes() {
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip"}));
    let flags = "--format csv --mode mirror --key id";
    sync_input(&sandbox, flags, "id,n\na,1\nb,2\n").exits(0);
    sync_input(&sandbox, flags, "id,n\nb,x,y\na,3\n").exits(0);
    assert_eq!(sandbox.rows("s"), ["id,n", "a,3", "b,2"]);
}

#[test]
fn only_a_header_empties_the_tab() {
    let (sandbox, flags) = (Sandbox::default(), "--format csv --mode replace");
    sync_input(&sandbox, flags, "id,n\na,1\n").exits(0);
    sync_input(&sandbox, flags, ",\n").exits(1);
    assert_eq!(sandbox.rows("s"), ["id,n", "a,1"]);
    sync_input(&sandbox, flags, "id,n\n").exits(0);
    assert_eq!(sandbox.rows("s"), ["id,n"]);
}

#[test]
fn a_csv_flag_needs_csv() {
    assert_mentions(
        &sync_input(&Sandbox::default(), "--mode replace --delimiter ;", "").exits(2).stderr,
        &["--format csv"],
    );
}
