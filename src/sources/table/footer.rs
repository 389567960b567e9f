//! Tells the small print under a table from its last records. Small print is a line of words that is set apart.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::column::{ColumnStats, is_typed};
use super::totals::has_total_word;
use super::{Row, excerpt, refusal};
use crate::error::Result;

/// Without `--footer-rows`, a footer has at most this many rows.
pub const MAX_ROWS: usize = 30;

/// Whether the row is a count such as `(3 rows)`, or the end of a Markdown fence.
pub fn is_row_count(row: &Row) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\(\d+ rows?( affected)?\)$|^\d+ rows? (selected|in set)|^```$").expect("the pattern is valid")
    });
    row.filled().count() == 1 && PATTERN.is_match(row.first().1)
}

/// Counts the rows at the end that could be small print: one cell, a sentence that commas have split, or `Label:,value`.
pub fn candidates(last: &[Row], header: &Row) -> usize {
    let width = header.filled().count();
    let is_text = |row: &Row| match row.filled().count() {
        1 => width > 1,
        2 if row.first().1.ends_with(':') => width > 2,
        2 if width > 2 && is_pair(row) && last.iter().any(|above| above.after_gap && above.line <= row.line) => true,
        _ => {
            (row.cells.len() != header.cells.len() || is_sentence(row.first().1))
                && row.raw.contains(", ")
                && !row.filled().any(|(_, cell)| is_typed(cell))
        }
    };
    last.iter().rev().take_while(|row| is_row_count(row) || is_text(row)).count()
}

fn is_sentence(text: &str) -> bool {
    text.matches(' ').count() > 2
}

/// Whether the row is a label of several words with a value beside it, as in `Closing balance,120`.
fn is_pair(row: &Row) -> bool {
    let (column, label) = row.first();
    row.filled_width() == column + 2 && label.contains(' ') && !is_typed(label) && !has_total_word(label)
}

/// Returns the index among the candidates at which the small print starts, which the `columns` above must bear out.
pub fn start(rows: &[Row], header: &Row, columns: &[ColumnStats], records_have_gaps: bool) -> Result<usize> {
    let has_words = |row: &Row| row.first().1.contains([' ', ':']) && !is_typed(row.first().1);
    for (index, row) in rows.iter().enumerate() {
        let (column, text) = row.first();
        let may_be_cut_off = !row.has_ending && row.cells.len() < header.filled_width() && !row.after_gap;
        let is_unlike = text.starts_with("# ") || columns.get(column).is_some_and(ColumnStats::is_typed);
        let is_after_gap = row.after_gap && !records_have_gaps && rows[index..].iter().any(has_words);
        let is_doubtful_pair = is_after_gap && is_pair(row) && !text.ends_with(':') && !row.raw.contains(", ");
        if is_row_count(row) || (is_after_gap && !is_doubtful_pair) || (has_words(row) && is_unlike && !may_be_cut_off)
        {
            return Ok(index);
        }
        let is_set_apart = row.after_gap || row.cells.len() == 1 || text.contains(": ") || is_sentence(text);
        if is_doubtful_pair || (has_words(row) && row.filled().count() == 1 && is_set_apart) {
            let choices = if may_be_cut_off { "a footer, or a record that is cut off" } else { "a footer or a record" };
            let length = rows.len() - index;
            let advice = format!("Leave it out with `--footer-rows {length}`, or keep it with `--footer-rows 0`.");
            return Err(refusal(row.line, format!("{} could be {choices}", excerpt(&row.raw)), advice));
        }
    }
    Ok(rows.len())
}
