//! How to read each report. The notes have a tab of their own, so that no report has lines that pass for records.

use super::statement::Statement;
use super::{Inputs, Report, basis};
use crate::model::cell::CellKind::Text;

pub const REPORT: Report = Report {
    name: "Report notes",
    columns: &[("report", Text), ("note", Text)],
    key: &["report", "note"],
    basis: &basis::NOTHING,
    parts: &[],
    charts: None,
    notes: &[],
    compute,
};

fn compute(inputs: &Inputs<'_>) -> Statement {
    let lines = inputs.reports.iter().flat_map(|it| it.notes.iter().map(|&note| vec![it.name.into(), note.into()]));
    Statement { lines: lines.collect(), ..Statement::default() }
}
