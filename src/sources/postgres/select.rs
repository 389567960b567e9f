//! Writes the SQL that reads a result, from the types of its columns. The server spells each value, so that no type
//! needs a decoder here.

use serde_json::{Map, Value as Json, json};
use tokio_postgres::types::{Kind, Type};

use crate::error::{Error, ErrorKind, Result};
use crate::text::list_truncated;

/// JSON has these types' values as they are, with every digit. Dates and times are ISO 8601.
const PLAIN_TYPES: &str =
    "bool int2 int4 int8 float4 float8 numeric text varchar date timestamp timestamptz json jsonb";

#[derive(Clone, Debug)]
pub enum Relation {
    /// A table or a view, as `name` or `schema.name`.
    Table(String),
    Query(String),
}

/// The order of a table's rows, by its primary key. A query has its own.
#[derive(Clone, Copy)]
pub enum Order {
    Ascending,
    Descending,
}

/// What a result looks like.
#[derive(Debug)]
pub struct Shape {
    relation: Relation,
    columns: Vec<(String, Type)>,
    pub primary_key: Vec<String>,
}

pub(super) fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

impl Relation {
    pub(super) fn table(&self) -> Option<String> {
        let Self::Table(name) = self else { return None };
        Some(name.splitn(2, '.').map(quoted).collect::<Vec<_>>().join("."))
    }

    /// The relation for a `from` clause, under the name `source`.
    pub(super) fn aliased(&self) -> String {
        let relation = match self {
            // The line break ends a comment on the query's last line.
            Self::Query(query) => format!("({}\n)", query.trim_end().trim_end_matches(';')),
            Self::Table(_) => self.table().unwrap_or_default(),
        };
        format!("{relation} as source")
    }
}

impl Shape {
    pub(super) fn new(relation: Relation, columns: Vec<(String, Type)>, primary_key: Vec<String>) -> Result<Self> {
        let repeated = (0..columns.len()).find(|&at| columns[..at].iter().any(|(name, _)| *name == columns[at].0));
        if let Some(at) = repeated {
            return Err(Error::new(ErrorKind::Config, "`source.query` gives two columns the same name")
                .quoting(&columns[at].0)
                .advise("Rename one of them with `as`."));
        }
        Ok(Self { relation, columns, primary_key })
    }

    /// The JSON Schema of a row, which says which texts are dates and times, and what each enum allows.
    pub fn schema(&self) -> Json {
        let property = |(name, kind): &(String, Type)| match *kind {
            Type::DATE => (name.clone(), json!({"format": "date"})),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => (name.clone(), json!({"format": "date-time"})),
            _ => match kind.kind() {
                Kind::Enum(labels) => (name.clone(), json!({"enum": labels})),
                _ => (name.clone(), json!({})),
            },
        };
        json!({"properties": self.columns.iter().map(property).collect::<Map<_, _>>()})
    }

    /// Selects each row as JSON. With a `cursor`, it takes the rows from `$1` on, and those that have no value there.
    pub(super) fn rows(&self, cursor: Option<&str>, order: Order) -> Result<String> {
        let values: Vec<_> =
            self.columns.iter().map(|(name, kind)| format!("{} as {}", value(name, kind), quoted(name))).collect();
        let mut select = format!("select {} from {}", values.join(", "), self.relation.aliased());
        if let Some(cursor) = cursor {
            select += &format!(" where {} or source.{} is null", self.condition(cursor)?, quoted(cursor));
        }
        let direction = match order {
            Order::Ascending => "asc",
            Order::Descending => "desc",
        };
        // An increment of a query has no key to go by, and its latest row must come last.
        let names = self.primary_key.iter().map(String::as_str).chain(cursor.filter(|_| self.primary_key.is_empty()));
        let key: Vec<_> = names.map(|name| format!("source.{} {direction}", quoted(name))).collect();
        if !key.is_empty() {
            select += &format!(" order by {}", key.join(", "));
        }
        Ok(format!("select row_to_json(result.*)::text from ({select}) as result"))
    }

    pub(super) fn any_from(&self, cursor: &str) -> Result<String> {
        Ok(format!("select exists (select from {} where {})", self.relation.aliased(), self.condition(cursor)?))
    }

    /// Fails unless the result has this column, and it holds numbers or times.
    pub fn check_cursor(&self, cursor: &str) -> Result<()> {
        self.condition(cursor).map(drop)
    }

    /// The parameter is cast to the column's kind of type, so that an index on the column is used.
    fn condition(&self, cursor: &str) -> Result<String> {
        let unusable = |why: &str| Error::new(ErrorKind::Config, format!("`source.cursor` names {cursor:?}, {why}"));
        let (_, kind) = self.columns.iter().find(|(name, _)| name == cursor).ok_or_else(|| {
            unusable("which is none of the columns")
                .quoting(&list_truncated(self.columns.iter().map(|(name, _)| name)))
                .advise("Name a column of the result, in its own letter case.")
        })?;
        let cast = match *kind {
            Type::INT2 | Type::INT4 | Type::INT8 => "numeric::int8",
            Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 | Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
                kind.name()
            }
            _ => {
                return Err(unusable("which holds neither numbers nor times")
                    .advise("Name a column that grows whenever a row changes, such as `updated_at`."));
            }
        };
        Ok(format!("source.{} >= $1::text::{cast}", quoted(cursor)))
    }
}

/// The expression for a column. The server describes a domain by its base type.
fn value(name: &str, kind: &Type) -> String {
    let column = format!("source.{}", quoted(name));
    let is_plain = kind.schema() == "pg_catalog" && PLAIN_TYPES.split(' ').any(|plain| plain == kind.name());
    match *kind {
        _ if is_plain || matches!(kind.kind(), Kind::Array(_)) => column,
        Type::MONEY => format!("{column}::numeric"),
        // The cast drops the padding.
        Type::BPCHAR => format!("{column}::text"),
        // `format` prints as psql does, which a cast may not. `is null` would also match a row of nulls.
        _ => format!("case when num_nulls({column}) = 0 then format('%s', {column}) end"),
    }
}
