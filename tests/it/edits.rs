//! Edits in `editable` columns, with a `write_back` command as their target.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};
use sheetsync::emulator::{Calls, Effect, Fault};

use crate::support::mock::{Mock, body, reply};
use crate::support::person::{enter, text};
use crate::support::process::assert_mentions;
use crate::support::stream::calls;
use crate::support::{Finished, Running, Sandbox, lines, with};

/// Logs each edit, and answers with the word in the file `answer`. With no such file, it fails.
const APPLY: &str =
    r#"tee -a edits | sed "s/^{\(\"id\":\"[0-9a-f]*\"\).*/{\1,\"result\":\"$(cat answer)\",\"message\":\"why\"}/""#;

/// The stream `s`, whose tab has `id`, `title`, `status`, `points` and `Sync status`.
struct Tickets {
    sandbox: Sandbox,
    records: Vec<Json>,
}

impl Tickets {
    fn new(count: usize, settings: Json) -> Self {
        let stream = json!({"mode": "mirror", "key": "id", "source": {"file": "in.jsonl"}, "editable": ["status", "points"],
            "write_back": {"command": ["sh", "-c", APPLY]}});
        let sandbox = Sandbox::rich().with(json!({"streams": {"s": with(stream, settings)}}));
        let record =
            |id| json!({"id": format!("t{id}"), "title": format!("about {id}"), "status": "open", "points": id});
        let tickets = Self { sandbox, records: (1..=count).map(record).collect() };
        tickets.answer("applied");
        if count > 0 {
            tickets.refresh("", 0);
        }
        tickets
    }

    fn answer(&self, result: &str) {
        self.sandbox.file("answer", result);
    }

    #[track_caller]
    fn refresh(&self, flags: &str, code: i32) -> Finished {
        self.sandbox.file("in.jsonl", lines(&self.records));
        self.sandbox.file("edits", "");
        self.sandbox.run_line(format!("refresh s {flags}").trim(), "").exits(code)
    }

    fn enter(&self, row: usize, column: usize, value: impl Into<Json>) {
        enter(&self.sandbox, "s", row, column, value.into());
    }

