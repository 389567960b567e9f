//! Unpacks input within a limit, and turns it into UTF-8 text. `flate2` unpacks gzip, `encoding_rs_io` transcodes, and `chardetng` guesses the
//! encoding of a CSV file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Chain, Cursor, Read, Seek, Take};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use flate2::bufread::MultiGzDecoder;

use super::lines::unreadable;
use crate::error::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 1 << 16;
const MAX_BOM_BYTES: u64 = 3;
/// The detector is slow, so it sees only this many buffers that are not plain ASCII.
const SAMPLE_BUFFERS: usize = 4;
/// The detector takes a country's domain as a hint. Without a Western one, it reads `£5` as the Polish `Ł5`.
const WESTERN_DOMAIN: &[u8] = b"uk";

pub const NAME_ENCODING: &str =
    "Save the input as UTF-8, or name its encoding, as in `--encoding windows-1252`, `utf-16le` or `shift_jis`.";

pub type Utf8Reader<R> = BufReader<DecodeReaderBytes<R, Vec<u8>>>;
/// The first bytes of the input were read ahead, to learn its encoding.
pub type Peeked<R> = Utf8Reader<Chain<Cursor<Vec<u8>>, R>>;

/// Returns the input as UTF-8 without a byte-order mark, and the encoding that it is read in. A mark overrides `encoding`.
///
/// Bad bytes are not an error here, so that the caller can name their line. UTF-8 input passes through unchecked. For any
/// other encoding, the caller asks [`has_undecodable`].
pub fn to_utf8<R: Read>(mut input: R, encoding: &'static Encoding) -> io::Result<(Peeked<R>, &'static Encoding)> {
    let mut start = Vec::new();
    input.by_ref().take(MAX_BOM_BYTES).read_to_end(&mut start)?;
    let encoding = Encoding::for_bom(&start).map_or(encoding, |(marked, _)| marked);
    Ok((transcoded(Cursor::new(start).chain(input), encoding), encoding))
}

pub fn transcoded<R: Read>(input: R, encoding: &'static Encoding) -> Utf8Reader<R> {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding((encoding != UTF_8).then_some(encoding)).utf8_passthru(true).strip_bom(true);
    BufReader::with_capacity(BUFFER_BYTES, builder.build(input))
}

/// Returns whether text from [`to_utf8`] has U+FFFD, which the transcoder writes for bytes that `encoding` does not allow.
pub fn has_undecodable(text: &str, encoding: &'static Encoding) -> bool {
    encoding != UTF_8 && text.contains(char::REPLACEMENT_CHARACTER)
}

pub fn guess_encoding(mut input: impl Read) -> io::Result<&'static Encoding> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let mut buffer = Vec::new();
    let mut sampled = 0;
    while sampled < SAMPLE_BUFFERS && input.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut buffer)? > 0 {
        // The detector is never told that the input has ended, so UTF-8 that is cut inside a character is still UTF-8.
        let has_seen_non_ascii = detector.feed(&buffer, false);
        sampled += usize::from(has_seen_non_ascii);
        buffer.clear();
    }
    Ok(detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow))
}

/// No text starts with this byte.
const GZIP_FIRST_BYTE: u8 = 0x1f;
pub const MAX_UNPACKED_MIB: u64 = 1024;

pub fn unpack<'a>(mut input: impl BufRead + 'a) -> Result<Box<dyn BufRead + 'a>> {
    if input.fill_buf().map_err(unreadable)?.first() != Some(&GZIP_FIRST_BYTE) {
        return Ok(Box::new(input));
    }
    Ok(Box::new(limited(MultiGzDecoder::new(input), MAX_UNPACKED_MIB)))
}

/// Copies input that must be read out of order to a temporary file.
pub fn spool(input: impl Read, max_mib: u64) -> Result<File> {
    let mut file = tempfile::tempfile().map_err(unspooled)?;
    io::copy(&mut limited(input, max_mib), &mut file).and_then(|_| file.rewind()).map_err(unspooled)?;
    Ok(file)
}

pub fn unspooled(cause: io::Error) -> Error {
    Error::io(ErrorKind::Io, "cannot read the input or keep a temporary copy of it", cause)
}

/// The reader fails past the limit, since an early end would look like a shorter input.
pub fn limited(input: impl Read, max_mib: u64) -> impl BufRead {
    BufReader::with_capacity(BUFFER_BYTES, Limited(input.take((max_mib << 20) + 1), max_mib))
}

struct Limited<R>(Take<R>, u64);

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(input, max_mib) = self;
        let count = input.read(buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("it is cut off; check that the download finished"),
            _ => cause,
        })?;
        let too_large = || io::Error::other(format!("it is over {max_mib} MiB unpacked; export fewer rows or columns"));
        if input.limit() > 0 { Ok(count) } else { Err(too_large()) }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::GzEncoder;
    use pretty_assertions::assert_eq;

    use super::*;

    fn packed(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        GzEncoder::new(text.as_bytes(), Compression::fast()).read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn joined_members_are_all_read_and_a_cut_is_an_error() {
        let joined = [packed("a\n"), packed("b\n")].concat();
        assert_eq!(io::read_to_string(unpack(&joined[..]).unwrap()).unwrap(), "a\nb\n");
        assert!(io::read_to_string(unpack(&joined[..joined.len() - 1]).unwrap()).is_err());
    }

    #[test]
    fn input_past_the_limit_is_an_error_and_not_an_end() {
        assert_eq!(spool(io::repeat(0).take(1 << 20), 1).unwrap().metadata().unwrap().len(), 1 << 20);
        assert!(spool(io::repeat(0), 1).unwrap_err().message.contains("over 1 MiB"));
    }
}
