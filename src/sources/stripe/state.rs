//! Decides where a stream starts, from what its tab holds and what the config now says, and tracks how far it has come.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::STRIPE_DIALECT;
use super::cursor::{Cursor, Listing, OVERLAP, Owner, Phase, Position};
use super::outbox::Outbox;
use super::resources::{Resource, Since, TRANSACTIONS};
use super::units::{self, Units};
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Intent;
use crate::model::stream::Stream;
use crate::tab::metadata::TabState;

/// A cursor costs a write, so with no change to go with it, it is stored once it lags by this many seconds.
pub const MAX_LAG: i64 = 3600;
/// The field of a balance transaction that names its payout. Stripe has no such field.
pub const PAYOUT: &str = "payout";

/// How much is listed, and how often.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub since: Option<Since>,
    /// List everything again now.
    pub resync: bool,
    /// List the streams with these names again now, as the periodic resync does.
    pub mend: Vec<String>,
    /// List everything again after this many seconds.
    pub resync_period: Option<i64>,
}

/// How far one stream has been read.
pub struct StreamState {
    pub(super) resource: &'static Resource,
    pub stream: Arc<Stream>,
    /// What the stream's listing is for. Once that has ended, it sends only changes.
    pub intent: Intent,
    pub(super) cursor: Cursor,
    /// The `since` that the tab has, if it has this cursor at all.
    stored_since: Option<i64>,
    /// Stripe refuses to give this stream. The others go on without it.
    pub refusal: Option<Error>,

    /// How many records this process has sent.
    pub(super) sent: u64,
    /// The digests of the records that the next poll will list again, and when they were last listed.
    pub(super) seen_records: HashMap<u64, i64>,
}

impl StreamState {
    /// Works out where a stream starts at `now`. It fails if the tab is another account's, or holds other units.
    pub(super) fn resume(
        resource: &'static Resource,
        stream: &Stream,
        tab: Option<&TabState>,
        (owner, now): (&Owner, i64),
        scope: &Scope,
    ) -> Result<Self> {
        let progress = tab.and_then(|tab| tab.cursor.as_ref());
        let stored = progress.map(Cursor::read).transpose()?.flatten();
        let owner = stored.as_ref().map_or(Ok(owner.clone()), |stored| stored.owner.admit(owner))?;
        if let Some(Cursor { resource: held, .. }) = stored.as_ref().filter(|it| it.resource != resource.stream) {
            return Err(Error::new(
                ErrorKind::Config,
                format!("the tab holds Stripe's {held}, not {}", resource.stream),
            )
            .advise("Set `tab` for this stream to a new tab."));
        }
        let since = scope.since.as_ref().filter(|_| resource.is_dated());
        let listing = Listing { began: now, money: stream.options.money, selection: selection(stream, since) };
        let fresh = |phase| Cursor {
            owner: owner.clone(),
            resource: resource.stream.into(),
            phase,
            since: now - OVERLAP,
            pending: None,
            polled: resource.is_polled.then_some(now),
            listing: listing.clone(),
        };
        let last_listing = stored.as_ref().map(|stored| stored.listing.clone());
        let is_stale = |stored: &Cursor| {
            stored.listing.selection != listing.selection
                || stored.phase == Phase::Resync
                || (follows_events(resource, stream) && stored.has_expired(now))
        };
        let (intent, cursor) = match stored.zip(tab) {
            _ if needs_conversion(tab, stream, last_listing.as_ref(), &listing, scope.resync)? => {
                (Intent::Replace, fresh(Phase::Resync))
            }
            _ if scope.resync => (Intent::Mirror, fresh(Phase::Resync)),
            None => (Intent::Changes, fresh(Phase::Backfill(Position::default()))),
            Some((stored, _)) if is_stale(&stored) => (Intent::Mirror, fresh(Phase::Resync)),
            // The periodic resync can be resumed, without its deletes, so that one that times out blocks no later run.
            // It waits while the tab is stopped, since a mirror would lift the stop with nobody having looked.
            Some((stored, tab))
                if (is_due(&stored, scope, now) || scope.mend.contains(&stream.name)) && tab.stop.is_none() =>
            {
                let Cursor { phase, listing, .. } = fresh(Phase::Backfill(Position::default()));
                (Intent::Mirror, Cursor { owner: owner.clone(), phase, listing, ..stored })
            }
            Some((stored, _)) => {
                let polled = stored.polled.or(resource.is_polled.then_some(stored.since));
                let listing = Listing { money: stream.options.money, ..stored.listing.clone() };
                (Intent::Changes, Cursor { owner: owner.clone(), polled, listing, ..stored })
            }
        };
        let is_stored = cursor.phase != Phase::Resync && progress == Some(&cursor.progress());
        Ok(Self {
            resource,
            stream: Arc::new(stream.clone()),
            intent,
            stored_since: is_stored.then_some(cursor.since),
            cursor,
            refusal: None,

            sent: 0,
            seen_records: HashMap::new(),
        })
    }

