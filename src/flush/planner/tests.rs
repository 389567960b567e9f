//! The planner's cases, as data. Only `check` knows its API.
//!
//! A tab has our columns `id` and `v`, and then a person's column. A row is written `id=v`, with `/text` for the
//! person's cell, and a blank row is `_`. A case lists the rows `before` and `after`, the `input`, and if it likes the
//! cells `written`, the cells `archived` and the `tally`.

use std::collections::BTreeMap;
use std::sync::Arc;

use pretty_assertions::assert_eq;
use serde_json::json;

use super::{Options, Planned, plan};
use crate::commit::Origin;
use crate::model::batch::Batch;
use crate::model::cell::{Cell, CellKind, RowCells, Value};
use crate::model::change::{Change, Field, Op};
use crate::model::grid::{Column, Position, Row, onward};
use crate::model::key::{Key, Version};
use crate::model::stream::{Compaction, Mode, Stream, StreamOptions};
use crate::plan::*;
use crate::tab::metadata::TabState;
use crate::tab::rowmap::{Keys, Outline, RowMap};
use crate::tab::snapshot::Snapshot;

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Swap,
    Shift,
    /// The field `v` is the version.
    Versioned,
    Replace,
    RewriteUnchanged,
}

type Grid = Vec<[Value; 3]>;

/// A tab and a batch. The precondition's tests plan with it too.
pub struct Fixture {
    setup: Setup,
    batch: Batch,
    before: Grid,
    state: TabState,
    map: RowMap,
    pub snapshot: Snapshot,
}

impl Fixture {
    pub fn new(setup: Setup, before: &str, input: &str) -> Self {
        let header = ["id", "v", "note"].map(Value::text);
        let before: Grid = [header].into_iter().chain(before.split_whitespace().map(parse_row)).collect();
        let batch = batch(&stream(setup), input);
        Self { setup, batch, state: state(), map: row_map(&before), snapshot: snapshot(&before), before }
    }

    pub fn tab(&self) -> Tab<'_> {
        Tab { state: &self.state, map: &self.map, snapshot: &self.snapshot }
    }

    pub fn plan(&self, copy_rows: bool) -> Planned {
        let rewrite_unchanged = self.setup == Setup::RewriteUnchanged;
        let returning = &Default::default();
        let options = Options {
            intent: self.batch.intent,
            origin: Origin::Ours,
            now: jiff::Timestamp::UNIX_EPOCH,
            returning,
            baseline: &Default::default(),
            max_bytes: 1000,
            run: None,
            orders: None,
            whole_load: None,
            describe: false,
            copy_rows,
            rewrite_unchanged,
            stage_above: None,
            free_cells: Some(1000),
            end: None,
        };
        plan(&self.batch.stream, self.tab(), self.batch.chains(), options).unwrap().expect("every row was read")
    }
}

/// Plans the case with and without `copyPaste`, and applies each plan to a plain grid.
#[track_caller]
fn check(setup: Setup, case: &str) {
    let case: BTreeMap<_, _> =
        case.lines().filter_map(|line| line.trim().split_once(':')).map(|(name, text)| (name, text.trim())).collect();
    let fixture = Fixture::new(setup, case["before"], case["input"]);
    for copy_rows in [true, false] {
        let Planned { plan, archive, .. } = fixture.plan(copy_rows);
        let after = apply(&plan, fixture.before.clone());
        for (&name, &expected) in &case {
            let actual = match name {
                "before" | "input" => continue,
                "after" => join(after[1..].iter().map(show_row)),
                "written" => {
                    join(plan.edits.iter().flat_map(|edit| edit.values.iter().map(|cell| cell.0.a1(edit.row))))
                }
                "archived" => {
                    join(archive.cells.iter().map(|cell| format!("{}/{}", cell.record, cell.value.canonical_text())))
                }
                "tally" => show_tally(plan.tally),
                other => panic!("a case has no {other:?}"),
            };
            assert_eq!(actual, expected, "{name}, with copy_rows = {copy_rows}");
        }
        let mut followed = fixture.map.clone();
        followed.apply(plan.inserted, plan.keys, &plan.deleted_rows);
        assert_eq!(followed.keys().collect::<Vec<_>>(), row_map(&after).keys().collect::<Vec<_>>(), "the row map");
    }
}

fn stream(setup: Setup) -> Stream {
    let mode = if setup == Setup::Replace { Mode::Replace } else { Mode::FullCdc };
    Stream {
        options: StreamOptions {
            compaction: if setup == Setup::Shift { Compaction::Shift } else { Compaction::Swap },
            ..StreamOptions::default()
        },
        newer_than: (setup == Setup::Versioned).then(|| "v".into()),
        ..Stream::new("s", mode, vec!["id".into()])
    }
}

