//! Stripe's events, objects and lists.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{assert_holds, check, orders, records, refused, samples, shown, sync, sync_text};
use crate::support::Sandbox;
use crate::support::process::assert_mentions;

const STRIPE: &str = "--format stripe --mode full_cdc";

fn plan(id: &str, v: i64) -> Json {
    json!({"id": id, "object": "plan", "v": v})
}

fn event(kind: &str, created: i64, object: Json) -> Json {
    json!({"id": "evt_1", "object": "event", "type": kind, "created": created, "data": {"object": object}})
}

fn step(from: i64, to: i64) -> Json {
    let mut event = event("plan.updated", 5, plan("a", to));
    event["data"]["previous_attributes"] = json!({"v": from});
    event
}

fn list(url: &str, has_more: bool, data: &[Json]) -> Json {
    json!({"object": "list", "url": url, "has_more": has_more, "data": data})
}

fn remove_secrets_and_links(value: &mut Json) {
    match value {
        Json::Object(members) => {
            let hidden = ["client_secret", "hosted_invoice_url", "invoice_pdf", "pdf", "receipt_url"];
            members.retain(|name, _| !hidden.contains(&name.as_str()));
            members.values_mut().for_each(remove_secrets_and_links);
        }
        Json::Array(items) => items.iter_mut().for_each(remove_secrets_and_links),
        _ => {}
    }
}

#[test]
fn stripe_events_give_one_result_in_any_order() {
    let at = |kind: &str, created, v| event(&format!("plan.{kind}"), created, plan("a", v));
    for (events, expected) in [
        ([at("created", 1, 1), at("updated", 2, 2), at("updated", 3, 3)], "a,3"),
        ([at("created", 5, 1), at("updated", 5, 2), at("created", 5, 1)], "a,2"),
        ([at("created", 5, 1), at("updated", 5, 2), at("deleted", 5, 2)], ""),
        ([step(0, 1), step(1, 2), step(2, 3)], "a,3"),
    ] {
        orders(&events).iter().for_each(|order| check(STRIPE, &[order], "plans", expected));
    }
    check(STRIPE, &[&[at("updated", 5, 2)], &[at("created", 5, 1)]], "plans", "a,2");
    check(STRIPE, &[&[at("deleted", 5, 2)], &[at("updated", 5, 1)]], "plans", "");
    check(STRIPE, &[&[at("updated", 5, 1), at("updated", 5, 2), at("updated", 5, 1)]], "plans", "a,2");
}

#[test]
fn stripe_event_lists_are_newest_first_across_pages() {
    let page = |has_more, values: [i64; 2]| {
        list("/v1/events", has_more, &values.map(|v| event("plan.updated", 5, plan("a", v))))
    };
    check(STRIPE, &[&[page(true, [4, 3]), page(false, [2, 1])]], "plans", "a,4");
    check(STRIPE, &[&[page(false, [2, 1]), page(false, [4, 3])]], "plans", "a,4");
}

#[test]
fn stripe_objects_are_routed_by_their_type() {
    let object = |kind| json!({"id": "a", "object": kind});
    let input = [
        event("charge.dispute.created", 86_400, object("dispute")),
        event("invoice.upcoming", 1, object("invoice")),
        event("balance.available", 1, json!({"object": "balance"})),
        list("/v1/checkout/sessions", false, &[object("checkout.session")]),
        object("radar.early_fraud_warning"),
        object("invoiceitem"),
    ];
    let all = ["disputes", "checkout_sessions", "early_fraud_warnings", "invoiceitems"];
    for (flags, expected) in [(STRIPE.to_owned(), &all[..]), (format!("{STRIPE} --stream disputes"), &all[..1])] {
        let sandbox = Sandbox::default();
        sync(&sandbox, &flags, &input).exits(0);
        let filled: Vec<_> = sandbox.tabs().into_iter().filter(|tab| !tab.hidden && tab.rows.len() > 1).collect();
        assert_eq!(filled.iter().map(|tab| &tab.title).collect::<Vec<_>>(), expected);
        assert_eq!(shown(&sandbox, "disputes", "_updated_at"), "1970-01-02 00:00:00");
    }
}

