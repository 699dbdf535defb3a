//! A real driver: its cache of pipelines, its loss, and the check before first use.

use std::time::Duration;

use ettin_ops::{Batch, Device, DeviceError, Op, Precision, Result};
use ettin_testkit::outside;
use ettin_vulkan::{
    Command, Driver, Gpu, Intercepted, Kernel, Order, Place, Settings, Shader, Vulkan, open_checked,
};

fn settings() -> Option<Settings> {
    outside("ETTIN_TEST_VULKAN").map(|_| Settings { validate: true, ..Settings::default() })
}

/// Adds ones to `len` ones, `times` over.
fn count(gpu: Gpu, len: usize, times: usize) -> (Vulkan, Result<f32>) {
    let mut device = Vulkan::new(Box::new(gpu), Precision::Fast);
    let mut run = || {
        let (input, output) = (device.alloc_buffer(1, len)?, device.alloc_buffer(1, len)?);
        [input, output].iter().try_for_each(|&buffer| device.write(buffer, &vec![1.0; len]))?;
        (0..times).try_for_each(|_| device.run(&Batch::default(), &Op::Add { input, output }))?;
        Ok(device.read(output)?[len - 1])
    };
    let result = run();
    (device, result)
}

#[test]
fn pipelines_are_saved_and_a_damaged_file_is_replaced() {
    let Some(settings) = settings() else { return };
    let folder = tempfile::tempdir().unwrap();
    let settings = Settings { cache_folder: Some(folder.path().into()), ..settings };
    let saved = || {
        assert_eq!(count(Gpu::open(&settings).unwrap(), 5, 2).1.unwrap(), 3.0);
        let files: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert_eq!(files.len(), 1);
        (std::fs::read(&files[0]).unwrap(), files[0].clone())
    };
    let (bytes, file) = saved();
    std::fs::write(file, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(saved().0, bytes);
}

#[test]
fn a_device_that_does_not_answer_is_lost_for_good() {
    let Some(settings) = settings() else { return };
    // Without validation, which would object to the work that is abandoned.
    let mut gpu = Gpu::open(&Settings { validate: false, ..settings }).unwrap();
    gpu.set_patience(Duration::ZERO);
    let (mut device, result) = count(gpu, 1 << 22, 20);
    assert!(matches!(result, Err(DeviceError::Lost(_))), "{result:?}");
    assert!(matches!(device.finish(), Err(DeviceError::Lost(_))));
    // Its threads may still be working, and must not outlive their library.
    std::mem::forget(device);
}

#[test]
fn equal_commands_are_recorded_once_and_still_run() {
    let Some(settings) = settings() else { return };
    let mut gpu = Gpu::open(&settings).unwrap();
    let [from, to] = [0; 2].map(|_| gpu.allocate(4, Place::Host, "a test").unwrap());
    let mut arguments = [0; 32];
    let addresses: [u32; 6] = bytemuck::cast([from.address, 0, to.address]);
    // As `copy.comp` takes them, for one word.
    arguments[..12].copy_from_slice(&[addresses, [1, 1, 0, 1, 0, 0]].concat());
    let kernel = Kernel { shader: Shader::Copy, threads: 64, constants: [0; 10] };
    let copy = Command {
        kernel,
        groups: [1; 3],
        arguments,
        order: Order::Submit,
        seconds: 0.0,
        bytes: 0,
        weights: 0,
        matrix_products: 0,
    };
    for (byte, commands, recordings) in [(1, 1, 1), (2, 1, 1), (3, 2, 2), (4, 1, 2)] {
        gpu.mapped(from).fill(byte);
        gpu.execute(&vec![copy; commands]).unwrap();
        assert_eq!((gpu.mapped(to)[3], gpu.recordings()), (byte, recordings));
    }
}

/// Leaves out one shader's dispatches.
fn faulty(gpu: Gpu, shader: Shader) -> impl Driver {
    Intercepted::new(gpu, move |gpu, commands| {
        let spoil = |command: &Command| Command {
            groups: if command.kernel.shader == shader { [0; 3] } else { command.groups },
            ..*command
        };
        gpu.execute(&commands.iter().map(spoil).collect::<Vec<_>>())
    })
}

#[test]
fn wrong_matrix_kernels_give_way_to_their_twins_and_other_faults_are_refused() {
    let Some(settings) = settings() else { return };
    let with_faulty = |shader| {
        let opened = open_checked(&settings, Precision::Fast, |settings| {
            Ok(Box::new(faulty(Gpu::open(settings)?, shader)))
        });
        opened.map(|(device, warning)| {
            [device.attends_in_halves(), device.describe().ends_with("matrices"), warning.is_none()]
        })
    };
    assert_eq!(with_faulty(Shader::Spin).unwrap(), [true; 3]);
    assert_eq!(with_faulty(Shader::AttendTiles).unwrap(), [false, true, false]);
    assert_eq!(with_faulty(Shader::MultiplyTiles).unwrap(), [false; 3]);
    assert!(
        with_faulty(Shader::Delta).unwrap_err().to_string().contains("fails a check at start (delta rule")
    );
}
