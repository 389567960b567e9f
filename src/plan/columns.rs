//! Which column each field is in, and how a record becomes cells.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use hashbrown::DefaultHashBuilder;
use indexmap::IndexMap;
use jiff::tz::TimeZone;

use crate::model::batch::Chain;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Field, Write};
use crate::model::dates::{self, Moment};
use crate::model::edit::STATUS;
use crate::model::grid::{Column, onward};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::tab::metadata::{ColumnState, TabState};

/// The column of one field.
#[derive(Clone, Copy)]
pub struct FieldColumn {
    pub position: Column,
    /// How many columns of ours are on its left.
    pub rank: usize,
    pub kind: Option<CellKind>,
    pub is_key: bool,
}

/// Our columns in one tab.
pub struct Columns {
    /// The fields are in the order of their ordinals.
    by_field: IndexMap<String, FieldColumn, DefaultHashBuilder>,
    pub by_ordinal: BTreeMap<usize, Column>,
    /// All of our columns, from left to right.
    pub positions: Vec<Column>,
    /// The columns that the row map holds: the key's, or the first one in a tab without a key.
    pub keys: Vec<Column>,
}

impl Columns {
    /// `positions` says where each column of `state` is, by its ordinal.
    pub fn new(state: &TabState, positions: &BTreeMap<usize, Column>) -> Self {
        let mut ascending: Vec<_> = positions.values().copied().collect();
        ascending.sort_unstable();
        // Two tags on one column still make one cell.
        ascending.dedup();
        let entry = |(&ordinal, &position): (&usize, &Column)| {
            let ColumnState(field, kind) = &state.columns[ordinal];
            let rank = ascending.partition_point(|&other| other < position);
            (field.clone(), FieldColumn { position, rank, kind: *kind, is_key: ordinal < state.key.len() })
        };
        Self {
            by_field: positions.iter().map(entry).collect(),
            keys: positions.range(..state.mapped_columns()).map(|(_, &position)| position).collect(),
            by_ordinal: positions.clone(),
            positions: ascending,
        }
    }

    /// Lays the columns of `state` out in their own order from column A, as a stage has them.
    pub fn side_by_side(state: &TabState) -> Self {
        Self::new(state, &(0..state.columns.len()).zip(onward(Column::FIRST)).collect())
    }

    /// The column of the stream's version field.
    pub fn version(&self, stream: &Stream) -> Option<FieldColumn> {
        self.by_field.get(stream.version_field()?).copied()
    }

    /// Pairs each field of a record with its column.
    pub fn pair<'a>(&self, fields: &'a [Field]) -> impl Iterator<Item = (&'a Field, Option<FieldColumn>)> {
        fields.iter().enumerate().map(|(at, field)| {
            // Most records list their fields as the first one did, which gave the columns their ordinals.
            let at_same_place = self.by_field.get_index(at).filter(|(name, _)| **name == *field.name);
            (field, at_same_place.map(|(_, column)| column).or_else(|| self.by_field.get(&*field.name)).copied())
        })
    }

    /// The cells that clear a row.
    pub fn blanks(&self) -> Vec<(Column, Value)> {
        self.positions.iter().map(|&position| (position, Value::Blank)).collect()
    }

    /// The cells that `write` sets, from left to right.
    pub fn values(&self, stream: &Stream, write: Write<'_>) -> Vec<(Column, Value)> {
        let mut cells = self.blanks();
        let mut is_untouched = if write.whole { Vec::new() } else { vec![true; cells.len()] };
        let mut set = |column: FieldColumn, value: Value| {
            cells[column.rank].1 = value;
            if !write.whole {
                is_untouched[column.rank] = false;
            }
        };
        for (field, column) in write.changes.iter().flat_map(|change| self.pair(&change.fields)) {
            if let Some(column) = column {
                set(column, column.fit(field, &stream.zone));
            } else if let Some(object) = field.cleared_object() {
                let is_part = |(name, column): &(&str, FieldColumn)| match object {
                    _ if column.is_key => false,
                    "" => stream.version_field() != Some(*name),
                    _ => name.strip_prefix(object).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')),
                };
                self.all().filter(is_part).for_each(|(_, column)| set(column, Value::Blank));
            }
        }
        if !write.whole {
            let mut is_untouched = is_untouched.into_iter();
            cells.retain(|_| is_untouched.next() == Some(false));
        }
        cells
    }

    /// What the row map of a tab without a key holds for a record, if these columns are side by side.
    pub fn first_cell(&self, stream: &Stream, write: Write<'_>) -> Option<Key> {
        Key::from_parts([&self.values(stream, Write { whole: true, ..write }).first()?.1])
    }

    pub fn is_ours(&self, position: Column) -> bool {
        self.positions.binary_search(&position).is_ok()
    }

    pub fn all(&self) -> impl Iterator<Item = (&str, FieldColumn)> {
        self.by_field.iter().map(|(field, column)| (field.as_str(), *column))
    }
}

