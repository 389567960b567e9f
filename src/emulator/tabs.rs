//! Adding, changing and removing tabs. Titles stay unique, and one tab stays visible.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::area::{Axis, GridRange, Shift};
use super::book::Book;
use super::mask::Mask;
use super::refusal::{Step, require};
use super::sheet::Sheet;

const GRID: [(Axis, &str, &str, i64); 2] =
    [(Axis::Rows, "rowCount", "frozenRowCount", 1000), (Axis::Columns, "columnCount", "frozenColumnCount", 26)];

impl Sheet {
    pub fn properties(&self, index: usize) -> Json {
        let mut properties = json!({"sheetId": self.id, "title": self.title, "index": index, "sheetType": "GRID"});
        for (axis, count, frozen, _) in GRID {
            let extent = self.extent(axis);
            properties["gridProperties"][count] = extent.count.into();
            if extent.frozen > 0 {
                properties["gridProperties"][frozen] = extent.frozen.into();
            }
        }
        if self.hidden {
            properties["hidden"] = true.into();
        }
        if self.looks["gridProperties"]["hideGridlines"] == true {
            properties["gridProperties"]["hideGridlines"] = true.into();
        }
        for name in ["tabColor", "tabColorStyle", "rightToLeft"] {
            if let Some(value) = self.looks.get(name) {
                properties[name] = value.clone();
            }
        }
        properties
    }
}

impl Book {
    pub fn add_sheet(&mut self, sent: &Json) -> Step<Json> {
        let id = self.new_sheet_id(sent["sheetId"].as_i64().map(|id| id as i32))?;
        let mut properties = sent.clone();
        if sent["title"].as_str().is_none_or(str::is_empty) {
            properties["title"] = (self.sheets.len() + 1..)
                .map(|n| format!("Sheet{n}"))
                .find(|title| self.titled(title).is_none())
                .into();
        }
        for (_, count, _, usual) in GRID {
            if sent["gridProperties"][count].as_i64().unwrap_or(0) == 0 {
                properties["gridProperties"][count] = usual.into();
            }
        }
        let at = self.insert_sheet(Sheet { id, ..Sheet::default() }, sent["index"].as_u64().map(|at| at as usize));
        self.set_properties(id, properties)?;
        Ok(json!({"properties": self.sheets[at].properties(at)}))
    }

    pub fn duplicate_sheet(
        &mut self,
        source: i32,
        index: Option<usize>,
        id: Option<i32>,
        title: Option<String>,
    ) -> Step<Json> {
        let mut copy = self.sheet(source)?.clone();
        let id = self.new_sheet_id(id)?;
        copy.id = id;
        copy.title = title.unwrap_or_else(|| {
            let mut title = format!("Copy of {}", copy.title);
            for number in 2.. {
                if self.titled(&title).is_none() {
                    break;
                }
                title = format!("Copy of {} {number}", copy.title);
            }
            title
        });
        self.check_title(id, &copy.title)?;
        copy.protected.clear();
        let filtered = copy.filter.iter_mut().map(|filter| &mut filter.range);
        filtered.chain(copy.rules.iter_mut().flat_map(|(ranges, _)| ranges)).for_each(|range| range.sheet_id = id);
        copy.merges.iter_mut().for_each(|merge| merge.sheet = id);
        let at = self.insert_sheet(copy, index.or(Some(0)));
        self.rename_copied_tables(id)?;
        self.copy_metadata(source, id);
        self.copy_named_ranges(source, id)?;
        Ok(json!({"properties": self.sheets[at].properties(at)}))
    }

    /// The copies are local to the new tab, so its title qualifies their names.
    fn copy_named_ranges(&mut self, source: i32, id: i32) -> Step {
        let copies: Vec<_> = self.named.iter().filter(|named| named.range.sheet_id == source).cloned().collect();
        for mut named in copies {
            named.named_range_id = format!("{id}:{}", named.named_range_id);
            named.name = format!("'{}'!{}", self.sheet(id)?.title, named.name);
            named.range.sheet_id = id;
            self.named.push(named);
        }
        Ok(())
    }

