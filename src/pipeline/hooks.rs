//! Work that needs the spreadsheet, and so runs between a run's flushes.

use crate::error::Result;
use crate::model::batch::Batch;
use crate::store::{Flushed, Store};

/// Each method returns what it has stored itself.
pub trait Hooks {
    /// Sees the batches that are about to be flushed, and may add to them.
    async fn before_flush(&mut self, store: &mut Store, batches: &mut [Batch]) -> Result<Flushed>;

    /// A source that polls calls this whenever all that it has is stored.
    async fn caught_up(&mut self, store: &mut Store) -> Result<Flushed>;
}

impl Hooks for () {
    async fn before_flush(&mut self, _: &mut Store, _: &mut [Batch]) -> Result<Flushed> {
        Ok(Flushed::new())
    }

    async fn caught_up(&mut self, _: &mut Store) -> Result<Flushed> {
        Ok(Flushed::new())
    }
}

impl<H: Hooks> Hooks for Option<H> {
    async fn before_flush(&mut self, store: &mut Store, batches: &mut [Batch]) -> Result<Flushed> {
        let Some(hooks) = self else { return Ok(Flushed::new()) };
        hooks.before_flush(store, batches).await
    }

    async fn caught_up(&mut self, store: &mut Store) -> Result<Flushed> {
        let Some(hooks) = self else { return Ok(Flushed::new()) };
        hooks.caught_up(store).await
    }
}
