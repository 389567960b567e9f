//! `sheetsync stripe --preset finance` and the demo, through the binary.

mod close;
mod columns;
mod demo;
mod reports;

use serde_json::{Value as Json, json};

use crate::support::stripe::{KEY, Stripe};
use crate::support::{Finished, Sandbox, web};

const HOUR: i64 = 3_600;
/// The mock's clock starts here, on 2020-09-13. Whatever was due then is long overdue on this machine's.
const START: i64 = 1_600_000_000;

fn price(currency: &str) -> Json {
    json!({"id": format!("price_{currency}"), "object": "price", "active": true, "product": "prod_1", "currency": currency,
        "unit_amount": 1500, "recurring": {"interval": "month", "interval_count": 1}})
}

fn subscription(number: usize, currency: &str) -> Json {
    let item =
        json!({"id": format!("si_{number}"), "object": "subscription_item", "price": price(currency), "quantity": 1});
    json!({"id": format!("sub_{number}"), "object": "subscription", "customer": format!("cus_{number}"), "status": "active",
        "currency": currency, "current_period_end": START, "items": [item]})
}

fn invoice(number: usize, currency: &str, status: &str) -> Json {
    let line = json!({"id": "il_1", "object": "line_item", "amount": 1500, "price": price(currency)});
    json!({"id": format!("in_{number}"), "object": "invoice", "customer": format!("cus_{number}"), "customer_name": "As issued",
        "status": status, "currency": currency, "total": 1500, "amount_remaining": if status == "open" { 1500 } else { 0 },
        "status_transitions": {"finalized_at": START}, "lines": [line]})
}

struct World {
    stripe: Stripe,
    sandbox: Sandbox,
}

impl World {
    /// Customers 1, 2 and 3 each have a subscription and an open invoice, in dollars, yen and dinars.
    fn new(settings: Json) -> Self {
        let stripe = Stripe::start();
        let mut account = stripe.account();
        account.put(json!({"id": "prod_1", "object": "product", "name": "Team"}));
        for (number, currency) in [(1, "usd"), (2, "jpy"), (3, "kwd")] {
            account.put(json!({"id": format!("cus_{number}"), "object": "customer", "name": format!("Firm {number}")}));
            account.put(subscription(number, currency));
            account.put(invoice(number, currency, "open"));
        }
        account.now += HOUR;
        drop(account);
        let usual = json!({"stripe_url": stripe.url, "stripe_api_key": KEY, "preset": "finance", "style": "rich"});
        Self { stripe, sandbox: Sandbox::default().with(usual).with(settings) }
    }

    fn loaded() -> Self {
        let world = Self::new(json!({}));
        world.run(&[]);
        world
    }

    /// Whatever happens in the account next happens an hour later.
    #[track_caller]
    fn run(&self, flags: &[&str]) -> Finished {
        self.sandbox.emulator.take_calls();
        self.stripe.account().requests.clear();
        let finished = self.sandbox.run(&[&["stripe"], flags].concat(), "").exits(0);
        self.stripe.account().now += HOUR;
        finished
    }

    /// A report's rows under the header, without its day, with the cells joined by `|`.
    #[track_caller]
    fn report(&self, title: &str) -> Vec<String> {
        let rows = self.sandbox.tab(title).rows;
        let day = rows[0].iter().position(|cell| cell.shown == "as_of");
        let cells = rows[1..].iter().map(|row| row.iter().enumerate().filter(|(at, _)| Some(*at) != day));
        let lines = cells.map(|cells| cells.map(|(_, cell)| &*cell.shown).collect::<Vec<_>>().join("|"));
        lines.map(|line| line.trim_end_matches('|').to_owned()).filter(|line| !line.starts_with("Note")).collect()
    }

    fn column(&self, title: &str, field: &str) -> Vec<String> {
        self.sandbox.by_id(title, field).into_values().collect()
    }

    fn page(&self) -> String {
        web::get(&self.sandbox.url()).into_body()
    }

    fn charts(&self, title: &str) -> Vec<Json> {
        let reply = self.sandbox.read(&format!("?ranges={title}&fields=sheets.charts"));
        reply["sheets"][0]["charts"].as_array().cloned().unwrap_or_default()
    }

    fn position(&self, title: &str, field: &str) -> usize {
        self.sandbox.tab(title).rows[0].iter().position(|cell| cell.shown == field).unwrap()
    }
}
