use std::collections::BTreeMap;

use clap::Parser;
use pretty_assertions::assert_eq;

use super::*;
use crate::convert::Input;
use crate::error::Warnings;
use crate::model::cell::{CellKind, Value};
use crate::model::dates::Moment;
use crate::model::stream::{Mode, Stream};
use crate::sources::fuzz;
use crate::sources::table::{AnalyzedTable, TargetTab};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
    #[arg(long)]
    key: Vec<String>,
    /// Of column `v`.
    #[arg(long)]
    held: Option<String>,
    #[arg(long)]
    declared: Option<String>,
}

/// The names and the rows, with text in single quotes and times in angle brackets.
fn table(flags: &Flags, input: &[u8]) -> Result<String> {
    fn for_v<T: serde::de::DeserializeOwned>(name: Option<&String>) -> BTreeMap<String, T> {
        name.iter().map(|name| ("v".into(), serde_json::from_value(name.as_str().into()).unwrap())).collect()
    }
    let stream = Stream { types: for_v(flags.declared.as_ref()), ..Stream::new("s", Mode::Replace, flags.key.clone()) };
    let held: BTreeMap<_, CellKind> = for_v(flags.held.as_ref());
    let (options, target) =
        (flags.options.clone(), TargetTab { stream: stream.into(), held, notations: BTreeMap::new() });
    let warnings = Warnings::default();
    let Some(mut table) =
        AnalyzedTable::analyze(CsvFile::open(input, &options, &warnings)?, &options, &target, &warnings)?
    else {
        return Ok(String::new());
    };
    let mut lines = vec![table.names().join(" ")];
    table.for_each(|row, fields| {
        let fields = fields.map_err(|error| error.at(format_args!("line {}", row.line)))?;
        let cells = fields.0.iter().map(|(_, input)| match input {
            Input::Cell(Value::Blank) => "_".into(),
            Input::Cell(Value::Text(text)) | Input::Misfit(_, Value::Text(text)) => format!("'{text}'"),
            Input::Cell(value) | Input::Misfit(_, value) => value.canonical_text().into(),
            Input::Time(Moment::Day(day)) => format!("<{day}>"),
            Input::Time(Moment::Wall(wall)) => format!("<{wall}>"),
            Input::Time(Moment::Instant(instant)) => format!("<{instant}>"),
            Input::Json(json) => panic!("{json} is no cell"),
        });
        lines.push(cells.collect::<Vec<_>>().join(" "));
        Ok(())
    })?;
    Ok(lines.join(" / "))
}

fn parse(flags: &str) -> Flags {
    Flags::parse_from(["sync"].into_iter().chain(flags.split_whitespace()))
}

const CLEAN: &str = "id name total / 'a' 'Zoë' 1234.5 / 'b' 'B, Ltd' 7";
const VARIANTS: &[&str] = &[
    "id,name,total\na,Zoë,1234.5\nb,\"B, Ltd\",7\n",
    "\u{feff}id;name;total\r\na;Zoë;1.234,50\r\nb;B, Ltd;7",
    "id\tname\ttotal\ra\tZoë\t1,234.50\rb\tB, Ltd\t7\r\u{1a}",
    "sep=|\nid|name|total\na|Zoë|1 234,5\nb|B, Ltd|7\n",
    " id | name | total\n----+------+------\n a | Zoë | 1'234.5\n b | B, Ltd | 7\n(2 rows)\n\n",
    "Export\nPrinted:,2024-01-02\n\nid , name , total\na, \"Zoë\" ,1234.5\n\nb, \"B, Ltd\", 7\n",
    ",Export,,,\n,,,,\n,id,name,total,\n,a,Zoë,1234.5,\n,,,,\n,b,\"B, Ltd\",7,\n,Total,,1241.5,\n",
    "# made by hand, twice, today\nid,name,total\na,Zoë,1234.5,,\nid,name,total\nb,\"B, Ltd\",7\n\nEnd of report",
    "\"id\";\"name\";\"total\"\r\r\n\"a\";\"Zoë\";\"1234.5\"\r\r\n\"b\";\"B, Ltd\";\"7\"\r\r\n",
];

#[test]
fn ordinary_variants_give_the_same_table() {
    for text in VARIANTS {
        let marked = format!("\u{feff}{}", text.trim_start_matches('\u{feff}'));
        let wide = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
        let western = encoding_rs::WINDOWS_1252.encode(text.trim_start_matches('\u{feff}')).0.into_owned();
        for input in [text.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), western] {
            assert_eq!(table(&parse(""), &input).as_deref(), Ok(CLEAN), "{text}");
        }
    }
}

