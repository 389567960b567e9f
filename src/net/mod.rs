//! What every service's client needs: HTTP, waiting between tries, and secrets. Alerts go out from here too.

pub mod connect;
pub mod http;
pub mod limiter;
pub mod retry;
pub mod secret;
