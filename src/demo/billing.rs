//! A year of a made-up software business: its plans, customers, invoices, payments and payouts.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value as Json, json};

use super::account::{Account, DAY, whole_list};

/// Each product's monthly price in cents, which are also yen.
const PRODUCTS: [(&str, i64); 4] = [("Starter", 9_900), ("Team", 34_900), ("Scale", 119_000), ("Extra seat", 1_500)];
const SEAT: usize = 3;

/// Each has its name, currency, plan, extra seats, how many months ago it began, and how many invoices it has left unpaid.
const CUSTOMERS: [(&str, &str, usize, i64, i64, i64); 16] = [
    ("Tidewren Labs", "usd", 2, 24, 11, 0),
    ("Alder & Finch Books", "usd", 0, 0, 11, 0),
    ("Brückenlicht GmbH", "eur", 1, 8, 11, 1),
    ("Kumonoha Design", "jpy", 1, 3, 11, 0),
    ("Pellucid Maps", "usd", 1, 4, 10, 0),
    ("Rookhaven Media", "usd", 1, 5, 10, 0),
    ("Quillmoor Freight", "usd", 1, 12, 9, 7),
    ("Mossgate Analytics", "usd", 2, 10, 8, 1),
    ("Atelier Pivoine Bleue", "eur", 0, 2, 7, 0),
    ("Copperlark Coffee", "usd", 0, 3, 6, 3),
    ("Hoshimado Foods", "jpy", 2, 6, 5, 2),
    ("Veldlicht Fietsen", "eur", 2, 5, 4, 0),
    ("Fernhollow Studio", "usd", 1, 0, 4, 0),
    ("Larkspindle Games", "usd", 2, 15, 2, 0),
    ("Saltmarrow Clinic", "usd", 1, 6, 1, 0),
    ("Orrisdale Outfitters", "usd", 1, 2, 0, 0),
];
/// Each had its last invoice this many months ago. One that was not paid was written off a month ago.
const LEAVERS: [(&str, i64, bool); 2] = [("Pellucid Maps", 1, true), ("Rookhaven Media", 2, false)];
/// This customer is credited a quarter of its open invoice.
const CREDITED: &str = "Copperlark Coffee";
/// Customers who pay in euros are charged this much VAT on top.
const VAT_PERCENT: i64 = 19;
/// Those who have been customers this long have a discount.
const LOYAL_MONTHS: i64 = 11;
const PERCENT_OFF: i64 = 10;

pub fn open_account(now: i64) -> Account {
    let mut account = Account::new(now);
    let founded = months_before(now, 13);
    account.lists.insert("tax_rates", vec![json!({"id": "txr_vat", "object": "tax_rate", "country": "DE"})]);
    for (name, amount) in PRODUCTS {
        let product =
            account.add("products", "prod", founded, json!({"object": "product", "name": name, "active": true}));
        for currency in ["usd", "eur", "jpy"] {
            let recurring = json!({"interval": "month", "interval_count": 1, "usage_type": "licensed"});
            let price = json!({"object": "price", "product": product["id"], "nickname": name, "active": true,
                "currency": currency, "unit_amount": amount, "billing_scheme": "per_unit", "recurring": recurring});
            account.add("prices", "price", founded, price);
        }
    }
    for (name, currency, plan, seats, months, unpaid) in CUSTOMERS {
        let began = months_before(now, months) - account.rng.i64(3_600..20 * DAY);
        let mailbox: String = name.chars().take_while(|it| *it != ' ').filter(char::is_ascii).collect();
        let email = format!("{}@example.com", mailbox.to_lowercase());
        let customer = json!({"object": "customer", "name": name, "email": email, "currency": currency, "balance": 0,
            "delinquent": unpaid > 1});
        let customer = account.add("customers", "cus", began, customer);
        let subscription = subscribe(&mut account, &customer, [(plan, 1), (SEAT, seats)], months);
        let leaver = LEAVERS.into_iter().find(|leaver| leaver.0 == name);
        let (last, pays_last) = leaver.map_or((0, true), |(_, months_ago, pays)| (months_ago, pays));
        for month in (last..=months).rev().filter(|_| subscription["status"] != "trialing") {
            let created = months_before(began, month - months).min(now - 3_600);
            let is_paid = month >= unpaid && (pays_last || month > last);
            let invoice = bill(&mut account, &customer, &subscription, created, is_paid);
            if name == CREDITED && month == 1 {
                credit(&mut account, &invoice, months_before(now, 1).max(created + DAY));
            }
            if leaver.is_some() && month == last {
                let left_at = months_before(created, -1) - 3_600;
                account.set(
                    &subscription["id"],
                    json!({"status": "canceled", "canceled_at": left_at, "ended_at": left_at}),
                );
                if !pays_last {
                    let times = json!({"finalized_at": created, "marked_uncollectible_at": months_before(now, 1)});
                    account.set(&invoice["id"], json!({"status": "uncollectible", "status_transitions": times}));
                }
            }
        }
    }
    for month in (0..12).rev() {
        ["usd", "eur", "jpy"]
            .into_iter()
            .for_each(|currency| pay_out(&mut account, currency, months_before(now, month) - 9 * DAY));
    }
    account
}

