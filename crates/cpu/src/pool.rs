//! Worker threads that spin between operations and park when the device is idle.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Long enough to cover sampling between two steps. Waking a parked thread costs tens of microseconds.
const SPIN_TIME: Duration = Duration::from_millis(2);
/// A spinning thread offers its core this often, in case there are more threads than free cores.
const SPINS_PER_YIELD: usize = 256;

/// Called with a thread's index and a task's.
type Job<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// One thread's state, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// The unclaimed tasks of its share. Shares are contiguous so that each thread reads one stream.
    next: AtomicUsize,
    end: AtomicUsize,
    working: AtomicBool,
    parked: AtomicBool,
}

struct Shared {
    /// Odd while a job is open to workers.
    epoch: AtomicUsize,
    job: UnsafeCell<Option<&'static Job<'static>>>,
    seats: Box<[Seat]>,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

// SAFETY: `job` is written only while no job is open and no worker is working, and is read only by
// working threads that have seen it open.
unsafe impl Sync for Shared {}

/// The calling thread and its workers.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts `threads - 1` workers.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            epoch: AtomicUsize::new(0),
            job: UnsafeCell::new(None),
            seats: (0..threads).map(|_| Seat::default()).collect(),
            panicked: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Vec::new() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            shared.seats[index].working.store(true, Relaxed);
            pool.workers.push(
                thread::Builder::new().name(format!("cpu-{index}")).spawn(move || shared.serve(index))?,
            );
        }
        // A thread allocates as it starts, which should not fall inside a step.
        pool.shared.wait_for_workers();
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.seats.len()
    }

    /// Calls `job(thread, task)` once for each task, and returns when all have finished. No two
    /// calls with one `thread` overlap. It never waits for a worker that has not begun.
    pub fn run(&mut self, tasks: usize, job: &Job) {
        if tasks < 2 || self.workers.is_empty() {
            return (0..tasks).for_each(|task| job(0, task));
        }
        let shared = &*self.shared;
        for (index, seat) in shared.seats.iter().enumerate() {
            seat.next.store((tasks * index).div_ceil(self.threads()), Relaxed);
            seat.end.store((tasks * (index + 1)).div_ceil(self.threads()), Relaxed);
        }
        // SAFETY: no job is open, so no worker reads the cell. The borrow is not used after this
        // function, which closes the job and waits for the workers even if a task panics.
        unsafe { *shared.job.get() = Some(std::mem::transmute::<&Job, &'static Job<'static>>(job)) };
        shared.epoch.fetch_add(1, SeqCst);
        for (seat, worker) in shared.seats[1..].iter().zip(&self.workers) {
            if seat.parked.load(SeqCst) {
                worker.thread().unpark();
            }
        }
        shared.work(0, job);
        shared.epoch.fetch_add(1, SeqCst);
        shared.wait_for_workers();
        assert!(!shared.panicked.swap(false, Relaxed), "a task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // Workers catch their tasks' panics, so there is none to report.
            let _ = worker.join();
        }
    }
}

/// Spins for a moment, and says whether `done` came true.
fn spin(done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if done() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}

impl Shared {
    fn wait_for_workers(&self) {
        for seat in &self.seats[1..] {
            while !spin(|| !seat.working.load(SeqCst)) {}
        }
    }

    /// Does a thread's own share, then helps with the others'.
    fn work(&self, thread: usize, job: &Job) {
        let claim_all = || {
            for seat in self.seats[thread..].iter().chain(&self.seats[..thread]) {
                let end = seat.end.load(Relaxed);
                while seat.next.load(Relaxed) < end {
                    let task = seat.next.fetch_add(1, Relaxed);
                    if task < end {
                        job(thread, task);
                    }
                }
            }
        };
        if catch_unwind(AssertUnwindSafe(claim_all)).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    fn serve(&self, thread: usize) {
        let seat = &self.seats[thread];
        let mut seen = 0usize;
        seat.working.store(false, Release);
        while !self.stopping.load(SeqCst) {
            let called =
                || self.epoch.load(SeqCst).div_ceil(2) != seen.div_ceil(2) || self.stopping.load(SeqCst);
            let idle_since = Instant::now();
            while !spin(called) {
                if idle_since.elapsed() > SPIN_TIME {
                    seat.parked.store(true, SeqCst);
                    if !called() {
                        thread::park();
                    }
                    seat.parked.store(false, SeqCst);
                }
            }
            // Either the caller sees this flag and waits, or this thread sees the job closed.
            seat.working.store(true, SeqCst);
            seen = self.epoch.load(SeqCst);
            if seen % 2 == 1 {
                // SAFETY: the job is open, and stays in place until `working` is cleared.
                let job = unsafe { *self.job.get() };
                self.work(thread, job.expect("an open job is set"));
            }
            seat.working.store(false, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_and_threads_do_not_share_an_index() {
        let mut rng = fastrand::Rng::with_seed(1);
        for threads in [1, 2, 5, 16] {
            let mut pool = Pool::new(threads).unwrap();
            let busy: Vec<_> = (0..threads).map(|_| AtomicBool::new(false)).collect();
            for round in 0..400 {
                let counts: Vec<_> = (0..rng.usize(..70)).map(|_| AtomicUsize::new(0)).collect();
                pool.run(counts.len(), &|thread, task| {
                    assert!(!busy[thread].swap(true, SeqCst));
                    if task % 16 == 3 {
                        thread::yield_now();
                    }
                    counts[task].fetch_add(1, Relaxed);
                    busy[thread].store(false, SeqCst);
                });
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1), "round {round}");
            }
        }
    }

    #[test]
    fn idle_workers_park_and_wake() {
        let mut pool = Pool::new(3).unwrap();
        while !pool.shared.seats[1..].iter().all(|seat| seat.parked.load(SeqCst)) {
            thread::sleep(SPIN_TIME);
        }
        let together = std::sync::Barrier::new(3);
        let leaders = AtomicUsize::new(0);
        pool.run(3, &|_, _| _ = leaders.fetch_add(together.wait().is_leader().into(), Relaxed));
        assert_eq!(leaders.into_inner(), 1);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_survives() {
        let mut pool = Pool::new(2).unwrap();
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(8, &|_, task| assert_ne!(task, 6)))).is_err());
        let count = AtomicUsize::new(0);
        pool.run(8, &|_, _| _ = count.fetch_add(1, Relaxed));
        assert_eq!(count.into_inner(), 8);
    }
}
