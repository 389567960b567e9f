//! The records that exist only inside a parent, such as an invoice's lines. Stripe reshaped them in its API version
//! 2025-03-31, and an event keeps the version of its day, so both shapes can arrive in one run.

use serde_json::{Value as Json, json};

use super::client::{List, object_path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Child {
    InvoiceLine,
    InvoicePayment,
    SubscriptionItem,
    CreditNoteLine,
}

impl Child {
    /// The parent's field that holds the first page of them.
    pub fn field(self) -> &'static str {
        match self {
            Self::InvoiceLine | Self::CreditNoteLine => "lines",
            Self::InvoicePayment => "payments",
            Self::SubscriptionItem => "items",
        }
    }

    /// The list that holds all of one parent's children.
    pub fn list(self, parent: &str) -> List {
        match self {
            Self::InvoiceLine => List::new(object_path("invoices", parent) + "/lines"),
            Self::CreditNoteLine => List::new(object_path("credit_notes", parent) + "/lines"),
            Self::InvoicePayment => List::new("invoice_payments").with("invoice", parent),
            Self::SubscriptionItem => List::new("subscription_items").with("subscription", parent),
        }
    }

    /// Returns the children if the parent shows all of them. Otherwise they must be listed.
    pub fn embedded(self, parent: &Json) -> Option<Vec<Json>> {
        let list = &parent[self.field()];
        match list["data"].as_array() {
            Some(children) => (list["has_more"] != true).then(|| children.clone()),
            None if self != Self::InvoicePayment => None,
            None if parent["status"] == "draft" => Some(Vec::new()),
            None if has_payments(parent) => None,
            None => Some(only_payment(parent).into_iter().collect()),
        }
    }

    /// Adds the parent's id and currency, and gives one name to each thing that the two shapes keep in different places.
    pub fn complete(self, child: &mut Json, parent: &Json) {
        let (link, common) = match self {
            Self::InvoiceLine => ("invoice", line_fields(child, parent)),
            Self::InvoicePayment => ("invoice", Vec::new()),
            Self::SubscriptionItem => ("subscription", item_fields(child, parent)),
            Self::CreditNoteLine => ("credit_note", vec![("invoice", id(&parent["invoice"]).into())]),
        };
        let currency = first([&child["currency"], &parent["currency"], &child["price"]["currency"]]).clone();
        let Some(child) = child.as_object_mut() else { return };
        let added = [(link, parent["id"].clone()), ("currency", currency)].into_iter().chain(common);
        child.extend(added.map(|(name, value)| (name.into(), value)));
    }
}

/// Whether an invoice is in the current shape, whose payments are a list.
pub fn has_payments(invoice: &Json) -> bool {
    invoice.get("parent").is_some() || invoice.get("payments").is_some()
}

fn line_fields(line: &Json, invoice: &Json) -> Vec<(&'static str, Json)> {
    let pricing = &line["pricing"]["price_details"];
    let origin = first([&line["parent"]["subscription_item_details"], &line["parent"]["invoice_item_details"]]);
    let of_invoice = &invoice["parent"]["subscription_details"]["subscription"];
    let subscription = first([&origin["subscription"], &line["subscription"], of_invoice, &invoice["subscription"]]);
    vec![
        ("price_id", id(first([&pricing["price"], &line["price"], &line["plan"]])).into()),
        ("product", id(first([&pricing["product"], &line["price"]["product"], &line["plan"]["product"]])).into()),
        ("subscription", id(subscription).into()),
        ("subscription_item", id(first([&origin["subscription_item"], &line["subscription_item"]])).into()),
        ("proration", first([&origin["proration"], &line["proration"]]).clone()),
    ]
}

fn item_fields(item: &Json, subscription: &Json) -> Vec<(&'static str, Json)> {
    let price = first([&item["price"], &item["plan"]]);
    let period = ["current_period_start", "current_period_end"]
        .map(|end| (end, first([&item[end], &subscription[end]]).clone()));
    [("price_id", id(price).into()), ("product", id(&price["product"]).into())].into_iter().chain(period).collect()
}

/// In the old shape an invoice names at most one payment, which is described here as the current shape would.
fn only_payment(invoice: &Json) -> Option<Json> {
    let kind = ["payment_intent", "charge"].into_iter().find(|kind| !invoice[kind].is_null())?;
    let status = match invoice["status"].as_str() {
        Some("paid") if invoice["paid_out_of_band"] != true => "paid",
        Some("paid" | "void") => "canceled",
        _ => "open",
    };
    let if_paid = |value: &Json| if status == "paid" { value.clone() } else { Json::Null };
    Some(json!({
        "id": id(&invoice[kind]),
        "object": "invoice_payment",
        "amount_paid": if_paid(&invoice["amount_paid"]),
        "amount_requested": invoice["amount_due"],
        "created": first([&invoice["status_transitions"]["finalized_at"], &invoice["created"]]),
        "is_default": true,
        "livemode": invoice["livemode"],
        "payment": {"type": kind, "payment_intent": id(&invoice["payment_intent"]), "charge": id(&invoice["charge"])},
        "status": status,
        "status_transitions": {"paid_at": if_paid(&invoice["status_transitions"]["paid_at"])},
    }))
}

/// The first of the values that is not null. Stripe's API versions keep one thing in different places.
pub fn first<const N: usize>(places: [&Json; N]) -> &Json {
    places.into_iter().find(|value| !value.is_null()).unwrap_or(&Json::Null)
}

/// The id in a reference, which is an id or the expanded object.
pub fn id(reference: &Json) -> Option<&str> {
    reference.as_str().or(reference["id"].as_str())
}
