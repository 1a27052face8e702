//! Finds the table and its column, and refuses one that cannot be scanned or followed safely.

use std::fmt;

use super::Mysql;
use super::connect::{Row, Session, hex_literal};
use super::key::KeyStorage;
use super::statement::may_name;
use crate::source::{Condition, SourceError, find, not_found, quote};

/// A table, as it was at one moment.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) column: String,
    /// The column's index in a row, from 0.
    pub(super) column_index: usize,
    pub(super) storage: KeyStorage,
    /// An index that starts with the whole column.
    pub(super) index: String,
    collation: String,
    is_virtual: bool,
    generated_columns: Vec<String>,
}

impl Table {
    pub(super) async fn inspect(
        session: &mut Session,
        source: &Mysql,
    ) -> Result<Table, SourceError> {
        let (schema, name) = find_table(session, source).await?;
        let quoted = format!("{}.{}", quote(&schema), quote(&name));
        // Checks the SELECT privilege, and waits for DDL that is in the binlog but has yet to end.
        session.query(&format!("SELECT 1 FROM {quoted} LIMIT 0")).await?;

        let sql = format!(
            "SELECT COLUMN_NAME AS name, ORDINAL_POSITION AS position, DATA_TYPE AS type,
                 COLUMN_TYPE AS full_type, CHARACTER_SET_NAME AS charset,
                 COLLATION_NAME AS collation, EXTRA AS extra, GENERATION_EXPRESSION AS expression
             FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}
             ORDER BY ORDINAL_POSITION",
            text_literal(&schema),
            text_literal(&name)
        );
        let columns = session.query(&sql).await?;
        let wanted = source.column.to_lowercase();
        let found = columns.iter().find(|row| row.text("name").to_lowercase() == wanted);
        let found = found.ok_or_else(|| not_found("column", &source.column, &names(&columns)))?;
        let storage = KeyStorage::of(found, source.key_type, session.is_mariadb)?;
        let position = found.text("position").parse::<usize>().ok();
        let column_index = position.and_then(|position| position.checked_sub(1));
        let column = found.text("name");
        let generated = columns.iter().filter(|row| !row.bytes("expression").is_empty());
        Ok(Table {
            index: find_index(session, &quoted, &column).await?,
            column_index: column_index.ok_or_else(|| not_found("column", &column, &[]))?,
            collation: found.text("collation"),
            is_virtual: found.text("extra").contains("VIRTUAL"),
            generated_columns: generated.map(|row| row.text("name")).collect(),
            schema,
            name,
            column,
            storage,
        })
    }

    /// Refuses a table in which a key could appear without a row event that we can read.
    pub(super) async fn check_followable(
        &self,
        session: &mut Session,
        condition: Option<&Condition>,
    ) -> Result<(), SourceError> {
        let refuse = |why: String| Err(SourceError::Config(format!("{why}, or use the mode scan")));
        if self.is_virtual {
            return refuse(format!("the column {:?} is virtual; make it STORED", self.column));
        }
        let rows = session.query(&format!("SHOW CREATE TABLE {self}")).await?;
        let definition = rows.first().map(|row| row.text("Create Table")).unwrap_or_default();
        if definition.contains(" COMPRESSED*/") {
            return refuse(format!("{self} has a COMPRESSED column; store it plainly"));
        }
        if definition.contains("/* mariadb-5.3 */") {
            return refuse(format!("{self} has times in an old format; ALTER TABLE {self} FORCE"));
        }
        for line in definition.lines() {
            if self.has_hidden_effect(line, condition) {
                return refuse(format!(
                    "the binlog lacks the rows that a foreign key changes, and {self} has {}; make \
                     its actions RESTRICT",
                    line.trim_matches([' ', ','])
                ));
            }
        }
        Ok(())
    }

    /// Whether a line of the definition is a foreign key whose action can bring in an id.
    fn has_hidden_effect(&self, line: &str, condition: Option<&Condition>) -> bool {
        let Some((_, rest)) = line.split_once(" FOREIGN KEY (") else { return false };
        let (columns, actions) = rest.split_once(") REFERENCES ").unwrap_or((rest, rest));
        let sets_value = actions.contains("ON UPDATE CASCADE") || actions.contains(" SET DEFAULT");
        if !sets_value && !actions.contains(" SET NULL") {
            return false;
        }
        let is_in_condition = |column: &str| {
            condition.is_some() && may_name(Condition::sql(condition).as_bytes(), column)
        };
        let changes_key = sets_value && columns.contains(&quote(&self.column));
        let changes_condition = columns.split(", ").any(|it| is_in_condition(it.trim_matches('"')));
        // A generated column may be made from one that the action changes.
        let uses_generated =
            self.generated_columns.iter().any(|it| *it == self.column || is_in_condition(it));
        changes_key || changes_condition || uses_generated
    }
}

/// With its database, quoted for SQL.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", quote(&self.schema), quote(&self.name))
    }
}

/// The names of the database and the table, as the server spells them.
async fn find_table(
    session: &mut Session,
    source: &Mysql,
) -> Result<(String, String), SourceError> {
    let sql = format!(
        "SELECT TABLE_SCHEMA AS db, TABLE_NAME AS name FROM information_schema.TABLES
         WHERE TABLE_SCHEMA = {}",
        text_literal(&source.schema)
    );
    let tables = session.query(&sql).await?;
    let Some(schema) = tables.first().map(|row| row.text("db")) else {
        return Err(SourceError::Config(format!(
            "this user sees no table in the database {:?}; check its name, and GRANT SELECT on the \
             table",
            source.schema
        )));
    };
    let name = find("table", &source.table, names(&tables))?;
    // Asked of one table alone, since MariaDB opens each table whose engine is wanted.
    let sql = format!(
        "SELECT TABLE_TYPE AS type, ENGINE AS engine FROM information_schema.TABLES
         WHERE TABLE_SCHEMA = {} AND TABLE_NAME = {}",
        text_literal(&schema),
        text_literal(&name)
    );
    for row in session.query(&sql).await? {
        let kind = row.text("type");
        let engine = row.text("engine");
        if kind != "BASE TABLE" {
            let why = format!("{name:?} is of the type {kind}; name a plain table");
            return Err(SourceError::Config(why));
        }
        if engine != "InnoDB" {
            return Err(SourceError::Config(format!(
                "{name:?} has the engine {engine}, where a scan may block writers or miss rows; \
                 ALTER TABLE … ENGINE = InnoDB"
            )));
        }
    }
    Ok((schema, name))
}

async fn find_index(
    session: &mut Session,
    table: &str,
    column: &str,
) -> Result<String, SourceError> {
    let parts = session.query(&format!("SHOW INDEX FROM {table}")).await?;
    let usable = parts.iter().find(|part| {
        part.text("Column_name") == column
            && part.text("Seq_in_index") == "1"
            && part.text("Index_type") == "BTREE"
            && part.text("Sub_part").is_empty()
            && part.text("Visible") != "NO"
            && part.text("Ignored") != "YES"
    });
    usable.map(|part| part.text("Key_name")).ok_or_else(|| {
        SourceError::Config(format!(
            "no index starts with the whole column {column:?}, so a scan would hold up an ALTER \
             TABLE until it ended; CREATE INDEX on the column"
        ))
    })
}

fn names(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| row.text("name")).collect()
}

fn text_literal(text: &str) -> String {
    format!("_utf8mb4 {}", hex_literal(text.as_bytes()))
}
