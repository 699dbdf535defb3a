//! Answers against published figures, and against each other.

use ettin_fit::{Analysis, ContextLimit, Query, Row, scorecard, scores};
use ettin_formats::Checkpoint;
use ettin_model::{Listed, Outline, TARGET_MODELS};
use serde_json::{Value, json};

fn ask(query: Value) -> Analysis {
    Query::new(query).unwrap().answer().unwrap()
}

fn row<'a>(analysis: &'a Analysis, format: &str) -> &'a Row {
    analysis.formats.iter().find(|row| row.format == format).unwrap()
}

#[test]
fn glm_on_an_mi350x_agrees_with_the_published_table() {
    let glm = ask(
        json!({"model": "zai-org-glm-5-3-flash", "quantization": "Q6_K", "context": 8192, "hardware": "amd-instinct-mi350x"}),
    );
    let table = [
        ("FP16", 644.0),
        ("Q8_0", 342.8),
        ("Q6_K", 265.0),
        ("Q5_K_M", 230.6),
        ("Q5_0", 225.3),
        ("Q4_K_M", 198.3),
        ("Q4_0", 188.0),
        ("Q3_K_M", 161.8),
        ("Q2_K", 128.3),
    ];
    for (index, (format, gigabytes)) in table.into_iter().enumerate() {
        let row = row(&glm, format);
        let error = row.bytes as f64 / 1e9 / gigabytes - 1.0;
        println!("{format}: {:.1} GB, {:+.1}%", row.bytes as f64 / 1e9, 100.0 * error);
        assert!(index >= 3 || error.abs() < 0.04, "{format}: {error}");
        assert_eq!([row.fits, row.speed.is_some(), row.shortfall_bytes == 0], [index >= 2; 3], "{format}");
    }
    let best = row(&glm, glm.best.as_ref().unwrap());
    assert_eq!(
        (&*best.format, best.longest_context, best.context_limit),
        ("Q6_K", 1 << 20, ContextLimit::Model)
    );
    assert!(!glm.ettin_runs && glm.notes[0].contains("no Vulkan driver"));
}

#[test]
fn sizes_and_decode_rates_meet_their_limits_and_the_docs_have_the_scorecard() {
    let mut checked = 0;
    for score in scores().unwrap().into_iter().filter(|score| !score.calibrates) {
        let is_exact = score.case.contains("checkpoint") || score.case.contains("turboderp");
        if let Some(limit) =
            is_exact.then_some(0.02).or(score.kind.starts_with("Plain decode").then_some(0.2))
        {
            assert!(score.error().abs() < limit, "{score:?}");
            checked += 1;
        }
    }
    assert_eq!(checked, 16);
    assert!(
        include_str!("../../../docs/fit.md").contains(&scorecard().unwrap()),
        "run `ettin fit --scorecard` for docs/fit.md"
    );
}

#[test]
fn the_catalogue_has_what_the_publishers_configs_describe() {
    let Some(data) = ettin_testkit::outside("ETTIN_TEST_DATA") else { return };
    for target in TARGET_MODELS {
        let name = if target.alias == "mimo" { "config.reconstructed.json" } else { "config.json" };
        let read =
            Outline::read(&Checkpoint::of_config(&data.join("models").join(target.name).join(name))).unwrap();
        let [own, read] = [target.outline().unwrap(), read]
            .map(|own| (own.weights.iter().map(Listed::parameters).sum::<usize>(), own.ngram_rows, own.spec));
        assert_eq!(own, read);
    }
}

