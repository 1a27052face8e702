//! A column of a MySQL or MariaDB table: scanned, and followed through the binlog.

mod connect;
mod events;
mod follow;
mod key;
mod rows;
mod scan;
mod server;
mod statement;
mod table;

use forestall_filter::KeyType;

use super::url::ServerUrl;
use super::{Condition, Database, IdSink, SourceError};
use connect::Connector;
use table::Table;

pub(super) struct Mysql {
    connector: Connector,
    schema: String,
    table: String,
    column: String,
    condition: Option<Condition>,
    key_type: KeyType,
}

impl Mysql {
    pub(super) fn new(url: ServerUrl, database: &Database<'_>) -> Result<Mysql, String> {
        let (schema, table) = database.table.split_once('.').unwrap_or((&url.path, database.table));
        if schema.is_empty() {
            return Err(connect::URL_ADVICE.to_owned());
        }
        Ok(Mysql {
            schema: schema.trim_matches('`').to_owned(),
            table: table.trim_matches('`').to_owned(),
            column: database.column.trim_matches('`').to_owned(),
            condition: database.condition.cloned(),
            key_type: database.key_type,
            connector: Connector::new(url, database)?,
        })
    }

    pub(super) async fn scan(&self, take: IdSink<'_>) -> Result<(), SourceError> {
        let mut session = self.connector.connect().await?;
        server::check_standalone(&mut session).await?;
        server::check_primary(&mut session).await?;
        let table = Table::inspect(&mut session, self).await?;
        scan::read(&mut session, &table, Condition::sql(self.condition.as_ref()), take).await?;
        // Pages cover every key only if the keys kept one order throughout.
        if Table::inspect(&mut session, self).await? != table {
            return Err(SourceError::Transient(format!("{table} was altered during the scan")));
        }
        Ok(())
    }
}
