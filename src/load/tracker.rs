//! What a run has seen of each stream's load, and whether the input can be trusted to be the whole data.

use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashSet};
use indexmap::IndexMap;

use super::generation::{COLUMN, TabGenerations};
use super::mass_delete::NO_RECORDS;
use crate::error::Warnings;
use crate::google::state::SpreadsheetState;
use crate::model::batch::Intent;
use crate::model::change::{Change, Op};
use crate::model::event::Evidence;
use crate::model::key::Key;
use crate::model::stream::{SourceKind, Stream};
use crate::plan::Tally;

/// How a source has ended a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadEnd {
    /// A failed command prints nothing, so a mirror that saw no record may delete no row, unless it `may_be_empty`.
    Confirmed { may_be_empty: bool },
    /// A failure of the source would look the same, so the mass-delete rule applies.
    Presumed,
    /// A change feed has ended, which says nothing of the records that it did not name.
    OfFeed,
}

/// One stream's load so far.
pub struct Load {
    pub stream: Arc<Stream>,
    pub intent: Intent,
    pub ending: Option<LoadEnd>,
    /// What the load has done to the tab.
    pub tally: Tally,
    /// Input with nothing but deletes is as good as empty.
    pub has_records: bool,
    pub has_skipped: bool,
    /// How many whole records have come, repeats included, less the deletes.
    pub rows: u64,
    /// Input was skipped that may hold any of the tab's records, so no row may go for being absent.
    pub may_lack_records: bool,
    /// The digests of the keys that a mirror, or a conversion of a service's tab, has seen. A collision can only spare a row.
    seen: HashSet<u64>,
    blank_generation: BlankGeneration,
}

/// The generation that a blank cell stands for, for as long as the tab has no column of generations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BlankGeneration {
    NotLookedUp,
    Is(i64),
    HasColumn,
}

impl Load {
    fn new(stream: &Arc<Stream>, intent: Intent) -> Self {
        Self {
            stream: stream.clone(),
            intent,
            ending: None,
            tally: Tally::default(),
            has_records: false,
            has_skipped: false,
            rows: 0,
            may_lack_records: false,
            seen: HashSet::new(),
            blank_generation: BlankGeneration::NotLookedUp,
        }
    }

    /// `stream` is the source's last description of it.
    pub fn end(&mut self, stream: &Arc<Stream>, ending: LoadEnd) {
        if self.intent != Intent::Changes {
            self.has_records |= ending == LoadEnd::Confirmed { may_be_empty: true };
            (self.stream, self.ending) = (stream.clone(), Some(ending));
        }
    }

    /// Why the load may take away no row at all, unless the user allows it.
    pub fn doubt(&self) -> Option<&'static str> {
        match self.ending {
            Some(LoadEnd::OfFeed) => {
                Some("a change feed names only the records that changed, unless it starts with a snapshot")
            }
            _ if self.intent == Intent::Mirror && !self.has_records => Some(NO_RECORDS),
            _ => None,
        }
    }

    pub fn has_seen(&self, key: &Key) -> bool {
        self.seen.contains(&key.digest())
    }

    /// Takes note of a change, and adds the stream's generation to it unless a blank cell says as much. `tabs` are as
    /// the run found them, and only a stream with generations needs them.
    pub fn see(&mut self, stream: &Stream, change: &mut Change, tabs: Option<&SpreadsheetState>) {
        self.has_records |= !change.op.deletes();
        self.rows = (self.rows + u64::from(change.op == Op::Put)).saturating_sub(u64::from(change.op.deletes()));
        self.stamp(stream, change, tabs);
        self.see_key(change.key.as_ref());
    }

    fn see_key(&mut self, key: Option<&Key>) {
        if self.intent == Intent::Mirror
            || (self.intent == Intent::Replace && matches!(self.stream.source, SourceKind::Service(_)))
        {
            self.seen.extend(key.map(Key::digest));
        }
    }

    fn stamp(&mut self, stream: &Stream, change: &mut Change, tabs: Option<&SpreadsheetState>) {
        let has_row = matches!(change.op, Op::Put | Op::Patch | Op::Amend);
        let Some((load, tabs)) = stream.generation.zip(tabs).filter(|_| self.intent != Intent::Replace && has_row)
        else {
            return;
        };
        if self.blank_generation == BlankGeneration::NotLookedUp {
            self.blank_generation = match tabs.own_tab(stream) {
                Some((_, tab)) if tab.ordinal(COLUMN).is_some() => BlankGeneration::HasColumn,
                tab => {
                    BlankGeneration::Is(tab.map_or(load.first, |(_, tab)| TabGenerations::of(load, tab, false).base))
                }
            };
        }
        if self.blank_generation != BlankGeneration::Is(load.current) {
            self.blank_generation = BlankGeneration::HasColumn;
            change.fields.push(load.field());
        }
    }

    /// Takes note of a skipped record. Returns the change that keeps its row under `replace` or in a new generation.
    pub fn skip(&mut self, stream: &Stream, key: Option<Key>, tabs: Option<&SpreadsheetState>) -> Option<Change> {
        self.has_skipped = true;
        self.may_lack_records |= key.is_none() && !stream.key.is_empty();
        self.see_key(key.as_ref());
        if self.intent == Intent::Replace {
            return Some(Change { op: Op::Patch, ..Change::sweep(key?) });
        }
        let mut change = Change { op: Op::Amend, ..Change::sweep(key?) };
        self.stamp(stream, &mut change, tabs);
        (!change.fields.is_empty()).then_some(change)
    }
}