    pub fn place(&self) -> String {
        format!("stream {:?}", self.stream.name)
    }

    /// Where its listing goes on, if it has one to do.
    pub(super) fn position(&self) -> Option<Position> {
        match &self.cursor.phase {
            _ if self.refusal.is_some() => None,
            Phase::Backfill(position) => Some(position.clone()),
            Phase::Resync => Some(Position::default()),
            Phase::Follow => None,
        }
    }

    pub(super) fn is_following(&self) -> bool {
        self.refusal.is_none() && self.cursor.phase == Phase::Follow
    }

    pub(super) fn follows_events(&self) -> bool {
        follows_events(self.resource, &self.stream)
    }

    pub(super) fn names_payouts(&self) -> bool {
        names_payouts(self.resource, &self.stream)
    }

    pub(super) fn is_due(&self, scope: &Scope, now: i64) -> bool {
        is_due(&self.cursor, scope, now)
    }

    pub(super) fn is_saved(&self) -> bool {
        self.stored_since.is_some()
    }

    pub(super) async fn save(&mut self, outbox: &Outbox<'_>) -> Result<()> {
        self.stored_since = Some(self.cursor.since);
        outbox.cursor(&self.stream, self.cursor.progress()).await
    }

    /// Notes that every change before `reached` has been sent.
    pub(super) async fn advance(&mut self, outbox: &Outbox<'_>, reached: i64, has_changed: bool) -> Result<()> {
        self.cursor.since = self.cursor.since.max(reached - OVERLAP);
        let lags = self.stored_since.is_none_or(|stored| self.cursor.since - stored >= MAX_LAG);
        if has_changed || lags { self.save(outbox).await } else { Ok(()) }
    }

    /// Ends a listing that deletes what Stripe no longer has. The deletes come with the next flush, so the cursor that
    /// says they are done is left for the one after it.
    pub(super) async fn complete(&mut self, outbox: &Outbox<'_>) -> Result<()> {
        outbox.complete(&self.stream, std::mem::replace(&mut self.intent, Intent::Changes)).await?;
        self.stored_since.take_if(|_| self.cursor.phase == Phase::Resync);
        self.cursor.phase = Phase::Follow;
        Ok(())
    }
}

/// Naming the payouts takes a request for each, so it is done only for a stream that asks for the column.
fn names_payouts(resource: &Resource, stream: &Stream) -> bool {
    *resource == TRANSACTIONS && stream.columns.as_ref().is_some_and(|columns| columns.contains_key(PAYOUT))
}

fn follows_events(resource: &Resource, stream: &Stream) -> bool {
    resource.has_events || names_payouts(resource, stream)
}

fn is_due(cursor: &Cursor, scope: &Scope, now: i64) -> bool {
    cursor.phase == Phase::Follow && scope.resync_period.is_some_and(|period| now - cursor.listing.began >= period)
}

/// A change to any of these settings would otherwise reach only the rows that have an event.
fn selection(stream: &Stream, since: Option<&Since>) -> String {
    let mut columns: Vec<_> = stream.columns.iter().flat_map(|columns| columns.keys()).collect();
    columns.extend(
        stream
            .editable
            .iter()
            .filter(|path| stream.columns.as_ref().map_or(path.contains('.'), |listed| !listed.contains_key(*path))),
    );
    columns.sort();
    let mut settings = json!([
        columns,
        stream.options.flatten,
        stream.filter.digest(),
        stream.exclude.digest(),
        since.map(Since::to_string)
    ]);
    // A preset's dialect has rules of its own for the fields that it derives.
    if let Some(dialect) = stream.dialect.map(|it| it.name()).filter(|&name| name != STRIPE_DIALECT.name) {
        settings = json!([settings, dialect]);
    }
    format!("{:x}", xxh3_64(settings.to_string().as_bytes()))
}

/// Whether every cell must be rewritten in one commit, so that two units never share a column.
fn needs_conversion(
    tab: Option<&TabState>,
    stream: &Stream,
    last: Option<&Listing>,
    next: &Listing,
    resync: bool,
) -> Result<bool> {
    match tab.map_or(Units::Same, |tab| units::compare(tab, stream, last.map(|last| last.money))) {
        Units::Same => Ok(false),
        Units::RawTimes => Ok(resync),
        // A column that no record fills keeps its old kind, so the tab is converted only when it is listed anyway.
        Units::OutdatedMoney => Ok(resync || last.is_none_or(|last| last.selection != next.selection)),
        Units::Changed(_) if resync => Ok(true),
        Units::Changed(old) => {
            Err(Error::new(ErrorKind::Config, format!("the tab was filled with `{old}`, and new rows would not be"))
                .advise(format!(
                    "Run `sheetsync stripe --resync` once with this config to convert it, or keep `{old}`."
                )))
        }
    }
}

#[cfg(test)]
mod tests;
