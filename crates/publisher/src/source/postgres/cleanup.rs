//! Drops the publications that release 0.1 made. The publisher now leaves nothing in a database.
//!
//! Such a publication makes every `UPDATE` fail on a table that has lost its replica identity.

use tokio_postgres::Client;

use super::connect::Query;
use crate::source::{SourceError, quote};

/// They were named `forestall_SCHEMA_TABLE`, and carried only inserts and updates. With `$1`, only
/// those that hold one of these tables are wanted.
const OURS: &str = r"
    SELECT pubname::text FROM pg_publication p
    WHERE pubname LIKE 'forestall\_%' AND pubinsert AND pubupdate
      AND NOT (pubdelete OR pubtruncate OR puballtables)
      AND (cardinality($1) = 0 OR EXISTS (
          SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY($1)))
    ORDER BY 1";

/// Drops those that hold one of `relations`, or all if that is empty. Returns their names.
pub(super) async fn drop_publications(
    client: &Client,
    relations: &[u32],
) -> Result<Vec<String>, SourceError> {
    let rows = Query::new(OURS).oids(relations).all(client).await?;
    let names: Vec<String> = rows.iter().map(|row| row.get(0)).collect();
    if names.is_empty() {
        return Ok(names);
    }
    let quoted: Vec<_> = names.iter().map(|name| quote(name)).collect();
    let sql = format!("DROP PUBLICATION IF EXISTS {}", quoted.join(", "));
    let local = format!("SET LOCAL synchronous_commit = local; {sql}");
    let Err(error) = client.batch_execute(&local).await else { return Ok(names) };
    match error.as_db_error().filter(|error| error.code().code() == "42501") {
        Some(error) => {
            Err(SourceError::Config(format!("{}; have its owner run: {sql}", error.message())))
        }
        None => Err(error.into()),
    }
}
