//! Recognises a replay of a stream without a key. Such records have nothing to be known by but their values and their
//! order, so the baseline keeps the digests of the last run's records, in order. Nothing here does I/O.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fact::{Boundary, Fact, Id, digest_of_fields, short};
use super::home::Summary;
use super::log::{Facts, Log};
use crate::model::batch::{Chain, RunMark};
use crate::model::change::Write;
use crate::model::grid::{Row, Span};
use crate::model::stream::Stream;
use crate::plan::columns::Columns;
use crate::plan::edits::Tab;
use crate::tab::metadata::TabState;

/// This many records in a row, of which the first is the only one of its kind, are no coincidence.
const SURE_MATCH: usize = 3;
/// Where a record repeats, a replay is looked for at the start of the run and at this many of its last boundaries.
const MAX_STARTS: usize = 100;

/// The last run that appended to a tab.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    id: u32,
    /// How many records it has stored, with those of the failed runs that it carries on from.
    records: u64,
    /// It has not ended cleanly, so its source may send them again.
    #[serde(rename = "open")]
    is_open: bool,
    /// It is itself a replay, and expects the record at this place next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    next: Option<u64>,
}

/// What a tab has seen of a batch's first records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Never,
    /// A run that failed or was killed has stored this many, which are not added again.
    Unconfirmed(usize),
    /// The last run began with the same records and ended cleanly, so they are taken to be meant twice.
    Confirmed,
}

pub struct Replay<'a> {
    pub(super) log: &'a Log,
    pub(super) run: &'a mut Option<LastRun>,
    pub(super) facts: &'a mut Facts,
}

type Record = ([u8; 4], Boundary);

impl Replay<'_> {
    /// Takes the next records of the run `mark`. `is_last` says that they end its batch.
    pub fn follow(self, stream: &Stream, mark: RunMark, chains: &[Chain], is_last: bool) -> Seen {
        let sent: Vec<_> = chains.iter().map(|chain| record(stream, chain)).collect();
        let mut run = self.run.clone().unwrap_or_default();
        if sent.is_empty() {
            return Seen::Never;
        }
        // An attempt at a load that replaces the tab's rows may end cleanly and still be tried again.
        let is_retried = run.id != mark.id && stream.is_numbered_load();
        let start = if run.id == mark.id { run.next } else { self.find_start(&run, &sent, run.is_open || is_retried) };
        run.is_open |= is_retried && start.is_some();
        let matched = start.map(|start| self.matched(&run, start, &sent).count());
        let (seen, skipped) = match matched {
            Some(matched @ 1..) if run.is_open => (Seen::Unconfirmed(matched), matched),
            Some(1..) if start == Some(0) => (Seen::Confirmed, 0),
            _ => (Seen::Never, 0),
        };
        if !run.is_open {
            run.records = 0;
        }
        let next =
            start.map(|start| start + skipped as u64).filter(|&next| skipped == sent.len() && next < run.records);
        for (index, &(record, boundary)) in sent.iter().enumerate().skip(skipped) {
            let boundary =
                if index + 1 == sent.len() && boundary == Boundary::None { Boundary::Commit } else { boundary };
            self.facts.insert(id_at(run.records), Fact::Appended { record, boundary });
            run.records += 1;
        }
        let is_open = !(mark.is_confirmed && is_last);
        *self.run = Some(LastRun { id: mark.id, records: run.records, is_open, next: next.filter(|_| is_open) });
        seen
    }

    fn stored(&self, place: u64) -> Option<Record> {
        let Fact::Appended { record, boundary } = self.log.get(id_at(place)) else { return None };
        Some((record, boundary))
    }

    /// Pairs the boundaries of the records from `start` with those of `sent`, for as long as the records agree.
    fn matched(&self, run: &LastRun, start: u64, sent: &[Record]) -> impl Iterator<Item = (Boundary, Boundary)> {
        let stored = (start..run.records).map_while(|place| self.stored(place));
        stored.zip(sent).take_while(|(stored, sent)| stored.0 == sent.0).map(|(stored, sent)| (stored.1, sent.1))
    }

    /// Finds the place in the last run from which `sent` repeats it. A source resumes only at its start or after a
    /// checkpoint. Where records repeat anyway, a match proves little, so more is asked of it.
    fn find_start(&self, run: &LastRun, sent: &[Record], may_resume: bool) -> Option<u64> {
        let (mut starts, mut copies, mut follows_boundary) = (Vec::new(), 0, true);
        for place in 0..if may_resume { run.records } else { run.records.min(1) } {
            let (record, boundary) = self.stored(place)?;
            copies += u64::from(record == sent[0].0);
            starts.extend((record == sent[0].0 && follows_boundary).then_some(place));
            follows_boundary = boundary != Boundary::None;
        }
        let is_replay = |start: &u64| {
            let pairs: Vec<_> = self.matched(run, *start, sent).collect();
            let reaches_end = start + pairs.len() as u64 == run.records;
            let has_other_checkpoint =
                pairs.iter().any(|pair| matches!(pair, (Boundary::Checkpoint(a), Boundary::Checkpoint(b)) if a != b));
            let fits = (reaches_end || pairs.len() == sent.len()) && !has_other_checkpoint;
            if copies == 1 { fits || pairs.len() >= SURE_MATCH } else { fits && (reaches_end || *start == 0) }
        };
        let latest = &starts[starts.len().saturating_sub(MAX_STARTS)..];
        starts.first().into_iter().chain(latest).copied().find(is_replay)
    }
}

