//! Gives every matrix its rate: those that are pinned, and the rest by sensitivity within the budget.

use std::collections::{BTreeMap, BTreeSet};

use ettin_formats::exl3::{Codebook, ring_bytes};

use crate::knapsack::{self, Choice};
use crate::layout::{Layout, Weights};
use crate::names::{Region, group, has_words, is_indexer};
use crate::sensitivity::Sensitivities;
use crate::viterbi::usual_error;
use crate::{Budget, Error, Rate, Result, Settings, pack, rings};

/// Rates by module. An n-gram table has one too.
pub type Rates = BTreeMap<String, Rate>;

/// Indexers are small, and cannot be measured.
const INDEXER_RATE: Rate = Rate { half_bits: 12 };

/// What is known before any measurement.
pub struct Allowance<'a> {
    pinned: Rates,
    /// The groups that are left to choose for.
    open: BTreeMap<String, Vec<&'a Weights>>,
    open_bytes: usize,
    choices: Vec<Rate>,
}

/// The size of a matrix's tensors.
pub fn matrix_bytes(region: Region, weights: &Weights, rate: Rate) -> usize {
    let [rows, cols] = weights.padded();
    if rate == Rate::FLOATS {
        2 * weights.rows * weights.cols
    } else if region == Region::Embeddings {
        let (rings, ring_bytes) = rings::table_rings(weights.cols, rate.half_bits / 2);
        rings * (weights.rows * ring_bytes + 2 * 256)
    } else {
        rows * cols * rate.half_bits / 16 + 2 * (rows + cols) + size_of::<u32>()
    }
}

/// The size of a region's tensors.
pub fn section_bytes(layout: &Layout, region: Region, rate: impl Fn(&str) -> Option<Rate>) -> usize {
    let section = &layout.sections[&region];
    let matrices =
        section.matrices.iter().filter_map(|own| Some(matrix_bytes(region, own, rate(&own.name)?)));
    let small = section.small.iter().map(|own| matrix_bytes(region, own, Rate::FLOATS));
    matrices.chain(small).chain(section.plain.iter().map(|own| own.bytes())).sum()
}

impl<'a> Allowance<'a> {
    /// `side_bytes` are those of the files that a pack copies.
    pub fn new(layout: &'a Layout, settings: &Settings, side_bytes: usize) -> Result<Self> {
        let (pinned, mut open) = (pin(layout, settings)?, BTreeMap::<_, Vec<_>>::new());
        for (_, weights) in layout.matrices().filter(|(_, own)| !pinned.contains_key(&own.name)) {
            open.entry(group(&weights.name)).or_default().push(weights);
        }
        let blocks =
            || layout.matrices().filter(|(region, _)| matches!(region, Region::Layer(_))).map(|own| own.1);
        let cells = |weights: &Weights| weights.padded().iter().product::<usize>();
        let bytes = |weights, half_bits| matrix_bytes(Region::Layer(0), weights, Rate { half_bits });
        let open_at = |half_bits| open.values().flatten().map(|own| bytes(own, half_bits)).sum::<usize>();
        let (budget_bytes, pinned_bytes) = match settings.budget {
            Some(Budget::Bits(bits)) => (
                blocks().map(|own| bytes(own, 0) + (cells(own) as f64 * bits / 8.0) as usize).sum(),
                blocks().filter_map(|own| Some(bytes(own, pinned.get(&own.name)?.half_bits))).sum(),
            ),
            Some(Budget::Bytes(bytes)) => (bytes, side_bytes + fixed_bytes(layout, &pinned)),
            None => match open.keys().next() {
                Some(name) => {
                    return Err(Error::Refused(format!(
                        "give --bpw or --size: no recipe has a rate for {name}"
                    )));
                }
                None => (0, 0),
            },
        };
        let Some(spare_bytes) = budget_bytes.checked_sub(pinned_bytes + open_at(2)) else {
            let least = pinned_bytes + open_at(2);
            return Err(Error::Refused(match settings.budget {
                Some(Budget::Bits(bits)) => {
                    let missing =
                        (least - budget_bytes) as f64 * 8.0 / blocks().map(cells).sum::<usize>() as f64;
                    let least = ((bits + missing) * 100.0).ceil() / 100.0;
                    format!(
                        "with its pinned rates this pack needs at least {least} bits a weight; raise --bpw"
                    )
                }
                _ => format!(
                    "the smallest such pack takes {} MB; raise --size, or lower --embed-bits or --head-bits",
                    least.div_ceil(1_000_000)
                ),
            }));
        };
        // A few hundred tokens can make a layer look idle, so none falls far below the average.
        let least_bits = (spare_bytes / (open_at(4) - open_at(2)).max(1)).clamp(1, 8);
        let choices = (2 * least_bits..=16).filter(|&half_bits| settings.codebook.allows(half_bits));
        let (choices, open_bytes) =
            (choices.map(|half_bits| Rate { half_bits }).collect(), budget_bytes - pinned_bytes);
        Ok(Self { pinned, open, open_bytes, choices })
    }

