//! The mass-delete rule. Input that was cut off between two records looks like a smaller table, so a load that the
//! source does not vouch for may not take away most of a tab.

use serde::{Deserialize, Serialize};

use super::generation::TabGenerations;
use crate::error::{Error, ErrorKind, Result};
use crate::model::batch::Intent;
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::plan::{Plan, Tally};
use crate::store::Store;
use crate::tab::metadata::{Section, TabState};
use crate::text::{count, list_truncated};

/// In a tab of up to this many rows, any share may go.
const SMALL_TAB: u64 = 20;

pub const NO_RECORDS: &str = "the input has no records, as when its source fails";

/// What a load would take away from a tab.
pub struct Loss {
    /// What a message calls the load, such as `mirror`.
    cause: String,
    /// How many rows the tab had before this run.
    rows: u64,
    going: u64,
    /// The first few keys that would go, as a message lists them.
    keys: String,
    /// Why no row at all may go.
    doubt: Option<&'static str>,
}

impl Loss {
    pub fn of_keys(cause: impl Into<String>, rows: u64, keys: &[Key]) -> Self {
        Self { cause: cause.into(), rows, going: keys.len() as u64, keys: list_truncated(keys), doubt: None }
    }

    pub fn by_size(cause: impl Into<String>, rows: u64, rows_after: u64) -> Self {
        Self { cause: cause.into(), rows, going: rows.saturating_sub(rows_after), keys: String::new(), doubt: None }
    }

    pub fn with_doubt(self, doubt: Option<&'static str>) -> Self {
        Self { doubt, ..self }
    }

    /// Fails if the loss is too large. A dry run only says that a real one would.
    pub fn check(self, store: &Store, stream: &Stream) -> Result<()> {
        let before = store.known().own_tab(stream).and_then(|(_, state)| state.sections.get());
        let Self { cause, rows, going, keys, doubt } = self;
        let counted = before.map_or(rows, |RowsBeforeLoad(before)| before.min(rows));
        let is_tolerable = if doubt.is_some() { going == 0 } else { counted <= SMALL_TAB || going * 2 <= counted };
        if stream.options.allow_mass_delete || is_tolerable {
            return Ok(());
        }
        let doubt = doubt.map(|doubt| format!("{doubt}, and ")).unwrap_or_default();
        let failed =
            if counted < rows { format!(", of which failed loads added {}", rows - counted) } else { String::new() };
        let problem = format!("{doubt}{cause} would delete {going} of the tab's {}{failed}", count(rows, "row"));
        let refusal = Error::new(ErrorKind::Input, problem).shareable().quoting(&keys).at(format_args!("stream {:?}", stream.name)).advise(
            "Nothing was deleted. If the input is complete, pass `--allow-mass-delete` or set `allow_mass_delete: true`.",
        );
        if !store.is_dry_run() {
            return Err(refusal);
        }
        store.warnings().warn(format!("a real run would be refused: {refusal}"));
        Ok(())
    }
}

/// How many rows a tab had before the loads that have not completed. What those have added must not count, or else a
/// wrong input would pass at its second try.
#[derive(Serialize, Deserialize)]
pub struct RowsBeforeLoad(pub u64);

impl Section for RowsBeforeLoad {
    const NAME: &str = "rows_before_load";
}

/// Keeps [`RowsBeforeLoad`] in the same commit as the rows. `rows` is how many the tab has before the plan.
pub fn track(stream: &Stream, intent: Intent, completes: bool, rows: u64, plan: &mut Plan) {
    let Tally { added, deleted, .. } = plan.tally;
    let is_load = is_load(stream, intent, &plan.state);
    let before = match plan.state.sections.get().map(|RowsBeforeLoad(rows)| rows) {
        _ if completes && intent != Intent::Snapshot => None,
        None => (is_load && added > 0).then_some(rows),
        Some(before) if is_load => Some(before),
        Some(before) => Some((before + added).saturating_sub(deleted)),
    };
    plan.state.sections.set(before.map(RowsBeforeLoad));
}

/// Whether a batch is part of a load that deletes what it lacks when it completes.
pub fn is_load(stream: &Stream, intent: Intent, state: &TabState) -> bool {
    let generations = stream.generation.zip(state.sections.get::<TabGenerations>());
    intent == Intent::Mirror || generations.is_some_and(|(load, held)| load.current > held.base || load.replaces(held))
}
