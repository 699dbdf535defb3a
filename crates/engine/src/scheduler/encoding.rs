//! Encodes an image when a prompt has been read up to it, so one that the cache covers is never encoded.

use ettin_image::Picture;

use super::job::Running;
use super::{Engine, Listener};
use crate::cache::Cache;
use crate::images::from_place;

impl Running {
    /// The picture that its next token belongs to, if it goes on.
    fn picture(&self, cache: &Cache) -> Option<&Picture> {
        let len = self.launched_len(cache);
        from_place(&self.job.request.images, len)
            .first()
            .filter(|image| image.start <= len && self.ending.is_none())
            .map(|image| &image.picture)
    }
}

impl Engine {
    /// How far a sequence can be computed with the images that are encoded.
    pub(super) fn readable_len(&self, running: &Running) -> usize {
        let (entry, len) = (self.cache.entry(running.job.id), running.launched_len(&self.cache));
        let missing = from_place(&running.job.request.images, len)
            .iter()
            .find(|image| !self.encoder.has(&image.picture));
        missing.map_or(entry.transcript.tokens.len(), |image| image.start.max(len))
    }

    /// Gives a turn to the image that is under way, or else to the one that the earliest request waits for.
    pub(super) fn encode(&mut self, listener: Listener) {
        let pictures = self
            .running
            .iter()
            .enumerate()
            .filter_map(|(index, running)| Some((index, running.picture(&self.cache)?)));
        let awaited = pictures.clone().filter(|(_, picture)| !self.encoder.has(picture));
        let Some((index, picture)) = awaited.min_by_key(|(_, picture)| !self.encoder.has_begun(picture))
        else {
            return;
        };
        if !self.pace.lets_encode() && self.running.iter().any(|running| self.pending(running) > 0) {
            return;
        }
        let started = self.backend.now();
        let result =
            self.encoder.advance(self.backend.as_mut(), picture, pictures.map(|(_, picture)| picture));
        self.pace.record_encoding(self.backend.now() - started);
        result.unwrap_or_else(|error| self.end(index, Err(error), listener));
    }
}
