//! Unpacks input that is compressed with gzip, and passes any other through.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use super::lines::unreadable;
use crate::error::Result;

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
