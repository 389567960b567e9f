//! Plain data: values, keys, streams, changes and the per-stream batch. Nothing here does I/O or knows of a tab.

pub mod batch;
pub mod cell;
pub mod change;
pub mod dates;
pub mod decimal;
pub mod dialect;
pub mod edit;
pub mod event;
pub mod grid;
pub mod json_scan;
pub mod key;
pub mod look;
pub mod notation;
pub mod paths;
pub mod redaction;
pub mod spelling;
pub mod stream;
pub mod table;
