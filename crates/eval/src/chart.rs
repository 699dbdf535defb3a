//! A report as an SVG of mean divergence against size.

use std::path::Path;

use crate::table::size_unit;
use crate::{Estimate, Report, Subject};

/// The edges of the plot. Names stand to its right, where they can neither overlap nor hide a point.
const LEFT: f64 = 80.0;
const RIGHT: f64 = 600.0;
const TOP: f64 = 60.0;
const BOTTOM: f64 = 440.0;
const LINE_HEIGHT: f64 = 16.0;
/// A generous width for a character of a name.
const CHAR_WIDTH: f64 = 8.0;
/// Less than this is the rounding of the base's logits. A log axis has no zero, so it is drawn here.
const LEAST_DIVERGENCE: f64 = 1e-6;

/// Maps figures to pixels, with a tick at each end.
struct Axis {
    ticks: Vec<(f64, String)>,
    pixels: [f64; 2],
    scale: fn(f64) -> f64,
}

/// The least of 1, 2 or 5 times a power of ten that is at least `least`, and then the greater ones, each with
/// the decimals that it needs.
fn round_numbers(least: f64) -> impl Iterator<Item = (f64, usize)> {
    let of_power =
        |power: i32| [1.0, 2.0, 5.0].map(|lead| (lead * 10f64.powi(power), (-power).max(0) as usize));
    (-9..40).flat_map(of_power).filter(move |&(number, _)| number >= least)
}

impl Axis {
    fn sizes(least: f64, most: f64) -> Self {
        let margin = ((most - least) / 20.0).max(most / 200.0);
        let (low, high) = ((least - margin).max(0.0), most + margin);
        let (step, decimals) = round_numbers((high - low) / 8.0).next().unwrap_or((high, 0));
        let counts = (low / step).floor() as u64..=(high / step).ceil() as u64;
        let ticks = counts.map(|count| count as f64 * step).map(|tick| (tick, format!("{tick:.decimals$}")));
        Self { ticks: ticks.collect(), pixels: [LEFT, RIGHT], scale: |size| size }
    }

    fn divergences(least: f64, most: f64) -> Self {
        let mut ticks = Vec::new();
        // Neighbouring round numbers are at most 2.5 times apart, so one lies below `least`.
        for (tick, decimals) in round_numbers(least / 2.6) {
            ticks.push((tick, format!("{tick:.decimals$}")));
            if tick > most {
                break;
            }
        }
        Self { ticks, pixels: [BOTTOM, TOP], scale: f64::ln }
    }

    fn place(&self, figure: f64) -> f64 {
        let (low, high, scale) = (self.ticks[0].0, self.ticks[self.ticks.len() - 1].0, self.scale);
        let share = (scale(figure.clamp(low, high)) - scale(low)) / (scale(high) - scale(low));
        self.pixels[0] + share * (self.pixels[1] - self.pixels[0])
    }
}

