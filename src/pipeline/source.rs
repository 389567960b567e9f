//! The one trait for all that sends records, and the one function that runs it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::driver::RunOptions;
use super::inbox::End;
use super::receipt::Receipt;
use super::spreadsheet::Spreadsheet;
use super::writer::Writer;
use crate::error::{Error, ErrorKind, Result};
use crate::model::event::Sink;
use crate::model::stream::Stream;

/// Something that sends the changes of some streams: a file, a protocol, an API or a database.
///
/// ```
/// use sheetsync::{Result, Source, Stream, Writer};
///
/// /// Sends the lines of a log, and resumes after those that are stored.
/// struct Log { stream: Stream, lines: Vec<serde_json::Value> }
///
/// impl Source for Log {
///     fn streams(&self) -> Vec<Stream> {
///         vec![self.stream.clone()]
///     }
///
///     async fn read(&mut self, out: &mut Writer) -> Result<()> {
///         let name = self.stream.name();
///         let stored = out.cursor(name).await?.and_then(|cursor| cursor.as_u64()).unwrap_or(0);
///         for (number, line) in (1..).zip(&self.lines).filter(|(number, _)| *number > stored) {
///             out.upsert(name, line).await?;
///             out.set_cursor(name, number).await?;
///         }
///         Ok(())
///     }
/// }
/// ```
pub trait Source {
    /// The streams that [`read`](Self::read) will write.
    fn streams(&self) -> Vec<Stream>;

    /// Sends changes until there are no more. They are flushed meanwhile, also while the source waits.
    ///
    /// `Ok` completes each `mirror` and `replace` stream that has had a record. After an error, what was sent is still
    /// stored, but for the records without a key that no cursor covers, and no such stream is completed. A cancelled run
    /// drops this future.
    ///
    /// If someone deletes a tab whose [cursor](Writer::cursor) the source has asked for, `read` is called again, and
    /// then finds no cursor.
    fn read(&mut self, out: &mut Writer) -> impl Future<Output = Result<()>>;
}

impl Spreadsheet {
    /// Stores all that `source` sends, until it ends or `cancel` is cancelled. The Overview, `sheetsync status` and any
    /// notice then say how it went.
    pub async fn run(&self, source: impl Source, cancel: CancellationToken) -> Result<Receipt> {
        self.forget_tabs().await;
        self.run_with(source, cancel, RunOptions::default()).await
    }

    pub(crate) async fn run_with(
        &self,
        mut source: impl Source,
        cancel: CancellationToken,
        options: RunOptions,
    ) -> Result<Receipt> {
        let options = Arc::new(Mutex::new(options));
        let mut total = Receipt::default();
        loop {
            let mut writer = Writer::start(self, source.streams(), options.clone())?;
            let inbox = writer.run.inbox.clone();
            let end = tokio::select! {
                biased;
                () = cancel.cancelled() => End::Cancelled,
                () = inbox.wait_until(|shared| shared.outcome.is_some()) => End::Cancelled,
                read = source.read(&mut writer) => read.map_or_else(End::Failed, |()| End::Complete),
            };
            let outcome = writer.end(end).await;
            total.add(writer.take_total());
            total.was_cancelled = outcome.is_ok() && inbox.shared().end == Some(End::Cancelled);
            match outcome {
                Err(error) if error.kind == ErrorKind::CursorLost && writer.has_read_cursor => {
                    self.warnings().warn(format!("{}, so it is filled again", error.message));
                }
                Ok(()) if total.was_cancelled => return Ok(total),
                outcome => {
                    writer.report(&outcome).await;
                    total.add(writer.take_total());
                    return outcome.and(writer.verdict()).map(|()| total);
                }
            }
        }
    }
}

/// Makes a source of a function that may block, such as one that reads a file. It gets a thread of its own.
pub fn blocking(streams: Vec<Stream>, read: impl FnOnce(&dyn Sink) -> Result<()> + Send + 'static) -> impl Source {
    Blocking { streams, read: Some(read) }
}

struct Blocking<F> {
    streams: Vec<Stream>,
    read: Option<F>,
}

impl<F: FnOnce(&dyn Sink) -> Result<()> + Send + 'static> Source for Blocking<F> {
    fn streams(&self) -> Vec<Stream> {
        self.streams.clone()
    }

    async fn read(&mut self, out: &mut Writer) -> Result<()> {
        let read = self.read.take().expect("a source that asks for no cursor is read once");
        let inbox = out.run.inbox.clone();
        std::thread::spawn(move || {
            let crashed =
                |_| Err(Error::new(ErrorKind::Input, "the input's reader crashed, which is a bug in sheetsync"));
            let outcome = catch_unwind(AssertUnwindSafe(|| read(&*inbox))).unwrap_or_else(crashed);
            inbox.end(outcome.map_or_else(End::Failed, |()| End::Complete));
        });
        // The thread ends the input itself, so that no flush can fall between its last record and the end.
        std::future::pending().await
    }
}
