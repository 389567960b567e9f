//! Rectangles of cells, and how positions move. Indexes count from zero and ends are exclusive.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Axis {
    Rows,
    Columns,
}

impl Axis {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Rows => "row",
            Self::Columns => "column",
        }
    }
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A `GridRange`, where a missing index means "to the edge".
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct GridRange {
    #[serde(skip_serializing_if = "is_default")]
    pub sheet_id: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_row_index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_row_index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_column_index: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_column_index: Option<u32>,
}

impl GridRange {
    pub fn whole(sheet_id: i32) -> Self {
        Self { sheet_id, ..Self::default() }
    }

    pub fn bounds(&mut self, axis: Axis) -> (&mut Option<u32>, &mut Option<u32>) {
        match axis {
            Axis::Rows => (&mut self.start_row_index, &mut self.end_row_index),
            Axis::Columns => (&mut self.start_column_index, &mut self.end_column_index),
        }
    }

    /// The cells meant in a grid of this size, without clipping.
    pub fn within(&self, rows: usize, columns: usize) -> Area {
        let span = |start: Option<u32>, end: Option<u32>, size: usize| {
            let start = start.unwrap_or(0) as usize;
            start..end.map_or(size.max(start), |end| end as usize)
        };
        Area {
            sheet: self.sheet_id,
            rows: span(self.start_row_index, self.end_row_index, rows),
            columns: span(self.start_column_index, self.end_column_index, columns),
        }
    }

    /// Follows a shift on `sheet`, and says whether any of the range is left.
    pub fn follow(&mut self, sheet: i32, axis: Axis, shift: &Shift) -> bool {
        if self.sheet_id != sheet {
            return true;
        }
        let (start, end) = self.bounds(axis);
        let first = start.unwrap_or(0) as usize;
        let Some(last) = *end else {
            *start = start.map(|_| shift.open_start(first) as u32);
            return true;
        };
        let Some(span) = shift.span(first..last as usize) else { return false };
        (*start, *end) = (Some(span.start as u32), Some(span.end as u32));
        true
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Area {
    pub sheet: i32,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Area {
    pub fn along(&self, axis: Axis) -> &Range<usize> {
        if axis == Axis::Rows { &self.rows } else { &self.columns }
    }

    /// The same area with another span along one axis.
    pub fn with(&self, axis: Axis, span: Range<usize>) -> Self {
        if axis == Axis::Rows { Self { rows: span, ..self.clone() } } else { Self { columns: span, ..self.clone() } }
    }

    /// The area that lies so many rows and columns away, on the tab `sheet`.
    pub fn moved(&self, sheet: i32, by: [isize; 2]) -> Self {
        let moved = |span: &Range<usize>, by| span.start.wrapping_add_signed(by)..span.end.wrapping_add_signed(by);
        Self { sheet, rows: moved(&self.rows, by[0]), columns: moved(&self.columns, by[1]) }
    }

    pub fn cell_count(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        self.sheet == other.sheet && meet(&self.rows, &other.rows) && meet(&self.columns, &other.columns)
    }

    pub fn contains(&self, other: &Self) -> bool {
        let covers = |a: &Range<usize>, b: &Range<usize>| a.start <= b.start && b.end <= a.end;
        self.sheet == other.sheet && covers(&self.rows, &other.rows) && covers(&self.columns, &other.columns)
    }

    pub fn grid_range(&self) -> GridRange {
        GridRange {
            sheet_id: self.sheet,
            start_row_index: Some(self.rows.start as u32),
            end_row_index: Some(self.rows.end as u32),
            start_column_index: Some(self.columns.start as u32),
            end_column_index: Some(self.columns.end as u32),
        }
    }
}

/// A change to the rows or to the columns of one tab.
pub enum Shift {
    Insert(Range<usize>),
    Delete(Range<usize>),
    /// The destination counts positions before the source is taken out.
    Move(Range<usize>, usize),
}

impl Shift {
    /// Where a line ends up, unless it is deleted.
    pub fn index(&self, at: usize) -> Option<usize> {
        Some(match self {
            Self::Insert(new) if at >= new.start => at + new.len(),
            Self::Delete(gone) if gone.contains(&at) => return None,
            Self::Delete(gone) if at >= gone.end => at - gone.len(),
            Self::Move(from, to) if from.contains(&at) => {
                at - from.start + if *to > from.start { to - from.len() } else { *to }
            }
            Self::Move(from, to) if (from.end..*to).contains(&at) => at - from.len(),
            Self::Move(from, to) if (*to..from.start).contains(&at) => at + from.len(),
            _ => at,
        })
    }

    /// Where a span that runs to the edge now starts.
    pub fn open_start(&self, start: usize) -> usize {
        self.span(start..usize::MAX / 2).map_or(start, |span| span.start)
    }

    /// A span grows with lines put inside it, and shrinks as lines leave.
    pub fn span(&self, span: Range<usize>) -> Option<Range<usize>> {
        if span.is_empty() {
            return Some(span);
        }
        match self {
            Self::Delete(gone) => {
                let edge = |at: usize| at - (at.clamp(gone.start, gone.end) - gone.start);
                Some(edge(span.start)..edge(span.end)).filter(|left| !left.is_empty())
            }
            Self::Move(from, _) if span.start < from.start || span.end > from.end => {
                let to = self.index(from.start)?;
                if span.start <= from.start.min(to) && from.end.max(to + from.len()) <= span.end {
                    return Some(span);
                }
                Self::Insert(to..to + from.len()).span(Self::Delete(from.clone()).span(span)?)
            }
            _ => Some(self.index(span.start)?..self.index(span.end - 1)? + 1),
        }
    }

    /// Applies the shift to a map whose keys are lines.
    pub fn rekey<T>(&self, items: &mut BTreeMap<usize, T>) {
        *items = std::mem::take(items).into_iter().filter_map(|(at, item)| Some((self.index(at)?, item))).collect();
    }

    /// Applies the shift to a list whose missing tail stands for default items.
    pub fn rearrange<T: Clone + Default>(&self, items: &mut Vec<T>) {
        let len = items.len();
        match self {
            Self::Insert(new) if new.start < len => {
                items.splice(new.start..new.start, std::iter::repeat_n(T::default(), new.len()));
            }
            Self::Delete(gone) if gone.start < len => drop(items.drain(gone.start..gone.end.min(len))),
            Self::Move(from, to) if from.start.min(*to) < len => {
                items.resize(len.max(from.end).max(*to), T::default());
                if *to < from.start {
                    items[*to..from.end].rotate_right(from.len());
                } else {
                    items[from.start..*to].rotate_left(from.len());
                }
            }
            _ => {}
        }
    }
}
