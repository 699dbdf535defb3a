//! Paired measurements and their summary.

/// One test's rates, ours and the peer's, for each round.
#[derive(Default)]
pub struct Rounds(Vec<[f64; 2]>);

impl Rounds {
    pub fn push(&mut self, ours: f64, peer: f64) {
        self.0.push([ours, peer]);
    }

    /// Table cells: each side's median rate, then the median and the range of the ratios.
    pub fn cells(&self) -> String {
        let [ours, peer] = [0, 1].map(|side| median(self.0.iter().map(|pair| pair[side])));
        let ratios = || self.0.iter().map(|[ours, peer]| ours / peer);
        let (lowest, highest) = (ratios().fold(f64::INFINITY, f64::min), ratios().fold(0.0, f64::max));
        format!("{ours:.1} | {peer:.1} | **{:.2}** | {lowest:.2} to {highest:.2}", median(ratios()))
    }
}

/// # Panics
/// If there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 4.0, 2.0]), 3.0);
    }

    #[test]
    fn the_ratio_is_taken_within_a_round() {
        // The ratio of the medians would be 1.
        let rounds = Rounds(vec![[10.0, 5.0], [20.0, 40.0], [60.0, 20.0]]);
        assert_eq!(rounds.cells(), "20.0 | 20.0 | **2.00** | 0.50 to 3.00");
    }
}
