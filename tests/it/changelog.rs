//! What `--changelog` records.

use pretty_assertions::assert_eq;
use serde_json::json;
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::Sandbox;
use crate::support::stream::sync_by_id;

#[test]
fn the_changelog_has_each_commit_that_landed_before_a_failure() {
    let sandbox = Sandbox::default();
    let records = |ids: std::ops::Range<u32>| ids.map(|id| json!({"id": id, "name": "x"}));
    sync_by_id(&sandbox, "--mode mirror", records(0..100)).exits(0);
    // The deletes are one flush of several commits.
    let sandbox = sandbox.with(json!({"max_request_bytes": 12_000}));
    let logged = || std::fs::read_to_string(sandbox.folder().join("log")).unwrap().lines().count();
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 2, effect: Effect::Refuse(403) });
    sync_by_id(&sandbox, "--mode mirror --changelog log", records(40..100)).exits(1);
    let deleted = 100 - sandbox.by_id("s", "name").len();
    assert!((1..40).contains(&deleted), "{deleted} were deleted");
    assert_eq!(logged(), deleted);
    sync_by_id(&sandbox, "--mode mirror --changelog log", records(40..100)).exits(0);
    assert_eq!(logged(), 40);
}
