//! The hand-over between the thread that reads input and the task that flushes. A full buffer blocks the reader.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::buffer::{Buffer, FlushPolicy};
use super::rejects::{Reject, Rejects};
use crate::error::{Error, ErrorKind, Result, Warnings};
use crate::google::state::SpreadsheetState;
use crate::load::retire::{Retirement, Stamper, refuse_reserved_field, warn_of_unnumbered_rows};
use crate::load::seen::MirrorState;
use crate::model::cell::CellKind;
use crate::model::change::{Change, Op};
use crate::model::event::{BadRecord, Event, Identity, Sink};
use crate::model::key::Key;
use crate::model::notation::Notations;
use crate::model::stream::{Mode, Stream};

/// Why no more input comes.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Complete,
    Interrupted,
    Failed(Error),
}

pub struct Shared {
    pub buffer: Buffer,
    pub mirror: MirrorState,
    stamper: Stamper,
    pub end: Option<End>,
}

impl Shared {
    /// Notes a skipped record, which keeps its row under `mirror` and `replace`, and in a new generation.
    fn spare_row(&mut self, stream: &Arc<Stream>, key: Option<Key>, tabs: Option<&SpreadsheetState>) {
        if let Some(renewal) = tabs.and_then(|tabs| self.stamper.spare(stream, key.clone(), tabs)) {
            self.buffer.push(stream, renewal, Instant::now);
        }
        self.mirror.count(stream, key.as_ref(), false);
        self.mirror.has_skipped = true;
        match key {
            _ if stream.mode != Mode::Replace || stream.key.is_empty() => {}
            Some(key) => self.buffer.push(stream, Change { op: Op::Patch, ..Change::sweep(key) }, Instant::now),
            None => self.mirror.has_unreadable = true,
        }
    }

    fn retire(&mut self, stream: &Arc<Stream>, is_confirmed: bool) {
        if self.mirror.has_unreadable || self.stamper.has_unknown(stream) {
            let name = &stream.name;
            return tracing::warn!(
                "stream {name:?}: old rows stay, since the key of a skipped record could not be read"
            );
        }
        let is_confirmed = is_confirmed && !self.mirror.has_skipped;
        self.buffer.retire(Retirement { stream: stream.clone(), is_confirmed }, Instant::now);
    }
}

/// The [`Sink`] of a run. The reader adds to the buffer through it, and the flusher takes from it.
pub struct BufferHandle {
    state: Mutex<Shared>,
    rejects: Mutex<Rejects>,
    /// This is set once the spreadsheet has been read.
    pub tabs: OnceLock<SpreadsheetState>,
    room: Condvar,
    warnings: Warnings,
    pub wake_flusher: Notify,
}

impl Sink for BufferHandle {
    fn send(&self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Begin { stream } if stream.generation.is_some() && !stream.is_atomic() => {
                let knows_one = self.tabs.wait().own_tab(stream).is_some_and(|(_, tab)| tab.generations.is_some());
                if knows_one { Ok(()) } else { self.add(|state| state.buffer.touch(stream)) }
            }
            Event::Begin { stream } => self.add(|state| state.buffer.declare(stream)),
            Event::Change { stream, mut change } => {
                refuse_reserved_field(stream, &change)?;
                let tabs = self.tabs_for(stream);
                self.add(|state| {
                    tabs.into_iter().for_each(|tabs| state.stamper.stamp(stream, &mut change, tabs));
                    state.mirror.count(stream, change.key.as_ref(), !change.op.deletes());
                    state.buffer.push(stream, change, Instant::now);
                })
            }
            Event::Retract { stream, change } => self.add(|state| {
                state.mirror.count(stream, change.key.as_ref(), false);
                state.buffer.retract(stream, change, Instant::now());
            }),
            Event::Reject(bad) => self.reject(bad),
            Event::Cursor { stream, cursor } => self.add(|state| state.buffer.set_cursor(stream, cursor, Instant::now)),
            Event::Checkpoint(line) => self.add(|state| state.buffer.checkpoint(line, Instant::now)),
            Event::StreamCheckpoint { stream, line } => {
                self.add(|state| state.buffer.checkpoint_of(Some(stream), line, Instant::now))
            }
            Event::Retire { stream, is_confirmed } => {
                self.tabs_for(stream).into_iter().for_each(|tabs| warn_of_unnumbered_rows(stream, tabs));
                self.add(|state| state.retire(stream, is_confirmed))
            }
            Event::PresumedComplete { stream } => {
                let mut state = self.state();
                state.buffer.complete(stream);
                state.mirror.presumed.insert(stream.name.clone());
                Ok(())
            }
            // It takes no room, and waiting for some would cost a flush of its own.
            Event::Complete { stream, may_be_empty } => {
                let mut state = self.state();
                state.buffer.complete(stream);
                state.mirror.complete(stream, may_be_empty);
                Ok(())
            }
        }
    }

    fn column_kinds(&self, stream: &Stream) -> BTreeMap<String, CellKind> {
        let tab = self.tabs.wait().own_tab(stream).into_iter();
        tab.flat_map(|(_, tab)| &tab.columns).filter_map(|column| Some((column.0.clone(), column.1?))).collect()
    }

    fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    fn notations(&self, stream: &Stream) -> Notations {
        self.tabs.wait().own_tab(stream).map(|(_, tab)| tab.notations.clone()).unwrap_or_default()
    }
}

