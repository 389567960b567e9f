//! Tabs that are refreshed on a schedule: [`scheduler`] decides when, [`run_loop`] starts what is due, and [`runner`]
//! does one refresh under a [`lease`]. A refresh chooses its [`cursor`], has [`fetch`] get the data, and stores it
//! through [`delivery`]. People's edits go to its [`targets`] first.

pub mod command;
mod cursor;
mod delivery;
pub mod fetch;
pub mod lease;
pub mod run_loop;
pub mod runner;
pub mod scheduler;
pub mod targets;
