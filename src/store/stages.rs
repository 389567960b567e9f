//! Stages: hidden tabs that are filled ahead with what does not fit in one commit, and cleared away afterwards.
//! They are filled with plain values, which can carry no marker. Each is used once, so a late write harms nothing.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::retry::{Interrupt, Reason, Recovery, Retry, Step};
use super::{Store, Transaction, transact};
use crate::google::state::{new_sheet_id, same_title};
use crate::google::{ranges, requests};
use crate::model::cell::Value;
use crate::model::grid::{Position, Row};
use crate::tab::metadata::Stage;

const FILL_TRIES: u32 = 9;
/// The next run can remove a stage too, so this one does not try for long.
const REMOVAL_TRIES: u32 = 3;
/// After this long, a stage is taken to be a dead process's.
const STAGE_SECONDS: i64 = 1800;
/// A removal, which follows no read, lists the tabs first if the last read is older than this.
const BOOKKEEPING_TTL: Duration = Duration::from_secs(45);

impl Transaction<'_> {
    /// Makes a stage for the tab named `tab`, and fills it as `fill_stage` does. Returns its sheet id.
    pub async fn stage<I>(&mut self, tab: &str, size: (u32, u32), rows_after: impl Fn(usize) -> I) -> Step<i32>
    where
        I: Iterator<Item = Vec<Value>>,
    {
        let (sheet, mut top) = (self.add_stage(tab, size).await?, Some(Row::FIRST));
        while let Some(next) = top {
            top = self.fill_stage(sheet, next, &rows_after).await?;
        }
        Ok(sheet)
    }

    /// Makes an empty stage for the tab named `tab`, or takes the spare one. Returns its sheet id.
    pub async fn add_stage(&mut self, tab: &str, size: (u32, u32)) -> Step<i32> {
        let spare = self.store.spare_stage.take().and_then(|spare| self.known.sheet(spare));
        let is_for_tab = |id| self.known.metadata.stages.iter().any(|stage| stage.sheet == id && stage.tab == tab);
        let sheet = match spare.filter(|it| is_for_tab(it.id) && it.height >= size.0 && it.width >= size.1) {
            Some(spare) => spare.id,
            None => {
                let stage = self.new_stage(tab);
                let why = format!("tab {tab:?} is written at once, from a temporary hidden copy of its new data");
                self.commit(|draft| draft.add_stage(stage.clone(), size).map_err(|no_room| no_room.at(why))).await?;
                stage.sheet
            }
        };
        self.store.unwanted_stages.remove(&sheet);
        Ok(sheet)
    }

    /// Names a stage that a commit may add on its way, so that the next `add_stage` needs no call.
    pub fn new_spare_stage(&mut self, tab: &str) -> Stage {
        let stage = self.new_stage(tab);
        self.store.spare_stage = Some(stage.sheet);
        stage
    }

    /// A stage is unwanted until it is taken, so it is cleared away even if its commit lands and seems to fail.
    fn new_stage(&mut self, tab: &str) -> Stage {
        let sheet = new_sheet_id();
        self.discard_stage(sheet);
        Stage { sheet, tab: tab.into(), time: self.now().as_second() }
    }

    /// Writes one request's worth of rows at `top`. `rows_after` gives the stage's rows, less so many of the first.
    /// Returns where the next ones go, unless these were the last. A stage that cannot be filled is discarded.
    pub async fn fill_stage<I>(&mut self, sheet: i32, top: Row, rows_after: impl Fn(usize) -> I) -> Step<Option<Row>>
    where
        I: Iterator<Item = Vec<Value>>,
    {
        let Some(anchor) = self.known.sheet(sheet).map(|stage| ranges::a1_start_of(&stage.title, top)) else {
            return Err(Reason::TabListIsStale.into());
        };
        let mut retry = Retry::up_to(FILL_TRIES);
        let interrupt = loop {
            let (body, taken) =
                requests::plain_values(&anchor, rows_after(top.index() as usize), self.max_plain_bytes());
            match self.send_unmarked("/values:batchUpdate", body).await {
                Ok(()) => {
                    self.store.size.note_success();
                    return Ok(taken.map(|count| top + count));
                }
                Err(Interrupt::Transient(error)) => {
                    match retry.decide(Interrupt::Transient(error.clone()), Instant::now()) {
                        Recovery::BackOff(wait) => sleep(wait).await,
                        _ => break error.into(),
                    }
                }
                // A refusal means that a rival which wrote to the same tab has cleared our stage away.
                Err(other) => break other,
            }
        };
        self.discard_stage(sheet);
        Err(interrupt)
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
