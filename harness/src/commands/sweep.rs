//! `wirecost sweep`: reads what the user asked for, and hands it to the controller.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use wirecost_transports::Backend;

use crate::agent::AgentSettings;
use crate::control::{AgentAddress, Token};
use crate::spec::{Layer, Spec, SpecFile};
use crate::sweep::{self, Existing, Hosts, Sweep};

const EXAMPLES: &str = "\
Naming an axis leaves the others at their plainest value, unless --preset is given too.
Exit status: 0 all well; 1 a trial failed, a named transport cannot run, or a floor was missed; 2 bad input.

Examples:
  wirecost sweep                                      a first look, on loopback
  wirecost sweep --peer node2                         the same against `wirecost serve` on node2
  wirecost sweep --transport tcp,uring --size 4K..4M --channels 1,4
  wirecost sweep --preset a3-high --peer node2 --out a3
  wirecost sweep acceptance.toml --resume --out node7";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct SweepArgs {
    /// A TOML file whose keys are the flags' names; flags override it
    #[arg(value_name = "SPEC.toml")]
    spec: Option<PathBuf>,
    #[command(flatten)]
    flags: Layer,
}

pub fn run(args: SweepArgs, backends: &[&'static dyn Backend]) -> Result<ExitCode> {
    let file = args.spec.as_deref().map(SpecFile::read).transpose()?.unwrap_or_default();
    let given = file.top.under(&args.flags);
    let path = |key: &str| given.value(key, |text| Ok(PathBuf::from(text)));
    let out = path("out")?;
    let existing = match (given.switch("resume")?, given.switch("overwrite")?) {
        (true, true) => bail!("--resume and --overwrite contradict each other; give one"),
        (true, false) => Existing::Resume,
        (false, true) => Existing::Overwrite,
        (false, false) => Existing::Refuse,
    };
    let mut spec = Spec::resolve(&file, &args.flags, backends)?;
    if existing == Existing::Resume {
        let out = out.as_deref().context("--resume needs the sweep's folder; add --out DIR")?;
        if args.spec.is_none() && !Spec::is_shaped_by(&given) {
            spec = sweep::stored_spec(out)?
                .with_context(|| format!("{} holds no sweep to resume", out.display()))?;
        }
    }
    let token = Token::load(path("token-file")?.as_deref())?;
    let agents = given.list("peer", |peer| Ok(vec![AgentAddress::parse(peer, token.clone())?]))?;
    let hosts = Hosts::of_peers(agents.unwrap_or_default());
    // Whatever is wrong with the points themselves is told before any host is contacted.
    spec.points(backends, |_| true, hosts.count())?;

    let settings = AgentSettings { backends: backends.into(), plugin: path("plugin")? };
    let sweep = Sweep { spec, hosts, settings, out, existing };
    if given.switch("dry-run")? {
        return sweep::dry_run(&sweep).map(|()| ExitCode::SUCCESS);
    }
    sweep::run(&sweep)
}
