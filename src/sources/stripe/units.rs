//! Compares the units that a tab holds with those that its stream would write.

use crate::model::cell::CellKind;
use crate::model::stream::{Money, Stream};
use crate::tab::metadata::{ColumnState, TabState};

#[derive(Debug, PartialEq, Eq)]
pub enum Units {
    Same,
    /// A column holds as Unix seconds what is now known to be a time. New rows can be written that way too.
    RawTimes,
    /// The settings are the same, but a column holds as money what the dialect does not take for money, or the reverse.
    OutdatedMoney,
    /// The user has changed a setting. This is the one that the tab was filled with, as a config would have it.
    Changed(String),
}

/// `listed_in` is the setting of `money` at the tab's last listing, if that is known.
pub fn compare(tab: &TabState, stream: &Stream, listed_in: Option<Money>) -> Units {
    let holds = |kind| tab.columns.iter().any(|column| column.1 == Some(kind));
    if let Some(zone) = tab.other_zone(stream) {
        return Units::Changed(format!("timezone: {zone}"));
    }
    let dialect = |field: &str| stream.dialect.filter(|_| !stream.types.contains_key(field));
    let is_money =
        |field: &str| stream.options.money == Money::Major && dialect(field).is_some_and(|it| it.is_amount(field));
    let has_other_money = tab.columns.iter().any(|column| {
        let sent = if is_money(&column.0) { CellKind::Money } else { CellKind::Number };
        matches!(column.1, Some(CellKind::Money | CellKind::Number)) && column.changes_unit(sent)
    });
    let has_raw_times = tab.columns.iter().any(|ColumnState(field, kind)| {
        *kind == Some(CellKind::Number) && dialect(field).is_some_and(|it| it.is_time(field))
    });
    match listed_in.unwrap_or(if holds(CellKind::Money) { Money::Major } else { Money::Minor }) {
        Money::Major if has_other_money && stream.options.money == Money::Minor => {
            Units::Changed("money: major".into())
        }
        Money::Minor if has_other_money && stream.options.money == Money::Major => {
            Units::Changed("money: minor".into())
        }
        _ if has_other_money => Units::OutdatedMoney,
        _ if has_raw_times => Units::RawTimes,
        _ => Units::Same,
    }
}
