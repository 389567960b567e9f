//! Keeps tabs of a shared Google spreadsheet in step with change streams.
//!
//! sheetsync is used as a command. The library has its entry points, and an [`emulator`] of the Sheets API to test with.
//!
//! # A tour
//!
//! Run `cargo doc --document-private-items --open` to follow the links. A record passes through these steps:
//!
//! 1. An adapter in [`input`] or [`stripe`] reads it, [`convert`] types its fields, and it goes as an
//!    [`Event`](model::event::Event) to the one [`Sink`](model::event::Sink).
//! 2. It waits in the [per-stream buffers](pipeline::buffer), where [in-batch reconciliation](model::batch) folds the
//!    changes to each key.
//! 3. A [flush](store::flush) finds its row in the [cached row map](store::row_maps), and reads that row to be sure.
//! 4. The planner [resolves](plan::resolve) the batch into appends, updates and deletes, and closes the holes with
//!    [donated appends and tail swaps](plan::compact).
//! 5. The edits become [one contiguous `batchUpdate`](commit::edits). Its [precondition](commit::precondition) makes it
//!    fail whole if a person has moved the rows, and its [marker](commit::marker) if another process has written.
//! 6. Once it has landed, the [`pipeline`] releases the checkpoints that came after the record.
//!
//! `docs/architecture.md` lists the layers, and says where to add a format, a Stripe resource or a config key.
#![allow(rustdoc::private_intra_doc_links)]

mod cli;
mod commit;
mod config;
mod convert;
mod demo;
mod doctor;
pub mod emulator;
mod error;
mod export;
mod finance;
mod flush;
mod google;
mod load;
mod migrate;
mod model;
mod net;
mod pipeline;
mod plan;
mod removed;
mod schedule;
mod selection;
#[cfg(test)]
mod simulation;
mod sources;
mod status;
mod store;
mod tab;
mod text;

pub use cli::{airbyte_main, main, singer_main};
