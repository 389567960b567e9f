//! Stripe's API as a [`Source`]. It lists what the cursors have not covered, and then polls for changes.

use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use super::reader::NewEnricher;
use super::state::StreamState;
use super::update::Objects;
use super::{Account, HeldChildren, Outbox, Pace, Reader, Resource, Scope, StripeCredentials};
use crate::error::Result;
use crate::model::batch::Intent;
use crate::model::event::Event;
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::pipeline::{Source, Writer};
use crate::store::{Retry, transact};
use crate::write_back::{Consent, WriteBack};

/// How often a pull that follows a quiet account says that it is alive.
const QUIET_LOG_GAP: Duration = Duration::from_secs(600);

/// How often such a pull looks for edits.
const EDITS_GAP: Duration = Duration::from_secs(60);

pub struct StripeStream {
    pub resource: &'static Resource,
    pub stream: Stream,
    pub credentials: StripeCredentials,
}

pub struct Pull {
    /// The streams are listed, and their changes sent, in this order.
    streams: Vec<StripeStream>,
    scope: Scope,
    /// The pause between polls. With none, the pull ends once it has caught up.
    follow: Option<Duration>,
    new_enricher: NewEnricher,
    /// One reader for each value of `stripe_account`.
    readers: IndexMap<Option<String>, Reader>,
    pace: Option<Pace>,
    /// When the log last said that the tabs are up to date.
    logged_at: Option<Instant>,
    /// With this, the pull sends people's edits to Stripe. It counts only for those that it finds first.
    write_back: Option<Consent>,
    edits_sent_at: Option<Instant>,
}

impl Source for Pull {
    fn streams(&self) -> Vec<Stream> {
        self.streams.iter().map(|it| it.stream.clone()).collect()
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        self.start(out).await?;
        loop {
            self.catch_up(out).await?;
            if !self.await_next_poll(out).await? {
                return Ok(());
            }
        }
    }
}

impl Pull {
    pub fn new(streams: Vec<StripeStream>, scope: Scope, follow: Option<Duration>, new_enricher: NewEnricher) -> Self {
        Self {
            streams,
            scope,
            follow,
            new_enricher,
            readers: IndexMap::new(),
            pace: None,
            logged_at: None,
            write_back: None,
            edits_sent_at: None,
        }
    }

    #[must_use]
    pub fn writing_back(self, write_back: Option<Consent>) -> Self {
        Self { write_back, ..self }
    }

    /// Finds out whose account each key reads, and where each stream stands.
    pub async fn start(&mut self, out: &mut Writer) -> Result<()> {
        let warnings = out.sheet().warnings().clone();
        for StripeStream { credentials, .. } in &self.streams {
            if !self.readers.contains_key(&credentials.account) {
                let account = Account::identify(credentials.clone(), &warnings).await?;
                self.readers.insert(credentials.account.clone(), Reader::new(account, self.new_enricher, &warnings));
            }
        }
        self.pace = self.follow.map(|every| Pace::new(every, self.readers.len()));
        out.opened().await?;
        self.resume(out).await
    }

    /// Reads the cursors. It fails before any row is written if a tab is another account's, or in other units.
    async fn resume(&mut self, out: &mut Writer) -> Result<()> {
        let mut session = out.sheet().session().await;
        transact!(session.store().begin(), Retry::until_timeout(), |tx| tx.catch_up().await).await?;
        for (account, reader) in &mut self.readers {
            let own = self.streams.iter().filter(|it| it.credentials.account == *account);
            let tab = |stream| session.known().own_tab(stream).map(|(_, state)| state);
            reader.resume(own.map(|it| (it.resource, &it.stream, tab(&it.stream))), &self.scope)?;
        }
        let streams: Vec<_> = self.states().map(|state| (state.stream.clone(), state.intent)).collect();
        for (stream, _) in streams.iter().filter(|(_, intent)| *intent == Intent::Changes) {
            if session.known().cursor(stream).is_none() && session.store().records(stream, &[]).await?.count() > 0 {
                out.sheet().warnings().warn(format!(
                    "tab {:?} has rows from before this backfill. Those that Stripe has deleted stay until `sheetsync stripe --resync`",
                    stream.tab
                ));
            }
        }
        drop(session);
        out.resume(streams).await
    }

    async fn resume_afresh(&mut self, out: &mut Writer) -> Result<()> {
        out.sheet().session().await.store().mark_stale();
        self.resume(out).await
    }