#[test]
fn users_cache_types_residents_devices_and_prices_each_have_their_effect() {
    let with = |more: Value| {
        let mut query = json!({"model": "QWEN3.8-27b", "hardware": "Strix Halo 64GB", "context": "128k", "price": "$0.36"});
        query.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let analysis = ask(query);
        (row(&analysis, "Q4_K_M").clone(), analysis)
    };
    let decode = |row: &Row| row.speed.unwrap().decode.value;
    let (one, alone) = with(json!({}));
    assert!(
        alone.ettin_runs
            && (one.speed.unwrap().cost_per_million.unwrap().value - 100.0 / decode(&one)).abs() < 1e-9
    );

    // 65,536 bytes a token, and a sixteenth more for the head.
    let (three, _) = with(json!({"users": 3}));
    assert!((17.0..18.0).contains(&((three.bytes - one.bytes) as f64 / f64::from(1 << 30))));
    assert!(decode(&three) < decode(&one) && 3.0 * decode(&three) > decode(&one));
    assert!(three.context_limit == ContextLimit::Memory && one.context_limit == ContextLimit::Model);
    for (more, fits) in [(0, true), (1, false)] {
        assert_eq!(with(json!({"users": 3, "context": three.longest_context + more})).0.fits, fits);
    }
    let (coarse, _) = with(json!({"cache_type": "Q8_0"}));
    assert!(coarse.bytes + (3 << 30) < one.bytes && decode(&coarse) > decode(&one));

    let (crowded, both) = with(json!({"resident": "qwen-moe:q8_0"}));
    assert!(both.resident_bytes > 37_000_000_000 && !crowded.fits && crowded.speed.is_none());
    let (hopeless, over) = with(json!({"resident": "glm:FP16"}));
    assert!(over.budget_bytes == 0 && hopeless.shortfall_bytes > 600_000_000_000 && hopeless.share < 20.0);
    // FP8 is larger than Q8_0, but coarser.
    let (_, roomy) = with(json!({"context": 8192, "memory": "38GB"}));
    assert!(row(&roomy, "FP8").fits && row(&roomy, "FP8").bytes > row(&roomy, "Q8_0").bytes);
    assert_eq!(roomy.best.unwrap(), "Q8_0");
    assert_eq!(with(json!({"quantization": "3.05bpw"})).1.selected, "EXL3-3");
    assert!(ask(json!({"model": "glm", "memory": "2GB", "devices": 64})).best.is_none());
    let (split, two) = with(json!({"devices": 2, "link": "USB4"}));
    assert!(two.ettin_runs && two.notes[0].contains("mpirun"));
    assert!(two.budget_bytes == 2 * alone.budget_bytes && decode(&split) < decode(&one));
    assert!(
        split.speed.unwrap().first_token_seconds.unwrap().value
            < 0.6 * one.speed.unwrap().first_token_seconds.unwrap().value
    );
    let (_, tiny) = with(json!({"hardware": null, "memory": "1GB"}));
    assert!(tiny.best.is_none() && tiny.formats.iter().all(|row| row.longest_context == 0));
}

#[test]
fn a_wrong_name_lists_the_nearest_and_a_wrong_number_is_named() {
    for (query, expected) in [
        (json!({"model": "glm-5.2-flash"}), "the nearest are glm-5.3-flash,"),
        (json!({"model": "./Cargo.toml"}), "there is no model"),
        (json!({"model": "glm", "hardware": "4090"}), "the nearest are nvidia-rtx-4090,"),
        (json!({"model": "glm", "quantization": "q4km_"}), ""),
        (json!({"model": "glm", "quantization": "Q4_K"}), "the nearest are Q4_K_M,"),
        (json!({"model": "glm", "contxt": 1}), "the nearest are context,"),
        (json!({"model": "glm", "context": -1}), "context: give from 1"),
        (json!({"model": "glm", "users": 0}), "users must be from 1 to 64"),
        (json!({"model": "glm", "resident": "mimo"}), "say which format"),
        (json!({"model": ["glm"]}), "model must be a string"),
        (json!({}), "model is needed"),
    ] {
        let message = Query::new(query).and_then(|query| query.answer()).err().map(|error| error.to_string());
        assert!(
            message
                .as_ref()
                .map_or(expected.is_empty(), |message| !expected.is_empty() && message.contains(expected)),
            "{message:?}"
        );
    }
}
