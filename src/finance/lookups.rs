//! Puts names beside ids before each flush, and follows a rename into the rows that are stored already.

use std::pin::Pin;
use std::sync::Arc;

use super::Tabs;
use super::names::{Directory, NAMED, Named};
use crate::error::{Result, Warnings};
use crate::flush::{Flushed, Flusher};
use crate::model::batch::Batch;
use crate::model::stream::Stream;
use crate::model::table::FieldValues;
use crate::pipeline::BatchEditor;
use crate::store::Store;

/// Each kind of name that some tab shows.
pub struct Names(Vec<Link>);

struct Link {
    named: &'static Named,
    source: Arc<Stream>,
    shown_in: Vec<Arc<Stream>>,
    /// The directory is read from the source's tab when a flush first needs it, so that a quiet run reads nothing.
    directory: Option<Directory>,
}

impl Names {
    pub fn new(accounts: &[Tabs], warnings: &Warnings) -> Self {
        let link = |tabs: &Tabs, named: &'static Named| {
            let shown_in: Vec<_> =
                tabs.0.iter().map(|(_, it)| it).filter(|it| named.is_shown_in(it)).cloned().collect();
            let first = shown_in.first()?;
            let has_names = |it: &&Arc<Stream>| {
                it.columns.as_ref().is_none_or(|it| named.fields.iter().any(|name| it.contains_key(*name)))
            };
            let Some(source) = tabs.of(named.stream).filter(|source| has_names(source)).cloned() else {
                let Named { stream, name_field, .. } = named;
                warnings.warn(format!(
                    "stream {:?}: `{name_field}` is not looked up, since no `name` of {stream} is synced",
                    first.name
                ));
                return None;
            };
            Some(Link { named, source, shown_in, directory: None })
        };
        Self(accounts.iter().flat_map(|tabs| NAMED.iter().filter_map(move |named| link(tabs, named))).collect())
    }
}

impl BatchEditor for Names {
    /// The patches of a rename are stored before the rename itself. A run that is killed between the two then finds
    /// the old name in its own tab, and patches again.
    fn edit<'a>(
        &'a mut self,
        flusher: &'a mut Flusher,
        batches: &'a mut [Batch],
    ) -> Pin<Box<dyn Future<Output = Result<Flushed>> + Send + 'a>> {
        Box::pin(async move {
            let mut flushed = Flushed::new();
            for link in &mut self.0 {
                flushed.extend(link.apply(flusher, batches).await?);
            }
            Ok(flushed)
        })
    }
}

impl Link {
    async fn apply(&mut self, flusher: &mut Flusher, batches: &mut [Batch]) -> Result<Flushed> {
        let store = &mut flusher.store;
        let Self { named, source, shown_in, directory } = self;
        let is_source = |batch: &Batch| batch.stream.name == source.name;
        let shows_names = |batch: &Batch| shown_in.iter().any(|stream| stream.name == batch.stream.name);
        if !batches.iter().any(|batch| !batch.chains().is_empty() && (is_source(batch) || shows_names(batch))) {
            return Ok(Flushed::new());
        }
        let directory = match directory {
            Some(directory) => directory,
            None => {
                let fields: Vec<_> = ["id"].iter().chain(named.fields).copied().chain(source.version_field()).collect();
                let table = read_fields(store, source, &fields).await?;
                let is_behind = !store.known().cursor(source).is_some_and(crate::sources::stripe::is_whole);
                let is_late = is_behind && shown_in.iter().any(|stream| store.known().own_tab(stream).is_some());
                directory.insert(Directory::new(named, source, table, is_late))
            }
        };

        let renamed =
            batches.iter().find(|batch| is_source(batch)).map(|batch| directory.learn(batch)).unwrap_or_default();
        batches.iter_mut().filter(|batch| shows_names(batch)).for_each(|batch| directory.fill(batch));
        let mut patches = Vec::new();
        for stream in shown_in.iter().filter(|_| !renamed.is_empty()) {
            let fields: Vec<_> =
                stream.key.iter().map(String::as_str).chain([named.id_field, named.name_field]).collect();
            let table = read_fields(store, stream, &fields).await?;
            // A tab that lacks one of the columns gets it, with its names, when it is next listed.
            if table.fields.len() == fields.len() {
                patches.push(directory.patches(stream, &table, &renamed));
            }
        }
        patches.retain(|batch| !batch.chains().is_empty());
        if patches.is_empty() { Ok(Flushed::new()) } else { flusher.flush(patches).await }
    }
}

/// Some fields of all the records in a stream's tab. The table is empty if the stream has no tab.
pub async fn read_fields(store: &mut Store, stream: &Stream, fields: &[&str]) -> Result<FieldValues> {
    if store.known().own_tab(stream).is_none() {
        return Ok(FieldValues::default());
    }
    Ok(store.records(stream, fields).await?.into_table(fields))
}
