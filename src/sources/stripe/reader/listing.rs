//! Lists whole streams, for a backfill or a resync.

use std::collections::HashSet;

use super::Reader;
use super::family::{HeldChildren, Update};
use crate::convert::Action;
use crate::error::Result;
use crate::model::batch::Intent;
use crate::sources::stripe::children::{self, Child};
use crate::sources::stripe::client::{List, OnMissing, Pager, object_path};
use crate::sources::stripe::cursor::{Phase, Position};
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::reply::{self, ListPage};
use crate::sources::stripe::resources::PAYOUTS;
use crate::sources::stripe::state::StreamState;

impl Reader {
    /// The names of the streams that have a listing to do.
    pub fn listed_streams(&self) -> Vec<String> {
        self.states.iter().filter(|state| state.position().is_some()).map(|state| state.stream.name.clone()).collect()
    }

    /// Finds out which streams the key may not read, before any long listing begins. It does so by fetching the first
    /// page of every list ahead of time, which costs no further request.
    pub async fn check_permissions(&mut self) -> Result<()> {
        for family in self.families(|state| state.position().is_some()) {
            let outcome = self.fetch_first_pages(&family).await;
            self.settle(&family, outcome)?;
        }
        let is_long = self.first_pages.values().any(|page| page.next.is_some());
        let evented = self.families(|state| state.refusal.is_none() && state.follows_events()).concat();
        if is_long && !evented.is_empty() {
            let outcome = self.client.newest("events").await;
            self.settle(&evented, outcome)?;
        }
        Ok(())
    }

    async fn fetch_first_pages(&mut self, family: &[usize]) -> Result<()> {
        let Position { list: first, mut after } = self.in_listing_order(family)[0].1.clone();
        for list in self.lists(family).await?.into_iter().skip(first) {
            let after = after.take();
            let mut pager = Pager::new(list.clone(), OnMissing::Restart).starting_after(after.clone());
            if let Some(page) = self.next_page(&mut pager).await? {
                self.first_pages.insert((list, after), page);
            }
        }
        Ok(())
    }

    /// Lists what the cursors have not yet covered. It stops after a resync, whose deletes need the run to end.
    pub async fn list(&mut self, outbox: &Outbox<'_>) -> Result<()> {
        for state in self.states.iter_mut().filter(|state| state.is_following() && !state.is_saved()) {
            state.save(outbox).await?;
        }
        for family in self.families(|state| state.position().is_some()) {
            let is_resync = family.iter().any(|&at| self.states[at].intent != Intent::Changes);
            let outcome = self.list_family(&family, outbox).await;
            self.settle(&family, outcome)?;
            if is_resync {
                break;
            }
        }
        Ok(())
    }

    /// A kill can leave a family's cursors on different pages. The one that is likely to be furthest behind leads, and each
    /// of the others joins in when the listing reaches it. Any that it does not reach are listed after it.
    async fn list_family(&mut self, family: &[usize], outbox: &Outbox<'_>) -> Result<()> {
        let lists = self.lists(family).await?;
        for &at in family {
            let state = &mut self.states[at];
            if state.intent != Intent::Changes {
                tracing::info!("{}: listing everything again", state.place());
                state.save(outbox).await?;
            }
        }
        let mut waiting = self.in_listing_order(family);
        while !waiting.is_empty() {
            let (leader, mut position) = waiting.remove(0);
            let (mut members, mut paid_out) = (vec![leader], HashSet::new());
            while let Some(list) = lists.get(position.list) {
                let mut pager = Pager::new(list.clone(), OnMissing::Restart).starting_after(position.after.clone());
                while let Some(page) = self.next_page(&mut pager).await? {
                    let is_reached = |(_, own): &mut (usize, Position)| {
                        let is_on_page = page.items.iter().any(|item| Some(&item.id) == own.after.as_ref());
                        *own == position || (own.list == position.list && is_on_page)
                    };
                    members.extend(waiting.extract_if(.., is_reached).map(|(at, _)| at));
                    members.sort_unstable();
                    self.send_page(&members, list, &page, &mut paid_out, outbox).await?;
                    position = Position { list: position.list + usize::from(page.next.is_none()), after: page.next };
                    let is_done = position.list == lists.len();
                    for &at in &members {
                        save_position(&mut self.states[at], &position, is_done, outbox).await?;
                    }
                }
            }
            self.send_unlisted(&members, outbox).await?;
            for at in members {
                let state = &mut self.states[at];
                if state.intent == Intent::Changes {
                    state.cursor.phase = Phase::Follow;
                } else {
                    state.complete(outbox).await?;
                }
            }
        }
        Ok(())
    }

