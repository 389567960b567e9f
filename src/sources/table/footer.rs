//! Tells totals, row counts and notes at the end from records. It drops no row on its wording alone, and none silently.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::column::{ColumnStats, is_typed};
use super::{Row, excerpt, refusal};
use crate::error::{Result, Warnings};

/// Without `--footer-rows`, a footer has at most this many rows.
pub const MAX_ROWS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
enum FooterKind {
    /// The row is a count such as `(3 rows)`, or the end of a Markdown fence.
    RowCount,
    Totals,
    Note,
}

fn classify(row: &Row, header: &Row) -> Option<FooterKind> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"^\(\d+ rows?( affected)?\)$|^\d+ rows? (selected|in set)|^```$",
            concat!(
                r"(?i)^((grand |sub[- ]?)?totals?|sum|summe|gesamt|gesamtsumme|totale|totaal|summa)",
                // Any other word after it may make a name, such as `Total Energies`.
                r"( (amount|due|net|gross))?:?( (in )?(?-i:[A-Z]{3})| ?[$€£¥]| ?\(.*\)| ?\[.*\])? ?:?$",
            ),
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let ([row_count, totals], label) = (&*PATTERNS, row.first().1);
    let is_lone = row.filled().count() == 1;
    let is_figure = |cell: &str| !cell.contains(char::is_alphabetic) || is_typed(cell);
    if is_lone && row_count.is_match(label) {
        Some(FooterKind::RowCount)
    } else if header.filled().count() < 2 {
        None
    } else if totals.is_match(label) && row.filled().skip(1).all(|(_, cell)| is_figure(cell)) {
        Some(FooterKind::Totals)
    } else {
        let is_apart = row.after_gap || row.cells.len() == 1;
        (is_lone && label.contains(' ') && (is_apart || label.contains(": "))).then_some(FooterKind::Note)
    }
}

/// Counts the rows at the end that do not look like records.
pub fn length(last: &[Row], header: &Row) -> usize {
    last.iter().rev().take_while(|row| classify(row, header).is_some()).count()
}

/// Fails unless the statistics of the records above show that the footer's rows are not records.
pub fn confirm(
    footer: &[Row],
    header: &Row,
    columns: &[ColumnStats],
    records_have_gaps: bool,
    warnings: &Warnings,
) -> Result<()> {
    let mut is_apart = false;
    for row in footer {
        let (index, label) = row.first();
        is_apart |= (row.after_gap && !records_have_gaps)
            || columns.get(index).is_some_and(ColumnStats::is_typed)
            || match classify(row, header) {
                Some(FooterKind::RowCount) => true,
                Some(FooterKind::Totals) => {
                    columns.iter().enumerate().any(|(index, column)| column.adds_up_to(row.cell(index)))
                }
                Some(FooterKind::Note) | None => label.starts_with("# "),
            };
        let may_be_cut_off = !row.has_ending && row.cells.len() < header.filled_width() && !row.after_gap;
        if !is_apart || (may_be_cut_off && classify(row, header) == Some(FooterKind::Note) && footer.len() == 1) {
            let choices = if may_be_cut_off { "a footer, or a record that is cut off" } else { "a footer or a record" };
            let advice =
                format!("Leave it out with `--footer-rows {}`, or keep it with `--footer-rows 0`.", footer.len());
            return Err(refusal(row.line, format!("{} could be {choices}", excerpt(&row.raw)), advice));
        }
    }
    for row in footer.iter().filter(|row| classify(row, header) != Some(FooterKind::RowCount)) {
        warnings.warn(format!(
            "line {}: {} is left out as a footer; `--footer-rows 0` keeps it",
            row.line,
            excerpt(&row.raw)
        ));
    }
    Ok(())
}
