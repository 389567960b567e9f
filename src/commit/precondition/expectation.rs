//! Which cells of a tab must be unchanged for a plan to be right.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde_json::Value as Json;

use super::block::{Block, Shape};
use super::comparison::Comparison;
use crate::model::grid::{Column, Row, Span, runs};
use crate::plan::{Plan, Tab};
use crate::tab::snapshot::{Snapshot, TabFilter};

/// A staged commit cannot be split. Past this many runs of rows, it compares the rows between them too.
const MAX_STAGED_RUNS: usize = 500;

/// The most cells that one commit pastes by choice. The smallest paste that has been seen to fail had 187,000.
const MAX_PASTED_CELLS: u64 = 180_000;
/// A commit with no stage can carry this many comparisons of a few rows each, where they do not fit all at once.
const MAX_SERIAL_COMPARISONS: usize = 100;

/// What is compared in a row besides its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Depth {
    ours: bool,
    peoples: bool,
}

impl Depth {
    const KEY: Self = Self { ours: false, peoples: false };
    const WHOLE_ROW: Self = Self { ours: true, peoples: true };
}

/// What one commit has left for the plans that cannot be split, whose comparisons have no other bound.
pub struct Allowance {
    scratch_cells: u64,
    pasted_cells: u64,
}

impl Allowance {
    /// `room` is how many cells the temporary tabs may take at once.
    pub fn new<'a>(room: u64, staged: impl Iterator<Item = &'a Plan>) -> Self {
        let staged_cells = staged.map(|plan| (plan.placed.len() * plan.state.columns.len()) as u64).sum();
        Self { scratch_cells: room, pasted_cells: MAX_PASTED_CELLS.saturating_sub(staged_cells) }
    }

    /// Takes what the expectation needs, and returns whether that much was left.
    fn take(&mut self, expectation: &Expectation, is_staged: bool) -> bool {
        let room = self.scratch_cells.saturating_sub(expectation.copy_method.cells());
        let Ok(comparisons) = Comparison::pack(expectation.blocks.clone(), room) else { return false };
        let scratch: u64 = comparisons.iter().map(Comparison::cells).sum();
        let pasted: u64 = comparisons.iter().map(Comparison::pasted_cells).sum();
        let has_room = scratch <= room || (!is_staged && comparisons.len() <= MAX_SERIAL_COMPARISONS);
        let fits = has_room && pasted <= self.pasted_cells;
        if fits {
            self.scratch_cells -= if is_staged { scratch } else { 0 };
            self.pasted_cells -= pasted;
        }
        fits
    }
}

/// How to copy from a tab. The API refuses to copy a row that a filter hides.
#[derive(Clone, Debug, PartialEq)]
pub enum CopyMethod {
    Direct,
    /// The filter is cleared and set again inside the batch.
    LiftFilter(Json),
    /// A Table's filter cannot be set again, so the cells come from a temporary duplicate of the tab.
    Duplicate {
        cells: u64,
    },
}

#[derive(Debug)]
pub struct Expectation {
    pub sheet: i32,
    pub blocks: Vec<Block>,
    pub copy_method: CopyMethod,
}

impl Expectation {
    /// Covers every cell that the plan overwrites. Returns `None` if it writes nothing by position.
    pub fn new(tab: Tab<'_>, plan: &Plan) -> Option<Self> {
        plan.writes_by_position().then(|| Self::build(tab, plan, false, true))
    }

    /// As `new`, for a plan that cannot be split. Past the allowance, it leaves out our cells but for the keys and
    /// the editable ones.
    /// `is_staged` says that a stage goes over its placed rows.
    pub fn within(allowance: &mut Allowance, tab: Tab<'_>, plan: &Plan, is_staged: bool) -> Option<Self> {
        if !plan.writes_by_position() && !is_staged {
            return None;
        }
        // This lower bound saves copying a large tab's cells only to find that they are too many.
        let placed = plan.placed.iter().filter(|&&row| is_staged && plan.as_read(row).is_some());
        let least = placed.count().max(plan.rows_changing_hands().count()) * tab.snapshot.positions.len();
        let full = (least as u64 <= allowance.pasted_cells).then(|| Self::build(tab, plan, is_staged, true));
        let full = full.filter(|full| allowance.take(full, is_staged));
        full.or_else(|| Some(Self::build(tab, plan, is_staged, false)))
    }

