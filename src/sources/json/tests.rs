use std::io::{self, BufReader, Read};

use encoding_rs::UTF_8;
use pretty_assertions::assert_eq;

use super::*;
use crate::sources::fuzz;

/// Every result, a long value by its length.
fn read_all(reader: impl BufRead) -> Vec<String> {
    let (mut documents, mut all) = (Documents::new(reader, UTF_8).unwrap(), Vec::new());
    loop {
        all.push(match documents.next() {
            Ok(Some(Line { number, fault: Some(error), .. })) => format!("{number}: {}", error.message),
            Ok(Some(Line { number, text, .. })) if text.len() > 80 => format!("{number} {} bytes", text.len()),
            Ok(Some(Line { number, text, .. })) => format!("{number} {text}"),
            Ok(None) => return all,
            Err(error) => return [all, vec![format!("fatal {}", error.message)]].concat(),
        });
    }
}

const CASES: &[(&str, &[&str])] = &[
    ("", &[]),
    (" [\n] ", &[]),
    ("{}\r\n\nnull\r\n{\"é😀\":\"}\\\"\\\\\"}{}", &["1 {}", "3 null", "4 {\"é😀\":\"}\\\"\\\\\"}", "4 {}"]),
    ("{\n  \"a\": [{}]\n}\n\u{1e}{}\u{1a}", &["1 {\n  \"a\": [{}]\n}", "4 {}"]),
    ("[{},\n null, \"]\",[1]]\n[2]", &["1 {}", "2 null", "2 \"]\"", "2 [1]", "3 2"]),
    ("{}\n[INFO] done\n{}", &["1 {}", "2 [INFO]", "2 done", "3 {}"]),
    ("{}\n{\"a\":\"b", &["1 {}", "2: the input is cut off: it ends inside this JSON value"]),
    ("[{},\n12", &["1 {}", "2: the input is cut off: it ends inside this JSON value"]),
    ("[{},\n{}", &["1 {}", "2 {}", "2: the input is cut off: it ends inside the array that opens on line 1"]),
    ("[{}\n{}]", &["1 {}", "fatal line 2: not valid JSON: unexpected `{` on line 2"]),
    ("{\"a\":\"b\\\n{}", &["1: not valid JSON: a string is still open at the end of line 1", "2 {}"]),
    ("{\"a\":1,\n{}", &["1: not valid JSON: unexpected `{` on line 2", "2 {}"]),
    ("{\"a\":\n{}\n{}", &["1: not valid JSON: unexpected `{` on line 3", "2 {}", "3 {}"]),
    ("{\"a\":[\n{}", &["1: the input is cut off: it ends inside this JSON value", "2 {}"]),
    ("{\n \"a\": [}\n  {}\n ]\n}\n{}", &["1: not valid JSON: unexpected `}` on line 2", "6 {}"]),
];

#[test]
fn values_depend_on_neither_encoding_nor_how_the_bytes_arrive() {
    for (text, expected) in CASES {
        let marked = format!("\u{feff}{text}");
        let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for input in [text.as_bytes(), marked.as_bytes(), &wide(u16::to_le_bytes), &wide(u16::to_be_bytes)] {
            for capacity in [1, 3, 4096] {
                assert_eq!(read_all(BufReader::with_capacity(capacity, input)), *expected, "{text}");
            }
        }
    }
}

#[test]
fn a_bad_line_does_not_harm_the_next() {
    let string = |length: usize| format!("[\"{}\"]", "x".repeat(length - 4)).into_bytes();
    for (line, expected) in [
        (b"{\"\xff\":1}".to_vec(), "2: invalid UTF-8 at byte 3"),
        (br#"{"a":{}},"b":1}"#.to_vec(), "2: not valid JSON: unexpected `,` on line 2"),
        ([[b'['; 128], [b']'; 128]].concat(), "2 256 bytes"),
        (vec![b'['; 129], "2: JSON nesting is over 128 deep"),
        (string(MAX_LINE_BYTES), "2 16777216 bytes"),
        (string(MAX_LINE_BYTES + 1), "2: the JSON value is longer than 16 MiB"),
    ] {
        assert_eq!(read_all(&*[b"{}\n", &*line, b"\n{}"].concat()), ["1 {}", expected, "3 {}"]);
    }
}

#[test]
fn damaged_or_unmarked_utf_16_is_a_fault() {
    let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let lone_surrogate = [wide("\u{feff}{\"a\":\""), vec![0x3d, 0xd8], wide("\"}\n{}")].concat();
    assert_eq!(read_all(&*lone_surrogate), ["1: the input is damaged, or is not UTF-16LE", "2 {}"]);
    assert!(read_all(&*wide("{\"a\":1}\n"))[0].contains("is not UTF-8"));
    assert_eq!(read_all("{\"\u{fffd}\":1}".as_bytes()), ["1 {\"\u{fffd}\":1}"]);
}

#[test]
fn an_endless_value_is_refused() {
    let mut documents = Documents::new(BufReader::new(br#"{"a":""#.chain(io::repeat(b'x'))), UTF_8).unwrap();
    assert_eq!(documents.next().unwrap().unwrap().fault.unwrap().message, "the JSON value is longer than 16 MiB");
}

#[test]
fn a_whole_value_does_not_wait_for_more_input() {
    struct Stalled;
    impl Read for Stalled {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("this read would block");
        }
    }
    for input in [&b"{}\n"[..], b"[{}", b"\xff\xfe{\0}\0"] {
        let mut documents = Documents::new(BufReader::new(input.chain(Stalled)), UTF_8).unwrap();
        assert_eq!(documents.next().unwrap().unwrap().text, "{}");
    }
}

#[test]
fn fuzz_documents() {
    fuzz::run(&CASES.iter().map(|case| case.0).collect::<Vec<_>>(), |input| {
        let found = read_all(BufReader::with_capacity(1 + input.len() % 64, input));
        if let Ok(serde_json::Value::Array(elements)) = serde_json::from_slice(input) {
            assert_eq!(found.len(), elements.len());
        }
    });
}
