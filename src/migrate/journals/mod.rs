//! Settles the journals of format 1. One that shows a race is kept as a visible tab, since it holds the overwritten
//! rows, and its stream stops.

mod format;

use std::collections::BTreeSet;

use self::format::{Entry, Journal, JournalRef, Journals, Kept, Outcome, Proof};
use crate::commit::Draft;
use crate::commit::reply_check::Harm;
use crate::model::grid::{Position, Row, row_ranges, runs};
use crate::plan;
use crate::store::{Binding, ReadRequest, Reason, Step, Transaction};
use crate::tab::metadata::{self, Section};
use crate::tab::snapshot::Snapshot;
use crate::text::list_truncated;

/// The title of a journal that is made visible.
const VISIBLE_TITLE: &str = "Overwritten rows";

/// A tab whose journal shows a race.
struct Raced {
    sheet: i32,
    harm: Harm,
    /// The source's cursor before the commit that did the harm.
    cursor: Option<serde_json::Value>,
}

/// What the journals show.
#[derive(Default)]
pub struct Verdicts {
    raced: Vec<Raced>,
    /// Each journal's tab, with its new title if it is to be shown and not deleted.
    tabs: Vec<(i32, Option<String>)>,
}

/// Reads and judges the journals. The list of tabs must be fresh.
pub async fn judge(tx: &mut Transaction<'_>) -> Step<Verdicts> {
    let Journals(mut journals) = tx.known().metadata.sections.get().unwrap_or_default();
    journals.retain(|journal| journal.grid().is_none_or(|grid| tx.known().sheet(grid.sheet).is_some()));
    let mut verdicts = Verdicts::default();
    let mut undone = BTreeSet::new();
    // The newest goes first, since it may have undone an older one.
    while let Some(reference) = journals.pop() {
        let (mut journal, copies) = read_journal(tx, &reference).await?;
        let title = tx.known().free_title(&format!("{VISIBLE_TITLE} {}", reference.commit_id));
        let mut shows_race = false;
        journal.entries.retain(|entry| reference.tabs.contains(&entry.sheet));
        for entry in &journal.entries {
            if undone.contains(&(reference.commit_id.clone(), entry.sheet)) || is_sound(tx, entry, &copies).await? {
                undone.extend(entry.undoes.clone().map(|commit_id| (commit_id, entry.sheet)));
            } else {
                tx.mark_map_outdated(entry.sheet);
                add_stop(&mut verdicts.raced, entry, describe(entry, &copies, &title));
                shows_race = true;
            }
        }
        verdicts.tabs.extend(reference.grid().map(|grid| (grid.sheet, shows_race.then_some(title))));
    }
    Ok(verdicts)
}

impl Verdicts {
    pub fn apply(self, draft: &mut Draft<'_>) {
        draft.spreadsheet.metadata.sections.set::<Journals>(None);
        for (sheet, title) in self.tabs {
            match title {
                Some(title) => draft.requests.show_sheet(sheet, &title),
                None => {
                    draft.requests.delete_sheet(sheet);
                    draft.spreadsheet.remove(sheet);
                }
            }
        }
        self.raced.into_iter().for_each(|Raced { sheet, harm, cursor }| draft.stop_tab(sheet, &harm, cursor));
    }
}

/// The sheet ids of the journals that an entry lists, however damaged the rest of it is.
pub fn journal_tabs(entry: &serde_json::Value) -> impl Iterator<Item = i64> {
    entry[Journals::NAME]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|journal| journal.pointer("/kept/tab/sheet")?.as_i64())
}

async fn read_journal(tx: &mut Transaction<'_>, reference: &JournalRef) -> Step<(Journal, Snapshot)> {
    match &reference.kept {
        Kept::Here(text) => Ok((metadata::decode(text)?, Snapshot::default())),
        Kept::Tab(grid) => {
            let tab = tx.read_tab(grid.sheet, ReadRequest::for_first_rows(grid.evidence_rows)).await?;
            Ok((Journal::from_tab(&tab)?, tab))
        }
    }
}

async fn is_sound(tx: &mut Transaction<'_>, entry: &Entry, copies: &Snapshot) -> Step<bool> {
    // A tab that is gone, or no longer ours, leaves nothing to mend.
    let Some(state) = tx.known().sheet(entry.sheet).and_then(|sheet| sheet.state.clone()) else {
        return Ok(true);
    };
    match &entry.proof {
        _ if !entry.copies_match(copies) => Ok(false),
        Proof::Copies(_) => Ok(true),
        Proof::Outcome(outcome) if outcome.is_inconclusive() => Ok(false),
        Proof::Outcome(outcome) => outcome_holds(tx, entry, outcome, &Binding::ours(state)).await,
    }
}

async fn outcome_holds(tx: &mut Transaction<'_>, entry: &Entry, outcome: &Outcome, binding: &Binding) -> Step<bool> {
    tx.mark_map_outdated(entry.sheet);
    tx.ensure_maps(&[binding]).await?;
    let mut rows = outcome.rows_to_read(tx.maps().get(entry.sheet));
    rows.insert(tx.maps().get(entry.sheet).outline.header.row().unwrap_or(Row::FIRST));
    let snapshot = tx.read_tab(entry.sheet, ReadRequest::for_rows(runs(rows))).await?;
    let map = tx.maps().get(entry.sheet);
    if !plan::is_current(map, &binding.state, &snapshot) {
        return Err(Reason::RowsMoved(snapshot.title).into());
    }
    Ok(outcome.holds(entry, map, &snapshot))
}

/// A tab gets one notice, however many of its journals show a race. Each journal is older than the one before.
fn add_stop(stops: &mut Vec<Raced>, entry: &Entry, harm: Harm) {
    match stops.iter_mut().find(|stop| stop.sheet == entry.sheet) {
        None => stops.push(Raced { sheet: entry.sheet, harm, cursor: entry.progress.clone() }),
        Some(stop) => {
            stop.harm.summary = format!("{}; then {}", harm.summary, stop.harm.summary);
            stop.harm.details.splice(..0, harm.details);
            stop.cursor.clone_from(&entry.progress);
        }
    }
}

fn describe(entry: &Entry, journal: &Snapshot, journal_title: &str) -> Harm {
    let written = entry.written_rows();
    let rows = match list_truncated(row_ranges(written.keys().copied())) {
        rows if rows.is_empty() => "its rows".to_owned(),
        rows => format!("rows {rows}"),
    };
    let line = |(&row, copy): (&Row, &Option<Row>)| match copy {
        Some(copy) => {
            format!("What row {} held is in row {} of the tab {journal_title:?}.", row.number(), copy.number())
        }
        None => format!("Row {} may have been written.", row.number()),
    };
    // People may have sorted the tab since, so the keys say more than the row numbers.
    let keys = entry.keys_at_risk(journal);
    let records =
        if keys.is_empty() { "other records".to_owned() } else { format!("the keys {}", list_truncated(&keys)) };
    Harm {
        summary: format!(
            "an earlier release wrote to {rows} just as the tab was edited, which may have harmed {records}"
        ),
        details: written
            .iter()
            .map(line)
            .chain(keys.iter().map(|key| format!("Check the record with key {key}.")))
            .collect(),
    }
}
