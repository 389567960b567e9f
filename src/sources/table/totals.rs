//! Tells totals and subtotals from records. A total sums the records above it and is unlike them. Its wording only
//! settles what those two leave in doubt.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Row;
use super::column::{ColumnStats, is_typed};
use super::numbers::Sum;
use crate::model::notation::is_placeholder;

const WORDS: [&str; 12] = [
    "total",
    "totals",
    "subtotal",
    "totale",
    "totaal",
    "sum",
    "summa",
    "summe",
    "gesamt",
    "gesamtsumme",
    "zwischensumme",
    "insgesamt",
];
/// A total may reach back over this many earlier ones, or to the top.
const MAX_GROUPS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Record,
    Total,
    Doubtful,
    /// It may be the total of a single record. That is only a doubt once the next group has a total too.
    Suspect,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Blank,
    /// A number, a date or a code.
    Figure,
    Words,
}

impl Shape {
    fn of(text: &str) -> Self {
        match text.bytes().filter(u8::is_ascii_digit).count() {
            0 if text.is_empty() || is_placeholder(text) => Self::Blank,
            _ if text.contains(' ') && has_total_word(text) => Self::Words,
            digits if digits * 4 >= text.len() || (digits > 0 && !text.contains(' ')) => Self::Figure,
            _ => Self::Words,
        }
    }
}

pub struct TotalFinder {
    /// Each column has the number of records with each [`Shape`] in it.
    counts: Vec<[u64; 3]>,
    /// Where a group may start: the top, under the first record, which may be an opening balance, and under each total
    /// that no later one has covered. Each has the columns' sums there, and what the row above it was judged.
    starts: Vec<(Vec<Sum>, Verdict)>,
    has_totals: bool,
    /// The shapes of the row that was judged last.
    shapes: Vec<Shape>,
}

impl TotalFinder {
    pub fn new(width: usize) -> Self {
        let starts = vec![(vec![Sum::default(); width], Verdict::Record)];
        Self { counts: vec![[0; 3]; width], starts, has_totals: false, shapes: Vec::new() }
    }

    /// Counts the row that was judged last among the records. `columns` include it.
    pub fn add_record(&mut self, verdict: Verdict, columns: &[ColumnStats]) {
        self.counts.iter_mut().zip(&self.shapes).for_each(|(counts, shape)| counts[*shape as usize] += 1);
        if self.starts.len() == 1 || verdict == Verdict::Suspect {
            self.start_group(verdict, columns);
        }
    }

    fn start_group(&mut self, under: Verdict, columns: &[ColumnStats]) {
        self.starts.push((columns.iter().map(|column| column.numbers.sum).collect(), under));
    }

    /// Starts a new group after a total, which covers the groups that it sums.
    pub fn add_total(&mut self, row: &Row, columns: &[ColumnStats]) {
        if let Some((start, ..)) = self.summed(row, columns) {
            self.starts.truncate(start + 1);
        }
        self.has_totals = true;
        self.start_group(Verdict::Total, columns);
    }

