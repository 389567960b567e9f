//! Fuzzes the readers of change feeds, as far as the buffer.

use std::time::Duration;

use super::format::Format;
use super::records::{RecordSink, StreamResolver};
use crate::model::stream::{Mode, OnBadRecord, Stream};
use crate::pipeline::rejects::Rejects;
use crate::pipeline::{BufferHandle, FlushPolicy};

fn read(format: Format, input: &[u8]) -> crate::error::Result<()> {
    let policy = FlushPolicy {
        interval: Duration::from_secs(1),
        max_request_bytes: 1 << 30,
        at_checkpoints: false,
        at_end_only: true,
    };
    let handle = BufferHandle::new(policy, Rejects::new("unused".into(), OnBadRecord::Fail));
    let settings = move |name: &str| {
        let newer_than = (format == Format::Stripe).then(|| "_updated_at".into());
        Ok(Stream { newer_than, ..Stream::new(name, Mode::Mirror, vec!["id".into()]) })
    };
    let resolver = StreamResolver { chosen: None, fallback: Some("rows".into()), resolve: Box::new(settings) };
    crate::sources::format::read(
        format,
        input,
        &super::csv::Options::default(),
        &mut RecordSink::new(&handle, resolver),
    )
}

fn fuzz(format: Format, seeds: &[&str]) {
    seeds.iter().for_each(|seed| read(format, seed.as_bytes()).expect(seed));
    super::fuzz::run(seeds, move |input| drop(read(format, input)));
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
