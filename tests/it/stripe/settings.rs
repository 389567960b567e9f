//! What `since`, a dry run and a changed config do to the tabs.

use pretty_assertions::assert_eq;
use serde_json::json;

use super::{DAY, World, invoice};
use crate::support::process::assert_mentions;

#[test]
fn since_leaves_out_old_dated_records_unless_they_are_open() {
    let world = World::new(2);
    [("in_paid", "paid"), ("in_open", "open")]
        .into_iter()
        .for_each(|(id, status)| world.put(invoice(id, status, 0..1)));
    world.wait(30 * DAY);
    world.put(invoice("in_new", "paid", 0..1));
    let check = |flags: &str, invoices: &str| {
        world.run(&format!("customers,invoices,invoice_line_items{flags}"), 0);
        assert_eq!(world.table("invoices", "id").join(" "), invoices);
        assert_eq!(world.table("invoice_line_items", "invoice").join(" "), invoices);
        assert_eq!(world.table("customers", "id").len(), 2);
    };
    check(" --since 2020-10-01", "in_new in_open");
    world.change("invoice.updated", invoice("in_paid", "paid", 0..2));
    world.change("invoice.paid", invoice("in_open", "paid", 0..1));
    check(" --since 2020-10-01", "in_new");
    assert_eq!(world.asked("/invoices"), 0);

    world.change("invoice.updated", invoice("in_paid", "paid", 0..1));
    check("", "in_new in_open in_paid");
    assert_eq!(world.asked("/customers"), 0);
    assert_mentions(&world.run("invoices --since 01/10/2020", 2).stderr, &["01/10/2020", "2026-01-01"]);
}

#[test]
fn a_stream_that_is_left_out_for_its_mode_is_named() {
    let mut world = World::new(1);
    let mirror = json!({"mode": "mirror", "key": "id"});
    world.sandbox.config["streams"] = json!({"customers": {}, "transfers": mirror, "orders": mirror});
    let log = world.sandbox.run(&["stripe"], "").exits(0).stderr;
    assert_mentions(&log, &["\"transfers\" is not read from Stripe", "streams.transfers.mode"]);
    assert_eq!(log.matches("is not read").count(), 1, "{log}");
    assert_eq!((world.asked("/transfers"), world.table("customers", "id").len()), (0, 1));

    world.sandbox.config["streams"] = json!({"customers": mirror, "subscriptions": mirror, "invoices": mirror});
    assert_mentions(&world.sandbox.run(&["stripe"], "").exits(2).stderr, &["no stream to read", "--streams"]);
}