/// Lets a customer take a new name and pay its oldest open invoice, and says so.
pub fn carry_on(account: &mut Account) -> &'static str {
    let invoices = account.list("invoices").iter();
    let invoice = invoices
        .filter(|it| it["status"] == "open")
        .min_by_key(|it| it["created"].as_i64())
        .cloned()
        .unwrap_or_default();
    account.change("customer.updated", &invoice["customer"], json!({"name": "Quillmoor Logistics"}));
    let times = json!({"finalized_at": invoice["created"], "paid_at": account.now});
    let paid = json!({"status": "paid", "amount_paid": invoice["total"], "amount_remaining": 0, "status_transitions": times,
        "amount_paid_off_stripe": invoice["total"]});
    account.change("invoice.paid", &invoice["id"], paid);
    "Quillmoor Freight becomes Quillmoor Logistics, and pays its oldest open invoice by bank transfer."
}

fn months_before(time: i64, months: i64) -> i64 {
    let clock = TimeZone::UTC.to_datetime(Timestamp::from_second(time).unwrap_or_default());
    TimeZone::UTC.to_timestamp(clock.saturating_sub(months.months())).map_or(time, Timestamp::as_second)
}

fn whole(json: &Json) -> i64 {
    json.as_i64().unwrap_or(0)
}

fn subscribe(account: &mut Account, customer: &Json, products: [(usize, i64); 2], months: i64) -> Json {
    let began = whole(&customer["created"]);
    let mut items = Vec::new();
    for (product, quantity) in products.into_iter().filter(|(_, quantity)| *quantity > 0) {
        let is_theirs = |it: &&Json| it["nickname"] == PRODUCTS[product].0 && it["currency"] == customer["currency"];
        let item = json!({"object": "subscription_item", "price": account.list("prices").iter().find(is_theirs), "quantity": quantity,
            "current_period_start": months_before(began, -months), "current_period_end": months_before(began, -months - 1)});
        items.push(account.object("si", began, item));
    }
    let coupon = json!({"id": "loyal", "duration": "forever", "percent_off": PERCENT_OFF, "applies_to": null});
    let discount = (months >= LOYAL_MONTHS).then(|| json!({"object": "discount", "source": {"coupon": coupon}}));
    let status = match months {
        0 => "trialing",
        _ if customer["delinquent"] == true => "past_due",
        _ => "active",
    };
    let subscription = json!({"object": "subscription", "customer": customer["id"], "currency": customer["currency"], "status": status,
        "cancel_at_period_end": false, "discounts": discount.as_slice(), "items": whole_list(&items)});
    account.add("subscriptions", "sub", began, subscription)
}

fn bill(account: &mut Account, customer: &Json, subscription: &Json, created: i64, is_paid: bool) -> Json {
    let percent_off = if subscription["discounts"][0].is_null() { 0 } else { PERCENT_OFF };
    let (mut lines, mut subtotal, mut discount) = (Vec::new(), 0, 0);
    for item in subscription["items"]["data"].as_array().into_iter().flatten() {
        // Seats were added one a month.
        let months_ago = (account.now - created) / (30 * DAY);
        let (price, quantity) = (&item["price"], (whole(&item["quantity"]) - months_ago).max(1));
        let amount = whole(&price["unit_amount"]) * quantity;
        let off = amount * percent_off / 100;
        (subtotal, discount) = (subtotal + amount, discount + off);
        let line = json!({"object": "line_item", "currency": price["currency"], "quantity": quantity, "amount": amount,
            "description": format!("{quantity} × {}", price["nickname"].as_str().unwrap_or_default()),
            "discount_amounts": [{"amount": off}], "period": {"start": created, "end": months_before(created, -1)},
            "parent": {"subscription_item_details": {"subscription_item": item["id"], "proration": false}},
            "pricing": {"price_details": {"price": price["id"], "product": price["product"]}}});
        lines.push(account.object("il", created, line));
    }
    let vat = if customer["currency"] == "eur" { (subtotal - discount) * VAT_PERCENT / 100 } else { 0 };
    let taxes = (vat > 0).then(|| json!({"amount": vat, "tax_rate_details": {"tax_rate": "txr_vat"}}));
    lines[0]["taxes"] = taxes.as_slice().into();
    let (total, paid_at) = (subtotal - discount + vat, created + 1_800);
    let paid = if is_paid { total } else { 0 };
    let number = format!("INV-{:04}", account.list("invoices").len() + 1);
    let invoice = json!({"object": "invoice", "number": number, "status": if is_paid { "paid" } else { "open" },
        "customer": customer["id"], "customer_name": customer["name"], "customer_email": customer["email"],
        "currency": customer["currency"], "subtotal": subtotal, "total_discount_amounts": [{"amount": discount}], "total": total,
        "amount_paid": paid, "amount_remaining": total - paid, "collection_method": "send_invoice", "due_date": created + 14 * DAY,
        "status_transitions": {"finalized_at": created, "paid_at": is_paid.then_some(paid_at)},
        "parent": {"subscription_details": {"subscription": subscription["id"]}}, "lines": whole_list(&lines),
        "total_taxes": taxes.as_slice(), "payments": whole_list(&[])});
    let invoice = account.add("invoices", "in", created, invoice);
    if is_paid {
        let charge = charge(account, customer, total, paid_at, &number);
        let payment = json!({"object": "invoice_payment", "status": "paid", "amount_paid": total,
            "payment": {"type": "charge", "charge": charge["id"]}, "status_transitions": {"paid_at": paid_at}});
        let payment = account.object("inpay", paid_at, payment);
        account.set(&invoice["id"], json!({"payments": whole_list(&[payment])}));
    }
    invoice
}