    /// The edits that the last refresh sent.
    fn sent(&self) -> Vec<Json> {
        let log = std::fs::read_to_string(self.sandbox.folder().join("edits")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn afters(&self) -> Json {
        self.sent().iter().map(|edit| edit["after"].clone()).collect()
    }

    /// A row, up to the first word of its status.
    fn row(&self, row: usize) -> String {
        self.sandbox.rows("s")[row].split(':').next().unwrap().into()
    }

    fn removed(&self) -> Vec<String> {
        let tab = self.sandbox.tabs().into_iter().find(|tab| tab.title == "Removed");
        let entries = tab.map(|tab| tab.rows[1..].to_vec()).unwrap_or_default();
        entries.iter().map(|entry| format!("{} {}", entry[2].shown, entry[4].shown)).collect()
    }
}

#[test]
fn an_edit_is_sent_once_and_the_same_change_later_has_a_new_id() {
    let mut tickets = Tickets::new(3, json!({}));
    assert_eq!(tickets.sandbox.rows("s")[0], "id,title,status,points,Sync status");
    let mut ids = Vec::new();
    for (before, after) in [("open", "done"), ("done", "open"), ("open", "done")] {
        tickets.enter(2, 2, after);
        tickets.records[1]["status"] = after.into();
        assert_mentions(&tickets.refresh("", 0).stdout, &["1 edit applied"]);
        let [mut edit] = tickets.sent().try_into().unwrap();
        ids.push(edit["id"].take());
        let expected = json!({"id": null, "stream": "s", "key": {"id": "t2"}, "before": {"status": before}, "after": {"status": after}});
        assert_eq!((edit, tickets.row(2)), (expected, format!("t2,about 2,{after},2")));
    }
    assert_ne!(ids[0], ids[2]);
    tickets.refresh("", 0);
    assert_eq!((tickets.afters(), tickets.removed().len()), (json!([]), 0));
}

#[test]
fn a_refresh_with_no_edit_costs_one_more_read_and_no_more_writes() {
    let [with, without] = [json!({}), json!({"editable": null, "write_back": null})].map(|settings| {
        let tickets = Tickets::new(3, settings);
        calls(&tickets.sandbox);
        tickets.refresh("", 0);
        calls(&tickets.sandbox)
    });
    assert_eq!(with, (without.0 + 1, without.1));
}

#[test]
fn an_edit_with_no_answer_is_sent_again_under_its_id_and_people_are_told() {
    let hooks = Mock::start(|_| reply(200, json!({})));
    let mut tickets = Tickets::new(2, json!({}));
    tickets.sandbox.config["notify_url"] = hooks.url.clone().into();
    tickets.enter(1, 2, "done");
    tickets.answer("perhaps");
    assert_mentions(&tickets.refresh("", 1).stderr, &["gave no answer to 1 edit", "1 edit pending"]);
    let first = tickets.sent();
    assert_eq!(tickets.row(1), "t1,about 1,done,1,pending");
    assert_mentions(&tickets.sandbox.run(&["status"], "").exits(1).stdout, &["s: 1 edit pending"]);

    tickets.answer("applied");
    tickets.records[0]["status"] = "done".into();
    tickets.refresh("", 0);
    assert_eq!((tickets.sent(), tickets.row(1)), (first, "t1,about 1,done,1".into()));
    let notices: Vec<_> = hooks
        .seen()
        .iter()
        .map(body)
        .map(|it| json!([it["state"], it["edits"]["pending"], it["edits"]["applied"]]))
        .collect();
    assert_eq!(json!(notices), json!([["failed", 1, 0], ["ok", 0, 1]]));
}

#[test]
fn a_cell_that_changes_while_its_edit_has_no_answer_is_sent_against_what_the_source_has() {
    for (at_source, retyped, sent) in [
        ("open", "late", json!([{"status": "open"}, {"status": "late"}])),
        ("done", "late", json!([{"status": "done"}, {"status": "late"}])),
        ("done", "open", json!([{"status": "done"}, {"status": "open"}])),
        ("open", "open", json!([])),
    ] {
        let mut tickets = Tickets::new(2, json!({}));
        tickets.enter(1, 2, "done");
        tickets.answer("");
        tickets.refresh("", 1);
        tickets.records[0]["status"] = at_source.into();
        tickets.enter(1, 2, retyped);
        tickets.answer("applied");
        tickets.refresh("", 0);
        let found: Json =
            tickets.sent().iter().flat_map(|edit| [edit["before"].clone(), edit["after"].clone()]).collect();
        assert_eq!((found, tickets.row(1)), (sent, format!("t1,about 1,{retyped},1")), "{at_source} {retyped}");
    }
}

#[test]
fn a_cell_that_cannot_be_sent_is_rejected_and_its_neighbour_goes() {
    for (typed, reason) in [("=1+1", "points has a formula"), ("many", "points must be a number")] {
        let mut tickets = Tickets::new(2, json!({}));
        tickets.enter(1, 3, typed);
        tickets.enter(1, 2, "done");
        tickets.records[0]["status"] = "done".into();
        assert_mentions(&tickets.refresh("", 0).stdout, &["1 edit rejected"]);
        assert_eq!(tickets.afters(), json!([{"status": "done"}]));
        assert_mentions(&tickets.sandbox.rows("s")[1], &[&format!("done,{typed},rejected: {reason}")]);
        tickets.enter(1, 3, 1);
        tickets.refresh("", 0);
        assert_eq!((tickets.afters(), tickets.row(1)), (json!([]), "t1,about 1,done,1".into()));
    }
}

#[test]
fn cells_that_were_rejected_together_are_sent_again_when_one_changes() {
    let tickets = Tickets::new(2, json!({}));
    tickets.answer("rejected");
    tickets.enter(1, 2, "nonsense");
    tickets.enter(1, 3, 8);
    tickets.refresh("", 0);
    assert_eq!(tickets.sandbox.rows("s")[1], "t1,about 1,nonsense,8,rejected: why");
    tickets.enter(1, 2, "done");
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"status": "done", "points": 8}]));
}

