//! Values written into a script, and conditions on lists of them.

use std::fmt::{Display, Write};

use sea_orm::DatabaseBackend::{MySql, Postgres, Sqlite};

use super::Dialect;
use crate::store::State;

/// This many positions in a row are left out as a range, and this many are looked for as one.
const LONG_RUN: usize = 256;
const SHORT_RUN: usize = 32;

impl Dialect {
    /// A literal for any bytes. Hexadecimal needs no escaping, whatever the server's settings.
    pub(in crate::store::sql) fn bytes(&self, bytes: impl AsRef<[u8]>) -> String {
        match self.backend {
            Postgres => format!("E'\\\\x{}'::bytea", hex::encode(bytes)),
            _ => format!("X'{}'", hex::encode(bytes)),
        }
    }

    /// A literal for any text. Only characters that mean nothing to SQL are written as they are.
    pub(in crate::store::sql) fn text(&self, text: &str) -> String {
        if is_plain(text) {
            return format!("'{text}'");
        }
        // PostgreSQL's text cannot hold NUL.
        let bytes = self.bytes(text.replace('\0', "\u{FFFD}"));
        match self.backend {
            MySql => format!("_utf8mb4 {bytes}"),
            Sqlite => format!("CAST({bytes} AS TEXT)"),
            _ => format!("convert_from({bytes}, 'UTF8')"),
        }
    }

    /// A derived table with one row for each value, in a column named `column1`.
    pub(in crate::store::sql) fn rows_of_bytes(
        &self,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> String {
        let literals = values.into_iter().map(|value| self.bytes(value));
        if self.backend == MySql {
            // MySQL and MariaDB do not agree on VALUES.
            let selects: Vec<_> =
                literals.map(|value| format!("SELECT {value} AS column1")).collect();
            return format!("({})", selects.join(" UNION ALL "));
        }
        format!("(VALUES {})", list(literals.map(|value| format!("({value})"))))
    }

    /// A text column, to be compared exactly. MySQL's collation ignores spaces at the end.
    pub(in crate::store::sql) fn exact(&self, column: &str) -> String {
        if self.backend == MySql { format!("CAST({column} AS BINARY)") } else { column.into() }
    }

    /// Whether `column` is among `positions`.
    pub(in crate::store::sql) fn among(
        &self,
        column: &str,
        positions: impl IntoIterator<Item = i64>,
    ) -> String {
        match self.backend {
            // One array constant parses much faster than a list of constants.
            Postgres => format!("{column} = ANY('{{{}}}'::bigint[])", list(positions)),
            _ => format!("{column} IN ({})", list(positions)),
        }
    }

    /// Whether the row at hand is at one of `positions`, which rise, in the form that finds them
    /// soonest. `all_there` says that none of these rows is likely to be gone.
    pub(in crate::store::sql) fn at(&self, positions: &[i64], all_there: bool) -> String {
        let listed = |positions: &[i64]| self.among("id", positions.iter().copied());
        if self.backend == MySql {
            // InnoDB waits for any row that an open transaction has in a range, or next after it.
            // So a range has no gaps, and leaves the last of its run to the list.
            let (runs, mut single) =
                runs(positions, if all_there { SHORT_RUN } else { usize::MAX });
            single.extend(runs.iter().map(|(_, last)| last));
            let range =
                |(first, last): &(i64, i64)| format!("id BETWEEN {first} AND {} OR ", last - 1);
            return format!("({}{})", runs.iter().map(range).collect::<String>(), listed(&single));
        }
        let [first, .., last] = *positions else { return listed(positions) };
        let (span, count) = (last.abs_diff(first) + 1, positions.len() as u64);
        if span > 2 * count {
            return listed(positions);
        }
        let gaps = (span > count).then(|| format!(" AND {}", unplanned(&listed(positions))));
        format!("id BETWEEN {first} AND {last}{}", gaps.unwrap_or_default())
    }

    /// Whether `column` is among `texts`.
    pub(in crate::store::sql) fn among_texts<'a>(
        &self,
        column: &str,
        texts: impl Iterator<Item = &'a str> + Clone,
    ) -> String {
        if self.backend == Postgres && texts.clone().all(|text| !text.is_empty() && is_plain(text))
        {
            // In half the time that an array constant takes to parse.
            let joined = list(texts);
            return format!("{column} = ANY(string_to_array('{joined}' COLLATE \"C\", ','))");
        }
        format!("{column} IN ({})", list(texts.map(|text| self.text(text))))
    }

    /// A condition, starting with AND, that leaves out rows by position.
    pub(in crate::store::sql) fn except(&self, positions: &[i64]) -> String {
        let (runs, single) = runs(positions, LONG_RUN);
        let range = |(first, last)| format!(" AND id NOT BETWEEN {first} AND {last}");
        let ranges: String = runs.into_iter().map(range).collect();
        match self.backend {
            _ if single.is_empty() => ranges,
            Postgres => {
                let others = format!("id <> ALL('{{{}}}'::bigint[])", list(single));
                format!("{ranges} AND {}", unplanned(&others))
            }
            // The sum keeps the planner from making a range of each gap.
            _ => format!("{ranges} AND id + 0 NOT IN ({})", list(single)),
        }
    }
}

/// Splits rising positions into the first and last of each run of `least` or more, and the others.
fn runs(positions: &[i64], least: usize) -> (Vec<(i64, i64)>, Vec<i64>) {
    let (mut runs, mut single) = (Vec::new(), Vec::new());
    for run in positions.chunk_by(|a, b| a + 1 == *b) {
        match *run {
            [first, .., last] if run.len() >= least => runs.push((first, last)),
            _ => single.extend(run),
        }
    }
    (runs, single)
}

fn is_plain(text: &str) -> bool {
    let plain =
        |byte: u8| byte.is_ascii_alphanumeric() | matches!(byte, b'-' | b'_' | b'.' | b':' | b' ');
    // Without an early exit, many bytes are checked at once.
    text.bytes().fold(true, |all, byte| all & plain(byte))
}

/// Hides a condition from the planner, which then picks no index for it, and does not weigh up each
/// value of a long list.
pub(in crate::store::sql) fn unplanned(condition: &str) -> String {
    format!("coalesce({condition}, false)")
}

/// Whether the row at hand is in one of `states`.
pub(in crate::store::sql) fn in_states(states: &[State]) -> String {
    format!("state IN ({})", list(states.iter().map(|state| format!("'{state}'"))))
}

/// Joins items with commas.
pub(in crate::store::sql) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut list = String::new();
    for item in items {
        let separator = if list.is_empty() { "" } else { "," };
        write!(list, "{separator}{item}").expect("writing to a string");
    }
    list
}
