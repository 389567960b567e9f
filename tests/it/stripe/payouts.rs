//! Balance transactions, and the payouts that hold them.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{DAY, World};

const LIST: &str = "balance_transactions";

fn transaction(id: &str, payout: &str) -> Json {
    json!({"id": id, "object": "balance_transaction", "status": "available", "net": 100, "currency": "jpy", "in_payout": payout})
}

fn payout(id: &str, reconciliation: &str) -> Json {
    let automatic = reconciliation != "not_applicable";
    json!({"id": id, "object": "payout", "automatic": automatic, "reconciliation_status": reconciliation})
}

#[test]
fn a_transaction_names_its_payout_once_that_is_reconciled_and_goes_on_naming_it() {
    let mut world = World::new(0);
    for (number, reconciliation) in ["completed", "in_progress", "not_applicable"].into_iter().enumerate() {
        world.put(transaction(&format!("txn_{number}"), &format!("po_{number}")));
        world.put(payout(&format!("po_{number}"), reconciliation));
    }
    world.run(LIST, 0);
    assert_eq!(world.asked("payout"), 0, "it costs nothing unless the column is asked for");

    world.sandbox.config["streams"] = json!({LIST: {"columns": ["payout", "net"]}});
    world.run(LIST, 0);
    assert_eq!(world.table(LIST, "id payout"), ["txn_0 po_0", "txn_1", "txn_2"]);
    world.change("payout.reconciliation_completed", payout("po_1", "completed"));
    // Each run polls these transactions again, and the last two list them all.
    for (flags, money) in [("", "minor"), ("", "minor"), (" --resync", "minor"), (" --resync", "major")] {
        world.sandbox.config["money"] = money.into();
        world.run(&format!("{LIST}{flags}"), 0);
        assert_eq!(world.table(LIST, "id payout"), ["txn_0 po_0", "txn_1 po_1", "txn_2"]);
        world.wait(130);
    }
}

#[test]
fn since_keeps_a_payout_whole() {
    let mut world = World::new(0);
    world.sandbox.config["streams"] = json!({LIST: {"columns": ["payout"]}});
    world.put(transaction("txn_0", "po_0"));
    world.put(payout("po_0", "completed"));
    world.put(transaction("txn_1", "po_1"));
    world.wait(5 * DAY);
    world.put(payout("po_1", "completed"));
    world.sandbox.config["since"] = "2 days ago".into();
    world.run(LIST, 0);
    assert_eq!(world.table(LIST, "id payout"), ["txn_1 po_1"]);
}

#[test]
fn a_transaction_that_appears_ten_minutes_late_is_found() {
    let world = World::new(0);
    world.run(LIST, 0);
    world.wait(DAY);
    world.run(LIST, 0);
    let mut late = transaction("txn_late", "");
    late["created"] = (world.stripe.account().now - 600).into();
    world.put(late);
    world.wait(DAY);
    world.run(LIST, 0);
    assert_eq!(world.table(LIST, "id"), ["txn_late"]);
}