/// The records of a replay whose rows are no longer in the tab, as when people have cleared a partial import. The row
/// map has each row's first cell, and every row above `end` stands for one record.
pub fn without_rows<'c>(stream: &Stream, tab: Tab<'_>, end: Row, replayed: &'c [Chain]) -> Vec<&'c Chain> {
    let columns = Columns::side_by_side(tab.state);
    let first_cell =
        |chain: &Chain| Some(columns.first_cell(stream, Write { changes: chain.changes(), whole: true })?.digest());
    let firsts: Vec<_> = replayed.iter().map(first_cell).collect();
    let mut unclaimed: HashMap<_, usize> = firsts.iter().map(|&first| (first, 0)).collect();
    for row in Span::new(tab.map.outline.header.first_data_row(), end).iter() {
        unclaimed.entry(tab.map.key(row).map(|key| key.digest())).and_modify(|rows| *rows += 1);
    }
    let mut claims_row = |first| unclaimed.get_mut(&first).filter(|rows| **rows > 0).map(|rows| *rows -= 1).is_some();
    replayed.iter().zip(firsts).filter(|(_, first)| !claims_row(*first)).map(|(chain, _)| chain).collect()
}

fn id_at(place: u64) -> Id {
    Id::from_digest(xxh3_64_with_seed(&place.to_le_bytes(), u64::MAX))
}

/// A record of another generation is another record, whether or not a cell shows that.
fn record(stream: &Stream, chain: &Chain) -> Record {
    let cells = digest_of_fields(&chain.last().fields);
    let generation = stream.generation.map_or(0, |load| load.current as u64);
    let boundary = chain.checkpoint.map_or(Boundary::None, |checkpoint| Boundary::Checkpoint(short(checkpoint)));
    (short(xxh3_64_with_seed(&cells.to_le_bytes(), generation)), boundary)
}

/// Whether the run with this id has appended to the tab, and has not yet been confirmed there.
pub fn is_open(state: &TabState, id: u32) -> bool {
    state.sections.get::<Summary>().and_then(|summary| summary.run).is_some_and(|run| run.id == id && run.is_open)
}

/// Records that the run with this id has ended cleanly, so that equal records after it are new ones.
pub fn confirm(state: &mut TabState, id: u32) {
    let mut summary: Option<Summary> = state.sections.get();
    if let Some(run) = summary.as_mut().and_then(|summary| summary.run.as_mut()).filter(|run| run.id == id) {
        (run.is_open, run.next) = (false, None);
    }
    state.sections.set(summary);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use pretty_assertions::assert_eq;

    use super::*;
    use crate::baseline::Room;
    use crate::model::batch::Batch;
    use crate::model::batch::tests::change;
    use crate::model::stream::Mode;

    /// Runs are separated by `/` and their commits by `,`. A letter is a record, a digit is a checkpoint, and a last `.`
    /// is a clean end. Checks the letters that get a row.
    #[track_caller]
    fn check(runs: &str, expected: &str) {
        let stream = Arc::new(Stream::new("s", Mode::AppendOnly, Vec::new()));
        let (mut log, mut run, mut rows) = (Log::default(), None, String::new());
        for (id, commits) in (1..).zip(runs.split(" / ")) {
            for commit in commits.split(',') {
                let mut batch = Batch::new(stream.clone());
                let letters: String = commit.chars().filter(char::is_ascii_lowercase).collect();
                for sign in commit.trim_end_matches('.').chars() {
                    match sign.to_digit(10) {
                        Some(checkpoint) => batch.mark_checkpoint(checkpoint.into()),
                        None => batch.push(change(&format!("put _={sign}"))),
                    }
                }
                let (mut facts, mark) = (Facts::new(), RunMark { id, is_confirmed: commit.ends_with('.') });
                let replay = Replay { log: &log, run: &mut run, facts: &mut facts };
                let seen = replay.follow(&stream, mark, batch.chains(), true);
                rows += &letters[if let Seen::Unconfirmed(count) = seen { count } else { 0 }..];
                log.apply(log.revise(facts, 0, Room::for_requests_of(5000)));
            }
        }
        assert_eq!(rows, expected, "{runs}");
    }

    #[test]
    fn a_failed_run_is_recognised_wherever_the_commits_fall() {
        check("ab,cd / a,bc,def.", "abcdef");
        check("ab / abc / a / abcd.", "abcd");
        check("xx,x / xxxx.", "xxxx");
    }

    #[test]
    fn a_source_may_resume_after_any_checkpoint() {
        check("a1b2,c / b2cd.", "abcd");
        check("a1b2,c / cd.", "abcd");
        check("a1b2 / c3 / a1b2c3d.", "abcd");
    }

    #[test]
    fn the_same_input_after_a_clean_run_is_added_again() {
        check("ab. / ab.", "abab");
        check("ab.,ab.", "abab");
    }

    #[test]
    fn an_equal_record_that_is_no_replay_gets_its_row() {
        check("ab / bc.", "abbc");
        check("ab / ac.", "abac");
        check("x1,x2 / x3,x4.", "xxxx");
        check("x1,x2 / x2,x3.", "xxx");
        check("ab / abab.", "abab");
    }
}
