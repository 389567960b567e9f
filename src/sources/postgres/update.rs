//! Applies edits to a table, each with one `UPDATE` in a transaction of its own. Values travel only as parameters.

use std::collections::BTreeMap;
use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

use super::connection::{Connection, class, failure};
use super::select::{Relation, quoted};
use super::set_up;
use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::model::edit::Answer;
use crate::model::spelling::Spelt;
use crate::net::secret::Secret;
use crate::write_back::{Answers, Edit, Target};

const COLUMNS: &str = "
    select attname::text, format_type(atttypid, atttypmod),
        coalesce(nullif(typbasetype, 0), atttypid)::regtype::text, typcategory = 'A',
        has_column_privilege(attrelid, attnum, 'update') and attgenerated = '' and attidentity <> 'a'
    from pg_attribute join pg_type on pg_type.oid = atttypid
    where attrelid = $1::text::regclass and attnum > 0 and not attisdropped";

/// A table that edits are sent to. It connects only when there is one.
pub struct Table<'a> {
    pub url: &'a Secret,
    pub relation: &'a Relation,
    pub zone: &'a TimeZone,
    pub timeout: Duration,
}

struct Column {
    /// The type that a value for it is read as, as SQL.
    sent_as: String,
    is_time: bool,
    /// Its cell holds JSON as text.
    is_nested: bool,
    may_update: bool,
}

struct Columns(BTreeMap<String, Column>);

impl Table<'_> {
    async fn open(&self) -> Result<(Connection, Columns)> {
        let connection = Connection::open(&Settings::read(self.url, |name| std::env::var(name).ok())?).await?;
        let rows = connection.client.query(COLUMNS, &[&self.relation.table()]).await.map_err(failure)?;
        let column = |row: &tokio_postgres::Row| {
            let base: &str = row.get(2);
            // A cell's time is sent as an instant, which the session's zone turns back into a time on its clock.
            let is_time = base.starts_with("timestamp");
            let sent_as = if is_time { "timestamptz".into() } else { row.get(1) };
            let is_nested = row.get(3) || base.starts_with("json");
            (row.get(0), Column { sent_as, is_time, is_nested, may_update: row.get(4) })
        };
        Ok((connection, Columns(rows.iter().map(column).collect())))
    }

    /// Fails unless the user may update each of the fields. It changes nothing.
    pub async fn check(&self, fields: &[String]) -> Result<()> {
        let (_connection, columns) = self.open().await?;
        fields.iter().try_for_each(|field| columns.check(field))
    }

    async fn update(&self, connection: &Connection, columns: &Columns, edit: &Edit) -> Result<Answer> {
        edit.after.keys().try_for_each(|field| columns.check(field))?;
        if edit.has_amount {
            return Ok(Answer::Rejected(
                "the table holds this amount in minor units, so it needs `money: minor`".into(),
            ));
        }
        let (client, statement) = (&connection.client, columns.statement(self.relation, edit)?);
        let [key, before, after] = [&edit.key, &edit.before, &edit.after].map(|fields| columns.json(fields));
        client.batch_execute("begin read write").await.map_err(failure)?;
        set_up(client, self.zone, self.timeout).await?;
        let updated = match client.execute(&statement, &[&key, &before, &after]).await {
            // A deferred constraint speaks only at the commit.
            Ok(1) => client.batch_execute("commit").await.map(|()| 1),
            other => client.batch_execute("rollback").await.and(other),
        };
        match updated {
            Ok(0) => Ok(Answer::Conflict),
            Ok(1) => Ok(Answer::Applied),
            Ok(_) => Ok(Answer::Rejected("several rows of the table have this key".into())),
            // These classes are bad data, a constraint, a view's check and a trigger's own error. Their detail would show
            // the whole row, so only the message is given.
            Err(cause) => {
                match cause.as_db_error().filter(|_| matches!(class(&cause), Some("22" | "23" | "44" | "P0"))) {
                    Some(refusal) => Ok(Answer::Rejected(refusal.message().into())),
                    None => Err(failure(cause)),
                }
            }
        }
    }
}

