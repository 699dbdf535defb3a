//! For each format, what the memory plan needs and whether it fits.

use ettin_ops::PAGE_TOKENS;
use serde::Serialize;

use crate::{Basis, Error, Hardware, Link, Question, Result, Speed, Subject, Weights, speed};

const MAX_USERS: usize = 64;
const MAX_DEVICES: usize = 64;

/// What keeps a context from being longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ContextLimit {
    /// The budget.
    Memory,
    /// What the model was made for.
    Model,
}

/// One format.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// Its name.
    pub format: String,
    /// That of its sizes, and so of all but its speed.
    pub basis: Basis,
    /// The language model's.
    pub bits_per_weight: f64,
    /// Its files.
    pub download_bytes: usize,
    /// The memory that it needs.
    pub bytes: usize,
    /// That and the other models', over all the memory.
    pub share: f64,
    /// Whether it would load.
    pub fits: bool,
    /// What is missing if not.
    pub shortfall_bytes: usize,
    /// For each user, in whole pages; 0 if there is room for none.
    pub longest_context: usize,
    /// What limits that.
    pub context_limit: ContextLimit,
    /// Only if it fits.
    pub speed: Option<Speed>,
}

/// The answer.
#[derive(Clone, Debug, Serialize)]
pub struct Analysis {
    /// The model's name.
    pub model: String,
    /// The longest context that it was made for.
    pub model_context: usize,
    /// One device.
    pub hardware: Hardware,
    /// As asked.
    pub devices: usize,
    /// Between those, if there are several.
    pub link: Option<Link>,
    /// As asked.
    pub context: usize,
    /// As asked.
    pub users: usize,
    /// What other models take.
    pub resident_bytes: usize,
    /// What is left for this one.
    pub budget_bytes: usize,
    /// Whether ettin itself could run this.
    pub ettin_runs: bool,
    /// Lines for the user: why it could not, and any other caution.
    pub notes: Vec<String>,
    /// The format that fits and is likely to be the most faithful.
    pub best: Option<String>,
    /// The format that was asked about, or else the best or the smallest: of the real files, if there are any.
    pub selected: String,
    /// Contexts, each with the bytes that the selected format would need at a full step.
    pub memory_by_context: Vec<[usize; 2]>,
    /// From the largest to the smallest.
    pub formats: Vec<Row>,
}

impl Analysis {
    /// The row of the selected format.
    pub fn selected_row(&self) -> &Row {
        self.formats.iter().find(|row| row.format == self.selected).expect("it is one of them")
    }
}

fn row(subject: &Subject, weights: &Weights, question: &Question, resident_bytes: usize) -> Result<Row> {
    let budget_bytes = question.total_bytes().saturating_sub(resident_bytes);
    let (mut bytes, mut step_rows) = question.needs(weights, question.context_len, None)?;
    if bytes > budget_bytes {
        let is_near = question.needs(weights, question.context_len, Some(PAGE_TOKENS))?.0 <= budget_bytes;
        let rows = if is_near { question.step_rows(weights, budget_bytes)? } else { PAGE_TOKENS };
        (bytes, step_rows) = question.needs(weights, question.context_len, Some(rows))?;
    }
    let (fits, longest_context) = (bytes <= budget_bytes, question.longest_context(weights, budget_bytes)?);
    Ok(Row {
        format: weights.name.clone(),
        basis: weights.basis,
        bits_per_weight: subject.bits_per_weight(weights),
        download_bytes: weights.download_bytes,
        bytes,
        share: (bytes + resident_bytes) as f64 / question.total_bytes().max(1) as f64,
        fits,
        shortfall_bytes: (bytes + resident_bytes).saturating_sub(question.total_bytes()),
        longest_context,
        context_limit: if longest_context == weights.spec.context_len {
            ContextLimit::Model
        } else {
            ContextLimit::Memory
        },
        speed: if fits { speed::predict(subject, weights, question, step_rows)? } else { None },
    })
}

