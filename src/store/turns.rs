//! How writers of one spreadsheet take turns. The marker orders their commits, so a writer that never pauses would
//! make every slower one lose for ever. Nothing here does I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::google::state::SpreadsheetState;
use crate::tab::metadata::{self, CommitId, CommitStamp, TurnRequest};

/// A flush id starts with this many characters that name its writer.
const WRITER_ID_LEN: usize = 3;
/// A writer counts as a rival for this long after its last commit or request.
const RIVAL_SECONDS: i64 = 30;
/// Short runs have a new id each time, so a burst of them must not count for more than this.
const MAX_WRITERS: u32 = 8;
/// Google's quota for one user, in reads and again in writes a minute.
const USER_QUOTA: u32 = 60;
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

pub struct Turns {
    writer: String,
    /// The marker id that was newest when we first read the spreadsheet. Writers up to it may have left already.
    first_seen: Option<i32>,
    last_commit: Option<Instant>,
    /// How long our last read and write took together.
    round: Duration,
    honoured: Option<TurnRequest>,
}

impl Turns {
    pub fn new() -> Self {
        let writer = metadata::new_commit_id()[..WRITER_ID_LEN].to_owned();
        Self { writer, first_seen: None, last_commit: None, round: Duration::ZERO, honoured: None }
    }

    pub fn new_commit_id(&self) -> CommitId {
        format!("{}{}", self.writer, &metadata::new_commit_id()[WRITER_ID_LEN..])
    }

    pub fn is_ours(&self, commit_id: &str) -> bool {
        commit_id.starts_with(&self.writer)
    }

    /// Whether another writer has made this commit since we started.
    pub fn is_rivals(&self, stamp: &CommitStamp) -> bool {
        stamp.sequence > 0
            && !self.is_ours(&stamp.commit_id)
            && self.is_since_start(metadata::marker_id(stamp.sequence))
    }

    fn is_since_start(&self, marker: i32) -> bool {
        self.first_seen.is_some_and(|first| marker > first)
    }

    pub fn note_first_read(&mut self, spreadsheet: &SpreadsheetState) {
        self.first_seen.get_or_insert(spreadsheet.markers.last().map_or(0, |marker| marker.id));
    }

    pub fn note_round(&mut self, duration: Duration) {
        self.round = duration;
    }

    pub fn has_committed(&self) -> bool {
        self.last_commit.is_some()
    }

    pub fn note_commit(&mut self, time: Instant) {
        self.last_commit = Some(time);
    }

    /// How many other writers are at work.
    pub fn rivals(&self, spreadsheet: &SpreadsheetState, now: i64) -> u32 {
        let is_recent = |time: i64| now - time < RIVAL_SECONDS;
        let markers =
            spreadsheet.markers.iter().filter(|marker| self.is_since_start(marker.id) && is_recent(marker.time));
        let committing = markers.filter_map(|marker| marker.commit_id.get(..WRITER_ID_LEN));
        let asking = spreadsheet.turn.iter().filter(|turn| is_recent(turn.time)).map(|turn| turn.writer.as_str());
        committing.chain(asking).filter(|writer| *writer != self.writer).collect::<BTreeSet<_>>().len() as u32
    }

    /// When the next flush may start, if rivals make it wait. `per_minute` is our own budget of calls.
    pub fn next_turn(&self, spreadsheet: &SpreadsheetState, now: i64, per_minute: u32) -> Option<Instant> {
        let writers = (self.rivals(spreadsheet, now) + 1).min(MAX_WRITERS);
        let minute = Duration::from_secs(60);
        // All writers together use two thirds of the quota, and keep the spreadsheet busy for half of the time.
        let share_of_quota = minute * writers * 3 / 2 / per_minute.max(USER_QUOTA);
        let share_of_time = self.round * writers * 2;
        // A quarter of our own budget stays free for the commits that lose.
        let share_of_budget = minute * 4 / 3 / per_minute.max(1);
        let pause = share_of_quota.max(share_of_time).max(share_of_budget).min(MAX_PAUSE);
        self.last_commit.filter(|_| writers > 1).map(|time| time + pause)
    }

    /// A wait that parts writers who would otherwise commit at once. Its range grows with each commit that was lost.
    pub fn random_delay(&self, losses: u32) -> Duration {
        (self.round * 2 * losses.min(MAX_WRITERS)).min(MAX_RETRY_DELAY).mul_f64(fastrand::f64())
    }

    /// Asks the other writers to pause for long enough that we can read and write twice.
    pub fn request(&self, now: i64) -> TurnRequest {
        TurnRequest { time: now, writer: self.writer.clone(), seconds: (self.round * 2).as_secs() + 1 }
    }

    /// How long to pause for a writer that has asked for a turn and has not had it. Each request is honoured once.
    pub fn pause_for_request(&mut self, spreadsheet: &SpreadsheetState, now: i64) -> Option<Duration> {
        let turn = spreadsheet
            .turn
            .as_ref()
            .filter(|turn| turn.writer != self.writer && Some(*turn) != self.honoured.as_ref())?;
        self.honoured = Some(turn.clone());
        let is_served = spreadsheet
            .markers
            .iter()
            .any(|marker| marker.commit_id.starts_with(&turn.writer) && marker.time >= turn.time);
        let pause = Duration::from_secs(turn.seconds).min(MAX_PAUSE);
        (!is_served && now - turn.time < RIVAL_SECONDS + pause.as_secs() as i64).then_some(pause)
    }
}
