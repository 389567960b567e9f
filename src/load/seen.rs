//! Which keys a `mirror` has seen, over all batches, and whether the input can be trusted to be the whole data.

use std::sync::Arc;

use hashbrown::HashSet;
use indexmap::IndexMap;

use crate::model::key::Key;
use crate::model::stream::{Mode, Stream};

pub struct SeenKeys {
    pub stream: Arc<Stream>,
    /// Only digests are kept, to save memory. A collision can only spare a row.
    keys: HashSet<u64>,
    /// A record without a usable key was skipped, and may be any of the tab's.
    pub has_unknown: bool,
    /// Input with nothing but deletes is as good as empty.
    pub has_records: bool,
    /// The source has said that these keys are all that it has.
    pub is_complete: bool,
}

impl SeenKeys {
    pub fn contains(&self, key: &Key) -> bool {
        self.keys.contains(&key.digest())
    }
}

#[derive(Default)]
pub struct MirrorState {
    pub streams: IndexMap<String, SeenKeys>,
    /// A line was skipped that could not be read at all.
    pub has_unreadable: bool,
    pub has_skipped: bool,
    /// The `replace` streams whose source has not said that it succeeded.
    pub presumed: HashSet<String>,
}

impl MirrorState {
    pub fn count(&mut self, stream: &Arc<Stream>, key: Option<&Key>, is_record: bool) {
        if stream.mode != Mode::Mirror {
            return;
        }
        let seen = self.open(stream);
        seen.keys.extend(key.map(Key::digest));
        seen.has_unknown |= key.is_none();
        seen.has_records |= is_record;
    }

    pub fn complete(&mut self, stream: &Arc<Stream>, may_be_empty: bool) {
        if stream.mode == Mode::Mirror {
            let seen = self.open(stream);
            seen.is_complete = true;
            seen.has_records |= may_be_empty;
        }
    }

    fn open(&mut self, stream: &Arc<Stream>) -> &mut SeenKeys {
        if !self.streams.contains_key(&stream.name) {
            self.streams.insert(
                stream.name.clone(),
                SeenKeys {
                    stream: stream.clone(),
                    keys: HashSet::new(),
                    has_unknown: false,
                    has_records: false,
                    is_complete: false,
                },
            );
        }
        &mut self.streams[&stream.name]
    }
}
