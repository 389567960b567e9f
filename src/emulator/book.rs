//! One spreadsheet. A copy shares its tabs, so a batch works on a copy and a failed one drops it.

use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::a1::{self, Reference};
use super::area::{Area, GridRange};
use super::cell::Entered;
use super::charts::Chart;
use super::comments::Thread;
use super::formula::{self, Target};
use super::metadata::Metadata;
use super::refusal::{Step, require};
use super::sheet::Sheet;
use super::wire::{DataFilter, NamedRange, ProtectedRange};

const MAX_COLUMNS: usize = 18_278;
pub const PROTECTED: &str = "You are trying to edit a protected cell or object. Please contact the spreadsheet owner to remove protection if you need to edit.";

#[derive(Clone)]
pub struct Book {
    pub id: Arc<str>,
    pub properties: Arc<Json>,
    pub sheets: Vec<Arc<Sheet>>,
    /// The tabs as they were before the last write that changed data, for the page to highlight.
    pub before_last_write: Vec<Arc<Sheet>>,
    pub named: Vec<NamedRange>,
    /// The names of ranges whose tab was deleted. They are not listed, and stay taken.
    pub orphaned_names: Vec<String>,
    pub charts: Vec<Chart>,
    pub threads: Vec<Thread>,
    pub metadata: Vec<Metadata>,
    /// Who is making the current change. `None` is the owner, whom no protection stops.
    pub caller: Option<Arc<str>>,
    max_cells: u64,
    ids: fastrand::Rng,
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

impl Book {
    /// A spreadsheet that has no tabs yet.
    pub fn new(id: &str, max_cells: u64) -> Self {
        Self {
            id: id.into(),
            properties: Arc::new(
                json!({"title": "Untitled spreadsheet", "locale": "en_US", "autoRecalc": "ON_CHANGE", "timeZone": "Etc/GMT"}),
            ),
            sheets: Vec::new(),
            before_last_write: Vec::new(),
            named: Vec::new(),
            orphaned_names: Vec::new(),
            charts: Vec::new(),
            threads: Vec::new(),
            metadata: Vec::new(),
            caller: None,
            max_cells,
            ids: fastrand::Rng::with_seed(1),
        }
    }

    /// A new file's first tab, which exists even where it passes `max_cells`.
    pub fn blank(id: &str, max_cells: u64) -> Self {
        let mut book = Self::new(id, u64::MAX);
        book.add_sheet(&Json::Null).expect("the default tab is valid");
        Self { max_cells, ..book }
    }

    /// Keeps the changes that `change` makes only if it succeeds.
    pub fn atomically<T>(&mut self, caller: Option<Arc<str>>, change: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        let mut draft = Self { caller, ..self.clone() };
        let result = change(&mut draft)?;
        if super::page::changes_data(&self.sheets, &draft.sheets) {
            draft.before_last_write = std::mem::take(&mut self.sheets);
        }
        *self = draft;
        Ok(result)
    }

    /// Looks arbitrary, as the service's ids do, but is the same on every run.
    pub fn unused_id(&mut self, is_taken: impl Fn(&Self, i32) -> bool) -> i32 {
        loop {
            let id = self.ids.i32(1..);
            if !is_taken(self, id) {
                return id;
            }
        }
    }

    pub fn position(&self, id: i32) -> Step<usize> {
        self.sheets.iter().position(|sheet| sheet.id == id).ok_or_else(|| format!("No grid with id: {id}"))
    }

    pub fn sheet(&self, id: i32) -> Step<&Sheet> {
        Ok(&self.sheets[self.position(id)?])
    }

    pub fn sheet_mut(&mut self, id: i32) -> Step<&mut Sheet> {
        let at = self.position(id)?;
        Ok(Arc::make_mut(&mut self.sheets[at]))
    }

    pub fn titled(&self, title: &str) -> Option<&Sheet> {
        self.sheets.iter().map(Arc::as_ref).find(|sheet| same_name(&sheet.title, title))
    }

