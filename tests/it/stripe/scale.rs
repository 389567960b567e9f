//! A figure in docs/performance.md: `cargo test --release --test it -- --ignored --nocapture scale`.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use super::{DAY, World};

const INVOICES: usize = 100_000;
const CUSTOMERS: usize = 2_000;
/// One invoice in this many has more lines than fit in it. The others have two.
const LONG: usize = 500;

/// Adds fields until the record is about as large as Stripe's: 4 kB for an invoice, and 1 kB for a line.
fn padded(mut record: Json, fields: usize) -> Json {
    (0..fields).for_each(|field| record[format!("field_{field}")] = "x".repeat(50).into());
    record
}

fn invoice(number: usize, created: i64) -> Json {
    let line = |line| {
        let pricing = json!({"price_details": {"price": "price_1", "product": "prod_1"}});
        let line = json!({
            "id": format!("il_{number:016}_{line:02}"), "object": "line_item", "amount": 1000, "quantity": 1,
            "description": "1 × Team (at $10.00 / month)", "pricing": pricing, "period": {"start": created, "end": created + 30 * DAY},
            "parent": {"subscription_item_details": {"subscription": format!("sub_{}", number % CUSTOMERS), "subscription_item": "si_1"}},
        });
        padded(line, 12)
    };
    let lines: Vec<_> = (0..if number.is_multiple_of(LONG) { 25 } else { 2 }).map(line).collect();
    let total = lines.len() * 1000;
    let invoice = json!({
        "id": format!("in_{number:024}"), "object": "invoice", "number": format!("N-{number}"), "status": "open",
        "customer": format!("cus_{}", number % CUSTOMERS), "currency": "usd", "created": created, "due_date": created,
        "total": total, "subtotal": total, "amount_due": total, "amount_paid": 0, "amount_remaining": total,
        "hosted_invoice_url": format!("https://invoice.example.invalid/{number:0120}"),
        "status_transitions": {"finalized_at": created}, "parent": null, "lines": lines, "payments": [],
    });
    padded(invoice, 55)
}

#[test]
#[ignore = "takes minutes, and needs GNU time"]
fn scale_100_000_invoices_close_in_300_mb() {
    let world = World::new(CUSTOMERS);
    world.put(json!({"id": "prod_1", "object": "product", "name": "Team"}));
    world.put(json!({"id": "price_1", "object": "price", "active": true, "recurring": {"interval": "month"}}));
    let first = world.stripe.account().now - 400 * DAY;
    let invoices = (0..INVOICES).map(|number| invoice(number, first + number as i64 * 340)).collect();
    world.stripe.account().lists.insert("invoices".into(), invoices);

    let config = world.sandbox.config.as_object().unwrap().clone().into_iter();
    let defaults: Json = config.filter(|(key, _)| !["style", "flush_interval_ms"].contains(&key.as_str())).collect();
    let mut command = world.sandbox.program("/usr/bin/time");
    command.args(["-f", "%M", env!("CARGO_BIN_EXE_sheetsync"), "stripe", "--preset", "close", "--config"]);
    let finished = command.arg(defaults.to_string()).output().unwrap();
    let stderr = String::from_utf8(finished.stderr).unwrap();
    assert!(finished.status.success(), "{stderr}");
    let megabytes = stderr.lines().last().unwrap().parse::<u64>().unwrap() / 1024;

    let lines = INVOICES * 2 + INVOICES / LONG * 23;
    let rows = |title| world.sandbox.tab(title).rows.len() - 1;
    let (requests, calls) = (world.asked(""), world.sandbox.emulator.take_calls().len());
    println!("{lines} lines: {megabytes} MB, {requests} requests to Stripe, {calls} calls to Sheets");
    assert_eq!((rows("invoices"), rows("invoice_line_items")), (INVOICES, lines));
    assert_eq!((world.asked("/invoices?limit=100"), world.asked("/invoices/")), (INVOICES / 100, INVOICES / LONG));
    assert!(megabytes < 300);
}
