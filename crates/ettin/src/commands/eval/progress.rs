//! How far a model has come, as lines on standard error.

use std::time::{Duration, Instant};

use ettin_eval::Chunks;

use crate::report::{self, duration};

const PERIOD: Duration = Duration::from_secs(10);

pub struct Progress<'a> {
    label: String,
    chunks: &'a Chunks,
    started: Instant,
    last_line: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn start(label: String, chunks: &'a Chunks) -> Self {
        Self { label, chunks, started: Instant::now(), last_line: None }
    }

    /// Writes a line for the first and the last of the scored positions, and now and then between them.
    pub fn update(&mut self, done: usize, so_far: impl FnOnce() -> String) {
        let (total, count, spent) = (self.chunks.positions(), self.chunks.count(), self.started.elapsed());
        if done == 0 || done < total && self.last_line.is_some_and(|last| last.elapsed() < PERIOD) {
            return;
        }
        self.last_line = Some(Instant::now());
        let time = match total - done {
            0 => format!("done in {}", duration(spent)),
            left => format!("{} left", duration(spent.mul_f64(left as f64 / done as f64))),
        };
        report::note(format_args!(
            "{}: {} of {count} chunks, {}, {time}",
            self.label,
            done * count / total,
            so_far()
        ));
    }
}
