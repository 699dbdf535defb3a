//! The ring over Open MPI.
//!
//! Once a rank has died, any call to MPI may block for good. So only a carrier thread makes them, and a
//! watch thread, which needs nothing of that one, finds a loss and wakes whoever waits for a message.

mod calls;
mod carrier;
mod watch;

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, Thread};
use std::time::Instant;

use calls::World;

use crate::{Link, Lost, Words};

/// This process's rank in the job that mpirun started.
pub struct Mpi {
    rank: usize,
    ranks: usize,
    mail: Mutex<Mail>,
    /// Tells of a message, a loss or the end.
    changed: Condvar,
    carrier: Thread,
}

#[derive(Default)]
struct Mail {
    unsent: VecDeque<Words>,
    arrived: VecDeque<Words>,
    spare: Vec<Words>,
    /// Since when a message has been awaited.
    awaited: Option<Instant>,
    /// The ranks that this one watches, and when each was last heard.
    heard: Vec<(usize, Instant)>,
    lost: Option<Lost>,
    is_leaving: bool,
    has_left: bool,
}

impl Mpi {
    /// Waits for the other ranks to start. From then on, a loss is told to `on_loss` and ends the process, and
    /// a follower's process also ends when rank 0 [leaves](Self::leave).
    pub fn join(on_loss: fn(&Lost)) -> Result<Arc<Self>, Lost> {
        let (sender, receiver) = mpsc::channel();
        spawn("mpi", move || match World::start() {
            Err(lost) => _ = sender.send(Err(lost)),
            Ok(world) => {
                let mpi = Arc::new(Self::new(&world));
                let _ = sender.send(Ok(mpi.clone()));
                carrier::carry(&mpi, world);
            }
        })?;
        let mpi = receiver.recv().map_err(|_| Lost("MPI did not start".to_owned()))??;
        let watched = mpi.clone();
        spawn("watch", move || watch::watch(&watched, on_loss)).map(|()| mpi)
    }

    /// Rank 0 watches every follower, and each follower watches rank 0.
    fn new(&World { rank, ranks, .. }: &World) -> Self {
        let heard = if rank == 0 { 1..ranks } else { 0..1 }.map(|other| (other, Instant::now())).collect();
        let mail = Mutex::new(Mail { heard, ..Mail::default() });
        Self { rank, ranks, mail, changed: Condvar::new(), carrier: thread::current() }
    }

    /// On rank 0, ends the job in good order. Says whether it could, which after a loss it cannot.
    pub fn leave(&self) -> bool {
        self.mail().is_leaving = true;
        self.wait_while(|mail| !mail.has_left).has_left
    }

    fn mail(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Rouses the carrier, and waits. A loss ends the wait too.
    fn wait_while(&self, goes_on: fn(&Mail) -> bool) -> MutexGuard<'_, Mail> {
        self.carrier.unpark();
        let waited = self.changed.wait_while(self.mail(), |mail| mail.lost.is_none() && goes_on(mail));
        waited.unwrap_or_else(PoisonError::into_inner)
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Lost> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(work);
    spawned.map(drop).map_err(|cause| Lost(format!("cannot start a thread for MPI: {cause}")))
}

/// Skips the libraries' exit handlers, which could pull a device away from under the thread that computes.
fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

impl Link for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn check(&self) -> Result<(), Lost> {
        self.mail().lost.clone().map_or(Ok(()), Err)
    }

    fn send(&self, message: Words) -> Result<(), Lost> {
        self.check()?;
        self.mail().unsent.push_back(message);
        self.carrier.unpark();
        Ok(())
    }

    fn receive(&self) -> Result<Words, Lost> {
        self.mail().awaited = Some(Instant::now());
        let mut mail = self.wait_while(|mail| mail.arrived.is_empty());
        mail.awaited = None;
        mail.lost.clone().map_or(Ok(()), Err)?;
        Ok(mail.arrived.pop_front().expect("only a message or a loss ends the wait"))
    }

    fn blank(&self) -> Words {
        self.mail().spare.pop().unwrap_or_default()
    }

    fn recycle(&self, mut message: Words) {
        message.clear();
        self.mail().spare.push(message);
    }

    fn abandon(&self, lost: &Lost) {
        self.mail().lost.get_or_insert_with(|| lost.clone());
        self.changed.notify_all();
    }
}
