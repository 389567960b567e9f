//! Google only: credentials, quota, the client that delivers a call, and the requests and replies of the Sheets API.

mod auth;
mod cells;
mod client;
mod diagnose;
pub mod login;
pub mod obstacles;
pub mod ranges;
pub mod reply;
pub mod requests;
pub mod state;

pub use self::auth::{CredentialsFile, GOOGLE_TOKEN_URL, GoogleCredentials, SCOPE};
pub use self::client::{Call, Client, Connection, Written, refused_request};
