//! From an HTTP request to its answer: token, then quota, then access, then the call itself.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use hyper::{Method, Request, header};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::area::Area;
use super::book::Book;
use super::gate::Caller;
use super::mask::{self, ALL, Mask};
use super::read::Selection;
use super::refusal::{Refusal, Step, require};
use super::wire::{self, CommentsView, parse};
use super::{Access, Calls, State};

const PARAMETERS: &[&str] = &[
    "alt",
    "prettyPrint",
    "quotaUser",
    "fields",
    "ranges",
    "includeGridData",
    "majorDimension",
    "valueRenderOption",
    "dateTimeRenderOption",
    "valueInputOption",
];

pub fn classify<B>(request: &Request<B>) -> Calls {
    let path = request.uri().path();
    if path == "/token" {
        Calls::Token
    } else if request.method() == Method::GET || path.ends_with("etByDataFilter") || path.ends_with(":search") {
        Calls::Read
    } else {
        Calls::Write
    }
}

pub fn spreadsheet_id(path: &str) -> Option<&str> {
    path.strip_prefix("/v4/spreadsheets/")?.split(['/', ':']).next()
}

struct Query(Vec<(String, String)>);

impl Query {
    fn parse(text: &str) -> Result<Self, Refusal> {
        let pairs: Vec<(String, String)> = form_urlencoded::parse(text.as_bytes()).into_owned().collect();
        match pairs.iter().find(|(name, _)| !PARAMETERS.contains(&name.as_str())) {
            Some((name, _)) => {
                Err(Refusal::invalid_payload(&format!("Unknown name \"{name}\": Cannot bind query parameter.")))
            }
            None => Ok(Self(pairs)),
        }
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value)
    }

    fn get<T: DeserializeOwned>(&self, name: &str) -> Step<Option<T>> {
        let read = |value: &String| {
            serde_json::from_value(value.as_str().into()).map_err(|error| format!("Invalid value at '{name}': {error}"))
        };
        self.all(name).next().map(read).transpose()
    }

    fn rendering(&self) -> Step<wire::ValuesByFilter> {
        Ok(wire::ValuesByFilter {
            data_filters: Vec::new(),
            major_dimension: self.get("majorDimension")?,
            value_render_option: self.get("valueRenderOption")?.unwrap_or_default(),
            date_time_render_option: self.get("dateTimeRenderOption")?.unwrap_or_default(),
        })
    }
}

/// A call that has been let in, and the reply so far.
struct Admitted<'a> {
    caller: Caller,
    query: Query,
    fields: Option<Mask>,
    body: &'a [u8],
    out: Vec<u8>,
}

fn unknown_endpoint(request: &Request<Bytes>) -> Refusal {
    format!("The emulator does not know {} {}.", request.method(), request.uri().path()).into()
}

impl State {
    pub(super) fn answer(&mut self, request: &Request<Bytes>) -> Result<Vec<u8>, Refusal> {
        let (method, path) = (request.method().as_str(), request.uri().path());
        if (method, path) == ("POST", "/token") {
            return Ok(self.gate.grant(request.body(), &self.options)?.to_string().into());
        }
        let is_write = classify(request) == Calls::Write;
        let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let caller = self.gate.identify(authorization, &self.options)?;
        self.gate.charge(is_write, &self.options)?;
        let query = Query::parse(request.uri().query().unwrap_or_default())?;
        let mut call = Admitted { caller, fields: query.get("fields")?, query, body: request.body(), out: Vec::new() };
        if (method, path) == ("POST", "/v4/spreadsheets") {
            let book = call.create(&format!("emulated-{}", self.books.len() + 1), self.options.max_cells)?;
            self.books.insert(book.id.to_string(), (book, Access::Editor));
            return Ok(call.out);
        }
        let id = spreadsheet_id(path).ok_or_else(|| unknown_endpoint(request))?;
        let (book, access) = self.books.get_mut(id).ok_or_else(|| Refusal::usual(404))?;
        match access {
            Access::Editor => {}
            Access::Viewer if !is_write => {}
            Access::Viewer | Access::NotShared => return Err(Refusal::usual(403)),
            Access::OfficeFile => return Err(Refusal::office_file()),
            Access::ApiDisabled => return Err(Refusal::api_disabled()),
        }
        let rest = &path["/v4/spreadsheets/".len() + id.len()..];
        call.run(book, method, rest)?.ok_or_else(|| unknown_endpoint(request))?;
        Ok(call.out)
    }
}

fn a1_areas<'a>(book: &Book, ranges: impl Iterator<Item = &'a String>) -> Step<Option<Vec<Area>>> {
    let areas: Vec<_> = ranges.map(|range| book.a1_area(range)).collect::<Step<_>>()?;
    Ok(Some(areas).filter(|areas| !areas.is_empty()))
}

