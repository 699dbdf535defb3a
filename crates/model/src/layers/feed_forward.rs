//! A sublayer that mixes channels: one SwiGLU, or routed experts.

use ettin_ops::{Experts, Op, Routing, SharedExpert, Source, Target};

use super::projection::Projection;
use super::{Ports, Step};
use crate::loader::Loader;
use crate::names::{Name, mlp as names};
use crate::{ExpertsSpec, FeedForwardSpec, MlpSpec, Result};

pub(crate) struct FeedForward {
    /// Everything that reads the input, except the routed experts.
    projection: Projection,
    /// The down projection of the dense layer or the shared expert.
    down: Option<(Source, Target)>,
    experts: Option<Experts>,
}

impl FeedForward {
    pub fn load(loader: &mut Loader, layer: usize, ports: Ports) -> Result<Self> {
        let projection = Projection::of(ports.input, loader.spec.hidden_size);
        let mut this = Self { projection, down: None, experts: None };
        loader.scoped(|loader| match &loader.spec.layers[layer].feed_forward {
            FeedForwardSpec::Dense(spec) => this.add_mlp(loader, spec, names::DENSE, layer, ports),
            FeedForwardSpec::Experts(spec) => this.add_experts(loader, spec, layer, ports),
        })?;
        Ok(this)
    }

    fn add_mlp(
        &mut self,
        loader: &mut Loader,
        spec: &MlpSpec,
        names: [Name; 3],
        layer: usize,
        ports: Ports,
    ) -> Result<()> {
        let (MlpSpec { width, bias, gating }, [gate, up, down]) = (*spec, names.map(|name| name.of(layer)));
        let gate = self.projection.add_with_bias(loader, gate, width, bias)?;
        let up = self.projection.add_with_bias(loader, up, width, bias)?;
        self.down = Some((Source::Gated { gate, up, gating }, ports.target(loader, down, width, bias)?));
        Ok(())
    }

    fn add_experts(
        &mut self,
        loader: &mut Loader,
        spec: &ExpertsSpec,
        layer: usize,
        ports: Ports,
    ) -> Result<()> {
        let (ExpertsSpec { count, width, .. }, hidden_size) = (*spec, loader.spec.hidden_size);
        let mut shared = None;
        if let Some(mlp) = &spec.shared {
            let rows = loader.scratch(hidden_size);
            let names = if spec.shared_gate { names::GATED_SHARED } else { names::SHARED };
            self.add_mlp(loader, mlp, names, layer, Ports { output: rows, accumulate: false, ..ports })?;
            let gate = spec
                .shared_gate
                .then(|| self.projection.add_precise(loader, names::SHARED_GATE.of(layer), 1));
            shared = Some(SharedExpert { rows, gate: gate.transpose()? });
        }
        let bias = spec.choice_bias.then(|| loader.constants(names::CHOICE_BIAS.of(layer), [count, 1]));
        let routing = Routing {
            bias: bias.transpose()?,
            logits: self.projection.add_precise(loader, names::ROUTER.of(layer), count)?,
            scoring: spec.scoring,
            chosen: spec.chosen,
            normalise: spec.normalise,
            scale: spec.scale,
        };
        let [gate, up, down] = names::EXPERTS.map(|name| name.of(layer));
        let [gate, up] = Name::or_joined([gate, up], [width; 2], names::EXPERTS_GATE_UP);
        self.experts = Some(Experts {
            source: ports.input,
            routing,
            gate: loader.stack(gate, count, [width, hidden_size])?,
            up: loader.stack(up, count, [width, hidden_size])?,
            down: loader.stack(down, count, [hidden_size, width])?,
            gating: spec.gating,
            shared,
            output: ports.output,
            accumulate: ports.accumulate,
        });
        Ok(())
    }

    pub fn run(&self, step: &mut Step) -> Result<()> {
        self.projection.run(step)?;
        if let Some((gated, down)) = self.down {
            step.project(gated, &[down])?;
        }
        self.experts.map_or(Ok(()), |experts| step.run(Op::Experts(experts)))
    }
}
