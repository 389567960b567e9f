//! Editable columns in the simulation: a source that takes edits, and the oracle's rules for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::oracle::{Verdict, ensure};
use super::script::{SourceChange, one_in};
use super::view::{View, text};
use super::world::World;
use crate::emulator::{Cell, Tab};
use crate::error::{Error, ErrorKind, Result};
use crate::model::edit::{Answer, STATUS_LABEL};
use crate::model::spelling::Spelt;
use crate::write_back::{Answers, Edit, Target};

/// The editable field.
pub const TAG: &str = "tag";

/// One stream's editable field, at the source and as the person has typed it. An empty text is a cleared cell.
#[derive(Default)]
pub struct Edits {
    source: BTreeMap<String, String>,
    /// Each text that the person has typed, with the key of its row.
    ever_typed: BTreeSet<(String, String)>,
    /// The texts that the person has not erased since, and that the source has not taken.
    pub standing: BTreeSet<String>,
    /// The key and the text that each id has been sent with.
    sent: BTreeMap<u64, (String, String)>,
}

impl Edits {
    pub fn type_in(&mut self, key: String, text: String) {
        self.standing.extend(Some(text.clone()).filter(|text| !text.is_empty()));
        self.ever_typed.insert((key, text));
    }

    /// The value that the source sends with a change. Now and then the change is to that field.
    pub fn fetch(&mut self, event: &SourceChange, is_changed: bool) -> String {
        let own = format!("{} source {}", event.key, event.serial);
        let value = self.source.entry(event.key.clone()).or_insert(own.clone());
        if is_changed {
            *value = own;
        }
        value.clone()
    }

    /// The error says that the edit is invented.
    fn apply(&mut self, edit: &Edit) -> Result<Answer, String> {
        let [key, before, after] = [&edit.key["id"], &edit.before[TAG], &edit.after[TAG]]
            .map(|value| if let Spelt::Text(text) = value { text.clone() } else { String::new() });
        let sent = (key.clone(), after.clone());
        ensure(self.ever_typed.contains(&sent), || format!("nobody typed {after:?} beside {key}"))?;
        ensure(*self.sent.entry(edit.id).or_insert(sent.clone()) == sent, || "two edits have one id".into())?;
        let held = self.source.entry(key).or_default();
        if after.ends_with('7') {
            return Ok(Answer::Rejected("it ends in 7".into()));
        }
        if *held != before && *held != after {
            return Ok(Answer::Conflict);
        }
        self.standing.remove(&after);
        *held = after;
        Ok(Answer::Applied)
    }

    /// Each edit is in the source, in the tab or in `Removed`. Once `is_settled`, one that is in a record's row has a status.
    pub fn check(&self, view: &View, tabs: &[Tab], is_settled: bool) -> Verdict {
        let removed = tabs.iter().filter(|tab| tab.title == "Removed").flat_map(|tab| &tab.rows);
        for typed in &self.standing {
            let has_it = |cells: &Vec<Cell>| cells.iter().any(|cell| text(cell) == typed);
            let has_status = |row| {
                view.column(STATUS_LABEL).and_then(|at| view.cell(row, at)).is_some_and(|it| !it.shown.is_empty())
            };
            let is_shown =
                |(row, cells): (usize, _)| has_it(cells) && (!is_settled || view.key(row).is_none() || has_status(row));
            let is_kept = view.tab.rows.iter().enumerate().any(is_shown) || removed.clone().any(has_it);
            ensure(is_kept, || format!("{typed} is not in the source, in Removed or in its cell with a status"))?;
        }
        Ok(())
    }
}

/// The source of one stream. It may fail before or after it applies an edit, and its caller may be killed then.
pub struct Source<'a> {
    pub world: &'a World,
    pub stream: usize,
    pub kill: Arc<Notify>,
}

impl Target for Source<'_> {
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()> {
        for edit in edits {
            sleep(Duration::from_millis(200)).await;
            let state = &mut *self.world.state();
            let fault = (!state.is_calm && one_in(&mut state.rng, 3)).then(|| state.rng.u8(0..3));
            let failed = Err(Error::new(ErrorKind::Unavailable, "no answer"));
            if fault == Some(0) {
                state.note("edit sent", "not received");
                return failed;
            }
            let answer = state.histories[self.stream].edits.apply(edit);
            state.judge("at the source", answer.clone().map(drop));
            let name = match (fault, answer) {
                (Some(_), _) | (_, Err(_)) => {
                    state.note("edit sent", "answer lost");
                    fault.iter().filter(|fault| **fault == 2).for_each(|_| self.kill.notify_one());
                    return failed;
                }
                (None, Ok(answer)) => match answers.entry(edit.id).or_insert(answer) {
                    Answer::Applied | Answer::Adjusted => "applied",
                    Answer::Rejected(_) => "rejected",
                    Answer::Conflict => "conflict",
                },
            };
            state.note("edit sent", name);
        }
        Ok(())
    }
}
