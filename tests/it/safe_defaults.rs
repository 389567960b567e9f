//! Under default settings nothing leaks into the spreadsheet, no wrong row goes, and no stale tab passes for current.

use pretty_assertions::assert_eq;
use serde_json::{Value as Json, json};

use crate::support::process::assert_mentions;
use crate::support::stream::{configure, ids, sync, sync_input, with_stream};
use crate::support::{Sandbox, lines};

const CSV: &str = "--format csv --key id --mode";
const DEBEZIUM: &str = "--format debezium --key id --mode";

/// Every cell and every entry of metadata.
fn everything(sandbox: &Sandbox) -> String {
    let status = sandbox.run(&["status", "--json"], "").stdout;
    sandbox.tabs().iter().flat_map(|tab| sandbox.rows(&tab.title)).chain([status]).collect()
}

#[test]
fn what_a_source_or_a_record_says_stays_in_the_local_log() {
    let mut sandbox = Sandbox::default().with(json!({"style": "rich"}));
    let mut refresh = |script: &str| {
        let source = json!({"command": ["sh", "-c", script], "format": "csv"});
        configure(&mut sandbox, json!({"mode": "mirror", "key": "id", "types": {"n": "number"}, "source": source}));
        (sandbox.run_line("refresh s", ""), everything(&sandbox))
    };
    refresh("printf 'id,n\\na,1\\n'").0.exits(0);
    for (script, shown) in [
        ("echo hush >&2; exit 1", "exited with code 1"),
        ("echo hush >&2", "the input has no records"),
        ("printf 'id,n\\nhush,hush\\n'", "line 2"),
        ("printf 'hush,n\\na,1\\n'", "key"),
    ] {
        let (run, shared) = refresh(script);
        assert_mentions(&run.exits(1).stderr, &["hush"]);
        assert!(shared.contains(shown) && !shared.contains("hush"), "{shared}");
    }
}

#[test]
fn exclude_matches_as_headers_do() {
    let sandbox = with_stream(json!({"exclude": ["base_salary"]}));
    sync_input(&sandbox, &format!("{CSV} mirror"), "id,Base Salary,Name\na,hush,Ann\n").exits(0);
    assert_eq!(sandbox.rows("s"), ["id,Name", "a,Ann"]);
}

#[test]
fn a_near_miss_in_exclude_or_where_is_refused_before_any_write() {
    let record = json!({"id": "a", "salary": 1, "address": {"postal_code": 2, "line1": 3}, "Status": "open"});
    for (settings, code) in [
        (json!({"exclude": ["salery"]}), 2),
        (json!({"exclude": ["address.postal_cdoe"]}), 2),
        (json!({"where": {"status": "open"}}), 2),
        (json!({"exclude": ["address.line2"]}), 0),
        (json!({"exclude": ["salery"], "types": {"salary": "number"}}), 0),
    ] {
        let sandbox = with_stream(settings.clone());
        sync_input(&sandbox, "--mode full_cdc --key id", record.to_string()).exits(code);
        assert_eq!(sandbox.tabs().iter().any(|tab| tab.title == "s"), code == 0, "{settings}");
    }
}

#[test]
fn a_field_that_is_dropped_from_columns_leaves_every_row() {
    let mut sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a", "name": "A", "phone": 1}, {"id": "b", "name": "B", "phone": 2}]));
    configure(&mut sandbox, json!({"columns": ["name"]}));
    sync(&sandbox, "full_cdc", json!([]));
    assert_eq!(sandbox.rows("s"), ["id,name,phone", "a,A", "b,B"]);

    // The blanks that this has left say nothing of the records.
    configure(&mut sandbox, json!({"where": {"phone": 2}}));
    assert_mentions(&sync(&sandbox, "full_cdc", json!([])).stderr, &["keeps 2 rows that it cannot judge"]);
    assert_eq!(ids(&sandbox), "ab");
}

#[test]
fn a_changed_where_keeps_a_row_that_is_older_than_its_column() {
    let mut sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a"}]));
    sync(&sandbox, "full_cdc", json!([{"id": "b", "status": "open"}, {"id": "c", "status": "paid"}]));
    configure(&mut sandbox, json!({"where": {"status": "open"}}));
    sync(&sandbox, "full_cdc", json!([]));
    assert_eq!(ids(&sandbox), "ab");
}

#[test]
fn a_file_and_stripe_keep_out_of_each_others_tab() {
    let object = json!({"id": "tr_1", "object": "transfer"}).to_string();
    let runs = [("--format stripe", object.as_str()), ("--format csv --key id", "id,iban\n1,DE1\n")];
    for [first, second] in [runs, [runs[1], runs[0]]] {
        let sandbox = Sandbox::default();
        let send = |(flags, input): (&str, &str)| {
            sandbox.run_line(&format!("sync --stream transfers --mode mirror {flags}"), input)
        };
        send(first).exits(0);
        let before = sandbox.rows("transfers");
        assert_mentions(&send(second).exits(2).stderr, &["Stripe", "streams.transfers.tab"]);
        assert_eq!(sandbox.rows("transfers"), before);
    }
}

