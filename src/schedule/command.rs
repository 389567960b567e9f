//! Runs a source's or a `write_back` command within its limits of time and of output.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::config::{Limits, Program};
use crate::error::{Error, ErrorKind, Result};

const STDERR_BYTES_SHOWN: u64 = 4000;
/// How often the output is measured. It goes to files, since a child that outlives the command would hold a pipe open.
const MEASURE_EVERY: Duration = Duration::from_millis(20);

/// Returns a source's output, and the end of what it wrote to stderr.
pub async fn run(program: &Program, limits: Limits, cursor: Option<String>) -> Result<(File, String)> {
    let mut stdout = tempfile::tempfile().map_err(|cause| cannot_run(program, cause))?;
    let call = Call { role: "source", cursor, stdin: Stdio::null(), stdout: &stdout };
    let stderr = wait_for(program, limits, call).await.map_err(|cause| cannot_run(program, cause))??;
    stdout.rewind().map_err(|cause| cannot_run(program, cause))?;
    Ok((stdout, stderr))
}

/// Runs a `write_back` command, and returns the end of what it wrote to stderr.
pub async fn run_with(program: &Program, limits: Limits, stdin: File, stdout: &File) -> Result<String> {
    let call = Call { role: "`write_back` command", cursor: None, stdin: stdin.into(), stdout };
    wait_for(program, limits, call).await.map_err(|cause| cannot_run(program, cause))?
}

/// Fails unless the program is there to be run.
pub fn find(program: &Program) -> Result<()> {
    let path = path_of(program).map_err(|cause| cannot_run(program, cause))?;
    let folders = std::env::var_os("PATH").unwrap_or_default();
    // Joining an absolute path gives that path.
    let places = std::env::split_paths(&folders).map(|folder| folder.join(&path));
    let is_exe = |path: &Path| cfg!(windows) && path.with_extension("exe").is_file();
    let found: Vec<_> = places.filter(|path| path.is_file() || is_exe(path)).collect();
    if found.is_empty() {
        return Err(cannot_run(program, io::ErrorKind::NotFound.into()));
    }
    #[cfg(unix)]
    if !found
        .iter()
        .filter_map(|path| path.metadata().ok())
        .any(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o111 != 0)
    {
        return Err(cannot_run(program, io::ErrorKind::PermissionDenied.into()).advise("Make it executable."));
    }
    Ok(())
}

/// The arguments may hold secrets, so only the program is ever named.
fn cannot_run(program: &Program, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot run {:?}: {cause}", program.words[0]))
        .shareable()
        .advise("Check that it is installed and on PATH. It runs without a shell, so give it as a list of words.")
}

/// A path is made absolute, since the program is looked for only after the change of folder.
fn path_of(Program { words, folder }: &Program) -> io::Result<PathBuf> {
    let program = Path::new(&words[0]);
    if program.components().count() > 1 { std::path::absolute(folder.join(program)) } else { Ok(program.into()) }
}

struct Call<'a> {
    role: &'static str,
    cursor: Option<String>,
    stdin: Stdio,
    stdout: &'a File,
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

async fn wait_for(program: &Program, limits: Limits, call: Call<'_>) -> io::Result<Result<String>> {
    let (Program { words, folder }, Call { role, cursor, stdin, stdout }) = (program, call);
    let mut stderr = tempfile::tempfile()?;
    let mut command = tokio::process::Command::from(command(path_of(program)?));
    command.args(&words[1..]).current_dir(Path::new(".").join(folder)).kill_on_drop(true);
    command.envs(cursor.map(|cursor| ("SHEETSYNC_CURSOR", cursor)));
    command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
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
            Some(status) if status.success() => return tail(&mut stderr).map(Ok),
            Some(status) => status
                .code()
                .map_or_else(|| format!("was killed ({status})"), |code| format!("exited with code {code}")),
            None if started.elapsed() >= limits.timeout => format!("timed out after {:?}", limits.timeout),
            None => continue,
        };
        let error = Error::new(ErrorKind::Io, format!("its {role} {:?} {ending}", words[0]));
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
