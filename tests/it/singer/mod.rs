//! `target-sheetsync`, from a tap's messages to tabs and states.

mod batch;
mod settings;
mod versions;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::process::assert_mentions;
use crate::support::{Finished, Running, Sandbox, samples_folder};

fn start(sandbox: &Sandbox) -> Running {
    let config = sandbox.file("config.json", sandbox.config.to_string());
    Running::start(sandbox.program(env!("CARGO_BIN_EXE_target-sheetsync")).arg("--config").arg(config))
}

fn run(sandbox: &Sandbox, input: impl AsRef<[u8]>) -> Finished {
    let mut running = start(sandbox);
    running.send(input);
    running.finish()
}

fn schema(stream: &str, key: &[&str], properties: Json) -> String {
    line(json!({"type": "SCHEMA", "stream": stream, "key_properties": key, "schema": {"properties": properties}}))
}

fn record(stream: &str, record: Json) -> String {
    line(json!({"type": "RECORD", "stream": stream, "record": record}))
}

fn state(value: Json) -> String {
    line(json!({"type": "STATE", "value": value}))
}

fn line(message: Json) -> String {
    format!("{message}\n")
}

/// The stream `s`, one record and the state 1.
fn opening() -> String {
    let schema = json!({"required": ["n"], "properties": {"id": {}, "n": {}}});
    let schema = line(json!({"type": "SCHEMA", "stream": "s", "key_properties": ["id"], "schema": schema}));
    [schema, record("s", json!({"id": 1, "n": "a"})), state(json!(1))].concat()
}

#[test]
fn a_key_upserts_and_deletes_and_no_key_appends() {
    let sandbox = Sandbox::default();
    let input = [
        schema("s", &["id"], json!({"id": {}, "n": {}, "_sdc_deleted_at": {"format": "date-time"}})),
        schema("log", &[], json!({"n": {}})),
        schema("silent", &["id"], json!({"id": {}})),
        record("s", json!({"id": 1, "n": "a"})),
        record("s", json!({"id": 2, "n": "b", "_sdc_deleted_at": null})),
        record("log", json!({"n": "x"})),
        "{\"type\": \"state\", \"value\": {\"at\":\r12345678901234567890.0}}\n".into(),
    ];
    let first = run(&sandbox, input.concat()).exits(0);
    assert_eq!(first.stdout, "{\"at\": 12345678901234567890.0}\n");
    assert_mentions(&first.stderr, &["mode full_cdc (key id): s", "mode append_only (no key): log"]);
    assert_eq!(sandbox.rows("s"), ["id,n", "1,a", "2,b"]);

    let delete = record("s", json!({"id": 1, "_sdc_deleted_at": "2026-01-01T00:00:00Z"}));
    run(&sandbox, [opening(), delete, input[1].clone(), input[5].clone()].concat()).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,n", "2,b"]);
    assert_eq!(sandbox.rows("log"), ["n", "x", "x"]);
    assert!(!sandbox.titles().contains(&"silent".into()));
}

#[test]
fn a_later_schema_adds_typed_columns() {
    let sandbox = Sandbox::default();
    let price = json!({"anyOf": [{"type": "null"}, {"type": "string", "format": "singer.decimal"}]});
    let input = [
        opening(),
        schema("s", &["id"], json!({"price": price, "at": {"format": "date-time"}, "on": {"format": "date"}})),
        record(
            "s",
            json!({"id": 2, "n": "1.50", "price": "1.50", "at": "2026-01-02T04:04:05+01:00", "on": "2026-01-02"}),
        ),
        record("s", json!({"id": 3, "price": "0.12345678901234567890123"})),
    ];
    let finished = run(&sandbox, input.concat()).exits(0);
    assert_eq!(finished.stderr.matches("mode full_cdc").count(), 1);
    let rows = ["id,n,price,at,on", "1,a", "2,1.50,1.5,2026-01-02 03:04:05,2026-01-02", "3,,0.12345678901234567890123"];
    assert_eq!(sandbox.rows("s"), rows);
}

#[test]
fn the_newer_spelling_of_decimals_gives_numbers_too() {
    let (sandbox, decimal) = (Sandbox::default(), json!({"format": "x-singer.decimal"}));
    let input =
        [schema("s", &["id"], json!({"id": decimal, "p": decimal})), record("s", json!({"id": "1.50", "p": "1.50"}))];
    run(&sandbox, input.concat()).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,p", "1.50,1.5"]);
}

