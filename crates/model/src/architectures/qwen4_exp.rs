//! Qwen3.8-Flash-Next: GDN or sparse attention, then experts, on gated streams that n-gram embeddings join.

use ettin_ops::{Buffer, Source, Writing};

use super::Network;
use crate::layers::{Ends, FeedForward, GatedStreams, Mixer, Ngrams, Step, Streams};
use crate::loader::Loader;
use crate::names::{Name, gated_streams, heads};
use crate::{Error, ResidualSpec, Result};

struct FlashNext {
    streams: Streams,
    ends: Ends,
    ngrams: Option<Ngrams>,
    layers: Vec<Layer>,
    /// Takes the place of a final norm, as each layer's connections do of its norms.
    last_connection: GatedStreams,
}

struct Layer {
    mixer: (GatedStreams, Mixer),
    feed_forward: (GatedStreams, FeedForward),
}

pub(super) fn load(loader: &mut Loader) -> Result<Box<dyn Network>> {
    let spec = loader.spec;
    let ResidualSpec::Gated { rank, .. } = spec.residual else {
        return Err(Error::Invalid("qwen4_exp needs gated streams".to_owned()));
    };
    let streams = Streams::load(loader);
    let ports = streams.ports(Source::Plain(streams.hidden));
    let ends = Ends::load(loader, ports.input)?;
    let ngrams = spec.ngrams.as_ref().map(|spec| {
        loader.in_layer(spec.layer, |loader| loader.scoped(|loader| Ngrams::load(loader, spec, streams)))
    });
    let ngrams = ngrams.transpose()?;

    let layers = loader.layers(|loader, layer| {
        let connect = |loader: &mut Loader, names: [Name; 5]| {
            GatedStreams::load(loader, streams, names.map(|name| name.of(layer)), rank)
        };
        let mixer = loader.scoped(|loader| -> Result<_> {
            Ok((connect(loader, gated_streams::MIXER)?, Mixer::load(loader, layer, ports)?))
        })?;
        let feed_forward = loader.scoped(|loader| -> Result<_> {
            Ok((connect(loader, gated_streams::FEED_FORWARD)?, FeedForward::load(loader, layer, ports)?))
        })?;
        Ok(Layer { mixer, feed_forward })
    })?;
    let names = if loader.is_head_in_layer() {
        heads::FINAL_CONNECTION.map(|name| name.of(0))
    } else {
        gated_streams::FINAL
    };
    let last_connection = GatedStreams::load_final(loader, streams, names, rank)?;
    Ok(Box::new(FlashNext { streams, ends, ngrams, layers, last_connection }))
}

impl Network for FlashNext {
    fn residual(&self) -> Buffer {
        self.streams.all
    }

    fn embed(&self, step: &mut Step) -> Result<()> {
        self.ends.embed(step)?;
        self.streams.write(step, Writing::Fill)
    }

    fn layer(&mut self, step: &mut Step, index: usize) -> Result<()> {
        if let Some(ngrams) = self.ngrams.as_mut().filter(|ngrams| ngrams.layer() == index) {
            ngrams.add(step)?;
        }
        let (connection, mixer) = &self.layers[index].mixer;
        connection.read(step)?;
        if !mixer.mix_wanted(step, index + 1 == self.layers.len(), connection.pending())? {
            return Ok(());
        }
        mixer.write(step)?;
        connection.write(step)?;

        let (connection, feed_forward) = &self.layers[index].feed_forward;
        connection.read(step)?;
        feed_forward.run(step)?;
        connection.write(step)
    }

    fn ends(&self) -> Ends {
        self.ends
    }

    fn collapse(&self, step: &mut Step) -> Result<()> {
        self.last_connection.read(step)
    }
}
