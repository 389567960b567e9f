//! The process's edges: stdout for messages and results, stderr for all else, stdin, and signals.

use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Stdout, Write};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::output;
use crate::error::{Error, ErrorKind, Result};
use crate::text::printable;

const BUFFER: usize = 1 << 16;

static SIGNALLED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

fn out() -> MutexGuard<'static, BufWriter<Stdout>> {
    static OUT: LazyLock<Mutex<BufWriter<Stdout>>> =
        LazyLock::new(|| Mutex::new(BufWriter::with_capacity(BUFFER, io::stdout())));
    OUT.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unwritable(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write to stdout: {cause}"))
}

/// Written by the next [`print`], or before the next wait for stdin.
pub fn queue(line: &str) -> Result<()> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    let line = if *IS_TERMINAL { printable(line) } else { line.into() };
    let mut out = out();
    out.write_all(line.as_bytes()).and_then(|()| out.write_all(b"\n")).map_err(unwritable)
}

/// Prints data, which a pipe or a file gets byte for byte.
pub fn print<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> Result<()> {
    lines.into_iter().try_for_each(|line| queue(line.as_ref()))?;
    out().flush().map_err(unwritable)
}

/// Prints text for people. It is escaped even for a pipe, since logs and pagers end in a terminal too.
pub fn say<T: AsRef<str>>(lines: impl IntoIterator<Item = T>) -> Result<()> {
    print(lines.into_iter().map(|line| printable(line.as_ref()).into_owned()))
}

pub fn stdin() -> impl BufRead {
    struct Flushing;
    impl Read for Flushing {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            out().flush()?;
            io::stdin().read(buffer)
        }
    }
    BufReader::with_capacity(BUFFER, Flushing)
}

/// Reads stdin to its end and drops it, so that whoever feeds us is not hit by EPIPE. Waits `timeout` at most,
/// and not at all once a signal has come.
pub fn discard_stdin(timeout: Duration) {
    if io::stdin().is_terminal() {
        return;
    }
    let reader = std::thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let start = Instant::now();
    while !reader.is_finished() && !SIGNALLED.is_cancelled() && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The token is cancelled at the first SIGTERM or Ctrl-C from now on. A second one ends the process at once. They are heard on a
/// thread of their own, since a full stdout blocks the main one.
pub fn stop_signal() -> Result<CancellationToken> {
    let unheard = |cause| Error::new(ErrorKind::Io, format!("cannot listen for signals: {cause}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(unheard)?;
    let signals = {
        let _inside = runtime.enter();
        #[cfg(unix)]
        let signals = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        };
        #[cfg(windows)]
        let signals = (tokio::signal::windows::ctrl_c(), tokio::signal::windows::ctrl_break());
        signals
    };
    let mut interrupt = signals.0.map_err(unheard)?;
    let mut terminate = signals.1.map_err(unheard)?;
    let stop = SIGNALLED.clone();
    let listen = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        stop.cancel();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        output::end_progress();
        tracing::error!("stopped by a second signal, before the last flush was known to be stored");
        std::process::exit(1)
    };
    std::thread::spawn(move || runtime.block_on(listen));
    Ok(SIGNALLED.child_token())
}

/// Only this crate logs: yup-oauth2 would print tokens.
pub fn log_to_stderr() {
    struct Plain;
    impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Plain {
        fn format_event(
            &self,
            context: &FmtContext<'_, S, N>,
            mut writer: Writer<'_>,
            event: &Event<'_>,
        ) -> std::fmt::Result {
            writer.write_str(match *event.metadata().level() {
                Level::ERROR => "error: ",
                Level::WARN => "warning: ",
                _ => "",
            })?;
            let mut message = String::new();
            context.format_fields(Writer::new(&mut message), event)?;
            writeln!(writer, "{}", printable(&output::logged(*event.metadata().level(), message)))
        }
    }
    let level = if output::manner().is_quiet { LevelFilter::WARN } else { LevelFilter::INFO };
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = tracing_subscriber::fmt::layer().event_format(Plain).with_writer(|| output::Log);
    tracing_subscriber::registry().with(layer).with(ours).try_init().ok();
}
