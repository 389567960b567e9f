//! Some whole rows of a tab as people see them, and the records that they hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::ser::{SerializeMap, Serializer};
use serde_json::{Value as Json, json};

use super::date_formats::{self, DateFormats};
use super::ledger::{digest, row_id};
use crate::error::{Error, ErrorKind, Result};
use crate::google::reply::value_at;
use crate::load::generation;
use crate::model::cell::{CellKind, Value};
use crate::model::dates;
use crate::model::edit::STATUS;
use crate::model::grid::{Column, Position, Row, Span};
use crate::model::spelling::{self, Spelt};
use crate::selection::exclude::Exclusions;
use crate::store::{FoundRecords, Select, Step, TabShape, Transaction};
use crate::tab::formula;
use crate::tab::metadata::ColumnState;

/// People's cells are under this name when a record is JSON.
pub const PEOPLES_CELLS: &str = "_sheet";

/// A record as its row holds it, with the cells that people have added.
///
/// It serializes as `sheetsync export` prints it: an object of its fields, with people's cells under `_sheet`.
#[derive(Clone, Debug)]
pub struct Record {
    /// A digest of its key or, in a tab without a key, of our cells.
    pub(crate) id: u64,
    /// Another row has the same id.
    pub(crate) is_repeated: bool,
    /// Its row has gone, and people's cells come from the `Removed` tab.
    pub(crate) has_left: bool,
    pub(crate) fields: Vec<(Arc<str>, Spelt)>,
    /// Only the cells that are not empty are listed.
    pub(crate) peoples_cells: Vec<(Arc<str>, Spelt)>,
}

impl Record {
    /// The value of a field. It is `None` if the field has no column, and null if its cell is blank.
    pub fn field(&self, name: &str) -> Option<Json> {
        find(&self.fields, name)
    }

    /// What a person has entered in the column with this header, unless that cell is blank.
    pub fn peoples_cell(&self, header: &str) -> Option<Json> {
        find(&self.peoples_cells, header)
    }

    /// Reads the record into a type of the caller's, which may have a field `_sheet` for people's cells.
    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::to_string(self).and_then(|json| serde_json::from_str(&json)).map_err(|cause| {
            Error::new(ErrorKind::Record, format!("the row does not fit {}: {cause}", std::any::type_name::<T>()))
                .caused_by(cause)
        })
    }
}

fn find(cells: &[(Arc<str>, Spelt)], wanted: &str) -> Option<Json> {
    cells.iter().find(|(name, _)| &**name == wanted).map(|(_, value)| json!(value))
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for (name, value) in self.fields.iter().filter(|(name, _)| &**name != PEOPLES_CELLS) {
            object.serialize_entry(name, value)?;
        }
        object.serialize_entry(
            PEOPLES_CELLS,
            &self.peoples_cells.iter().map(|(label, value)| (label, value)).collect::<IndexMap<_, _>>(),
        )?;
        object.end()
    }
}

/// Which columns of a tab are exported, and as what.
pub struct ExportedColumns {
    pub shape: TabShape,
    /// The fields to print, in the order of the tab.
    pub fields: Vec<(Arc<str>, Option<CellKind>, Column)>,
    /// The columns that identify a row: the key's, or all of ours in a tab without a key.
    identifying: Vec<Column>,
    /// Our columns, and the column of links, which has no tag.
    not_peoples: BTreeSet<Column>,
    exclude: Exclusions,
    pub zone: TimeZone,
}

impl ExportedColumns {
    pub fn new(shape: TabShape, exclude: &Exclusions) -> Result<Self> {
        let TabShape { state, header, snapshot } = &shape;
        let field = |(&ordinal, &position): (&usize, &Column)| {
            let ColumnState(name, kind) = &state.columns[ordinal];
            (Arc::<str>::from(name.as_str()), *kind, position)
        };
        // A row without a key stays the same row when a new load only renews its generation.
        let mut fields: Vec<_> = snapshot
            .positions
            .iter()
            .map(field)
            .filter(|(name, ..)| ![generation::COLUMN, STATUS].contains(&&**name))
            .collect();
        let identifying = fields
            .iter()
            .map(|field| field.2)
            .take(if state.key.is_empty() { usize::MAX } else { state.key.len() })
            .collect();
        fields.retain(|(name, ..)| !exclude.covers(name));
        fields.sort_by_key(|field| field.2);
        let links = snapshot
            .row_or_keys(*header)
            .cells()
            .filter(|(_, cell)| cell.value.formula().is_some_and(formula::is_links));
        let not_peoples = links.map(|(column, _)| column).chain(snapshot.positions.values().copied()).collect();
        let zone = dates::zone(state.zone.as_deref().unwrap_or("UTC"))?;
        Ok(Self { shape, fields, identifying, not_peoples, exclude: exclude.clone(), zone })
    }
}