/// The order to delete a stream's old generations, after the changes that came before it.
pub struct Retirement {
    pub stream: Arc<Stream>,
    /// The source has said that the load is whole, and no record of it was skipped.
    pub is_confirmed: bool,
    /// The generation of a load that has ended with no word on whether it is whole.
    pub unproven: Option<i64>,
}

impl Retirement {
    /// The source may have begun its next load before this one's rows are retired, and that load's rows are not old.
    pub fn spare_later_loads(&mut self, streams: &[Arc<Stream>]) {
        let latest = streams.iter().find(|it| it.name == self.stream.name).and_then(|it| it.generation);
        if let Some((own, latest)) = Arc::make_mut(&mut self.stream).generation.as_mut().zip(latest) {
            own.current = own.current.max(latest.current);
        }
    }
}

/// The loads of a run, by the name of their stream.
#[derive(Default)]
pub struct Loads {
    streams: IndexMap<String, Load, DefaultHashBuilder>,
    /// A line was skipped that could not be read at all, and so may belong to any stream.
    pub has_unreadable: bool,
}

impl Loads {
    /// The stream's load, which starts with its first event unless `begin` has started it.
    pub fn of(&mut self, stream: &Arc<Stream>) -> &mut Load {
        let index = self
            .streams
            .get_index_of(&stream.name)
            .unwrap_or_else(|| self.streams.insert_full(stream.name.clone(), Load::new(stream, Intent::of(stream))).0);
        &mut self.streams[index]
    }

    /// Starts a load with another intent than the stream's mode gives, as a resync does.
    pub fn begin(&mut self, stream: &Arc<Stream>, intent: Intent) {
        self.streams.insert(stream.name.clone(), Load::new(stream, intent));
    }

    /// Adds what a flush has done to a stream, and returns the sum since its load began.
    pub fn count(&mut self, stream: &str, tally: Tally) -> Tally {
        self.streams.get_mut(stream).map_or(tally, |load| {
            load.tally += tally;
            load.tally
        })
    }

    /// Takes the loads that have ended. The next event of such a stream starts a new one.
    pub fn take_ended(&mut self) -> Vec<Load> {
        let ended = self.streams.extract_if(.., |_, load| load.ending.is_some());
        ended.map(|(_, load)| Load { may_lack_records: load.may_lack_records || self.has_unreadable, ..load }).collect()
    }

    /// Returns `None`, with a warning, if the load cannot show which rows are old. `tabs` are as the run found them.
    pub fn retirement(
        &mut self,
        stream: &Arc<Stream>,
        evidence: Evidence,
        tabs: Option<&SpreadsheetState>,
        warnings: &Warnings,
    ) -> Option<Retirement> {
        tabs.into_iter().for_each(|tabs| warn_of_unnumbered_rows(stream, tabs, warnings));
        if self.has_unreadable || self.of(stream).may_lack_records {
            warnings.warn(format!(
                "stream {:?}: old rows stay, since the key of a skipped record could not be read",
                stream.name
            ));
            return None;
        }
        let is_confirmed = evidence == Evidence::Confirmed && !self.of(stream).has_skipped;
        let unproven = stream.generation.filter(|_| evidence == Evidence::Inconclusive).map(|load| load.current);
        Some(Retirement { stream: stream.clone(), is_confirmed, unproven })
    }
}

/// Whether a tab must be written even if no record comes, so that it learns the stream's first generation.
pub fn needs_first_generation(stream: &Stream, tabs: &SpreadsheetState) -> bool {
    tabs.own_tab(stream).is_none_or(|(_, tab)| tab.sections.get::<TabGenerations>().is_none())
}

/// The first numbered load cannot be told from an increment, so it spares the rows that were there. `tabs` are as the run
/// found them.
fn warn_of_unnumbered_rows(stream: &Stream, tabs: &SpreadsheetState, warnings: &Warnings) {
    let Some(load) = stream.generation.filter(|load| load.minimum <= load.first) else { return };
    let is_unnumbered = match tabs.own_tab(stream) {
        Some((_, tab)) => tab.sections.get::<TabGenerations>().is_none(),
        None => tabs.titled(&stream.tab).is_some(),
    };
    if is_unnumbered {
        warnings.warn(format!(
            "stream {:?}: the rows that the tab had before count as generation {}, so this load removes none of them. \
             The next full load with a higher generation removes those that it lacks",
            stream.name, load.first
        ));
    }
}