fn batch(stream: &Stream, input: &str) -> Batch {
    let mut batch = Batch::new(Arc::new(stream.clone()));
    for (verb, row) in input.split(", ").map(|change| change.split_once(' ').unwrap()) {
        let [id, v, _] = parse_row(row);
        let field = |name: &str, value: &Value| Field { name: name.into(), kind: value.kind(), value: value.clone() };
        let (op, fields) = match verb {
            "upsert" => (Op::Put, vec![field("id", &id), field("v", &v)]),
            "delete" => (Op::Delete, Vec::new()),
            other => panic!("an input has no {other:?}"),
        };
        let version = stream.version_field().and_then(|_| Version::from_cell(&v, Some(CellKind::Number), &stream.zone));
        batch.push(Change { op, key: Key::from_parts([&id]), version, loses_ties: false, position: None, fields });
    }
    batch
}

fn state() -> TabState {
    let state = json!({
        "format": 1, "sheet": 7, "stream": "s", "name": "s", "key": ["id"],
        "columns": [["id", "text"], ["v", "number"]], "stamp": {"sequence": 0, "flush": ""},
    });
    serde_json::from_value(state).unwrap()
}

fn row_map(grid: &Grid) -> RowMap {
    let mut keys = Keys::default();
    for (row, [id, ..]) in onward(Row::FIRST).zip(grid).skip(1) {
        Key::from_parts([id]).inspect(|key| keys.set(row, key.borrowed()));
    }
    RowMap::new(Outline { height: grid.len() as u32, gaps_unchecked: true, ..Outline::example() }, keys)
}

fn snapshot(grid: &Grid) -> Snapshot {
    let cells = |row: &[Value; 3]| RowCells(row.clone().map(|value| Cell { value, ..Cell::default() }).into());
    Snapshot {
        height: grid.len() as u32,
        width: 3,
        rows: onward(Row::FIRST).zip(grid.iter().map(cells)).collect(),
        positions: (0..2).zip(onward(Column::FIRST)).collect(),
        ..Snapshot::default()
    }
}

/// Follows the order of a commit: insert, copy, write, remove.
fn apply(plan: &Plan, mut grid: Grid) -> Grid {
    plan.inserted.rows().iter().for_each(|row| grid.insert(row.index() as usize, Default::default()));
    for (source, target) in plan.edits.iter().filter_map(|edit| Some((edit.copy_from?, edit.row))) {
        grid[target.index() as usize] = grid[source.index() as usize].clone();
    }
    for edit in &plan.edits {
        for (column, value) in &edit.values {
            grid[edit.row.index() as usize][column.index() as usize] = value.clone();
        }
    }
    plan.deleted_rows.iter().rev().for_each(|row| _ = grid.remove(row.index() as usize));
    grid
}

fn parse_row(text: &str) -> [Value; 3] {
    let (record, note) = text.split_once('/').unwrap_or((text, ""));
    let (id, v) = record.split_once('=').unwrap_or((record, ""));
    [Value::text(id.trim_matches('_')), v.parse().map_or(Value::Blank, Value::Number), Value::text(note)]
}

fn show_row(row: &[Value; 3]) -> String {
    let [id, v, note] = row.each_ref().map(Value::canonical_text);
    let part = |mark: &str, text: &str| if text.is_empty() { String::new() } else { format!("{mark}{text}") };
    format!("{}{}{}", if id.is_empty() { "_" } else { &id }, part("=", &v), part("/", &note))
}

fn show_tally(tally: Tally) -> String {
    let counts: BTreeMap<String, u64> = serde_json::from_value(json!(tally)).unwrap();
    join(counts.iter().filter(|(_, count)| **count > 0).map(|(name, count)| format!("{name}={count}")))
}

