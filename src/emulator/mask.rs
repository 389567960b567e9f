//! Field masks, and a JSON writer that never builds what a mask leaves out.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::colours;
use super::refusal::{Step, require};

/// The fields that may be named below each field. Those not listed are not checked further.
const SCHEMA: &[(&str, &str)] = &[
    (
        "spreadsheet updatedSpreadsheet",
        "spreadsheetId properties sheets namedRanges spreadsheetUrl developerMetadata dataSources dataSourceSchedules comments",
    ),
    ("batchReply", "spreadsheetId replies updatedSpreadsheet"),
    (
        "sheets",
        "properties data merges conditionalFormats filterViews protectedRanges basicFilter charts bandedRanges developerMetadata rowGroups columnGroups slicers tables commentAnchors",
    ),
    (
        "properties",
        "sheetId title index sheetType gridProperties hidden tabColor tabColorStyle rightToLeft locale autoRecalc timeZone defaultFormat spreadsheetTheme",
    ),
    ("gridProperties", "rowCount columnCount frozenRowCount frozenColumnCount hideGridlines"),
    ("data", "startRow startColumn rowData rowMetadata columnMetadata"),
    ("rowData", "values"),
    (
        "values",
        "userEnteredValue effectiveValue formattedValue userEnteredFormat effectiveFormat hyperlink note textFormatRuns dataValidation pivotTable chipRuns",
    ),
    ("userEnteredValue effectiveValue", "stringValue numberValue boolValue formulaValue errorValue"),
    (
        "userEnteredFormat",
        "numberFormat backgroundColor backgroundColorStyle borders padding horizontalAlignment verticalAlignment wrapStrategy textDirection textFormat hyperlinkDisplayType textRotation",
    ),
    ("rowMetadata columnMetadata", "hiddenByFilter hiddenByUser pixelSize developerMetadata"),
    ("developerMetadata", "metadataId metadataKey metadataValue location visibility"),
    ("merges range", "sheetId startRowIndex endRowIndex startColumnIndex endColumnIndex"),
    ("tables", "tableId name range rowsProperties columnProperties"),
    ("basicFilter", "range tableId sortSpecs criteria filterSpecs"),
    ("commentAnchors", "anchorId range"),
    ("namedRanges", "namedRangeId name range"),
];

/// A tree of field names. A node with no children selects everything below it.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Mask(Vec<(String, Mask)>);

pub static ALL: Mask = Mask(Vec::new());

impl TryFrom<String> for Mask {
    type Error = String;

    fn try_from(text: String) -> Step<Self> {
        require(!text.is_empty(), || {
            "At least one field must be listed in 'fields'. (Use '*' to indicate all fields.)".into()
        })?;
        let invalid = || format!("Invalid field selection {text}");
        let (mut mask, mut path, mut groups) = (Self::default(), Vec::new(), Vec::new());
        let mut closed = false;
        for piece in text.split_inclusive([',', '(', ')']) {
            let names = piece.trim_end_matches([',', '(', ')']).trim();
            require(names.is_empty() == closed && path.len() + names.len() < 256, invalid)?;
            if !closed {
                path.extend(names.split(['.', '/']).map(camel_case));
            }
            if piece.ends_with('(') {
                groups.push(path.len());
                continue;
            }
            if !closed {
                mask.add(&path);
            }
            closed = piece.ends_with(')');
            if closed {
                groups.pop().ok_or_else(invalid)?;
            }
            path.truncate(groups.last().copied().unwrap_or(0));
        }
        require(groups.is_empty(), invalid)?;
        Ok(mask)
    }
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = words.next().unwrap_or_default().to_owned();
    for word in words {
        joined.extend(word.char_indices().map(|(at, c)| if at == 0 { c.to_ascii_uppercase() } else { c }));
    }
    joined
}

