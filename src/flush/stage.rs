//! A batch that must land at once, and is too large for one request, is first written to a hidden tab: its stage.
//! The commit then copies the stage into place and deletes it. [Bulk appends](super::bulk), a large precondition and a large
//! revision of the baseline are staged in the same way.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::baseline::Revision;
use crate::commit::precondition::Comparison;
use crate::google::state::SpreadsheetState;
use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::change::Write;
use crate::model::grid::Row;
use crate::plan;
use crate::store::{Step, Transaction};
use crate::tab::metadata::TabState;

/// After this many tries were spoiled by people's edits, comparisons or a revision travel in the commit whatever its size.
const MAX_ROUNDS: u32 = 3;

/// The hidden tabs that were filled for one batch.
#[derive(Default)]
pub struct Staging {
    values: Option<StagedValues>,
    /// The scratch tabs of its precondition, by the digest of their comparison.
    pub comparisons: BTreeMap<u64, i32>,
    comparison_rounds: u32,
    /// The checksum that a revision of the baseline leads to, and its stage.
    baseline: Option<(u64, i32)>,
    baseline_rounds: u32,
}

struct StagedValues {
    sheet: i32,
    /// The stage's columns are in the order of this state's, and its values were fitted to their kinds.
    state: TabState,
    /// The batch's chains that it is for.
    chains: Range<usize>,
    /// The first row that is still to be written.
    unfilled: Option<Row>,
}

impl Staging {
    /// The stage's sheet id, if it is ready for a plan of these `chains` that leaves the tab in `state`.
    pub fn ready_stage(&self, spreadsheet: &SpreadsheetState, state: &TabState, chains: Range<usize>) -> Option<i32> {
        let values =
            self.values.as_ref().filter(|it| it.chains.start == chains.start && it.chains.end >= chains.end)?;
        (values.state.columns == state.columns && spreadsheet.sheet(values.sheet).is_some()).then_some(values.sheet)
    }

    pub fn sheets(&self) -> impl Iterator<Item = i32> {
        self.values
            .iter()
            .map(|values| values.sheet)
            .chain(self.comparisons.values().copied())
            .chain(self.baseline.map(|(_, sheet)| sheet))
    }

    /// The sheet id of the stage that holds this revision, if one does.
    pub fn baseline_stage(&self, spreadsheet: &SpreadsheetState, revision: &Revision) -> Option<i32> {
        let (checksum, sheet) = self.baseline?;
        (checksum == revision.checksum && spreadsheet.sheet(sheet).is_some()).then_some(sheet)
    }

    pub fn may_stage_baseline(&self) -> bool {
        self.baseline_rounds < MAX_ROUNDS
    }

    pub async fn stage_baseline(&mut self, tx: &mut Transaction<'_>, tab: &str, revision: &Revision) -> Step<()> {
        self.baseline_rounds += 1;
        self.baseline.take().into_iter().for_each(|(_, old)| tx.discard_stage(old));
        let rows = |skipped| revision.written().skip(skipped).map(|(_, segment)| vec![Value::text(segment.encode())]);
        self.baseline = Some((revision.checksum, tx.stage(tab, (revision.written().count() as u32, 1), rows).await?));
        Ok(())
    }

    pub fn may_stage_comparisons(&self) -> bool {
        self.comparison_rounds < MAX_ROUNDS
    }

    /// Makes the stage for the values of some of the batch's chains, which `fill_values` then fills.
    pub async fn stage_values(
        &mut self,
        tx: &mut Transaction<'_>,
        batch: &Batch,
        chains: Range<usize>,
        state: TabState,
    ) -> Step<()> {
        self.values.take().into_iter().for_each(|old| tx.discard_stage(old.sheet));
        let size = (records(batch, chains.clone()).count().max(1) as u32, state.columns.len().max(1) as u32);
        let sheet = tx.add_stage(&batch.stream.tab, size).await?;
        self.values = Some(StagedValues { sheet, state, chains, unfilled: Some(Row::FIRST) });
        Ok(())
    }

    pub fn is_filling(&self) -> bool {
        self.values.as_ref().is_some_and(|values| values.unfilled.is_some())
    }

    /// Writes the next request's worth of values, so that other tabs can have their turn between two of them.
    pub async fn fill_values(&mut self, tx: &mut Transaction<'_>, batch: &Batch) -> Step<()> {
        let Some(values) = self.values.take_if(|it| it.unfilled.is_some()) else { return Ok(()) };
        let rows = |skipped| {
            plan::staged_rows(&batch.stream, &values.state, records(batch, values.chains.clone()).skip(skipped))
        };
        let unfilled = tx.fill_stage(values.sheet, values.unfilled.unwrap_or_default(), rows).await?;
        self.values = Some(StagedValues { unfilled, ..values });
        Ok(())
    }

    pub async fn stage_comparisons(
        &mut self,
        tx: &mut Transaction<'_>,
        tab: &str,
        comparisons: Vec<Comparison>,
    ) -> Step<()> {
        self.comparison_rounds += 1;
        for comparison in comparisons {
            let sheet = tx.stage(tab, comparison.size(), |skipped| comparison.scratch_rows().skip(skipped)).await?;
            self.comparisons.insert(comparison.digest(), sheet);
        }
        Ok(())
    }
}

/// The records that a stage holds for these chains. Outside an atomic batch each is new, and so makes a whole row.
fn records(batch: &Batch, chains: Range<usize>) -> impl Iterator<Item = Write<'_>> + Send {
    let chains = &batch.chains()[chains];
    let (atomic, appended) = if batch.intent.is_atomic() { (chains, &[][..]) } else { (&[][..], chains) };
    plan::whole_records(atomic).chain(appended.iter().map(|chain| Write { changes: chain.changes(), whole: true }))
}
