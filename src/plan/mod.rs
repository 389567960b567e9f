//! The steps that turn a tab as it was read, and a batch, into the edits of one commit. None does I/O or reads a clock.
//! [`crate::flush::planner`] runs them in order:
//!
//! 1. [`column_changes`] gives each field a column.
//! 2. [`classify`] finds where the records end, and which rows are vacant.
//! 3. [`resolve`] sorts the changes into appends, updates and deletes.
//! 4. [`compact`] closes the holes that deletes leave, with donated appends and tail swaps. In mode `replace`,
//!    [`replace`] or [`reorder`] does this step and the one before it. With `new_rows: top`, [`top`] does this step.
//! 5. [`render`] turns the new layout into cell edits, and ends with the passes in [`people`].

pub mod classify;
pub mod column_changes;
pub mod columns;
pub mod compact;
pub mod currency_formats;
pub mod describe;
pub mod edits;
pub mod header;
pub mod layout;
pub mod people;
pub mod renames;
pub mod render;
pub mod reorder;
pub mod replace;
pub mod resolve;
pub mod row_edits;
pub mod top;
pub mod window;

pub use self::edits::{CellCopy, Difference, Edit, FormatRange, Plan, Purpose, Sort, Tab, TableResize, Tally};
pub use self::header::adopt;
pub use self::replace::{staged_rows, whole_records};
pub use self::window::{MAX_GAPS, Window, chains_that_fit, is_current, rows_for_appends, rows_to_read};
