//! Adds to invoices, subscriptions and their children the fields that the finance preset shows, such as `mrr`.
//!
//! An event cannot be expanded, and a list only four levels deep. What MRR needs beyond that is fetched here: each
//! price and coupon once, and the customer's discount, which applies to a subscription though the subscription does not
//! show it.

mod close;
mod fields;
mod mrr;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::{Value as Json, json};

pub use self::close::read_places;
pub use self::mrr::DOUBTS;
use self::mrr::list;
use super::Preset;
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::stream::Stream;
use crate::sources::stripe::children::id;
use crate::sources::stripe::client::{Client, List, OnMissing, Pager, object_path};
use crate::sources::stripe::{Enricher, Enriching, StripeDialect, reply};

/// A stream in this dialect gets the derived fields. The names of their amounts are too common to count as money in
/// every input.
pub static FINANCE_DIALECT: StripeDialect =
    StripeDialect { name: "finance", added_amounts: &["billed", "mrr", "mrr_after_discount"] };

/// Makes what a Stripe reader adds the finance preset's fields with.
pub fn enricher(warnings: &Warnings) -> Box<dyn Enricher> {
    Deriver::boxed(Preset::Finance, warnings)
}

/// The same for the close, whose fields take further requests.
pub fn close_enricher(warnings: &Warnings) -> Box<dyn Enricher> {
    Deriver::boxed(Preset::Close, warnings)
}

struct Deriver {
    preset: Preset,
    /// Prices, coupons and tax rates by their request. The value is `None` if Stripe gave none.
    catalog: HashMap<String, Option<Json>>,
    customers: CustomerDiscounts,
    warnings: Warnings,
}

impl Enricher for Deriver {
    fn applies_to(&self, stream: &Stream) -> bool {
        stream.dialect == Some(&FINANCE_DIALECT)
    }

    fn expand(&self, list: List) -> List {
        match list.path.as_str() {
            "subscriptions" => list.with("expand[]", "data.discounts").with("expand[]", "data.items.data.discounts"),
            "invoices" if self.preset == Preset::Close => list.with("expand[]", "data.discounts"),
            _ => list,
        }
    }

    fn enrich<'a>(
        &'a mut self,
        client: &'a mut Client,
        object: &'a mut Json,
        children: &'a mut [Json],
    ) -> Enriching<'a> {
        Box::pin(self.derive(client, object, children))
    }

    fn learn_customer(&mut self, customer: &Json) {
        self.customers.learn(customer);
    }

    fn forget_customer(&mut self, id: &str) {
        self.customers.forget(id);
    }

    fn forget_catalog(&mut self) {
        self.catalog.clear();
    }
}

impl Deriver {
    fn boxed(preset: Preset, warnings: &Warnings) -> Box<dyn Enricher> {
        let customers = CustomerDiscounts::default();
        Box::new(Self { preset, catalog: HashMap::new(), customers, warnings: warnings.clone() })
    }

