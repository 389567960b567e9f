//! The requests at the head of a commit that make the whole batch fail if its rows have changed since they were read.
//!
//! The API has no such request. But a batch is atomic, and the size of a grid can be made to depend on cell values.
//! [`expectation`] says which cells matter, and [`comparison`] turns them into requests. Nothing here does I/O.

mod comparison;
mod expectation;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use google_sheets4::api::DuplicateSheetRequest;

pub use self::comparison::{Comparison, NoRoom};
pub use self::expectation::{Block, CopyMethod, Expectation, Shape, copy_method};
use crate::google::requests::{NewSheet, Requests};
use crate::google::state::new_sheet_id;
use crate::model::cell::Value;
use crate::model::grid::{Column, Row, Span};
use crate::tab::metadata;

pub struct Precondition {
    /// How each tab's cells can be copied, by sheet id.
    copy_method: BTreeMap<i32, CopyMethod>,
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
    pub fn new(expectations: Vec<Expectation>, room: u64) -> Result<Self, NoRoom> {
        let duplicated: u64 = expectations.iter().map(|expectation| expectation.copy_method.cells()).sum();
        let room = room.checked_sub(duplicated).ok_or(NoRoom)?;
        let marks_case = expectations.iter().any(|expectation| expectation.is_case_sensitive);
        let mut copy_method = BTreeMap::new();
        let mut blocks = Vec::new();
        for expectation in expectations {
            copy_method.insert(expectation.sheet, expectation.copy_method);
            blocks.extend(expectation.blocks);
        }
        Ok(Self { copy_method, comparisons: Comparison::pack(blocks, room, marks_case)? })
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
                    let duplicate = new_sheet_id();
                    duplicated_cells += cells;
                    placement.allocations.push((requests.len(), duplicated_cells));
                    requests.push(DuplicateSheetRequest {
                        source_sheet_id: Some(sheet),
                        new_sheet_id: Some(duplicate),
                        new_sheet_name: Some(metadata::new_hidden_title()),
                        insert_sheet_index: None,
                    });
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
}

/// A true comparison, which must pass, and then a false one, which must fail the batch.
pub struct SelfTest {
    pub body: Bytes,
    /// The only request at which a working precondition is refused.
    pub deciding_request: usize,
    /// The requests that add a tab, which a full spreadsheet refuses.
    pub allocations: Vec<usize>,
}

impl SelfTest {
    /// The most cells that its tabs take at once.
    pub const CELLS: u64 = 2 + 5 * 3;

    pub fn new() -> Self {
        let mut requests = Requests::default();
        let source = new_sheet_id();
        let title = metadata::new_hidden_title();
        let column = |key: &str| vec![vec![Value::Number(1.5)], vec![Value::text(key)]];
        let mut allocations = vec![requests.len()];
        requests.add_sheet(&NewSheet { id: source, title: &title, height: 2, width: 1, frozen_rows: 0, hidden: true });
        requests.values(source, Row::FIRST, Column::FIRST, &column("Key"));

        let mut deciding_request = 0;
        // The false one differs only in letter case, which is the hardest difference to see.
        for key in ["Key", "key"] {
            let block = Block {
                sheet: source,
                top: Row::FIRST,
                columns: Span::first(1),
                expected: column(key),
                shape: Shape::Cells,
            };
            let comparison = Comparison::from_block(block);
            allocations.push(requests.len());
            let scratch = comparison.add_scratch_tab(&mut requests);
            deciding_request = comparison.compare(&mut requests, scratch, |sheet| sheet);
        }
        requests.delete_sheet(source);
        Self { body: requests.finish(&[]), deciding_request, allocations }
    }
}
