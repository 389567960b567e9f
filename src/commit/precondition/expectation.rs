//! Which cells of a tab must be unchanged for a plan to be right.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde_json::Value as Json;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span, runs};
use crate::plan::{Plan, Tab};
use crate::tab::snapshot::{Snapshot, TabFilter};

/// A staged commit cannot be split. Past this many runs of rows, it compares the rows between them too.
const MAX_STAGED_RUNS: usize = 500;

/// How much of a row is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Key,
    KeyAndUserCells,
    WholeRow,
}

/// A rectangle of a tab, which one request copies, and the values that it must hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub sheet: i32,
    pub top: Row,
    pub columns: Span<Column>,
    pub expected: Vec<Vec<Value>>,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Cells,
    /// Merged cells, which can only be copied whole.
    Merge,
    /// The grid's last column and the place after it. If a column was added, the paste wipes the second cell.
    RightEdge,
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
    /// A change of letter case alone could matter, and the comparison must then tell it.
    pub is_case_sensitive: bool,
}

impl Expectation {
    /// Returns `None` if the plan writes nothing by position. `is_staged` says that a stage goes over its placed rows.
    pub fn new(tab: Tab<'_>, plan: &Plan, is_staged: bool) -> Option<Self> {
        if !plan.writes_by_position() && !is_staged {
            return None;
        }
        let sheet = plan.state.sheet;
        let snapshot = tab.snapshot;
        let depths = rows_to_compare(tab, plan, is_staged);
        let mut blocks = blocks(tab, &depths);
        if plan.rows_changing_hands().next().is_some() {
            blocks.extend(right_edge(sheet, snapshot, depths.keys().copied()));
        }
        let is_case_sensitive = carries_user_text(snapshot, plan) || has_case_twins(tab, plan);
        Some(Self { sheet, copy_method: copy_method(snapshot, &blocks), is_case_sensitive, blocks })
    }
}

/// Lists the rows to compare, and how much of each matters.
fn rows_to_compare(tab: Tab<'_>, plan: &Plan, is_staged: bool) -> BTreeMap<Row, Depth> {
    let map = tab.map;
    let mut depths = BTreeMap::new();
    let mut expect = |row: Row, depth: Depth| {
        // A key that is missing or repeats does not say which row this is.
        let is_identified = match map.key(row) {
            Some(key) if map.outline.keyed => map.rows_of(&key.owned()).nth(1).is_none(),
            Some(_) => is_staged,
            None => depth == Depth::Key && map.outline.keyed,
        };
        // Nor does one that is left out of the comparison.
        let mut keys = tab.snapshot.positions.range(..tab.state.mapped_columns());
        let is_compared = keys.all(|(_, &column)| !tab.snapshot.row_or_keys(row).cell(column).is_copy_only());
        let depth = if is_identified && is_compared { depth } else { Depth::WholeRow };
        if tab.snapshot.rows.contains_key(&row) {
            depths.entry(row).and_modify(|known| *known = depth.max(*known)).or_insert(depth);
        }
    };

    // The header's labels show a column that has moved.
    expect(map.outline.header.row().unwrap_or(Row::FIRST), Depth::WholeRow);
    // A record that is updated in place must still be in its row.
    for row in plan.edits.iter().filter_map(|edit| plan.as_read(edit.row)) {
        expect(row, Depth::Key);
    }
    // A row that is deleted, moved or filled must hold nothing that we have not seen.
    let changing_hands: Vec<_> = plan.rows_changing_hands().collect();
    for &row in &changing_hands {
        expect(row, Depth::KeyAndUserCells);
    }
    // The rows on either side of the end of the data show that it has not moved.
    if !changing_hands.is_empty() || !plan.inserted.is_empty() {
        plan.boundary.iter().for_each(|row| expect(row, Depth::Key));
    }
    // A stage is pasted over every record, changed or not.
    if is_staged {
        let is_scattered = runs(changing_hands).len() > MAX_STAGED_RUNS;
        let depth = if map.outline.keyed && !is_scattered { Depth::Key } else { Depth::KeyAndUserCells };
        plan.placed.iter().filter_map(|&row| plan.as_read(row)).for_each(|row| expect(row, depth));
    }
    depths
}

