//! Workbooks, which are written here as the XML that spreadsheet programs save.

use std::io::{Cursor, Write};

use pretty_assertions::assert_eq;
use serde_json::json;

use super::cells;
use crate::support::Sandbox;
use crate::support::process::assert_mentions;
use crate::support::stream::sync_input;

const FLAGS: &str = "--format xlsx --mode mirror --key id";
const STYLES: &str = r###"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/>
    <numFmt numFmtId="165" formatCode="#,##0.00\ [$€-407]"/></numFmts><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/>
    <xf numFmtId="164"/><xf numFmtId="165"/><xf numFmtId="10"/><xf numFmtId="20"/></cellXfs></styleSheet>"###;
const STYLE_NAMES: [&str; 6] = ["n", "date", "zip", "eur", "percent", "clock"];

/// A cell is text, a formula's result after `=` and any formula after a second `=`, or a number after its style, as in `date:46095`.
fn cell(text: &str) -> String {
    let style =
        text.split_once(':').and_then(|(name, value)| Some((STYLE_NAMES.iter().position(|it| *it == name)?, value)));
    match (style, text.strip_prefix('=')) {
        (Some((style, value)), _) => format!(r#"<c s="{style}"><v>{value}</v></c>"#),
        (None, Some(result)) => {
            let (result, formula) = result.split_once('=').unwrap_or((result, "1+1"));
            format!("<c><f>{formula}</f><v>{result}</v></c>")
        }
        (None, None) => format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#),
    }
}

/// Each sheet has its name, and its rows with `|` between their cells.
fn workbook(sheets: &[(&str, &[&str])]) -> Vec<u8> {
    const LINKS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    };
    let (mut listed, mut links) = (String::new(), String::new());
    for (index, (name, rows)) in sheets.iter().enumerate() {
        listed += &format!(r#"<sheet name="{name}" sheetId="{index}" r:id="r{index}"/>"#);
        links += &format!(r#"<Relationship Id="r{index}" Type="{LINKS}/worksheet" Target="worksheets/{index}.xml"/>"#);
        let rows: String =
            rows.iter().map(|row| format!("<row>{}</row>", row.split('|').map(cell).collect::<String>())).collect();
        add(&format!("xl/worksheets/{index}.xml"), &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
    }
    let root = format!(r#"<Relationship Id="r" Type="{LINKS}/officeDocument" Target="xl/workbook.xml"/>"#);
    add("_rels/.rels", &format!("<Relationships>{root}</Relationships>"));
    add("xl/_rels/workbook.xml.rels", &format!("<Relationships>{links}</Relationships>"));
    add("xl/workbook.xml", &format!(r#"<workbook xmlns:r="{LINKS}"><sheets>{listed}</sheets></workbook>"#));
    add("xl/styles.xml", STYLES);
    archive.finish().unwrap().into_inner()
}

#[test]
fn cells_keep_their_types_under_a_title_and_above_totals() {
    let rows = [
        "Payments",
        "",
        "id|day|at|zip|code|total|rate|weight",
        "007|date:46095|clock:0.5|zip:1234|12|eur:1234.5|percent:0.12|n:1.234",
        "008|date:46096|clock:0.25|zip:75001|13|7,25|percent:0|n:4.5",
        "Total|||||eur:1241.75",
    ];
    let sandbox = Sandbox::default();
    assert_mentions(&sync_input(&sandbox, FLAGS, workbook(&[("S", &rows)])).exits(0).stderr, &["line 6", "a total"]);
    let expected = [
        r#""007" <2026-03-14> "12:00:00" "01234" "12" <1,234.50 €> <12.00%> 1.234"#,
        r#""008" <2026-03-15> "06:00:00" "75001" "13" <7.25 €> <0.00%> 4.5"#,
    ];
    assert_eq!(cells(&sandbox)[1..], expected);
}

#[test]
fn text_is_typed_only_if_it_cannot_be_a_code() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, FLAGS, workbook(&[("S", &["id|day|total|account|sum", "a|14.03.2026|$5.00|4000.10|=2"])]))
        .exits(0);
    assert_eq!(cells(&sandbox)[1], r#""a" <2026-03-14> <$5.00> "4000.10" 2"#);
}

#[test]
fn the_sheet_is_the_only_table_or_the_one_that_is_named() {
    let (notes, a, b) = (("Notes", &["Read me"][..]), ("A", &["id|v", "a|n:1"][..]), ("B", &["id|v", "b|n:2"][..]));
    let sandbox = Sandbox::default();
    assert_mentions(&sync_input(&sandbox, FLAGS, workbook(&[notes, a])).exits(0).stderr, &["\"A\"", "--sheet"]);
    for flags in [FLAGS.to_owned(), format!("{FLAGS} --sheet C")] {
        assert_mentions(&sync_input(&sandbox, &flags, workbook(&[a, b])).exits(1).stderr, &["\"A\", \"B\"", "--sheet"]);
    }
    assert_eq!(sandbox.rows("s"), ["id,v", "a,1"]);
    sync_input(&sandbox, &format!("{FLAGS} --sheet b"), workbook(&[a, b])).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,v", "b,2"]);
}

#[test]
fn what_a_workbook_hides_or_lacks_is_named() {
    let with = |row| workbook(&[("S", &["id|v", row])]);
    let whole = with("a|n:1");
    for (input, code, parts) in [
        (with("a|12.50"), 0, ["stays text", "`types`"]),
        (with("a|="), 1, ["B2", "formula"]),
        (with("a|=0"), 1, ["B2", "never ran"]),
        (whole[..whole.len() / 2].to_vec(), 1, ["not a whole", "download"]),
    ] {
        assert_mentions(&sync_input(&Sandbox::default(), FLAGS, input).exits(code).stderr, &parts);
    }
}

#[test]
fn a_row_that_aggregates_its_own_column_is_a_total_whatever_its_result() {
    for (last, code, part) in [
        ("|=2=AVERAGE(B2:B3)", 0, "left out as a total"),
        ("|=1=SUBTOTAL(109,Sales[v])", 0, "left out as a total"),
        ("c|=2=AVERAGE($B$2:$B$3)", 1, "a total or a record"),
        ("c|=9=SUM(C2:C3)", 0, "3 added"),
    ] {
        let input = workbook(&[("S", &["id|v", "a|n:1", "b|n:3", last])]);
        assert_mentions(&sync_input(&Sandbox::default(), FLAGS, input).exits(code).stderr, &[part]);
    }
}

const XLSX: &[u8] = include_bytes!("fixtures/xlsxwriter.xlsx");

/// Each fixture has a cell merged across both rows. Each has a hidden column too, and the `.xlsx` has a `=SUM`.
#[test]
fn every_kind_of_workbook_gives_the_same_tab() {
    let (xls, ods) = (include_bytes!("fixtures/xlwt.xls"), include_bytes!("fixtures/odfpy.ods"));
    let mut other_time = XLSX.to_vec();
    other_time[10] ^= 1;
    let xlsb = include_bytes!("fixtures/minimal.xlsb");
    for (name, bytes) in
        [("in.xlsx", XLSX), ("in.xlsx", &other_time), ("in.xls", xls), ("in.xlsb", xlsb), ("in.ods", ods)]
    {
        let sandbox = Sandbox::default();
        sandbox.file(name, bytes);
        sync_input(&sandbox, &format!("{name} --mode mirror --key id"), "").exits(0);
        let expected = [r#""001" "North" <2026-03-14> 1.25"#, r#""002" "North" <2026-03-15> 2.5"#];
        assert_eq!(cells(&sandbox)[1..], expected, "{name}");
    }
}

#[test]
fn a_hidden_column_is_read_only_if_it_is_named() {
    assert_mentions(&sync_input(&Sandbox::default(), FLAGS, XLSX).exits(0).stderr, &["\"salary\" is hidden"]);
    let sandbox = Sandbox::default().with(json!({"streams": {"s": {"columns": ["salary"]}}}));
    sync_input(&sandbox, FLAGS, XLSX).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,salary", "001,hush", "002,hush"]);
}
