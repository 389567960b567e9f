//! Gives a tab another key. No cell is touched: the columns are renumbered, since a tab's state lists its key first.

use crate::google::ranges;
use crate::google::requests::{Place, Requests};
use crate::google::state::SpreadsheetState;
use crate::model::grid::{Column, Span};
use crate::tab::metadata::{self, ColumnState, CommitStamp, Tombstones};

/// A key field that has no column gets one at the grid's edge, which the next flush labels.
pub fn apply(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    id: i32,
    key: &[String],
    stamp: &CommitStamp,
) {
    let Some(mut sheet) = spreadsheet.sheet(id).cloned() else { return };
    let (Some(old), Some(state_id)) = (sheet.state.clone(), sheet.state_id) else { return };
    let keys = key.iter().map(|field| {
        old.ordinal(field).map_or(ColumnState(field.clone(), None), |ordinal| old.columns[ordinal].clone())
    });
    let columns = keys.chain(old.columns.iter().filter(|column| !key.contains(&column.0)).cloned()).collect();
    let state = metadata::TabState { key: key.to_vec(), columns, stamp: stamp.clone(), ..old.clone() };

    let mut retag = |from: String, to: String| {
        requests.update_metadata_where(ranges::by_lookup(ranges::on_tab(id, metadata::COLUMN, Some(from))), &to);
    };
    let moves = || {
        state
            .columns
            .iter()
            .enumerate()
            .filter_map(|(to, column)| Some((old.ordinal(&column.0)?, to)))
            .filter(|(from, to)| from != to)
    };
    // This takes two steps, since the tags trade values.
    moves().for_each(|(from, to)| retag(metadata::column_tag(id, from), format!("to {to}")));
    moves().for_each(|(_, to)| retag(format!("to {to}"), metadata::column_tag(id, to)));
    for ordinal in (0..key.len()).filter(|&ordinal| old.ordinal(&key[ordinal]).is_none()) {
        let column = Column::FIRST + sheet.width;
        requests.insert_blank_columns(id, Span::one(column));
        let place = Place::Column(id, column);
        requests.create_metadata(
            spreadsheet.metadata.new_tag_id(),
            metadata::COLUMN,
            metadata::column_tag(id, ordinal),
            place,
        );
        sheet.width += 1;
    }
    sheet.deletes_id.into_iter().for_each(|deletes| requests.update_metadata(deletes, ""));
    requests.update_metadata(state_id, &metadata::encode(&state));
    (sheet.state, sheet.deletes) = (Some(state), Tombstones::default());
    spreadsheet.put(sheet);
}
