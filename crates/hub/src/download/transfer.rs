//! Downloads one blob: locked, resumed, retried and verified.

use std::fs::{File, TryLockError};
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use super::partial::{CHUNK_BYTES, Partial};
use crate::cache::Cache;
use crate::error::at;
use crate::http::{Client, failure, header, network, reply};
use crate::listing::Blob;
use crate::progress::Progress;
use crate::{Error, Result};

/// Failures in a row that bring no new byte.
const ATTEMPTS: u32 = 6;
const LOCK_POLL: Duration = Duration::from_millis(100);

pub struct Transfer<'a> {
    pub client: &'a Client<'a>,
    pub cache: &'a Cache,
    pub progress: &'a Progress<'a>,
    /// The first error of any transfer. It stops the others.
    pub failure: &'a OnceLock<Error>,
    pub url: String,
    pub blob: &'a Blob,
    /// The bytes of this blob that `progress` includes.
    pub counted: u64,
}

impl Transfer<'_> {
    /// Whether the blob is now whole. It is not if another transfer failed first.
    pub fn run(mut self) -> Result<bool> {
        let Some(_lock) = self.lock()? else { return Ok(false) };
        if self.cache.has_blob(self.blob) {
            self.count(self.blob.size);
            return Ok(true);
        }
        let mut partial = Partial::open(self.cache.partial(self.blob), self.blob)?;
        let resumed = partial.bytes > 0;
        let mut result = self.complete(&mut partial);
        if resumed && matches!(result, Err(Error::Corrupt { .. })) {
            self.progress.note(&format!("{}: the resumed copy is damaged; starting it again", self.url));
            partial.clear()?;
            result = self.complete(&mut partial);
        }
        match result {
            Ok(true) => partial.publish(&self.cache.blob(self.blob))?,
            Err(Error::Corrupt { .. }) => partial.discard()?,
            _ if partial.bytes == 0 => partial.discard()?,
            _ => {}
        }
        result
    }

    fn stopped(&self) -> bool {
        self.failure.get().is_some()
    }

    fn count(&mut self, bytes: u64) {
        match bytes.checked_sub(self.counted) {
            Some(more) => self.progress.advance(more),
            None => self.progress.retreat(self.counted - bytes),
        }
        self.counted = bytes;
    }

    fn lock(&self) -> Result<Option<File>> {
        let file = self.cache.lock_file(self.blob)?;
        let mut announced = false;
        while !self.stopped() {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::Error(error)) => return Err(at(self.cache.root())(error)),
                Err(TryLockError::WouldBlock) if announced => std::thread::sleep(LOCK_POLL),
                Err(TryLockError::WouldBlock) => {
                    self.progress.note(&format!("waiting for another process to download {}", self.url));
                    announced = true;
                }
            }
        }
        Ok(None)
    }

    /// Fetches the rest and checks the hash. False if stopped before the end.
    fn complete(&mut self, partial: &mut Partial) -> Result<bool> {
        let (mut failures, mut furthest) = (0, partial.bytes);
        self.count(partial.bytes);
        while partial.bytes < self.blob.size {
            if self.stopped() {
                return Ok(false);
            }
            let result = self.request_rest(partial);
            // The furthest byte is the measure, because a server that ignores Range starts again.
            failures = if partial.bytes > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(partial.bytes);
            match result {
                Err(Error::Network { cause, .. }) if failures < ATTEMPTS => {
                    self.progress.note(&format!("{}: {cause}; retrying", self.url));
                    std::thread::sleep(self.client.backoff(failures));
                }
                result => result?,
            }
        }
        if partial.has_listed_hash() { Ok(true) } else { Err(self.corrupt("hash")) }
    }

    fn request_rest(&mut self, partial: &mut Partial) -> Result<()> {
        let mut request = self.client.get(&self.url);
        if partial.bytes > 0 {
            request = request.header("Range", format!("bytes={}-", partial.bytes));
        }
        let response = request.call().map_err(|error| failure(&self.url, error))?;
        if response.status() == 416 {
            return Err(self.corrupt("size"));
        }
        let response = self.client.accept(&self.url, response)?;
        if response.status() == 206 {
            let expected = format!("bytes {}-", partial.bytes);
            if !header(&response, "content-range").is_some_and(|range| range.starts_with(&expected)) {
                return Err(reply(
                    &self.url,
                    "the server sent another range than was asked; check HF_ENDPOINT",
                ));
            }
        } else if response.body().content_length().is_some_and(|length| length != self.blob.size) {
            // Checked first, so that a portal's login page does not cost the bytes so far.
            return Err(reply(&self.url, "the reply does not have the listed size; check HF_ENDPOINT"));
        } else {
            partial.clear()?;
        }

        let mut body = response.into_body().into_reader();
        let mut chunk = vec![0; CHUNK_BYTES];
        while !self.stopped() {
            let count = body.read(&mut chunk).map_err(|error| network(&self.url, error))?;
            match (count as u64, self.blob.size - partial.bytes) {
                (0, 0) => break,
                (0, _) => return Err(network(&self.url, "the reply ended early")),
                (count, left) if count > left => return Err(self.corrupt("size")),
                _ => partial.append(&chunk[..count])?,
            }
            self.count(partial.bytes);
        }
        Ok(())
    }

    fn corrupt(&self, property: &'static str) -> Error {
        Error::Corrupt { url: self.url.clone(), property }
    }
}
