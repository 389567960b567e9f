//! Property tests for the parsers, on damaged copies of valid inputs: the harness, and the tests of the change feeds.
//! Every run tries the same cases, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` is set.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

use super::format::Format;
use super::records::{RecordSink, StreamResolver};
use crate::error::Warnings;
use crate::google::state::SpreadsheetState;
use crate::model::stream::{Mode, OnBadRecord, Stream};
use crate::pipeline::{FlushPolicy, Inbox, Rejects};

/// These fragments, which spaces separate, mean something to a parser or lie at the edge of a range.
const TOKENS: &[u8] =
    b"{ } [ ] \" \\ : , ; | . - + \t \n \r\n \0 \xff\xfe \xef\xbb\xbf \xc3\xa9 \xe9 null true {} [] \"\" 0 -1 \
    1e999 1e-2147483648 9223372036854775807 -9223372036854775808 99999999999999999999999999999999999999999 \\ud800 \
    9999-12-31T23:59:60-25:59";

/// Calls `check` on edited copies of `examples`. If it panics, the test fails with the smallest such input.
pub fn run(examples: &[impl AsRef<[u8]>], check: impl Fn(&[u8])) {
    let examples: Vec<_> = examples.iter().map(|example| example.as_ref().to_vec()).collect();
    let inputs = (select(examples), vec((any::<Index>(), edit()), 1..5))
        .prop_map(|(example, edits)| edits.into_iter().fold(example, apply));
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(contextualize_config(config)).run(&inputs, |input| {
        check(&input);
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(reason, input)) = &outcome {
        panic!("{reason} on b\"{}\"", input.escape_ascii());
    }
    outcome.unwrap();
}

#[derive(Clone, Debug)]
enum Edit {
    Insert(Vec<u8>),
    /// Replacing a whole word or number often leaves the input well-formed.
    ReplaceWord(Vec<u8>),
    Delete(usize),
    Repeat {
        length: usize,
        times: usize,
    },
    Truncate,
}

fn edit() -> impl Strategy<Value = Edit> {
    let tokens: Vec<_> = TOKENS.split(|byte| *byte == b' ').chain([&b" "[..]]).map(<[u8]>::to_vec).collect();
    prop_oneof![
        2 => select(tokens.clone()).prop_map(Edit::Insert),
        1 => vec(any::<u8>(), 1).prop_map(Edit::Insert),
        3 => select(tokens).prop_map(Edit::ReplaceWord),
        1 => (1..32_usize).prop_map(Edit::Delete),
        1 => (1..32_usize, 1..200_usize).prop_map(|(length, times)| Edit::Repeat { length, times }),
        1 => Just(Edit::Truncate),
    ]
}

fn apply(input: Vec<u8>, (position, edit): (Index, Edit)) -> Vec<u8> {
    let (before, after) = input.split_at(position.index(input.len() + 1));
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    match edit {
        Edit::Insert(bytes) => [before, &bytes, after].concat(),
        Edit::ReplaceWord(bytes) => {
            let start = before.len() - before.iter().rev().take_while(is_word).count();
            [&before[..start], &bytes, &after[after.iter().take_while(is_word).count()..]].concat()
        }
        Edit::Delete(length) => [before, &after[length.min(after.len())..]].concat(),
        Edit::Repeat { length, times } => [before, &after[..length.min(after.len())].repeat(times), after].concat(),
        Edit::Truncate => before.to_vec(),
    }
}

fn read(format: Format, input: &[u8]) -> crate::error::Result<()> {
    let policy = FlushPolicy::new(Duration::from_secs(1), &crate::store::Settings::new(1 << 30, u64::MAX, None));
    let handle = Inbox::new(Vec::new(), policy, Rejects::new("unused".into(), OnBadRecord::Fail), Warnings::default());
    let no_tabs = serde_json::from_str(r#"{"sheets": []}"#).unwrap();
    handle.tabs.get_or_init(|| SpreadsheetState::from_tab_list(&no_tabs, tokio::time::Instant::now()).unwrap());
    let settings = move |name: &str| {
        let newer_than = (format == Format::Stripe).then(|| "_updated_at".into());
        Ok(Stream { newer_than, ..Stream::new(name, Mode::Mirror, vec!["id".into()]) })
    };
    let resolver = StreamResolver { chosen: None, fallback: Some("rows".into()), resolve: Box::new(settings) };
    crate::sources::format::read(
        format,
        input,
        &crate::sources::csv::Options::default(),
        &mut RecordSink::new(&handle, resolver),
    )
}

fn fuzz(format: Format, seeds: &[&str]) {
    seeds.iter().for_each(|seed| read(format, seed.as_bytes()).expect(seed));
    run(seeds, move |input| drop(read(format, input)));
}

#[test]
fn fuzz_stripe() {
    let seeds = [
        r#"{"object":"event","type":"plan.updated","created":5,"account":"a","data":{"object":{"id":"p","object":"plan","n":{"m":2}},"previous_attributes":{"n":{"m":1}}}}
{"object":"event","type":"plan.created","created":5,"account":"a","livemode":true,"data":{"object":{"id":"p","object":"plan","n":{"m":1}}}}"#,
        r#"{"object":"list","url":"/v1/events","has_more":true,"data":[{"object":"event","type":"customer.subscription.deleted","created":1,"data":{"object":{"id":"s","object":"subscription","deleted":true}}}]}
{"object":"list","url":"/v1/events","data":[{"object":"event","type":"plan.deleted","created":1,"data":{"object":{"id":"p","object":"plan"}}}]}"#,
        r#"{"object":"list","url":"/v1/checkout/sessions","data":[]} {"object":"list","data":[{"id":"c","object":"card","created":1}]}"#,
    ];
    fuzz(Format::Stripe, &seeds);
}

#[test]
fn fuzz_debezium() {
    let typed = |schema: &str, value: &str| {
        format!(r#"{{"schema":{{"fields":[{{"field":"v",{schema}}}]}},"payload":{{"id":1,"v":{value}}}}}"#)
    };
    let time = |name: &str, value: &str| typed(&format!(r#""name":"io.debezium.time.{name}""#), value);
    let seeds = [
        r#"{"op":"d","before":{"id":1,"v":"x"},"source":{"table":"t","lsn":1}}
null
{"op":"c","after":{"id":2,"v":"__debezium_unavailable_value"},"source":{"table":"t","lsn":1}}"#,
        r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"id","name":"io.debezium.time.Date"}]}]},"payload":{"op":"u","before":{"id":1},"after":{"id":2}}}"#,
        r#"{"ts_ms":1} {"id":1,"__deleted":"true","__table":"t"}"#,
        &typed(r#""name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}"#, r#""+DE=""#),
        &typed(r#""items":{"name":"io.debezium.data.VariableScaleDecimal"}"#, r#"[{"scale":-3,"value":"AIA="}]"#),
        "{\"id\":1}\t{\"id\":1}\n{\"id\":1}\t\n2\tnull\n{\"id\":1}:NULL\n",
        r#"{"topic":"a.t","offset":0,"key":"{\"id\":1}","payload":"{\"id\":1}"}"#,
        &time("Timestamp", "253402300799000"),
        &time("NanoTimestamp", "-1"),
        &time("MicroTime", "-1"),
        &time("ZonedTimestamp", r#""2024-01-01T00:00:00+01:00""#),
        &time(
            "StructuredZonedTimestamp",
            r#"{"year":9999,"month":12,"day":30,"hour":1,"minute":2,"second":3,"picoseconds":4,"offsetSeconds":5}"#,
        ),
    ];
    fuzz(Format::Debezium, &seeds);
}

#[test]
fn fuzz_ducklake() {
    let seeds = [
        r#"{"snapshot_id":2,"rowid":0,"change_type":"update_postimage","id":2}
{"snapshot_id":2,"rowid":0,"change_type":"update_preimage","id":1}
{"snapshot_id":"1","rowid":0,"change_type":"insert","id":1}"#,
        r#"[{"change_type":"delete","id":1},{"change_type":"insert","id":1,"v":[1]}]"#,
    ];
    fuzz(Format::Ducklake, &seeds);
}
