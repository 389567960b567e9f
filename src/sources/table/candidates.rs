//! Decides which format a column's values have, such as a decimal point or comma. A flag counts first, then the column's
//! own values, and then what the tab remembers and what is usual, which must not disagree.

use super::{excerpt, refusal};
use crate::error::{Error, Result, Warnings};
use crate::model::notation::{DateOrder, DecimalMark};

const MAX_FORMATS: usize = 3;

pub trait ValueFormat: Copy + PartialEq + clap::ValueEnum + 'static {
    /// Every format, in the order of the enum.
    const ALL: &'static [Self];
    const FLAG: &str;
    const NOUN: &str;

    fn index(self) -> usize {
        Self::ALL.iter().take_while(|format| **format != self).count()
    }

    fn flag(self) -> String {
        format!("`{} {}`", Self::FLAG, self.to_possible_value().unwrap_or_default().get_name())
    }
}

impl ValueFormat for DecimalMark {
    const ALL: &'static [Self] = &Self::ALL;
    const FLAG: &str = "--decimal";
    const NOUN: &str = "number";
}

impl ValueFormat for DateOrder {
    const ALL: &'static [Self] = &Self::ALL;
    const FLAG: &str = "--date-order";
    const NOUN: &str = "date";
}

/// An example is a value that a message can point to.
#[derive(Clone)]
pub struct Example {
    pub line: u64,
    pub text: String,
}

impl Example {
    pub fn new(line: u64, text: &str) -> Self {
        Self { line, text: text[..text.floor_char_boundary(100)].into() }
    }

    pub fn keep_first(first: &mut Option<Self>, line: u64, text: &str) {
        first.get_or_insert_with(|| Self::new(line, text));
    }

    pub fn warn(&self, warnings: &Warnings, column: &str, problem: &str) {
        warnings.warn(format!("line {}: {} in column {column:?} {problem}", self.line, excerpt(&self.text)));
    }

    pub fn refusal(&self, column: &str, problem: &str, advice: &str) -> Error {
        let problem = format!("{} in column {column:?} {problem}", excerpt(&self.text));
        refusal(self.line, problem, format!("{advice}, or set the column to `text` under `types`."))
    }
}

/// What is known of a column's format before its values are read.
#[derive(Clone, Copy)]
pub struct Known<F> {
    pub named: Option<F>,
    pub remembered: Option<F>,
}

pub struct Choice<F> {
    pub format: F,
    /// The format that the tab stores for later files.
    pub memory: Option<F>,
}

/// The formats that a column can still have. The arrays are indexed by [`ValueFormat::index`].
#[derive(Clone, Default)]
pub struct Candidates {
    /// Each format has the first value that it cannot read, though another format can.
    ruled_out_by: [Option<Example>; MAX_FORMATS],
    /// Each pair of formats has the first value that they read differently.
    disagreements: [[Option<Example>; MAX_FORMATS]; MAX_FORMATS],
    /// The format can read the values, but people who use it would not write them so.
    is_unusual: [bool; MAX_FORMATS],
}

impl Candidates {
    /// Records a value that some format reads, with what each reads it as.
    pub fn add<T: PartialEq>(&mut self, line: u64, text: &str, readings: &[Option<T>]) {
        for (one, reading) in readings.iter().enumerate() {
            if reading.is_none() {
                Example::keep_first(&mut self.ruled_out_by[one], line, text);
                continue;
            }
            for other in (0..readings.len()).filter(|other| readings[*other].is_some() && readings[*other] != *reading)
            {
                Example::keep_first(&mut self.disagreements[one][other], line, text);
            }
        }
    }

    pub fn doubt(&mut self, format: impl ValueFormat) {
        self.is_unusual[format.index()] = true;
    }

    pub fn is_usual(&self, format: impl ValueFormat) -> bool {
        !self.is_unusual[format.index()]
    }

    pub fn ruled_out_by(&self, format: impl ValueFormat) -> Option<&Example> {
        self.ruled_out_by[format.index()].as_ref()
    }

    /// Returns a value that two of the formats read differently.
    pub fn disagreement<F: ValueFormat>(&self, formats: &[F]) -> Option<&Example> {
        let (first, others) = formats.split_first()?;
        others.iter().find_map(|other| self.disagreements[first.index()][other.index()].as_ref())
    }

    /// Picks the column's format, or says why it cannot. `fits_file` says which formats the rest of the file allows.
    pub fn decide<F: ValueFormat>(
        &self,
        column: &str,
        known: Known<F>,
        fits_file: impl Fn(F) -> bool,
        warnings: &Warnings,
    ) -> Result<Choice<F>> {
        if let Some(named) = known.named {
            let Some(example) = self.ruled_out_by(named) else {
                return Ok(Choice { format: named, memory: Some(named) });
            };
            let problem = format!("is not a {} under {}", F::NOUN, named.flag());
            return Err(example.refusal(column, &problem, "Mend the value or the flag"));
        }
        let possible = narrowed(F::ALL, |format| self.ruled_out_by(format).is_none());
        if let Some(example) = self.ruled_out_by(possible[0]) {
            return Err(self.inconsistent::<F>(column, example));
        }
        let remembered = known.remembered.filter(|format| possible.contains(format));
        let likely = match self.disagreement(&possible) {
            None => possible.clone(),
            Some(_) => narrowed(&narrowed(&possible, |format| self.is_usual(format)), fits_file),
        };
        match remembered {
            Some(format) if likely.contains(&format) => return Ok(Choice { format, memory: remembered }),
            None if self.disagreement(&likely).is_none() => {}
            _ => {
                let formats = if remembered.is_some() { &possible } else { &likely };
                let example = self.disagreement(formats).expect("only a disagreement narrows the formats");
                return Err(ambiguous(column, example, formats));
            }
        }
        // One file may be a mistake, so the tab forgets and does not yet learn the opposite.
        let contradiction = known.remembered.and_then(|old| Some((old, self.ruled_out_by(old)?)));
        if let Some((old, example)) = contradiction {
            let (was, is) = (old.flag(), likely[0].flag());
            example.warn(warnings, column, &format!("is read as under {is}, though earlier files were as under {was}"));
        }
        Ok(Choice { format: likely[0], memory: (likely.len() == 1 && contradiction.is_none()).then_some(likely[0]) })
    }

    /// Every format has a value against it, and `against_first` is the first format's.
    fn inconsistent<F: ValueFormat>(&self, column: &str, against_first: &Example) -> Error {
        let mut pair = [against_first, self.ruled_out_by[1].as_ref().unwrap_or(against_first)];
        pair.sort_by_key(|example| example.line);
        let problem =
            format!("is not written like the {} {} on line {}", F::NOUN, excerpt(&pair[0].text), pair[0].line);
        pair[1].refusal(column, &problem, "Write them all one way")
    }
}

/// Keeps the formats that `keep` accepts, unless that leaves none.
fn narrowed<F: ValueFormat>(formats: &[F], keep: impl Fn(F) -> bool) -> Vec<F> {
    let kept: Vec<_> = formats.iter().copied().filter(|format| keep(*format)).collect();
    if kept.is_empty() { formats.to_vec() } else { kept }
}

fn ambiguous<F: ValueFormat>(column: &str, example: &Example, formats: &[F]) -> Error {
    let flags: Vec<_> = formats.iter().map(|format| format.flag()).collect();
    let problem = format!("can be read as more than one {}", F::NOUN);
    example.refusal(column, &problem, &format!("Say which with {}", flags.join(" or ")))
}