    pub fn clip(&self, range: &GridRange) -> Step<Area> {
        self.sheet(range.sheet_id)?.clip(range)
    }

    /// The tab of `area`, if no protection keeps the caller out of those cells.
    pub fn writable(&mut self, area: &Area) -> Step<&mut Sheet> {
        let sheet = self.sheet(area.sheet)?;
        let blocks = |protected: &ProtectedRange| {
            let is_open = |column: usize| {
                let part = Area { columns: column..column + 1, ..area.clone() };
                protected.unprotected_ranges.iter().any(|open| sheet.span(open).contains(&part))
            };
            !protected.admits(self.caller.as_deref())
                && sheet.span(&protected.range).overlaps(area)
                && !area.columns.clone().all(is_open)
        };
        let blocked = sheet.protected.iter().any(blocks);
        require(!blocked, || PROTECTED.into())?;
        self.sheet_mut(area.sheet)
    }

    pub fn check_size(&self) -> Step {
        require(self.sheets.iter().all(|sheet| sheet.columns.count <= MAX_COLUMNS), || {
            format!(
                "This action would increase the number of columns in the sheet above the limit of {MAX_COLUMNS} columns"
            )
        })?;
        let cells: u64 = self.sheets.iter().map(|sheet| sheet.rows.count as u64 * sheet.columns.count as u64).sum();
        require(cells <= self.max_cells, || {
            format!(
                "This action would increase the number of cells in the workbook above the limit of {} cells.",
                self.max_cells
            )
        })
    }

    pub fn parse_a1(&self, text: &str) -> Step<GridRange> {
        let on_tab = || {
            let (title, cells) = text.rsplit_once('!')?;
            Some(Reference::parse(cells)?.grid_range(self.titled(&a1::unquote(title))?.id))
        };
        let named = || self.named.iter().find(|named| same_name(&named.name, text)).map(|named| named.range);
        let on_first = || Some(Reference::parse(text)?.grid_range(self.sheets.iter().find(|sheet| !sheet.hidden)?.id));
        let whole = || self.titled(&a1::unquote(text)).map(|sheet| GridRange::whole(sheet.id));
        on_tab().or_else(named).or_else(on_first).or_else(whole).ok_or_else(|| format!("Unable to parse range: {text}"))
    }

    pub fn a1_area(&self, text: &str) -> Step<Area> {
        self.clip(&self.parse_a1(text)?)
    }

    pub fn select(&self, filter: &DataFilter) -> Step<Vec<Area>> {
        match filter {
            DataFilter::A1Range(text) => Ok(vec![self.a1_area(text)?]),
            DataFilter::GridRange(range) => {
                let sheet = self.sheet(range.sheet_id).map_err(|_| format!("No sheet with id: {}", range.sheet_id))?;
                Ok(vec![sheet.clip(range)?])
            }
            DataFilter::DeveloperMetadataLookup(_) => self
                .find_metadata(filter)?
                .iter()
                .filter_map(|&at| self.metadata[at].place.range())
                .map(|range| self.clip(&range))
                .collect(),
        }
    }

    /// Rewrites the references to the tab `title`, in the formulas of every tab.
    pub fn retarget(&mut self, title: &str, change: impl Fn(&mut Target) -> Option<()>) {
        for sheet in &mut self.sheets {
            let is_same_tab = same_name(&sheet.title, title);
            let rewritten = |(row, column, text): (usize, usize, &str)| {
                // A formula can reach another tab only by naming it, which spares parsing most of them.
                if !is_same_tab && !text.contains('!') {
                    return None;
                }
                let new = formula::rewrite(text, |target| {
                    if same_name(target.tab.as_ref().unwrap_or(&sheet.title), title) {
                        change(target)
                    } else {
                        Some(())
                    }
                });
                (*new != *text).then_some((row, column, new))
            };
            for (row, column, text) in sheet.formulas().filter_map(rewritten).collect::<Vec<_>>() {
                Arc::make_mut(sheet)
                    .edit(row, column..column + 1, |_, cell| cell.value = Entered::Formula(text.clone()));
            }
        }
    }
}
