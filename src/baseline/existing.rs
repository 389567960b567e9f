//! `skip_existing`: a stream without a key adds only the rows beyond the equal ones that its tab had when the run began.

use hashbrown::HashMap;

use super::fact::digest;
use crate::error::Result;
use crate::model::batch::{Batch, Intent};
use crate::model::change::Write;
use crate::model::stream::Stream;
use crate::plan::columns::Columns;
use crate::store::{Retry, Select, Store, transact};
use crate::tab::metadata::TabState;

/// The rows of each stream's tab that no record of this run has matched yet, by the stream's name.
#[derive(Default)]
pub struct Existing(HashMap<String, Unmatched>);

struct Unmatched {
    state: TabState,
    /// The ordinals of the columns that tell rows apart. One that people have deleted is not among them.
    compared: Vec<usize>,
    /// How many rows have each digest.
    rows: HashMap<u64, u32>,
}

impl Existing {
    /// Takes the records that have an equal row out of the batch, and returns their number. `stamps` are the fields
    /// that sheetsync adds to each run's records, which make no difference.
    pub async fn skip(&mut self, store: &mut Store, batch: &mut Batch, stamps: &[&str]) -> Result<u64> {
        let stream = batch.stream.clone();
        let appends = stream.key.is_empty() && matches!(batch.intent, Intent::Changes | Intent::Snapshot);
        if !stream.skips_existing() || !appends || batch.chains().is_empty() {
            return Ok(0);
        }
        if !self.0.contains_key(&stream.name) {
            self.0.insert(stream.name.clone(), Unmatched::read(store, batch, stamps).await?);
        }
        let Unmatched { state, compared, rows } = self.0.get_mut(&stream.name).expect("it was just read");
        let columns = Columns::side_by_side(state);
        let mut has_row = |write: Write<'_>| {
            let mut fields = columns.pair(&write.changes[0].fields);
            let fits = fields.all(|(field, column)| {
                column.is_some() || field.value.is_blank() || !is_compared(&stream, stamps, &field.name)
            });
            let values = columns.values(&stream, write);
            let cells = digest(compared.iter().map(|&ordinal| (ordinal, &values[ordinal].1)));
            rows.get_mut(&cells).filter(|copies| fits && **copies > 0).map(|copies| *copies -= 1).is_some()
        };
        let is_stored: Vec<_> =
            batch.chains().iter().map(|chain| has_row(Write { changes: chain.changes(), whole: true })).collect();
        batch.retain(|index| !is_stored[index]);
        Ok((is_stored.len() - batch.chains().len()) as u64)
    }
}

fn is_compared(stream: &Stream, stamps: &[&str], field: &str) -> bool {
    stream.identity.as_ref().map_or(!stamps.contains(&field), |fields| fields.iter().any(|it| it == field))
}

impl Unmatched {
    async fn read(store: &mut Store, batch: &Batch, stamps: &[&str]) -> Result<Self> {
        let (state, records) = transact!(store.begin(), Retry::until_timeout(), |tx| {
            tx.catch_up_for(&[&batch.stream]).await?;
            let binding = tx.bind(&batch.stream, batch.chains()).await?;
            let records = tx.records(Select::Fields(&binding, &[])).await?;
            Ok((binding.state, records))
        })
        .await?;
        let fields = state.columns.iter().map(|column| column.0.as_str()).enumerate();
        let columns: Vec<_> = fields
            .filter(|(_, field)| is_compared(&batch.stream, stamps, field))
            .filter_map(|(ordinal, field)| Some((ordinal, records.column_of(field)?)))
            .collect();
        let mut rows = HashMap::new();
        for &row in &records.rows {
            *rows
                .entry(digest(columns.iter().map(|&(ordinal, column)| (ordinal, records.cell(row, column)))))
                .or_default() += 1;
        }
        Ok(Self { compared: columns.iter().map(|&(ordinal, _)| ordinal).collect(), state, rows })
    }
}
