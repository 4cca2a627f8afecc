//! Reads values as people write them.
//!
//! The environment has only strings, so every value is first made text, whatever its format.

use std::{fmt, num::NonZeroU32, time::Duration};

use bytesize::ByteSize;
use sea_orm::IsolationLevel;
use serde::{Deserializer, de};

use super::Backoff;
use crate::text::bare;

/// Reads a duration such as `5s`, `1.5h`, `2 minutes`, `1h 30m` or `7 days`, in any letter case.
///
/// A number without a unit is refused. `m` and `M` are both minutes.
#[doc(hidden)]
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_lowercase();
    let is_number = |word: &str| word.parse::<f64>().is_ok_and(f64::is_finite);
    let words: Vec<_> = lower.split_whitespace().collect();
    // humantime would take "0", and read "1 30m" as 130 minutes.
    let lacks_unit = words.iter().enumerate().any(|(index, word)| {
        is_number(word) && !words.get(index + 1).is_some_and(|w| w.starts_with(char::is_alphabetic))
    });
    if lacks_unit {
        return Err(format!("{text:?} needs a unit, as in \"500ms\", \"30s\", \"5m\" or \"7d\""));
    }
    let known_units = lower.replace("milliseconds", "ms").replace("millisecond", "ms");
    humantime::parse_duration(&known_units).map_err(|cause| {
        format!("{text:?} is not a duration such as \"30s\" or \"1h 30m\": {cause}")
    })
}

/// Reads a number from 0 to 1, as the jitter is.
#[doc(hidden)]
pub fn parse_fraction(text: &str) -> Result<f64, String> {
    let fraction = text.trim().parse().ok().filter(|number| (0.0..=1.0).contains(number));
    fraction.ok_or_else(|| format!("{text:?} is not a number from 0 to 1"))
}

fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes
        .filter(|bytes| *bytes > 0)
        .ok_or_else(|| format!("{text:?} is not a size above zero, such as \"8 MiB\" or \"500kB\""))
}

fn parse_count(text: &str) -> Result<NonZeroU32, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number from 1 to {}", u32::MAX))
}

fn parse_boolean(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

fn parse_isolation_level(text: &str) -> Result<IsolationLevel, String> {
    let choices = [
        ("read uncommitted", IsolationLevel::ReadUncommitted),
        ("read committed", IsolationLevel::ReadCommitted),
        ("repeatable read", IsolationLevel::RepeatableRead),
        ("serializable", IsolationLevel::Serializable),
    ];
    choose(text, "an isolation level", &choices)
}

/// Finds a name, whatever its letter case and whatever is between its words.
pub(super) fn choose<T: Copy>(text: &str, what: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let letters = |name: &str| name.replace([' ', '_', '-'], "").to_lowercase();
    let found = choices.iter().find(|(name, _)| letters(name) == letters(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{text:?} is not {what}: use one of {}", names.join(", "))
    })
}

/// Defines the functions for `deserialize_with`. An empty value, as in `NAME=`, is not set.
macro_rules! readers {
    ($($name:ident: $type:ty = $parse:expr;)+) => {$(
        pub(super) fn $name<'de, D: Deserializer<'de>>(from: D) -> Result<Option<$type>, D::Error> {
            let text = text(from)?;
            let text = text.as_deref().map(bare).filter(|text| !text.is_empty());
            text.map($parse).transpose().map_err(de::Error::custom)
        }
    )+};
}

readers! {
    backoff: Backoff = str::parse;
    boolean: bool = parse_boolean;
    count: NonZeroU32 = parse_count;
    duration: Duration = parse_duration;
    fraction: f64 = parse_fraction;
    isolation_level: IsolationLevel = parse_isolation_level;
    name: String = str::parse;
    size: usize = parse_size;
}

fn text<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    from.deserialize_any(AsText)
}

struct AsText;

macro_rules! visit_as_text {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E>(self, value: $type) -> Result<Self::Value, E> {
            Ok(Some(value.to_string()))
        }
    )+};
}

impl<'de> de::Visitor<'de> for AsText {
    type Value = Option<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, a number or a boolean")
    }

    visit_as_text!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        text(from)
    }
}
