//! Runs schedules on simulated clocks, which covers CPUs and core counts that the host lacks.

use super::*;

const MIB: u64 = 1 << 20;

fn speed(lanes: usize, rate: f64) -> KernelSpeed {
    KernelSpeed { kernel: "simulated", lanes, nanos: lanes as f64 / rate }
}

fn with_avx512() -> Vec<KernelSpeed> {
    vec![speed(1, 1.7), speed(2, 2.4), speed(4, 2.8), speed(16, 3.6)]
}

fn cpus() -> [Vec<KernelSpeed>; 3] {
    [
        with_avx512(),
        vec![speed(1, 1.4), speed(2, 2.4), speed(3, 2.6)],
        vec![speed(1, 0.3), speed(8, 1.1)],
    ]
}

struct Run {
    nanos: f64,
    max_open: usize,
    widest: usize,
}

fn simulate(
    speeds: &[KernelSpeed],
    workers: usize,
    limit: usize,
    sizes: &[u64],
    cost: Cost,
) -> Run {
    let job = |(index, &remaining)| Job {
        index,
        remaining,
        decoding: Some(cost).filter(|cost| cost.nanos > 0.0),
        state: None,
    };
    let mut schedule =
        Schedule::new(speeds, workers, limit, sizes.iter().enumerate().map(job).collect());
    let mut running: Vec<(f64, Turn<()>)> = Vec::new();
    let mut run = Run { nanos: 0.0, max_open: 0, widest: 0 };
    let mut hashed = 0;
    loop {
        while running.len() < workers
            && let Some(mut turn) = schedule.take(usize::MAX)
        {
            let count = turn.jobs.len();
            let bytes = turn.jobs.iter().map(|job| job.remaining).min().unwrap().min(2 * MIB);
            let rate = speeds.iter().map(|speed| speed.rate(count)).fold(0.0, f64::max);
            for job in &mut turn.jobs {
                (job.remaining, job.state) = (job.remaining - bytes, Some(()));
            }
            turn.jobs.retain(|job| job.remaining > 0);
            hashed += bytes * count as u64;
            let nanos = (bytes * count as u64) as f64 * (1.0 / rate + cost.nanos);
            running.push((run.nanos + nanos, turn));
            run.max_open = run.max_open.max(schedule.open);
            run.widest = run.widest.max(count);
        }
        running.sort_by(|a, b| b.0.total_cmp(&a.0));
        let Some((ended, turn)) = running.pop() else { break };
        run.nanos = ended;
        schedule.give_back(turn);
    }
    assert_eq!(hashed, sizes.iter().sum::<u64>());
    assert!(schedule.is_drained());
    run
}

/// No schedule beats the longest file alone, nor the best rate that this many files allow.
fn lower_bound(speeds: &[KernelSpeed], workers: usize, sizes: &[u64]) -> f64 {
    let each = sizes.len().div_ceil(workers);
    let rate = speeds.iter().map(|speed| speed.rate(each)).fold(0.0, f64::max);
    let all = sizes.iter().sum::<u64>() as f64 / rate / workers as f64;
    all.max(*sizes.iter().max().unwrap() as f64 * speeds[0].nanos)
}

#[test]
fn ends_close_to_the_best_possible() {
    let skewed: Vec<u64> = (1..=300).map(|rank| 512 * MIB / (rank + 3)).collect();
    let one_giant = [vec![1024 * MIB], vec![8 * MIB; 100]].concat();
    let workloads = [
        vec![32 * MIB; 128],
        vec![64 * MIB; 33],
        vec![256 * MIB; 6],
        vec![256 * MIB; 2],
        vec![MIB; 5000],
        skewed,
        one_giant,
    ];
    for speeds in cpus() {
        for workers in [1, 2, 8] {
            for sizes in &workloads {
                let run = simulate(&speeds, workers, usize::MAX, sizes, Cost::default());
                let ratio = run.nanos / lower_bound(&speeds, workers, sizes);
                // The bound cannot be met where a long file needs a narrow kernel, or where lanes
                // outnumber files.
                let plain = workers <= 2 && sizes.iter().all(|size| *size == sizes[0]);
                let allowed = if plain { 1.02 } else { 1.35 };
                assert!(
                    ratio < allowed,
                    "{ratio} for {} files on {workers}: {speeds:?}",
                    sizes.len()
                );
            }
        }
    }
}

#[test]
fn a_long_file_is_not_slowed_by_short_ones() {
    let sizes = [vec![1024 * MIB], vec![8 * MIB; 100]].concat();
    for speeds in cpus() {
        let run = simulate(&speeds, 2, usize::MAX, &sizes, Cost::default());
        assert!(run.nanos < 1.02 * sizes[0] as f64 * speeds[0].nanos, "{speeds:?}");
    }
}

#[test]
fn open_files_stay_within_the_limit() {
    for limit in [1, 5, 128] {
        let run = simulate(&with_avx512(), 64, limit, &[8 * MIB; 3000], Cost::default());
        assert_eq!(run.max_open, limit);
    }
}

#[test]
fn slow_or_crowded_decoders_get_few_lanes_and_few_open_files() {
    let run = |nanos, contention| {
        simulate(&with_avx512(), 2, 64, &[8 * MIB; 128], Cost { nanos, contention, saving: 0.0 })
    };
    assert_eq!(run(0.0, 0.0).widest, 16);
    assert!((2..=4).contains(&run(3.0, 0.01).widest));
    let slow = run(40.0, 0.03);
    assert_eq!((slow.widest, slow.max_open), (1, 4));
}

#[test]
fn long_compressed_files_are_finished_one_after_another() {
    let cost = Cost { nanos: 6.0, contention: 0.0, saving: 0.0 };
    let run = simulate(&with_avx512(), 1, 64, &[2048 * MIB; 8], cost);
    assert!(run.max_open <= 2, "{}", run.max_open);
}
