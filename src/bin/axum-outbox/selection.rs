//! The options that pick messages.

use std::collections::HashSet;

use axum_outbox::admin::{Filter, State};
use clap::Args;

use crate::failure::{Failure, Outcome};

#[derive(Args)]
pub(crate) struct Selection {
    /// Only the messages with these ids
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    #[arg(long, value_delimiter = ',', help = state_help())]
    state: Vec<State>,
    /// Only messages with this topic
    #[arg(long)]
    topic: Option<String>,
    /// Only messages with this key
    #[arg(long)]
    key: Option<String>,
    /// Only messages for this destination
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
}

fn state_help() -> String {
    let names = Vec::from_iter(State::ALL.iter().map(|state| state.as_str())).join(", ");
    format!("Only messages in this state; give several with commas: {names}")
}

impl Selection {
    /// One filter for each id, so that no row matches two. Without ids, one filter.
    pub(crate) fn filters(self) -> Vec<Filter> {
        let mut filter = Filter::all();
        filter.states = self.state;
        filter.topic = self.topic;
        filter.key = self.key;
        filter.destination = self.destination;
        if self.ids.is_empty() {
            return vec![filter];
        }
        let mut seen = HashSet::new();
        self.ids.iter().filter(|id| seen.insert(*id)).map(|id| filter.clone().id(id)).collect()
    }
}

// A selection to act on, where a forgotten filter must not mean everything.
#[derive(Args)]
pub(crate) struct Target {
    #[command(flatten)]
    selection: Selection,
    /// Every message, when no id or filter is given
    #[arg(long)]
    all: bool,
}

impl Target {
    pub(crate) fn filters(self) -> Outcome<Vec<Filter>> {
        let filters = self.selection.filters();
        if filters == [Filter::all()] && !self.all {
            return Err(Failure::usage(
                "say which messages: give ids, --state, --topic, --key or --destination, or --all",
            ));
        }
        Ok(filters)
    }
}