    /// `columns` describe the records above the row.
    pub fn judge(&mut self, row: &Row, columns: &[ColumnStats], is_last: bool) -> Verdict {
        self.shapes.clear();
        self.shapes.extend((0..columns.len()).map(|column| Shape::of(row.cell(column))));

        let is_unlike = (0..columns.len()).any(|at| self.is_unlike(at));
        let mut labels = row.filled().filter(|(at, _)| self.shapes.get(*at) == Some(&Shape::Words)).take(2);
        let is_worded = labels.any(|(_, label)| has_total_word(label));
        if row.has_total_formula {
            return if is_unlike || is_worded { Verdict::Total } else { Verdict::Doubtful };
        }
        if !(is_unlike || is_worded || is_last) {
            return Verdict::Record;
        }
        // Among dates, `March 2026` is a label.
        for (at, (shape, column)) in self.shapes.iter_mut().zip(columns).enumerate() {
            if *shape == Shape::Figure && column.as_date.is_majority() && !is_typed(row.cell(at)) {
                *shape = Shape::Words;
            }
        }
        let with = |shape| (0..columns.len()).filter(|at| self.shapes[*at] == shape).collect::<Vec<_>>();
        // A date, a code or an id of its own makes a row a record, whatever it adds up to.
        let figures = with(Shape::Figure);
        let is_identified =
            figures.iter().any(|at| self.is_mostly(*at, Shape::Figure) && !self.has_amounts(*at, columns));
        if is_identified && !is_worded {
            return Verdict::Record;
        }
        let is_lead_unlike = self.lead().is_some_and(|lead| self.is_unlike(lead));
        let is_bare = is_worded && row.filled().any(|(_, cell)| is_bare_label(cell));
        let Some((start, sums, addends)) = self.summed(row, columns) else {
            return match is_last && is_bare && !is_identified && with(Shape::Words).len() == 1 && columns.len() > 1 {
                true if is_lead_unlike || row.after_gap => Verdict::Total,
                true => Verdict::Doubtful,
                false => Verdict::Record,
            };
        };
        let others = figures.len() + with(Shape::Words).len() - sums;
        let has_key = with(Shape::Words).iter().any(|&at| columns[at].hints.is_key && !self.is_unlike(at));
        // Two amounts often add up to a third by chance. More amounts, or several columns, seldom do.
        let is_strong = addends > 2 || (addends > 1 && sums > 1) || self.has_totals;
        let verdict = match () {
            _ if is_identified && (addends > 1 || is_bare) => Verdict::Doubtful,
            _ if is_bare || (is_unlike && is_worded && !is_identified) => Verdict::Total,
            _ if !is_identified && addends < 2 && !is_strong && is_unlike && others <= 1 => Verdict::Suspect,
            _ if is_identified || (addends < 2 && !(is_strong && (is_worded || is_unlike))) => Verdict::Record,
            _ if is_unlike && others == 1 && is_strong && has_key => Verdict::Doubtful,
            _ if is_unlike && (others == 0 || (others == 1 && is_strong)) => Verdict::Total,
            _ if is_worded || is_lead_unlike || (is_unlike && others == 1) => Verdict::Doubtful,
            _ if is_last && is_strong && (is_unlike || others <= 1) => Verdict::Doubtful,
            _ => Verdict::Record,
        };
        if verdict == Verdict::Total && self.starts[start].1 == Verdict::Suspect { Verdict::Doubtful } else { verdict }
    }

    fn is_mostly(&self, column: usize, shape: Shape) -> bool {
        self.counts[column][shape as usize] * 2 > self.counts[column].iter().sum()
    }

    /// Whether the row is blank where most records have a value, or has words where most have a figure.
    fn is_unlike(&self, column: usize) -> bool {
        let [blanks, figures, words] = self.counts[column];
        match self.shapes[column] {
            Shape::Blank => figures + words > blanks,
            Shape::Words => self.is_mostly(column, Shape::Figure),
            Shape::Figure => false,
        }
    }

    /// Returns the first column that any record fills.
    fn lead(&self) -> Option<usize> {
        self.counts.iter().position(|[_, figures, words]| figures + words > 0)
    }

    /// A key is no amount, and nor are whole numbers in the first column.
    fn has_amounts(&self, at: usize, columns: &[ColumnStats]) -> bool {
        let ColumnStats { as_number, hints, numbers, .. } = &columns[at];
        as_number.is_most() && !hints.is_key && (numbers.is_quantity || self.lead() != Some(at))
    }

    /// Finds where the records that the row sums start. Returns that, how many columns agree, and the most addends.
    fn summed(&self, row: &Row, columns: &[ColumnStats]) -> Option<(usize, usize, u64)> {
        let amounts = row.filled().filter(|(at, _)| *at < columns.len() && self.has_amounts(*at, columns));
        let amounts: Vec<_> = amounts.filter_map(|(at, text)| Some((at, Sum::of(text, row.form(at))?))).collect();
        let starts = [0].into_iter().chain(self.starts.len().saturating_sub(MAX_GROUPS)..self.starts.len());
        let found = starts.filter_map(|start| {
            let (sums, _) = &self.starts[start];
            let addends = amounts.iter().filter_map(|(at, it)| columns[*at].numbers.sum.matches(&sums[*at], it));
            Some((start, addends.clone().count(), addends.max()?))
        });
        found.max_by_key(|(_, agreeing, _)| *agreeing)
    }
}

pub fn has_total_word(label: &str) -> bool {
    let label = label.to_ascii_lowercase();
    // Few labels have a stem of the words, and looking for one is quick.
    ["tota", "sum", "gesamt"].iter().any(|stem| label.contains(stem))
        && label.split(|letter: char| !letter.is_alphabetic()).any(|word| WORDS.contains(&word))
}

/// Whether the label says no more than `Grand total (USD):`. Any other word may make a name, such as `Total Energies`.
fn is_bare_label(label: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let rest = r"( (amount|due|net|gross))?:?( (in )?(?-i:[A-Z]{3})| ?[$€£¥]| ?\(.*\)| ?\[.*\])? ?:?";
        Regex::new(&format!("(?i)^(grand |sub[- ])?({}){rest}$", WORDS.join("|"))).expect("the pattern is valid")
    });
    PATTERN.is_match(label)
}
