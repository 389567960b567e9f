use pretty_assertions::assert_eq;

use super::expectation::{Block, Shape};
use super::*;
use crate::flush::planner::tests::{Fixture, Setup};
use crate::model::cell::Value;
use crate::model::grid::{Row, Span};
use crate::tab::snapshot::TabFilter;

/// Plans `input` for a tab written as in the planner's tests, and lists what the commit expects of it.
/// Columns A and B are ours, and C is a person's. A filter hides the row with the number `hidden`.
#[track_caller]
fn check(before: &str, input: &str, hidden: Option<u32>, expected: &str) {
    let mut fixture = Fixture::new(Setup::Swap, before, input);
    if let Some(number) = hidden {
        fixture.snapshot.filter = TabFilter::Liftable(serde_json::json!({}));
        fixture.snapshot.hidden.insert(Row::from_number(number));
    }
    let mut words = Vec::new();
    if let Some(expectation) = Expectation::new(fixture.tab(), &fixture.plan(true).plan, false) {
        words.extend(expectation.blocks.iter().map(|block| match block.shape {
            Shape::RightEdge => "edge".to_owned(),
            _ => format!(
                "{}:{}",
                block.columns.start.a1(block.top),
                (block.columns.end - 1).a1(block.top + block.height() - 1)
            ),
        }));
        words.extend(expectation.is_case_sensitive.then(|| "case".into()));
        words.extend(matches!(expectation.copy_method, CopyMethod::LiftFilter(_)).then(|| "lift".into()));
    }
    assert_eq!(words.join(" "), expected);
}

#[test]
fn an_update_expects_the_header_and_its_key() {
    check("a=1 b=1 c=1", "upsert b=2", None, "A1:C1 A3:A3");
    check("a=1 b=1 c=1", "upsert b=1", None, "");
}

#[test]
fn a_delete_expects_peoples_cells_in_both_rows_and_no_new_column() {
    check("a=1 b=1 c=1 _", "delete a", None, "A1:C1 A2:A2 C2:C2 A4:A5 C4:C4 edge");
}

#[test]
fn an_append_expects_the_end_of_the_data_and_a_blank_row() {
    check("a=1 _", "upsert b=1", None, "A1:C1 A2:A2 A3:C3 edge");
}

#[test]
fn a_key_that_does_not_identify_its_row_needs_more() {
    check("a=1 b=1 a=2", "upsert a=3", None, "A1:C2 A4:C4");
    check("x=1 X=1", "upsert x=2", None, "A1:C1 A2:A2 case");
}

#[test]
fn a_filter_is_lifted_only_for_a_row_that_is_compared() {
    check("a=1 b=1 c=1", "upsert b=2", Some(3), "A1:C1 A3:A3 lift");
    check("a=1 b=1 c=1", "upsert b=2", Some(4), "A1:C1 A3:A3");
}

fn block(height: u32, width: u32, shape: Shape) -> Block {
    let expected = vec![vec![Value::Bool(true); width as usize]; height as usize];
    Block { sheet: 1, top: Row::FIRST, columns: Span::first(width), expected, shape }
}

/// Packs blocks of the given heights and widths, and gives the size of each scratch tab.
fn pack(blocks: &[(u32, u32, Shape)], room: u64) -> Result<Vec<(u32, u32)>, NoRoom> {
    let blocks = blocks.iter().map(|&(height, width, shape)| block(height, width, shape)).collect();
    Ok(Comparison::pack(blocks, room, false)?.iter().map(Comparison::size).collect())
}

#[test]
fn blocks_share_a_scratch_tab_unless_that_wastes_cells_or_does_not_fit() {
    use Shape::{Cells, Merge};
    assert_eq!(pack(&[(1, 20, Cells), (3, 1, Cells)], 1000), Ok(vec![(9, 22)]));
    assert_eq!(pack(&[(1, 70, Cells), (2000, 1, Cells)], 1_000_000), Ok(vec![(3, 72), (4001, 3)]));
    assert_eq!(pack(&[(5, 1, Cells)], 15), Ok(vec![(5, 3), (5, 3), (3, 3)]));
    assert_eq!(pack(&[(5, 1, Merge)], 15), Err(NoRoom));
    assert_eq!(pack(&[(1, 1, Cells)], 8), Err(NoRoom));
}
