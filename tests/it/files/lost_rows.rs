//! Rows that files and feeds, as their producers write them, could lose.

use std::io::Read;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::process::{assert_mentions, assert_no_warning};
use crate::support::stream::sync_input;
use crate::support::{Sandbox, lines};

const DEBEZIUM: &str = "--format debezium --mode full_cdc --key id";

fn event(op: &str, id: &str, v: i64) -> Json {
    let side = if op == "d" { "before" } else { "after" };
    json!({"op": op, side: {"id": id, "v": v}, "source": {"table": "t"}})
}

fn rows(sandbox: &Sandbox) -> String {
    sandbox.rows("s")[1..].join(" ")
}

fn seeded() -> Sandbox {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, DEBEZIUM, lines(&[event("c", "a", 5), event("c", "b", 5)])).exits(0);
    sandbox
}

#[test]
fn what_follows_a_delete_in_a_log_applies_wherever_the_runs_divide() {
    let flags = format!("{DEBEZIUM} --newer-than v");
    for (feed, expected) in [
        (vec![event("d", "a", 5), event("c", "a", 5)], "5"),
        (vec![event("d", "a", 5), event("c", "a", 1), event("u", "a", 2)], "2"),
        (vec![event("d", "a", 3), event("c", "a", 3)], "5"),
    ] {
        for cut in 0..feed.len() {
            let sandbox = seeded();
            sync_input(&sandbox, &flags, lines(&feed[..cut])).exits(0);
            sync_input(&sandbox, &flags, lines(&feed[cut..])).exits(0);
            assert_eq!(sandbox.by_id("s", "v")["a"], expected, "{feed:?} cut at {cut}");
        }
    }
}

#[test]
fn a_retraction_is_withdrawn_if_its_create_cannot_be_read() {
    let feed = format!("{}\n{{\"op\":\"c\",\"after\":{{\"id\":\"a\",\"", event("d", "a", 5));
    for (on_bad_record, code) in [("fail", 1), ("skip", 0)] {
        let sandbox = seeded().with(json!({"on_bad_record": on_bad_record}));
        assert_mentions(&sync_input(&sandbox, DEBEZIUM, &feed).exits(code).stderr, &["not applied", "\"a\""]);
        assert_eq!(rows(&sandbox), "a,5 b,5");
    }
}

#[test]
fn what_consumers_print_gives_the_same_tab() {
    let printers: [fn(&Json, &Json) -> String; 8] = [
        |key, value| format!("{key}\t{value}"),
        |key, value| format!("{key}:{value}"),
        |key, value| format!("{key}:{}", if value.is_null() { String::new() } else { value.to_string() }),
        |key, value| format!("{key}\t{}", if value.is_null() { String::new() } else { value.to_string() }),
        |key, value| format!("{}\t{value}\r", key["id"]),
        |key, value| format!("CreateTime:17\tPartition:0\t{}\t{value}", json!({"schema": {}, "payload": key})),
        |key, value| {
            let payload = (!value.is_null()).then(|| value.to_string());
            json!({"topic": "shop.t", "partition": 0, "offset": 1, "key": key.to_string(), "payload": payload})
                .to_string()
        },
        |key, value| json!({"topic": "shop.t", "offset": 1, "key": key.to_string(), "value": value}).to_string(),
    ];
    let enveloped = [("b", event("u", "b", 6)), ("a", event("d", "a", 5)), ("a", Json::Null)];
    let flattened = [("b", json!({"id": "b", "v": 6})), ("a", Json::Null)];
    for print in printers {
        for feed in [&enveloped[..], &flattened] {
            let sandbox = seeded();
            let input: String = feed.iter().map(|(id, value)| print(&json!({"id": id}), value) + "\n").collect();
            assert_no_warning(sync_input(&sandbox, DEBEZIUM, &input));
            assert_eq!(rows(&sandbox), "b,6", "{input}");
        }
    }
}

#[test]
fn a_key_that_stands_alone_is_not_a_row() {
    let key = json!({"id": "a"});
    for separator in [" ", "\n"] {
        let sandbox = seeded();
        let input = format!("{key}{separator}{}\n{key}{separator}null\n", event("d", "a", 5));
        assert_no_warning(sync_input(&sandbox, DEBEZIUM, input));
        assert_eq!(rows(&sandbox), "b,5");
    }
}

#[test]
fn keys_before_the_first_envelope_are_not_rows() {
    let sandbox = seeded();
    let feed = [json!({"id": "a"}), Json::Null, json!({"id": "c"}), event("d", "c", 5)];
    assert_no_warning(sync_input(&sandbox, DEBEZIUM, lines(&feed)));
    assert_eq!(rows(&sandbox), "a,5 b,5");
}

