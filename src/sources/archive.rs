//! Opens zip archives: one that holds a file to read, and one that holds a workbook's parts.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use zip::ZipArchive;
use zip::read::{ZipFile, ZipReadOptions};
use zip::result::ZipResult;

use super::decode::{self, MAX_UNPACKED_MIB};
use super::lines::unreadable;
use crate::error::{Error, ErrorKind, Result};
use crate::text::{count, list_truncated};

pub type Archive = ZipArchive<BufReader<File>>;

pub fn is_zip(input: &mut impl BufRead) -> Result<bool> {
    Ok(input.fill_buf().map_err(unreadable)?.starts_with(b"PK\x03\x04"))
}

/// Some programs give an entry's two headers different times. Its checksum still shows whether the entry is sound.
pub fn entry(archive: &mut Archive, index: usize) -> ZipResult<ZipFile<'_, BufReader<File>>> {
    archive.by_index_with_options(index, ZipReadOptions::new().enforce_header_consistency(false))
}

pub fn names(archive: &Archive) -> ZipResult<Vec<String>> {
    archive.file_names().map(|name| name.map(String::from)).collect()
}

/// Gives `read` the name and the content of the archive's one file.
pub fn with_only_file(input: impl Read, read: impl FnOnce(&Path, &mut dyn BufRead) -> Result<()>) -> Result<()> {
    let mut archive = Archive::new(BufReader::new(decode::spool(input, MAX_UNPACKED_MIB)?)).map_err(damaged)?;
    let names = names(&archive).map_err(damaged)?;
    // macOS adds hidden files of its own to an archive.
    let is_file = |name: &str| name.rsplit('/').next().is_some_and(|last| !last.is_empty() && !last.starts_with('.'));
    let files: Vec<_> = names.iter().enumerate().filter(|(_, name)| is_file(name)).collect();
    let [(index, name)] = files[..] else {
        let listed = list_truncated(files.iter().map(|(_, name)| format!("{name:?}")));
        return Err(refusal(format_args!("holds {}, not one: {listed}", count(files.len(), "file"))));
    };
    let file = entry(&mut archive, index).map_err(damaged)?;
    if file.size() > MAX_UNPACKED_MIB << 20 {
        return Err(refusal(format_args!("unpacks to over {MAX_UNPACKED_MIB} MiB")));
    }
    // The size that an archive states may be false, so the bytes are counted too.
    read(Path::new(name), &mut decode::limited(file, MAX_UNPACKED_MIB))
}

pub fn refusal(problem: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("the zip archive {problem}"))
        .advise("Unpack it, and name the file to read. If it is a workbook, pass `--format xlsx`.")
}

fn damaged(cause: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("the zip archive cannot be read: {cause}"))
        .advise("Check that the download finished. Unpack an archive that has a password.")
}
