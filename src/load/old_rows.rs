//! What [generations](crate::load::generation) add to a plan, and above all how a tab without a key renews and
//! deletes its old rows.
//!
//! A row without a key is known only by its values. A record that equals an old row takes that row over, so people's
//! cells stay beside it and only its generation is written. The row map of such a tab holds its first column, which
//! narrows down the rows to read.

use std::collections::VecDeque;

use compact_str::CompactString;
use hashbrown::{HashMap, HashSet};

use super::generation::{COLUMN, TabGenerations};
use crate::model::batch::{Chain, Intent};
use crate::model::cell::{RowCells, Value};
use crate::model::change::{Op, Write};
use crate::model::grid::{Column, Row, Span};
use crate::model::key::Key;
use crate::model::stream::{Generation, Stream};
use crate::plan::classify::RowClassifier;
use crate::plan::columns::Columns;
use crate::plan::edits::Tab;
use crate::plan::resolve::{RowChanges, records};
use crate::tab::metadata::TabState;
use crate::tab::rowmap::RowMap;

/// The tab's generations once `chains` are stored. `completes` says that no old row is left.
pub fn generations_after(
    stream: &Stream,
    intent: Intent,
    tab: Tab<'_>,
    chains: &[Chain],
    completes: bool,
) -> Option<TabGenerations> {
    if intent == Intent::Replace {
        return stream.generation.map(|load| TabGenerations::only(load.current));
    }
    let Some(OldRows { load, mut held, .. }) = OldRows::new(stream, tab) else { return tab.state.sections.get() };
    if completes && load.replaces(held) {
        held = TabGenerations { base: load.minimum, latest: load.current };
    }
    if completes || records(chains).next().is_some() {
        held.latest = held.latest.max(load.current);
    }
    Some(held)
}

/// Adds to `spans` the rows of a tab without a key that the chains may renew or delete.
pub fn with_old_rows(
    mut spans: Vec<Span<Row>>,
    stream: &Stream,
    state: &TabState,
    map: &RowMap,
    chains: &[Chain],
) -> Vec<Span<Row>> {
    let Some(load) = stream.generation.filter(|_| stream.key.is_empty() && !state.columns.is_empty()) else {
        return spans;
    };
    let mut first_cells = swept(chains);
    if load.replaces(TabGenerations::of(load, state, true)) {
        let columns = Columns::side_by_side(state);
        first_cells.extend(records(chains).map(|write| columns.first_cell(stream, write)));
    }
    if first_cells.is_empty() {
        return spans;
    }
    let data = Span::new(map.outline.header.first_data_row(), Row::FIRST + map.outline.height);
    spans.extend(data.iter().filter(|&row| first_cells.contains(&map.key(row).map(Key::owned))).map(Span::one));
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, span| {
        let touches = next.start <= span.end + 1;
        if touches {
            span.end = span.end.max(next.end);
        }
        touches
    });
    spans
}

/// Corrects what the planner has made of a batch, since it knows rows only by their key.
pub fn amend<'a>(stream: &Stream, rows: &RowClassifier<'_>, chains: &'a [Chain], changes: &mut RowChanges<'a>) {
    let Some(old) = OldRows::new(stream, rows.tab) else { return };
    // A record of nothing but nulls gets no row for its generation alone.
    changes.appends.retain(|write| has_data(*write));
    let is_old = |row: &Row| rows.is_record(*row) && old.contains(rows.cells_or_empty(*row));
    let swept = swept(chains);
    if !stream.key.is_empty() {
        // Another process may have renewed a row since the sweep chose it.
        for row in swept.iter().flatten().flat_map(|key| rows.tab.map.rows_of(key)).filter(|row| !is_old(row)) {
            changes.deletes.remove(&row);
        }
        return;
    }
    let old_rows = || rows.tab.snapshot.below(rows.header).map(|(row, _)| row).filter(is_old);
    changes.deletes.extend(old_rows().filter(|&row| swept.contains(&rows.tab.map.key(row).map(Key::owned))));
    if old.are_being_replaced() {
        renew(stream, rows, old_rows(), changes);
    }
}

/// Turns each append that equals an old row into an update of that row.
fn renew(stream: &Stream, rows: &RowClassifier<'_>, old: impl Iterator<Item = Row>, changes: &mut RowChanges<'_>) {
    let stamp = rows.columns.all().find(|(field, _)| *field == COLUMN).map(|(_, column)| column.position);
    let content = |cells: &mut dyn Iterator<Item = (Column, &Value)>| -> Vec<CompactString> {
        cells.filter(|(column, _)| Some(*column) != stamp).map(|(_, value)| value.canonical_text()).collect()
    };
    let mut by_content = HashMap::<_, VecDeque<Row>>::new();
    for row in old {
        let cells = rows.cells_or_empty(row);
        let mut ours = rows.columns.positions.iter().map(|&column| (column, cells.value(column)));
        by_content.entry(content(&mut ours)).or_default().push_back(row);
    }
    changes.appends.retain(|&write| {
        let cells = rows.columns.values(stream, Write { whole: true, ..write });
        let twins = by_content.get_mut(&content(&mut cells.iter().map(|(column, value)| (*column, value))));
        let twin = twins.and_then(VecDeque::pop_front);
        changes.updates.extend(twin.map(|row| (row, write)));
        twin.is_none()
    });
}

/// What the row map holds for the rows that a sweep deletes: their key, or their first cell in a tab that has none.
fn swept(chains: &[Chain]) -> HashSet<Option<Key>> {
    chains.iter().filter(|chain| chain.last().op == Op::DeleteUnseen).map(|chain| chain.key().cloned()).collect()
}

fn has_data(write: Write<'_>) -> bool {
    let mut fields = write.changes.iter().flat_map(|change| &change.fields);
    fields.any(|field| !field.value.is_blank() && &*field.name != COLUMN)
}

/// Tells the rows of one tab that a load replaces.
#[derive(Clone, Copy)]
pub struct OldRows {
    pub load: Generation,
    pub held: TabGenerations,
    column: Option<Column>,
}

impl OldRows {
    pub fn new(stream: &Stream, tab: Tab<'_>) -> Option<Self> {
        let load = stream.generation?;
        let column = tab.state.ordinal(COLUMN).and_then(|ordinal| tab.snapshot.positions.get(&ordinal).copied());
        Some(Self { load, held: TabGenerations::of(load, tab.state, column.is_some()), column })
    }

    /// Whether a load is under way that replaces all that came before it.
    pub fn are_being_replaced(self) -> bool {
        self.load.replaces(self.held)
    }

    pub fn contains(self, row: &RowCells) -> bool {
        self.load.is_old(self.column.map_or(&Value::Blank, |column| row.value(column)), self.held)
    }
}
