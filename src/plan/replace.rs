//! The layout for `replace`: the tab's records become the input's, in its order, and people's cells follow their key.

use std::collections::BTreeSet;

use super::classify::{RowClassifier, Unread};
use super::columns::Columns;
use super::compact::compact;
use super::edits::{MIN_CELL_BYTES, Tab};
use super::layout::{Layout, Occupant};
use super::people::copies::{self, CopyLimits};
use super::resolve::{RowChanges, records};
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Chain;
use crate::model::cell::Value;
use crate::model::change::Write;
use crate::model::grid::{Position, Row, Span};

use crate::model::stream::{Compaction, Stream};
use crate::tab::metadata::TabState;
use crate::text::list_truncated;

/// The snapshot must hold every row down to the end of the data.
pub fn lay_out<'a>(rows: &RowClassifier<'_>, chains: &'a [Chain]) -> Result<(RowChanges<'a>, Layout)> {
    let map = rows.tab.map;
    let data = Span::new(rows.header + 1, rows.end);
    let old_records: BTreeSet<_> = data.iter().filter(|&row| rows.is_record(row)).collect();
    if !map.outline.keyed {
        refuse_user_cells(rows, &old_records)?;
    }
    let reusable = data.iter().filter(|&row| old_records.contains(&row) || rows.is_vacant(row));
    let mut free_rows = reusable.chain(rows.vacant_rows_below());
    // A skipped record stands for its row, if it has one.
    let needs_row = |write: &Write<'_>| write.has_values() || write.key().is_some_and(|key| map.contains(key));
    let writes: Vec<_> = records(chains).filter(needs_row).collect();

    let mut changes = RowChanges { deletes: old_records.clone(), ..RowChanges::default() };
    let mut layout = Layout { is_reordered: true, end: data.start, ..Layout::default() };
    let mut placed = Vec::new();
    for &write in &writes {
        let target = free_rows.next();
        let source = match write.key() {
            Some(key) => map.rows_of(key).min(),
            None => target.filter(|row| old_records.contains(row)),
        };
        let occupant = update_or_append(&mut changes, write, source);
        let Some(target) = target else {
            layout.incoming.push(occupant);
            continue;
        };
        layout.changed.extend((source != Some(target)).then_some((target, occupant)));
        layout.end = target + 1;
        placed.push(target);
    }
    layout.changed.extend(old_records.range(layout.end..).map(|&row| (row, Occupant::Vacant)));
    layout.insert_incoming(rows, placed);
    let mut are_whole = writes.iter().map(|write| write.whole);
    layout.placed.retain(|_| are_whole.next() == Some(true));
    Ok((changes, layout))
}

/// If some cell cannot follow its record to the `ordered` layout, the records keep their rows, as under `mirror`.
pub fn keep_rows_if_stuck(
    compaction: Compaction,
    rows: &RowClassifier<'_>,
    changes: &RowChanges<'_>,
    ordered: Layout,
    copy_limits: CopyLimits,
    warnings: &mut Vec<String>,
) -> Result<Layout, Unread> {
    let Some(obstacle) = copies::obstacle(rows, &ordered, copy_limits) else { return Ok(ordered) };
    warnings.push(format!("the records keep their rows and are not put in the input's order, because {obstacle}"));
    Ok(Layout { placed: Vec::new(), ..compact(compaction, rows, changes, copy_limits)? })
}

/// Counts a record as an update of its `source` row, which then is not deleted, or else as an append.
fn update_or_append<'a>(changes: &mut RowChanges<'a>, write: Write<'a>, source: Option<Row>) -> Occupant {
    let Some(source) = source else {
        changes.appends.push(write);
        return Occupant::New(changes.appends.len() - 1);
    };
    changes.deletes.remove(&source);
    changes.updates.insert(source, write);
    Occupant::Moved(source)
}

/// One line of anything, such as a failed command's error, reads as a header with no rows.
pub fn refuse_strange_header(stream: &Stream, tab: Tab<'_>, chains: &[Chain]) -> Result<()> {
    let is_known = |field: &String| tab.state.ordinal(field).is_some();
    if !chains.is_empty()
        || stream.fields.is_empty()
        || tab.state.columns.is_empty()
        || stream.fields.iter().any(is_known)
    {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Input,
        format!("the input is one line that names none of its columns: {}", list_truncated(&stream.fields)),
    )
    .advise("The tab is as it was. To empty it, send its own header with no rows."))
}

/// Without a key, nothing says which new row a person's cell belongs beside.
fn refuse_user_cells(rows: &RowClassifier<'_>, records: &BTreeSet<Row>) -> Result<()> {
    let has_user_cells =
        |&row: &Row| rows.cells_or_empty(row).cells().any(|(column, cell)| rows.is_user_entered(row, column, cell));
    let numbers = list_truncated(records.iter().copied().filter(has_user_cells).map(Row::number));
    if numbers.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Sheet, format!("people have entered cells or notes in rows {numbers}, and `replace` without a key would part them from their records"))
        .advise("The tab is as it was. Move those cells elsewhere, or sync with a key into a new tab."))
}

/// A stage holds only whole records, since the others need cells that only the tab has.
pub fn whole_records(chains: &[Chain]) -> impl Iterator<Item = Write<'_>> {
    records(chains).filter(|write| write.whole)
}

/// Whether the records that move or are new take over `max_bytes` by themselves. Their edits then need not hold another
/// copy of their values, unless those are wanted to tell each row's currency.
pub fn needs_stage(stream: &Stream, changes: &RowChanges<'_>, layout: &Layout, max_bytes: usize) -> bool {
    let moved = layout.moves().filter_map(|(_, source)| changes.updates.get(&source));
    let values = moved.chain(&changes.appends).flat_map(|write| write.changes).flat_map(|change| &change.fields);
    !layout.placed.is_empty()
        && stream.look.currency.is_none()
        && values.filter(|field| !field.value.is_blank()).nth(max_bytes / MIN_CELL_BYTES).is_some()
}

/// Gives the cells of each record in the order of `state`'s columns.
pub fn staged_rows<'a, I: Iterator<Item = Write<'a>>>(
    stream: &'a Stream,
    state: &TabState,
    records: I,
) -> impl Iterator<Item = Vec<Value>> + use<'a, I> {
    let columns = Columns::side_by_side(state);
    records.map(move |write| columns.values(stream, write).into_iter().map(|(_, value)| value).collect())
}