    /// Sends people's edits if that is due, and then reads Stripe.
    pub async fn catch_up(&mut self, out: &mut Writer) -> Result<()> {
        let is_due = self.edits_sent_at.is_none_or(|sent_at| sent_at.elapsed() >= EDITS_GAP);
        let Some(consent) = self.write_back.as_mut().filter(|_| is_due).map(std::mem::take) else {
            return self.read_changes(out).await;
        };
        self.edits_sent_at = Some(Instant::now());
        let mut write_backs: Vec<_> =
            self.streams.iter().map(|it| WriteBack::new(out.sheet(), it.stream.clone(), consent)).collect();
        for (index, write_back) in write_backs.iter_mut().enumerate() {
            write_back.before_read(&mut self.objects(index)).await?;
        }
        self.read_changes(out).await?;
        let mut outdated = Vec::new();
        for (index, mut write_back) in write_backs.into_iter().enumerate() {
            let is_outdated = write_back.after_read(&mut self.objects(index)).await?;
            outdated.extend(is_outdated.then(|| self.streams[index].stream.name.clone()));
            out.record(write_back.flushed)?;
        }
        if outdated.is_empty() { Ok(()) } else { self.mend(outdated, out).await }
    }

    fn objects(&mut self, index: usize) -> Objects<'_> {
        let StripeStream { resource, credentials, .. } = &self.streams[index];
        Objects { client: &mut self.readers[&credentials.account].client, resource }
    }

    /// Finishes every listing, and then applies the changes since each began.
    async fn read_changes(&mut self, out: &mut Writer) -> Result<()> {
        loop {
            let polls_lists = self.pace.as_ref().is_none_or(Pace::polls_lists);
            for reader in self.readers.values_mut() {
                reader.check_permissions().await?;
                send_refusals(reader, out).await?;
            }
            for reader in self.readers.values_mut() {
                let listed = reader.listed_streams();
                while !reader.listed_streams().is_empty() {
                    reader.list(&Outbox(out)).await?;
                    store_all(reader, out).await?;
                }
                // A listing that was not stored would make each later event look like a new record.
                if out.sheet().is_dry_run() {
                    reader.states.retain(|state| state.refusal.is_some() || !listed.contains(&state.stream.name));
                }
                apply_changes(reader, polls_lists, out).await?;
            }
            self.scope.resync = false;
            if !self.readers.values().any(Reader::has_gap) {
                return Ok(());
            }
            self.resume_afresh(out).await?;
        }
    }

    /// Lists these streams again, which undoes what people have changed in their tabs.
    pub async fn mend(&mut self, streams: Vec<String>, out: &mut Writer) -> Result<()> {
        self.scope.mend = streams;
        let resumed = self.resume_afresh(out).await;
        self.scope.mend.clear();
        resumed?;
        self.read_changes(out).await
    }

    pub fn refused_streams(&self) -> Vec<String> {
        self.states().filter(|state| state.refusal.is_some()).map(|state| state.stream.name.clone()).collect()
    }

    /// Whether Stripe gives any of the streams.
    pub fn has_working_stream(&self) -> bool {
        self.refused_streams().len() < self.streams.len()
    }

    /// Says how the streams stand, and waits. Returns `false` at once if there is nothing to follow.
    pub async fn await_next_poll(&mut self, out: &mut Writer) -> Result<bool> {
        let has_working_stream = self.has_working_stream();
        let Some(pace) = self.pace.as_mut().filter(|_| has_working_stream) else { return Ok(false) };
        let pause = pace.after_poll(self.readers.values_mut().fold(false, |news, reader| reader.take_news() | news));
        let is_well = self.states().all(|state| state.refusal.is_none());
        if is_well && self.logged_at.is_none_or(|logged_at| logged_at.elapsed() >= QUIET_LOG_GAP) {
            self.logged_at = Some(Instant::now());
            tracing::info!("{} up to date with Stripe", crate::text::in_seconds(jiff::Timestamp::now()));
        }
        out.report(&Ok(())).await;
        tokio::time::sleep(pause).await;
        if self.readers.values().any(Reader::should_resume) {
            self.resume_afresh(out).await?;
        }
        Ok(true)
    }

    fn states(&self) -> impl Iterator<Item = &StreamState> {
        self.readers.values().flat_map(|reader| &reader.states)
    }
}

async fn apply_changes(reader: &mut Reader, polls_lists: bool, out: &Writer) -> Result<()> {
    loop {
        if let Some(window) = reader.next_events().await? {
            let mut held = HeldChildren::default();
            for (stream, parents) in reader.changed_parents(&window) {
                let is_child = |key: Key<&str>| key.parts().next().is_some_and(|id| parents.contains(id));
                held.add(&stream.name, out.sheet().session().await.store().mapped_keys(&stream, is_child).await?);
            }
            reader.apply(&window, &held, &Outbox(out)).await?;
        }
        if !reader.has_backlog() {
            reader.poll(polls_lists, &Outbox(out)).await?;
        }
        store_all(reader, out).await?;
        if !reader.has_backlog() {
            return Ok(());
        }
    }
}

async fn store_all(reader: &Reader, out: &Writer) -> Result<()> {
    send_refusals(reader, out).await?;
    out.store_all().await
}

/// The other streams go on without one that Stripe refuses.
async fn send_refusals(reader: &Reader, out: &Writer) -> Result<()> {
    for StreamState { stream, refusal, .. } in &reader.states {
        if let Some(error) = refusal.clone() {
            out.ready().await.accept(Event::Fail { stream, error })?;
        }
    }
    Ok(())
}
