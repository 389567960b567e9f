//! Works out which figures can be had from the tabs as they stand, and words the `Partial` lines for the rest.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{Reports, is_synced};
use crate::error::Warnings;
use crate::finance::calendar::{Calendar, Time};
use crate::finance::reports::{Basis, History, Report};
use crate::model::stream::Stream;
use crate::sources::stripe;
use crate::store::Store;

pub struct Coverage<'a> {
    reports: &'a Reports,
    calendar: &'a Calendar,
    since: Option<Time>,
    /// By the stream's name.
    tabs: BTreeMap<&'a str, TabStanding>,
}

struct TabStanding {
    /// Why the tab does not hold what Stripe has, if it does not.
    fault: Option<&'static str>,
    /// The tab's sheet id, and the commit that last changed a row.
    version: Option<(i32, u64)>,
}

/// Why some figures cannot be had.
struct Obstacle {
    reason: String,
    /// The settings drop a field that the figures need, which is likely to be a mistake.
    is_warned_of: bool,
}

impl<'a> Coverage<'a> {
    pub fn new(
        store: &Store,
        reports: &'a Reports,
        calendar: &'a Calendar,
        since: Option<Time>,
        refused: &[String],
    ) -> Self {
        let standing = |stream: &'a Stream| {
            let tab = store.known().own_tab(stream).map(|(_, state)| state);
            let fault = match tab {
                _ if !store.known().cursor(stream).is_some_and(stripe::is_whole) => Some("is not filled yet"),
                _ if refused.contains(&stream.name) => Some("can no longer be read from Stripe"),
                Some(tab) if tab.stop.is_some() => Some("is stopped"),
                _ => None,
            };
            (stream.name.as_str(), TabStanding { fault, version: tab.map(|tab| (tab.sheet, tab.last_change())) })
        };
        Self { reports, calendar, since, tabs: reports.tabs.0.iter().map(|(_, stream)| standing(stream)).collect() }
    }

    pub fn has(&self, basis: &Basis) -> bool {
        self.obstacle(basis).is_none()
    }

    /// The names of the bases that cannot be had.
    pub fn lacking(&self) -> Vec<&'static str> {
        let bases = self.reports.outputs.iter().flat_map(|output| output.report.bases());
        bases.filter(|basis| !self.has(basis)).map(|basis| basis.name).collect()
    }

    /// The streams whose tabs a report is computed from, each with the name of its resource.
    pub fn streams_read(&self, report: &Report) -> impl Iterator<Item = (&'static str, &'a Stream)> + use<'a> {
        let bases = report.bases().filter(|basis| self.has(report.basis) && self.has(basis));
        let resources: IndexSet<_> = bases.flat_map(Basis::needs).map(|(resource, _)| resource).collect();
        let tabs = &self.reports.tabs;
        resources.into_iter().filter_map(move |resource| Some((resource, &**tabs.of(resource)?)))
    }

    /// The digest changes with the day, the workbook's reports, any row of this one's sources, and what it lacks.
    pub fn digest(&self, report: &Report) -> String {
        let versions: Vec<_> = self.streams_read(report).map(|(_, it)| self.tabs[it.name.as_str()].version).collect();
        let gaps: Vec<_> = self.lines(report).into_iter().map(|(line, _)| line).collect();
        let names: Vec<_> = self.reports.outputs.iter().map(|output| output.report.name).collect();
        let inputs = json!([env!("CARGO_PKG_VERSION"), self.calendar.dateline(None), names, versions, gaps]);
        format!("{:x}", xxh3_64(inputs.to_string().as_bytes()))
    }

    /// Says why a report holds less than a reader would expect.
    pub fn gaps(&self, report: &Report, warnings: &Warnings) -> Vec<String> {
        let lines = self.lines(report);
        lines
            .iter()
            .filter(|line| line.1)
            .for_each(|(line, _)| warnings.warn(format!("report {}: {line}", report.name)));
        lines.into_iter().map(|(line, _)| line).collect()
    }

    /// Each line says whether it is warned of.
    fn lines(&self, report: &Report) -> IndexSet<(String, bool)> {
        if let Some(Obstacle { reason, is_warned_of }) = self.obstacle(report.basis) {
            return [(format!("Not computed, since {reason}."), is_warned_of)].into();
        }
        let mut narrowings = Vec::new();
        let is_dated = report.bases().any(|basis| basis.history != History::None && self.has(basis));
        let first_day = self.since.filter(|_| is_dated).map(|since| self.calendar.day(since));
        narrowings.extend(first_day.map(|day| format!("Only since {day}, as `since` says.")));
        if let (Some(_), History::ForColumns(columns)) = (self.since, report.basis.history) {
            narrowings.push(format!("These need older records, and are blank: {}.", columns.join(", ")));
        }
        for (resource, stream) in self.streams_read(report) {
            narrowings.extend(stream.filter.0.iter().map(|it| format!("Only {} where {}.", stream.name, it.text)));
            let others = self.reports.other_accounts.iter().filter_map(|tabs| tabs.of(resource));
            narrowings
                .extend(others.map(|it| format!("Without the tab {}, which is of another Stripe account.", it.tab)));
        }
        let left_out = report.parts.iter().filter_map(|part| {
            let Obstacle { reason, is_warned_of } = self.obstacle(part)?;
            Some((format!("Without {}, since {reason}.", part.name), is_warned_of))
        });
        narrowings.into_iter().map(|line| (line, false)).chain(left_out).collect()
    }

    fn obstacle(&self, basis: &Basis) -> Option<Obstacle> {
        let obstacle = |reason| Some(Obstacle { reason, is_warned_of: false });
        if self.since.is_some() && basis.history == History::Whole {
            return obstacle("`since` leaves out older records".into());
        }
        for (resource, fields) in basis.needs() {
            let Some(stream) = self.reports.tabs.of(resource) else {
                return obstacle(format!("{resource} is not synced"));
            };
            let absent: Vec<_> = fields.filter(|field| !is_synced(stream, field)).collect();
            if !absent.is_empty() {
                return Some(Obstacle {
                    reason: format!("{} has no {}", stream.tab, absent.join(", ")),
                    is_warned_of: true,
                });
            }
            if let Some(fault) = self.tabs[stream.name.as_str()].fault {
                return obstacle(format!("the tab {} {fault}. The Overview says why", stream.tab));
            }
            if !stream.filter.0.is_empty() && matches!(basis.history, History::Whole | History::ForColumns(_)) {
                return obstacle(format!("`where` leaves out some of {}", stream.name));
            }
        }
        None
    }
}
