use pretty_assertions::assert_eq;

use super::marks::{Marking, markings};
use super::*;
use crate::flush::planner::tests::{Fixture, Setup};
use crate::model::cell::Value;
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
    if let Some(expectation) = Expectation::new(fixture.tab(), &fixture.plan(true).plan) {
        words.extend(expectation.blocks.iter().map(|block| match block.shape {
            Shape::RightEdge => "edge".to_owned(),
            Shape::BottomEdge => "bottom".to_owned(),
            _ => format!(
                "{}:{}",
                block.columns.start.a1(block.top),
                (block.columns.end - 1).a1(block.top + block.height() - 1)
            ),
        }));
        words.extend(matches!(expectation.copy_method, CopyMethod::LiftFilter(_)).then(|| "lift".into()));
    }
    assert_eq!(words.join(" "), expected);
}

#[test]
fn an_update_expects_the_header_and_its_key_and_the_cells_that_it_writes() {
    check("a=1 b=1 c=1", "upsert b=2", None, "A1:C1 A3:B3");
    check("a=1 b=1 c=1", "upsert b=1", None, "");
}

#[test]
fn a_delete_expects_both_rows_whole_and_no_new_column() {
    check("a=1 b=1 c=1 _", "delete a", None, "A1:C2 A4:C4 A5:A5 edge bottom");
}

#[test]
fn an_append_expects_the_end_of_the_data_and_a_blank_row() {
    check("a=1 _", "upsert b=1", None, "A1:C1 A2:A2 C2:C2 A3:C3 edge bottom");
}

#[test]
fn a_key_that_does_not_identify_its_row_needs_more() {
    check("a=1 b=1 a=2", "upsert a=3", None, "A1:C2 A4:C4");
}

#[test]
fn a_filter_is_lifted_only_for_a_row_that_is_compared() {
    check("a=1 b=1 c=1", "upsert b=2", Some(3), "A1:C1 A3:B3 lift");
    check("a=1 b=1 c=1", "upsert b=2", Some(4), "A1:C1 A3:B3");
}

fn block(height: u32, width: u32, shape: Shape) -> Block {
    let expected = vec![vec![Value::Bool(true); width as usize]; height as usize];
    Block { sheet: 1, top: Row::FIRST, columns: Span::first(width), expected, shape }
}

/// Packs blocks of the given heights and widths, and gives the size of each scratch tab.
fn pack(blocks: &[(u32, u32, Shape)], room: u64) -> Result<Vec<(u32, u32)>, NoRoom> {
    let blocks = blocks.iter().map(|&(height, width, shape)| block(height, width, shape)).collect();
    Ok(Comparison::pack(blocks, room)?.iter().map(Comparison::size).collect())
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

#[test]
fn a_plan_that_cannot_be_split_expects_our_cells_only_within_the_allowance() {
    let fixture = Fixture::new(Setup::Swap, "a=1 b=1 c=1", "upsert b=2");
    let mut plan = fixture.plan(true).plan;
    plan.placed = (1..4).map(|row| plan.as_planned(Row::FIRST + row)).collect();
    let width = |room, staged_plans| {
        let mut allowance = Allowance::new(room, std::iter::repeat_n(&plan, staged_plans));
        Expectation::within(&mut allowance, fixture.tab(), &plan, true).unwrap().blocks[1].width()
    };
    // The scratch tab has 9 x 5 cells. Each stage pastes 6 cells, and the comparison 9.
    assert_eq!([width(45, 1), width(44, 1), width(45, 29_998), width(45, 29_999)], [2, 1, 2, 1]);
}

fn marked(marking: Marking, expected: &str, text: &str) -> String {
    let replacements = marking.replacements([Value::text(expected)].iter());
    replacements.iter().fold(text.into(), |text, (find, replacement)| {
        regex_lite::Regex::new(find).unwrap().replace_all(&text, replacement).into_owned()
    })
}

#[test]
fn letters_that_fold_alike_get_different_marks() {
    let families = ["kK\u{212a}", "ω\u{3a9}\u{2126}", "σςΣ", "iIıİ", "sSſßẞ", "ǆǅǄ", "éÉ"];
    let marks = |text: String| text.chars().filter(|it| !it.is_alphabetic()).collect::<String>();
    for family in families {
        for (one, other) in family.chars().flat_map(|one| family.chars().map(move |other| (one, other))) {
            // The other letter may be expected in another cell, or nowhere.
            for (expected, marking) in [(family, Marking::Insert), (&one.to_string(), Marking::Replace)] {
                let [left, right] = [one, other].map(|letter| marks(marked(marking, expected, &letter.to_string())));
                assert_eq!(left == right, one == other, "{one} and {other}");
            }
        }
    }
}

#[test]
fn marks_at_most_double_a_text_and_never_leave_a_formula() {
    let text = "-Éé■\n=";
    assert_eq!(marked(Marking::Insert, text, text), "■-□É▢é■■■\n=");
    assert_eq!(marked(Marking::Replace, text, text), "■□▢■■=");
}

#[test]
fn cells_that_marks_would_spoil_are_compared_twice() {
    let count = |values: &[Value]| markings(values.iter()).len();
    assert_eq!([25_000, 25_001].map(|length| count(&[Value::text("A".repeat(length))])), [1, 2]);
    assert_eq!([0.0, -1.5, 1e15, 1e-7].map(|number| count(&[Value::Number(number)])), [1, 1, 2, 2]);
    assert_eq!([1.5, -1.5].map(|number| count(&[Value::Number(number), Value::text("-A")])), [1, 2]);
}