    fn build(tab: Tab<'_>, plan: &Plan, is_staged: bool, compares_ours: bool) -> Self {
        let sheet = plan.state.sheet;
        let snapshot = tab.snapshot;
        let depths = rows_to_compare(tab, plan, is_staged, compares_ours);
        let is_written = |row, column| {
            if !compares_ours {
                return plan.guarded.contains(&plan.column_as_planned(column));
            }
            let values = plan.edit(plan.as_planned(row)).map_or(&[][..], |edit| &edit.values);
            values.binary_search_by_key(&plan.column_as_planned(column), |(column, _)| *column).is_ok()
        };
        let mut blocks = blocks(tab, &depths, is_written);
        if moves_rows(plan) {
            blocks.extend(right_edge(sheet, snapshot, depths.keys().copied()));
            blocks.extend(bottom_edge(sheet, snapshot, depths.keys().copied()));
        }
        Self { sheet, copy_method: copy_method(snapshot, &blocks), blocks }
    }
}

/// Whether the plan adds or removes a record, or gives one another row.
fn moves_rows(plan: &Plan) -> bool {
    plan.rows_changing_hands().next().is_some() || !plan.inserted.is_empty() || plan.sort.is_some()
}

/// Lists the rows to compare, and how much of each matters.
fn rows_to_compare(tab: Tab<'_>, plan: &Plan, is_staged: bool, ours: bool) -> BTreeMap<Row, Depth> {
    let map = tab.map;
    let mut depths = BTreeMap::new();
    let mut expect = |row: Row, depth: Depth| {
        // A key that is missing or repeats does not say which row this is.
        let is_identified = match map.key(row) {
            Some(key) if map.outline.keyed => map.rows_of(&key.owned()).nth(1).is_none(),
            Some(_) => is_staged,
            None => depth == Depth::KEY && map.outline.keyed,
        };
        // Nor does one that is left out of the comparison.
        let mut keys = tab.snapshot.positions.range(..tab.state.mapped_columns());
        let is_compared = keys.all(|(_, &column)| !tab.snapshot.row_or_keys(row).cell(column).is_copy_only());
        let depth = if is_identified && is_compared { depth } else { Depth::WHOLE_ROW };
        if tab.snapshot.rows.contains_key(&row) {
            let known = depths.entry(row).or_insert(depth);
            *known = Depth { ours: known.ours || depth.ours, peoples: known.peoples || depth.peoples };
        }
    };

    // The header's labels show a column that has moved.
    expect(map.outline.header.row().unwrap_or(Row::FIRST), Depth::WHOLE_ROW);
    // A record that is updated in place must still be in its row.
    for row in plan.edits.iter().filter_map(|edit| plan.as_read(edit.row)) {
        expect(row, Depth::KEY);
    }
    // A row that is deleted, moved or filled must hold nothing that we have not seen.
    let changing_hands: Vec<_> = plan.rows_changing_hands().collect();
    for &row in &changing_hands {
        expect(row, Depth { ours, peoples: true });
    }
    // The rows on either side of the end of the data show that it has not moved. The last record also shows a formula
    // that has been filled down since, and that a new row would lack.
    if moves_rows(plan) {
        plan.boundary.iter().for_each(|row| expect(row, Depth { ours: false, peoples: row == plan.boundary.start }));
    }
    // A total cannot be compared, so the cells around it show that it has not moved.
    for &(row, ..) in &plan.totals {
        Span::new(row - 1, row + 2).iter().for_each(|row| expect(row, Depth::WHOLE_ROW));
    }
    // A stage is pasted over every record, changed or not.
    if is_staged {
        let is_scattered = runs(changing_hands).len() > MAX_STAGED_RUNS;
        let depth = Depth { ours, peoples: !map.outline.keyed || is_scattered };
        plan.placed.iter().filter_map(|&row| plan.as_read(row)).for_each(|row| expect(row, depth));
    }
    depths
}

