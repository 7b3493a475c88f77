//! CPU lists as the kernel and `taskset` write them: `0-3,8`.

use anyhow::{Context, Result, ensure};

/// The most CPUs that Linux can be built for.
const MOST_CPUS: usize = 8192;

/// Reads a list such as `4,0-2` or `0-14:2`, and keeps its order and repeats. Commas, semicolons
/// and spaces all separate.
pub fn parse_cpu_list(text: &str) -> Result<Vec<usize>> {
    let mut cpus = Vec::new();
    let items = text.split(|c: char| matches!(c, ',' | ';') || c.is_whitespace());
    for item in items.filter(|item| !item.is_empty()) {
        let number = |digits: &str| {
            digits.parse().ok().filter(|&number: &usize| number < MOST_CPUS).with_context(|| {
                format!(
                    "`{item:.40}` is not a CPU below {MOST_CPUS} or a range; write a list as 0-3,8"
                )
            })
        };
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        ensure!(first <= last, "the CPU range `{item:.40}` runs backwards; write {last}-{first}");
        ensure!(step > 0, "the CPU range `{item:.40}` has a step of 0");
        cpus.extend((first..=last).step_by(step));
        ensure!(cpus.len() <= MOST_CPUS, "the CPU list has more than {MOST_CPUS} entries");
    }
    ensure!(!cpus.is_empty(), "the CPU list is empty; write it as 0-3,8");
    Ok(cpus)
}

/// Writes `cpus` in their order, with rising runs as ranges.
pub fn format_cpu_list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|&cpu, &next| cpu + 1 == next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_is_kept() {
        assert_eq!(parse_cpu_list("8, 2-4;0 10-14:2\n").unwrap(), [8, 2, 3, 4, 0, 10, 12, 14]);
        assert_eq!(format_cpu_list(&[8, 2, 3, 4, 0]), "8,2-4,0");
    }

    #[test]
    fn bad_lists_are_refused_with_the_cause() {
        let cases = [
            ("", "empty"),
            ("3-1", "backwards"),
            ("0-99999999999", "below 8192"),
            ("-1", "`-1`"),
            ("0-4:0", "step"),
            ("0-8000,0-8000", "more than"),
        ];
        for (text, cause) in cases {
            let error = parse_cpu_list(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn any_list_survives_writing_and_reading() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let cpus: Vec<_> = (0..random.usize(1..20)).map(|_| random.usize(..6)).collect();
            assert_eq!(parse_cpu_list(&format_cpu_list(&cpus)).unwrap(), cpus);
        }
    }
}