impl Target for Table<'_> {
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()> {
        let applying = async {
            let (connection, columns) = self.open().await?;
            for edit in edits {
                answers.insert(edit.id, self.update(&connection, &columns, edit).await?);
            }
            Ok(())
        };
        let timed_out =
            |_| Error::new(ErrorKind::Unavailable, format!("PostgreSQL timed out after {:?}", self.timeout));
        tokio::time::timeout(self.timeout, applying).await.map_err(timed_out)?
    }
}

impl Columns {
    fn get(&self, field: &str) -> Result<&Column> {
        self.0.get(field).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("the table has no column {field:?}"))
                .advise("`editable` and `key` must name its columns, in their own letter case.")
        })
    }

    fn check(&self, field: &str) -> Result<()> {
        if self.get(field)?.may_update {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Access, format!("the database user may not update the column {field:?}"))
            .advise("Grant UPDATE on it, or take it out of `editable`. A generated column cannot be updated."))
    }

    /// `$1`, `$2` and `$3` are the key, the old values and the new ones, each as a JSON object.
    fn statement(&self, relation: &Relation, edit: &Edit) -> Result<String> {
        let record = |number: usize, name: &str, fields: &IndexMap<String, Spelt>| {
            let typed = fields.keys().map(|field| Ok(format!("{} {}", quoted(field), self.get(field)?.sent_as)));
            Ok(format!(
                "json_to_record(${number}::text::json) as {name} ({})",
                typed.collect::<Result<Vec<_>>>()?.join(", ")
            ))
        };
        let records: Result<Vec<_>> =
            [record(1, "keyed", &edit.key), record(2, "before", &edit.before), record(3, "after", &edit.after)]
                .into_iter()
                .collect();
        let assignments: Vec<_> = edit.after.keys().map(|field| format!("{0} = after.{0}", quoted(field))).collect();
        let has_key = |(field, value): (&String, &Spelt)| match value {
            Spelt::Null => self.holds(field, "keyed"),
            _ => format!("source.{0} = keyed.{0}", quoted(field)),
        };
        let is_untouched =
            |field: &String| format!("({} or {})", self.holds(field, "before"), self.holds(field, "after"));
        let conditions: Vec<_> = edit.key.iter().map(has_key).chain(edit.after.keys().map(is_untouched)).collect();
        Ok(format!(
            "update {} set {} from {} where {}",
            relation.aliased(),
            assignments.join(", "),
            records?.join(", "),
            conditions.join(" and ")
        ))
    }

    /// Whether a column holds a record's value, as far as a cell can tell. A blank is null or empty text, and a time may
    /// have lost its last microsecond. Some types have no `=`, so the values are compared as JSON.
    fn holds(&self, field: &str, record: &str) -> String {
        let [held, sent] = ["source", record].map(|row| format!("{row}.{}", quoted(field)));
        if self.0[field].is_time {
            let margin = "interval '2 microseconds'";
            return format!(
                "({held} is not distinct from {sent} or {held} between {sent} - {margin} and {sent} + {margin})"
            );
        }
        let [held, sent] = [held, sent].map(|value| format!("coalesce(nullif(to_jsonb({value}), 'null'), '\"\"')"));
        format!("{held} = {sent}")
    }

    fn json(&self, fields: &IndexMap<String, Spelt>) -> String {
        let is_json = |text: &str| text.starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(text).is_ok();
        let unquoted = |(field, value): (&String, &Spelt)| match value {
            Spelt::Text(text) if self.0[field].is_nested && is_json(text) => (field.clone(), Spelt::Raw(text.clone())),
            _ => (field.clone(), value.clone()),
        };
        serde_json::to_string(&fields.iter().map(unquoted).collect::<IndexMap<_, _>>()).expect("every key is text")
    }
}
