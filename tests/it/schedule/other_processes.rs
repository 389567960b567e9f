//! Schedules that share their stored state with other processes, and with their clocks.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::bookkeeping::edit_entry;
use crate::support::eventually;
use crate::support::process::assert_mentions;
use crate::support::schedule::{declare, stream};

const GATED: &str = "touch began; until [ -e go ]; do sleep 0.02; done; cat data";

#[test]
fn a_success_dated_in_the_future_is_due_at_once() {
    let sandbox = declare(json!({"a": stream("echo >>starts; cat data")}));
    let starts = || {
        sandbox.run(&["run", "--once"], "").exits(0);
        std::fs::read(sandbox.folder().join("starts")).unwrap().len()
    };
    assert_eq!([starts(), starts()], [1, 1]);
    edit_entry(&sandbox, |entry| entry["notes"]["status a"]["refresh"]["finished"] = json!("2999-01-01T00:00:00Z"));
    assert_eq!([starts(), starts()], [2, 2]);
}

#[test]
fn refresh_waits_for_a_dependency_that_is_running() {
    let mut dependant = stream("test -e go && cat data");
    dependant["depends_on"] = json!(["a"]);
    let sandbox = declare(json!({"a": stream(GATED), "b": dependant}));
    let first = sandbox.start(&["refresh", "a"]);
    eventually(|| sandbox.folder().join("began").exists());
    sandbox.emulator.take_calls();
    let second = sandbox.start(&["refresh", "b"]);
    eventually(|| !sandbox.emulator.take_calls().is_empty());
    sandbox.file("go", "");
    first.finish().exits(0);
    assert_mentions(&second.finish().exits(0).stderr, &["waiting for \"a\""]);
    assert_eq!(sandbox.titles(), ["Sheet1", "Overview", "a", "b"]);
}

#[test]
fn a_long_load_extends_the_leases_of_other_refreshes() {
    // Blank lines make a file that is expected to take a minute to store.
    let large = stream("until [ -e began ]; do sleep 0.02; done; cat data large");
    let sandbox = declare(json!({"a": stream(GATED), "b": large}));
    sandbox.file("large", format!("{}\n", " ".repeat(6000)).repeat(1000));
    let running = sandbox.start(&["run", "--once"]);
    eventually(|| sandbox.titles().contains(&"b".into()));
    sandbox.file("go", "");
    running.finish().exits(0);

    let lease_ends = |call: &sheetsync::emulator::Call| {
        let body: Json = serde_json::from_slice(&call.body).ok()?;
        let text =
            body["requests"].as_array()?.last()?.pointer("/updateDeveloperMetadata/developerMetadata/metadataValue")?;
        let entry: Json = serde_json::from_str(text.as_str()?).ok()?;
        let end = |tab| entry["notes"][format!("status {tab}")]["lease"]["until"].as_str()?.parse().ok();
        end("a").zip(end("b"))
    };
    let ends: Vec<(jiff::Timestamp, jiff::Timestamp)> =
        sandbox.emulator.take_calls().iter().filter_map(lease_ends).collect();
    let (first, last) = (ends[0], ends[ends.len() - 1]);
    assert!(last.0.duration_since(first.0).as_secs() >= 55 && last.0 == last.1, "{ends:?}");
}
