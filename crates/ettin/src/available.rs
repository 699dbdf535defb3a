//! Finds how much memory this process may still take, from Linux's accounts of the machine and of
//! each cgroup that holds the process.

use std::fs;
use std::path::{Path, PathBuf};

use ettin_model::Limit;

/// The names that one version of cgroups gives its accounts.
struct Hierarchy {
    file_system: &'static str,
    /// How `/proc/self/cgroup` and the mount's options list it.
    controller: Option<&'static str>,
    /// Past `memory.high` a process is slowed to a crawl, so that is a limit too.
    limits: &'static [&'static str],
    usage: &'static str,
    /// Page cache counts as usage, but gives way on demand. Shared memory is not in these.
    reclaimable: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        file_system: "cgroup2",
        controller: None,
        limits: &["memory.max", "memory.high"],
        usage: "memory.current",
        reclaimable: ["active_file", "inactive_file"],
    },
    Hierarchy {
        file_system: "cgroup",
        controller: Some("memory"),
        limits: &["memory.limit_in_bytes"],
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_active_file", "total_inactive_file"],
    },
];

/// The limit that leaves a model the least, or `None` where the system does not say.
pub fn tightest_limit() -> Option<Limit> {
    tightest_under(Path::new("/"))
}

/// What the machine can give a GPU that already holds `gtt_bytes` of it. No cgroup counts such memory.
pub fn for_gpu(gtt_bytes: usize) -> Option<Limit> {
    gpu_share(&read("/proc/meminfo"), gtt_bytes)
}

/// The kernel keeps pages that a GPU has freed for it, and leaves them out of `MemAvailable`.
fn gpu_share(meminfo: &str, gtt_bytes: usize) -> Option<Limit> {
    let (total, available) = kib_field(meminfo, "MemTotal:").zip(kib_field(meminfo, "MemAvailable:"))?;
    let taken = ["AnonPages:", "Shmem:", "SUnreclaim:", "PageTables:", "Hugetlb:"]
        .map(|name| kib_field(meminfo, name));
    let left = taken.into_iter().flatten().chain([gtt_bytes]).fold(total, usize::saturating_sub);
    Some(Limit::machine(total, available.max(left)))
}

/// What this process has in memory now, or 0 where the system does not say.
pub fn resident_bytes() -> usize {
    kib_field(&read("/proc/self/status"), "VmRSS:").unwrap_or(0)
}

fn tightest_under(root: &Path) -> Option<Limit> {
    let meminfo = read(root.join("proc/meminfo"));
    let machine = kib_field(&meminfo, "MemTotal:").zip(kib_field(&meminfo, "MemAvailable:"));
    let machine = machine.map(|(total, available)| Limit::machine(total, available));
    let cgroups = HIERARCHIES.iter().flat_map(|hierarchy| hierarchy.limits(root));
    machine.into_iter().chain(cgroups).min_by_key(Limit::budget_bytes)
}

impl Hierarchy {
    /// Those of this process's group and of each ancestor that is mounted.
    fn limits(&self, root: &Path) -> Vec<Limit> {
        let Some((mount, group)) = self.locate(root) else { return Vec::new() };
        group.ancestors().filter_map(|group| self.limit(&mount.join(group))).collect()
    }

    /// Where the hierarchy is mounted, and this process's group below that.
    fn locate(&self, root: &Path) -> Option<(PathBuf, PathBuf)> {
        let lists = |names: &str, name| names.split(',').any(|listed| listed == name);
        let groups = read(root.join("proc/self/cgroup"));
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers, self.controller.unwrap_or("")).then_some(Path::new(group))
        })?;
        read(root.join("proc/self/mountinfo")).lines().find_map(|line| {
            let fields: Vec<&str> = line.split(' ').collect();
            let [_, _, _, top, mount, .., file_system, _, options] = fields[..] else { return None };
            let matches =
                file_system == self.file_system && self.controller.is_none_or(|name| lists(options, name));
            // A container mounts only its own part of the tree.
            let below = group.strip_prefix(top).unwrap_or(Path::new(""));
            matches.then(|| (root.join(mount.trim_start_matches('/')), below.to_owned()))
        })
    }

    fn limit(&self, group: &Path) -> Option<Limit> {
        let number = |name: &str| read(group.join(name)).trim().parse::<usize>().ok();
        let limit = self.limits.iter().filter_map(|name| number(name)).min()?;
        let stat = read(group.join("memory.stat"));
        let reclaimable = self.reclaimable.iter().filter_map(|name| field(&stat, name));
        let used = reclaimable.fold(number(self.usage).unwrap_or(0), usize::saturating_sub);
        Some(Limit::cgroup(limit, limit.saturating_sub(used)))
    }
}

