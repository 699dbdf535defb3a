//! GLM-5.3-Flash: KDA or sparse latent attention, then experts, on streams that every sublayer mixes.

use ettin_ops::{Buffer, Reading, Writing};

use super::Network;
use crate::layers::{Ends, FeedForward, MixedStreams, Mixer, Ports, Step, Streams};
use crate::loader::Loader;
use crate::names::{self, Name, mixed_streams};
use crate::{Error, ResidualSpec, Result};

struct Glm {
    streams: Streams,
    ends: Ends,
    layers: Vec<Layer>,
}

struct Layer {
    mixer: (MixedStreams, Mixer),
    feed_forward: (MixedStreams, FeedForward),
}

pub(super) fn load(loader: &mut Loader) -> Result<Box<dyn Network>> {
    let ResidualSpec::Mixed { rounds, epsilon, .. } = loader.spec.residual else {
        return Err(Error::Invalid("glm5_next needs mixed streams".to_owned()));
    };
    let streams = Streams::load(loader);
    let normed = loader.normed(names::FINAL_NORM, streams.hidden)?;
    let ends = Ends::load(loader, normed)?;
    let unit_norm = loader.unit_norm(streams.width)?;

    let layers = loader.layers(|loader, layer| {
        let connect = |loader: &mut Loader, names: [Name; 3], norm: Name| -> Result<(MixedStreams, Ports)> {
            let names = names.map(|name| name.of(layer));
            let connection = MixedStreams::load(loader, streams, names, unit_norm, (rounds, epsilon))?;
            Ok((connection, streams.ports(loader.normed(norm, streams.hidden)?)))
        };
        let mixer = loader.scoped(|loader| {
            let (connection, ports) = connect(loader, mixed_streams::MIXER, names::MIXER_NORM.of(layer))?;
            Mixer::load(loader, layer, ports).map(|mixer| (connection, mixer))
        })?;
        let feed_forward = loader.scoped(|loader| {
            let norm = names::feed_forward_norm(layer, loader.spec.hidden_size);
            let (connection, ports) = connect(loader, mixed_streams::FEED_FORWARD, norm)?;
            FeedForward::load(loader, layer, ports).map(|feed_forward| (connection, feed_forward))
        })?;
        Ok(Layer { mixer, feed_forward })
    })?;
    Ok(Box::new(Glm { streams, ends, layers }))
}

impl Network for Glm {
    fn residual(&self) -> Buffer {
        self.streams.all
    }

    fn embed(&self, step: &mut Step) -> Result<()> {
        self.ends.embed(step)?;
        self.streams.write(step, Writing::Fill)
    }

    fn layer(&mut self, step: &mut Step, index: usize) -> Result<()> {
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
        self.streams.read(step, Reading::Mean)
    }
}
