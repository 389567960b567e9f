//! Runs a source's command within its limits of time and of output.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::config::{Limits, Program};
use crate::error::{Error, ErrorKind, Result};

const STDERR_BYTES_SHOWN: u64 = 4000;
/// How often the output is measured. It goes to files, since a child that outlives the command would hold a pipe open.
const MEASURE_EVERY: Duration = Duration::from_millis(20);

/// Returns the command's output, and the end of what it wrote to stderr.
pub async fn run(program: &Program, limits: Limits, cursor: Option<String>) -> Result<(File, String)> {
    // The arguments may hold secrets, so only the program is ever named.
    wait_for(program, limits, cursor).await.map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot run {:?}: {cause}", program.words[0]))
            .shareable()
            .advise("It runs without a shell, so give it as a list of words.")
    })?
}

/// The text of the `.sql` files that the command names, which are as much its query as its words are.
pub fn queries(Program { words, folder }: &Program) -> String {
    let files = words.iter().filter(|word| word.ends_with(".sql"));
    files.filter_map(|file| fs::read_to_string(folder.join(file)).ok()).collect()
}

/// Kills a command and all that it started, however the wait for it ends.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        if let Some(leader) = self.0.and_then(|id| rustix::process::Pid::from_raw(id as i32)) {
            rustix::process::kill_process_group(leader, rustix::process::Signal::KILL).ok();
        }
    }
}

async fn wait_for(
    Program { words, folder }: &Program,
    limits: Limits,
    cursor: Option<String>,
) -> io::Result<Result<(File, String)>> {
    let mut stdout = tempfile::tempfile()?;
    let mut stderr = tempfile::tempfile()?;
    // Absolute, since the program is looked for only after the change of folder.
    let program = Path::new(&words[0]);
    let folder = std::path::absolute(Path::new(".").join(folder))?;
    let program = if program.components().count() > 1 { folder.join(program) } else { program.into() };
    let mut command = tokio::process::Command::from(command(program));
    command.args(&words[1..]).current_dir(folder).kill_on_drop(true);
    command.envs(cursor.map(|cursor| ("SHEETSYNC_CURSOR", cursor)));
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.spawn()?;
    let mut group = Group(child.id());
    let started = Instant::now();
    let error = loop {
        let status = timeout(MEASURE_EVERY, child.wait()).await.ok().transpose()?;
        group.0.take_if(|_| status.is_some());
        if let Err(error) = limits.check_size(stdout.metadata()?.len() + stderr.metadata()?.len()) {
            break error;
        }
        let ending = match status {
            Some(status) if status.success() => {
                stdout.rewind()?;
                return Ok(Ok((stdout, tail(&mut stderr)?)));
            }
            Some(status) => status
                .code()
                .map_or_else(|| format!("was killed ({status})"), |code| format!("exited with code {code}")),
            None if started.elapsed() >= limits.timeout => format!("timed out after {:?}", limits.timeout),
            None => continue,
        };
        let error = Error::new(ErrorKind::Io, format!("its source {:?} {ending}", words[0]));
        break error.shareable().advise("The tab is as it was.");
    };
    drop(group);
    Ok(Err(error.quoting(&tail(&mut stderr)?)))
}

fn tail(stderr: &mut File) -> io::Result<String> {
    let mut tail = Vec::new();
    stderr.seek(SeekFrom::Start(stderr.metadata()?.len().saturating_sub(STDERR_BYTES_SHOWN)))?;
    stderr.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim().replace('\n', "\n  "))
}

fn command(program: impl AsRef<OsStr>) -> Command {
    restore_huge_pages();
    Command::new(program)
}

/// Call this before starting a child. The allocator turns huge pages off for this process, and a child would inherit that.
pub fn restore_huge_pages() {
    #[cfg(target_os = "linux")]
    rustix::thread::disable_transparent_huge_pages(false).ok();
}