#[test]
fn changed_units_are_refused_at_once_and_converted_by_a_resync() {
    for (setting, value, old, converted) in [
        ("money", "major", "money: minor", "12.34 2020-09-14 12:26:40"),
        ("timezone", "America/Chicago", "timezone: UTC", "1234 2020-09-14 07:26:40"),
    ] {
        let mut world = World::new(0);
        world.stripe.account().change("invoice.created", invoice("in_1", "open", []));
        world.run("invoices", 0);
        let tab = world.sandbox.tab("invoices");
        let start = json!({"sheetId": tab.id, "rowIndex": 0, "columnIndex": tab.rows[0].len()});
        let rows = ["Notes", "mine"].map(|text| json!({"values": [{"userEnteredValue": {"stringValue": text}}]}));
        world.sandbox.edit(json!([
            {"appendDimension": {"sheetId": tab.id, "dimension": "COLUMNS", "length": 1}},
            {"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}},
        ]));
        let before = world.table("invoices", "total created Notes");

        let released = world.sandbox.config.clone();
        world.sandbox.config[setting] = value.into();
        assert_mentions(&world.run("invoices", 2).stderr, &[old, "--resync"]);
        world.stripe.account().change("invoice.created", invoice("in_2", "open", []));
        world.run("invoices --resync", 0);
        assert_eq!(world.table("invoices", "total created Notes"), [converted.to_owned(), format!("{converted} mine")]);
        world.change("invoice.deleted", invoice("in_2", "open", []));
        world.run("invoices", 0);
        assert_eq!(world.asked("/invoices"), 0);

        world.sandbox.config = released;
        world.run("invoices", 2);
        world.run("invoices --resync", 0);
        assert_eq!(world.table("invoices", "total created Notes"), before);
    }
}

#[test]
fn a_conversion_that_breaks_off_or_would_lose_most_rows_changes_nothing() {
    let mut world = World::new(0);
    (0..150).for_each(|number| world.put(invoice(&format!("in_{number}"), "open", [])));
    world.run("invoices", 0);
    let before = world.sandbox.rows("invoices");
    world.sandbox.config["money"] = "major".into();
    world.stripe.account().faults = vec![("starting_after", 400)];
    world.run("invoices --resync", 1);
    world.stripe.account().lists.get_mut("invoices").unwrap().truncate(1);
    assert_mentions(&world.run("invoices --resync", 1).stderr, &["150", "--allow-mass-delete"]);
    assert_eq!(world.sandbox.rows("invoices"), before);
    world.run("invoices --resync --allow-mass-delete", 0);
    assert_eq!(world.table("invoices", "total"), ["12.34"]);
}

#[test]
fn a_field_added_to_columns_is_filled_in_every_row() {
    let mut world = World::new(3);
    for (columns, pages) in
        [(json!(["object"]), 1), (json!(["object", "name"]), 1), (json!([{"name": "Name"}, "object"]), 0)]
    {
        world.sandbox.config["streams"] = json!({"customers": {"columns": columns}});
        world.run("customers", 0);
        assert_eq!(world.asked("/customers"), pages);
    }
    assert_eq!(world.table("customers", "name"), ["old"; 3]);
}

#[test]
fn the_command_syncs_the_configs_stripe_streams_and_no_others() {
    let mut world = World::new(1);
    world.put(invoice("in_1", "open", []));
    world.sandbox.config["streams"] = json!({
        "billing": {"source": {"stripe": "invoices"}, "refresh": "every 1 hour"},
        "customers": {"source": {"file": "customers.csv"}, "mode": "replace"},
    });
    world.sandbox.run(&["stripe", "--resync"], "").exits(0);
    assert_eq!(world.table("billing", "id"), ["in_1"]);
    assert!(
        !world
            .sandbox
            .titles()
            .iter()
            .any(|title| ["customers", "invoices", "subscriptions"].contains(&title.as_str()))
    );
}

#[test]
fn a_dry_run_prints_each_change_once_and_writes_nothing() {
    let world = World::new(0);
    let dry_run = || {
        world.sandbox.emulator.take_calls();
        let printed = world.run("invoices,invoice_line_items --dry-run --json", 0).stdout;
        assert!(!world.sandbox.emulator.take_calls().iter().any(|call| call.is_write));
        let printed: serde_json::Value = serde_json::from_str(&printed).unwrap();
        let changes = printed["changes"].as_array().unwrap().iter();
        changes.map(|it| format!("{} {}", it["op"], it["stream"]).replace('"', "")).collect::<Vec<_>>().join(", ")
    };
    world.change("invoice.created", invoice("in_1", "draft", 0..1));
    assert_eq!(dry_run(), "c invoices, c invoice_line_items");
    world.run("invoices,invoice_line_items", 0);
    world.change("invoice.finalized", invoice("in_1", "open", []));
    assert_eq!(dry_run(), "u invoices, d invoice_line_items");
}

#[test]
fn an_old_draft_comes_in_when_it_is_finalized_even_within_the_second() {
    let world = World::new(0);
    world.put(invoice("in_1", "draft", 0..1));
    world.wait(30 * DAY);
    for (status, rows) in [("draft", 0), ("draft", 0), ("open", 1)] {
        world.stripe.account().change("invoice.updated", invoice("in_1", status, 0..1));
        world.run("invoices,invoice_line_items --since 2020-10-01", 0);
        assert_eq!(["invoices", "invoice_line_items"].map(|tab| world.table(tab, "id").len()), [rows; 2]);
    }
}

#[test]
fn a_wider_where_brings_in_the_records_that_had_no_event() {
    let mut world = World::new(0);
    [("in_1", "open"), ("in_2", "paid")].into_iter().for_each(|(id, status)| world.put(invoice(id, status, [])));
    for (statuses, ids) in [(json!(["open"]), "in_1"), (json!(["open", "paid"]), "in_1 in_2")] {
        world.sandbox.config["streams"] = json!({"invoices": {"where": {"status": statuses}}});
        world.run("invoices", 0);
        assert_eq!(world.table("invoices", "id").join(" "), ids);
    }
}
