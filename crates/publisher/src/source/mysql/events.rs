//! Turns binlog events into the followed table's ids. An event that could hide a row is an error.

use mysql_async::BinlogStream;
use mysql_async::binlog::events::{
    Event, EventData, QueryEvent, RotateEvent, RowsEventData, TableMapEvent,
};

use super::rows::new_values;
use super::server::BinlogPosition;
use super::statement::may_change;
use super::table::Table;
use crate::source::SourceError;

// By number, since the driver has no names for MariaDB's events.
const QUERY: u8 = 2;
const ROTATE: u8 = 4;
/// Writes and updates in both versions, and MySQL's partial updates of JSON.
const NEW_ROWS: [u8; 5] = [23, 24, 30, 31, 39];
/// These tell that the server is there, and are not in the file.
const HEARTBEATS: [u8; 2] = [27, 41];
/// The format, commits, table maps, deletes, the text beside row events, GTIDs and XA prepares. From
/// 160 on they are MariaDB's: that text, checkpoints, GTIDs and the start of encryption.
const WITHOUT_NEW_ROWS: [u8; 16] =
    [15, 16, 19, 25, 32, 29, 33, 34, 35, 42, 38, 160, 161, 162, 163, 164];
/// The flag of an event that the server made for this stream alone.
const ARTIFICIAL: u16 = 0x20;

pub(super) struct BinlogDecoder {
    pub(super) table: Table,
    /// Whether the server takes table names in any case.
    pub(super) folds_names: bool,
    /// The end of the last event that was decoded.
    pub(super) position: BinlogPosition,
}

impl BinlogDecoder {
    /// The ids of the rows that the stream's newest event inserts or updates.
    pub(super) fn decode(
        &mut self,
        event: &Event,
        stream: &BinlogStream,
    ) -> Result<Vec<Vec<u8>>, SourceError> {
        let header = event.header();
        let mut ids = Vec::new();
        match header.event_type_raw() {
            kind if HEARTBEATS.contains(&kind) => return Ok(ids),
            ROTATE if header.flags_raw() & ARTIFICIAL != 0 => return Ok(ids),
            ROTATE => {
                let rotate: RotateEvent<'_> = event.read_event().map_err(unreadable)?;
                let next = BinlogPosition::new(&rotate.name(), rotate.position());
                self.position = next.ok_or_else(|| unreadable("a file's name has no number"))?;
                return Ok(ids);
            }
            QUERY => self.check_statement(&event.read_event().map_err(unreadable)?)?,
            kind if NEW_ROWS.contains(&kind) => {
                let Some(EventData::RowsEvent(rows)) = event.read_data().map_err(unreadable)?
                else {
                    return Err(unreadable("a row event has no rows"));
                };
                let map = stream.get_tme(rows.table_id());
                let map = map.ok_or_else(|| unreadable("a row event names no table"))?;
                if self.is_followed(map) {
                    ids = self.ids(&rows, map)?;
                }
            }
            kind if WITHOUT_NEW_ROWS.contains(&kind) => {}
            kind => {
                return Err(SourceError::Transient(format!(
                    "the binlog has an event of type {kind}, which may hide rows; keep \
                     binlog_format = ROW, without compression, in every session"
                )));
            }
        }
        // Some events give no offset, which shows as 0.
        self.position.offset = self.position.offset.max(header.log_pos().into());
        Ok(ids)
    }

    /// The message never quotes the statement, which may hold the application's data.
    fn check_statement(&self, query: &QueryEvent<'_>) -> Result<(), SourceError> {
        let table = &self.table;
        if may_change(query.query_raw(), query.schema_raw(), &table.schema, &table.name) {
            return Err(SourceError::Transient(format!(
                "{table} may have been changed by DDL, or by a session whose binlog_format is not ROW"
            )));
        }
        Ok(())
    }

    fn is_followed(&self, map: &TableMapEvent<'_>) -> bool {
        let is_same =
            |a: &str, b: &str| a == b || (self.folds_names && a.to_lowercase() == b.to_lowercase());
        is_same(&map.table_name(), &self.table.name)
            && is_same(&map.database_name(), &self.table.schema)
    }

    fn ids(
        &self,
        rows: &RowsEventData<'_>,
        map: &TableMapEvent<'_>,
    ) -> Result<Vec<Vec<u8>>, SourceError> {
        let index = self.table.column_index;
        let present = rows.columns_after_image();
        if !present.is_some_and(|bits| bits.get(index).is_some_and(|bit| *bit)) {
            return Err(SourceError::Transient(format!(
                "a row of {} came without its key; keep binlog_row_image = FULL in every session",
                self.table
            )));
        }
        let values = new_values(rows, map, index);
        let values = values.ok_or_else(|| unreadable("a row has a column of an unknown type"))?;
        let ids = values.iter().map(|value| self.table.storage.streamed_ids(value));
        let ids = ids.collect::<Option<Vec<_>>>();
        Ok(ids.ok_or_else(|| unreadable("a key is not of its column's type"))?.concat())
    }
}

pub(super) fn unreadable(why: impl std::fmt::Display) -> SourceError {
    SourceError::Transient(format!("the binlog cannot be read: {why}"))
}