#[test]
fn a_table_of_fewer_columns_changes_only_those() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, &format!("{CSV} full_cdc"), "id,name,status,note\na,Ann,open,x\n").exits(0);
    sync_input(&sandbox, &format!("{CSV} full_cdc"), "id,status,note\na,paid,\nb,new,y\n").exits(0);
    assert_eq!(sandbox.rows("s")[1..], ["a,Ann,paid", "b,,new,y"]);
}

#[test]
fn rows_of_a_snapshot_that_share_a_key_must_be_equal_or_ordered() {
    for mode in ["mirror", "replace"] {
        let send = |sandbox: &Sandbox, flags| {
            sync_input(sandbox, &format!("{CSV} {mode}{flags}"), "id,v,n\na,1,x\na,2,y\nb,1,x\n")
        };
        assert_mentions(&send(&Sandbox::default(), "").exits(1).stderr, &["line 3", "other values"]);
        for (settings, flags, kept) in
            [(json!({}), " --newer-than v", "a,2,y"), (json!({"where": {"n": "x"}}), "", "a,1,x")]
        {
            let sandbox = with_stream(settings);
            send(&sandbox, flags).exits(0);
            assert_eq!(sandbox.rows("s")[1..], [kept, "b,1,x"]);
        }
    }
}

#[test]
fn where_can_leave_out_lines_that_have_no_key() {
    for mode in ["full_cdc", "mirror", "replace"] {
        let sandbox = with_stream(json!({"where": {"id": {"not": null}}}));
        let done = sync_input(&sandbox, &format!("{CSV} {mode}"), "id,n\na,x\n,y\nb,z\n").exits(0);
        assert_mentions(&done.stdout, &["1 left out"]);
        assert_eq!(ids(&sandbox), "ab");
    }
}

