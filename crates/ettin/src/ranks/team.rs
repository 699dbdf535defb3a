//! Fits a model to all the ranks' memory, and loads it on them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Options, Share, Split};
use ettin_ops::{Device, Precision};
use ettin_ranks::{Identity, Link, Offer, Pipeline, Team};
use ettin_vulkan::Kind;

use crate::devices::Processor;
use crate::memory::{self, Guard};
use crate::report::{self, count, size};

/// Set on rank 0 of a job of several.
pub(super) static LINK: OnceLock<Arc<dyn Link>> = OnceLock::new();

impl Guard {
    /// What this rank has for a model.
    pub fn offer(&self, processor: &Processor, device: &dyn Device) -> Offer {
        let is_bound = std::env::var_os("OMPI_MCA_orte_bound_at_launch").is_some();
        if is_bound && matches!(processor, Processor::Cpu { .. }) && ettin_cpu::default_threads() == 1 {
            report::note("warning: mpirun has bound this rank to one core; give it --bind-to none");
        }
        // Ranks share a card's memory only if they were given the same one.
        let card = match processor {
            Processor::Gpu(gpu, settings) if gpu.kind == Kind::Discrete => {
                format!("GPU {:?}", settings.adapter)
            }
            _ => String::new(),
        };
        // Two boxes may well have the same host name.
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let machine = boot.ok().filter(|_| !self.is_given()).map(|boot| boot + &card);
        Offer { member: self.member(), machine, device: device.describe(), layout: device.state_layout() }
    }

    /// The same with the other ranks' memory, if there are any, once they have shown that they have this model.
    pub fn with_ranks(
        self,
        (plain, checkpoint): (&Blueprint, Option<&Checkpoint>),
        (processor, device): (&Processor, &dyn Device),
        precision: Precision,
    ) -> Result<Self> {
        let Some(link) = LINK.get() else { return Ok(self) };
        let (identity, offer) = (Identity::new(plain, checkpoint), self.offer(processor, device));
        Ok(self.with_team(Team::gather(link.clone(), identity, precision, offer)?))
    }
}

/// Names the form of a sequence's state, which over ranks is each one's part in turn.
pub fn state_layout(
    guard: &Guard,
    blueprint: &Blueprint,
    options: &Options,
    device: &dyn Device,
) -> Result<String> {
    let Some(team) = guard.team() else { return Ok(device.state_layout()) };
    let shares = Split::new(blueprint, &team.members())?.shares(options)?;
    let name = |((_, share), offer): (&(Options, Share), &Offer)| {
        format!("{} {}-{}", offer.layout, share.cut().start, share.cut().end)
    };
    Ok(Vec::from_iter(shares.iter().zip(team.offers()).map(name)).join(", "))
}

/// Loads a checked model with the options that the team's guard fitted, and logs what each rank takes.
pub fn load(
    team: &Arc<Team>,
    blueprint: &Blueprint,
    options: &Options,
    device: Box<dyn Device>,
    on_progress: &dyn Fn(f32),
) -> Result<Pipeline> {
    let (started, spec, members) = (Instant::now(), blueprint.spec(), team.members());
    let pipeline = team.load(blueprint, options, device, on_progress)?;
    let plan = blueprint.plan(options)?;
    report::note(format_args!(
        "loaded {} ({} parameters) in {:.1} s on {} ranks, with {} tokens of context",
        spec.architecture,
        count(blueprint.parameters()),
        started.elapsed().as_secs_f32(),
        members.len(),
        plan.context_len,
    ));
    let split = Split::new(blueprint, &members)?;
    for (rank, (options, share)) in split.shares(options)?.into_iter().enumerate() {
        report::note(format_args!(
            "rank {rank}: {} on {}; budget {}; plan {}",
            layer_names(&share),
            team.offers()[rank].device,
            size(members[rank].budget_bytes),
            memory::describe(&split.plan(&options, share)?),
        ));
    }
    crate::load::warn_of_context(spec, &plan);
    Ok(pipeline)
}

fn layer_names(share: &Share) -> String {
    let span = |first: usize, end: usize| {
        if first + 1 == end { first.to_string() } else { format!("{first} to {}", end - 1) }
    };
    match (share, share.cut()) {
        (Share::Inner(_), own) if own.len() == 1 => format!("layer {}", own.start),
        (Share::Inner(_), own) => format!("layers {}", span(own.start, own.end)),
        (_, lent) if lent.start == 0 => format!("layer {}", lent.end),
        (_, lent) => format!("layers {} and {}", span(0, lent.start), lent.end),
    }
}
