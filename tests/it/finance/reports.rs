//! What the reports' tabs hold, and when they are computed.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{HOUR, START, World, invoice, subscription};
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::{eventually, with};

#[test]
fn the_reports_come_first_and_keep_currencies_apart() {
    let world = World::new(json!({}));
    let mut account = world.stripe.account();
    account.put(
        json!({"id": "po_1", "object": "payout", "status": "paid", "currency": "usd", "amount": 1426, "automatic": true,
        "reconciliation_status": "completed", "arrival_date": START / 86_400 * 86_400}),
    );
    for (source, category, amount, fee) in [("ch_1", "charge", 1500, 74), ("po_1", "payout", -1426, 0)] {
        account.put(json!({"id": format!("txn_{source}"), "object": "balance_transaction", "source": source, "in_payout": "po_1",
            "reporting_category": category, "currency": "usd", "amount": amount, "fee": fee, "net": amount - fee}));
    }
    drop(account);
    world.run(&[]);

    assert_eq!(world.sandbox.titles()[..4], ["MRR", "Revenue", "Receivables", "Reconciliation"]);
    assert_eq!(
        world.report("MRR"),
        [
            "jpy|prod_1|Team|1,500|18,000|1|1",
            "kwd|prod_1|Team|1.500|18.000|1|1",
            "usd|prod_1|Team|15.00|180.00|1|1",
            "Total|jpy||1,500|18,000|1|1",
            "Total|kwd||1.500|18.000|1|1",
            "Total|usd||15.00|180.00|1|1",
        ]
    );
    assert_mentions(&world.report("Report notes")[0], &["MRR|", "Stripe's dashboard can differ"]);
    assert_mentions(&world.sandbox.rows("MRR")[1], &[" (UTC)"]);
    assert_eq!(
        world.report("Revenue")[2..4],
        ["2020-09-01|usd|prod_1|Team|15.00|0.00|0.00|0.00", "Total|jpy|||1,500|0|0|0"]
    );
    assert_eq!(world.report("Receivables")[0], "cus_2|jpy|Firm 2|0|0|0|0|0|1,500|1,500");
    assert_eq!(
        world.report("Reconciliation")[0],
        "po_1|usd|2020-09-13|paid|14.26|15.00|0.74|14.26|0.00|15.00|0.00|0.00|0.00"
    );
}

