//! `ettin run`: a chat in the terminal, or one reply.

use std::io::{self, BufRead, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ettin_model::Sharing;
use ettin_server::{Image, Prompt, Request};

use crate::args::EngineArgs;
use crate::drafting::DraftArgs;
use crate::files::{read_text, under_home};
use crate::generation::ReplyArgs;
use crate::images::{self, TowerArgs};
use crate::load::Serving;
use crate::{ChatOptions, Error, ErrorKind, Event, Finish, Message, Model, Reply, report};

#[derive(clap::Args)]
pub struct Args {
    /// Write the reply to this message and exit; without it, each line of input is a message
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// The same for the message in this file
    #[arg(short, long, value_name = "FILE", conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// The system prompt; also spelled -sys [default: the model's own]
    #[arg(long, alias = "system", value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// The system prompt in this file; also spelled -sysf
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,
    /// Show this image with the first message; may be repeated. In a chat, a line `/image FILE` does so too
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) engine: EngineArgs,
    #[command(flatten)]
    replies: ReplyArgs,
    #[command(flatten)]
    drafts: DraftArgs,
    #[command(flatten)]
    tower: TowerArgs,
}

pub fn run(args: Args) -> Result<()> {
    let prompt = args.prompt.or(args.file.as_deref().map(read_message).transpose()?);
    let system = args.system_prompt.or(args.system_prompt_file.as_deref().map(read_message).transpose()?);
    let images = args.images.iter().map(|path| read_image(path)).collect::<Result<Vec<_>>>()?;
    let has_images = !images.is_empty();
    let tower = (has_images || prompt.is_none()).then_some((&args.tower, has_images));
    let (mut has_template, serving) =
        (false, Serving { tower, ..Serving::alone(Sharing::ALONE, &args.drafts) });
    let loaded = args.engine.generator(&args.replies.read()?, serving, |chat| {
        has_template = chat.has_template();
        ensure!(
            has_template || (prompt.is_some() && system.is_none() && !has_images),
            "this model has no chat template, so it can only continue text; use -p alone, \
             or an instruction-tuned model"
        );
        Ok(())
    })?;
    let mut session = Session {
        name: args.engine.model.name(),
        model: Model::new(loaded),
        max_tokens: args.replies.n_predict,
        system: system.map(Message::system),
        history: Vec::new(),
    };
    let mut printer = Printer::default();
    let reply = match prompt {
        None => return session.chat(images),
        Some(text) if has_template => session.ask(0, &Message::user(text).with_images(images), &mut printer),
        Some(text) => {
            report::note("this model has no chat template, so it continues the prompt as plain text");
            session.model.reply(Request::new(Prompt::Text(text)), |event| printer.show(event))
        }
    };
    session.conclude(reply, printer).map(drop)
}

/// As in llama.cpp, the newline that ends a file is no part of it.
fn read_message(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

fn read_image(path: &Path) -> Result<Image> {
    Ok(Image::new(&path.display().to_string(), images::read(path)?)?)
}

/// The file in a line `/image FILE`. No shell has read it, and a terminal quotes a file that is dropped on it.
fn image_path(line: &str) -> Option<PathBuf> {
    let (_, typed) = line.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("/image"))?;
    let words = shlex::split(typed).filter(|words| words.len() == 1);
    Some(under_home(words.as_ref().map_or(typed.trim(), |words| &words[0])))
}

struct Session {
    name: String,
    model: Model,
    max_tokens: usize,
    system: Option<Message>,
    /// Each of the user's messages with its reply.
    history: Vec<[Message; 2]>,
}

