//! The marker: a metadata entry whose id is the commit's sequence number. Ids are unique, so of two commits that were
//! planned from the same state, one fails whole. Reading the markers later shows which one landed.

use jiff::Timestamp;

use crate::google::ranges;
use crate::google::requests::{Place, Requests};
use crate::google::state::SpreadsheetState;
use crate::tab::metadata::{self, CommitStamp, Marker};

/// Longer than a request can be stalled, so that none can land under an id that was freed.
const MARKER_SECONDS: i64 = 600;
/// Kept whatever their age, in case clocks differ; and the most, which take half of the spreadsheet's metadata.
const MARKERS: std::ops::RangeInclusive<usize> = 8..=500;
/// What they take at most, with the one that a commit adds. A marker's text has two words of eight characters.
pub const MAX_CHARACTERS: usize = (*MARKERS.end() + 1) * (metadata::MARKER.len() + 17);

/// Expired markers go first, to make room for the new one. Returns the index of the request that makes it.
pub fn add(requests: &mut Requests, spreadsheet: &mut SpreadsheetState, stamp: &CommitStamp, now: Timestamp) -> usize {
    let expired =
        spreadsheet.markers.iter().take_while(|marker| marker.time < now.as_second() - MARKER_SECONDS).count();
    let kept = (spreadsheet.markers.len() - expired).clamp(*MARKERS.start(), *MARKERS.end());
    for marker in spreadsheet.markers.drain(..spreadsheet.markers.len().saturating_sub(kept)) {
        requests.delete_metadata(ranges::by_id(marker.id));
    }
    let marker =
        Marker { id: metadata::marker_id(stamp.sequence), time: now.as_second(), commit_id: stamp.commit_id.clone() };
    requests.create_metadata(marker.id, metadata::MARKER, marker.encode(), Place::Spreadsheet);
    spreadsheet.markers.push(marker);
    requests.len() - 1
}
