//! A ring of channels, with a follower on each but the first.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use ettin_formats::Checkpoint;
use ettin_model::{Blueprint, Member};
use ettin_ops::{Device, Precision, Workspace};
use ettin_ranks::{Identity, Link, Lost, Offer, Opened, Team, Words, follow};

struct Channels {
    rank: usize,
    ranks: usize,
    next: Sender<Words>,
    before: Mutex<Receiver<Words>>,
}

fn lost<T>(_: T) -> Lost {
    Lost("a thread has gone".to_owned())
}

impl Link for Channels {
    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    fn send(&self, message: Words) -> Result<(), Lost> {
        self.next.send(message).map_err(lost)
    }

    fn receive(&self) -> Result<Words, Lost> {
        self.before.lock().unwrap().recv().map_err(lost)
    }

    fn blank(&self) -> Words {
        Vec::new()
    }

    fn recycle(&self, _: Words) {}

    fn abandon(&self, _: &Lost) {}
}

pub fn cpu() -> Box<dyn Device> {
    ettin_cpu::open(1, Precision::Fast).unwrap()
}

pub fn offer(budget_bytes: usize) -> Offer {
    let member = Member { budget_bytes, process_bytes: 0, workspace: Workspace::default() };
    Offer { member, machine: None, device: String::new(), layout: String::new() }
}

/// What one rank has.
#[derive(Clone, Copy)]
pub struct Rank<'a> {
    pub model: &'a Path,
    pub version: Option<&'static str>,
    pub open: fn() -> Opened,
}

impl<'a> Rank<'a> {
    pub fn of(model: &'a Path) -> Self {
        Self { model, version: None, open: || Ok((cpu(), offer(usize::MAX))) }
    }
}

/// The followers end when the team and all that it loaded are dropped.
pub fn gather(all: &[Rank]) -> ettin_engine::Result<Arc<Team>> {
    let (mut senders, receivers): (Vec<_>, Vec<_>) = all.iter().map(|_| channel()).unzip();
    senders.rotate_left(1);
    let mut links = senders.into_iter().zip(receivers).enumerate().map(|(rank, (next, before))| Channels {
        rank,
        ranks: all.len(),
        next,
        before: Mutex::new(before),
    });
    let lead = Arc::new(links.next().unwrap());
    for (link, &Rank { model, version, open }) in links.zip(&all[1..]) {
        let checkpoint = Checkpoint::open(model).unwrap();
        std::thread::spawn(move || {
            let blueprint = Blueprint::new(&checkpoint).unwrap();
            let mut identity = Identity::new(&blueprint, Some(&checkpoint));
            identity.version = version.map_or(identity.version, str::to_owned);
            follow(&link, Ok((&blueprint, identity)), &mut |_| open());
        });
    }
    let checkpoint = Checkpoint::open(all[0].model).unwrap();
    let identity = Identity::new(&Blueprint::new(&checkpoint).unwrap(), Some(&checkpoint));
    Team::gather(lead, identity, Precision::Fast, (all[0].open)().unwrap().1)
}
