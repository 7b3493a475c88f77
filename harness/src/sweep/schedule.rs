//! The order of trials.

/// Rounds of disjoint `[sender, receiver]` pairs, in which every ordered pair of hosts meets once.
pub fn all_pairs(hosts: usize) -> Vec<Vec<Vec<usize>>> {
    // The circle method. With an odd count, whoever meets the extra seat rests.
    let circle = hosts.next_multiple_of(2) - 1;
    let round = |turn: usize| {
        let across = (1..circle.div_ceil(2))
            .map(move |step| [(turn + step) % circle, (turn + circle - step) % circle]);
        across.chain([[turn, circle]]).filter(move |pair| pair[1] < hosts)
    };
    let both_ways = |turn: usize| {
        [
            round(turn).map(|[a, b]| vec![a, b]).collect(),
            round(turn).map(|[a, b]| vec![b, a]).collect(),
        ]
    };
    (0..circle).flat_map(both_ways).collect()
}

/// Every `(point, round)` once, in an order that depends on the seed and the repeat alone.
pub fn shuffled(points: usize, rounds: usize, seed: u64, repeat: u32) -> Vec<(usize, usize)> {
    let mut steps: Vec<_> =
        (0..points).flat_map(|point| (0..rounds).map(move |round| (point, round))).collect();
    let repeat_seed = fastrand::Rng::with_seed(seed).u64(..) ^ u64::from(repeat);
    fastrand::Rng::with_seed(repeat_seed).shuffle(&mut steps);
    steps
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_ordered_pair_meets_once_and_no_host_twice_in_a_round() {
        for hosts in 2..=17 {
            let rounds = all_pairs(hosts);
            assert_eq!(rounds.len(), 2 * (hosts.next_multiple_of(2) - 1));
            for round in &rounds {
                assert_eq!(round.iter().flatten().collect::<HashSet<_>>().len(), 2 * (hosts / 2));
            }
            assert_eq!(rounds.iter().flatten().collect::<HashSet<_>>().len(), hosts * (hosts - 1));
        }
    }

    #[test]
    fn the_order_is_seeded_and_differs_between_repeats() {
        assert_eq!(shuffled(20, 1, 1, 1), shuffled(20, 1, 1, 1));
        assert_ne!(shuffled(20, 1, 1, 1), shuffled(20, 1, 1, 2));
        assert_ne!(shuffled(20, 1, 1, 1), shuffled(20, 1, 2, 1));
    }
}
