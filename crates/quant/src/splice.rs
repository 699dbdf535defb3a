//! A new pack from the tensors of others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ettin_formats::{Checkpoint, Tensor};
use ettin_model::ModelSpec;
use serde_json::json;

use crate::knapsack::{self, Choice};
use crate::names::{Region, group, is_indexer, is_quantized, parent};
use crate::passes::{Block, Probes};
use crate::side_files::SideFiles;
use crate::viterbi::usual_error;
use crate::work::Work;
use crate::{Calibration, Error, Host, Result, Selector, Summary, kinship, pack};

/// The sensitivity of a group that is not measured, which puts it before any that is.
const FIRST_CLAIM: f64 = 1e12;

/// The tensors of a pack that is being put together.
pub struct Splice<'a> {
    base: &'a Checkpoint,
    spec: ModelSpec,
    tensors: Vec<Tensor>,
    /// The groups that were taken by name.
    pinned: BTreeSet<String>,
}

/// One group's tensors in each pack that has it at another size, from the smallest.
type Versions = Vec<Vec<Tensor>>;

fn bytes(tensors: &[Tensor]) -> usize {
    tensors.iter().map(|own| own.data.len() + pack::listing_bytes(&own.name)).sum()
}

/// The squared error of a version's codes.
fn error(tensors: &[Tensor]) -> f64 {
    usual_error(0) / 4f64.powf(pack::mean_bits(tensors.iter()).unwrap_or(16.0))
}

impl<'a> Splice<'a> {
    /// All of `base`.
    pub fn new(base: &'a Checkpoint) -> Result<Self> {
        let mut splice =
            Self { base, spec: kinship::checked_spec(base)?, tensors: Vec::new(), pinned: BTreeSet::new() };
        let is_own = |own: &&Tensor| splice.region(own).is_some() && !crate::layout::is_left_out(own);
        splice.tensors = base.tensors().iter().filter(is_own).cloned().collect();
        Ok(splice)
    }

    fn region(&self, tensor: &Tensor) -> Option<Region> {
        Region::of(&tensor.name, self.spec.layers.len())
    }

    /// Replaces what `selector` names with the same of `donor`.
    pub fn take(&mut self, selector: &Selector, donor: &Checkpoint) -> Result<()> {
        kinship::check(self.base, &self.spec, donor)?;
        let layers = self.spec.layers.len();
        let is_named = |own: &Tensor| {
            Region::of(&own.name, layers).is_some_and(|region| selector.matches(parent(&own.name), region))
        };
        let taken = Vec::from_iter(donor.tensors().iter().filter(|own| is_named(own)).cloned());
        if taken.is_empty() || selector.last_layer() >= Some(layers) {
            return Err(Error::at(donor.path(), selector.complaint(layers)));
        }
        self.pinned.extend(taken.iter().map(|own| group(parent(&own.name))));
        self.tensors.retain(|own| !is_named(own));
        self.tensors.extend(taken);
        Ok(())
    }

    /// Takes each group of the layers and the head from the base or one of `others`, so as to lose the least
    /// within `budget_bytes`. What was taken by name stays.
    pub fn mix(
        &mut self,
        others: &[Checkpoint],
        budget_bytes: usize,
        calibration: &dyn Calibration,
        host: &dyn Host,
    ) -> Result<()> {
        others.iter().try_for_each(|other| kinship::check(self.base, &self.spec, other))?;
        let groups = self.versions(others);
        let is_open = |own: &Tensor| groups.contains_key(&group(parent(&own.name)));
        let fixed = Vec::from_iter(self.tensors.iter().filter(|own| !is_open(own)).cloned());
        let fixed_bytes = bytes(&fixed) + SideFiles::of(self.base)?.bytes;
        let total = |pick: fn(&Versions) -> &[Tensor]| {
            fixed_bytes + groups.values().map(|own| bytes(pick(own))).sum::<usize>()
        };
        let (least, most) = (total(|own| &own[0]), total(|own| &own[own.len() - 1]));
        if budget_bytes < least {
            let least = least.div_ceil(1_000_000);
            return Err(Error::Refused(format!(
                "the smallest mix takes {least} MB; raise --size, or add a smaller pack"
            )));
        }
        let sensitivities = if budget_bytes < most {
            self.measure(&fixed, &groups, &calibration.texts()?, host)?
        } else {
            BTreeMap::new()
        };
        let items = Vec::from_iter(groups.iter().map(|(name, versions)| {
            let sensitivity = sensitivities.get(name).copied().unwrap_or(FIRST_CLAIM);
            Vec::from_iter(
                versions.iter().map(|own| Choice { bytes: bytes(own), loss: sensitivity * error(own) }),
            )
        }));
        let chosen = groups.into_values().zip(knapsack::choose(&items, budget_bytes - fixed_bytes));
        self.tensors =
            chosen.flat_map(|(mut versions, choice)| versions.swap_remove(choice)).chain(fixed).collect();
        Ok(())
    }

