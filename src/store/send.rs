//! Sends a commit, and decides how long to bear with setbacks. No commit is ever sent twice.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::commit::{Commit, Context};
use super::reply::{self, Committed};
use super::{Halt, Safeguard, Step, Store, requests};
use crate::error::{Error, Kind, Result};
use crate::guard::Proof;
use crate::ledger;
use crate::sheets::{Backoff, Written};

/// With the API's 180 s for a request, this stays well inside the life of a marker.
const PLAN_LIFE: Duration = Duration::from_secs(60);
/// Also inside the life of a marker, so that an attempt's fate can always be read.
const PATIENCE: Duration = Duration::from_secs(300);
const MOST_RESTARTS: u32 = 60;
const MOST_REFUSALS: u32 = 6;

pub enum Setback {
    /// A 400. The spreadsheet may have changed, a rival may have committed, or the request is at fault.
    Refused(Error),
    /// Throttled, unsent, or of unknown outcome.
    Unlucky(Error),
}

/// How a run of setbacks has gone.
#[derive(Default)]
pub struct Endurance {
    since: Option<Instant>,
    restarts: u32,
    backoff: Backoff,
    /// Refusals in a row that no rival's commit explains.
    refusals: u32,
}

impl Store {
    pub(super) fn context(&self) -> Context<'_> {
        let next = (self.book.ledger.sequence + 1).max(self.lowest_sequence);
        let sequence = if self.uses(Safeguard::Marker) { next } else { next + fastrand::u64(1..1_000_000) };

        Context {
            book: &self.book,
            cleared: &self.cleared,
            unwanted_stages: &self.unwanted_stages,
            sequence,
            now: self.now(),
            max_cells: self.settings.max_cells,
            bare: self.bare,
        }
    }

    /// Returns whether the reply shows that no edit fell between the read at `read_at` and the commit.
    pub(super) async fn send(&mut self, commit: Commit, read_at: Instant) -> Step<bool> {
        let Commit { stamp, body, book, journal, journal_tab, returns_cells } = commit;
        let fields = if returns_cells { reply::COMMIT_FIELDS } else { "spreadsheetId" };
        self.spent_body = body.clone();
        let (call, sent_at) = (self.call(":batchUpdate", Some(fields.into()), Some(body)), Instant::now());
        let reply = match self.client.write(&call, read_at + PLAN_LIFE).await? {
            Written::Applied(reply) => reply,
            Written::Refused(error) => return Err(Halt::Setback(Setback::Refused(error))),
            Written::NotApplied(error) | Written::Unknown(error) => return Err(Halt::Setback(Setback::Unlucky(error))),
        };
        drop(call);
        self.book = book;
        self.book.seen_at = sent_at;
        self.cleared.clear();

        // A reply that cannot be read proves nothing, and the journal is judged as a stranger's would be.
        let returned = reply::parse::<Committed>(&reply).unwrap_or_default().updated_spreadsheet.sheets;
        let returned: Vec<_> = returned.into_iter().map(|sheet| (sheet.id(), sheet.into_snapshot(&[]))).collect();
        let shown = |sheet: i32| returned.iter().find(|(id, _)| *id == sheet).map(|(_, snapshot)| snapshot);
        let mut all_sound = true;
        for (at, entry) in journal.entries.iter().enumerate() {
            let is_sound = match (&entry.proof, &journal_tab) {
                _ if !self.uses(Safeguard::Repair) => true,
                (Proof::Copies(copies), Some(tab)) => {
                    shown(tab.grid.sheet).is_some_and(|rows| copies.is_sound(entry, rows, tab.places[at].0))
                }
                (Proof::Copies(_), None) => false,
                (Proof::Outcome(outcome), _) => shown(entry.sheet).is_some_and(|rows| {
                    let harm = outcome.strays_in(entry, rows);
                    self.witnessed.extend(harm.clone().map(|what| ((stamp.flush.clone(), entry.sheet), what)));
                    let copies = journal_tab.as_ref().and_then(|tab| Some((shown(tab.grid.sheet)?, tab.places[at].0)));
                    let is_intact =
                        copies.is_none_or(|(journal, top)| outcome.overwritten(entry, journal, top).is_none());
                    harm.is_none() && is_intact && outcome.shows_in(entry, rows)
                }),
            };
            if is_sound {
                self.clear(&stamp.flush, entry);
            }
            all_sound &= is_sound;
        }
        self.needs_survey |= !all_sound;
        Ok(all_sound)
    }

    /// Returns once it is worth starting again.
    pub(super) async fn endure(&mut self, halt: Halt, endurance: &mut Endurance) -> Result<()> {
        let out_of_time = endurance.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
        let error = match halt {
            Halt::Failed(error) => return Err(error),
            Halt::Setback(Setback::Unlucky(error)) if out_of_time => return Err(error),
            Halt::Setback(Setback::Unlucky(_)) => {
                endurance.backoff.wait().await;
                self.needs_survey = true;
                return Ok(());
            }
            Halt::Again => None,
            Halt::Setback(Setback::Refused(error)) => Some(error),
        };
        endurance.restarts += 1;
        if out_of_time || endurance.restarts > MOST_RESTARTS {
            let busy =
                Error::new(Kind::Unavailable, "the spreadsheet kept changing between each read and the write after it");
            return Err(
                error.unwrap_or_else(|| busy.advise("Try again when fewer people and programs are editing it."))
            );
        }
        let Some(error) = error else { return Ok(()) };
        // Rivals that retry in step would collide again.
        sleep(Duration::from_millis(fastrand::u64(0..50 * u64::from(endurance.restarts)))).await;
        let sequence = self.book.ledger.sequence;
        self.survey().await?;
        endurance.refusals += 1;
        if self.book.ledger.sequence != sequence || (endurance.refusals == 2 && self.skip_taken_marker_id().await?) {
            endurance.refusals = 0;
        }
        self.bare = endurance.refusals >= MOST_REFUSALS - 2;
        if endurance.refusals < MOST_REFUSALS {
            return Ok(());
        }
        Err(error
            .advise("Nothing of this flush was written. Check for protected ranges, merged cells, tables and a full spreadsheet."))
    }

    /// Another program's metadata may hold the id that our next marker needs.
    async fn skip_taken_marker_id(&mut self) -> Result<bool> {
        let next = self.context().sequence;
        let body = json!({"dataFilters": [requests::by_id(ledger::marker_id(next))]}).to_string();
        let found: serde_json::Value =
            reply::parse(&self.client.read(&self.call("/developerMetadata:search", None, Some(body.into()))).await?)?;
        let key = &found["matchedDeveloperMetadata"][0]["developerMetadata"]["metadataKey"];
        let is_taken = key.as_str().is_some_and(|key| key != ledger::MARKER);
        if is_taken {
            self.lowest_sequence = next + 1;
        }
        Ok(is_taken)
    }
}
