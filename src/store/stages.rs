//! Stages: hidden tabs that are filled ahead with what does not fit in one commit, and cleared away afterwards.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::retry::{Interrupt, Recovery, Retry, Step};
use super::{Store, Transaction, transact};
use crate::google::requests::Requests;
use crate::google::state::{new_sheet_id, same_title};
use crate::model::cell::Value;
use crate::model::grid::{Column, Row};
use crate::tab::metadata::Stage;

const FILL_TRIES: u32 = 9;
/// The next run can remove a stage too, so this one does not try for long.
const REMOVAL_TRIES: u32 = 3;
/// After this long, a stage is taken to be a dead process's.
const STAGE_SECONDS: i64 = 1800;
/// A removal, which follows no read, lists the tabs first if the last read is older than this.
const BOOKKEEPING_TTL: Duration = Duration::from_secs(45);

/// A row's values, and about how many bytes they take in a request.
pub type SizedRow = (Vec<Value>, usize);

impl Transaction<'_> {
    /// Makes a stage for the tab named `tab`, and writes `rows` from its top. Returns its sheet id.
    pub async fn stage(&mut self, tab: &str, size: (u32, u32), mut rows: impl Iterator<Item = SizedRow>) -> Step<i32> {
        let (sheet, mut top, mut unsent) = (self.add_stage(tab, size).await?, Some(Row::FIRST), VecDeque::new());
        while let Some(next) = top {
            top = self.fill_stage(sheet, next, &mut unsent, &mut rows).await?;
        }
        Ok(sheet)
    }

    /// Makes an empty stage for the tab named `tab`. Returns its sheet id.
    pub async fn add_stage(&mut self, tab: &str, size: (u32, u32)) -> Step<i32> {
        let sheet = new_sheet_id();
        let stage = Stage { sheet, tab: tab.into(), time: self.now().as_second() };
        // The stage is cleared away if its commit lands and seems to fail.
        self.discard_stage(sheet);
        let why = format!("tab {tab:?} is written at once, from a temporary hidden copy of its new data");
        self.commit(|draft| draft.add_stage(stage, size).map_err(|over_the_cap| over_the_cap.at(why))).await?;
        self.store.unwanted_stages.remove(&sheet);
        Ok(sheet)
    }

    /// Writes one request's worth of rows at `top`: those left `unsent` by the last call, and then more of `rows`.
    /// Returns where the next ones go, unless these were the last. A stage that cannot be filled is discarded.
    pub async fn fill_stage(
        &mut self,
        sheet: i32,
        top: Row,
        unsent: &mut VecDeque<SizedRow>,
        rows: &mut impl Iterator<Item = SizedRow>,
    ) -> Step<Option<Row>> {
        let count = self.send_chunk(sheet, top, unsent, rows).await.inspect_err(|_| self.discard_stage(sheet))?;
        unsent.drain(..count);
        Ok((!unsent.is_empty()).then_some(top + count as u32))
    }

    async fn send_chunk(
        &mut self,
        sheet: i32,
        top: Row,
        unsent: &mut VecDeque<SizedRow>,
        rows: &mut impl Iterator<Item = SizedRow>,
    ) -> Step<usize> {
        let mut retry = Retry::up_to(FILL_TRIES);
        loop {
            let count = next_chunk(unsent, rows, self.max_bytes() / 20 * 19);
            if count == 0 {
                return Ok(0);
            }
            let mut requests = Requests::default();
            requests.values(sheet, top, Column::FIRST, unsent.iter().take(count).map(|(values, _)| values));
            match self.send_idempotent(requests.finish(&[])).await {
                Ok(()) => {
                    self.store.size.note_success();
                    return Ok(count);
                }
                Err(Interrupt::Transient(error)) => {
                    match retry.decide(Interrupt::Transient(error.clone()), Instant::now()) {
                        Recovery::BackOff(wait) => sleep(wait).await,
                        _ => return Err(error.into()),
                    }
                }
                // A refusal means that a rival which replaced the same tab has cleared our stage away.
                Err(other) => return Err(other),
            }
        }
    }

    /// Whether a stage still exists, and is not about to be removed.
    pub fn has_stage(&self, sheet: i32) -> bool {
        self.known.sheet(sheet).is_some() && !self.unwanted_stages.contains(&sheet)
    }

    /// The next commit removes the stage.
    pub fn discard_stage(&mut self, sheet: i32) {
        self.store.unwanted_stages.insert(sheet);
    }

    /// Discards the stages that any writer has made for one of `tabs`, and those too old for their writer to be alive.
    pub fn discard_stages_of(&mut self, tabs: &[&str]) {
        let oldest = self.now().as_second() - STAGE_SECONDS;
        let is_spent = |stage: &&Stage| stage.time < oldest || tabs.iter().any(|tab| same_title(tab, &stage.tab));
        let Store { known, unwanted_stages, .. } = &mut *self.store;
        unwanted_stages.extend(known.metadata.stages.iter().filter(is_spent).map(|stage| stage.sheet));
    }

    async fn remove_unwanted_stages(&mut self) -> Step<()> {
        // A stage whose commit had an unknown outcome shows only in a new list of the tabs.
        if self.is_read_only() || !(self.has_unwanted_stages() || (self.is_stale && !self.unwanted_stages.is_empty())) {
            return Ok(());
        }
        if self.is_stale || self.known.seen_at.elapsed() > BOOKKEEPING_TTL {
            self.list_tabs().await?;
        }
        if self.has_unwanted_stages() { self.commit(|_| Ok(())).await } else { Ok(()) }
    }
}

impl Store {
    /// Removes the unwanted stages. They do no harm, so a failure is only a warning.
    pub async fn remove_stages(&mut self) {
        if let Err(error) =
            transact!(self.begin(), Retry::up_to(REMOVAL_TRIES), |tx| tx.remove_unwanted_stages().await).await
        {
            self.warnings.warn(format!("a hidden tab is left for the next run to remove: {}", error.message));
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
