//! What a commit is built from.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::extras::Extra;
use super::notes::Renewal;
use super::notices::Harm;
use super::precondition::Precondition;
use crate::google::state::SpreadsheetState;
use crate::model::grid::{Row, Span};
use crate::model::stream::Stream;
use crate::plan::{Plan, Tab};
use crate::removed::format::Removed;
use crate::tab::metadata::{CommitStamp, SelfTestResult, Stage};
use crate::tab::selection::Reviewed;

/// What the Overview should say of the tab of this name: how many rows it has, if that is known, or why it failed.
pub type News = (String, Result<Option<u64>, String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Ours,
    New,
    Adopted,
}

pub struct TabCommit<'a> {
    pub origin: Origin,
    pub tab: Tab<'a>,
    pub plan: &'a Plan,
    pub stream: &'a Stream,
    /// The tab that holds the values of the plan's placed rows.
    pub stage: Option<i32>,
    /// The rows that the reply should show, as the commit leaves them, so that the next commit needs no read.
    pub tail: Vec<Span<Row>>,
    /// The rows of the `Removed` tab that were read for its returning records.
    pub removed: Option<&'a Removed>,
}

/// What keeps a commit from doing harm if the tabs have changed since they were read.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    /// With the scratch tabs that were filled ahead, by the digest of their comparison.
    Precondition(&'a Precondition, &'a BTreeMap<u64, i32>),
    /// The fallback checks the reply afterwards.
    ReplyCheck,
    None,
}

/// A tab whose stream must stop.
pub struct NewStop {
    pub sheet: i32,
    pub harm: Harm,
    /// The source's progress before the commit that did the harm.
    pub cursor: Option<serde_json::Value>,
}

/// What a commit that has no plans does.
#[derive(Default)]
pub struct Bookkeeping {
    pub stops: Vec<NewStop>,
    /// Tabs whose unchecked commit has turned out sound.
    pub checked: Vec<i32>,
    /// Delete the journals of release 0.1.0, but for those in `shown_journals`.
    pub clears_journals: bool,
    /// Journal tabs to make visible, with their new titles.
    pub shown_journals: Vec<(i32, String)>,
    pub note: Option<(String, serde_json::Value)>,
    /// A tab, and the options that its rows have just been held to.
    pub reviewed: Option<(i32, Option<Reviewed>)>,
    /// A tab and its new key.
    pub rekey: Option<(i32, Vec<String>)>,
    /// What the Overview should show.
    pub news: Vec<News>,
    /// A stage to make, with its height and width.
    pub stage: Option<(Stage, u32, u32)>,
}

pub struct Context<'a> {
    pub spreadsheet: &'a SpreadsheetState,
    pub unwanted_stages: &'a BTreeSet<i32>,
    pub stamp: CommitStamp,
    pub self_test: Option<SelfTestResult>,
    pub renewal: Option<&'a Renewal>,
    pub now: Timestamp,
    pub max_cells: u64,
    /// The API keeps refusing our commits, perhaps for a cap lower than `max_cells`.
    pub skips_optional_requests: bool,
    /// The extras that the API has refused.
    pub omitted: &'a BTreeSet<Extra>,
}
