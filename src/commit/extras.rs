//! The parts of a commit that no record depends on. One that the API refuses is left out, and the rest still land.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExtraKind {
    HeaderFormat,
    Widths,
    EditWarnings,
    NamedRanges,
    Colours,
    /// The look of editable columns.
    Editable,
    Links,
    /// The charts and the marked lines of all the reports in a commit.
    Charts,
    /// The new range of a person's Table.
    TableRange,
    FilterRange,
    Overview,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extra {
    pub kind: ExtraKind,
    /// The title of the tab that it is for. A new tab's id differs in each try.
    pub tab: String,
}

/// Where the extras' requests are in their batch.
pub type Extras = Vec<(Range<usize>, Extra)>;

impl Extra {
    pub fn new(kind: ExtraKind, tab: &str) -> Self {
        Self { kind, tab: tab.into() }
    }

    pub fn overview() -> Self {
        Self::new(ExtraKind::Overview, "Overview")
    }

    /// Whether it writes to something that people may have changed since it was read. Styling only adds things.
    pub fn may_be_outdated(&self) -> bool {
        matches!(self.kind, ExtraKind::TableRange | ExtraKind::FilterRange | ExtraKind::Overview)
    }

    /// What to tell people when it is left out. `refusal` is in the API's words.
    pub fn warning(&self, refusal: &str) -> String {
        let (loss, advice) = match self.kind {
            ExtraKind::HeaderFormat => ("new headers are not formatted", ""),
            ExtraKind::Widths => ("new columns keep the default width", ""),
            ExtraKind::EditWarnings => ("new columns have no edit warning", ""),
            ExtraKind::NamedRanges => (
                "new columns have no named ranges",
                " A deleted tab's names stay taken: look for them under Data > Named ranges, and point them at this tab.",
            ),
            ExtraKind::Colours => ("statuses are not coloured", ""),
            ExtraKind::Editable => ("its editable columns are not styled", ""),
            ExtraKind::Links => ("it has no column of links", ""),
            ExtraKind::Charts => ("the reports written with it have no charts or bold totals", ""),
            ExtraKind::TableRange => (
                "its Table does not take in the new rows and columns",
                " Move any merged cells or other Table out of its way, and adjust its range.",
            ),
            ExtraKind::FilterRange => ("its filter does not take in the new rows", " Remove it, and create it again."),
            ExtraKind::Overview => (
                "it is not updated",
                " If it is protected, let sheetsync's account edit it under Data > Protect sheets and ranges, or delete the tab.",
            ),
        };
        format!("tab {:?}: {loss}, since Google refused that ({refusal}).{advice}", self.tab)
    }
}