#[test]
fn a_conflict_that_an_increment_does_not_explain_is_followed_by_a_full_pass() {
    let source = json!({"command": ["sh", "-c", r#"[ -n "$SHEETSYNC_CURSOR" ] || cat in.jsonl"#], "cursor": "points"});
    let mut tickets = Tickets::new(2, json!({"source": source, "editable": ["status"]}));
    tickets.enter(1, 2, "mine");
    tickets.records[0]["status"] = "theirs".into();
    tickets.answer("conflict");
    assert_mentions(&tickets.refresh("", 0).stdout, &["1 edit in conflict"]);
    assert_mentions(&tickets.sandbox.rows("s")[1], &["theirs,1,conflict: ", "status = \"mine\""]);
    assert_eq!(tickets.removed(), ["t1 mine"]);
}

#[test]
fn many_edits_are_held_until_they_are_allowed_or_discarded() {
    for (flag, sent, removed) in [("--allow-mass-edit", 20, 0), ("--discard-edits", 0, 20)] {
        let tickets = Tickets::new(22, json!({}));
        (1..=21).for_each(|row| tickets.enter(row, 2, "done"));
        assert_mentions(&tickets.refresh("", 1).stderr, &["21 edits held", flag]);
        tickets.enter(21, 2, "open");
        tickets.enter(22, 2, "alone");
        tickets.answer("rejected");
        tickets.refresh("", 1);
        assert_eq!((tickets.afters(), tickets.row(1)), (json!([{"status": "alone"}]), "t1,about 1,done,1,held".into()));
        tickets.enter(22, 2, "open");
        tickets.answer("applied");
        tickets.refresh(flag, 0);
        assert_eq!((tickets.sent().len(), tickets.removed().len()), (sent, removed));
        assert!(!tickets.sandbox.rows("s").concat().contains("held"));
    }
}

#[test]
fn a_row_whose_key_was_retyped_sends_nothing() {
    // The key becomes a new one, another row's, or that of a row which gets this one's.
    for keys in [["new", "t2"], ["t2", "t2"], ["t2", "t1"]] {
        let tickets = Tickets::new(3, json!({}));
        (1..).zip(keys).for_each(|(row, key)| tickets.enter(row, 0, key));
        tickets.enter(1, 2, "done");
        for _ in 0..2 {
            tickets.refresh("", 0);
            assert_eq!(tickets.afters(), json!([]), "{keys:?}");
        }
        assert!(tickets.removed().iter().any(|entry| entry.ends_with(" done")), "{keys:?}");
    }
}

#[test]
fn rows_that_may_have_traded_keys_are_held_where_no_other_cell_tells() {
    for (title, code) in [(Some("same"), 1), (None, 0)] {
        let mut tickets = Tickets::new(2, json!({}));
        tickets.records.iter_mut().for_each(|record| title.iter().for_each(|title| record["title"] = json!(title)));
        tickets.refresh("", 0);
        [(1, 2), (2, 1)].into_iter().for_each(|(row, points)| tickets.enter(row, 3, points));
        tickets.refresh("", code);
        assert_eq!(tickets.sent().len(), if title.is_some() { 0 } else { 2 });
    }
}

#[test]
fn what_is_typed_in_a_column_that_was_added_again_is_an_edit() {
    let mut tickets = Tickets::new(2, json!({"mode": "full_cdc"}));
    let range = json!({"sheetId": tickets.sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 2, "endIndex": 3});
    tickets.sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    tickets.records.truncate(1);
    tickets.refresh("", 0);
    let column = tickets.sandbox.tab("s").rows[0].iter().position(|cell| cell.shown.eq_ignore_ascii_case("status"));
    tickets.enter(2, column.unwrap(), "done");
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"status": "done"}]));
}

#[test]
fn a_lost_baseline_invents_no_edit() {
    let mut tickets = Tickets::new(3, json!({"mode": "full_cdc"}));
    tickets.sandbox.edit(json!([{"deleteSheet": {"sheetId": tickets.sandbox.baseline_tab().unwrap().id}}]));
    tickets.records.truncate(1);
    for _ in 0..2 {
        tickets.refresh("", 0);
        assert_eq!(tickets.afters(), json!([]));
    }
}

#[test]
fn the_sixteenth_digit_of_a_whole_number_is_an_edit() {
    let mut tickets = Tickets::new(1, json!({}));
    tickets.records[0]["points"] = json!(1234567890123456_u64);
    tickets.refresh("", 0);
    tickets.enter(1, 3, 1234567890123457_u64);
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"points": 1234567890123457_u64}]));
}

#[test]
fn a_rejected_cell_is_tried_again_once_its_row_has_taken_another_edit() {
    let tickets = Tickets::new(1, json!({}));
    tickets.answer("rejected");
    tickets.enter(1, 2, "done");
    tickets.refresh("", 0);
    tickets.answer("applied");
    tickets.enter(1, 3, 9);
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"points": 9}, {"status": "done"}]));
}

