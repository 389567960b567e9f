//! Calls and bytes follow the change, and not the tab.

use std::fs;

use pretty_assertions::assert_eq;
use serde_json::json;

use crate::support::Sandbox;
use crate::support::engine::WRITE;

struct Cost {
    calls: usize,
    writes: usize,
    bytes: u64,
}

/// Each change is a record's number, its version, and whether it is deleted.
fn write(sandbox: &Sandbox, changes: impl Iterator<Item = (u64, u32, bool)>) -> Cost {
    let message = |(number, version, deleted): (u64, u32, bool)| {
        let mut rng = fastrand::Rng::with_seed(number);
        let note: String = std::iter::repeat_with(|| rng.alphanumeric()).take(120).collect();
        let data = json!({"id": number, "v": version, "note": note});
        format!("{}\n", json!({"type": "record", "record": {"stream": "s", "data": data, "recordDeleted": deleted}}))
    };
    sandbox.run(&WRITE, changes.map(message).collect::<String>()).exits(0);
    let calls = sandbox.emulator.take_calls();
    Cost {
        calls: calls.len(),
        writes: calls.iter().filter(|call| call.is_write).count(),
        bytes: calls.iter().map(|call| call.wire_bytes).sum(),
    }
}

fn load(sandbox: &Sandbox, rows: u64) -> Cost {
    write(sandbox, (0..rows).map(|number| (number, 1, false)))
}

/// Twenty updates, ten deletes and five new rows.
fn poll(sandbox: &Sandbox) -> Cost {
    let touched = (0..30).map(|at| (at * 7, 2, at >= 20));
    write(sandbox, touched.chain((100_000..100_005).map(|number| (number, 2, false))))
}

#[test]
fn a_poll_costs_the_same_in_a_tab_ten_times_as_large() {
    let [small, large] = [300, 3000].map(|rows| {
        let sandbox = Sandbox::default();
        load(&sandbox, rows);
        poll(&sandbox)
    });
    assert_eq!([small.calls, small.writes, large.calls, large.writes], [2, 1, 2, 1]);
    assert!(large.bytes * 10 <= small.bytes * 11, "{} bytes, then {}", small.bytes, large.bytes);
}

#[test]
fn a_reload_writes_nothing_and_a_lost_cache_costs_only_the_keys_and_the_baseline() {
    let sandbox = Sandbox::default();
    let loaded = load(&sandbox, 3000);
    assert_eq!(load(&sandbox, 3000).writes, 0);

    fs::remove_dir_all(sandbox.folder().join("cache")).unwrap();
    let polled = poll(&sandbox);
    assert_eq!(polled.calls, 5);
    assert!(polled.bytes * 5 < loaded.bytes, "{} bytes, against {} for the load", polled.bytes, loaded.bytes);
}

#[test]
fn a_long_run_of_appends_needs_no_reads() {
    let sandbox = Sandbox::default().with(json!({"max_request_bytes": 30_000}));
    let loaded = load(&sandbox, 3000);
    assert!(loaded.writes > 20, "{} writes", loaded.writes);
    assert_eq!(loaded.calls - loaded.writes, 2);
}
