//! The only way to read or write a spreadsheet. A [`Store`] keeps what earlier calls have shown, and a [`Transaction`]
//! makes the calls. Decisions about rows are made in [`crate::plan`], and features are built on top.
//!
//! | To | Use |
//! |---|---|
//! | Change anything | `transact!`, and [`Transaction::commit`] inside it |
//! | Read a tab's records | [`Transaction::records`] |
//! | Read whole cells | [`Transaction::read_tabs`] |
//! | See the bookkeeping | [`Store::known`] |

mod bind;
mod cache;
mod guard;
mod limits;
mod read;
mod recall;
mod records;
mod retry;
mod row_maps;
mod stages;
mod state;
mod transaction;
mod turns;

pub use self::bind::Binding;
pub use self::limits::API_MAX_REQUESTS;
pub use self::read::ReadRequest;
pub use self::records::{FoundRecords, Select, TabShape};
pub use self::retry::{Interrupt, Reason, Retry, Step};
pub use self::row_maps::{RESYNC_ADVICE, RowUpdate};
pub use self::state::{Access, Safeguard, Settings, Store};
pub(crate) use self::transaction::transact;
pub use self::transaction::{ShownTabs, Transaction};
