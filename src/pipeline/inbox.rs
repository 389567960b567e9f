//! The hand-over between a source and the task that flushes. A full buffer holds the source up.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use indexmap::IndexMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::buffer::{Buffer, FlushPolicy};
use super::receipt::Receipt;
use super::rejects::{Reject, Rejects};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::flush::Flushed;
use crate::google::state::SpreadsheetState;
use crate::load::{self, LoadEnd, generation};
use crate::model::cell::CellKind;
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::notation::Notations;
use crate::model::stream::Stream;

/// Why no more input comes.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Complete,
    Cancelled,
    Failed(Error),
}

/// An observer is told of each flush, with the checkpoints that it releases. Its error ends the run.
pub type Observer = Box<dyn FnMut(&Flushed, &[String]) -> Result<()> + Send>;

/// What the source and the flushing task share.
pub struct Shared {
    pub buffer: Buffer,
    /// The spreadsheet has been read, and the streams fit their tabs.
    pub is_open: bool,
    pub end: Option<End>,
    /// The run's streams so far, and those of them that the source cannot give, by name.
    pub streams: IndexMap<String, Arc<Stream>>,
    pub failures: IndexMap<String, Error>,
    /// How many times the source has asked for all to be stored, and how many of those have been answered.
    pub flushes_asked: u64,
    pub flushes_answered: u64,
    /// How the flushing task has ended.
    pub outcome: Option<Result<()>>,
    /// What has been stored since the source last took a receipt.
    pub receipt: Receipt,
}

/// The [`Sink`] of a run. The source adds to the buffer through it, and the flushing task takes from it.
pub struct Inbox {
    shared: Mutex<Shared>,
    rejects: Mutex<Rejects>,
    warnings: Warnings,
    /// The tabs as the run found them, once the spreadsheet has been read.
    pub(crate) tabs: OnceLock<SpreadsheetState>,
    /// A source waits on the first if it has a thread of its own, and otherwise on the second.
    wake_thread: Condvar,
    wake_source: Notify,
    pub(super) wake_flusher: Notify,
}

impl Sink for Inbox {
    fn send(&self, event: Event<'_>) -> Result<()> {
        let mut shared = self.shared();
        // The end of a stream takes no room, and waiting for some would cost a flush of its own.
        if !matches!(
            event,
            Event::Complete { .. } | Event::PresumedComplete { .. } | Event::FeedComplete { .. } | Event::Fail { .. }
        ) {
            shared = self
                .wake_thread
                .wait_while(shared, |shared| !shared.has_room())
                .unwrap_or_else(PoisonError::into_inner);
        }
        drop(shared);
        self.accept(event)
    }

    fn column_kinds(&self, stream: &Stream) -> BTreeMap<String, CellKind> {
        let tab = self.tabs.wait().own_tab(stream).into_iter();
        tab.flat_map(|(_, tab)| &tab.columns).filter_map(|column| Some((column.0.clone(), column.1?))).collect()
    }

    fn key(&self, stream: &Stream) -> Option<Vec<String>> {
        self.tabs.wait().own_tab(stream).map(|(_, tab)| tab.key.clone())
    }

    fn notations(&self, stream: &Stream) -> Notations {
        self.tabs.wait().own_tab(stream).map(|(_, tab)| tab.notations.clone()).unwrap_or_default()
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }
}

impl Shared {
    /// Once the input has ended, a source is let through to hear so.
    pub fn has_room(&self) -> bool {
        self.end.is_some() || !self.buffer.is_full()
    }

    /// The streams that the source has not given up on.
    pub fn working_streams(&self) -> Vec<Arc<Stream>> {
        self.streams.values().filter(|stream| !self.failures.contains_key(&stream.name)).cloned().collect()
    }

    /// The error for a source that goes on after the run has ended.
    pub fn why_ended(&self) -> Error {
        match &self.outcome {
            Some(Err(error)) => error.clone(),
            _ => Error::new(ErrorKind::Stopped, "the run has stopped"),
        }
    }
}

impl Inbox {
    pub fn new(streams: Vec<Arc<Stream>>, policy: FlushPolicy, rejects: Rejects, warnings: Warnings) -> Self {
        let shared = Shared {
            buffer: Buffer::new(policy),
            is_open: false,
            end: None,
            streams: streams.into_iter().map(|stream| (stream.name.clone(), stream)).collect(),
            failures: IndexMap::new(),
            flushes_asked: 0,
            flushes_answered: 0,
            outcome: None,
            receipt: Receipt::default(),
        };
        Self {
            shared: Mutex::new(shared),
            rejects: Mutex::new(rejects),
            warnings,
            tabs: OnceLock::new(),
            wake_thread: Condvar::new(),
            wake_source: Notify::new(),
            wake_flusher: Notify::new(),
        }
    }

