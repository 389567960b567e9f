//! How the command line spells the values that lower layers define.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::model::notation::{DateOrder, DecimalMark};
use crate::model::stream::Mode;
use crate::sources::format::Format;
use crate::sources::table::{Quoting, ValueFormat};

impl ValueEnum for Mode {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::FullCdc, Self::AppendOnly, Self::Mirror, Self::Replace]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::FullCdc => PossibleValue::new("full_cdc").help("Upserts and deletes by key"),
            Self::AppendOnly => PossibleValue::new("append_only").help("Adds rows, and has no key"),
            Self::Mirror => PossibleValue::new("mirror").help("Upserts, then deletes the keys that the input lacks"),
            Self::Replace => PossibleValue::new("replace").help("The tab's data becomes the input, in one step"),
        })
    }
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Jsonl, Self::Csv, Self::Xlsx, Self::Debezium, Self::Ducklake, Self::Stripe]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Jsonl => PossibleValue::new("jsonl")
                .alias("json")
                .help("JSON Lines, a JSON array, or JSON objects one after another"),
            Self::Csv => PossibleValue::new("csv").alias("tsv").help("CSV or TSV with a header"),
            Self::Xlsx => PossibleValue::new("xlsx").help("One sheet of an Excel workbook"),
            Self::Debezium => PossibleValue::new("debezium").help("Debezium change events"),
            Self::Ducklake => PossibleValue::new("ducklake").help("A DuckLake change feed"),
            Self::Stripe => PossibleValue::new("stripe").help("Stripe events, event lists and object lists"),
        })
    }
}

impl ValueEnum for Quoting {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Double, Self::None]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Double => PossibleValue::new("double").help("A field may be in double quotes"),
            Self::None => PossibleValue::new("none").help("A quote is a character like any other"),
        })
    }
}

impl ValueEnum for DecimalMark {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let value = PossibleValue::new(self.name());
        Some(match self {
            Self::Point => value.alias(".").help("1,234.5"),
            Self::Comma => value.alias(",").help("1.234,5"),
        })
    }
}

impl ValueEnum for DateOrder {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()).help(match self {
            Self::Dmy => "Day, month, year",
            Self::Mdy => "Month, day, year",
            Self::Ymd => "Year, month, day",
        }))
    }
}