    pub fn delete_sheet(&mut self, id: i32) -> Step {
        let at = self.position(id).map_err(|_| format!("No sheet with id: {id}"))?;
        self.writable(&self.clip(&GridRange::whole(id))?)?;
        let sheet = self.sheets.remove(at);
        self.drop_charts_of(id);
        self.orphaned_names
            .extend(self.named.extract_if(.., |named| named.range.sheet_id == id).map(|named| named.name));
        self.metadata.retain(|entry| entry.place.sheet() != Some(id));
        self.retarget(&sheet.title, |_| None);
        require(self.sheets.iter().any(|sheet| !sheet.hidden), || {
            "You can't remove all the visible sheets in a document.".into()
        })
    }

    pub fn update_sheet(&mut self, sent: &Json, fields: &Mask) -> Step {
        fields.check("properties")?;
        let id = sent["sheetId"].as_i64().unwrap_or(0) as i32;
        let at = self.position(id)?;
        let mut properties = self.sheets[at].properties(at);
        fields.update(&mut properties, sent);
        // The new index counts positions before the tab is taken out.
        let to = (properties["index"].as_u64().unwrap_or(0) as usize).min(self.sheets.len());
        self.set_properties(id, properties)?;
        let sheet = self.sheets.remove(at);
        self.sheets.insert(to - usize::from(to > at), sheet);
        Ok(())
    }

    fn set_properties(&mut self, id: i32, properties: Json) -> Step {
        let title = properties["title"].as_str().unwrap_or_default();
        self.check_title(id, title)?;
        let old_title = self.sheet(id)?.title.clone();
        if old_title != title && !old_title.is_empty() {
            self.retarget(&old_title, |target| {
                target.tab = target.tab.as_ref().map(|_| title.into());
                Some(())
            });
        }
        self.sheet_mut(id)?.title = title.into();
        for (axis, count, frozen, _) in GRID {
            let [count, frozen] = [count, frozen].map(|name| properties["gridProperties"][name].as_i64().unwrap_or(0));
            require(count > 0, || format!("You can't delete all the {}s on the sheet.", axis.noun()))?;
            require((0..count).contains(&frozen), || {
                format!("You can't freeze all visible {}s on the sheet.", axis.noun())
            })?;
            let (count, before) = (count as usize, self.sheet(id)?.extent(axis).count);
            if count < before {
                let mut cut_off = GridRange::whole(id);
                *cut_off.bounds(axis).0 = Some(count as u32);
                self.writable(&self.clip(&cut_off)?)?;
                self.shift(id, axis, &Shift::Delete(count..before))?;
            }
            let sheet = self.sheet_mut(id)?;
            let frozen = frozen as usize;
            require(frozen == sheet.extent(axis).frozen || !sheet.has_merge_across(axis, frozen), || {
                format!("You can't freeze {}s which contain only part of a merged cell.", axis.noun())
            })?;
            let extent = sheet.extent_mut(axis);
            (extent.count, extent.frozen) = (count, frozen);
            // Checking here counts new rows against the old columns, as the service does.
            self.check_size()?;
        }
        let sheet = self.sheet_mut(id)?;
        sheet.hidden = properties["hidden"] == true;
        sheet.looks = properties;
        require(self.sheets.iter().any(|sheet| !sheet.hidden), || "You can't hide all the sheets in a document.".into())
    }

    fn insert_sheet(&mut self, sheet: Sheet, index: Option<usize>) -> usize {
        let at = index.unwrap_or(usize::MAX).min(self.sheets.len());
        self.sheets.insert(at, Arc::new(sheet));
        at
    }

    fn new_sheet_id(&mut self, wanted: Option<i32>) -> Step<i32> {
        match wanted {
            Some(..0) => Err("The sheet id must be non-negative.".into()),
            Some(id) if self.position(id).is_ok() => Err(format!("Sheet with id {id} already exists.")),
            Some(id) => Ok(id),
            None if self.sheets.is_empty() => Ok(0),
            None => Ok(self.unused_id(|book, id| book.position(id).is_ok())),
        }
    }

    fn check_title(&self, id: i32, title: &str) -> Step {
        require(!title.is_empty(), || "The sheet name cannot be empty.".into())?;
        require(title.encode_utf16().count() <= 100, || {
            "The sheet name cannot be greater than 100 characters.".into()
        })?;
        require(self.titled(title).is_none_or(|other| other.id == id), || {
            format!("A sheet with the name \"{title}\" already exists. Please enter another name.")
        })
    }
}
