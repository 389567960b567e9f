//! Errors and warnings. A message says where and why, and the advice says what to do next. Neither may hold a secret.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A lasting cause, such as a protected column, gives every commit the same warning. It is repeated only this often.
const REPEAT_AFTER: Duration = Duration::from_secs(600);
/// A run that never asks for a receipt must not collect warnings for ever.
const MAX_KEPT_WARNINGS: usize = 1000;

/// The result of everything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, which says who can put it right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong call or config.
    Config,
    /// Input that cannot be read any further.
    Input,
    /// One record is bad, and the input after it is still readable.
    Record,
    /// Credentials were refused, or do not reach the spreadsheet.
    Access,
    /// The API answered 400: the request does not fit the spreadsheet as it is now.
    Rejected,
    /// A service stayed unreachable, or its reply made no sense.
    Unavailable,
    /// The spreadsheet is in a state that a person must mend.
    Sheet,
    /// A tab has gone with its source's cursor, so the source must start again.
    CursorLost,
    /// A signal or a cancellation token ended the work early.
    Stopped,
    /// A local file, pipe or process failed.
    Io,
}

/// Why an operation failed. Its text has the problem on the first line, and any advice on the lines after it.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    /// What the spreadsheet and webhooks get in place of a message that may quote a source or a record.
    pub(crate) summary: Option<String>,
    pub(crate) advice: Option<String>,
    pub(crate) source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error, as a [`Source`](crate::Source) does when its input fails. The message of an `Input`, a `Record`
    /// or an `Io` error stays on this machine. Any other is shown in the spreadsheet, and so is all advice.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let summary = match kind {
            ErrorKind::Input => Some("the input was refused"),
            ErrorKind::Record => Some("a record cannot be stored"),
            ErrorKind::Io => Some("a file or a program failed"),
            _ => None,
        };
        let summary = summary.map(|what| format!("{what}; the run's log says why"));
        Self { kind, message: message.into(), summary, advice: None, source: None }
    }

    /// Says that the message so far quotes neither a source nor a record, so that the spreadsheet may show it.
    #[must_use]
    pub(crate) fn shareable(self) -> Self {
        Self { summary: None, ..self }
    }

    /// Adds text from a source or a record to the message. It stays on this machine.
    #[must_use]
    pub(crate) fn quoting(self, text: &str) -> Self {
        if text.is_empty() {
            return self;
        }
        Self { message: format!("{}: {text}", self.message), summary: self.summary.or(Some(self.message)), ..self }
    }

    /// What everyone who can open the spreadsheet may read of the error: its place, its kind and its advice.
    pub(crate) fn shared(&self) -> String {
        let problem = self.summary.as_ref().unwrap_or(&self.message);
        let advice = self.advice.as_ref().and_then(|advice| advice.lines().next());
        advice.map_or_else(|| problem.clone(), |advice| format!("{}. {advice}", problem.trim_end_matches('.')))
    }

    /// The error for a local file, pipe or process. `action` says what failed, such as `cannot read orders.csv`.
    pub(crate) fn io(kind: ErrorKind, action: impl fmt::Display, cause: std::io::Error) -> Self {
        Self::new(kind, format!("{action}: {cause}")).caused_by(cause)
    }

    /// The error for work that a signal or a cancellation token has cut short.
    pub(crate) fn stopped(before: &str) -> Self {
        Self::new(ErrorKind::Stopped, format!("stopped by a signal before {before}"))
    }

    /// Adds what to do next.
    #[must_use]
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Adds the error that [`source`](std::error::Error::source) returns. It is never written to the spreadsheet.
    #[must_use]
    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Joins two problems, so that a person can mend both before the next try.
    #[must_use]
    pub(crate) fn and(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        let [own, others] = [&self, &other].map(|it| it.summary.as_ref().unwrap_or(&it.message));
        let summary = Some(format!("{own}; {others}"));
        let advice = self.advice.into_iter().chain(other.advice).reduce(|first, second| format!("{first}\n{second}"));
        Self { message: format!("{}; {}", self.message, other.message), summary, advice, ..self }
    }

    /// Says where the problem is, such as a line or a stream.
    #[must_use]
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        let summary = self.summary.map(|summary| format!("{place}: {summary}"));
        Self { message: format!("{place}: {}", self.message), summary, ..self }
    }

    /// Says which stream the problem is in and, on this machine only, which of its records.
    #[must_use]
    pub(crate) fn at_record(self, stream: &str, key: Option<impl fmt::Display>) -> Self {
        let key = key.map(|key| format!(", key {key}")).unwrap_or_default();
        let summary = format!("stream {stream:?}: {}", self.summary.as_ref().unwrap_or(&self.message));
        Self { message: format!("stream {stream:?}{key}: {}", self.message), summary: Some(summary), ..self }
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Where the problem is and why, without the advice.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do next, if anything is known to help.
    pub fn advice(&self) -> Option<&str> {
        self.advice.as_deref()
    }

    pub(crate) fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Config => 2,
            ErrorKind::Input
            | ErrorKind::Record
            | ErrorKind::Access
            | ErrorKind::Rejected
            | ErrorKind::Unavailable
            | ErrorKind::Sheet
            | ErrorKind::CursorLost
            | ErrorKind::Stopped
            | ErrorKind::Io => 1,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.advice.iter().flat_map(|advice| advice.lines()).try_for_each(|line| write!(f, "\n  {line}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// Two errors are equal if they read alike, whatever their sources are.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message, &self.advice) == (other.kind, &other.message, &other.advice)
    }
}

impl Eq for Error {}

/// The error for a setting that cannot be used. `path` is its dotted key.
pub fn invalid(path: &str, problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("config: `{path}` {problem}"))
}

/// Something that a person should know, and that did not stop the work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(String);

impl Warning {
    /// What happened, and what to do about it.
    pub fn message(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Collects a spreadsheet's warnings for the next receipt, and logs each as it comes. Clones share one list.
#[derive(Clone, Default)]
pub struct Warnings(Arc<Mutex<Collected>>);

#[derive(Default)]
struct Collected {
    unclaimed: Vec<Warning>,
    /// When each of the lasting warnings was last given.
    lasting: BTreeMap<String, Instant>,
}

impl Warnings {
    pub fn warn(&self, message: impl Into<String>) {
        let message = message.into();
        tracing::warn!("{message}");
        let unclaimed = &mut self.collected().unclaimed;
        if unclaimed.len() < MAX_KEPT_WARNINGS {
            unclaimed.push(Warning(message));
        }
    }

    /// Warns of a cause that lasts, unless the same warning was given lately.
    pub fn warn_now_and_then(&self, message: String) {
        let mut collected = self.collected();
        collected.lasting.retain(|_, time| time.elapsed() < REPEAT_AFTER);
        if !collected.lasting.contains_key(&message) {
            collected.lasting.insert(message.clone(), Instant::now());
            drop(collected);
            self.warn(message);
        }
    }

    /// Returns the warnings that have come since the last call.
    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.collected().unclaimed)
    }

    fn collected(&self) -> MutexGuard<'_, Collected> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
