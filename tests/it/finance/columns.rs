//! Names, decimals and derived fields in the preset's tabs.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{World, invoice, price, subscription};
use crate::support::process::assert_mentions;
use crate::support::with;

#[test]
fn each_amount_shows_its_currencys_decimals_wherever_its_row_goes() {
    let world = World::loaded();
    assert_eq!(world.column("invoices", "total"), ["15.00", "1,500", "1.500"]);

    // One row changes hands, and one is added under a row of another currency.
    world.stripe.account().change("invoice.deleted", invoice(2, "jpy", "draft"));
    for (number, currency) in [(4, "usd"), (5, "jpy"), (6, "jpy"), (7, "usd")] {
        world.stripe.account().change("invoice.created", invoice(number, currency, "open"));
    }
    world.run(&[]);
    world.stripe.account().change("invoice.deleted", invoice(3, "kwd", "draft"));
    world.run(&[]);
    assert_eq!(world.column("invoices", "total"), ["15.00", "15.00", "1,500", "1,500", "15.00"]);
}

#[test]
fn a_persons_number_format_stands() {
    let world = World::loaded();
    let column = world.position("invoices", "total");
    let range = json!({"sheetId": world.sandbox.tab("invoices").id, "startRowIndex": 1, "startColumnIndex": column, "endColumnIndex": column + 1});
    let cell = json!({"userEnteredFormat": {"numberFormat": {"type": "NUMBER", "pattern": "0.0"}}});
    world.sandbox.edit(json!([{"repeatCell": {"range": range, "cell": cell, "fields": "userEnteredFormat"}}]));
    world.stripe.account().change("invoice.paid", invoice(2, "jpy", "paid"));
    world.stripe.account().change("invoice.created", invoice(4, "jpy", "open"));
    world.run(&[]);
    assert_eq!(world.column("invoices", "total"), ["15.0", "1500.0", "1.5", "1500.0"]);
}

#[test]
fn names_follow_a_rename_into_every_tab() {
    let world = World::loaded();
    world.stripe.account().customer("updated", 2, "=Renamed");
    world.stripe.account().change("product.updated", json!({"id": "prod_1", "object": "product", "name": "Crew"}));
    world.run(&[]);
    for title in ["subscriptions", "subscription_items", "invoices"] {
        assert_eq!(world.column(title, "customer_name"), ["Firm 1", "=Renamed", "Firm 3"], "{title}");
    }
    assert_eq!(world.column("subscription_items", "product_name"), ["Crew"; 3]);
    assert_mentions(&world.report("Revenue")[0], &["jpy|prod_1|Crew|"]);
    assert_mentions(&world.report("Receivables")[0], &["cus_2|jpy|=Renamed|"]);

    // A later change to a row finds the name in the tab of customers.
    world.stripe.account().change("invoice.paid", invoice(2, "jpy", "paid"));
    world.run(&[]);
    assert_eq!(world.column("invoices", "customer_name"), ["Firm 1", "=Renamed", "Firm 3"]);
}

#[test]
fn names_are_filled_in_once_their_own_tab_arrives() {
    let world = World::new(json!({}));
    assert_mentions(&world.run(&["--streams", "subscriptions"]).stderr, &["`customer_name` is not looked up"]);
    assert_eq!(world.column("subscriptions", "mrr"), ["15.00", "1,500", "1.500"]);
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "customer_name"), ["Firm 1", "Firm 2", "Firm 3"]);
}

#[test]
fn tiers_and_coupons_are_fetched_once_each() {
    let world = World::new(json!({}));
    let tiered = with(price("usd"), json!({"billing_scheme": "tiered", "tiers_mode": "volume", "unit_amount": null}));
    let mut account = world.stripe.account();
    account.put(with(tiered.clone(), json!({"tiers": [{"up_to": null, "unit_amount": 700}]})));
    account.put(json!({"id": "half", "object": "coupon", "duration": "forever", "percent_off": 50}));
    for (number, coupon) in [(1, "half"), (2, "half"), (3, "deleted")] {
        let discounts = json!([{"id": format!("di_{number}"), "source": {"coupon": coupon}}]);
        let mut subscription = with(subscription(number, "usd"), json!({"discounts": discounts}));
        subscription["items"][0]["price"] = tiered.clone();
        account.put(subscription);
    }
    drop(account);
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "mrr"), ["3.50", "3.50", "7.00"]);
    assert_mentions(&world.report("MRR")[0], &["Partial|", "discount unknown"]);
    let requests = world.stripe.account().requests.join("\n");
    assert_eq!(["/prices/price_usd?", "/coupons/half?"].map(|path| requests.matches(path).count()), [1, 1]);

    // An event has only the ids of its discounts.
    let changed = with(subscription(1, "usd"), json!({"discounts": [{"id": "di_1", "source": {"coupon": "half"}}]}));
    let changed = world.stripe.account().put(changed);
    world.stripe.account().emit(
        "customer.subscription.updated",
        &with(changed, json!({"discounts": ["di_1"]})),
        Json::Null,
    );
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "mrr")[0], "7.50");
}

