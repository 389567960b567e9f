//! Tabs that are refreshed on a schedule: [`scheduler`] decides when, [`run_loop`] starts what is due, and [`runner`]
//! does one refresh under a [`lease`].

pub mod fetch;
pub mod lease;
pub mod run_loop;
pub mod runner;
pub mod scheduler;