#[test]
fn one_western_word_is_enough_for_windows_1252() {
    for word in ["£5 off", "5 € off", "naïve", "µm", "Hélène", "¥100 off", "São Paulo", "it’s", "Ærø", "Straße", "20°C"]
    {
        let input = encoding_rs::WINDOWS_1252.encode(&format!("a\n{word}\n")).0.into_owned();
        assert_eq!(table(&parse(""), &input), Ok(format!("a / '{word}'")));
    }
}

const LAYOUTS: &[(&str, &[u8], &str)] = &[
    ("", b"\n,,\n", ""),
    ("", b"a,b", "a b"),
    ("", b"```csv\na,b\nx,1\n```", "a b / 'x' 1"),
    ("--key id --held text", b"ID,V\n1,2\n", "id v / 1 '2'"),
    ("", b"a\nx;y\nz\nw\n", "a / 'x;y' / 'z' / 'w'"),
    ("", b",a\n0,x\n", "column_1 a / 0 'x'"),
    ("", b"a,a,,a_2\n1,2,3,4\n5\n", "a a_2_ column_3 a_2 / 1 2 3 4 / 5 _ _ _"),
    (
        "",
        b"a,b\n\" x\r\n\"\"y\",5\" nail\n\"Big\" Joe,=\"007\"\n",
        "a b / ' x\r\n\"y' '5\" nail' / '\"Big\" Joe' '007'",
    ),
    ("", b"a,b\n1.234,4.500\n", "a b / 1.234 4.5"),
    ("--decimal comma", b"a,b\n1.234,4\n", "a b / 1234 4"),
    ("--key name", b"name,email,\n,,\nAnn,a@x,VIP\n", "name email column_3 / 'Ann' 'a@x' 'VIP'"),
    ("", b"Account,Checking,\n,,\nname,day,total\nAnn,2026-03-14,5\n", "name day total / 'Ann' <2026-03-14> 5"),
    ("", b"name,90+,25%\nAnn,1,2\n", "name 90+ 25% / 'Ann' 1 2"),
    ("--quoting none", b"a\tb\nx\t\"Big\ny\t5\"\n", "a b / 'x' '\"Big' / 'y' '5\"'"),
    ("--quoting double", b"a\tb\nx\t\"p\nq\tr\"\n", "a b / 'x' 'p\nq\tr'"),
    ("", b"a\tb\nx\t\"p\nq\"\n", "a b / 'x' 'p\nq'"),
    ("", b"a,b\n01/02/2024,01/13/2024\n", "a b / <2024-01-02> <2024-01-13>"),
    ("--header-row 2", b"\"open\nid,2024\na,1\n", "id 2024 / 'a' 1"),
    ("--delimiter ;", b"a,b;c\nd,e;g\n", "a,b c / 'd,e' 'g'"),
    ("--encoding windows-1251", b"a\n\xc8\xe2\xe0\xed\n", "a / 'Иван'"),
    ("--encoding windows-1251", b"\xef\xbb\xbfa\n\xc3\xa9\n", "a / 'é'"),
    ("--encoding utf-16le", b"a\0\n\0\xe9\0", "a / 'é'"),
    ("", b"a\n\xef\xbf\xbd\n", "a / '\u{fffd}'"),
    ("--footer-rows 0", b"a,b\nShell,1\nTotal,5\n", "a b / 'Shell' 1 / 'Total' 5"),
    ("", b"a,b\nx,1\ny,2\nTotal (USD),3\n", "a b / 'x' 1 / 'y' 2"),
    ("", b"a,b\nx,1\ny,2\nTotal amount in EUR:,3\n", "a b / 'x' 1 / 'y' 2"),
    ("", b"a,b\nx,1\nTotal Oil,1\n", "a b / 'x' 1 / 'Total Oil' 1"),
    ("--names d,v", b"2026-03-14,5\n", "d v / <2026-03-14> 5"),
    ("--names d,v --header-row 2", b"Title\nx,y\na,5\n", "d v / 'a' 5"),
    ("", b"area,2025,2026\nx,1,2\n", "area 2025 2026 / 'x' 1 2"),
    ("", b"a,b\nx,\"6,718\"\ny,776\n", "a b / 'x' 6718 / 'y' 776"),
    ("", b"a;b\nx;1,250\ny;2,375\nz;7,5\n", "a b / 'x' 1.25 / 'y' 2.375 / 'z' 7.5"),
    ("", b"a\n\xc8\xe2\xe0\xed \xcf\xe5\xf2\xf0\xee\xe2 \xcc\xee\xf1\xea\xe2\xe0\n", "a / 'Иван Петров Москва'"),
    // Totals and small print are left out.
    ("", b"a,b,c\nx,p,10\ny,q,20\nAccount Total,--,30\n", "a b c / 'x' 'p' 10 / 'y' 'q' 20"),
    ("", b"a,b\nx,10\ny,20\n,30\nz,5\nw,6\n,11\n,41\n", "a b / 'x' 10 / 'y' 20 / 'z' 5 / 'w' 6"),
    ("", b"a,b\nx1,1\nx2,2\nx3,4\nAlles,7\n", "a b / 'x1' 1 / 'x2' 2 / 'x3' 4"),
    ("", b"a,b\nx,1\ny,2\nSubtotal,3\nz,5\nSubtotal,5\nTotal,8\n", "a b / 'x' 1 / 'y' 2 / 'z' 5"),
    ("--totals drop", b"a,b\nx,1\ny,2\nz,4\nall,7\n", "a b / 'x' 1 / 'y' 2 / 'z' 4"),
    ("", b"a,b,c\nx,1,2\n,,\nNotice,,\nNo advice,,\n\nMade by us, today\nSaved:,2026-03-14,\n", "a b c / 'x' 1 2"),
    (
        "",
        b"a,b,c\nOpening,o,100\nx,p,1\ny,q,2\nz,r,4\n,,7\n",
        "a b c / 'Opening' 'o' 100 / 'x' 'p' 1 / 'y' 'q' 2 / 'z' 'r' 4",
    ),
    ("--totals drop", b"a,b\nx,10\n,10\ny,5\nz,6\n,11\n,21\n", "a b / 'x' 10 / 'y' 5 / 'z' 6"),
    (
        "",
        b"a,b,c\n2026-03-01,p,1\n2026-03-02,q,2\n2026-03-03,r,4\nMarch 2026,,7\n",
        "a b c / <2026-03-01> 'p' 1 / <2026-03-02> 'q' 2 / <2026-03-03> 'r' 4",
    ),
    ("", b"a,b,c\n2026-03-01,p,1\n\nOpening balance,9,\nClosing balance,10,\n", "a b c / <2026-03-01> 'p' 1"),
    ("", b"date\n15.03.18\n", "date / <2018-03-15>"),
    // A record that happens to equal a sum stays.
    ("", b"a,b\nx,10\ny,20\nz,30\n", "a b / 'x' 10 / 'y' 20 / 'z' 30"),
    ("", b"a,b\nx,10\n,10\ny,5\n", "a b / 'x' 10 / _ 10 / 'y' 5"),
    ("", b"a,b,c\n1,p,1\n2,q,2\n3,,3\n", "a b c / 1 'p' 1 / 2 'q' 2 / 3 _ 3"),
    ("--totals keep", b"a,b\nx,1\ny,2\nTotal,3\n", "a b / 'x' 1 / 'y' 2 / 'Total' 3"),
    ("--footer-rows 1 --totals drop", b"a,b\nA,10\nB,20\nC,45\nAll,75\nSource: us\n", "a b / 'A' 10 / 'B' 20 / 'C' 45"),
    ("", b"a,b,c\n4000,x,1.5\n4010,y,2\nTotal 4000,,3.5\n", "a b c / 4000 'x' 1.5 / 4010 'y' 2"),
    ("--footer-rows 1", b"a,b\nShell,1\nTotal,5\n", "a b / 'Shell' 1"),
];

