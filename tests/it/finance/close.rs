//! `--preset close`, and what keeps a report's sources true to Stripe.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{START, World, invoice, price};
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::with;

fn closed() -> World {
    let world = World::new(json!({"preset": "close"}));
    world.run(&[]);
    world
}

#[test]
fn the_summary_comes_first_and_a_quiet_catch_up_is_cheap() {
    let world = closed();
    assert_eq!(world.sandbox.titles()[..3], ["Summary", "MRR by month", "Earned revenue"]);
    let summary = world.report("Summary");
    assert_eq!([&summary[1], &summary[11]], ["Checks|All 7 hold", "Receivables|Owed at month end|1,500|1.500|15.00"]);
    assert_eq!(world.report("Receivables").len(), 3, "the totals are in the Summary");

    let today = jiff::Timestamp::now().as_second() / 86_400;
    world.run(&[]);
    let (requests, calls) = (world.stripe.account().requests.len(), world.sandbox.emulator.take_calls().len());
    let is_same_day = today == jiff::Timestamp::now().as_second() / 86_400;
    assert!(requests <= 5 && (calls <= 4 || !is_same_day), "{requests} requests, {calls} calls");
}

#[test]
fn a_missing_permission_costs_only_the_reports_that_need_it() {
    let world = World::new(json!({"preset": "close"}));
    world.stripe.account().denied = vec!["disputes"];
    world.sandbox.run(&["stripe"], "").exits(1);
    let partial =
        world.sandbox.titles().into_iter().filter(|title| world.sandbox.rows(title).concat().contains("Partial"));
    assert_eq!(partial.collect::<Vec<_>>(), ["Summary", "Earned revenue", "Journal"]);
    assert_eq!(world.report("Journal").len(), 1);
    assert_mentions(&world.report("Summary").concat(), &["Without earned revenue", "Owed at month end|1,500"]);
}

#[test]
fn since_leaves_blank_what_needs_older_records() {
    let world = World::new(json!({"preset": "close", "since": "2020-01-01"}));
    world.run(&[]);
    assert_eq!(world.report("Earned revenue"), ["Partial|Not computed, since `since` leaves out older records."]);
    assert_eq!(world.report("Receivables by month").last().unwrap(), "2020-09-01|usd||15.00|||||0.00");
}

#[test]
fn slips_are_mended_from_stripe_before_they_become_figures() {
    let world = World::loaded();
    let before = world.report("Receivables");
    enter(&world.sandbox, "invoices", 1, world.position("invoices", "amount_remaining"), json!(9000));
    let row = json!({"sheetId": world.sandbox.tab("invoices").id, "dimension": "ROWS", "startIndex": 2, "endIndex": 3});
    // A tab with this many rows is read in pages.
    let more = json!({"sheetId": row["sheetId"], "dimension": "ROWS", "length": 30_000});
    world.sandbox.edit(json!([{"deleteDimension": {"range": row}}, {"appendDimension": more}]));
    world.stripe.account().change("invoice.created", invoice(4, "usd", "draft"));
    assert_mentions(&world.run(&[]).stderr, &["changed or deleted rows of invoices,"]);
    assert_eq!(world.report("Receivables"), before);
    assert_mentions(&world.sandbox.rows("Removed").concat(), &["9"]);
}

#[test]
fn a_deleted_row_that_stripe_lacks_too_is_looked_for_once() {
    let world = World::loaded();
    let row = json!({"sheetId": world.sandbox.tab("invoices").id, "dimension": "ROWS", "startIndex": 1, "endIndex": 2});
    world.sandbox.edit(json!([{"deleteDimension": {"range": row}}]));
    world.stripe.account().lists.get_mut("invoices").unwrap().pop();
    let listings = [4, 5].map(|number| {
        world.stripe.account().change("invoice.created", invoice(number, "usd", "draft"));
        world.run(&[]).stderr.contains("listed again")
    });
    assert_eq!(listings, [true, false]);
}

#[test]
fn a_sign_off_in_a_report_that_was_keyed_by_names_stays_beside_its_line() {
    let world = World::new(json!({}));
    world.sandbox.file("old.csv", "currency,product,mrr\nusd,Team,15\n");
    world
        .sandbox
        .run(&["sync", "old.csv", "--stream", "MRR", "--mode", "replace", "--key", "currency,product"], "")
        .exits(0);
    let sheet = world.sandbox.tab("MRR").id;
    world.sandbox.edit(json!([{"appendDimension": {"sheetId": sheet, "dimension": "COLUMNS", "length": 1}}]));
    enter(&world.sandbox, "MRR", 0, 3, json!("Checked"));
    enter(&world.sandbox, "MRR", 1, 3, json!("agreed"));
    world.run(&[]);
    world.stripe.account().change("product.updated", json!({"id": "prod_1", "object": "product", "name": "Crew"}));
    world.run(&[]);
    assert_mentions(&world.report("MRR")[2], &["usd|Crew|15.00|", "agreed"]);
}

#[test]
fn a_dispute_marks_its_charge_and_an_invoice_takes_its_item() {
    let world = World::new(json!({"preset": "close"}));
    let charge = json!({"id": "ch_1", "object": "charge", "disputed": false});
    let item = json!({"id": "ii_1", "object": "invoiceitem", "invoice": null});
    [&charge, &item].into_iter().for_each(|record| _ = world.stripe.account().put(record.clone()));
    world.run(&[]);

    let mut account = world.stripe.account();
    account.put(with(charge, json!({"disputed": true})));
    account.change("charge.dispute.created", json!({"id": "du_1", "object": "dispute", "charge": "ch_1"}));
    account.put(with(item, json!({"invoice": "in_4"})));
    let mut draft = invoice(4, "usd", "draft");
    draft["lines"][0]["invoice_item"] = "ii_1".into();
    account.change("invoice.created", draft);
    drop(account);
    world.run(&[]);
    assert_eq!([world.column("charges", "disputed"), world.column("invoiceitems", "invoice")], [["TRUE"], ["in_4"]]);
}

#[test]
fn a_price_with_a_new_amount_revalues_its_subscriptions() {
    let world = World::new(json!({}));
    let in_euros = |amount: u32| with(price("usd"), json!({"currency_options": {"eur": {"unit_amount": amount}}}));
    world.stripe.account().put(with(super::subscription(1, "usd"), json!({"currency": "eur", "created": START})));
    world.stripe.account().put(in_euros(900));
    world.run(&[]);
    let updated = world.stripe.account().put(in_euros(800));
    world.stripe.account().emit("price.updated", &updated, json!({"currency_options": Json::Null}));
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "mrr")[0], "8.00");
}

#[test]
fn extra_columns_add_to_the_presets_and_a_misspelt_stream_is_refused() {
    let world = World::new(json!({"streams": {"invoices": {"extra_columns": ["object"]}}}));
    world.run(&[]);
    assert_eq!([&world.column("invoices", "object")[0], &world.column("invoices", "total")[0]], ["invoice", "15.00"]);
    let misspelt = World::new(json!({"streams": {"credit_note": {}}}));
    assert_mentions(&misspelt.sandbox.run(&["stripe"], "").exits(2).stderr, &["no Stripe stream \"credit_note\""]);
}

#[test]
fn a_dry_resync_lists_only_what_differs() {
    let world = World::loaded();
    enter(&world.sandbox, "customers", 1, world.position("customers", "name"), json!("Typo"));
    let planned = world.run(&["--streams", "customers", "--resync", "--dry-run"]).stdout;
    assert_eq!(planned.matches("change customers").count(), 1, "{planned}");
}
