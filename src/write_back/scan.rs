//! Finds a tab's edited rows. It reads only the key and the editable columns, as plain values.

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;

use super::merge::{EditableCell, EditedRow};
use crate::baseline::editable::{Editable, EditableColumns, Synced, Tracked};
use crate::baseline::{Baselines, Fact, Facts, Id, Log};
use crate::model::cell::Value;
use crate::model::key::Key;
use crate::model::spelling::{self, Spelt};
use crate::model::stream::Stream;
use crate::store::{Binding, Reason, Select, Step, Transaction};
use crate::tab::metadata::TabState;

/// A row with an edit, or with the state of an earlier one.
pub struct Found {
    pub key: Key,
    /// The key's fields, as a target is given them.
    pub key_fields: IndexMap<String, Spelt>,
    pub stored: Editable,
    /// The editable cells, by their ordinal.
    pub values: IndexMap<usize, Value>,
    /// Another row has the same key.
    pub is_repeated: bool,
    /// See [`Order::Send`](crate::model::edit::Order::Send).
    pub lookalike: Option<[u8; 4]>,
}

impl Found {
    pub fn edited<'a>(&self, stream: &'a Stream, state: &'a TabState) -> EditedRow<'a> {
        EditedRow::new(stream, state, self.stored.clone(), |ordinal| self.values[&ordinal].clone())
    }
}

/// Returns the rows, with the state of the tab that they were read in.
pub async fn scan(
    tx: &mut Transaction<'_>,
    baselines: &mut Baselines,
    stream: &Stream,
) -> Step<Option<(TabState, Vec<Found>)>> {
    tx.catch_up().await?;
    purge(tx, baselines, stream).await?;
    let Some(state) = tx.known().own_tab(stream).map(|(_, state)| state.clone()) else { return Ok(None) };
    let editable = EditableColumns::of(&state);
    if editable.columns.is_empty() {
        return Ok(None);
    }
    let Some(log) = baselines.fetch(tx, &state).await? else { return Ok(None) };
    let fields: Vec<_> = editable.columns.iter().map(|column| column.field.as_str()).collect();
    let records = tx.records(Select::Fields(&Binding::ours(state.clone()), &fields)).await?;
    let columns: Vec<_> = state.columns.iter().map(|column| records.column_of(&column.0)).collect();
    let mut tracked = editable.tracked(&state);
    tracked.retain(|column| columns[column.ordinal].is_some());

    let (mut found, mut taken_in) = (Vec::new(), Facts::new());
    for &row in records.rows.iter().filter(|_| !tracked.is_empty()) {
        let Some(key) = records.key(row) else { continue };
        let value = |ordinal: usize| columns[ordinal].map_or(&Value::Blank, |column| records.cell(row, column));
        let (id, known) = (Id::of_key(key.borrowed()), log.get(Id::of_key(key.borrowed())));
        let fact = known.clone().tracking(&tracked, value);
        let Some(stored) = fact.editable() else { continue };
        let edited = EditedRow::new(stream, &state, stored.clone(), |ordinal| value(ordinal).clone());
        if !stored.is_quiet() || edited.cells.iter().any(EditableCell::is_edited) {
            let part = |(ordinal, name): (usize, &String)| {
                (name.clone(), spelling::of_field(state.columns[ordinal].1, value(ordinal), &stream.zone))
            };
            found.push(Found {
                key_fields: state.key.iter().enumerate().map(part).collect(),
                stored: stored.clone(),
                values: tracked.iter().map(|column| (column.ordinal, value(column.ordinal).clone())).collect(),
                is_repeated: tx.maps().get(state.sheet).rows_of(&key).nth(1).is_some(),
                lookalike: None,

                key,
            });
        }
        if fact != known {
            taken_in.entry(id).or_insert(fact);
        }
    }

    if !found.is_empty() {
        let present = records.rows.iter().filter_map(|&row| Some(Id::of_key(records.key(row)?.borrowed())));
        find_lookalikes(&mut found, log, &tracked, &present.collect());
    }

    // What a rival has written since the baseline was read would pass for edits.
    if !found.is_empty() || !taken_in.is_empty() {
        tx.list_tabs().await?;
        if tx.known().own_tab(stream).map(|(_, now)| now) != Some(&state) {
            return Err(Reason::RivalCommitted.into());
        }
    }
    if !tx.is_dry_run() {
        baselines.store(tx, state.sheet, taken_in).await?;
    }
    Ok(Some((state, found)))
}

/// A retyped key leaves a row with the editable cells of a record that has no row, or that has this row's in turn.
fn find_lookalikes(found: &mut [Found], log: &Log, tracked: &[Tracked], present: &HashSet<Id>) {
    let written = |id| match log.get(id).only(tracked) {
        Fact::Written { cells, editable: Some(editable), .. } => {
            let base = |cell: &Synced| cell.base.value().unwrap_or_default().canonical_text();
            Some((editable.cells.iter().map(base).collect::<Vec<_>>(), cells))
        }
        _ => None,
    };
    let typed = |row: &Found| -> Vec<_> {
        row.stored.cells.iter().map(|cell| row.values[&cell.column.ordinal].canonical_text()).collect()
    };
    let own = |row: &Found| written(Id::of_key(row.key.borrowed()));
    let vanished: HashMap<_, _> = log.ids().filter(|id| !present.contains(id)).filter_map(written).collect();
    let edited: HashMap<_, _> =
        found.iter().filter_map(|row| own(row).map(|(before, cells)| ((before, typed(row)), cells))).collect();
    for row in found {
        let swapped = || edited.get(&(typed(row), own(row)?.0));
        row.lookalike = vanished.get(&typed(row)).or_else(swapped).copied();
    }
}

/// Takes the values of the columns that are no longer editable out of the baseline.
async fn purge(tx: &mut Transaction<'_>, baselines: &mut Baselines, stream: &Stream) -> Step<()> {
    let state = tx.known().own_tab(stream).map(|(_, state)| state.clone()).filter(|_| !tx.is_dry_run());
    let Some(state) = state.filter(|state| EditableColumns::of(state).has_leftovers) else { return Ok(()) };
    let editable = EditableColumns { has_leftovers: false, ..EditableColumns::of(&state) };
    let tracked = editable.tracked(&state);
    if baselines.fetch(tx, &state).await?.is_none() {
        return Ok(());
    }
    baselines.rewrite(tx, state.sheet, |fact| fact.only(&tracked)).await?;
    tx.commit(|draft| {
        draft.update_tab(state.sheet, |state| state.sections.set(Some(editable)));
        Ok(())
    })
    .await
}
