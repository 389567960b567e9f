//! Turns plans into one atomic, contiguous `batchUpdate` for all tabs. Nothing here does I/O.

pub mod builder;
pub mod edits;
pub mod extras;
pub mod inputs;
pub mod marker;
pub mod notes;
pub mod notices;
pub mod precondition;
pub mod rekey;
pub mod reply_check;
pub mod style;
pub mod tab_state;

pub use self::builder::{Commit, build, build_plans};
pub use self::inputs::{Bookkeeping, Context, Guard, NewStop, News, Origin, TabCommit};
pub use self::notes::Renewal;
