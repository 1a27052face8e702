//! A file of keys or records, as `filter build`, `store load` and `ids publish` read it.
//!
//! No line or cell is lost or changed, since a lost key becomes a wrong "absent". What `store scan`
//! prints, `store load` reads back the same.

use super::Target;
use crate::field;
use crate::input::{join, parts};
use forestall_logs::text::Input;
use forestall_logs::text::Lines;
use forestall_logs::text::Rows;

pub(super) const TARGET: Target = Target {
    name: "keys",
    sources: &["logs/src/text", "forestall/src/store/field.rs"],
    seeds,
    start: || Box::new(check),
};

fn seeds() -> Vec<Vec<u8>> {
    let table = "\u{feff}id,name\r\n7,\"a \"\"b\"\"\n\u{e9}\"\r\r\n8,\n";
    let utf16 = table.encode_utf16().flat_map(u16::to_be_bytes).collect();
    vec![table.into(), utf16, join(["a\tb", r"$'a\n\xff\''"])]
}

fn check(input: &[u8]) {
    let [file, value] = parts(input);
    let mut printed = Vec::new();
    field::write_record(&mut printed, file, value).unwrap();
    let [line] = &read(&printed).unwrap()[..] else { panic!("a record is not one line") };
    let (key, again) = line.split_once('\t').unwrap();
    assert_eq!([field::read(key).unwrap(), field::read(again).unwrap()], [file, value]);
    let value = String::from_utf8_lossy(value);
    assert!(field::read(&value).map_or(0, |bytes| bytes.len()) <= value.len());

    if let (Some(lines), Ok(text)) = (read(file), str::from_utf8(file))
        && forestall_logs::Compression::detect(file).is_none()
    {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let plainly = text.split_terminator('\n').map(|line| line.trim_start_matches('\u{feff}'));
        assert!(lines.iter().eq(plainly));
    }
}

/// The file's lines. On the way they are read as a table, whose plain rows must split at commas.
fn read(file: &[u8]) -> Option<Vec<String>> {
    let input = Input { name: String::new(), bytes: Box::new(file) };
    let (mut lines, mut rows) = (Lines::new(input, "", None).ok()?, Rows::new(b','));
    let mut all = Vec::new();
    while let Some((line, location)) = lines.next_line().ok()? {
        if let Ok(Some(row)) = rows.push(line, location) {
            let cells: Vec<_> = row.cells().collect();
            let is_plain = row.start.line == location.line && !line.contains('"');
            assert!(!is_plain || line.split(',').eq(cells));
        }
        all.push(line.to_owned());
    }
    Some(all)
}
