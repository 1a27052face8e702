//! Merges an included file into the configuration.
//!
//! No file overrides another. If one could, the order of file names would silently decide a setting.

use toml::de::{DeTable, DeValue};

use super::files::Files;
use crate::Problem;

/// Tables merge key by key, and repeated tables such as `[[site]]` add up.
pub(super) fn merge<'a>(
    into: &mut DeTable<'a>,
    from: DeTable<'a>,
    files: &Files<'_>,
) -> Result<(), Problem> {
    for (key, value) in from {
        let Some(earlier) = into.get_mut(key.get_ref().as_ref()) else {
            into.insert(key, value);
            continue;
        };
        let earlier_start = earlier.span().start;
        let are_repeated =
            [is_repeated_table(earlier.get_ref()), is_repeated_table(value.get_ref())];
        match (earlier.get_mut(), value.into_inner()) {
            (DeValue::Table(into), DeValue::Table(from)) => merge(into, from, files)?,
            (DeValue::Array(into), DeValue::Array(from)) if are_repeated == [true, true] => {
                from.into_iter().for_each(|table| into.push(table));
            }
            _ => {
                let name = key.get_ref();
                let advice = if are_repeated.contains(&true) {
                    format!("each file needs its own [[{name}]], with double brackets")
                } else {
                    "set it in one file only".to_owned()
                };
                let place = files.describe(earlier_start);
                return Err(Problem::at(
                    &key,
                    format!("`{name}` is also set at {place}; {advice}"),
                ));
            }
        }
    }
    Ok(())
}

fn is_repeated_table(value: &DeValue<'_>) -> bool {
    let DeValue::Array(items) = value else { return false };
    !items.is_empty() && items.iter().all(|item| item.get_ref().is_table())
}