/// Covers the cells with few rectangles. It leaves out formulas and array output, whose results change by themselves,
/// and errors and smart chips, which cannot be written beside their copies.
fn blocks(tab: Tab<'_>, depths: &BTreeMap<Row, Depth>) -> Vec<Block> {
    let sheet = tab.state.sheet;
    let snapshot = tab.snapshot;
    let spills = snapshot.spill_columns();
    let ours: BTreeSet<_> = snapshot.positions.values().copied().collect();
    let keys: BTreeSet<_> = snapshot.positions.range(..tab.state.mapped_columns()).map(|(_, &column)| column).collect();
    let columns_where = |is_wanted: &dyn Fn(&Column) -> bool| -> Vec<Column> {
        Span::first(snapshot.width).iter().filter(|column| is_wanted(column) && !spills.contains(column)).collect()
    };
    let columns = BTreeMap::from([
        (Depth::Key, columns_where(&|column| keys.contains(column))),
        (Depth::KeyAndUserCells, columns_where(&|column| keys.contains(column) || !ours.contains(column))),
        (Depth::WholeRow, columns_where(&|_| true)),
    ]);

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
        let wanted = || columns[depth].iter().copied().filter(is_entered);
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
    let expected = vec![vec![Value::Blank, Value::text("edge")]];
    Some(Block { sheet, top, columns: Span::with_len(last, 2), expected, shape: Shape::RightEdge })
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

/// Whether a row that changes hands has text of a person's, whose capitals they may be correcting.
fn carries_user_text(snapshot: &Snapshot, plan: &Plan) -> bool {
    let ours: BTreeSet<_> = snapshot.positions.values().collect();
    let mut cells = plan.rows_changing_hands().filter_map(|row| snapshot.rows.get(&row)).flat_map(|row| row.cells());
    cells.any(|(column, cell)| matches!(cell.value, Value::Text(_)) && !ours.contains(&column))
}

/// Whether a row or column that the plan writes could trade places with another that differs only in letter case.
fn has_case_twins(tab: Tab<'_>, plan: &Plan) -> bool {
    let header = tab.map.outline.header.row().and_then(|row| tab.snapshot.rows.get(&row));
    let labels: Vec<_> =
        header.iter().flat_map(|row| row.cells()).map(|(_, cell)| cell.value.canonical_text()).collect();
    let labels = || labels.iter().map(|label| label.as_str());

    let touched = plan.edits.iter().map(|edit| edit.row).chain(plan.deleted_rows.iter().chain(&plan.placed).copied());
    let written_keys = touched.filter_map(|row| tab.map.key(plan.as_read(row)?)).map(|key| key.into_stored());
    let all_keys = tab.map.keys().map(|(_, key)| key.into_stored());
    differ_only_in_case(labels(), labels()) || differ_only_in_case(written_keys, all_keys)
}

fn differ_only_in_case<'a>(few: impl Iterator<Item = &'a str>, mut many: impl Iterator<Item = &'a str>) -> bool {
    // Every commit looks at all of a tab's keys, so none of them gets an allocation of its own.
    let mut lower = String::new();
    let mut digest = |text: &str| {
        if text.is_ascii() {
            text.clone_into(&mut lower);
            lower.make_ascii_lowercase();
        } else {
            lower = text.to_lowercase();
        }
        xxh3_64(lower.as_bytes())
    };
    let few: HashMap<_, _> = few.map(|text| (digest(text), text)).collect();
    !few.is_empty() && many.any(|text| few.get(&digest(text)).is_some_and(|&known| known != text))
}

impl Block {
    pub fn rows(&self) -> Span<Row> {
        Span::with_len(self.top, self.height())
    }

    pub fn height(&self) -> u32 {
        self.expected.len() as u32
    }

    pub fn width(&self) -> u32 {
        self.columns.len()
    }

    /// Keeps the first `rows` rows, and returns the rest.
    pub fn split_off(&mut self, rows: u32) -> Self {
        let expected = self.expected.split_off(rows as usize);
        Self { sheet: self.sheet, top: self.top + rows, columns: self.columns, expected, shape: self.shape }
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
