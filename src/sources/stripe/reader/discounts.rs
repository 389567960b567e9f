//! Follows discounts into MRR. One that begins or ends has an event of its own, and its subscriptions may have none.

use indexmap::IndexMap;

use super::Reader;
use super::family::{HeldChildren, Update};
use crate::convert::Action;
use crate::error::Result;
use crate::sources::stripe::client::{List, OnMissing, Pager};
use crate::sources::stripe::events::EventWindow;
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::reply;

impl Reader {
    /// Lists the subscriptions of each customer whose discounts changed, and returns the streams that were sent one.
    pub(super) async fn apply_discounts(
        &mut self,
        family: &[usize],
        window: &EventWindow,
        outbox: &Outbox,
    ) -> Result<Vec<usize>> {
        if self.states[family[0]].resource.object != "subscription" || !self.enriches(family) {
            return Ok(Vec::new());
        }
        let mut customers = IndexMap::<String, i64>::new();
        for tie in self.last_seconds(window, "discount").into_values() {
            let event = reply::parse(tie[0].listed.json.get())?;
            let Some(customer) = event["data"]["object"]["customer"].as_str() else { continue };
            let second = customers.entry(customer.into()).or_default();
            *second = tie[0].created.max(*second);
        }
        let mut changed = Vec::new();
        for (customer, second) in customers {
            self.enricher.forget_customer(&customer);
            let members = self.behind(family, second);
            if !members.is_empty() {
                self.send_subscriptions(&members, &customer, second, outbox).await?;
                changed.extend(members);
            }
        }
        Ok(changed)
    }

    /// An item that has gone meanwhile is deleted by its subscription's own event.
    async fn send_subscriptions(
        &mut self,
        members: &[usize],
        customer: &str,
        second: i64,
        outbox: &Outbox,
    ) -> Result<()> {
        let list = self.enricher.expand(List::new("subscriptions").with("customer", customer));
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
