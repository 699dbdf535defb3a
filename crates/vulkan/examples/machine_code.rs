//! Prints a kernel's statistics and assembly: `machine_code SHADER THREADS [CONSTANT]...`.

use std::error::Error;

use ettin_vulkan::{Gpu, Kernel, Settings, Shader};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or_default();
    let shader = Shader::ALL.iter().find(|shader| format!("{shader:?}") == name);
    let shader = *shader.ok_or_else(|| format!("the first argument is one of {:?}", Shader::ALL))?;
    let threads = arguments.next().ok_or("the second argument is the size of a workgroup")?.parse()?;
    let mut kernel = Kernel { shader, threads, constants: Default::default() };
    for (constant, argument) in kernel.constants.iter_mut().zip(arguments) {
        *constant = argument.parse()?;
    }
    for compiled in Gpu::open(&Settings::default())?.inspect(&[kernel])? {
        println!("{:?}\n{}", compiled.statistics, compiled.assembly);
    }
    Ok(())
}
