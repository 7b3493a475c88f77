//! Who wins at which sizes, and where kernel TCP is overtaken.

use super::Evidence;
use crate::analysis::contest::{Contest, Judge};
use crate::analysis::ranking::{Span, spans};
use crate::analysis::{Cell, Contender, Measure, group_by};
use crate::derived::GB_PER_S_AT_100_GBIT;
use crate::format::{listed, plus_minus, times};

/// One question, answered for every size.
pub(crate) struct Answer {
    pub question: &'static str,
    /// The work that the answer holds for.
    pub scope: String,
    pub findings: Vec<Finding>,
}

/// The outcome over one range of sizes.
pub(crate) struct Finding {
    pub sizes: String,
    /// The winner's name, or why there is none.
    pub outcome: String,
    pub has_winner: bool,
    pub evidence: String,
}

pub(crate) fn answer(evidence: &Evidence, contest: &Contest) -> Answer {
    let mut scope = contest.sample().scenario();
    if contest.measure.is_cpu() {
        scope += &format!(", {} of both ends", contest.measure.noun());
    }
    let spans = spans(contest, &evidence.judge, |_| true);
    Answer {
        question: match contest.measure {
            Measure::Throughput => "Highest throughput",
            Measure::RoundTrip => "Lowest latency",
            Measure::HostCpu | Measure::ProcessCpu => "Least CPU per byte",
            Measure::Step => "Shortest step",
        },
        scope: evidence.sweep.tagged(scope),
        findings: spans.iter().map(|span| finding(contest, span)).collect(),
    }
}

/// `52.1 ± 2.0 Gbit/s`; CPU as cores per 100 Gbit/s.
pub(super) fn figure(cell: &Cell, measure: Measure) -> Option<String> {
    let estimate = cell.estimate(measure)?;
    Some(if measure.is_cpu() {
        format!("{} cores per 100 Gbit/s", plus_minus(estimate.times(GB_PER_S_AT_100_GBIT)))
    } else {
        format!("{} {}", plus_minus(estimate), measure.unit())
    })
}

/// The leader's best size in the span, with what it costs.
fn best_figure(contest: &Contest, span: &Span) -> String {
    let score = |log_mean: f64| contest.measure.sign() * log_mean;
    let best = span.lanes[0].iter().max_by(|a, b| score(a.log_mean).total_cmp(&score(b.log_mean)));
    let cell = best.map_or(span.lanes[0][0].cell, |reading| reading.cell);
    let mut text =
        format!("{} at {}", figure(cell, contest.measure).unwrap_or_default(), cell.size());
    if let (Measure::Throughput, Some(cost)) = (contest.measure, figure(cell, contest.cpu)) {
        text += &format!(", for {cost}");
    }
    text
}

fn finding(contest: &Contest, span: &Span) -> Finding {
    let (leader, best, noun) = (span.name(0), best_figure(contest, span), contest.measure.noun());
    let names = |lanes: std::ops::Range<usize>| listed(lanes.map(|lane| span.name(lane)), 3);
    let (outcome, evidence) = match span.margin {
        None => (format!("only {leader} to rank"), format!("{best}.")),
        Some(margin) if span.winner().is_some() => (
            leader,
            format!("{} the {noun} of the next best, {}. {best}.", times(margin), span.name(1)),
        ),
        Some(margin) if margin.interval.is_none() => (
            "no clear difference".to_owned(),
            format!("One trial gives no interval; use --repeats 3. {leader} measured {best}."),
        ),
        Some(margin) => {
            let mut text = format!("{leader} has {} the {noun} of {}", times(margin), span.name(1));
            if margin.is_clear() {
                text += " on average, but does not lead at every size";
            }
            if span.level < span.lanes.len() {
                text += &format!(". Clearly behind: {}", names(span.level..span.lanes.len()));
            }
            ("no clear difference".to_owned(), format!("{text}. {leader}: {best}."))
        }
    };
    Finding { sizes: span.sizes(), outcome, has_winner: span.winner().is_some(), evidence }
}

/// The kernel TCP that `who` is held against: its own run's, or else the first.
pub(super) fn baseline<'s>(who: Contender, field: &[Contender<'s>]) -> Option<Contender<'s>> {
    let tcps = field.iter().copied().filter(|other| other.is_kernel_tcp());
    let other_run = |other: &Contender| (other.run, other.label) != (who.run, who.label);
    tcps.min_by_key(|other| !who.is_kernel_tcp() && other_run(other)).filter(|&other| other != who)
}

/// A sentence for each transport that is clearly ahead of kernel TCP somewhere, the widest lead
/// first.
pub(crate) fn crossovers(contest: &Contest, judge: &Judge) -> Vec<String> {
    let field: Vec<_> = group_by(contest.readings(), |it| it.cell.who).into_keys().collect();
    let sentence = |&who: &Contender| {
        let tcp = baseline(who, &field)?;
        let mut duel = spans(contest, judge, |other| other == who || other == tcp);
        duel.retain(|span| span.lanes.len() == 2);
        let wins = (0..duel.len()).filter(|&index| duel[index].winner() == Some(who));
        let index = wins.max_by_key(|&index| duel[index].lanes[0].len())?;
        let (span, margin) = (&duel[index], duel[index].margin?);
        let (name, noun) = (span.name(0), contest.measure.noun());
        let lead = format!("{} {tcp}'s {noun}", times(margin));
        let mut text = match index {
            0 if duel.len() == 1 && span.lanes[0].len() > 1 => {
                format!("{name} is ahead of {tcp} over all sizes, {}: {lead}.", span.sizes())
            }
            0 => format!("{name} is ahead of {tcp} at {}: {lead}.", span.sizes()),
            _ => {
                format!("{name} overtakes {tcp} at {}: {lead} at {}.", span.ends().0, span.sizes())
            }
        };
        let losses: Vec<_> =
            duel.iter().filter(|it| it.winner() == Some(tcp)).map(Span::sizes).collect();
        if !losses.is_empty() {
            text += &format!(" It is behind at {}.", listed(losses, 3));
        }
        Some((margin.value.ln().abs() * span.lanes[0].len() as f64, text))
    };
    let mut sentences: Vec<_> = field.iter().filter_map(sentence).collect();
    sentences.sort_by(|a, b| b.0.total_cmp(&a.0));
    sentences.into_iter().map(|(_, text)| text).collect()
}