impl FieldColumn {
    /// The field's value in the form that the column already holds, so that times are never mixed in it.
    #[inline(always)]
    pub fn fit(self, field: &Field, zone: &TimeZone) -> Value {
        match (&field.value, self.kind) {
            (Value::Number(number), Some(held)) if held != field.kind && !self.is_key => {
                Self::convert(*number, field.kind, held, zone)
            }
            (value, _) => value.clone(),
        }
    }

    fn convert(number: f64, sent: CellKind, held: CellKind, zone: &TimeZone) -> Value {
        let fitted = match (sent, held) {
            (CellKind::Time, CellKind::Text) => {
                dates::instant(number, zone).map(|instant| Value::text(dates::as_text(instant)))
            }
            (CellKind::Date, CellKind::Text) => {
                dates::wall_clock(number).map(|wall| Value::text(wall.date().to_string()))
            }
            (CellKind::Time | CellKind::Date, CellKind::Number) => {
                dates::instant(number, zone).map(|instant| Value::Number(instant.as_microsecond() as f64 / 1e6))
            }
            (CellKind::Number, CellKind::Time) => {
                dates::from_unix(number).map(|instant| Value::Number(Moment::Instant(instant).serial(zone)))
            }
            _ => None,
        };
        fitted.unwrap_or(Value::Number(number))
    }
}

/// Every field of every record.
pub fn sent_fields(chains: &[Chain]) -> impl Iterator<Item = &Field> {
    let fields = chains.iter().flat_map(Chain::changes).flat_map(|change| &change.fields);
    fields.filter(|field| field.cleared_object().is_none())
}

/// As `sent_fields`, less each field that has the name and the kind of the one at its place in the record before.
/// That leaves very few of a usual batch, and takes no lookup by name.
fn novel_fields(chains: &[Chain]) -> impl Iterator<Item = &Field> {
    let records = || chains.iter().flat_map(Chain::changes).map(|change| &change.fields[..]);
    let repeats = |field: &Field, last: &Field| {
        Arc::ptr_eq(&field.name, &last.name)
            && (field.value.is_blank() || (!last.value.is_blank() && field.kind == last.kind))
    };
    let fields = records().zip(once(&[][..]).chain(records())).flat_map(move |(fields, before)| {
        fields.iter().enumerate().filter(move |(at, field)| !before.get(*at).is_some_and(|last| repeats(field, last)))
    });
    fields.map(|(_, field)| field).filter(|field| field.cleared_object().is_none())
}

/// Lists each field of the stream and the batch, key first, with the kind of its first value. Any text among numbers
/// makes the field text.
pub fn wanted_fields<'a>(stream: &'a Stream, chains: &'a [Chain]) -> Vec<(&'a str, Option<CellKind>)> {
    let declared = stream.key.iter().map(String::as_str).chain(stream.declared_fields()).map(|name| (name, None));
    let sent = novel_fields(chains).map(|field| (&*field.name, (!field.value.is_blank()).then_some(field.kind)));
    // People need an editable column even if no record has its field yet.
    let editable = stream.editable_fields();
    let for_edits =
        editable.iter().map(String::as_str).chain(editable.first().map(|_| STATUS)).map(|name| (name, None));
    let mut wanted = IndexMap::<_, _, DefaultHashBuilder>::default();
    declared.chain(sent).chain(for_edits).for_each(|(name, kind)| match wanted.get_mut(name) {
        Some(known @ Some(CellKind::Number | CellKind::Bool)) if kind == Some(CellKind::Text) => *known = kind,
        Some(known) => *known = Option::or(*known, kind),
        None => _ = wanted.insert(name, kind),
    });
    wanted.into_iter().collect()
}
