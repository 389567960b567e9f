//! Checks that each source's file, program or database is there. No program is started, and no record is read.

use super::{Finding, State};
use crate::config::{Config, JobSource};
use crate::schedule::fetch;

const CHECK: &str = "the source can be reached";

/// One finding for each stream with such a source.
pub async fn examine(config: &Config, found: &mut impl FnMut(Finding)) {
    for job in config.jobs().map(|all| all.jobs).unwrap_or_default() {
        let JobSource::Whole(source) = &job.source else { continue };
        let outcome = fetch::check(&job, source).await.and_then(|key| config.keyed_stream(&job, &key));
        let stream = format!("stream {:?}", job.stream.name);
        found(match outcome {
            Ok(_) => Finding::new(CHECK, State::Ok, stream),
            Err(error) => Finding::required(CHECK, Err(error.at(stream))),
        });
    }
}
