//! Drives a store from Stripe's API. Each listing and each poll is a run of its own, so the store is free between them.

use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Account, HeldChildren, Outbox, Pace, Reader, Resource, Scope, StripeCredentials};
use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::{Mode, Stream};
use crate::pipeline::rejects::Rejects;
use crate::pipeline::{End, FlushPolicy, Hooks, Run, Summary};
use crate::plan::Tally;
use crate::store::{Flushed, Store};

/// How often a pull that follows a quiet account says that it is alive.
const QUIET_LOG_GAP: Duration = Duration::from_secs(600);

pub struct StripeStream {
    pub resource: &'static Resource,
    /// It is in mode `full_cdc`.
    pub stream: Stream,
    pub credentials: StripeCredentials,
}

pub struct Pull {
    /// They are listed, and their changes sent, in this order.
    pub streams: Vec<StripeStream>,
    pub scope: Scope,
    /// The pause between polls. With none, it ends once it has caught up.
    pub follow: Option<Duration>,
    pub policy: FlushPolicy,
    pub rejects: Rejects,
}

/// `stored` is told of each flush. If Stripe refuses some of the streams, it fails only once the others have caught up.
pub async fn pull(
    store: &mut Store,
    pull: Pull,
    stop: impl Future<Output = ()> + Send + 'static,
    mut stored: impl FnMut(&Flushed) -> Result<()>,
    hooks: &mut impl Hooks,
) -> Result<Summary> {
    let (stopping, stopped) = watch::channel(false);
    let watcher = tokio::spawn(async move {
        stop.await;
        stopping.send_replace(true);
    });
    let tallies = pull.streams.iter().map(|it| (it.stream.name.clone(), Tally::default())).collect();
    let total = Summary { end: End::Complete, tallies, rejected: 0 };
    let mut pulling = PullLoop { store, pull, hooks, stop: Stop(stopped), stored: &mut stored, total, logged_at: None };
    let outcome = pulling.drive().await;
    watcher.abort();
    match outcome {
        Ok(()) => Ok(pulling.total),
        Err(Halt::Stopped) => Ok(Summary { end: End::Interrupted, ..pulling.total }),
        Err(Halt::Refused(error)) => Err(error),
        Err(Halt::Failed(error)) => {
            pulling.store.report_health(pulling.pull.streams.iter().map(|it| &it.stream), Some(&error)).await;
            Err(error)
        }
    }
}

/// Why a pull ends before it has caught up.
enum Halt {
    Stopped,
    /// Stripe refuses some streams, and each stream's own health has been reported.
    Refused(Error),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Stop(watch::Receiver<bool>);

impl Stop {
    fn signal(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopped = self.0.clone();
        async move { drop(stopped.wait_for(|stopped| *stopped).await) }
    }

    /// Gives up `work`, which must write nothing, when the signal comes.
    async fn or<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T, Halt> {
        tokio::select! {
            outcome = work => Ok(outcome?),
            () = self.signal() => Err(Halt::Stopped),
        }
    }
}

/// One reader for each value of `stripe_account`.
type Readers = IndexMap<Option<String>, Reader>;

struct PullLoop<'a, H> {
    store: &'a mut Store,
    pull: Pull,
    hooks: &'a mut H,
    stop: Stop,
    stored: &'a mut dyn FnMut(&Flushed) -> Result<()>,
    total: Summary,
    /// When the log last said that the tabs are up to date.
    logged_at: Option<Instant>,
}