#[test]
fn without_the_preset_nothing_is_derived() {
    let world = World::new(json!({"preset": null}));
    world.run(&[]);
    assert_eq!(world.column("invoices", "total"), ["1500"; 3]);
    assert_eq!(world.column("subscriptions", "mrr"), [""; 0]);
    assert!(!world.sandbox.titles().contains(&"MRR".into()));
}

#[test]
fn an_excluded_name_is_not_filled_in() {
    let world = World::new(json!({"streams": {"subscriptions": {"exclude": ["customer_name"]}}}));
    world.run(&[]);
    let cells = world.sandbox.rows("subscriptions").join("\n");
    assert!(cells.contains("cus_1") && !cells.contains("Firm"), "{cells}");
}

#[test]
fn where_cannot_test_a_name_that_is_looked_up_and_exclude_can_hide_one() {
    for stream in ["subscriptions", "invoices"] {
        let world = World::new(json!({"streams": {stream: {"where": {"customer_name": "Firm 1"}}}}));
        let refused = world.sandbox.run(&["stripe"], "").exits(2);
        assert_mentions(&refused.stderr, &[&format!("`streams.{stream}.where.customer_name`"), "Test `customer`"]);
    }
    let settings = json!({"where": {"customer": "cus_1"}, "exclude": ["customer_name"]});
    let world = World::new(json!({"streams": {"subscriptions": settings}}));
    let stderr = world.run(&[]).stderr;
    assert!(!stderr.contains("no record has"), "{stderr}");
    assert_eq!(world.column("subscriptions", "customer"), ["cus_1"]);
}

#[test]
fn a_customers_discount_comes_off_unless_the_subscription_has_its_own() {
    let world = World::new(json!({}));
    let discount = |number: usize, percent: u32| {
        let coupon = json!({"duration": "forever", "percent_off": percent, "applies_to": null});
        json!({"id": format!("di_{number}"), "object": "discount", "customer": format!("cus_{number}"), "coupon": coupon})
    };
    let customer = |number: usize, discount: Json| json!({"id": format!("cus_{number}"), "object": "customer", "discount": discount});
    let mut account = world.stripe.account();
    account.put(customer(1, discount(1, 50)));
    account.put(customer(2, discount(2, 50)));
    account.put(with(subscription(2, "jpy"), json!({"discounts": [discount(2, 10)]})));
    drop(account);
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "mrr"), ["7.50", "1,350", "1.500"]);
    assert!(!world.stripe.account().requests.concat().contains("/customers/"), "the listing has shown them all");

    let mut larger = subscription(1, "usd");
    larger["items"][0]["quantity"] = 4.into();
    world.stripe.account().change("customer.subscription.updated", larger);
    world.run(&[]);
    assert_eq!(world.column("subscriptions", "mrr")[0], "30.00");

    // Neither subscription has an event.
    let mut account = world.stripe.account();
    account.put(customer(1, Json::Null));
    account.emit("customer.discount.deleted", &discount(1, 50), Json::Null);
    account.put(customer(3, discount(3, 20)));
    account.emit("customer.discount.created", &discount(3, 20), Json::Null);
    drop(account);
    world.run(&[]);
    assert_eq!(world.column("subscription_items", "mrr"), ["60.00", "1,350", "1.200"]);
    assert_mentions(&world.report("MRR")[2], &["usd|prod_1|Team|60.00|"]);
}

#[test]
fn customers_that_have_no_tab_are_listed_for_their_discounts_if_the_key_allows() {
    let world = World::new(json!({}));
    for number in 4..=30 {
        world.stripe.account().put(json!({"id": format!("cus_{number}"), "object": "customer"}));
        world.stripe.account().put(subscription(number, "usd"));
    }
    world.run(&["--streams", "subscriptions"]);
    let requests = world.stripe.account().requests.concat();
    assert_eq!(["/customers/", "/customers?"].map(|path| requests.matches(path).count()), [20, 1]);

    world.stripe.account().denied = vec!["customers"];
    let warnings = world.run(&["--streams", "subscriptions", "--resync"]).stderr;
    assert_eq!(warnings.matches("MRR may be wrong").count(), 1, "{warnings}");
}

#[test]
fn a_schedule_says_that_it_goes_without_the_preset() {
    let world =
        World::new(json!({"streams": {"invoices": {"source": {"stripe": "invoices"}, "refresh": "every 1 hour"}}}));
    let scheduled = world.sandbox.run(&["run", "--once"], "").exits(0);
    assert_mentions(&scheduled.stderr, &["`preset` applies only to `sheetsync stripe`"]);
    assert_mentions(&world.run(&[]).stderr, &["stream \"invoices\": the preset does not apply"]);
}
