//! How much memory and how many files a trial may take.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::files::{kib_field_bytes, read_number};

/// The limits that this process runs under.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resources {
    /// What can be allocated without swapping, within the host and every enclosing cgroup.
    pub available_memory_bytes: u64,
    /// The hard limit on open files.
    pub open_files_limit: u64,
    /// The limit on locked memory in force; `None` when there is none.
    pub memlock_bytes: Option<u64>,
}

impl Resources {
    /// The limits at this moment.
    pub fn read() -> Self {
        Self {
            available_memory_bytes: available_memory_bytes(Path::new("/")),
            open_files_limit: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
            memlock_bytes: getrlimit(Resource::Memlock).current,
        }
    }
}

/// Raises this process's soft limit to its hard one.
pub fn raise_limit(resource: Resource) {
    let most = getrlimit(resource).maximum;
    let _ = setrlimit(resource, Rlimit { current: most, maximum: most });
}

/// The names that one version of cgroups uses.
struct Controller {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` with file cache, which the kernel gives up on demand.
    cache: [&'static str; 2],
}

const VERSION_1: Controller = Controller {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cache: ["total_inactive_file", "total_active_file"],
};

const VERSION_2: Controller = Controller {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cache: ["inactive_file", "active_file"],
};

impl Controller {
    fn room_bytes(&self, group: &Path) -> Option<u64> {
        let limit: u64 = read_number(group.join(self.limit))?;
        let usage: u64 = read_number(group.join(self.usage))?;
        let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
        let lines = stat.lines().filter_map(|line| line.split_once(' '));
        let cache = lines.filter(|(name, _)| self.cache.contains(name));
        let cache: u64 = cache.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
        Some(limit.saturating_sub(usage.saturating_sub(cache)))
    }
}

fn available_memory_bytes(root: &Path) -> u64 {
    let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut least = kib_field_bytes(&read("proc/meminfo"), "MemAvailable").unwrap_or(u64::MAX);
    for line in read("proc/self/cgroup").lines() {
        let (controller, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (VERSION_2, group),
            [_, names, group] if names.split(',').any(|name| name == "memory") => {
                (VERSION_1, group)
            }
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let room = controller.room_bytes(&root.join(controller.mount).join(group));
            least = least.min(room.unwrap_or(u64::MAX));
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::super::files::fake_root;
    use super::*;

    #[test]
    fn the_tightest_enclosing_limit_counts_and_cache_is_free() {
        let root = fake_root([
            ("proc/meminfo", "MemAvailable:    1000 kB\n"),
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.current", "3000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 2500\ninactive_file 500\n"),
        ]);
        assert_eq!(available_memory_bytes(root.path()), 2500);
        fs::write(root.path().join("proc/self/cgroup"), "4:memory:/\n").unwrap();
        assert_eq!(available_memory_bytes(root.path()), 1000 << 10);
    }
}
