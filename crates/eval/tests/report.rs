//! A report's forms, read back by other parsers.

use ettin_eval::{Entry, Estimate, Fidelity, Report, Subject};
use roxmltree::Document;
use serde_json::Value;

const PARTS: [&str; 20] = [
    "=", "+", "-", "@", " ", "\t", "\r", "\n", "\"", "'", ",", "|", "\\", "<g>", "&", "]]>", "\u{1b}",
    "\u{ffff}", "é", "q4",
];

fn entry(name: String, bytes: usize, divergence: f64) -> Entry {
    let divergence = Estimate { value: divergence, error: divergence.abs() / 10.0 };
    let shift = Estimate { value: -0.25, error: 0.125 };
    Entry {
        subject: Subject { name, format: "GGUF", bytes, parameters: 2 * bytes },
        perplexity: Estimate { value: 7.5, error: 0.5 },
        fidelity: Some(Fidelity { divergence, shift, correlation: f64::NAN, ..Fidelity::default() }),
    }
}

fn report(base: String, entries: Vec<Entry>) -> Report {
    Report { base: Some(base), chunks: 2, chunk_len: 512, positions: 510, is_list: true, entries }
}

fn random_reports() -> impl Iterator<Item = Report> {
    (0..300).map(|seed| {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let name =
            |rng: &mut fastrand::Rng| (0..rng.usize(1..6)).map(|_| PARTS[rng.usize(..PARTS.len())]).collect();
        let entries = (0..rng.usize(1..40).pow(2).div_ceil(40)).map(|_| {
            let divergence = [0.0, -1e-7, 10f64.powf(rng.f64() * 9.0 - 7.0)][rng.usize(..9).min(2)];
            entry(name(rng), 2f64.powf(10.0 + rng.f64() * 30.0) as usize, divergence)
        });
        let entries = entries.collect();
        report(name(rng), entries)
    })
}

#[test]
fn csv_has_the_fields_of_json_and_no_formula() {
    for report in random_reports() {
        let (csv, objects): (_, Vec<Value>) = (report.csv(), serde_json::from_str(&report.json()).unwrap());
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        let header = reader.headers().unwrap().clone();
        let records: Vec<_> = reader.records().map(Result::unwrap).collect();
        assert_eq!([records.len(), objects.len()], [report.entries.len(); 2]);
        for ((record, object), entry) in records.iter().zip(&objects).zip(&report.entries) {
            assert_eq!(object["model"], entry.subject.name);
            assert_eq!((&object["bits_per_weight"], &object["mean_delta_p"]), (&4.0.into(), &(-0.25).into()));
            assert_eq!(header.len(), object.as_object().unwrap().len());
            for (key, cell) in header.iter().zip(record) {
                match &object[key] {
                    Value::String(text) => {
                        assert!(cell == text || cell.strip_prefix('\'') == Some(text), "{cell:?}");
                        assert!(!cell.trim_start().starts_with(['=', '+', '-', '@']), "{cell:?}");
                    }
                    number => assert_eq!(cell.parse().ok(), number.as_f64(), "{key}"),
                }
            }
        }
    }
}

#[test]
fn no_name_breaks_the_table() {
    for report in random_reports() {
        let text = report.markdown();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
        let lines: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).collect();
        assert_eq!(lines.len(), 2 + report.entries.len());
        for line in &lines {
            let bare = line.replace("\\\\", "").replace("\\|", "").replace("\\<", "");
            assert_eq!((bare.matches('|').count(), bare.contains('<')), (11, false), "{line}");
            assert_eq!(line.chars().count(), lines[0].chars().count());
        }
    }
}

fn number(node: roxmltree::Node, name: &str) -> f64 {
    node.attribute(name).unwrap().parse().unwrap()
}

#[test]
fn any_chart_is_well_formed_and_holds_all_its_parts() {
    for report in random_reports() {
        let svg = report.svg();
        let chart = Document::parse(&svg).unwrap();
        let root = chart.root_element();
        assert_eq!(root.children().filter(|node| node.has_tag_name("circle")).count(), report.entries.len());
        assert!(!chart.descendants().any(|node| node.has_tag_name("g")));
        for (node, name) in
            root.children().flat_map(|node| node.attributes().map(move |own| (node, own.name())))
        {
            let side = match name {
                "x" | "x1" | "x2" | "cx" => "width",
                "y" | "y1" | "y2" | "cy" => "height",
                _ => continue,
            };
            assert!((0.0..=number(root, side)).contains(&number(node, name)), "{node:?}");
        }
    }
}

#[test]
fn points_lie_at_their_ticks_under_their_names() {
    let models = [("a/R&D<2>", 20, 0.1), ("b/same", 30, 0.01), ("c/same", 50, 0.002)];
    let entries = models.map(|(name, gib, divergence)| entry(name.to_owned(), gib << 30, divergence));
    let svg = report("base".to_owned(), entries.to_vec()).svg();
    let chart = Document::parse(&svg).unwrap();
    let text =
        |content: &str| chart.descendants().find(|node| node.is_element() && node.text() == Some(content));
    let circles = chart.descendants().filter(|node| node.has_tag_name("circle"));
    for (circle, (_, gib, divergence)) in circles.zip(models) {
        assert_eq!(number(circle, "cx"), number(text(&gib.to_string()).unwrap(), "x"));
        assert!((number(circle, "cy") - number(text(&divergence.to_string()).unwrap(), "y")).abs() < 5.0);
    }
    for content in ["R&D<2> (GGUF, 0.100000)", "b/same (GGUF, 0.010000)", "Size (GiB)"] {
        assert!(text(content).is_some(), "{content} is not in {svg}");
    }
}
