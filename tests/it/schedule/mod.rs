//! `run`, `refresh` and `status`, as their users see them.
#![cfg(unix)]

mod increments;
mod other_processes;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::process::assert_mentions;
use crate::support::{Finished, Running, Sandbox, eventually, table};

/// No slot begins while a test runs.
const RARELY: &str = "every 100 years";
/// A source that waits for the test.
const GATED: &str = "touch began; until [ -e go ]; do sleep 0.02; done; cat a.csv";

/// A stream whose source logs its start, then runs `script`.
fn stream(name: &str, script: &str, settings: Json) -> Json {
    let source = json!({"command": ["sh", "-c", format!("echo {name} >>starts; {script}")], "format": "csv"});
    let mut stream = json!({"source": source, "mode": "replace", "refresh": RARELY});
    stream.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    stream
}

/// Streams that each print the file of their name, unless they have a `script`.
fn declare(streams: Json) -> Sandbox {
    let mut sandbox = Sandbox::default();
    for (name, settings) in streams.as_object().unwrap() {
        let mut settings = settings.clone();
        let script = settings.as_object_mut().unwrap().remove("script").unwrap_or(json!(format!("cat {name}.csv")));
        sandbox.config["streams"][name] = stream(name, script.as_str().unwrap(), settings);
        sandbox.file(&format!("{name}.csv"), "id,v\n1,x\n2,y\n");
    }
    sandbox
}

fn call(sandbox: &Sandbox, line: &str) -> Finished {
    start(sandbox, line).finish()
}

fn start(sandbox: &Sandbox, line: &str) -> Running {
    sandbox.start(&line.split(' ').collect::<Vec<_>>())
}

fn starts(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.folder().join("starts")).unwrap_or_default().trim().replace('\n', " ")
}

/// A tab's data rows, without any `_refreshed_at`.
fn data(sandbox: &Sandbox, tab: &str) -> String {
    let rows = sandbox.rows(tab).into_iter().skip(1);
    rows.map(|row| row.split(',').take(2).collect::<String>()).collect::<Vec<_>>().join(" ").trim().into()
}

#[track_caller]
fn status(sandbox: &Sandbox, code: i32, field: &str) -> Json {
    let report = call(sandbox, "status --json").exits(code).messages().remove(0);
    report["streams"].as_array().unwrap().iter().map(|stream| stream[field].clone()).collect()
}

#[test]
fn each_mode_refreshes_when_due_or_asked() {
    for (mode, key, expected, rows) in [
        ("replace", json!(["id"]), "2z 3w", 2),
        ("replace", Json::Null, "2z 3w", 2),
        ("mirror", json!(["id"]), "3w 2z", 2),
        ("full_cdc", json!(["id"]), "1x 2z 3w", 3),
        ("append_only", Json::Null, "1x 2y 2z 3w", 4),
    ] {
        let mut sandbox = declare(json!({"a": {"mode": mode, "key": key}}));
        assert_eq!(status(&sandbox, 1, "state"), json!(["overdue"]));
        call(&sandbox, "run --once").exits(0);
        sandbox.file("a.csv", "id,v\n2,z\n3,w\n");
        sandbox.config["cache_dir"] = json!(sandbox.folder().join("elsewhere"));
        assert!(call(&sandbox, "run --once").exits(0).stderr.contains("nothing is due"));
        assert_eq!(starts(&sandbox), "a");

        sandbox.emulator.take_calls();
        call(&sandbox, "refresh a --dry-run").exits(0);
        assert_eq!(status(&sandbox, 0, "rows"), json!([2]));
        assert!(sandbox.emulator.take_calls().iter().all(|call| !call.is_write));
        call(&sandbox, "refresh a").exits(0);
        assert_eq!(data(&sandbox, "a"), expected, "{mode}");
        assert_eq!(status(&sandbox, 0, "rows"), json!([rows]), "{mode}");
        let shown = table::show(&sandbox.tab("a"));
        assert_eq!(shown.contains("_refreshed_at"), mode == "append_only");
        assert_eq!(shown.matches("| <2").count(), if mode == "append_only" { 4 } else { 0 });
    }
}

