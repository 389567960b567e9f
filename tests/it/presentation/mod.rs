//! Time zones, money, chosen columns and presentation, through the binary.

mod overview;

mod styling;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::process::assert_mentions;
use crate::support::stream::sync_input;
use crate::support::{Finished, Sandbox};

fn sync(sandbox: &Sandbox, flags: &str, records: Json) -> Finished {
    sync_input(sandbox, &format!("--key id {flags}"), records.to_string())
}

fn upsert(sandbox: &Sandbox, records: Json) -> Finished {
    sync(sandbox, "--mode full_cdc", records)
}

fn shown(sandbox: &Sandbox, tab: &str) -> Vec<String> {
    sandbox
        .tab(tab)
        .rows
        .iter()
        .map(|row| row.iter().map(|cell| cell.shown.as_str()).collect::<Vec<_>>().join("|"))
        .collect()
}

#[test]
fn versions_stay_exact_in_the_hour_that_the_clocks_repeat() {
    let sandbox = Sandbox::default()
        .with(json!({"timezone": "America/New_York", "streams": {"s": {"newer_than": "v", "types": {"v": "time"}}}}));
    for (version, wanted) in [
        ("05:45", "05:45|2026-11-01 01:45:00"),
        ("06:15", "06:15|2026-11-01 06:15:00Z"),
        ("05:50", "06:15|2026-11-01 06:15:00Z"),
        ("07:00", "07:00|2026-11-01 02:00:00"),
    ] {
        upsert(&sandbox, json!([{"id": "a", "name": version, "v": format!("2026-11-01T{version}:00Z")}])).exits(0);
        assert_eq!(shown(&sandbox, "s")[1], format!("a|{wanted}"));
    }
}

#[test]
fn amounts_follow_each_rows_currency() {
    let sandbox = Sandbox::default().with(json!({"money": "major"}));
    let charge = |currency: &str, amount: i64| json!({"id": currency, "object": "charge", "currency": currency, "amount": amount, "attempt_count": 2});
    upsert(&sandbox, json!([charge("usd", 1500), charge("jpy", 1500), charge("kwd", 1505), charge("isk", -5)]))
        .exits(0);
    assert_eq!(
        shown(&sandbox, "s")[1..],
        ["usd|charge|usd|15.00|2", "jpy|charge|jpy|1,500.00|2", "kwd|charge|kwd|1.505|2", "isk|charge|isk|-0.05|2"]
    );
}

#[test]
fn a_filled_tab_changes_units_only_under_replace() {
    let charge = json!([{"id": "a", "object": "charge", "currency": "usd", "amount": 1500, "created": 1_577_836_800}]);
    for (key, value, advice, wanted) in [
        ("money", "major", "money: minor", "a|charge|usd|15.00|2020-01-01 00:00:00"),
        ("timezone", "Asia/Tokyo", "timezone: UTC", "a|charge|usd|1500|2020-01-01 09:00:00"),
    ] {
        let mut sandbox = Sandbox::default();
        upsert(&sandbox, charge.clone()).exits(0);
        sandbox.config[key] = json!(value);
        assert_mentions(&upsert(&sandbox, charge.clone()).exits(2).stderr, &[advice, "replace"]);
        sync(&sandbox, "--mode replace", charge.clone()).exits(0);
        upsert(&sandbox, charge.clone()).exits(0);
        assert_eq!(shown(&sandbox, "s")[1], wanted);
    }
}

#[test]
fn columns_pick_order_and_label_and_flatten_spreads() {
    let records = json!([{"id": "a", "ssn": 1, "name": "A", "address": {"country": "DE", "city": "Bonn"}}, {"id": "b", "name": "B", "address": null}]);
    for (settings, wanted) in [
        (
            json!({"columns": [{"address.country": "Country"}, "name", {"id": "Customer"}]}),
            ["Customer|Country|name", "a|DE|A", "b||B"],
        ),
        (json!({"flatten": true}), ["id|ssn|name|address.country|address.city", "a|1|A|DE|Bonn", "b||B"]),
    ] {
        let sandbox = Sandbox::default().with(json!({"streams": {"s": settings}}));
        upsert(&sandbox, records.clone()).exits(0);
        sandbox.run(&["teardown"], "").exits(0);
        upsert(&sandbox, records.clone()).exits(0);
        assert_eq!(shown(&sandbox, "s"), wanted);
    }
}

