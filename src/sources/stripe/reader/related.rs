//! Reads again the objects that change with no event of their own, when an event of another object shows that they have.

use indexmap::IndexMap;
use serde_json::Value as Json;

use super::Reader;
use super::family::{HeldChildren, Update};
use crate::convert::Action;
use crate::error::Result;
use crate::sources::stripe::children::{Child, first, id};
use crate::sources::stripe::client::{List, OnMissing, Pager, object_path};
use crate::sources::stripe::events::{EventWindow, ListedEvent};
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::reply;

/// For each id, the last second in which an event showed a change.
type Touched = IndexMap<String, i64>;

fn touch(touched: &mut Touched, id: Option<&str>, event: &ListedEvent) {
    if let Some(id) = id {
        let second = touched.entry(id.into()).or_default();
        *second = event.created.max(*second);
    }
}

fn data(event: &ListedEvent) -> Result<Json> {
    Ok(reply::parse(event.listed.json.get())?["data"].take())
}

impl Reader {
    /// Returns the streams that were sent a record.
    pub(super) async fn apply_related(
        &mut self,
        family: &[usize],
        window: &EventWindow,
        outbox: &Outbox<'_>,
    ) -> Result<Vec<usize>> {
        let resource = self.states[family[0]].resource;
        let touched = match resource.object {
            "subscription" if self.enriches(family) => return self.revalue(family, window, outbox).await,
            "charge" => self.named_by(window, "dispute", "charge")?,
            "invoiceitem" => self.invoiced_items(window).await?,
            _ => Touched::new(),
        };
        let mut changed = Vec::new();
        for (id, second) in touched {
            let members = self.behind(family, second);
            let found =
                if members.is_empty() { None } else { self.client.object(&object_path(resource.path, &id)).await? };
            if let Some(object) = found.filter(|it| it["id"] == id && resource.keeps(it, self.start())) {
                let update = Update { action: Action::Upsert, object, version: self.client.now().max(second) };
                self.send(&members, update, &HeldChildren::default(), outbox).await?;
                changed.extend(members);
            }
        }
        Ok(changed)
    }

    /// The ids in one field of the objects of a type that have an event.
    fn named_by(&self, window: &EventWindow, object: &str, field: &str) -> Result<Touched> {
        let mut touched = Touched::new();
        for tie in self.last_seconds(window, object).into_values() {
            touch(&mut touched, id(&data(tie[0])?["object"][field]), tie[0]);
        }
        Ok(touched)
    }

    /// An invoice takes in pending items while it is a draft, and lets them go if it is deleted.
    async fn invoiced_items(&mut self, window: &EventWindow) -> Result<Touched> {
        const KINDS: [&str; 3] = ["invoice.created", "invoice.finalized", "invoice.deleted"];
        let mut touched = Touched::new();
        for event in window.events.iter().filter(|event| KINDS.contains(&event.kind.as_str())) {
            if self.seen_events.contains_key(&event.listed.id) {
                continue;
            }
            let invoice =
                Update { action: Action::Upsert, object: data(event)?["object"].take(), version: event.created };
            for line in self.children(Child::InvoiceLine, &invoice).await?.records {
                let origin =
                    first([&line["parent"]["invoice_item_details"], &line["parent"]["subscription_item_details"]]);
                touch(&mut touched, id(first([&origin["invoice_item"], &line["invoice_item"]])), event);
            }
        }
        Ok(touched)
    }

    /// Lists the subscriptions of each customer whose discounts changed, or all of them if a price or a coupon has new
    /// amounts in other currencies. No other amount of either can be updated.
    async fn revalue(&mut self, family: &[usize], window: &EventWindow, outbox: &Outbox<'_>) -> Result<Vec<usize>> {
        let all = List::new("subscriptions");
        let mut lists = Vec::new();
        for (customer, second) in self.named_by(window, "discount", "customer")? {
            self.enricher.forget_customer(&customer);
            lists.push((all.clone().with("customer", customer), second));
        }
        let mut repriced_at = None;
        for event in
            ["price", "coupon"].iter().flat_map(|object| self.last_seconds(window, object).into_values().flatten())
        {
            if data(event)?["previous_attributes"].get("currency_options").is_some() {
                repriced_at = repriced_at.max(Some(event.created));
            }
        }
        let mut changed = Vec::new();
        for (list, second) in lists.into_iter().chain(repriced_at.map(|second| (all, second))) {
            let members = self.behind(family, second);
            if !members.is_empty() {
                self.send_subscriptions(&members, list, second, outbox).await?;
                changed.extend(members);
            }
        }
        Ok(changed)
    }

    /// An item that has gone meanwhile is deleted by its subscription's own event.
    async fn send_subscriptions(
        &mut self,
        members: &[usize],
        list: List,
        second: i64,
        outbox: &Outbox<'_>,
    ) -> Result<()> {
        let list = self.enricher.expand(list);
        let mut pager = Pager::new(list, OnMissing::RestartOrEmpty);
        while let Some(page) = self.next_page(&mut pager).await? {
            for item in &page.items {
                let object = reply::parse(item.json.get())?;
                let update = Update { action: Action::Upsert, object, version: page.as_of.max(second) };
                self.send(members, update, &HeldChildren::default(), outbox).await?;
            }
        }
        Ok(())
    }
}