#[test]
fn a_change_feed_is_not_appended() {
    let input = [schema("s", &[], json!({})), record("s", json!({"id": 1, "change_type": "delete"})), state(json!(1))];
    let finished = run(&Sandbox::default(), input.concat()).exits(1);
    assert_mentions(&finished.stderr, &["change_type"]);
    assert_eq!(finished.stdout, "");
}

#[test]
fn a_decimal_that_is_no_number_stays_text() {
    let sandbox = Sandbox::default();
    let input = [schema("s", &[], json!({"p": {"format": "singer.decimal"}})), record("s", json!({"p": "NaN"}))];
    run(&sandbox, input.concat()).exits(0);
    assert_eq!(sandbox.rows("s"), ["p", "NaN"]);
}

/// Puts `bad` between two states. True if the run went on past it.
fn check_bad_line(on_bad_record: &str, bad: &str, mention: &str) -> bool {
    let sandbox = Sandbox::default().with(json!({"on_bad_record": on_bad_record}));
    let finished =
        run(&sandbox, [&opening(), bad, &record("s", json!({"id": 2, "n": null})), &state(json!(2))].concat());
    assert_mentions(&finished.stderr, &["line 4", mention]);
    let went_on = finished.code == Some(0);
    if went_on {
        assert_eq!((&*finished.stdout, sandbox.rows("s").join(" ")), ("1\n2\n", "id,n 1,a 2".into()));
        let rejects = std::fs::read(sandbox.folder().join("sheetsync-rejects.jsonl")).unwrap();
        assert_eq!(serde_json::from_slice::<Json>(&rejects).unwrap()["record"], bad.trim_end());
    } else {
        assert_eq!((&*finished.stdout, sandbox.rows("s").join(" ")), ("1\n", "id,n 1,a".into()));
    }
    went_on
}

