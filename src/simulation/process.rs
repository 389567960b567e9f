//! One sheetsync process on the paused clock: the real store and run loop, with a source on the same thread.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value as Json;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::BOOK;
use super::edits::TAG;
use super::script::SourceChange;
use crate::convert::{Fields, RecordConverter};
use crate::error::{Result, Warnings};
use crate::flush::{Flushed, Flusher};
use crate::google::{Client, Connection};
use crate::model::change::Op;
use crate::model::event::Event;
use crate::model::stream::{OnBadRecord, Stream};
use crate::net::http::Transport;
use crate::pipeline::{End, FlushPolicy, Inbox, Rejects, Run, RunOptions, Spreadsheet};
use crate::status::Alerts;
use crate::store::{Settings, Store};

/// The Unix time at which every simulation starts.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);

pub fn on_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, future)
}

/// `start` is the instant of [`EPOCH`].
pub fn flusher(wire: Arc<dyn Transport>, calls_per_minute: u32, start: Instant, mut settings: Settings) -> Flusher {
    let connection = Connection::emulated(calls_per_minute);
    settings.clock = Arc::new(move || Timestamp::UNIX_EPOCH + EPOCH + start.elapsed());
    let client = Client::new(connection, wire).with_time(EPOCH + start.elapsed());
    Flusher::new(Store::new(client, BOOK.into(), settings, crate::migrate::run), None)
}

pub fn spreadsheet(flusher: Flusher, interval: Duration) -> Spreadsheet {
    let policy = FlushPolicy::new(interval, flusher.store.settings());
    Spreadsheet::new(flusher, Alerts::default(), policy, Rejects::new(PathBuf::new(), OnBadRecord::Fail))
}

/// Runs the pipeline until `source` has ended and all is stored. `release` is given the checkpoints of each flush.
/// Dropping the future kills the process at once.
pub async fn run(
    sheet: &Spreadsheet,
    streams: &[Arc<Stream>],
    source: impl AsyncFnOnce(ScriptedInput<'_>) -> Result<()>,
    mut release: impl FnMut(Vec<usize>),
) -> Result<()> {
    let (released, mut checkpoints) = mpsc::unbounded_channel();
    let observer = move |_: &Flushed, lines: &[String]| {
        Ok(_ = released.send(lines.iter().map(|line| line.parse().unwrap()).collect()))
    };
    let options = RunOptions { observer: Some(Box::new(observer)), starts_from_cache: true, ..RunOptions::default() };
    let run = Run::new(sheet, streams.to_vec(), Arc::new(Mutex::new(options)));
    let inbox = &*run.inbox;
    let read = async {
        let complete = |stream| inbox.accept(Event::Complete { stream, may_be_empty: false });
        let outcome = source(ScriptedInput(inbox)).await.and_then(|()| streams.iter().try_for_each(complete));
        inbox.end(outcome.map_or_else(End::Failed, |()| End::Complete));
        std::future::pending().await
    };
    // The oracle must see a checkpoint before anything else happens, so each poll of the run is followed by its releases.
    let mut drive = std::pin::pin!(run.drive());
    let drive = std::future::poll_fn(|context| {
        let polled = drive.as_mut().poll(context);
        std::iter::from_fn(|| checkpoints.try_recv().ok()).for_each(&mut release);
        polled
    });
    tokio::select! {
        biased;
        never = read => never,
        () = drive => run.outcome(),
    }
}

/// Sends events for a source that waits where a reader's thread would block.
pub struct ScriptedInput<'a>(&'a Inbox);

impl ScriptedInput<'_> {
    /// Each of the other methods needs room first.
    pub async fn room(&self) {
        self.0.room().await;
    }

    pub fn declare(&self, stream: &Arc<Stream>) -> Result<()> {
        self.0.accept(Event::Begin { stream })
    }

    /// `tag` is the value of the editable field, if the stream has it.
    pub fn push(&self, stream: &Arc<Stream>, event: &SourceChange, tag: Option<String>) -> Result<()> {
        let json = Json::from_iter(event.fields().into_iter().chain(tag.map(|tag| (TAG, tag.into())))).to_string();
        let op = match event {
            SourceChange { deletes: true, is_left_out: false, .. } => Op::Delete,
            SourceChange { is_patch: true, .. } => Op::Patch,
            _ => Op::Put,
        };
        let change =
            RecordConverter::new(stream.clone(), &Warnings::default()).change(op, &Fields::parse(&json).unwrap())?;
        self.0.accept(Event::Change { stream, change })
    }

    /// Says that a numbered load is whole.
    pub fn retire(&self, stream: &Arc<Stream>) -> Result<()> {
        self.0.accept(Event::Retire { stream, evidence: crate::model::event::Evidence::Confirmed })
    }

    /// A stream with generations can be sent only once the spreadsheet has been read.
    pub async fn opened(&self) {
        self.0.opened().await;
    }

    pub fn checkpoint(&self, number: usize) -> Result<()> {
        self.0.accept(Event::Checkpoint(number.to_string()))
    }
}