fn credit(account: &mut Account, invoice: &Json, created: i64) {
    let total = whole(&invoice["total"]) / 4;
    let note = json!({"object": "credit_note", "number": "CN-0001", "invoice": invoice["id"], "customer": invoice["customer"],
        "currency": invoice["currency"], "status": "issued", "total": total, "pre_payment_amount": total,
        "reason": "product_unsatisfactory", "lines": whole_list(&[])});
    account.add("credit_notes", "cn", created, note);
    let left = whole(&invoice["total"]) - total;
    account.set(&invoice["id"], json!({"amount_remaining": left, "pre_payment_credit_notes_amount": total}));
}

/// Now and then a part of the charge is refunded.
fn charge(account: &mut Account, customer: &Json, amount: i64, created: i64, invoice: &str) -> Json {
    let refunded = if account.rng.u8(..15) == 0 { amount / 5 } else { 0 };
    let charge = json!({"object": "charge", "customer": customer["id"], "status": "succeeded", "currency": customer["currency"],
        "amount": amount, "amount_refunded": refunded, "description": invoice, "payment_method_details": {"type": "card"},
        "disputed": false});
    let charge = account.add("charges", "ch", created, charge);
    transact(account, &charge, amount, amount * 29 / 1000 + 30);
    if refunded > 0 {
        let refund = json!({"object": "refund", "charge": charge["id"], "status": "succeeded", "currency": charge["currency"],
            "amount": refunded, "reason": "requested_by_customer"});
        let refund = account.add("refunds", "re", created + 900, refund);
        transact(account, &refund, -refunded, 0);
    }
    charge
}

/// Records what a charge, a refund or a payout does to the balance.
fn transact(account: &mut Account, source: &Json, amount: i64, fee: i64) -> Json {
    let transaction = json!({"object": "balance_transaction", "source": source["id"], "type": source["object"],
        "reporting_category": source["object"], "status": "available", "currency": source["currency"], "amount": amount, "fee": fee,
        "net": amount - fee, "description": source["description"], "available_on": whole(&source["created"]) / DAY * DAY});
    account.add("balance_transactions", "txn", whole(&source["created"]), transaction)
}

/// Pays out all that has come in by `created` and is in no payout yet.
fn pay_out(account: &mut Account, currency: &str, created: i64) {
    let id = |object: &Json| object["id"].as_str().unwrap_or_default().to_owned();
    let is_due = |it: &&Json| {
        it["currency"] == currency && whole(&it["created"]) < created && !account.payout_of.contains_key(&id(it))
    };
    let mut held: Vec<_> = account.list("balance_transactions").iter().filter(is_due).cloned().collect();
    let amount: i64 = held.iter().map(|it| whole(&it["net"])).sum();
    if amount > 0 {
        let payout = json!({"object": "payout", "status": "paid", "currency": currency, "amount": amount, "automatic": true,
            "method": "standard", "reconciliation_status": "completed", "arrival_date": (created / DAY + 2) * DAY});
        let payout = account.add("payouts", "po", created, payout);
        held.push(transact(account, &payout, -amount, 0));
        account.payout_of.extend(held.iter().map(|it| (id(it), id(&payout))));
    }
}
