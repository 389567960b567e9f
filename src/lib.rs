//! Keeps tabs of a shared Google spreadsheet in step with Stripe-style records and other change streams.
//!
//! People may sort, filter and annotate the tabs meanwhile, and their cells stay beside the right record. This example
//! runs against the built-in [`emulator`] of the Sheets API:
//!
//! ```
//! use serde_json::json;
//! use sheetsync::emulator::{Emulator, Options};
//! use sheetsync::{Credentials, Spreadsheet, Stream};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let google = Emulator::new(Options::unmetered());
//! google.add_spreadsheet("demo");
//! let (server, cache) = (google.serve(0)?, tempfile::tempdir()?);
//!
//! // With Google, this is `Spreadsheet::open(url, Credentials::from_env()?)`.
//! let sheet = Spreadsheet::builder("demo", Credentials::access_token("emulator"))
//!     .setting("api_url", server.url())
//!     .setting("cache_dir", cache.path().to_str())
//!     .open()
//!     .await?;
//! let orders = Stream::builder("orders").full_cdc(["id"]).newer_than("updated").build()?;
//!
//! let mut writer = sheet.writer([orders]).await?;
//! writer.upsert("orders", &json!({"id": 1, "total": 120.5, "updated": 1})).await?;
//! writer.upsert("orders", &json!({"id": 2, "total": 75, "updated": 1})).await?;
//! writer.delete("orders", [1]).await?;
//! let receipt = writer.flush().await?;
//! assert_eq!(receipt.tally("orders").added, 1);
//!
//! let mut records = sheet.records("orders").await?;
//! while let Some(record) = records.next().await? {
//!     assert_eq!(record.field("total"), Some(json!(75)));
//! }
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Open a spreadsheet | [`Spreadsheet::open`], with [`Credentials`] |
//! | Describe a tab | [`Stream::builder`] |
//! | Upsert and delete, and know that it is stored | [`Writer`], and the [`Receipt`] of its flush |
//! | Follow an API or a database, and resume after a crash | [`Source`], and [`Spreadsheet::run`] |
//! | Read records back, with people's cells | [`Spreadsheet::records`] |
//!
//! The library needs a tokio runtime with its I/O and time drivers. It has been tested against the emulator, and not
//! against live Google. `docs/architecture.md` describes how it works inside.

#![warn(missing_docs)]

mod baseline;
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
mod teardown;
mod text;
mod write_back;

pub use tokio_util::sync::CancellationToken;

#[doc(hidden)]
pub use self::cli::{airbyte_main, main, singer_main};
pub use self::config::{Credentials, SpreadsheetBuilder, StreamBuilder};
pub use self::error::{Error, ErrorKind, Result, Warning};
pub use self::export::Record;
pub use self::model::edit::EditTally;
pub use self::model::stream::Stream;
pub use self::pipeline::{Receipt, Records, Source, Spreadsheet, Writer};
pub use self::plan::Tally;

/// The README's example must compile.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
