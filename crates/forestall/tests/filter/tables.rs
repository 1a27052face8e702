//! Keys from a column of a CSV or TSV file.

use crate::shell::{FilterChecks, Shell, build};

const KEYS: [&str; 3] = ["A-1", "B,2", "C \"3\""];

#[test]
fn a_column_is_found_by_name_or_number_under_any_usual_delimiter() {
    let table = "name¦sku\r\ntea¦A-1\r\n\r\n¦\r\njam¦\"B,2\"\r\noil¦\"C \"\"3\"\"\"\r\n";
    for delimiter in [",", "\t", ";", "|"] {
        let table = format!("\u{feff}{}", table.replace('¦', delimiter));
        build(&table, "--column sku").holds(&KEYS).says_nothing();
        build(&table, "--column SKU").holds(&KEYS);
        build(&table, "--column 2 --header").holds(&KEYS).says("column 2 is headed \"sku\"");
    }
    build(table.replace('¦', ":"), "--column sku --delimiter :").holds(&KEYS);
}

#[test]
fn a_numbered_column_keeps_its_first_row() {
    build("1,tea\n2,jam\n", "--column 1").holds(&["1", "2"]);
}

#[test]
fn whatever_is_skipped_or_joined_draws_a_warning() {
    build("Stock list\n\nname,sku\ntea,A\n", "--column sku").holds(&["A"]).says("rows above it");
    build("name,sku\ntea,A\njam,\n", "--column sku").holds(&["A"]).says("line 3: the key's cell");
    build("name,sku\n\"green\ntea\",A\n", "--column sku").holds(&["A"]).says("line 2: quotes join");
}

#[test]
fn a_table_that_could_lose_a_key_is_refused() {
    for (table, column, cause) in [
        ("name,id\ntea,A\n", "sku", r#"no column named "sku"; its first row is ["name", "id"]"#),
        ("sku,sku\nA,B\n", "sku", "several columns named"),
        ("name,sku\ntea, green,A\n", "sku", "line 2: the row has 3 cells"),
        ("name,sku\ntea,A\njam\n", "sku", "line 3: the row has no column 2"),
        ("name,sku\n\"tea,A\njam,B\n", "sku", "line 2: a quote opens here"),
        ("name,sku\ntea,\"A\njam,B\"\n", "sku", "line 2: the key runs over several lines"),
        ("a;1,5\nb;2,5\n", "1", "say which with --delimiter"),
        ("sep=,\nname,sku,price\ntea,A,4\n", "2 --header", "above the header"),
        ("", "sku", "no whole row"),
    ] {
        build(table, &format!("--column {column}")).fails(1).says(cause);
    }
}

#[test]
fn a_table_read_without_a_column_draws_a_hint() {
    let shell = Shell::new();
    shell.write("stock.csv", "name,sku\n");
    shell.run("build stock.csv -o -").holds(&["name,sku"]).says("--column picks a column");
}

#[test]
fn query_reads_columns_too() {
    let shell = Shell::with_filter("A\n", "");
    let table = "name\tsku\ntea\tA\njam\tB\n";
    shell.run_with_input("query filter --column sku", table).prints("maybe\nabsent\n");
}
