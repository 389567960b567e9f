//! The hidden tab `_sheetsync`. Each data tab has one column of it, with a segment of its log in each cell.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::fact::{Fact, Id, StoredVersion, day_of};
use super::log::{Facts, Log, Revision, Room, Slot};
use super::replay::LastRun;
use crate::commit::Draft;
use crate::error::Result;
use crate::google::ranges;
use crate::google::requests::{NewSheet, Paste, Requests};
use crate::google::state::{Sheet, SpreadsheetState, new_sheet_id};
use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span, runs};
use crate::model::key::Version;
use crate::model::stream::Stream;
use crate::plan::resolve::Cause;
use crate::tab::metadata::{Section, TabState};

pub const TITLE: &str = "_sheetsync";
/// A log has up to this many small segments at its end.
const SPARE_SLOTS: u32 = 8;

/// The baseline's part of the spreadsheet's entry, which every commit has current.
#[derive(Clone, Serialize, Deserialize)]
pub struct Home {
    pub sheet: i32,
    height: u32,
    /// The sheet id of each column's data tab.
    tabs: Vec<i32>,
}

impl Section for Home {
    const NAME: &str = "baseline";
}

/// The baseline's part of a data tab's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The checksum of the tab's log, which shows whether a cached or a read one is current.
    pub checksum: u64,
    /// How many cells of its column the log reaches over.
    pub slots: Slot,
    /// The tab had rows before it had a baseline, and those from this one on are still to be taken in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<Row>,
    /// The log positions of this epoch count. It is odd once there are any, and a full load then ends it.
    #[serde(skip_serializing_if = "is_zero")]
    pub epoch: u32,
    /// The number of the full load under way. It is odd once that, or a failed one before it, has added rows.
    #[serde(skip_serializing_if = "is_zero")]
    pub load: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<LastRun>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Section for Summary {
    const NAME: &str = "baseline";
}

impl Summary {
    /// A tab that is ours and has no summary has all its rows to take in.
    pub fn of(state: &TabState) -> Self {
        state.sections.get().unwrap_or_else(Self::unstarted)
    }

    /// The number of the load that has added rows and has not completed.
    pub fn unfinished_load(&self) -> Option<u32> {
        Some(self.load).filter(|load| load % 2 == 1)
    }

    pub(super) fn unstarted() -> Self {
        Self { unread: Some(Row::FIRST), ..Self::default() }
    }

    /// Whether `log` is all of the tab's baseline.
    pub(super) fn is_met_by(&self, log: &Log) -> bool {
        self.unread.is_none() && self.checksum == log.checksum()
    }

    pub(super) fn after(self, revision: &Revision) -> Self {
        Self { checksum: revision.checksum, slots: revision.slots, ..self }
    }
}

impl Home {
    /// Returns `None` if the hidden tab was never made, or a person has deleted it.
    pub fn of(spreadsheet: &SpreadsheetState) -> Option<Self> {
        spreadsheet.metadata.sections.get().filter(|home: &Self| spreadsheet.sheet(home.sheet).is_some())
    }

    pub fn column_of(&self, tab: i32) -> Option<Column> {
        self.tabs.iter().position(|&known| known == tab).map(|index| Column::FIRST + index as u32)
    }

    /// Gives a tab the column of one that has been deleted, or else a new one.
    fn add_tab(&mut self, tab: i32, spreadsheet: &SpreadsheetState) {
        let is_deleted = |known: &&mut i32| spreadsheet.listed_at.is_some() && spreadsheet.sheet(**known).is_none();
        match self.tabs.iter_mut().find(is_deleted) {
            Some(deleted) => *deleted = tab,
            None => self.tabs.push(tab),
        }
    }
}

/// The hidden tab's id in the spreadsheet's entry, which is read loosely since the rest of it may be damaged.
pub fn hidden_tab(entry: &Json) -> Option<i64> {
    entry[Home::NAME]["sheet"].as_i64()
}

/// Whether the stream's tab had a baseline, and someone has deleted the hidden tab that held it.
pub fn is_lost(known: &SpreadsheetState, stream: &Stream) -> bool {
    known.own_tab(stream).is_some_and(|(_, state)| Summary::of(state).slots > 0) && Home::of(known).is_none()
}

/// One data tab's revision.
pub struct Update<'a> {
    pub tab: i32,
    pub revision: &'a Revision,
    /// The stage that holds the written segments, one in each row, if they are too large for the commit.
    pub stage: Option<i32>,
}

