//! Finds a lost rank. MPI does not: a box that is unplugged only falls silent.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{Mpi, exit_now};
use crate::{Link, Lost};

pub const HEARTBEAT: Duration = Duration::from_millis(100);
/// A rank that is silent for this long is lost.
const SILENCE: Duration = Duration::from_secs(10);
/// So is one that is not heard between these times after a warning. Its last heartbeats may come before the first.
const AFTER_WARNING: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(750)];
/// How long rank 0 outlives a loss, so that open requests get their errors.
const GRACE: Duration = Duration::from_secs(5);

static WARNINGS: AtomicUsize = AtomicUsize::new(0);

/// The last SIGCONT to rank 0. When a rank dies, mpirun sends the others that, then SIGTERM after a second and
/// SIGKILL after another, and open requests must hear the cause before then.
#[derive(Default)]
pub struct Warning {
    count: usize,
    seen: Option<Instant>,
}

impl Warning {
    fn time(&mut self) -> Option<Instant> {
        if std::mem::replace(&mut self.count, WARNINGS.load(Relaxed)) != self.count {
            self.seen = Some(Instant::now());
        }
        self.seen
    }

    /// Whether the followers still have time to show that they are alive.
    pub fn is_fresh(&mut self) -> bool {
        self.time().is_some_and(|time| time.elapsed() < AFTER_WARNING[1])
    }
}

extern "C" fn warn_lead(_: libc::c_int) {
    WARNINGS.fetch_add(1, Relaxed);
}

/// When mpirun stops the job, rank 0 still needs the followers, to finish its replies and save.
extern "C" fn warn_follower(_: libc::c_int) {
    // SAFETY: `signal` may be called in a handler, and ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}

/// Waits for a loss, reports it and ends the process.
pub fn watch(mpi: &Mpi, on_loss: fn(&Lost)) {
    let handler: extern "C" fn(libc::c_int) = if mpi.rank == 0 { warn_lead } else { warn_follower };
    // SAFETY: both handlers do only what is allowed in one.
    unsafe { libc::signal(libc::SIGCONT, handler as libc::sighandler_t) };
    let mut warning = Warning::default();
    let lost = loop {
        let before = Instant::now();
        sleep(HEARTBEAT / 2);
        let (mut mail, now) = (mpi.mail(), Instant::now());
        let mut warned = warning.time();
        if now - before > AFTER_WARNING[1] {
            // This process was stopped or starved, and has not been listening.
            mail.heard.iter_mut().for_each(|(_, heard)| *heard = now);
            (warning.seen, warned) = (None, None);
        }
        if mail.has_left {
            return;
        }
        if let Some(lost) = mail.lost.clone().or_else(|| judge(&mail.heard, warned, now)) {
            break lost;
        }
    };
    on_loss(&lost);
    mpi.abandon(&lost);
    sleep(if mpi.rank == 0 { GRACE } else { Duration::ZERO });
    exit_now(1)
}

/// If several ranks are silent, the fault may be in a link or in this one, so none is named.
fn judge(heard: &[(usize, Instant)], warned: Option<Instant>, now: Instant) -> Option<Lost> {
    let is_silent = |heard: Instant, limit: Duration| {
        let has_not_answered =
            |warned: Instant| heard < warned + AFTER_WARNING[0] && now >= warned + AFTER_WARNING[1];
        now >= heard + limit || warned.is_some_and(has_not_answered)
    };
    let &(rank, _) = heard.iter().find(|&&(_, heard)| is_silent(heard, SILENCE))?;
    Some(Lost(match heard.iter().filter(|&&(_, heard)| is_silent(heard, SILENCE / 2)).count() {
        1 => format!("rank {rank} was lost; check its box and the link to it"),
        _ => "a rank was lost; check the boxes and their links".to_owned(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_is_lost_after_a_long_silence_or_a_short_one_that_follows_a_warning() {
        let start = Instant::now();
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let verdict = |[first, second]: [u64; 2], warned: Option<u64>, now| {
            let lost = judge(&[(1, at(first)), (2, at(second))], warned.map(at), at(now));
            lost.map(|Lost(cause)| cause[..6].to_owned()).unwrap_or_default()
        };
        assert_eq!(verdict([9900, 0], None, 9999), "");
        assert_eq!(verdict([9900, 0], None, 10_000), "rank 2");
        assert_eq!(verdict([90, 0], None, 10_000), "a rank");
        assert_eq!(verdict([1100, 1600], Some(1000), 1700), "");
        assert_eq!(verdict([1100, 1600], Some(1000), 1750), "rank 1");
        assert_eq!(verdict([1300, 1600], Some(1000), 5000), "");
    }
}
