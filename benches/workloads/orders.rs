//! The records that the features are metered on, in each format of file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType, DoubleType};
use parquet::file::writer::SerializedFileWriter;
use serde_json::{Map, Value as Json, json};

type Record = Map<String, Json>;

/// A table of orders. Each round changes one in a hundred.
#[derive(Clone, Copy)]
pub struct Orders {
    pub rows: u32,
    pub is_wide: bool,
    pub round: u32,
}

impl Orders {
    pub fn next(self) -> Self {
        Self { round: self.round + 1, ..self }
    }

    pub fn amount(self, number: u32) -> u32 {
        number % 977 + if number.is_multiple_of(100) { self.round } else { 0 }
    }

    pub fn record(self, number: u32) -> Record {
        let mut rng = fastrand::Rng::with_seed(number.into());
        let mut word = || std::iter::repeat_with(|| rng.lowercase()).take(4 + number as usize % 9).collect::<String>();
        let status = ["open", "packed", "shipped"][number as usize % 3];
        let narrow = json!({
            "id": format!("o{number}"), "amount": self.amount(number), "status": status, "owner": word(),
            "address": format!("{} {} Street", number % 300, word()),
        });
        let mut record = narrow.as_object().unwrap().clone();
        for field in (5..60).filter(|_| self.is_wide) {
            let value = if field % 3 == 0 { json!(f64::from(number * field % 100_000) / 100.0) } else { json!(word()) };
            record.insert(format!("field_{field}"), value);
        }
        record
    }

    pub fn records(self) -> impl DoubleEndedIterator<Item = Record> {
        (0..self.rows).map(move |number| self.record(number))
    }

    /// The records that this round has changed, which in the first are all.
    pub fn changes(self) -> impl Iterator<Item = Record> {
        (0..self.rows).step_by(if self.round == 0 { 1 } else { 100 }).map(move |number| self.record(number))
    }

    pub fn csv_lines(self) -> impl Iterator<Item = String> {
        let line = |record: Record| record.values().map(text).collect::<Vec<_>>().join(",");
        [self.record(0).keys().cloned().collect::<Vec<_>>().join(",")].into_iter().chain(self.records().map(line))
    }

    pub fn write_xlsx(self, path: &Path) {
        const LINKS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
        let link = |kind, target| {
            format!(r#"<Relationships><Relationship Id="r" Type="{LINKS}/{kind}" Target="{target}"/></Relationships>"#)
        };
        let workbook = format!(r#"<workbook xmlns:r="{LINKS}"><sheets><sheet name="S" r:id="r"/></sheets></workbook>"#);
        let mut archive = zip::ZipWriter::new(BufWriter::new(File::create(path).unwrap()));
        for (name, xml) in [
            ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
            ("xl/_rels/workbook.xml.rels", link("worksheet", "sheet.xml")),
            ("xl/workbook.xml", workbook),
            ("xl/sheet.xml", "<worksheet><sheetData>".into()),
        ] {
            archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(xml.as_bytes()).unwrap();
        }
        let cell = |text: &str| match text.parse::<f64>().ok().filter(|number| number.is_finite()) {
            Some(_) => format!("<c><v>{text}</v></c>"),
            None => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
        };
        for line in self.csv_lines() {
            archive
                .write_all(format!("<row>{}</row>", line.split(',').map(cell).collect::<String>()).as_bytes())
                .unwrap();
        }
        archive.write_all(b"</sheetData></worksheet>").unwrap();
        archive.finish().unwrap().flush().unwrap();
    }

    pub fn write_parquet(self, path: &Path) {
        let first = self.record(0);
        let field = |(name, value): (&String, &Json)| match value {
            Json::String(_) => format!("required binary {name} (STRING);"),
            _ => format!("required double {name};"),
        };
        let schema = format!("message orders {{ {} }}", first.iter().map(field).collect::<String>());
        let schema = Arc::new(parquet::schema::parser::parse_message_type(&schema).unwrap());
        let mut file = SerializedFileWriter::new(File::create(path).unwrap(), schema, Arc::default()).unwrap();
        let mut records = self.records().peekable();
        while records.peek().is_some() {
            let (records, mut group): (Vec<_>, _) =
                (records.by_ref().take(100_000).collect(), file.next_row_group().unwrap());
            for (name, value) in &first {
                let (values, mut column) =
                    (records.iter().map(|record| &record[name]), group.next_column().unwrap().unwrap());
                let written = if value.is_string() {
                    let texts: Vec<_> = values.map(|value| ByteArray::from(text(value).into_bytes())).collect();
                    column.typed::<ByteArrayType>().write_batch(&texts, None, None)
                } else {
                    let numbers: Vec<_> = values.filter_map(Json::as_f64).collect();
                    column.typed::<DoubleType>().write_batch(&numbers, None, None)
                };
                written.and_then(|_| column.close()).unwrap();
            }
            group.close().unwrap();
        }
        file.close().unwrap();
    }
}

fn text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn write_lines(path: &Path, lines: impl Iterator<Item = impl ToString>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    lines.for_each(|line| writeln!(file, "{}", line.to_string()).unwrap());
    file.flush().unwrap();
}
