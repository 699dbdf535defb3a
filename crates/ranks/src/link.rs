//! What ranks need of a transport.

/// A message.
pub type Words = Vec<u32>;

/// Why the job cannot go on.
#[derive(Clone, Debug)]
pub struct Lost(pub String);

impl From<Lost> for ettin_engine::Error {
    fn from(Lost(cause): Lost) -> Self {
        Self::RankLost(cause)
    }
}

/// One rank's place in a ring. Messages arrive in the order that they were sent.
pub trait Link: Send + Sync {
    /// This rank.
    fn rank(&self) -> usize;

    /// The ranks in all.
    fn ranks(&self) -> usize;

    /// Fails if a rank is known to be lost.
    fn check(&self) -> Result<(), Lost> {
        Ok(())
    }

    /// Starts a message on its way to the next rank, without waiting for that to take it.
    fn send(&self, message: Words) -> Result<(), Lost>;

    /// Waits for a message from the rank before.
    fn receive(&self) -> Result<Words, Lost>;

    /// An empty message, with the memory of an earlier one if there is any.
    fn blank(&self) -> Words;

    /// Keeps a message's memory for a later one.
    fn recycle(&self, message: Words);

    /// Ends the job, because a rank can no longer do its part.
    fn abandon(&self, lost: &Lost);
}
