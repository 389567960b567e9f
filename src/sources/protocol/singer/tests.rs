use super::*;
use crate::sources::fuzz;
use crate::sources::protocol::NoSettings;

const SEEDS: [&str; 3] = [
    r#"{"type":"SCHEMA","stream":"s","key_properties":["id"],"schema":{"required":["id"],"properties":{"id":{},"p":{"anyOf":[{"format":"singer.decimal"}]},"t":{"format":"date-time"},"d":{"format":"date"}}}}
{"type":"RECORD","stream":"s","record":{"id":1,"p":"19.99","t":"2026-01-02T03:04:05.678+01:00","d":"2026-01-02","o":{"a":["\u00e9"]}}}
{"type":"RECORD","stream":"s","record":{"id":1,"_sdc_deleted_at":"2026-01-01"}}
{"type":"STATE","value":{"s":[1,2]}}"#,
    r#"{"type":"SCHEMA","stream":"k","key_properties":["t","o.n"],"schema":{"properties":{"t":{"format":"date-time"}}}}
{"type":"RECORD","stream":"k","record":{"t":1767225600.5,"o":{"n":1e3}}}
{"type":"SCHEMA","stream":"k","key_properties":["t","o.n"],"schema":{"properties":{"t":{"format":"singer.decimal"}}}}
{"type":"RECORD","stream":"k","record":{"t":"-1.5e10","o":{"n":"x"}}}"#,
    r#"{"type":"SCHEMA","stream":"log","schema":{"properties":{}}}
{"type":"ACTIVATE_VERSION","stream":"log","version":7}
{"type":"record","stream":"log","record":{"a":true},"version":8}
{"type":"ACTIVATE_VERSION","stream":"log","version":8}
{"type":"METRIC","value":1}
{"type":"BATCH","stream":"log","encoding":{"format":"jsonl"},"manifest":["file:///a%20b"]}"#,
];

#[test]
fn fuzz_singer() {
    let options = SingerOptions { activates_versions: true, requires_final_state: true, validates_records: true };
    fuzz::run(&SEEDS, move |input| {
        let (mut singer, mut lines) = (Singer::new(&NoSettings, options, |_| {}), Lines::new(input));
        while let Some(Line { text, fault, .. }) = lines.next_line().unwrap() {
            match singer.interpret(&text, fault, &Warnings::default()) {
                Ok(Instruction::Record(name, mut fields)) => {
                    let described = singer.streams.get_mut(&*name).unwrap();
                    if let Event::Change { stream, change } = described.event(&"line", &text, &mut fields) {
                        assert_eq!(change.key.is_none(), stream.key.is_empty());
                    }
                }
                Ok(Instruction::State(value)) => {
                    assert!(!value.contains(['\r', '\n']));
                    serde_json::from_str::<serde::de::IgnoredAny>(&value).unwrap();
                }
                Ok(Instruction::Activate(stream)) => assert!(stream.generation.is_some()),
                Ok(Instruction::Batch(..) | Instruction::Bad(..) | Instruction::Nothing) | Err(_) => {}
            }
        }
    });
}
