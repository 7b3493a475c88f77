//! The processor's model, clock rate and cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::files::{field, names_in, read_line, read_number};

pub(super) const CPU_FOLDER: &str = "sys/devices/system/cpu";

/// A field of the first processor in `/proc/cpuinfo`. The rest of the file is slow on large hosts.
pub(crate) fn cpu_field(name: &str) -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).find_map(|line| field(&line, name).map(String::from))
}

/// The nominal clock rate. Where the kernel scales the frequency, `/proc/cpuinfo` has only the rate
/// of the moment, which would differ from trial to trial.
pub(crate) fn cpu_mhz() -> Option<f64> {
    let cpu = Path::new("/").join(CPU_FOLDER).join("cpu0");
    let from_khz = |file| read_number::<f64>(cpu.join(file)).map(|khz| khz / 1e3);
    from_khz("cpufreq/base_frequency")
        .or_else(|| read_number(cpu.join("acpi_cppc/nominal_freq")).filter(|&mhz| mhz > 0.0))
        .or_else(|| from_khz("cpufreq/cpuinfo_max_freq"))
        .or_else(|| cpu_field("cpu MHz")?.parse().ok())
        .filter(|mhz| mhz.is_normal())
}

/// The name of a CPU's last-level cache in its `cache` folder.
pub(super) fn last_cache(root: &Path) -> Option<String> {
    let folder = root.join(CPU_FOLDER).join("cpu0/cache");
    let level = |name: &String| read_number::<u32>(folder.join(name).join("level"));
    names_in(&folder).into_iter().filter(|name| level(name).is_some()).max_by_key(level)
}

/// The last-level cache of the first socket, all its slices together.
pub(super) fn cache_bytes(cpus: &[usize]) -> Option<u64> {
    let folder = |cpu: usize| Path::new("/").join(CPU_FOLDER).join(format!("cpu{cpu}"));
    let socket = |cpu: usize| read_line(folder(cpu).join("topology/physical_package_id"));
    let (cache, first_socket) = (last_cache(Path::new("/"))?, socket(*cpus.first()?));
    let mut slices = BTreeMap::new();
    for &cpu in cpus.iter().filter(|&&cpu| socket(cpu) == first_socket) {
        let cache = folder(cpu).join("cache").join(&cache);
        let kib: u64 = read_line(cache.join("size"))?.strip_suffix('K')?.parse().ok()?;
        slices.insert(read_line(cache.join("shared_cpu_list"))?, kib << 10);
    }
    Some(slices.values().sum())
}
