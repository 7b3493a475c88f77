//! The plugin engine against each later ABI version, and against any plugin that the caller names.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use wirecost_tests::conformance::{CountingAllocator, Subject};
use wirecost_tests::{conformance_tests, plugin};
use wirecost_transports::Memory;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// GPU memory arrives intact only if the device type was read from the right offset.
fn behind_abi(version: u8) -> Result<Subject, String> {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("plugin-v{version}.so"));
    let compiled = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wall", "-Werror", &format!("-DVERSION={version}"), "-o"])
        .arg(&library)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin/later_abi.c"))
        .arg(plugin::path())
        .output()
        .map_err(|error| format!("cannot run cc: {error}"))?;
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    Ok(plugin::subject(library, Memory::Gpu))
}

conformance_tests!(v8, behind_abi(8), [ping_pong]);
conformance_tests!(v9, behind_abi(9), [ping_pong]);
conformance_tests!(v10, behind_abi(10), [ping_pong]);
conformance_tests!(v11, behind_abi(11), [ping_pong]);
conformance_tests!(v12, behind_abi(12), [ping_pong]);

fn named(memory: Memory) -> Result<Subject, String> {
    let variable = format!("WIRECOST_TEST_{}_PLUGIN", memory.name().to_uppercase());
    let path = env::var_os(&variable).ok_or(format!("{variable} names no other plugin"))?;
    Ok(plugin::subject(PathBuf::from(path), memory))
}

conformance_tests!(named_host, named(Memory::Host), [odd_sizes, both_directions, ping_pong, mesh]);
conformance_tests!(named_gpu, named(Memory::Gpu), [odd_sizes, both_directions, ping_pong, mesh]);