#[test]
fn a_deleted_column_is_no_edit_and_one_beside_a_retyped_cell_is() {
    let tickets = Tickets::new(3, json!({}));
    let range = json!({"sheetId": tickets.sandbox.tab("s").id, "dimension": "COLUMNS", "startIndex": 3, "endIndex": 4});
    tickets.sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
    tickets.refresh("", 0);
    tickets.enter(1, 1, "retyped");
    tickets.enter(1, 2, "done");
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"status": "done"}]));
    assert!(tickets.removed().contains(&"t1 retyped".into()));
}

#[test]
fn another_command_in_any_mode_leaves_an_edit_beside_its_record() {
    // The small requests make `replace` paste a stage.
    for (mode, bytes) in [("full_cdc", 4_000_000), ("replace", 4_000_000), ("replace", 5000)] {
        let mut tickets = Tickets::new(60, json!({}));
        tickets.enter(1, 2, "done");
        let own = tickets.sandbox.config["streams"].take();
        tickets.sandbox.config["max_request_bytes"] = bytes.into();
        tickets.records.reverse();
        tickets.records.iter_mut().for_each(|record| record["title"] = format!("new {}", record["points"]).into());
        tickets.sandbox.run_line(&format!("sync --stream s --key id --mode {mode}"), lines(&tickets.records)).exits(0);
        assert_eq!(tickets.sandbox.by_id("s", "status")["t1"], "done", "{mode} {bytes}");
        tickets.sandbox.config["streams"] = own;
        tickets.refresh("", 0);
        assert_eq!((tickets.afters(), tickets.removed().len()), (json!([{"status": "done"}]), 0), "{mode} {bytes}");
    }
}

#[test]
fn a_date_in_another_zone_is_sent_as_its_instant_and_one_among_text_as_a_date() {
    let mut tickets =
        Tickets::new(0, json!({"editable": ["status", "due"], "types": {"due": "time"}, "timezone": "Asia/Tokyo"}));
    tickets.records = vec![json!({"id": "a", "status": "open", "due": "2026-03-14T15:00:00.123456Z"})];
    tickets.refresh("", 0);
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([]));
    let column = |label| tickets.sandbox.tab("s").rows[0].iter().position(|cell| cell.shown == label).unwrap();
    tickets.enter(1, column("due"), 46097.5);
    let day =
        json!({"userEnteredValue": {"numberValue": 46097}, "userEnteredFormat": {"numberFormat": {"type": "DATE"}}});
    tickets.enter(1, column("status"), day);
    tickets.refresh("", 0);
    assert_eq!(tickets.afters(), json!([{"status": "2026-03-16", "due": "2026-03-16T03:00:00Z"}]));
}

#[test]
fn what_is_typed_while_an_edit_is_recorded_is_what_gets_sent() {
    let tickets = Tickets::new(2, json!({}));
    tickets.enter(1, 2, "first");
    let start = json!({"sheetId": tickets.sandbox.tab("s").id, "rowIndex": 1, "columnIndex": 2});
    let retype = json!([{"updateCells": {"start": start, "rows": [{"values": [text("second")]}], "fields": "userEnteredValue"}}]);
    tickets.sandbox.emulator.inject(Fault { on: Calls::Write, skip: 1, effect: Effect::EditFirst(retype) });
    tickets.answer("rejected");
    tickets.refresh("", 0);
    tickets.refresh("", 0);
    assert_eq!(
        (tickets.afters(), tickets.row(1)),
        (json!([{"status": "second"}]), "t1,about 1,second,1,rejected".into())
    );
}