#[test]
fn a_snapshot_lands_whole_and_once_wherever_its_process_is_killed() {
    for (rows, bytes) in [(2, 4_000_000), (60, 6000)] {
        let fresh = || {
            let sandbox = declare(json!({"a": {"mode": "append_only"}})).with(json!({"max_request_bytes": bytes}));
            sandbox.file("a.csv", (0..rows).fold("id,v\n".to_owned(), |csv, id| format!("{csv}{id},x\n")));
            sandbox
        };
        let landed = |sandbox: &Sandbox| {
            if sandbox.titles().contains(&"a".into()) { data(sandbox, "a").matches('x').count() } else { 0 }
        };
        let trial = fresh();
        call(&trial, "run --once").exits(0);
        let writes = trial.emulator.take_calls().iter().filter(|call| call.is_write).count();
        for skip in 0..writes as u32 {
            let sandbox = fresh();
            sandbox.emulator.inject(Fault { on: Calls::Write, skip, effect: Effect::HangUp });
            let doomed = start(&sandbox, "run --once");
            eventually(|| sandbox.emulator.take_calls().iter().any(|call| call.status == 0));
            drop(doomed);
            assert!([0, rows].contains(&landed(&sandbox)), "killed at write {skip}");
            call(&sandbox, "run --once").exits(0);
            assert_eq!(landed(&sandbox), rows, "killed at write {skip}");
            assert_eq!(status(&sandbox, 0, "rows"), json!([rows]), "killed at write {skip}");
        }
    }
}

#[test]
fn a_query_with_no_rows_empties_only_a_replaced_tab() {
    for (mode, key, code, expected, rows) in [
        ("replace", json!(["id"]), 0, "", 0),
        ("append_only", Json::Null, 0, "1x 2y", 2),
        ("full_cdc", json!(["id"]), 0, "1x 2y", 2),
        ("mirror", json!(["id"]), 1, "1x 2y", 2),
    ] {
        let sandbox = declare(json!({"a": {"mode": mode, "key": key}}));
        call(&sandbox, "refresh a").exits(0);
        sandbox.file("a.csv", "id,v\n");
        let ended = call(&sandbox, "refresh a");
        assert_eq!((ended.code, &*data(&sandbox, "a")), (Some(code), expected), "{mode}: {}", ended.stderr);
        assert_eq!(status(&sandbox, code, "rows"), json!([rows]), "{mode}");
    }
}

#[test]
fn a_snapshot_with_a_bad_line_adds_nothing() {
    let sandbox = declare(json!({"a": {"mode": "append_only", "source": {"file": "a.jsonl"}}}));
    sandbox.file("a.jsonl", "{\"id\":1,\"v\":\"x\"}\n");
    call(&sandbox, "refresh a").exits(0);
    sandbox.file("a.jsonl", "{\"id\":2,\"v\":\"y\"}\n{oops\n");
    call(&sandbox, "refresh a").exits(1);
    assert_eq!(data(&sandbox, "a"), "1x");
}

#[test]
fn a_tab_has_one_refresh_at_a_time() {
    let mut sandbox = declare(json!({"a": {"mode": "append_only", "script": GATED}}));
    let first = start(&sandbox, "run --once");
    eventually(|| sandbox.folder().join("began").exists());
    for cache in ["cache", "elsewhere"] {
        sandbox.config["cache_dir"] = json!(sandbox.folder().join(cache));
        call(&sandbox, "run --once").exits(0);
        assert_mentions(&call(&sandbox, "refresh a").exits(1).stderr, &["another process"]);
        assert_eq!(status(&sandbox, 0, "state"), json!(["running"]));
    }
    sandbox.file("go", "");
    first.finish().exits(0);
    assert_eq!([starts(&sandbox), data(&sandbox, "a")], ["a", "1x 2y"]);
}

#[test]
fn processes_that_start_together_take_one_snapshot() {
    let sandbox = declare(json!({"a": {"mode": "append_only"}}));
    for rival in [(); 3].map(|()| start(&sandbox, "run --once")) {
        rival.finish().exits(0);
    }
    assert_eq!([starts(&sandbox), data(&sandbox, "a")], ["a", "1x 2y"]);
}

