//! The requests at the head of a commit that make the whole batch fail if its rows have changed since they were read.
//!
//! The API has no such request. But a batch is atomic, and the size of a grid can be made to depend on cell values.
//! [`expectation`] says which cells matter, and [`comparison`] turns them into requests. Nothing here does I/O.

mod block;
mod comparison;
mod expectation;
mod marks;
mod self_test;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use google_sheets4::FieldMask;
use google_sheets4::api::{DuplicateSheetRequest, GridRange, NamedRange, UpdateNamedRangeRequest};

pub use self::block::{Block, Shape};
pub use self::comparison::{Comparison, NoRoom};
pub use self::expectation::{Allowance, CopyMethod, Expectation, copy_method};
pub use self::self_test::SelfTest;
use crate::google::ranges;
use crate::google::requests::{NewSheet, Requests};
use crate::google::state::new_sheet_id;
use crate::model::grid::{Row, Span};
use crate::tab::metadata;

pub struct Precondition {
    /// How each tab's cells can be copied, by sheet id.
    copy_method: BTreeMap<i32, CopyMethod>,
    /// The spreadsheet's named ranges, if a tab may be duplicated.
    names: Vec<NamedRange>,
    pub comparisons: Vec<Comparison>,
}

/// Where a precondition's requests are in their batch. A refusal names an index, and its text can be localised.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub requests: Range<usize>,
    /// The requests that add a temporary tab, each with the cells that all temporary tabs then take.
    pub allocations: Vec<(usize, u64)>,
    /// The digest is the same for two commits that expect the same cells.
    pub digest: u64,
}

impl Precondition {
    /// `room` is how many cells the temporary tabs may take at once.
    pub fn new(expectations: Vec<Expectation>, names: Vec<NamedRange>, room: u64) -> Result<Self, NoRoom> {
        let duplicated: u64 = expectations.iter().map(|expectation| expectation.copy_method.cells()).sum();
        let room = room.checked_sub(duplicated).ok_or(NoRoom)?;
        let mut copy_method = BTreeMap::new();
        let mut blocks = Vec::new();
        for expectation in expectations {
            copy_method.insert(expectation.sheet, expectation.copy_method);
            blocks.extend(expectation.blocks);
        }
        Ok(Self { copy_method, names, comparisons: Comparison::pack(blocks, room)? })
    }

    /// Whether a tab's filter is out of the way during the comparison, which then cannot show that rows are visible.
    pub fn bypasses_filter(&self, sheet: i32) -> bool {
        self.copy_method.get(&sheet).is_some_and(|copy_method| *copy_method != CopyMethod::Direct)
    }

    /// `staged` has the scratch tabs that earlier calls have filled, by the digest of their comparison.
    pub fn write(&self, requests: &mut Requests, staged: &BTreeMap<u64, i32>) -> Placement {
        let mut placement = Placement { requests: requests.len()..requests.len(), ..Placement::default() };
        let mut duplicates = BTreeMap::new();
        let mut duplicated_cells = 0;
        for (&sheet, copy_method) in &self.copy_method {
            match copy_method {
                CopyMethod::Direct => {}
                CopyMethod::LiftFilter(_) => requests.clear_filter(sheet),
                CopyMethod::Duplicate { cells } => {
                    duplicated_cells += cells;
                    let note_allocation = |index| placement.allocations.push((index, duplicated_cells));
                    let duplicate = self.duplicate(requests, sheet, note_allocation);
                    requests.clear_filter(duplicate);
                    duplicates.insert(sheet, duplicate);
                }
            }
        }
        for comparison in &self.comparisons {
            let digest = comparison.digest();
            let scratch = staged.get(&digest).copied().unwrap_or_else(|| {
                placement.allocations.push((requests.len(), duplicated_cells + comparison.cells()));
                comparison.add_scratch_tab(requests)
            });
            comparison.compare(requests, scratch, |sheet| duplicates.get(&sheet).copied().unwrap_or(sheet));
            placement.digest = placement.digest.rotate_left(1) ^ digest;
        }
        for copy_method in self.copy_method.values() {
            if let CopyMethod::LiftFilter(filter) = copy_method {
                requests.set_filter(filter);
            }
        }
        duplicates.into_values().for_each(|duplicate| requests.delete_sheet(duplicate));
        placement.requests.end = requests.len();
        placement
    }

    /// A duplicate gets copies of its tab's named ranges, which would outlive it where nobody can list or delete them.
    /// The names therefore point at a tab of one cell while it is made. Returns the duplicate's id.
    fn duplicate(&self, requests: &mut Requests, sheet: i32, mut note_allocation: impl FnMut(usize)) -> i32 {
        let is_on_tab = |named: &&NamedRange| named.range.as_ref().is_some_and(|it| it.sheet_id.unwrap_or(0) == sheet);
        let names: Vec<_> = self.names.iter().filter(is_on_tab).collect();
        let point = |named: &NamedRange, range: Option<GridRange>| UpdateNamedRangeRequest {
            named_range: Some(NamedRange { range, ..named.clone() }),
            fields: Some(FieldMask::new(&["range"])),
        };
        let (aside, duplicate) = (new_sheet_id(), new_sheet_id());
        if !names.is_empty() {
            let title = metadata::new_hidden_title();
            note_allocation(requests.len());
            requests.add_sheet(&NewSheet {
                id: aside,
                title: &title,
                height: 1,
                width: 1,
                frozen_rows: 0,
                hidden: true,
            });
        }
        let cell = ranges::block(aside, Span::one(Row::FIRST), Span::first(1));
        names.iter().for_each(|named| requests.push(point(named, Some(cell.clone()))));
        note_allocation(requests.len());
        requests.push(DuplicateSheetRequest {
            source_sheet_id: Some(sheet),
            new_sheet_id: Some(duplicate),
            new_sheet_name: Some(metadata::new_hidden_title()),
            insert_sheet_index: None,
        });
        names.iter().for_each(|named| requests.push(point(named, named.range.clone())));
        if !names.is_empty() {
            requests.delete_sheet(aside);
        }
        duplicate
    }
}
