//! Finds the header among the first rows, below any titles. Where two rows fit, the user must choose.

use super::column::is_typed;
use super::{Options, Row, RowSource, excerpt, footer, refusal};
use crate::error::{Error, Result, Warnings};
use crate::model::notation::is_placeholder;
use crate::sources::lines::MAX_LINE_BYTES;

const SAMPLE_ROWS: usize = 100;

/// Returns the first rows, and the error that ended them early, if one did.
pub fn sample(rows: impl Iterator<Item = Result<Row>>) -> (Vec<Row>, Option<Error>) {
    let (mut sample, mut bytes) = (Vec::new(), 0);
    for row in rows.take(SAMPLE_ROWS) {
        let row = match row {
            Ok(row) => row,
            Err(fault) => return (sample, Some(fault)),
        };
        bytes += row.raw.len();
        sample.push(row);
        if bytes >= MAX_LINE_BYTES {
            break;
        }
    }
    (sample, None)
}

/// Returns `None` if the input has no row at all. `key` has names that the header must have.
pub fn find(
    source: &mut impl RowSource,
    options: &Options,
    key: &[String],
    warnings: &Warnings,
) -> Result<Option<Row>> {
    let named = options.header_row;
    let (mut rows, fault) = sample(source.rows_from(named.unwrap_or(1))?);
    fault.map_or(Ok(()), Err)?;
    let index = match named {
        Some(line) if rows.first().is_none_or(|row| row.line != line) => {
            return Err(refusal(line, "there is no header here", "`--header-row` counts every line, from 1."));
        }
        None if rows.is_empty() => return Ok(None),
        _ if !options.names.is_empty() => {
            let cells = options.names.iter().map(Into::into).collect();
            return Ok(Some(Row { line: named.unwrap_or(0), cells, ..Row::default() }));
        }
        Some(_) => 0,
        None => header_among(&rows, key, warnings)?,
    };
    Ok(Some(rows.swap_remove(index)))
}

/// Returns the rows below the header. It skips a line of dashes under the header, and its repeats in joined files.
pub fn body(source: &mut impl RowSource, header: &Row) -> Result<impl Iterator<Item = Result<Row>>> {
    let is_non_data_row = |row: &Row| {
        (row.line == header.line + 1 && is_rule(row)) || (row.filled_width() > 1 && row.cells == header.cells)
    };
    Ok(source
        .rows_from(header.line)?
        .skip(usize::from(header.line > 0))
        .filter(move |row| !row.as_ref().is_ok_and(is_non_data_row)))
}

