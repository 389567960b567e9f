//! Holds rows that are already in a tab to the stream's `where` and `exclude`, by their cells alone.
//!
//! A cheap read of values proposes rows, as [`Op::Propose`] changes. Each is judged again here by the verify read, so a
//! row that has moved or changed in between is never harmed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::filter::{Clock, Condition};
use crate::commit::Origin;
use crate::model::batch::Chain;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Field, Op, Write};
use crate::model::decimal::number_cell;
use crate::model::dialect::{self, is_secret_field};
use crate::model::grid::Column;
use crate::model::key::{Key, Version};
use crate::model::paths;
use crate::model::stream::{Money, Stream};
use crate::plan::classify::RowClassifier;
use crate::plan::columns::{Columns, FieldColumn};
use crate::plan::edits::Tab;
use crate::plan::resolve::{Cause, History, RowChanges, Tombstone};
use crate::tab::metadata::{Section, TabState};

/// The `where` and `exclude` that all of a tab's rows were last held to, as digests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reviewed {
    #[serde(rename = "where", default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exclude: Option<String>,
    /// When that was, in Unix seconds.
    #[serde(rename = "at")]
    pub time: i64,
}

impl Reviewed {
    /// Returns `None` for a stream that has neither option.
    pub fn new(stream: &Stream, time: i64) -> Option<Self> {
        let (filter, exclude) = (stream.filter.digest(), stream.exclude.digest());
        (filter.is_some() || exclude.is_some()).then_some(Self { filter, exclude, time })
    }
}

impl Section for Reviewed {
    const NAME: &str = "reviewed";
}

/// The worst verdict of any condition is the row's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Matches,
    /// The row does not show what `where` asks about, so it stays.
    Unknown,
    Leaves,
}

pub struct RowReviewer<'a> {
    stream: &'a Stream,
    /// Each condition has the column that shows its field, and the path into that column's JSON.
    conditions: Vec<(&'a Condition, Option<(FieldColumn, &'a str)>)>,
    /// The columns that are excluded, or may hold JSON with an excluded part.
    excluded: Vec<(String, FieldColumn)>,
}

impl<'a> RowReviewer<'a> {
    /// `positions` says where each column of `state` is, by its ordinal.
    pub fn new(stream: &'a Stream, state: &TabState, positions: &BTreeMap<usize, Column>) -> Self {
        Self::for_columns(stream, &Columns::new(state, positions))
    }

    fn for_columns(stream: &'a Stream, columns: &Columns) -> Self {
        let is_kept_current = |field: &str, column: FieldColumn| {
            let is_picked = stream.columns.as_ref().is_none_or(|picked| picked.contains_key(field));
            is_picked || column.is_key || stream.version_field() == Some(field)
        };
        let source = |path: &'a str| {
            let current = columns.all().filter(|&(field, column)| is_kept_current(field, column));
            let sources = current.filter_map(|(field, column)| Some((column, paths::under(path, field)?)));
            // JSON keeps its amounts in minor units.
            let is_converted =
                stream.options.money == Money::Major && stream.dialect.is_some_and(|it| it.is_amount(path));
            let source = sources.min_by_key(|(_, rest)| rest.len());
            source.filter(|(_, rest)| !stream.exclude.covers(path) && (rest.is_empty() || !is_converted))
        };
        let is_hit = |field: &str| stream.exclude.covers(field) || !stream.exclude.inside(field).is_empty();
        let hit = columns.all().filter(|(field, column)| !column.is_key && is_hit(field));
        let mut excluded: Vec<_> = hit.map(|(field, column)| (field.to_owned(), column)).collect();
        excluded.sort_by_key(|(_, column)| column.position);
        let conditions = stream.filter.0.iter().map(|condition| (condition, source(&condition.path))).collect();
        Self { stream, conditions, excluded }
    }

    /// The columns that a verdict depends on.
    pub fn filtered_columns(&self) -> impl Iterator<Item = Column> {
        self.conditions.iter().filter_map(|(_, source)| Some(source.as_ref()?.0.position))
    }

    pub fn excluded_columns(&self) -> impl Iterator<Item = Column> {
        self.excluded.iter().map(|(_, column)| column.position)
    }

    pub fn verdict<'v>(&self, cell: impl Fn(Column) -> &'v Value, now: Timestamp) -> Verdict {
        let clock = Clock { now, zone: &self.stream.zone };
        let judge = |(condition, source): &(&Condition, Option<(FieldColumn, &str)>)| {
            let (column, path) = (*source)?;
            let entered = Some(cell(column.position)).filter(|value| value.formula().is_none())?;
            let (kind, value) = shown(column.kind, entered, path)?;
            match condition.test.holds(kind, &value, clock).ok()? {
                true => Some(Verdict::Matches),
                // The row may be older than its column.
                false if entered.is_blank() => None,
                false => Some(Verdict::Leaves),
            }
        };
        self.conditions.iter().map(|it| judge(it).unwrap_or(Verdict::Unknown)).max().unwrap_or(Verdict::Matches)
    }

    /// The new values of the row's cells that hold something excluded.
    pub fn cleared<'v>(&self, cell: impl Fn(Column) -> &'v Value) -> Vec<Field> {
        let exclude = &self.stream.exclude;
        let clear = |(name, column): &(String, FieldColumn)| {
            let old = Some(cell(column.position)).filter(|old| !old.is_blank() && old.formula().is_none())?;
            let value = match exclude.covers(name) {
                true => Value::Blank,
                false => Value::text(exclude.inside(name).remove_from(&old.canonical_text())?),
            };
            Some(Field { name: name.as_str().into(), kind: CellKind::Text, value })
        };
        self.excluded.iter().filter_map(clear).collect()
    }
}

