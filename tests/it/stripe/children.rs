//! Invoice lines, subscription items, credit note lines and invoice payments.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::{DAY, World, invoice};
use crate::support::process::assert_mentions;

const BOTH: &str = "invoices,invoice_line_items";

impl World {
    /// Checks that the tab has every line of every invoice, and no other.
    #[track_caller]
    fn syncs_lines(&self, streams: &str) {
        self.run(streams, 0);
        let mut expected = Vec::new();
        for invoice in &self.stripe.account().lists["invoices"] {
            let key = |line: &serde_json::Value| format!("{} {}", invoice["id"], line["id"]).replace('"', "");
            expected.extend(invoice["lines"].as_array().unwrap().iter().map(key));
        }
        expected.sort();
        assert_eq!(self.table("invoice_line_items", "invoice id"), expected);
    }
}

#[test]
fn a_family_shares_its_pages_and_asks_only_for_children_that_do_not_fit() {
    let world = World::new(0);
    for (number, lines) in [0, 10, 11, 120].into_iter().chain([1; 100]).enumerate() {
        world.put(invoice(&format!("in_{number}"), "open", 0..lines));
    }
    world.syncs_lines(BOTH);
    assert_eq!((world.asked("/invoices?"), world.asked("/lines")), (2, 3));
    assert_eq!(world.table("invoices", "id").len(), 104);
}

#[test]
fn a_parents_change_replaces_its_children_and_its_delete_removes_them() {
    let world = World::new(0);
    ["in_1", "in_10", "in_2"].into_iter().for_each(|id| world.put(invoice(id, "draft", 0..14)));
    world.syncs_lines(BOTH);
    world.change("invoice.updated", invoice("in_1", "draft", 2..40));
    world.change("invoice.updated", invoice("in_1", "draft", 5..17));
    world.change("invoice.deleted", invoice("in_2", "draft", 0..14));
    world.change("invoice.created", invoice("in_3", "draft", 0..2));
    world.syncs_lines(BOTH);
    assert_eq!(world.asked("/lines"), 1);

    // Another machine has no row map to tell it which lines there are.
    std::fs::remove_dir_all(world.sandbox.folder().join("cache")).unwrap();
    world.change("invoice.updated", invoice("in_10", "draft", []));
    world.syncs_lines(BOTH);
}

#[test]
fn children_that_missed_their_parents_change_catch_up() {
    let world = World::new(0);
    ["in_1", "in_2"].into_iter().for_each(|id| world.put(invoice(id, "draft", 0..3)));
    world.syncs_lines(BOTH);
    world.change("invoice.updated", invoice("in_1", "open", 2..20));
    world.change("invoice.deleted", invoice("in_2", "draft", 0..3));
    world.wait(DAY);
    // This leaves the tabs as a kill between their commits would.
    world.run("invoices", 0);
    world.syncs_lines(BOTH);
    assert_eq!(world.asked("/invoices?"), 0);
}

#[test]
fn backfills_that_broke_off_on_different_pages_join_up() {
    let world = World::new(0);
    (0..350).for_each(|number| world.put(invoice(&format!("in_{number}"), "open", 0..1)));
    for (streams, fault) in [(BOTH, "starting_after=in_250"), ("invoices", "starting_after=in_150")] {
        world.stripe.account().faults = vec![(fault, 400)];
        world.run(streams, 1);
    }
    assert_eq!((world.table("invoices", "id").len(), world.table("invoice_line_items", "id").len()), (200, 100));
    world.syncs_lines(BOTH);
    assert_eq!((world.table("invoices", "id").len(), world.asked("/invoices?")), (350, 3));
}

#[test]
fn a_resync_removes_a_line_that_went_with_no_event() {
    let world = World::new(0);
    world.put(invoice("in_1", "draft", 0..3));
    world.syncs_lines("invoice_line_items");
    assert!(!world.sandbox.titles().contains(&"invoices".into()));
    world.put(invoice("in_1", "draft", 1..3));
    world.syncs_lines("invoice_line_items --resync");
}

