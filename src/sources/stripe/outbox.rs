//! The hand-over from the task that calls Stripe to the thread that converts records, which a full buffer may block.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value as Json;
use tokio::sync::mpsc;

use super::objects::{KEY, VERSION};
use crate::convert::{Action, Fields, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::model::dates::Moment;
use crate::model::dialect;
use crate::model::event::{Event, Sink};
use crate::model::stream::Stream;
use crate::sources::records::{Item, RecordSink, StreamResolver};

/// There is room for a page or two, so that the next is fetched while these are converted.
const CAPACITY: usize = 200;

enum Message {
    Record { stream: Arc<Stream>, action: Action, json: String, version: i64 },
    Progress(Arc<Stream>, Json),
    Complete(Arc<Stream>),
    End(Result<()>),
}

pub struct Outbox(mpsc::Sender<Message>);

impl Outbox {
    /// Returns an outbox, and the function that passes its messages to a sink until it is closed.
    pub fn open() -> (Self, impl FnOnce(&dyn Sink) -> Result<()> + Send + 'static) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), move |sink: &dyn Sink| deliver(receiver, sink))
    }

    /// Ends the input, as a failure if `outcome` is one.
    pub async fn close(self, outcome: Result<()>) {
        // If nobody is listening, the run has ended for a reason of its own.
        self.send(Message::End(outcome)).await.ok();
    }

    /// Sends a record as it was at `version`, in Unix seconds.
    pub(super) async fn record(&self, stream: &Arc<Stream>, action: Action, record: &Json, version: i64) -> Result<()> {
        self.send(Message::Record { stream: stream.clone(), action, json: record.to_string(), version }).await
    }

    pub(super) async fn progress(&self, stream: &Arc<Stream>, cursor: Json) -> Result<()> {
        self.send(Message::Progress(stream.clone(), cursor)).await
    }

    pub(super) async fn complete(&self, stream: &Arc<Stream>) -> Result<()> {
        self.send(Message::Complete(stream.clone())).await
    }

    async fn send(&self, message: Message) -> Result<()> {
        self.0.send(message).await.map_err(|_| stopped())
    }
}

fn deliver(mut messages: mpsc::Receiver<Message>, sink: &dyn Sink) -> Result<()> {
    let mut deliveries = HashMap::new();
    loop {
        match messages.blocking_recv().ok_or_else(stopped)? {
            Message::Record { stream, action, json, version } => {
                let delivery = deliveries.entry(stream.name.clone()).or_insert_with(|| Delivery::new(sink, &stream));
                // The text goes to the rejects file if the record is skipped.
                let cleaned = stream.dialect.and_then(|dialect| dialect::remove_from(dialect, &json));
                delivery.send(action, &cleaned.unwrap_or(json), version)?;
            }
            Message::Progress(stream, cursor) => sink.send(Event::Cursor { stream: &stream, cursor })?,
            Message::Complete(stream) => sink.send(Event::Complete { stream: &stream, may_be_empty: true })?,
            Message::End(outcome) => return outcome,
        }
    }
}

/// Converts the records of one stream.
struct Delivery<'a> {
    records: RecordSink<'a>,

    count: u64,
}

impl<'a> Delivery<'a> {
    fn new(sink: &'a dyn Sink, stream: &Arc<Stream>) -> Self {
        let records = RecordSink::new(sink, StreamResolver::single(Stream::clone(stream)));
        Self { records, count: 0 }
    }

    fn send(&mut self, action: Action, json: &str, version: i64) -> Result<()> {
        let mut fields = Fields::parse(json).unwrap_or_default();
        let id = fields.get(KEY).and_then(Input::as_str).unwrap_or_default();
        let version = Timestamp::from_second(version)
            .map_err(|_| Error::new(ErrorKind::Unavailable, "the time of its change is out of range").at(&id))?;
        fields.0.push((VERSION.into(), Input::Time(Moment::Instant(version))));
        self.count += 1;

        let item = Item { stream: None, line: self.count, raw: json, action, fields: &fields, loses_ties: false };
        self.records.send(item).map_err(|error| error.at(id))
    }
}

fn stopped() -> Error {
    Error::new(ErrorKind::Io, "the run has stopped")
}
