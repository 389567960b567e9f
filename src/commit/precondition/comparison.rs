//! Compares cells inside a batch, on a scratch tab, and fails the batch unless all of them are as expected.
//!
//! For N rows of K cells, the scratch tab has 2N+1 rows and K+2 columns:
//!
//! ```text
//!            column 0   column 1   columns 2..
//! row 0                 0          expected cells
//! ..                    ..         ..
//! row N                 0          actual cells, pasted from the tab
//! ..                    ..         ..
//! row 2N     sentinel
//! ```

use google_sheets4::api::{DeleteDuplicatesRequest, FindReplaceRequest, GridRange};
use xxhash_rust::xxh3::Xxh3Default;

use super::block::{Block, Shape};
use super::marks::{self, Marking};
use crate::google::ranges;
use crate::google::requests::{self, NewSheet, Paste, Requests};
use crate::google::state::new_sheet_id;
use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span};
use crate::tab::metadata;

/// The columns before the compared cells: one for the sentinel, and one for the ordinal that pairs two rows.
const LEADING_COLUMNS: u32 = 2;
/// Narrow blocks get a scratch tab of their own once sharing a wide one would waste this many cells.
const MAX_WASTED_CELLS: u64 = 20_000;

/// The spreadsheet has too few free cells to compare even one row.
#[derive(Debug, PartialEq, Eq)]
pub struct NoRoom;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    blocks: Vec<Block>,
    marking: Marking,
}

impl Comparison {
    /// The requests that one with a single paste usually takes.
    pub const STEPS: usize = 11;

    pub(super) fn new(blocks: Vec<Block>, marking: Marking) -> Self {
        Self { blocks, marking }
    }

    /// Shares the blocks among scratch tabs of at most `room` cells. Each tab is gone before the next is made.
    pub(super) fn pack(mut blocks: Vec<Block>, room: u64) -> Result<Vec<Self>, NoRoom> {
        // The widest come last, and so are taken first.
        blocks.reverse();
        blocks.sort_by_key(Block::width);
        let mut rows_left: u64 = blocks.iter().map(|block| u64::from(block.height())).sum();
        let mut comparisons = Vec::new();
        while let Some(width) = blocks.last().map(Block::width) {
            let mut free_rows = (room / u64::from(width + LEADING_COLUMNS)).saturating_sub(1) / 2;
            let mut taken = Vec::new();
            while let Some(mut block) = blocks.pop() {
                let waste = 2 * rows_left * u64::from(width - block.width());
                let is_wasteful = block.width() * 2 < width && waste > MAX_WASTED_CELLS;
                let is_too_tall = u64::from(block.height()) > free_rows;
                if is_wasteful || free_rows == 0 || (is_too_tall && block.shape != Shape::Cells) {
                    blocks.push(block);
                    break;
                }
                if is_too_tall {
                    blocks.push(block.split_off(free_rows as u32));
                }
                free_rows -= u64::from(block.height());
                rows_left -= u64::from(block.height());
                taken.push(block);
            }
            if taken.is_empty() {
                return Err(NoRoom);
            }
            let markings = marks::markings(values(&taken));
            let copies = std::iter::repeat_n(taken, markings.len());
            comparisons.extend(copies.zip(markings).map(|(blocks, &marking)| Self::new(blocks, marking)));
        }
        Ok(comparisons)
    }

