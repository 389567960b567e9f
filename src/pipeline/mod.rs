//! From a source to its flushes. A [`Source`] sends changes to a [`Writer`], they wait in the per-stream buffers, and one
//! task flushes them. A checkpoint is released only after the flush that covers it.
//!
//! Start at `source.rs` for a whole run, and at `driver.rs` for the steps around each flush.

pub mod buffer;
mod driver;
mod holdback;
mod inbox;
mod receipt;
mod rejects;
mod source;
mod spreadsheet;
mod turn;
mod writer;

pub use self::buffer::FlushPolicy;
pub use self::driver::{BatchEditor, RunOptions};
pub use self::receipt::Receipt;
pub use self::rejects::Rejects;
pub use self::source::{Source, blocking};
pub use self::spreadsheet::{Records, Session, Spreadsheet};
pub use self::turn::Turn;
pub use self::writer::Writer;
#[cfg(test)]
pub use self::{driver::Run, inbox::End, inbox::Inbox};
