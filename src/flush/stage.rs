//! A batch that must land at once, and is too large for one request, is first written to a hidden tab: its stage.
//! The commit then copies the stage into place and deletes it. A large precondition is staged in the same way.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::{Instant, sleep};

use crate::commit::precondition::Comparison;
use crate::commit::{self, Bookkeeping};
use crate::google::Written;
use crate::google::requests::{self, Requests};
use crate::google::state::{SpreadsheetState, new_sheet_id};
use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::grid::{Column, Row};
use crate::plan;
use crate::store::retry::{Interrupt, Recovery, Retry, Step};
use crate::store::workbook::Workbook;
use crate::tab::metadata::{Stage, TabState};

const FILL_TRIES: u32 = 9;
/// After this many tries were spoiled by people's edits, the comparisons travel in the commit whatever its size.
const MAX_COMPARISON_ROUNDS: u32 = 3;

/// The hidden tabs that were filled for one batch.
#[derive(Default)]
pub struct Staging {
    values: Option<StagedValues>,
    /// The scratch tabs of its precondition, by the digest of their comparison.
    pub comparisons: BTreeMap<u64, i32>,
    comparison_rounds: u32,
}

struct StagedValues {
    sheet: i32,
    /// The stage's columns are in the order of this state's, and its values were fitted to their kinds.
    state: TabState,
    is_filled: bool,
}

/// A row's values, and about how many bytes they take in a request.
type SizedRow = (Vec<Value>, usize);

impl Staging {
    /// The stage's sheet id, if it is ready for a plan that leaves the tab in `state`.
    pub fn ready_stage(&self, spreadsheet: &SpreadsheetState, state: &TabState) -> Option<i32> {
        let values = self.values.as_ref()?;
        (values.is_filled && values.state.columns == state.columns && spreadsheet.sheet(values.sheet).is_some())
            .then_some(values.sheet)
    }

    pub fn sheets(&self) -> impl Iterator<Item = i32> {
        self.values.iter().map(|values| values.sheet).chain(self.comparisons.values().copied())
    }

    pub fn may_stage_comparisons(&self) -> bool {
        self.comparison_rounds < MAX_COMPARISON_ROUNDS
    }

    pub async fn stage_values(&mut self, workbook: &mut Workbook, batch: &Batch, state: TabState) -> Step<()> {
        workbook.committer.unwanted_stages.extend(self.values.take().map(|old| old.sheet));
        let size = (plan::record_count(batch.chains()).max(1), state.columns.len().max(1) as u32);
        let values = self.values.insert(StagedValues { sheet: new_sheet_id(), state, is_filled: false });
        add_stage(workbook, values.sheet, &batch.stream.tab, size).await?;
        fill(workbook, values.sheet, plan::staged_rows(&batch.stream, &values.state, batch.chains())).await?;
        values.is_filled = true;
        Ok(())
    }

    pub async fn stage_comparisons(
        &mut self,
        workbook: &mut Workbook,
        tab: &str,
        comparisons: Vec<Comparison>,
    ) -> Step<()> {
        self.comparison_rounds += 1;
        for comparison in comparisons {
            let sheet = new_sheet_id();
            // It is cleared away unless it is filled to the end.
            workbook.committer.unwanted_stages.insert(sheet);
            add_stage(workbook, sheet, tab, comparison.size()).await?;
            let with_size = |row: Vec<Value>| {
                let bytes = 16 + row.iter().map(requests::cell_bytes).sum::<usize>();
                (row, bytes)
            };
            fill(workbook, sheet, comparison.scratch_rows().map(with_size)).await?;
            workbook.committer.unwanted_stages.remove(&sheet);
            self.comparisons.insert(comparison.digest(), sheet);
        }
        Ok(())
    }
}

async fn add_stage(workbook: &mut Workbook, sheet: i32, tab: &str, (height, width): (u32, u32)) -> Step<()> {
    let Workbook { session, committer, .. } = workbook;
    let stage = Stage { sheet, tab: tab.into(), time: session.now_seconds() };
    let bookkeeping = Bookkeeping { stage: Some((stage, height, width)), ..Bookkeeping::default() };
    match commit::build(&committer.context(session), &bookkeeping) {
        Ok(commit) => committer.send(session, commit).await.map(drop),
        Err(over_the_cap) => {
            committer.confirm_shortage(session)?;
            Err(over_the_cap
                .at(format!("tab {tab:?} is written at once, from a temporary hidden copy of its new data"))
                .into())
        }
    }
}

/// Writes rows from the top of a stage, in as many calls as they need.
async fn fill(workbook: &mut Workbook, sheet: i32, mut rows: impl Iterator<Item = SizedRow>) -> Step<()> {
    let mut top = Row::FIRST;
    let mut unsent = VecDeque::new();
    let mut retry = Retry::up_to(FILL_TRIES);
    loop {
        let count = next_chunk(&mut unsent, &mut rows, workbook.max_bytes() / 20 * 19);
        if count == 0 {
            return Ok(());
        }
        let mut requests = Requests::default();
        requests.values(sheet, top, Column::FIRST, unsent.iter().take(count).map(|(values, _)| values));
        let body = requests.finish(&[]);
        let bytes = body.len();
        let sent_at = Instant::now();
        let error = match workbook.session.write_repeatable(body).await? {
            Written::Applied(_) => {
                workbook.committer.size.note_success();
                unsent.drain(..count);
                top = top + count as u32;
                retry = Retry::up_to(FILL_TRIES);
                continue;
            }
            // A rival that replaced the same tab has cleared ours away.
            Written::Refused(error) => return Err(Interrupt::Refused(error)),
            Written::NotApplied(error) => error,
            Written::Unknown { error, .. } => {
                workbook.committer.size.note_failure(bytes, sent_at.elapsed());
                error
            }
        };
        match retry.decide(Interrupt::Transient(error.clone()), Instant::now()) {
            Recovery::BackOff(wait) => sleep(wait).await,
            _ => return Err(error.into()),
        }
    }
}

/// How many rows from the front of `unsent` fit in `room` bytes, but at least one. It is topped up from `rows`.
fn next_chunk(unsent: &mut VecDeque<SizedRow>, rows: &mut impl Iterator<Item = SizedRow>, mut room: usize) -> usize {
    let mut count = 0;
    loop {
        if count == unsent.len() {
            unsent.extend(rows.next());
        }
        match unsent.get(count) {
            Some((_, bytes)) if *bytes <= room || count == 0 => {
                (count, room) = (count + 1, room.saturating_sub(*bytes))
            }
            _ => return count,
        }
    }
}