    /// The groups whose sensitivity is needed.
    pub fn open_groups(&self) -> impl Iterator<Item = &String> {
        self.open.keys()
    }

    /// `sensitivities` has every open group's.
    pub fn spend(&self, sensitivities: &Sensitivities) -> Rates {
        let item = |(name, members): (&String, &Vec<&Weights>)| {
            Vec::from_iter(self.choices.iter().map(|&rate| Choice {
                bytes: members.iter().map(|own| matrix_bytes(Region::Layer(0), own, rate)).sum(),
                loss: sensitivities[name] * usual_error(rate.half_bits),
            }))
        };
        let chosen = knapsack::choose(&Vec::from_iter(self.open.iter().map(item)), self.open_bytes);
        let open = self.open.values().zip(chosen).flat_map(|(members, choice)| {
            members.iter().map(move |own| (own.name.clone(), self.choices[choice]))
        });
        open.chain(self.pinned.clone()).collect()
    }
}

/// All of a pack but its open matrices and its copied files.
fn fixed_bytes(layout: &Layout, pinned: &Rates) -> usize {
    let sections = layout.sections.iter().map(|(&region, section)| {
        let matrices = section.matrices.iter().map(|own| 4 * pack::listing_bytes(&own.name));
        let names =
            section.small.iter().map(|own| &own.name).chain(section.plain.iter().map(|own| &own.name));
        let listings: usize = matrices.chain(names.map(|name| pack::listing_bytes(name))).sum();
        listings + section_bytes(layout, region, |name| pinned.get(name).copied())
    });
    let ngrams = layout.ngrams.iter().map(|ngrams| {
        let (table, rate) = (&ngrams.table, pinned[&ngrams.name]);
        let rings = table.rows() * ring_bytes(table.cols(), rate.half_bits / 2);
        let side = 2 * ngrams.offsets.len() * (table.cols() + 16)
            + (ngrams.stored.len() + 1) * pack::listing_bytes(&ngrams.name);
        side + if rate == Rate::FLOATS { table.stored_bytes() } else { rings }
    });
    sections.chain(ngrams).sum()
}

/// The rates of all that lies outside the layers, and of what the recipe names within them.
fn pin(layout: &Layout, settings: &Settings) -> Result<Rates> {
    let mut modules = Vec::from_iter(layout.matrices().map(|(region, own)| (region, &own.name)));
    modules.extend(layout.ngrams.iter().map(|ngrams| (Region::Ngrams, &ngrams.name)));
    let scaled =
        BTreeSet::from_iter(layout.matrices().filter(|own| own.1.factor != 1.0).map(|own| &own.1.name));
    let pins = &settings.recipe.0;
    for (selector, _) in pins {
        if selector.last_layer() >= Some(layout.layers())
            || !modules.iter().any(|&(region, name)| selector.matches(name, region))
        {
            return Err(Error::Refused(format!("in the recipe, {}", selector.complaint(layout.layers()))));
        }
    }
    let mut rates = Rates::new();
    for &(region, name) in &modules {
        let usual = match region {
            Region::Embeddings => Some(settings.embed_rate),
            Region::Head => Some(settings.head_rate),
            Region::Drafter => Some(settings.drafter_rate),
            Region::Ngrams => Some(settings.ngram_rate),
            Region::Layer(_) | Region::Encoders => is_indexer(name).then_some(INDEXER_RATE),
        };
        let named = pins.iter().rfind(|(selector, _)| selector.matches(name, region));
        let Some(rate) = named.map(|pin| pin.1).or(usual) else { continue };
        let is_table = matches!(region, Region::Embeddings | Region::Ngrams);
        let fault = if rate == Rate::FLOATS {
            let is_loud = layout.is_loud(region) && has_words(name, "experts");
            (is_loud || scaled.contains(name))
                .then_some("loaders expect a factor in its scales, so give it 8 bits in a later line")
        } else if rate.half_bits % 2 == 1 && is_table {
            Some("tables take whole numbers")
        } else {
            (rate.half_bits % 2 == 1 && settings.codebook != Codebook::Mul1)
                .then_some("half rates need the mul1 codebook")
        };
        if let Some(fault) = fault {
            return Err(Error::Refused(format!("{name} cannot have {rate} bits: {fault}")));
        }
        rates.insert(name.clone(), rate);
    }
    if modules.iter().all(|(_, name)| rates.get(*name) == Some(&Rate::FLOATS)) {
        return Err(Error::Refused(
            "everything has 16 bits, so this would be no pack; lower some rate".to_owned(),
        ));
    }
    Ok(rates)
}
