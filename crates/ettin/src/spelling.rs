//! Turns a command line that was written for llama.cpp or kyojin into one that clap can read.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command};

use crate::files::under_home;
use crate::report;

/// Options of one dash and several letters, which clap would read as bundles.
const SINGLE_DASH: [(&str, &str); 17] = [
    ("-ctxcp", "--ctx-checkpoints"),
    ("-dev", "--device"),
    ("-md", "--model-draft"),
    ("-mm", "--mmproj"),
    ("-hfd", "--hf-repo-draft"),
    ("-hfrd", "--hf-repo-draft"),
    ("-np", "--parallel"),
    ("-cram", "--cache-ram"),
    ("-hf", "--hf-repo"),
    ("-hfr", "--hf-repo"),
    ("-hff", "--hf-file"),
    ("-ub", "--ubatch-size"),
    ("-ctk", "--cache-type-k"),
    ("-ctv", "--cache-type-v"),
    ("-sys", "--system-prompt"),
    ("-sysf", "--system-prompt-file"),
    ("-rea", "--reasoning"),
];

/// kyojin's names for options.
const KYOJIN: [(&str, &str); 7] = [
    ("--ctx", "--ctx-size"),
    ("--default-reasoning-effort", "--reasoning-effort"),
    ("--default-temperature", "--temp"),
    ("--default-top-p", "--top-p"),
    ("--drafter", "--model-draft"),
    ("--model-id", "--alias"),
    ("--ndt", "--num-draft"),
];

#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    /// One of [`SWITCHES`], or nothing in older command lines.
    Switch,
    Value,
}
use Takes::{Nothing, Switch, Value};

const SWITCHES: [&str; 7] = ["on", "off", "auto", "1", "0", "true", "false"];
const GPU_LAYERS: &str = "-ngl --gpu-layers --n-gpu-layers";
const ONE_DEVICE: &str = "the whole model runs on one device; see --device";
const WEIGHED: &str = "each draft is weighed against its cost";

/// Options with no meaning here, and why. None of them would change a reply.
const IGNORED: &[(&str, Takes, &str)] = &[
    (GPU_LAYERS, Value, ONE_DEVICE),
    ("-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl", Value, ONE_DEVICE),
    (
        "-ncmoe --n-cpu-moe -ot --override-tensor -sm --split-mode -ts --tensor-split -mg --main-gpu",
        Value,
        ONE_DEVICE,
    ),
    ("-cmoe --cpu-moe --no-mmproj-offload", Nothing, ONE_DEVICE),
    ("-fa --flash-attn", Switch, "attention is always fused"),
    ("-fit --fit", Switch, "options that are unset are always fitted to memory; see --memory"),
    ("-fitt --fit-target -fitc --fit-ctx", Value, "set the budget with --memory, and the context with -c"),
    ("--jinja", Nothing, "the model's chat template is always used"),
    ("-b --batch-size", Value, "only -ub sets the size of a step"),
    ("-tb --threads-batch --threads-http", Value, "-t sets all threads"),
    ("-lm --load-mode", Value, "each weight is loaded in the way that suits it"),
    ("--mmap --no-mmap --mlock -dio --direct-io", Nothing, "each weight is loaded in the way that suits it"),
    ("--no-warmup", Nothing, "there is no warm-up"),
    ("--cache-reuse", Value, "only an unchanged prefix is reused, so that replies stay the same"),
    ("--swa-full", Nothing, "windows go back to checkpoints; see --ctx-checkpoints"),
    ("--slot-save-path", Value, "--cache-dir saves and restores conversations unasked"),
    ("--metrics --slots --props", Nothing, "that route is always there"),
    ("-kvu --kv-unified -cb --cont-batching", Nothing, "requests always run together, in one shared context"),
    ("--no-context-shift", Nothing, "the context is never shifted"),
    ("--spec-ngram-mod-n-match", Value, "n-grams of several lengths are tried"),
    ("--spec-draft-n-min --draft-min --spec-draft-p-min --draft-p-min --draft-confidence", Value, WEIGHED),
    ("--dynamic-draft --no-dynamic-draft --spec-gate --no-spec-gate", Nothing, WEIGHED),
    ("--dflash", Nothing, "a drafter that comes with the model is used unasked"),
    ("--max-history", Value, "taking back a draft needs no copy of the state"),
    ("--no-uncensor", Nothing, "a pack's uncensor_spec.json is never applied"),
    ("-cnv --conversation", Nothing, "without -p, it is always a conversation"),
    ("-st --single-turn --no-display-prompt", Nothing, "with -p, it always writes one reply alone"),
];

/// Cache types that only llama.cpp has, and the nearest here.
const CACHE_TYPES: [(&str, &str); 6] = [
    ("bf16", "f16"),
    ("f8_e4m3", "q8_0"),
    ("q5_0", "q8_0"),
    ("q5_1", "q8_0"),
    ("q4_1", "q4_0"),
    ("iq4_nl", "q4_0"),
];

pub fn takes_path(option: &Arg) -> bool {
    option.get_value_parser().type_id() == TypeId::of::<PathBuf>()
}

/// The short and long names of the options, in any command of `cli`, that are `wanted`.
fn spellings(cli: &Command, wanted: fn(&Arg) -> bool) -> Vec<String> {
    let options = cli.get_subcommands().chain([cli]).flat_map(Command::get_arguments);
    let names = options.filter(|option| wanted(option)).flat_map(|option| {
        [option.get_short().map(|c| format!("-{c}")), option.get_long().map(|s| format!("--{s}"))]
    });
    names.flatten().collect()
}

