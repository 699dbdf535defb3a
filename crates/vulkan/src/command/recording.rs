//! Puts barriers and submits between dispatches.

use super::dispatch::races;
use super::{Command, Dispatch, MAX_JOBS, Order, Region};

/// The estimated time after which a submit ends. The kernel resets a GPU whose job takes 2 s.
const SUBMIT_SECONDS: f32 = 0.2;

/// Commands that have yet to run.
#[derive(Default)]
pub struct Recording {
    pub commands: Vec<Command>,
    /// Those since the last barrier.
    accesses: Vec<(Region, bool)>,
    submit_seconds: f32,
}

impl Recording {
    pub fn push(&mut self, dispatch: &Dispatch) {
        self.push_parts(dispatch.command, [dispatch].into_iter(), Region::default());
    }

    /// Records one dispatch for jobs that can join, whose parts' arguments are in `table`.
    pub fn push_jobs<'a>(&mut self, jobs: impl Iterator<Item = &'a [Dispatch]> + Clone, table: Region) {
        let first = jobs.clone().next().expect("there is a job")[0].command;
        let extras = jobs.clone().fold(0, |extras, job| extras | job[0].kernel().extras());
        let mut joined = Dispatch::new(first.kernel.with_extras(extras), [0; 3]).read(table);
        let (mut rest, mut groups, mut parts) = (jobs.clone(), 0, 0);
        for _ in 0..MAX_JOBS {
            if let Some(job) = rest.next() {
                (groups, parts) = (groups + job[0].groups()[1], parts + job.len());
            }
            joined = joined.word(groups as usize).word(parts);
        }
        let command = Command { groups: [first.groups[0], groups, first.groups[2]], ..joined.command };
        self.push_parts(command, jobs.flatten(), table);
    }

    fn push_parts<'a>(
        &mut self,
        command: Command,
        parts: impl Iterator<Item = &'a Dispatch> + Clone,
        table: Region,
    ) {
        let seconds = parts.clone().map(Dispatch::seconds).sum();
        let (accesses, table) = (parts.clone().map(Dispatch::accesses), [(table, false)]);
        let order = if self.commands.is_empty() || self.submit_seconds + seconds > SUBMIT_SECONDS {
            self.submit_seconds = 0.0;
            Order::Submit
        } else if races(&table, &self.accesses)
            || accesses.clone().any(|accesses| races(accesses, &self.accesses))
        {
            Order::Barrier
        } else {
            Order::Free
        };
        if order != Order::Free {
            self.accesses.clear();
        }
        self.accesses.extend(accesses.flatten().copied().chain(table));
        self.submit_seconds += seconds;
        let bytes = parts.clone().map(|part| part.total_cost().bytes).sum();
        let matrix_products = parts.clone().map(|part| part.total_cost().matrix_products).sum();
        let weights = parts.map(|part| part.command.weights).sum();
        self.commands.push(Command { order, seconds, bytes, weights, matrix_products, ..command });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Cost;
    use crate::{Kernel, Shader};

    fn dispatch() -> Dispatch {
        Dispatch::new(Kernel::new(Shader::ALL[0], 64, &[]), [1; 3])
    }

    /// A software driver runs dispatches in order, and so would hide a missing barrier.
    #[test]
    fn a_barrier_stands_exactly_where_a_byte_would_be_raced_for() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut recording, mut barriers) = (Recording::default(), 0);
        // For each byte, whether it was read and written since the last barrier.
        let mut bytes = [[false; 2]; 96];
        for index in 0..2000 {
            let accesses: Vec<_> = (0..rng.usize(..4))
                .map(|_| (Region { address: rng.u64(..90), len: rng.usize(..6) }, rng.u8(..3) == 0))
                .collect();
            let touched = || {
                accesses.iter().flat_map(|&(region, written)| {
                    (region.address..region.end()).map(move |at| (at as usize, written))
                })
            };
            let races = touched().any(|(at, written)| bytes[at][1] || written && bytes[at][0]);
            recording.push(&accesses.iter().fold(dispatch(), |dispatch, &(region, written)| {
                if written { dispatch.write(region) } else { dispatch.read(region) }
            }));
            assert_eq!(recording.commands[index].order != Order::Free, races || index == 0, "{index}");
            if races {
                (bytes, barriers) = ([[false; 2]; 96], barriers + 1);
            }
            touched().for_each(|(at, written)| bytes[at][usize::from(written)] = true);
        }
        assert!((100..1000).contains(&barriers), "{barriers}");
    }

    #[test]
    fn a_barrier_heeds_every_job_and_their_table() {
        let [table, first, second] = [0, 8, 16].map(|address| Region { address, len: 8 });
        let jobs = [dispatch().read(first), dispatch().read(second)];
        for (written, order) in
            [(table, Order::Barrier), (second, Order::Barrier), (Region::default(), Order::Free)]
        {
            let mut recording = Recording::default();
            recording.push(&dispatch().write(written));
            recording.push_jobs(jobs.chunks(1), table);
            recording.push(&dispatch().write(written));
            assert!(recording.commands[1..].iter().all(|command| command.order == order), "{written:?}");
        }
    }

    #[test]
    fn submits_end_before_their_time_is_up() {
        let mut recording = Recording::default();
        let cost = Cost { bytes: 4_000_000_000, ..Cost::default() };
        (0..5).for_each(|_| recording.push(&dispatch().cost(cost)));
        let starts: Vec<_> =
            recording.commands.iter().map(|command| command.order == Order::Submit).collect();
        assert_eq!(starts, [true, false, true, false, true]);
    }
}
