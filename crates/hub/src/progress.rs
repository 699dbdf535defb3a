//! Progress of a whole download: a bar on a terminal, sparse lines in a log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::Log;

const TEMPLATE: &str =
    "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
/// A line is logged at each tenth, and after this long without one.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Progress<'a> {
    bar: ProgressBar,
    total: u64,
    log: Log<'a>,
    /// The tenth and the time of the last line.
    logged: Mutex<(u64, Instant)>,
}

impl<'a> Progress<'a> {
    pub fn new(done: u64, total: u64, draw: bool, log: Log<'a>) -> Self {
        let target = if draw { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        let bar = ProgressBar::with_draw_target(Some(total), target).with_style(style).with_position(done);
        bar.reset_eta();
        Self { bar, total, log, logged: Mutex::new((share(done, total, 10), Instant::now())) }
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
        if !self.bar.is_hidden() {
            return;
        }
        let mut logged = self.logged.lock().expect("logging does not panic");
        let done = self.bar.position();
        let tenth = share(done, self.total, 10);
        if tenth > logged.0 || logged.1.elapsed() > LONGEST_SILENCE {
            *logged = (tenth, Instant::now());
            (self.log)(&format!(
                "downloaded {}% of {}, {}/s, {} left",
                share(done, self.total, 100),
                DecimalBytes(self.total),
                DecimalBytes(self.bar.per_sec() as u64),
                HumanDuration(self.bar.eta())
            ));
        }
    }

    /// Takes back bytes that must be fetched again.
    pub fn retreat(&self, bytes: u64) {
        self.bar.dec(bytes);
    }

    pub fn note(&self, line: &str) {
        self.bar.suspend(|| (self.log)(line));
    }
}

fn share(done: u64, total: u64, parts: u64) -> u64 {
    (u128::from(done.min(total)) * u128::from(parts) / u128::from(total.max(1))) as u64
}
