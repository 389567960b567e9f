//! Passes that keep a plan from harming what people have added to a tab: filled-down formulas and formats, cells that
//! the API can only copy, Tables, totals, filters, protected ranges, dropdowns and hidden rows.

pub mod copies;
pub mod defaults;
pub mod protected;
pub mod ranges;
pub mod row_settings;
pub mod tables;
