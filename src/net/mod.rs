//! What every service's client needs: HTTP, proxies, a rate limiter, a retry budget, and secrets.

pub mod connect;
pub mod http;
pub mod limiter;
pub mod retry;
pub mod secret;
