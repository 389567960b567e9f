//! Whether a tab is right, given its history. The same rules hold after every call and at every checkpoint.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::history::{History, KeyHistory, Late};
use super::person::{FORMULAS, OWNER, REMARKS};
use super::script::{FIELDS, SENT, SourceChange};
use super::view::{View, tab_of, text};
use crate::emulator::{Cell, Tab, Value};
use crate::model::stream::{Compaction, Mode, NewRows, Stream};

/// The error says what is wrong.
pub type Verdict = Result<(), String>;

pub fn ensure(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

pub fn check(tabs: &[Tab], stream: &Stream, history: &History) -> Verdict {
    let tab = tab_of(tabs, &stream.name);
    let Some(view) = tab.and_then(View::new) else {
        let is_blank = tab.is_none_or(|tab| tab.rows.is_empty());
        let may_be_blank = history.keys.values().all(|key| key.may_be_absent())
            && history.remarks.is_empty()
            && history.lines.is_empty();
        return ensure(is_blank && may_be_blank, || "the tab or its header is gone".into());
    };
    check_records(&view, history)?;
    check_snapshot_is_whole(&view, stream, history)?;
    check_nothing_is_astray(&view)?;
    check_additions(&view, tabs, history)?;
    history.edits.check(&view, tabs, false)?;
    check_typed(&view, tabs, stream, history)
}

/// What one write must preserve, even where the tab after it is right in itself.
pub fn check_write(before: &[Tab], after: &[Tab], stream: &Stream, history: &History) -> Verdict {
    let [Some(before), Some(after)] = [before, after].map(|tabs| tab_of(tabs, &stream.name).and_then(View::new)) else {
        return Ok(());
    };
    for (_, key) in before.records().filter(|(_, key)| after.records().all(|(_, kept)| kept != *key)) {
        let is_deleted =
            history.keys.get(key).is_some_and(|key| key.copies > 0 || key.current().any(|event| event.deletes));
        ensure(is_deleted, || format!("the write removed {key}, which nobody deleted"))?;
    }
    check_order(&before, &after, stream)?;
    check_formulas(&before, &after, stream, history)?;
    check_patches(&before, &after, history)?;
    ensure(after.gaps().count() <= before.gaps().count(), || "the write left a gap".into())?;
    ensure(after.tab.filtered || !before.tab.filtered, || "the write removed the filter".into())
}

/// Only a swap or a `replace` may change the order of the records that stay.
fn check_order(before: &View, after: &View, stream: &Stream) -> Verdict {
    let has_peoples_column = [REMARKS, OWNER, FORMULAS].iter().any(|label| before.column(label).is_some());
    let may_swap = match stream.options.compaction {
        _ if stream.options.new_rows == NewRows::Top => false,
        Compaction::Swap => !stream.key.is_empty(),
        Compaction::Auto => !stream.key.is_empty() && !has_peoples_column && stream.editable.is_empty(),
        Compaction::Shift => false,
    };
    let shared = |view: &View, other: &View| -> Vec<String> {
        let has_one_row = |view: &View, key| view.records().filter(|(_, shown)| *shown == key).count() == 1;
        let keys = view.records().map(|(_, key)| key.to_owned());
        keys.filter(|key| has_one_row(view, key.clone()) && has_one_row(other, key.clone())).collect()
    };
    let is_kept = may_swap || stream.mode == Mode::Replace || shared(before, after) == shared(after, before);
    ensure(is_kept, || "the write changed the order".into())
}

/// A record keeps its formula, and a new one gets the formula that the records before it all had.
fn check_formulas(before: &View, after: &View, stream: &Stream, history: &History) -> Verdict {
    let has_formula = |view: &View, row| matches!(view.field(row, FORMULAS), Value::Formula(_));
    let mut old = (0..before.end()).filter(|&row| before.id(row).is_some());
    let is_filled_down = before.records().count() > 1 && old.all(|row| has_formula(before, row));
    // A Table's filter can keep a paste from reaching a row, as docs/tabs.md says.
    let names_table = |row| matches!(before.field(row, FORMULAS), Value::Formula(formula) if formula.contains('['));
    let may_be_hidden = before.tab.filtered && (0..before.end()).any(names_table);
    for (row, key) in after.records().filter(|&(row, _)| !has_formula(after, row)) {
        let had_one = before.records().any(|(row, old)| old == key && has_formula(before, row));
        let KeyHistory { copies, may_lack_formula, .. } = history.keys[key];
        // Without a key a formula belongs to its row, and a copy of a row had none.
        let is_due = is_filled_down || (had_one && !stream.key.is_empty() && copies == 0);
        let is_new_row = !had_one || row >= before.end() || (stream.key.is_empty() && before.id(row).is_none());
        ensure(!is_due || (is_new_row && (may_lack_formula || may_be_hidden)), || {
            format!("{key} lacks its formula in row {}", row + 1)
        })?;
    }
    Ok(())
}

/// While a key has only patches on their way, its cell of `late` stays as it is.
fn check_patches(before: &View, after: &View, history: &History) -> Verdict {
    for (row, key) in before.records().filter(|_| history.late == Late::AsSent) {
        let is_patched =
            history.keys.get(key).is_some_and(|key| key.copies == 0 && key.pending().all(|event| event.is_patch));
        let is_current = history.keys[key]
            .current()
            .filter(|event| !event.is_patch)
            .all(|event| Some(event.version) <= before.version(row));
        let mut rows = after.records().filter(|(_, shown)| *shown == key && is_patched && is_current);
        ensure(rows.all(|(now, _)| after.field(now, "late") == before.field(row, "late")), || {
            format!("a patch changed `late` of {key}")
        })?;
    }
    Ok(())
}

fn check_records(view: &View, history: &History) -> Verdict {
    // For each key, how many rows it has, and how many of those are current.
    let mut row_counts = BTreeMap::<&str, (usize, usize)>::new();
    for (row, key) in view.records() {
        let known = history.keys.get(key).ok_or_else(|| format!("nobody sent {key}"))?;
        let is_current = known.current().any(|event| shows(view, row, event, history));
        // A copy that is made between a read and its write misses that write.
        let is_copy = known.copies > 0 && known.sent().any(|event| shows(view, row, event, history));
        ensure(is_current || is_copy, || format!("row {} is no current version of {key}", row + 1))?;
        let counts = row_counts.entry(key).or_default();
        *counts = (counts.0 + 1, counts.1 + usize::from(is_current));
    }
    for (key, history) in &history.keys {
        let (count, current) = row_counts.get(key.as_str()).copied().unwrap_or_default();
        let is_right = count <= 1 + history.copies && (current > 0 || history.may_be_absent());
        ensure(is_right, || format!("{key} has {count} rows, of which {current} are current"))?;
    }
    Ok(())
}

fn shows(view: &View, row: usize, event: &SourceChange, history: &History) -> bool {
    if event.deletes || view.version(row) != Some(event.version) {
        return false;
    }
    let fields = event.fields();
    let is_copied = history.keys[&event.key].copies > 0;
    FIELDS[..SENT].iter().all(|&field| {
        let sent = fields.iter().find(|(name, _)| *name == field).map(|(_, value)| value);
        match (view.field(row, field), sent) {
            (Value::Blank, sent) => sent.is_none() || (field == "late" && history.late != Late::AsSent),
            _ if field == "late" && history.late == Late::Blank && !is_copied => false,
            (Value::Text(shown), None) => event.is_patch && *shown == format!("{} late", event.key),
            (Value::Text(shown), Some(Json::String(sent))) => shown == sent || history.is_typed(shown),
            (Value::Number(shown), Some(sent)) => Some(*shown) == sent.as_f64() || history.is_typed(&shown.to_string()),
            _ => false,
        }
    })
}

/// Under `replace`, viewers see one input or another, less the rows that the person has deleted.
fn check_snapshot_is_whole(view: &View, stream: &Stream, history: &History) -> Verdict {
    let shown: BTreeMap<_, _> = view.records().map(|(row, key)| (key, view.version(row))).collect();
    let is_shown = |snapshot: &BTreeMap<String, u32>| {
        shown.iter().all(|(key, version)| snapshot.get(*key) == version.as_ref())
            && snapshot.keys().all(|key| shown.contains_key(key.as_str()) || history.keys[key].was_deleted_by_person())
    };
    let is_whole = stream.mode != Mode::Replace || shown.is_empty() || history.snapshots.iter().any(is_shown);
    ensure(is_whole, || "the tab mixes two snapshots".into())
}

/// Outside the records' fields there are only labels and what the person entered.
fn check_nothing_is_astray(view: &View) -> Verdict {
    for (row, cells) in view.tab.rows.iter().enumerate() {
        for (column, cell) in cells.iter().enumerate() {
            let is_field = view.field_columns.contains(&Some(column));
            let belongs = match &cell.value {
                Value::Blank => true,
                _ if is_field && (row == view.header || view.id(row).is_some()) => true,
                // The person's formulas refer to their own row.
                Value::Formula(formula) => {
                    let is_parsed = cell.shown == *formula;
                    is_parsed && formula.trim_matches(|letter: char| !letter.is_ascii_digit()) == (row + 1).to_string()
                }
                _ => text(cell).contains('#'),
            };
            ensure(belongs, || format!("{:?} is astray in row {}", cell.shown, row + 1))?;
        }
    }
    Ok(())
}

/// Whether a row of the `Removed` tab is marked as restored.
pub fn is_restored(entry: &[Cell]) -> bool {
    entry.get(6).is_some_and(|mark| text(mark).starts_with("restored"))
}

/// Everything that the person wrote is there once: beside its record or, only while that has no row, in `Removed`. All
/// of it has a `#`.
fn check_additions(view: &View, tabs: &[Tab], history: &History) -> Verdict {
    let mut places = BTreeMap::<&str, Vec<Option<&str>>>::new();
    for (row, cells) in view.tab.rows.iter().enumerate() {
        let written = cells.iter().flat_map(|cell| [text(cell), cell.note.as_deref().unwrap_or("")]);
        written.filter(|text| text.contains('#')).for_each(|text| places.entry(text).or_default().push(view.key(row)));
    }
    let archive = || tabs.iter().filter(|tab| tab.title == "Removed").flat_map(|tab| &tab.rows);
    for (written, remark) in &history.remarks {
        let key = remark.key.as_str();
        let archived = archive().filter(|row| !is_restored(row) && row.iter().any(|cell| text(cell) == written));
        let archived: Vec<_> =
            archived.filter_map(|row| text(&row[2]).split(" / ").find(|part| *part != "p")).collect();
        let beside = places.remove(written.as_str()).unwrap_or_default();
        let is_kept = beside == [Some(key)] && archived.is_empty();
        let has_row = view.records().any(|(_, shown)| shown == key);
        let is_archived = beside.is_empty() && archived == [key] && remark.may_be_archived && !has_row;
        ensure(is_kept || is_archived, || {
            format!("{written} is about {key}, but is beside {beside:?} and archived under {archived:?}")
        })?;
    }
    for line in &history.lines {
        let beside = places.remove(line.as_str()).unwrap_or_default();
        ensure(beside == [None], || format!("{line} has no key, but is beside {beside:?}"))?;
    }
    places.retain(|text, _| !history.is_typed(text));
    ensure(places.is_empty(), || format!("what the person erased is back: {places:?}"))
}

/// What the person typed in our columns is in the tab or in `Removed`, and nothing of those columns goes there without cause.
fn check_typed(view: &View, tabs: &[Tab], stream: &Stream, history: &History) -> Verdict {
    let archive = tabs.iter().filter(|tab| tab.title == "Removed").flat_map(|tab| &tab.rows);
    let entries: Vec<_> = archive.filter(|entry| text(&entry[1]).starts_with(&stream.name)).collect();
    for typed in &history.typed {
        let mut cells = view.tab.rows.iter().chain(entries.iter().copied()).flatten();
        let is_kept =
            cells.any(|cell| cell.shown.split(" / ").any(|part| part == typed) || cell.note.as_ref() == Some(typed));
        ensure(is_kept, || format!("{typed} is in neither the tab nor Removed"))?;
    }
    let needless = entries.iter().find(|entry| text(&entry[3]).ends_with("by sheetsync)") && !history.has_edits);
    ensure(needless.is_none(), || {
        format!("nobody typed {:?}, which is in Removed", needless.map(|entry| &entry[4].shown))
    })
}
