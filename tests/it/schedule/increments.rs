//! Commands that are told their cursor, and refreshes that share a spreadsheet.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use super::{call, data, declare, start};
use crate::support::process::assert_mentions;
use crate::support::{Finished, Sandbox, eventually, with};

fn with_cursor(settings: Json) -> Sandbox {
    let script = r#"echo "[$SHEETSYNC_CURSOR]" >>cursors; cat a.csv"#;
    let mut sandbox = declare(json!({"a": with(json!({"script": script, "mode": "mirror", "key": "id"}), settings)}));
    sandbox.config["streams"]["a"]["source"]["cursor"] = json!("seq");
    sandbox
}

fn refresh(sandbox: &Sandbox, rows: &str) -> Finished {
    sandbox.file("a.csv", format!("id,seq\n{}\n", rows.replace(' ', "\n")));
    call(sandbox, "refresh a")
}

fn cursors(sandbox: &Sandbox) -> String {
    std::fs::read_to_string(sandbox.folder().join("cursors")).unwrap().replace('\n', "")
}

#[test]
fn an_increment_deletes_nothing_and_repeats_nothing_in_any_mode() {
    for (mode, after_full_pass) in
        [("mirror", "b2 c3"), ("replace", "b2 c3"), ("full_cdc", "a1 b2 c3"), ("append_only", "a1 b2 c3")]
    {
        let key = (mode != "append_only").then_some("id");
        let sandbox = with_cursor(json!({"mode": mode, "key": key, "compaction": "shift"}));
        for rows in ["a,1 b,2", "b,2 c,3", ""] {
            refresh(&sandbox, rows).exits(0);
        }
        sandbox.file("a.csv", "");
        call(&sandbox, "refresh a").exits(0);
        assert_eq!(data(&sandbox, "a"), "a1 b2 c3", "{mode}");
        sandbox.file("a.csv", "id,seq\nb,2\nc,3\n");
        call(&sandbox, "refresh a --full").exits(0);
        assert_eq!((&*cursors(&sandbox), &*data(&sandbox, "a")), ("[][2][3][3][]", after_full_pass), "{mode}");
    }
}

#[test]
fn a_failure_leaves_the_cursor_where_it_was() {
    let sandbox = with_cursor(json!({}));
    refresh(&sandbox, "a,1").exits(0);
    refresh(&sandbox, "b,9 ,3 c,2").exits(1);
    sandbox.emulator.inject(Fault { on: Calls::Write, skip: 1, effect: Effect::Refuse(403) });
    refresh(&sandbox, "c,2 b,9").exits(1);
    refresh(&sandbox, "c,2 b,9").exits(0);
    assert_eq!((&*cursors(&sandbox), &*data(&sandbox, "a")), ("[][1][1][1]", "a1 b9 c2"));
}

#[test]
fn a_full_pass_that_fails_is_followed_by_another() {
    let sandbox = with_cursor(json!({}));
    refresh(&sandbox, "a,1").exits(0);
    sandbox.file("a.csv", "id,seq\nb,2\n,3\n");
    call(&sandbox, "refresh a --full").exits(1);
    refresh(&sandbox, "a,1").exits(0);
    assert_eq!((&*cursors(&sandbox), &*data(&sandbox, "a")), ("[][][]", "a1"));
}

#[test]
fn a_changed_query_or_a_deleted_tab_brings_a_full_pass() {
    let mut sandbox = with_cursor(json!({}));
    sandbox.config["streams"]["a"]["source"]["command"].as_array_mut().unwrap().push(json!("rows.sql"));
    let changes: [fn(&mut Sandbox); 4] = [
        |_| {},
        |sandbox| drop(sandbox.file("rows.sql", "select 2")),
        |sandbox| sandbox.config["streams"]["a"]["where"] = json!({"seq": {"gt": 0}}),
        |sandbox| sandbox.edit(json!([{"addSheet": {}}, {"deleteSheet": {"sheetId": sandbox.tab("a").id}}])),
    ];
    for change in changes {
        change(&mut sandbox);
        refresh(&sandbox, "a,1").exits(0);
        refresh(&sandbox, "").exits(0);
    }
    assert_eq!(cursors(&sandbox), "[][1]".repeat(4));
}

#[test]
fn a_tab_that_is_deleted_while_its_source_runs_is_filled_whole() {
    let gated = "touch began; until [ -e go ]; do sleep 0.02; done; echo id,seq; echo b,2";
    let script = format!(r#"if [ -z "$SHEETSYNC_CURSOR" ]; then cat a.csv; else {gated}; fi"#);
    let sandbox = with_cursor(json!({"script": script}));
    refresh(&sandbox, "a,1").exits(0);
    sandbox.file("a.csv", "id,seq\na,1\nb,2\n");
    let running = start(&sandbox, "refresh a");
    eventually(|| sandbox.folder().join("began").exists());
    sandbox.edit(json!([{"addSheet": {}}, {"deleteSheet": {"sheetId": sandbox.tab("a").id}}]));
    sandbox.file("go", "");
    running.finish().exits(0);
    assert_eq!(data(&sandbox, "a"), "a1 b2");
}

#[test]
fn a_cursor_that_no_record_has_is_an_error() {
    let sandbox = with_cursor(json!({}));
    assert_mentions(&call(&sandbox, "refresh a").exits(1).stderr, &["\"seq\" is in none of the records"]);
}

#[test]
fn a_command_that_prints_too_much_is_killed() {
    for redirect in ["", ">&2"] {
        let mut sandbox = declare(json!({"a": {"script": format!("head -c 5000 /dev/zero {redirect}; sleep 600")}}));
        sandbox.config["streams"]["a"]["source"]["max_bytes"] = json!(4000);
        assert_mentions(&call(&sandbox, "refresh a").exits(1).stderr, &["over 4,000 bytes", "`source.max_bytes`"]);
    }
}

#[test]
fn a_short_refresh_goes_between_two_commits_of_a_long_one() {
    check_turns("mirror");
}

#[test]
fn a_short_refresh_goes_between_two_writes_to_the_stage_of_a_replace() {
    check_turns("replace");
}

fn check_turns(mode: &str) {
    let short = json!({"script": "until [ -e go ]; do sleep 0.02; done; printf 'id\\nbrief\\n'"});
    let sandbox = declare(json!({"long": {"mode": mode, "key": "id"}, "short": short}));
    let sandbox = sandbox.with(json!({"max_request_bytes": 10_000}));
    sandbox.file("long.csv", (0..20_000).fold("id\n".to_owned(), |rows, id| rows + &format!("bulk{id}\n")));
    let running = start(&sandbox, "run --once");
    eventually(|| sandbox.tabs().iter().any(|tab| tab.rows.len() > 100));
    sandbox.file("go", "");
    running.finish().exits(0);

    let letter = |body: &str| {
        let marks = [("bulk", 'L'), ("brief", 's'), ("finished", 'f')];
        marks.into_iter().find(|(word, _)| body.contains(word)).map(|(_, letter)| letter)
    };
    let writes = sandbox.emulator.take_calls().into_iter().filter(|call| call.is_write);
    let order: String = writes.filter_map(|call| letter(&String::from_utf8_lossy(&call.body))).collect();
    assert!(order.contains("LsfL"), "{order}");
}
