use pretty_assertions::assert_eq;

use super::*;
use crate::load::LoadEnd;
use crate::model::batch::tests::{change, show};
use crate::model::stream::Mode;

/// Runs a script with one step a line. A step that has a result is followed by `->` and the result expected.
///
/// The stream `log` is append_only, `snap` and `snap2` are replace, and any other is full_cdc. The flush interval is ten
/// seconds, and one delete fills the buffer.
#[track_caller]
fn check(script: &str) {
    let interval = Duration::from_secs(10);
    let mut buffer = Buffer::new(FlushPolicy::new(interval, &Settings::new(140, u64::MAX, None)));
    let start = Instant::now();
    let mut now = start;
    for line in script.trim().lines().map(str::trim) {
        let (step, expected) = line.split_once(" -> ").unwrap_or((line, ""));
        let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
        let mut result = String::new();
        match verb {
            "wait" => now += Duration::from_secs(rest.parse().unwrap()),
            "begin" => buffer.declare(&stream(rest)),
            "complete" => buffer.loads.of(&stream(rest)).end(&stream(rest), LoadEnd::Presumed),
            "checkpoint" => buffer.checkpoint(rest.into(), || now),
            "retract" => buffer.retract(&stream("s"), change(&format!("delete {rest}")), now),
            "due" => result = buffer.due_at().map_or("never".into(), |due| (due - start).as_secs().to_string()),
            "take" => {
                result = describe(buffer.take(now));
                buffer.end_flush();
            }
            "end" => result = describe(buffer.take_last(true)),
            "interrupt" => result = describe(buffer.take_last(false)),
            "fail" => {
                buffer.drop_unconfirmed_appends();
                result = describe(buffer.take_last(false));
            }
            name => buffer.push(&stream(name.strip_suffix(':').expect(line)), change(rest), || now),
        }
        assert_eq!(result, expected, "{line}");
    }
}

fn stream(name: &str) -> Arc<Stream> {
    Arc::new(match name {
        "log" => Stream::new(name, Mode::AppendOnly, Vec::new()),
        "snap" | "snap2" => Stream::new(name, Mode::Replace, Vec::new()),
        _ => Stream::new(name, Mode::FullCdc, vec!["id".into()]),
    })
}

fn describe(pending: Pending) -> String {
    let batches = pending.batches.iter().map(|batch| format!("{}[{}]", batch.stream.name, show(batch)));
    let parts: Vec<_> = batches.chain(pending.checkpoints).collect();
    if parts.is_empty() { "nothing".into() } else { parts.join(" ") }
}

#[test]
fn each_stream_has_its_own_batch() {
    check(
        "
        s: put a=1
        t: put a=1
        checkpoint c1
        s: put a=2
        take -> s[put a=2] t[put a=1] c1
        take -> nothing
    ",
    );
}

#[test]
fn a_flush_is_due_an_interval_after_the_first_change_or_when_full() {
    check(
        "
        due -> never
        wait 1
        s: put a=1
        wait 5
        s: put b=1
        due -> 11
        s: delete c
        due -> 1
    ",
    );
}

#[test]
fn a_checkpoint_waits_for_the_atomic_batch_before_it() {
    check(
        "
        checkpoint c1
        snap: put _=1
        s: put a=1
        checkpoint c2
        take -> s[put a=1] c1
        checkpoint c3
        due -> never
        complete snap
        end -> snap[put _=1] c2 c3
    ",
    );
}

#[test]
fn an_atomic_stream_with_no_records_still_holds_checkpoints() {
    check(
        "
        begin snap
        checkpoint c1
        take -> nothing
        complete snap
        end -> snap[] c1
    ",
    );
}

#[test]
fn an_incomplete_stream_is_dropped_with_the_checkpoints_after_it() {
    check(
        "
        snap: put _=1
        checkpoint c1
        snap2: put _=2
        checkpoint c2
        complete snap
        end -> snap[put _=1] c1
    ",
    );
}

#[test]
fn an_interrupted_run_drops_even_a_complete_atomic_stream() {
    check(
        "
        snap: put _=1
        s: put a=1
        checkpoint c1
        complete snap
        interrupt -> s[put a=1]
    ",
    );
}

#[test]
fn a_failure_drops_the_appends_that_a_replay_would_repeat() {
    check(
        "
        log: put _=1
        checkpoint c1
        log: put _=2
        s: put a=1
        fail -> log[put _=1] s[put a=1] c1
    ",
    );
}

#[test]
fn a_held_checkpoint_does_not_cover_appends() {
    check(
        "
        snap: put _=1
        log: put _=1
        checkpoint c1
        fail -> nothing
    ",
    );
}

#[test]
fn a_retraction_waits_one_interval_for_its_key() {
    check(
        "
        retract a
        retract b
        due -> 10
        take -> nothing
        s: put a=2
        take -> s[put a=2]
        wait 10
        take -> s[delete b]
    ",
    );
}

#[test]
fn a_checkpoint_releases_the_retractions_before_it() {
    check(
        "
        retract a
        checkpoint c1
        take -> s[delete a] c1
    ",
    );
}
