//! Lines for the user.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use ettin_vulkan::Ceilings;

static USES_STDERR: AtomicBool = AtomicBool::new(false);

/// Sends lines to standard error. Only the program does so: in another's process they go to its `log`.
pub fn use_stderr() {
    USES_STDERR.store(true, Ordering::Relaxed);
}

pub fn uses_stderr() -> bool {
    USES_STDERR.load(Ordering::Relaxed)
}

/// Writes one line. Unlike `eprintln!`, it does not panic when nobody reads it.
pub fn note(line: impl Display) {
    let line = printable(&line.to_string());
    match line.strip_prefix("warning: ") {
        _ if uses_stderr() => _ = writeln!(io::stderr(), "{line}"),
        Some(warning) => log::warn!(target: "ettin", "{warning}"),
        None => log::info!(target: "ettin", "{line}"),
    }
}

/// Writes an error as one line.
pub fn error(error: &anyhow::Error) {
    note(format_args!("error: {}", causes(error)));
}

/// An error and its causes.
pub fn causes(error: &anyhow::Error) -> String {
    let mut line = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Whether the reader of our output went away, as `head` does. That is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// `text` on one line, without the control characters that a corrupt file could send to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A size in binary units, as llama.cpp prints it.
pub fn size(bytes: usize) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    if mib < 1024.0 { format!("{mib:.2} MiB") } else { format!("{:.2} GiB", mib / 1024.0) }
}

/// A time, rounded to what matters at its length.
pub fn duration(time: std::time::Duration) -> String {
    match time.as_secs_f64().ceil() as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min", seconds / 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// A number of parameters, as llama.cpp prints it.
pub fn count(parameters: usize) -> String {
    let millions = parameters as f64 / 1e6;
    if millions < 1000.0 { format!("{millions:.2} M") } else { format!("{:.2} B", millions / 1000.0) }
}

/// What a GPU was measured to do at best.
pub fn ceilings(Ceilings { bandwidth, matrix_rate }: Ceilings) -> String {
    let matrices = matrix_rate.map_or("no".to_owned(), |rate| format!("{:.2} TFLOP/s in", rate / 1e12));
    format!("{:.1} GB/s of reads, {matrices} cooperative matrices", bandwidth / 1e9)
}
