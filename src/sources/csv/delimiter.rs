//! Finds the delimiter from the first rows. Where two fit, it asks.

use std::cmp::Reverse;

use super::source::SpooledInput;
use crate::error::Result;
use crate::sources::table::{self, Quoting, Row, excerpt, most_common, refusal};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// A sample holds the first rows, as one delimiter splits them.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
}

/// A fault ends a sample early, and shows again when the table is read.
pub fn find_delimiter(source: &mut SpooledInput, quoting: Option<Quoting>, first_line: u64) -> Result<u8> {
    let take = |&delimiter| {
        Ok(Sample { delimiter, rows: table::sample(source.rows(delimiter, quoting)?.starting_at(first_line)?).0 })
    };
    Ok(choose(DELIMITERS.iter().map(take).collect::<Result<_>>()?)?.delimiter)
}

/// Returns the delimiter that a first line such as Excel's `sep=;` declares.
pub fn declared_delimiter(source: &mut SpooledInput) -> Result<Option<u8>> {
    let first = source.rows(b'\n', Some(Quoting::Double))?.next().and_then(Result::ok).filter(|row| row.line == 1);
    Ok(first.and_then(|row| match row.raw.trim_matches('"').to_ascii_lowercase().as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, rest @ ..] if rest.iter().all(|byte| byte == delimiter) => Some(*delimiter),
        _ => None,
    }))
}

impl Sample {
    /// Returns how many rows the delimiter splits, how many of those have the most common width, and that width.
    fn score(&self) -> (usize, usize, usize) {
        let widths: Vec<_> = self.rows.iter().map(|row| row.cells.len()).filter(|width| *width > 1).collect();
        let (agreeing, width) = most_common(&widths);
        // A rare `;` or `|` in a file of one column is part of a value.
        let is_rare = self.delimiter != b',' && widths.len() * 2 < self.rows.len();
        if is_rare && self.rows[0].cells.len() == 1 && widths.len() < 2 {
            (0, 0, 0)
        } else {
            (widths.len(), agreeing, width)
        }
    }
}

fn choose(mut samples: Vec<Sample>) -> Result<Sample> {
    samples.sort_by_cached_key(|sample| Reverse(sample.score()));
    if let [best, rival, ..] = &samples[..]
        && best.score() == rival.score()
        && let Some(row) = best.rows.iter().find(|row| row.cells.len() > 1)
    {
        let [one, other] = [best, rival].map(|sample| char::from(sample.delimiter));
        let problem = format!("{} splits as well at {one:?} as at {other:?}", excerpt(&row.raw));
        return Err(refusal(row.line, problem, format!("Say which, as in `--delimiter {other:?}`.")));
    }
    Ok(samples.swap_remove(0))
}
