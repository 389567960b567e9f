//! Takes what has become hidden out of the entries that came from sheetsync's own columns.

use super::format::{self, Part};
use super::index::read_entries_of;
use super::restore::expectation;
use crate::model::cell::Value;
use crate::model::grid::Row;
use crate::store::{Step, TabShape, Transaction};

const ENTRIES_PER_COMMIT: usize = 2000;

/// `rest_of` gives what may stay of a field's value.
pub async fn redact(tx: &mut Transaction<'_>, shape: &TabShape, rest_of: impl Fn(&str, &Value) -> Value) -> Step<()> {
    let TabShape { state, header, snapshot } = shape;
    // An entry names its column by the header of its day, which is the field's name unless people had changed it.
    let field_of = |label: &str| {
        let label = label.strip_suffix(format::OVERWRITTEN).or_else(|| label.strip_suffix(format::DELETED))?;
        let headed = snapshot
            .positions
            .iter()
            .find(|(_, column)| format::label(snapshot.row_or_keys(*header), **column) == label);
        Some(state.columns[state.ordinal(label).or(headed.map(|(&ordinal, _)| ordinal))?].0.as_str())
    };
    while let Some((removed, rows)) = read_entries_of(tx, state).await? {
        let change = |&row: &Row| {
            let old = removed.value(row, Part::Value);
            let new = rest_of(field_of(&removed.value(row, Part::Label).canonical_text())?, old);
            (new != *old).then_some((row, new))
        };
        let changes: Vec<_> = rows.iter().filter_map(change).take(ENTRIES_PER_COMMIT).collect();
        let Some(expected) = expectation(&removed, changes.iter().map(|(row, _)| *row)) else { break };
        let guard = tx.guard(vec![expected], &[])?;
        let commit = tx.build(false, |draft, _| {
            draft.add_precondition(&guard, &Default::default());
            changes
                .iter()
                .for_each(|(row, new)| draft.requests.values(removed.sheet, *row, Part::Value.column(), [[new]]));
            Ok(())
        })?;
        tx.send(commit).await?;
    }
    Ok(())
}