/// An account that cannot be read sets no limit.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn field(text: &str, name: &str) -> Option<usize> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == name).then(|| words.next())?)?
        .parse()
        .ok()
}

fn kib_field(text: &str, name: &str) -> Option<usize> {
    field(text, name)?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: usize = 1 << 30;

    /// The limit on a machine with 125 GiB, 120 of them available, that also has these files.
    fn tightest(files: &[(&str, String)]) -> Option<Limit> {
        let root = tempfile::tempdir().unwrap();
        let meminfo =
            format!("MemTotal: {} kB\nMemFree: 1 kB\nMemAvailable:   {} kB\n", 125 << 20, 120 << 20);
        for (name, text) in [("proc/meminfo", meminfo)].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        tightest_under(root.path())
    }

    fn gib(count: usize) -> String {
        format!("{}\n", count * GIB)
    }

    #[test]
    fn without_a_cgroup_limit_the_machine_decides() {
        assert_eq!(tightest(&[]), Some(Limit::machine(125 * GIB, 120 * GIB)));
        assert_eq!(tightest(&[("proc/meminfo", "MemTotal: many".into())]), None);
    }

    #[test]
    fn a_gpu_can_have_back_what_it_freed() {
        let meminfo =
            format!("MemTotal: {} kB\nMemAvailable: {} kB\nAnonPages: {} kB\n", 125 << 20, 60 << 20, 3 << 20);
        assert_eq!(gpu_share(&meminfo, GIB), Some(Limit::machine(125 * GIB, 121 * GIB)));
        assert_eq!(gpu_share(&meminfo, 70 * GIB), Some(Limit::machine(125 * GIB, 60 * GIB)));
    }

    #[test]
    fn an_ancestor_limits_a_version_2_group_and_page_cache_is_not_usage() {
        let with_own = |high: String| {
            tightest(&[
                ("proc/self/cgroup", "0::/user.slice/a:b.scope\n".into()),
                (
                    "proc/self/mountinfo",
                    "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n".into(),
                ),
                ("sys/fs/cgroup/user.slice/a:b.scope/memory.max", "max\n".into()),
                ("sys/fs/cgroup/user.slice/a:b.scope/memory.high", high),
                ("sys/fs/cgroup/user.slice/memory.max", gib(64)),
                ("sys/fs/cgroup/user.slice/memory.current", gib(60)),
                (
                    "sys/fs/cgroup/user.slice/memory.stat",
                    format!("file {}inactive_file {}active_file {}", gib(55), gib(40), gib(10)),
                ),
            ])
        };
        assert_eq!(with_own("max\n".into()), Some(Limit::cgroup(64 * GIB, 54 * GIB)));
        assert_eq!(with_own(gib(16)), Some(Limit::cgroup(16 * GIB, 16 * GIB)));
    }

    #[test]
    fn a_version_1_container_mounts_only_its_own_group() {
        let mounts = "37 36 0:33 /docker/x /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /docker/x /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let with_limit = |limit: String| {
            tightest(&[
                ("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/x/job\n0::/\n".into()),
                ("proc/self/mountinfo", mounts.into()),
                ("sys/fs/cgroup/memory/job/memory.limit_in_bytes", limit),
                ("sys/fs/cgroup/memory/job/memory.usage_in_bytes", gib(7)),
                ("sys/fs/cgroup/memory/job/memory.stat", format!("total_inactive_file {}", gib(4))),
            ])
        };
        assert_eq!(with_limit(gib(8)), Some(Limit::cgroup(8 * GIB, 5 * GIB)));
        assert_eq!(with_limit("9223372036854771712\n".into()), tightest(&[]));
    }
}