#[test]
fn odd_layouts_keep_every_value() {
    for (flags, input, expected) in LAYOUTS {
        assert_eq!(table(&parse(flags), input).as_deref(), Ok(*expected));
    }
}

/// The values of one column, separated by `|`.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("", "1|-0.50|.5|1.5e-7|1E+3|−2", "1|-0.5|0.5|0.00000015|1000|-2"),
    ("", "1,234|1,23,456.5", "1234|123456.5"),
    ("", "1|0.12345678901234567890", "1|'0.12345678901234567890'"),
    ("", "(7.25)|3-", "-7.25|-3"),
    ("", "$1,234.50|-$20|($5.00)|$ (6.00)|$-7|8", "1234.5|-20|-5|-6|-7|8"),
    ("", "7,25 €|-1.234,50\u{a0}€|3,00- €", "7.25|-1234.5|-3"),
    ("", "CHF 1'234.50|-5.00 CHF", "1234.5|-5"),
    ("", "$1,250|$3,400", "1250|3400"),
    ("", "12%|-0.7 %|0", "0.12|-0.007|0"),
    ("", "12%|12", "'12%'|'12'"),
    ("", "$5|€5", "'$5'|'€5'"),
    ("", "+120.00|+1500000", "120|1500000"),
    ("", "+120|-45", "120|-45"),
    ("", "+1.5551234567|+33.612345678", "'+1.5551234567'|'+33.612345678'"),
    ("", "+44|+1", "'+44'|'+1'"),
    ("", "(555) 123-4567|555-0100|EUR100", "'(555) 123-4567'|'555-0100'|'EUR100'"),
    ("", "1.5|-|N/A|#DIV/0!|$ -", "1.5|'-'|'N/A'|'#DIV/0!'|'$ -'"),
    ("", "1,250|12,50|3,4", "1.25|12.5|3.4"),
    ("", "1,250|3,400|0,125", "1.25|3.4|0.125"),
    ("", "1.250|3,40|12,50", "1250|3.4|12.5"),
    ("", "14.03.26|01.04.26|N/A", "<2026-03-14>|<2026-04-01>|'N/A'"),
    ("", "20260314", "20260314"),
    ("", "26-Mar-14", "<2014-03-26>"),
    ("", "26-Mar-14|31-Feb-14", "<2014-03-26>|'31-Feb-14'"),
    ("--date-order ymd", "26-Mar-14|2 Mar 2024", "<2026-03-14>|<2024-03-02>"),
    ("--declared date", "20260314|14-03-2026|2026-03-14Z", "<2026-03-14>|<2026-03-14>|<2026-03-14>"),
    ("", "(1)|2", "'(1)'|'2'"),
    ("", "75001|01234", "'75001'|'01234'"),
    ("", "1|+15550100", "'1'|'+15550100'"),
    ("", "1|1e5", "'1'|'1e5'"),
    ("", "1|9007199254740993", "'1'|'9007199254740993'"),
    ("", "192.168.100.200", "'192.168.100.200'"),
    ("", "555 123 456", "'555 123 456'"),
    ("", "1.2.10|10-11-12", "'1.2.10'|'10-11-12'"),
    ("", "t|f|TRUE|False", "true|false|true|false"),
    ("", "2026-01-02|2026-01-02 03:04:05.123+00", "<2026-01-02T00:00:00>|<2026-01-02T03:04:05.123Z>"),
    ("", "2026-01-02|2026-02-30", "<2026-01-02>|'2026-02-30'"),
    ("", "31.01.2024|2024/2/1|2 Mar 2024|April 3, 2024", "<2024-01-31>|<2024-02-01>|<2024-03-02>|<2024-04-03>"),
    ("", "1/13/2024 12:05 AM|2024-01-02 3:04:05 pm UTC", "<2024-01-13T00:05:00>|<2024-01-02T15:04:05Z>"),
    (
        "--years-from 1969",
        "3 Sept 2024|03-SEP-68|september 3 69|Jan. 3, 2024",
        "<2024-09-03>|<2068-09-03>|<1969-09-03>|<2024-01-03>",
    ),
    ("", "31. 1. 2024 7:05:06,5|31.1.2024, 12:00pm", "<2024-01-31T07:05:06.5>|<2024-01-31T12:00:00>"),
    (
        "",
        "1/13/24 3:00 +01|1/13/24 3:00+0130|1/13/24 3:00 -01:00",
        "<2024-01-13T02:00:00Z>|<2024-01-13T01:30:00Z>|<2024-01-13T04:00:00Z>",
    ),
    ("", "March 2024", "'March 2024'"),
    ("", "1/13/2024 13:00 PM", "'1/13/2024 13:00 PM'"),
    ("", "1/13/2024 3:00 EST", "<2024-01-13T08:00:00Z>"),
    ("", "1/13/2024 3:00 IST", "'1/13/2024 3:00 IST'"),
    ("--years-from 1930", "15.03.65|24.12.90|01.02.05", "<1965-03-15>|<1990-12-24>|<2005-02-01>"),
    ("", "22.04.10|24.10.11", "'22.04.10'|'24.10.11'"),
    ("", "2026.1|2026.10", "'2026.1'|'2026.10'"),
    ("", "3.9|3.10", "'3.9'|'3.10'"),
    ("", "3.5|3.50|3.05", "3.5|3.5|3.05"),
    ("", "12.5|12.50", "12.5|12.5"),
    ("--date-order dmy", "15.03.18", "<2018-03-15>"),
    ("", "Pending|Pending|Pending|2026-03-14", "'Pending'|'Pending'|'Pending'|<2026-03-14>"),
    ("", "free|7.25", "'free'|7.25"),
    ("", "f|f", "'f'|'f'"),
    ("", "t|f", "true|false"),
    ("", "Pending|2026-03-14|2026-03-15", "'Pending'|<2026-03-14>|<2026-03-15>"),
    ("", "1|2|unknown", "1|2|'unknown'"),
    ("", "1|2|A17", "'1'|'2'|'A17'"),
    ("", "'-42|7", "-42|7"),
    ("", "1/13/0024", "'1/13/0024'"),
    ("--decimal comma", "1.234", "1234"),
    ("--decimal point", "1.234", "1.234"),
    ("--date-order dmy", "01/02/24|2024-01-02", "<2024-02-01>|<2024-01-02>"),
    ("--key v", "1|2", "1|2"),
    ("--key v", "1.50|1.5|1.234", "'1.50'|'1.5'|'1.234'"),
    ("--key v", "2024-01-02|2024-1-3", "'2024-01-02'|'2024-1-3'"),
    ("--key v --held number", "1.50|007|7", "'1.50'|'007'|7"),
    ("--held text", "75001|1.234", "'75001'|'1.234'"),
    ("--held number", "01234|1,5", "'01234'|1.5"),
    ("--held time", "2024-01-02|5", "<2024-01-02T00:00:00>|'5'"),
    ("--held text --declared number", "1,5", "1.5"),
    ("--declared time", "1700000000", "1700000000"),
];

