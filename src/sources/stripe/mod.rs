//! All that knows Stripe: its API, its objects and their conventions. A [`Reader`] lists each stream of one account, then
//! follows its changes from a point before the listing began, and sends both to an [`Outbox`].
//!
//! All state is in the tabs' cursors, and every time in them is on Stripe's clock. To add a resource, add it to the table
//! in `resources.rs`.

pub mod children;
pub mod client;
mod cursor;
mod dialect;
mod events;
pub mod objects;
mod outbox;
mod pace;
pub mod pull;
mod reader;
pub mod reply;
mod resources;
mod state;
pub mod ties;
mod units;
pub mod update;

pub use self::client::Account;
pub use self::client::{API_URL, StripeCredentials};
pub use self::cursor::is_whole;
pub use self::dialect::{STRIPE_DIALECT, StripeDialect};
pub use self::outbox::Outbox;
pub use self::pace::Pace;
pub use self::reader::{Enricher, Enriching, HeldChildren, Reader};
pub use self::resources::Since;
pub use self::resources::{DEFAULT_STREAMS, Resource, with_dashboard_links};
pub use self::state::Scope;
