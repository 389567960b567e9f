//! Adds to invoices, subscriptions and their children the fields that the finance preset shows, such as `mrr`.
//!
//! An event cannot be expanded, and a list only four levels deep. What MRR needs beyond that is fetched here: each
//! price and coupon once, and the customer's discount, which applies to a subscription though the subscription does not
//! show it.

mod fields;
mod mrr;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use serde_json::Value as Json;

use self::mrr::list;
pub use self::mrr::{UNDISCOUNTED, UNPRICED};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::model::stream::Stream;
use crate::sources::stripe::children::id;
use crate::sources::stripe::client::{Client, List, OnMissing, Pager, object_path};
use crate::sources::stripe::{Enricher, Enriching, StripeDialect, reply};

/// A stream in this dialect gets the derived fields. The names of their amounts are too common to count as money in
/// every input.
pub static FINANCE_DIALECT: StripeDialect = StripeDialect { name: "finance", added_amounts: &["billed", "mrr"] };

/// Makes what a Stripe reader adds the derived fields with.
pub fn enricher(warnings: &Warnings) -> Box<dyn Enricher> {
    Box::new(Deriver { catalog: HashMap::new(), customers: CustomerDiscounts::default(), warnings: warnings.clone() })
}

struct Deriver {
    /// Prices and coupons by their request, since their terms cannot change. The value is `None` if Stripe gave none.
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
}

impl Deriver {
    /// `children` are an invoice's lines or all of a subscription's items.
    async fn derive(&mut self, client: &mut Client, object: &mut Json, children: &mut [Json]) -> Result<()> {
        if object["object"] == "invoice" {
            fields::invoice(object, children);
        } else if object["object"] == "subscription" {
            // The expansions are made in copies, so that a cell holds the same whether or not they were needed.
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
            }
            fields::subscription(object, children, mrr::monthly(&subscription, &items, client.now()));
        }
        Ok(())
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
            warn_of(&error, warnings);
            Ok(None)
        }
        outcome => outcome,
    }
}

fn warn_of(refusal: &Error, warnings: &Warnings) {
    warnings.warn(format!("MRR may be wrong, since {}. Grant it, and run once with `--resync`", refusal.message));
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

    /// Returns a customer's discount, or null. A key that may not read customers does not stop the sync.
    pub async fn of(&mut self, client: &mut Client, customer: &str, warnings: &Warnings) -> Result<Json> {
        if !self.known.contains_key(customer) && !self.is_refused {
            match self.read(client, customer).await {
                Err(error) if error.kind == ErrorKind::Access => {
                    warn_of(&error, warnings);
                    self.is_refused = true;
                }
                outcome => outcome?,
            }
        }
        Ok(self.known.get(customer).cloned().unwrap_or_default())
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