pub struct Page {
    /// The rows that were asked for.
    pub rows: Span<Row>,
    /// The id of each of those rows.
    pub ids: Vec<u64>,
    pub found: FoundRecords,
    /// People's columns that have a label or, in this page, a record's cell. Labels that repeat are numbered.
    pub peoples_columns: Vec<(Column, Arc<str>)>,
    date_formats: DateFormats,
}

impl Page {
    /// Reads from `top` to `end`, or to the end of the grid.
    pub async fn read(tx: &mut Transaction<'_>, columns: &ExportedColumns, top: Row, end: Option<Row>) -> Step<Self> {
        let found = tx.records(Select::Shown(&columns.shape, top, end)).await?;
        let rows = Span::new(top, end.unwrap_or(found.span.end));
        let id = |row| row_id(columns.identifying.iter().map(|&column| digest(found.cell(row, column))));
        let ids = rows.iter().map(id).collect();
        Ok(Self {
            rows,
            ids,
            peoples_columns: peoples_columns(columns, &found),
            found,
            date_formats: DateFormats::default(),
        })
    }

    pub async fn read_date_formats(&mut self, tx: &Transaction<'_>, sheet: i32) -> Step<()> {
        let has_number = |&column: &Column| {
            self.found.rows.iter().any(|&row| matches!(self.found.cell(row, column), Value::Number(_)))
        };
        let numeric = self.peoples_columns.iter().map(|(column, _)| *column).filter(has_number).collect();
        self.date_formats = date_formats::read(tx, sheet, self.found.span, numeric).await?;
        Ok(())
    }

    /// A sum of the digests of all the row's cells, so that a column may move.
    pub fn content_digest(&self, row: Row, id: u64) -> u64 {
        self.found.columns().fold(id, |sum, column| sum.wrapping_add(digest(self.found.cell(row, column))))
    }

    pub fn record(&self, columns: &ExportedColumns, row: Row, id: u64, is_repeated: bool) -> Record {
        let field = |(name, kind, column): &(Arc<str>, Option<CellKind>, Column)| {
            let value = self.found.cell(row, *column);
            // A cell keeps a newly excluded part of its JSON until the next sync.
            let shorter =
                if let Value::Text(json) = value { columns.exclude.inside(name).remove_from(json) } else { None };
            (name.clone(), shorter.map_or_else(|| spelling::of_field(*kind, value, &columns.zone), Spelt::Text))
        };
        let peoples_cell = |(column, label): &(Column, Arc<str>)| {
            let value = Some(self.found.cell(row, *column)).filter(|value| !value.is_blank())?;
            Some((label.clone(), spelling::of_cell(value, self.date_formats.temporal(*column, value), &columns.zone)))
        };
        Record {
            id,
            is_repeated,
            has_left: false,
            fields: columns.fields.iter().map(field).collect(),
            peoples_cells: self.peoples_columns.iter().filter_map(peoples_cell).collect(),
        }
    }
}

fn peoples_columns(exported: &ExportedColumns, found: &FoundRecords) -> Vec<(Column, Arc<str>)> {
    let width = found.columns().count().max(found.labels.len());
    let mut columns: Vec<(Column, Arc<str>)> = Vec::new();
    for column in Span::first(width as u32).iter().filter(|column| !exported.not_peoples.contains(column)) {
        let label = match value_at(&found.labels, column.index()).canonical_text() {
            label if !label.is_empty() => label.to_string(),
            _ if found.rows.iter().all(|&row| found.cell(row, column).is_blank()) => continue,
            _ => format!("column {}", column.number()),
        };
        let mut numbered = std::iter::once(label.clone()).chain((2..).map(|number| format!("{label} ({number})")));
        let free = numbered.find(|label| columns.iter().all(|(_, taken)| **taken != **label));
        columns.extend(free.map(|label| (column, label.into())));
    }
    columns
}
