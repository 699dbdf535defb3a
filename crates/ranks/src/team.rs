//! Rank 0's view of all the ranks: what they offer, and what has passed between them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ettin_engine::{Error, Result};
use ettin_model::{Blueprint, Member, Model, Options, Share, Split};
use ettin_ops::{Device, Precision};

use crate::note::{Assignment, Note};
use crate::{Identity, Link, Lost, Offer, Pipeline, Words};

/// What steps have cost on the links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Those that rank 0 sent and received, which for two ranks are all.
    pub bytes: usize,
    /// Times round the ring.
    pub round_trips: usize,
    /// The time of those, less the followers' work. It includes any wait behind other steps.
    pub delay: Duration,
}

/// Ranks that have the same model, and have said what they offer.
pub struct Team {
    pub(crate) link: Arc<dyn Link>,
    offers: Vec<Offer>,
    traffic: Mutex<Traffic>,
}

/// The most memory that this process has had resident, or 0 where the system does not say.
pub fn peak_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    kib.map_or(0, |kib: usize| kib << 10)
}

impl Team {
    /// Calls the roll, which waits for any follower that is still downloading.
    pub fn gather(
        link: Arc<dyn Link>,
        identity: Identity,
        precision: Precision,
        own: Offer,
    ) -> Result<Arc<Self>> {
        let mut team = Self { link, offers: Vec::new(), traffic: Mutex::default() };
        let call = Note::RollCall { identity, is_exact: precision == Precision::Exact, offers: vec![own] };
        match team.ask(&call)? {
            Note::RollCall { offers, .. } if offers.len() == team.link.ranks() => team.offers = offers,
            _ => return Err(team.unreadable()),
        }
        Ok(Arc::new(team))
    }

    /// Each rank's.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// Each rank as the plan sees it.
    pub fn members(&self) -> Vec<Member> {
        let member = |own: &Offer| {
            let sharers =
                self.offers.iter().filter(|other| other.machine.is_some() && other.machine == own.machine);
            Member { budget_bytes: own.member.budget_bytes / sharers.count().max(1), ..own.member }
        };
        self.offers.iter().map(member).collect()
    }

    /// Has every rank load its share at once, with options that a [`Split`] of the members has fitted.
    pub fn load(
        self: &Arc<Self>,
        blueprint: &Blueprint,
        options: &Options,
        device: Box<dyn Device>,
        on_progress: &dyn Fn(f32),
    ) -> Result<Pipeline> {
        let mut shares = Split::new(blueprint, &self.members())?.shares(options)?;
        let (options, own) = shares.remove(0);
        let assign = |(options, share): (Options, Share)| Assignment {
            options,
            layers: share.cut(),
            taps: blueprint.spec().tapped_layers(),
        };
        self.tell(&Note::Assign(shares.into_iter().map(assign).collect()), &[])?;
        let model = Model::load_share(blueprint, &options, own, device, on_progress);
        let model = model.inspect_err(|_| _ = self.tell(&Note::Unload, &[]))?;
        let pipeline = Pipeline::new(self.clone(), model, &blueprint.plan(&options)?);
        self.ask(&Note::Ready).map(|_| pipeline)
    }

    /// What steps have cost since this was last called.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.traffic())
    }

    /// Each rank's [`peak_bytes`]. No step may be under way.
    pub fn peaks(&self) -> Result<Vec<usize>> {
        let Note::Peaks(peaks) = self.ask(&Note::Peaks(vec![peak_bytes()]))? else {
            return Err(self.unreadable());
        };
        Ok(peaks)
    }

    pub(crate) fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tell(&self, note: &Note, data: &[u8]) -> Result<()> {
        Ok(self.link.send(note.write(self.link.blank(), data))?)
    }

    fn ask(&self, note: &Note) -> Result<Note> {
        self.tell(note, &[])?;
        self.read(self.link.receive()?, &mut Vec::new())
    }

    /// The note in a reply, unless it is a failure. Its bytes are added to `data`.
    pub(crate) fn read(&self, reply: Words, data: &mut Vec<u8>) -> Result<Note> {
        let note = Note::read(&reply).map(|(note, own)| {
            data.extend_from_slice(own);
            note
        });
        self.link.recycle(reply);
        match note {
            Some(Note::Failed { cause, is_fatal: false }) => Err(Error::Rank(cause)),
            Some(Note::Failed { cause, .. }) => Err(self.abandon(cause)),
            note => note.ok_or_else(|| self.unreadable()),
        }
    }

    pub(crate) fn unreadable(&self) -> Error {
        self.abandon(
            "a rank's reply cannot be read; install the same version of ettin on every box".to_owned(),
        )
    }

    pub(crate) fn abandon(&self, cause: String) -> Error {
        let lost = Lost(cause);
        self.link.abandon(&lost);
        lost.into()
    }
}
