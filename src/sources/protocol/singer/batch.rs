//! BATCH messages, which name files of bare records. What cannot be read ends the run, since skipping it loses data.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use crate::convert::Fields;
use crate::error::{Error, ErrorKind, Result};
use crate::sources::gzip;
use crate::sources::protocol::in_line;

const ADVICE: &str = "Remove `batch_config` from the tap's settings, so that it sends RECORD messages, or give it the \
                      format `jsonl` and a `file://` root.";

#[derive(Deserialize)]
struct BatchMessage {
    encoding: Encoding,
    manifest: Vec<String>,
}

#[derive(Deserialize)]
struct Encoding {
    format: String,
    compression: Option<String>,
}

/// The files that a BATCH message names. All are checked before any is read.
pub fn batch_files(line: &str) -> Result<Vec<PathBuf>> {
    let BatchMessage { encoding: Encoding { format, compression }, manifest } = serde_json::from_str(line)
        .map_err(|_| refusal("a BATCH message needs `encoding.format`, and `manifest`, a list of URLs".into()))?;
    if format != "jsonl" {
        return Err(refusal(format!("BATCH files in the format {format:?} are not supported")));
    }
    if let Some(compression) = compression.filter(|name| !["gzip", "none"].contains(&name.as_str())) {
        return Err(refusal(format!("BATCH files with the compression {compression:?} are not supported")));
    }
    manifest.iter().map(|url| local_path(url)).collect()
}

/// The SDK gzips a file whatever its message says, so the file's first bytes decide.
pub fn open_batch_file(path: &Path) -> Result<impl BufRead> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Io, format!("cannot read it: {cause}"))
            .advise("The tap must write its BATCH files where the target can read them.")
    };
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(|cause| unreadable(&cause).caused_by(cause))?.is_file() {
        return Err(unreadable(&"it is not a regular file"));
    }
    gzip::unpack(BufReader::new(File::open(path).map_err(|cause| unreadable(&cause).caused_by(cause))?))
}

pub fn batch_record(line: &str) -> Result<Fields<'_>> {
    Fields::from_json(line).map_err(|cause| {
        Error::new(ErrorKind::Input, format!("not a record: {}", in_line(&cause)))
            .advise("Each line of a BATCH file must be one JSON object.")
    })
}

fn local_path(url: &str) -> Result<PathBuf> {
    let Some(rest) = url.strip_prefix("file://") else {
        // The rest of a URL may hold credentials.
        let place = url.split_once("://").map_or("without a scheme".into(), |(scheme, _)| format!("on {scheme}://"));
        return Err(refusal(format!("BATCH files {place} are not supported")));
    };
    let rest = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest);
    // On Windows the URL of `C:\a` is `file:///C:/a`.
    let rest = rest.strip_prefix('/').filter(|path| cfg!(windows) && path.get(1..2) == Some(":")).unwrap_or(rest);
    // The SDK does not escape its URLs, so a `%` may be part of the name.
    Ok(if Path::new(rest).exists() {
        rest.into()
    } else {
        percent_decode_str(rest).decode_utf8_lossy().as_ref().into()
    })
}

fn refusal(problem: String) -> Error {
    Error::new(ErrorKind::Input, problem).advise(ADVICE)
}
