//! The hidden tabs that probes work on. All that they make has a name with our prefix, and only that is removed.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};
use crate::google::{Call, Client, Written, reply};

const PREFIX: &str = "sheetsync_doctor_";
/// How long a write may wait for the budget.
const MAX_DELAY: Duration = Duration::from_secs(180);
/// Ids of tabs and metadata are drawn below this, which keeps clear of those that a sync gives to metadata.
const MAX_ID: i32 = 400_000_000;
/// The ids that one scratch tab may use, its own first.
const IDS: i32 = 3;

pub enum Trouble {
    /// The API answered 400, which says something of its behaviour.
    Refused(Error),
    /// A write may or may not have landed.
    Unsure(Error),
    Failed(Error),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        if error.kind == ErrorKind::Rejected { Self::Refused(error) } else { Self::Failed(error) }
    }
}

impl From<Trouble> for Error {
    fn from((Trouble::Refused(error) | Trouble::Unsure(error) | Trouble::Failed(error)): Trouble) -> Self {
        error
    }
}

pub type Reply = Result<Json, Trouble>;

pub struct Api {
    pub client: Client,
    pub spreadsheet: String,
}

impl Api {
    fn call(&self, suffix: &'static str, fields: Option<String>, body: Option<Bytes>) -> Call {
        Call { spreadsheet: self.spreadsheet.clone(), suffix, fields, body }
    }

    pub async fn get(&self, fields: &str) -> Reply {
        Ok(reply::parse(&self.client.read(&self.call("", Some(fields.into()), None)).await?)?)
    }

    async fn query(&self, suffix: &'static str, fields: Option<String>, body: Json) -> Reply {
        Ok(reply::parse(&self.client.read(&self.call(suffix, fields, Some(body.to_string().into()))).await?)?)
    }

    /// Sends the body of a `batchUpdate`.
    pub async fn send(&self, body: Bytes) -> Reply {
        self.write(self.call(":batchUpdate", Some(reply::commit_fields()), Some(body))).await
    }

    /// Sends the body of a `values:batchUpdate`.
    pub async fn send_values(&self, body: Bytes) -> Reply {
        self.write(self.call("/values:batchUpdate", Some("spreadsheetId".into()), Some(body))).await
    }

    async fn write(&self, call: Call) -> Reply {
        match self.client.write(&call, Instant::now() + MAX_DELAY).await? {
            Written::Applied(reply) => Ok(reply::parse(&reply)?),
            Written::Refused(error) => Err(Trouble::Refused(error)),
            Written::NotApplied(error) | Written::Unknown { error, .. } => Err(Trouble::Unsure(error)),
        }
    }

    pub async fn batch(&self, requests: impl Into<Json>) -> Result<(), Trouble> {
        self.send(json!({"requests": requests.into()}).to_string().into()).await.map(drop)
    }

    /// Sends so many requests that change nothing.
    pub async fn write_nothing(&self, count: usize) -> Result<(), Trouble> {
        self.batch(vec![delete_metadata("sheetsync.never-set"); count]).await
    }

    pub async fn add_scratch_tabs(&self, count: usize) -> Result<Vec<Scratch<'_>>, Trouble> {
        let first = fastrand::i32(1..MAX_ID);
        let tabs: Vec<_> = (0..count as i32).map(|at| Scratch { api: self, id: first + at * IDS }).collect();
        let add = |tab: &Scratch<'_>| {
            let grid = json!({"rowCount": 4, "columnCount": 2});
            let properties = json!({"sheetId": tab.id, "title": title(tab.id), "hidden": true, "gridProperties": grid});
            [json!({"addSheet": {"properties": properties}}), tab.put(0, &["h", "a", "b", "c"].map(text))]
        };
        self.batch(tabs.iter().flat_map(add).collect::<Json>()).await?;
        Ok(tabs)
    }

    /// Removes the scratch tabs, and any that an earlier, killed run has left.
    pub async fn remove_scratch_tabs(&self) -> Result<(), Trouble> {
        let found = self.get("namedRanges(namedRangeId,name),sheets(properties(sheetId,title))").await?;
        let is_ours = |name: &Json| name.as_str().is_some_and(|name| name.starts_with(PREFIX));
        let names = items(&found["namedRanges"]).filter(|named| is_ours(&named["name"]));
        let tabs = items(&found["sheets"]).map(|tab| &tab["properties"]).filter(|tab| is_ours(&tab["title"]));
        let mut requests = vec![delete_metadata(PREFIX)];
        // A name that outlives its tab can no longer be listed, so the names go first.
        requests.extend(names.map(|named| json!({"deleteNamedRange": {"namedRangeId": named["namedRangeId"]}})));
        requests.extend(tabs.map(|tab| json!({"deleteSheet": {"sheetId": tab["sheetId"]}})));
        self.batch(requests).await
    }
}

