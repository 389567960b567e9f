//! Reads a PostgreSQL table or query as JSON Lines, from one read-only transaction. Only `update.rs` writes.
//!
//! The URL is a secret. No error quotes it, and what the server says stays on this machine.

mod connection;
mod select;
mod settings;
mod tls;
mod update;

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use jiff::tz::TimeZone;

use self::connection::{Connection, failure};
pub use self::select::{Order, Relation, Shape};
use self::settings::Settings;
pub use self::settings::is_url;
pub use self::update::Table;
use crate::error::{Error, ErrorKind, Result};
use crate::net::secret::Secret;

/// These settings last for the transaction only, so that a pooler's next client does not inherit them.
const SET_UP: &str = "
    select set_config('TimeZone', $1, true), set_config('statement_timeout', $2, true),
        set_config('DateStyle', 'ISO', true), set_config('IntervalStyle', 'postgres', true),
        set_config('extra_float_digits', '3', true), set_config('bytea_output', 'hex', true)";

const PRIMARY_KEY: &str = "
    select attname::text
    from pg_constraint, unnest(conkey) with ordinality as part (number, position), pg_attribute
    where conrelid = $1::text::regclass and contype = 'p' and attrelid = conrelid and attnum = part.number
    order by part.position";

const TABLES: &str = "
    select case when table_schema = current_schema() then '' else table_schema || '.' end || table_name
    from information_schema.tables where table_schema not in ('pg_catalog', 'information_schema') order by 1";

/// The tables and views that the user may see, as `source.table` names them.
pub async fn tables(url: &Secret, timeout: Duration) -> Result<Vec<String>> {
    let reader = Reader::open(url, &Relation::Query(TABLES.into()), &TimeZone::UTC, timeout).await?;
    let rows = reader.connection.client.query(TABLES, &[]).await.map_err(failure)?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

async fn set_up(client: &tokio_postgres::Client, zone: &TimeZone, timeout: Duration) -> Result<()> {
    let (zone, timeout) = (zone.iana_name().unwrap_or("UTC"), timeout.as_millis().min(i32::MAX as u128));
    client.execute(SET_UP, &[&zone, &timeout.to_string()]).await.map(drop).map_err(failure)
}

/// One snapshot of a table or of a query's result.
pub struct Reader {
    connection: Connection,
    pub shape: Shape,
    /// The server, the database, the user and a view's definition, which decide what rows there are.
    pub origin: String,
}

impl Reader {
    /// The query runs on the clock of `zone`, and the server gives it up after `timeout`.
    pub async fn open(url: &Secret, relation: &Relation, zone: &TimeZone, timeout: Duration) -> Result<Self> {
        let settings = Settings::read(url, |name| std::env::var(name).ok())?;
        let connection = Connection::open(&settings).await?;
        let client = &connection.client;

        client.batch_execute("begin isolation level repeatable read read only").await.map_err(failure)?;
        set_up(client, zone, timeout).await?;

        let statement = client.prepare(&format!("select * from {}", relation.aliased())).await.map_err(failure)?;
        if !statement.params().is_empty() {
            return Err(Error::new(ErrorKind::Config, "`source.query` has a parameter, such as $1")
                .advise("Remove it. With `source.cursor`, sheetsync adds the condition itself."));
        }
        let key_rows = match relation.table() {
            Some(table) => client.query(PRIMARY_KEY, &[&table]).await.map_err(failure)?,
            None => Vec::new(),
        };
        let columns = statement.columns().iter().map(|column| (column.name().to_owned(), column.type_().clone()));
        let shape = Shape::new(relation.clone(), columns.collect(), key_rows.iter().map(|row| row.get(0)).collect())?;
        let view = client.query_one("select pg_get_viewdef($1::text::regclass)", &[&relation.table()]).await;
        let view: Option<String> = view.map_err(failure)?.get(0);
        Ok(Self { connection, shape, origin: settings.address() + &view.unwrap_or_default() })
    }

    /// Whether any row has at least this value in the cursor's column.
    pub async fn reaches(&self, cursor: &str, value: &str) -> Result<bool> {
        let row = self.connection.client.query_one(&self.shape.any_from(cursor)?, &[&value]).await;
        Ok(row.map_err(failure)?.get(0))
    }

    /// Hands over each row as one line of JSON, as it arrives. `since` names the cursor's column and its least value.
    pub async fn read(
        &self,
        since: Option<(&str, &str)>,
        order: Order,
        mut take: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (cursor, value) = since.unzip();
        let rows = self.connection.client.query_raw(&self.shape.rows(cursor, order)?, value).await.map_err(failure)?;
        let mut rows = pin!(rows);
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            // A `json` value keeps the line breaks between its tokens. Those in a string are escaped.
            take(&row.try_get::<_, &str>(0).map_err(failure)?.replace(['\n', '\r'], " "))?;
        }
        self.connection.client.batch_execute("commit").await.map_err(failure)
    }
}
