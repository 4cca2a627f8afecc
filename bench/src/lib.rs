//! Times axum-outbox beside its references, interleaved. `docs/performance.md` gives the method.

mod bound;
mod broker;
mod cases;
mod contender;
mod database;
mod link;
#[cfg(feature = "mongodb")]
mod mongo;
mod ours;
mod references;
mod report;
mod traffic;
mod workloads;

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

pub use self::{
    broker::Publisher,
    contender::{Contender, Service, Sink},
    traffic::{Arrivals, Order},
};
use self::{
    cases::Group,
    report::{Figures, print_group},
};

#[derive(Parser)]
#[command(about = "Times axum-outbox beside its references. Run it through scripts/bench.")]
struct Arguments {
    /// Runs only the groups whose names start with one of these
    groups: Vec<String>,
    /// How often each case runs, in place of its group's 3 to 11 times
    #[arg(long)]
    rounds: Option<usize>,
    /// Lists the groups
    #[arg(long)]
    list: bool,
    /// Runs the case with this label in this process, and prints its raw figures
    #[arg(long)]
    case: Option<String>,
}

/// Runs the benchmark, with `peers` in the groups that compare outboxes.
pub fn main(peers: Vec<&'static dyn Contender>) -> Result<()> {
    let arguments = Arguments::parse();
    let mut groups = cases::groups(&peers);
    if let Some(label) = arguments.case {
        let group = groups
            .iter()
            .find(|group| arguments.groups == [&*group.name])
            .context("no such group")?;
        let case = group.cases.iter().find(|case| case.label == label).context("no such case")?;
        let figures = tokio::runtime::Runtime::new()?.block_on(workloads::run(case))?;
        println!("{}", serde_json::to_string(&figures)?);
        return Ok(());
    }
    let wanted = |group: &Group| arguments.groups.iter().any(|start| group.name.starts_with(start));
    groups.retain(|group| arguments.groups.is_empty() || wanted(group));
    ensure!(!groups.is_empty(), "no group matches: --list shows them");
    for group in &groups {
        if arguments.list {
            println!("{:21}{}", group.name, group.title);
            continue;
        }
        let round = |_| group.cases.iter().map(|case| run_apart(group, &case.label)).collect();
        let rounds = arguments.rounds.unwrap_or(group.rounds()).max(1);
        print_group(group, &(0..rounds).map(round).collect::<Result<Vec<_>>>()?);
    }
    Ok(())
}

/// In a process of its own, so that no case inherits another's tasks or memory.
fn run_apart(group: &Group, label: &str) -> Result<Figures> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args([&group.name, "--case", label]).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{}: {label} failed", group.name);
    let figures = serde_json::from_slice(&output.stdout)?;
    eprintln!("{}: {label}: {figures:.2?}", group.name);
    Ok(figures)
}
