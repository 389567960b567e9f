//! Counts a tab's rows by all of our columns. The row map of a tab without a key has only the first, which may be blank.

use hashbrown::HashSet;

use super::fields::column_filter;
use super::retry::Step;
use super::workbook::Workbook;
use crate::flush::bind;
use crate::google::ranges::{self, Dimension};
use crate::model::grid::{Position, Row, Span};
use crate::model::stream::Stream;

pub async fn read(workbook: &mut Workbook, stream: &Stream) -> Step<u64> {
    let sheet = workbook.rescan(stream).await?;
    let first_row = workbook.maps.get(sheet).outline.header.first_data_row().index() as usize;
    let binding = bind::bind(&mut workbook.session, stream, &[]).await?;
    let by_position = |&column| ranges::by_range(ranges::columns(sheet, Row::FIRST, Span::one(column)));
    let filters: Vec<_> = match &binding.found {
        Some(found) => found.positions.values().map(by_position).collect(),
        None => (0..binding.state.columns.len()).map(|ordinal| column_filter(sheet, ordinal)).collect(),
    };
    if filters.is_empty() {
        return Ok(0);
    }
    let results = workbook.session.read_values(filters, Dimension::Columns).await?.value_ranges;
    let columns = results.iter().filter_map(|result| result.value_range.values.first());
    let cells = columns.flat_map(|column| column.iter().enumerate().skip(first_row));
    let rows: HashSet<_> = cells.filter(|(_, cell)| !cell.0.is_blank()).map(|(row, _)| row).collect();
    Ok(rows.len() as u64)
}
