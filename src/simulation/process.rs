//! One sheetsync process on the paused clock: the real store and run loop, with a source on the same thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value as Json;
use tokio::time::{Instant, sleep};

use super::BOOK;
use super::script::SourceChange;
use crate::convert::{Fields, RecordConverter};
use crate::error::{Result, Warnings};
use crate::google::{Client, Connection, Credentials};
use crate::model::change::Op;
use crate::model::event::{Event, Sink};
use crate::model::stream::{OnBadRecord, Stream};
use crate::net::http::Transport;
use crate::net::secret::Secret;
use crate::pipeline::rejects::Rejects;
use crate::pipeline::{self, BufferHandle, End, FlushPolicy};
use crate::store::{Settings, Store};

/// The Unix time at which every simulation starts.
pub const EPOCH: Duration = Duration::from_secs(1_800_000_000);
/// How often a source that is held up by a full buffer looks again.
const POLL: Duration = Duration::from_millis(200);

pub fn on_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, future)
}

/// `start` is the instant of [`EPOCH`].
pub fn store(wire: Arc<dyn Transport>, calls_per_minute: u32, start: Instant, mut settings: Settings) -> Store {
    let connection = Connection {
        api_url: "http://127.0.0.1".into(),
        token_url: None,
        credentials: Credentials::AccessToken(Secret::new("emulator")),
        quota_project: None,
        reads_per_minute: calls_per_minute,
        writes_per_minute: calls_per_minute,
    };
    settings.clock = Arc::new(move || Timestamp::UNIX_EPOCH + EPOCH + start.elapsed());
    Store::new(Client::new(connection, wire).with_time(EPOCH + start.elapsed()), BOOK.into(), settings)
}

/// Runs the pipeline until `source` has ended and all is stored. `release` is given the checkpoints of each flush.
pub async fn run(
    store: &mut Store,
    streams: &[Arc<Stream>],
    interval: Duration,
    source: impl AsyncFnOnce(ScriptedInput<'_>) -> Result<()>,
    mut release: impl FnMut(Vec<usize>),
) -> Result<()> {
    let max_request_bytes = store.settings().max_request_bytes;
    let policy = FlushPolicy { interval, max_request_bytes, at_checkpoints: false, at_end_only: false };
    let handle = BufferHandle::new(policy, Rejects::new(PathBuf::new(), OnBadRecord::Fail));
    let read = async {
        let complete = |stream| handle.send(Event::Complete { stream, may_be_empty: false });
        let outcome = source(ScriptedInput(&handle)).await.and_then(|()| streams.iter().try_for_each(complete));
        handle.end(outcome.map_or_else(End::Failed, |()| End::Complete));
        std::future::pending().await
    };
    let hooks = &mut ();
    let drain = pipeline::drain(store, &handle, streams, policy, hooks, |_, checkpoints| {
        release(checkpoints.iter().map(|line| line.parse().unwrap()).collect());
        Ok(())
    });
    tokio::select! {
        biased;
        never = read => never,
        summary = drain => summary.map(drop),
    }
}

/// Sends events for a source that waits where a reader's thread would block.
pub struct ScriptedInput<'a>(&'a BufferHandle);

impl ScriptedInput<'_> {
    /// Each of the other methods needs room first.
    pub async fn room(&self) {
        while self.0.is_full() {
            sleep(POLL).await;
        }
    }

    pub fn declare(&self, stream: &Arc<Stream>) -> Result<()> {
        self.0.send(Event::Begin { stream })
    }

    pub fn push(&self, stream: &Arc<Stream>, event: &SourceChange) -> Result<()> {
        let json = Json::from_iter(event.fields()).to_string();
        let op = if event.deletes && !event.is_left_out { Op::Delete } else { Op::Put };
        let change =
            RecordConverter::new(stream.clone(), &Warnings::default()).change(op, &Fields::parse(&json).unwrap())?;
        self.0.send(Event::Change { stream, change })
    }

    pub fn checkpoint(&self, number: usize) -> Result<()> {
        self.0.send(Event::Checkpoint(number.to_string()))
    }
}
