//! The connector protocols, whose messages carry streams, records and checkpoints.

pub mod airbyte;
pub mod catalog;
pub mod engine;
pub mod singer;

use crate::error::Result;
use crate::model::stream::Stream;

/// The user's settings, as far as a protocol needs them. The config implements this.
pub trait StreamSettings {
    /// Joins what the source says of a stream with what the user says.
    fn resolve(&self, name: &str, key: Vec<String>, newer_than: Option<String>) -> Result<Stream>;

    /// As `resolve`, for a source that has `described` the mode too. The user's settings are those under `section`.
    fn resolve_with_mode(&self, section: &str, described: Stream) -> Result<Stream>;

    /// Lists the streams that the user has settings for.
    fn configured(&self) -> Vec<&str>;
}

/// What is wrong with one line of JSON, without serde's own line number, which is always 1.
fn in_line(cause: &serde_json::Error) -> String {
    cause.to_string().replace(" at line 1 column ", ", at column ")
}

/// Takes every stream as its source describes it.
#[cfg(test)]
struct NoSettings;

#[cfg(test)]
impl StreamSettings for NoSettings {
    fn resolve(&self, name: &str, key: Vec<String>, newer_than: Option<String>) -> Result<Stream> {
        use crate::model::stream::Mode;
        let mode = if key.is_empty() { Mode::AppendOnly } else { Mode::FullCdc };
        Ok(Stream { newer_than, ..Stream::new(name, mode, key) })
    }

    fn resolve_with_mode(&self, _: &str, described: Stream) -> Result<Stream> {
        Ok(described)
    }

    fn configured(&self) -> Vec<&str> {
        Vec::new()
    }
}
