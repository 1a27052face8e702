//! Detects a file that is not a list of text ids, such as an HTML error page or JSON.
//!
//! Any text could be an id, so such a file would be published, and every real id would be absent.

const PAGE_STARTS: [&str; 6] = ["<!doctype", "<html", "<?xml", "<head>", "<body", "<title>"];
const JSON_STARTS: [&str; 5] = ["{\"", "{ \"", "[\"", "[ \"", "[{"];

/// Says what `key` seems to be instead of an id, and what to do.
pub(super) fn check(key: &str) -> Result<(), String> {
    let starts_with = |start: &&str| {
        key.trim_start().get(..start.len()).is_some_and(|ours| ours.eq_ignore_ascii_case(start))
    };
    let why = if PAGE_STARTS.iter().any(starts_with) {
        "this is HTML or XML, perhaps an error page; export the ids again"
    } else if JSON_STARTS.iter().any(starts_with) || matches!(key, "{" | "[") {
        "this is JSON; write one id on each line, as `jq -r .id` does"
    } else if is_rounded(key) {
        "a spreadsheet has rounded this id; export the column as text"
    } else if key.trim() != key {
        "this id has white space around it; set `trim`"
    } else {
        return Ok(());
    };
    Err(why.to_owned())
}

/// Such as `4.00638E+12`, or `4,00638E+12` in much of Europe.
fn is_rounded(key: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    key.split_once("E+").or(key.split_once("e+")).is_some_and(|(number, exponent)| {
        let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, "0"));
        whole.len() == 1 && [whole, fraction, exponent].into_iter().all(is_digits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_failed_export_leaves_is_no_id() {
        for (key, words) in [
            ("<!DOCTYPE html>", "error page"),
            ("  <html lang=en>", "error page"),
            (r#"{"id":"sku-1"}"#, "JSON"),
            ("[", "JSON"),
            ("4.00638E+12", "spreadsheet"),
            ("4,00638E+12", "spreadsheet"),
            ("4e+12", "spreadsheet"),
            ("sku-1 ", "`trim`"),
            ("\u{a0}sku-1", "`trim`"),
        ] {
            assert!(check(key).unwrap_err().contains(words), "{key}");
        }
    }

    #[test]
    fn unusual_ids_pass() {
        for key in
            ["{3F2504E0-4F89}", "<1@mail.example>", "4E12", "12E+4", "a b", "[x]", "é商品商品"]
        {
            assert_eq!(check(key), Ok(()));
        }
    }
}
