//! Pre-norm grouped-query attention over a paged cache.

use ettin_ops::{Buffer, Cache, CacheShape, CacheType, Mask, Norm, Op, Rope, Source, Target};

use super::Step;
use crate::loader::Loader;
use crate::{AttentionSpec, Result, Scratch, State, names};

impl AttentionSpec {
    pub(crate) fn scratch(&self) -> [Scratch; 4] {
        let (query, kv) = (self.query_heads, self.kv_heads);
        [("query", query), ("key", kv), ("value", kv), ("attended", query)]
            .map(|(role, heads)| Scratch { role, width: heads * self.head_width })
    }

    pub(crate) fn state(&self, pages: usize, element: CacheType) -> State {
        let width = self.head_width;
        State::Paged(CacheShape {
            pages,
            heads: self.kv_heads,
            key_width: width,
            value_width: width,
            element,
        })
    }
}

pub(crate) struct Attention {
    input: Source,
    qkv: [Target; 3],
    query_norm: Option<Norm>,
    key_norm: Option<Norm>,
    head_width: usize,
    rope: Rope,
    cache: Cache,
    /// What [`Self::attend`] leaves for [`Self::add_output`].
    pub attended: Buffer,
    output: Target,
}

impl Attention {
    pub fn load(loader: &mut Loader, spec: &AttentionSpec, layer: usize, rope: Rope) -> Result<Self> {
        let residual = loader.spec.residual();
        let [query, key, value, attended] = spec.scratch();
        let total = query.width + key.width + value.width;
        let fused = |name: names::Name, start| name.of(layer).or_part_of(names::QKV, start, total);
        let mut head_norm = |name: names::Name| {
            spec.head_norms.then(|| loader.norm(name.of(layer), spec.head_width)).transpose()
        };
        Ok(Self {
            query_norm: head_norm(names::QUERY_NORM)?,
            key_norm: head_norm(names::KEY_NORM)?,
            input: loader.normed(names::ATTENTION_NORM.of(layer), residual)?,
            qkv: [
                loader.linear(fused(names::QUERY, 0), residual, query, spec.qkv_bias)?,
                loader.linear(fused(names::KEY, query.width), residual, key, spec.qkv_bias)?,
                loader.linear(
                    fused(names::VALUE, query.width + key.width),
                    residual,
                    value,
                    spec.qkv_bias,
                )?,
            ],
            head_width: spec.head_width,
            rope,
            cache: loader.cache(layer),
            attended: loader.buffer(attended)?,
            output: Target {
                accumulate: true,
                ..loader.linear(names::ATTENTION_OUTPUT.of(layer), attended, residual, spec.output_bias)?
            },
        })
    }

    /// Everything that needs every row: it stores their keys and values.
    pub fn attend(&self, step: &mut Step) -> Result<()> {
        let [query, key, value] = self.qkv.map(|target| target.output);
        let Self { head_width, rope, cache, attended, .. } = *self;
        step.project(self.input, &self.qkv)?;
        step.run(Op::Rotate { rows: query, head_width, norm: self.query_norm, rope })?;
        step.run(Op::Rotate { rows: key, head_width, norm: self.key_norm, rope })?;
        let scale = (head_width as f32).sqrt().recip();
        step.run(Op::Attend { query, key, value, cache, scale, mask: Mask::Causal, output: attended })
    }

    /// Projects the attended rows onto the residual.
    pub fn add_output(&self, step: &mut Step) -> Result<()> {
        step.project(Source::Plain(self.attended), &[self.output])
    }
}
