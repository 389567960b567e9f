//! Lets short work on a spreadsheet go ahead of a long run's next flush.
//!
//! The session is locked for one step at a time, and a refresh has about ten steps. If it queued behind a long run's
//! flush at each of them, it would wait for ten commits. So it holds a turn from its first step to its last, and a long
//! run waits, before each flush, for the turns that are held at that moment. Later ones cannot starve it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, RwLock};

/// How long a turn is kept while its holder waits for something else, such as its source.
const PATIENCE: Duration = Duration::from_millis(500);

type Hold = Option<Arc<OwnedRwLockReadGuard<()>>>;

/// Clones are the same turn. It ends with the last of them.
#[derive(Clone)]
pub struct Turn {
    queue: Arc<RwLock<()>>,
    hold: Arc<Mutex<Hold>>,
}

impl Turn {
    pub(super) async fn take(queue: Arc<RwLock<()>>) -> Self {
        let turn = Self { queue, hold: Arc::default() };
        turn.resume().await;
        turn
    }

    /// Starts another turn at once, for work that this one's holder hands on.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self { queue: self.queue.clone(), hold: Arc::new(Mutex::new(self.hold().clone())) }
    }

    /// Lets the others go on.
    pub fn pass(&self) {
        *self.hold() = None;
    }

    /// Awaits work that does not use the spreadsheet, and lets the others go on meanwhile if it is slow.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        if let Ok(outcome) = tokio::time::timeout(PATIENCE, &mut work).await {
            return outcome;
        }
        self.pass();
        let outcome = work.await;
        self.resume().await;
        outcome
    }

    /// Takes up a turn that was passed, once those that are held now have ended.
    pub(super) async fn resume_after_others(&self) {
        if self.hold().is_none() {
            let guard = self.queue.clone().write_owned().await.downgrade();
            *self.hold() = Some(Arc::new(guard));
        }
    }

    async fn resume(&self) {
        let guard = self.queue.clone().read_owned().await;
        *self.hold() = Some(Arc::new(guard));
    }

    fn hold(&self) -> MutexGuard<'_, Hold> {
        self.hold.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