impl<H: Hooks> PullLoop<'_, H> {
    async fn drive(&mut self) -> Result<(), Halt> {
        let mut readers = self.stop.or(connect(&self.pull)).await?;
        let mut pace = self.pull.follow.map(|every| Pace::new(every, readers.len()));
        let mut must_resume = true;
        loop {
            if must_resume {
                self.stop.or(resume(self.store, &self.pull, &mut readers)).await?;
            }
            match self.round(&mut readers, pace.as_ref().is_none_or(Pace::polls_lists)).await {
                Err(Halt::Failed(error)) if error.kind == ErrorKind::CursorLost => {
                    tracing::warn!("{}, so it is filled again", error.message);
                    must_resume = true;
                    continue;
                }
                outcome => outcome?,
            }
            self.pull.scope.resync = false;
            must_resume = readers.values().any(Reader::has_gap);
            if must_resume {
                continue;
            }
            self.caught_up(&readers).await?;
            let Some(pace) = &mut pace else { return Ok(()) };
            let had_news = readers.values_mut().fold(false, |news, reader| reader.take_news() | news);
            let pause = tokio::time::sleep(pace.after_poll(had_news));
            tokio::select! {
                () = pause => {}
                () = self.stop.signal() => return Err(Halt::Stopped),
            }
            must_resume = readers.values().any(Reader::should_resume);
        }
    }

    /// Finishes every listing, and then applies the changes since each began.
    async fn round(&mut self, readers: &mut Readers, polls_lists: bool) -> Result<(), Halt> {
        for reader in readers.values_mut() {
            self.stop.or(reader.check_permissions()).await?;
        }
        for reader in readers.values_mut() {
            let listed = reader.listed_streams();
            while !reader.listed_streams().is_empty() {
                self.run(reader, async |reader, outbox| reader.list(outbox).await).await?;
            }
            // A listing that was not stored would make each later event look like a new record.
            if self.store.settings().is_dry_run() {
                reader.states.retain(|state| state.refusal.is_some() || !listed.contains(&state.stream.name));
            }
            self.apply_changes(reader, polls_lists).await?;
        }
        Ok(())
    }

    async fn apply_changes(&mut self, reader: &mut Reader, polls_lists: bool) -> Result<(), Halt> {
        loop {
            let window = self.stop.or(reader.next_events()).await?;
            let mut held = HeldChildren::default();
            for (stream, parents) in window.iter().flat_map(|window| reader.changed_parents(window)) {
                let keys =
                    self.store.known_keys(&stream, |key| key.parts().next().is_some_and(|id| parents.contains(id)));
                held.add(&stream.name, self.stop.or(keys).await?);
            }
            let apply = async |reader: &mut Reader, outbox: &Outbox| {
                if let Some(window) = &window {
                    reader.apply(window, &held, outbox).await?;
                }
                if reader.has_backlog() { Ok(()) } else { reader.poll(polls_lists, outbox).await }
            };
            self.run(reader, apply).await?;
            if !reader.has_backlog() {
                return Ok(());
            }
        }
    }

    /// Stores all that `work` sends, while it goes on reading.
    async fn run(
        &mut self,
        reader: &mut Reader,
        work: impl AsyncFnOnce(&mut Reader, &Outbox) -> Result<()>,
    ) -> Result<(), Halt> {
        let readable = reader.states.iter().filter(|state| state.refusal.is_none());
        let (outbox, source) = Outbox::open();
        let run = Run {
            streams: readable.map(|state| state.stream.clone()).collect(),
            source: Box::new(source),
            policy: self.pull.policy,
            rejects: self.pull.rejects.for_next_run(),
        };
        let reading = async {
            let outcome = work(reader, &outbox).await;
            outbox.close(outcome).await;
            std::future::pending().await
        };
        let storing = crate::pipeline::run_with(
            self.store,
            run,
            self.stop.signal(),
            |report, _| (self.stored)(report),
            self.hooks,
        );
        let summary = tokio::select! {
            summary = storing => summary?,
            never = reading => never,
        };
        summary.tallies.into_iter().for_each(|(name, tally)| *self.total.tallies.entry(name).or_default() += tally);
        self.total.rejected += summary.rejected;
        if summary.end == End::Complete { Ok(()) } else { Err(Halt::Stopped) }
    }

    /// Ends a poll. A refusal ends the pull too, unless it is following and has other streams to follow.
    async fn caught_up(&mut self, readers: &Readers) -> Result<(), Halt> {
        let states = || readers.values().flat_map(|reader| &reader.states);
        let refused: Vec<_> = states().filter_map(|state| Some((&state.stream, state.refusal.as_ref()?))).collect();
        if refused.len() < self.pull.streams.len() {
            let report = self.hooks.caught_up(self.store).await?;
            report.iter().for_each(|it| *self.total.tallies.entry(it.stream.clone()).or_default() += it.tally);
            (self.stored)(&report)?;
        }
        for &(stream, refusal) in &refused {
            self.store.report_health([stream.as_ref()], Some(refusal)).await;
        }
        // They are reported together, so that a webhook that is down holds a poll up only once.
        let well: Vec<_> = states().filter(|state| state.refusal.is_none()).map(|it| it.stream.as_ref()).collect();
        if !well.is_empty() {
            self.store.report_health(well, None).await;
        }
        if self.pull.follow.is_some() && refused.is_empty() {
            self.show_life().await;
        }
        let goes_on = self.pull.follow.is_some() && refused.len() < self.pull.streams.len();
        let Some((_, first)) = refused.first().filter(|_| !goes_on) else { return Ok(()) };
        let messages: indexmap::IndexSet<_> = refused.iter().map(|(_, refusal)| refusal.message.as_str()).collect();
        Err(Halt::Refused(Error::clone(first)))
    }

    async fn show_life(&mut self) {
        if self.logged_at.is_none_or(|logged_at| logged_at.elapsed() >= QUIET_LOG_GAP) {
            self.logged_at = Some(Instant::now());
            tracing::info!("{} up to date with Stripe", crate::text::in_seconds(jiff::Timestamp::now()));
        }
        self.store.heartbeat().await;
    }
}

async fn connect(pull: &Pull) -> Result<Readers> {
    let mut readers = Readers::new();
    for StripeStream { credentials, .. } in &pull.streams {
        if !readers.contains_key(&credentials.account) {
            let warnings = crate::error::Warnings::default();
            let account = Account::identify(credentials.clone(), &warnings).await?;
            readers.insert(
                credentials.account.clone(),
                Reader::new(account, crate::finance::derived::enricher, &warnings),
            );
        }
    }
    Ok(readers)
}

/// Finds where each stream stands. It fails before any row is written if a tab is another account's, or in other units.
async fn resume(store: &mut Store, pull: &Pull, readers: &mut Readers) -> Result<()> {
    store.refresh().await?;
    for (account, reader) in readers {
        let own = pull.streams.iter().filter(|it| it.credentials.account == *account);
        reader.resume(own.map(|it| (it.resource, &it.stream, store.tab_state(&it.stream))), &pull.scope)?;
        for state in &mut reader.states {
            let stream = &state.stream;
            if stream.mode == Mode::Replace {
                state.rows_before = store.keys_where(stream, |_| false).await?.1;
            } else if stream.mode == Mode::FullCdc
                && store.cursor(stream).is_none()
                && store.keys_where(stream, |_| false).await?.1 > 0
            {
                tracing::warn!(
                    "tab {:?} has rows from before this backfill. Those that Stripe has deleted stay until `--resync`",
                    stream.tab
                );
            }
        }
    }
    Ok(())
}
