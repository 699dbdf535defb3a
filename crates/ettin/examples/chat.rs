//! Holds a conversation with a model: `cargo run --release --example chat -- MODEL QUESTION...`

use std::error::Error;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;

use ettin::{ChatOptions, Event, Loader, Message};

fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args().skip(1);
    let name = words.next().ok_or("give a path or a Hugging Face repository, then the questions")?;
    let loader = if Path::new(&name).exists() { Loader::from_path(name) } else { Loader::from_hub(name) };
    let mut model = loader.load()?;

    let mut options = ChatOptions::default();
    options.max_tokens = Some(256);
    options.temperature = Some(0.0);

    let mut messages = Vec::new();
    for question in words {
        messages.push(Message::user(question));
        let reply = model.chat(&messages, &options, |event| {
            let Event::Text(text) = event else { return ControlFlow::Continue(()) };
            match write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()) {
                Ok(()) => ControlFlow::Continue(()),
                // Nobody is reading, so cancel.
                Err(_) => ControlFlow::Break(()),
            }
        })?;
        writeln!(io::stdout())?;
        messages.push(reply.into());
    }
    Ok(())
}
