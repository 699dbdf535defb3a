//! Operations that share dispatches, which the conformance suite runs one at a time. A layer like GLM's must agree
//! with the reference, and with itself when a wait after each operation keeps them apart.

use std::sync::mpsc;

use ettin_formats::RandomFormat;
use ettin_ops::reference::ReferenceDevice;
use ettin_ops::{
    Batch, Buffer, Convolve, Decay, Delta, Device, Experts, Gating, HeadOrder, Norm, Op, Past, Phase,
    Precision, Reading, Routing, Row, Scoring, SharedExpert, Sinkhorn, Source, StateShape, Target, Usage,
    Vector, Writing,
};
use ettin_testkit::outside;
use ettin_vulkan::{Driver, Gpu, Intercepted, Settings, Shader, Vulkan};

/// Enough for a small matrix to count as narrow.
const HIDDEN: usize = 2048;
const STREAMS: usize = 4;
const HEADS: usize = 2;
const HEAD_WIDTH: usize = 128;
/// No whole number of workgroups.
const MLP_WIDTH: usize = 224;
const EXPERTS: usize = 5;
const ROWS: usize = 11;

/// A step's operations, in stretches whose arithmetic may differ from that of their parts.
struct Layer<'a> {
    device: &'a mut dyn Device,
    format: RandomFormat,
    rng: fastrand::Rng,
    stretches: Vec<Vec<Op<'static>>>,
    continues: bool,
}

impl Layer<'_> {
    fn push(&mut self, op: Op<'static>) {
        match self.stretches.last_mut().filter(|_| self.continues) {
            Some(stretch) => stretch.push(op),
            None => self.stretches.push(vec![op]),
        }
    }

    fn buffer(&mut self, width: usize) -> Buffer {
        self.device.alloc_buffer(ROWS, width).unwrap()
    }

    fn vector(&mut self, len: usize, size: f32) -> Vector {
        let values: Vec<_> = (0..len).map(|_| size * (0.5 + self.rng.f32())).collect();
        self.device.load_vector(&values).unwrap()
    }

    /// It brings the outputs of a random matrix to about 1.
    fn norm(&mut self, width: usize) -> Norm {
        Norm { weight: self.vector(width, (width as f32).sqrt().recip()), epsilon: 1e-5 }
    }

    /// Each matrix has the layer's format, or the floats that are named.
    fn project<const N: usize>(
        &mut self,
        source: Source,
        inputs: usize,
        all: [(usize, &str); N],
    ) -> [Buffer; N] {
        let targets = all.map(|(outputs, floats)| {
            let matrix = floats.parse().unwrap_or(self.format).matrix(outputs, inputs, self.rng.u64(..));
            let weight = self.device.load_weight(&matrix, Usage::Projection).unwrap();
            Target { weight, bias: None, output: self.buffer(outputs), accumulate: false }
        });
        self.push(Op::Project { source, targets: targets.to_vec().leak() });
        targets.map(|target| target.output)
    }

    /// Reads the streams and projects the result. Returns the mixing weights, that source and the outputs.
    fn connect<const N: usize>(
        &mut self,
        streams: Buffer,
        floats: &str,
        all: [(usize, &str); N],
    ) -> (Buffer, Source, [Buffer; N]) {
        let (len, norm) = (STREAMS * (STREAMS + 2), self.norm(STREAMS * HIDDEN));
        let [rows] = self.project(Source::Normed(streams, norm), STREAMS * HIDDEN, [(len, floats)]);
        self.continues = true;
        let (scales, bias, output) = (self.vector(3, 1.0), self.vector(len, 1.0), self.buffer(HIDDEN));
        self.push(Op::Sinkhorn(Sinkhorn { rows, streams: STREAMS, scales, bias, rounds: 20, epsilon: 1e-6 }));
        self.push(Op::ReadStreams { streams, reading: Reading::Mixed(rows), output });
        let source = Source::Normed(output, self.norm(HIDDEN));
        let outputs = self.project(source, HIDDEN, all);
        self.continues = false;
        (rows, source, outputs)
    }

    fn mixer(&mut self, streams: Buffer) {
        let width = HEADS * HEAD_WIDTH;
        let all = [(width, ""), (width, ""), (width, ""), (width, "BF16"), (HEADS, "F32"), (64, "F16")];
        let (weights, _, [query, key, value, gate, beta, low]) = self.connect(streams, "F32", all);
        let [decay] = self.project(Source::Plain(low), 64, [(width, "F16")]);
        let state = |len, logged_len| StateShape { slots: 1, len, logs: 1, logged_len };
        for rows in [query, key, value] {
            let (weights, history) =
                (self.vector(4 * width, 0.5), self.device.alloc_state(state(3 * width, width)));
            self.push(Op::Convolve(Convolve { rows, weights, dilation: 1, history: history.unwrap() }));
        }
        let logged_len = HEADS * Delta::logged_len(HEAD_WIDTH, HEAD_WIDTH);
        let delta = Delta {
            query,
            key,
            value,
            key_width: HEAD_WIDTH,
            order: HeadOrder::Grouped,
            beta,
            decay,
            decay_bias: self.vector(width, 1.0),
            decay_rates: self.vector(HEADS, 0.05),
            decay_rule: Decay::Bounded(-0.5),
            norm: self.norm(HEAD_WIDTH),
            state: self.device.alloc_state(state(width * HEAD_WIDTH, logged_len)).unwrap(),
            output: self.buffer(width),
        };
        self.push(Op::Delta(delta));
        let gated = Source::Gated { gate, up: delta.output, gating: Gating::Sigmoid };
        let [input] = self.project(gated, width, [(HIDDEN, "")]);
        self.push(Op::WriteStreams { input, writing: Writing::Mixed(weights), streams });
    }

    fn feed_forward(&mut self, streams: Buffer) {
        let (all, gating) = ([(MLP_WIDTH, ""), (MLP_WIDTH, ""), (EXPERTS, "F16")], Gating::ClampedSilu(1.5));
        let (weights, source, [gate, up, logits]) = self.connect(streams, "BF16", all);
        let [shared] = self.project(Source::Gated { gate, up, gating }, MLP_WIDTH, [(HIDDEN, "")]);
        let [gate, up, down] =
            [[MLP_WIDTH, HIDDEN], [MLP_WIDTH, HIDDEN], [HIDDEN, MLP_WIDTH]].map(|[rows, cols]| {
                let set: Vec<_> =
                    (0..EXPERTS).map(|_| self.format.matrix(rows, cols, self.rng.u64(..))).collect();
                self.device.load_set(&set).unwrap()
            });
        let (bias, output) = (Some(self.vector(EXPERTS, 0.1)), self.buffer(HIDDEN));
        let routing =
            Routing { logits, scoring: Scoring::Sigmoid, bias, chosen: 3, normalise: true, scale: 2.5 };
        let shared = Some(SharedExpert { rows: shared, gate: None });
        self.push(Op::Experts(Experts {
            source,
            routing,
            gate,
            up,
            down,
            gating,
            shared,
            output,
            accumulate: false,
        }));
        self.push(Op::WriteStreams { input: output, writing: Writing::Mixed(weights), streams });
    }
}

