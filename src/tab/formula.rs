//! The row references in people's formulas. Nothing here evaluates one.

use crate::model::grid::{Insertion, PlannedRow, Position, Row, Span};

/// One end of an A1 reference.
#[derive(Clone, Copy)]
struct Reference {
    /// The row's index. It is signed, since filling up can take a reference past the top of the grid.
    pub row: i64,
    pub absolute: bool,
    pub on_another_tab: bool,
    /// The row that the range starts in, if this is the end of one.
    pub range_start: Option<i64>,
}

/// Whether a header's formula is that of our column of links or of the TypeScript connector's, however a locale or a
/// move has respelt it.
pub fn is_links(formula: &str) -> bool {
    let forms = [("=ARRAYFORMULA({", r#""Open"))})"#), (r#"={"Open";ARRAYFORMULA("#, r#""Open")))}"#)];
    formula.contains(r#"HYPERLINK("https://"#)
        && forms.iter().any(|(start, end)| formula.starts_with(start) && formula.ends_with(end))
}

/// The formula with each referenced row replaced. Quoted text and the names of tabs, Tables and their columns stay.
fn map_rows(formula: &str, mut new_row: impl FnMut(Reference) -> i64) -> String {
    let in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$' | '.');
    let mut out = String::new();
    let mut rest = formula;
    let mut on_another_tab = false;
    let mut last_row = None;
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => rest[1..].find(first).map_or(rest.len(), |end| end + 2),
            '[' => rest.find(']').map_or(rest.len(), |end| end + 1),
            _ if in_word(first) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        let ends_range = out.ends_with(':');
        on_another_tab = out.ends_with('!') || (on_another_tab && (ends_range || token == ":"));
        let prefix = token.trim_end_matches(|c: char| c.is_ascii_digit());
        let letters = prefix.trim_matches('$');
        let names_cell = (1..=3).contains(&letters.len()) && letters.bytes().all(|b| b.is_ascii_alphabetic());
        let names_row = letters.is_empty() && (ends_range || after.starts_with(':'));
        let range_start = last_row.take_if(|_| token != ":").filter(|_| ends_range);
        match token[prefix.len()..].parse::<u32>() {
            Ok(number) if (names_cell || names_row) && !after.starts_with(['(', '!', '[']) => {
                let row = i64::from(number) - 1;
                last_row = Some(row);
                match new_row(Reference { row, absolute: prefix.ends_with('$'), on_another_tab, range_start }) {
                    ..0 => out.push_str("#REF!"),
                    row => out.push_str(&format!("{prefix}{}", row + 1)),
                }
            }
            _ => out.push_str(token),
        }
        rest = after;
    }
    out
}

/// The formula as it reads once the rows are inserted in its tab.
pub fn after_insertion(formula: &str, inserted: Insertion) -> String {
    let planned = |index: i64| inserted.as_planned(Row::from_index(index.max(0) as u32)).index().into();
    map_rows(formula, |reference| if reference.on_another_tab { reference.row } else { planned(reference.row) })
}

/// The formula as filling down by `rows` would leave it.
pub fn filled(formula: &str, rows: i64) -> String {
    map_rows(formula, |reference| if reference.absolute { reference.row } else { reference.row + rows })
}

/// The formula of a record that moves: what pointed at its row follows it, and the rest stays put.
pub fn carried(formula: &str, from: PlannedRow, to: PlannedRow) -> String {
    map_rows(formula, |reference| {
        if reference.row == i64::from(from.index()) && !reference.on_another_tab {
            to.index().into()
        } else {
            reference.row
        }
    })
}

/// The formula with each range that covers all the `records` reaching down to the row above `end`.
pub fn widened(formula: &str, records: Span<PlannedRow>, end: PlannedRow) -> String {
    let [first, last, new_last] = [records.start, records.end - 1, end - 1].map(|row| i64::from(row.index()));
    map_rows(formula, |Reference { row, on_another_tab, range_start, .. }| {
        let covers_records = range_start.is_some_and(|start| start <= first) && row >= last.max(first);
        if covers_records && !on_another_tab { row.max(new_last) } else { row }
    })
}

fn references(formula: &str) -> Vec<Reference> {
    let mut found = Vec::new();
    map_rows(formula, |reference| {
        found.push(reference);
        reference.row
    });
    found
}

pub fn points_at(formula: &str, row: Row) -> bool {
    references(formula).iter().any(|reference| reference.row == i64::from(row.index()) && !reference.absolute)
}

/// Whether `carried` and `filled` do the same to a formula in `row`, so that a paste moves it as its record needs.
pub fn survives_paste(formula: &str, row: Row) -> bool {
    let is_own_row = |reference: &Reference| reference.row == i64::from(row.index()) && !reference.on_another_tab;
    references(formula).iter().all(|reference| is_own_row(reference) != reference.absolute)
}

/// Whether the formula has a reference such as `Table1[amount]`. The API can copy such a formula, but writing it gives
/// a parse error.
pub fn has_table_reference(formula: &str) -> bool {
    let mut quote = None;
    formula.chars().any(|letter| {
        match quote {
            None if matches!(letter, '"' | '\'') => quote = Some(letter),
            Some(opening) if opening == letter => quote = None,
            _ => {}
        }
        quote.is_none() && letter == '['
    })
}

/// Whether the formula works on its own row, by an A1 reference or by a Table's column.
pub fn is_per_row(formula: &str, row: Row) -> bool {
    points_at(formula, row) || (has_table_reference(formula) && !is_total(formula, row))
}

/// Whether the formula takes in a range and nothing of its own row, as a total does.
pub fn is_total(formula: &str, row: Row) -> bool {
    const AGGREGATES: [&str; 9] =
        ["=SUM", "=SUBTOTAL", "=AVERAGE", "=MEDIAN", "=MIN", "=MAX", "=COUNT", "=COUNTA", "=COUNTUNIQUE"];
    let takes_range = if has_table_reference(formula) {
        formula.split_once('(').is_some_and(|(name, _)| AGGREGATES.iter().any(|known| known.eq_ignore_ascii_case(name)))
    } else {
        formula.contains(':') && !formula.contains("://")
    };
    takes_range && !points_at(formula, row)
}

pub fn is_array(formula: &str) -> bool {
    formula.starts_with("={") || formula.get(..13).is_some_and(|start| start.eq_ignore_ascii_case("=ARRAYFORMULA"))
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn filling_moves_relative_rows_only() {
        for (formula, wanted) in [
            ("=B2*$C$1+$D2+E$2", "=B5*$C$1+$D5+E$2"),
            (r#"=LOG10(A2)&"B2 ""C3"""&'Q1 A1'!B2"#, r#"=LOG10(A5)&"B2 ""C3"""&'Q1 A1'!B5"#),
            ("=SUM(B2:B)+SUM(2:2)+FY2024!A1+1.5E3", "=SUM(B5:B)+SUM(5:5)+FY2024!A4+1.5E3"),
            ("=SINGLE(Tab1[Q1])*B2*1,5", "=SINGLE(Tab1[Q1])*B5*1,5"),
        ] {
            assert_eq!(filled(formula, 3), wanted);
        }
    }

    #[test]
    fn a_tables_row_formulas_are_told_from_its_totals() {
        for (formula, is_row_formula, is_table_total) in [
            ("=UPPER(Table1[name])", true, false),
            ("=Table1[a: b]/SUM(Table1[a: b])", true, false),
            ("=subtotal(109;Table1[amount])", false, true),
            (r#"=REGEXMATCH('[x]'!A9;"a[bc]")"#, false, false),
        ] {
            let found = (is_per_row(formula, Row::FIRST), is_total(formula, Row::FIRST));
            assert_eq!(found, (is_row_formula, is_table_total), "{formula}");
        }
    }

    #[test]
    fn only_ranges_over_all_the_records_are_widened() {
        let records = Span::new(PlannedRow::FIRST + 1, PlannedRow::FIRST + 5);
        for (formula, wanted) in [
            ("=SUM(B2:B5)/COUNT($B$1:$C$6)+SUM(2:5)", "=SUM(B2:B7)/COUNT($B$1:$C$7)+SUM(2:7)"),
            ("=SUM(B3:B5;B2:B4;B2:B9;B2:B;B:B5)+B2+B5", "=SUM(B3:B5;B2:B4;B2:B9;B2:B;B:B5)+B2+B5"),
            (r#"=SUM(Other!B2:B5;B2:INDEX(B5;1))&"B2:B5""#, r#"=SUM(Other!B2:B5;B2:INDEX(B5;1))&"B2:B5""#),
        ] {
            assert_eq!(widened(formula, records, PlannedRow::FIRST + 7), wanted);
        }
    }

    #[test]
    fn carrying_moves_only_references_to_the_own_row() {
        assert_eq!(
            carried("=B9*Rates!B9+SUM(Rates!A9:B9)+C3", PlannedRow::FIRST + 8, PlannedRow::FIRST + 1),
            "=B2*Rates!B9+SUM(Rates!A9:B9)+C3"
        );
    }
}