#[test]
fn dependencies_go_first_and_a_failed_one_holds_its_dependants() {
    let sandbox = declare(json!({"a": {"depends_on": ["b"], "refresh": null}, "b": {"depends_on": ["c"]}, "c": {}}));
    sandbox.file("c.csv", "id,v\n\"open");
    assert_mentions(&call(&sandbox, "run --once").exits(1).stderr, &["\"a\" is held back", "\"b\" is held back"]);
    assert_eq!(status(&sandbox, 1, "state"), json!(["failed", "held", "held"]));
    assert_mentions(&call(&sandbox, "refresh a --cascade").exits(1).stderr, &["\"a\" is held back"]);
    sandbox.file("c.csv", "id,v\n1,x\n");
    call(&sandbox, "run --once").exits(0);
    assert_eq!(starts(&sandbox), "c c c b a");
    call(&sandbox, "refresh a").exits(0);
    call(&sandbox, "refresh a --cascade").exits(0);
    call(&sandbox, "refresh b --cascade --dry-run").exits(0);
    assert_eq!(starts(&sandbox), "c c c b a a c b a c b");
}

#[test]
fn a_changed_schedule_applies_and_a_dependant_follows_a_later_offset() {
    let mut sandbox = declare(json!({"a": {}, "b": {"depends_on": ["a"]}}));
    call(&sandbox, "run --once").exits(0);
    sandbox.config["streams"]["a"]["refresh"] = json!("every 100 years offset 1 hour");
    assert_eq!(status(&sandbox, 0, "next_run"), json!(["2070-01-01T01:00:00Z", "2070-01-01T01:00:00Z"]));
    sandbox.config["streams"].as_object_mut().unwrap().remove("b");
    sandbox.config["streams"]["a"]["refresh"] = json!("after 1 second");
    eventually(|| call(&sandbox, "run --once").exits(0).stdout.contains("a: "));
    assert_eq!([starts(&sandbox), data(&sandbox, "b")], ["a b a", "1x 2y"]);
}

#[test]
fn a_wrong_config_starts_nothing() {
    for (streams, line, said) in [
        (json!({"a": {"depends_on": ["b"]}, "b": {"depends_on": ["a"]}}), "run", "a -> b -> a"),
        (json!({"a": {"depends_on": ["sale"]}, "sales": {}}), "run", "Did you mean `sales`?"),
        (json!({"sales": {}}), "refresh sale", "Did you mean `sales`?"),
        (json!({"a": {"refresh": "every 1 hour offset 2 hours"}}), "run", "streams.a.refresh"),
        (json!({"a": {"mode": null}}), "run", "mode"),
    ] {
        let sandbox = declare(streams);
        assert_mentions(&call(&sandbox, line).exits(2).stderr, &[said]);
        assert_eq!(starts(&sandbox), "");
    }
}

#[test]
fn a_failing_source_leaves_its_tab_and_others_go_on() {
    for (ending, timeout, said) in [("exit 3", 600, "exited with code 3"), ("sleep 600", 1, "timed out")] {
        let mut sandbox = declare(json!({"a": {"refresh": "after 1 second"}, "b": {}}));
        call(&sandbox, "refresh a").exits(0);
        let script = format!("printf 'id,v\\n9,q\\n'; seq 200 >&2; echo no such table >&2; {ending}");
        sandbox.config["streams"]["a"]["source"] =
            json!({"command": ["sh", "-c", script], "format": "csv", "timeout": timeout});
        call(&sandbox, "refresh a").exits(1);
        assert_mentions(&call(&sandbox, "run --once").exits(1).stderr, &[said, "no such table"]);
        assert_eq!([data(&sandbox, "a"), data(&sandbox, "b")], ["1x 2y", "1x 2y"]);
        let stored = call(&sandbox, "status").exits(1).stdout;
        assert!(stored.contains(said) && !stored.contains("no such table"), "{stored}");
    }
}

#[test]
fn run_retries_a_failure_and_keeps_to_the_schedule() {
    let flaky = "[ -e tried ] || { touch tried; echo not yet >&2; exit 1; }; cat a.csv";
    let sandbox = declare(json!({"a": {"script": flaky}, "b": {"depends_on": ["a"], "refresh": "every 1 second"}}));
    let mut running = start(&sandbox, "run");
    ["a: ", "b: ", "b: "].iter().for_each(|line| running.wait_for(line));
    running.signal("TERM");
    assert_mentions(&running.wait().exits(0).stderr, &["not yet", "held back"]);
    assert_eq!(&starts(&sandbox)[..7], "a a b b");
}

