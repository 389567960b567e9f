//! How a person's command speaks: in text, quietly, or as one JSON object at its end. On a terminal it shows progress.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};
use indexmap::IndexMap;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use tracing::Level;

use super::stdio;
use crate::config::advice;
use crate::error::{Error, Result};
use crate::text::printable;

/// A run that goes on for months keeps only its first messages for `--json`.
const MAX_KEPT_MESSAGES: usize = 1000;

static MANNER: OnceLock<Manner> = OnceLock::new();
static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

#[derive(Default)]
pub struct Manner {
    pub is_json: bool,
    pub is_quiet: bool,
    /// The flags that the command takes, which its advice may name.
    pub flags: Vec<String>,
}

/// What `--json` will print.
#[derive(Default)]
struct Report {
    /// They stay text, since a `serde_json::Value` would round a long number.
    members: IndexMap<String, Box<RawValue>>,
    warnings: Vec<String>,
    errors: Vec<String>,
}

pub fn quiet_flag() -> Arg {
    let help = "Print no progress and no summary, only warnings and errors";
    Arg::new("quiet").long("quiet").short('q').action(ArgAction::SetTrue).help(help)
}

/// The flags of every command that reports.
pub fn flags() -> [Arg; 2] {
    let help = "Print the result, the warnings and any errors as one JSON object";
    [Arg::new("json").long("json").action(ArgAction::SetTrue).help(help), quiet_flag()]
}

impl Manner {
    pub fn of(command: &clap::Command, given: &ArgMatches) -> Self {
        let flags: Vec<String> = command.get_arguments().filter_map(Arg::get_long).map(Into::into).collect();
        let is_set = |name: &str| flags.iter().any(|flag| flag == name) && given.get_flag(name);
        Self { is_json: is_set("json"), is_quiet: is_set("quiet"), flags }
    }

    pub fn adopt(self) {
        MANNER.set(self).ok();
    }
}

pub fn manner() -> &'static Manner {
    MANNER.get_or_init(Manner::default)
}

fn report() -> MutexGuard<'static, Report> {
    static REPORT: LazyLock<Mutex<Report>> = LazyLock::new(Mutex::default);
    REPORT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The error, with advice that this command can follow.
pub fn advised(error: &Error) -> Error {
    advice::advised(error.clone(), &manner().flags)
}

/// Prints a result for people, unless they have asked for JSON or for quiet.
pub fn say<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> Result<()> {
    if manner().is_quiet { Ok(()) } else { insist(lines) }
}

/// As [`say`], for a result that is itself a warning.
pub fn insist<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> Result<()> {
    match (manner().is_json, io::stdout().is_terminal()) {
        (true, _) => Ok(()),
        (_, true) => BAR.suspend(|| stdio::say(lines)),
        // A full pipe must not block while it holds the bar, which every log line needs.
        (_, false) => stdio::say(lines),
    }
}

/// Asks on a terminal. It returns `None` if nobody is there, or if they leave it at `usual`.
pub fn ask(question: &str, usual: &str) -> Option<String> {
    if manner().is_json || manner().is_quiet || !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return None;
    }
    let usual = if usual.is_empty() { String::new() } else { format!(" [{usual}]") };
    let answer = BAR.suspend(|| {
        eprint!("{}: ", printable(&format!("{question}{usual}")));
        io::stdin().lines().next()?.ok()
    });
    Some(answer?.trim().to_owned()).filter(|answer| !answer.is_empty())
}

/// Sets the members of `object` in what `--json` prints.
pub fn record(object: &impl Serialize) {
    if manner().is_json {
        let members = serde_json::to_string(object).and_then(|text| serde_json::from_str::<IndexMap<_, _>>(&text));
        report().members.extend(members.expect("a report is an object"));
    }
}

/// Returns a log message as this command words it, and keeps a warning or an error for `--json`.
pub fn logged(level: Level, message: String) -> String {
    let message = if level == Level::WARN { advice::reworded(&message, &manner().flags) } else { message };
    let Report { warnings, errors, .. } = &mut *report();
    let kept = if level == Level::ERROR { errors } else { warnings };
    if manner().is_json && level <= Level::WARN && kept.len() < MAX_KEPT_MESSAGES {
        kept.push(message.clone());
    }
    message
}

/// Prints the one object of `--json`.
pub fn conclude(is_ok: bool) -> Result<()> {
    if !manner().is_json {
        return Ok(());
    }
    let Report { members, warnings, errors } = std::mem::take(&mut *report());
    record(&json!({"ok": is_ok}));
    record(&members);
    record(&json!({"warnings": warnings, "errors": errors}));
    let text = serde_json::to_string(&report().members).expect("every key is text");
    stdio::say([text])
}

/// Starts a spinner on a terminal, or changes what it says.
pub fn show_progress(message: impl AsRef<str>) {
    BAR.set_message(printable(message.as_ref()).replace('\n', " "));
    if BAR.is_hidden() && !manner().is_quiet && io::stderr().is_terminal() {
        set_template("{spinner} {wide_msg}");
        BAR.set_draw_target(ProgressDrawTarget::stderr());
        BAR.enable_steady_tick(Duration::from_millis(120));
    }
}

/// Shows how much of `input` has been read, if its size is known.
pub fn metered<R: io::Read>(input: R, size: Option<u64>) -> impl io::Read + use<R> {
    if let Some(size) = size {
        BAR.set_length(size);
        set_template("{bar:30} {percent:>3}% read, {wide_msg}");
    }
    BAR.wrap_read(input)
}

fn set_template(template: &str) {
    BAR.set_style(ProgressStyle::with_template(template).expect("a valid template"));
}

pub fn end_progress() {
    BAR.finish_and_clear();
}

/// Stderr, with the progress moved out of the way of each write.
pub struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BAR.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