#[test]
fn charts_are_made_once_for_each_currency() {
    let world = World::loaded();
    let titles = |tab| {
        world.charts(tab).iter().map(|chart| chart["spec"]["title"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(titles("Revenue"), ["Revenue by month (JPY)", "Revenue by month (KWD)", "Revenue by month (USD)"]);
    assert_mentions(&world.page(), &["title=\"Team: 1,500\"", "title=\"2020-09: 15.00\""]);

    world.sandbox.edit(json!([{"deleteEmbeddedObject": {"objectId": world.charts("MRR")[0]["chartId"]}}]));
    world
        .stripe
        .account()
        .change("customer.subscription.created", with(subscription(4, "eur"), json!({"customer": "cus_1"})));
    world.run(&[]);
    assert_eq!(titles("MRR"), ["MRR by product (KWD)", "MRR by product (USD)", "MRR by product (EUR)"]);

    world.sandbox.edit(json!([{"deleteSheet": {"sheetId": world.sandbox.tab("Revenue").id}}]));
    world.run(&[]);
    assert_eq!((titles("Revenue").len(), world.report("Revenue").len()), (3, 6), "a deleted report comes back whole");
}

#[test]
fn only_a_report_whose_sources_changed_is_computed() {
    let world = World::loaded();
    let computed = || {
        let summary = world.run(&["--json"]).messages().remove(0);
        let names = ["MRR", "Revenue", "Receivables", "Reconciliation"].into_iter();
        names.filter(|name| !summary["streams"][name].is_null()).collect::<Vec<_>>()
    };
    let today = jiff::Timestamp::now().as_second() / 86_400;
    // The cursors are an hour old by now and are stored again, which changes no row.
    world.stripe.account().now += HOUR;
    let quiet = computed();
    world.stripe.account().change("invoice.paid", invoice(1, "usd", "paid"));
    let after_a_payment = computed();
    if today == jiff::Timestamp::now().as_second() / 86_400 {
        assert_eq!((quiet, after_a_payment), (vec![], vec!["Revenue", "Receivables"]));
    }
}

#[test]
fn under_follow_reports_wait_and_the_next_run_makes_up_for_it() {
    let world = World::new(json!({}));
    let following = world.sandbox.start(&["stripe", "--follow", "--poll", "1"]);
    eventually(|| world.sandbox.titles().contains(&"Receivables".into()));
    // The second change shows that the poll which stored the first has ended.
    for (number, currency) in [(1, "usd"), (2, "jpy")] {
        world.stripe.account().now += 10;
        world.stripe.account().change("invoice.paid", invoice(number, currency, "paid"));
        eventually(|| world.column("invoices", "status")[number - 1] == "paid");
    }
    drop(following);
    assert_eq!(world.report("Receivables").len(), 6);
    world.run(&[]);
    assert_eq!(world.report("Receivables").len(), 2);
}

#[test]
fn a_remark_follows_its_customer_and_a_sort_changes_no_figure() {
    let world = World::loaded();
    let sheet = world.sandbox.tab("Receivables").id;
    world.sandbox.edit(json!([{"appendDimension": {"sheetId": sheet, "dimension": "COLUMNS", "length": 1}}]));
    enter(&world.sandbox, "Receivables", 0, 11, json!("Calls"));
    enter(&world.sandbox, "Receivables", 3, 11, json!("Promised for Friday"));
    let range = json!({"sheetId": world.sandbox.tab("invoices").id, "startRowIndex": 1});
    world.sandbox.edit(json!([{"sortRange": {"range": range, "sortSpecs": [{"dimensionIndex": 0}]}}]));
    world.stripe.account().change("invoice.paid", invoice(2, "jpy", "paid"));
    world.run(&[]);
    assert_eq!(
        world.report("Receivables")[..2],
        [
            "cus_3|kwd|Firm 3|0.000|0.000|0.000|0.000|0.000|1.500|1.500",
            "cus_1|usd|Firm 1|0.00|0.00|0.00|0.00|0.00|15.00|15.00|Promised for Friday"
        ]
    );
}

#[test]
fn revenue_under_a_where_on_the_lines_sums_only_those_that_match() {
    let world = World::new(json!({"streams": {"invoice_line_items": {"where": {"currency": "usd"}}}}));
    world.run(&[]);
    assert_eq!(
        world.report("Revenue"),
        [
            "Partial|Only invoice_line_items where currency is \"usd\".",
            "2020-09-01|usd|prod_1|Team|15.00|0.00|0.00|0.00",
            "Total|usd|||15.00|0.00|0.00|0.00"
        ]
    );
}

#[test]
fn a_report_says_what_narrows_it_until_nothing_does() {
    let mut world = World::new(json!({"since": "2020-01-01", "streams": {"invoices": {"where": {"currency": "usd"}}}}));
    world.run(&[]);
    let narrowed = "Partial|Only invoices where currency is \"usd\".";
    assert_eq!(
        world.report("Revenue"),
        [
            "Partial|Only since 2020-01-01, as `since` says.",
            narrowed,
            "Partial|Without payments that have no invoice, since `since` leaves out older records.",
            "2020-09-01|usd|prod_1|Team|15.00|0.00|0.00|0.00",
            "Total|usd|||15.00|0.00|0.00|0.00"
        ]
    );
    assert_eq!(world.report("Receivables")[0], narrowed);
    assert_mentions(&world.report("MRR")[0], &["jpy|prod_1|Team"]);

    (world.sandbox.config["since"], world.sandbox.config["streams"]) = (Json::Null, json!({}));
    world.run(&[]);
    assert_eq!(world.report("Revenue")[0], "2020-09-01|jpy|prod_1|Team|1,500|0|0|0");
    assert_eq!(world.report("Revenue").len(), 6);
}

#[test]
fn the_configs_own_settings_win() {
    let streams = json!({"invoices": {"columns": ["status", "total"]}, "MRR": {"tab": "Recurring"}});
    let world = World::new(json!({"money": "minor", "streams": streams}));
    assert_mentions(&world.run(&[]).stderr, &["report Revenue: Not computed"]);
    assert_eq!(world.column("invoices", "total"), ["1500"; 3]);
    assert_eq!(
        world.report("Revenue"),
        ["Partial|Not computed, since invoices has no currency, tax, finalized_at, voided_at, created."]
    );
    assert_eq!(world.report("Recurring")[2], "usd|prod_1|Team|15.00|180.00|1|1", "a report is always in major units");
}

#[test]
fn a_refused_stream_shows_in_its_report_until_it_is_granted() {
    let world = World::new(json!({}));
    world.stripe.account().denied = vec!["payouts"];
    assert_ne!(world.sandbox.run(&["stripe"], "").code, Some(0));
    assert_mentions(
        &world.report("Reconciliation")[0],
        &["Partial|Not computed, since the tab payouts is not filled yet"],
    );

    world.stripe.account().denied.clear();
    world.run(&[]);
    assert_eq!(world.report("Reconciliation"), [""; 0]);
}

#[test]
fn a_dry_run_writes_no_report() {
    let world = World::new(json!({}));
    assert_mentions(&world.run(&["--dry-run"]).stdout, &["subscriptions: 3 added"]);
    assert_eq!(world.sandbox.titles(), ["Sheet1"]);
}

#[test]
fn a_persons_tab_with_a_reports_title_is_left_alone() {
    let mut world = World::new(json!({}));
    world.sandbox.edit(json!([{"addSheet": {"properties": {"title": "Revenue by month"}}}]));
    enter(&world.sandbox, "Revenue by month", 0, 0, json!("month"));
    enter(&world.sandbox, "Revenue by month", 1, 0, json!("2019-12"));
    assert_mentions(&world.run(&[]).stderr, &["the report Revenue is left out", "`streams.Revenue by month.tab`"]);
    assert_eq!(world.report("MRR").len(), 6);

    world.sandbox.config["streams"] = json!({"Revenue by month": {"tab": "Billed by month"}});
    world.run(&[]);
    assert_eq!(world.sandbox.rows("Revenue by month"), ["month", "2019-12"]);
    assert_eq!(world.report("Billed by month"), ["2020-09|1,500|1.500|15.00"]);
}

#[test]
fn a_report_names_the_tabs_of_other_accounts_that_it_leaves_out() {
    let world =
        World::new(json!({"streams": {"invoices_eu": {"source": {"stripe": "invoices"}, "stripe_account": "acct_2"}}}));
    let other = crate::support::stripe::Account { id: "acct_2".into(), ..Default::default() };
    world.stripe.account().connected.insert("acct_2".into(), other);
    world.run(&[]);
    assert_eq!(
        world.report("Receivables")[0],
        "Partial|Without the tab invoices_eu, which is of another Stripe account."
    );
    assert_mentions(&world.report("MRR")[0], &["jpy|prod_1|Team"]);
}
