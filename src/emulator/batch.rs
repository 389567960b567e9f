//! `batchUpdate`: sub-requests run in order, and the first that fails names its index.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::book::Book;
use super::refusal::{Step, require};
use super::wire::{Orientation, Request};

const MAX_REQUESTS: usize = 100_000;

impl Book {
    /// Returns the replies. The caller undoes a failure, with [`Book::atomically`].
    pub fn apply_all(&mut self, requests: Vec<Request>) -> Step<Json> {
        require(!requests.is_empty(), || "Must specify at least one request.".into())?;
        require(requests.len() <= MAX_REQUESTS, || {
            format!("Cannot exceed {MAX_REQUESTS} requests in a single batch.")
        })?;
        let apply = |(at, request): (usize, Request)| {
            let (initial, rest) = request.kind().split_at(1);
            let name = || initial.to_lowercase() + rest;
            match self.apply(request).and_then(|reply| self.check_size().map(|()| reply)) {
                Ok(Json::Null) => Ok(json!({})),
                Ok(reply) => Ok(json!({name(): reply})),
                Err(problem) => Err(format!("Invalid requests[{at}].{}: {problem}", name())),
            }
        };
        requests.into_iter().enumerate().map(apply).collect()
    }

    fn apply(&mut self, request: Request) -> Step<Json> {
        use Request::*;
        match request {
            AddSheet { properties } => return self.add_sheet(properties.as_ref().map_or(&Json::Null, |sent| &sent.0)),
            DeleteSheet { sheet_id } => {
                self.threads.retain(|thread| thread.range.sheet_id != sheet_id);
                self.delete_sheet(sheet_id)
            }
            DuplicateSheet { source_sheet_id, insert_sheet_index, new_sheet_id, new_sheet_name } => {
                return self.duplicate_sheet(source_sheet_id, insert_sheet_index, new_sheet_id, new_sheet_name);
            }
            UpdateSheetProperties { properties, fields } => self.update_sheet(&properties.0, &fields),
            UpdateSpreadsheetProperties { properties, fields } => {
                fields.update(Arc::make_mut(&mut self.properties), &properties.0);
                fields.check("properties")
            }
            AppendDimension { sheet_id, dimension, length } => {
                self.sheet_mut(sheet_id)?.extent_mut(dimension).count += length as usize;
                require(length > 0, || "The length must be greater than zero.".into())
            }
            InsertDimension { range, inherit_from_before } => self.insert_lines(range, inherit_from_before),
            DeleteDimension { range } => self.delete_lines(range),
            MoveDimension { source, destination_index } => self.move_lines(source, destination_index as usize),
            UpdateDimensionProperties { range, properties, fields } => self.update_lines(range, &properties, &fields),
            UpdateCells { start, range, rows, fields } => self.update_cells(start, range, &rows, &fields),
            AppendCells { sheet_id, rows, fields } => self.append_cells(sheet_id, &rows, &fields),
            RepeatCell { range, cell, fields } => self.repeat_cell(&range, &cell, &fields),
            CopyPaste { source, destination, paste_type, paste_orientation: Orientation::Normal } => {
                self.copy_paste(&source, &destination, paste_type)
            }
            CutPaste { source, destination, paste_type } => self.cut_paste(&source, &destination, paste_type),
            PasteData { coordinate, data, delimiter, r#type } => {
                self.paste_data(&coordinate, &data, &delimiter, r#type)
            }
            SortRange { range, sort_specs } => self.sort(&range, &sort_specs),
            DeleteDuplicates { range, comparison_columns } => {
                return self.delete_duplicates(&range, &comparison_columns);
            }
            FindReplace(request) => return self.find_replace(&request),
            InsertRange { range, shift_dimension } => self.insert_range(&range, shift_dimension),
            MergeCells { range, merge_type } => self.merge_cells(&range, merge_type),
            UnmergeCells { range } => self.unmerge_cells(&range),
            AddTable { table } => return self.add_table(&table.0),
            UpdateTable { table, fields } => self.update_table(&table.0, &fields),
            SetBasicFilter { filter } => self.set_filter(filter),
            ClearBasicFilter { sheet_id } => self.sheet_mut(sheet_id).map(|sheet| sheet.filter = None),
            SetDataValidation { range, rule, filtered_rows_included } => {
                self.set_validation(&range, rule.map(|rule| rule.0), filtered_rows_included)
            }
            AddNamedRange { named_range } => return self.add_named(named_range),
            UpdateNamedRange { named_range, fields } => self.update_named(named_range, &fields),
            DeleteNamedRange { named_range_id } => self.take_named(&named_range_id).map(drop),
            AddProtectedRange { protected_range } => return self.protect(protected_range),
            DeleteProtectedRange { protected_range_id } => self.unprotect(protected_range_id),
            AddConditionalFormatRule { rule, index } => self.add_rule(rule.0, index),
            DeleteConditionalFormatRule { sheet_id, index } => return self.delete_rule(sheet_id, index),
            AddChart { chart } => return self.add_chart(chart.0),
            DeleteEmbeddedObject { object_id } => self.delete_chart(object_id),
            InsertComment { coordinate, content } => return self.insert_comment(&coordinate, content),
            DeleteComment { comment_id } => self.delete_comment(&comment_id),
            CreateDeveloperMetadata { developer_metadata } => return self.create_metadata(developer_metadata),
            UpdateDeveloperMetadata { data_filters, developer_metadata, fields } => {
                return self.update_metadata(&data_filters, &developer_metadata, &fields);
            }
            DeleteDeveloperMetadata { data_filter } => return self.delete_metadata(&data_filter),
        }
        .map(|()| Json::Null)
    }
}