/// The value at `path` in a cell. It is `None` if the cell should hold JSON and does not.
fn shown(kind: Option<CellKind>, cell: &Value, path: &str) -> Option<(CellKind, Value)> {
    if path.is_empty() || cell.is_blank() {
        return Some((kind.unwrap_or(cell.kind()), cell.clone()));
    }
    let text = cell.canonical_text();
    paths::children(&text)?;
    let value = match paths::find(&text, path).filter(|json| *json != "null") {
        None => Value::Blank,
        Some(json) if json.starts_with('"') => Value::text(serde_json::from_str::<String>(json).ok()?),
        Some(json) => number_cell(json).unwrap_or_else(|| Value::text(json)),
    };
    Some((value.kind(), value))
}

/// Adds the deletes and updates that a review's proposals call for at time `now`.
pub fn review_rows<'a>(
    stream: &Stream,
    now: Timestamp,
    rows: &RowClassifier<'_>,
    chains: &'a [Chain],
    history: &dyn History,
    changes: &mut RowChanges<'a>,
) {
    let reviewer = RowReviewer::for_columns(stream, rows.columns);
    for chain in chains {
        let Op::Propose(row) = chain.last().op else { continue };
        let Some(cells) = rows.cells(row).filter(|_| row > rows.header && rows.is_record(row)) else { continue };

        let (cell, proposed) = (|column| cells.value(column), &chain.last().fields);
        if reviewer.verdict(cell, now) == Verdict::Leaves {
            changes.deletes.insert(row);
            let version = rows.columns.version(stream);
            let version = version.and_then(|it| Version::from_cell(cell(it.position), it.kind, &stream.zone));
            let version = history.version(row, version);
            let key = rows.tab.map.key(row).filter(|_| !stream.key.is_empty()).map(Key::owned);
            let key = key.filter(|key| version.is_some() || history.position(key).is_some());
            changes.tombstones.extend(key.map(|key| Tombstone { key, version, position: None, cause: Cause::Left }));
        } else if !proposed.is_empty() && reviewer.cleared(cell) == *proposed {
            changes.updates.insert(row, Write { changes: chain.changes(), whole: false });
        }
    }
}

/// Records in the state of a tab that is only now becoming ours what its rows are known to be.
pub fn start_tab(stream: &Stream, origin: Origin, now: Timestamp, tab: Tab<'_>, state: &mut TabState) {
    match origin {
        Origin::New => state.sections.set(Reviewed::new(stream, now.as_second())),
        Origin::Adopted if tab.map.keys().next().is_some() && may_hold_secrets(stream, state) => {
            state.sections.set(Some(Unscrubbed(true)))
        }
        Origin::Adopted | Origin::Ours => {}
    }
}

/// A tab's rows came from elsewhere, and have not been cleared of their dialect's secret field.
#[derive(Serialize, Deserialize)]
pub struct Unscrubbed(pub bool);

impl Section for Unscrubbed {
    const NAME: &str = "unscrubbed";
}

/// Whether a tab has a key, and the columns of its dialect's objects.
pub fn may_hold_secrets(stream: &Stream, state: &TabState) -> bool {
    let Some(dialect) = stream.dialect.filter(|_| !state.key.is_empty()) else { return false };
    state.columns.iter().any(|column| column.0 == "object" || is_secret_field(dialect, &column.0))
}

/// How many of the records in `chains` have no row in the tab because of `where`.
pub fn count_left_out(chains: &[Chain], tab: Tab<'_>) -> u64 {
    let is_left_out = |chain: &&Chain| {
        let only_amends = chain.changes().iter().all(|change| change.op == Op::Amend);
        chain.last().op == Op::LeaveOut || (only_amends && !chain.key().is_some_and(|key| tab.map.contains(key)))
    };
    chains.iter().filter(is_left_out).count() as u64
}

/// What may be copied of a value in the column of `field`. Neither an excluded part nor a dialect's secret may.
pub fn copyable(stream: &Stream, field: &str, value: Value) -> Value {
    if stream.exclude.covers(field) || stream.dialect.is_some_and(|dialect| is_secret_field(dialect, field)) {
        return Value::Blank;
    }
    let Value::Text(text) = &value else { return value };
    let kept = stream.exclude.inside(field).remove_from(text).unwrap_or_else(|| text.to_string());
    Value::text(stream.dialect.and_then(|dialect| dialect::remove_from(dialect, &kept)).unwrap_or(kept))
}
