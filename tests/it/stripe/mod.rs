//! `sheetsync stripe`, through the binary, against a mock of Stripe.

mod access;
mod children;
mod localstripe;
mod order;
mod payouts;
mod scale;
mod secrets;
mod settings;

use std::collections::BTreeMap;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::process::assert_mentions;
use crate::support::stripe::{KEY, Stripe};
use crate::support::{Finished, Sandbox, eventually};

const DAY: i64 = 86_400;

struct World {
    stripe: Stripe,
    sandbox: Sandbox,
}

impl World {
    /// With customers that were made a day ago.
    fn new(customers: usize) -> Self {
        let stripe = Stripe::start();
        (0..customers).for_each(|id| stripe.account().customer("created", id, "old"));
        stripe.account().now += DAY;
        let sandbox = Sandbox::default().with(json!({"stripe_url": stripe.url, "stripe_api_key": KEY}));
        Self { stripe, sandbox }
    }

    #[track_caller]
    fn run(&self, flags: &str, code: i32) -> Finished {
        self.stripe.account().requests.clear();
        let args: Vec<_> = ["stripe", "--streams"].into_iter().chain(flags.split(' ')).collect();
        let finished = self.sandbox.run(&args, "").exits(code);
        assert!(!format!("{finished:?}{:?}", self.sandbox.tabs()).contains("hunter"), "the key shows: {finished:?}");
        assert!(self.stripe.account().requests.iter().all(|request| request.starts_with("GET /v1/")));
        finished
    }

    fn listed(&self, list: &str, field: &str) -> BTreeMap<String, String> {
        let account = self.stripe.account();
        let text = |value: &Json| value.as_str().unwrap().to_owned();
        account.lists[list].iter().map(|record| (text(&record["id"]), text(&record[field]))).collect()
    }

    #[track_caller]
    fn syncs_customers(&self, flags: &str) {
        self.run(format!("customers {flags}").trim(), 0);
        assert_eq!(self.sandbox.by_id("customers", "name"), self.listed("customers", "name"));
    }

    fn asked(&self, text: &str) -> usize {
        self.stripe.account().requests.iter().filter(|request| request.contains(text)).count()
    }

    /// What some columns of a tab show, one row to a line, sorted.
    #[track_caller]
    fn table(&self, title: &str, fields: &str) -> Vec<String> {
        let rows = self.sandbox.tab(title).rows;
        let column =
            |field| rows[0].iter().position(|cell| cell.shown == field).unwrap_or_else(|| panic!("no {field}"));
        let columns: Vec<_> = fields.split(' ').map(column).collect();
        let cells = |row: &Vec<sheetsync::emulator::Cell>| {
            let shown: Vec<_> = columns.iter().map(|&at| row.get(at).map_or("", |cell| &cell.shown)).collect();
            shown.join(" ").trim_end().to_owned()
        };
        let mut table: Vec<_> = rows[1..].iter().map(cells).collect();
        table.sort();
        table
    }

    /// Lets a minute pass, and then changes a record with an event.
    fn change(&self, kind: &str, record: Json) {
        let mut account = self.stripe.account();
        account.now += 60;
        account.change(kind, record);
    }

    fn put(&self, record: Json) {
        self.stripe.account().put(record);
    }

    fn wait(&self, seconds: i64) {
        self.stripe.account().now += seconds;
    }
}

/// An invoice in the current shape, with a line for each number.
fn invoice(id: &str, status: &str, lines: impl IntoIterator<Item = usize>) -> Json {
    let line = |n| json!({"id": format!("il_{n:03}"), "object": "line_item", "amount": 100 * n});
    let lines: Vec<_> = lines.into_iter().map(line).collect();
    json!({"id": id, "object": "invoice", "status": status, "currency": "usd", "total": 1234, "parent": null, "lines": lines})
}

#[test]
fn a_backfill_outlasts_throttling_and_later_runs_read_only_events() {
    let world = World::new(250);
    world.stripe.account().faults = vec![("starting_after", 429), ("events", 503)];
    world.syncs_customers("");
    assert_eq!((world.asked("/customers"), world.asked("/events")), (4, 3));

    // In the second of the listing, on a clock that is not this machine's.
    for (what, id, name) in
        [("updated", 1, "first"), ("updated", 1, "second"), ("deleted", 2, ""), ("created", 999, "new")]
    {
        world.stripe.account().customer(what, id, name);
    }
    world.syncs_customers("");
    assert_eq!(world.asked("/customers?"), 0);
}

