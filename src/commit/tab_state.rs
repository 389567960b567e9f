//! Writes a tab's bookkeeping: its state, its remembered deletes, and the tags on its header and columns.

use super::inputs::{Context, NewStop, Origin, TabCommit};
use super::notices;
use crate::google::ranges;
use crate::google::requests::{Place, Requests};
use crate::google::state::{Sheet, SpreadsheetState};
use crate::tab::metadata::{self, Stop, TabState};
use crate::tab::rowmap::Header;

pub fn tag(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, part: &TabCommit<'_>) {
    let id = part.plan.state.sheet;
    let adopted = part.tab.snapshot.positions.iter().filter(|_| part.origin == Origin::Adopted);
    for (ordinal, position) in
        adopted.map(|(&ordinal, &position)| (ordinal, position)).chain(part.plan.tags.iter().copied())
    {
        let place = Place::Column(id, position);
        requests.create_metadata(
            spreadsheet.metadata.new_tag_id(),
            metadata::COLUMN,
            metadata::column_tag(id, ordinal),
            place,
        );
    }
    if let (Header::Untagged(_), Some(row)) = (part.plan.header, part.plan.header_row()) {
        if part.origin == Origin::Ours {
            requests.delete_metadata(ranges::by_lookup(ranges::on_tab(id, metadata::HEADER, None)));
        }

        requests.create_metadata(
            spreadsheet.metadata.new_tag_id(),
            metadata::HEADER,
            metadata::header_tag(id),
            Place::Row(id, row),
        );
    }
}

pub fn record_state(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    part: &TabCommit<'_>,
    mut state: TabState,
) {
    let mut sheet = spreadsheet.sheet(state.sheet).cloned().unwrap_or_default();
    state.stop.take_if(|stop| stop.notice.is_some_and(|notice| spreadsheet.sheet(notice).is_none()));
    // A resync has mended the tab, so its notice goes.
    let old_notice = part.tab.state.stop.as_ref().and_then(|stop| stop.notice);
    if let Some(notice) = old_notice.filter(|&notice| state.stop.is_none() && spreadsheet.sheet(notice).is_some()) {
        requests.delete_sheet(notice);
        spreadsheet.remove(notice);
    }
    let mut save = |id: &mut Option<i32>, key: &str, value: String| match *id {
        Some(id) => requests.update_metadata(id, &value),
        None => {
            requests.create_metadata(*id.insert(spreadsheet.metadata.new_tag_id()), key, value, Place::Tab(state.sheet))
        }
    };
    // A person's copy of one of our tabs brings the original's deletes along.
    let inherited = (part.origin == Origin::Adopted && sheet.deletes_id.is_some()).then_some(part.tab.deletes);
    if let Some(deletes) = part.plan.deletes.as_ref().or(inherited) {
        save(&mut sheet.deletes_id, metadata::DELETES, deletes.encode());
        sheet.deletes = deletes.clone();
    }
    save(&mut sheet.state_id, metadata::TAB, metadata::encode(&state));
    spreadsheet.put(Sheet { state: Some(state), ..sheet });
}

/// Changes a tab's state and keeps its stamp, since no row has changed.
pub fn change_state(
    requests: &mut Requests,
    spreadsheet: &mut SpreadsheetState,
    id: i32,
    change: impl FnOnce(&mut TabState),
) {
    let sheet = spreadsheet.sheets.iter_mut().find(|sheet| sheet.id == id);
    if let Some(Sheet { state: Some(state), state_id: Some(state_id), .. }) = sheet {
        change(state);
        requests.update_metadata(*state_id, &metadata::encode(state));
    }
}

pub fn record_stop(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, stop: &NewStop, context: &Context<'_>) {
    let room = if context.skips_optional_requests { 0 } else { context.max_cells.saturating_sub(spreadsheet.cells()) };
    let notice = notices::report_damage(requests, spreadsheet, stop.sheet, &stop.harm, room);
    change_state(requests, spreadsheet, stop.sheet, |state| {
        let what = stop.harm.summary.chars().take(Stop::MAX_CHARACTERS).collect();
        (state.stop, state.unchecked) = (Some(Stop { what, notice }), None);
        state.cursor.clone_from(&stop.cursor);
    });
}
