//! Row maps, and what features keep beside them, on disk between runs. Whatever goes wrong here costs one read.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;

use crate::model::grid::Row;
use crate::model::key::Key;
use crate::tab::rowmap::{Keys, Outline, RowMap};

const MAGIC: &[u8] = b"sheetsync row map 1\n";
const ROW_MAP: &str = "rows";
const BUFFER: usize = 1 << 16;

pub struct Cache {
    folder: Option<PathBuf>,
    spreadsheet: u64,
}

impl Cache {
    pub fn new(folder: Option<PathBuf>, spreadsheet: &str) -> Self {
        Self { folder, spreadsheet: xxhash_rust::xxh3::xxh3_64(spreadsheet.as_bytes()) }
    }

    fn path(&self, tab: &str, extension: &str) -> Option<PathBuf> {
        let tab = xxhash_rust::xxh3::xxh3_64(tab.to_lowercase().as_bytes());
        Some(self.folder.as_ref()?.join(format!("{:016x}-{tab:016x}.{extension}", self.spreadsheet)))
    }

    pub fn open(&self, tab: &str, extension: &str) -> Option<BufReader<File>> {
        Some(BufReader::with_capacity(BUFFER, File::open(self.path(tab, extension)?).ok()?))
    }

    /// Replaces a tab's file whole, or not at all.
    pub fn write(
        &self,
        tab: &str,
        extension: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let (Some(folder), Some(path)) = (&self.folder, self.path(tab, extension)) else { return Ok(()) };
        fs::create_dir_all(folder)?;
        let mut file = BufWriter::with_capacity(BUFFER, tempfile::NamedTempFile::new_in(folder)?);
        fill(&mut file)?;
        file.into_inner()?.persist(path).map(drop).map_err(|failure| failure.error)
    }

    pub fn remove(&self, tab: &str, extension: &str) {
        self.path(tab, extension).map(fs::remove_file);
    }

    pub(super) fn load(&self, tab: &str) -> Option<RowMap> {
        let file = self.open(tab, ROW_MAP)?;
        decode(file.get_ref().metadata().ok()?.len(), file)
    }

    pub(super) fn save(&self, map: &RowMap) -> io::Result<()> {
        self.write(&map.outline.name, ROW_MAP, |file| encode(map, file))
    }

    pub(super) fn forget(&self, tab: &str) {
        self.remove(tab, ROW_MAP);
    }
}

/// The magic line, then the outline and each row's key with their lengths, then a checksum.
fn encode(map: &RowMap, mut out: impl Write) -> io::Result<()> {
    let mut checksum = xxhash_rust::xxh3::Xxh3Default::new();
    out.write_all(MAGIC)?;
    let outline = serde_json::to_string(&map.outline)?;
    let keys = map.rows().iter().map(|row| map.key(row).map_or("", Key::into_stored));
    for text in [outline.as_str()].into_iter().chain(keys) {
        for bytes in [&(text.len() as u32).to_le_bytes(), text.as_bytes()] {
            checksum.update(bytes);
            out.write_all(bytes)?;
        }
    }
    out.write_all(&checksum.digest().to_le_bytes())?;
    out.flush()
}

/// Reads a piece at a time, since the file is nearly as large as the map.
fn decode(size: u64, mut file: impl Read) -> Option<RowMap> {
    if array::<{ MAGIC.len() }>(&mut file)? != MAGIC {
        return None;
    }
    let mut body = file.take(size.checked_sub((MAGIC.len() + size_of::<u64>()) as u64)?);
    let mut checksum = xxhash_rust::xxh3::Xxh3Default::new();
    let mut bytes = Vec::new();
    let mut outline = None::<Outline>;
    let mut keys = Keys::default();
    let mut row = Row::FIRST;
    while body.limit() > 0 {
        let prefix = array(&mut body)?;
        let length = Some(u32::from_le_bytes(prefix)).filter(|&length| u64::from(length) <= body.limit())?;
        bytes.resize(length as usize, 0);
        body.read_exact(&mut bytes).ok()?;
        checksum.update(&prefix);
        checksum.update(&bytes);
        let text = str::from_utf8(&bytes).ok()?;
        if outline.is_none() {
            outline = Some(serde_json::from_str(text).ok()?);
            continue;
        }
        if let Some(key) = Key::from_stored(text) {
            keys.set(row, key);
        }
        row = row + 1;
    }
    let is_whole = checksum.digest() == u64::from_le_bytes(array(&mut body.into_inner())?);
    outline.filter(|_| is_whole).map(|outline| RowMap::new(outline, keys))
}

fn array<const N: usize>(file: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).ok().map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use pretty_assertions::assert_eq;

    use super::*;
    use crate::model::grid::Position;

    #[test]
    fn a_file_from_the_first_release_opens_and_is_written_alike() {
        let file = include_bytes!("cache-format-1.rows");
        let map = decode(file.len() as u64, file.as_slice()).unwrap();
        assert_eq!(
            map.keys().map(|(row, key)| (row.index(), key.into_stored())).collect::<Vec<_>>(),
            [(1, "cus_é"), (2, "b")]
        );
        let mut written = Vec::new();
        encode(&map, &mut written).unwrap();
        assert_eq!(written, file);
    }

    #[test]
    fn a_file_reads_back_unless_any_byte_is_changed_cut_or_added() {
        let (outline, mut keys) = (Outline::example(), Keys::default());
        let stored = [(1, "cus_é"), (3, "b")].map(|(row, text)| (Row::FIRST + row, Key::from_stored(text).unwrap()));
        stored.iter().for_each(|&(row, key)| keys.set(row, key));
        let mut file = Vec::new();
        encode(&RowMap::new(outline.clone(), keys), &mut file).unwrap();
        let read = |file: &[u8]| decode(file.len() as u64, file);

        let map = read(&file).unwrap();
        assert_eq!(map.keys().collect::<Vec<_>>(), stored);
        assert_eq!(map.outline, outline);
        for offset in 0..file.len() {
            let (mut changed, mut longer) = (file.clone(), file.clone());
            changed[offset] ^= 1;
            longer.insert(offset, 0xff);
            assert!([&changed, &longer, &file[..offset]].iter().all(|file| read(file).is_none()), "byte {offset}");
        }
    }
}
