//! Developer metadata. Ids are unique in a spreadsheet, and each tab has its own storage limit.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::area::{Axis, GridRange};
use super::book::Book;
use super::mask::Mask;
use super::refusal::{Step, require};
use super::wire::{DataFilter, Lines, Location, LocationType, Lookup, Matching, NewMetadata, Visibility};

const MAX_CHARACTERS: usize = 30_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Spreadsheet,
    Sheet(i32),
    Line(i32, Axis, usize),
}

fn one_line(sheet_id: i32, dimension: Axis, at: usize) -> Lines {
    Lines { sheet_id, dimension, start_index: Some(at as u32), end_index: Some(at as u32 + 1) }
}

impl Place {
    pub fn range(self) -> Option<GridRange> {
        match self {
            Self::Spreadsheet => None,
            Self::Sheet(id) => Some(GridRange::whole(id)),
            Self::Line(id, axis, at) => Some(one_line(id, axis, at).grid_range()),
        }
    }

    pub fn sheet(self) -> Option<i32> {
        self.range().map(|range| range.sheet_id)
    }

    fn kind(self) -> LocationType {
        match self {
            Self::Spreadsheet => LocationType::Spreadsheet,
            Self::Sheet(_) => LocationType::Sheet,
            Self::Line(_, Axis::Rows, _) => LocationType::Row,
            Self::Line(_, Axis::Columns, _) => LocationType::Column,
        }
    }
}

#[derive(Clone)]
pub struct Metadata {
    pub id: i32,
    pub place: Place,
    key: Arc<str>,
    value: Arc<str>,
    visibility: Visibility,
}

impl Metadata {
    pub fn json(&self) -> Json {
        let mut location = json!({"locationType": self.place.kind()});
        match self.place {
            Place::Spreadsheet => location["spreadsheet"] = true.into(),
            Place::Sheet(id) => location["sheetId"] = id.into(),
            Place::Line(id, axis, at) => location["dimensionRange"] = json!(one_line(id, axis, at)),
        }
        let value = Some(&self.value).filter(|value| !value.is_empty());
        json!({"metadataId": self.id, "metadataKey": self.key, "metadataValue": value, "location": location, "visibility": self.visibility})
    }
}

impl Location {
    /// The cells meant, or `None` for the spreadsheet itself.
    fn range(&self) -> Step<Option<GridRange>> {
        match (self.spreadsheet, self.sheet_id, self.dimension_range) {
            (Some(true), None, None) => Ok(None),
            (None, Some(id), None) => Ok(Some(GridRange::whole(id))),
            (None, None, Some(lines)) => Ok(Some(lines.grid_range())),
            _ => Err("Exactly one location must be specified.".into()),
        }
    }
}

impl Lookup {
    /// The location asked for, if any. Google forbids some combinations of it with the other fields.
    fn checked_location(&self) -> Step<Option<Option<GridRange>>> {
        let location = self.metadata_location.as_ref().map(Location::range).transpose()?;
        let strategy = self.location_matching_strategy;
        require(strategy.is_none() || location.is_some(), || {
            "A locationMatchingStrategy needs a metadataLocation.".into()
        })?;
        require(strategy != Some(Matching::ExactLocation) || self.location_type.is_none(), || {
            "A locationType cannot be used with EXACT_LOCATION.".into()
        })?;
        let intersects = strategy == Some(Matching::IntersectingLocation) || location.flatten().is_some();
        require(self.location_type != Some(LocationType::Spreadsheet) || !intersects, || {
            "The locationType SPREADSHEET cannot intersect another location.".into()
        })?;
        Ok(location)
    }
}

impl Book {
    pub fn metadata_at(&self, place: Place) -> Json {
        self.metadata.iter().filter(|entry| entry.place == place).map(Metadata::json).collect()
    }

    pub fn metadata_by_id(&self, id: i32) -> Option<&Metadata> {
        self.metadata.iter().find(|entry| entry.id == id)
    }

    /// Positions in `self.metadata`, in order.
    pub fn find_metadata(&self, filter: &DataFilter) -> Step<Vec<usize>> {
        let everything = Lookup::default();
        let (lookup, location) = match filter {
            DataFilter::A1Range(text) => (&everything, Some(Some(self.parse_a1(text)?))),
            DataFilter::GridRange(range) => (&everything, Some(Some(*range))),
            DataFilter::DeveloperMetadataLookup(lookup) => (lookup, lookup.checked_location()?),
        };
        if let Some(range) = location.flatten() {
            self.position(range.sheet_id)?;
        }
        let exact = lookup.location_matching_strategy == Some(Matching::ExactLocation);
        let area = |range: GridRange| range.within(usize::MAX, usize::MAX);
        let is_there = |place: Place, wanted: Option<GridRange>| match (place.range(), wanted) {
            (range, _) if exact => range.map(area) == wanted.map(area),
            (Some(range), Some(wanted)) => area(range).overlaps(&area(wanted)),
            _ => true,
        };
        let matches = |entry: &Metadata| {
            lookup.metadata_id.is_none_or(|id| id == entry.id)
                && lookup.metadata_key.as_deref().is_none_or(|key| *key == *entry.key)
                && lookup.metadata_value.as_deref().is_none_or(|value| *value == *entry.value)
                && lookup.visibility.is_none_or(|visibility| visibility == entry.visibility)
                && lookup.location_type.is_none_or(|kind| kind == entry.place.kind())
                && location.is_none_or(|wanted| is_there(entry.place, wanted))
        };
        Ok((0..self.metadata.len()).filter(|&at| matches(&self.metadata[at])).collect())
    }

