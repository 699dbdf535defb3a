//! The thread that calls MPI. It polls, with naps that grow while nothing happens.

use std::time::{Duration, Instant};

use super::calls::{Tag, Transfer, World};
use super::watch::{HEARTBEAT, Warning};
use super::{Mpi, exit_now};
use crate::{Link, Lost};

/// A nap is this many times shorter than the wait so far, which is all that it can add to a step.
const NAPS_PER_WAIT: u32 = 256;
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// While this rank computes and a message is partly across, which moves only when both ends call MPI.
const MOVING_NAP: Duration = Duration::from_micros(250);

struct Carrier<'a> {
    mpi: &'a Mpi,
    world: World,
    outgoing: Vec<Option<Transfer>>,
    incoming: Option<Transfer>,
    /// Empty messages, in either direction.
    signals: Vec<Option<Transfer>>,
    watched: Vec<usize>,
    last_beat: Instant,
    warning: Warning,
    has_said_farewell: bool,
}

/// Carries messages until the job is over.
pub fn carry(mpi: &Mpi, world: World) {
    let watched = mpi.mail().heard.iter().map(|&(rank, _)| rank).collect();
    let (outgoing, incoming, signals, warning, has_said_farewell) = Default::default();
    let last_beat = Instant::now();
    let mut carrier =
        Carrier { mpi, world, outgoing, incoming, signals, watched, last_beat, warning, has_said_farewell };
    while mpi.mail().lost.is_none() {
        match carrier.turn() {
            Ok(true) => std::thread::park_timeout(carrier.nap()),
            Ok(false) => {
                carrier.world.finish();
                if mpi.rank > 0 {
                    exit_now(0);
                }
                mpi.mail().has_left = true;
                return mpi.changed.notify_all();
            }
            Err(lost) => mpi.abandon(&lost),
        }
    }
}

impl Carrier<'_> {
    /// Says whether the job goes on.
    fn turn(&mut self) -> Result<bool, Lost> {
        let &Mpi { rank, ranks, .. } = self.mpi;
        // Writing to a dead rank would block this thread, and then the living could not be told from it.
        let may_send = !self.warning.is_fresh();
        while may_send && let Some(message) = { self.mpi.mail().unsent.pop_front() } {
            self.outgoing.push(Some(self.world.send(message, (rank + 1) % ranks, Tag::Ring)?));
        }
        if self.incoming.is_none() {
            self.incoming = self.world.receive((rank + ranks - 1) % ranks, Tag::Ring, || self.mpi.blank())?;
        }
        if let Some(message) = self.world.test(&mut self.incoming)? {
            self.mpi.mail().arrived.push_back(message);
            self.mpi.changed.notify_all();
        }
        for transfer in &mut self.outgoing {
            self.world.test(transfer)?.into_iter().for_each(|message| self.mpi.recycle(message));
        }
        self.signals.iter_mut().try_for_each(|transfer| self.world.test(transfer).map(drop))?;
        self.outgoing.retain(Option::is_some);
        self.signals.retain(Option::is_some);

        if self.has_said_farewell {
            return Ok(!self.signals.is_empty());
        }
        if may_send && self.mpi.mail().is_leaving {
            self.has_said_farewell = true;
            self.signal(Tag::Farewell)?;
        } else if self.last_beat.elapsed() >= HEARTBEAT {
            self.last_beat = Instant::now();
            for place in 0..self.watched.len() {
                if self.hear(self.watched[place], Tag::Heartbeat)? {
                    self.mpi.mail().heard[place].1 = Instant::now();
                }
            }
            self.has_said_farewell = rank > 0 && self.hear(0, Tag::Farewell)?;
            if may_send && !self.has_said_farewell {
                self.signal(Tag::Heartbeat)?;
            }
        }
        Ok(true)
    }

    /// Sends an empty message to each rank that watches this one.
    fn signal(&mut self, tag: Tag) -> Result<(), Lost> {
        for &rank in &self.watched {
            self.signals.push(Some(self.world.send(Vec::new(), rank, tag)?));
        }
        Ok(())
    }

    /// Takes any such messages from `rank`, and says whether there were some.
    fn hear(&mut self, rank: usize, tag: Tag) -> Result<bool, Lost> {
        let before = self.signals.len();
        while let Some(transfer) = self.world.receive(rank, tag, Vec::new)? {
            self.signals.push(Some(transfer));
        }
        Ok(self.signals.len() > before)
    }

    fn nap(&self) -> Duration {
        let mail = self.mpi.mail();
        match (
            mail.awaited.filter(|_| mail.arrived.is_empty()),
            self.incoming.is_some() || !self.outgoing.is_empty(),
        ) {
            (Some(_), true) => SHORTEST_NAP,
            (Some(since), false) => (since.elapsed() / NAPS_PER_WAIT).clamp(SHORTEST_NAP, LONGEST_NAP),
            (None, true) => MOVING_NAP,
            (None, false) => LONGEST_NAP,
        }
    }
}