    /// The groups that can be had in more than one size.
    fn versions(&self, others: &[Checkpoint]) -> BTreeMap<String, Versions> {
        let mut groups = BTreeMap::<_, Versions>::new();
        for pack in [self.base].into_iter().chain(others) {
            let mut own = BTreeMap::<_, Vec<_>>::new();
            let is_measured =
                |tensor: &&Tensor| matches!(self.region(tensor), Some(Region::Layer(_) | Region::Head));
            for tensor in
                pack.tensors().iter().filter(is_measured).filter(|own| is_quantized(parent(&own.name)))
            {
                own.entry(group(parent(&tensor.name))).or_default().push(tensor.clone());
            }
            own.into_iter().for_each(|(name, tensors)| groups.entry(name).or_default().push(tensors));
        }
        groups.retain(|name, versions| {
            versions.sort_by_key(|own| bytes(own));
            versions.dedup_by_key(|own| error(own));
            versions.len() > 1 && !self.pinned.contains(name)
        });
        groups
    }

    /// Each group's sensitivity, from what its smallest version does among the largest of all the others.
    fn measure(
        &self,
        fixed: &[Tensor],
        groups: &BTreeMap<String, Versions>,
        texts: &[Vec<u32>],
        host: &dyn Host,
    ) -> Result<BTreeMap<String, f64>> {
        let with_smallest = |changed: &str| {
            let chosen =
                groups.iter().flat_map(|(name, own)| &own[if name == changed { 0 } else { own.len() - 1 }]);
            self.base.with_tensors(chosen.chain(fixed).cloned().collect())
        };
        let (best, mut probes, layers) = (with_smallest(""), Probes::new(texts), self.spec.layers.len());
        for layer in 0..layers {
            host.progress("measuring sensitivity", layer * layer, layers * layers);
            probes.advance(&mut Block::load(&best, layer, &[], probes.texts(), host)?)?;
            let is_here =
                |region| region == Region::Layer(layer) || (region == Region::Head && layer + 1 == layers);
            for name in groups
                .keys()
                .filter(|name| Region::of(name, layers).is_some_and(is_here) && !is_indexer(name))
            {
                probes.launch(name, |texts, before| {
                    Block::load(&with_smallest(name), layer, &[], texts, host)?.run(texts, before)
                })?;
            }
        }
        host.progress("measuring sensitivity", layers * layers, layers * layers);
        // The two versions' errors are independent, so the divergence between them is of both.
        let both = |name: &str| error(&groups[name][0]) + error(&groups[name][groups[name].len() - 1]);
        probes.divergences().map(|own| own.map(|(name, loss)| (name.clone(), loss / both(&name)))).collect()
    }

    /// Writes the pack as the new folder `out`.
    pub fn write(self, out: &Path, shard_bytes: usize, host: &dyn Host) -> Result<Summary> {
        let mut sections = BTreeMap::<_, Vec<_>>::new();
        for tensor in self.base.with_tensors(self.tensors.clone()).tensors() {
            sections.entry(self.region(tensor)).or_default().push(tensor.clone());
        }
        let ngrams = sections.remove(&Some(Region::Ngrams)).zip(self.spec.ngrams.as_ref());
        let sections = Vec::from_iter(sections.into_values());
        let shards = pack::shards(&Vec::from_iter(sections.iter().map(|own| bytes(own))), shard_bytes);
        let mut described = self.base.json("config.json")?.unwrap_or_default()["quantization_config"].take();
        if !described.is_object() {
            described = json!({"quant_method": "exl3"});
        }
        let side_files = SideFiles::of(self.base)?;
        side_files.report(host);
        // Nothing of a splice that was cut off is worth keeping.
        Work::open(out, "splice")?.discard();
        let work = Work::open(out, "splice")?;
        for (index, (name, run)) in shards.iter().enumerate() {
            host.progress("writing shards", index, shards.len());
            pack::write_shard(&work, name, &sections[run.clone()].concat())?;
        }
        ngrams.map_or(Ok(()), |(tensors, spec)| pack::write_ngrams(&work, tensors, spec.head_width))?;
        pack::finish(work, self.base, &side_files, described, self.spec.layers.len())
    }
}
