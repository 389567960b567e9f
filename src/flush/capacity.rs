//! Warns when the spreadsheet nears Google's limits on its cells and its size.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::batch::Batch;
use crate::model::cell::Value;
use crate::model::stream::Stream;
use crate::store::Store;
use crate::text::{grouped, list_truncated};

/// Google's limit on a file's size, which it gives only roughly.
const FILE_BYTES: u64 = 100_000_000;
const SAMPLED_RECORDS: usize = 200;

type MeanSizes = BTreeMap<Arc<str>, f64>;

/// The mean size of a cell, by stream and field, in the last batch that had any.
#[derive(Default)]
pub struct Capacity {
    streams: BTreeMap<String, (Arc<Stream>, MeanSizes)>,
    has_warned: [bool; 2],
}

impl Capacity {
    pub fn sample(&mut self, batch: &Batch) {
        let chains = batch.chains().iter().step_by(batch.chains().len() / SAMPLED_RECORDS + 1);
        let records: Vec<_> = chains.map(|chain| &chain.last().fields).filter(|fields| !fields.is_empty()).collect();
        let mut means = BTreeMap::new();
        for field in records.iter().copied().flatten() {
            let bytes = match &field.value {
                Value::Blank => 0,
                Value::Text(text) => text.len(),
                _ => 8,
            };
            *means.entry(field.name.clone()).or_default() += bytes as f64 / records.len() as f64;
        }
        if !means.is_empty() {
            self.streams.insert(batch.stream.name.clone(), (batch.stream.clone(), means));
        }
    }

    /// Warns, once for each limit, at four fifths of it.
    pub fn warn_near_limits(&mut self, store: &Store) {
        let max_cells = store.settings().max_cells;
        let mut columns = Vec::new();
        for (stream, means) in self.streams.values() {
            let rows = store.rows_in_use(stream).unwrap_or(0) as f64;
            columns.extend(means.iter().map(|(field, mean)| ((mean * rows) as u64, &stream.name, field)));
        }
        let cells = store.known().cells();
        let bytes: u64 = columns.iter().map(|column| column.0).sum();
        let is_near = [cells * 5 >= max_cells * 4, bytes * 5 >= FILE_BYTES * 4];
        if (0..2).all(|limit| !is_near[limit] || self.has_warned[limit]) {
            return;
        }
        columns.sort_by(|a, b| b.cmp(a));
        let widest = list_truncated(
            columns
                .iter()
                .take(5)
                .map(|(bytes, stream, field)| format!("{stream}.{field} ({} kB)", grouped(bytes / 1000))),
        );
        let problems = [
            format!("has {} cells, over 80% of the cell cap of {}", grouped(cells), grouped(max_cells)),
            format!(
                "holds about {} MB, over 80% of Google's file limit of roughly 100 MB, past which every edit fails",
                bytes / 1_000_000
            ),
        ];
        for limit in (0..2).filter(|&limit| is_near[limit] && !self.has_warned[limit]) {
            store.warnings().warn(format!(
                "the spreadsheet {}. The widest columns are {widest}; pick fewer with `columns`.",
                problems[limit]
            ));
        }
        self.has_warned = is_near;
    }
}
