//! Safe forms of the calls in `calls.c`. None waits, because MPI waits by spinning.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Lost, Words};

unsafe extern "C" {
    fn ettin_mpi_start(rank: *mut c_int, ranks: *mut c_int) -> c_int;
    fn ettin_mpi_finish() -> c_int;
    fn ettin_mpi_send(words: *const u32, len: c_int, rank: c_int, tag: c_int, request: *mut c_int) -> c_int;
    fn ettin_mpi_probe(rank: c_int, tag: c_int, len: *mut c_int) -> c_int;
    fn ettin_mpi_receive(words: *mut u32, len: c_int, rank: c_int, tag: c_int, request: *mut c_int) -> c_int;
    fn ettin_mpi_test(request: c_int, is_done: *mut c_int) -> c_int;
}

/// What a message is for.
#[derive(Clone, Copy)]
pub enum Tag {
    Ring,
    Heartbeat,
    Farewell,
}

/// The right to call MPI. A process has one, which stays on the thread that started it, as MPI was told.
pub struct World {
    pub rank: usize,
    pub ranks: usize,
    stays: PhantomData<*const ()>,
}

/// A message that MPI is reading or writing. Its memory is leaked unless it completes.
pub struct Transfer {
    request: c_int,
    words: ManuallyDrop<Words>,
}

fn check(code: c_int) -> Result<(), Lost> {
    if code == 0 {
        Ok(())
    } else {
        Err(Lost(format!("MPI failed with error {code}; check the link between the boxes")))
    }
}

impl World {
    pub fn start() -> Result<Self, Lost> {
        static HAS_STARTED: AtomicBool = AtomicBool::new(false);
        if HAS_STARTED.swap(true, Ordering::Relaxed) {
            return Err(Lost("MPI can start only once".to_owned()));
        }
        let (mut rank, mut ranks) = (0, 0);
        // SAFETY: this is the first call to MPI, and both pointers are to live integers.
        check(unsafe { ettin_mpi_start(&mut rank, &mut ranks) })?;
        Ok(Self { rank: rank as usize, ranks: ranks as usize, stays: PhantomData })
    }

    /// Waits until every rank has called it.
    pub fn finish(self) {
        // SAFETY: MPI has started, and no call can follow once the world is gone.
        unsafe { ettin_mpi_finish() };
    }

    pub fn send(&mut self, words: Words, rank: usize, tag: Tag) -> Result<Transfer, Lost> {
        let len = words.len().try_into().map_err(|_| Lost("a step is over 8 GiB; lower -ub".to_owned()))?;
        let Transfer { mut request, words } = Transfer { request: 0, words: ManuallyDrop::new(words) };
        // SAFETY: the `len` words stay where they are, unchanged, until `test` sees the request done.
        check(unsafe { ettin_mpi_send(words.as_ptr(), len, rank as c_int, tag as c_int, &mut request) })?;
        Ok(Transfer { request, words })
    }

    /// Starts to take a message from `rank` into a `blank` one, if any has been sent.
    pub fn receive(
        &mut self,
        rank: usize,
        tag: Tag,
        blank: impl FnOnce() -> Words,
    ) -> Result<Option<Transfer>, Lost> {
        let (rank, tag, mut len, mut request) = (rank as c_int, tag as c_int, 0, 0);
        // SAFETY: the pointer is to a live integer.
        check(unsafe { ettin_mpi_probe(rank, tag, &mut len) })?;
        let Ok(count) = usize::try_from(len) else { return Ok(None) };
        let mut words = ManuallyDrop::new(blank());
        words.resize(count, 0);
        // SAFETY: the `len` words stay where they are, unread, until `test` sees the request done.
        check(unsafe { ettin_mpi_receive(words.as_mut_ptr(), len, rank, tag, &mut request) })?;
        Ok(Some(Transfer { request, words }))
    }

    /// Moves all transfers on. If this one is done or has failed, it is taken, and its message returned.
    pub fn test(&mut self, transfer: &mut Option<Transfer>) -> Result<Option<Words>, Lost> {
        let (Some(own), mut is_done) = (transfer.take(), 0) else { return Ok(None) };
        // SAFETY: the request is live, since a transfer is given up when MPI may have freed its request.
        check(unsafe { ettin_mpi_test(own.request, &mut is_done) })?;
        if is_done == 0 {
            *transfer = Some(own);
            return Ok(None);
        }
        Ok(Some(ManuallyDrop::into_inner(own.words)))
    }
}
