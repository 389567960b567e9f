//! Decides what is done with each edited row. Nothing here does I/O.

use std::collections::BTreeMap;

use compact_str::CompactString;

use super::merge::EditedRow;
use crate::model::edit::Order;

/// More rows than this with new edits are held.
const MAX_ROWS: usize = 20;
/// This many edits in a column that only trade their values are held.
const MIN_TRADES: usize = 3;

/// What a person has said of edits that look like an accident.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consent {
    #[default]
    NotGiven,
    Send,
    /// Every edit that has not been applied goes to the `Removed` tab.
    Discard,
}

/// Returns an order for each row.
///
/// An edit with no answer is sent again. If its cell has changed since, it may or may not have arrived, so the row waits
/// until `is_source_read`. That read has then shown whether it did.
pub fn orders(
    rows: &mut [EditedRow<'_>],
    lookalikes: impl Iterator<Item = Option<[u8; 4]>>,
    consent: Consent,
    is_source_read: bool,
) -> Vec<Order> {
    rows.iter_mut().filter(|_| is_source_read).for_each(EditedRow::withdraw);
    let fresh: Vec<_> =
        rows.iter().filter(|row| row.id.is_none() && !row.is_held && row.unsent().next().is_some()).collect();
    let is_mass_edit = fresh.len() > MAX_ROWS || trades_values(&fresh);
    let order = |(row, lookalike): (&EditedRow<'_>, Option<_>)| match consent {
        Consent::Discard => Order::Discard,
        _ if row.id.is_some() => Order::Check,
        Consent::NotGiven if is_mass_edit || row.is_held => Order::Hold,
        _ => Order::Send {
            id: fastrand::u64(..),
            seen: row.cells.iter().map(|cell| cell.value.clone()).collect(),
            lookalike: lookalike.filter(|_| consent == Consent::NotGiven),
        },
    };
    rows.iter().zip(lookalikes).map(order).collect()
}

/// Whether some column looks as it does after it was sorted or shifted alone.
fn trades_values(rows: &[&EditedRow<'_>]) -> bool {
    let mut columns = BTreeMap::<_, Vec<_>>::new();
    for cell in rows.iter().flat_map(|row| row.unsent()) {
        let before = cell.synced.base.value().unwrap_or_default().canonical_text();
        columns.entry(cell.field).or_default().push((before, cell.value.canonical_text()));
    }
    columns.into_values().any(|edits| is_shift(&edits) || is_permutation(edits))
}

/// Whether all the edits but one take a value that another has given up.
fn is_shift(edits: &[(CompactString, CompactString)]) -> bool {
    let mut given_up: Vec<_> = edits.iter().map(|(before, _)| before).collect();
    for (_, after) in edits {
        given_up.iter().position(|before| *before == after).map(|index| given_up.swap_remove(index));
    }
    given_up.len() <= 1 && edits.len() - given_up.len() >= MIN_TRADES
}

/// Edits that can be no part of a trade are set aside first, so that a real one does not hide a sort.
fn is_permutation(mut edits: Vec<(CompactString, CompactString)>) -> bool {
    let is_stray = |edits: &[(_, _)], (before, after): &(_, _)| {
        edits.iter().all(|other| other.0 != *after) || edits.iter().all(|other| other.1 != *before)
    };
    while let Some(stray) = edits.iter().position(|edit| is_stray(&edits, edit)) {
        edits.swap_remove(stray);
    }
    let (mut befores, mut afters): (Vec<_>, Vec<_>) = edits.into_iter().unzip();
    befores.sort_unstable();
    afters.sort_unstable();
    befores.len() >= MIN_TRADES && befores == afters
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    #[test]
    fn only_three_or_more_edits_that_trade_values_look_like_a_sort() {
        for (edits, expected) in [
            ("ab bc ca", true),
            ("ab ba ab ba", true),
            ("ab bc ca dx", true),
            ("ab bc cd de", true),
            ("ab bc cd", false),
            ("ab ba", false),
            ("ab ab ab bc bc bc", false),
            ("ab ab ba", false),
        ] {
            let pairs: Vec<_> = edits.split(' ').map(|edit| (edit[..1].into(), edit[1..].into())).collect();
            assert_eq!(super::is_shift(&pairs) || super::is_permutation(pairs), expected, "{edits}");
        }
    }
}
