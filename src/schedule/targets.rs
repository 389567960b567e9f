//! Where a job's edits go: to its `write_back` command, or else to its PostgreSQL table. Stripe's go with its pull.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::command;
use crate::config::{Fetch, Job, JobSource, Limits, Program};
use crate::error::{Error, ErrorKind, Result};
use crate::model::edit::Answer;
use crate::pipeline::Turn;
use crate::sources::postgres::{Relation, Table};
use crate::text::count;
use crate::write_back::{Answers, Edit, Target};

/// The table that a job updates, unless it has a command for that or another source.
pub fn table_of(job: &Job) -> Option<Table<'_>> {
    match (&job.source, &job.write_back) {
        (JobSource::Whole(Fetch::Postgres { url, relation: relation @ Relation::Table(_), limits }), None) => {
            Some(Table { url, relation, zone: &job.stream.zone, timeout: limits.timeout })
        }
        _ => None,
    }
}

/// Other refreshes go on while it waits for its answers, and a signal ends the wait.
pub struct JobTarget<'a> {
    pub job: &'a Job,
    pub turn: &'a Turn,
    pub cancel: &'a CancellationToken,
}

impl Target for JobTarget<'_> {
    async fn apply(&mut self, edits: &[Edit], answers: &mut Answers) -> Result<()> {
        let applying = async {
            match (&self.job.write_back, table_of(self.job)) {
                (Some((program, limits)), _) => ask(program, *limits, edits, answers).await,
                (None, Some(mut table)) => table.apply(edits, answers).await,
                (None, None) => Err(Error::new(ErrorKind::Config, "the stream has no `write_back`")),
            }
        };
        let outcome = self.turn.during(self.cancel.run_until_cancelled(applying)).await;
        outcome.unwrap_or_else(|| Err(Error::stopped("the source had answered")))
    }
}

#[derive(Deserialize)]
struct Line {
    id: String,
    result: Verdict,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Applied,
    Rejected,
    Conflict,
}

/// Gives the program a line for each edit. The answers that it prints count even if it then fails.
async fn ask(program: &Program, limits: Limits, edits: &[Edit], answers: &mut Answers) -> Result<()> {
    let no_room = |cause| Error::io(ErrorKind::Io, "cannot keep the edits in a temporary file", cause);
    let write_input = || {
        let mut input = BufWriter::new(tempfile::tempfile()?);
        edits.iter().try_for_each(|edit| writeln!(input, "{}", serde_json::to_string(edit)?))?;
        let mut input = input.into_inner()?;
        input.rewind().map(|()| input)
    };
    let (input, mut output) = (write_input().map_err(no_room)?, tempfile::tempfile().map_err(no_room)?);
    let ended = command::run_with(program, limits, input, &output).await;

    output.rewind().map_err(no_room)?;
    let lines = BufReader::new(output).split(b'\n').map_while(io::Result::ok);
    for Line { id, result, message } in lines.filter_map(|line| serde_json::from_slice(&line).ok()) {
        let answer = match result {
            Verdict::Applied => Answer::Applied,
            Verdict::Rejected => Answer::Rejected(message.unwrap_or_default()),
            Verdict::Conflict => Answer::Conflict,
        };
        answers.extend(u64::from_str_radix(&id, 16).ok().map(|id| (id, answer)));
    }
    let stderr = ended?;
    match edits.iter().filter(|edit| !answers.contains_key(&edit.id)).count() {
        0 => Ok(()),
        unanswered => {
            let problem = format!("{:?} gave no answer to {}", program.words[0], count(unanswered, "edit"));
            Err(Error::new(ErrorKind::Io, problem).quoting(&stderr).advise(
                "It must print a JSON line for each, with its `id` and a `result` of applied, rejected or conflict.",
            ))
        }
    }
}
