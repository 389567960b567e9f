//! The `postgres` source and the documented examples, against a real server that the `PG…` variables name. `.ci/run`
//! starts one, with its certificates beside its socket.

use std::process::Command;

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::first_run::{follow_tutorial, tutorial_step};
use crate::support::person::enter;
use crate::support::process::assert_mentions;
use crate::support::{Finished, Running, Sandbox, blocks, eventually, table, with};

const DATA: &str = "
    drop table if exists sheetsync_orders cascade;
    create table sheetsync_orders (at timestamptz, category text, amount numeric(10, 2), paid boolean);
    insert into sheetsync_orders values
        ('2026-03-01 09:30:00+00', 'books', 12.50, true),
        ('2026-03-01 19:45:10+02', 'books', 7.25, true),
        ('2026-03-02 08:00:00+00', 'toys, \"wooden\"', -3.00, false)";
const SALES: &str = "
    create view daily_sales as
    select at::date as day, category, count(*) as orders, sum(amount) as total, bool_and(paid) as paid, max(at) as latest
    from sheetsync_orders group by 1, 2 order by 1, 2";
const INVOICES: &str = "
    drop table if exists invoices, invoice_remarks;
    create table invoices (id text primary key, status text, amount_due numeric(10, 2), issued date, customer_phone text);
    insert into invoices values
        ('in_1', 'open', 120.50, current_date - 40, '555-0100'),
        ('in_2', 'open', 80, current_date - 300, '555-0101'),
        ('in_3', 'paid', 15, current_date - 10, '555-0102'),
        ('in_4', 'open', 0, current_date - 10, '555-0103'),
        ('in_5', 'open', 60, current_date - 400, '555-0104')";

fn finish(command: &mut Command) -> Finished {
    start(command).finish()
}

fn start(command: &mut Command) -> Running {
    assert!(std::env::var_os("PGHOST").is_some(), "set PGHOST to a throw-away server, as .ci/run does");
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("PG"))).env("PGTZ", "UTC");
    Running::start(command.env("DATABASE_URL", "postgres://"))
}

