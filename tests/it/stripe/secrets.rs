//! Secrets and private links reach no cell, and leave the cells that hold them.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::World;

const TAB: &str = "payment_intents";

fn intent(id: &str) -> Json {
    let secret = format!("{id}_secret_hush");
    let error = json!({"source": {"client_secret": secret, "id": "src_1"}});
    json!({"id": id, "object": "payment_intent", "client_secret": secret, "last_payment_error": error})
}

impl World {
    /// A tab as release 0.1.0 left it, less its cursor: with secrets, and with no mark that says it has none.
    fn with_secrets() -> Self {
        let world = Self::new(0);
        let header = ["id", "object", "client_secret", "last_payment_error", "Notes"];
        let row = |record: Json| {
            let text = |name| record[name].as_str().map_or_else(|| record[name].to_string(), Into::into);
            [text("id"), text("object"), text("client_secret"), text("last_payment_error"), "mine".into()]
        };
        let other =
            json!({"id": "app", "object": "app", "client_secret": "not Stripe's", "last_payment_error": "none"});
        let rows = [header.map(String::from), row(intent("pi_1")), row(intent("pi_2")), row(other)];
        let rows =
            rows.map(|row| json!({"values": row.map(|text| json!({"userEnteredValue": {"stringValue": text}}))}));
        world.sandbox.edit(json!([
            {"addSheet": {"properties": {"sheetId": 7, "title": TAB}}},
            {"updateCells": {"start": {"sheetId": 7}, "rows": rows, "fields": "userEnteredValue"}},
        ]));

        world
    }

    fn sync(&self, record: &Json, format: &str) -> String {
        let args = ["sync", "-", "--format", format, "--mode", "full_cdc", "--key", "id", "--stream", TAB];
        self.sandbox.run(&args, record.to_string()).exits(0).stderr
    }
}

#[test]
fn old_rows_are_cleared_once_whatever_the_input() {
    for input in ["api", "stripe", "jsonl"] {
        let world = World::with_secrets();
        world.put(intent("pi_3"));
        let write = || if input == "api" { world.run(TAB, 0).stderr } else { world.sync(&intent("pi_3"), input) };
        write();
        assert_eq!(
            world.table(TAB, "id client_secret last_payment_error Notes"),
            [
                "app not Stripe's none mine",
                r#"pi_1  {"source":{"id":"src_1"}} mine"#,
                r#"pi_2  {"source":{"id":"src_1"}} mine"#,
                r#"pi_3  {"source":{"id":"src_1"}}"#
            ]
        );
        world.sandbox.emulator.take_calls();
        write();
        assert!(!world.sandbox.emulator.take_calls().iter().any(|call| call.path.contains("batchGet")), "{input}");
    }
}

#[test]
fn an_adopted_tab_without_a_key_is_cleared_too() {
    let world = World::with_secrets();
    world.sandbox.run(&["sync", "--mode", "append_only", "--stream", TAB], intent("pi_3").to_string()).exits(0);
    let rows = world.sandbox.rows(TAB);
    assert_eq!((rows.len(), rows.concat().contains("hush")), (5, false), "{rows:?}");
}

#[test]
fn a_link_that_needs_no_login_is_stored_only_while_columns_names_it() {
    let mut world = World::new(0);
    let link = "https://pay.stripe.com/receipts/hush";
    let charge =
        |id| json!({"id": id, "object": "payment_intent", "receipt_url": link, "latest_charge": {"receipt_url": link}});
    world.sandbox.config["streams"] = json!({TAB: {"columns": ["object", "receipt_url", "latest_charge"]}});
    world.sync(&charge("pi_1"), "stripe");
    assert_eq!(world.table(TAB, "receipt_url latest_charge"), [format!("{link} {{}}")]);
    world.sandbox.config["streams"] = json!({});
    world.sync(&charge("pi_2"), "stripe");
    assert!(!world.sandbox.rows(TAB).concat().contains("hush"));
}

#[test]
fn a_skipped_record_leaves_no_secret_in_the_rejects_file() {
    let mut world = World::new(0);
    world.sandbox.config["streams"] = json!({TAB: {"on_bad_record": "skip", "types": {"object": "number"}}});
    world.put(intent("pi_1"));
    world.run(TAB, 0);
    world.sync(&intent("pi_2"), "stripe");
    let rejects = std::fs::read_to_string(world.sandbox.folder().join("sheetsync-rejects.jsonl")).unwrap();
    assert_eq!((rejects.lines().count(), rejects.contains("hush")), (2, false));
}

#[test]
fn a_link_loses_the_secret_in_its_query() {
    let link = |secret| format!("https://example.invalid/3ds?payment_intent_client_secret={secret}&source=src_1");
    for flatten in [false, true] {
        let mut world = World::new(0);
        world.sandbox.config["flatten"] = flatten.into();
        let redirected = |id| {
            let mut record = intent(id);
            record["next_action"] = json!({"redirect_to_url": {"url": link("pi_1_secret_hush")}});
            record["description"] = link("pi_1_secret_hush").into();
            record
        };
        world.put(redirected("pi_1"));
        world.run(TAB, 0);
        world.sync(&redirected("pi_2"), "jsonl");
        let cells = world.sandbox.rows(TAB).concat();
        assert_eq!((cells.matches(&link("")).count(), cells.contains("hush")), (4, false), "{cells}");
    }
}
