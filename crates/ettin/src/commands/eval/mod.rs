//! `ettin eval`: checks all that it can, runs the base, and then runs each model in turn.

mod args;
mod contestant;
mod output;
mod progress;
mod recording;
mod text;

use anyhow::{Context, Result, ensure};
use ettin_eval::{BaseFile, Entry, Fidelity, Position, Report, perplexity};
use ettin_ops::Precision;

pub use self::args::Args;
use self::args::BaseSource;
use self::contestant::{Contestant, Course};
use self::progress::Progress;
use self::recording::Recording;
use crate::args::{MemoryArgs, ModelArgs};
use crate::{files, report};

/// A base that has been run.
struct Base {
    name: String,
    logits: BaseFile,
    /// Known if it was run here. The file has them only rounded, and not for the least likely tokens.
    losses: Option<Vec<f32>>,
}

pub fn run(args: Args) -> Result<()> {
    let source = args.base_source()?;
    args.save_path().map(recording::check_new).transpose()?;
    output::check(&args, source.is_some())?;
    let (base_model, saved) = match source {
        Some(BaseSource::Model(model)) => (Some(model), None),
        Some(BaseSource::Saved(name, logits)) => (None, Some(Base { name, logits, losses: None })),
        None => (None, None),
    };
    let (base_model, models, course) = prepare(&args, base_model, saved.as_ref())?;
    let base = match base_model {
        Some(model) => Some(run_base(&args, &model, &course)?),
        None => saved,
    };

    let mut report = Report {
        base: base.as_ref().map(|base| base.name.clone()),
        chunks: course.chunks.count(),
        chunk_len: course.chunks.chunk_len(),
        positions: course.chunks.positions(),
        is_list: models.len() > 1,
        entries: Vec::new(),
    };
    let (count, mut failures) = (models.len(), Vec::new());
    for (model, number) in models.into_iter().zip(1..) {
        let label = format!("model {number} of {count}, {}", model.name());
        let entry = match &base {
            Some(base) => compare(&args, &model, &course, base, label),
            None => run_alone(&args, &model, &course, label),
        };
        // One broken model must not cost the others' results.
        match entry {
            Ok(entry) => report.entries.push(entry),
            Err(error) => failures.push(error),
        }
    }
    let written = if report.entries.is_empty() { Ok(()) } else { output::write(&args, &report) };
    let last = failures.pop();
    failures.iter().for_each(report::error);
    last.map_or(written, Err)
}

/// Opens the base and the models, and checks that they can be compared and that each fits in memory.
fn prepare(
    args: &Args,
    base: Option<ModelArgs>,
    saved: Option<&Base>,
) -> Result<(Option<Contestant>, Vec<Contestant>, Course)> {
    let processor = args.compute.processor(args.threads)?;
    let text = args.file.as_deref().map(files::read_corpus).transpose()?;
    let base = base.as_ref().map(Contestant::open).transpose();
    let base = base.context("--base is neither saved logits nor a usable model")?;
    ensure!(text.is_some() || saved.is_some(), "give a text with -f, or saved logits with --base");
    let models = args.models().iter().map(Contestant::open).collect::<Result<Vec<_>>>()?;

    let first = base.as_ref().unwrap_or(&models[0]);
    let chat = first.chat()?;
    let (name, vocab_size) = saved
        .map_or((first.name(), first.vocab_size), |saved| (saved.name.clone(), saved.logits.vocab_size()));
    for model in &models {
        model.check_vocabulary((&name, vocab_size), (first, &chat))?;
    }
    let chunks = match saved {
        Some(saved) => text::of_saved(args, text.as_deref(), (&name, &saved.logits), first, &chat)?,
        None => text::of_file(args, &text.unwrap_or_default(), first, &chat)?,
    };
    let threads = args.threads.unwrap_or_else(ettin_cpu::default_threads);
    let precision = if args.exact { Precision::Exact } else { Precision::Fast };
    let course = Course { bos: text::bos(&chunks, &chat)?, chunks, processor, precision, threads };
    for model in &models {
        model.plan(&course, &args.compute.memory)?;
    }
    Ok((base, models, course))
}

fn run_base(args: &Args, model: &Contestant, course: &Course) -> Result<Base> {
    // The base keeps the default cache, so that a coarser one can be measured against it.
    let memory = MemoryArgs { cache_type_k: None, cache_type_v: None, ..args.compute.memory.clone() };
    let recording = Recording::start(args.save_path(), &course.chunks, model.vocab_size)?;
    let losses = record(model, course, &memory, Some(&recording.file), format!("base, {}", model.name()))?;
    Ok(Base { name: model.name(), logits: recording.finish()?, losses: Some(losses) })
}

fn run_alone(args: &Args, model: &Contestant, course: &Course, label: String) -> Result<Entry> {
    let start = |path| Recording::start(Some(path), &course.chunks, model.vocab_size);
    let recording = args.save_path().map(start).transpose()?;
    let out = recording.as_ref().map(|recording| &recording.file);
    let losses = record(model, course, &args.compute.memory, out, label)?;
    recording.map(Recording::finish).transpose()?;
    Ok(Entry { subject: model.subject.clone(), perplexity: perplexity(&losses), fidelity: None })
}

fn record(
    model: &Contestant,
    course: &Course,
    memory: &MemoryArgs,
    out: Option<&BaseFile>,
    label: String,
) -> Result<Vec<f32>> {
    out.inspect(|out| {
        report::note(format_args!("the logits take {} on disk", report::size(out.bytes() as usize)))
    });
    let pass = model.load(course, memory)?;
    let mut progress = Progress::start(label, &course.chunks);
    let on_step =
        |losses: &[f32]| progress.update(losses.len(), || format!("PPL {:.4}", perplexity(losses).value));
    pass.record(out, on_step).with_context(|| model.name())
}

fn compare(args: &Args, model: &Contestant, course: &Course, base: &Base, label: String) -> Result<Entry> {
    let pass = model.load(course, &args.compute.memory)?;
    let mut progress = Progress::start(label, &course.chunks);
    let on_step = |done: &[Position]| {
        let sum = || done.iter().map(|at| f64::from(at.divergence)).sum::<f64>();
        progress.update(done.len(), || format!("KLD {:.6}", sum() / done.len() as f64));
    };
    let compared = pass.compare(&base.logits, on_step);
    let mut positions = compared.with_context(|| format!("{} against {}", model.name(), base.name))?;
    match (&base.losses, positions.iter().filter(|at| at.is_floored).count()) {
        (Some(losses), _) => positions.iter_mut().zip(losses).for_each(|(at, &loss)| at.base_loss = loss),
        (None, 0) => {}
        (None, floored) => report::note(format_args!(
            "note: the base's perplexity is a little low: {floored} of {} tokens are less likely than saved logits can say",
            positions.len()
        )),
    }
    let fidelity = Fidelity::of(&positions);
    Ok(Entry { subject: model.subject.clone(), perplexity: fidelity.perplexity, fidelity: Some(fidelity) })
}
