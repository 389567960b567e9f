//! Finds what has no event: new balance transactions and checkout sessions, and the transactions in a payout.

use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use super::Reader;
use super::family::{HeldChildren, Update};
use crate::convert::Action;
use crate::error::Result;
use crate::sources::stripe::client::{List, OnMissing, Pager};
use crate::sources::stripe::objects::KEY;
use crate::sources::stripe::outbox::Outbox;
use crate::sources::stripe::reply;
use crate::sources::stripe::resources::TRANSACTIONS;
use crate::sources::stripe::state::PAYOUT;

/// How late a record may appear in its list, in seconds, and still be found. Stripe's are known to take ten minutes.
const LOOKBACK: i64 = 900;

impl Reader {
    /// Polls the lists. Unless they are `due`, it does so only for an account that is active or has no events to show that.
    pub async fn poll(&mut self, due: bool, outbox: &Outbox<'_>) -> Result<()> {
        let has_events = self.states.iter().any(|state| state.is_following() && state.follows_events());
        if !due && !self.has_news && has_events {
            return Ok(());
        }
        for at in self.families(|state| state.is_following() && state.resource.is_polled).concat() {
            let outcome = self.poll_stream(at, outbox).await;
            self.settle(&[at], outcome)?;
        }
        Ok(())
    }

    /// Lists the newest records, and then the pending ones again if one of them is due.
    async fn poll_stream(&mut self, at: usize, outbox: &Outbox<'_>) -> Result<()> {
        let state = &self.states[at];
        let sent_before = state.sent;
        let now = self.list_since(at, state.cursor.polled.unwrap_or(state.cursor.since) - LOOKBACK, outbox).await?;
        let pending = self.states[at].cursor.pending.take_if(|pending| pending.due <= now);
        if let Some(pending) = pending {
            self.list_since(at, pending.since, outbox).await?;
        }
        let state = &mut self.states[at];
        state.seen_records.retain(|_, listed_at| *listed_at >= now);
        state.cursor.polled = Some(now);
        self.has_news |= state.sent > sent_before;
        // A poll says nothing of how far the events have been read.
        let reached = if state.follows_events() { state.cursor.since } else { now };
        state.advance(outbox, reached, state.sent > sent_before || pending.is_some()).await
    }

    /// Sends the records that are new or have changed, and returns when it began.
    async fn list_since(&mut self, at: usize, since: i64, outbox: &Outbox<'_>) -> Result<i64> {
        let list = List::new(self.states[at].resource.path).with("created[gte]", since.max(self.start().unwrap_or(0)));
        let action = if self.states[at].names_payouts() { Action::Patch } else { Action::Upsert };
        let (mut pager, mut began) = (Pager::new(list, OnMissing::Restart), None);
        while let Some(page) = self.next_page(&mut pager).await? {
            began.get_or_insert(page.as_of);
            for item in &page.items {
                let object = reply::parse(item.json.get())?;
                let state = &mut self.states[at];
                state.cursor.watch(&object, page.as_of);
                if state.seen_records.insert(xxh3_64(item.json.get().as_bytes()), page.as_of).is_none() {
                    self.send(&[at], Update { action, object, version: page.as_of }, &HeldChildren::default(), outbox)
                        .await?;
                }
            }
        }
        Ok(began.expect("a list has at least one page"))
    }

    /// Sends a payout's transactions with its id, and returns their ids. Stripe can tell them only for an automatic payout
    /// that it has finished reconciling, and refuses the question for any other.
    pub(super) async fn send_payout(
        &mut self,
        members: &[usize],
        payout: &Json,
        outbox: &Outbox<'_>,
    ) -> Result<Vec<String>> {
        let is_reconciled = payout.get("reconciliation_status").is_none_or(|status| status == "completed");
        let Some(id) = payout[KEY].as_str().filter(|_| is_reconciled && payout["automatic"] == true) else {
            return Ok(Vec::new());
        };
        let list = List::new(TRANSACTIONS.path).with(PAYOUT, id);
        let (mut pager, mut sent) = (Pager::new(list, OnMissing::RestartOrEmpty), Vec::new());
        while let Some(page) = self.next_page(&mut pager).await? {
            for item in page.items {
                let mut object = reply::parse(item.json.get())?;
                object[PAYOUT] = id.into();
                let update = Update { action: Action::Upsert, object, version: page.as_of };
                self.send(members, update, &HeldChildren::default(), outbox).await?;
                sent.push(item.id);
            }
        }
        Ok(sent)
    }
}