/// Adds the revisions to a commit. The hidden tab is made when it is first needed.
pub fn write(draft: &mut Draft<'_>, updates: &[Update<'_>]) -> Result<()> {
    let updates: Vec<_> = updates.iter().filter(|update| !update.revision.cells.is_empty()).collect();
    let Some(slots) = updates.iter().map(|update| update.revision.slots).max() else { return Ok(()) };
    let old = Home::of(&draft.spreadsheet);
    let mut home = old.clone().unwrap_or_else(|| Home { sheet: new_sheet_id(), height: 0, tabs: Vec::new() });
    for update in &updates {
        if home.column_of(update.tab).is_none() {
            home.add_tab(update.tab, &draft.spreadsheet);
        }
    }
    make_room(draft, &mut home, slots)?;
    for update in updates {
        let column = home.column_of(update.tab).expect("every tab was given a column");
        if update.revision.starts_log && old.as_ref().is_some_and(|old| column < Column::FIRST + old.tabs.len() as u32)
        {
            draft.requests.clear(ranges::columns(home.sheet, Row::FIRST, Span::one(column)), "userEnteredValue");
        }
        write_cells(&mut draft.requests, home.sheet, column, update);
        update.stage.into_iter().for_each(|stage| draft.drop_stage(stage));
    }
    draft.spreadsheet.metadata.sections.set(Some(home));
    Ok(())
}

/// Sizes the hidden tab for a log of `slots`. It takes spare cells while they are to be had, so that a spreadsheet which
/// has filled up can still be updated.
fn make_room(draft: &mut Draft<'_>, home: &mut Home, slots: Slot) -> Result<()> {
    let (id, width) = (home.sheet, home.tabs.len() as u32);
    let roomy = 2 * (slots + SPARE_SLOTS);
    let has_room = draft.free_cells().is_some_and(|free| free / 4 >= u64::from(roomy * width));
    let is_tight = home.height < slots / 2 * 3 + SPARE_SLOTS;
    home.height = home.height.max(if is_tight && has_room { roomy } else { slots.max(1) });
    let height = home.height;
    match draft.spreadsheet.sheet_mut(id) {
        Some(sheet) if (sheet.height, sheet.width) == (height, width) => return Ok(()),
        Some(sheet) => {
            (sheet.height, sheet.width) = (height, width);
            draft.requests.resize(id, height, width);
        }
        None => {
            let title = draft.spreadsheet.free_title(TITLE);
            draft.requests.add_sheet(&NewSheet { id, title: &title, height, width, frozen_rows: 0, hidden: true });
            draft.spreadsheet.put(Sheet { id, title, height, width, ..Sheet::default() });
        }
    }
    draft.check_cap()
}

fn write_cells(requests: &mut Requests, sheet: i32, column: Column, Update { revision, stage, .. }: &Update<'_>) {
    let cells = |rows| ranges::block(sheet, rows, Span::one(column));
    let freed = revision.cells.iter().filter(|(_, segment)| segment.is_none()).map(|(&slot, _)| Row::FIRST + slot);
    runs(freed).into_iter().for_each(|rows| requests.clear(cells(rows), "userEnteredValue"));
    let mut segments = revision.written().map(|(_, segment)| segment);
    let mut staged = Row::FIRST;
    for rows in runs(revision.written().map(|(slot, _)| Row::FIRST + slot)) {
        if let Some(stage) = *stage {
            let source = ranges::block(stage, Span::with_len(staged, rows.len()), Span::<Column>::first(1));
            requests.paste(&source, &cells(rows), Paste::Values);
            staged = staged + rows.len();
        } else {
            let texts = segments.by_ref().take(rows.len() as usize).map(|segment| [Value::text(segment.encode())]);
            requests.values(sheet, rows.start, column, &texts.collect::<Vec<_>>());
        }
    }
}

/// Starts a tab's baseline with these deletes, each under the top 56 bits of its key's digest.
pub fn start(draft: &mut Draft<'_>, tab: i32, deletes: impl Iterator<Item = (u64, Version, Cause)>) -> Result<()> {
    let day = day_of(draft.context.now);
    let fact = |(id, version, cause)| {
        (Id(id), Fact::Gone { cause, day, version: StoredVersion::new(Some(&version)), position: None })
    };
    start_with(draft, tab, deletes.map(fact).collect())
}

/// Starts a tab's baseline anew. The rows that `facts` do not cover are taken in before its next write.
pub fn start_with(draft: &mut Draft<'_>, tab: i32, facts: Facts) -> Result<()> {
    let revision = Log::default().revise(facts, day_of(draft.context.now), Room::for_requests_of(usize::MAX));
    draft.update_tab(tab, |state| state.sections.set(Some(Summary::unstarted().after(&revision))));
    write(draft, &[Update { tab, revision: &revision, stage: None }])
}
