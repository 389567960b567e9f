//! Holds rows that are already in a tab to the stream's `where` and `exclude`, by their cells alone.
//!
//! A cheap read of values proposes rows, as [`Op::Propose`] changes. Each is judged again here by the verify read, so a
//! row that has moved or changed in between is never harmed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::filter::{Clock, Condition};
use super::hidden::{Hidden, Unscrubbed};
use crate::commit::Origin;
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Chain;
use crate::model::cell::{CellKind, Value};
use crate::model::change::{Field, Op, Write};
use crate::model::decimal::number_cell;
use crate::model::dialect::OBJECT;
use crate::model::grid::{Column, Row};
use crate::model::key::{Key, Version};
use crate::model::paths;
use crate::model::stream::{Money, Stream};
use crate::plan::classify::RowClassifier;
use crate::plan::columns::{Columns, FieldColumn};
use crate::plan::edits::{Plan, Tab};
use crate::plan::resolve::{Cause, History, RowChanges, Tombstone};
use crate::tab::metadata::{Section, TabState};
use crate::tab::records::normalize_header;
use crate::tab::snapshot::Snapshot;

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
    /// Returns `None` for a stream that leaves out no record and no field.
    pub fn new(stream: &Stream, state: &TabState, time: i64) -> Option<Self> {
        let (filter, exclude) = (stream.filter.digest(), Hidden::new(stream, state).digest());
        (filter.is_some() || exclude.is_some()).then_some(Self { filter, exclude, time })
    }
}

impl Section for Reviewed {
    const NAME: &str = "reviewed";
}

/// The columns from this ordinal on were added, or were left empty, while the tab had rows. A blank there proves nothing
/// until a full load has filled them.
#[derive(Serialize, Deserialize)]
struct UnfilledFrom(usize);

impl Section for UnfilledFrom {
    const NAME: &str = "unfilled_from";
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
    hidden: Hidden<'a>,
    /// Each condition has the column that shows its field, and the path into that column's JSON.
    conditions: Vec<(&'a Condition, Option<(FieldColumn, &'a str)>)>,
    /// The columns in which a blank cell proves nothing.
    unfilled: Vec<Column>,
    /// The columns that are hidden, or may hold something that is.
    suspects: Vec<(&'a str, Column)>,
    object: Option<Column>,
}

impl<'a> RowReviewer<'a> {
    /// `positions` says where each column of `state` is, by its ordinal.
    pub fn new(stream: &'a Stream, state: &'a TabState, positions: &BTreeMap<usize, Column>) -> Self {
        let (hidden, columns) = (Hidden::new(stream, state), Columns::new(state, positions));
        let source = |path: &'a str| {
            let current = columns.all().filter(|(field, _)| !hidden.covers(field));
            let sources = current.filter_map(|(field, column)| Some((column, paths::under(path, field)?)));
            // JSON keeps its amounts in minor units.
            let is_converted =
                stream.options.money == Money::Major && stream.dialect.is_some_and(|it| it.is_amount(path));
            let source = sources.min_by_key(|(_, rest)| rest.len());
            source.filter(|(_, rest)| !stream.exclude.covers(path) && (rest.is_empty() || !is_converted))
        };
        let position = |field: &str| positions.get(&state.ordinal(field)?).copied();
        let unfilled_from = state.sections.get().map_or(usize::MAX, |UnfilledFrom(ordinal)| ordinal);
        Self {
            stream,
            hidden,
            conditions: stream.filter.0.iter().map(|condition| (condition, source(&condition.path))).collect(),
            unfilled: positions.range(unfilled_from..).map(|(_, &column)| column).collect(),
            suspects: hidden.suspects().filter_map(|field| Some((field, position(field)?))).collect(),
            object: position(OBJECT),
        }
    }

    /// The columns that a verdict depends on.
    pub fn filtered_columns(&self) -> impl Iterator<Item = Column> {
        self.conditions.iter().filter_map(|(_, source)| Some(source.as_ref()?.0.position))
    }

    /// The columns that it takes to clear a row.
    pub fn suspect_columns(&self) -> impl Iterator<Item = Column> {
        let object = self.object.filter(|_| !self.suspects.is_empty());
        self.suspects.iter().map(|&(_, column)| column).chain(object)
    }

    pub fn verdict<'v>(&self, cell: impl Fn(Column) -> &'v Value, now: Timestamp) -> Verdict {
        let clock = Clock { now, zone: &self.stream.zone };
        let judge = |(condition, source): &(&Condition, Option<(FieldColumn, &str)>)| {
            let (column, path) = (*source)?;
            let entered = Some(cell(column.position)).filter(|value| value.formula().is_none())?;
            let (kind, value) = shown(column.kind, entered, path)?;
            match condition.test.holds(kind, &value, clock).ok()? {
                true => Some(Verdict::Matches),
                false if entered.is_blank() && self.unfilled.contains(&column.position) => None,
                false => Some(Verdict::Leaves),
            }
        };
        self.conditions.iter().map(|it| judge(it).unwrap_or(Verdict::Unknown)).max().unwrap_or(Verdict::Matches)
    }

    /// The new values of the row's cells that hold something hidden.
    pub fn cleared<'v>(&self, cell: impl Fn(Column) -> &'v Value) -> Vec<Field> {
        let object = self.object.map_or(&Value::Blank, &cell);
        let clear = |&(name, column): &(&str, Column)| {
            let old = Some(cell(column)).filter(|old| !old.is_blank() && old.formula().is_none())?;
            let value = Some(self.hidden.rest_of(name, old, object)).filter(|new| new != old)?;
            Some(Field { name: name.into(), kind: CellKind::Text, value })
        };
        self.suspects.iter().filter_map(clear).collect()
    }
}