#[test]
fn rows_with_only_a_key_are_kept_where_no_envelope_follows() {
    for (feed, expected) in [(r#"{"id":"a"}"#, "a"), (r#"{"id":"a"} {"id":"b"}"#, "a b")] {
        let sandbox = Sandbox::default();
        sync_input(&sandbox, DEBEZIUM, format!("{feed}\n")).exits(0);
        assert_eq!(rows(&sandbox), expected);
    }
}

#[test]
fn what_could_be_an_event_or_a_row_is_refused_unless_it_names_its_connector() {
    let sandbox = seeded();
    let mut message = json!({"id": "x", "op": "d", "before": {"id": "a"}, "source": {"table": "t"}});
    assert_mentions(
        &sync_input(&sandbox, DEBEZIUM, format!("{message}\n")).exits(1).stderr,
        &["line 1", "add.fields=op"],
    );
    assert_eq!(rows(&sandbox), "a,5 b,5");
    message["source"]["connector"] = "mysql".into();
    sync_input(&sandbox, DEBEZIUM, format!("{message}\n")).exits(0);
    assert_eq!(rows(&sandbox), "b,5");
}

#[test]
fn a_message_that_is_cut_off_after_its_key_changes_no_row() {
    for first in [event("u", "b", 5), json!({"id": "b", "v": 5})] {
        for rest in ["", "\t", ":"] {
            let sandbox = seeded();
            let input = format!("{}\t{first}\n{}{rest}", json!({"id": "b"}), json!({"id": "a"}));
            assert_mentions(&sync_input(&sandbox, DEBEZIUM, input).exits(1).stderr, &["line 2", "cut off"]);
            assert_eq!(rows(&sandbox), "a,5 b,5");
        }
    }
}

#[test]
fn a_row_is_a_row_whatever_its_values() {
    for row in [
        r#"{"id":"a","status":"END"}"#,
        r#"{"id":"a","op":"m","before":"x","after":"y"}"#,
        r#"{"id":"a","op":"m","after":{"x":1},"source":{"table":"t"}}"#,
        r#"{"id":"a","op":"d","after":null}"#,
        r#"{"id":"a","op":"d","before":{"id":"b"}}"#,
        r#"{"id":"a","op":"c","after":{"id":"b"}}"#,
        r#"{"id":"a","databaseName":"d","ddl":"DROP"}"#,
        r#"{"id":"a","topic":"t","offset":1,"payload":"x"}"#,
        "{\"id\":\"a\",\"v\":1}\t",
    ] {
        let sandbox = Sandbox::default();
        sync_input(&sandbox, DEBEZIUM, format!("{row}\n")).exits(0);
        assert!(rows(&sandbox).starts_with("a,"), "{row}");
    }
}

#[test]
fn each_mongo_collection_has_its_tab() {
    let sandbox = Sandbox::default();
    let feed = lines(["x", "y"].map(|name| json!({"id": 1, "__collection": name})));
    sandbox.run_line(&format!("sync {DEBEZIUM}"), feed).exits(0);
    assert_eq!([&sandbox.rows("x")[1], &sandbox.rows("y")[1]], ["1,x", "1,y"]);
}

#[test]
fn ducklake_rows_that_share_a_rowid_are_all_kept() {
    let at = |snapshot, change, id| json!({"snapshot_id": snapshot, "rowid": 7, "change_type": change, "id": id});
    let feed = [at(1, "insert", "a"), at(2, "insert", "b"), at(3, "insert", "c"), at(4, "delete", "b")];
    let sandbox = Sandbox::default();
    sync_input(&sandbox, "--format ducklake --mode full_cdc --key id", lines(&feed)).exits(0);
    assert_eq!(rows(&sandbox), "a c");
}

#[test]
fn what_may_lose_rows_is_warned_of() {
    for (flags, input, parts) in [
        ("--format csv --mode full_cdc --key id", "id,v\na,1\na,2\n", ["\"a\" on line 3", "--key"]),
        ("--mode mirror --key id", "{\"id\":1}\n{\"id\":1}\n", ["\"1\" on line 2", "--key"]),
        ("--format csv --mode replace", "name,\nAnn,VIP\nBob,new\n", ["title", "--header-row 1"]),
    ] {
        assert_mentions(&sync_input(&Sandbox::default(), flags, input).exits(0).stderr, &parts);
    }
}

#[test]
fn a_file_that_goes_to_a_stream_of_another_name_is_refused() {
    let sandbox = Sandbox::default().with(json!({"streams": {"s": {"mode": "mirror", "key": "id"}}}));
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(&b"id,v\na,1\n"[..], flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    sandbox.file("s.csv.gz", &packed);
    assert_no_warning(sandbox.run(&["sync", "s.csv.gz"], ""));
    assert_eq!(rows(&sandbox), "a,1");
    sandbox.file("orders.csv.gz", &packed);
    assert_mentions(&sandbox.run(&["sync", "orders.csv.gz"], "").exits(2).stderr, &["\"orders\"", "\"s\"", "--stream"]);
}

#[test]
fn a_part_of_a_key_may_be_blank_but_not_absent() {
    let (sandbox, flags) = (Sandbox::default().with(json!({"cache_dir": null})), "--mode mirror --key a,b");
    for v in [1, 2] {
        let input = [json!({"a": "x", "b": null, "v": v}), json!({"a": "", "b": "x", "v": v})];
        sync_input(&sandbox, flags, lines(&input)).exits(0);
    }
    assert_eq!(rows(&sandbox), "x,,2 ,x,2");
    assert_mentions(&sync_input(&sandbox, flags, r#"{"a":null,"b":""}"#).exits(1).stderr, &["key field \"a\""]);
    assert_mentions(
        &sync_input(&sandbox, flags, r#"{"a":1,"B":2}"#).exits(1).stderr,
        &["key field \"b\"", "\"a\", \"B\""],
    );
}
