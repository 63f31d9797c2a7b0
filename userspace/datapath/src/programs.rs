//! Loading the embedded object.

use std::fs;
use std::time::Duration;

use aya::programs::{
    ProgramError, SchedClassifier, TcAttachType, TestRun, TestRunOptions, Xdp, tc,
};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use aya_log::{EbpfLogger, Level};
use aya_obj::programs::XdpAttachType;

use crate::error::{Doing, Error};
use crate::events::{Diagnostics, Events};
use crate::maps::{self, pinned_shapes};
use crate::pins::{Hook, Layout, PinDir, remove_tree};
use crate::sys;

static OBJECT: &[u8] = include_bytes_aligned!("../../../ebpf/object/nodedns.o");

/// The loaded programs, attached to nothing yet.
pub struct Programs {
    ebpf: Ebpf,
    pub(crate) pins: PinDir,
    pub(crate) has_xdp: bool,
}

impl Programs {
    /// Adopts the maps that are pinned in `pins`, and makes those that are not. Without
    /// `diagnostics`, the verifier prunes the programs' log statements.
    pub fn load(pins: &PinDir, xdp: bool, diagnostics: bool) -> Result<Self, Error> {
        check_node(pins)?;
        let layout = pins.layout();
        if maps::has_misfit(&layout) {
            layout.set_aside()?;
        }
        layout.create()?;

        let level = if diagnostics { Level::Debug as u8 } else { 0 };
        let mut loader = EbpfLoader::new();
        loader.btf(None).override_global(aya_log::LEVEL, &level, true);
        for (name, _, capacity) in pinned_shapes() {
            loader.map_pin_path(name, layout.map(name)).map_max_entries(name, capacity as u32);
        }
        let ebpf = loader.load(OBJECT).doing("making the maps")?;
        // aya has parsed the kernel's BTF by now, which we have no use for.
        sys::trim_heap();

        let mut programs = Self { ebpf, pins: pins.clone(), has_xdp: xdp };
        for hook in [Hook::Ingress, Hook::Egress] {
            programs.classifier(hook).load().doing(format_args!("loading {}", hook.name()))?;
        }
        if xdp {
            programs.xdp().load().doing("loading xdp")?;
        }
        Ok(programs)
    }

    /// May be taken once, as may the next.
    pub fn take_events(&mut self) -> Option<Events> {
        self.ebpf.take_map("nodedns_events")?.try_into().ok().map(Events)
    }

    pub fn take_diagnostics(&mut self) -> Option<Diagnostics> {
        EbpfLogger::init(&mut self.ebpf).ok().map(Diagnostics)
    }

    /// Pins these programs in their forerunners' place, and any map that has lost its pin.
    pub fn pin(&mut self) -> Result<(), Error> {
        let layout = self.pins.layout();
        layout.create()?;
        for (name, ..) in pinned_shapes().filter(|(name, ..)| !layout.map(name).exists()) {
            let map = self.ebpf.map(name).expect("the object has every pinned map");
            map.pin(layout.map(name)).doing(format_args!("pinning {name}"))?;
        }
        for hook in Hook::ALL {
            remove_tree(&layout.program(hook))?;
            if hook != Hook::Xdp || self.has_xdp {
                let pinned = self.program(hook).pin(layout.program(hook));
                pinned.doing(format_args!("pinning {}", hook.name()))?;
            }
        }
        Ok(())
    }

    pub(crate) fn are_pinned(&self) -> bool {
        let layout = self.pins.layout();
        pinned_shapes().all(|(name, ..)| layout.map(name).exists())
    }

    pub(crate) fn id(&mut self, hook: Hook) -> Option<u32> {
        self.program(hook).info().ok().map(|info| info.id())
    }

    pub(crate) fn classifier(&mut self, hook: Hook) -> &mut SchedClassifier {
        self.program(hook).try_into().expect("a TC program")
    }

    pub(crate) fn xdp(&mut self) -> &mut Xdp {
        self.program(Hook::Xdp).try_into().expect("an XDP program")
    }

    fn program(&mut self, hook: Hook) -> &mut aya::programs::Program {
        let name = format!("nodedns_{}", hook.name());
        self.ebpf.program_mut(&name).expect("the object has a program for every hook")
    }
}

