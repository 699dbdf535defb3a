//! A rank after the first. It does its part of each message, and passes it on.

use std::time::Instant;

use ettin_model::{Blueprint, Error, Model, Share};
use ettin_ops::{Batch, Device, DeviceError, Precision};

use crate::message::Step;
use crate::note::{Assignment, Note};
use crate::{Identity, Link, Lost, Offer, Words, peak_bytes};

const UNREADABLE: &str =
    "it cannot read the messages of rank 0; install the same version of ettin on every box";

/// A rank's device and what it offers, or why there is none.
pub type Opened = Result<(Box<dyn Device>, Offer), String>;

#[derive(Clone)]
struct Failure {
    cause: String,
    is_fatal: bool,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { cause, is_fatal: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { cause: error.to_string(), is_fatal: matches!(error, Error::Device(DeviceError::Lost(_))) }
    }
}

struct Loaded {
    model: Model,
    assignment: Assignment,
}

struct Follower<'a> {
    link: &'a dyn Link,
    source: Result<(&'a Blueprint<'a>, Identity), String>,
    open: &'a mut dyn FnMut(Precision) -> Opened,
    /// From the roll call until the assignment.
    device: Option<Box<dyn Device>>,
    /// A failure here is the answer to every request for the model.
    loaded: Result<Loaded, Failure>,
    batch: Batch,
    tapped: Vec<f32>,
}

/// Works for rank 0 until the link ends. `source` is this rank's copy of the model, or why it has none. `open`
/// is called each time that rank 0 is about to load it.
pub fn follow<'a>(
    link: &'a dyn Link,
    source: Result<(&'a Blueprint<'a>, Identity), String>,
    open: &'a mut dyn FnMut(Precision) -> Opened,
) -> Lost {
    let (batch, tapped) = Default::default();
    let mut follower = Follower { link, source, open, device: None, loaded: unloaded(), batch, tapped };
    loop {
        if let Err(lost) = link.receive().and_then(|message| follower.take(message)) {
            return lost;
        }
    }
}

fn unloaded() -> Result<Loaded, Failure> {
    Err("it has no model loaded".to_owned().into())
}

impl Follower<'_> {
    fn is_last(&self) -> bool {
        self.link.rank() + 1 == self.link.ranks()
    }

    fn take(&mut self, message: Words) -> Result<(), Lost> {
        let reply = match Step::parse(message) {
            Ok(step) => self.step(step),
            Err(message) => {
                let reply = match Note::read(&message) {
                    Some((note, _)) if !note.comes_back() => {
                        // Before the work, so that the next rank does its own meanwhile.
                        if self.is_last() {
                            self.link.recycle(message)
                        } else {
                            self.link.send(message)?
                        }
                        self.obey(note);
                        return Ok(());
                    }
                    Some((note, data)) => self.answer(note, data),
                    None => Err(UNREADABLE.to_owned().into()),
                };
                self.link.recycle(message);
                reply
            }
        };
        self.link.send(reply.unwrap_or_else(|Failure { cause, is_fatal }| {
            let cause = format!("rank {}: {cause}", self.link.rank());
            Note::Failed { cause, is_fatal }.write(self.link.blank(), &[])
        }))
    }

    fn step(&mut self, mut step: Step) -> Result<Words, Failure> {
        let (started, is_last) = (Instant::now(), self.is_last());
        let Loaded { model, assignment } = self.loaded.as_mut().map_err(|failure| failure.clone())?;
        step.read_batch(&mut self.batch).ok_or_else(|| UNREADABLE.to_owned())?;
        if size_of_val(step.residual()) != self.batch.rows().len() * model.spec().residual_bytes() {
            return Err(UNREADABLE.to_owned().into());
        }
        self.tapped.clear();
        let (layers, on_tap) =
            (assignment.layers.clone(), &mut |rows: &[f32]| self.tapped.extend_from_slice(rows));
        let residual =
            model.forward_part(&self.batch, layers, Some(step.residual()), &assignment.taps, on_tap)?;
        step.advance(residual, &self.tapped, started.elapsed(), is_last);
        Ok(step.into_words())
    }

    fn obey(&mut self, note: Note) {
        match (note, &mut self.loaded) {
            (Note::Assign(all), _) => self.loaded = self.load(all),
            (Note::Copy(from, to), Ok(Loaded { model, .. })) => {
                // Rank 0 has gone on as if it were done, so the state can no longer be trusted.
                if let Err(error) = model.device().copy(from, to) {
                    self.loaded = Err(Failure { cause: error.to_string(), is_fatal: true });
                }
            }
            (Note::Unload, _) => self.loaded = unloaded(),
            _ => {}
        }
    }

    fn load(&mut self, all: Vec<Assignment>) -> Result<Loaded, Failure> {
        let own = all.into_iter().nth(self.link.rank() - 1).zip(self.device.take());
        let ((assignment, device), (blueprint, _)) =
            (own.ok_or_else(|| UNREADABLE.to_owned())?, self.source.clone()?);
        let share = Share::Inner(assignment.layers.clone());
        Ok(Loaded {
            model: Model::load_share(blueprint, &assignment.options, share, device, &|_| {})?,
            assignment,
        })
    }

    fn model(&mut self) -> Result<&mut Model, Failure> {
        self.loaded.as_mut().map(|loaded| &mut loaded.model).map_err(|failure| failure.clone())
    }

    fn answer(&mut self, mut note: Note, data: &[u8]) -> Result<Words, Failure> {
        let mut data = data.to_vec();
        match &mut note {
            Note::RollCall { identity, is_exact, offers } => {
                // Its memory is about to be measured.
                (self.device, self.loaded) = (None, unloaded());
                self.source.clone()?.1.check(identity)?;
                let (device, offer) =
                    (self.open)(if *is_exact { Precision::Exact } else { Precision::Fast })?;
                self.device = Some(device);
                offers.push(offer);
            }
            Note::Ready => _ = self.model()?,
            Note::Export(unit) => self.model()?.device().export(*unit, &mut data).map_err(Error::from)?,
            Note::Import(unit) => {
                let model = self.model()?;
                let own = data.drain(..model.plan().unit_bytes(*unit).min(data.len()));
                model.device().import(*unit, own.as_slice()).map_err(Error::from)?;
            }
            Note::Peaks(peaks) => peaks.push(peak_bytes()),
            Note::Failed { .. } | Note::Assign(_) | Note::Copy(..) | Note::Unload => {}
        }
        Ok(note.write(self.link.blank(), &data))
    }
}