#[test]
fn stripe_stubs_blank_nothing() {
    let sandbox = Sandbox::default();
    let full = json!({"id": "s", "object": "subscription", "status": "active", "v": 1});
    sync(&sandbox, STRIPE, &[event("customer.subscription.created", 1, full)]).exits(0);
    let stub = json!({"id": "s", "object": "subscription", "deleted": true});
    sync(&sandbox, STRIPE, &[event("customer.subscription.deleted", 2, stub)]).exits(0);
    assert_eq!(shown(&sandbox, "subscriptions", "id,status,v"), "s,canceled,1");

    let stub = json!({"id": "b", "object": "plan", "deleted": true});
    let later = [event("plan.updated", 9, plan("a", 9)), stub];
    check(STRIPE, &[&[plan("a", 1), plan("b", 1)], &later], "plans", "a,9");
}

#[test]
fn stripe_listings_must_be_whole_to_remove_rows() {
    let page = |has_more, id| list("/v1/plans", has_more, &[plan(id, 1)]);
    for mode in ["mirror", "replace"] {
        let (sandbox, flags) = (Sandbox::default(), format!("--format stripe --mode {mode}"));
        sync(&sandbox, &flags, &[page(true, "a"), page(false, "b")]).exits(0);
        assert_mentions(&sync(&sandbox, &flags, &[page(true, "a")]).exits(1).stderr, &["line 1", "has_more"]);
        assert_eq!(shown(&sandbox, "plans", "id"), "a b");
        sync(&sandbox, &flags, &[page(false, "a")]).exits(0);
        sync(&sandbox, &flags, &[list("/v1/plans", false, &[])]).exits(i32::from(mode == "mirror"));
        assert_eq!(shown(&sandbox, "plans", "id"), if mode == "mirror" { "a" } else { "" });
    }
    check(STRIPE, &[&[page(true, "a")]], "plans", "a,1");
}

#[test]
fn stripe_refusals() {
    let in_mode = |livemode| json!({"id": "a", "object": "plan", "livemode": livemode});
    refused(STRIPE, &[in_mode(true), in_mode(false)], &["line 2", "live and test"]);
    refused(STRIPE, &[json!({"error": {"type": "invalid_request_error"}})], &["line 1", "invalid_request_error"]);
    refused(STRIPE, &[json!({"object": "v2.core.event", "related_object": {}})], &["thin event"]);
    refused(STRIPE, &[json!({"id": "a"})], &["line 1", "`object`"]);
    refused(STRIPE, &[event("plan.updated", i64::MAX, plan("a", 1))], &["`created`"]);
}

#[test]
#[ignore = "needs the samples in ../shared or $SHEETSYNC_SHARED"]
fn shared_stripe_events_each_give_their_row() {
    // A file's name starts with its object's, and the longest match counts.
    let tabs = "charge charge_dispute:disputes checkout_session credit_note customer customer_tax_id:tax_ids \
        early_fraud_warning invoice invoice_payment payment_intent payment_method plan price product refund review \
        setup_intent subscription subscription_schedule";
    let tabs = tabs.split(' ').map(|tab| tab.split_once(':').map_or((tab, format!("{tab}s")), |(a, b)| (a, b.into())));
    let gone = ["customer", "customer_tax_id", "invoice", "plan", "price", "product"].map(|of| format!("{of}_deleted"));
    let times = "_updated_at billing_cycle_anchor canceled_at created current_period_end current_period_start due_date \
        effective_at ended_at expires_at next_payment_attempt period_end period_start start_date trial_end trial_start \
        released_at updated webhooks_delivered_at";
    let samples = samples("stripe-events");
    assert_eq!(samples.len(), 71);
    for (name, text) in samples {
        let (sandbox, sample) = (Sandbox::default(), serde_json::from_str::<Json>(&text).unwrap());
        let Some((_, tab)) = tabs.clone().rfind(|(start, _)| name.starts_with(start)) else {
            assert_eq!(name, "active_entitlement_summary_updated");
            assert_mentions(&sync_text(&sandbox, STRIPE, &text).exits(0).stderr, &["skipped"]);
            assert!(sandbox.tabs().iter().all(|tab| tab.rows.is_empty()));
            continue;
        };
        let mut object = sample["data"]["object"].clone();
        let earlier = json!({"id": object["id"], "object": object["object"]});
        sync(&sandbox, STRIPE, &[event("earlier.created", 1, earlier)]).exits(0);
        assert_eq!(records(&sandbox, &tab).len(), 1, "{name}");
        sync_text(&sandbox, STRIPE, &text).exits(0);
        object["_updated_at"] = sample["created"].clone();
        remove_secrets_and_links(&mut object);
        let expected = Vec::from_iter((!gone.contains(&name)).then_some(object));
        assert_holds(&sandbox, &tab, &expected, &times.split(' ').collect::<Vec<_>>());
    }
}

