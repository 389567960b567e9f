//! `sheetsync status`: how each tab stands, the scheduled ones first. It writes nothing.

use serde_json::{Value as Json, json};

use super::{report, stdio};
use crate::error::{Error, ErrorKind, Result};
use crate::schedule::runner::Runner;
use crate::schedule::scheduler::{Decision, Pass, Scheduler};
use crate::store::TabHealth;
use crate::text::{in_seconds, list_truncated};

pub async fn run(runner: Runner, as_json: bool) -> Result<()> {
    let mut store = runner.store.lock().await;
    store.refresh().await?;
    let status = runner.status(&store);
    let view = status.view(&runner.all);
    let describe = |(at, decision): (usize, Decision)| {
        let stream = &runner.all.jobs[at].stream;
        let history = &status.histories[at];
        let state = match decision {
            _ if history.failure.is_some() => "failed",
            Decision::Running => "running",
            Decision::Held(_) => "held",
            _ if view.is_overdue(at) => "overdue",
            _ => "ok",
        };
        json!({
            "stream": stream.name,
            "tab": stream.tab,
            "state": state,
            "last_success": history.success.as_ref().map(|success| in_seconds(success.finished)),
            "rows": history.success.as_ref().map(|success| success.rows),
            "next_run": view.next_run(at).map(|next| in_seconds(next.max(view.now))),
            "last_error": history.failure.as_ref().map(|failure| &failure.error),
            "last_error_at": history.failure.as_ref().map(|failure| in_seconds(failure.at)),
        })
    };
    let scheduled = Scheduler::default().decisions(&view, Pass::Continuous).into_iter().enumerate().map(describe);
    let others = store.health_apart_from(runner.all.jobs.iter().map(|job| &job.stream));
    let streams: Vec<_> = scheduled.chain(others.into_iter().map(describe_unscheduled)).collect();
    if streams.is_empty() {
        let problem = "the config has no stream with a `source`, and sheetsync fills no tab of the spreadsheet";
        return Err(Error::new(ErrorKind::Config, problem).advise("Add one under `streams`, or sync a tab first."));
    }
    if as_json {
        stdio::say([json!({"url": store.url(), "streams": streams}).to_string()])?;
    } else {
        print(&streams)?;
    }
    let unwell = streams.iter().filter(|stream| stream["state"] != "ok" && stream["state"] != "running");
    match list_truncated(unwell.map(|stream| format!("{} is {}", stream["stream"], text(&stream["state"])))) {
        names if names.is_empty() => Ok(()),
        names => Err(Error::new(ErrorKind::Sheet, names)),
    }
}

fn describe_unscheduled(health: TabHealth) -> Json {
    json!({
        "stream": health.stream,
        "tab": health.tab,
        "state": if health.error.is_some() { "failed" } else { "ok" },
        "last_success": health.last_success.map(in_seconds),
        "rows": health.rows,
        "next_run": null,
        "last_error": health.error,
        "last_error_at": health.failing_since.map(in_seconds),
    })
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
    stdio::say(report::table(&[columns.to_vec()].into_iter().chain(rows).collect::<Vec<_>>()))?;
    let failed = streams.iter().filter(|stream| !stream["last_error"].is_null());
    stdio::say(failed.map(|it| {
        let when = it["last_error_at"].as_str().map(|time| format!(" at {time}")).unwrap_or_default();
        format!("\n{} failed{when}: {}", text(&it["stream"]), text(&it["last_error"]))
    }))
}
