//! Edits that flow back: a cell in an `editable` column that differs from its baseline is sent to the source.
//!
//! An edit takes three steps, so that a kill between any two loses nothing. A commit records it in the baseline with an
//! id, a [`Target`] applies it, and a second commit records the answer.
//!
//! | File | Job | Does I/O |
//! |---|---|---|
//! | `merge.rs` | The three-way merge, and the states of one row's edit | |
//! | `rows.rs` | The planner's step: it keeps edits in their cells, and carries out orders | |
//! | `columns.rs` | The planner's step that notes and styles the editable columns | |
//! | `triage.rs` | Decides which edits are sent, and which look like an accident | |
//! | `scan.rs` | Finds the edited rows with one read, and keeps the baseline's values in step with the columns | Yes |
//! | `send.rs` | The steps in order, around one read of the source | Yes |
//!
//! The targets are `sources/postgres/update.rs`, `sources/stripe/update.rs` and `schedule/targets.rs`.

pub mod columns;
mod merge;
pub mod rows;
mod scan;
mod send;
mod triage;

pub use self::send::{Answers, Edit, Target, WriteBack, conclude};
pub use self::triage::Consent;
