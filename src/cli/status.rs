//! `sheetsync status`: how each tab stands, the scheduled ones first. It writes nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{connect, output, report};
use crate::config::Jobs;
use crate::error::{Error, ErrorKind, Result};
use crate::model::edit::EditTally;
use crate::schedule::lease::Leases;
use crate::schedule::scheduler::{Decision, Pass, Scheduler};
use crate::status::{self, Shown};
use crate::store::Access;
use crate::text::{in_seconds, list_truncated};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    named: connect::Named,
}

pub async fn run(args: Args) -> Result<()> {
    let config = args.named.config()?;
    let all = if config.has_sources() { config.jobs()? } else { Jobs::default() };
    let (sheet, leases) = (config.spreadsheet(Access::DryRun)?, Leases::new(config.cache_dir()));
    let runner = super::refresh::runner(all, config, sheet, leases);
    output::show_progress("reading the spreadsheet");
    let mut session = runner.sheet.session().await;
    session.store().reload().await?;
    let known = session.known();

    let standing = runner.standing(known);
    let view = standing.view(&runner.all);
    let mut streams = Vec::new();
    for (at, decision) in Scheduler::default().decisions(&view, Pass::Continuous).into_iter().enumerate() {
        let state = match decision {
            Decision::Running => "running",
            Decision::Held(_) => "held",
            _ if view.is_overdue(at) => "overdue",
            _ => "ok",
        };
        let (stream, next_run) = (&runner.all.jobs[at].stream, view.next_run(at).map(|next| next.max(view.now)));
        let tab = known.own_tab(stream).map_or(&stream.tab, |(_, tab)| &tab.name);
        streams.push(describe(&stream.name, &stream.tab, status::shown(known, tab), state, next_run));
    }
    let scheduled: BTreeSet<_> =
        runner.all.jobs.iter().filter_map(|job| Some(known.own_tab(&job.stream)?.0.id)).collect();
    let others = known.tabs().filter(|tab| !scheduled.contains(&tab.sheet));
    streams.extend(others.map(|tab| describe(&tab.stream, &tab.name, status::shown(known, &tab.name), "ok", None)));
    if streams.is_empty() {
        let problem = "the config has no stream with a `source`, and sheetsync fills no tab of the spreadsheet";
        return Err(Error::new(ErrorKind::Config, problem).advise("Add one under `streams`, or sync a tab first."));
    }
    output::end_progress();
    output::record(&json!({"url": runner.sheet.url(), "streams": streams}));
    print(&streams)?;
    let unwell = streams.iter().filter(|stream| stream["state"] != "ok" && stream["state"] != "running");
    match list_truncated(unwell.map(|stream| format!("{}: {}", stream["stream"], text(&stream["state"])))) {
        names if names.is_empty() => Ok(()),
        names => Err(Error::new(ErrorKind::Sheet, names)),
    }
}

/// `state` is how the tab stands unless it is failing.
fn describe(stream: &str, tab: &str, status: Shown, state: &str, next_run: Option<Timestamp>) -> Json {
    let mut described = json!({
        "stream": stream,
        "tab": tab,
        "state": if status.error.is_some() { "failed" } else { state },
        "last_success": status.last_success.map(in_seconds),
        "rows": status.rows,
        "next_run": next_run.map(in_seconds),
        "last_error": status.error,
        "last_error_at": status.failed_at.map(in_seconds),
    });
    if !status.edits.is_zero() {
        described["edits"] = json!(status.edits);
    }
    described
}

fn text(value: &Json) -> String {
    match value {
        Json::Null => "-".into(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn print(streams: &[Json]) -> Result<()> {
    let columns = ["stream", "state", "last_success", "rows", "next_run"];
    let cells: Vec<_> = streams.iter().map(|stream| columns.map(|column| text(&stream[column]))).collect();
    let rows = cells.iter().map(|row| row.iter().map(String::as_str).collect());
    output::say(report::table(&[columns.to_vec()].into_iter().chain(rows).collect::<Vec<_>>()))?;
    let edits = |stream: &Json| {
        Some(format!("\n{}: {}", text(&stream["stream"]), EditTally::deserialize(stream.get("edits")?).ok()?))
    };
    output::say(streams.iter().filter_map(edits))?;
    let failed = streams.iter().filter(|stream| !stream["last_error"].is_null());
    output::say(failed.map(|it| {
        let when = it["last_error_at"].as_str().map(|time| format!(" at {time}")).unwrap_or_default();
        format!("\n{} failed{when}: {}", text(&it["stream"]), text(&it["last_error"]))
    }))
}
