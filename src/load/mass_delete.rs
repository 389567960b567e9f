//! The mass-delete rule. Input that was cut off between two records looks like a smaller table, so a load that the
//! source does not vouch for may not take away most of a tab.

use crate::error::{Error, ErrorKind, Result};
use crate::model::key::Key;
use crate::model::stream::Stream;
use crate::store::{Retry, Store};
use crate::text::{count, list_truncated};

/// In a tab of up to this many rows, any share may go.
const SMALL_TAB: u64 = 20;

/// What a load would take away from a tab.
pub struct Loss {
    /// What a message calls the load, such as `mirror`.
    cause: String,
    /// How many rows the tab had before this run.
    rows: u64,
    going: u64,
    /// The first few keys that would go, as a message lists them.
    keys: String,
}

impl Loss {
    pub fn of_keys(cause: impl Into<String>, rows: u64, keys: &[Key]) -> Self {
        Self { cause: cause.into(), rows, going: keys.len() as u64, keys: list_truncated(keys) }
    }

    pub fn by_size(cause: impl Into<String>, rows: u64, rows_after: u64) -> Self {
        Self { cause: cause.into(), rows, going: rows.saturating_sub(rows_after), keys: String::new() }
    }

    pub fn check(&self, stream: &Stream) -> Result<()> {
        let Self { cause, rows, going, keys } = self;
        if stream.options.allow_mass_delete || *rows <= SMALL_TAB || going * 2 <= *rows {
            return Ok(());
        }
        let which = if keys.is_empty() { String::new() } else { format!(": {keys}") };
        let problem = format!("{cause} would delete {going} of the tab's {}{which}", count(*rows, "row"));
        Err(Error::new(ErrorKind::Input, problem).at(format_args!("stream {:?}", stream.name)).advise(
            "Nothing was deleted. If the input is complete, pass `--allow-mass-delete` or set `allow_mass_delete: true`.",
        ))
    }
}

/// Checks a load that has stored its records already. A refused run may have added rows, so the tab's size before it is
/// remembered: else a second try would pass.
pub async fn guard(store: &mut Store, stream: &Stream, loss: Loss) -> Result<()> {
    let note = format!("mirror {}", stream.tab.to_lowercase());
    let remembered = store.known().note(&note).and_then(serde_json::Value::as_u64);
    let rows = loss.rows;
    let verdict = Loss { rows: remembered.map_or(rows, |earlier| earlier.min(rows)), ..loss }.check(stream);
    if store.is_dry_run() {
        verdict
            .err()
            .into_iter()
            .for_each(|refusal| store.warnings().warn(format!("a real run would be refused: {refusal}")));
        return Ok(());
    }
    let has_grown = store.rows_in_use(stream).is_some_and(|now| now > rows);
    if (verdict.is_err() && has_grown && remembered.is_none()) || (verdict.is_ok() && remembered.is_some()) {
        let size = serde_json::json!(verdict.is_err().then_some(rows));
        store.update(Retry::until_timeout(), |draft| draft.set_note(note.clone(), size.clone())).await?;
    }
    verdict
}