impl Mask {
    fn add(&mut self, path: &[String]) {
        let Some((name, rest)) = path.split_first().filter(|(name, _)| *name != "*") else {
            return self.0.clear();
        };
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, child)) if child.is_all() => {}
            Some((_, child)) => child.add(rest),
            None => {
                let mut child = Self::default();
                child.add(rest);
                self.0.push((name.clone(), child));
            }
        }
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        if self.is_all() {
            return Some(self);
        }
        self.0.iter().find(|(known, _)| known == name).map(|(_, child)| child)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// Refuses names that do not exist below the field `parent`.
    pub fn check(&self, parent: &str) -> Step {
        let lists = |names: &str, name: &str| names.split(' ').any(|listed| listed == name);
        let Some((_, known)) = SCHEMA.iter().find(|(parents, _)| lists(parents, parent)) else { return Ok(()) };
        self.0.iter().try_for_each(|(name, child)| {
            require(lists(known, name), || format!("Invalid field: {name}"))?;
            if child.is_all() { Ok(()) } else { child.check(name) }
        })
    }

    /// Sets the selected fields of `target` from `source`, and clears those that `source` lacks.
    pub fn update(&self, target: &mut Json, source: &Json) {
        if self.is_all() {
            return target.clone_from(source);
        }
        let mut fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
        for (name, child) in &self.0 {
            child.update(fields.entry(name).or_insert(Json::Null), &source[name]);
        }
        fields.retain(|_, value| !value.is_null());
        *target = if fields.is_empty() { Json::Null } else { fields.into() };
    }

    pub fn write(&self, out: &mut Vec<u8>, value: &Json) {
        match value {
            Json::Object(fields) => object(out, self, |object| {
                for (name, value) in fields {
                    object.json(name, || value);
                    if let Some((name, twin)) = colours::twin(name, value).filter(|twin| !fields.contains_key(&twin.0))
                    {
                        object.json(&name, || twin);
                    }
                }
            }),
            Json::Array(items) => array(out, items, |out, item| self.write(out, item)),
            _ => scalar(out, value),
        }
    }
}

pub fn scalar(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("writing to memory succeeds");
}

/// Whole numbers are printed without `.0`.
pub fn number(out: &mut Vec<u8>, value: f64) {
    if value.fract() == 0.0 && value.abs() < 1e15 { scalar(out, &(value as i64)) } else { scalar(out, &value) }
}

pub fn array<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (at, item) in items.into_iter().enumerate() {
        if at > 0 {
            out.push(b',');
        }
        write(out, item);
    }
    out.push(b']');
}

pub fn object(out: &mut Vec<u8>, mask: &Mask, fill: impl FnOnce(&mut Object<'_>)) {
    out.push(b'{');
    fill(&mut Object { out, mask });
    out.push(b'}');
}

pub struct Object<'a> {
    out: &'a mut Vec<u8>,
    pub mask: &'a Mask,
}

impl Object<'_> {
    pub fn field(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>, &Mask)) {
        let Some(mask) = self.mask.get(name) else { return };
        if self.out.last() != Some(&b'{') {
            self.out.push(b',');
        }
        scalar(self.out, name);
        self.out.push(b':');
        write(self.out, mask);
    }

    pub fn scalar(&mut self, name: &str, value: &(impl Serialize + ?Sized)) {
        self.field(name, |out, _| scalar(out, value));
    }

    /// Leaves out a null or an empty list, as the service does.
    pub fn json<J: std::borrow::Borrow<Json>>(&mut self, name: &str, build: impl FnOnce() -> J) {
        if self.mask.has(name) {
            let value = build();
            let value = value.borrow();
            if !value.is_null() && !value.as_array().is_some_and(Vec::is_empty) {
                self.field(name, |out, mask| mask.write(out, value));
            }
        }
    }

    /// A list of objects, left out when empty.
    pub fn objects<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        mut fill: impl FnMut(&mut Object<'_>, T),
    ) {
        let mut items = items.into_iter().peekable();
        if self.mask.has(name) && items.peek().is_some() {
            self.field(name, |out, mask| array(out, items, |out, item| object(out, mask, |object| fill(object, item))));
        }
    }
}
