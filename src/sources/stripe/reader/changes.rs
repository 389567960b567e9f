//! Applies events. Only an object's last state in a window of events is sent, so its children are fetched once.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Reader;
use super::family::{HeldChildren, Update};
use crate::convert::Action;
use crate::error::Result;
use crate::model::stream::Stream;
use crate::sources::stripe::children::Child;
use crate::sources::stripe::client::object_path;
use crate::sources::stripe::cursor::OVERLAP;
use crate::sources::stripe::events::{Backlog, EventWindow, Latest, ListedEvent, latest};
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::resources::{PAYOUTS, Resource};
use crate::sources::stripe::state::{MAX_LAG, StreamState};

fn is_evented(state: &StreamState) -> bool {
    state.is_following() && state.follows_events()
}

impl Reader {
    /// Fetches the oldest events that the cursors have not covered. Returns `None` if there is nothing to ask for.
    pub async fn next_events(&mut self) -> Result<Option<EventWindow>> {
        let evented = self.families(is_evented).concat();
        let backlog = self.backlog.take();
        let Some(since) = evented.iter().map(|&at| self.states[at].cursor.since).min() else { return Ok(None) };
        let mut backlog = backlog.unwrap_or_else(|| Backlog::since(since));
        let outcome = backlog.next(&mut self.client).await;
        let Some(window) = self.settle(&evented, outcome)?.flatten() else { return Ok(None) };
        self.has_gap = evented.iter().any(|&at| self.states[at].cursor.has_expired(self.client.now() - MAX_LAG));
        self.backlog = Some(backlog).filter(|backlog| !backlog.is_empty() && !self.has_gap);
        Ok(Some(window).filter(|_| !self.has_gap))
    }

    /// Whether this poll has further windows of events.
    pub fn has_backlog(&self) -> bool {
        self.backlog.is_some()
    }

    /// For each child stream, the ids of the parents whose children the window will replace.
    pub fn changed_parents<'a>(&self, window: &'a EventWindow) -> Vec<(Arc<Stream>, HashSet<&'a str>)> {
        let children = self.states.iter().filter(|state| is_evented(state) && state.resource.child.is_some());
        let parents = |state: &StreamState| self.last_seconds(window, state.resource.object).into_keys().collect();
        let all = children.map(|state| (state.stream.clone(), parents(state)));
        all.filter(|(_, parents): &(_, HashSet<_>)| !parents.is_empty()).collect()
    }

    /// Sends the window's changes, and moves the cursors to its end.
    pub async fn apply(&mut self, window: &EventWindow, held: &HeldChildren, outbox: &Outbox<'_>) -> Result<()> {
        if ["price", "coupon"].iter().any(|object| !self.last_seconds(window, object).is_empty()) {
            self.enricher.forget_catalog();
        }
        for family in self.families(is_evented) {
            let outcome = self.apply_to_family(&family, window, held, outbox).await;
            self.settle(&family, outcome)?;
        }
        self.seen_events.extend(window.events.iter().map(|event| (event.listed.id.clone(), event.created)));
        self.seen_events.retain(|_, created| *created >= window.reached - OVERLAP);
        Ok(())
    }

    async fn apply_to_family(
        &mut self,
        family: &[usize],
        window: &EventWindow,
        held: &HeldChildren,
        outbox: &Outbox<'_>,
    ) -> Result<()> {
        let first = &self.states[family[0]];
        let names_payouts = first.names_payouts();
        let resource = if names_payouts { &PAYOUTS } else { first.resource };
        let mut changed = HashSet::new();
        for (id, tie) in self.last_seconds(window, resource.object) {
            let members = self.behind(family, tie[0].created);
            if members.is_empty() {
                continue;
            }
            let update = self.update(resource, id, &tie).await?;
            if !names_payouts {
                self.send(&members, update, held, outbox).await?;
            } else if update.action == Action::Upsert {
                self.send_payout(&members, &update.object, outbox).await?;
            }
            changed.extend(members);
        }
        changed.extend(self.apply_payments(family, window, outbox).await?);
        changed.extend(self.apply_related(family, window, outbox).await?);
        self.has_news |= !changed.is_empty();
        for &at in family {
            self.states[at].advance(outbox, window.reached, changed.contains(&at)).await?;
        }
        Ok(())
    }

    /// A payment is the only child that has an event of its own. Returns the streams that were sent one.
    async fn apply_payments(
        &mut self,
        family: &[usize],
        window: &EventWindow,
        outbox: &Outbox<'_>,
    ) -> Result<Vec<usize>> {
        let mut changed = Vec::new();
        for tie in self.last_seconds(window, "invoice_payment").into_values() {
            let (mut payment, second) = (latest(&tie)?.object, tie[0].created);
            if self.enriches(family) {
                self.enricher.enrich(&mut self.client, &mut payment, &mut []).await?;
            }
            for at in self.behind(family, second) {
                let state = &self.states[at];
                if state.resource.child == Some(Child::InvoicePayment) && state.resource.keeps(&payment, self.start()) {
                    outbox.record(&state.stream, Action::Upsert, &payment, second).await?;
                    changed.push(at);
                }
            }
        }
        Ok(changed)
    }

    /// The members whose cursors have not passed this second.
    pub(super) fn behind(&self, family: &[usize], second: i64) -> Vec<usize> {
        family.iter().copied().filter(|&at| self.states[at].cursor.since <= second).collect()
    }

    /// For each object of this type that has an event not seen before, all the events of its last second.
    pub(super) fn last_seconds<'a>(
        &self,
        window: &'a EventWindow,
        object: &str,
    ) -> IndexMap<&'a str, Vec<&'a ListedEvent>> {
        let mut by_id = IndexMap::<_, Vec<&ListedEvent>>::new();
        for event in &window.events {
            if let Some(id) = event.id_of(object) {
                by_id.entry(id).or_default().push(event);
            }
        }
        by_id.retain(|_, events| {
            let has_news = events.iter().any(|event| !self.seen_events.contains_key(&event.listed.id));
            let last = events.last().map(|event| event.created);
            events.retain(|event| Some(event.created) == last);
            has_news
        });
        by_id
    }

    /// Asks Stripe for the object if its events do not show which of them came last.
    async fn update(&mut self, resource: &Resource, id: &str, tie: &[&ListedEvent]) -> Result<Update> {
        let Latest { action, object, is_certain } = latest(tie)?;
        let mut update = Update { action, object, version: tie[0].created };
        // An object that is gone by now has an event on its way that says so.
        let fetched = if is_certain { None } else { self.client.object(&object_path(resource.path, id)).await? };
        if let Some(object) = fetched.filter(|object| object["id"] == id) {
            let action = if object["deleted"] == true { Action::Delete } else { Action::Upsert };
            update = Update { action, object, version: update.version.max(self.client.now()) };
        }
        if update.action == Action::Upsert && !resource.keeps(&update.object, self.start()) {
            update.action = Action::LeaveOut;
        }
        Ok(update)
    }
}