#[test]
fn a_bad_record_fails_the_run_or_is_skipped() {
    for (bad, mention) in [
        (record("other", json!({"id": 1})), "before its SCHEMA"),
        (record("s", json!({"n": "x"})), r#"the key field "id" is missing"#),
        (record("s", json!({"id": 9})), r#"key "9": the required property "n" is missing"#),
        (record("s", json!([1])), "needs `record`, an object"),
        (line(json!({"type": "STATE"})), "needs `value`"),
        (line(json!({"type": "UPSERT", "stream": "s", "record": {"id": 3}})), "unknown type \"UPSERT\""),
        ("INFO starting\n".into(), "not a Singer message"),
    ] {
        assert_eq!(["fail", "skip"].map(|policy| check_bad_line(policy, &bad, mention)), [false, true], "{bad}");
    }
}

#[test]
fn a_refused_schema_or_a_batch_is_never_skipped() {
    for (bad, mention) in [
        (schema("s", &["n"], json!({})), r#"changes the key from ["id"] to ["n"]"#),
        (schema("s", &[], json!({})), "changes the key"),
        (schema("S", &["id"], json!({})), r#"streams "s" and "S" both want the tab"#),
        (schema("t", &[], json!(null)), "needs `properties`"),
        (line(json!({"type": "SCHEMA", "stream": "t", "schema": {"properties": {}}, "key_properties": 1})), "list"),
        (line(json!({"type": "SCHEMA", "schema": {"properties": {}}})), "needs `stream`"),
        (line(json!({"type": "BATCH", "stream": "s", "manifest": ["file:///a.jsonl"]})), "Remove `batch_config`"),
    ] {
        assert!(!check_bad_line("skip", &bad, mention), "{bad}");
    }
}

#[test]
fn a_later_run_with_another_key_gets_no_state() {
    let sandbox = Sandbox::default();
    run(&sandbox, opening()).exits(0);
    let input = [schema("s", &[], json!({})), record("s", json!({"id": 1})), state(json!(2))];
    let finished = run(&sandbox, input.concat()).exits(2);
    assert_mentions(&finished.stderr, &["was made with the key id"]);
    assert_eq!((&*finished.stdout, sandbox.rows("s").join(" ")), ("", "id,n 1,a".into()));
}

#[test]
fn ignored_messages_are_warned_of_once() {
    let sandbox = Sandbox::default().with(json!({"streams": {"typo": {"tab": "T"}}}));
    let activate = |stream| line(json!({"type": "ACTIVATE_VERSION", "stream": stream, "version": 7}));
    let ignored = [activate("s"), activate("t"), line(json!({"type": "METRIC"}))].concat();
    let finished = run(&sandbox, [&*ignored, &opening(), &ignored].concat()).exits(0);
    let counts = ["removes no rows", "\"METRIC\"", "\"typo\""].map(|warning| finished.stderr.matches(warning).count());
    assert_eq!(counts, [1, 1, 1]);
    assert_eq!(sandbox.rows("s"), ["id,n", "1,a"]);
}

#[test]
fn a_wrong_config_is_refused() {
    for (settings, mention) in [
        (json!({"spreadsheet_id": null}), "`spreadsheet_id`"),
        (json!({"streams": {"s": {"mode": "mirror"}}}), "increments"),
    ] {
        let finished = run(&Sandbox::default().with(settings), opening()).exits(2);
        assert_mentions(&finished.stderr, &[mention]);
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn a_state_is_printed_while_the_tap_runs_and_sigterm_is_no_success() {
    let sandbox = Sandbox::default().with(json!({"flush_interval_ms": 1}));
    let mut running = start(&sandbox);
    running.send(opening());
    running.wait_for("1");
    assert_eq!(sandbox.rows("s"), ["id,n", "1,a"]);
    running.signal("TERM");
    assert_mentions(&running.wait().exits(1).stderr, &["stopped by a signal"]);
}

/// The tabs of a valid sample by their number of records and last row, or what the refusal of an invalid one says.
fn expected(sample: &str) -> Result<&'static [(&'static str, usize, &'static str)], &'static str> {
    Ok(match sample {
        "array_data" => &[("test_array_data", 4, r#"4,["orange","banana","apple","pear"]"#)],
        "camelcase" => &[("TestCamelcase", 2, "2,Gitter iOS App")],
        "duplicate_records" => &[("test_duplicate_records", 2, "2,20")],
        "multiple_state_messages" => {
            &[("test_multiple_state_messages_a", 6, "6,600"), ("test_multiple_state_messages_b", 6, "6,660")]
        }
        "no_primary_keys" => &[("test_no_pk", 3, "3,33")],
        "no_primary_keys_append" => &[("test_no_pk", 5, "5,505")],
        "optional_attributes" => &[("test_optional_attributes", 4, "4")],
        // Its `key_properties` lie inside `schema`, where they name no key.
        "pk_updates" => &[("example_stream", 2, "2,Bob,bob@example.com")],
        "record_missing_fields" => &[("record_missing_fields", 2, "2")],
        "schema_no_properties" => &[
            ("test_object_schema_with_properties", 2, r#"{"id":2,"metric":203}"#),
            ("test_object_schema_no_properties", 2, r#"{"id":2,"metric":2}"#),
        ],
        "user_location_data" => &[
            ("test_users", 5, "5,Thomas"),
            ("test_locations", 3, "3,SF"),
            ("test_user_in_location", 3, r#"3,1,3,{"weather":"sunny","mood":"happy"}"#),
        ],
        "invalid_schema" => return Err("needs `properties`"),
        "record_before_schema" => return Err("before its SCHEMA"),
        "record_missing_key_property" => return Err("the key field"),
        "record_missing_required_property" => return Err("the required property"),
        _ => panic!("nothing is expected of the sample {sample}"),
    })
}

#[test]
#[ignore = "needs ../shared"]
fn shared_singer_samples_give_their_tabs_or_are_refused() {
    let folder = samples_folder().join("singer");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "singer")).collect();
    assert!(!samples.is_empty());
    for path in samples {
        let (sandbox, input) = (Sandbox::default(), std::fs::read_to_string(&path).unwrap());
        let (finished, blank) = (run(&sandbox, &input), Sandbox::default().titles());
        match expected(path.file_stem().unwrap().to_str().unwrap()) {
            Ok(tabs) => {
                let messages = input.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
                let states: Vec<_> = messages.filter_map(|message| message.get("value").cloned()).collect();
                assert_eq!(finished.exits(0).messages(), states, "{path:?}");
                for &(title, records, last) in tabs {
                    let rows = sandbox.rows(title);
                    assert_eq!((rows.len() - 1, &*rows[rows.len() - 1]), (records, last), "{title}");
                }
            }
            Err(mention) => {
                assert_mentions(&finished.exits(1).stderr, &[mention]);
                assert_eq!(sandbox.titles(), blank, "{path:?}");
            }
        }
    }
}