/// A tab of 4 x 2 cells that starts as `h a b c` down column A. The two ids above its own are free too.
pub struct Scratch<'a> {
    pub api: &'a Api,
    pub id: i32,
}

impl Scratch<'_> {
    /// Writes down column A.
    pub fn put(&self, row: u32, cells: &[Json]) -> Json {
        self.put_fields(row, cells, "userEnteredValue")
    }

    pub fn put_fields(&self, row: u32, cells: &[Json], fields: &str) -> Json {
        let rows: Vec<_> = cells.iter().map(|cell| json!({"values": [cell]})).collect();
        json!({"updateCells": {"start": {"sheetId": self.id, "rowIndex": row}, "rows": rows, "fields": fields}})
    }

    pub fn line(&self, dimension: &str, at: u32) -> Json {
        json!({"sheetId": self.id, "dimension": dimension, "startIndex": at, "endIndex": at + 1})
    }

    pub fn add_last_row(&self) -> Json {
        json!({"insertDimension": {"range": self.line("ROWS", 4), "inheritFromBefore": true}})
    }

    pub fn filter_out_b(&self) -> Json {
        let specs = json!([{"columnIndex": 0, "filterCriteria": {"hiddenValues": ["b"]}}]);
        json!({"setBasicFilter": {"filter": {"range": {"sheetId": self.id}, "filterSpecs": specs}}})
    }

    /// The values that a data filter matches, with the filter as the API echoes it.
    pub async fn matched(&self, filter: Json) -> Reply {
        let body = json!({"dataFilters": [filter], "valueRenderOption": "FORMULA"});
        Ok(self.api.query("/values:batchGetByDataFilter", None, body).await?["valueRanges"][0].clone())
    }

    pub async fn values(&self) -> Reply {
        Ok(self.matched(json!({"gridRange": {"sheetId": self.id}})).await?["valueRange"]["values"].clone())
    }

    pub async fn values_after(&self, requests: Json) -> Reply {
        self.api.batch(requests).await?;
        self.values().await
    }

    /// Reads rows as a flush does. Returns the spreadsheet's part of the reply, and this tab's.
    pub async fn read(&self, start: u32, end: u32) -> Result<(Json, Json), Trouble> {
        let body = json!({"dataFilters": [{"gridRange": rows(self.id, start, end)}], "includeGridData": true});
        let reply = self.api.query(":getByDataFilter", Some(reply::grid_fields()), body).await?;
        let own = self.among(&reply);
        Ok((reply, own))
    }

    pub fn among(&self, spreadsheet: &Json) -> Json {
        items(&spreadsheet["sheets"]).find(|tab| tab["properties"]["sheetId"] == self.id).cloned().unwrap_or_default()
    }
}

pub fn title(id: i32) -> String {
    format!("{PREFIX}{id}")
}

pub fn text(text: &str) -> Json {
    json!({"userEnteredValue": {"stringValue": text}})
}

pub fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

/// A metadata entry whose value is its id.
pub fn tag(id: i32, location: Json) -> Json {
    let entry = json!({
        "metadataId": id, "metadataKey": PREFIX, "metadataValue": id.to_string(),
        "location": location, "visibility": "DOCUMENT",
    });
    json!({"createDeveloperMetadata": {"developerMetadata": entry}})
}

pub fn has_tag(owner: &Json, id: i32) -> bool {
    items(&owner["developerMetadata"]).any(|entry| entry["metadataValue"].as_str() == Some(&id.to_string()))
}

fn delete_metadata(key: &str) -> Json {
    json!({"deleteDeveloperMetadata": {"dataFilter": {"developerMetadataLookup": {"metadataKey": key}}}})
}

pub fn rows(sheet: i32, start: u32, end: u32) -> Json {
    json!({"sheetId": sheet, "startRowIndex": start, "endRowIndex": end})
}

pub fn copy(source: Json, destination: Json, what: &str) -> Json {
    json!({"copyPaste": {"source": source, "destination": destination, "pasteType": what}})
}
