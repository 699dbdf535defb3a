//! The vision towers against what `scripts/make_golden_images.py` wrote, from every kind of file.

use std::fs;
use std::path::Path;

use ettin_formats::gguf::Writer;
use ettin_formats::{Checkpoint, Tensor, safetensors};
use ettin_image::{ImageFile, Pictures};
use ettin_model::{Blueprint, Encoding, Model, Options, TowerFiles};
use ettin_ops::{CacheType, Device, Precision};
use ettin_testkit::{Storage, Tiny, convert_to_gguf, outside, script, stdout_of};
use ettin_vulkan::{Gpu, Settings, Vulkan};
use tempfile::TempDir;

use crate::expected::{EXACT_TOLERANCE, assert_median_under, assert_under, bits, committed, errors};
use crate::{ettin, folder_of, rows_of, scratch};

/// One model for each tower.
fn towers() -> [(&'static str, Tiny); 3] {
    [("glm", Tiny::glm()), ("mimo", Tiny::mimo()), ("qwen-hybrid", Tiny::qwen_hybrid())]
}

fn with_images(model: &Tiny) -> TempDir {
    let folder = folder_of(model);
    model.write_images(folder.path());
    folder
}

fn read(folder: &Path, name: &str, tensor: &str) -> Vec<Vec<f32>> {
    let tensors = safetensors::read(&folder.join(format!("{name}.images.safetensors"))).unwrap();
    let tensor = tensors.iter().find(|own| own.name == tensor).unwrap();
    tensor.to_f32().unwrap().chunks(*tensor.shape.last().unwrap()).map(<[f32]>::to_vec).collect()
}

/// The logits of the golden prompt, whose images are in `folder`.
fn shown(name: &str, model: &Path, folder: &Path, options: &[&str]) -> Vec<Vec<f32>> {
    let word = |token: &f32| if *token < 0.0 { "image".to_owned() } else { token.to_string() };
    let (mut command, words) =
        (ettin("logits", model), Vec::from_iter(read(&committed(), name, "prompt")[0].iter().map(word)));
    Tiny::IMAGES[..2].iter().for_each(|(file, _)| _ = command.arg("--image").arg(folder.join(file)));
    rows_of(command.args(["--tokens", &words.join(",")]).args(options))
}

fn check_exact(name: &str, model: &Path, folder: &Path, options: &[&str]) {
    let rows = shown(name, model, folder, &[&["--exact", "--prefill", "62"], options].concat());
    assert_under(
        EXACT_TOLERANCE,
        &errors(&rows, &read(&committed(), name, "logits")),
        &format!("{name}, exact {options:?}"),
    );
}

fn check_on(device: &str) {
    for (name, model) in Tiny::architectures() {
        let folder = with_images(&model);
        check_exact(name, folder.path(), folder.path(), &["--device", device]);
        let [whole, ragged] = [["1", "512"], ["2", "19"]].map(|[threads, chunk]| {
            shown(
                name,
                folder.path(),
                folder.path(),
                &["--device", device, "--prefill", "66", "-t", threads, "-ub", chunk],
            )
        });
        assert_median_under(
            0.01,
            &errors(&whole, &read(&committed(), name, "logits")),
            &format!("{name} on {device}"),
        );
        assert!(bits(&whole) == bits(&ragged), "{name}: chunks or threads matter");
    }
}

#[test]
fn two_images_give_the_references_logits_on_the_cpu() {
    check_on("cpu");
}

#[test]
fn two_images_give_the_references_logits_on_vulkan() {
    outside("ETTIN_TEST_VULKAN").into_iter().for_each(|_| check_on("vulkan"));
}

fn embeddings(folder: &Path, device: Box<dyn Device>, cache: CacheType) -> Vec<Vec<f32>> {
    let checkpoint = Checkpoint::open(folder).unwrap();
    let text = Blueprint::new(&checkpoint).unwrap();
    let files = TowerFiles::find(&checkpoint, text.spec()).unwrap().unwrap();
    let options =
        Options { context_len: Some(512), key_type: cache, value_type: cache, ..Options::default() };
    let mut model = Model::load(&text.with_tower(&files).unwrap(), &options, device).unwrap();
    let file = ImageFile::new(fs::read(folder.join(Tiny::IMAGES[2].0)).unwrap()).unwrap();
    let mut encoding = Encoding::new(Pictures::new(files.spec().sizing).of(file).unwrap().pixels().unwrap());
    while !model.encode(&mut encoding).unwrap() {}
    encoding.embeddings.chunks(text.spec().hidden_size).map(<[f32]>::to_vec).collect()
}

#[test]
fn an_image_of_several_chunks_gives_the_references_embeddings() {
    let gpu = |precision| {
        Box::new(Vulkan::new(Box::new(Gpu::open(&Settings::from_env().unwrap()).unwrap()), precision))
    };
    for (name, model) in towers() {
        let folder = with_images(&model);
        let exact = embeddings(folder.path(), ettin_cpu::open(2, Precision::Exact).unwrap(), CacheType::F32);
        assert_under(EXACT_TOLERANCE, &errors(&exact, &read(&committed(), name, "embeddings")), name);
        let gpu = outside("ETTIN_TEST_VULKAN").map(|_| gpu(Precision::Fast) as _);
        for device in [ettin_cpu::open(2, Precision::Fast).unwrap()].into_iter().chain(gpu) {
            let label = format!("{name} on {}", device.describe());
            assert_under(0.02, &errors(&embeddings(folder.path(), device, CacheType::F16), &exact), &label);
        }
    }
}

#[test]
fn llama_cpp_s_mmproj_files_are_found_beside_their_models_or_named() {
    let (root, models) = (scratch(), [&towers()[..], &[("flash-next", Tiny::flash_next())]].concat());
    let jobs = models.iter().flat_map(|(name, model)| {
        let options = [&["--outtype", "f32"][..], &["--outtype", "f32", "--mmproj"]];
        [name.to_string(), format!("mmproj-{name}")].into_iter().zip(options).map(|(name, options)| {
            model.write_folder(&root.path().join(&name));
            model.write_images(&root.path().join(&name));
            (root.path().join(name), options)
        })
    });
    let Some(files) = convert_to_gguf(&Vec::from_iter(jobs)) else { return };
    for ((name, _), files) in models.iter().zip(files.chunks(2)) {
        let folder = root.path().join(name);
        // Only MiMo's file records that its images may be this small.
        check_exact(name, &files[0], &folder, &["--image-min-tokens", "4"]);
        check_exact(name, &folder, &folder, &["--image-min-tokens", "4", "-mm", files[1].to_str().unwrap()]);
    }
    // GLM as it was first published: with other keys, and with the model one folder down.
    let (published, tower, mut writer) = (scratch(), Checkpoint::open(&files[1]).unwrap(), Writer::default());
    for (key, value) in crate::hybrids::keys(&tower) {
        let value = if key.ends_with("projector_type") { "glm5next".into() } else { value };
        writer.set(key.replace("swiglu_clamp", "swiglu_limit"), value);
    }
    tower
        .tensors()
        .iter()
        .cloned()
        .fold(&mut writer, Writer::add)
        .write(&published.path().join("mmproj-BF16.gguf"))
        .unwrap();
    let model = published.path().join("UD-Q3_K_XL/GLM-UD-Q3_K_XL.gguf");
    fs::create_dir(model.parent().unwrap()).and_then(|()| fs::copy(&files[0], &model)).unwrap();
    check_exact("glm", &model, &root.path().join("glm"), &["--image-min-tokens", "4"]);

    let download_bytes = |options: &[&str]| {
        let answer = stdout_of(ettin("fit", &model).args(["--memory", "4", "-o", "json"]).args(options));
        serde_json::from_str::<serde_json::Value>(&answer).unwrap()["formats"][0]["download_bytes"].as_u64()
    };
    let [text, tower] =
        [&model, &published.path().join("mmproj-BF16.gguf")].map(|file| file.metadata().unwrap().len());
    assert_eq!([download_bytes(&[]), download_bytes(&["--no-mmproj"])], [Some(text + tower), Some(text)]);

    let wrong = ettin("run", &files[0]).args(["--mmproj".as_ref(), files[3].as_os_str()]).output().unwrap();
    let log = String::from_utf8(wrong.stderr).unwrap();
    assert!(
        !wrong.status.success() && log.contains("use the mmproj file that goes with this model"),
        "{log}"
    );
}

/// A model whose weights are `own`, and which keeps `tower` in a folder of its own.
fn with_vision_folder(model: &Tiny, tower: &[Tensor]) -> TempDir {
    let (folder, mut own) = (with_images(model), model.tensors());
    own.retain(|tensor| !tensor.name.contains("visual."));
    safetensors::write(&folder.path().join("model.safetensors"), &own).unwrap();
    fs::create_dir(folder.path().join("vision")).unwrap();
    safetensors::write(&folder.path().join("vision/model.safetensors"), tower).unwrap();
    folder
}

/// The decoder of EXL3 has its own tests, against ExLlamaV3.
#[test]
fn a_tower_in_a_vision_folder_loads_and_one_in_exl3_equals_its_decoded_weights() {
    for (name, model) in towers() {
        let plain = model.tower_tensors(Storage::Bf16);
        let apart = with_vision_folder(&model, &plain);
        check_exact(name, apart.path(), apart.path(), &[]);

        let pack = with_vision_folder(&model, &model.tower_tensors(Storage::Exl3));
        let tower = Checkpoint::open(pack.path().join("vision")).unwrap();
        let decode = |tensor: &Tensor| {
            let (module, suffix) = tensor.name.rsplit_once('.').unwrap();
            let mut parts = vec![(module.to_owned(), tensor.shape[0])];
            if let Some(attention) = module.strip_suffix("qkv") {
                let key = tensor.shape[0] / if name == "mimo" { 4 } else { 3 };
                parts = [("q", tensor.shape[0] - 2 * key), ("k", key), ("v", key)]
                    .map(|(part, rows)| (format!("{attention}{part}_proj"), rows))
                    .into();
            } else if !tower.contains(&format!("{module}.trellis")) {
                return tensor.clone();
            }
            let values = parts.iter().flat_map(|(module, rows)| match suffix {
                "bias" => {
                    tower.tensor(&format!("{module}.bias")).unwrap().to_f32().unwrap()[..*rows].to_vec()
                }
                _ => tower.matrix(module, *rows, tensor.shape[1]).unwrap().to_f32(),
            });
            Tensor::from_f32(&tensor.name, &tensor.shape, &Vec::from_iter(values))
        };
        let decoded = with_vision_folder(&model, &Vec::from_iter(plain.iter().map(decode)));
        let expected =
            embeddings(decoded.path(), ettin_cpu::open(2, Precision::Exact).unwrap(), CacheType::F32);
        for (precision, cache, tolerance) in
            [(Precision::Exact, CacheType::F32, EXACT_TOLERANCE), (Precision::Fast, CacheType::F16, 0.05)]
        {
            let rows = embeddings(pack.path(), ettin_cpu::open(2, precision).unwrap(), cache);
            assert_under(tolerance, &errors(&rows, &expected), &format!("{name} in EXL3, {precision:?}"));
        }
    }
}

#[test]
fn the_committed_values_are_what_the_script_makes() {
    let Some(mut script) = script("make_golden_images.py") else { return };
    let (models, out) = (scratch(), scratch());
    let in_transformers = Tiny::architectures().into_iter().filter(|(name, _)| *name != "mimo");
    for (name, model) in in_transformers.clone() {
        model.write_folder(&models.path().join(name));
        model.write_images(&models.path().join(name));
    }
    stdout_of(script.arg("--models").arg(models.path()).arg("--out").arg(out.path()));
    for ((name, _), tensor) in in_transformers
        .flat_map(|model| ["prompt", "logits", "embeddings"].map(|tensor| (model.clone(), tensor)))
    {
        assert_under(1e-5, &errors(&read(out.path(), name, tensor), &read(&committed(), name, tensor)), name);
    }
}

#[test]
fn run_shows_images_from_an_option_and_from_a_line_and_names_a_bad_one() {
    let folder = with_images(&Tiny::qwen_hybrid());
    let run = |options: &[&str], lines: &str| {
        fs::write(folder.path().join("lines"), lines).unwrap();
        let mut command = ettin("run", folder.path());
        command.args(["-n", "12", "--seed", "1", "-c", "512"]).args(options).current_dir(folder.path());
        let output = command.stdin(fs::File::open(folder.path().join("lines")).unwrap()).output().unwrap();
        (output.status.success().then_some(output.stdout), String::from_utf8(output.stderr).unwrap())
    };
    let (wide, log) = run(&["-p", "Look", "--image", "wide.png"], "");
    assert!(wide.is_some() && log.contains(" + vision "), "{log}");
    assert_ne!(wide, run(&["-p", "Look", "--image", "tall.png"], "").0);
    let (chat, log) = run(&[], "/image config.json\r\n/image 'wide.png' \r\nLook\r\nAgain\r\n");
    assert!(chat.unwrap().starts_with(&wide.unwrap()) && log.contains("config.json is not a PNG"), "{log}");
    for (options, expected) in [
        (["--image", "gone.png", "--offline"], "gone.png: cannot be read"),
        (["--image", "wide.png", "--no-mmproj"], "takes only text"),
    ] {
        let (reply, log) = run(&options, "");
        assert!(reply.is_none() && log.contains(expected), "{log}");
    }

    let mut broken = Tiny::qwen_hybrid().config;
    broken["vision_config"]["depth"] = 3.into();
    fs::write(folder.path().join("config.json"), broken.to_string()).unwrap();
    let (reply, log) = run(&[], "Hello\n");
    assert!(
        reply.is_some() && log.contains("warning: the vision tower is left out") && log.contains("blocks.2"),
        "{log}"
    );
    assert!(run(&["--image", "wide.png"], "").0.is_none());
}
