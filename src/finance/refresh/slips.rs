//! Decides which tabs to mend from Stripe. A mend lists a whole stream, so what it could not put right is stored with the
//! reports, and is not tried again at every computation.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::finance::reports::Output;
use crate::flush::Slips;
use crate::google::state::SpreadsheetState;
use crate::model::stream::Stream;
use crate::text::count;

/// What was left of a tab's slips after its last mend, which was on this day.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Left(Slips, Date);

/// By the stream's name.
#[derive(Default, Serialize, Deserialize)]
pub struct Unmended(BTreeMap<String, Left>);

impl Unmended {
    pub fn stored(known: &SpreadsheetState, outputs: &[Output]) -> Self {
        let stored = |output: &Output| Self::deserialize(&known.cursor(&output.stream)?["unmended"]).ok();
        Self(outputs.iter().filter_map(stored).flat_map(|it| it.0).collect())
    }

    /// A deleted row that a listing did not bring back is one that Stripe lacks too. An edit that it did not undo is tried
    /// again the next day.
    pub fn worth_mending(&self, found: &BTreeMap<String, Slips>, today: Date) -> Vec<String> {
        let is_new = |(name, slips): &(&String, &Slips)| match self.0.get(*name) {
            Some(Left(left, day)) => {
                slips.missing > left.missing || slips.edited > if *day == today { left.edited } else { 0 }
            }
            None => **slips != Slips::default(),
        };
        found.iter().filter(is_new).map(|(name, _)| name.clone()).collect()
    }

    pub fn after(self, found: BTreeMap<String, Slips>, mended: &[String], today: Date) -> Self {
        let left = |(name, slips): (String, Slips)| {
            let earlier = self.0.get(&name).filter(|_| !mended.contains(&name));
            (name, Left(slips, earlier.map_or(today, |it| it.1)))
        };
        Self(found.into_iter().filter(|(_, slips)| *slips != Slips::default()).map(left).collect())
    }

    pub fn of<'a>(&self, streams: impl Iterator<Item = &'a Stream>) -> Self {
        Self(streams.filter_map(|it| Some((it.name.clone(), *self.0.get(&it.name)?))).collect())
    }

    /// The `Partial` line of a report that reads this stream's tab.
    pub fn gap(&self, stream: &Stream) -> Option<String> {
        let rows = count(Some(self.0.get(&stream.name)?.0.edited).filter(|&rows| rows > 0)?, "row");
        Some(format!(
            "Without {rows} of {} that people changed and a listing did not mend. Try `--resync`.",
            stream.tab
        ))
    }
}
