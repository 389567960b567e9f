//! Gathers what all of a column's values show, and from that and the tab picks the column's kind.

use super::Form;
use super::candidates::{Candidates, Example};
use super::numbers::NumberStats;
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::decimal::number_cell;
use crate::model::notation::{DateOrder, DecimalMark, Figure, Notation, Sign, is_placeholder};
use crate::model::stream::{FieldType, Mode};

/// Parsing is slow, so a type is given up once this many more values are against it than for it.
const HOPELESS_LEAD: u64 = 100;

pub fn boolean(text: &str) -> Option<bool> {
    let is = |word: &str| text.eq_ignore_ascii_case(word) || text == &word[..1];
    (is("true") || is("false")).then(|| is("true"))
}

/// Returns whether the text is a number or a date, which a column's name seldom is. `25%` and `+30` may well be names.
pub fn is_typed(text: &str) -> bool {
    let is_value = |figure: Figure<'_>| {
        figure.sign != Sign::Plus
            && !figure.unit.as_ref().is_some_and(|unit| unit.is_percent())
            && DecimalMark::ALL.iter().any(|mark| figure.literal(*mark).is_some())
    };
    Figure::split(text).is_some_and(is_value) || DateOrder::ALL.iter().any(|order| order.read(text).is_some())
}

/// Returns the number whose canonical text is exactly `text`. Such a number is the same key as the text.
pub fn same_key_number(text: &str) -> Option<Value> {
    number_cell(text).filter(|value| matches!(value, Value::Number(_)) && value.canonical_text() == text)
}

/// The stream's options and the tab say this much about a column before its values are read.
#[derive(Clone, Default)]
pub struct ColumnHints {
    pub declared: Option<FieldType>,
    pub held: Option<CellKind>,
    pub remembered: Notation,
    pub is_key: bool,
    pub mode: Option<Mode>,
}

impl ColumnHints {
    fn kind(&self) -> Option<CellKind> {
        let declared = self.declared.map(|declared| match declared {
            FieldType::Text => CellKind::Text,
            FieldType::Number => CellKind::Number,
            FieldType::Boolean => CellKind::Bool,
            FieldType::Time => CellKind::Time,
            FieldType::Date => CellKind::Date,
        });
        declared.or(self.held)
    }

    /// Reads a date. Where the column is known to hold dates, text that could also be a code is one too.
    pub fn moment(&self, order: DateOrder, text: &str) -> Option<Moment> {
        if matches!(self.kind(), Some(CellKind::Time | CellKind::Date)) {
            order.read_known(text)
        } else {
            order.read(text)
        }
    }
}

/// How well a column's values fit one type. Placeholders count neither way, and the first stray, such as `Pending`, only once.
#[derive(Clone, Default)]
pub struct Fit {
    pub fitting: u64,
    /// A workbook itself gives this many of them the type.
    pub native: u64,
    pub strays: u64,
    pub first_stray: Option<Example>,
}

impl Fit {
    /// Whether the value is worth parsing. That a column `is_known` to have the type overrides its other values.
    fn wants(&self, text: &str, is_known: bool) -> bool {
        (is_known || !self.is_hopeless()) && self.first_stray.as_ref().is_none_or(|stray| stray.text != text)
    }

    fn add(&mut self, line: u64, text: &str, fits: bool) {
        self.fitting += u64::from(fits);
        if !fits {
            self.strays += 1;
            Example::keep_first(&mut self.first_stray, line, text);
        }
    }

    fn is_hopeless(&self) -> bool {
        self.strays > self.fitting + HOPELESS_LEAD
    }

    pub fn is_most(&self) -> bool {
        self.fitting > 0 && self.fitting >= self.strays
    }

    pub fn is_majority(&self) -> bool {
        self.fitting > self.strays
    }
}