/// Rewrites `words`, except the values of those options of `cli` that take any text, and says what it drops.
pub fn respell(cli: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let [take_text, take_path] =
        [Arg::is_allow_hyphen_values_set, takes_path].map(|kind| spellings(cli, kind));
    let (mut words, mut respelled) = (words.into_iter().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let Some(text) = word.to_str() else {
            respelled.push(word);
            continue;
        };
        let (name, attached) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let name = SINGLE_DASH
            .iter()
            .chain(&KYOJIN)
            .find(|(theirs, _)| *theirs == name)
            .map_or(name, |(_, ours)| ours);
        let following = words.peek().and_then(|next| next.to_str()).map(str::to_owned);
        // No shell expands this after an equals sign, or in a unit or llama-swap's settings.
        if let Some(path) = attached.or(following.as_deref())
            && path.starts_with("~/")
            && take_path.iter().any(|option| option == name)
        {
            let mut word = OsString::from(format!("{name}="));
            word.push(under_home(path));
            respelled.push(word);
            words.next_if(|_| attached.is_none());
            continue;
        }
        let lowered = attached.or(following.as_deref()).map(str::to_lowercase);
        let value = lowered.as_deref();
        let has_warmup = name == "--no-warmup" && respelled.get(1).is_some_and(|command| command == "bench");
        match if has_warmup { None } else { replace(name, value) } {
            Some((takes, replacement)) => {
                let is_taken = matches!(takes, Value)
                    || matches!(takes, Switch) && value.is_some_and(|value| SWITCHES.contains(&value));
                words.next_if(|_| is_taken && attached.is_none());
                respelled.extend(replacement.map(OsString::from));
            }
            None => {
                respelled.push(attached.map_or(name.to_owned(), |value| format!("{name}={value}")).into());
                respelled.extend(
                    words.next_if(|_| attached.is_none() && take_text.iter().any(|option| option == name)),
                );
            }
        }
    }
    respelled
}

/// What an option takes and what stands in for it, unless it stays as it is. `value` is in lower case.
fn replace(name: &str, value: Option<&str>) -> Option<(Takes, Option<String>)> {
    let is_among = |names: &str| names.split(' ').any(|own| own == name);
    match value {
        _ if name == "--no-dflash" => return Some((Nothing, Some("--num-draft=0".to_owned()))),
        Some("0") if is_among(GPU_LAYERS) => return Some((Value, Some("--device=cpu".to_owned()))),
        Some("-1") if is_among("-t --threads --parallel") => return Some((Value, None)),
        Some("default") if name == "--reasoning-effort" => return Some((Value, None)),
        Some("none") if name == "--device" => return Some((Value, Some("--device=cpu".to_owned()))),
        Some("vulkan0") if name == "--device" => return Some((Value, Some("--device=vulkan".to_owned()))),
        _ => {}
    }
    if is_among("--cache-type-k --cache-type-v") {
        let (theirs, ours) = CACHE_TYPES.into_iter().find(|(theirs, _)| Some(*theirs) == value)?;
        report::note(format_args!("note: {name} is {ours}, the nearest type to {theirs}"));
        return Some((Value, Some(format!("{name}={ours}"))));
    }
    let &(_, takes, reason) = IGNORED.iter().find(|(names, ..)| is_among(names))?;
    // Left as it is, an option that lacks its value is an error, and does not swallow the next one.
    let is_option = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    if matches!(takes, Value) && value.is_none_or(is_option) {
        return None;
    }
    report::note(format_args!("note: {name} is ignored: {reason}"));
    Some((takes, None))
}

/// Whether respelled `words` have the option `--long`.
pub fn is_given(words: &[OsString], long: &str) -> bool {
    words.iter().any(|word| word.to_string_lossy().split('=').next() == Some(&format!("--{long}")))
}

/// clap's message and tips, without its usage summary.
pub fn usage_error(error: &clap::Error) -> anyhow::Error {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim).filter(|line| !line.is_empty());
    let lines =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"));
    let is_stray = error.kind() == ErrorKind::UnknownArgument
        && error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    let hint = if is_stray { "; a value follows its option, as in -m PATH or -hf REPO" } else { "" };
    anyhow::anyhow!("{}{hint}; see --help", lines.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn only_options_are_rewritten() {
        for (given, expected) in [
            ("-ngl 99 -fa -c 5 -fa on --jinja -hf a/b:c=d", "-c 5 --hf-repo a/b:c=d"),
            ("-ngl -1 -t -1 -np -1 -np=2 --fit=off x", "--parallel=2 x"),
            ("--n-gpu-layers=0 -ctk q5_1 -ctv q8_0", "--device=cpu --cache-type-k=q8_0 --cache-type-v q8_0"),
            ("-p -fa --system-prompt -hf -ot --port 1 -b", "-p -fa --system-prompt -hf -ot --port 1 -b"),
            ("-fa ON -dev VULKAN0 -ctv Q4_1 -m Ab", "--device=vulkan --cache-type-v=q4_0 -m Ab"),
            ("--model-id=A --no-dflash --ctx 9 --spec-gate", "--alias=A --num-draft=0 --ctx-size 9"),
            ("-sys -ngl", "--system-prompt -ngl"),
        ] {
            let words = respell(&crate::cli::Cli::command(), given.split(' ').map(OsString::from));
            assert_eq!(words.join(" ".as_ref()), expected);
        }
    }
}
