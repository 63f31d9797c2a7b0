//! A machine's own corner of every cgroup hierarchy, which its kubelet takes for the root.

use std::{
    fs,
    path::{Path, PathBuf},
};

const MOUNTS: &str = "/sys/fs/cgroup";
/// Where the machine's own processes live: cgroup v2 allows none beside child groups.
const SYSTEM: &str = "system";

pub struct Cgroups(Vec<Hierarchy>);

struct Hierarchy {
    /// As /proc/self/cgroup lists them; empty for v2.
    controllers: String,
    mount_point: PathBuf,
    root: PathBuf,
}

impl Cgroups {
    pub fn create(name: &str) -> Self {
        let only_v2 = Path::new(MOUNTS).join("cgroup.controllers").exists();
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let hierarchies = memberships.lines().filter_map(|line| {
            let (controllers, ours) = line.split_once(':')?.1.split_once(":/")?;
            let (directory, parent) = match controllers {
                // Our own group holds processes, so it could hand down no controller.
                "" if only_v2 => ("", ""),
                "" => ("unified", ours),
                _ => (controllers.trim_start_matches("name="), ours),
            };
            let mount_point = Path::new(MOUNTS).join(directory);
            let root = mount_point.join(parent).join(name);
            mount_point.exists().then(|| Hierarchy {
                controllers: controllers.into(),
                mount_point,
                root,
            })
        });
        let cgroups = Self(hierarchies.collect());
        for hierarchy in &cgroups.0 {
            hierarchy.make(&hierarchy.root);
            hierarchy.make(&hierarchy.root.join(SYSTEM));
        }
        cgroups
    }

    /// The files that a process writes its ID to, to be at the root.
    pub fn root_files(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|hierarchy| hierarchy.root.join("cgroup.procs"))
    }

    /// The files that a process writes its ID to, to be one of the machine's own.
    pub fn system_files(&self) -> impl Iterator<Item = PathBuf> {
        self.0.iter().map(|hierarchy| hierarchy.root.join(SYSTEM).join("cgroup.procs"))
    }

    /// Arguments for `mount` that show the hierarchies inside the machine.
    pub fn mounts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Hierarchy { controllers, mount_point, .. }| {
            let kind = match controllers.as_str() {
                "" => "cgroup2".into(),
                named if named.starts_with("name=") => format!("cgroup -o none,{named}"),
                controllers => format!("cgroup -o {controllers}"),
            };
            format!("-t {kind} cgroup {}", mount_point.display())
        })
    }
}

impl Hierarchy {
    fn make(&self, group: &Path) {
        fs::create_dir(group).unwrap_or_else(|error| panic!("{}: {error}", group.display()));
        if self.controllers == "cpuset" {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                let inherited = fs::read(group.with_file_name(file)).unwrap();
                fs::write(group.join(file), inherited).unwrap();
            }
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|hierarchy| remove(&hierarchy.root));
    }
}

fn remove(group: &Path) {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_dir()).for_each(|child| remove(&child.path()));
    _ = fs::remove_dir(group);
}