fn sql(sandbox: &Sandbox, sql: &str) -> String {
    finish(sandbox.program("psql").args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-c", sql])).exits(0).stdout
}

/// Saves a documented config, below the sandbox's own settings.
fn save_config(sandbox: &Sandbox, name: &str, example: &str) {
    let settings = sandbox.config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n"));
    sandbox.file(name, settings.collect::<String>() + &example[example.find("streams:").unwrap()..]);
}

/// A sandbox whose stream `s` has this source, and is a mirror unless `settings` say otherwise.
fn reading(source: Json, settings: Json) -> Sandbox {
    let stream = json!({"mode": "mirror", "source": with(json!({"postgres": "postgres://"}), source)});
    Sandbox::default().with(json!({"streams": {"s": with(stream, settings)}}))
}

fn start_refresh(sandbox: &Sandbox) -> Running {
    start(&mut sandbox.bare(&["refresh", "s", "--config", &sandbox.config.to_string()]))
}

fn refresh(sandbox: &Sandbox) -> Finished {
    start_refresh(sandbox).finish()
}

fn on_loopback(login: &str, host: &str, options: &str) -> String {
    format!("postgres://{login}@{host}?hostaddr=127.0.0.1&{options}").replace('~', &std::env::var("PGHOST").unwrap())
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_fills_the_documented_tabs_with_typed_cells() {
    let sandbox = Sandbox::default();
    save_config(&sandbox, "sheets.yaml", blocks(include_str!("../../docs/refresh.md"))[0]);
    sandbox.file("totals.sql", "select count(*) as orders, sum(amount) as total from sheetsync_orders");
    let sql = |text: &str| sql(&sandbox, text);
    let sheetsync = |args: &[&str]| finish(sandbox.bare(args).args(["--config", "sheets.yaml"]));

    sql(DATA);
    sql(SALES);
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

    sql("drop table sheetsync_orders cascade");
    assert_mentions(&sheetsync(&["refresh", "daily_sales"]).exits(1).stderr, &["\"daily_sales\" does not exist"]);
    assert_eq!(sandbox.rows("daily_sales"), sales);
    sheetsync(&["status"]).exits(1);
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_gets_peoples_remarks_by_the_documented_loop() {
    let blocks = blocks(include_str!("../../docs/queue.md"));
    let [config, fill, create, load, export] = blocks[..] else { panic!("the page has other blocks: {blocks:?}") };
    let sandbox = Sandbox::default();
    save_config(&sandbox, "queue.yaml", config);
    sandbox.file("remarks.sql", load);
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_sheetsync")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let shell = |script: &str| finish(sandbox.program("sh").env("PATH", &path).args(["-c", script]));
    let sql = |text: &str| sql(&sandbox, text);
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

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_keeps_the_documented_tab_live_by_increments() {
    let (sandbox, blocks) = (Sandbox::default(), blocks(include_str!("../../docs/postgres.md")));
    save_config(&sandbox, "tickets.yaml", blocks[1]);
    let after = |change: &str, command: &[&str]| {
        sql(&sandbox, change);
        let stdout = finish(sandbox.bare(command).args(["--config", "tickets.yaml"])).exits(0).stdout;
        (sandbox.tab("tickets").rows[1..].iter().map(|row| row[1].shown.as_str()).collect::<String>(), stdout)
    };
    let (increment, full) = (&["refresh", "tickets"], &["refresh", "tickets", "--full"]);
    sql(&sandbox, &format!("drop table if exists tickets; {}", blocks[0]));
    let old = "insert into tickets (subject, updated_at) values ('a', '2020-01-01'), ('b', '2020-01-02'), ('c', '2020-01-03')";
    assert_eq!(after(old, &["run", "--once"]).0, "cba");

    // The first of these commits late, within the overlap.
    let (tab, log) = after(
        "insert into tickets (subject, updated_at) values ('d', '2020-01-02 23:58'), ('e', '2020-01-04');
         delete from tickets where subject = 'a'",
        increment,
    );
    assert_eq!(tab, "edcba");
    assert_mentions(&log, &["2 added, 1 unchanged"]);
    assert_eq!(after("select", full).0, "edcb");

    let blank = "alter table tickets alter updated_at drop not null; insert into tickets (subject, updated_at) values ('f', null)";
    assert_eq!(after(blank, increment).0, "fedcb");
    assert_eq!(after("update tickets set subject = upper(subject), updated_at = '2019-01-01'", increment).0, "FEDCB");
    after("update tickets set updated_at = '2021-01-01' where subject = 'F'", increment);
    after("alter table tickets add owner text default 'Ada'", increment);
    assert_eq!(sandbox.by_id("tickets", "owner").into_values().collect::<String>(), "Ada".repeat(5));
    assert_eq!(after("truncate tickets", increment).0, "");
    assert_eq!(after("insert into tickets (subject) values ('g'), ('h')", increment).0, "hg");
    finish(&mut sandbox.bare(&["status", "--config", "tickets.yaml"])).exits(0);
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_types_arrive_right() {
    let cases = [
        ("1", "1"),
        ("'1.10'::text", r#""1.10""#),
        ("'t'::char(3)", r#""t""#),
        ("true", "true"),
        ("12.50::numeric(10, 2)", "12.5"),
        ("0.1::real", "0.1"),
        ("12.5::money", "12.5"),
        ("9007199254740993", r#""9007199254740993""#),
        ("0.12345678901234567890123", r#""0.12345678901234567890123""#),
        ("'NaN'::numeric", r#""NaN""#),
        ("date '2026-03-01'", "<2026-03-01>"),
        ("timestamp '2026-03-01 09:30'", "<2026-03-01 09:30:00>"),
        ("timestamptz '2026-03-01 09:30+00'", "<2026-03-01 10:30:00>"),
        ("timestamptz 'infinity'", r#""infinity""#),
        ("date '0044-03-15 BC'", r#""0044-03-15 BC""#),
        ("time '09:30'", r#""09:30:00""#),
        ("interval '1 day 2 hours'", r#""1 day 02:00:00""#),
        ("'00000000-0000-0000-0000-000000000001'::uuid", r#""00000000-0000-0000-0000-000000000001""#),
        (r#"e'{"a":\n [1, 2]}'::json"#, r#""{\"a\":[1,2]}""#),
        ("array[1, null]", r#""[1,null]""#),
        ("'sad'::kinds.mood", r#""sad""#),
        ("'2026-03-01'::kinds.day", "<2026-03-01>"),
        ("null::inet", ""),
        ("'10.0.0.1'::inet", r#""10.0.0.1""#),
        (r"'\x01ff'::bytea", r#""\\x01ff""#),
        ("row(1, 'a b')::kinds.pair", r#""(1,\"a b\")""#),
        ("int4range(1, 5)", r#""[1,5)""#),
    ];
    let sandbox =
        reading(json!({"table": "kinds.All \"of\" them"}), json!({"mode": "replace", "timezone": "Europe/Berlin"}));
    let columns: Vec<_> = cases.iter().zip(1..).map(|((value, _), at)| format!(r#"{value} as "C ""{at}""#)).collect();
    let types = "
        drop schema if exists kinds cascade; create schema kinds; create type kinds.mood as enum ('sad');
        create domain kinds.day as date; create type kinds.pair as (a int, b text)";
    sql(&sandbox, &format!(r#"{types}; create table kinds."All ""of"" them" as select {}"#, columns.join(", ")));
    refresh(&sandbox).exits(0);
    let shown = table::show(&sandbox.tab("s"));
    let cells: Vec<_> = shown.lines().last().unwrap().split('|').skip(1).map(str::trim).collect();
    assert_eq!(cells, cases.map(|(_, cell)| cell));
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_failures_leave_the_tab_and_tell_no_secret() {
    let mut sandbox = reading(json!({"query": "select 1 as id; "}), json!({"key": "id"}));
    sql(&sandbox, "drop table if exists untouched; create table untouched (id int)");
    sql(
        &sandbox,
        "create or replace function writes() returns int language sql as 'insert into untouched values (1) returning id'",
    );
    refresh(&sandbox).exits(0);
    let slow = "select id from generate_series(2, 9000) as id where id < 9000 or pg_sleep(600) is null";
    let wrong = on_loopback("sheetsync:hunter2", "localhost", "");
    for (source, code, logged) in [
        (json!({"postgres": wrong, "query": "select 2 as id"}), 1, "password authentication failed"),
        (json!({"query": "select 'confidential'::int as id"}), 1, "confidential"),
        (json!({"query": "select writes() as id"}), 1, "read-only transaction"),
        (json!({"query": slow, "timeout": 1}), 1, "`timeout`"),
        (json!({"query": slow, "max_bytes": 100}), 1, "over 100 bytes"),
        (json!({"query": "select 2 as id, 3 as id"}), 2, "the same name"),
        (json!({"query": "select 2 as id", "cursor": "at"}), 2, "none of the columns"),
        (json!({"query": "select 'a' as id", "cursor": "id"}), 2, "neither numbers nor times"),
    ] {
        sandbox.config["streams"]["s"]["source"] = with(json!({"postgres": "postgres://"}), source);
        let stderr = refresh(&sandbox).exits(code).stderr;
        assert!(stderr.contains(logged) && !stderr.contains("hunter2"), "{stderr}");
    }

    let source = json!({"postgres": "postgres://?application_name=doomed", "query": slow});
    sandbox.config["streams"]["s"]["source"] = source;
    let running = start_refresh(&sandbox);
    let end = "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'doomed' and wait_event = 'PgSleep'";
    eventually(|| !sql(&sandbox, end).is_empty());
    assert_mentions(&running.finish().exits(1).stderr, &["The tab is as it was"]);
    assert_eq!(sandbox.rows("s"), ["id", "1"]);
    for call in sandbox.emulator.take_calls() {
        let body = String::from_utf8_lossy(&call.body);
        assert!(!["hunter2", "confidential", "authentication failed"].iter().any(|text| body.contains(text)), "{body}");
    }
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_is_encrypted_and_checked_as_sslmode_says() {
    let query = "select ssl from pg_stat_ssl where pid = pg_backend_pid()";
    let mut sandbox = reading(json!({"query": query}), json!({"mode": "replace"}));
    sql(
        &sandbox,
        "drop role if exists by_password, by_certificate; create user by_password password 'p@ss'; create user by_certificate",
    );
    let (password, certificate) = ("by_password:p%40ss", "sslcert=~/by_certificate.crt&sslkey=~/by_certificate.key");
    for (login, host, options, expected) in [
        (password, "localhost", "sslmode=disable", Ok("FALSE")),
        (password, "localhost", "", Ok("TRUE")),
        (password, "localhost", "sslmode=require&channel_binding=require", Ok("TRUE")),
        (password, "localhost", "sslmode=verify-full&sslrootcert=~/authority.crt", Ok("TRUE")),
        (password, "127.0.0.1", "sslmode=verify-ca&sslrootcert=~/authority.crt", Ok("TRUE")),
        (password, "localhost", "sslmode=verify-full&sslrootcert=~/server.crt", Ok("TRUE")),
        (password, "127.0.0.1", "sslmode=verify-full&sslrootcert=~/authority.crt", Err("not valid for name")),
        (password, "localhost", "sslmode=require&sslrootcert=~/stranger.crt", Err("UnknownIssuer")),
        (password, "localhost", "sslmode=verify-full", Err("UnknownIssuer")),
        ("by_certificate", "localhost", certificate, Ok("TRUE")),
        ("by_certificate", "localhost", "", Err("client certificate")),
    ] {
        sandbox.config["streams"]["s"]["source"]["postgres"] = json!(on_loopback(login, host, options));
        let finished = refresh(&sandbox).exits(expected.is_err().into());
        match expected {
            Ok(is_encrypted) => assert_eq!(sandbox.rows("s")[1].to_uppercase(), is_encrypted, "{options}"),
            Err(problem) => assert_mentions(&finished.stderr, &[problem]),
        }
    }
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_appends_no_record_twice_and_follows_a_changed_view() {
    let log = reading(json!({"table": "logged", "cursor": "seq"}), json!({"mode": "append_only"}));
    let view = reading(json!({"table": "shown", "cursor": "seq"}), json!({"key": "id"}));
    sql(
        &log,
        "drop table if exists logged cascade; create table logged (id text primary key, seq int);
        insert into logged values ('a', 1), ('b', 2); create view shown as select id, seq, 1 as n from logged",
    );
    [&log, &view].into_iter().for_each(|sandbox| drop(refresh(sandbox).exits(0)));
    sql(
        &log,
        "alter table logged add z int default 3; create or replace view shown as select id, seq, 2 as n from logged",
    );
    [&log, &view].into_iter().for_each(|sandbox| drop(refresh(sandbox).exits(0)));
    assert_eq!((log.rows("s").len(), &view.rows("s")[1..]), (3, &["a,1,2".to_owned(), "b,2,2".into()][..]));
}

const TICKETS: &str = "
    drop table if exists tickets;
    drop type if exists ticket_status;
    create type ticket_status as enum ('open', 'done');
    create table tickets (id int primary key, title text, status ticket_status not null, owner text check (owner <> 'nobody'),
        updated_at timestamptz not null default now() - interval '1 day');
    insert into tickets select n, 'about ' || n, 'open', '', now() - n * interval '1 day' from generate_series(1, 4) n";

/// The commands and the config of docs/edits.md, with the table that it describes.
#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_takes_edits_as_documented_and_refuses_some() {
    let blocks = blocks(include_str!("../../docs/edits.md"));
    let sandbox = Sandbox::rich();
    save_config(&sandbox, "sheets.yaml", blocks[0]);
    let sql = |text: &str| sql(&sandbox, text);
    let refresh = || finish(&mut sandbox.bare(&["refresh", "tickets", "--config", "sheets.yaml"]));
    let edit = |row, column, text: &str| enter(&sandbox, "tickets", row, column, json!(text));
    sql(TICKETS);
    refresh().exits(0);
    assert_mentions(
        &sandbox.read("?includeGridData=true").to_string(),
        &[r#"[{"userEnteredValue":"open"},{"userEnteredValue":"done"}]"#],
    );

    edit(1, 2, "done");
    edit(1, 3, "'); drop table tickets; --");
    edit(2, 3, "nobody");
    edit(3, 3, "mine");
    sql("update tickets set owner = 'theirs' where id = 3");
    let printed: String = blocks[1]
        .lines()
        .map(|line| finish(&mut sandbox.bare(&line.split(' ').skip(1).collect::<Vec<_>>())).exits(0).stdout)
        .collect();
    assert_mentions(
        &printed,
        &["ok      edits can be written back", "(to be sent)", "1 edit applied, 1 edit in conflict, 1 edit rejected"],
    );
    assert_eq!(
        sql("select status, owner from tickets order by id limit 3"),
        "done|'); drop table tickets; --\nopen|\nopen|theirs\n"
    );
    let statuses = sandbox.by_id("tickets", "Sync status");
    assert_mentions(&statuses["2"], &["rejected: ", "tickets_owner_check"]);
    assert_mentions(&statuses["3"], &["conflict: ", "mine"]);
    assert_eq!(sandbox.by_id("tickets", "owner")["3"], "theirs");

    // The connection is lost while the update waits for a row that another transaction changes.
    let is_waiting = "from pg_stat_activity where query like 'update \"tickets\"%' and wait_event_type = 'Lock'";
    let mut rival = start(sandbox.program("psql").arg("-XqAt"));
    rival.send("begin; update tickets set owner = 'rival' where id = 4 returning 'locked';\n");
    rival.wait_for("locked");
    edit(4, 3, "late");
    let waiting = || {
        let running = start(&mut sandbox.bare(&["refresh", "tickets", "--config", "sheets.yaml"]));
        eventually(|| sql(&format!("select count(*) {is_waiting}")) == "1\n");
        running
    };
    let cut_off = waiting();
    sql(&format!("select pg_terminate_backend(pid) {is_waiting}"));
    cut_off.finish().exits(1);
    assert_mentions(&sandbox.by_id("tickets", "Sync status")["4"], &["pending"]);
    let overtaken = waiting();
    rival.send("commit;\n");
    overtaken.finish().exits(0);
    assert_eq!(sandbox.by_id("tickets", "owner")["4"], "rival");
    assert_mentions(&sandbox.rows("Removed").concat(), &["late"]);
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_takes_an_edit_of_each_type() {
    let types = [
        ("numeric(8, 2)", "1.50", json!(2.25), "2.25"),
        ("float4", "0.1", json!(0.2), "0.2"),
        ("bigint", "9007199254740993", json!("9007199254740995"), "9007199254740995"),
        ("boolean", "true", json!(false), "f"),
        ("date", "'2026-03-14'", json!(46097), "2026-03-16"),
        ("timestamptz", "'2026-03-14 09:00:00.123457Z'", json!(46097.5), "2026-03-16 03:00:00+00"),
        ("timestamp", "'2026-03-14 09:00'", json!(46097.5), "2026-03-16 12:00:00"),
        ("char(4)", "'ab'", json!("cd"), "cd  "),
        ("text", "'x'", Json::Null, ""),
        ("jsonb", r#"'{"a": [1]}'"#, json!(r#"{"b":2}"#), r#"{"b": 2}"#),
        ("int[]", "'{1,2}'", json!("[3]"), "{3}"),
        ("interval", "'1 day'", json!("2 days"), "2 days"),
    ];
    let names: Vec<_> = (0..types.len()).map(|at| format!("c{at}")).collect();
    let sandbox = reading(json!({"table": "edited"}), json!({"editable": names, "timezone": "Asia/Tokyo"}));
    let columns: String =
        names.iter().zip(&types).map(|(name, it)| format!(", {name} {} default {}", it.0, it.1)).collect();
    sql(&sandbox, &format!("drop table if exists edited; create table edited (id uuid primary key{columns})"));
    sql(&sandbox, "insert into edited values (gen_random_uuid())");
    refresh(&sandbox).exits(0);
    (1..).zip(&types).for_each(|(column, it)| enter(&sandbox, "s", 1, column, it.2.clone()));
    assert_mentions(&refresh(&sandbox).exits(0).stdout, &["1 edit applied"]);
    let expected = types.map(|it| it.3).join("|") + "\n";
    assert_eq!(sql(&sandbox, &format!("select {} from edited", names.join(", "))), expected);
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_shows_what_it_made_of_an_edit_and_no_row_holds_up_another() {
    let stream = json!({"editable": ["price", "tags", "note", "code", "due"], "timezone": "America/New_York"});
    let sandbox = reading(json!({"table": "judged", "cursor": "serial"}), stream);
    sql(
        &sandbox,
        "drop table if exists judged;
        create table judged (id int primary key, price numeric(6, 2) default 1, tags jsonb default '{\"a\": 1}',
            note text default 'n', code char(5) default '', due timestamptz default '2026-11-01 06:30Z', serial serial);
        insert into judged select generate_series(1, 6);
        create or replace function judge() returns trigger language plpgsql as $$ begin
            if new.note = 'odd' then raise 'too odd' using errcode = 'ZZ001'; end if;
            if new.note = 'undo' then new.note = old.note; end if;
            return new;
        end $$;
        create trigger judge before update on judged for each row execute function judge()",
    );
    refresh(&sandbox).exits(0);
    let edits = [
        (3, json!("odd")),
        (1, json!(1.005)),
        (2, json!("{\"a\": 5")),
        (3, json!("undo")),
        (4, json!("x")),
        (5, json!(46097.5)),
    ];
    (1..).zip(edits).for_each(|(row, (column, value))| enter(&sandbox, "s", row, column, value));
    let refreshed = refresh(&sandbox).exits(0);
    assert_mentions(&refreshed.stdout, &["3 edits applied, 3 edits rejected"]);
    assert!(!refreshed.stderr.contains("has gone"), "{}", refreshed.stderr);
    let statuses = sandbox.by_id("s", "Sync status");
    assert_eq!(
        ["1", "3", "4"].map(|id| &statuses[id]["rejected: ".len()..]),
        ["too odd", "tags must be a JSON object or list", "the table kept its old value"]
    );
    assert_eq!(sandbox.by_id("s", "price")["2"], "1.01");
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_gives_init_its_tables_and_their_keys_and_doctor_checks_them() {
    let sandbox = Sandbox::default();
    sql(&sandbox, "drop database if exists sheetsync_init");
    sql(&sandbox, "create database sheetsync_init");
    let url = "postgres:///sheetsync_init";
    let sql = |text: &str| finish(sandbox.program("psql").args(["-Xq", url, "-c", text])).exits(0);
    let init = |more: &[&str]| finish(sandbox.bare(&["init", url, "--json"]).args(more));

    sql("create schema shop; create table shop.lines (a int, b int, primary key (b, a)); create table notes (n int)");
    assert_mentions(&init(&[]).exits(2).stderr, &["notes, shop.lines", "`--table`"]);
    sql("drop table notes");
    assert_eq!(init(&[]).exits(0).messages()[0]["key"], json!(["b", "a"]));

    for (table, code) in [("shop.lines", 0), ("notes", 1)] {
        let sandbox = reading(json!({"postgres": url, "table": table}), json!({}));
        finish(&mut sandbox.bare(&["doctor", "--config", &sandbox.config.to_string()])).exits(code);
    }
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn postgres_fills_a_second_tab_as_the_tutorial_says() {
    let (sandbox, blocks) = (follow_tutorial(), blocks(include_str!("../../docs/tutorial.md")));
    sql(&sandbox, "drop table if exists parcels");
    finish(&mut tutorial_step(&sandbox, blocks[6])).exits(0);
    let config = std::fs::read_to_string(sandbox.folder().join("sheetsync.yaml")).unwrap();
    sandbox.file("sheetsync.yaml", config.replace("\nstreams:\n", &format!("\nstreams:\n{}", blocks[7])));
    assert_mentions(&finish(&mut tutorial_step(&sandbox, blocks[8])).exits(0).stdout, &["parcels: 2 added"]);
    assert_eq!(sandbox.rows("parcels")[1..], ["1,Oslo", "2,Lima"]);
}
