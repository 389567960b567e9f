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
use crate::model::decimal::number_cell;
use crate::model::edit::Answer;
use crate::model::spelling::Spelt;
use crate::net::secret::Secret;
use crate::write_back::{Answers, Edit, Target};

const COLUMNS: &str = "
    select attname::text, format_type(atttypid, atttypmod),
        coalesce(nullif(typbasetype, 0), atttypid)::regtype::text, typcategory = 'A',
        has_column_privilege(attrelid, attnum, 'update') and attgenerated = '' and attidentity <> 'a'
            and pg_column_is_updatable(attrelid, attnum, true)

    from pg_attribute join pg_type on pg_type.oid = atttypid
    where attrelid = $1::text::regclass and attnum > 0 and not attisdropped";

/// The classes of errors that are about the server or the moment, and not about the edit.
const PASSING: [&str; 9] = ["08", "25", "28", "40", "53", "55", "57", "58", "XX"];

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
    form: Form,
    may_update: bool,
}

/// The types whose cells do not hold a value just as the table does.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    Time,
    /// `char(n)`, whose spaces at the end do not count.
    Padded,
    /// The cell holds JSON as text, as that of an array does.
    Json,
    Array,
}

struct Columns(BTreeMap<String, Column>);

impl Table<'_> {
    async fn open(&self) -> Result<(Connection, Columns)> {
        let connection = Connection::open(&Settings::read(self.url, |name| std::env::var(name).ok())?).await?;
        let rows = connection.client.query(COLUMNS, &[&self.relation.table()]).await.map_err(failure)?;
        let column = |row: &tokio_postgres::Row| {
            let form = match row.get(2) {
                _ if row.get(3) => Form::Array,
                "timestamp with time zone" | "timestamp without time zone" => Form::Time,
                "character" => Form::Padded,
                "json" | "jsonb" => Form::Json,
                _ => Form::Plain,
            };
            // A cell's time is sent as an instant, which the session's zone turns back into a time on its clock.
            let sent_as = if form == Form::Time { "timestamptz".into() } else { row.get(1) };
            (row.get(0), Column { sent_as, form, may_update: row.get(4) })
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
        if let Some(field) = edit.after.keys().find(|field| columns.breaks_json(field, edit)) {
            return Ok(Answer::Rejected(format!("{field} must be a JSON object or list")));
        }
        let (client, statement) = (&connection.client, columns.statement(self.relation, edit)?);
        let [key, before, after] = [&edit.key, &edit.before, &edit.after].map(|fields| columns.json(fields));
        client.batch_execute("begin read write; set local lock_timeout = '10s'").await.map_err(failure)?;
        set_up(client, self.zone, self.timeout).await?;
        let answer = client.query(&statement, &[&key, &before, &after]).await.map(|rows| match &rows[..] {
            [] => Answer::Conflict,
            [row] => outcome(edit, row),
            _ => Answer::Rejected("several rows of the table have this key".into()),
        });
        // A deferred constraint speaks only at the commit.
        let end = if matches!(answer, Ok(Answer::Applied | Answer::Adjusted)) { "commit" } else { "rollback" };
        client.batch_execute(end).await.and(answer).or_else(|cause| {
            // An error's detail would show the whole row, so only its message is given.
            let refusal = cause.as_db_error().filter(|_| class(&cause).is_some_and(|class| !PASSING.contains(&class)));
            refusal.map(|refusal| Answer::Rejected(refusal.message().into())).ok_or_else(|| failure(cause))
        })
    }
}

/// For each edited field, `row` says whether it has the old value and the new one, and gives it as JSON.
fn outcome(edit: &Edit, row: &tokio_postgres::Row) -> Answer {
    let has_new = |(index, sent): (usize, &Spelt)| {
        // The new value was rounded to the column's type before it was compared.
        let numbers = number_cell(&sent.json()).zip(row.get::<_, Option<&str>>(3 * index + 2).and_then(number_cell));
        row.get(3 * index + 1) && numbers.is_none_or(|(sent, stored)| sent == stored)
    };
    if edit.after.values().enumerate().all(has_new) {
        Answer::Applied
    } else if (0..edit.after.len()).all(|index| row.get(3 * index)) {
        Answer::Rejected("the table kept its old value".into())
    } else {
        Answer::Adjusted
    }
}

impl Target for Table<'_> {
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()> {
        let applying = async {
            let (connection, columns) = self.open().await?;
            // One row's trouble, such as a lock, must not hold up the others.
            let mut outcome = Ok(());
            for edit in edits.iter().take_while(|_| !connection.client.is_closed()) {
                let answer = self.update(&connection, &columns, edit).await;
                outcome = outcome.and(answer.map(|answer| _ = answers.insert(edit.id, answer)));
            }
            outcome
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
            .advise("Grant UPDATE on it, or take it out of `editable`. A generated column cannot be updated, nor can many a view's."))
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
        let stored = |field: &String| {
            let [has_old, has_new] = ["before", "after"].map(|record| self.holds(field, record));
            format!("({has_old}) is true, ({has_new}) is true, to_jsonb(source.{})::text", quoted(field))
        };
        Ok(format!(
            "update {} set {} from {} where {} returning {}",
            relation.aliased(),
            assignments.join(", "),
            records?.join(", "),
            conditions.join(" and "),
            edit.after.keys().map(stored).collect::<Vec<_>>().join(", ")
        ))
    }

    /// Whether a column holds a record's value, as far as a cell can tell. A blank is null or empty text, and a time
    /// is on the wall clock and may have lost its last microsecond. Some types have no `=`, so the values are compared as JSON.
    fn holds(&self, field: &str, record: &str) -> String {
        let [held, sent] = ["source", record].map(|row| format!("{row}.{}", quoted(field)));
        let form = self.0[field].form;
        let cast = match form {
            Form::Time => "::timestamp",
            Form::Padded => "::text",
            Form::Plain | Form::Json | Form::Array => "",
        };
        let [held, sent] = [held, sent].map(|value| value + cast);
        if form == Form::Time {
            let margin = "interval '2 microseconds'";
            return format!(
                "({held} is not distinct from {sent} or {held} between {sent} - {margin} and {sent} + {margin})"
            );
        }
        let [held, sent] = [held, sent].map(|value| format!("coalesce(nullif(to_jsonb({value}), 'null'), '\"\"')"));
        format!("{held} = {sent}")
    }

    /// A JSON column takes any text as a string, so a slip in an object would be stored as one.
    fn breaks_json(&self, field: &str, edit: &Edit) -> bool {
        let [before, after] = [&edit.before[field], &edit.after[field]];
        self.0[field].form == Form::Json
            && *after != Spelt::Null
            && !is_nested(after)
            && (opens(after) || is_nested(before))
    }

    fn json(&self, fields: &IndexMap<String, Spelt>) -> String {
        let unquoted = |(field, value): (&String, &Spelt)| match (value, self.0[field].form) {
            (Spelt::Text(text), Form::Json | Form::Array) if is_nested(value) => {
                (field.clone(), Spelt::Raw(text.trim().into()))
            }
            _ => (field.clone(), value.clone()),
        };
        serde_json::to_string(&fields.iter().map(unquoted).collect::<IndexMap<_, _>>()).expect("every key is text")
    }
}

fn opens(value: &Spelt) -> bool {
    matches!(value, Spelt::Text(text) if text.trim_start().starts_with(['{', '[']))
}

fn is_nested(value: &Spelt) -> bool {
    opens(value) && matches!(value, Spelt::Text(text) if serde_json::from_str::<&RawValue>(text).is_ok())
}
