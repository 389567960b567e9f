//! Reports the health of a run that is a whole command: at its end, and now and then if it has none.

use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::time::Instant;

use super::handle::End;
use super::hooks::Hooks;
use crate::error::{Error, Result};
use crate::model::batch::Batch;
use crate::model::stream::Stream;
use crate::store::{Flushed, Store};

/// A run that fails at the same record each time must not look healthy until then. One that lasts this long is taken
/// for a stream with no end.
const SETTLED: Duration = Duration::from_secs(300);

pub struct Watch {
    streams: IndexMap<String, Arc<Stream>>,
    started: Instant,
    has_flushed: bool,
}

impl Watch {
    pub fn new(known: &[Arc<Stream>]) -> Self {
        let streams = known.iter().map(|stream| (stream.name.clone(), stream.clone())).collect();
        Self { streams, started: Instant::now(), has_flushed: false }
    }

    pub async fn finish(&self, store: &mut Store, outcome: Result<&End, &Error>) {
        if outcome != Ok(&End::Interrupted) {
            self.report(store, outcome.err()).await;
        }
    }

    async fn report(&self, store: &mut Store, error: Option<&Error>) {
        store.report_health(self.streams.values().map(Arc::as_ref), error).await;
        if error.is_none() {
            store.heartbeat().await;
        }
    }
}

impl Hooks for Watch {
    async fn before_flush(&mut self, store: &mut Store, batches: &mut [Batch]) -> Result<Flushed> {
        // A run gets to its next flush only if the last one has landed.
        if self.has_flushed && self.started.elapsed() >= SETTLED {
            self.report(store, None).await;
        }
        self.has_flushed = true;
        self.streams.extend(batches.iter().map(|batch| (batch.stream.name.clone(), batch.stream.clone())));
        Ok(Flushed::new())
    }

    async fn caught_up(&mut self, _: &mut Store) -> Result<Flushed> {
        Ok(Flushed::new())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use pretty_assertions::assert_eq;

    use super::*;
    use crate::google::{Client, Connection, Credentials};
    use crate::net::http::{self, MockTransport};
    use crate::net::secret::Secret;
    use crate::status::alerts::Alerts;
    use crate::store::Settings;

    #[tokio::test]
    async fn a_run_with_no_end_beats_once_it_has_settled_and_a_flush_has_landed() {
        let beats = Arc::new(AtomicUsize::new(0));
        let counted = beats.clone();
        let url = http::tests::serve(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            Default::default()
        })
        .await;
        // Each step is the seconds before a flush, and the beats so far.
        for steps in [[(0, 0), (200, 0), (100, 1)], [(400, 0), (0, 1), (60, 2)]] {
            let connection = Connection {
                api_url: url.clone(),
                token_url: None,
                quota_project: None,
                credentials: Credentials::AccessToken(Secret::new("unused")),
                reads_per_minute: 60,
                writes_per_minute: 60,
            };
            let client = Client::new(connection, Arc::new(MockTransport::new()));
            let mut store = Store::new(client, "book".into(), Settings::new(1_000_000, 1_000_000, None))
                .with_alerts(Alerts::new(None, Some(Secret::new(url.as_str()))));
            let mut watch = Watch::new(&[]);
            beats.store(0, Ordering::Relaxed);
            for (seconds, expected) in steps {
                tokio::time::pause();
                tokio::time::advance(Duration::from_secs(seconds)).await;
                tokio::time::resume();
                watch.before_flush(&mut store, &mut []).await.unwrap();
                assert_eq!(beats.load(Ordering::Relaxed), expected, "{steps:?}");
            }
        }
    }
}
