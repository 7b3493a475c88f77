//! Network namespaces that stand in for hosts. They have no name, and end with the test.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::cli::{self, Agent};

/// The token of the agents and sweeps in namespaces.
pub const TOKEN: &str = "a token for tests";

pub struct Namespace(File);

/// Prints why a test cannot run here, past the test runner's capture. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI must run this test: {why}");
    let line = format!("skipped {}: {why}\n", thread::current().name().unwrap_or("a test"));
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
}

impl Namespace {
    /// None, with the reason printed, without root or `ip`.
    pub fn new() -> Option<Self> {
        let made = thread::spawn(|| {
            // SAFETY: only this thread's network namespace changes, not its descriptor table.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Command::new("ip").args(["link", "set", "lo", "up"]).status()?;
            File::open("/proc/thread-self/ns/net")
        });
        let why = |error: &std::io::Error| {
            skip(&format!("network namespaces need root and iproute2: {error}"))
        };
        made.join().unwrap().inspect_err(why).ok().map(Self)
    }

    /// Makes `command` run in this namespace.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let file = self.0.try_clone().unwrap();
        let network = Some(LinkNameSpaceType::Network);
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(move || Ok(move_into_link_name_space(file.as_fd(), network)?)) }
    }

    /// Runs a shell command here that must succeed, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = self.enter(Command::new("sh").args(["-ec", script])).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// [`cli::wirecost`] here, with [`TOKEN`].
    pub fn wirecost(&self, arguments: &str) -> Command {
        let mut command = cli::wirecost(arguments);
        self.enter(&mut command).env("WIRECOST_TOKEN", TOKEN);
        command
    }

    /// An agent on the usual port of `ip`.
    pub fn agent(&self, ip: &str) -> Agent {
        Agent::start(&mut self.wirecost(&format!("serve --listen {ip}")))
    }

    /// Joins the two by a veth pair that is called `name` here and `other_name` there, and is up.
    pub fn link(&self, name: &str, other: &Self, other_name: &str) {
        let there = format!("/proc/{}/fd/{}", std::process::id(), other.0.as_raw_fd());
        self.shell(&format!(
            "ip link add {name} up type veth peer name {other_name} netns {there}"
        ));
        other.shell(&format!("ip link set {other_name} up"));
    }
}

/// Two hosts with `links` veth pairs. Link `N`, from 0, is `ethN` at both ends, with `10.9.N.1` and
/// `fd09:N::1` on the first host, and `.2` and `::2` on the second.
pub fn pair(links: usize) -> Option<[Namespace; 2]> {
    let hosts = [Namespace::new()?, Namespace::new()?];
    for link in 0..links {
        let name = format!("eth{link}");
        hosts[0].link(&name, &hosts[1], &name);
        for (host, number) in hosts.iter().zip(1..) {
            host.shell(&format!(
                "ip address add 10.9.{link}.{number}/24 dev {name}
                 ip address add fd09:{link}::{number}/64 dev {name} nodad"
            ));
        }
    }
    Some(hosts)
}

/// A hub, at `10.8.0.254`, and `count` hosts on its bridge. Host `N`, from 1, is `10.8.0.N` on its
/// `eth0`, whose other end is the hub's `portN`.
pub fn star(count: usize) -> Option<(Namespace, Vec<Namespace>)> {
    let hub = Namespace::new()?;
    hub.shell("ip link add hub up type bridge; ip address add 10.8.0.254/24 dev hub");
    let join = |number: usize| {
        let host = Namespace::new()?;
        hub.link(&format!("port{number}"), &host, "eth0");
        hub.shell(&format!("ip link set port{number} master hub"));
        host.shell(&format!("ip address add 10.8.0.{number}/24 dev eth0"));
        Some(host)
    };
    let hosts = (1..=count).map(join).collect::<Option<_>>()?;
    Some((hub, hosts))
}