    /// Takes an event in, whether or not there is room. It blocks only for a stream with generations, and only until
    /// the spreadsheet has been read.
    pub fn accept(&self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Begin { stream } => {
                let is_unnumbered =
                    self.tabs_for(stream).is_some_and(|tabs| load::needs_first_generation(stream, tabs));
                self.add(|buffer| if is_unnumbered { buffer.touch(stream) } else { buffer.declare(stream) })
            }
            Event::Change { stream, mut change } => {
                generation::refuse_reserved_field(stream, &change)?;
                let tabs = self.tabs_for(stream);
                let mut room = Ok(());
                self.add(|buffer| {
                    buffer.loads.of(stream).see(stream, &mut change, tabs);
                    buffer.push(stream, change, Instant::now);
                    room = self.tabs.get().map_or(Ok(()), |known| buffer.check_room(stream, known));
                })?;
                room
            }
            Event::Retract { stream, mut change } => self.add(|buffer| {
                buffer.loads.of(stream).see(stream, &mut change, None);
                buffer.retract(stream, change, Instant::now());
            }),
            Event::Reject(bad) => self.reject(bad),
            Event::Cursor { stream, cursor } => self.add(|buffer| buffer.set_cursor(stream, cursor, Instant::now)),
            Event::Checkpoint(line) => self.add(|buffer| buffer.checkpoint(line, Instant::now)),
            Event::StreamCheckpoint { stream, line } => {
                self.add(|buffer| buffer.checkpoint_of(Some(stream), line, Instant::now))
            }
            Event::Complete { stream, may_be_empty } => {
                self.add(|buffer| buffer.loads.of(stream).end(stream, LoadEnd::Confirmed { may_be_empty }))
            }
            Event::PresumedComplete { stream } => {
                self.add(|buffer| buffer.loads.of(stream).end(stream, LoadEnd::Presumed))
            }
            Event::FeedComplete { stream } => self.add(|buffer| buffer.loads.of(stream).end(stream, LoadEnd::OfFeed)),
            Event::DropKey { stream } => self.add(|buffer| buffer.drop_key(stream)),
            Event::Retire { stream, evidence } => {
                let tabs = self.tabs_for(stream);
                self.add(|buffer| {
                    let retirement = buffer.loads.retirement(stream, evidence, tabs, &self.warnings);
                    retirement.into_iter().for_each(|retirement| buffer.retire(retirement, Instant::now));
                })
            }
            Event::Fail { stream, error } => {
                let mut shared = self.shared();
                shared.streams.entry(stream.name.clone()).or_insert_with(|| stream.clone());
                shared.failures.insert(stream.name.clone(), error);
                Ok(())
            }
        }
    }

    /// Fails with the record's error, or under `on_bad_record: skip` keeps it in the rejects file so that reading can go
    /// on. Only a fault of the record itself is ever skipped.
    fn reject(&self, bad: BadRecord<'_>) -> Result<()> {
        let BadRecord { stream, place, raw, error, identity } = bad;
        if !matches!(error.kind, ErrorKind::Record | ErrorKind::Input) || !self.rejects().skips(stream.map(Arc::as_ref))
        {
            return Err(error.at(place));
        }
        let mut rejects = self.rejects();
        self.add(|_| {})?;
        let name = stream.map(|stream| stream.name.as_str());
        rejects.add(
            &Reject { place: &place.to_string(), stream: name, reason: &error.message, record: raw },
            &self.warnings,
        )?;
        drop(rejects);

        self.shared().receipt.rejected += 1;
        let tabs = stream.and_then(|stream| self.tabs_for(stream));
        self.add(|buffer| {
            buffer.withdraw_retraction_before(stream.map(Arc::as_ref), &identity, &self.warnings);
            let (stream, key) = match (stream, identity) {
                (Some(stream), Identity::Key(key)) => (stream, Some(key)),
                (Some(stream), Identity::NoKey) => (stream, None),
                (None, _) | (_, Identity::Unknown) => return buffer.loads.has_unreadable = true,
            };
            if let Some(change) = buffer.loads.of(stream).skip(stream, key, tabs) {
                buffer.push(stream, change, Instant::now);
            }
        })
    }

    /// Only a stream with generations needs the tabs, and so waits until they have been read.
    fn tabs_for(&self, stream: &Stream) -> Option<&SpreadsheetState> {
        stream.generation.map(|_| self.tabs.wait())
    }

    /// Wakes the flushing task if the addition changes when a flush is due.
    pub(super) fn add(&self, add: impl FnOnce(&mut Buffer)) -> Result<()> {
        let mut shared = self.shared();
        if shared.end.is_some() {
            return Err(shared.why_ended());
        }
        let due = shared.buffer.due_at();
        add(&mut shared.buffer);
        if shared.buffer.due_at() != due {
            self.wake_flusher.notify_one();
        }
        Ok(())
    }

    /// Ends the input. Only the first call counts.
    pub fn end(&self, end: End) {
        self.shared().end.get_or_insert(end);
        self.wake_source();
        self.wake_flusher.notify_one();
    }

    pub(super) fn wake_source(&self) {
        self.wake_thread.notify_all();
        self.wake_source.notify_waiters();
    }

    /// Waits as [`Sink::send`] does, for a source that has no thread of its own.
    pub async fn room(&self) {
        self.wait_until(Shared::has_room).await;
    }

    /// Waits until the spreadsheet has been read, or the run has ended.
    pub async fn opened(&self) {
        self.wait_until(|shared| shared.is_open || shared.outcome.is_some()).await;
    }

    pub(super) async fn wait_until(&self, is_so: impl Fn(&Shared) -> bool) {
        loop {
            let woken = self.wake_source.notified();
            if is_so(&self.shared()) {
                return;
            }
            woken.await;
        }
    }

    pub(super) fn shared(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn rejects(&self) -> MutexGuard<'_, Rejects> {
        self.rejects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
