//! Reads a tab's records a page at a time, and holds them to the baseline, for work that must not trust what people typed.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::baseline::{Baselines, Standing, StoredRows};
use crate::model::grid::{Position, Row, Span};
use crate::model::stream::Stream;
use crate::model::table::FieldValues;
use crate::store::{Binding, FoundRecords, Reason, Select, Step, Transaction};

/// One read takes this many cells.
const PAGE_CELLS: u32 = 250_000;

/// How a tab differs from what was written to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slips {
    /// The rows that people have edited or typed.
    pub edited: usize,
    /// The rows that people have deleted.
    pub missing: usize,
}

/// Gives `take` these fields of each row that is as it was written, once for each key. `take` is first given `None`, and
/// again whenever the read has to start over.
pub async fn audit(
    tx: &mut Transaction<'_>,
    baselines: &mut Baselines,
    stream: &Stream,
    fields: &[&str],
    take: &mut (dyn FnMut(Option<FieldValues>) + Send),
) -> Step<Slips> {
    take(None);
    tx.catch_up_for(&[stream]).await?;
    let Some((sheet, state)) = tx.known().own_tab(stream) else { return Ok(Slips::default()) };
    let (height, state) = (sheet.height, state.clone());
    let log = baselines.fetch(tx, &state).await?;
    let (mut slips, mut seen, mut written) = (Slips::default(), HashSet::new(), 0);
    let mut judge = |mut records: FoundRecords| {
        let stored = StoredRows::new(&records, &state);
        let is_sound = |&row: &Row| {
            let is_first = records.key(row).is_some_and(|key| seen.insert(key.digest()));
            let standing = log.map_or(Standing::AsWritten, |log| stored.standing(log, row));
            written += usize::from(is_first && matches!(standing, Standing::AsWritten | Standing::Edited));
            slips.edited += usize::from(matches!(standing, Standing::Edited | Standing::Typed));
            is_first && standing == Standing::AsWritten
        };
        let sound = records.rows.iter().copied().filter(is_sound).collect();
        records.rows = sound;
        take(Some(records.into_table(fields)));
    };

    let page_rows = (PAGE_CELLS / state.columns.len().max(1) as u32).max(1);
    if height <= page_rows {
        let all: Vec<_> = state.columns.iter().map(|column| column.0.as_str()).collect();
        judge(tx.records(Select::Fields(&Binding::ours(state.clone()), &all)).await?);
    } else {
        // A sort between two pages hides some rows, which then count as missing.
        let shape = tx.shape(state.sheet).await??;
        let columns: BTreeSet<_> = shape.snapshot.positions.values().copied().collect();
        for top in (0..shape.snapshot.height).step_by(page_rows as usize) {
            let rows = Span::with_len(Row::from_index(top), page_rows.min(shape.snapshot.height - top));
            judge(tx.records(Select::Block(&shape, rows, &columns)).await?);
        }
    }
    if tx.known().own_tab(stream).map(|(_, now)| now.last_change()) != Some(state.last_change()) {
        return Err(Reason::RivalCommitted.into());
    }
    Ok(Slips { missing: log.map_or(0, |log| log.written_rows().saturating_sub(written)), ..slips })
}
