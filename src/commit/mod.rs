//! Turns plans into one atomic, contiguous `batchUpdate` for all tabs. Nothing here does I/O.

pub mod builder;
pub mod edits;
pub mod extras;
pub mod marker;
pub mod notes;
pub mod notices;
pub mod precondition;
pub mod reply_check;
pub mod style;

pub use self::builder::{Commit, Context, Draft, Guard, tag_column};
pub use self::edits::{Origin, TabCommit};
pub use self::notes::Renewal;