/// The streams after each row and then the next sublayer's input, in steps of `chunk` generated rows.
fn run(device: &mut dyn Device, format: &str, chunk: usize, apart: bool) -> Vec<Vec<f32>> {
    let (format, rng) = (format.parse().unwrap(), fastrand::Rng::with_seed(1));
    let mut layer = Layer { device, format, rng, stretches: Vec::new(), continues: false };
    let streams = layer.buffer(STREAMS * HIDDEN);
    layer.mixer(streams);
    layer.feed_forward(streams);
    let (_, next, _) = layer.connect(streams, "F16", [(32, "")]);
    let Layer { device, mut rng, stretches, .. } = layer;

    let inputs: Vec<_> = (0..ROWS * STREAMS * HIDDEN).map(|_| rng.f32() - 0.5).collect();
    let mut results = [Vec::new(), Vec::new()];
    for (index, rows) in inputs.chunks(chunk * STREAMS * HIDDEN).enumerate() {
        let (mut batch, len) = (Batch::default(), index * chunk);
        let tokens = (0..rows.len() / (STREAMS * HIDDEN)).map(|row| Row::token(0, len + row, true));
        batch.push_run(Phase::Decode, Past { len, ..Past::default() }, tokens);
        device.write(streams, rows).unwrap();
        device.begin(&batch).unwrap();
        for stretch in &stretches {
            stretch.iter().for_each(|op| device.run(&batch, op).unwrap());
            if apart {
                device.finish().unwrap();
            }
        }
        for (results, buffer) in results.iter_mut().zip([streams, next.buffer()]) {
            results.extend(device.read(buffer).unwrap().chunks(HIDDEN).map(<[f32]>::to_vec));
        }
    }
    results.concat()
}

fn relative_error((actual, expected): (&Vec<f32>, &Vec<f32>)) -> f32 {
    let error: f32 = actual.iter().zip(expected).map(|(a, e)| (a - e).powi(2)).sum();
    (error / expected.iter().map(|e| e * e).sum::<f32>()).sqrt()
}

#[test]
fn a_fused_layer_agrees_with_the_reference_and_has_the_same_bits_apart() {
    if outside("ETTIN_TEST_VULKAN").is_none() {
        return;
    }
    // The conformance suite's tolerances for experts.
    for (format, precision, tolerance) in [
        ("exl3-2", Precision::Fast, 4.5e-2),
        ("Q8_0", Precision::Fast, 4.5e-2),
        ("exl3-2", Precision::Exact, 2e-5),
    ] {
        let gpu = Gpu::open(&Settings { validate: true, ..Settings::default() }).unwrap();
        let (sender, kernels) = mpsc::channel();
        let noting = Intercepted::new(gpu, move |gpu, commands| {
            commands.iter().for_each(|command| sender.send(command.kernel).unwrap());
            gpu.execute(commands)
        });
        let device = &mut Vulkan::new(Box::new(noting), precision);
        let (fused, case) = (run(device, format, 1, false), format!("{format}, {precision:?}"));
        let kernels = Vec::from_iter(kernels.try_iter());
        let extras = |shader| {
            kernels
                .iter()
                .filter(|kernel| kernel.shader == shader)
                .fold(0, |all, kernel| all | kernel.extras())
        };
        let apart = [Shader::Sinkhorn, Shader::Route, Shader::SumExperts, Shader::Streams, Shader::Convolve];
        assert!(kernels.iter().all(|kernel| !apart.contains(&kernel.shader)), "{case}");
        assert_eq!(
            [Shader::MultiplyRows, Shader::Delta].map(extras),
            [if format == "Q8_0" { 3 } else { 31 }, 1]
        );

        let expected = run(&mut ReferenceDevice::default(), format, ROWS, false);
        let errors: Vec<_> = fused.iter().zip(&expected).map(relative_error).collect();
        println!("{case}: off by up to {:.1e}", errors.iter().copied().fold(0.0, f32::max));
        assert!(errors.iter().all(|&error| error < tolerance), "{case}: {errors:?}");
        for (chunk, apart) in [(1, true), (5, false), (ROWS, false)] {
            assert!(run(device, format, chunk, apart) == fused, "{case}: {chunk} rows, apart: {apart}");
        }
    }
}
