//! Joins the MPI job, and leads it or follows.

use std::ffi::OsString;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ettin_model::Blueprint;
use ettin_ops::Precision;
use ettin_ranks::{Identity, Link, Lost, Mpi};

use super::{Part, team};
use crate::commands::Command;
use crate::memory::Guard;
use crate::report;

pub fn run(command: Command, words: &[OsString], count: usize) -> Result<()> {
    let part = command.part()?;
    let on_loss = |Lost(cause): &Lost| report::note(format_args!("error: {cause}; the job is ending"));
    let mpi = Mpi::join(on_loss).map_err(|Lost(cause)| anyhow!(cause))?;
    ensure!(
        mpi.ranks() == count,
        "the {count} ranks did not find each other; start them with Open MPI's mpirun"
    );
    if mpi.rank() > 0 {
        follow(&*mpi, part);
        // The link's own thread says why, and ends the process.
        loop {
            std::thread::park();
        }
    }
    team::LINK.get_or_init(|| mpi.clone());
    let result = command.run(words);
    if !mpi.leave() && result.is_ok() {
        bail!("the job has ended, because a rank was lost");
    }
    result
}

/// Whatever goes wrong is told to rank 0, which reports it.
fn follow(link: &dyn Link, Part { model, synthetic, compute, threads }: Part) {
    let explain = |error: anyhow::Error| report::causes(&error);
    let files = synthetic.is_none().then(|| model.open()).transpose().map_err(explain);
    let checked = files.as_ref().map_err(String::clone).and_then(|files| {
        let of_files = || Ok(Blueprint::new(files.as_ref().context("there is no model")?)?);
        let blueprint = synthetic.map_or_else(of_files, Ok).map_err(explain)?;
        Ok((Identity::new(&blueprint, files.as_ref()), blueprint))
    });
    let mut threads = threads.iter().copied().cycle();
    let mut open = |precision: Precision| -> Result<_> {
        let processor = compute.processor(threads.next())?;
        let device = processor.open(precision)?;
        let offer = Guard::new(&compute.memory, &processor).offer(&processor, device.as_ref());
        Ok((device, offer))
    };
    let source = checked.as_ref().map(|(identity, blueprint)| (blueprint, identity.clone()));
    ettin_ranks::follow(link, source.map_err(String::clone), &mut |precision| {
        open(precision).map_err(explain)
    });
}
