//! The one error type. A message says where and why; the advice says what to do next.
//! Neither may hold a secret, and no code branches on their text.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// A local file, pipe or process failed.
    Io,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub advice: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), advice: None }
    }

    #[must_use]
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Says where the problem is, such as a line or a stream.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            ErrorKind::Config => 2,
            ErrorKind::Input
            | ErrorKind::Record
            | ErrorKind::Access
            | ErrorKind::Rejected
            | ErrorKind::Unavailable
            | ErrorKind::Sheet
            | ErrorKind::CursorLost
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

/// The error for a setting that cannot be used. `path` is its dotted key.
pub fn invalid(path: &str, problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("config: `{path}` {problem}"))
}
