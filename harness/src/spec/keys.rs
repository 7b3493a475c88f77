//! The settings of a sweep. Each is both a flag and a key of the spec file.

use clap::{Arg, ArgAction};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A list whose every value gives points.
    Axis,
    List,
    Value,
    Switch,
}

#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    value_name: &'static str,
    help: &'static str,
}

const fn key(kind: Kind, name: &'static str, value_name: &'static str, help: &'static str) -> Key {
    Key { name, kind, value_name, help }
}

use Kind::{Axis, List, Switch, Value};

#[rustfmt::skip]
const AXES: &[Key] = &[
    key(Value, "preset", "NAME", "quick (the default), smoke, full, copies, a3-high, a3-high-mesh or llm"),
    key(Axis, "transport", "LIST", "tcp, tcp-zc, tcp-splice, uring, uring-zc, roce-send, roce-write, roce-read, tcpx, nccl-net; all that can run unless told"),
    key(Axis, "workload", "LIST", "stream, bidir, pingpong, loaded, scatter, allgather, reduce-scatter, llm-step"),
    key(Axis, "size", "LIST", "Message sizes: 64,1M or 4K..4M (doubling) or 4K..4M:4 (a factor); K is 1024"),
    key(Axis, "channels", "LIST", "Threads at each end, each with its own engine"),
    key(Axis, "sockets", "LIST", "Connections per channel"),
    key(Axis, "batch", "LIST", "Messages in one send operation"),
    key(Axis, "memory", "LIST", "host, gpu"),
    key(Axis, "rx", "LIST", "copy, discard (dropped in the kernel), mmap"),
    key(Axis, "wait", "LIST", "block, spin"),
    key(Axis, "chunk", "LIST", "Larger messages are striped in chunks of this size [default: 512K]"),
    key(Axis, "window", "LIST", "Send operations in flight per connection [default: 4 MiB per channel, 2 to 128]"),
    key(Axis, "pages", "LIST", "huge (2 MiB), small (4 KiB)"),
    key(Axis, "touch", "LIST", "prefault, or first: every receive faults its buffer in"),
    key(Axis, "working-set", "LIST", "Memory that the payload rotates through [default: one message]"),
    key(Axis, "rate", "LIST", "A fixed offered load for each stream, such as 10Gbit"),
    key(Axis, "pairs", "LIST", "Sender-receiver pairs in one window, a process each"),
    key(Axis, "ranks", "LIST", "Ranks of the collective workloads [default: 4, or one per host]"),
];

#[rustfmt::skip]
const MODEL: &[Key] = &[
    key(Value, "layers", "N", "Transformer layers [default: 32]"),
    key(Value, "hidden-size", "N", "Elements per token [default: 4096]"),
    key(Value, "tokens", "N", "Tokens per step [default: 1]"),
    key(Value, "element-size", "BYTES", "Bytes per element: 1, 2 or 4 [default: 2]"),
];

#[rustfmt::skip]
const MEASUREMENT: &[Key] = &[
    key(Value, "duration", "TIME", "The timed window of each trial [default: 500ms]"),
    key(Value, "warmup", "TIME", "Traffic before the window [default: 100ms]"),
    key(Value, "repeats", "N", "Trials of each point [default: 3]"),
    key(Value, "until", "PERCENT", "Repeat a point until its 95% interval is within this, such as 3%"),
    key(Value, "max-repeats", "N", "The cap for --until [default: 20]"),
    key(Value, "seed", "N", "Seed of the order of trials [default: 1]"),
    key(Value, "setup-timeout", "TIME", "How long a trial may take to connect [default: 8s]"),
    key(Switch, "verify", "", "Check every byte received"),
    key(Switch, "attribute", "", "Sample where the CPU time goes"),
];

