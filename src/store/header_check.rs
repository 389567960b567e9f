//! Tells a header that has left its tagged row from a record whose key spells the key field's name. The key columns
//! alone look the same for both.

use super::retry::Step;
use super::scan;
use super::session::Session;
use crate::google::ranges::{self, Dimension};
use crate::google::reply::Plain;
use crate::model::grid::{Row, Span};
use crate::plan::normalize_header;
use crate::tab::metadata::TabState;

/// Reads the row that has the key's labels, and the tagged row if there still is one.
pub async fn is_header(session: &Session, state: &TabState, row: Row) -> Step<bool> {
    let filters = vec![ranges::by_range(ranges::rows(state.sheet, Span::one(row))), scan::header_filter(state.sheet)];
    let results = session.read_values(filters, Dimension::Rows).await?.value_ranges;
    let cells_of = |is_by_tag: bool| {
        let mut found = results.iter().filter(|found| {
            found.data_filters.iter().any(|filter| filter.developer_metadata_lookup.is_some() == is_by_tag)
        });
        Some(found.next()?.value_range.values.first().map_or(&[][..], Vec::as_slice))
    };
    let others: Vec<_> =
        state.columns[state.mapped_columns()..].iter().map(|column| normalize_header(&column.0)).collect();
    let has_other_label =
        |cells: &[Plain]| cells.iter().any(|cell| others.contains(&normalize_header(&cell.0.canonical_text())));
    Ok(match cells_of(true) {
        Some(tagged) if has_other_label(tagged) => false,
        // The header was cut out of its row.
        Some([]) => true,
        None if others.is_empty() => true,
        Some(_) | None => cells_of(false).is_some_and(has_other_label),
    })
}
