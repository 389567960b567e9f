//! Plans the undoing of a commit that lost a race. People may have edited the tab again since, so the rows that
//! we wrote are found by their content, and only cells that we wrote are put back.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;

use super::copies::{Role, Shot};
use super::{Digest, Entry};
use crate::cell::{Cell, EMPTY_ROW, Row, Value};
use crate::formula;
use crate::key::Key;
use crate::plan::{Edit, Plan, Tab};
use crate::snapshot::key_of;
use crate::wording::{row_number, some_of};

/// How far a row without a key is looked for: from where we wrote it, and past the end of the data.
const REACH: u32 = 16;
const ROWS_BELOW: u32 = 1000;

pub struct Undo {
    pub(super) shots: Vec<Shot>,
    keys: Vec<u32>,
    ours: BTreeSet<u32>,
    spills: BTreeSet<u32>,
    header_moved: bool,
    columns_moved: bool,
    /// The commit was itself an undo, which must be taken back exactly for the one before it to be undone again.
    is_nested: bool,
    had_duplicates: bool,
    /// Several undos in a row have lost their race.
    pub is_deep: bool,
}

pub struct Repair {
    pub plan: Plan,
    /// False if the commit's rows stay, and only what they displaced is put back.
    pub undone: bool,
    pub damage: Option<String>,
}

/// A row's wanted content, with formulas written for row `home`.
struct Wanted {
    cells: Row,
    home: u32,
}

#[derive(Default)]
struct Moves {
    rewrite: BTreeMap<u32, Wanted>,
    /// Each goes in above the row with that number.
    insert: Vec<(u32, Wanted)>,
    remove: Vec<u32>,
}

fn same_value(a: &Value, b: &Value) -> bool {
    match (a, b) {
        // A copy near the top of the journal can lose a reference, and then says nothing.
        (Value::Formula(a), Value::Formula(b)) => a == b || a.contains("#REF!") || b.contains("#REF!"),
        _ => a == b,
    }
}

fn set(row: &mut Row, column: u32, cell: Cell) {
    row.0.resize(row.0.len().max(column as usize + 1), Cell::default());
    row.0[column as usize] = cell;
}

fn moved(row: &Row, from: u32, to: u32) -> Row {
    let mut row = row.clone();
    for cell in &mut row.0 {
        if let Value::Formula(text) = &mut cell.value {
            *text = formula::filled(text, i64::from(to) - i64::from(from)).into();
        }
    }
    row
}

/// `base` with what changed in `columns` from `written` to `now`, unless that would overwrite something of its own.
fn merged(base: &Row, written: &Row, now: &Row, columns: &[u32]) -> Option<Row> {
    let mut merged = base.clone();
    for &column in columns {
        let (mut cell, written, now) = (base.cell(column).clone(), written.cell(column), now.cell(column));
        if now.value != written.value {
            cell.value = (cell.value == written.value).then(|| now.value.clone())?;
        }
        if now.dress() != written.dress() {
            cell.dress = (cell.note() == written.note()).then(|| now.dress.clone())?;
        }
        set(&mut merged, column, cell);
    }
    Some(merged)
}

impl Undo {
    /// `tab` must show the header.
    pub fn new(entry: &Entry, mut shots: Vec<Shot>, tab: Tab<'_>) -> Self {
        let header = tab.map.outline.header.row().and_then(|row| tab.snapshot.rows.get(&row));
        let (header_moved, columns_moved) = (entry.has_header_moved(&shots), entry.have_columns_moved(&shots));
        entry.keep_new_labels(&mut shots);
        let spills = entry.align(&mut shots, header.unwrap_or(&EMPTY_ROW), &tab.snapshot.positions);
        shots.retain(|shot| !matches!(shot.role, Role::Context | Role::Witness));
        let keys = tab.snapshot.first_columns(tab.state.mapped_columns()).unwrap_or_default();
        Self {
            shots,
            keys,
            ours: tab.snapshot.positions.values().copied().collect(),
            spills,
            header_moved,
            columns_moved,
            is_nested: entry.undoes.is_some(),
            had_duplicates: entry.had_duplicates,
            is_deep: false,
        }
    }

    pub(super) fn key(&self, row: &Row) -> Option<Key> {
        key_of(row, &self.keys)
    }

    pub fn rows_to_read(&self, tab: Tab<'_>) -> BTreeSet<u32> {
        let (map, written) = (tab.map, self.shots.len() as u32);
        let keys: HashSet<_> = self.shots.iter().filter_map(|shot| self.key(&shot.after)).collect();
        let mut rows: BTreeSet<_> =
            map.keys().filter(|(_, key)| keys.contains(&key.owned())).map(|(row, _)| row).collect();
        rows.extend(self.shots.iter().flat_map(|shot| shot.row.saturating_sub(REACH)..shot.row + REACH));
        rows.extend((0..map.outline.header.first_data_row()).chain(map.gaps()));
        rows.extend(map.len().saturating_sub(1)..map.len() + written + ROWS_BELOW);
        rows.split_off(&map.outline.height);
        rows
    }