#[derive(Clone, Default)]
pub struct ColumnStats {
    pub hints: ColumnHints,
    pub first: Option<Example>,
    /// The first value such as `N/A`, which stands for none.
    pub placeholder: Option<Example>,
    pub as_number: Fit,
    pub as_date: Fit,
    pub as_boolean: Fit,
    pub numbers: NumberStats,
    pub orders: Candidates,
    pub has_clock: bool,
    /// Each date order has the first value whose century it leaves in doubt.
    pub far_years: [Option<Example>; 3],
    /// Some date is not like the version `22.04.10`, whose last number is small, or dates are expected.
    pub has_plain_date: bool,
    /// Some value that is no number has a digit, as the codes `01234` and `A17` do.
    pub has_codes: bool,
    /// The booleans show a whole word, a true value and a false value.
    boolean_signs: [bool; 3],
    /// A workbook does not hold every value as text.
    has_other_than_text: bool,
    /// Some key is not a plain date such as `2026-01-02`.
    has_other_than_day: bool,
    /// Some key is not a plain integer.
    has_other_than_integer: bool,
    /// The first key such as `7.0`, which pandas writes for 7.
    pub padded_key: Option<Example>,
}

impl ColumnStats {
    pub fn new(hints: ColumnHints, expects_dates: bool) -> Self {
        Self { hints, has_plain_date: expects_dates, ..Self::default() }
    }

    pub fn add(&mut self, line: u64, text: &str, form: &Form) {
        Example::keep_first(&mut self.first, line, text);
        let (hint, trimmed) = (self.hints.kind(), text.trim());
        if self.hints.is_key {
            self.add_key(line, text);
        } else if is_placeholder(trimmed) {
            return Example::keep_first(&mut self.placeholder, line, text);
        }
        self.has_other_than_text |= *form != Form::Text;
        if self.as_number.wants(text, matches!(hint, Some(CellKind::Number | CellKind::Money))) {
            let fits = self.numbers.add(line, trimmed, form);
            self.as_number.add(line, text, fits);
            self.as_number.native += u64::from(matches!(form, Form::Number(_)));
            self.has_codes |= !fits && text.contains(|letter: char| letter.is_ascii_digit());
        }
        if self.as_date.wants(text, matches!(hint, Some(CellKind::Time | CellKind::Date))) {
            let fits = self.add_date(line, trimmed);
            self.as_date.add(line, text, fits);
            self.as_date.native += u64::from(*form == Form::Date);
        }
        let flag = boolean(trimmed);
        self.as_boolean.add(line, text, flag.is_some());
        if let Some(flag) = flag {
            self.boolean_signs[0] |= trimmed.len() > 1;
            self.boolean_signs[1 + usize::from(flag)] = true;
        }
    }

    fn add_key(&mut self, line: u64, text: &str) {
        if self.hints.kind() != Some(CellKind::Text) && text.strip_suffix(".0").and_then(same_key_number).is_some() {
            Example::keep_first(&mut self.padded_key, line, text);
        }
        let is_day = || matches!(Moment::parse(text), Some(Moment::Day(day)) if day.to_string() == text);
        self.has_other_than_day = self.has_other_than_day || !is_day();
        self.has_other_than_integer =
            self.has_other_than_integer || text.contains('.') || same_key_number(text).is_none();
    }

    fn add_date(&mut self, line: u64, text: &str) -> bool {
        // Every order reads ISO 8601 alike, and most dates are written so.
        if let Some(moment) = DateOrder::read_iso(text) {
            self.has_plain_date = true;
            self.has_clock |= !matches!(moment, Moment::Day(_));
            return true;
        }
        let moments = DateOrder::ALL.map(|order| self.hints.moment(order, text));
        // A slip such as `31-Feb-26` must not make the whole column start with its years.
        let is_slip = moments[DateOrder::Dmy as usize].is_none() && DateOrder::has_name_amid_short_numbers(text);
        if is_slip || moments.iter().all(Option::is_none) {
            return false;
        }
        self.orders.add(line, text, &moments);
        if !DateOrder::Ymd.is_usual_for(text) {
            self.orders.doubt(DateOrder::Ymd);
        }
        for (far, moment) in self.far_years.iter_mut().zip(moments) {
            if moment.is_some_and(|moment| moment.has_doubtful_century(text)) {
                Example::keep_first(far, line, text);
            }
        }
        self.has_plain_date |= !matches!(text.as_bytes(), [b'1'..=b'9', _, b'.', _, _, b'.', b'0' | b'1', _]);
        self.has_clock |= moments.iter().flatten().any(|moment| !matches!(moment, Moment::Day(_)));
        true
    }

