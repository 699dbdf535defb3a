//! Makes MiniJinja behave as the Jinja2 environment that transformers sets up.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value};

use super::tojson::tojson;

/// Jinja2 reads every line ending as a newline. The `generation` tag only marks the assistant's text
/// for training, so it becomes a block that does nothing.
pub(super) fn adapt_source(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let adapt = |from_tag: &str| {
        let inside = from_tag.split_once("%}").map_or("", |(inside, _)| inside);
        match inside.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+') {
            "generation" | "endgeneration" => from_tag.replacen("generation", "with", 1),
            _ => from_tag.to_owned(),
        }
    };
    source.split_inclusive("{%").map(adapt).collect()
}

pub(super) fn environment<'a>(now: jiff::Zoned) -> Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", tojson);
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String | ValueKind::Undefined)
    });
    environment.add_function("raise_exception", |message: &Value| Err::<(), _>(invalid(message)));
    environment.add_function("strftime_now", move |format: &str| {
        jiff::fmt::strtime::format(format, &now).map_err(invalid)
    });
    Ok(environment)
}

pub(super) fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