    pub(super) fn digest(&self, row: &Row) -> u64 {
        let mut digest = Digest::default();
        digest.row(row, &self.spills);
        digest.finish()
    }

    fn columns<'a>(&'a self, a: &Row, b: &Row) -> impl Iterator<Item = u32> + use<'a> {
        (0..a.width().max(b.width())).filter(|column| !self.spills.contains(column))
    }

    pub(super) fn is_vacant(&self, row: &Row, at: u32) -> bool {
        row.cells().filter(|(column, _)| !self.spills.contains(column)).all(|(_, cell)| {
            let fills_down = cell.value.formula().is_some_and(|text| formula::points_at(text, at));
            cell.note().is_none() && (fills_down || matches!(cell.value, Value::Blank | Value::Bool(false)))
        })
    }

    /// The columns in which a person has added to a row since we wrote it.
    fn additions(&self, shot: &Shot, now: &Row, at: u32) -> Vec<u32> {
        let is_record = self.key(&shot.after).is_some();
        let added = |&column: &u32| {
            let (written, now) = (shot.after.cell(column), now.cell(column));
            let is_filled = now
                .value
                .formula()
                .is_some_and(|text| written.value.formula().is_some() || formula::points_at(text, at));
            written.dress() != now.dress()
                || !((is_record && self.ours.contains(&column)) || is_filled || written.value == now.value)
        };
        self.columns(&shot.after, now).filter(added).collect()
    }

    /// `now` with each cell that we wrote, and that still holds what we wrote, as it was before.
    fn with_cells_restored(&self, shot: &Shot, now: &Row, at: u32) -> Wanted {
        let (mut cells, before, after) =
            (now.clone(), moved(&shot.before, shot.row, at), moved(&shot.after, shot.row, at));
        for column in self.columns(&before, &after) {
            if !same_value(before.value(column), after.value(column))
                && same_value(after.value(column), now.value(column))
            {
                set(&mut cells, column, Cell { value: before.value(column).clone(), ..now.cell(column).clone() });
            }
        }
        Wanted { cells, home: at }
    }

    /// Whether we overwrote a person's cell in a row that stays, and they have typed in it again, so that both cannot be kept.
    fn is_typed_over(&self, shot: &Shot, now: &Row) -> bool {
        let mut theirs = self.columns(&shot.before, now).filter(|column| !self.ours.contains(column));
        shot.role == Role::Update
            && theirs.any(|column| {
                let [before, after, now] = [&shot.before, &shot.after, now].map(|row| row.value(column));
                !before.is_blank() && !same_value(before, after) && !same_value(after, now) && !same_value(before, now)
            })
    }

    /// `now` without the people's cells that the row held before it became another record's.
    fn without_leftovers(&self, shot: &Shot, now: &Row, at: u32) -> Wanted {
        let mut cells = now.clone();
        for column in self.columns(&shot.before, now) {
            let (before, mut cell) = (shot.before.cell(column), now.cell(column).clone());
            if !self.ours.contains(&column) && before.value == cell.value && before.value.formula().is_none() {
                cell.value = if matches!(cell.value, Value::Bool(_)) { Value::Bool(false) } else { Value::Blank };
            }
            cell.dress.take_if(|dress| dress.note.is_some() && dress.note.as_deref() == before.note());
            set(&mut cells, column, cell);
        }
        Wanted { cells, home: at }
    }

    /// The shot of the row that this one's record was moved from.
    fn origin(&self, shot: &Shot) -> Option<usize> {
        let (key, digest) = (self.key(&shot.after), self.digest(&shot.after));
        self.shots.iter().position(|other| {
            let same_record = key.is_some() && key == self.key(&other.before);
            matches!(other.role, Role::Replace | Role::Remove) && (same_record || self.digest(&other.before) == digest)
        })
    }

    /// Puts right the duplicates that a person has made of rows as we wrote them. Returns those that cannot be.
    fn mend_duplicates(&self, tab: Tab<'_>, found: &[Option<u32>], moves: &mut Moves) -> Vec<u32> {
        let (claimed, mut beyond_mending): (HashSet<_>, _) = (found.iter().flatten().collect(), Vec::new());
        for shot in self.shots.iter().filter(|shot| shot.role != Role::Remove) {
            let Some(key) = self.key(&shot.after) else { continue };
            for at in tab.map.rows_of(&key).filter(|at| !claimed.contains(at)) {
                let now = &tab.snapshot.rows[&at];
                let is_alike = |written: &Value, now: &Value| {
                    written == now || (written.formula().is_some() && now.formula().is_some())
                };
                let has_ours = self.ours.iter().all(|&column| is_alike(shot.after.value(column), now.value(column)));
                let source = if shot.role == Role::Update {
                    Some(shot)
                } else {
                    self.origin(shot).map(|origin| &self.shots[origin])
                };
                // What people put in the row while it was another record's must not stay in the copy.
                let has_leftovers = self.without_leftovers(shot, now, at).cells != *now;
                match source.filter(|_| has_ours && (shot.role == Role::Update || !has_leftovers)) {
                    Some(source) => {
                        let before = moved(&source.before, source.row, shot.row);
                        moves.rewrite.insert(at, self.with_cells_restored(&Shot { before, ..shot.clone() }, now, at));
                    }
                    None => beyond_mending
                        .extend((has_ours && (self.columns_moved || self.is_deep || has_leftovers)).then_some(at)),
                }
            }
        }
        beyond_mending
    }

    /// `before`, with the formulas that a person has filled down into the row since.
    fn with_new_formulas(&self, shot: &Shot, mut before: Wanted, now: &Row, at: u32) -> Wanted {
        for (column, cell) in moved(now, at, before.home).cells().filter(|(_, cell)| cell.value.formula().is_some()) {
            if shot.after.value(column).is_blank() && before.cells.value(column).is_blank() {
                set(&mut before.cells, column, cell.clone());
            }
        }
        before
    }

    pub fn plan(mut self, tab: Tab<'_>) -> Repair {
        self.spills.extend(tab.snapshot.spill_columns());
        let (rows, found) = (&tab.snapshot.rows, self.locate(tab));
        let hands_over = |shot: &Shot| matches!(shot.role, Role::Replace | Role::Insert);
        let additions = |(shot, at): (&Shot, &Option<u32>)| match at {
            Some(at) if hands_over(shot) && !self.is_vacant(&shot.after, shot.row) => {
                self.additions(shot, &rows[at], *at)
            }
            _ => Vec::new(),
        };
        let additions: Vec<_> = self.shots.iter().zip(&found).map(additions).collect();
        // Rows without a key cannot be told from their repeats, so either all of a commit's stay or none does.
        let all_stay = !(tab.map.outline.keyed || self.header_moved || self.columns_moved || self.is_nested)
            && (tab.snapshot.filtered
                || additions.iter().any(|columns| !columns.is_empty())
                || self.shots.iter().zip(&found).any(|(shot, at)| hands_over(shot) && at.is_none()));

        let mut restored: Vec<_> = self.shots.iter().map(|shot| shot.before.clone()).collect();
        let (mut stays, mut harmed) = (vec![all_stay; self.shots.len()], Vec::new());
        for (index, shot) in
            self.shots.iter().enumerate().filter(|(index, _)| !all_stay && !additions[*index].is_empty())
        {
            let Some(at) = found[index] else { continue };
            let key = self.key(&shot.after);
            let origin = self.origin(shot).filter(|&origin| origin != index || key.is_some());
            let with_additions = origin.and_then(|origin| {
                let now = moved(&rows[&at], at, self.shots[origin].row);
                Some((origin, merged(&restored[origin], &shot.after, &now, &additions[index])?))
            });
            if let Some((origin, cells)) = with_additions {
                restored[origin] = cells;
                continue;
            }
            stays[index] = true;
            if origin.is_some()
                || !tab.map.outline.keyed
                || self.columns_moved
                || self.is_nested
                || at < tab.map.outline.header.first_data_row()
                || key.is_some_and(|key| tab.map.rows_of(&key).count() > 1)
            {
                harmed.push(at);
            }
        }

        let (mut moves, mut removed_above) = (Moves::default(), 0);
        harmed.extend(self.mend_duplicates(tab, &found, &mut moves));
        let data = tab.map.outline.header.first_data_row()..=tab.map.len().max(tab.map.outline.header.first_data_row());
        for ((shot, cells), (at, stays)) in self.shots.iter().zip(restored).zip(found.into_iter().zip(stays)) {
            let was_vacant = self.is_vacant(&cells, shot.row);
            let is_lost = at.is_none() && shot.role != Role::Remove && !self.is_vacant(&shot.after, shot.row);
            let may_repeat = !tab.map.outline.keyed && (self.is_deep || (self.is_nested && shot.role == Role::Remove));
            let cannot_tell = may_repeat || (self.is_nested && self.had_duplicates);
            let is_ambiguous =
                (cannot_tell && shot.role != Role::Header) || at.is_some_and(|at| self.is_typed_over(shot, &rows[&at]));
            if is_ambiguous || (is_lost && (self.is_nested || (self.columns_moved && shot.role != Role::Header))) {
                harmed.push(shot.row - removed_above);
            }
            let before = Wanted { cells, home: shot.row };
            match (shot.role, at) {
                (Role::Header | Role::Update, Some(at)) => {
                    drop(moves.rewrite.insert(at, self.with_cells_restored(shot, &rows[&at], at)))
                }
                (Role::Replace | Role::Insert, Some(_)) if stays && was_vacant => {}
                (Role::Replace | Role::Insert, Some(at)) if stays => {
                    moves.rewrite.insert(at, self.without_leftovers(shot, &rows[&at], at));
                    moves.insert.push((at.max(*data.start()), before));
                }
                (Role::Insert, Some(at)) if !tab.snapshot.filtered && Some(at) != tab.map.outline.header.row() => {
                    moves.remove.push(at)
                }
                (Role::Replace | Role::Insert, Some(at)) => {
                    moves.rewrite.insert(at, self.with_new_formulas(shot, before, &rows[&at], at));
                }
                (Role::Replace | Role::Remove, None) if !was_vacant => {
                    moves.insert.push(((shot.row - removed_above).clamp(*data.start(), *data.end()), before));
                }
                _ => {}
            }
            removed_above += u32::from(shot.role == Role::Remove);
        }
        let named = |&at: &u32| match tab.map.key(at) {
            Some(key) => format!("{} (key {key})", row_number(at)),
            None => row_number(at).to_string(),
        };
        let damage = (!harmed.is_empty()).then(|| {
            format!(
                "a write that rows or columns moved under was edited before it could be undone, in rows {}",
                some_of(harmed.iter().map(named))
            )
        });
        Repair { plan: self.edits(tab, moves), undone: !all_stay, damage }
    }

    fn edits(&self, tab: Tab<'_>, mut moves: Moves) -> Plan {
        let (mut plan, snapshot) = (Plan::nothing(tab), tab.snapshot);
        let read = |at: u32| snapshot.rows.get(&at).unwrap_or(&EMPTY_ROW);
        let lowest_height = snapshot.frozen_rows.max(tab.map.outline.header.first_data_row()) + 1;
        while snapshot.height + (moves.insert.len() as u32) < lowest_height + moves.remove.len() as u32
            && let Some(at) = moves.remove.pop()
        {
            moves.rewrite.insert(at, Wanted { cells: Row::default(), home: at });
        }
        moves.insert.sort_by_key(|(above, _)| *above);
        let new_rows: Vec<u32> = (0..).zip(&moves.insert).map(|(earlier, (above, _))| above + earlier).collect();
        plan.inserted = crate::snapshot::runs(new_rows.iter().copied());

        let edit = |row: u32, wanted: &Wanted, old: &Row, dressed_as: &Row| {
            let cells = moved(&wanted.cells, wanted.home, row);
            let mut edit = Edit { row, replaces: true, ..Edit::default() };
            for column in self.columns(&cells, dressed_as).filter(|&column| column < snapshot.width) {
                let cell = cells.cell(column);
                edit.values.extend((!same_value(&cell.value, old.value(column))).then(|| (column, cell.value.clone())));
                let is_dressed =
                    cell.dress() == dressed_as.cell(column).dress() && cell.note() == old.cell(column).note();
                edit.dresses.extend((!is_dressed).then(|| (column, cell.dress().clone())));
            }
            (!edit.values.is_empty() || !edit.dresses.is_empty()).then_some(edit)
        };
        let mut edits = Vec::new();
        for (&row, (above, wanted)) in new_rows.iter().zip(&moves.insert) {
            edits.extend(edit(row, wanted, &EMPTY_ROW, read(above.saturating_sub(1))));
        }
        for (&at, wanted) in &moves.rewrite {
            let row = plan.as_planned(at);
            edits.extend(edit(row, wanted, &moved(read(at), at, row), read(at)));
        }
        edits.sort_by_key(|edit| edit.row);
        plan.keys = self.keys_after(&plan, &edits, tab);
        plan.edits = edits;
        plan.removed = moves.remove.iter().map(|&at| plan.as_planned(at)).collect();
        plan.removed.sort_unstable();
        plan.witnesses = tab.map.len().saturating_sub(1)..tab.map.len() + 1;
        plan
    }

    fn keys_after(&self, plan: &Plan, edits: &[Edit], tab: Tab<'_>) -> Vec<(u32, Option<Key>)> {
        let key = |edit: &Edit| {
            let old = plan.as_read(edit.row).and_then(|at| tab.snapshot.rows.get(&at)).unwrap_or(&EMPTY_ROW);
            let written = |column: u32| edit.values.iter().find(|(at, _)| *at == column).map(|(_, value)| value);
            (edit.row, Key::of(self.keys.iter().map(|&column| written(column).unwrap_or(old.value(column)))))
        };
        edits.iter().filter(|edit| Some(edit.row) != plan.header.row()).map(key).collect()
    }
}