    pub fn is_typed(&self) -> bool {
        self.as_number.is_majority() || self.as_date.is_majority()
    }

    pub fn fit(&self, kind: CellKind) -> Option<&Fit> {
        match kind {
            CellKind::Text => None,
            CellKind::Number | CellKind::Money => Some(&self.as_number),
            CellKind::Time | CellKind::Date => Some(&self.as_date),
            CellKind::Bool => Some(&self.as_boolean),
        }
    }

    /// `types` decides, then the tab, and then the values.
    pub fn kind(&self) -> CellKind {
        let found = self.kind_in_file();
        match self.hints.kind() {
            Some(held) if self.hints.declared.is_some() || !self.is_retyped(held, found) => held,
            _ => found,
        }
    }

    /// `replace` leaves no old value, so it may give a column another kind. Codes that happen to be all digits stay text.
    fn is_retyped(&self, held: CellKind, found: CellKind) -> bool {
        let are_amounts = found == CellKind::Number && self.numbers.is_quantity && !self.numbers.is_ambiguous();
        let is_evident = match self.fit(held) {
            Some(fit) => fit.fitting == 0 && fit.strays > 0,
            None => self.hints.remembered.has_strays || are_amounts,
        };
        self.hints.mode == Some(Mode::Replace) && !self.hints.is_key && is_evident
    }

    fn kind_in_file(&self) -> CellKind {
        let (numbers, dates) = (&self.as_number, &self.as_date);
        let holds_numbers = numbers.is_most() || (self.numbers.is_quantity && !numbers.is_hopeless());
        match self.hints.is_key {
            _ if !self.has_other_than_text && (self.hints.is_key || self.could_be_codes()) => CellKind::Text,
            true if !self.has_other_than_integer => CellKind::Number,
            // No row can be left behind under a key's other spelling if the whole tab is rewritten.
            true if self.hints.mode == Some(Mode::Replace) && !self.has_other_than_day => CellKind::Date,
            true => CellKind::Text,
            false if numbers.native > dates.native && holds_numbers => CellKind::Number,
            false if dates.native > 0 && dates.is_most() => CellKind::Date,
            false => self.kind_by_look(),
        }
    }

    /// A workbook's text is taken at its word, unless it is dates or has a unit. `4000.10` may well be an account.
    fn could_be_codes(&self) -> bool {
        !self.as_date.is_most() && self.numbers.first_unit().is_none()
    }

    /// Returns the kind that most of the values look like. Whole numbers among codes are codes too.
    pub fn kind_by_look(&self) -> CellKind {
        let numbers = &self.numbers;
        let has_one_unit = numbers.other_than(numbers.first_unit()).is_none();
        let are_codes = numbers.are_codes() || (self.has_codes && !numbers.is_quantity);
        let [has_word, has_false, has_true] = self.boolean_signs;
        let are_most = self.as_number.is_majority() || (self.as_number.is_most() && numbers.is_quantity);
        if are_most && !are_codes && has_one_unit {
            CellKind::Number
        } else if self.as_boolean.is_majority() && (has_word || (has_false && has_true && self.as_boolean.strays == 0))
        {
            CellKind::Bool
        } else if self.as_date.is_most() && self.has_plain_date {
            CellKind::Date
        } else {
            CellKind::Text
        }
    }
}
