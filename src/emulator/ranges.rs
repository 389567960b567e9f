//! What is attached to a range: names, protection, the filter and conditional formats.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::a1::Reference;
use super::area::GridRange;
use super::book::{Book, PROTECTED, same_name};
use super::mask::Mask;
use super::refusal::{Step, require};
use super::sheet::Filter;
use super::wire::{BasicFilter, NamedRange, ProtectedRange};

impl Filter {
    pub fn json(&self) -> Json {
        let mut filter = json!({"range": self.range, "tableId": self.table_id});
        let mut specs = Vec::new();
        for (column, values) in &self.hidden_values {
            let criteria = json!({"hiddenValues": values});
            specs.push(json!({"columnIndex": column, "filterCriteria": criteria}));
            filter["criteria"][column.to_string()] = criteria;
        }
        filter["filterSpecs"] = specs.into();
        filter
    }
}

impl ProtectedRange {
    /// `None` is the owner, who is always let in.
    pub fn admits(&self, caller: Option<&str>) -> bool {
        let mut users = self.editors.iter().flat_map(|editors| &editors.users);
        self.warning_only || caller.is_none_or(|caller| users.any(|user| user == caller))
    }

    pub fn json(&self, caller: Option<&str>) -> Json {
        let mut json = json!(self);
        if self.admits(caller) {
            json["requestingUserCanEdit"] = true.into();
        } else {
            json["editors"] = Json::Null;
        }
        json
    }
}

pub fn rule_json((ranges, rule): &(Vec<GridRange>, Arc<Json>)) -> Json {
    let mut rule = Json::clone(rule);
    rule["ranges"] = json!(ranges);
    rule
}

impl Book {
    pub fn set_filter(&mut self, filter: BasicFilter) -> Step {
        let asked = match (filter.range, &filter.table_id) {
            (Some(_), Some(_)) => return Err("Only one of range and tableId may be set.".into()),
            (None, Some(id)) => self.table(id)?.area.grid_range(),
            (range, None) => range.unwrap_or_default(),
        };
        let area = self.clip(&asked)?;
        let criteria = if filter.filter_specs.is_empty() {
            filter.criteria
        } else {
            filter.filter_specs.into_iter().map(|spec| (spec.column_index, spec.filter_criteria)).collect()
        };
        let sheet = self.sheet(area.sheet)?;
        sheet.require_no_vertical_merge(&area, "create a filter over")?;
        let table = sheet.table_in(&area);
        require(table.is_none() || criteria.is_empty() || self.caller.is_none(), || {
            "The criteria of a table's filter cannot be set through the API.".into()
        })?;
        let filter = Filter {
            range: table.map_or(&area, |table| &table.area).grid_range(),
            table_id: table.map(|table| table.id.clone()),
            hidden_values: criteria
                .into_iter()
                .map(|(column, criteria)| (column as usize, criteria.hidden_values))
                .collect(),
        };
        self.sheet_mut(area.sheet)?.filter = Some(filter);
        Ok(())
    }

    pub fn add_named(&mut self, mut named: NamedRange) -> Step<Json> {
        self.clip(&named.range)?;
        let is_taken = |book: &Self, id: &str| book.named.iter().any(|other| other.named_range_id == id);
        if named.named_range_id.is_empty() {
            named.named_range_id = self.unused_id(|book, id| is_taken(book, &id.to_string())).to_string();
        }
        let NamedRange { named_range_id: id, name, .. } = &named;
        let is_valid = (1..=250).contains(&name.chars().count())
            && name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))
            && !name.starts_with(|c: char| c.is_ascii_digit())
            && Reference::parse(name).is_none();
        require(is_valid, || "The name given to this range is invalid.".into())?;
        require(!is_taken(self, id), || {
            format!("Cannot add named range with id {id}, a named range with that id already exists.")
        })?;
        let mut names = self.named.iter().map(|other| &other.name).chain(&self.orphaned_names);
        require(!names.any(|other| same_name(other, name)), || {
            format!("Cannot add named range with name {name}, a named range with that name already exists.")
        })?;
        let reply = json!({"namedRange": named});
        self.named.push(named);
        Ok(reply)
    }

    pub fn take_named(&mut self, id: &str) -> Step<NamedRange> {
        let at = self.named.iter().position(|named| named.named_range_id == id);
        Ok(self.named.remove(at.ok_or_else(|| format!("No named range with id: {id}"))?))
    }

    pub fn update_named(&mut self, sent: NamedRange, fields: &Mask) -> Step {
        fields.check("namedRanges")?;
        let mut named = self.take_named(&sent.named_range_id)?;
        if fields.has("name") {
            named.name = sent.name;
        }
        if fields.has("range") {
            named.range = sent.range;
        }
        self.add_named(named).map(drop)
    }

    fn protection(&self, id: i32) -> Option<&ProtectedRange> {
        self.sheets.iter().flat_map(|sheet| &sheet.protected).find(|protected| protected.protected_range_id == Some(id))
    }

    pub fn protect(&mut self, mut protected: ProtectedRange) -> Step<Json> {
        self.clip(&protected.range)?;
        let id = *protected
            .protected_range_id
            .get_or_insert_with(|| self.unused_id(|book, id| book.protection(id).is_some()));
        let is_whole_tab = protected.range == GridRange::whole(protected.range.sheet_id);
        require(is_whole_tab || protected.unprotected_ranges.is_empty(), || {
            "Unprotected ranges are only supported on protected sheets.".into()
        })?;
        require(id >= 0, || "The protected range id must be non-negative.".into())?;
        require(self.protection(id).is_none(), || format!("A protected range with id {id} already exists."))?;
        require(!protected.warning_only || protected.editors.is_none(), || {
            "ProtectedRange is warningOnly. Editors cannot be set on it.".into()
        })?;
        if let Some(caller) = self.caller.as_deref().filter(|&caller| !protected.admits(Some(caller))) {
            protected.editors.get_or_insert_default().users.push(caller.into());
        }
        let reply = json!({"protectedRange": protected.json(None)});
        self.sheet_mut(protected.range.sheet_id)?.protected.push(protected);
        Ok(reply)
    }

    pub fn unprotect(&mut self, id: i32) -> Step {
        let protected = self.protection(id).ok_or_else(|| format!("No protected range with id: {id}"))?;
        require(protected.admits(self.caller.as_deref()), || PROTECTED.into())?;
        self.sheet_mut(protected.range.sheet_id)?.protected.retain(|other| other.protected_range_id != Some(id));
        Ok(())
    }

    pub fn add_rule(&mut self, rule: Arc<Json>, index: usize) -> Step {
        let ranges = Vec::<GridRange>::deserialize(&rule["ranges"]).unwrap_or_default();
        let id = ranges.first().ok_or("The rule must have at least one range.")?.sheet_id;
        require(ranges.iter().all(|range| range.sheet_id == id), || "All ranges must be on the same grid.".into())?;
        ranges.iter().try_for_each(|range| self.clip(range).map(drop))?;
        let rules = &mut self.sheet_mut(id)?.rules;
        rules.insert(index.min(rules.len()), (ranges, rule));
        Ok(())
    }

    pub fn delete_rule(&mut self, id: i32, index: usize) -> Step<Json> {
        let rules = &mut self.sheet_mut(id)?.rules;
        require(index < rules.len(), || format!("No conditional format on sheet: {id} at index: {index}"))?;
        Ok(json!({"rule": rule_json(&rules.remove(index))}))
    }
}
