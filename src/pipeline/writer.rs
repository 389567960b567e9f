//! The one way in for programs and sources: a [`Writer`] takes changes, and says when they are durable.

use std::sync::{Arc, Mutex, PoisonError};

use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value as Json;
use tokio::task::JoinHandle;

use super::driver::{BatchEditor, Run, RunOptions};
use super::inbox::{End, Inbox};
use super::receipt::Receipt;
use super::spreadsheet::Spreadsheet;
use crate::convert::{Action, Fields, Incoming, RecordConverter};
use crate::error::{Error, ErrorKind, Result};
use crate::flush::{Flushed, describe_key};
use crate::model::batch::Intent;
use crate::model::event::Event;
use crate::model::key::Key;
use crate::model::stream::{Stream, distinct_tabs};
use crate::tab::metadata;
use crate::text::{count, list_truncated};

/// A cursor is kept in its tab's metadata, which it shares with the columns.
const MAX_CURSOR_CHARACTERS: usize = 800;

/// Takes the changes of some streams, and stores them in batches from a task of its own.
///
/// `Ok` from [`upsert`](Self::upsert) and its like means that a change is *accepted*. Only a [`Receipt`] means that it
/// is *durable*. Delivery is at least once: after a failure, send again all that no receipt covers. That leaves each tab
/// as it should be, provided that a stream without a key sends its records in the same order.
///
/// The changes to one key apply in the order sent, unless their versions say otherwise. A writer that has failed
/// refuses all further changes. One that is dropped stores what it has accepted if the runtime lives that long, and
/// completes no `mirror` or `replace`.
pub struct Writer {
    pub(super) run: Arc<Run>,
    task: JoinHandle<()>,
    /// The converter of each stream that has had a record, by its name.
    converters: Mutex<HashMap<String, RecordConverter>>,
    /// The full loads that this writer's caller has begun, and that end with its input.
    unfinished: IndexMap<String, Arc<Stream>>,
    /// The sum of the receipts that have been taken.
    total: Receipt,
    pub(super) has_read_cursor: bool,
    /// A writer that no source owns tells people how each flush went.
    reports_flushes: bool,
}

impl Spreadsheet {
    /// Starts writing these streams. It fails if one of them does not fit its tab, as when the tab has another key.
    pub async fn writer(&self, streams: impl IntoIterator<Item = Stream>) -> Result<Writer> {
        self.forget_tabs().await;
        let mut writer = Writer::start(self, streams.into_iter().collect(), Arc::default())?;
        writer.reports_flushes = true;
        writer.opened().await?;
        Ok(writer)
    }
}

impl Writer {
    pub(super) fn start(sheet: &Spreadsheet, streams: Vec<Stream>, options: Arc<Mutex<RunOptions>>) -> Result<Self> {
        distinct_tabs(&streams)?;
        let run = Arc::new(Run::new(sheet, streams.into_iter().map(Arc::new).collect(), options));
        let task = tokio::spawn({
            let run = run.clone();
            async move { run.drive().await }
        });
        Ok(Self {
            run,
            task,
            converters: Mutex::default(),
            unfinished: IndexMap::new(),
            total: Receipt::default(),
            has_read_cursor: false,
            reports_flushes: false,
        })
    }

    /// Adds a record, or replaces the one with its key. The record must serialize as a JSON object.
    pub async fn upsert(&mut self, stream: &str, record: &(impl Serialize + ?Sized)) -> Result<()> {
        self.write(stream, Action::Upsert, serde_json::to_string(record)).await
    }

    /// As [`upsert`](Self::upsert), but the fields that the record lacks keep their cells.
    pub async fn patch(&mut self, stream: &str, record: &(impl Serialize + ?Sized)) -> Result<()> {
        self.write(stream, Action::Patch, serde_json::to_string(record)).await
    }

    /// Deletes the record with this key, whatever its version. `key` has a value for each of the key's fields.
    pub async fn delete(&mut self, stream: &str, key: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        let fields = self.stream(stream)?.key.clone();
        let parts = key.into_iter().map(|part| serde_json::value::to_raw_value(&part)).collect::<Result<Vec<_>, _>>();
        if let Some(parts) = parts.as_ref().ok().filter(|parts| parts.len() != fields.len()) {
            let problem = format!(
                "stream {stream:?} has {}, and the delete gives {}",
                describe_key(&fields),
                count(parts.len(), "value")
            );
            return Err(Error::new(ErrorKind::Record, problem).advise("Give one value for each field of the key."));
        }
        let record =
            parts.and_then(|parts| serde_json::to_string(&fields.iter().zip(parts).collect::<IndexMap<_, _>>()));
        self.write(stream, Action::Delete, record).await
    }

    /// Deletes a record by the key in it. If it has a version, a newer record stays, and an older one cannot come back.
    pub async fn delete_record(&mut self, stream: &str, record: &(impl Serialize + ?Sized)) -> Result<()> {
        self.write(stream, Action::Delete, serde_json::to_string(record)).await
    }

