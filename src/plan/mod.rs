//! The planner takes a tab as it was read and a batch, and returns the edits for one commit. It does no I/O and reads
//! no clock.
//!
//! Start at [`planner`], which runs these steps in order:
//!
//! 1. [`column_changes`] gives each field a column.
//! 2. [`classify`] tells records from people's own rows and from vacant ones.
//! 3. [`resolve`] sorts the changes into appends, updates and deletes.
//! 4. [`compact`] closes the holes that deletes leave, with donated appends and tail swaps. In mode `replace`,
//!    [`replace`] does this step and the one before it.
//! 5. [`render`] turns the new layout into cell edits, and [`archive`] saves what people wrote beside deleted records.
//!    [`restore`] brings that back with a record that returns.
//!
//! Rendering ends with a pass for each thing that a tab may have: [`row_settings`] for dropdowns and hidden rows,
//! [`tables`], [`protected`] ranges, and [`copies`] for the cells that the API cannot write.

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
pub mod replace;
pub mod resolve;
pub mod row_edits;
pub mod window;

pub use self::classify::is_totals_label;
pub use self::describe::Difference;
pub use self::edits::Tab;
pub use self::edits::Tally;
pub use self::edits::{ArchivedCell, CellCopy, Edit, FormatRange, Plan, Purpose, TableResize};
pub use self::header::{adopt, normalize_header};
pub use self::replace::{record_count, staged_rows};
pub use self::window::{MAX_GAPS, Window, chains_that_fit, is_current, rows_for_appends, rows_to_read};
