//! A connection's sync mode or primary key may be changed, but a tab's rows mean what they did under the old key.

use crate::error::{Error, ErrorKind, Result};
use crate::sources::protocol::airbyte::catalog::ResolvedStream;
use crate::store::Store;

/// Makes a stream and its tab agree on the key. An empty tab takes the stream's, so clearing a stream allows any change.
pub async fn reconcile(store: &mut Store, resolved: &mut ResolvedStream) -> Result<()> {
    let ResolvedStream { stream, without_key, .. } = resolved;
    let Some(held) = store.key(stream).filter(|held| **held != stream.key).map(<[String]>::to_vec) else {
        return Ok(());
    };
    let (name, old, new) = (stream.name.clone(), describe(&held), describe(&stream.key));
    if store.count_rows(stream).await? == 0 {
        tracing::info!("stream {name:?}: its empty tab had {old}, and now has {new}");
        return store.rekey(stream).await;
    }
    // Airbyte clears an `append` stream by overwriting it, and names a key that the tab never had.
    if let Some(keyless) = without_key.take().filter(|keyless| keyless.key == held) {
        tracing::warn!("stream {name:?}: its tab has rows and no key, so the catalog's key is not used");
        *stream = keyless;
        return Ok(());
    }
    let problem = format!("tab {:?} was made with {old}, but stream {name:?} has {new}", stream.tab);
    Err(Error::new(ErrorKind::Config, problem).advise(format!(
        "To change the sync mode or the key, first delete the tab's rows, or set `streams.{name}.tab` to a new tab."
    )))
}

fn describe(key: &[String]) -> String {
    if key.is_empty() { "no key".into() } else { format!("the key {}", key.join(",")) }
}
