//! Several processes write to one tab, and a dead one's commit never lands late.

use hyper::Request;
use pretty_assertions::assert_eq;
use serde_json::json;
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::engine::{CHECKPOINT, WRITE, deletes, ids, puts, seeded};
use crate::support::process::assert_mentions;

#[test]
fn two_processes_at_once_lose_nothing() {
    let sandbox = seeded(json!({"flush_interval_ms": 1}), 10);
    let mut writers = [0, 5].map(|offset| (sandbox.start(&WRITE), offset));
    for round in 1..6 {
        for (writer, offset) in &mut writers {
            let id = *offset + round;
            writer.send(deletes(id..id + 1, 2) + &puts(id * 100..id * 100 + 2, 1) + CHECKPOINT);
        }
        writers.iter_mut().for_each(|(writer, _)| writer.wait_for("source_state"));
    }
    writers.into_iter().for_each(|(writer, _)| drop(writer.finish().exits(0)));
    let mut found = ids(&sandbox);
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter((1..11).flat_map(|id| [id * 100, id * 100 + 1])));
}

#[test]
fn a_dead_process_cannot_land_its_commit_after_a_replay_that_changes_nothing() {
    let sandbox = seeded(json!({}), 3);
    let unversioned = ["write", "--catalog", r#"{"streams":[{"stream":{"name":"s","primary_key":[["id"]]}}]}"#];
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 0, effect: Effect::Refuse(403) });
    sandbox.run(&unversioned, puts(4..5, 1)).exits(1);
    let commit = sandbox.emulator.take_calls().into_iter().rfind(|call| call.is_write).unwrap();

    sandbox.run(&unversioned, puts(4..5, 1) + &deletes(4..5, 2) + CHECKPOINT).exits(0);
    let late = Request::post(commit.path).header("authorization", "Bearer emulator").body(commit.body).unwrap();
    let reply = sandbox.emulator.handle(late);
    assert_mentions(&String::from_utf8_lossy(reply.body()), &["createDeveloperMetadata"]);
    assert_eq!(ids(&sandbox), [1, 2, 3]);
}
