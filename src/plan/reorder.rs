//! The layout for a `replace` that is planned from its differences alone. They are written as under `mirror`, and
//! Google then sorts the rows into the input's order, which takes people's cells along without a read of them.

use hashbrown::HashMap;

use super::classify::{RowClassifier, Unread};
use super::compact::compact;
use super::edits::{Plan, Sort};
use super::layout::Layout;
use super::people::copies::CopyLimits;
use super::resolve::{RowChanges, records};
use super::top;
use crate::model::batch::Chain;
use crate::model::change::Write;
use crate::model::grid::{Position, Span};
use crate::model::key::Key;
use crate::model::stream::Compaction;
use crate::tab::rowmap::RowMap;

/// The keys that have a row once `load` is stored, in its order. A skipped record stands for its row, if it has one.
pub fn keys_in_order<'a>(map: &'a RowMap, load: &'a [Chain]) -> impl Iterator<Item = &'a Key> {
    records(load).filter_map(|write: Write<'a>| write.key().filter(|key| write.has_values() || map.contains(key)))
}

/// `chains` are those of `load` that change something, and the deletes of the keys that it lacks.
pub fn lay_out<'a>(
    rows: &RowClassifier<'_>,
    chains: &'a [Chain],
    load: &[Chain],
    limits: CopyLimits,
) -> Result<(RowChanges<'a>, Layout), Unread> {
    let (map, mut changes) = (rows.tab.map, RowChanges::default());
    for chain in chains {
        let row = chain.key().and_then(|key| map.rows_of(key).next());
        match (records(std::slice::from_ref(chain)).next(), row) {
            (Some(write), Some(row)) => _ = changes.updates.insert(row, write),
            (Some(write), None) => changes.appends.extend(write.has_values().then_some(write)),
            (None, row) => changes.deletes.extend(row.filter(|&row| rows.is_record(row))),
        }
    }
    // A list that has its newest records first needs no sort. Otherwise no row is inserted or removed, so that a
    // reference to the tenth row stays one.
    let leading = keys_in_order(map, load).take_while(|key| !map.contains(key)).count();
    let mut layout = match leading > 0 && leading == changes.appends.len() {
        true => top::lay_out(rows, &changes, true, false, limits, &mut Vec::new())?,
        false => compact(Compaction::Swap, rows, &changes, limits)?,
    };
    layout.placed.clear();
    Ok((changes, layout))
}

/// Adds the sort that puts the records in the order of `load`, unless they are in it. Other rows keep their places.
/// Returns `None` if a record that was taken to be stored has no row by now.
pub fn sort(map: &RowMap, load: &[Chain], plan: &mut Plan) -> Option<()> {
    let written: HashMap<_, _> = plan.keys.iter().filter_map(|(row, key)| Some((key.as_ref()?, *row))).collect();
    let row_of = |key| written.get(key).copied().or_else(|| Some(plan.as_planned(map.rows_of(key).next()?)));
    let sources: Vec<_> =
        keys_in_order(map, load).map(|key| Some(plan.as_committed(row_of(key)?))).collect::<Option<_>>()?;
    let mut targets = sources.clone();
    targets.sort_unstable();
    let moves = || sources.iter().zip(&targets).filter(|(source, target)| source != target);
    if let Some(((_, &top), (_, &bottom))) = moves().next().zip(moves().next_back()) {
        let mut places: Vec<_> = (0..Span::new(top, bottom + 1).len()).collect();
        moves().for_each(|(source, target)| places[source.offset_from(top) as usize] = target.offset_from(top) as u32);
        plan.sort = Some(Sort { top, places });
    }
    // These count compaction, which a `replace` does not show.
    (plan.tally.donated, plan.tally.swapped) = (0, 0);
    Some(())
}
