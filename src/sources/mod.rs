//! Adapters, which turn bytes into events for a [`Sink`](crate::model::event::Sink).
//!
//! To add a file format, write a module here whose `read` sends each record to a [`records::RecordSink`], as
//! [`ducklake`] does, and add a variant to [`format::Format`]. The compiler then asks for its arm in [`format::read`].

mod archive;
pub mod csv;
pub mod debezium;
mod decode;
pub mod ducklake;
pub mod format;
#[cfg(test)]
pub mod fuzz;
pub mod json;
pub mod lines;
mod parquet;
pub mod postgres;
pub mod protocol;
pub mod records;
mod repeats;
pub mod schema;
pub mod stripe;
pub mod survey;
pub mod table;
mod workbook;
