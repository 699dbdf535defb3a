//! Compiles each `shaders/NAME.comp` to SPIR-V, and lists them as the enum `Shader`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{
    Compiler, CompilerOptions, Shader, ShaderInput, ShaderStage, SpirvVersion, Target, VulkanVersion,
};

struct Folder;

impl IncludeHandler for Folder {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        Some(IncludeResult {
            name: name.to_owned(),
            data: fs::read_to_string(Path::new("shaders").join(name)).ok()?,
        })
    }
}

fn compile(path: &Path) -> Result<Vec<u32>, Box<dyn std::error::Error>> {
    let target = Target::Vulkan { version: VulkanVersion::Vulkan1_3, spirv_version: SpirvVersion::SPIRV1_6 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    let (source, mut folder) = (fs::read_to_string(path)?.into(), Folder);
    let input = ShaderInput::new::<(&str, Option<&str>)>(
        &source,
        ShaderStage::Compute,
        &options,
        None,
        Some(&mut folder),
    )?;
    Ok(Shader::new(Compiler::acquire().ok_or("glslang did not start")?, input).parse()?.compile()?)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=shaders");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut paths =
        fs::read_dir("shaders")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "comp"));
    paths.sort();
    let mut list = String::new();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let words = compile(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        fs::write(
            out.join(format!("{name}.spv")),
            words.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>(),
        )?;
        let variant: String = name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        write!(list, "{variant} {name:?} ")?;
    }
    Ok(fs::write(out.join("shaders.rs"), format!("shaders! {{ {list}}}"))?)
}
