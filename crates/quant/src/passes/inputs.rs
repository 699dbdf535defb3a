//! What the matrices of one block were given.

use ettin_ops::Gating;
use ndarray::{Array2, Axis};

use crate::Result;
use crate::algebra::{Moments, product};
use crate::layout::Weights;
use crate::names::{last_word, parent, without_expert};

/// An expert's down projection is calibrated on so many rows for each of its inputs. Its own rows would often be
/// too few, and running every expert on every row would take longer than the search.
const EXPERT_ROWS_PER_INPUT: usize = 4;

#[derive(Default)]
pub struct Inputs {
    /// Each distinct input, after the matrices that read it.
    shared: Vec<(Vec<usize>, Moments)>,
    routed: Option<Routed>,
}

struct Routed {
    moments: Moments,
    rows: Array2<f32>,
    /// The router's logits, less each row's mean.
    affinities: Array2<f32>,
    gating: Gating,
}

impl Inputs {
    pub(super) fn add(&mut self, readers: &[usize], rows: Array2<f32>) {
        let index = self.shared.iter().position(|(own, _)| own == readers).unwrap_or_else(|| {
            self.shared.push((readers.to_vec(), Moments::new(rows.ncols())));
            self.shared.len() - 1
        });
        self.shared[index].1.add_inputs(rows);
    }

    pub(super) fn add_routed(&mut self, rows: Array2<f32>, logits: Array2<f32>, gating: Gating) {
        let routed = self.routed.get_or_insert_with(|| Routed {
            moments: Moments::new(rows.ncols()),
            rows: Array2::zeros((0, rows.ncols())),
            affinities: Array2::zeros((0, logits.ncols())),
            gating,
        });
        let means = logits.sum_axis(Axis(1)).insert_axis(Axis(1)) / logits.ncols() as f32;
        routed.affinities.append(Axis(0), (logits - means).view()).expect("one width");
        routed.rows.append(Axis(0), rows.view()).expect("one width");
        routed.moments.add_inputs(rows);
    }

    pub(super) fn is_finite(&self) -> bool {
        let routed = self.routed.iter().map(|routed| &routed.moments);
        self.shared.iter().map(|(_, moments)| moments).chain(routed).all(Moments::is_finite)
    }

    /// Lends `work` the inputs of matrix `index` of the block's `matrices`, if it had any.
    pub fn with<T>(
        &self,
        matrices: &[Weights],
        index: usize,
        work: impl FnOnce(Option<&Moments>) -> T,
    ) -> Result<T> {
        let name = &matrices[index].name;
        let (Some(routed), Some(expert)) = (&self.routed, without_expert(name).1) else {
            return Ok(work(
                self.shared.iter().find(|(readers, _)| readers.contains(&index)).map(|own| &own.1),
            ));
        };
        if last_word(name) != "down_proj" {
            return Ok(work(Some(&routed.moments)));
        }
        let (affinities, width) = (routed.affinities.column(expert), matrices[index].cols);
        let mut order = Vec::from_iter(0..affinities.len());
        order.sort_by(|&a, &b| affinities[b].total_cmp(&affinities[a]));
        order.truncate(EXPERT_ROWS_PER_INPUT * width);
        let rows = routed.rows.select(Axis(0), &order);
        let outputs = |word: &str| -> Result<_> {
            let own =
                matrices.iter().find(|own| parent(&own.name) == parent(name) && last_word(&own.name) == word);
            Ok(product(rows.view(), own.expect("the loader found all three").read()?.t()))
        };
        let (mut hidden, mut moments) = (outputs("gate_proj")?, Moments::new(width));
        hidden.zip_mut_with(&outputs("up_proj")?, |gate, &up| *gate = routed.gating.apply(*gate, up));
        moments.add_inputs(hidden);
        Ok(work(Some(&moments)))
    }
}