    /// Says that all of a `mirror` or `replace` stream's records have been sent, even if there were none. The next flush
    /// removes the others, and a later record begins a new load. [`finish`](Self::finish) does this by itself for each
    /// such stream that has had a record.
    pub async fn complete(&mut self, stream: &str) -> Result<Receipt> {
        let stream = self.stream(stream)?;
        self.unfinished.shift_remove(&stream.name);
        self.ready().await.accept(Event::Begin { stream: &stream })?;
        self.ready().await.accept(Event::Complete { stream: &stream, may_be_empty: true })?;
        self.flush().await
    }

    /// The cursor that was last stored with the stream's rows, from which a source can resume. A `mirror` or
    /// `replace` stream has none, since each of its loads must be whole.
    pub async fn cursor(&mut self, stream: &str) -> Result<Option<Json>> {
        let stream = self.resumable(stream)?;
        self.opened().await?;
        self.has_read_cursor = true;
        Ok(self.sheet().session().await.known().cursor(&stream).cloned())
    }

    /// Stores a cursor in the same commit as the last change before it. Its JSON may have 800 characters.
    pub async fn set_cursor(&mut self, stream: &str, cursor: impl Into<Json>) -> Result<()> {
        let (stream, cursor) = (self.resumable(stream)?, cursor.into());
        if metadata::characters(&cursor.to_string()) > MAX_CURSOR_CHARACTERS {
            let problem = format!("stream {:?}: the cursor has over {MAX_CURSOR_CHARACTERS} characters", stream.name);
            return Err(Error::new(ErrorKind::Record, problem).advise("Keep only the position to resume from in it."));
        }
        self.ready().await.accept(Event::Cursor { stream: &stream, cursor })
    }

    /// Waits until every change so far is in its tab, and returns what has been stored since the last receipt.
    ///
    /// A `replace` stream is the exception: it lands in one commit, once it is [`complete`](Self::complete).
    pub async fn flush(&mut self) -> Result<Receipt> {
        let stored = self.store_all().await;
        if self.reports_flushes {
            self.report(&stored).await;
        }
        stored?;
        let receipt = self.take_receipt();
        self.total.add(receipt.clone());
        Ok(receipt)
    }

    /// Ends the input, and waits until all of it is stored. Returns what the writer has stored in all.
    pub async fn finish(mut self) -> Result<Receipt> {
        let outcome = self.end(End::Complete).await;
        self.report(&outcome).await;
        outcome.and(self.verdict()).map(|()| self.take_total())
    }

    async fn write(&mut self, stream: &str, action: Action, json: serde_json::Result<String>) -> Result<()> {
        let stream = self.stream(stream)?;
        if action == Action::Delete && Intent::of(&stream) == Intent::Replace {
            let problem = format!("stream {:?} has mode replace, so it takes no delete", stream.name);
            return Err(Error::new(ErrorKind::Config, problem).advise("Send all the other records, or use `full_cdc`."));
        }
        let unusable = |cause: serde_json::Error| {
            let problem = format!("stream {:?}: a record must serialize as a JSON object", stream.name);
            Error::new(ErrorKind::Record, problem).caused_by(cause)
        };
        let sent = match json.map_err(unusable) {
            Ok(json) => match Fields::from_json(&json) {
                Ok(fields) => self.send_record(&stream, "record", &json, action, &fields).await,
                Err(cause) => Err(unusable(cause)),
            },
            Err(error) => Err(error),
        };
        if Intent::of(&stream).is_full_load() {
            // The caller may go on after an error, and the row of the record that it could not send must not be deleted.
            self.run.inbox.add(|buffer| buffer.loads.of(&stream).may_lack_records |= sent.is_err()).ok();
            self.unfinished.entry(stream.name.clone()).or_insert(stream);
        }
        sent
    }

    fn stream(&self, name: &str) -> Result<Arc<Stream>> {
        let shared = self.run.inbox.shared();
        shared.streams.get(name).cloned().ok_or_else(|| {
            let known = list_truncated(shared.streams.keys().map(|known| format!("{known:?}")));
            Error::new(ErrorKind::Config, format!("the writer has no stream {name:?}"))
                .advise(format!("Its streams are {known}."))
        })
    }

    /// A full load that resumed from a cursor would delete all that came before it.
    fn resumable(&self, name: &str) -> Result<Arc<Stream>> {
        let stream = self.stream(name)?;
        if Intent::of(&stream).is_full_load() {
            let problem = format!("stream {name:?} has mode {}, which needs all of its records each time", stream.mode);
            return Err(Error::new(ErrorKind::Config, problem).advise("To resume from a cursor, use `full_cdc`."));
        }
        Ok(stream)
    }

    pub(crate) fn sheet(&self) -> &Spreadsheet {
        &self.run.sheet
    }