#[test]
fn ended_subscriptions_and_archived_prices_are_listed() {
    let world = World::new(0);
    world.stripe.account().put(json!({"id": "sub_1", "object": "subscription", "status": "canceled"}));
    for (id, active) in [("price_1", true), ("price_2", false)] {
        world.stripe.account().put(json!({"id": id, "object": "price", "active": active}));
    }
    world.run("subscriptions,prices,disputes", 0);
    for list in ["subscriptions", "prices"] {
        assert_eq!(world.sandbox.by_id(list, "id"), world.listed(list, "id"));
    }
}

#[test]
fn a_broken_backfill_resumes_and_misses_nothing_made_meanwhile() {
    for (deleted, pages) in [(249, 2), (150, 4)] {
        let world = World::new(250);
        world.stripe.account().faults = vec![("starting_after", 400)];
        world.run("customers", 1);
        assert_eq!(world.sandbox.by_id("customers", "name").len(), 100);

        world.stripe.account().customer("deleted", deleted, "");
        world.stripe.account().customer("updated", 200, "new");
        world.stripe.account().now += DAY;
        world.syncs_customers("");
        assert_eq!(world.asked("/customers"), pages);
    }
}

#[test]
fn a_long_backlog_is_read_in_parts_and_in_order() {
    let world = World::new(1);
    world.syncs_customers("");
    for step in 0..2300 {
        let mut account = world.stripe.account();
        account.now += i64::from(step % 170 == 0);
        account.customer("updated", step % 7 + step / 200 * 7, &step.to_string());
    }
    world.syncs_customers("");
    assert!(world.asked("lte") > 0);
}

#[test]
fn a_quiet_account_costs_few_writes_and_its_cursor_stays_young() {
    let mut world = World::new(3);
    world.sandbox.config["stripe_resync"] = "never".into();
    world.syncs_customers("");
    for (pause, writes) in [(60, false), (20 * DAY, true), (20 * DAY, true)] {
        world.stripe.account().now += pause;
        world.sandbox.emulator.take_calls();
        world.syncs_customers("");
        assert_eq!(world.sandbox.emulator.take_calls().iter().any(|call| call.is_write), writes);
        assert_eq!(world.asked("/customers"), 0);
    }
}

#[test]
fn an_expired_cursor_resyncs_once_even_if_that_is_broken_off() {
    let world = World::new(150);
    world.syncs_customers("");
    world.stripe.account().customer("deleted", 0, "");
    world.stripe.account().customer("updated", 1, "new");
    world.stripe.account().lists.remove("events");
    world.stripe.account().now += 31 * DAY;
    world.stripe.account().faults = vec![("starting_after", 400)];
    world.run("customers", 1);
    assert_eq!(world.sandbox.by_id("customers", "name").len(), 150);
    // Two pages, and one question about the customer that they lack.
    for requests in [3, 0] {
        world.syncs_customers("");
        assert_eq!(world.asked("/customers"), requests);
    }
}

