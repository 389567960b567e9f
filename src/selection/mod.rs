//! Which records get a row, and which of their fields reach a cell: a stream's `where` and `exclude`. All of the feature
//! is in this folder.
//!
//! | File | Job | Called from |
//! |---|---|---|
//! | `options.rs` | Reads the two options, and checks them against the stream's others | The config |
//! | `filter.rs`, `exclude.rs` | What the options mean. A stream holds these two values | |
//! | `incoming.rs` | Tests each record that a source sends | The converter |
//! | `review.rs` | Decides when stored rows must be held to the options, and proposes changes | The pipeline, the schedule |
//! | `rows.rs` | Judges a stored row by its cells, and has the stored format | A review, the planner |
//! | `hidden.rs` | Says what a tab's cells may not hold, and what is left of a cell without it | `rows.rs`, the planner |
//!
//! The core knows only the outcome: a record that is not selected is an [`Op::LeaveOut`](crate::model::change::Op),
//! whose tombstone loses a tie. The finance preset reads a stream's conditions, to say which records its reports lack.

pub mod exclude;
pub mod filter;
pub mod hidden;
mod incoming;
pub mod options;
mod review;
pub mod rows;

pub use self::incoming::select;
pub use self::review::Reviews;