#[rustfmt::skip]
const HOSTS: &[Key] = &[
    key(List, "peer", "HOST[:PORT]", "A running agent. One: this host sends to it. More: they are driven from here. None: loopback"),
    key(List, "ssh", "[USER@]HOST", "Like --peer, but the agent is copied there and started through ssh"),
    key(Value, "rendezvous", "HOST[:PORT]", "Under srun or mpirun: rank 0's address, where the ranks do not share --out"),
    key(Value, "rendezvous-timeout", "TIME", "How long the ranks wait for each other [default: 2m]"),
    key(Value, "token-file", "PATH", "The agents' shared token [default: $WIRECOST_TOKEN]"),
    key(Switch, "all-pairs", "", "Run every ordered pair of the hosts, disjoint pairs at once"),
];

#[rustfmt::skip]
const PLACEMENT: &[Key] = &[
    key(Value, "cpus", "LIST", "CPUs for the channel threads, such as 2-5,8 [default: near the NIC]"),
    key(Value, "peer-cpus", "LIST", ""),
    key(List, "interface", "NAME", "The interface for data; a list is dealt over the pairs"),
    key(List, "peer-interface", "NAME", ""),
    key(List, "gpu", "INDEX", "The first GPU in PCI order, or a list with one per pair [default: 0]"),
    key(List, "peer-gpu", "INDEX", ""),
    key(Value, "congestion", "NAME", "TCP congestion control at both ends [default: each host's]"),
    key(Value, "plugin", "PATH", "The NCCL net plugin here and on --ssh hosts; a --peer agent takes its own --plugin"),
    key(Value, "machine", "NAME", "a3-high: the layout for --dry-run, and expected rates for the report"),
    key(Value, "rdma-device", "NAME", "[default: the device that has the data address]"),
    key(Value, "peer-rdma-device", "NAME", ""),
    key(Value, "rdma-port", "N", "The RDMA device's port"),
    key(Value, "peer-rdma-port", "N", ""),
    key(Value, "gid-index", "N", "[default: the RoCEv2 GID of the data address]"),
    key(Value, "peer-gid-index", "N", ""),
    key(Value, "rdma-mtu", "BYTES", "An upper bound on the path MTU: 256 to 4096"),
    key(Value, "peer-rdma-mtu", "BYTES", ""),
    key(Value, "traffic-class", "N", "The RDMA traffic class: DSCP × 4 plus ECN"),
    key(Value, "peer-traffic-class", "N", "[default: --traffic-class]"),
];

#[rustfmt::skip]
const OUTPUT: &[Key] = &[
    key(Value, "out", "DIR", "The result folder [default: wirecost-results/DATE-TIME]"),
    key(Switch, "resume", "", "Run only the trials that are missing or failed in --out"),
    key(Switch, "overwrite", "", "Replace the results in --out"),
    key(Switch, "dry-run", "", "Print the points, the placement and the time; send nothing"),
];

const SECTIONS: &[(&str, &[Key])] = &[
    ("What to sweep (a list is an axis)", AXES),
    ("The model of llm-step", MODEL),
    ("Measurement", MEASUREMENT),
    ("Hosts", HOSTS),
    ("Placement (--peer-X is X for the receiving end)", PLACEMENT),
    ("Output", OUTPUT),
];

pub fn all() -> impl Iterator<Item = &'static Key> {
    SECTIONS.iter().flat_map(|(_, keys)| keys.iter())
}

/// Whether a key says only where a sweep runs or is stored, so that `--resume` may change it.
pub fn is_about_invocation(name: &str) -> bool {
    name != "all-pairs"
        && (name == "plugin" || HOSTS.iter().chain(OUTPUT).any(|key| key.name == name))
}

pub fn flags() -> impl Iterator<Item = Arg> {
    SECTIONS.iter().flat_map(|&(heading, keys)| {
        keys.iter().map(move |key| {
            let flag = Arg::new(key.name).long(key.name).help(key.help).help_heading(heading);
            match key.kind {
                Axis | List => flag.value_name(key.value_name).action(ArgAction::Append),
                Value => flag.value_name(key.value_name).overrides_with(key.name),
                // `--verify=false` overrides a spec or preset.
                Switch => flag
                    .value_name("BOOL")
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true")
                    .overrides_with(key.name),
            }
        })
    })
}