fn join(words: impl Iterator<Item = String>) -> String {
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn appends_use_vacant_rows_and_then_insert() {
    check(
        Setup::Swap,
        "
        before:   a=1 _
        input:    upsert b=1, upsert c=1
        after:    a=1 b=1 c=1
        tally:    added=2
        ",
    );
}

#[test]
fn an_append_is_donated_to_the_row_of_a_delete() {
    check(
        Setup::Swap,
        "
        before:   a=1 b=1 c=1
        input:    delete b, upsert d=1, upsert e=1
        after:    a=1 d=1 c=1 e=1
        written:  A3 B3 A5 B5
        tally:    added=2 deleted=1 donated=1
        ",
    );
}

#[test]
fn a_tail_row_keeps_its_update_when_it_fills_a_hole() {
    check(
        Setup::Swap,
        "
        before:   a=1 b=1 c=1
        input:    upsert c=2, delete a
        after:    c=2 b=1 _
        tally:    deleted=1 swapped=1 updated=1
        ",
    );
}

#[test]
fn a_deleted_tail_row_fills_no_hole() {
    check(
        Setup::Swap,
        "
        before:   a=1 b=1 c=1 d=1
        input:    delete a, delete d
        after:    c=1 b=1 _ _
        tally:    deleted=2 swapped=1
        ",
    );
}

#[test]
fn appends_are_donated_before_the_tail_is_swapped() {
    check(
        Setup::Swap,
        "
        before:   a=1 b=1 c=1 d=1
        input:    delete a, delete b, upsert e=1
        after:    e=1 d=1 c=1 _
        tally:    added=1 deleted=2 donated=1 swapped=1
        ",
    );
}

#[test]
fn a_blank_row_inside_the_data_is_closed() {
    check(
        Setup::Swap,
        "
        before:   a=1 _ b=1 c=1
        input:    upsert a=2
        after:    a=2 c=1 b=1 _
        ",
    );
}

#[test]
fn shift_removes_rows_and_keeps_the_order() {
    check(
        Setup::Shift,
        "
        before:   a=1 b=1/call c=1
        input:    delete a, upsert d=1
        after:    b=1/call c=1 d=1
        written:  A5 B5
        ",
    );
}

#[test]
fn shift_leaves_one_row_under_the_header() {
    check(
        Setup::Shift,
        "
        before:   a=1
        input:    delete a
        after:    _
        ",
    );
}

#[test]
fn older_versions_are_stale() {
    check(
        Setup::Versioned,
        "
        before:   a=5 b=5 c=5
        input:    upsert a=4, delete b=4, upsert c=6
        after:    a=5 b=5 c=6
        tally:    stale=2 updated=1
        ",
    );
}

#[test]
fn a_delete_wins_a_tie() {
    check(
        Setup::Versioned,
        "
        before:   a=5 b=5
        input:    delete b=5
        after:    a=5 _
        ",
    );
}

#[test]
fn peoples_cells_follow_a_swapped_record() {
    check(
        Setup::Swap,
        "
        before:   a=1/gone b=1 c=1/call
        input:    delete a
        after:    c=1/call b=1 _
        archived: a/gone
        ",
    );
}

#[test]
fn peoples_cells_do_not_pass_to_a_donated_append() {
    check(
        Setup::Swap,
        "
        before:   a=1/gone b=1/call
        input:    delete a, upsert c=1, upsert b=2
        after:    c=1 b=2/call
        archived: a/gone
        ",
    );
}

#[test]
fn appends_go_above_peoples_own_rows() {
    check(
        Setup::Swap,
        "
        before:   a=1 Total _/footnote
        input:    upsert b=1
        after:    a=1 b=1 Total _/footnote
        ",
    );
}

#[test]
fn replace_takes_the_order_of_the_input() {
    check(
        Setup::Replace,
        "
        before:   a=1/call b=1/gone c=1
        input:    upsert c=1, upsert d=1, upsert e=1, upsert a=2
        after:    c=1 d=1 e=1 a=2/call
        archived: b/gone
        tally:    added=2 deleted=1 unchanged=1 updated=1
        ",
    );
}

#[test]
fn replace_blanks_the_rows_that_it_no_longer_needs() {
    check(
        Setup::Replace,
        "
        before:   a=1 b=1 c=1/call
        input:    upsert c=1
        after:    c=1/call _ _
        ",
    );
}

#[test]
fn only_cells_that_differ_are_written() {
    check(
        Setup::Swap,
        "
        before:   a=1 b=1 c=1
        input:    upsert a=2, upsert b=1, upsert c=2
        after:    a=2 b=1 c=2
        written:  B2 B4
        tally:    unchanged=1 updated=2
        ",
    );
}

#[test]
fn rewrite_unchanged_writes_them_all_and_counts_the_same() {
    check(
        Setup::RewriteUnchanged,
        "
        before:   a=1 b=1 c=1
        input:    upsert a=2, upsert b=1, upsert c=2
        after:    a=2 b=1 c=2
        written:  B2 B3 B4
        tally:    unchanged=1 updated=2
        ",
    );
}
