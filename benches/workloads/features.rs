//! Each feature through each interface. Most fill an empty spreadsheet, and then run again with 1% of the records changed.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value as Json, json};
use sheetsync::emulator::Options;
use sheetsync::{Credentials, Spreadsheet, Stream};

use crate::orders::{Orders, write_lines};
use crate::rig::{BOOK, Rig, column};
use crate::stripe::{KEY, Stripe};

const TAB: &str = "orders";
/// Stripe's stand-in takes too long over more.
const MAX_INVOICES: u32 = 10_000;

/// Answers each edit as applied.
const APPLY: &str = r#"sed 's/^{\("id":"[0-9a-f]*"\).*/{\1,"result":"applied"}/'"#;

struct Feature<'a> {
    name: &'a str,
    program: &'a Path,
    rig: Rig,
    orders: Orders,
}

type Workload = fn(&mut Feature<'_>);

const FEATURES: &[(&str, Workload)] = &[
    ("library", |it| it.library()),
    ("sync full_cdc", |it| it.feed("in.jsonl --mode full_cdc --key id", |record, _| record.into())),
    ("sync append_only", |it| it.append_only()),
    ("sync mirror", |it| it.whole_file("in.jsonl --mode mirror --key id", write_json)),
    ("sync replace", |it| it.replace()),
    ("sync csv", |it| {
        it.whole_file("in.csv --mode mirror --key id", |orders, path| write_lines(path, orders.csv_lines()))
    }),
    ("sync xlsx", |it| it.whole_file("in.xlsx --mode mirror --key id", Orders::write_xlsx)),
    ("sync parquet", |it| it.whole_file("in.parquet --mode mirror --key id", Orders::write_parquet)),
    ("sync debezium", |it| {
        it.feed("in.jsonl --format debezium --mode full_cdc --key id", |after, round| {
            json!({"op": "u", "before": null, "after": after, "source": {"table": TAB, "lsn": round + 1}})
        })
    }),
    ("sync ducklake", |it| {
        it.feed("in.jsonl --format ducklake --mode full_cdc --key id", |mut row, round| {
            row.extend([("snapshot_id".into(), round.into()), ("change_type".into(), "insert".into())]);
            row.into()
        })
    }),
    ("sync stripe", |it| {
        it.feed("in.jsonl --format stripe --mode full_cdc", |mut object, round| {
            object.insert("object".into(), "order".into());
            json!({"id": "evt", "object": "event", "type": "order.updated", "created": 1_700_000_000 + round, "data": {"object": object}})
        })
    }),
    ("sync engine", |it| {
        let entry = json!({"stream": {"name": TAB, "primary_key": [["id"]]}, "destination_sync_mode": "append"});
        let record = |data| json!({"type": "record", "record": {"stream": TAB, "data": data}});
        it.protocol("sheetsync", &["write", "--catalog", &json!({"streams": [entry]}).to_string()], None, record)
    }),
    ("singer", |it| {
        let schema =
            json!({"type": "SCHEMA", "stream": TAB, "key_properties": ["id"], "schema": {"properties": {"id": {}}}});
        it.protocol(
            "target-sheetsync",
            &[],
            Some(schema),
            |data| json!({"type": "RECORD", "stream": TAB, "record": data}),
        )
    }),
    ("airbyte", |it| {
        let entry = json!({"stream": {"name": TAB}, "destination_sync_mode": "append_dedup", "primary_key": [["id"]]});
        let record = |data| json!({"type": "RECORD", "record": {"stream": TAB, "data": data, "emitted_at": 1}});
        it.protocol(
            "destination-sheetsync",
            &["write", "--catalog", &json!({"streams": [entry]}).to_string()],
            None,
            record,
        )
    }),
    ("run", |it| it.scheduled()),
    ("postgres", |it| it.postgres()),
    ("edits", |it| it.edits()),
    ("export", |it| it.export()),
    ("stripe", |it| it.stripe(&["--streams", "invoices"])),
    ("stripe finance", |it| it.stripe(&["--preset", "finance"])),
    ("stripe close", |it| it.stripe(&["--preset", "close"])),
];

/// `program` is `sheetsync`, with the connectors beside it.
pub fn run(program: &str, orders: Orders, only: &str) {
    for (name, workload) in FEATURES.iter().filter(|(name, _)| name.contains(only)) {
        let rig = Rig::new(Options::unmetered());
        workload(&mut Feature { name, program: Path::new(program), rig, orders });
    }
}

fn write_json(orders: Orders, path: &Path) {
    write_lines(path, orders.records().map(Json::from));
}

impl Feature<'_> {
    fn step(&self) -> &'static str {
        if self.orders.round == 0 { "fill" } else { "1% changed" }
    }

    /// Runs one of our programs with the config, with the file `stdin` as its input if there is one.
    fn measure(&self, step: &str, program: &str, args: &[&str]) {
        fs::write(self.rig.path("config.json"), self.rig.config.to_string()).unwrap();
        let mut command = self.rig.timed(&[self.program.with_file_name(program).display().to_string()]);
        command.args(args).args(["--config", "config.json"]).stdout(File::create(self.rig.path("stdout")).unwrap());
        File::open(self.rig.path("stdin")).into_iter().for_each(|input| _ = command.stdin(input));
        self.rig.report(&format!("{}: {step}", self.name), command.status().expect("GNU time is installed"));
    }

    /// Fails unless the tab has the orders, going by their number and the sum of their amounts.
    fn check(&self) {
        let tab = self.rig.tab(TAB);
        let amount = column(&tab, "amount");
        let sum: u64 = tab.rows[1..].iter().map(|row| row[amount].shown.parse::<u64>().unwrap()).sum();
        let expected: u64 = (0..self.orders.rows).map(|number| u64::from(self.orders.amount(number))).sum();
        assert_eq!((tab.rows.len() as u64 - 1, sum), (u64::from(self.orders.rows), expected));
    }

    fn twice(&mut self, run: impl Fn(&Self)) {
        for orders in [self.orders, self.orders.next()] {
            self.orders = orders;
            run(self);
            self.check();
        }
    }

    fn sync(&self, step: &str, flags: &str) {
        self.measure(
            step,
            "sheetsync",
            &["sync", "--stream", TAB].into_iter().chain(flags.split(' ')).collect::<Vec<_>>(),
        );
    }

    /// `flags` start with the file's name.
    fn whole_file(&mut self, flags: &str, write: fn(Orders, &Path)) {
        self.twice(|it| {
            write(it.orders, &it.rig.path(flags.split(' ').next().unwrap()));
            it.sync(it.step(), flags);
        });
    }

    fn feed(&mut self, flags: &str, event: fn(Map<String, Json>, u32) -> Json) {
        self.twice(|it| {
            write_lines(&it.rig.path("in.jsonl"), it.orders.changes().map(|record| event(record, it.orders.round)));
            it.sync(it.step(), flags);
        });
    }

    fn append_only(&self) {
        write_json(self.orders, &self.rig.path("in.jsonl"));
        self.sync("fill", "in.jsonl --mode append_only");
        self.sync("skip existing", "in.jsonl --mode append_only --skip-existing");
        self.check();
    }

    fn replace(&mut self) {
        const FLAGS: &str = "in.jsonl --mode replace --key id";
        self.whole_file(FLAGS, write_json);
        write_lines(&self.rig.path("in.jsonl"), self.orders.records().rev().map(Json::from));
        self.sync("reversed", FLAGS);
        self.check();
        assert_eq!(self.rig.tab(TAB).rows[1][0].shown, format!("o{}", self.orders.rows - 1));
    }

    fn protocol(&mut self, program: &str, args: &[&str], first: Option<Json>, message: fn(Map<String, Json>) -> Json) {
        self.twice(|it| {
            write_lines(&it.rig.path("stdin"), first.clone().into_iter().chain(it.orders.changes().map(message)));
            it.measure(it.step(), program, args);
        });
    }

    fn library(&mut self) {
        self.twice(|it| {
            write_lines(&it.rig.path("in.jsonl"), it.orders.changes().map(Json::from));
            fs::write(it.rig.path("config.json"), it.rig.config.to_string()).unwrap();
            let mut command = it.rig.timed(&[std::env::current_exe().unwrap().display().to_string()]);
            let status = command.args(["--library", "config.json", "in.jsonl"]).status().unwrap();
            it.rig.report(&format!("{}: {}", it.name, it.step()), status);
        });
    }

    fn schedule(&mut self, source: Json) {
        self.rig.config["streams"] =
            json!({TAB: {"mode": "mirror", "key": "id", "source": source, "refresh": "every 1 hour"}});
    }

    fn refresh(&self, step: &str) {
        self.measure(step, "sheetsync", &["refresh", TAB]);
    }

    fn scheduled(&mut self) {
        self.schedule(json!({"command": ["cat", "in.jsonl"]}));
        self.twice(|it| {
            write_json(it.orders, &it.rig.path("in.jsonl"));
            it.measure(
                it.step(),
                "sheetsync",
                if it.orders.round == 0 { &["run", "--once"] } else { &["refresh", TAB] },
            );
        });
    }

    /// It makes the table `bench_orders` in the database that libpq's variables name.
    fn postgres(&mut self) {
        if std::env::var_os("PGHOST").is_none() {
            return;
        }
        self.schedule(json!({"postgres": "postgres://", "table": "bench_orders", "cursor": "serial"}));
        write_lines(&self.rig.path("in.csv"), self.orders.csv_lines());
        let column =
            |(name, value): (&String, &Json)| format!("{name} {}", if value.is_string() { "text" } else { "float8" });
        let columns = self.orders.record(0).iter().map(column).collect::<Vec<_>>().join(", ");
        let fill = [
            format!("drop table if exists bench_orders; create table bench_orders ({columns}, primary key (id))"),
            format!("\\copy bench_orders from '{}' csv header", self.rig.path("in.csv").display()),
            "alter table bench_orders add serial serial; create index on bench_orders (serial)".into(),
        ];
        let change = ["update bench_orders set amount = amount + 1, serial = default where id ~ '^o(0|.*00)$'".into()];
        self.twice(|it| {
            for sql in if it.orders.round == 0 { &fill[..] } else { &change } {
                assert!(Command::new("psql").args(["-Xqc", sql]).status().unwrap().success());
            }
            it.refresh(it.step());
        });
    }

    /// The source gives nothing after the fill, so that the figures are those of the edits alone.
    fn edits(&mut self) {
        self.schedule(json!({"command": ["cat", "in.jsonl"]}));
        let stream = self.rig.config["streams"][TAB].as_object_mut().unwrap();
        let editable = json!({"mode": "full_cdc", "editable": ["status", "owner"], "write_back": {"command": ["sh", "-c", APPLY]}});
        stream.extend(editable.as_object().unwrap().clone());
        write_json(self.orders, &self.rig.path("in.jsonl"));
        self.refresh("fill");
        fs::write(self.rig.path("in.jsonl"), "").unwrap();
        self.refresh("none");
        self.type_in(column(&self.rig.tab(TAB), "owner"), 1..11);
        self.refresh("10 typed");
        assert!(fs::read_to_string(self.rig.path("stdout")).unwrap().contains("10 edits applied"));
    }

    fn type_in(&self, column: usize, rows: std::ops::Range<u32>) {
        let range = json!({"sheetId": self.rig.tab(TAB).id, "startRowIndex": rows.start, "endRowIndex": rows.end,
            "startColumnIndex": column, "endColumnIndex": column + 1});
        let cell = json!({"userEnteredValue": {"stringValue": "typed"}});
        self.rig.edit(json!([{"repeatCell": {"range": range, "cell": cell, "fields": "userEnteredValue"}}]));
    }

    fn export(&self) {
        write_json(self.orders, &self.rig.path("in.jsonl"));
        self.sync("fill", "in.jsonl --mode mirror --key id");
        let tab = self.rig.tab(TAB);
        self.rig.edit(json!([{"appendDimension": {"sheetId": tab.id, "dimension": "COLUMNS", "length": 1}}]));
        self.type_in(tab.rows[0].len(), 0..11);
        for (step, flags, lines) in
            [("all", &[][..], self.orders.rows as usize), ("changes", &["--changes", "seen.json"], 10)]
        {
            self.measure(step, "sheetsync", &[&["export", "--stream", TAB], flags].concat());
            assert_eq!(BufReader::new(File::open(self.rig.path("stdout")).unwrap()).lines().count(), lines);
        }
    }

    /// Each order is an invoice with one line, and a hundred of them share a customer.
    fn stripe(&mut self, flags: &[&str]) {
        const DAY: i64 = 86_400;
        if self.orders.rows > MAX_INVOICES {
            return;
        }
        let stripe = Stripe::start();
        (self.rig.config["stripe_url"], self.rig.config["stripe_api_key"]) = (stripe.url.clone().into(), KEY.into());
        (0..self.orders.rows as usize / 100).for_each(|id| stripe.account().customer("created", id, "Customer"));
        let first = stripe.account().now - 400 * DAY;
        let invoice = |(number, mut invoice): (i64, Map<String, Json>)| {
            let (created, amount) =
                (first + number * 400 * DAY / i64::from(self.orders.rows), invoice["amount"].clone());
            let line = json!({"id": format!("il_{number}"), "object": "line_item", "amount": amount,
                "period": {"start": created, "end": created + 30 * DAY}});
            let fields = json!({"object": "invoice", "status": "open", "customer": format!("cus_{}", number / 100),
                "currency": "usd", "created": created, "total": amount, "subtotal": amount, "amount_due": amount,
                "amount_remaining": amount, "status_transitions": {"finalized_at": created}, "lines": [line], "payments": []});
            invoice.extend(fields.as_object().unwrap().clone());
            Json::from(invoice)
        };
        let invoices: Vec<_> = (0..).zip(self.orders.records()).map(invoice).collect();
        stripe.account().lists.insert("invoices".into(), invoices.clone());
        stripe.account().now += DAY;
        let args = [&["stripe"], flags].concat();
        self.measure("fill", "sheetsync", &args);
        for mut invoice in invoices.into_iter().step_by(100) {
            invoice["owner"] = "changed".into();
            stripe.account().change("invoice.updated", invoice);
        }
        self.measure("1% changed", "sheetsync", &args);
        assert_eq!(self.rig.tab("invoices").rows.len() - 1, self.orders.rows as usize);
    }
}

/// Upserts a file's records through the library.
#[tokio::main(flavor = "current_thread")]
pub async fn use_library(config: &Path, records: &Path) -> sheetsync::Result<()> {
    let config: Json = serde_json::from_reader(File::open(config).unwrap()).unwrap();
    let keys = ["api_url", "cache_dir", "reads_per_minute", "writes_per_minute"];
    let builder = Spreadsheet::builder(BOOK, Credentials::access_token("emulator"));
    let sheet = keys.iter().fold(builder, |builder, key| builder.setting(key, config[key].clone())).open().await?;
    let mut writer = sheet.writer([Stream::builder(TAB).full_cdc(["id"]).build()?]).await?;
    for line in BufReader::new(File::open(records).unwrap()).lines() {
        writer.upsert(TAB, &serde_json::value::RawValue::from_string(line.unwrap()).unwrap()).await?;
    }
    writer.finish().await.map(drop)
}
