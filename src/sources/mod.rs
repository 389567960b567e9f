//! Adapters, which turn bytes into events for a [`Sink`](crate::model::event::Sink). None knows the spreadsheet or the config.
//!
//! To add a file format, write a module here whose `read` sends each record to a [`records::RecordSink`], as [`plain`]
//! does, and add a variant to [`format::Format`]. The compiler then asks for its arm in [`format::read`].

pub mod csv;
pub mod debezium;
mod decode;
pub mod ducklake;
#[cfg(test)]
mod feed_fuzz;
pub mod format;
#[cfg(test)]
pub mod fuzz;
pub mod gzip;
pub mod json;
pub mod lines;
pub mod plain;
pub mod protocol;
pub mod records;
mod repeats;
mod salvage;
pub mod schema;
pub mod stripe;
pub mod table;
pub mod xlsx;