/// Answers for every format of `subject`.
pub fn analyse(subject: &Subject, question: &Question) -> Result<Analysis> {
    let &Question { ref hardware, context_len, users, devices, .. } = question;
    for (name, count, most) in [("users", users, MAX_USERS), ("devices", devices, MAX_DEVICES)] {
        if !(1..=most).contains(&count) {
            return Err(Error::Invalid(format!("{name} must be from 1 to {most}")));
        }
    }
    let alone = Question { users: 1, ..question.clone() };
    let resident =
        |weights: &Weights| Ok(alone.needs(weights, context_len.min(weights.spec.context_len), None)?.0);
    let resident_bytes = question.residents.iter().map(resident).sum::<Result<usize>>()?;
    let budget_bytes = question.total_bytes().saturating_sub(resident_bytes);

    let rows =
        subject.formats.iter().map(|weights| Ok((weights, row(subject, weights, question, resident_bytes)?)));
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    rows.sort_by_key(|(weights, _)| std::cmp::Reverse(weights.tensors.resident));
    let best_of = |is_candidate: fn(&Row) -> bool| {
        let fitting =
            rows.iter().filter(|(_, row)| row.fits && is_candidate(row)).map(|&(weights, _)| weights);
        fitting.max_by(|a, b| subject.merit(a).total_cmp(&subject.merit(b)))
    };
    let (best, best_file) = (best_of(|_| true), best_of(|row| row.basis == Basis::File));
    let smallest_file = rows.iter().map(|&(weights, _)| weights).rfind(|own| own.basis == Basis::File);
    let asked = question.format.as_deref().map(|name| subject.format(Some(name))).transpose()?;
    let selected = asked.or(best_file).or(smallest_file).or(best).unwrap_or(rows[rows.len() - 1].0);

    let model_context = subject.outline.spec.context_len;
    let contexts = (0..=16).map(|step| (model_context.max(context_len) * step / 16).max(1));
    let memory_by_context =
        contexts.map(|len| Ok([len, question.needs(selected, len, None)?.0])).collect::<Result<_>>()?;
    let layers = subject.outline.spec.layers.len();
    let obstacles = hardware.obstacle.clone().into_iter();
    let obstacles =
        obstacles.chain((devices > layers).then(|| format!("it has only {layers} layers to share")));
    let mut notes = Vec::from_iter(obstacles.map(|cause| format!("ettin itself cannot run this: {cause}.")));
    let ettin_runs = notes.is_empty();
    notes.extend(
        (ettin_runs && devices > 1)
            .then(|| "Several devices need mpirun, and a build with the mpi feature.".to_owned()),
    );
    notes.extend(
        (context_len > model_context)
            .then(|| format!("The model was made for at most {model_context} tokens.")),
    );
    let lacking = best.filter(|own| own.basis != Basis::File && smallest_file.is_some());
    notes.extend(lacking.map(|own| format!("{} is not among these files.", own.name)));
    notes.extend(
        (budget_bytes == 0 && resident_bytes > 0).then(|| "The other models alone do not fit.".to_owned()),
    );
    notes.extend(hardware.bandwidth.is_none().then(|| "Speeds need the hardware's bandwidth.".to_owned()));
    notes.extend((!hardware.is_cpu && hardware.bandwidth.is_some()).then(|| {
        "Speeds are calibrated on other engines' runs on Strix Halo; ettin has not been timed on a GPU."
            .to_owned()
    }));
    Ok(Analysis {
        model: subject.name.clone(),
        model_context,
        hardware: hardware.clone(),
        devices,
        link: (devices > 1).then_some(question.link),
        context: context_len,
        users,
        resident_bytes,
        budget_bytes,
        ettin_runs,
        notes,
        best: best.map(|weights| weights.name.clone()),
        selected: selected.name.clone(),
        memory_by_context,
        formats: rows.into_iter().map(|(_, row)| row).collect(),
    })
}

#[cfg(test)]
mod tests {
    use ettin_model::{Fit, Options, Sharing, TARGET_MODELS};
    use ettin_ops::{CacheType, Workspace};

    use super::*;
    use crate::question::PROCESS_BYTES;

    #[test]
    fn a_format_fits_exactly_when_a_server_would_load_it() {
        let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(1), [0; 2]);
        for target in TARGET_MODELS {
            let subject = Subject::named(target.name).unwrap();
            for weights in rng.choose_multiple(&subject.formats, 6) {
                let budget_bytes = weights.tensors.resident + rng.usize(1 << 30..16 << 30);
                let hardware = Hardware { is_cpu: rng.bool(), ..Hardware::given(budget_bytes) };
                let cache_types =
                    [0; 2].map(|_| [CacheType::F16, CacheType::Q8_0, CacheType::Q4_0][rng.usize(..3)]);
                let ask = |context_len| {
                    let question = Question {
                        cache_types,
                        ..Question::new(&subject, hardware.clone(), Some(context_len))
                    };
                    row(&subject, weights, &question, 0).unwrap()
                };
                let longest = ask(1).longest_context;
                for context_len in
                    [longest, longest + 1, rng.usize(..1 << 20)].map(|len| len.max(PAGE_TOKENS))
                {
                    let options = Options {
                        context_len: Some(context_len),
                        key_type: cache_types[0],
                        value_type: cache_types[1],
                        process_bytes: usize::from(hardware.is_cpu) * PROCESS_BYTES,
                        workspace: if hardware.is_cpu {
                            Workspace::default()
                        } else {
                            ettin_vulkan::WORKSPACE
                        },
                        ..Options::default()
                    };
                    let fitted = Sharing::default()
                        .fit(&weights.spec, weights.tensors, &options, budget_bytes)
                        .unwrap();
                    let row = ask(context_len);
                    assert_eq!(
                        row.fits,
                        matches!(fitted, Fit::Within(_)),
                        "{} at {context_len}: {row:?}",
                        target.name
                    );
                    assert!(
                        row.context_limit == ContextLimit::Model || row.fits == (context_len <= longest),
                        "{context_len}: {row:?}"
                    );
                    outcomes[usize::from(row.fits)] += 1;
                }
            }
        }
        assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    }
}
