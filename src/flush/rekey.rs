//! Changes of a tab's key. Its rows mean what they did under the old key, so each caller decides whether it may change.

use crate::baseline::{self, Baselines, StoredRows};
use crate::commit::{Draft, tag_column};
use crate::error::{Error, ErrorKind};
use crate::google::ranges;
use crate::google::state::SpreadsheetState;
use crate::model::grid::{Column, Span};
use crate::model::stream::Stream;
use crate::store::{Binding, Select, Step, Transaction};
use crate::tab::metadata::{self, ColumnState, TabState};

/// A stream has another key than its tab was made with.
pub struct KeyChange<'a> {
    title: String,
    stream: &'a Stream,
    pub old: Vec<String>,
}

impl<'a> KeyChange<'a> {
    pub fn find(spreadsheet: &SpreadsheetState, stream: &'a Stream) -> Option<Self> {
        let (sheet, state) = spreadsheet.own_tab(stream).filter(|(_, state)| state.key != stream.key)?;
        Some(Self { title: sheet.title.clone(), stream, old: state.key.clone() })
    }

    /// The error, with no advice, for a change that is not allowed.
    pub fn refusal(&self) -> Error {
        let Self { title, stream, old } = self;
        let (old, new) = (describe_key(old), describe_key(&stream.key));
        Error::new(
            ErrorKind::Config,
            format!("tab {title:?} was made with {old}, but stream {:?} has {new}", stream.name),
        )
    }
}

pub fn describe_key(key: &[String]) -> String {
    if key.is_empty() { "no key".into() } else { format!("the key {}", key.join(",")) }
}

/// Gives the stream's tab the stream's key. Returns the tab's sheet id, unless it had that key already.
pub async fn rekey(tx: &mut Transaction<'_>, baselines: &mut Baselines, stream: &Stream) -> Step<Option<i32>> {
    tx.catch_up_with_tab_list().await?;
    let tab = tx.known().own_tab(stream).filter(|(_, state)| state.key != stream.key);
    let Some(old) = tab.map(|(_, state)| state.clone()) else { return Ok(None) };
    let keys = stream.key.iter().map(|field| {
        old.ordinal(field).map_or(ColumnState(field.clone(), None), |ordinal| old.columns[ordinal].clone())
    });
    let columns = keys.chain(old.columns.iter().filter(|column| !stream.key.contains(&column.0)).cloned()).collect();
    let new = TabState { key: stream.key.clone(), columns, ..old.clone() };

    // The baseline knows rows by the old key. It starts again, and carries over which of them hold typing.
    let fields: Vec<_> = old.columns.iter().map(|column| column.0.as_str()).collect();
    let records = tx.records(Select::Fields(&Binding::ours(old.clone()), &fields)).await?;
    let edited = baselines.fetch(tx, &old).await?.map(|log| StoredRows::new(&records, &old).edited(log));
    let doubts = StoredRows::new(&records, &new).doubts(&edited.unwrap_or_default());

    tx.forget_map(&old);
    tx.commit(|draft| {
        renumber_columns(draft, &old, new);
        baseline::start_with(draft, old.sheet, doubts)
    })
    .await?;
    Ok(Some(old.sheet))
}

/// No cell is touched: the columns are renumbered, since a tab's state lists its key first.
/// A key field that has no column gets one at the grid's edge, which the next flush labels.
fn renumber_columns(draft: &mut Draft<'_>, old: &TabState, state: TabState) {
    let (id, key, Draft { requests, spreadsheet, .. }) = (old.sheet, &state.key, &mut *draft);
    let Some(mut sheet) = spreadsheet.sheet(id).cloned() else { return };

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
    // Renumbering takes two steps, since the tags trade values.
    moves().for_each(|(from, to)| retag(metadata::column_tag(id, from), format!("to {to}")));
    moves().for_each(|(_, to)| retag(format!("to {to}"), metadata::column_tag(id, to)));
    for ordinal in (0..key.len()).filter(|&ordinal| old.ordinal(&key[ordinal]).is_none()) {
        let column = Column::FIRST + sheet.width;
        requests.insert_blank_columns(id, Span::one(column));
        tag_column(requests, spreadsheet, id, column, ordinal);
        sheet.width += 1;
    }

    spreadsheet.put(sheet);
    // The new stamp tells other processes that their row maps are outdated.
    let stamp = draft.context.stamp.clone();
    draft.update_tab(id, |stored| (stored.key, stored.columns, stored.stamp) = (state.key, state.columns, stamp));
}