#[test]
fn both_api_shapes_give_the_same_cells() {
    let price = json!({"id": "price_1", "product": "prod_1"});
    let period = json!({"current_period_start": 1_577_836_800, "current_period_end": 1_577_923_200});
    let payment =
        json!({"id": "pi_1", "object": "invoice_payment", "status": "paid", "amount_paid": 500, "currency": "jpy"});
    let old = (
        json!({"price": price, "subscription": "sub_1", "subscription_item": "si_1", "proration": false}),
        json!({"payment_intent": "pi_1", "charge": "ch_1"}),
        (json!({}), period.clone()),
    );
    let origin = json!({"subscription": "sub_1", "subscription_item": "si_1", "proration": false});
    let current = (
        json!({"pricing": {"price_details": {"price": "price_1", "product": "prod_1"}}, "parent": {"subscription_item_details": origin}}),
        json!({"parent": null, "payments": [payment]}),
        (period, json!({})),
    );
    let with = |mut record: serde_json::Value, more: serde_json::Value| {
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        record
    };
    for (line, paid_by, (item_period, own_period)) in [old, current] {
        let mut world = World::new(0);
        world.sandbox.config["money"] = "major".into();
        let line = with(json!({"id": "il_1", "object": "line_item", "amount": 500}), line);
        let invoice = json!({"id": "in_1", "object": "invoice", "status": "paid", "currency": "jpy", "amount_paid": 500, "lines": [line]});
        let invoice = with(invoice, paid_by);
        let item = with(json!({"id": "si_1", "object": "subscription_item", "price": price}), item_period);
        let credited = json!({"id": "cnli_1", "object": "credit_note_line_item", "amount": 200});
        world.put(invoice.clone());
        world.put(with(
            json!({"id": "sub_1", "object": "subscription", "currency": "jpy", "items": [item]}),
            own_period,
        ));
        world.put(
            json!({"id": "cn_1", "object": "credit_note", "invoice": "in_1", "currency": "jpy", "lines": [credited]}),
        );
        // The first run lists, and the second reads an event.
        for _ in 0..2 {
            world.run("invoices,invoice_line_items,invoice_payments,subscription_items,credit_note_line_items", 0);
            let number = |table: Vec<String>| table.concat().replace(".00", "");
            assert_eq!(
                [
                    world.table(
                        "invoice_line_items",
                        "invoice price_id product subscription subscription_item proration amount"
                    ),
                    world.table("invoice_payments", "invoice id status amount_paid"),
                    world.table("subscription_items", "subscription price_id product currency current_period_end"),
                    world.table("credit_note_line_items", "credit_note invoice currency amount"),
                ]
                .map(number),
                [
                    "in_1 price_1 prod_1 sub_1 si_1 FALSE 500",
                    "in_1 pi_1 paid 500",
                    "sub_1 price_1 prod_1 jpy 2020-01-02 00:00:00",
                    "cn_1 in_1 jpy 200"
                ]
            );
            assert!(!world.sandbox.rows("invoices")[0].contains("payments"));
            world.change("invoice.paid", invoice.clone());
        }
    }
}

#[test]
fn a_payments_own_event_updates_its_row() {
    let world = World::new(0);
    let payment = |status| json!({"id": "inpay_1", "object": "invoice_payment", "invoice": "in_1", "status": status});
    let mut invoice = invoice("in_1", "open", []);
    invoice["payments"] = json!([payment("open")]);
    world.put(invoice);
    world.run("invoice_payments", 0);
    assert_eq!(world.asked("/invoice_payments"), 0);
    world.stripe.account().emit("invoice_payment.paid", &payment("paid"), json!(null));
    world.run("invoice_payments", 0);
    assert_eq!(world.table("invoice_payments", "id status"), ["inpay_1 paid"]);
}

#[test]
fn a_child_can_be_scheduled_but_not_given_another_key() {
    let mut world = World::new(0);
    world.put(invoice("in_1", "open", 0..2));
    world.sandbox.config["streams"] = json!({"lines": {"source": {"stripe": "invoice_line_items"}}});
    world.sandbox.run(&["refresh", "lines"], "").exits(0);
    assert_eq!(world.table("lines", "invoice id"), ["in_1 il_000", "in_1 il_001"]);
    world.sandbox.config["streams"]["lines"]["key"] = "amount".into();
    assert_mentions(&world.run("lines", 2).stderr, &["streams.lines.key", "invoice,id"]);
}