#[test]
fn an_export_changes_a_row_and_blocks_no_event_that_the_row_has_not_had() {
    let (export, at) = ([plan("a", 0)], |time| [event("plan.updated", time, plan("a", time))]);
    check(STRIPE, &[&at(5), &export], "plans", "a,0");
    check(STRIPE, &[&at(5), &export, &at(4)], "plans", "a,0");
    check(STRIPE, &[&at(5), &export, &at(6)], "plans", "a,6");
    check(STRIPE, &[&[export[0].clone(), at(6)[0].clone()]], "plans", "a,6");
    check(STRIPE, &[&[event("plan.deleted", 5, plan("a", 5)), at(5)[0].clone()], &export], "plans", "");
    check(STRIPE, &[&at(5), &[json!({"id": "a", "object": "plan"})]], "plans", "a,");
}

#[test]
fn an_export_brings_back_a_record_that_where_left_out() {
    let sandbox = Sandbox::default().with(json!({"streams": {"plans": {"where": {"v": 0}}}}));
    for input in [plan("a", 0), event("plan.updated", 5, plan("a", 5)), plan("a", 0)] {
        sync(&sandbox, STRIPE, &[input]).exits(0);
    }
    assert_eq!(shown(&sandbox, "plans", "id,v"), "a,0");
}

#[test]
fn a_field_that_is_a_secret_in_one_kind_of_object_is_dropped_from_that_kind_alone() {
    let sandbox = Sandbox::default();
    let object = |kind: &str| json!({"id": "a", "object": kind, "livemode": true, "number": "n-1"});
    sync(&sandbox, STRIPE, &[object("issuing.card"), object("invoice")]).exits(0);
    assert_eq!(["issuing_cards", "invoices"].map(|title| shown(&sandbox, title, "id,number")), ["a,", "a,n-1"]);
}

#[test]
fn equal_ids_of_two_accounts_are_two_records_or_are_refused() {
    let of =
        |account: &str, v| crate::support::with(event("plan.updated", v, plan("a", v)), json!({"account": account}));
    let sandbox = Sandbox::default();
    for (flags, event) in [("", of("acct_1", 1)), (" --stream plans", of("acct_2", 2)), ("", step(2, 3))] {
        sync(&sandbox, &format!("{STRIPE}{flags}"), &[event]).exits(0);
    }
    assert_eq!(shown(&sandbox, "plans", "_account_id,v"), ",3 acct_1,1 acct_2,2");

    let sandbox = Sandbox::default();
    sync(&sandbox, STRIPE, &[plan("b", 1), of("acct_1", 1)]).exits(0);
    for input in [&[of("acct_2", 2)][..], &[of("acct_1", 1), of("acct_2", 2)]] {
        assert_mentions(&sync(&sandbox, STRIPE, input).exits(1).stderr, &["id,_account_id"]);
    }
    assert_eq!(shown(&sandbox, "plans", "id,v"), "a,1 b,1");
}