/// Collapses white space, since a name that was wrapped or padded to fit its cell is the same name.
pub fn collapse_spaces(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Names that are alike in this form mean the same column.
pub fn folded(name: &str) -> String {
    collapse_spaces(name).to_lowercase()
}

pub fn names_a_date(name: &str) -> bool {
    folded(name).split(|letter: char| !letter.is_alphabetic()).any(|word| word == "date" || word.ends_with("datum"))
}

fn is_rule(row: &Row) -> bool {
    row.filled().all(|(_, cell)| cell.len() > 1 && cell.bytes().all(|byte| b"-+=".contains(&byte)))
}

/// Returns how often the most common value occurs, and that value. The larger value wins a tie.
pub fn most_common(values: &[usize]) -> (usize, usize) {
    values.iter().map(|value| (values.iter().filter(|other| *other == value).count(), *value)).max().unwrap_or_default()
}

fn has_only_names(row: &Row) -> bool {
    let years: Option<Vec<_>> = row.filled().filter(|(_, cell)| is_typed(cell)).map(|(_, cell)| year(cell)).collect();
    // Years that run in order head columns.
    years
        .is_some_and(|years| years.len() != 1 && (years.is_sorted_by(|a, b| a < b) || years.is_sorted_by(|a, b| a > b)))
}

fn year(text: &str) -> Option<u16> {
    text.parse().ok().filter(|year| (1900..=2100).contains(year))
}

/// Returns the index of the header in `rows`, which must not be empty.
fn header_among(rows: &[Row], key: &[String], warnings: &Warnings) -> Result<usize> {
    let has_key = |row: &Row| {
        let has = |name: &String| row.filled().any(|(_, cell)| folded(cell) == folded(name));
        !key.is_empty() && key.iter().all(has)
    };
    let index = after_titles(rows, has_key)?;
    let (header, body) = (&rows[index], &rows[index + 1..]);
    let is_value = |(column, cell): &(usize, &str)| {
        is_typed(cell) && (!has_only_names(header) || body.iter().take(5).all(|row| year(row.cell(*column)).is_some()))
    };
    if let Some((_, value)) = header.filled().find(is_value).filter(|_| !has_key(header)) {
        let problem = format!("this should be the header, but {} looks like a value", excerpt(value));
        let names: Vec<_> = (1..=header.cells.len()).map(|column| format!("column_{column}")).collect();
        let (names, line) = (names.join(","), header.line);
        let under_title = rows[..index].last().map(|title| format!(" --header-row {}", title.line)).unwrap_or_default();
        let advice = format!(
            "If there is no header, name the columns, as in `--names {names}{under_title}`. If this is it, pass `--header-row {line}`."
        );
        return Err(refusal(header.line, problem, advice));
    }
    // A list of names such as `Smith, John` may be one column whose values have commas.
    let is_prose = |row: &Row| row.cells.len() == 1 || (row.cells.len() == 2 && row.raw.contains(", "));
    if index == 1 && !header.after_gap && rows.iter().all(|row| is_prose(row) && has_only_names(row)) {
        return Err(two_headers(&rows[0], header));
    }
    let body = &body[..body.len() - footer::candidates(body, header)];
    let rivals = body.iter().enumerate().take(5).filter(|(index, row)| *index == 0 || row.after_gap);
    match rivals.into_iter().find(|(index, row)| looks_like_header(row, header, &body[index + 1..])) {
        Some((_, rival)) if rival.cells != header.cells => Err(two_headers(header, rival)),
        _ => {
            // A header with few names looks just like a title, if the records have nothing but text.
            let title = rows[..index].last().filter(|title| title.cells.len() > 1);
            if let Some(title) = title.filter(|_| !has_key(header) && typed_columns(header, body) == 0) {
                let (line, shown) = (title.line, excerpt(&title.raw));
                warnings.warn(format!(
                    "line {line}: {shown} is left out as a title; if it is the header, use `--header-row {line}`"
                ));
            }
            Ok(index)
        }
    }
}

/// Returns the index of the first row that is not a title, a comment or a line such as `Printed:,2024-01-02`.
fn after_titles(rows: &[Row], has_key: impl Fn(&Row) -> bool) -> Result<usize> {
    let wide: Vec<_> = rows.iter().filter(|row| row.filled().count() > 1).collect();
    let filled_width = most_common(&wide.iter().map(|row| row.filled_width()).collect::<Vec<_>>()).1;
    let left = wide.iter().map(|row| row.first().0).min().unwrap_or(0);
    let is_comment = |row: &Row| row.raw.starts_with("# ") && row.cells[0].len() > 1;
    let spans = |row: &Row| row.filled_width() >= filled_width && (row.filled().count() > 1 || row.first().0 > left);
    let Some(first_full) = rows.iter().position(|row| spans(row) && !is_comment(row)) else { return Ok(0) };
    if let Some(index) = rows[..=first_full].iter().rposition(|row| has_key(row) && !is_comment(row)) {
        return Ok(index);
    }
    let full = &rows[first_full];
    let heads_values = typed_columns(full, &rows[first_full + 1..]) > 0;
    for (index, row) in rows[..first_full].iter().enumerate() {
        let is_lone = row.filled().count() == 1;
        let is_apart = rows[index + 1..=first_full].iter().any(|later| later.after_gap);
        let is_label = row.first().1.contains(':') || !has_only_names(row);
        if is_comment(row) || is_label || (is_lone && row.cells.len() == 1) {
            continue;
        }
        if !has_only_names(full) {
            // `full` is a record, so this is a header with its last names missing.
            if is_lone && index + 1 < first_full {
                continue;
            }
            return Ok(index);
        }
        // With a field for each column, this may be a header with an unnamed one, above a record of nothing but text.
        if !is_lone && (!is_apart || (row.cells.len() >= filled_width && !heads_values)) {
            return Err(two_headers(row, full));
        }
    }
    Ok(first_full)
}

/// Counts the words of `row` that stand above a column of numbers or dates.
fn typed_columns(row: &Row, below: &[Row]) -> usize {
    let is_typed_below = |column| {
        let values = below.iter().map(|row| row.cell(column)).filter(|cell| !cell.is_empty() && !is_placeholder(cell));
        values.clone().next().is_some() && values.clone().all(is_typed)
    };
    let is_word = |cell: &str| !is_placeholder(cell) && !cell.contains(|letter: char| letter.is_ascii_digit());
    row.filled().filter(|(column, cell)| is_word(cell) && is_typed_below(*column)).count()
}

/// One word above numbers could just mark a missing value. A header of two rows has its first name in both, if they are merged.
fn looks_like_header(row: &Row, header: &Row, below: &[Row]) -> bool {
    let needed = if row.after_gap || row.first() == header.first() { 1 } else { 2 };
    has_only_names(row) && !is_rule(row) && typed_columns(row, below) >= needed
}

fn two_headers(first: &Row, second: &Row) -> Error {
    let problem =
        format!("the header could be {}, or {} on line {}", excerpt(&first.raw), excerpt(&second.raw), second.line);
    refusal(
        first.line,
        problem,
        format!("Say which with `--header-row {}` or `--header-row {}`.", first.line, second.line),
    )
}