#[test]
fn a_signal_ends_a_source_and_frees_its_tab() {
    for (line, code) in [("run", 0), ("run --once", 1), ("refresh a", 1)] {
        let mut sandbox = declare(json!({"a": {"script": GATED}}));
        let running = start(&sandbox, line);
        eventually(|| sandbox.folder().join("began").exists());
        running.signal("TERM");
        running.wait().exits(code);
        sandbox.config["cache_dir"] = json!(sandbox.folder().join("elsewhere"));
        assert_eq!(status(&sandbox, 1, "state"), json!(["overdue"]));
    }
}

#[test]
fn a_signal_ends_run_during_an_outage() {
    let sandbox = declare(json!({"a": {}}));
    (0..100).for_each(|_| sandbox.emulator.inject(Fault { on: Calls::Read, skip: 0, effect: Effect::Refuse(503) }));
    let running = start(&sandbox, "run");
    eventually(|| !sandbox.emulator.take_calls().is_empty());
    running.signal("TERM");
    running.wait().exits(0);
}

#[test]
fn a_changed_key_or_mode_needs_consent() {
    let (by_id, by_v, none) = (json!(["id"]), json!(["v"]), Json::Null);
    for (before, after, said, expected) in [
        (("full_cdc", &by_id), ("full_cdc", &by_v), "key from id to v", "1x 3y"),
        (("replace", &by_id), ("replace", &by_v), "key from id to v", "3y"),
        (("mirror", &by_id), ("append_only", &none), "mirror to append_only", "1x 2y 3y"),
        (("replace", &none), ("append_only", &none), "replace to append_only", "1x 2y 3y"),
        (("append_only", &none), ("replace", &none), "would be deleted", "3y"),
        (("append_only", &none), ("full_cdc", &by_v), "key from none to v", "1x 3y"),
    ] {
        for line in ["run --once", "refresh a"] {
            let mut sandbox = declare(json!({"a": {"mode": before.0, "key": before.1}}));
            call(&sandbox, line).exits(0);
            sandbox.config["streams"]["a"] =
                stream("a", "printf 'id,v\\n3,y\\n'", json!({"mode": after.0, "key": after.1}));
            assert_mentions(&call(&sandbox, line).exits(2).stderr, &[said, "2 rows", "--allow-mode-change"]);
            assert_eq!(data(&sandbox, "a"), "1x 2y");
            call(&sandbox, "refresh a --dry-run --allow-mode-change").exits(if before.1 == after.1 { 0 } else { 2 });
            call(&sandbox, &format!("{line} --allow-mode-change")).exits(0);
            assert_eq!(data(&sandbox, "a"), expected, "{said}");
            call(&sandbox, "refresh a").exits(0);
        }
    }
}

#[test]
fn a_source_is_found_from_the_config_files_folder() {
    let sandbox = declare(json!({"a": {"source": {"command": ["./show", "a.csv"], "format": "csv"}}}));
    std::fs::create_dir(sandbox.folder().join("etc")).unwrap();
    std::os::unix::fs::symlink("/bin/cat", sandbox.folder().join("etc/show")).unwrap();
    sandbox.file("etc/a.csv", "id,v\n7,e\n");
    sandbox.file("etc/sheets.yaml", sandbox.config.to_string());
    Running::start(&mut sandbox.bare(&["refresh", "a", "--config", "etc/sheets.yaml"])).finish().exits(0);
    assert_eq!(data(&sandbox, "a"), "7e");
}

#[test]
fn no_other_command_starts_a_source() {
    let sandbox = declare(json!({"a": {"mode": "full_cdc", "key": ["id"]}}));
    let catalog = json!({"streams": [{"stream": {"name": "a", "primary_key": [["id"]]}}]}).to_string();
    let record = json!({"type": "record", "record": {"stream": "a", "data": {"id": 8, "v": "w"}}});
    sandbox.run(&["write", "--catalog", &catalog], format!("{record}\n")).exits(0);
    sandbox.run(&["sync", "--stream", "a", "--format", "csv"], "id,v\n9,s\n").exits(0);
    call(&sandbox, "status").exits(1);
    assert_eq!([starts(&sandbox), data(&sandbox, "a")], ["", "8w 9s"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_source_may_use_huge_pages() {
    let sandbox = declare(json!({"a": {"script": "cat /proc/self/status >status; cat a.csv"}}));
    call(&sandbox, "refresh a").exits(0);
    let [source, test] = [sandbox.folder().join("status"), "/proc/self/status".into()].map(|path| {
        std::fs::read_to_string(path).unwrap().lines().find(|line| line.starts_with("THP_enabled")).map(String::from)
    });
    assert_eq!(source, test);
}