fn column(values: &str) -> String {
    format!("v\n\"{}\"\n", values.replace('|', "\"\n\""))
}

#[test]
fn a_column_has_one_type() {
    for (flags, values, expected) in COLUMNS {
        let expected = format!("v / {}", expected.replace('|', " / "));
        assert_eq!(table(&parse(flags), column(values).as_bytes()), Ok(expected));
    }
}

const REFUSALS: &[(&str, &[u8], &[&str])] = &[
    ("", b"a;b\nx;1\ny;1.234\n", &["line 3", "\"1.234\"", "`--decimal point` or `--decimal comma`", "`types`"]),
    ("", b"a;b\nx;1,5\ny;2.5\n", &["line 3", "\"2.5\"", "\"1,5\" on line 2"]),
    ("", b"a;b\n1,250;0,5\n", &["line 2", "column \"a\"", "--decimal"]),
    ("", b"a|b\nx|1,250\ny|3,400\nz|12,50\n", &["line 2", "\"12,50\" on line 4", "--decimal comma"]),
    ("", b"a,b\nx,1.250\ny,\"12,50\"\n", &["line 2", "typos", "--decimal comma"]),
    ("", b"a\n01.02.26\n", &["`--date-order dmy` or `--date-order mdy`"]),
    ("", b"name,email,\n,,\nAnn,a@x,VIP\nBob,b@x,new\n", &["`--header-row 1` or `--header-row 3`"]),
    ("", b"a\tb\nx\t\"Big\ny\t5\"\nz\tw\n", &["line 2", "--quoting none"]),
    ("", b"a\tb\tc\nx\t\"Big\t5\"\n", &["line 2", "--quoting none"]),
    ("--decimal comma", b"a\n2.5\n", &["line 2", "not a number under `--decimal comma`"]),
    ("", b"a,b\r\"x\ry\",\rz,01/02/2024\r", &["line 4", "01/02/2024", "`--date-order dmy` or `--date-order mdy`"]),
    ("", b"a\n13/01/2024\n01/13/2024\n", &["line 3", "on line 2"]),
    ("", b"a,b;c\nd,e;f\n", &["line 1", "--delimiter"]),
    ("", b"1,Ann\n2,Bob\n", &["line 1", "looks like a value", "--header-row 1"]),
    ("", b"Region,North\nid,name,total\n1,a,2\n", &["`--header-row 1` or `--header-row 2`"]),
    ("", b"Region,North\n\nname,total\na,2\n", &["`--header-row 1` or `--header-row 3`"]),
    ("", b"name\nSmith, John\nDoe, Jane\n", &["`--header-row 1` or `--header-row 2`"]),
    ("--header-row 9", b"a\n", &["line 9", "no header"]),
    ("--key id", b"no,b\n", &["no key column \"id\", only \"no\", \"b\""]),
    ("", b"a,b\nShell,1\nTotal,5\n", &["line 3", "--totals drop"]),
    ("", b"a,b\nShell,1\nTotal (USD),5\n", &["line 3", "--totals drop"]),
    ("--date-order ymd", b"a\n03-Sep-68\n", &["line 2", "--date-order ymd"]),
    ("", b"a,b\n1,\"x\n2,y\n", &["line 2", "never closed"]),
    ("", b"a,b\n1,\"x\n2,\"y\"\n3,z\n", &["line 2", "do not pair up"]),
    ("", b"a,b,c\n1,2,3\n4,5", &["line 3", "cut off", "2 of 3 fields"]),
    ("", b"a,b\nAnn Lee,1\nBob L", &["line 3", "cut off"]),
    ("", b"a,b\n1,2\n3,4,5\n6,7\n", &["line 3", "3 fields"]),
    ("", b"a,b\nx,1\ny,2\nz,4\nall,7\n", &["line 5", "`--totals drop`", "`--totals keep`"]),
    ("", b"a,b\nx,1\ny,2\nTotal Oil,3\n", &["line 4", "--totals"]),
    ("", b"a,b\n\"1,250\",\"7,5\"\n", &["line 2", "--decimal"]),
    ("", b"a,b\nx,10\n,10\ny,5\nz,6\n,11\n", &["line 6", "--totals"]),
    ("--key a", b"a,b,c\nx,p,1\ny,q,2\nz,r,4\nall,,7\n", &["line 5", "--totals"]),
    ("", b"a,b,c\nx,p,1\nPrices do not include tax,,\n", &["line 3", "--footer-rows 1"]),
    ("", b"a,b,c\nx,p,1\n\nClosing balance,10,\n", &["line 4", "--footer-rows 1"]),
    ("", b"name,sales\nname,net\nx,1\n", &["`--header-row 1` or `--header-row 2`"]),
    ("--held number", b"v\n3.1\n3.10\n", &["line 3", "may be a code", "`types`"]),
    ("", b"a\n15.03.65\n", &["line 2", "--years-from"]),
    ("", b"Ann,2019,2020\nBob,2018,2021\n", &["line 1", "`--names column_1,column_2,column_3`"]),
    ("", b"a\0\n\0b\0", &["line 1", "utf-16le"]),
    ("--encoding shift_jis", b"a\nb\n\x81 c\n", &["line 3", "another encoding"]),
    ("--encoding utf-8", b"a\nZo\xeb\n", &["line 2", "another encoding"]),
    ("", b"a\nZo\xc3", &["line 2", "--encoding"]),
    ("", b"\xff\xfea\0\n\0b", &["line 2", "--encoding"]),
    ("", b"\xd0\xcf\x11\xe0", &["workbook"]),
    ("", b"<!DOCTYPE html>\n", &["web page"]),
];

