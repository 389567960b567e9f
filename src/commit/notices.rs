//! Stops: the refusal to write a stream whose tab may be harmed, and the tab that tells people so.

use super::builder::Draft;
use super::reply_check::Harm;
use crate::google::state::Sheet;
use crate::model::cell::Value;
use crate::tab::metadata::Stop;

/// This many of the longest sentences fit in a cell.
const MAX_DETAILS_PER_CELL: usize = 100;

/// How sheetsync itself can mend a stopped tab. A tab without a key cannot be mirrored.
pub fn mending_advice(is_keyed: bool) -> String {
    let how = if is_keyed {
        "send the whole data with `sheetsync sync FILE --mode mirror`, or pass `--resync` to a command that has it"
    } else {
        "send the whole data with `sheetsync sync FILE --mode replace`"
    };
    format!("Or restore people's own cells there, and have sheetsync mend its columns: {how}.")
}

impl Draft<'_> {
    /// Stops a tab's stream, and puts its source's cursor back to where it was before the commit that did the harm.
    pub fn stop_tab(&mut self, sheet: i32, harm: &Harm, cursor: Option<serde_json::Value>) {
        let notice = self.add_notice(sheet, harm);
        self.update_tab(sheet, |state| {
            let what = harm.summary.chars().take(Stop::MAX_CHARACTERS).collect();
            (state.stop, state.unchecked, state.cursor) = (Some(Stop { what, notice }), None, cursor);
        });
    }

    /// Adds the tab whose deletion tells us that a person has mended the harm, if there is room for it.
    fn add_notice(&mut self, sheet: i32, harm: &Harm) -> Option<i32> {
        let Sheet { title: tab, state, .. } = self.spreadsheet.sheet(sheet)?;
        let advice = [
            format!("Syncing of the tab {tab:?} has stopped, because {}.", harm.summary),
            "Check those rows against File > Version history, and mend them. Then delete this tab, and syncing goes on.".into(),
            mending_advice(state.as_ref().is_some_and(|state| !state.key.is_empty())),
        ];
        // In a nearly full spreadsheet, several sentences share a cell.
        let spare = usize::try_from(self.free_cells()?).unwrap_or(usize::MAX).checked_sub(advice.len() + 1)? + 1;
        let per_cell = harm.details.len().div_ceil(spare).clamp(1, MAX_DETAILS_PER_CELL);
        let details = harm.details.chunks(per_cell).map(|details| details.join("\n")).take(spare);
        let lines: Vec<_> = advice.into_iter().chain(details).map(|line| vec![Value::text(line)]).collect();
        Some(self.add_tab("Sync stopped", &lines, 0))
    }
}
