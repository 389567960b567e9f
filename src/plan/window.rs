//! Which rows a plan needs to have read, and whether they are where the row map says. Both follow the size of the change.

use crate::model::batch::{Chain, Intent};
use crate::model::cell::RowCells;
use crate::model::change::{MOVED_ROW_BYTES, Op};
use crate::model::grid::{Row, Span};
use crate::model::key::Key;
use crate::model::stream::NewRows;
use crate::tab::metadata::TabState;
use crate::tab::rowmap::{Header, RowMap};
use crate::tab::snapshot::{Snapshot, key_of};

/// The most blank rows inside the data that one plan looks at and closes. Each takes several requests.
pub const MAX_GAPS: usize = 250;

/// Empty rows cost next to nothing to read, and a record that someone pasted among them shows.
const ROWS_BELOW: u32 = 1000;

/// How much of a tab is read around the end of its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// This many rows on each side.
    Margin(u32),
    WholeTab,
}

impl Window {
    const FIRST_MARGIN: u32 = 9;

    pub fn for_intent(intent: Intent) -> Self {
        if intent == Intent::Replace { Self::WholeTab } else { Self::Margin(Self::FIRST_MARGIN) }
    }

    /// Reads further from now on, since a plan has needed a row that was not read.
    pub fn widen(&mut self) {
        if let Self::Margin(rows) = self {
            *rows = rows.saturating_mul(8);
        }
    }

    /// The smallest window that a plan can be tried with.
    pub fn narrowest(self) -> Self {
        match self {
            Self::Margin(_) => Self::Margin(0),
            Self::WholeTab => Self::WholeTab,
        }
    }

    /// Widens `rows` by the margin, within the `data` rows of the grid.
    fn around(self, rows: Span<Row>, data: Span<Row>) -> Span<Row> {
        match self {
            Self::Margin(margin) => Span::new(
                rows.start.saturating_sub(margin).max(data.start),
                rows.end.saturating_add(margin.max(ROWS_BELOW)).min(data.end),
            ),
            Self::WholeTab => data,
        }
    }
}

/// Lists the header, the rows of the batch's keys, and the end of the data with `window` around it. New records that
/// go on top need the start of the data too.
pub fn rows_to_read(map: &RowMap, chains: &[Chain], window: Window, new_rows: NewRows) -> Vec<Span<Row>> {
    let outline = &map.outline;
    let mut rows: Vec<Row> = Vec::new();
    if outline.gaps_unchecked {
        rows.extend(map.gaps().take(MAX_GAPS));
    }
    let mut holes = rows.len() as u32;
    let mut appends = 0;
    for chain in chains {
        let before = rows.len();
        rows.extend(chain.key().into_iter().flat_map(|key| map.rows_of(key)));
        match (chain.last().op, (rows.len() - before) as u32) {
            (Op::Propose(row, _), _) => {
                rows.extend(Some(row).filter(|&row| row < Row::FIRST + outline.height));
                holes += u32::from(chain.last().fields.is_empty());
            }
            (Op::Put | Op::Patch, 0) => appends += 1,
            (Op::Put | Op::Patch | Op::Amend, _) => {}
            (Op::Delete | Op::DeleteUnseen | Op::LeaveOut, copies) => holes += copies,
        }
    }
    rows.push(outline.header.row().unwrap_or(Row::FIRST));
    let tail = Span::new(outline.end.saturating_sub(holes), map.keys_end().max(outline.end + appends));
    rows.extend(window.around(tail, Span::new(outline.header.first_data_row(), Row::FIRST + outline.height)));
    if let (NewRows::Top, Window::Margin(margin), 1..) = (new_rows, window, appends) {
        let start = outline.header.first_data_row();
        rows.extend(Span::new(start, start.saturating_add(margin).min(outline.end)));
    }
    rows.sort_unstable();
    let mut ranges: Vec<Span<Row>> = Vec::new();
    for row in rows {
        match ranges.last_mut() {
            // Reading one row between costs less than another range.
            Some(range) if row <= range.end + 1 => range.end = row + 1,
            _ => ranges.push(Span::one(row)),
        }
    }
    ranges
}

/// How many of the chains one commit of `max_bytes` can take. Only the map shows which left-out records have a row.
pub fn chains_that_fit(map: &RowMap, chains: &[Chain], max_bytes: usize) -> usize {
    let loses_row = |chain: &Chain| chain.last().op == Op::LeaveOut && chain.key().is_some_and(|key| map.contains(key));
    let mut leaving = chains.iter().enumerate().filter(|(_, chain)| loses_row(chain));
    leaving.nth(max_bytes.div_ceil(MOVED_ROW_BYTES)).map_or(chains.len(), |(index, _)| index)
}

/// The rows that a later plan of about `appends` new records will need, in a tab whose data ends at row `end`.
pub fn rows_for_appends(header: Row, end: Row, height: u32, appends: usize, window: Window) -> Vec<Span<Row>> {
    let data = Span::new(header + 1, Row::FIRST + height);
    let tail = window.around(Span::new(end, end.saturating_add(2 * appends as u32)), data);
    // `rows_to_read` joins ranges that have one row between them.
    if tail.start <= header + 2 { vec![Span::new(header, tail.end)] } else { vec![Span::one(header), tail] }
}

/// Whether nothing that was read has moved since the map was made.
pub fn is_current(map: &RowMap, state: &TabState, snapshot: &Snapshot) -> bool {
    let outline = &map.outline;
    let header_stayed = match outline.header {
        Header::Tagged(row) => snapshot.tagged_header == Some(row),
        Header::Untagged(_) | Header::Missing => true,
    };
    let keys_stayed = match snapshot.first_columns(state.mapped_columns()) {
        Some(columns) => {
            // A smart chip reads as `@` here, and as its name in the key columns that the map was made from.
            let has_chip =
                |cells: &RowCells| columns.iter().any(|&column| !cells.cell(column).style().chips.is_empty());
            let mut rows =
                snapshot.rows.iter().filter(|(row, cells)| Some(**row) != outline.header.row() && !has_chip(cells));
            let header = outline.header.row().and_then(|row| key_of(snapshot.rows.get(&row)?, &columns));
            rows.all(|(row, cells)| key_of(cells, &columns).as_ref().map(Key::borrowed) == map.key(*row))
                && (outline.gaps_unchecked || header.is_none_or(|pasted_over| !map.contains(&pasted_over)))
        }
        None => !outline.keyed,
    };
    outline.stamp == state.stamp && outline.height == snapshot.height && header_stayed && keys_stayed
}
