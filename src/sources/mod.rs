//! Adapters, which turn bytes into events for a [`Sink`](crate::model::event::Sink).
//! `docs/architecture.md` says how to add a format.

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
