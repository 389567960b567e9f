//! Clears away the journals that release 0.1.0 left in a spreadsheet. One that shows a race is kept as a visible tab,
//! since it holds the overwritten rows, and its stream stops.

mod format;

use std::collections::BTreeSet;

use self::format::{Entry, Journal, Outcome, Proof};
use crate::commit::notices::Harm;
use crate::commit::{Bookkeeping, NewStop, Origin};
use crate::flush::bind::Binding;
use crate::model::grid::{Position, Row, row_ranges, runs};
use crate::plan;
use crate::store::retry::{Reason, Step};
use crate::store::row_maps::RowMaps;
use crate::store::session::{ReadRequest, Session};
use crate::tab::metadata::{self, JournalRef, Kept};
use crate::tab::snapshot::Snapshot;
use crate::text::list_truncated;

/// The title of a journal that is made visible.
const VISIBLE_TITLE: &str = "Overwritten rows";

/// What a commit must do to settle the journals, if there are any.
pub async fn verdicts(session: &mut Session, maps: &mut RowMaps) -> Step<Option<Bookkeeping>> {
    if session.spreadsheet.metadata.journals.is_empty() {
        return Ok(None);
    }
    if !session.has_fresh_tab_list() {
        session.fetch_metadata().await?;
    }
    let sequence = session.spreadsheet.metadata.sequence;
    let mut bookkeeping = Bookkeeping { clears_journals: true, ..Bookkeeping::default() };
    let mut undone = BTreeSet::new();
    // The newest goes first, since it may have undone an older one.
    for reference in session.spreadsheet.metadata.journals.clone().into_iter().rev() {
        let (journal, copies) = read_journal(session, &reference).await?;
        let title = session.spreadsheet.free_title(&format!("{VISIBLE_TITLE} {}", reference.commit_id));
        let mut shows_race = false;
        for entry in journal.entries.iter().filter(|entry| reference.tabs.contains(&entry.sheet)) {
            if undone.contains(&(reference.commit_id.clone(), entry.sheet))
                || is_sound(session, maps, entry, &copies).await?
            {
                undone.extend(entry.undoes.clone().map(|commit_id| (commit_id, entry.sheet)));
            } else {
                add_stop(&mut bookkeeping.stops, entry, describe(entry, &copies, &title));
                shows_race = true;
            }
        }
        if let Some(grid) = reference.grid().filter(|_| shows_race) {
            bookkeeping.shown_journals.push((grid.sheet, title));
        }
    }
    if session.spreadsheet.metadata.sequence != sequence {
        return Err(Reason::RivalCommitted.into());
    }
    Ok(Some(bookkeeping))
}

async fn read_journal(session: &mut Session, reference: &JournalRef) -> Step<(Journal, Snapshot)> {
    match &reference.kept {
        Kept::Here(text) => Ok((metadata::decode(text)?, Snapshot::default())),
        Kept::Tab(grid) => {
            let tab = session.read_tab(grid.sheet, ReadRequest::for_first_rows(grid.evidence_rows)).await?;
            Ok((Journal::from_tab(&tab)?, tab))
        }
    }
}

async fn is_sound(session: &mut Session, maps: &mut RowMaps, entry: &Entry, copies: &Snapshot) -> Step<bool> {
    // A tab that is gone, or no longer ours, leaves nothing to mend.
    let Some(state) = session.spreadsheet.sheet(entry.sheet).and_then(|sheet| sheet.state.clone()) else {
        return Ok(true);
    };
    match &entry.proof {
        _ if !entry.copies_match(copies) => Ok(false),
        Proof::Copies(_) => Ok(true),
        Proof::Outcome(outcome) if outcome.is_inconclusive() => Ok(false),
        Proof::Outcome(outcome) => {
            outcome_holds(session, maps, entry, outcome, &Binding { origin: Origin::Ours, state, found: None }).await
        }
    }
}

async fn outcome_holds(
    session: &mut Session,
    maps: &mut RowMaps,
    entry: &Entry,
    outcome: &Outcome,
    binding: &Binding,
) -> Step<bool> {
    maps.mark_outdated(entry.sheet);
    maps.ensure(session, &[binding]).await?;
    let mut rows = outcome.rows_to_read(maps.get(entry.sheet));
    rows.insert(maps.get(entry.sheet).outline.header.row().unwrap_or(Row::FIRST));
    let snapshot = session.read_tab(entry.sheet, ReadRequest::for_rows(runs(rows))).await?;
    let map = maps.get(entry.sheet);
    if !plan::is_current(map, &binding.state, &snapshot) {
        return Err(Reason::RowsMoved(snapshot.title).into());
    }
    Ok(outcome.holds(entry, map, &snapshot))
}

/// A tab gets one notice, however many of its journals show a race. Each journal is older than the one before.
fn add_stop(stops: &mut Vec<NewStop>, entry: &Entry, harm: Harm) {
    match stops.iter_mut().find(|stop| stop.sheet == entry.sheet) {
        None => stops.push(NewStop { sheet: entry.sheet, harm, cursor: entry.progress.clone() }),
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