/// Covers the cells within each row's depth, and the written ones, with few rectangles. It leaves out formulas and array
/// output, whose results change by themselves, and errors and smart chips, which cannot be written beside their copies.
fn blocks(tab: Tab<'_>, depths: &BTreeMap<Row, Depth>, is_written: impl Fn(Row, Column) -> bool) -> Vec<Block> {
    let sheet = tab.state.sheet;
    let snapshot = tab.snapshot;
    let spills = snapshot.spill_columns();
    let ours: BTreeSet<_> = snapshot.positions.values().copied().collect();
    let keys: BTreeSet<_> = snapshot.positions.range(..tab.state.mapped_columns()).map(|(_, &column)| column).collect();
    let columns: Vec<_> = Span::first(snapshot.width).iter().filter(|column| !spills.contains(column)).collect();

    let mut blocks: Vec<Block> = Vec::new();
    let mut last_block_of: HashMap<Span<Column>, usize> = HashMap::new();
    for (&row, depth) in depths {
        let cells = &snapshot.rows[&row];
        let merges: Vec<_> = snapshot.merges_in(row).collect();
        let is_entered = |column: &Column| {
            let cell = cells.cell(*column);
            !cell.spilled && cell.value.formula().is_none() && !cell.is_copy_only()
        };
        let is_merged = |column: &Column| merges.iter().any(|merge| merge.columns.contains(*column));
        let matters = |column: &Column| {
            let is_within_depth = if ours.contains(column) { depth.ours } else { depth.peoples };
            is_within_depth || keys.contains(column) || is_written(row, *column)
        };
        let wanted = || columns.iter().copied().filter(matters).filter(is_entered);
        for run in runs(wanted().filter(|column| !is_merged(column))) {
            let values = run.iter().map(|column| cells.value(column).clone()).collect();
            match last_block_of.get(&run).map(|&index| &mut blocks[index]) {
                Some(block) if block.rows().end == row => block.expected.push(values),
                _ => {
                    last_block_of.insert(run, blocks.len());
                    blocks.push(Block { sheet, top: row, columns: run, expected: vec![values], shape: Shape::Cells });
                }
            }
        }
        // A merge's value is in its first cell, so its other rows need not have been read.
        for merge in merges.iter().filter(|merge| merge.rows.start == row) {
            if wanted().any(|column| column == merge.columns.start) {
                let values =
                    |row| merge.columns.iter().map(|column| snapshot.row_or_keys(row).value(column).clone()).collect();
                let expected = merge.rows.iter().map(values).collect();
                blocks.push(Block { sheet, top: row, columns: merge.columns, expected, shape: Shape::Merge });
            }
        }
    }
    blocks
}

/// Shows that nobody has added a column on the right, whose cells no other block covers.
fn right_edge(sheet: i32, snapshot: &Snapshot, mut rows: impl Iterator<Item = Row>) -> Option<Block> {
    let last = Span::first(snapshot.width).iter().next_back()?;
    let top = rows.find(|&row| !snapshot.merges_in(row).any(|merge| merge.columns.contains(last)))?;
    Some(Block::right_edge(sheet, top, last))
}

/// Shows that the grid still ends where it did, if that is near enough to the data to have been read. A record in a row
/// that was added there would be left below a gap.
fn bottom_edge(sheet: i32, snapshot: &Snapshot, mut rows: impl Iterator<Item = Row>) -> Option<Block> {
    let last = snapshot.all_rows().iter().next_back().filter(|last| snapshot.rows.contains_key(last))?;
    // The edge alone is not worth lifting a filter for.
    let is_cheap = !snapshot.hidden.contains(&last) || rows.any(|row| snapshot.hidden.contains(&row));
    let is_merged = |column: &Column| snapshot.merges_in(last).any(|merge| merge.columns.contains(*column));
    let column = Span::first(snapshot.width).iter().find(|column| !is_merged(column)).filter(|_| is_cheap)?;
    Some(Block::bottom_edge(sheet, last, column))
}

pub fn copy_method(snapshot: &Snapshot, blocks: &[Block]) -> CopyMethod {
    let may_be_hidden = |row: Row| snapshot.hidden.contains(&row) || !snapshot.rows.contains_key(&row);
    let needs_hidden_row = blocks.iter().any(|block| block.rows().iter().any(may_be_hidden));
    match &snapshot.filter {
        TabFilter::Liftable(filter) if needs_hidden_row => CopyMethod::LiftFilter(filter.clone()),
        TabFilter::Fixed if needs_hidden_row => {
            CopyMethod::Duplicate { cells: u64::from(snapshot.height) * u64::from(snapshot.width) }
        }
        TabFilter::None | TabFilter::Liftable(_) | TabFilter::Fixed => CopyMethod::Direct,
    }
}

impl CopyMethod {
    /// How many cells it adds to the spreadsheet while the comparison runs.
    pub fn cells(&self) -> u64 {
        match self {
            Self::Duplicate { cells } => *cells,
            Self::Direct | Self::LiftFilter(_) => 0,
        }
    }
}
