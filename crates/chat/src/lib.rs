//! Text to tokens and back: the tokenizer, the chat template and the streamed reply. Internal to ettin.

mod chat;
mod error;
mod settings;
mod stream;
mod template;
mod tokenizer;

pub use chat::Chat;
pub use error::{Error, Result};
pub use stream::TextStream;
pub use template::Conversation;
pub use tokenizer::Tokenizer;