#[test]
fn two_fields_that_flatten_to_one_name_are_refused() {
    let sandbox = Sandbox::default().with(json!({"flatten": true}));
    let run = sync_input(&sandbox, "--mode append_only", r#"{"x.y": 1, "x": {"y": 2}}"#);
    assert_mentions(&run.exits(1).stderr, &["two fields flatten", "x.y"]);
}

fn event(op: &str, id: &str) -> Json {
    json!({"op": op, "after": {"id": id, "name": op}, "source": {"connector": "postgresql", "table": "s"}})
}

#[test]
fn input_that_may_not_be_the_whole_data_deletes_no_row_until_that_is_allowed() {
    for (flags, input, left) in [
        (format!("{CSV} mirror"), "id,name\n".into(), ""),
        (format!("{DEBEZIUM} mirror"), lines([event("u", "a")]), "a"),
        (format!("{DEBEZIUM} replace"), lines([event("c", "a")]), "a"),
        ("--format ducklake --key id --mode mirror".into(), r#"{"change_type":"insert","id":"a"}"#.into(), "a"),
    ] {
        let sandbox = Sandbox::default();
        sync_input(&sandbox, &format!("{DEBEZIUM} mirror"), lines(["a", "b", "c"].map(|id| event("r", id)))).exits(0);
        sync_input(&sandbox, &format!("{DEBEZIUM} mirror"), lines(["a", "b"].map(|id| event("r", id)))).exits(0);
        assert_mentions(&sync_input(&sandbox, &flags, &input).exits(1).stderr, &["--allow-mass-delete"]);
        assert_eq!(ids(&sandbox), "ab");
        sync_input(&sandbox, &format!("{flags} --allow-mass-delete"), &input).exits(0);
        assert_eq!(ids(&sandbox), left);
    }
}

#[test]
fn a_lone_key_is_no_row_and_no_delete_is_lost() {
    let (key, row) = (r#"{"id":"a"}"#, r#"{"id":"a","name":"A"}"#);
    let marked = r#"{"id":"a","name":"A","__deleted":"false"}"#;
    for (input, code, rows) in [
        (&[key][..], 1, &["a,A"][..]),
        (&[key, row], 0, &["a,A"]),
        (&[key, "null"], 0, &[]),
        (&[row, "null"], 1, &["a,A"]),
        (&["null", row], 1, &["a,A"]),
        (&["null", marked], 0, &["a,A"]),
    ] {
        let sandbox = Sandbox::default();
        sync_input(&sandbox, &format!("{DEBEZIUM} full_cdc"), row).exits(0);
        sync_input(&sandbox, &format!("{DEBEZIUM} full_cdc"), input.join("\n")).exits(code);
        assert_eq!(sandbox.rows("s")[1..], *rows, "{input:?}");
    }
}

#[test]
fn a_delete_whose_key_is_not_all_there_is_refused() {
    let source = json!({"connector": "postgresql", "table": "s", "lsn": 1});
    for (name, code) in [(Json::Null, 1), (json!("A"), 0)] {
        let delete = json!({"op": "d", "before": {"id": "a", "region": null, "name": name}, "source": source});
        sync_input(&Sandbox::default(), "--format debezium --mode full_cdc --key id,region", delete.to_string())
            .exits(code);
    }
}

#[test]
fn a_field_that_becomes_hidden_leaves_removed_too() {
    let (mut sandbox, record) = (Sandbox::default(), json!([{"id": "a", "name": "A", "iban": "hush"}, {"id": "b"}]));
    sync(&sandbox, "mirror", record);
    crate::support::person::enter(&sandbox, "s", 1, 1, json!("typed"));
    sync(&sandbox, "mirror", json!([{"id": "b"}]));
    assert_mentions(&everything(&sandbox), &["typed", "hush"]);
    configure(&mut sandbox, json!({"exclude": ["iban"]}));
    sync(&sandbox, "mirror", json!([{"id": "b"}]));
    assert_eq!(["typed", "hush"].map(|text| everything(&sandbox).contains(text)), [true, false]);
}

#[test]
fn a_mirror_whose_input_has_only_other_streams_fails() {
    let (sandbox, flags) = (Sandbox::default(), "sync --format stripe --mode mirror --stream charges");
    sandbox.run_line(flags, r#"{"id": "ch_1", "object": "charge"}"#).exits(0);
    sandbox.run_line(flags, r#"{"id": "re_1", "object": "refund"}"#).exits(1);
    assert_eq!(sandbox.rows("charges").len(), 2);
}

#[test]
fn a_wrong_name_in_the_options_clears_no_column_and_empties_no_tab() {
    let records = json!([{"id": "a", "email": "a@example.com", "status": "open"}]);
    for (options, shown) in
        [(json!({"columns": ["emial"]}), "\"email\""), (json!({"where": {"state": "open"}}), "\"state\"")]
    {
        for flags in ["--key id --mode full_cdc", "--key id --mode mirror", "--key id --mode replace", "--mode replace"]
        {
            let mut sandbox = Sandbox::default();
            sync_input(&sandbox, flags, records.to_string()).exits(0);
            let before = sandbox.rows("s");
            configure(&mut sandbox, options.clone());
            let refused = sync_input(&sandbox, flags, records.to_string());
            assert_eq!(sandbox.rows("s"), before, "{flags} with {options}");
            assert_mentions(&refused.exits(2).stderr, &[shown]);
        }
    }
}

#[test]
fn exclude_spares_a_numbered_field_and_lets_no_repeated_header_slip() {
    let mut sandbox = with_stream(json!({"exclude": ["phone"]}));
    let flags = format!("{CSV} mirror");
    sync_input(&sandbox, &flags, "id,phone,phone_2\na,hush,shown\n").exits(0);
    assert_eq!(sandbox.rows("s"), ["id,phone_2", "a,shown"]);

    let repeated = "id,phone,phone\na,hush,hush\n";
    for path in ["phone", "phone.number"] {
        configure(&mut sandbox, json!({"exclude": [path]}));
        assert_mentions(&sync_input(&sandbox, &flags, repeated).exits(1).stderr, &["repeats \"phone\"", "\"phone_2\""]);
        assert_eq!(sandbox.rows("s"), ["id,phone_2", "a,shown"]);
    }

    configure(&mut sandbox, json!({"exclude": ["phone", "phone_2"]}));
    sync_input(&sandbox, &flags, repeated).exits(0);
    assert_eq!(sandbox.rows("s"), ["id,phone_2", "a"]);
}

#[test]
fn a_file_whose_columns_look_like_stripes_keeps_its_tab() {
    let sandbox = Sandbox::default();
    sync_input(&sandbox, &format!("{CSV} mirror"), "id,object\n1,rent\n").exits(0);
    sync_input(&sandbox, "--format stripe --mode mirror", r#"{"id": "2", "object": "s", "livemode": true}"#).exits(2);
    assert_eq!(ids(&sandbox), "1");
}

#[test]
fn two_lone_keys_blank_no_row() {
    let sandbox = Sandbox::default();
    sync(&sandbox, "full_cdc", json!([{"id": "a", "name": "A"}, {"id": "b", "name": "B"}]));
    let before = sandbox.rows("s");
    sync_input(&sandbox, &format!("{DEBEZIUM} full_cdc"), lines(&[json!({"id": "a"}), json!({"id": "b"})])).exits(1);
    assert_eq!(sandbox.rows("s"), before);
}
