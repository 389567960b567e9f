//! The examples of docs/refresh.md and docs/queue.md against a real PostgreSQL server, which the `PG…` variables name.
//! `.ci/run` starts one.

use std::process::Command;

use crate::support::process::assert_mentions;
use crate::support::{Finished, Running, Sandbox, table};
use pretty_assertions::assert_eq;
use serde_json::json;

const DATA: &str = "
    drop table if exists sheetsync_orders;
    create table sheetsync_orders (at timestamptz, category text, amount numeric(10, 2), paid boolean);
    insert into sheetsync_orders values
        ('2026-03-01 09:30:00+00', 'books', 12.50, true),
        ('2026-03-01 19:45:10+02', 'books', 7.25, true),
        ('2026-03-02 08:00:00+00', 'toys, \"wooden\"', -3.00, false)";
const SALES: &str = "
    select at::date as day, category, count(*) as orders, sum(amount) as total, bool_and(paid) as paid, max(at) as latest
    from sheetsync_orders group by 1, 2 order by 1, 2";
const INVOICES: &str = "
    drop table if exists invoices, invoice_remarks;
    create table invoices (id text, status text, amount_due numeric(10, 2), issued date, customer_phone text);
    insert into invoices values
        ('in_1', 'open', 120.50, current_date - 40, '555-0100'),
        ('in_2', 'open', 80, current_date - 300, '555-0101'),
        ('in_3', 'paid', 15, current_date - 10, '555-0102'),
        ('in_4', 'open', 0, current_date - 10, '555-0103'),
        ('in_5', 'open', 60, current_date - 400, '555-0104')";

fn finish(command: &mut Command) -> Finished {
    assert!(std::env::var_os("PGHOST").is_some(), "set PGHOST to a throw-away server, as .ci/run does");
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("PG"))).env("PGTZ", "UTC");
    Running::start(command).finish()
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_fills_the_documented_tabs_with_typed_cells() {
    let sandbox = Sandbox::default();
    let example = include_str!("../../docs/refresh.md").split("```").nth(1).unwrap();
    let settings = sandbox.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n"));
    sandbox.file("sheets.yaml", settings.collect::<String>() + &example[example.find("streams:").unwrap()..]);
    sandbox.file("sales.sql", SALES);
    sandbox.file("totals.sql", "select count(*) as orders, sum(amount) as total from sheetsync_orders");
    let sql = |sql: &str| finish(sandbox.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-c", sql])).exits(0);
    let sheetsync = |args: &[&str]| finish(sandbox.bare(args).args(["--config", "sheets.yaml"]));

    sql(DATA);
    sheetsync(&["run", "--once"]).exits(0);
    let typed = r#"[daily_sales]
  | A            | B                  | C        | D       | E      | F
1 | "day"        | "category"         | "orders" | "total" | "paid" | "latest"
2 | <2026-03-01> | "books"            | 2        | 19.75   | true   | <2026-03-01 17:45:10>
3 | <2026-03-02> | "toys, \"wooden\"" | 1        | -3      | false  | <2026-03-02 08:00:00>
"#;
    assert_eq!(table::show(&sandbox.tab("daily_sales")), typed);

    sql("delete from sheetsync_orders where not paid");
    sheetsync(&["refresh", "sales_history", "--cascade"]).exits(0);
    let sales = sandbox.rows("daily_sales");
    assert_eq!(sales.len(), 2);
    let history = sandbox.rows("sales_history");
    let totals: Vec<_> = history.iter().map(|row| row.rsplit_once(',').unwrap().0).collect();
    assert_eq!(totals, ["orders,total", "3,16.75", "2,19.75"]);
    sheetsync(&["status"]).exits(0);

    sql("drop table sheetsync_orders");
    assert_mentions(&sheetsync(&["refresh", "daily_sales"]).exits(1).stderr, &["\"sheetsync_orders\" does not exist"]);
    assert_eq!(sandbox.rows("daily_sales"), sales);
    sheetsync(&["status"]).exits(1);
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_gets_peoples_remarks_by_the_documented_loop() {
    let blocks = include_str!("../../docs/queue.md").split("```").skip(1).step_by(2);
    let blocks: Vec<_> = blocks.map(|block| block.split_once('\n').unwrap().1).collect();
    let [config, fill, create, load, export] = blocks[..] else { panic!("the page has other blocks: {blocks:?}") };
    let sandbox = Sandbox::default();
    let settings = sandbox.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n"));
    sandbox.file("queue.yaml", settings.collect::<String>() + config);
    sandbox.file("remarks.sql", load);
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_sheetsync")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let shell = |script: &str| finish(sandbox.program("sh").env("PATH", &path).args(["-c", script]));
    let sql =
        |sql: &str| finish(sandbox.program("psql").args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql])).exits(0).stdout;
    let remarks =
        || sql("select id, coalesce(owner, 'NULL'), coalesce(remark, 'NULL') from invoice_remarks order by id");
    let enter = |row: usize, texts: [&str; 2]| {
        let start = json!({"sheetId": sandbox.tab("invoices").id, "rowIndex": row, "columnIndex": 4});
        let cell =
            |text: &str| if text.is_empty() { json!({}) } else { json!({"userEnteredValue": {"stringValue": text}}) };
        let rows = json!([{"values": texts.map(cell)}]);
        sandbox.edit(json!([{"updateCells": {"start": start, "rows": rows, "fields": "userEnteredValue"}}]));
    };

    sql(INVOICES);
    shell(fill).exits(0);
    assert_eq!(sandbox.by_id("invoices", "status").into_keys().collect::<Vec<_>>(), ["in_1", "in_2"]);
    assert_eq!(sandbox.rows("invoices")[0], "id,status,amount_due,issued");

    sandbox.edit(
        json!([{"appendDimension": {"sheetId": sandbox.tab("invoices").id, "dimension": "COLUMNS", "length": 2}}]),
    );
    let awkward = "said \"no\", C:\\tmp\n\\.\n'); drop table invoices; --";
    enter(0, ["Owner", "Remark"]);
    enter(1, ["Sales", awkward]);
    enter(2, ["Legal", "disputed"]);
    // The table is missing, so this fails, and the next run must make up for it.
    assert_mentions(&shell(export).exits(3).stderr, &["\"invoice_remarks\" does not exist"]);
    sql(create);
    shell(export).exits(0);
    assert_eq!(remarks(), format!("in_1|Sales|{awkward}\nin_2|Legal|disputed\n"));

    enter(1, ["", ""]);
    for (status, remark) in [("paid", None), ("open", Some("disputed"))] {
        sql(&format!("update invoices set status = '{status}' where id = 'in_2'"));
        shell(fill).exits(0);
        assert_eq!(sandbox.by_id("invoices", "Remark").get("in_2").map(String::as_str), remark);
    }
    shell(export).exits(0);
    assert_eq!(remarks(), "in_1|NULL|NULL\nin_2|Legal|disputed\n");
    assert_eq!(std::fs::read_to_string(sandbox.folder().join("changes.jsonl")).unwrap().lines().count(), 1);
}
