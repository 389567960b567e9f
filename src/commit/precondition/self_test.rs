//! Tries the precondition on a tab of its own, with every kind of cell that commits compare.

use bytes::Bytes;

use super::block::{Block, Shape};
use super::comparison::Comparison;
use super::marks::Marking;
use crate::google::ranges;
use crate::google::requests::{NewSheet, Requests};
use crate::google::state::new_sheet_id;
use crate::model::cell::{CellKind, Value};
use crate::model::grid::{Column, Row, Span};
use crate::tab::metadata;

const HEIGHT: u32 = 8;

/// True comparisons, which must pass, and then a false one, which must fail the batch.
pub struct SelfTest {
    pub body: Bytes,
    /// The only request at which a working precondition is refused.
    pub deciding_request: usize,
    /// The requests that add a tab, which a full spreadsheet refuses.
    pub allocations: Vec<usize>,
}

impl SelfTest {
    /// The most cells that its tabs take at once: the source, and the scratch tab that compares all of it.
    pub const CELLS: u64 = (HEIGHT + (2 * HEIGHT + 1) * 3) as u64;

    pub fn new() -> Self {
        let cells: [_; HEIGHT as usize] = [
            Value::Number(46_000.123_456_789),
            Value::text("Key"),
            Value::text("=É"),
            Value::Number(-1.5),
            Value::Bool(true),
            Value::Bool(false),
            Value::Blank,
            Value::Text("".into()),
        ];
        let mut requests = Requests::default();
        let (sheet, title) = (new_sheet_id(), metadata::new_hidden_title());
        let mut allocations = vec![requests.len()];
        requests.add_sheet(&NewSheet {
            id: sheet,
            title: &title,
            height: HEIGHT,
            width: 1,
            frozen_rows: 0,
            hidden: true,
        });
        requests.values(sheet, Row::FIRST, Column::FIRST, cells.iter().map(|cell| [cell]));
        // The first cell is a date. Its copy must equal a number that has no format.
        let date = ranges::block(sheet, Span::one(Row::FIRST), Span::first(1));
        requests.format_cells(&date, CellKind::Time.format().as_ref(), "userEnteredFormat.numberFormat");

        let block = |top, expected| Block { sheet, top, columns: Span::first(1), expected, shape: Shape::Cells };
        let as_read = |cell| if let Value::Text(text) = cell { Value::text(text) } else { cell };
        let mut deciding_request = 0;
        for block in [
            block(Row::FIRST, cells.map(|cell| vec![as_read(cell)]).into()),
            Block::right_edge(sheet, Row::FIRST, Column::FIRST),
            Block::bottom_edge(sheet, Row::FIRST + (HEIGHT - 1), Column::FIRST),
            // The false one differs only in letter case, which is the hardest difference to see.
            block(Row::FIRST + 1, vec![vec![Value::text("key")]]),
        ] {
            let comparison = Comparison::new(vec![block], Marking::Insert);
            allocations.push(requests.len());
            let scratch = comparison.add_scratch_tab(&mut requests);
            deciding_request = comparison.compare(&mut requests, scratch, |sheet| sheet);
        }
        requests.delete_sheet(sheet);
        Self { body: requests.finish(&[]), deciding_request, allocations }
    }
}