impl Admitted<'_> {
    /// Gives `None` for an endpoint that is not known.
    fn run(&mut self, book: &mut Book, method: &str, path: &str) -> Result<Option<()>, Refusal> {
        let editor = Some(self.caller.address.clone());
        let (path, item) = match path.get(1..).and_then(|path| path.split_once('/')) {
            Some((collection, item)) => (collection, percent_decode_str(item).decode_utf8_lossy()),
            None => (path, "".into()),
        };
        match (method, path) {
            ("GET", "") => {
                let grid_data = self.query.all("includeGridData").any(|flag| flag.eq_ignore_ascii_case("true"));
                self.spreadsheet(book, a1_areas(book, self.query.all("ranges"))?, grid_data, CommentsView::Omitted)?;
            }
            ("POST", ":getByDataFilter") => {
                let wire::GetByFilter { data_filters, include_grid_data, comments_view_mode } = parse(self.body)?;
                let mut areas =
                    data_filters.iter().map(|filter| book.select(filter)).collect::<Step<Vec<_>>>()?.concat();
                let mut seen = HashSet::new();
                areas.retain(|area| seen.insert(area.clone()));
                self.spreadsheet(book, (!areas.is_empty()).then_some(areas), include_grid_data, comments_view_mode)?;
            }
            ("POST", ":batchUpdate") => {
                let batch = parse(self.body)?;
                book.atomically(editor, |book| self.batch_update(book, batch))?;
            }
            ("GET", "values") => {
                let (area, how) = (book.a1_area(&item)?, self.query.rendering()?);
                self.object(|out| book.read_values(out, &area, &how));
            }
            ("GET", "/values:batchGet") => {
                let (areas, how) = (a1_areas(book, self.query.all("ranges"))?, self.query.rendering()?);
                self.object(|out| {
                    out.scalar("spreadsheetId", &book.id);
                    out.objects("valueRanges", areas.iter().flatten(), |out, area| book.read_values(out, area, &how));
                });
            }
            ("POST", "/values:batchGetByDataFilter") => {
                let (how, mut outcome) = (parse(self.body)?, Ok(()));
                self.object(|out| outcome = book.read_values_by_filter(out, &how));
                outcome?;
            }
            ("PUT", "values") => {
                let (data, input): (wire::ValueRange, _) = (parse(self.body)?, self.query.get("valueInputOption")?);
                let sent = data.range.as_deref().unwrap_or(&item);
                require(sent == item, || format!("Request range[{item}] does not match value's range[{sent}]"))?;
                self.json(&book.atomically(editor, |book| book.write_values(&item, &data, input))?.0);
            }
            ("POST", "/values:batchUpdate") => {
                let batch = parse(self.body)?;
                self.json(&book.atomically(editor, |book| book.write_value_batch(&batch))?);
            }
            ("POST", "values") => {
                let Some(range) = item.strip_suffix(":clear") else { return Ok(None) };
                let wire::Empty {} = parse(self.body)?;
                self.json(&book.atomically(editor, |book| book.clear_values(range))?);
            }
            ("GET", "developerMetadata") => {
                let entry = item.parse().ok().and_then(|id| book.metadata_by_id(id));
                self.json(
                    &entry
                        .ok_or_else(|| {
                            Refusal::new(404, "NOT_FOUND", &format!("No developer metadata with ID {item}."))
                        })?
                        .json(),
                );
            }
            ("POST", "/developerMetadata:search") => {
                self.json(&book.search_metadata(&parse::<wire::Search>(self.body)?.data_filters)?)
            }
            _ => return Ok(None),
        }
        Ok(Some(()))
    }

    fn create(&mut self, id: &str, max_cells: u64) -> Result<Book, Refusal> {
        if self.caller.is_service_account {
            return Err(Refusal::usual(403));
        }
        let wire::Create { properties, mut sheets } = parse(self.body)?;
        let mut book = Book::new(id, max_cells);
        for (name, value) in properties.iter().filter_map(|sent| sent.0.as_object()).flatten() {
            Arc::make_mut(&mut book.properties)[name] = value.clone();
        }
        if sheets.is_empty() {
            sheets.push(wire::NewSheet::default());
        }
        for sheet in sheets {
            book.add_sheet(sheet.properties.as_ref().map_or(&Json::Null, |sent| &sent.0))?;
        }
        self.spreadsheet(&book, None, false, CommentsView::Omitted)?;
        Ok(book)
    }

    fn batch_update(&mut self, book: &mut Book, batch: wire::Batch) -> Step {
        let replies = book.apply_all(batch.requests)?;
        let areas =
            batch.include_spreadsheet_in_response.then(|| a1_areas(book, batch.response_ranges.iter())).transpose()?;
        let (grid_data, caller) =
            (self.has_mask("batchReply")? || batch.response_include_grid_data, self.caller.address.clone());
        self.object(|out| {
            out.scalar("spreadsheetId", &book.id);
            out.json("replies", || replies);
            if let Some(areas) = areas {
                let selection = Selection { areas, grid_data, comments: false, caller: &caller };
                out.field("updatedSpreadsheet", |out, fields| {
                    mask::object(out, fields, |out| book.describe(out, &selection))
                });
            }
        });
        Ok(())
    }

    fn spreadsheet(&mut self, book: &Book, areas: Option<Vec<Area>>, grid_data: bool, view: CommentsView) -> Step {
        let caller = self.caller.address.clone();
        let grid_data = self.has_mask("spreadsheet")? || grid_data;
        let selection = Selection { areas, grid_data, comments: view == CommentsView::Included, caller: &caller };
        self.object(|out| book.describe(out, &selection));
        Ok(())
    }

    /// A mask alone decides whether grid data is sent.
    fn has_mask(&self, resource: &str) -> Step<bool> {
        self.fields.as_ref().map_or(Ok(false), |fields| fields.check(resource).map(|()| true))
    }

    fn object(&mut self, fill: impl FnOnce(&mut mask::Object<'_>)) {
        mask::object(&mut self.out, self.fields.as_ref().unwrap_or(&ALL), fill);
    }

    fn json(&mut self, reply: &Json) {
        self.fields.as_ref().unwrap_or(&ALL).write(&mut self.out, reply);
    }
}
