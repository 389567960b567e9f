//! One refresh of a tab at a time. A lease in the spreadsheet shuts out other machines until it lapses, and a locked
//! file tells this machine at once whether its holder still lives.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::status::{Lease, TabStatus};

pub const TTL: SignedDuration = SignedDuration::from_secs(45);
/// A lease is rewritten once its end is this far from where it should be.
const SLACK: SignedDuration = SignedDuration::from_secs(11);
/// The longest that a lease is taken in advance. One that ends later still was written by a wrong clock.
const MAX_BUSY: SignedDuration = SignedDuration::from_hours(24);
/// The leases of tabs that are not made yet must fit in the spreadsheet's metadata together.
const MAX_AT_ONCE: usize = 64;

/// The leases of one process. They all end at the same time, and any commit of the process renews them all.
#[derive(Clone)]
pub struct Leases {
    folder: Option<PathBuf>,
    held: Arc<Mutex<Holdings>>,
    slots: Arc<Semaphore>,
}

#[derive(Default)]
struct Holdings {
    owners: BTreeSet<String>,
    /// Until then one refresh has the store to itself, and may commit nothing.
    busy_until: Option<Timestamp>,
}

/// This process holds the lease until the claim is dropped.
pub struct Claim {
    pub owner: String,
    lock: Option<(PathBuf, File)>,
    leases: Leases,
    _slot: OwnedSemaphorePermit,
}

/// While this lives, leases are taken in advance.
pub struct Busy<'a>(&'a Leases);

impl Leases {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, held: Arc::default(), slots: Arc::new(Semaphore::new(MAX_AT_ONCE)) }
    }

    fn held(&self) -> MutexGuard<'_, Holdings> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, owner: &str) -> Option<PathBuf> {
        // The name comes from the spreadsheet, which others can write to.
        let is_plain = owner.bytes().all(|byte| byte.is_ascii_alphanumeric());
        Some(self.folder.as_ref().filter(|_| is_plain)?.join(format!("{owner}.lease")))
    }

    /// Waits until few enough refreshes are under way. Without a cache folder there is no lock, and a crash is noticed
    /// only when the lease lapses.
    pub async fn claim(&self) -> Claim {
        let slot = self.slots.clone().acquire_owned().await.expect("the semaphore is never closed");
        let owner = crate::tab::metadata::new_commit_id();
        let lock = self.path(&owner).and_then(|path| {
            fs::create_dir_all(path.parent()?).ok()?;
            let file = File::create(&path).ok()?;
            file.try_lock().ok().map(|()| (path, file))
        });
        self.held().owners.insert(owner.clone());
        Claim { owner, lock, leases: self.clone(), _slot: slot }
    }

    pub fn busy_for(&self, duration: Duration, now: Timestamp) -> Busy<'_> {
        let duration = SignedDuration::try_from(duration).map_or(MAX_BUSY, |duration| duration.min(MAX_BUSY));
        self.held().busy_until = Some(now + duration);
        Busy(self)
    }

    /// When a lease that is written at `now` should end.
    pub fn end(&self, now: Timestamp) -> Timestamp {
        self.held().busy_until.map_or(now, |busy_until| busy_until.max(now)) + TTL
    }

    pub fn is_fresh(&self, lease: &Lease, now: Timestamp) -> bool {
        self.end(now).duration_since(lease.until).abs() <= SLACK
    }

    /// The note with its lease renewed, if that is ours and due. One that has lapsed is left alone, since the note may
    /// be from before another process took it.
    pub fn renewed(&self, note: &Json, now: Timestamp) -> Option<Json> {
        let owner = note["lease"]["owner"].as_str()?;
        self.held().owners.get(owner)?;
        let mut status: TabStatus = serde_json::from_value(note.clone()).ok()?;
        status.lease.as_mut().filter(|lease| now < lease.until && !self.is_fresh(lease, now))?.until = self.end(now);
        Some(json!(status))
    }

    pub fn is_held(&self, lease: &Lease, now: Timestamp) -> bool {
        match self.path(&lease.owner).and_then(|path| File::open(path).ok()) {
            Some(file) => file.try_lock_shared().is_err(),
            None => now < lease.until && lease.until < now + MAX_BUSY + TTL * 2,
        }
    }

    /// Removes the lock file of a process that died.
    pub fn forget(&self, lease: &Lease) {
        self.path(&lease.owner).map(fs::remove_file);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.leases.held().owners.remove(&self.owner);
        self.lock.as_ref().map(|(path, _)| fs::remove_file(path));
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.held().busy_until = None;
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[tokio::test]
    async fn a_commit_renews_only_live_leases_of_ours_and_covers_a_busy_store() {
        let leases = Leases::new(None);
        let claim = leases.claim().await;
        let owner = claim.owner.clone();
        let note = |owner: &str, until| json!({"lease": {"owner": owner, "until": at(until)}});
        let renewed = |until, now| leases.renewed(&note(&owner, until), at(now));
        assert_eq!([renewed(45, 5), renewed(45, 20), renewed(45, 46)], [None, Some(note(&owner, 65)), None]);
        assert_eq!(leases.renewed(&note("a rival", 45), at(20)), None);

        let busy = leases.busy_for(Duration::from_secs(600), at(5));
        assert_eq!([renewed(45, 5), renewed(650, 700)], [Some(note(&owner, 650)), None]);
        assert_eq!(renewed(650, 640), Some(note(&owner, 685)));
        drop(busy);
        assert_eq!(renewed(650, 30), Some(note(&owner, 75)));
        drop(claim);
        assert_eq!(renewed(45, 20), None);
    }

    #[test]
    fn a_lease_from_a_clock_that_is_years_ahead_is_not_held() {
        let is_held = |until| Leases::new(None).is_held(&Lease { owner: "a".into(), until: at(until) }, at(10));
        assert_eq!([5, 50, 80_000, 90_000_000].map(is_held), [false, true, true, false]);
    }
}
