//! Who wins at which sizes, and where kernel TCP is overtaken.

use super::Evidence;
use crate::Metric;
use crate::analysis::contest::{Contest, Judge, Reading};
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
    /// What the leader measured, and what that cost.
    pub figure: String,
    /// How the others compare; empty when there are none.
    pub comparison: String,
}

impl Finding {
    pub fn evidence(&self) -> String {
        format!("{} {}", self.figure, self.comparison).trim_end().to_owned()
    }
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
    if let Some(tokens) = cell.metric(Metric::TokensS) {
        text += &format!(", which allows {} tokens/s", plus_minus(tokens));
    }
    text
}

fn finding(contest: &Contest, span: &Span) -> Finding {
    let (leader, noun) = (span.name(0), contest.measure.noun());
    let names = |lanes: &[usize]| listed(lanes.iter().map(|&lane| span.name(lane)), 5);
    let against = |lane: usize| {
        format!("{} the {noun} of {}", times(span.margins[lane - 1]), span.name(lane))
    };
    let (behind, close): (Vec<usize>, Vec<usize>) =
        (1..span.lanes.len()).partition(|&lane| span.margins[lane - 1].is_clear());
    let (outcome, comparison) = if span.margins.is_empty() {
        (format!("only {leader} to rank"), String::new())
    } else if span.winner().is_some() {
        (leader.clone(), format!("{}, the next best.", against(1)))
    } else if span.margins.iter().all(|margin| margin.interval.is_none()) {
        (
            "no clear difference".to_owned(),
            "One trial gives no interval; use --repeats 3.".to_owned(),
        )
    } else if close.is_empty() {
        (format!("{leader} on average, but not at every size"), format!("{}.", against(1)))
    } else if behind.is_empty() {
        ("no clear difference".to_owned(), format!("{}.", against(close[0])))
    } else {
        let level = names(&[&[0], &close[..]].concat());
        let comparison = format!("{}. Clearly behind: {}.", against(close[0]), names(&behind));
        (format!("no clear difference between {level}"), comparison)
    };
    let has_winner = span.winner().is_some();
    let whose = if has_winner || span.margins.is_empty() { String::new() } else { leader + ": " };
    let figure = format!("{whose}{}.", best_figure(contest, span));
    Finding { sizes: span.sizes(), outcome, has_winner, figure, comparison }
}

/// The kernel TCP that `who` is held against: its own run's, or else the first.
pub(super) fn baseline<'s>(who: Contender, field: &[Contender<'s>]) -> Option<Contender<'s>> {
    let tcps = field.iter().copied().filter(|other| other.is_kernel_tcp());
    tcps.min_by_key(|other| !who.is_kernel_tcp() && !who.shares_run(other))
        .filter(|&other| other != who)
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
        let (span, margin) = (&duel[index], duel[index].margins[0]);
        let (name, noun) = (span.name(0), contest.measure.noun());
        let lead = format!("{} its {noun}", times(margin));
        let mut text = match (index, span.ends()) {
            (0, _) => format!("{name} is ahead of {tcp} at {}, with {lead}.", span.sizes()),
            (_, (first, last)) if first == last => {
                format!("{name} overtakes {tcp} at {first}, with {lead}.")
            }
            (_, (first, last)) => {
                format!("{name} overtakes {tcp} at {first}, with {lead} from there to {last}.")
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

/// The widest leads over kernel TCP in each of `contests`, and the measures in which none leads.
pub(super) fn against_tcp(contests: &[&Contest], judge: &Judge) -> Vec<String> {
    let (mut sentences, mut unbeaten) = (Vec::new(), Vec::new());
    for contest in contests {
        let leads = crossovers(contest, judge);
        let is_duel = |field: &Vec<Reading>| {
            let mut repeated = field.iter().filter(|it| it.cell.rows.len() > 1);
            repeated.clone().any(|it| it.cell.who.is_kernel_tcp())
                && repeated.any(|it| !it.cell.who.is_kernel_tcp())
        };
        if leads.is_empty() && contest.sizes.iter().any(is_duel) {
            unbeaten.push(contest.measure.noun());
        }
        let most = if sentences.is_empty() { 2 } else { 1 };
        sentences.extend(leads.into_iter().take(most));
    }
    if !unbeaten.is_empty() {
        let measures = listed(unbeaten, 4).replace(" and ", " or ");
        sentences.push(format!(
            "In the comparisons above, no transport is clearly ahead of tcp in {measures}."
        ));
    }
    sentences
}
