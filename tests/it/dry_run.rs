//! What `--dry-run` and `--check` list.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::process::assert_mentions;
use crate::support::stream::sync_by_id;
use crate::support::{Sandbox, lines};

#[test]
fn check_counts_stale_rows_of_a_stream_that_the_input_names() {
    let sandbox = Sandbox::default();
    let run = |flags: &str, version: u32| {
        let event = json!({"op": "r", "after": {"id": 1, "v": version}, "source": {"table": "s"}});
        let args = format!("sync --format debezium --key id --newer-than v {flags}");
        sandbox.run_line(&args, lines([event]))
    };
    run("--mode mirror", 2).exits(0);
    run("--mode mirror --check", 2).exits(0);
    assert_mentions(
        &run("--mode mirror --check", 1).exits(1).stderr,
        &["higher version", "differs from the input in 1 row"],
    );
}

#[test]
fn a_large_dry_run_lists_what_one_flush_would_change_though_people_sort_meanwhile() {
    let record = |id: u32, version: u32| json!({"id": id, "v": version});
    let sandbox = Sandbox::default();
    sync_by_id(&sandbox, "--mode mirror --newer-than v", (0..6000).map(|id| record(id, 5))).exits(0);
    let loaded = sandbox.emulator.take_calls().iter().map(|call| call.wire_bytes).max().unwrap();

    // Record 1 changes back, 2 comes again in an older version, 3 changes late, 5999 goes and 7000 comes.
    let early = [record(1, 4)].into_iter().chain((0..5999).filter(|&id| id != 1).map(|id| record(id, 5)));
    let input = early.chain([record(1, 5), record(2, 4), record(3, 6), record(4, 5), record(7000, 1)]);
    let sandbox = sandbox.with(json!({"max_request_bytes": 250_000}));
    let range = json!({"sheetId": sandbox.tab("s").id, "startRowIndex": 1});
    let sort =
        json!([{"sortRange": {"range": range, "sortSpecs": [{"dimensionIndex": 0, "sortOrder": "DESCENDING"}]}}]);
    sandbox.emulator.inject(Fault { on: Calls::Read, skip: 3, effect: Effect::EditFirst(sort) });
    let report =
        sync_by_id(&sandbox, "--mode mirror --newer-than v --check --json", input).exits(1).messages().remove(0);

    let id = |change: &Json| change["after"]["id"].as_u64().or(change["before"]["id"].as_u64()).unwrap();
    let changes = report["changes"].as_array().unwrap().iter().map(|it| (it["op"].as_str().unwrap(), id(it)));
    assert_eq!(changes.collect::<Vec<_>>(), [("d", 5999), ("u", 3), ("c", 7000)]);
    let tally = &report["streams"]["s"];
    assert_eq!((&tally["unchanged"], &tally["stale"], &*sandbox.rows("s")[1]), (&json!(5998), &json!(0), "5999,5"));
    let calls = sandbox.emulator.take_calls();
    assert!(calls.iter().all(|call| !call.is_write && call.wire_bytes < loaded), "{loaded} bytes loaded the tab");
}