    /// Whether the stream's full load has had this key.
    pub(crate) fn has_sent(&self, stream: &Arc<Stream>, key: &Key) -> bool {
        self.run.inbox.shared().buffer.loads.of(stream).has_seen(key)
    }

    /// Waits until the spreadsheet has been read.
    pub(crate) async fn opened(&self) -> Result<()> {
        self.run.inbox.opened().await;
        self.run.inbox.add(|_| {})
    }

    /// Waits for room in the buffer, and returns where to send the next event.
    pub(crate) async fn ready(&self) -> &Inbox {
        self.run.inbox.room().await;
        &self.run.inbox
    }

    /// `place` names the record in a message, and `raw` is its text for the rejects file.
    pub(crate) async fn send_record(
        &self,
        stream: &Arc<Stream>,
        place: &str,
        raw: &str,
        action: Action,
        fields: &Fields<'_>,
    ) -> Result<()> {
        let inbox = self.ready().await;
        let mut converters = self.converters.lock().unwrap_or_else(PoisonError::into_inner);
        let converter = converters
            .entry_ref(&stream.name)
            .or_insert_with(|| RecordConverter::new(stream.clone(), self.sheet().warnings()));
        converter.is_atomic = inbox.shared().buffer.loads.of(stream).intent.is_atomic();
        inbox.accept(converter.event(Incoming { place: &place, raw, action, fields, loses_ties: false }))
    }

    /// Starts each stream afresh with its intent, for a source that has just read its cursors.
    pub(crate) async fn resume(&mut self, streams: Vec<(Arc<Stream>, Intent)>) -> Result<()> {
        self.has_read_cursor = true;
        self.run.open(&streams.iter().map(|(stream, _)| stream.clone()).collect::<Vec<_>>()).await?;
        self.run.inbox.shared().failures.clear();
        self.run.inbox.add(|buffer| streams.iter().for_each(|(stream, intent)| buffer.begin_load(stream, *intent)))
    }

    /// Lets `editor` see the batches of every flush from now on.
    pub(crate) async fn edit_batches_with(&self, editor: Box<dyn BatchEditor>) {
        *self.run.editor.lock().await = Some(editor);
    }

    /// Counts what a source has stored by itself.
    pub(crate) fn record(&self, flushed: Flushed) -> Result<()> {
        self.run.record(flushed)
    }

    /// Waits until every change so far is in its tab.
    pub(crate) async fn store_all(&self) -> Result<()> {
        let inbox = &self.run.inbox;
        let request = {
            let mut shared = inbox.shared();
            shared.flushes_asked += 1;
            shared.flushes_asked
        };
        inbox.wake_flusher.notify_one();
        inbox.wait_until(|shared| shared.flushes_answered >= request || shared.outcome.is_some()).await;
        let shared = inbox.shared();
        if shared.flushes_answered >= request { Ok(()) } else { Err(shared.why_ended()) }
    }

    /// Tells people that the streams have caught up, or why they have not, unless a schedule does that.
    pub(crate) async fn report(&self, outcome: &Result<()>) {
        if self.run.is_scheduled() {
            return;
        }
        let session = &mut *self.sheet().session().await;
        let Err(error) = outcome else { return self.run.report_health(session).await };
        let streams: Vec<_> = self.run.inbox.shared().streams.values().cloned().collect();
        session.report(&streams.iter().map(Arc::as_ref).collect::<Vec<_>>(), Some(error)).await;
    }

    /// Ends the input, and waits for the flushing task.
    pub(super) async fn end(&mut self, end: End) -> Result<()> {
        // A converter gives its last warnings when it is dropped.
        self.converters = Mutex::default();
        let inbox = &self.run.inbox;
        for stream in self.unfinished.values().filter(|_| end == End::Complete) {
            // If the run has ended already, its outcome says why.
            inbox.accept(Event::Complete { stream, may_be_empty: false }).ok();
        }
        inbox.end(end);
        let joined = (&mut self.task).await;
        joined.map_err(|crash| {
            Error::new(ErrorKind::Io, "the flushing task crashed, which is a bug in sheetsync").caused_by(crash)
        })?;
        self.run.outcome()
    }

    /// Fails if the source has given up on some of its streams.
    pub(super) fn verdict(&self) -> Result<()> {
        let shared = self.run.inbox.shared();
        let Some(first) = shared.failures.values().next() else { return Ok(()) };
        let messages: IndexSet<_> = shared.failures.values().map(|error| error.message.as_str()).collect();
        Err(Error { message: Vec::from_iter(messages).join("; "), ..first.clone() })
    }

    fn take_receipt(&self) -> Receipt {
        Receipt { warnings: self.sheet().warnings().take(), ..std::mem::take(&mut self.run.inbox.shared().receipt) }
    }

    pub(super) fn take_total(&mut self) -> Receipt {
        let mut total = std::mem::take(&mut self.total);
        total.add(self.take_receipt());
        total
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.run.inbox.end(End::Cancelled);
    }
}