    /// `children` are the lines of an invoice or a credit note, or all of a subscription's items.
    async fn derive(&mut self, client: &mut Client, object: &mut Json, children: &mut [Json]) -> Result<()> {
        match (object["object"].as_str().unwrap_or_default(), self.preset) {
            ("subscription", _) => self.value_subscription(client, object, children).await?,
            ("invoice_payment", _) => fields::payment(object),
            ("invoice", Preset::Finance) => fields::invoice(object, children),
            ("invoice", Preset::Close) => {
                fields::invoice(object, children);
                close::invoice(object);
                self.place_taxes(client, object).await?;
                let mut discounted =
                    json!({"id": object["id"], "discounts": object["discounts"], "discount": object["discount"]});
                self.expand_discounts(client, "invoices", &mut discounted).await?;
                for line in children {
                    self.value_line(client, line, list(&discounted["discounts"])).await?;
                }
            }
            ("credit_note", Preset::Close) => {
                close::credit_note(object, children);
                self.place_taxes(client, object).await?;
            }
            ("invoiceitem", Preset::Close) => {
                close::invoice_item(object);
                self.value_line(client, object, &[]).await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// The expansions are made in copies, so that a cell holds the same whether or not they were needed.
    async fn value_subscription(
        &mut self,
        client: &mut Client,
        object: &mut Json,
        children: &mut [Json],
    ) -> Result<()> {
        let (mut subscription, mut items) = (object.clone(), children.to_vec());
        if mrr::exclusion(&subscription).is_none() {
            let currency = subscription["currency"].clone();
            // A subscription's own discount overrides its customer's.
            if let Some(customer) = id(&object["customer"]).filter(|_| mrr::discounts(object).is_empty()) {
                subscription["discount"] = self.customers.of(client, customer, &self.warnings).await?;
            }
            self.expand_discounts(client, "subscriptions", &mut subscription).await?;
            for item in items.iter_mut().filter(|item| !mrr::is_metered(mrr::price(item))) {
                self.expand_price(client, item, &currency).await?;
                self.expand_discounts(client, "subscription_items", item).await?;
            }
            let needs_invoice = items.iter().any(|item| mrr::needs_invoice(object, item));
            if let Some(invoice) = object["latest_invoice"].as_str().filter(|_| needs_invoice) {
                subscription["latest_invoice"] =
                    fetch(client, &object_path("invoices", invoice), &self.warnings).await?.into();
            }
        }
        fields::subscription(object, children, mrr::monthly(&subscription, &items, client.now()));
        Ok(())
    }

    async fn value_line(&mut self, client: &mut Client, line: &mut Json, discounts: &[Json]) -> Result<()> {
        if let Some(price) = close::recurring_price(line) {
            let price = self.resolve(client, "prices", price).await?;
            close::line_mrr(line, &price, discounts);
        }
        Ok(())
    }

    async fn place_taxes(&mut self, client: &mut Client, document: &mut Json) -> Result<()> {
        let mut places = Vec::new();
        for tax in fields::taxes(document) {
            places.push(close::place(&self.resolve(client, "tax_rates", close::tax_rate(tax)).await?));
        }
        close::tax_by_place(document, places);
        Ok(())
    }

    /// The object that a reference names. A reference that cannot be followed stays as it is.
    async fn resolve(&mut self, client: &mut Client, path: &str, reference: &Json) -> Result<Json> {
        let Some(id) = reference.as_str() else { return Ok(reference.clone()) };
        Ok(self.catalogued(client, object_path(path, id)).await?.unwrap_or_else(|| reference.clone()))
    }

    /// An item's price lacks its tiers, and its amounts in other currencies.
    async fn expand_price(&mut self, client: &mut Client, item: &mut Json, currency: &Json) -> Result<()> {
        let price = mrr::price(item);
        let amounts = mrr::in_currency(price, currency);
        let is_tiered = price["billing_scheme"] == "tiered";
        let is_whole = if is_tiered { amounts["tiers"].is_array() } else { !amounts.is_null() };
        let Some(id) = id(price).filter(|_| !is_whole) else { return Ok(()) };
        let expansion = match currency.as_str().filter(|code| price["currency"] != *code) {
            Some(code) if is_tiered => format!("currency_options.{code}.tiers"),
            Some(_) => "currency_options".into(),
            None => "tiers".into(),
        };
        if let Some(price) = self.catalogued(client, request("prices", id, &[&expansion])).await? {
            item["price"] = price;
        }
        Ok(())
    }

    /// Leaves each discount of a subscription or an item in `discounts`, with its coupon in `coupon`.
    async fn expand_discounts(&mut self, client: &mut Client, path: &str, owner: &mut Json) -> Result<()> {
        let Some(owner_id) = id(owner).map(str::to_owned) else { return Ok(()) };
        let mut discounts: Vec<_> = mrr::discounts(owner).into_iter().cloned().collect();
        if discounts.iter().any(Json::is_string)
            && let Some(expanded) = fetch(client, &request(path, &owner_id, &["discounts"]), &self.warnings).await?
        {
            discounts = mrr::discounts(&expanded).into_iter().cloned().collect();
        }
        for discount in discounts.iter_mut().filter(|discount| discount.is_object()) {
            let coupon = mrr::coupon(discount);
            let is_settled = coupon["duration"] == "once" || coupon.get("applies_to").is_some();
            let Some(id) = id(coupon).filter(|_| !is_settled) else { continue };
            let mut found =
                self.catalogued(client, request("coupons", id, &["applies_to", "currency_options"])).await?;
            // A deleted coupon goes on applying, and can then be read only through its discount.
            if found.is_none() && coupon.is_string() && discount["coupon"].is_null() {
                let expanded =
                    fetch(client, &request(path, &owner_id, &["discounts.source.coupon"]), &self.warnings).await?;
                let mut others = expanded.iter().flat_map(|owner| list(&owner["discounts"]));
                found = others.find(|other| other["id"] == discount["id"]).map(|it| mrr::coupon(it).clone());
            }
            found.into_iter().for_each(|coupon| discount["coupon"] = coupon);
        }
        (owner["discounts"], owner["discount"]) = (discounts.into(), Json::Null);
        Ok(())
    }

    async fn catalogued(&mut self, client: &mut Client, request: String) -> Result<Option<Json>> {
        if !self.catalog.contains_key(&request) {
            self.catalog.insert(request.clone(), fetch(client, &request, &self.warnings).await?);
        }
        Ok(self.catalog[&request].clone())
    }
}

fn request(path: &str, id: &str, expansions: &[&str]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(expansions.iter().map(|field| ("expand[]", field)));
    format!("{}?{}", object_path(path, id), query.finish())
}

/// A key that may not read coupons, say, should not stop the sync. The items that it affects say so in `mrr_note`.
async fn fetch(client: &mut Client, request: &str, warnings: &Warnings) -> Result<Option<Json>> {
    match client.object(request).await {
        Err(error) if error.kind == ErrorKind::Access => {
            warn_of(&error, request, warnings);
            Ok(None)
        }
        outcome => outcome,
    }
}

fn warn_of(refusal: &Error, request: &str, warnings: &Warnings) {
    let effect = if request.starts_with("tax_rates") { "Tax shows ids for places" } else { "MRR may be wrong" };
    warnings.warn(format!("{effect}, since {}. Grant it, and run `sheetsync stripe --resync` once", refusal.message));
}

/// After this many customers have been fetched singly, the rest are listed, at a hundred to a request.
const MAX_FETCHES: usize = 20;

#[derive(Default)]
struct CustomerDiscounts {
    /// The discount of each customer that has been read, or null if it has none.
    known: HashMap<String, Json>,
    fetches: usize,
    is_refused: bool,
}

impl CustomerDiscounts {
    /// Takes in a customer as it is now. One from an event will not do, since its discount may have changed since.
    pub fn learn(&mut self, customer: &Json) {
        self.known.extend(id(customer).map(|id| (id.to_owned(), customer["discount"].clone())));
    }

    pub fn forget(&mut self, customer: &str) {
        self.known.remove(customer);
    }

    /// Returns a customer's discount, or null. A key that may not read customers gets one with no terms.
    pub async fn of(&mut self, client: &mut Client, customer: &str, warnings: &Warnings) -> Result<Json> {
        if !self.known.contains_key(customer) && !self.is_refused {
            match self.read(client, customer).await {
                Err(error) if error.kind == ErrorKind::Access => {
                    warn_of(&error, "customers", warnings);
                    self.is_refused = true;
                }
                outcome => outcome?,
            }
        }
        Ok(self.known.get(customer).cloned().or(self.is_refused.then(|| json!({}))).unwrap_or_default())
    }

    async fn read(&mut self, client: &mut Client, customer: &str) -> Result<()> {
        let found = client.object(&object_path("customers", customer)).await?.unwrap_or_default();
        self.known.insert(customer.into(), found["discount"].clone());
        self.fetches += 1;
        if self.fetches == MAX_FETCHES { self.list(client).await } else { Ok(()) }
    }

    /// Lists all customers. Any that the listing misses, as when one is deleted under it, are fetched singly.
    async fn list(&mut self, client: &mut Client) -> Result<()> {
        let mut pager = Pager::new(List::new("customers"), OnMissing::Stop);
        while let Some(page) = pager.next(client).await? {
            for item in &page.items {
                self.learn(&reply::parse(item.json.get())?);
            }
        }
        Ok(())
    }
}
