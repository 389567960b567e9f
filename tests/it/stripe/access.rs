//! Keys, accounts, permissions and Stripe's advice on retries.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::{DAY, World, invoice};
use crate::support::eventually;
use crate::support::process::assert_mentions;
use crate::support::stripe::Account;

impl World {
    /// Adds a connected account that has one customer.
    fn connect(&self, id: &str, customer: &str) {
        let mut account = Account { id: id.into(), ..Account::default() };
        account.put(json!({"id": customer, "object": "customer"}));
        self.stripe.account().connected.insert(id.into(), account);
    }
}

#[test]
fn each_kind_of_key_names_its_account_in_its_own_way() {
    for (key, headers) in [
        ("rk_test_hunter2", "stripe-account: acct_2"),
        ("rkcs_test_hunter2", "stripe-account: acct_2"),
        ("sk_org_test_hunter2", "stripe-context: acct_2, stripe-version: 2025-03-31.basil"),
    ] {
        let mut world = World::new(1);
        world.connect("acct_2", "cus_connected");
        world.sandbox.config["stripe_api_key"] = key.into();
        world.run("customers --stripe-account acct_2", 0);
        assert_eq!(world.table("customers", "id"), ["cus_connected"]);
        assert_eq!(world.stripe.account().headers.join(", "), headers);
    }
}

#[test]
fn several_accounts_fill_their_own_tabs_and_never_one_anothers() {
    let mut world = World::new(1);
    world.connect("acct_2", "cus_connected");
    world.sandbox.config["streams"] =
        json!({"customers": {}, "theirs": {"source": {"stripe": "customers"}, "stripe_account": "acct_2"}});
    world.sandbox.run(&["stripe"], "").exits(0);
    assert_eq!([world.table("customers", "id"), world.table("theirs", "id")], [["cus_0"], ["cus_connected"]]);

    for (account, code, parts) in [
        ("acct_2", 1, &["acct_1", "acct_2"][..]),
        ("acct_3", 1, &["cannot reach", "stripe_account"]),
        ("sk_test_hunter2", 2, &["stripe_account", "acct_"]),
    ] {
        assert_mentions(&world.run(&format!("customers --stripe-account {account}"), code).stderr, parts);
    }
    world.sandbox.config["stripe_api_key"] = "sk_org_test_hunter2".into();
    assert_mentions(&world.run("customers", 2).stderr, &["stripe_account", "organization"]);
}

#[test]
fn a_refused_stream_is_named_before_the_backfill_and_the_others_go_on() {
    let world = World::new(250);
    world.stripe.account().denied = vec!["invoices", "payouts"];
    let stderr = world.run("customers,invoices,invoice_line_items,payouts", 1).stderr;
    assert_mentions(stderr.split("error").last().unwrap(), &["invoice_line_items", "invoice_read", "payout_read"]);
    assert_eq!(world.sandbox.by_id("customers", "name"), world.listed("customers", "name"));
    let position = |text| world.stripe.account().requests.iter().position(|request| request.contains(text)).unwrap();
    assert!(position("/payouts") < position("starting_after"));
    assert!(!world.sandbox.titles().contains(&"invoices".into()));
}

#[test]
fn a_long_backfill_does_not_start_without_the_permission_for_events() {
    let world = World::new(250);
    world.put(json!({"id": "txn_1", "object": "balance_transaction"}));
    world.stripe.account().denied = vec!["events"];
    assert_mentions(&world.run("customers,balance_transactions", 1).stderr, &["customers", "event_read"]);
    assert_eq!((world.asked("/customers"), world.table("balance_transactions", "id").len()), (1, 1));
}

#[test]
fn following_takes_up_a_stream_once_it_is_permitted() {
    let world = World::new(1);
    world.put(invoice("in_1", "open", []));
    world.stripe.account().denied = vec!["invoices"];
    let running = world.sandbox.start(&["stripe", "--follow", "--poll", "1"]);
    eventually(|| world.asked("/events") > 1);
    assert_eq!(world.asked("/invoices"), 1);
    world.stripe.account().denied.clear();
    world.wait(DAY);
    eventually(|| world.sandbox.by_id("invoices", "id").len() == 1);
    running.signal("TERM");
    assert_mentions(&running.wait().exits(0).stderr, &["invoice_read"]);
}

#[test]
fn stripes_advice_on_retrying_overrides_the_status() {
    for (status, should_retry, code, requests) in [(409, true, 0, 2), (500, false, 1, 1), (429, false, 1, 1)] {
        let world = World::new(1);
        world.stripe.account().faults = vec![("/customers", status)];
        world.stripe.account().should_retry = Some(should_retry);
        world.run("customers", code);
        assert_eq!(world.asked("/customers"), requests);
    }
}
