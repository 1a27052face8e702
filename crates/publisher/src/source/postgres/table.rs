//! Finds the table and its column, and detects schema changes that could add rows without streaming
//! them.

use forestall_filter::KeyType;
use tokio_postgres::Client;

use super::Postgres;
use super::connect::Query;
use crate::source::{Condition, SourceError, find, not_bytewise, not_found, quote, wrong_type};

/// The table named by `$1` and all below it. `link` changes when a part is attached anew.
const TREE: &str = "
    WITH RECURSIVE tree(oid, link) AS (
        SELECT to_regclass($1)::oid, ''
        UNION ALL
        SELECT inhrelid, i.xmin::text FROM pg_inherits i JOIN tree ON inhparent = tree.oid)";

/// `ATTACH PARTITION`, `ALTER … USING` and a swap by rename stream no rows, and a table that was
/// rewritten under a scan reads as empty. Each of them changes this text.
const STORAGE_FINGERPRINT: &str = "
    SELECT coalesce(string_agg(concat_ws(':', oid, relfilenode, link, attnum, atttypid, attcollation),
                               ',' ORDER BY oid, link), '')
    FROM tree JOIN pg_class USING (oid)
    LEFT JOIN pg_attribute ON attrelid = oid AND attname = $2";

/// The stream knows tables and columns by name, and what it leaves out depends on the replica
/// identity. A catalog row's `xmin` changes with either, even if it is then changed back.
const NAME_FINGERPRINT: &str = "
    SELECT coalesce(string_agg(concat_ws(':', c.oid, c.xmin, n.xmin, a.xmin,
        (SELECT string_agg(indexrelid || '.' || i.xmin, ' ' ORDER BY indexrelid) FROM pg_index i
         WHERE indrelid = c.oid AND (indisprimary OR indisreplident))), ',' ORDER BY c.oid), '')
    FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_attribute a ON attrelid = c.oid AND attname = $2";

/// The type is the one under any domains.
const COLUMN: &str = "
    WITH RECURSIVE types(oid) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2
        UNION ALL
        SELECT typbasetype FROM pg_type JOIN types USING (oid) WHERE typtype = 'd')
    SELECT typname::text, coalesce(collisdeterministic, true)
    FROM types JOIN pg_type USING (oid), pg_attribute
    LEFT JOIN pg_collation c ON c.oid = attcollation
    WHERE typtype <> 'd' AND attrelid = to_regclass($1) AND attname = $2";

/// A table, as it was at one moment.
pub(super) struct Table {
    /// With its schema, quoted for SQL.
    pub(super) name: String,
    pub(super) column: String,
    /// Its OID, and those of its partitions and children.
    pub(super) relations: Vec<u32>,
    pub(super) condition: Option<Condition>,
    is_followed: bool,
    fingerprint: String,
}

impl Table {
    pub(super) async fn inspect(
        client: &Client,
        source: &Postgres,
        is_followed: bool,
    ) -> Result<Table, SourceError> {
        let name = find_table(client, &source.table).await?;
        let column = find_column(client, &name, &source.column).await?;
        let mut table = Table {
            name,
            column,
            condition: source.condition.clone(),
            is_followed,
            relations: vec![],
            fingerprint: String::new(),
        };
        // First, so that a change during the checks is noticed later.
        table.fingerprint = table.read_fingerprint(client).await?;
        let sql = format!("{TREE} SELECT oid FROM tree WHERE oid IS NOT NULL");
        table.relations = Query::new(&sql)
            .text(&table.name)
            .all(client)
            .await?
            .iter()
            .map(|r| r.get(0))
            .collect();
        table.check_type(client, source.key_type).await?;
        table.check_condition(client).await?;
        Ok(table)
    }

    pub(super) fn quoted_column(&self) -> String {
        quote(&self.column)
    }

    pub(super) async fn check_unchanged(&self, client: &Client) -> Result<(), SourceError> {
        if self.read_fingerprint(client).await? == self.fingerprint {
            Ok(())
        } else {
            Err(self.changed())
        }
    }

    pub(super) fn changed(&self) -> SourceError {
        SourceError::Transient(format!("{} was altered, replaced or repartitioned", self.name))
    }