fn extremes(figures: impl Iterator<Item = f64>) -> (f64, f64) {
    figures.map(|figure| (figure, figure)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    // XML has no way to spell these.
    let content = content.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
    let mut escaped = String::new();
    pulldown_cmark_escape::escape_html(&mut escaped, &content).expect("written to memory");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{escaped}</text>\n")
}

fn line([x1, y1, x2, y2]: [f64; 4], attributes: &str) -> String {
    format!("<line x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\" {attributes}/>\n")
}

fn grid(sizes: &Axis, divergences: &Axis, unit: &str) -> String {
    let (mut svg, faint, centred) = (String::new(), r##"stroke="#e4e4e4""##, r#"text-anchor="middle""#);
    for (x, label) in sizes.ticks.iter().map(|(tick, label)| (sizes.place(*tick), label)) {
        svg.extend([line([x, TOP, x, BOTTOM], faint), text(x, BOTTOM + 20.0, centred, label)]);
    }
    for (y, label) in divergences.ticks.iter().map(|(tick, label)| (divergences.place(*tick), label)) {
        svg.extend([
            line([LEFT, y, RIGHT, y], faint),
            text(LEFT - 6.0, y + 4.0, r#"text-anchor="end""#, label),
        ]);
    }
    svg + &text(LEFT.midpoint(RIGHT), BOTTOM + 42.0, centred, &format!("Size ({unit})"))
}

impl Report {
    /// A point for each model that has a base, coloured by format, with a bar of one standard error.
    pub fn svg(&self) -> String {
        let measured =
            self.entries.iter().filter_map(|entry| Some((&entry.subject, entry.fidelity.as_ref()?)));
        let mut points: Vec<(&Subject, Estimate)> =
            measured.map(|(subject, own)| (subject, own.divergence)).collect();
        points.sort_by(|a, b| b.1.value.total_cmp(&a.1.value));
        let (unit, unit_bytes) =
            size_unit(points.iter().map(|(subject, _)| subject.bytes).max().unwrap_or(0));
        let (least, most) = extremes(points.iter().map(|(subject, _)| subject.bytes as f64 / unit_bytes));
        let sizes = Axis::sizes(least, most);
        let (least, most) = extremes(points.iter().map(|(_, mean)| mean.value.max(LEAST_DIVERGENCE)));
        let divergences = Axis::divergences(least, most);

        let title =
            format!("Mean KL divergence from {}", self.short(self.base.as_deref().unwrap_or_default()));
        let method =
            format!("In nats, over {} chunks of {} tokens; lower is better", self.chunks, self.chunk_len);
        let mut body = text(LEFT, 24.0, r#"font-weight="bold""#, &title) + &text(LEFT, 44.0, "", &method);
        body += &grid(&sizes, &divergences, unit);
        let right_of = |x: f64, label: &str| x + CHAR_WIDTH * (label.chars().count() + 2) as f64;
        let (mut width, mut label_y) = (right_of(LEFT, &title).max(RIGHT), 0.0_f64);
        for &(subject, Estimate { value, error }) in &points {
            let place = |divergence: f64| divergences.place(divergence.max(LEAST_DIVERGENCE));
            let (x, y) = (sizes.place(subject.bytes as f64 / unit_bytes), place(value));
            let colour = match subject.format {
                "EXL3" => "#c2410c",
                "GGUF" => "#1d4ed8",
                _ => "#374151",
            };
            let label = format!("{} ({}, {value:.6})", self.short(&subject.name), subject.format);
            (width, label_y) = (width.max(right_of(RIGHT + 24.0, &label)), y.max(label_y + LINE_HEIGHT));
            let leader = format!(r#"stroke="{colour}" stroke-dasharray="2 4" opacity="0.5""#);
            body.extend([
                line([x, y, RIGHT, y], &leader),
                line([RIGHT, y, RIGHT + 20.0, label_y], &leader),
                line([x, place(value - error), x, place(value + error)], &format!(r#"stroke="{colour}""#)),
                format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4\" fill=\"{colour}\"/>\n"),
                text(RIGHT + 24.0, label_y + 4.0, &format!(r#"fill="{colour}""#), &label),
            ]);
        }
        let height = (label_y + LINE_HEIGHT).max(BOTTOM + 56.0);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
             viewBox=\"0 0 {width:.0} {height:.0}\" font-family=\"sans-serif\" font-size=\"13\">\n\
             <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{body}</svg>\n"
        )
    }

    /// The last part of a name, unless another name ends the same.
    fn short<'a>(&self, name: &'a str) -> &'a str {
        let last = Path::new(name).file_name();
        let mut names = self.entries.iter().map(|entry| &entry.subject.name).chain(&self.base);
        let is_shared = names.any(|other| other != name && Path::new(other).file_name() == last);
        last.and_then(|last| last.to_str()).filter(|_| !is_shared).unwrap_or(name)
    }
}
