//! Which rows an export has given, so that it gives each once however they move. Rows are known by their ids.

use hashbrown::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::cell::Value;

/// The id of a row that has no key, or in a tab without a key none of our cells.
pub const NO_ID: u64 = 0;

pub fn digest(value: &Value) -> u64 {
    if value.is_blank() { NO_ID } else { xxh3_64(value.canonical_text().as_bytes()) }
}

/// Joins the digests of a row's cells. Blank ones at the end change nothing, so neither does a new column.
/// The files of `--changes` store it, so it must not change between releases.
pub fn row_id(digests: impl Iterator<Item = u64>) -> u64 {
    let filled = (1..).zip(digests).filter(|(_, digest)| *digest != NO_ID);
    filled.fold(NO_ID, |id, (place, digest)| id.wrapping_add(xxh3_64_with_seed(&digest.to_le_bytes(), place)))
}

#[derive(Default)]
pub struct Ledger {
    /// The accounts are in the order of their ids, which takes less memory than a hash table.
    accounts: Vec<Account>,
    /// Rows that share an id are told apart by all of their cells.
    copies: HashMap<u64, Copies>,
    /// Some row of this pass was not where the list had it, so a copy that comes again may be the same one.
    has_moved: bool,
}

struct Account {
    id: u64,
    listed: u32,
    given: u32,
}

#[derive(Default)]
struct Copies {
    given: u32,
    met_in_pass: u32,
}

impl Ledger {
    /// `order` has the id of each row in the tab at one moment. What was given before stays given.
    pub fn begin_pass(&mut self, order: &[u64]) {
        self.accounts.iter_mut().for_each(|account| account.listed = 0);
        let mut unknown = Vec::new();
        for &id in order.iter().filter(|&&id| id != NO_ID) {
            match self.find(id) {
                Some(index) => self.accounts[index].listed += 1,
                None => unknown.push(id),
            }
        }
        unknown.sort_unstable();
        self.accounts.reserve_exact(unknown.len());
        let accounts =
            unknown.chunk_by(u64::eq).map(|same| Account { id: same[0], listed: same.len() as u32, given: 0 });
        self.accounts.extend(accounts);
        self.accounts.sort_unstable_by_key(|account| account.id);
        self.copies.values_mut().for_each(|copies| copies.met_in_pass = 0);
        self.has_moved = false;
    }

    /// Compares a page's ids with the list from the page's first row on.
    pub fn compare(&mut self, page: &[u64], listed: &[u64]) {
        self.has_moved |= page.iter().zip(listed).any(|(read, listed)| read != listed);
    }

    /// Whether a row is to be given now. If so, it counts as given.
    pub fn take(&mut self, id: u64, content_digest: impl FnOnce() -> u64) -> bool {
        let Some(index) = self.find(id).filter(|_| self.is_owed(id)) else { return false };
        if self.is_repeated(id) {
            let copies = self.copies.entry(content_digest()).or_default();
            copies.met_in_pass += 1;
            if self.has_moved || copies.met_in_pass <= copies.given {
                return false;
            }
            copies.given += 1;
        }
        self.accounts[index].given += 1;
        true
    }

    /// How many ids have a row that is still to be given.
    pub fn owed(&self) -> usize {
        self.accounts.iter().filter(|account| account.given < account.listed).count()
    }

    pub fn is_owed(&self, id: u64) -> bool {
        self.find(id).is_some_and(|index| self.accounts[index].given < self.accounts[index].listed)
    }

    /// Whether the tab has had a row with this id.
    pub fn has(&self, id: u64) -> bool {
        self.find(id).is_some()
    }

    pub fn is_repeated(&self, id: u64) -> bool {
        self.find(id).is_some_and(|index| self.accounts[index].listed > 1)
    }

    fn find(&self, id: u64) -> Option<usize> {
        self.accounts.binary_search_by_key(&id, |account| account.id).ok()
    }
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;

    #[test]
    fn each_row_is_given_once_however_the_tab_is_shuffled_between_pages() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // A row is an id and a content. Some ids repeat, and some whole rows do.
            let row = |_| {
                let id = rng.u64(1..25);
                (id, id * 2 + rng.u64(0..2))
            };
            let mut tab: Vec<_> = (0..30).map(row).collect();
            let (mut ledger, mut given, mut shuffles) = (Ledger::default(), Vec::new(), 4);
            while given.is_empty() || ledger.owed() > 0 {
                let order: Vec<_> = tab.iter().map(|row| row.0).collect();
                ledger.begin_pass(&order);
                for top in (0..30).step_by(10) {
                    if shuffles > 0 && rng.bool() {
                        shuffles -= 1;
                        rng.shuffle(&mut tab);
                    }
                    let page = &tab[top..top + 10];
                    ledger.compare(&page.iter().map(|row| row.0).collect::<Vec<_>>(), &order[top..]);
                    given.extend(page.iter().filter(|row| ledger.take(row.0, || row.1)).copied());
                }
            }
            given.sort_unstable();
            tab.sort_unstable();
            assert_eq!(given, tab, "seed {seed}");
        }
    }
}