impl BufferHandle {
    pub(crate) fn new(policy: FlushPolicy, rejects: Rejects) -> Self {
        Self {
            state: Mutex::new(Shared {
                buffer: Buffer::new(policy),
                mirror: MirrorState::default(),
                stamper: Stamper::default(),
                end: None,
            }),
            rejects: Mutex::new(rejects),
            tabs: OnceLock::new(),
            room: Condvar::new(),
            warnings: Warnings::default(),
            wake_flusher: Notify::new(),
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
        if self.state().end.is_some() {
            return Err(stopped());
        }
        let name = stream.map(|stream| stream.name.as_str());
        rejects.add(&Reject { place: &place.to_string(), stream: name, reason: &error.message, record: raw })?;
        drop(rejects);
        self.state().buffer.withdraw_retraction_before(stream.map(Arc::as_ref), &identity);
        let tabs = stream.and_then(|stream| self.tabs_for(stream));
        match (stream, identity) {
            (Some(stream), Identity::Key(key)) => self.add(|state| state.spare_row(stream, Some(key), tabs)),
            (Some(stream), Identity::NoKey) => self.add(|state| state.spare_row(stream, None, tabs)),
            (None, _) | (_, Identity::Unknown) => {
                self.state().mirror.has_unreadable = true;
                Ok(())
            }
        }
    }

    /// Only a stream with generations needs the tabs, and so waits until they have been read.
    fn tabs_for(&self, stream: &Stream) -> Option<&SpreadsheetState> {
        stream.generation.map(|_| self.tabs.wait())
    }

    /// Waits for room in the buffer, and wakes the flusher if the addition changes when a flush is due.
    fn add(&self, add: impl FnOnce(&mut Shared)) -> Result<()> {
        let waits = |state: &mut Shared| state.end.is_none() && state.buffer.is_full();
        let mut state = self.room.wait_while(self.state(), waits).unwrap_or_else(PoisonError::into_inner);
        if state.end.is_some() {
            return Err(stopped());
        }
        let due = state.buffer.due_at();
        add(&mut state);
        if state.buffer.due_at() != due {
            self.wake_flusher.notify_one();
        }
        Ok(())
    }

    /// Whether adding would block, which a source on the flushing thread must not do.
    #[cfg(test)]
    pub fn is_full(&self) -> bool {
        self.state().buffer.is_full()
    }

    /// Ends the input. Only the first call counts.
    pub fn end(&self, end: End) {
        self.state().end.get_or_insert(end);
        self.room.notify_all();
        self.wake_flusher.notify_one();
    }

    pub fn state(&self) -> MutexGuard<'_, Shared> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rejects(&self) -> MutexGuard<'_, Rejects> {
        self.rejects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn made_room(&self) {
        self.room.notify_all();
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Io, "the run has stopped")
}