#[test]
fn a_resync_mends_cells_and_empties_a_tab_only_if_allowed() {
    let world = World::new(30);
    world.syncs_customers("");
    let tab = world.sandbox.tab("customers");
    let column = tab.rows[0].iter().position(|cell| cell.shown == "name");
    let start = json!({"sheetId": tab.id, "rowIndex": 1, "columnIndex": column});
    let rows = json!([{"values": [{"userEnteredValue": {"stringValue": "typo"}}]}]);
    world.sandbox.edit(json!([{"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}}]));
    world.stripe.account().now += 60;
    world.syncs_customers("--resync");

    world.stripe.account().lists.insert("customers".into(), Vec::new());
    assert_mentions(&world.run("customers --resync", 1).stderr, &["30", "--allow-mass-delete"]);
    assert_eq!(world.sandbox.by_id("customers", "name").len(), 30);
    world.syncs_customers("--resync --allow-mass-delete");
}

#[test]
fn balance_transactions_are_polled_and_pending_ones_revisited() {
    let world = World::new(0);
    let due = world.stripe.account().now + 3 * DAY;
    for (id, status) in [("txn_1", "pending"), ("txn_2", "available"), ("txn_3", "pending"), ("txn_1", "available")] {
        let record = json!({"id": id, "object": "balance_transaction", "status": status, "available_on": due});
        world.stripe.account().put(record);
        world.stripe.account().now += DAY;
        world.run("balance_transactions", 0);
        let list = "balance_transactions";
        assert_eq!((world.sandbox.by_id(list, "status"), world.asked("/events")), (world.listed(list, "status"), 0));
    }
}

#[test]
fn following_goes_on_until_a_signal() {
    let mut world = World::new(2);
    world.sandbox.config["flush_interval_ms"] = 1.into();
    let running = world.sandbox.start(&["stripe", "--follow", "--poll", "1"]);
    let is_level = || world.sandbox.by_id("customers", "name") == world.listed("customers", "name");
    eventually(|| world.asked("/events") > 0);
    world.stripe.account().customer("updated", 0, "new");
    eventually(is_level);

    // A deleted tab is filled again, and not merely started from the next event.
    world.sandbox.edit(serde_json::json!([{"deleteSheet": {"sheetId": world.sandbox.tab("customers").id}}]));
    world.stripe.account().customer("updated", 0, "newer");
    eventually(|| world.sandbox.titles().contains(&"customers".into()) && is_level());

    // As if the machine had slept past the events' lifetime.
    world.stripe.account().lists.get_mut("customers").unwrap().pop();
    world.stripe.account().now += 31 * DAY;
    eventually(is_level);
    running.signal("TERM");
    running.wait().exits(0);
}

#[test]
fn refusals_say_what_is_wrong_and_leave_the_tab() {
    for (key, account, fault, code, parts) in [
        ("rk_test_hunter3", "acct_1", None, 1, &["does not accept the API key"][..]),
        ("pk_test_hunter2", "acct_1", None, 2, &["publishable"]),
        ("", "acct_1", None, 2, &["STRIPE_API_KEY"]),
        (KEY, "acct_1", Some("events"), 1, &["stream \"customers\"", "rak_events_read"]),
        (KEY, "acct_2", None, 1, &["stream \"customers\"", "acct_1", "acct_2"]),
        (KEY, "acct_2", Some("account"), 1, &["acct_1", "acct_2"]),
        ("rk_live_hunter2", "acct_1", None, 1, &["holds test data", "reads live data"]),
    ] {
        let mut world = World::new(1);
        world.syncs_customers("");
        let before = world.sandbox.rows("customers");
        world.sandbox.config["stripe_api_key"] = key.into();
        world.stripe.account().customer("updated", 0, "new");
        world.stripe.account().id = account.into();
        world.stripe.account().faults.extend(fault.map(|text| (text, 403)));
        assert_mentions(&world.run("customers,invoices", code).stderr, parts);
        assert_eq!(world.sandbox.rows("customers"), before);
    }
    assert_mentions(&World::new(0).run("costumers", 2).stderr, &["costumers", "customers"]);
}

#[test]
fn a_scheduled_tab_catches_up_at_each_refresh() {
    let mut world = World::new(3);
    world.sandbox.config["streams"] = json!({"people": {"source": {"stripe": "customers"}, "refresh": "every 1 day"}});
    assert_mentions(&world.sandbox.run(&["refresh", "people", "--dry-run"], "").exits(0).stdout, &["cus_2"]);
    assert!(!world.sandbox.titles().contains(&"people".into()));
    for (args, id) in [(["run", "--once"], 0), (["refresh", "people"], 1)] {
        world.stripe.account().customer("deleted", id, "");
        world.stripe.account().requests.clear();
        world.sandbox.run(&args, "").exits(0);
        assert_eq!(world.sandbox.by_id("people", "name"), world.listed("customers", "name"));
    }
    assert_eq!(world.asked("/customers"), 0);

    world.sandbox.config["streams"]["people"]["mode"] = "mirror".into();
    assert_mentions(&world.sandbox.run(&["run", "--once"], "").exits(2).stderr, &["must be full_cdc"]);
}
