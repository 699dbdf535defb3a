//! The `--config` file. Its keys are the long options, so that the two cannot drift apart.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::Resettable;
use clap::{Args as _, Command, FromArgMatches};
use ettin_server::Rule;
use toml::{Table, Value};

use super::{Args, ModelOptions};
use crate::files::{read_text, under_home};
use crate::spelling::{is_given, respell, takes_path, usage_error};

const VERSION: i64 = 1;

pub struct Settings {
    pub args: Args,
    /// Each with whether it is loaded at the start.
    pub models: Vec<(ModelOptions, bool)>,
    pub rules: Vec<Rule>,
}

/// `args` came from `words`. Those overrule the top of the file, and a model's own keys overrule both.
pub fn read(args: Args, words: &[OsString]) -> Result<Settings> {
    let Some(path) = &args.several.config else {
        return Ok(Settings { args, models: Vec::new(), rules: Vec::new() });
    };
    let folder = path.parent().unwrap_or(Path::new(""));
    parse(&read_text(path)?, folder, words).with_context(|| path.display().to_string())
}

fn parse(text: &str, folder: &Path, words: &[OsString]) -> Result<Settings> {
    let mut top = lower_keys(text.parse().map_err(|error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?)?;
    let version = top.remove("version");
    ensure!(
        version.is_none_or(|own| own == VERSION.into() || own == VERSION.to_string().into()),
        "this ettin reads version {VERSION}; a later file needs a later ettin"
    );
    let (models, rules) = (tables(&mut top, "model")?, tables(&mut top, "auto")?);
    ensure!(!top.contains_key("config"), "it cannot name another file");
    // Lists would otherwise be joined, and a replaced key stay valid.
    top.retain(|key, _| !is_given(words, key));
    let shared = [options(top, folder)?, words.to_vec()].concat();
    let args = arguments(server_command(), &shared)?;

    let model = |mut table: Table| {
        let preloads = table
            .remove("preload")
            .map_or(Some(false), |value| value.as_bool())
            .context("preload must be true or false")?;
        let own = options(table, folder)?;
        let command =
            ModelOptions::augment_args(Command::new("")).args_override_self(true).no_binary_name(true);
        let is_own = |long: &str| {
            long != "device" && command.get_arguments().any(|option| option.get_long() == Some(long))
        };
        for long in server_command()
            .get_arguments()
            .filter_map(|option| option.get_long())
            .filter(|long| !is_own(long))
        {
            ensure!(!is_given(&own, long), "{long} is for the whole server; put it at the top of the file");
        }
        let unchecked = server_command().mut_arg("config", |config| config.conflicts_with(Resettable::Reset));
        let model = arguments(unchecked, &[&shared[..], &own].concat())?.model;
        ensure!(model.engine.model.is_given(), "it needs model = \"PATH\" or hf-repo = \"REPO[:QUANT]\"");
        Ok((model, preloads))
    };
    let rule =
        |table: Table| table.try_into().map_err(|error: toml::de::Error| anyhow!("{}", error.message()));
    Ok(Settings { args, models: each(models, "model", model)?, rules: each(rules, "auto", rule)? })
}

fn each<T>(tables: Vec<Table>, name: &str, read: impl Fn(Table) -> Result<T>) -> Result<Vec<T>> {
    tables
        .into_iter()
        .zip(1..)
        .map(|(table, number)| read(table).with_context(|| format!("[[{name}]] number {number}")))
        .collect()
}

fn server_command() -> Command {
    Args::augment_args(Command::new("serve")).args_override_self(true).no_binary_name(true)
}

fn arguments(command: Command, words: &[OsString]) -> Result<Args> {
    command
        .try_get_matches_from(words)
        .and_then(|matches| Args::from_arg_matches(&matches))
        .map_err(|error| usage_error(&error))
}

/// `Ctx_Size` is `ctx-size`.
fn lower_keys(table: Table) -> Result<Table> {
    let mut lowered = Table::new();
    for (key, value) in table {
        ensure!(
            lowered.insert(key.to_lowercase().replace('_', "-"), value).is_none(),
            "{key} is given twice"
        );
    }
    Ok(lowered)
}

fn tables(top: &mut Table, name: &str) -> Result<Vec<Table>> {
    let tables: Vec<Table> = top
        .remove(name)
        .map_or(Ok(Vec::new()), Value::try_into)
        .map_err(|_| anyhow!("start each {name} with a line [[{name}]]"))?;
    tables.into_iter().map(lower_keys).collect()
}

/// Paths start from the file's `folder`.
fn options(table: Table, folder: &Path) -> Result<Vec<OsString>> {
    let (mut words, command) = (Vec::new(), server_command());
    for (key, value) in table {
        let mut word = OsString::from(format!("--{key}"));
        let option = command.get_arguments().find(|option| option.get_long() == Some(&key));
        let is_flag = option.is_some_and(|option| !option.get_action().takes_values());
        match value {
            Value::Boolean(false) if is_flag => continue,
            Value::Boolean(true) if is_flag => {}
            Value::String(path) if option.is_some_and(takes_path) => {
                word.extend(["=".as_ref(), folder.join(under_home(&path)).as_os_str()])
            }
            Value::Array(items) if key == "add-model" => {
                bail!("give each of those {} models a [[model]] of its own", items.len())
            }
            value => word.push(format!("={}", spell(&value)?)),
        }
        words.push(word);
    }
    Ok(respell(&command, words))
}

fn spell(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(spell).collect::<Result<Vec<_>>>()?.join(","),
        Value::Datetime(time) => time.to_string(),
        other => serde_json::to_string(other)?,
    })
}
