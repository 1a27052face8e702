//! A set's `where`: SQL that is true or false by a row's own columns alone.
//!
//! A condition on the time, or on another table, would let a row come to exist without any change
//! that the publisher could see.

/// The words that may stand before a bracket. Any other would name a function.
const OPERATORS: [&str; 4] = ["and", "or", "not", "in"];
/// Words that bring in the time, the user or another table.
const VOLATILE_WORDS: [&str; 12] = [
    "select",
    "table",
    "values",
    "user",
    "session_user",
    "system_user",
    "localtime",
    "localtimestamp",
    "utc_date",
    "utc_time",
    "utc_timestamp",
    "now",
];
const EXAMPLE: &str = "compare columns with constants, as in deleted_at IS NULL AND state = 'live'";

/// SQL that is safe to put after `WHERE`, in its own brackets.
#[derive(Clone, Debug)]
pub struct Condition(String);

impl Condition {
    /// Refuses calls, subqueries, comments, and all else that is no comparison of columns.
    pub fn parse(text: &str) -> Result<Condition, String> {
        let refuse = |what: &str| Err(format!("`where` cannot have {what}; {EXAMPLE}"));
        let mut rest = text.trim();
        let mut depth = 0_u32;
        let mut follows_name = false;
        if rest.is_empty() {
            return refuse("an empty condition");
        }
        while let Some(first) = rest.chars().next() {
            let length = match first {
                '\'' | '"' | '`' => match rest[1..].find(first) {
                    Some(end) => end + 2,
                    None => return refuse("a quote that is not closed"),
                },
                _ if is_in_word(first) => rest.find(|c| !is_in_word(c)).unwrap_or(rest.len()),
                '-' if rest[1..].starts_with(|c: char| c.is_ascii_digit()) => 1,
                '(' if follows_name => return refuse("a function, whose result may change"),
                ')' if depth == 0 => return refuse("a bracket that was not opened"),
                '(' | ')' | '=' | '<' | '>' | '!' | ',' => 1,
                other => return refuse(&format!("{other:?}")),
            };
            let token = rest[..length].to_lowercase();
            // Databases differ on whether a backslash escapes a quote.
            if token.contains('\\') {
                return refuse("a backslash");
            }
            if is_volatile(&token) {
                return refuse(&format!("{token}, since a row must not appear without a change"));
            }
            depth = depth + u32::from(first == '(') - u32::from(first == ')');
            follows_name = (is_in_word(first) || matches!(first, '"' | '`'))
                && !OPERATORS.contains(&token.as_str());
            rest = rest[length..].trim_start();
        }
        if depth > 0 {
            return refuse("a bracket that is not closed");
        }
        Ok(Condition(format!("({})", text.trim())))
    }

    /// The condition, or one that every row meets.
    pub(super) fn sql(condition: Option<&Condition>) -> &str {
        condition.map_or("TRUE", |condition| &condition.0)
    }
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.')
}

fn is_volatile(token: &str) -> bool {
    const CURRENT: [&str; 7] = ["date", "time", "timestamp", "user", "role", "schema", "catalog"];
    match token.strip_prefix('\'') {
        // PostgreSQL reads these texts as times.
        Some(text) => {
            let mut words = text.split(|c: char| !c.is_alphabetic());
            words.any(|word| matches!(word, "now" | "today" | "tomorrow" | "yesterday"))
        }
        None => {
            VOLATILE_WORDS.contains(&token)
                || token.strip_prefix("current_").is_some_and(|what| CURRENT.contains(&what))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_of_columns_with_constants_are_taken() {
        for text in [
            "deleted_at IS NULL",
            "NOT \"Is Deleted\" AND (state IN ('live', 'it''s; --') OR stock >= -1.5)",
            "`größe` <> 0 and current_version != 2",
        ] {
            assert_eq!(Condition::parse(text).unwrap().0, format!("({text})"));
        }
    }

    #[test]
    fn what_could_change_by_itself_or_is_no_condition_is_refused() {
        for (text, words) in [
            ("published_at < CURRENT_TIMESTAMP", "without a change"),
            ("published_at < now()", "without a change"),
            ("published_at < 'Today 10:00'", "without a change"),
            ("shop IN (SELECT id FROM shops)", "without a change"),
            ("is_visible (id)", "a function"),
            ("\"is visible\"(id)", "a function"),
            ("a = 1; DROP TABLE t", "';'"),
            ("a = 1 --1", "'-'"),
            ("a = @limit", "'@'"),
            ("a) OR (b", "not opened"),
            ("(a", "not closed"),
            ("a = 'b", "not closed"),
            ("a = 'b\\' OR 'c'", "backslash"),
            (" ", "empty"),
        ] {
            assert!(Condition::parse(text).unwrap_err().contains(words), "{text}");
        }
    }
}