#[test]
fn setup_dresses_thirty_streams_in_few_calls_and_teardown_removes_the_warnings() {
    let sandbox = Sandbox::rich();
    let schema = json!({"properties": {"id": {}, "status": {}}});
    let names = ["customers".to_owned(), "=1+1".into()].into_iter().chain((2..30).map(|number| format!("s{number}")));
    let streams: Vec<_> =
        names.map(|name| json!({"stream": {"name": name, "primary_key": [["id"]], "json_schema": schema}})).collect();
    let catalog = json!({"streams": streams}).to_string();
    sandbox.run(&["setup", "--catalog", &catalog], "").exits(0);
    // The list of tabs, the self-test and the commit.
    assert_eq!(sandbox.emulator.take_calls().len(), 3);

    let record = |id: u32| {
        json!({"type": "record", "record": {"stream": "customers", "data": {"id": id, "status": "paid"}}}).to_string()
            + "\n"
    };
    sandbox.run(&["write", "--catalog", &catalog], (0..5).map(record).collect::<String>()).exits(0);
    let (tab, book) = (sandbox.tab("customers"), sandbox.read(""));
    assert_eq!((tab.frozen_rows, &tab.rows[0][0].format.as_ref().unwrap()["textFormat"]["bold"]), (1, &json!(true)));
    assert_mentions(&tab.rows[0][2].shown, &["dashboard.stripe.com/customers/"]);
    let range = book["namedRanges"].as_array().unwrap().iter().find(|range| range["name"] == "customers.id").unwrap();
    assert_eq!((&range["range"]["startRowIndex"], range["range"]["endRowIndex"].as_u64().unwrap_or(6)), (&json!(1), 6));
    let count = |book: &Json, what: &str| {
        let sheet = book["sheets"]
            .as_array()
            .unwrap()
            .iter()
            .find(|sheet| sheet["properties"]["title"] == "customers")
            .unwrap();
        sheet[what].as_array().map_or(0, Vec::len)
    };
    assert_eq!((count(&book, "protectedRanges"), count(&book, "conditionalFormats")), (2, 3));
    assert_eq!(sandbox.tab("Overview").rows[3][0].value, sheetsync::emulator::Value::Text("=1+1".into()));

    sandbox.run(&["teardown"], "").exits(0);
    let book = sandbox.read("");
    assert_eq!((count(&book, "protectedRanges"), book["namedRanges"].as_array().unwrap().len()), (0, 60));
}

#[test]
fn only_another_account_fails_an_enum() {
    let sandbox = Sandbox::default().with(json!({"on_bad_record": "skip"}));
    let schema = json!({"properties": {"_account_id": {"enum": ["acct_1"]}, "status": {"enum": ["paid"]}}});
    let catalog =
        json!({"streams": [{"stream": {"name": "s", "primary_key": [["id"]], "json_schema": schema}}]}).to_string();
    for (account, code) in [("acct_1", 0), ("acct_2", 1)] {
        let data = json!({"id": account, "_account_id": account, "status": "new"});
        sandbox
            .run(
                &["write", "--catalog", &catalog],
                json!({"type": "record", "record": {"stream": "s", "data": data}}).to_string(),
            )
            .exits(code);
    }
    assert_eq!(shown(&sandbox, "s")[1..], ["acct_1|acct_1|new"]);
}

#[test]
fn nearing_the_cell_cap_names_the_widest_column() {
    let sandbox = Sandbox::default().with(json!({"max_cells": 30_000}));
    let run = upsert(&sandbox, json!([{"id": 1, "memo": "x".repeat(5000)}])).exits(0);
    assert_mentions(&run.stderr, &["over 80% of the cell cap", "are s.memo (5 kB)"]);
}

#[test]
fn a_partial_update_replaces_a_spread_object_whole_and_needs_its_currency() {
    let sandbox = Sandbox::default().with(json!({"flatten": true, "absent": "keep", "money": "major"}));
    let options = json!({"jpy": {"unit_amount": 1500}});
    upsert(&sandbox, json!([{"id": "a", "currency": "usd", "currency_options": options, "address": {"city": "Bonn"}, "tags": {"x": 1}}])).exits(0);
    upsert(&sandbox, json!([{"id": "a", "address": null, "tags": {"y": 2}}])).exits(0);
    assert_eq!(shown(&sandbox, "s")[1], "a|usd|1,500.00|||2");
    assert_mentions(
        &upsert(&sandbox, json!([{"id": "a", "object": "customer", "balance": 2000}])).exits(1).stderr,
        &["no `currency`"],
    );
}

#[test]
fn a_tab_refuses_the_schema_of_another_account() {
    let sandbox = Sandbox::default();
    for (accounts, code) in [(json!(["acct_1"]), 0), (json!(["acct_2"]), 1), (json!(["acct_1", "acct_2"]), 0)] {
        let schema = json!({"properties": {"_account_id": {"enum": accounts}}});
        let catalog = json!({"streams": [{"stream": {"name": "s", "primary_key": [["id"]], "json_schema": schema}}]});
        sandbox.run(&["setup", "--catalog", &catalog.to_string()], "").exits(code);
    }
}