    /// Steps 1 and 2. Returns the scratch tab's id.
    pub(super) fn add_scratch_tab(&self, requests: &mut Requests) -> i32 {
        let id = new_sheet_id();
        let title = metadata::new_hidden_title();
        let (height, width) = self.size();
        // 1. A hidden scratch tab.
        requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows: 0, hidden: true });
        // 2. The expected cells, the ordinals of both halves, and the sentinel.
        requests.values(id, Row::FIRST, Column::FIRST, &self.scratch_rows().collect::<Vec<_>>());
        id
    }

    /// Steps 3 to 8. `source_of` names the tab to copy a sheet's cells from. Returns the index of step 7.
    pub(super) fn compare(&self, requests: &mut Requests, scratch: i32, source_of: impl Fn(i32) -> i32) -> usize {
        let n = self.rows();
        // 3. The actual cells go beside the second ordinals.
        let mut top = Row::FIRST + n;
        for block in &self.blocks {
            paste(requests, block, source_of(block.sheet), scratch, top);
            top = top + block.height();
        }
        self.normalise(requests, scratch);
        // 4. Each row that matches its twin goes, so the sentinel reaches row N only if all of them do.
        let whole_tab = ranges::block(scratch, Span::<Row>::first(self.size().0), Span::first(self.size().1));
        requests.push(DeleteDuplicatesRequest { range: Some(whole_tab), comparison_columns: None });
        // 5. The tab is cut to N+1 rows and one column. It now holds the sentinel or nothing.
        requests.resize(scratch, n + 1, 1);
        // 6. An appended row grows the grid only if the sentinel is there.
        requests.append_cells(scratch, vec![vec![requests::cell_data(&sentinel(), None)]], "userEnteredValue");
        // 7. A write past the grid is refused, which fails the batch.
        let deciding_request = requests.len();
        requests.values(scratch, Row::FIRST + (n + 1), Column::FIRST, [[&sentinel()]]);
        // 8. Nothing is left behind.
        requests.delete_sheet(scratch);
        deciding_request
    }

    /// The scratch tab's contents before the actual cells are pasted.
    pub fn scratch_rows(&self) -> impl Iterator<Item = Vec<Value>> {
        let rows = || self.blocks.iter().flat_map(|block| block.expected.iter().map(|cells| (block.shape, cells)));
        let numbered = |ordinal: u32, cells: &[Value]| {
            let used = cells.iter().rposition(|cell| !cell.is_blank()).map_or(0, |last| last + 1);
            [&[Value::Blank, Value::Number(ordinal.into())], &cells[..used]].concat()
        };
        let expected = (0..).zip(rows()).map(move |(ordinal, (_, cells))| numbered(ordinal, cells));
        let actual = (0..).zip(rows()).map(move |(ordinal, (shape, cells))| match shape {
            Shape::RightEdge | Shape::BottomEdge => numbered(ordinal, cells),
            Shape::Cells | Shape::Merge => numbered(ordinal, &[]),
        });
        expected.chain(actual).chain([vec![sentinel()]])
    }

    /// How many rows are compared.
    pub fn rows(&self) -> u32 {
        self.blocks.iter().map(Block::height).sum()
    }

    /// How many cells are pasted from the tabs.
    pub fn pasted_cells(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.height()) * u64::from(block.width())).sum()
    }

    /// The scratch tab's height and width.
    pub fn size(&self) -> (u32, u32) {
        (2 * self.rows() + 1, self.blocks.iter().map(Block::width).max().unwrap_or(0) + LEADING_COLUMNS)
    }

    pub fn cells(&self) -> u64 {
        let (height, width) = self.size();
        u64::from(height) * u64::from(width)
    }

    /// The digest is equal for two comparisons of the same cells with the same values.
    pub fn digest(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        hasher.update(&[self.marking as u8]);
        for block in &self.blocks {
            hasher.update(format!("{} {:?} {:?} {:?}", block.sheet, block.top, block.columns, block.shape).as_bytes());
            for value in block.expected.iter().flatten() {
                hasher.update(&[0xff, value.kind() as u8]);
                hasher.update(value.canonical_text().as_bytes());
            }
        }
        hasher.digest()
    }

    /// Makes `deleteDuplicates` see the cells of both halves as a read does: with their case, and empty text as a blank.
    fn normalise(&self, requests: &mut Requests, scratch: i32) {
        let (height, width) = self.size();
        let columns = Span::new(Column::FIRST + LEADING_COLUMNS, Column::FIRST + width);
        let replace = |(find, replacement)| FindReplaceRequest {
            range: Some(ranges::block(scratch, Span::<Row>::first(height), columns)),
            find: Some(find),
            replacement: Some(replacement),
            search_by_regex: Some(true),
            match_case: Some(true),
            ..FindReplaceRequest::default()
        };
        requests.push(FindReplaceRequest { match_entire_cell: Some(true), ..replace(("^$".into(), String::new())) });
        self.marking.replacements(values(&self.blocks)).into_iter().for_each(|it| requests.push(replace(it)));
    }
}

fn values(blocks: &[Block]) -> impl Iterator<Item = &Value> + Clone {
    blocks.iter().flat_map(|block| &block.expected).flatten()
}

fn sentinel() -> Value {
    Value::text("x")
}

fn paste(requests: &mut Requests, block: &Block, source: i32, scratch: i32, top: Row) {
    let left = Column::FIRST + LEADING_COLUMNS;
    // A paste overflows a destination of one cell.
    let corner = ranges::block(scratch, Span::one(top), Span::one(left));
    match block.shape {
        Shape::Cells | Shape::Merge => {
            requests.paste(&ranges::block(source, block.rows(), block.columns), &corner, Paste::Values);
        }
        Shape::RightEdge | Shape::BottomEdge => {
            let start = ranges::block(source, block.rows(), block.columns);
            let to_the_edge = match block.shape {
                Shape::RightEdge => GridRange { end_column_index: None, ..start },
                _ => GridRange { end_row_index: None, ..start },
            };
            requests.paste(&to_the_edge, &corner, Paste::Values);
            // Only the size of the paste matters, and the cell itself may hold a formula.
            requests.values(scratch, top, left, [[&Value::Blank]]);
        }
    }
}
