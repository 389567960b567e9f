//! What commit 0ef2bac stored. These tests look only at what people see, so that they hold in any later format.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use pretty_assertions::assert_eq;
use regex_lite::Regex;
use serde_json::{Value as Json, json};

use super::{put_row_map, scanned_just_now};
use crate::support::mock::{Mock, body, reply};
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::stripe::{KEY, Stripe};
use crate::support::{Finished, Running, Sandbox};

const SELECTION: &str = "selection/spreadsheet";
const ROW_MAP: &str = "04426774ba335589-a858ed6af4c168b3.rows";
const SCHEDULES: [&str; 2] = ["schedules/in-the-book", "schedules/on-their-tabs"];
const TICKETS: &str = "sync --stream tickets --mode full_cdc --key id --newer-than v";
const LINES: &str = "sync --stream lines --mode full_cdc --key order,line";
const PAYMENTS: &str = "sync --stream payments --mode full_cdc --key id --format csv";
const STOCK: &str = "sync --stream stock --mode mirror --key id";
const EXITED: &str = "its source \"false\" exited with code 1";

fn fixture(name: &str) -> PathBuf {
    super::fixture("0ef2bac").join(name)
}

/// A stream that has no tab is forgotten after 30 days, so this gives the failures of such streams the present time.
fn failed_just_now(yaml: &str) -> String {
    let now = Timestamp::now();
    let in_overview = Regex::new(r#"("unmade":\{"\w+":)\d+"#).unwrap();
    let in_notes = Regex::new(r#"("failed tabless":\{"since":"|"refresh broken":\{"failure":\{"at":")[^"]+"#).unwrap();
    let yaml = in_overview.replace_all(yaml, format!("${{1}}{}", now.as_second()));
    in_notes.replace_all(&yaml, format!("${{1}}{now}")).into_owned()
}

/// Loads a spreadsheet, with the settings that it was written under.
fn load(name: &str) -> Sandbox {
    let scheduled = |source, mode| json!({"source": source, "mode": mode, "refresh": "after 5000 weeks"});
    let settings = match name {
        SELECTION => json!({"streams": {"tickets": {"where": {"status": "open"}, "exclude": ["phone"]}}}),
        "cells" => json!({"streams": {"visits": {"timezone": "Europe/Berlin", "types": {"at": "time"}}}}),
        "failures" => json!({"style": "rich"}),
        _ if SCHEDULES.contains(&name) => json!({"style": "rich", "streams": {
            "sales": scheduled(json!({"file": "sales.csv"}), "replace"),
            "history": scheduled(json!({"file": "sales.csv"}), "append_only"),
            "flaky": scheduled(json!({"command": ["false"]}), "replace"),
            "broken": scheduled(json!({"command": ["false"]}), "replace"),
        }}),
        _ => json!({}),
    };
    super::load(&failed_just_now(&fs::read_to_string(fixture(&format!("{name}.yaml"))).unwrap())).with(settings)
}

/// Gives a spreadsheet as it was stored, and again after a write to a new tab. A migration may come with that write.
fn before_and_after_a_write(name: &str) -> [Sandbox; 2] {
    let written = load(name);
    written.run_line("sync --stream unrelated --mode append_only", r#"{"n": 1}"#).exits(0);
    [load(name), written]
}

fn upsert(sandbox: &Sandbox, stream: &str, record: Json) -> Finished {
    sandbox.run_line(&format!("sync --stream {stream} --mode full_cdc --key id"), record.to_string())
}

fn ids(sandbox: &Sandbox, title: &str) -> String {
    sandbox.by_id(title, "id").into_keys().collect::<Vec<_>>().join(" ")
}

fn delete(sandbox: &Sandbox, title: &str, dimension: &str, index: usize) {
    let sheet = sandbox.tab(title).id;
    let range = json!({"sheetId": sheet, "dimension": dimension, "startIndex": index, "endIndex": index + 1});
    sandbox.edit(json!([{"deleteDimension": {"range": range}}]));
}

/// Gives some fields of each stream in `status --json`, apart from the streams that no test is about.
#[track_caller]
fn status(sandbox: &Sandbox, code: i32, fields: &[&str]) -> Json {
    let report = sandbox.run_line("status --json", "").exits(code).messages().remove(0);
    let streams = report["streams"].as_array().unwrap().iter();
    let streams = streams.filter(|it| it["stream"] != "unrelated" && it["stream"] != "other");
    let pick = |it: &Json| fields.iter().map(|field| it[field].clone()).collect::<Json>();
    streams.map(|it| (it["stream"].as_str().unwrap(), pick(it))).collect()
}

#[test]
fn commands_that_only_read_make_no_write() {
    let keyed = |stream| format!("sync --stream {stream} --mode full_cdc --key id");
    let (appending, id) = ("sync --stream history --mode append_only", r#"{"id": "new"}"#);
    for (name, stream, rows, status_code, sync, input) in [
        (SELECTION, "tickets", 4, 0, TICKETS.into(), r#"{"id": "t3", "status": "open", "v": 6}"#),
        ("removed", "lines", 1, 0, LINES.into(), r#"{"order": "o1", "line": "b"}"#),
        ("generations", "keyed", 4, 0, keyed("keyed"), id),
        ("cells", "payments", 1, 0, PAYMENTS.into(), "id;amount\nb;1.250\n"),
        ("failures", "told", 1, 1, keyed("told"), id),
        (SCHEDULES[0], "history", 2, 1, appending.into(), r#"{"total": 5}"#),
        (SCHEDULES[1], "history", 2, 1, appending.into(), r#"{"total": 5}"#),
        ("refused-mirror", "stock", 59, 1, STOCK.into(), id),
        ("stripe", "customers", 2, 0, keyed("customers"), r#"{"id": "new", "object": "customer"}"#),
    ] {
        let sandbox = load(name);
        assert_eq!(
            sandbox.run_line(&format!("export --stream {stream}"), "").exits(0).messages().len(),
            rows,
            "{name}"
        );
        assert_mentions(&sandbox.run_line("status", "").exits(status_code).stdout, &[stream]);
        assert_mentions(
            &sandbox.run_line(&format!("{sync} --dry-run"), input).exits(0).stdout,
            &[&format!("{stream}: 1 added")],
        );
        assert!(sandbox.emulator.take_calls().iter().all(|call| !call.is_write), "{name}");
    }
}

fn open_tickets(sandbox: &Sandbox, ids: &[&str], version: u32) -> Finished {
    let records: Json =
        ids.iter().map(|id| json!({"id": id, "status": "open", "v": version, "phone": "555"})).collect();
    sandbox.run_line(TICKETS, records.to_string()).exits(0)
}

#[test]
fn late_updates_stay_out_and_a_tie_undoes_all_but_a_delete() {
    for sandbox in before_and_after_a_write(SELECTION) {
        open_tickets(&sandbox, &["t7"], 1);
        open_tickets(&sandbox, &["t2", "t3", "t9"], 4);
        assert_eq!(ids(&sandbox, "tickets"), "t1 t4 t5 t6 t7");
        open_tickets(&sandbox, &["t2", "t3", "t9"], 5);
        assert_eq!(ids(&sandbox, "tickets"), "t1 t3 t4 t5 t6 t7 t9");
        assert_eq!(sandbox.by_id("tickets", "Remark")["t3"], "waiting");
        open_tickets(&sandbox, &["t2"], 6);
        assert_eq!(ids(&sandbox, "tickets"), "t1 t2 t3 t4 t5 t6 t7 t9");
    }
}

#[test]
fn rows_are_reviewed_again_only_when_the_selection_changes() {
    for mut sandbox in before_and_after_a_write(SELECTION) {
        // A review would take out the first row and clear the second's phone.
        enter(&sandbox, "tickets", 1, 1, json!("closed"));
        enter(&sandbox, "tickets", 2, 3, json!("555-0199"));
        assert!(!open_tickets(&sandbox, &["t7"], 1).stderr.contains("warning"));
        assert_eq!(sandbox.rows("tickets")[1..3], ["t1,closed,1,,call back", "t5,open,1,555-0199"]);

        sandbox.config["streams"]["tickets"] =
            json!({"where": {"status": ["open", "new"]}, "exclude": ["phone", "fax"]});
        open_tickets(&sandbox, &["t7"], 2);
        assert_eq!(ids(&sandbox, "tickets"), "t4 t5 t6 t7");
        assert_eq!(sandbox.by_id("tickets", "phone")["t5"], "");
    }
}

#[test]
fn dropping_the_stored_where_warns_that_records_are_missing() {
    for sandbox in before_and_after_a_write(SELECTION) {
        let sandbox = sandbox.with(json!({"streams": {}}));
        assert_mentions(&open_tickets(&sandbox, &["t7"], 1).stderr, &["only when they are sent again"]);
    }
}

#[test]
fn the_file_of_changes_keeps_known_remarks_out_of_an_export() {
    for sandbox in before_and_after_a_write(SELECTION) {
        sandbox.file("changes.json", fs::read(fixture("selection/changes.json")).unwrap());
        let changes = || sandbox.run_line("export --stream tickets --changes changes.json", "").exits(0).messages();
        enter(&sandbox, "tickets", 4, 4, json!("done"));
        let departed = json!({"id": "t3", "_sheet": {"Remark": "waiting"}});
        assert_eq!(changes(), [json!({"id": "t4", "status": "open", "v": 1, "_sheet": {"Remark": "done"}}), departed]);
        assert_eq!(changes().len(), 0);
    }
}

#[test]
fn a_fresh_row_map_file_leads_a_change_to_its_row() {
    let sandbox = load(SELECTION);
    put_row_map(&sandbox, ROW_MAP, &scanned_just_now(fs::read(fixture("selection").join(ROW_MAP)).unwrap()));
    assert!(!open_tickets(&sandbox, &["t4"], 2).stderr.contains("warning"));
    assert_eq!(sandbox.rows("tickets")[1..], ["t1,open,1,,call back", "t5,open,1", "t6,open,1", "t4,open,2,,urgent"]);
}

#[test]
fn the_row_map_file_shows_which_row_has_vanished() {
    let sandbox = load(SELECTION);
    put_row_map(&sandbox, ROW_MAP, &fs::read(fixture("selection").join(ROW_MAP)).unwrap());
    delete(&sandbox, "tickets", "ROWS", 2);
    assert_mentions(&open_tickets(&sandbox, &["t4"], 2).stderr, &["vanished", "t5"]);
}

#[test]
fn remarks_notes_and_formulas_return_once_to_their_renamed_column() {
    for sandbox in before_and_after_a_write("removed") {
        let keys = [["x", "y / z"], ["o2", "a"], ["o1", "b"], ["x / y", "z"]];
        for [order, line] in keys {
            sandbox.run_line(LINES, json!({"order": order, "line": line, "amount": 5}).to_string()).exits(0);
        }
        assert_eq!(
            sandbox.rows("Order lines"),
            [
                "order,line,amount,Comment,Double",
                "o1,a,10",
                "x,y / z,5",
                "o2,a,5",
                "o1,b,5,disputed,=C5*2",
                "x / y,z,5,slashed"
            ]
        );
        let cells = &sandbox.tab("Order lines").rows[4];
        assert_eq!(cells[3].note.as_deref(), Some("since March"));
        assert_eq!(cells[4].value, sheetsync::emulator::Value::Formula("=C5*2".into()));
        assert_eq!(sandbox.rows("Archive").iter().filter(|row| row.contains(",restored ")).count(), 4);
    }
}

#[test]
fn the_renamed_removed_tab_takes_further_entries() {
    for sandbox in before_and_after_a_write("removed") {
        enter(&sandbox, "Order lines", 1, 3, json!("checked"));
        sandbox.run_line(&LINES.replace("full_cdc", "mirror"), r#"{"order": "o3", "line": "a"}"#).exits(0);
        assert_mentions(&sandbox.rows("Archive")[5], &["o1 / a,Comment,checked"]);
        assert!(!sandbox.titles().contains(&"Removed".into()));
    }
}

/// Sends one record for each letter as a Singer tap does, and then activates their version.
fn finish_version(sandbox: &Sandbox, stream: &str, version: u32, ids: &str) {
    let key: &[&str] = if stream == "keyless" { &[] } else { &["id"] };
    let schema =
        json!({"type": "SCHEMA", "stream": stream, "key_properties": key, "schema": {"properties": {"id": {}}}});
    let records =
        ids.chars().map(|id| json!({"type": "RECORD", "stream": stream, "version": version, "record": {"id": id}}));
    let activation = json!({"type": "ACTIVATE_VERSION", "stream": stream, "version": version});
    let config = sandbox.file("config.json", sandbox.config.to_string());
    let mut target =
        Running::start(sandbox.program(env!("CARGO_BIN_EXE_target-sheetsync")).arg("--config").arg(config));
    [schema].into_iter().chain(records).chain([activation]).for_each(|message| target.send(format!("{message}\n")));
    target.finish().exits(0);
}

#[test]
fn a_tab_with_no_generation_column_knows_its_version() {
    for sandbox in before_and_after_a_write("generations") {
        finish_version(&sandbox, "once", 20, "ad");
        assert_eq!(ids(&sandbox, "once"), "a d");
    }
    for sandbox in before_and_after_a_write("generations") {
        finish_version(&sandbox, "once", 10, "d");
        assert_eq!(sandbox.rows("once"), ["id", "a", "b", "c", "d"]);
    }
}

#[test]
fn a_half_loaded_version_is_finished_and_the_old_rows_go() {
    for sandbox in before_and_after_a_write("generations") {
        for stream in ["keyed", "keyless"] {
            finish_version(&sandbox, stream, 20, "c");
            assert_eq!(ids(&sandbox, stream), "a c d", "{stream}");
        }
    }
}

#[test]
fn rows_count_as_the_latest_version_once_their_column_is_deleted() {
    for sandbox in before_and_after_a_write("generations") {
        delete(&sandbox, "keyed", "COLUMNS", 1);
        finish_version(&sandbox, "keyed", 20, "e");
        assert_eq!(ids(&sandbox, "keyed"), "a b c d e");
    }
}

#[test]
fn a_tab_remembers_its_decimal_mark_date_order_and_currency() {
    for sandbox in before_and_after_a_write("cells") {
        sandbox.run_line(PAYMENTS, "id;amount;day;fee\nb;1.250;01/04/2026;1.200 €\n").exits(0);
        assert_eq!(sandbox.rows("payments")[1..], ["a,12.5,2026-03-14,7.25 €", "b,1250,2026-04-01,1,200.00 €"]);
        assert_mentions(&sandbox.run_line(PAYMENTS, "id;fee\nc;$7\n").exits(0).stderr, &["not in €"]);
    }
}

#[test]
fn a_tab_remembers_its_time_zone() {
    for mut sandbox in before_and_after_a_write("cells") {
        let visit = |id| json!({"id": id, "at": "2026-07-01T10:00:00Z"});
        assert_eq!(sandbox.run_line("export --stream visits", "").exits(0).messages()[0]["at"], visit("a")["at"]);
        upsert(&sandbox, "visits", visit("b")).exits(0);
        sandbox.config["streams"]["visits"]["timezone"] = "UTC".into();
        assert_mentions(&upsert(&sandbox, "visits", visit("c")).exits(2).stderr, &["Europe/Berlin"]);
        assert_eq!(sandbox.rows("visits")[1..], ["a,2026-07-01 12:00:00", "b,2026-07-01 12:00:00"]);
    }
}

#[test]
fn a_tab_remembers_the_account_that_its_schema_allowed() {
    for sandbox in before_and_after_a_write("cells") {
        let setup = |account| {
            let schema = json!({"properties": {"_account_id": {"enum": [account]}}});
            let stream = json!({"name": "charges", "primary_key": [["id"]], "json_schema": schema});
            sandbox.run(&["setup", "--catalog", &json!({"streams": [{"stream": stream}]}).to_string()], "")
        };
        assert_mentions(&setup("acct_2").exits(1).stderr, &["acct_1"]);
        setup("acct_1").exits(0);
    }
}

fn no_key(stream: &str) -> String {
    format!("line 1: stream \"{stream}\": the key field \"id\" is missing, null or empty")
}

#[test]
fn status_shows_the_stored_rows_times_and_failures() {
    for sandbox in before_and_after_a_write("failures") {
        assert_eq!(
            status(&sandbox, 1, &["state", "rows", "last_success", "last_error"]),
            json!({
                "well": ["ok", 2, "2027-01-02T08:36:31Z", null],
                "told": ["failed", 1, "2027-01-02T08:36:31Z", no_key("told")],
                "untold": ["failed", null, null, no_key("untold")],
            })
        );
    }
}

#[test]
fn the_overview_keeps_the_rows_of_other_streams() {
    let sandbox = load("failures");
    let before = sandbox.rows("Overview");
    upsert(&sandbox, "well", json!({"id": "c"})).exits(0);
    let after = sandbox.rows("Overview");
    assert_eq!(after[2..5], before[2..5]);
    assert_mentions(&after[3..].join("\n"), &[&no_key("tabless"), &no_key("told"), "well,3,"]);
    assert_eq!(sandbox.titles(), ["Sheet1", "Overview", "well", "told", "untold"]);
}

/// Runs each failing stream twice with this record, and gives the state and the stream of each notice.
fn notices(sandbox: &mut Sandbox, record: &Json, code: i32) -> Vec<String> {
    let webhook = Mock::start(|_| reply(200, json!({})));
    sandbox.config["notify_url"] = webhook.url.clone().into();
    for stream in ["told", "untold", "tabless"].repeat(2) {
        upsert(sandbox, stream, record.clone()).exits(code);
    }
    let notices = webhook.seen().into_iter().map(|request| body(&request));
    notices.map(|it| format!("{} {}", it["state"].as_str().unwrap(), it["stream"].as_str().unwrap())).collect()
}

#[test]
fn a_recovery_is_told_once_and_only_if_the_failure_was() {
    for mut sandbox in before_and_after_a_write("failures") {
        assert_eq!(notices(&mut sandbox, &json!({"id": "b"}), 0), ["ok told", "ok tabless"]);
        assert_eq!(
            status(&sandbox, 0, &["state"]),
            json!({"well": ["ok"], "told": ["ok"], "untold": ["ok"], "tabless": ["ok"]})
        );
    }
}

#[test]
fn a_lasting_failure_is_told_only_if_it_was_not_yet() {
    for mut sandbox in before_and_after_a_write("failures") {
        assert_eq!(notices(&mut sandbox, &json!({"no": "key"}), 1), ["failed untold"]);
    }
}

#[test]
fn status_shows_each_schedules_history() {
    for sandbox in SCHEDULES.into_iter().flat_map(before_and_after_a_write) {
        assert_eq!(
            status(&sandbox, 1, &["state", "rows", "last_success", "last_error"]),
            json!({
                "sales": ["ok", 2, "2027-01-02T08:36:33Z", null],
                "history": ["ok", 2, "2027-01-02T08:36:33Z", null],
                "flaky": ["failed", 1, "2027-01-02T08:36:33Z", EXITED],
                "broken": ["failed", null, null, EXITED],
            })
        );
    }
}

#[test]
fn only_the_failed_schedules_are_due() {
    for mut sandbox in SCHEDULES.into_iter().flat_map(before_and_after_a_write) {
        sandbox.file("sales.csv", "total\n5\n");
        for stream in ["flaky", "broken"] {
            sandbox.config["streams"][stream]["source"] = json!({"file": "sales.csv"});
        }
        let history = sandbox.rows("history");
        sandbox.run_line("run --once", "").exits(0);
        assert_eq!([sandbox.rows("flaky"), sandbox.rows("broken")], [["total", "5"]; 2]);
        assert_eq!(sandbox.rows("sales"), ["total", "120", "80"]);
        assert_eq!(sandbox.rows("history"), history);

        sandbox.run_line("refresh history", "").exits(0);
        assert_eq!(sandbox.rows("history").len(), history.len() + 1);
        assert_eq!(
            status(&sandbox, 0, &["state"]),
            json!({"sales": ["ok"], "history": ["ok"], "flaky": ["ok"], "broken": ["ok"]})
        );
    }
}

#[test]
fn a_schedule_remembers_its_mode() {
    for mut sandbox in SCHEDULES.into_iter().flat_map(before_and_after_a_write) {
        sandbox.file("sales.csv", "total\n5\n");
        sandbox.config["streams"]["history"]["mode"] = "replace".into();
        assert_mentions(&sandbox.run_line("refresh history", "").exits(2).stderr, &["--allow-mode-change"]);
    }
}

#[test]
fn a_refused_mirror_is_still_judged_by_the_size_before_it() {
    let input: Json = (101..=140).map(|id| json!({"id": id, "name": "new"})).collect();
    for sandbox in before_and_after_a_write("refused-mirror") {
        for _ in 0..2 {
            assert_mentions(
                &sandbox.run_line(STOCK, input.to_string()).exits(1).stderr,
                &["21 of the tab's 59 rows, of which failed loads added 38"],
            );
        }
        assert!((1..=21).all(|id| sandbox.by_id("stock", "id").contains_key(&id.to_string())));
        sandbox.run_line(&format!("{STOCK} --allow-mass-delete"), input.to_string()).exits(0);
        assert_eq!(sandbox.by_id("stock", "id").len(), 40);
    }
}

/// Gives the sandbox the account that the spreadsheet was filled from, an hour later.
fn connect(sandbox: Sandbox) -> (Sandbox, Stripe) {
    let stripe = Stripe::start();
    (0..2).for_each(|id| stripe.account().customer("created", id, "old"));
    stripe.account().now = 1_600_090_000;
    (sandbox.with(json!({"stripe_url": stripe.url, "stripe_api_key": KEY})), stripe)
}

#[test]
fn stripe_goes_on_from_its_cursor_and_is_not_listed_again() {
    for (sandbox, stripe) in before_and_after_a_write("stripe").map(connect) {
        for name in ["newer", "newest"] {
            stripe.account().customer("updated", 1, name);
            stripe.account().now += 3600;
            sandbox.run_line("stripe --streams customers,payment_intents", "").exits(0);
            assert_eq!(sandbox.by_id("customers", "name").into_values().collect::<Vec<_>>(), ["old", name]);
        }
        let requests = stripe.account().requests.join("\n");
        assert!(!requests.contains("/customers?") && !requests.contains("/payment_intents?"), "{requests}");
    }
}

#[test]
fn a_stripe_tab_refuses_another_account() {
    for (sandbox, stripe) in before_and_after_a_write("stripe").map(connect) {
        stripe.account().id = "acct_2".into();
        assert_mentions(&sandbox.run_line("stripe --streams customers", "").exits(1).stderr, &["acct_1", "acct_2"]);
    }
}

#[test]
fn a_tab_of_stripes_is_cleared_of_private_links() {
    for (sandbox, stripe) in before_and_after_a_write("stripe").map(connect) {
        let link = r#"{"receipt_url":"https://pay.stripe.com/receipts/hush"}"#;
        enter(&sandbox, "payment_intents", 1, 2, json!(link));
        let intent = json!({"id": "pi_2", "object": "payment_intent", "client_secret": "pi_2_secret_hush"});
        stripe.account().change("payment_intent.created", intent);
        sandbox.run_line("stripe --streams payment_intents", "").exits(0);
        assert_eq!(sandbox.by_id("payment_intents", "description").into_values().collect::<Vec<_>>(), ["{}", ""]);
        assert!(!sandbox.rows("payment_intents").concat().contains("hush"));
    }
}
