//! Gets a job's data. A command's output is kept in a file until it has exited 0, so a failure touches no tab.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::config::Fetch;
use crate::error::{Error, ErrorKind, Result};

const STDERR_BYTES_SHOWN: u64 = 4000;

pub struct Fetched {
    pub data: File,
    /// The end of what a command wrote to stderr. It may explain why its output is refused.
    pub stderr: String,
}

pub async fn fetch(source: &Fetch) -> Result<Fetched> {
    match source {
        Fetch::File(path) => File::open(path).map(|data| Fetched { data, stderr: String::new() }).map_err(|cause| {
            Error::io(ErrorKind::Io, format_args!("cannot read {}", path.display()), cause).shareable()
        }),
        // The arguments may hold secrets, so only the program is ever named.
        Fetch::Command { words, folder, timeout } => run(words, folder, *timeout).await.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot run {:?}: {cause}", words[0]))
                .shareable()
                .advise("It runs without a shell, so give it as a list of words.")
        })?,
    }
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

async fn run(words: &[String], folder: &Path, timeout: Duration) -> io::Result<Result<Fetched>> {
    let mut stdout = tempfile::tempfile()?;
    let mut stderr = tempfile::tempfile()?;
    // Absolute, since the program is looked for only after the change of folder.
    let program = Path::new(&words[0]);
    let folder = std::path::absolute(Path::new(".").join(folder))?;
    let program = if program.components().count() > 1 { folder.join(program) } else { program.into() };
    let mut command = tokio::process::Command::from(command(program));
    command.args(&words[1..]).current_dir(folder).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.spawn()?;
    let mut group = Group(child.id());
    let ending = match tokio::time::timeout(timeout, child.wait()).await {
        Ok(status) => {
            group.0 = None;
            let status = status?;
            if status.success() {
                stdout.rewind()?;
                return Ok(Ok(Fetched { data: stdout, stderr: tail(&mut stderr)? }));
            }
            status.code().map_or_else(|| format!("was killed ({status})"), |code| format!("exited with code {code}"))
        }
        Err(_) => format!("timed out after {timeout:?}"),
    };
    drop(group);

    let error = Error::new(ErrorKind::Io, format!("its source {:?} {ending}", words[0])).shareable();
    Ok(Err(error.quoting(&tail(&mut stderr)?).advise("The tab is as it was.")))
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
