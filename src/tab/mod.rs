//! What a tab holds: its cells as read, its row map, and our bookkeeping. Nothing here does I/O.

pub mod formula;
pub mod metadata;
pub mod records;
pub mod rowmap;
pub mod snapshot;
