//! The one way in: every adapter turns its input into [`Event`]s and sends them to a [`Sink`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use super::cell::CellKind;
use super::change::Change;
use super::key::Key;
use super::notation::Notations;
use super::stream::Stream;
use crate::error::{Error, Result, Warnings};

/// One thing that an input says. An event carries its stream's latest description, which may gain fields mid-run.
pub enum Event<'a> {
    /// The input has this stream, even if no change follows. This lets `replace` empty a tab.
    Begin { stream: &'a Arc<Stream> },
    /// A record was written or deleted.
    Change { stream: &'a Arc<Stream>, change: Change },
    /// This delete may be the first half of an update, so it waits one flush interval for its key to come back.
    /// If the input fails meanwhile, the delete is withdrawn.
    Retract { stream: &'a Arc<Stream>, change: Change },
    /// A piece of input cannot be stored. The sink skips it or fails, as `on_bad_record` says.
    Reject(BadRecord<'a>),
    /// The source's cursor is stored in the stream's tab, in the same commit as the last change before it.
    Cursor { stream: &'a Arc<Stream>, cursor: serde_json::Value },
    /// This line goes back to the source, unchanged, once everything before it is stored.
    Checkpoint(String),
    /// A checkpoint that covers only this stream, so it does not go with another stream that stays incomplete.
    StreamCheckpoint { stream: &'a Arc<Stream>, line: String },
    /// The stream's changes in this run were its whole data. A source of increments never sends this.
    ///
    /// A failed command prints nothing, so a mirror that saw no record may delete no row. A source that can tell an empty
    /// table from a failure sets `may_be_empty`.
    Complete { stream: &'a Arc<Stream>, may_be_empty: bool },
    /// As `Complete` for a `replace`, from a source whose failure would look the same. The mass-delete rule applies.
    PresumedComplete { stream: &'a Arc<Stream> },
    /// As `Complete`, for a change feed that may have named only the records that changed. It may delete no other row.
    FeedComplete { stream: &'a Arc<Stream> },
    /// The records of a `replace`, so far and from now on, are those of this stream, which has no key.
    DropKey { stream: &'a Arc<Stream> },
    /// The source cannot give this stream whole. The other streams go on, and the run fails at its end.
    Fail { stream: &'a Arc<Stream>, error: Error },
    /// The load of the stream's [generation](super::stream::Generation) is whole, so its old rows go, before any later
    /// checkpoint is released.
    Retire { stream: &'a Arc<Stream>, evidence: Evidence },
}

/// How sure it is that a numbered load is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The source has said that it succeeded.
    Confirmed,
    /// It ended as a whole one does. The mass-delete rule applies.
    Likely,
    /// It ended as a failed one does too. As `Likely`, but only the rows that the load before it also lacked go.
    Inconclusive,
}

pub struct BadRecord<'a> {
    /// This is `None` if the input does not show which stream it belongs to.
    pub stream: Option<&'a Arc<Stream>>,
    /// Where the record is, such as `line 7`.
    pub place: &'a dyn Display,
    /// The input's own text is kept in the rejects file.
    pub raw: &'a str,
    pub error: Error,
    pub identity: Identity,
}

/// How much is known of which record was skipped. A skipped record must not lose the row that it already has.
pub enum Identity {
    /// The record's key was read, so its row can be spared.
    Key(Key),
    /// The record belongs to its stream, but has no usable key.
    NoKey,
    /// The text may hold any records of any stream, or the input may be cut off.
    Unknown,
}

/// Receives a run's events. `Ok` means that an event is accepted; only a released checkpoint or a stored cursor means
/// that it is durable.
///
/// # Ordering
///
/// - The changes to one key apply in the order sent, unless their versions say otherwise. Different keys, and different
///   streams, may reach the spreadsheet in any order.
/// - Checkpoints are released in the order sent, each after every change before it, in any stream, is stored.
/// - [`Event::Complete`] is a stream's last event, and takes effect when the source asks for a flush, or when
///   the input ends without an error or a signal.
///   Only then does a mirror delete the keys that it did not see, and an [atomic](Stream::is_atomic) stream get stored.
///   Otherwise the atomic stream is dropped, and no checkpoint that was sent after its first event is released.
///
/// # Replay
///
/// Delivery is at least once. After a failure a source starts again from its last released checkpoint or stored cursor,
/// and changes after that point may be stored already. Replaying them leaves a keyed tab the same. A tab without a key
/// can recognise only an exact replay, so when the input fails, its buffered rows that no checkpoint covers are dropped.
pub trait Sink {
    /// Blocks while the buffer is full. An error means that the source must stop: the run is over, or a bad record may
    /// not be skipped.
    fn send(&self, event: Event<'_>) -> Result<()>;

    /// Returns the kind of value in each of the stream's columns, as earlier runs left them. An untyped format reads
    /// ambiguous text by it. It blocks until the spreadsheet has been read.
    fn column_kinds(&self, _stream: &Stream) -> BTreeMap<String, CellKind> {
        BTreeMap::new()
    }

    /// Returns the key of the stream's tab, if it has a tab. It blocks in the same way.
    fn key(&self, _stream: &Stream) -> Option<Vec<String>> {
        None
    }

    /// Returns how earlier files wrote the stream's columns. It blocks in the same way.
    fn notations(&self, _stream: &Stream) -> Notations {
        Notations::default()
    }

    /// Where the source and its converters put their warnings.
    fn warnings(&self) -> &Warnings;
}
