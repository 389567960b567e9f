//! Makes letter case visible to `deleteDuplicates`, which ignores it. Both halves of a scratch tab get the same marks.
//!
//! Each character that has another case gets a mark that no character which folds like it has. All other characters
//! outside ASCII share one more mark, so a letter that nobody expected differs from its twin too.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::cell::Value;

/// The marks count up from here. They have no case, and no locale reads one as part of a number.
const FIRST_MARK: char = '■';
/// A cell holds 50,000 UTF-16 units, and marks can double a text. No text has more units than bytes.
const MAX_MARKED_BYTES: usize = 25_000;
/// Any other number but zero may show an exponent, whose `E` gets a mark.
const PLAIN_NUMBERS: std::ops::Range<f64> = 1e-6..1e15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    /// A mark goes before its character, so one comparison sees everything.
    Insert,
    /// A mark takes its character's place, so no text grows. The comparison sees case, but not which letter was there.
    Replace,
    /// The comparison sees everything but case.
    Omit,
}

/// The comparisons that together see any change to `expected`.
pub fn markings<'a>(mut expected: impl Iterator<Item = &'a Value> + Clone) -> &'static [Marking] {
    let marks_minus = expected.clone().any(starts_with_minus);
    // A number that gets a mark becomes the text that it shows, which may lack some of its digits.
    let survives_marks = |value: &Value| match value {
        Value::Text(text) => text.len() <= MAX_MARKED_BYTES,
        Value::Number(number) if *number < 0.0 && marks_minus => false,
        Value::Number(number) => *number == 0.0 || PLAIN_NUMBERS.contains(&number.abs()),
        _ => true,
    };
    if expected.all(survives_marks) { &[Marking::Insert] } else { &[Marking::Omit, Marking::Replace] }
}

impl Marking {
    /// The regexes to replace, in order, each with its replacement. No character matches two of them.
    pub fn replacements<'a>(self, mut expected: impl Iterator<Item = &'a Value> + Clone) -> Vec<(String, String)> {
        let kept = match self {
            Self::Insert => "$1",
            Self::Replace => "",
            Self::Omit => return Vec::new(),
        };
        let classes = classes(expected.clone());
        let listed: String = classes.iter().flat_map(|class| class.chars()).filter(|it| !it.is_ascii()).collect();
        // A changed cell is parsed as if typed, so the first replacement disarms whatever would start a formula.
        let minus = if expected.any(starts_with_minus) { "-" } else { "" };
        let others = format!("(^[=+@'{minus}]|[^ -~{listed}])");
        let patterns = [others].into_iter().chain(classes.iter().map(|class| format!("([{class}])")));
        patterns.zip(FIRST_MARK..).map(|(pattern, mark)| (pattern, format!("{mark}{kept}"))).collect()
    }
}

fn starts_with_minus(value: &Value) -> bool {
    matches!(value, Value::Text(text) if text.starts_with('-'))
}

/// Shares ASCII's capitals and the other cased letters of `expected` among classes, so that no two in one fold alike.
fn classes<'a>(expected: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut letters: BTreeSet<_> = ('A'..='Z').collect();
    for value in expected {
        if let Value::Text(text) = value
            && !text.is_ascii()
        {
            let has_case = |&it: &char| it.to_lowercase().ne([it]) || it.to_uppercase().ne([it]);
            letters.extend(text.chars().filter(|it| !it.is_ascii()).filter(has_case));
        }
    }
    let mut classes: Vec<String> = Vec::new();
    let mut counts = BTreeMap::new();
    for letter in letters {
        // The round trip joins letters that only one direction folds together, such as the two small sigmas.
        let count = counts.entry(letter.to_lowercase().flat_map(char::to_uppercase).next()).or_insert(0);
        classes.resize(classes.len().max(*count + 1), String::new());
        classes[*count].push(letter);
        *count += 1;
    }
    classes
}
