use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{close, fields, mrr};

const NOW: i64 = 1_000;

/// `base` with the members of `more`.
fn with(mut base: Json, more: Json) -> Json {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// An item of a monthly price of 1,000 cents, with `price` and `item` laid over it.
fn item(price: Json, item: Json) -> Json {
    let usual = json!({"product": "a", "currency": "usd", "unit_amount": 1000, "recurring": {"interval": "month"}});
    with(json!({"price": with(usual, price), "quantity": 1}), item)
}

fn every(count: u32, interval: &str) -> Json {
    json!({"recurring": {"interval": interval, "interval_count": count}})
}

fn off(coupon: Json) -> Json {
    json!({"discounts": [{"source": {"coupon": with(json!({"duration": "forever"}), coupon)}}]})
}

/// Gives each item's `mrr`, and its `mrr_note` if it has one.
fn valued(subscription: Json, mut items: Vec<Json>) -> String {
    let mut subscription = with(json!({"status": "active", "currency": "usd"}), subscription);
    let values = mrr::monthly(&subscription, &items, NOW);
    fields::subscription(&mut subscription, &mut items, values);
    let shown =
        items.iter().map(|it| format!("{} {}", it["mrr"], it["mrr_note"].as_str().unwrap_or("")).trim().to_owned());
    shown.collect::<Vec<_>>().join(", ")
}

#[test]
fn an_item_is_valued_by_its_price_quantity_and_interval() {
    let tiers = json!([
        {"up_to": 5, "unit_amount": 100, "flat_amount": 50},
        {"up_to": 10, "unit_amount_decimal": "80.5"},
        {"up_to": null, "unit_amount": 10, "flat_amount": 7},
    ]);
    let tiered = |mode| json!({"billing_scheme": "tiered", "tiers_mode": mode, "tiers": tiers, "unit_amount": null});
    let packs = |round| json!({"transform_quantity": {"divide_by": 5, "round": round}});
    for (price, quantity, expected) in [
        (json!({}), 3, "3000"),
        (json!({}), 0, "0"),
        (every(1, "year"), 1, "83.333333"),
        (every(3, "month"), 3, "1000"),
        (every(2, "week"), 6, "13000"),
        (every(1, "day"), 1, "30000"),
        (every(1, "fortnight"), 1, "null price unknown"),
        (json!({"unit_amount": null, "unit_amount_decimal": "0.25"}), 10, "2.5"),
        (json!({"recurring": {"interval": "month", "usage_type": "metered"}}), 1, "0 metered"),
        (packs("up"), 11, "3000"),
        (packs("down"), 11, "2000"),
        (tiered("volume"), 5, "550"),
        (tiered("volume"), 6, "483"),
        (tiered("volume"), 12, "127"),
        (tiered("graduated"), 0, "50"),
        (tiered("graduated"), 6, "630.5"),
        (tiered("graduated"), 12, "979.5"),
        (with(tiered("volume"), json!({"tiers": null})), 1, "null price unknown"),
        (json!({"currency": "eur", "currency_options": {"usd": {"unit_amount": 1100}}}), 2, "2200"),
        (json!({"currency": "eur"}), 2, "null price unknown"),
    ] {
        assert_eq!(valued(json!({}), vec![item(price.clone(), json!({"quantity": quantity}))]), expected, "{price}");
    }
    let plan = json!({"plan": {"amount": 2400, "currency": "usd", "interval": "year"}, "quantity": 2});
    assert_eq!(valued(json!({}), vec![plan]), "400");
}

#[test]
fn only_what_will_be_billed_again_counts() {
    let items = || vec![item(json!({}), json!({})), item(json!({}), json!({"current_trial": {"end_date": 2000}}))];
    for (subscription, expected) in [
        (json!({"status": "past_due"}), "1000, 0 trialing"),
        (json!({"status": "trialing"}), "0 trialing, 0 trialing"),
        (json!({"status": "unpaid"}), "0 unpaid, 0 unpaid"),
        (json!({"cancel_at_period_end": true}), "0 set to cancel, 0 set to cancel"),
    ] {
        assert_eq!(valued(subscription, items()), expected);
    }
}

#[test]
fn discounts_come_off_the_items_that_they_cover() {
    let items = || vec![item(json!({}), json!({})), item(json!({"product": "b"}), json!({"quantity": 3}))];
    let half = json!({"duration": "repeating", "percent_off": 50});
    for (subscription, expected) in [
        (off(json!({"percent_off": 12.5})), "875, 2625"),
        (off(json!({"amount_off": 400, "currency": "usd"})), "900, 2700"),
        (off(json!({"amount_off": 9000, "currency": "usd"})), "0, 0"),
        (
            off(json!({"amount_off": 1, "currency": "eur", "currency_options": {"usd": {"amount_off": 40}}})),
            "990, 2970",
        ),
        (off(json!({"percent_off": 10, "applies_to": {"products": ["b"]}})), "1000, 2700"),
        (off(json!({"percent_off": 10, "duration": "once"})), "1000, 3000"),
        (json!({"discount": {"id": "di_1", "coupon": half, "end": NOW + 1}, "discounts": ["di_1"]}), "500, 1500"),
        (json!({"discount": {"coupon": half, "end": NOW}}), "1000, 3000"),
        (json!({"discounts": ["di_1"]}), "1000 discount unknown, 3000 discount unknown"),
    ] {
        assert_eq!(valued(subscription.clone(), items()), expected, "{subscription}");
    }
    let yearly = item(with(every(1, "year"), json!({"unit_amount": 24_000})), off(json!({"percent_off": 50})));
    assert_eq!(valued(off(json!({"amount_off": 1200})), vec![yearly]), "900", "the item's discount comes first");
}

#[test]
fn an_invoice_reads_the_same_in_both_shapes() {
    let line =
        json!({"amount": 1200, "discount_amounts": [{"amount": 70}, {"amount": 30}], "period": {"start": 1, "end": 2}});
    let old = (
        json!({"subscription": "sub_1", "tax": 155}),
        json!({"tax_amounts": [{"amount": 100, "inclusive": true}, {"amount": 55, "inclusive": false}]}),
    );
    let current = (
        json!({"parent": {"subscription_details": {"subscription": "sub_1"}}, "total_taxes": [{"amount": 155}]}),
        json!({"taxes": [{"amount": 100, "tax_behavior": "inclusive"}, {"amount": 55, "tax_behavior": "exclusive"}]}),
    );
    for (mut invoice, taxes) in [old, current] {
        let mut lines = [with(line.clone(), taxes)];
        fields::invoice(&mut invoice, &mut lines);
        let [line] = lines;
        let found =
            json!([invoice["subscription"], invoice["tax"], line["discount_amount"], line["tax"], line["billed"]]);
        assert_eq!(found, json!(["sub_1", 155, 100, 155, 1000]));
    }
}

#[test]
fn tax_within_a_price_comes_off() {
    let rate = |percent: u32, inclusive: bool| json!([{"percentage": percent, "inclusive": inclusive}]);
    let taxed = json!({"total": 1200, "total_taxes": [{"amount": 200, "tax_behavior": "inclusive"}]});
    let automatic = |invoice: Json| json!({"automatic_tax": {"enabled": true}, "latest_invoice": invoice});
    for (subscription, own, expected) in [
        (json!({"default_tax_rates": rate(20, true)}), json!({}), "1000"),
        (json!({"default_tax_rates": rate(20, false)}), json!({}), "1200"),
        (json!({"default_tax_rates": rate(20, true)}), json!({"tax_rates": rate(50, true)}), "800"),
        (automatic(taxed), json!({}), "1000"),
        (automatic(Json::Null), json!({}), "1200 tax unknown"),
    ] {
        assert_eq!(
            valued(subscription.clone(), vec![item(json!({"unit_amount": 1200}), own)]),
            expected,
            "{subscription}"
        );
    }
}

#[test]
fn a_cancel_at_beyond_the_period_is_a_fixed_term() {
    for (cancel_at, expected) in [(2000, "0 set to cancel"), (2001, "1000")] {
        let subscription = json!({"cancel_at": cancel_at, "items": {"data": [{"current_period_end": 2000}]}});
        assert_eq!(valued(subscription, vec![item(json!({}), json!({}))]), expected);
    }
}

#[test]
fn a_line_adds_its_lasting_monthly_value_to_mrr() {
    const DAY: i64 = 86_400;
    let discounts = [
        json!({"id": "once", "coupon": {"duration": "once"}}),
        json!({"id": "forever", "coupon": {"duration": "forever"}}),
        json!({"id": "ending", "coupon": {"duration": "repeating"}, "end": 10 * DAY}),
    ];
    let off = |discount: &str| json!({"discount_amounts": [{"amount": 240, "discount": discount}]});
    let last_days = json!({"proration": true, "amount": -100, "period": {"start": 292 * DAY, "end": 365 * DAY}});
    for (more, expected) in [
        (off("once"), json!([100, null])),
        (off("forever"), json!([80, null])),
        (off("ending"), json!([80, 100])),
        (json!({"taxes": [{"amount": 300, "tax_behavior": "inclusive"}]}), json!([75, null])),
        (last_days, json!([-41.666667, null])),
    ] {
        let mut line = with(json!({"amount": 1200, "period": {"start": 0, "end": 365 * DAY}}), more);
        close::line_mrr(&mut line, &every(1, "year"), &discounts);
        assert_eq!(json!([line["mrr"], line["mrr_after_discount"]]), expected, "{line}");
    }
}

#[test]
fn a_credit_note_reads_the_same_in_both_shapes() {
    let old = json!({"type": "pre_payment", "refund": "re_1", "tax_amounts": [{"amount": 19}]});
    let current = json!({"pre_payment_amount": 119, "refunds": [{"refund": "re_1"}], "total_taxes": [{"amount": 19}]});
    for shape in [old, current] {
        let mut note = with(json!({"total": 119, "currency": "usd"}), shape);
        close::credit_note(&mut note, &mut []);
        close::tax_by_place(
            &mut note,
            vec![close::place(&json!({"country": "US", "state": "NY", "jurisdiction": "Kings"}))],
        );
        let found = json!([note["tax"], note["pre_payment_amount"], note["refund_ids"], note["tax_by_place"]]);
        assert_eq!(found, json!([19, 119, "re_1", r#"{"US-NY Kings":0.19}"#]));
    }
}
