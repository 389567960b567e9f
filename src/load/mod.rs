//! Full loads: input that is all of a stream's data, so that the rows it lacks can go. A `mirror` knows those rows by
//! the keys that it saw, a `replace` by its one batch, and a numbered load by their [`generation`].
//!
//! | File | Job |
//! |---|---|
//! | `tracker.rs` | Follows each load as its events arrive |
//! | `sweep.rs` | Finds and deletes the rows that a complete load lacks |
//! | `mass_delete.rs` | The one rule that refuses a load which looks cut off |
//! | `room.rs` | Refuses early a load that cannot fit |
//! | `generation.rs`, `old_rows.rs` | The stored format of generations, and what they add to a plan |

pub mod generation;
pub mod mass_delete;
pub mod old_rows;
pub mod room;
mod sweep;
mod tracker;

pub use self::sweep::{complete, retire};
pub use self::tracker::{Load, LoadEnd, Loads, Retirement, needs_first_generation};
