//! Events of one second, and changes that have no event.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{DAY, World, invoice};
use crate::support::eventually;

#[test]
fn an_object_is_fetched_only_if_its_events_leave_their_order_open() {
    let null = Json::Null;
    for (events, now, fetches) in [
        (vec![("paid", "paid", null.clone()), ("finalized", "open", null.clone())], "paid", 1),
        (
            vec![("marked_uncollectible", "uncollectible", null.clone()), ("sent", "open", null.clone())],
            "uncollectible",
            1,
        ),
        (vec![("finalized", "open", null.clone()), ("created", "draft", null.clone())], "open", 0),
        (vec![("paid", "paid", null.clone()), ("payment_succeeded", "paid", null.clone())], "paid", 0),
        (vec![("paid", "paid", null.clone()), ("updated", "open", json!({"total": 1234}))], "paid", 1),
        (
            vec![
                ("updated", "paid", json!({"status": "open"})),
                ("paid", "paid", null.clone()),
                ("finalized", "open", null),
            ],
            "paid",
            0,
        ),
    ] {
        let world = World::new(0);
        world.run("invoices", 0);
        let created = world.stripe.account().put(invoice("in_1", now, []))["created"].clone();
        for (kind, status, previous) in &events {
            let mut state = invoice("in_1", status, []);
            state["created"] = created.clone();
            world.stripe.account().emit(&format!("invoice.{kind}"), &state, previous.clone());
        }
        world.run("invoices", 0);
        assert_eq!(
            (world.table("invoices", "status"), world.asked("/in_1")),
            (vec![now.into()], fetches),
            "{events:?}"
        );
    }
}

#[test]
fn a_tie_that_two_polls_share_is_decided_too() {
    let world = World::new(0);
    let running = world.sandbox.start(&["stripe", "--streams", "subscriptions", "--follow", "--poll", "1"]);
    let subscription = |status| json!({"id": "sub_1", "object": "subscription", "status": status});
    eventually(|| world.asked("/events") > 0);
    world.change("customer.subscription.paused", subscription("paused"));
    eventually(|| world.sandbox.by_id("subscriptions", "status").values().eq(["paused"]));
    world.stripe.account().emit("customer.subscription.updated", &subscription("active"), Json::Null);
    eventually(|| world.asked("/sub_1") > 0);
    let polls = world.asked("/events");
    eventually(|| world.asked("/events") > polls);
    running.signal("TERM");
    running.wait().exits(0);
    assert_eq!(world.table("subscriptions", "status"), ["paused"]);
}

#[test]
fn in_a_file_a_final_status_wins_a_tie() {
    let world = World::new(0);
    let event = |kind, status| json!({"object": "event", "type": kind, "created": 1, "data": {"object": invoice("in_1", status, [])}});
    let input = format!("{}\n{}\n", event("invoice.paid", "paid"), event("invoice.finalized", "open"));
    world.sandbox.run(&["sync", "-", "--format", "stripe", "--mode", "full_cdc"], input).exits(0);
    assert_eq!(world.table("invoices", "status"), ["paid"]);
}

#[test]
fn a_change_with_no_event_arrives_within_a_week() {
    let world = World::new(150);
    world.syncs_customers("");
    world.put(json!({"id": "cus_1", "object": "customer", "name": "unannounced"}));
    world.stripe.account().lists.get_mut("customers").unwrap().pop();
    world.wait(6 * DAY);
    world.run("customers", 0);
    assert_eq!(world.asked("/customers"), 0);
    world.wait(DAY);
    // Two pages, and one question about the customer that they lack.
    for requests in [3, 0] {
        world.syncs_customers("");
        assert_eq!(world.asked("/customers"), requests);
    }
}

#[test]
fn a_weekly_resync_that_breaks_off_is_resumed() {
    let world = World::new(250);
    world.syncs_customers("");
    world.wait(7 * DAY);
    world.stripe.account().customer("deleted", 249, "");
    world.stripe.account().faults = vec![("starting_after", 400)];
    world.run("customers", 1);
    world.syncs_customers("");
    assert_eq!(world.asked("/customers"), 2);
}

#[test]
fn following_resyncs_when_the_period_is_over() {
    let mut world = World::new(1);
    world.sandbox.config["stripe_resync"] = "1 day".into();
    let _running = world.sandbox.start(&["stripe", "--streams", "customers", "--follow", "--poll", "1"]);
    eventually(|| world.asked("/events") > 0);
    world.put(json!({"id": "cus_0", "object": "customer", "name": "unannounced"}));
    world.wait(DAY + 60);
    eventually(|| world.sandbox.by_id("customers", "name") == world.listed("customers", "name"));
}

#[test]
fn the_newer_lists_are_filled_and_followed() {
    let world = World::new(0);
    let kinds = ["checkout.session", "invoiceitem", "transfer", "application_fee"];
    let streams = ["checkout_sessions", "invoiceitems", "transfers", "application_fees"];
    kinds.iter().for_each(|kind| world.put(json!({"id": "old", "object": kind, "status": "first"})));
    world.wait(DAY);
    world.run(&streams.join(","), 0);
    kinds.iter().for_each(|kind| {
        world.change(&format!("{kind}.updated"), json!({"id": "old", "object": kind, "status": "second"}))
    });
    // A new session has no event.
    world.put(json!({"id": "new", "object": "checkout.session", "status": "open"}));
    world.wait(DAY);
    world.run(&streams.join(","), 0);
    let tables = streams.map(|stream| world.table(stream, "id status").join(", "));
    assert_eq!(tables, ["new open, old second", "old second", "old second", "old second"]);
}

#[test]
fn a_resync_keeps_an_object_that_only_the_lists_omit() {
    let world = World::new(2);
    world.syncs_customers("");
    world
        .stripe
        .account()
        .change("customer.created", json!({"id": "cus_clock", "object": "customer", "test_clock": "clock_1"}));
    world.run("customers", 0);
    world.stripe.account().lists.remove("events");
    world.wait(8 * DAY);
    world.run("customers", 0);
    assert!(world.sandbox.by_id("customers", "id").contains_key("cus_clock"));
    assert_eq!(world.asked("/customers/cus_clock"), 1);
}
