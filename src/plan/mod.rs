//! The steps that turn a tab as it was read, and a batch, into the edits of one commit. None does I/O or reads a clock.
//! [`crate::flush::planner`] runs them in order.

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
