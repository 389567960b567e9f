//! The rules that pulled and piped events share: what an event does to its row, and the order of one object's events
//! within one second, which `created` cannot give. [`Ties`] has bounded memory, and orders what it has forgotten by
//! arrival.

use std::collections::VecDeque;

use hashbrown::HashMap;
use serde_json::Value as Json;

use crate::convert::Action;

const MAX_BYTES: usize = 32 << 20;
const MAX_IN_A_TIE: usize = 16;
/// An object does not leave one of these within the second in which it reached it.
const FINAL_STATUSES: [&str; 10] =
    ["canceled", "complete", "expired", "failed", "incomplete_expired", "lost", "paid", "succeeded", "void", "won"];

/// What an event of the type `kind` does to its object's row. `is_flagged` says that the object has `deleted: true`.
///
/// A cancelled subscription still exists, so its event is no delete. If that event has nothing but the id and the flag,
/// the action is `Patch`, and the caller replaces the flag with the status `canceled`.
pub fn action(kind: &str, is_flagged: bool) -> Action {
    match kind {
        "customer.subscription.deleted" if is_flagged => Action::Patch,
        "customer.subscription.deleted" => Action::Upsert,
        _ if is_flagged || kind.ends_with(".deleted") => Action::Delete,
        _ => Action::Upsert,
    }
}

/// The stream, the connected account, the object's id and the second.
pub type Tie = (String, Option<String>, String, i64);

/// What an event says of its object.
#[derive(Clone, PartialEq)]
pub struct Revision {
    pub object: String,
    pub previous_attributes: Option<String>,
    pub is_creation: bool,
}

impl Revision {
    fn estimated_bytes(&self) -> usize {
        const BOOKKEEPING: usize = 512;
        BOOKKEEPING + self.object.len() + self.previous_attributes.as_ref().map_or(0, String::len)
    }
}

#[derive(Default)]
pub struct Ties {
    /// Each tie's revisions, in order of arrival.
    revisions: HashMap<Tie, Vec<Revision>>,
    oldest_first: VecDeque<Tie>,
    estimated_bytes: usize,
}

impl Ties {
    /// Adds a state and returns the last of its tie. `is_older` puts it before the others that arrived.
    pub fn settle(&mut self, tie: Tie, revision: Revision, is_older: bool) -> &Revision {
        while self.estimated_bytes > MAX_BYTES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.estimated_bytes -=
                self.revisions.remove(&oldest).iter().flatten().map(Revision::estimated_bytes).sum::<usize>();
        }
        let revisions = self.revisions.entry(tie).or_insert_with_key(|tie| {
            self.oldest_first.push_back(tie.clone());
            Vec::new()
        });
        // A redelivery is not a later change.
        if !revisions.contains(&revision) {
            if revisions.len() == MAX_IN_A_TIE {
                self.estimated_bytes -= revisions.remove(0).estimated_bytes();
            }
            self.estimated_bytes += revision.estimated_bytes();
            revisions.insert(if is_older { 0 } else { revisions.len() }, revision);
        }
        &revisions[last(revisions).0]
    }
}

/// Returns the index of the revision that is likeliest to be the last, and whether the revisions prove that it is.
pub fn last(revisions: &[Revision]) -> (usize, bool) {
    if revisions.len() == 1 {
        return (0, true);
    }
    let parse = |json: &str| serde_json::from_str::<Json>(json).ok();
    let has_changes = |previous: &Json| previous.as_object().is_some_and(|fields| !fields.is_empty());
    let objects: Vec<_> = revisions.iter().map(|revision| parse(&revision.object)).collect();
    let previous: Vec<_> =
        revisions.iter().map(|revision| parse(revision.previous_attributes.as_ref()?).filter(has_changes)).collect();
    let status = |at: usize| objects[at].as_ref().and_then(|object| object["status"].as_str());
    let follows = |later: usize, earlier: usize| match (&previous[later], &objects[earlier]) {
        (Some(previous), Some(object)) => {
            // A change that leaves the status alone did not come straight after a state with another.
            describes(previous, object) && (previous.get("status").is_some() || status(later) == status(earlier))
        }
        _ => false,
    };
    let all = || 0..revisions.len();
    // Several events can show one state, as `invoice.paid` and its `invoice.updated` do.
    let reaches = |state: usize, earlier: usize| all().any(|at| objects[at] == objects[state] && follows(at, earlier));
    let is_followed = |at: usize| all().any(|other| reaches(other, at) && !reaches(at, other));
    let rank = |at: usize| (!revisions[at].is_creation, !is_followed(at));
    let is_final = |at: usize| status(at).is_some_and(|status| FINAL_STATUSES.contains(&status));
    let last = all().max_by_key(|&at| (rank(at), is_final(at))).unwrap_or_default();
    (last, all().all(|at| rank(at) < rank(last) || objects[at] == objects[last]))
}

/// `previous_attributes` has only the members that changed, and null for one that was not there.
fn describes(previous: &Json, value: &Json) -> bool {
    match previous {
        Json::Object(members) => members.iter().all(|(name, member)| describes(member, &value[name])),
        _ => previous == value,
    }
}
