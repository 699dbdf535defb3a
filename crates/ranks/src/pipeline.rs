//! The whole model as the engine sees it on rank 0.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use ettin_engine::{Backend, Limits, Result};
use ettin_model::{DraftPass, DrafterInfo, Encoding, MemoryPlan, Model};
use ettin_ops::{Batch, Unit};

use crate::Team;
use crate::message::Step;
use crate::note::Note;

/// A launched step.
struct Trip {
    /// The outputs of the tapped layers among rank 0's first.
    tapped: Vec<f32>,
    sent: Instant,
    /// `None` until it is back.
    reply: Option<Result<Step>>,
}

/// Rank 0's share of a model, and the followers that have the rest.
pub struct Pipeline {
    team: Arc<Team>,
    model: Model,
    limits: Limits,
    /// The followers' layers.
    lent: Range<usize>,
    taps: Vec<usize>,
    /// The earliest first.
    trips: VecDeque<Trip>,
    spare_taps: Vec<Vec<f32>>,
}

impl Pipeline {
    /// `whole` plans the model as if on one device.
    pub(crate) fn new(team: Arc<Team>, model: Model, whole: &MemoryPlan) -> Self {
        Self {
            team,
            limits: Limits::of(model.spec(), whole),
            lent: model.plan().share.cut(),
            taps: model.spec().tapped_layers(),
            trips: VecDeque::new(),
            spare_taps: Vec::new(),
            model,
        }
    }

    /// Runs the first layers, and returns when their results were handed to the link.
    fn send(&mut self, batch: &Batch, tapped: &mut Vec<f32>) -> Result<Instant> {
        // Open requests must hear of a loss before mpirun kills this rank, and a chunk takes seconds.
        self.team.link.check()?;
        let on_tap = &mut |rows: &[f32]| tapped.extend_from_slice(rows);
        let residual = self.model.forward_part(batch, 0..self.lent.start, None, &self.taps, on_tap)?;
        let sent = Instant::now();
        let message = Step::new(self.team.link.blank(), batch, residual).into_words();
        self.team.traffic().bytes += size_of_val(&message[..]);
        self.team.link.send(message)?;
        Ok(sent)
    }

    /// Waits until the first `count` trips are back. They come in order.
    fn collect(&mut self, count: usize) {
        let team = &self.team;
        for trip in self.trips.iter_mut().take(count).filter(|trip| trip.reply.is_none()) {
            trip.reply = Some(team.link.receive().map_err(Into::into).and_then(|reply| {
                let bytes = size_of_val(&reply[..]);
                let step = Step::parse(reply).map_err(|other| {
                    team.read(other, &mut Vec::new()).err().unwrap_or_else(|| team.unreadable())
                })?;
                let mut traffic = team.traffic();
                traffic.bytes += bytes;
                traffic.round_trips += 1;
                traffic.delay += trip.sent.elapsed().saturating_sub(step.busy_time());
                Ok(step)
            }));
        }
    }

    /// Takes a trip that is back through the last layer.
    fn finish(&mut self, trip: Option<Trip>, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        let Some(Trip { tapped, reply: Some(reply), .. }) = trip else {
            return Err(ettin_model::Error::Invalid("no step has been launched".to_owned()).into());
        };
        let step = reply?;
        let all_tapped = [&tapped[..], step.tapped()];
        let logits =
            self.model.forward_rest(batch, self.lent.end, Some(step.residual()), &all_tapped, features);
        self.team.link.recycle(step.into_words());
        self.spare_taps.push(tapped);
        Ok(logits?)
    }

    /// Sends a note round behind the steps that are under way, and adds the bytes of its reply to `out`.
    fn ask(&mut self, note: &Note, data: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.team.tell(note, data)?;
        self.collect(usize::MAX);
        self.team.read(self.team.link.receive()?, out).map(drop)
    }
}

impl Backend for Pipeline {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn forward(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        self.launch(batch);
        self.collect(usize::MAX);
        let trip = self.trips.pop_back();
        self.finish(trip, batch, features)
    }

    fn stages(&self) -> usize {
        self.team.link.ranks()
    }

    fn launch(&mut self, batch: &Batch) {
        let mut tapped = self.spare_taps.pop().unwrap_or_default();
        tapped.clear();
        let (sent, reply) = match self.send(batch, &mut tapped) {
            Ok(sent) => (sent, None),
            Err(error) => (Instant::now(), Some(Err(error))),
        };
        self.trips.push_back(Trip { tapped, sent, reply });
    }

    fn land(&mut self, batch: &Batch, features: &mut Vec<f32>) -> Result<&[f32]> {
        self.collect(1);
        let trip = self.trips.pop_front();
        self.finish(trip, batch, features)
    }

    fn has_logs(&self) -> bool {
        self.model.has_logs()
    }

    fn drafters(&self) -> Vec<DrafterInfo> {
        self.model.drafters()
    }

    fn draft(&mut self, pass: DraftPass) -> Result<()> {
        Ok(self.model.draft(pass)?)
    }

    fn encode(&mut self, encoding: &mut Encoding) -> Result<bool> {
        Ok(self.model.encode(encoding)?)
    }

    fn copy(&mut self, from: Unit, to: Unit) -> Result<()> {
        self.team.tell(&Note::Copy(from, to), &[])?;
        self.model.copy(from, to)
    }

    fn export(&mut self, unit: Unit, out: &mut Vec<u8>) -> Result<()> {
        self.model.export(unit, out)?;
        self.ask(&Note::Export(unit), &[], out)
    }

    fn import(&mut self, unit: Unit, bytes: &[u8]) -> Result<()> {
        let (own, others) = bytes.split_at(self.model.plan().unit_bytes(unit).min(bytes.len()));
        self.model.import(unit, own)?;
        self.ask(&Note::Import(unit), others, &mut Vec::new())
    }
}

impl Drop for Pipeline {
    /// Leaves the ring empty for the next load.
    fn drop(&mut self) {
        self.collect(usize::MAX);
        let _ = self.team.tell(&Note::Unload, &[]);
    }
}