#[test]
fn what_is_ambiguous_or_broken_is_refused_with_the_way_out() {
    for (flags, input, parts) in REFUSALS {
        let message = table(&parse(flags), input).unwrap_err().to_string();
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let error = CsvFile::open(b"a,b\r\n1,".chain(std::io::repeat(b'x')), &Options::default(), &Warnings::default())
        .err()
        .unwrap();
    assert_eq!(error.message, "line 2: the row is longer than 16 MiB");
}

#[test]
fn the_last_row_of_a_large_input_still_decides() {
    let input = format!("a,b\n{}01,é\n", format!("1,{}\n", "é".repeat(500)).repeat(1100));
    assert_eq!(table(&parse(""), input.as_bytes()).unwrap().matches("/ '1' 'é").count(), 1100);
}

#[test]
fn fuzz_csv() {
    let mut seeds: Vec<Vec<u8>> = VARIANTS.iter().map(|text| text.as_bytes().into()).collect();
    seeds.extend(LAYOUTS.iter().map(|case| case.1.into()).chain(REFUSALS.iter().map(|case| case.1.into())));
    seeds.extend(COLUMNS.iter().map(|case| column(case.1).into()));
    let flags = ["", "--header-row 1 --held number", "--declared time --date-order ymd", "--key v", ""].map(parse);
    fuzz::run(&seeds, move |input| drop(table(&flags[input.len() % flags.len()], input)));
}