impl Session {
    fn chat(&mut self, mut images: Vec<Image>) -> Result<()> {
        let interactive = io::stdin().is_terminal();
        if interactive {
            report::note("type a message and press Enter; /clear starts afresh, and /exit or Ctrl-D ends");
        }
        let mut lines = io::stdin().lock().lines();
        loop {
            if interactive {
                write!(io::stderr(), "\n> ")?;
            }
            let Some(line) = lines.next() else { break };
            let line = match line {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    report::note("that message was left out: it is not UTF-8");
                    continue;
                }
                line => line.context("cannot read a message from standard input")?,
            };
            let text = line.trim_start_matches('\u{feff}');
            if text.trim().eq_ignore_ascii_case("/exit") {
                return Ok(());
            } else if text.trim().eq_ignore_ascii_case("/clear") {
                (self.history, images) = Default::default();
            } else if let Some(path) = image_path(text) {
                match read_image(&path) {
                    Ok(image) => images.push(image),
                    Err(error) => {
                        report::note(format_args!("that image was left out: {}", report::causes(&error)))
                    }
                }
            } else if !text.trim().is_empty() {
                self.exchange(text, std::mem::take(&mut images))?;
            }
        }
        if interactive {
            report::note("");
        }
        Ok(())
    }

    /// Answers one message, forgetting as few of the earliest exchanges as it takes to fit.
    fn exchange(&mut self, text: &str, images: Vec<Image>) -> Result<()> {
        let has_images = !images.is_empty();
        let (question, mut printer) = (Message::user(text).with_images(images), Printer::default());
        let mut forgotten = 0;
        let reply = loop {
            match self.ask(forgotten, &question, &mut printer) {
                Err(error) if error.kind() == ErrorKind::ContextFull && forgotten < self.history.len() => {
                    forgotten += 1
                }
                Err(error)
                    if error.kind() == ErrorKind::ContextFull
                        || error.kind() == ErrorKind::Request && has_images =>
                {
                    report::note(format_args!("that message was left out: {error}"));
                    return Ok(());
                }
                reply => break self.conclude(reply, printer)?,
            }
        };
        if forgotten > 0 {
            report::note(format_args!(
                "the context is full, so the model forgets the earliest {forgotten} of {} exchanges; raise -c to keep more",
                self.history.len()
            ));
            self.history.drain(..forgotten);
        }
        self.history.push([question, reply.into()]);
        Ok(())
    }

    /// Answers `question` after all but the first exchanges.
    fn ask(&mut self, forgotten: usize, question: &Message, printer: &mut Printer) -> Result<Reply, Error> {
        let messages = self.system.iter().chain(self.history[forgotten..].as_flattened()).chain([question]);
        self.model
            .chat(&Vec::from_iter(messages.cloned()), &ChatOptions::default(), |event| printer.show(event))
    }

    /// Ends the reply's line, and says if it was cut off.
    fn conclude(&self, reply: Result<Reply, Error>, printer: Printer) -> Result<Reply> {
        let reply = match reply {
            Err(error) if error.kind() == ErrorKind::Compute => Err(error).context(self.name.clone())?,
            reply => reply?,
        };
        printer.end().context("cannot write to standard output")?;
        if reply.finish == Finish::Length && reply.generated_tokens < self.max_tokens {
            let context_len = self.model.context_len();
            report::note(format_args!(
                "the reply was cut off: the context of {context_len} tokens is full; raise -c"
            ));
        }
        Ok(reply)
    }
}

/// Writes a reply to standard output as it comes, and its reasoning to standard error.
#[derive(Default)]
struct Printer {
    is_reasoning: bool,
    failure: Option<io::Error>,
}

impl Printer {
    fn show(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Prompt { .. } => {}
            Event::Reasoning(text) => {
                self.is_reasoning = true;
                let _ = io::stderr().write_all(text.as_bytes());
            }
            Event::Text(text) => {
                if std::mem::take(&mut self.is_reasoning) {
                    let _ = writeln!(io::stderr(), "\n");
                }
                let mut out = io::stdout().lock();
                self.failure = out.write_all(text.as_bytes()).and_then(|()| out.flush()).err();
            }
        }
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn end(self) -> io::Result<()> {
        self.failure.map_or_else(|| writeln!(io::stdout()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_found_however_its_path_is_typed_or_dropped() {
        for line in [
            "/image l'été 1.png",
            "/Image  l'été 1.png ",
            r#"/image "l'été 1.png""#,
            r"/image 'l'\''été 1.png' ",
            r"/image l\'été\ 1.png",
        ] {
            assert_eq!(image_path(line).unwrap(), Path::new("l'été 1.png"), "{line}");
        }
        assert_eq!(image_path("/image ~/a b.png"), std::env::home_dir().map(|home| home.join("a b.png")));
        assert_eq!(image_path("/images are what?"), None);
    }
}
