//! Says which stream each message belongs to. A tab takes the rows of one table.

use std::sync::Arc;

use hashbrown::HashMap;

use super::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::model::stream::Stream;
use crate::sources::records::RecordSink;

#[derive(Default)]
pub struct Routes {
    /// Each stream has its table's full name, once an event has given it.
    tables: HashMap<String, Option<String>>,
    /// Each topic has the stream of its events, or `None` if they went to several. Unnamed topics count as one.
    topics: HashMap<String, Option<Arc<Stream>>>,
}

impl Routes {
    /// A flattened row may name no table. Then its topic does, as `server.schema.table`.
    pub fn of_event(
        &mut self,
        records: &mut RecordSink<'_>,
        line: u64,
        topic: Option<&str>,
        event: &Envelope<'_>,
    ) -> Result<Arc<Stream>> {
        let table = event.table().or_else(|| Some(topic?.rsplit('.').next()?.into()));
        let stream = records.stream(table.as_deref().filter(|_| records.chosen().is_none()))?;
        if !self.tables.contains_key(&stream.name) && !event.is_snapshot() {
            records.warn_of_increments(&stream);
        }
        let first = self.tables.entry_ref(&stream.name).or_default();
        if let Some(table) = event.full_table().or(topic.map(Into::into)) {
            let first = first.get_or_insert_with(|| table.clone());
            if *first != table {
                let problem = format!(
                    "line {line}: the tables {first:?} and {table:?} would both go to the tab {:?}",
                    stream.tab
                );
                return Err(Error::new(ErrorKind::Input, problem)
                    .advise("Leave out `--stream` to give each table name a tab, or send one table a run."));
            }
        }
        let only = self.topics.entry_ref(topic.unwrap_or_default()).or_insert_with(|| Some(stream.clone()));
        only.take_if(|only| only.name != stream.name);
        Ok(stream)
    }

    /// A tombstone names no table, so its stream is known only if there can be no other.
    pub fn of_tombstone(&self, records: &mut RecordSink<'_>, topic: Option<&str>) -> Result<Option<Arc<Stream>>> {
        match self.topics.get(topic.unwrap_or_default()) {
            Some(only) => Ok(only.clone()),
            None if records.chosen().is_none() => Ok(None),
            None => {
                let stream = records.stream(None)?;
                let is_own_topic = topic.is_none_or(|topic| topic.rsplit('.').next() == Some(&stream.name));
                Ok(is_own_topic.then_some(stream))
            }
        }
    }
}
