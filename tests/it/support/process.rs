//! A child process whose pipes never block a test, and which never outlives it.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value as Json;

/// Turns a hang into a failure. No passing test waits for it.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Running {
    child: Child,
    stdin: Option<Sender<Vec<u8>>>,
    feeder: Option<JoinHandle<io::Result<()>>>,
    lines: Receiver<String>,
    stdout: String,
    stderr: Option<JoinHandle<io::Result<String>>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut input, output, errors) =
            (child.stdin.take().unwrap(), child.stdout.take().unwrap(), child.stderr.take().unwrap());
        let ((stdin, chunks), (printed, lines)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
        let feeder = thread::spawn(move || chunks.iter().try_for_each(|chunk| input.write_all(&chunk)));
        thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| printed.send(line.unwrap())));
        let stderr = thread::spawn(move || io::read_to_string(errors));
        Self { child, stdin: Some(stdin), feeder: Some(feeder), lines, stdout: String::new(), stderr: Some(stderr) }
    }

    /// Queues bytes for stdin. [`Finished::took_all_input`] tells whether the pipe broke first.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stdin.as_ref().unwrap().send(bytes.as_ref().to_vec()).ok();
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        self.line_with(text);
    }

    /// Reads stdout up to the next line that has `text`.
    #[track_caller]
    pub fn line_with(&mut self, text: &str) -> String {
        while let Some(line) = self.next_line() {
            if line.contains(text) {
                return line;
            }
        }
        let stderr = self.stderr();
        panic!("stdout ended without {text:?}\n{}{stderr}", self.stdout);
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Ends stdin, and waits for the exit.
    pub fn finish(mut self) -> Finished {
        self.stdin = None;
        self.wait()
    }

    /// Waits for the exit without ending stdin.
    pub fn wait(mut self) -> Finished {
        while self.next_line().is_some() {}
        let code = self.child.wait().unwrap().code();
        self.stdin = None;
        let took_all_input = self.feeder.take().unwrap().join().unwrap().is_ok();
        Finished { code, stdout: std::mem::take(&mut self.stdout), stderr: self.stderr(), took_all_input }
    }

    fn next_line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert!(line != Err(RecvTimeoutError::Timeout), "the process hangs after printing:\n{}", self.stdout);
        line.ok().inspect(|line| self.stdout.extend([line, "\n"]))
    }

    fn stderr(&mut self) -> String {
        self.stderr.take().unwrap().join().unwrap().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// False if writing to its stdin met a broken pipe.
    pub took_all_input: bool,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stderr:\n{}", self.stderr);
        self
    }

    /// Stdout, every line of which must be JSON.
    pub fn messages(&self) -> Vec<Json> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }

    /// The payloads of the sync engine's messages of one type.
    pub fn payloads(&self, kind: &str) -> Vec<Json> {
        self.messages().into_iter().filter(|it| it["type"] == kind).map(|mut it| it[kind].take()).collect()
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

#[track_caller]
pub fn assert_no_warning(finished: Finished) {
    let stderr = finished.exits(0).stderr;
    assert!(!stderr.contains("warning"), "{stderr}");
}
