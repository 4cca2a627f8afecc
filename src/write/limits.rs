//! What an `Outbox` refuses, whatever the destination.

use sea_orm::IsolationLevel;

use crate::{HeaderValue, StoredMessage, store::WriteStore};

const MAX_NAME: usize = 255;
const MAX_HEADERS: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct SizeLimits {
    pub(crate) payload: usize,
    pub(crate) transaction: usize,
}

impl Default for SizeLimits {
    fn default() -> Self {
        Self { payload: 8 << 20, transaction: 256 << 20 }
    }
}

impl SizeLimits {
    pub(super) fn check(&self, message: &StoredMessage) -> Result<(), String> {
        let StoredMessage { id, topic, key, payload, properties, .. } = message;
        if payload.len() > self.payload {
            return Err(format!(
                "its payload has {} bytes and the limit is {}: send a reference to the data, or raise `max_payload`",
                payload.len(),
                self.payload
            ));
        }
        if id.is_empty() {
            return Err("its id is empty: leave it unset to get a new one".into());
        }
        check_name("id", id)?;
        check_name("topic", topic)?;
        check_length("key", key.as_deref().unwrap_or_default())?;
        for (what, text) in properties.texts() {
            check_name(what, text)?;
        }
        if properties.headers_size() > MAX_HEADERS {
            return Err(format!(
                "its headers have {} bytes and the limit is {MAX_HEADERS}: move data into the payload",
                properties.headers_size()
            ));
        }
        for (name, value) in properties.all_headers() {
            check_name("header name", name)?;
            match value {
                HeaderValue::Text(text) if text.contains('\0') => {
                    return Err(format!(
                        "its header {name:?} contains NUL: give the value as bytes"
                    ));
                }
                HeaderValue::F64(number) if !number.is_finite() => {
                    return Err(format!(
                        "its header {name:?} is not a finite number: give it as text"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn check_total(&self, bytes: usize) -> Result<(), String> {
        if bytes > self.transaction {
            return Err(format!(
                "the transaction's messages would have {bytes} bytes and the limit is {}: \
                 commit in parts, or raise `max_transaction`",
                self.transaction
            ));
        }
        Ok(())
    }
}

pub(crate) fn check_length(what: &str, text: &str) -> Result<(), String> {
    if text.len() > MAX_NAME {
        return Err(format!(
            "its {what} has {} bytes and the limit is {MAX_NAME}: shorten or hash it",
            text.len()
        ));
    }
    Ok(())
}

pub(crate) fn check_name(what: &str, text: &str) -> Result<(), String> {
    if text.contains('\0') {
        return Err(format!("its {what} contains NUL: remove it"));
    }
    check_length(what, text)
}

pub(crate) fn check_isolation_level<S: WriteStore>(
    level: Option<IsolationLevel>,
) -> Result<(), String> {
    if level.is_some() && !S::HAS_ISOLATION_LEVELS {
        return Err("this database has no isolation levels: leave the level unset".into());
    }
    Ok(())
}
