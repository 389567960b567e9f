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
    pub(crate) advice: Option<String>,
    pub(crate) source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Makes an error, as a [`Source`](crate::Source) does when its input fails. The message is shown in the
    /// spreadsheet, so it must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), advice: None, source: None }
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

    /// Says where the problem is, such as a line or a stream.
    #[must_use]
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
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
