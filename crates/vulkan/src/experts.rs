//! Routed experts. The GPU chooses them and groups the rows, so the commands do not depend on the choice.

use std::ops::Range;

use ettin_ops::{Batch, DeviceError, Experts, Phase, Result, Scoring};

use crate::command::Dispatch;
use crate::matmul::{Destination, Multiplier, Pass, Routed, Rows, Store};
use crate::memory::Scratch;
use crate::resources::Resources;
use crate::{Kernel, Region, Shader, step};

/// The shaders keep a row's scores in shared memory.
const MAX_EXPERTS: usize = 2048;

/// Working memory that lasts between steps.
#[derive(Default)]
pub struct Router {
    lists: Scratch,
    results: Scratch,
}

impl Router {
    pub fn run(
        &mut self,
        on: &mut Resources,
        store: &Store,
        multiplier: &mut Multiplier,
        batch: &Batch,
        op: &Experts,
    ) -> Result<()> {
        if on.width(op.routing.logits) > MAX_EXPERTS {
            return Err(DeviceError::Unsupported(format!(
                "the GPU takes at most {MAX_EXPERTS} experts; use --device cpu"
            )));
        }
        for (phase, rows) in step::phases(batch, on.live(op.output)) {
            for rows in store.set(op.gate).passes(phase, op.routing.chosen, rows) {
                self.pass(on, store, multiplier, op, phase, rows)?;
            }
        }
        Ok(())
    }

    fn pass(
        &mut self,
        on: &mut Resources,
        store: &Store,
        multiplier: &mut Multiplier,
        op: &Experts,
        phase: Phase,
        rows: Range<usize>,
    ) -> Result<()> {
        let [gate, up, down] = [op.gate, op.up, op.down].map(|set| store.set(set));
        let (chosen, count) = (op.routing.chosen, rows.len() * op.routing.chosen);
        let routed = self.route(on, op, rows.clone(), gate.tile_rows(phase, rows.len()))?;
        let sizes = [gate.outputs, up.outputs, down.outputs].map(|width| 4 * count * width);
        let [gates, ups, downs] = self.results.carve(&mut on.queue, sizes)?;

        let pass = |source, spread| Pass {
            phase,
            rows: rows.len(),
            fan: chosen,
            source,
            spread,
            routed: Some(routed),
        };
        let source = Rows::of(on, op.source, rows.clone());
        let layers = [(gate, Destination::all_of(gates, gate)), (up, Destination::all_of(ups, up))];
        multiplier.run(&mut on.queue, &pass(source, false), layers.into_iter())?;
        let source = Rows::gated(gates, ups, gate.outputs, op.gating);
        multiplier.run(
            &mut on.queue,
            &pass(source, true),
            [(down, Destination::all_of(downs, down))].into_iter(),
        )?;

        let some_rows = |buffer| on.some_rows(buffer, rows.clone());
        let kernel = Kernel::new(Shader::SumExperts, Kernel::THREADS, &[]);
        let dispatch = Dispatch::new(kernel, [down.outputs.div_ceil(Kernel::THREADS), rows.len(), 1])
            .read(downs)
            .read(routed.choices)
            .read_if(op.shared.map(|shared| some_rows(shared.rows)))
            .read_if(op.shared.and_then(|shared| shared.gate).map(some_rows))
            .write(some_rows(op.output));
        on.queue.push(dispatch.word(down.outputs).word(chosen).word(op.accumulate.into()))
    }

    /// Chooses the rows' experts, and lists the choices in tiles of at most `height`.
    fn route(
        &mut self,
        on: &mut Resources,
        op: &Experts,
        rows: Range<usize>,
        height: usize,
    ) -> Result<Routed> {
        let (routing, experts) = (op.routing, on.width(op.routing.logits));
        let (count, is_lone) = (rows.len() * routing.chosen, rows.len() == 1);
        let most_tiles = count.min(experts + count / height);
        let [choices, tiles, order] =
            self.lists.carve(&mut on.queue, [8 * count, 16 * (1 + most_tiles), 4 * count])?;
        let lone = |region| if is_lone { region } else { Region::default() };
        on.queue.push(
            Dispatch::new(Kernel::new(Shader::Route, Kernel::THREADS, &[]), [rows.len(), 1, 1])
                .read(on.some_rows(routing.logits, rows))
                .read_if(routing.bias.map(|bias| on.vector(bias)))
                .write(choices)
                .write(lone(tiles))
                .write(lone(order))
                .word(experts)
                .word(routing.chosen)
                .word((routing.scoring == Scoring::Softmax).into())
                .word(routing.normalise.into())
                .float(routing.scale),
        )?;
        if !is_lone {
            let dispatch = Dispatch::new(Kernel::new(Shader::GroupRows, Kernel::THREADS, &[]), [1; 3]);
            on.queue.push(
                dispatch.read(choices).write(tiles).write(order).word(count).word(experts).word(height),
            )?;
        }
        Ok(Routed { choices, tiles, order, most_tiles })
    }
}
