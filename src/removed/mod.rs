//! The `Removed` tab. When a record leaves its tab, what people had entered beside it is kept there, and it comes back
//! with the record. All of the feature is in this folder, and a [flush](crate::flush) calls it at these points:
//!
//! | When | What | File |
//! |---|---|---|
//! | After the verify read | [`Index::fetch`] reads the entries of records that return | `index.rs` |
//! | Planning | [`plan_restore`] puts those cells into the new rows | `restore.rs` |
//! | Planning | [`plan_archive`] collects people's cells from the deleted rows, and their typing that is overwritten | `archive.rs` |
//! | Building the commit | [`expectation`], [`mark_entries`] and [`Archive::write`] | `restore.rs`, `archive.rs` |
//!
//! A review calls [`redact`] when a field becomes hidden, and an export calls [`read_waiting`].
//!
//! The tab's layout and the bookkeeping for it are in `format.rs`.

mod archive;
mod format;
mod index;
mod redact;
mod restore;

pub use self::archive::{Archive, plan_archive};
pub use self::format::{Archived, Part, sheet_id, splits_one_way, tagged_column};
pub use self::index::{Index, Returns, read_names, read_waiting};
pub use self::redact::redact;
pub use self::restore::{Fates, Returning, expectation, has_table_formula, mark_entries, plan_restore};