    pub fn search_metadata(&self, filters: &[DataFilter]) -> Step<Json> {
        let found = filters.iter().map(|filter| self.find_metadata(filter)).collect::<Step<Vec<_>>>()?;
        let matched = found.iter().flatten().collect::<BTreeSet<_>>().into_iter().map(|at| {
            let by: Vec<_> =
                filters.iter().zip(&found).filter(|(_, found)| found.contains(at)).map(|(filter, _)| filter).collect();
            json!({"developerMetadata": self.metadata[*at].json(), "dataFilters": by})
        });
        Ok(json!({"matchedDeveloperMetadata": matched.collect::<Json>()}))
    }

    pub fn create_metadata(&mut self, sent: NewMetadata) -> Step<Json> {
        let id = sent.metadata_id.unwrap_or_else(|| self.new_metadata_id());
        require(id > 0, || "The developer metadata ID must be positive.".into())?;
        require(self.metadata_by_id(id).is_none(), || {
            format!(
                "Cannot add developer metadata with ID [{id}] because developer metadata with that ID already exists."
            )
        })?;
        let place = self.place_of(&sent)?;
        let visibility = visibility_of(&sent)?;
        self.metadata.push(Metadata {
            id,
            place,
            key: sent.metadata_key.into(),
            value: sent.metadata_value.into(),
            visibility,
        });
        Ok(json!({"developerMetadata": self.checked_metadata(self.metadata.len() - 1)?}))
    }

    pub fn update_metadata(&mut self, filters: &[DataFilter], sent: &NewMetadata, fields: &Mask) -> Step<Json> {
        fields.check("developerMetadata")?;
        let mut found = BTreeSet::new();
        for filter in filters {
            found.extend(self.find_metadata(filter)?);
        }
        let update = |at: usize| {
            if fields.has("location") {
                self.metadata[at].place = self.place_of(sent)?;
            }
            let entry = &mut self.metadata[at];
            if fields.has("metadataKey") {
                entry.key = sent.metadata_key.as_str().into();
            }
            if fields.has("metadataValue") {
                entry.value = sent.metadata_value.as_str().into();
            }
            if fields.has("visibility") {
                entry.visibility = visibility_of(sent)?;
            }
            self.checked_metadata(at)
        };
        Ok(json!({"developerMetadata": found.into_iter().map(update).collect::<Step<Json>>()?}))
    }

    pub fn delete_metadata(&mut self, filter: &DataFilter) -> Step<Json> {
        let deleted: Json =
            self.find_metadata(filter)?.into_iter().rev().map(|at| self.metadata.remove(at).json()).collect();
        Ok(json!({"deletedDeveloperMetadata": deleted}))
    }

    pub fn copy_metadata(&mut self, from: i32, to: i32) {
        for mut entry in self.metadata.clone() {
            if let Place::Sheet(sheet) | Place::Line(sheet, ..) = &mut entry.place
                && *sheet == from
            {
                *sheet = to;
                entry.id = self.new_metadata_id();
                self.metadata.push(entry);
            }
        }
    }

    fn new_metadata_id(&mut self) -> i32 {
        self.unused_id(|book, id| book.metadata_by_id(id).is_some())
    }

    fn place_of(&self, sent: &NewMetadata) -> Step<Place> {
        let location = sent.location.as_ref().ok_or("A location must be specified.")?;
        let Some(range) = location.range()? else { return Ok(Place::Spreadsheet) };
        self.clip(&range)?;
        match location.dimension_range {
            None => Ok(Place::Sheet(range.sheet_id)),
            Some(Lines { sheet_id, dimension, start_index: Some(at), end_index: Some(end) }) if end - at == 1 => {
                Ok(Place::Line(sheet_id, dimension, at as usize))
            }
            Some(_) => Err("DimensionRange must represent a single row or column.".into()),
        }
    }

    fn checked_metadata(&self, at: usize) -> Step<Json> {
        let entry = &self.metadata[at];
        require(!entry.key.is_empty(), || "A metadata key must be specified.".into())?;
        let neighbours = self.metadata.iter().filter(|other| other.place.sheet() == entry.place.sheet());
        let used: usize =
            neighbours.map(|other| other.key.encode_utf16().count() + other.value.encode_utf16().count()).sum();
        require(used <= MAX_CHARACTERS, || {
            "Adding the requested developer metadata would exceed the allowed storage limit.".into()
        })?;
        Ok(entry.json())
    }
}

fn visibility_of(sent: &NewMetadata) -> Step<Visibility> {
    sent.visibility.ok_or_else(|| "A visibility must be specified.".into())
}
