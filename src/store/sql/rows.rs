//! Reads a row of the messages table.

use std::sync::Arc;

use sea_orm::{DbErr, QueryResult};

use super::{cells::Cells, dialect::Dialect};
use crate::{
    StoredMessage,
    store::{Partitions, Row},
    time::from_millis,
};

/// How many columns [`columns`] selects.
pub(super) const COLUMNS: usize = 14;

/// The columns that [`read_ready`] expects, given the expression for the payload.
pub(super) fn ready_columns(payload: &str) -> String {
    format!(
        "id, partition_id, message_id, topic, message_key, created_at, queued_at, size, \
         properties, {payload}"
    )
}

/// The columns that [`read`] expects, with the payload only where `with_payload` holds.
pub(super) fn columns(dialect: &Dialect, with_payload: &str) -> String {
    format!(
        "{}, state, CASE WHEN held_key IS NULL THEN 0 ELSE 1 END, failures, retried_ms",
        ready_columns(&dialect.payload_if(with_payload, false))
    )
}

pub(super) struct ReadRow {
    pub(super) row: Row,
    pub(super) size: usize,
    pub(super) has_payload: bool,
}

/// A row that is known to be ready, and so has no history.
pub(super) fn read_ready(result: &QueryResult) -> Result<ReadRow, DbErr> {
    let cells = Cells(result);
    let number = |index| cells.number(index).map(Option::unwrap_or_default);
    let (created_at_ms, payload) = (number(5)?, cells.bytes(9)?);
    let has_payload = payload.is_some();
    let mut message = StoredMessage {
        position: number(0)?,
        id: cells.text(2)?.unwrap_or_default(),
        created_at_ms,
        queued_at_ms: cells.number(6)?.unwrap_or(created_at_ms),
        payload: payload.unwrap_or_default().into(),
        ..Default::default()
    };
    // A row written by other means must not stop the rows around it.
    let unreadable = read_content(cells, &mut message).err();
    let size = (number(7)?.max(0) as usize).max(message.payload.len());
    let row = Row {
        unreadable: unreadable.map(|fault| format!("the row is unreadable: {fault}")),
        ..Row::ready(Arc::new(message), number(1)? as u8 % Partitions::COUNT)
    };
    Ok(ReadRow { row, size, has_payload })
}

pub(super) fn read(result: &QueryResult) -> Result<ReadRow, DbErr> {
    let (cells, mut read) = (Cells(result), read_ready(result)?);
    let number = |index| cells.number(index).map(Option::unwrap_or_default);
    read.row.state = cells.text(10)?.unwrap_or_default().parse()?;
    read.row.holds_key = number(11)? != 0;
    Arc::make_mut(&mut read.row.message).failures = number(12)?.try_into().unwrap_or_default();
    read.row.retried_for = from_millis(number(13)?);
    Ok(read)
}

fn read_content(cells: Cells, message: &mut StoredMessage) -> Result<(), &'static str> {
    let key = cells.bytes(4).map_err(|_| "its key is not bytes")?;
    message.key = key.map(String::from_utf8).transpose().map_err(|_| "its key is not UTF-8")?;
    message.topic = cells.text(3).ok().flatten().ok_or("its topic is not text")?;
    let json = cells.text(8).map_err(|_| "its properties are not text")?;
    json.map_or(Ok(()), |json| message.properties.read_stored(&json))
}
