//! A report as Markdown, with columns that also line up in a terminal.

use crate::statistics::PERCENTILES;
use crate::{Entry, Estimate, Fidelity, Report};

type Row = Vec<String>;

impl Report {
    /// One table of all models. For a single model with a base, the rest of its statistics follow.
    pub fn markdown(&self) -> String {
        let mut head = vec!["model", "size", "bpw", "PPL"];
        if self.base.is_some() {
            head.extend(["PPL ratio", "mean KLD", "median KLD", "99% KLD", "RMS Δp", "same top"]);
        }
        let mut text = table(&head, self.entries.iter().map(summary));
        text += &format!(
            "\n{} positions in {} chunks of {} tokens.",
            self.positions, self.chunks, self.chunk_len
        );
        let fidelity = self.entries.first().and_then(|entry| entry.fidelity.as_ref());
        if let Some((base, fidelity)) = self.base.as_ref().zip(fidelity) {
            text +=
                &format!(" The base is {}, with PPL {}.", escape(base), plain(fidelity.base_perplexity, 4));
        }
        text.push('\n');
        text + &fidelity.filter(|_| !self.is_list).map(details).unwrap_or_default()
    }
}

fn summary(Entry { subject, perplexity, fidelity }: &Entry) -> Row {
    let (unit, unit_bytes) = size_unit(subject.bytes);
    let mut row = vec![
        escape(&subject.name),
        format!("{:.2} {unit}", subject.bytes as f64 / unit_bytes),
        format!("{:.2}", subject.bits_per_weight()),
        plain(*perplexity, 4),
    ];
    if let Some(fidelity) = fidelity {
        row.extend([
            plain(fidelity.ratio, 4),
            plain(fidelity.divergence, 6),
            format!("{:.6}", fidelity.divergence_at("median")),
            format!("{:.6}", fidelity.divergence_at("p99")),
            percent(fidelity.rms_shift),
            percent(fidelity.same_top),
        ]);
    }
    row
}

fn details(fidelity: &Fidelity) -> String {
    let means = [
        ("ln PPL ratio", plain(fidelity.log_ratio, 6)),
        ("PPL difference", plain(fidelity.difference, 6)),
        ("correlation of ln PPL", format!("{:.2}%", 100.0 * fidelity.correlation)),
        ("mean Δp", percent(fidelity.shift)),
    ];
    let percentiles = PERCENTILES.iter().enumerate().map(|(index, &(name, rank))| {
        vec![
            if name.starts_with('p') { format!("{rank}%") } else { name.to_owned() },
            format!("{:.6}", fidelity.divergence_percentiles[index]),
            format!("{:.3}%", 100.0 * fidelity.shift_percentiles[index]),
        ]
    });
    format!(
        "\n{}\n{}",
        table(&["statistic", "value"], means.into_iter().map(|(name, value)| vec![name.to_owned(), value])),
        table(&["percentile", "KLD", "Δp"], percentiles)
    )
}

/// The name and the bytes of the unit that suits a size.
pub(crate) fn size_unit(bytes: usize) -> (&'static str, f64) {
    if bytes < 1 << 30 { ("MiB", f64::from(1 << 20)) } else { ("GiB", f64::from(1 << 30)) }
}

fn plain(Estimate { value, error }: Estimate, decimals: usize) -> String {
    format!("{value:.decimals$} ± {error:.decimals$}")
}

fn percent(Estimate { value, error }: Estimate) -> String {
    format!("{:.3} ± {:.3}%", 100.0 * value, 100.0 * error)
}

/// A name that neither Markdown nor a terminal acts on. Underscores stay, being inert within words.
fn escape(name: &str) -> String {
    let mut text = String::new();
    for c in name.chars() {
        text.extend("\\|`*<[&~".contains(c).then_some('\\'));
        text.push(if c.is_control() { ' ' } else { c });
    }
    text
}

/// The first column is aligned to the left, and the others to the right.
fn table(head: &[&str], rows: impl Iterator<Item = Row>) -> String {
    let mut rows: Vec<Row> =
        [head.iter().map(|&name| name.to_owned()).collect()].into_iter().chain(rows).collect();
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..head.len()).map(width_of).collect();
    let rule = |(column, width): (usize, &usize)| "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    rows.insert(1, widths.iter().enumerate().map(rule).collect());
    let line = |row: &Row| {
        let others = row.iter().zip(&widths).skip(1).map(|(cell, width)| format!(" {cell:>width$} |"));
        format!("| {:1$} |{2}\n", row[0], widths[0], others.collect::<String>())
    };
    rows.iter().map(line).collect()
}
