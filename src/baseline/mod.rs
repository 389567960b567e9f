//! The baseline: what sheetsync last wrote. A row that differs from it was edited by a person, and a row that it lacks
//! was typed by one. It lives in one hidden tab, and changes in the same commit as the rows.
//!
//! | File | Job | Does I/O |
//! |---|---|---|
//! | `fact.rs` | What is remembered of one record, and the digest of a row | |
//! | `log.rs` | A tab's facts as a log of packed segments, which each commit revises | |
//! | `rows.rs` | Tells people's cells from ours, and works out the facts that a plan leaves | |
//! | `stored.rs` | Compares whole rows of plain values with the log, or makes them its facts | |
//! | `editable.rs` | The values of editable columns, and the state of their edits | |
//! | `replay.rs` | Recognises the records without a key that a failed run has stored | |
//! | `home.rs` | The hidden tab's layout, and the requests that write to it | |
//! | `loaded.rs` | Reads and caches the logs, and starts one for a tab that has none | Yes |
//! | `existing.rs` | `skip_existing` | Yes |

pub mod editable;
mod existing;
mod fact;
mod home;
mod loaded;
mod log;
pub mod replay;
mod rows;
pub mod stored;

pub use self::existing::Existing;
pub use self::fact::{Fact, Id, digest_of_fields};
pub use self::home::{Summary, TITLE, Update, hidden_tab, is_lost, start, start_with, write};
pub use self::loaded::{Baselines, forget};
pub use self::log::{Facts, Log, Revision, Room};
pub use self::rows::{Baseline, TypedCells, reads_alike};
pub use self::stored::{Standing, StoredRows, holds, is_of_load};
