//! The section of a report that says which logs were read.

use forestall_logs::{Malformed, Summary};

use super::{Report, Table, Value};

/// Adds a section on what was read. `pointer` says where this stands in the command's JSON.
pub(crate) fn describe_logs(report: &mut Report, summary: &Summary, pointer: &str) {
    let count = |label, count, key| (label, Value::count(count).at(format!("{pointer}/{key}")));
    report.heading("What was read").figures([
        count("Files", summary.files, "files"),
        count("Lines", summary.lines, "lines"),
        count("Malformed", summary.malformed, "malformed"),
        count("Excluded", summary.excluded, "excluded"),
        count("Without a time", summary.untimed, "untimed"),
    ]);
    for warning in &summary.warnings {
        report.text(format!("Warning: {warning}."));
    }
    if !summary.malformed_examples.is_empty() {
        let mut table = Table::new(["File", "Line", "Malformed text"]);
        for (index, Malformed { file, line, text }) in summary.malformed_examples.iter().enumerate()
        {
            let file = Value::text(file);
            let line = Value::count(*line);
            let text = Value::text(text);
            let at = format!("{pointer}/malformed_examples/{index}");
            table.row_at(&at, [("file", file), ("line", line), ("text", text)]);
        }
        report.table(table);
    }
    if !summary.formats.is_empty() {
        let formats: Vec<_> = summary.formats.iter().cloned().collect();
        report.text(format!("The logs were read as {}.", formats.join("; ")));
    }
}