    async fn read_fingerprint(&self, client: &Client) -> Result<String, SourceError> {
        let names = if self.is_followed { NAME_FINGERPRINT } else { "SELECT ''" };
        // A column that `where` names may be dropped and added again, which streams nothing.
        const COLUMNS: &str = "
            SELECT coalesce(string_agg(attnum || ' ' || attname, ',' ORDER BY attnum), '')
            FROM pg_attribute WHERE attrelid = to_regclass($1)";
        let columns = if self.condition.is_some() { COLUMNS } else { "SELECT ''" };
        let sql = format!("{TREE} SELECT ({STORAGE_FINGERPRINT}) || ({names}) || ({columns})");
        Ok(Query::new(&sql).text(&self.name).text(&self.column).one(client).await?.get(0))
    }

    /// A query for each row's id, and whether the row meets the condition.
    pub(super) fn select(&self) -> String {
        let column = self.quoted_column();
        let condition = Condition::sql(self.condition.as_ref());
        format!("SELECT t.{column}::text, {condition} IS TRUE FROM {} AS t", self.name)
    }

    async fn check_condition(&self, client: &Client) -> Result<(), SourceError> {
        if self.condition.is_none() {
            return Ok(());
        }
        let Err(error) = client.batch_execute(&format!("{} LIMIT 0", self.select())).await else {
            return Ok(());
        };
        // SQLSTATE classes 22 and 42: data exceptions, and syntax errors or access violations.
        match error.as_db_error() {
            Some(error) if matches!(error.code().code().get(..2), Some("22" | "42")) => {
                Err(SourceError::Config(format!("`where`: {}", error.message())))
            }
            _ => Err(error.into()),
        }
    }

    async fn check_type(&self, client: &Client, key_type: KeyType) -> Result<(), SourceError> {
        let row = Query::new(COLUMN).text(&self.name).text(&self.column).one(client).await?;
        let kind: &str = row.get(0);
        let is_deterministic: bool = row.get(1);
        let expected = match kind {
            "int2" | "int4" | "int8" | "numeric" => Some(KeyType::Int),
            "uuid" => Some(KeyType::Uuid),
            "text" | "varchar" | "bpchar" | "citext" => Some(key_type),
            _ => None,
        };
        match kind {
            _ if expected != Some(key_type) => {
                Err(wrong_type(&self.column, kind, key_type, expected))
            }
            _ if !is_deterministic => {
                Err(not_bytewise(&self.column, "has a non-deterministic collation"))
            }
            _ if key_type != KeyType::Text => Ok(()),
            "citext" => Err(not_bytewise(&self.column, "is citext, which ignores case")),
            "bpchar" => Err(not_bytewise(&self.column, "is a padded char(n)")),
            _ => Ok(()),
        }
    }
}

/// Resolves the name as SQL would, or else literally. Returns it with its schema.
async fn find_table(client: &Client, name: &str) -> Result<String, SourceError> {
    const FIND: &str = "
        SELECT format('%I.%I', nspname, relname)
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p', 'v', 'm', 'f')";
    const ALL: &str = "
        SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm')
        AND NOT relispartition
        AND relnamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema') ORDER BY 1";
    for spelling in [name.to_owned(), quote(name)] {
        let is_syntax = |code: &str| matches!(code, "42601" | "42602" | "0A000");
        match Query::new(FIND).text(&spelling).all(client).await {
            Ok(rows) if !rows.is_empty() => return Ok(rows[0].get(0)),
            Err(error) if !error.code().is_some_and(|code| is_syntax(code.code())) => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    let known: Vec<_> = Query::new(ALL).all(client).await?.iter().map(|row| row.get(0)).collect();
    Err(not_found("table", name, &known))
}

async fn find_column(client: &Client, table: &str, name: &str) -> Result<String, SourceError> {
    const ALL: &str = "
        SELECT attname::text FROM pg_attribute
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
    let known: Vec<_> =
        Query::new(ALL).text(table).all(client).await?.iter().map(|row| row.get(0)).collect();
    find("column", name, known)
}
