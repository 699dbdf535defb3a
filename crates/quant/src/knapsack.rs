//! Spends a budget of bytes where it removes the most loss.

/// One way to store something.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub bytes: usize,
    pub loss: f64,
}

/// The least that the `items` can take.
pub fn least_bytes(items: &[Vec<Choice>]) -> usize {
    items.iter().filter_map(|choices| choices.iter().map(|choice| choice.bytes).min()).sum()
}

/// One choice for each item. From the smallest, it keeps taking the change that gains the most for a byte and
/// still fits.
pub fn choose(items: &[Vec<Choice>], budget_bytes: usize) -> Vec<usize> {
    let smallest =
        |choices: &Vec<Choice>| (0..choices.len()).min_by_key(|&at| choices[at].bytes).unwrap_or(0);
    let (mut chosen, mut spare) =
        (Vec::from_iter(items.iter().map(smallest)), budget_bytes - least_bytes(items));
    loop {
        let changes = items.iter().zip(&chosen).enumerate().flat_map(|(item, (choices, &now))| {
            choices.iter().enumerate().filter_map(move |(to, choice)| {
                let (extra, gain) =
                    (choice.bytes.checked_sub(choices[now].bytes)?, choices[now].loss - choice.loss);
                (extra <= spare && gain > 0.0).then_some((gain / extra as f64, item, to, extra))
            })
        });
        let Some((_, item, to, extra)) = changes.max_by(|a, b| a.0.total_cmp(&b.0)) else { return chosen };
        (chosen[item], spare) = (to, spare - extra);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_choice_of_the_same_size_loses_less() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let item = |rng: &mut fastrand::Rng| {
                let weight = rng.f64() * 10.0;
                Vec::from_iter(
                    (1..=4).map(|bits| Choice { bytes: 10 * bits, loss: weight / 4f64.powi(bits as i32) }),
                )
            };
            let (items, budget) = (Vec::from_iter((0..4).map(|_| item(&mut rng))), rng.usize(40..180));
            let total = |chosen: &[usize]| {
                let choices = items.iter().zip(chosen).map(|(choices, &at)| choices[at]);
                choices.fold((0, 0.0), |(bytes, loss), choice| (bytes + choice.bytes, loss + choice.loss))
            };
            let all = (0..256usize).map(|code| total(&[0, 2, 4, 6].map(|shift| code >> shift & 3)));
            let best =
                all.filter(|(bytes, _)| *bytes <= budget).map(|(_, loss)| loss).fold(f64::MAX, f64::min);
            let (bytes, loss) = total(&choose(&items, budget));
            assert!(bytes <= budget && loss <= best + 1e-12, "{bytes} of {budget}: {loss} against {best}");
        }
    }
}