/// Refuses to take rows out for lack of a field that no record has ever brought, which is more likely a wrong name.
pub fn check_tested_fields(
    stream: &Stream,
    fields: Vec<&str>,
    chains: &[Chain],
    changes: &RowChanges<'_>,
) -> Result<()> {
    let is_emptying = !changes.deletes.is_empty() && chains.iter().any(|chain| chain.last().op == Op::LeaveOut);
    if !is_emptying || stream.columns.is_some() || stream.options.allow_mass_delete {
        return Ok(());
    }
    let clock = Clock { now: Timestamp::now(), zone: &stream.zone };
    let is_unknown = |Condition { path, test, .. }: &&Condition| {
        let root = path.split('.').next().unwrap_or(path);
        !stream.exclude.covers(path)
            && !test.holds(CellKind::Text, &Value::Blank, clock).unwrap_or(false)
            && fields.iter().all(|field| paths::under(field, root).is_none())
    };
    stream.filter.0.iter().find(is_unknown).map_or(Ok(()), |Condition { path, .. }| {
        let problem = format!("`where` tests {path:?}, which no record in the tab has, so every row would leave");
        Err(Error::new(ErrorKind::Config, problem)
            .advise("Mend the name. If it is right, allow it with `--allow-mass-delete`."))
    })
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

/// Adds the deletes and updates that a review's proposals call for at time `now`. A proposal whose record has moved
/// counts as stale.
pub fn review_rows<'a>(
    stream: &Stream,
    now: Timestamp,
    rows: &RowClassifier<'_>,
    chains: &'a [Chain],
    history: &dyn History,
    changes: &mut RowChanges<'a>,
) {
    let reviewer = RowReviewer::new(stream, rows.tab.state, &known_positions(rows));
    for chain in chains {
        let Op::Propose(row, seen) = chain.last().op else { continue };
        changes.stale += u64::from(Key::mark(rows.tab.map.key(row)) != seen);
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

/// The columns that the tab had before the plan.
fn known_positions(rows: &RowClassifier<'_>) -> BTreeMap<usize, Column> {
    rows.tab
        .snapshot
        .positions
        .range(..rows.tab.state.columns.len())
        .map(|(&ordinal, &column)| (ordinal, column))
        .collect()
}

/// Records what the tab's rows are known to be after a plan. `is_filled` says that the tab had no rows, or that the plan
/// ends a load of all of them.
pub fn track(stream: &Stream, origin: Origin, now: Timestamp, is_filled: bool, plan: &mut Plan) {
    let hidden = Hidden::new(stream, &plan.state);
    let left_empty = plan.state.columns.iter().position(|column| hidden.covers(&column.0));
    let earlier = plan.state.sections.get().map(|UnfilledFrom(ordinal)| ordinal);
    let added = plan.tags.iter().map(|&(ordinal, _)| ordinal);
    let unfilled_from = added.chain(earlier).filter(|_| !is_filled).chain(left_empty).min();
    match origin {
        Origin::New => plan.state.sections.set(Reviewed::new(stream, &plan.state, now.as_second())),
        Origin::Adopted if hidden.may_hold_secrets() => plan.state.sections.set(Some(Unscrubbed(true))),
        Origin::Adopted | Origin::Ours => {}
    }
    plan.state.sections.set(unfilled_from.map(UnfilledFrom));
}

/// The headers of people's columns that may show something excluded, going by a field's name or its label.
pub fn peoples_excluded_columns(stream: &Stream, snapshot: &Snapshot, header: Row) -> Vec<String> {
    let Stream { exclude, columns, .. } = stream;
    let excluded_fields = columns.iter().flat_map(|columns| columns.keys()).filter(|field| exclude.touches(field));
    let excluded_labels: Vec<_> = excluded_fields.map(|field| normalize_header(stream.label(field))).collect();
    let labels = snapshot.peoples_labels(snapshot.row_or_keys(header)).map(|(_, label)| String::from(label));
    labels.filter(|label| exclude.touches(label) || excluded_labels.contains(&normalize_header(label))).collect()
}

/// How many of the records in `chains` have no row in the tab because of `where`.
pub fn count_left_out(chains: &[Chain], tab: Tab<'_>) -> u64 {
    let is_left_out = |chain: &&Chain| {
        let only_amends = chain.changes().iter().all(|change| change.op == Op::Amend);
        chain.last().op == Op::LeaveOut || (only_amends && !chain.key().is_some_and(|key| tab.map.contains(key)))
    };
    chains.iter().filter(is_left_out).count() as u64
}
