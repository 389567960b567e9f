//! Turns input bytes into UTF-8 text. `flate2` unpacks gzip, `encoding_rs_io` transcodes, and `chardetng` guesses the
//! encoding of a CSV file.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use flate2::bufread::MultiGzDecoder;

use super::lines::unreadable;
use crate::error::Result;

const BUFFER_BYTES: usize = 1 << 16;
const MAX_BOM_BYTES: u64 = 3;
/// The detector is slow, so it sees only this many buffers that are not plain ASCII.
const SAMPLE_BUFFERS: usize = 4;
/// The detector takes a country's domain as a hint. Without a Western one, it reads `£5` as the Polish `Ł5`.
const WESTERN_DOMAIN: &[u8] = b"uk";

pub type Utf8Reader<R> = BufReader<DecodeReaderBytes<Chain<Cursor<Vec<u8>>, R>, Vec<u8>>>;

/// Returns the input as UTF-8 without a byte-order mark, and the encoding that it is read in. A mark overrides `encoding`.
///
/// Bad bytes are not an error here, so that the caller can name their line. UTF-8 input passes through unchecked. For any
/// other encoding, the caller asks [`has_undecodable`].
pub fn to_utf8<R: Read>(mut input: R, encoding: &'static Encoding) -> io::Result<(Utf8Reader<R>, &'static Encoding)> {
    let mut start = Vec::new();
    input.by_ref().take(MAX_BOM_BYTES).read_to_end(&mut start)?;
    let encoding = Encoding::for_bom(&start).map_or(encoding, |(marked, _)| marked);
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(Cursor::new(start).chain(input));
    Ok((BufReader::with_capacity(BUFFER_BYTES, decoder), encoding))
}

/// Returns whether text from [`to_utf8`] has U+FFFD, which the transcoder writes for bytes that `encoding` does not allow.
pub fn has_undecodable(text: &str, encoding: &'static Encoding) -> bool {
    encoding != UTF_8 && text.contains(char::REPLACEMENT_CHARACTER)
}

/// Guesses the encoding of input that has no byte-order mark.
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
const FIRST_BYTE: u8 = 0x1f;
const MAX_UNPACKED_MIB: u64 = 1024;

pub fn unpack<'a>(mut input: impl BufRead + 'a) -> Result<Box<dyn BufRead + 'a>> {
    let start = input.fill_buf().map_err(unreadable)?;
    if start.first() != Some(&FIRST_BYTE) {
        return Ok(Box::new(input));
    }
    let unpacked = Unpacked { decoder: MultiGzDecoder::new(input), room: MAX_UNPACKED_MIB << 20 };
    Ok(Box::new(BufReader::with_capacity(1 << 16, unpacked)))
}

/// Fails past the limit, since an early end would look like a shorter input.
struct Unpacked<R> {
    decoder: MultiGzDecoder<R>,
    room: u64,
}

impl<R: BufRead> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged =
            |cause: io::Error| io::Error::new(cause.kind(), format!("its gzip is damaged or cut off ({cause})"));
        let count = self.decoder.read(buffer).map_err(damaged)?;
        self.room = self.room.checked_sub(count as u64).ok_or_else(|| {
            io::Error::other(format!(
                "it unpacks to over {MAX_UNPACKED_MIB} MiB; if that is right, pipe it through `gunzip`"
            ))
        })?;
        Ok(count)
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
        let cut = io::read_to_string(unpack(&joined[..joined.len() - 1]).unwrap()).unwrap_err();
        assert!(cut.to_string().contains("cut off"), "{cut}");
    }

    #[test]
    fn input_past_the_limit_is_an_error_and_not_an_end() {
        let bytes = packed("abc");
        let read = |room| io::read_to_string(Unpacked { decoder: MultiGzDecoder::new(&bytes[..]), room });
        assert_eq!(read(3).unwrap(), "abc");
        assert!(read(2).unwrap_err().to_string().contains("1024 MiB"));
    }
}