/// Names the usual causes of a failure to load, which the kernel's own errors do not.
fn check_node(pins: &PinDir) -> Result<(), Error> {
    check_capabilities()?;
    check_kernel()?;
    if pins.is_on_bpffs() { Ok(()) } else { Err(Error::NoBpffs(pins.path().to_owned())) }
}

pub fn check_capabilities() -> Result<(), Error> {
    const NET_ADMIN: u64 = 1 << 12;
    const SYS_ADMIN: u64 = 1 << 21;
    const PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;

    let status =
        fs::read_to_string("/proc/thread-self/status").doing("reading our capabilities")?;
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()).unwrap_or(0);
    let has = |capabilities| effective & capabilities == capabilities;
    if !has(NET_ADMIN) || !(has(SYS_ADMIN) || has(PERFMON_AND_BPF)) {
        return Err(Error::NotPermitted);
    }
    Ok(())
}

/// Returns the kernel's version, if it is new enough.
pub fn check_kernel() -> Result<String, Error> {
    let version = KernelVersion::current().doing("reading the kernel's version")?;
    if version < KernelVersion::new(6, 1, 0) {
        return Err(Error::OldKernel(version.to_string()));
    }
    Ok(version.to_string())
}

/// What a program made of a packet that went nowhere.
pub struct Trial {
    pub verdict: i32,
    pub packet: Vec<u8>,
    /// The mean of the runs.
    pub took: Duration,
}

/// Runs a pinned program `repeat` times on `packet`, as if on loopback and from a socket with `mark`.
pub fn trial(
    layout: &Layout,
    hook: Hook,
    packet: &[u8],
    mark: u32,
    repeat: u32,
) -> Result<Trial, Error> {
    // The first fields of `__sk_buff`: len, pkt_type and mark.
    let context = [[0; 4], [0; 4], mark.to_ne_bytes()].concat();
    let mut output = vec![0; 4096];
    let options = TestRunOptions {
        data_in: Some(packet),
        data_out: Some(&mut output),
        ctx_in: (hook != Hook::Xdp).then_some(&context),
        repeat,
        ..Default::default()
    };
    let path = layout.program(hook);
    let result = match hook {
        Hook::Xdp => {
            Xdp::from_pin(path, XdpAttachType::Interface).and_then(|xdp| xdp.test_run(options))
        }
        _ => SchedClassifier::from_pin(path).and_then(|tc| tc.test_run(options)),
    };
    let result = result.doing(format_args!("trying {}", hook.name()))?;
    output.truncate(result.data_size_out as usize);
    Ok(Trial { verdict: result.return_value as i32, packet: output, took: result.duration })
}

/// What a [`trial`] takes with a program that does nothing.
pub fn empty_trial(packet: &[u8], repeat: u32) -> Result<Duration, Error> {
    let mut ebpf = Ebpf::load(OBJECT).doing("loading the yardsticks")?;
    let options = TestRunOptions { data_in: Some(packet), repeat, ..Default::default() };
    let result = yardstick(&mut ebpf, "nodedns_nothing").and_then(|it| it.test_run(options));
    result.map(|result| result.duration).doing("trying an empty program")
}

fn yardstick<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SchedClassifier, ProgramError> {
    let program: &mut SchedClassifier =
        ebpf.program_mut(name).expect("the object has the yardsticks").try_into()?;
    program.load().map(|()| program)
}

/// The benchmark's yardstick, which sends every IPv4 query back as its own reply until dropped.
pub struct Reflector {
    _programs: Ebpf,
}

impl Reflector {
    pub fn attach(link: &str) -> Result<Self, Error> {
        let mut ebpf = Ebpf::load(OBJECT).doing("loading the reflector")?;
        if !crate::hooks::has_tcx() {
            // If this fails for another cause than that one is there, so does the attaching.
            let _ = tc::qdisc_add_clsact(link);
        }
        yardstick(&mut ebpf, "nodedns_reflect")
            .and_then(|reflector| reflector.attach(link, TcAttachType::Ingress))
            .doing("attaching the reflector")?;
        Ok(Self { _programs: ebpf })
    }
}