#[test]
fn a_column_changes_its_look_and_its_baseline_as_it_becomes_editable_and_ceases_to_be() {
    let mut tickets = Tickets::new(0, json!({"editable": null, "write_back": null}));
    tickets.records = vec![json!({"id": "a", "note": "a rare text", "done": false})];
    tickets.refresh("", 0);
    let look = |tickets: &Tickets| {
        let sheets = tickets.sandbox.read("?includeGridData=true")["sheets"].take();
        let tab = sheets.as_array().unwrap().iter().find(|tab| tab["properties"]["title"] == "s").unwrap();
        let warned = tab["protectedRanges"].as_array().unwrap().iter();
        let mut warned: Vec<_> = warned.map(|it| it["range"]["startColumnIndex"].as_u64().unwrap_or(0)).collect();
        warned.sort();
        let baseline = tickets.sandbox.baseline_tab().unwrap().rows.concat();
        let bytes: usize = baseline.iter().filter_map(|cell| Some(cell.shown.split_once(' ')?.1.len())).sum();
        (warned, tab["data"][0]["rowData"][1]["values"][2]["dataValidation"]["condition"]["type"].clone(), bytes)
    };
    let before = look(&tickets);
    let stream = tickets.sandbox.config["streams"]["s"].clone();
    let editable = json!({"editable": ["note", "done"], "write_back": {"command": ["sh", "-c", APPLY]}});
    tickets.sandbox.config["streams"]["s"] = with(stream.clone(), editable);
    tickets.refresh("", 0);
    let (warned, rule, bytes) = look(&tickets);
    assert_eq!((warned, rule, bytes > before.2), (vec![0, 3], json!("BOOLEAN"), true));

    tickets.enter(1, 1, "not sent");
    tickets.sandbox.config["streams"]["s"] = stream;
    tickets.refresh("", 0);
    assert_eq!(look(&tickets), (vec![0, 1, 2, 3], Json::Null, before.2));
    assert_eq!((tickets.afters(), tickets.removed()), (json!([]), vec!["a not sent".into()]));
}

#[test]
fn a_dry_run_lists_each_edit_with_its_fate() {
    let tickets = Tickets::new(2, json!({}));
    tickets.enter(1, 2, "done");
    tickets.enter(2, 3, "many");
    calls(&tickets.sandbox);
    let listed = tickets.refresh("--dry-run", 0).stdout;
    let sent = r#"edit   s row 2, key "t1": status "open" -> "done" (to be sent)"#;
    assert_mentions(&listed, &[sent, "points 2 -> \"many\" (rejected: points must be a number)"]);
    assert_eq!((tickets.afters(), calls(&tickets.sandbox).1), (json!([]), 0));
}

#[test]
fn settings_that_leave_an_edit_nowhere_to_go_are_refused() {
    for (settings, key) in [
        (json!({"editable": ["id"]}), "editable"),
        (json!({"editable": ["v"], "newer_than": "v"}), "editable"),
        (json!({"exclude": ["status"]}), "exclude"),
        (json!({"write_back": null}), "write_back"),
        (json!({"editable": []}), "editable"),
        (json!({"mode": "replace", "key": null}), "key"),
    ] {
        let stream = json!({"mode": "mirror", "key": "id", "source": {"file": "in.jsonl"}, "editable": ["status"], "write_back": {"command": ["true"]}});
        let sandbox = Sandbox::default().with(json!({"streams": {"s": with(stream, settings)}}));
        assert_mentions(&sandbox.run(&["refresh", "s"], "").exits(2).stderr, &[&format!("`streams.s.{key}`")]);
    }
}

#[test]
fn doctor_finds_a_missing_program() {
    let mut tickets = Tickets::new(1, json!({}));
    assert_mentions(&tickets.sandbox.run(&["doctor"], "").exits(0).stdout, &["ok      edits can be written back"]);
    tickets.sandbox.config["streams"]["s"]["write_back"]["command"] = json!(["./absent"]);
    assert_mentions(&tickets.sandbox.run(&["doctor"], "").exits(1).stdout, &["cannot run \"./absent\""]);
}

#[test]
#[ignore = "needs Python"]
fn python_applies_edits_as_documented() {
    let blocks: Vec<_> = include_str!("../../docs/edits.md").split("```").collect();
    let block = |text: &str| blocks.iter().find(|block| block.contains(text)).unwrap().split_once('\n').unwrap().1;
    let sandbox = Sandbox::default();
    let settings: String =
        sandbox.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
    sandbox.file("sheets.yaml", settings + block("apply.py]"));
    sandbox.file("apply.py", block("import json"));
    let file = sandbox.file("tickets.json", r#"[{"id": 7, "status": "open"}]"#);
    let refresh =
        || Running::start(&mut sandbox.bare(&["refresh", "tickets", "--config", "sheets.yaml"])).finish().exits(0);
    refresh();
    enter(&sandbox, "tickets", 1, 1, json!("done"));
    assert_mentions(&refresh().stdout, &["1 edit applied"]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), r#"[{"id": 7, "status": "done"}]"#);
}
