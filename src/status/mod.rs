//! How each tab is doing. One [`TabStatus`] is stored for each, and the Overview, `sheetsync status`, the notices and the
//! scheduler all read that one.

mod alerts;
mod health;
pub mod overview;
mod stored;

pub use self::alerts::Alerts;
pub use self::health::{Reporter, Shown, show_alive, shown, status_of, update};
pub use self::stored::{Failure, Lease, Success, TabStatus};
