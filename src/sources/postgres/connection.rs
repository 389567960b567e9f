//! A connection to PostgreSQL, and its failures as errors that the spreadsheet may show.

use std::error::Error as _;

use tokio::task::AbortHandle;
use tokio_postgres::Client;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::Settings;
use super::tls;
use crate::error::{Error, ErrorKind, Result};

/// Dropping it closes the socket, even while a query runs.
pub struct Connection {
    pub client: Client,
    task: AbortHandle,
}

impl Connection {
    pub async fn open(settings: &Settings) -> Result<Self> {
        let tls = MakeRustlsConnect::new(tls::client_config(&settings.tls)?);
        let (client, connection) = settings.client.connect(tls).await.map_err(|cause| {
            let advice = match class(&cause) {
                Some("28") => "Check the user and the password, and that the server's pg_hba.conf lets them in.",
                Some(_) => "Check the database's name, and that the server takes connections.",
                None => "Check the host, port, password, `sslmode` and `sslrootcert` in `source.postgres`.",
            };
            described("cannot connect to PostgreSQL", &cause).advise(advice)
        })?;
        Ok(Self { client, task: tokio::spawn(connection).abort_handle() })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The error for a statement that has failed.
pub fn failure(cause: tokio_postgres::Error) -> Error {
    let (problem, advice) = match class(&cause) {
        None | Some("08") => ("the connection to PostgreSQL was lost", "Check the server and the network."),
        Some("57") => ("PostgreSQL cut the query short", "Check the server's log, and the source's `timeout`."),
        Some(_) => ("PostgreSQL refused the query", "Check the source's `table` or `query`, and the user's grants."),
    };
    described(problem, &cause).advise(format!("The tab is as it was. {advice}"))
}

/// The first two characters of an SQLSTATE, if the server sent one.
pub fn class(cause: &tokio_postgres::Error) -> Option<&str> {
    cause.code()?.code().get(..2)
}

fn described(problem: &str, cause: &tokio_postgres::Error) -> Error {
    let said = match (cause.as_db_error(), cause.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{cause}: {source}"),
        (None, None) => cause.to_string(),
    };
    Error::new(ErrorKind::Io, problem).shareable().quoting(&said)
}
