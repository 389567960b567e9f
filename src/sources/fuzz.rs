//! Property tests for the parsers, on damaged copies of valid inputs. Every run tries the same cases, unless
//! `PROPTEST_CASES` or `PROPTEST_RNG_SEED` is set.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

/// These fragments, which spaces separate, mean something to a parser or lie at the edge of a range.
const TOKENS: &[u8] =
    b"{ } [ ] \" \\ : , ; | . - + \t \n \r\n \0 \xff\xfe \xef\xbb\xbf \xc3\xa9 \xe9 null true {} [] \"\" 0 -1 \
    1e999 1e-2147483648 9223372036854775807 -9223372036854775808 99999999999999999999999999999999999999999 \\ud800 \
    9999-12-31T23:59:60-25:59";

/// Calls `check` on edited copies of `examples`. If it panics, the test fails with the smallest such input.
pub fn run(examples: &[impl AsRef<[u8]>], check: impl Fn(&[u8])) {
    let examples: Vec<_> = examples.iter().map(|example| example.as_ref().to_vec()).collect();
    let inputs = (select(examples), vec((any::<Index>(), edit()), 1..5))
        .prop_map(|(example, edits)| edits.into_iter().fold(example, apply));
    let config = Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(contextualize_config(config)).run(&inputs, |input| {
        check(&input);
        Ok(())
    });
    if let Err(proptest::test_runner::TestError::Fail(reason, input)) = &outcome {
        panic!("{reason} on b\"{}\"", input.escape_ascii());
    }
    outcome.unwrap();
}

#[derive(Clone, Debug)]
enum Edit {
    Insert(Vec<u8>),
    /// Replacing a whole word or number often leaves the input well-formed.
    ReplaceWord(Vec<u8>),
    Delete(usize),
    Repeat {
        length: usize,
        times: usize,
    },
    Truncate,
}

fn edit() -> impl Strategy<Value = Edit> {
    let tokens: Vec<_> = TOKENS.split(|byte| *byte == b' ').chain([&b" "[..]]).map(<[u8]>::to_vec).collect();
    prop_oneof![
        2 => select(tokens.clone()).prop_map(Edit::Insert),
        1 => vec(any::<u8>(), 1).prop_map(Edit::Insert),
        3 => select(tokens).prop_map(Edit::ReplaceWord),
        1 => (1..32_usize).prop_map(Edit::Delete),
        1 => (1..32_usize, 1..200_usize).prop_map(|(length, times)| Edit::Repeat { length, times }),
        1 => Just(Edit::Truncate),
    ]
}

fn apply(input: Vec<u8>, (position, edit): (Index, Edit)) -> Vec<u8> {
    let (before, after) = input.split_at(position.index(input.len() + 1));
    let is_word = |byte: &&u8| byte.is_ascii_alphanumeric();
    match edit {
        Edit::Insert(bytes) => [before, &bytes, after].concat(),
        Edit::ReplaceWord(bytes) => {
            let start = before.len() - before.iter().rev().take_while(is_word).count();
            [&before[..start], &bytes, &after[after.iter().take_while(is_word).count()..]].concat()
        }
        Edit::Delete(length) => [before, &after[length.min(after.len())..]].concat(),
        Edit::Repeat { length, times } => [before, &after[..length.min(after.len())].repeat(times), after].concat(),
        Edit::Truncate => before.to_vec(),
    }
}