    /// Lists omit some objects, such as those on a test clock. So a resync asks for each one before it deletes its rows.
    async fn send_unlisted(&mut self, members: &[usize], outbox: &Outbox<'_>) -> Result<()> {
        // The first part of a child's key is its parent's id. The parent's own tab has every parent, so it is asked first.
        let resynced = members.iter().map(|&at| &self.states[at]).filter(|state| state.intent != Intent::Changes);
        let Some(state) = resynced.min_by_key(|state| state.resource.child.is_some()) else { return Ok(()) };
        let (resource, start) = (state.resource, self.start().filter(|_| state.resource.is_dated()));
        let action =
            if state.names_payouts() && state.intent != Intent::Replace { Action::Patch } else { Action::Upsert };
        for id in outbox.unsent_ids(&state.stream, start).await? {
            let version = self.client.now();
            let found = self.client.object(&object_path(resource.path, &id)).await?;
            if let Some(object) =
                found.filter(|it| it["id"] == id && it["deleted"] != true && resource.keeps(it, start))
            {
                self.send(members, Update { action, object, version }, &HeldChildren::default(), outbox).await?;
            }
        }
        Ok(())
    }

    /// A child's rows are committed after its parent's, so of the two it is the one that can be behind.
    fn in_listing_order(&self, family: &[usize]) -> Vec<(usize, Position)> {
        let mut members: Vec<_> = family.iter().filter_map(|&at| Some((at, self.states[at].position()?))).collect();
        members.sort_by_key(|(at, position)| (position.list, position.after.is_some(), std::cmp::Reverse(*at)));
        members
    }

    async fn lists(&mut self, family: &[usize]) -> Result<Vec<List>> {
        let state = &self.states[family[0]];
        let mut lists = state.resource.lists(self.start());
        if state.names_payouts() {
            // Payouts come first, so that each transaction is written once, with its payout.
            lists.splice(..0, PAYOUTS.lists(self.start()));
        }
        if self.enriches(family) {
            lists = lists.into_iter().map(|list| self.enricher.expand(list)).collect();
        }
        let wants_payments = family.iter().any(|&at| self.states[at].resource.child == Some(Child::InvoicePayment));
        if wants_payments && self.has_payments().await? {
            lists = lists.into_iter().map(|list| list.with("expand[]", "data.payments")).collect();
        }
        Ok(lists)
    }

    /// Stripe refuses to expand a field that the account's API version lacks.
    async fn has_payments(&mut self) -> Result<bool> {
        if self.has_payments.is_none() {
            let invoice = self.client.newest("invoices").await?;
            self.has_payments = Some(invoice.is_some_and(|invoice| children::has_payments(&invoice)));
        }
        Ok(self.has_payments == Some(true))
    }

    /// `paid_out` holds the ids of the transactions that have been sent with their payout.
    async fn send_page(
        &mut self,
        members: &[usize],
        list: &List,
        page: &ListPage,
        paid_out: &mut HashSet<String>,
        outbox: &Outbox<'_>,
    ) -> Result<()> {
        let state = &self.states[members[0]];
        let is_of_payouts = list.path != state.resource.path;
        // A transaction does not say which payout it is in, so it must leave that cell as it is. A conversion starts from
        // no cells, and has listed every payout.
        let keeps_payout = state.names_payouts() && state.intent != Intent::Replace;
        let action = if keeps_payout { Action::Patch } else { Action::Upsert };
        let listed = if is_of_payouts { &PAYOUTS } else { state.resource };
        for item in &page.items {
            let object = reply::parse(item.json.get())?;
            if !listed.keeps(&object, self.start()) {
                continue;
            }
            if object["object"] == "customer" && self.enriches(members) {
                self.enricher.learn_customer(&object);
            }
            if is_of_payouts {
                paid_out.extend(self.send_payout(members, &object, outbox).await?);
            } else if !paid_out.remove(&item.id) {
                // A child that has gone since an earlier listing is deleted by its parent's event.
                self.send(members, Update { action, object, version: page.as_of }, &HeldChildren::default(), outbox)
                    .await?;
            }
        }
        Ok(())
    }
}

async fn save_position(state: &mut StreamState, position: &Position, is_done: bool, outbox: &Outbox<'_>) -> Result<()> {
    if state.cursor.phase == Phase::Resync {
        return Ok(());
    }
    state.cursor.phase = if is_done { Phase::Follow } else { Phase::Backfill(position.clone()) };
    state.save(outbox).await
}
