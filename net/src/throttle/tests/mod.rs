mod world;

use std::ops::RangeInclusive;
use std::time::Duration;

use self::world::World;
use super::Rates;

const MB: u64 = 1_000_000;
const TYPICAL: RangeInclusive<usize> = 8_000..=16_000;

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64, case: &str) {
    let ratio = found / expected;
    assert!(
        (ratio - 1.0).abs() <= tolerance,
        "{case}: {ratio:.3} of {expected}"
    );
}

#[track_caller]
fn assert_even(stored: &[f64], tolerance: f64, case: &str) {
    let case = &format!("{case}, {stored:?}");
    let mean = stored.iter().sum::<f64>() / stored.len() as f64;
    stored
        .iter()
        .for_each(|&bytes| assert_near(bytes, mean, tolerance, case));
}

/// Eight shards, each with a fetcher of three partitions. Only the first `busy` have records.
fn eight_shards(seed: u64, busy: usize, sizes: &RangeInclusive<usize>) -> World {
    let mut world = World::new(seed, 8);
    for shard in 0..8 {
        let fetcher = world.add(shard, "m", &[(); 3].map(|()| sizes.clone()));
        if shard >= busy {
            fetcher.partitions.iter_mut().for_each(|it| it.backlog = 0);
        }
    }
    world
}

#[test]
fn every_ten_seconds_are_within_five_percent() {
    let sizes = [(MB, 500..=1500), (MB, TYPICAL), (MB, 50_000..=150_000)];
    let fast = [(200 * MB, TYPICAL), (200 * MB, 400_000..=600_000)];
    for (seed, (rate, sizes)) in sizes.into_iter().chain(fast).enumerate() {
        for (busy, round_trip_ms) in [(1, 1), (8, 1), (1, 100), (8, 100)] {
            let case = format!("{rate} B/s, {sizes:?}, {busy} busy, {round_trip_ms} ms");
            let mut world = eight_shards(seed as u64, busy, &sizes);
            for fetcher in &mut world.fetchers {
                fetcher.round_trip = Duration::from_millis(round_trip_ms);
            }
            world.limit_node(rate);
            world.run(2.0);
            world.take_stored();
            let fetched = world.run(12.0) * 12.0;
            for start in (2000..=4000).step_by(250).map(Duration::from_millis) {
                let found = world.rate_in(start..start + Duration::from_secs(10));
                assert_near(found, rate as f64, 0.05, &case);
            }
            // On a long link, a request for few batches is the only way to keep up.
            let cut_off = if round_trip_ms == 1 { 0.03 } else { 0.3 };
            assert_near(world.take_stored().iter().sum(), fetched, cut_off, &case);
        }
    }
}

#[test]
fn batches_larger_than_a_seconds_allowance_come_evenly_spaced() {
    for busy in [1, 8] {
        let mut world = eight_shards(1, busy, &(2_500_000..=2_500_000));
        world.limit_node(MB);
        world.run(119.0);
        let times = Vec::from_iter(world.response_times());
        for five in times.windows(5) {
            assert_near(
                (five[4] - five[0]).as_secs_f64(),
                10.0,
                0.05,
                "four batches",
            );
        }
        assert_even(&world.take_stored()[..3 * busy], 0.01, "whole rounds");
    }
}

#[test]
fn partitions_get_equal_bytes_whatever_their_shard_and_batch_size() {
    // At the low rate, two of the largest batches are 15% of what a partition gets.
    for (rate, seconds, tolerance) in [(MB, 60.0, 0.15), (200 * MB, 10.0, 0.1)] {
        let mut world = World::new(2, 3);
        world.add(0, "a", &[TYPICAL]);
        world.add(1, "a", &[900..=1100, TYPICAL, 200_000..=300_000]);
        world.add(2, "b", &[TYPICAL; 12]);
        world.limit_node(rate);
        assert_near(world.run(seconds), rate as f64, 0.05, "all");
        assert_even(&world.take_stored(), tolerance, &format!("{rate} B/s"));
    }
}

#[test]
fn what_a_slow_fetcher_cannot_use_goes_to_the_others() {
    let mut world = World::new(3, 2);
    world.add(0, "m", &[TYPICAL; 100]).round_trip = Duration::from_secs(1000);
    world.add(1, "m", &[TYPICAL]);
    world.limit_node(200 * MB);
    assert_near(world.run(10.0), 200e6, 0.05, "beside a source that hangs");
}

#[test]
fn a_mirrors_rate_and_the_nodes_both_hold() {
    let mut world = World::new(4, 2);
    for (shard, mirror) in [(0, "capped"), (1, "capped"), (0, "other"), (1, "other")] {
        world.add(shard, mirror, &[TYPICAL]);
    }
    // The second fetcher's replicas are not listed for the node's throttle.
    world.set_rates(|fetcher| Rates {
        node: (fetcher != 1).then_some(10 * MB),
        mirror: (fetcher < 2).then_some(2 * MB),
    });
    world.run(10.0);
    for (stored, expected) in world
        .take_stored()
        .into_iter()
        .zip([10e6, 10e6, 45e6, 45e6])
    {
        assert_near(stored, expected, 0.06, "each fetcher");
    }
}

#[test]
fn a_change_acts_within_a_second_even_in_debt() {
    for (from, to, sizes) in [
        (MB, 200 * MB, TYPICAL),
        (200 * MB, MB, TYPICAL),
        (1, 200 * MB, 2_000_000..=2_000_000),
    ] {
        let mut world = eight_shards(5, 8, &sizes);
        world.limit_node(from);
        world.run(3.0);
        world.limit_node(to);
        world.run(0.5);
        assert_near(world.run(1.0), to as f64, 0.2, &format!("{from} to {to}"));
        assert_near(world.run(9.0), to as f64, 0.05, &format!("{from} to {to}"));
    }
}

#[test]
fn idle_fetchers_make_no_calls_and_save_nothing_up() {
    let mut world = eight_shards(6, 8, &TYPICAL);
    let set_backlog = |world: &mut World, batches| {
        world.partitions().for_each(|it| it.backlog = batches);
    };
    set_backlog(&mut world, 100);
    world.limit_node(10 * MB);
    world.run(6.0);
    let calls = world.calls;
    assert_eq!((world.run(30.0), world.calls), (0.0, calls));
    set_backlog(&mut world, u64::MAX);
    assert_near(world.run(1.0), 10e6, 0.15, "the first second");
}

/// Six fetchers on each of eight shards, caught up. Their trickle is about 1 MB a second.
fn many_fetchers(last_size: usize) -> World {
    let mut world = World::new(9, 8);
    for number in 0..48 {
        world.add(number % 8, "m", &[900..=1100]);
    }
    (world.partitions()).for_each(|it| (it.backlog, it.last_size) = (0, last_size));
    world
}

#[test]
fn fetchers_with_a_trickle_save_nothing_up() {
    let mut world = many_fetchers(0);
    world.limit_node(10 * MB);
    // First they hold the price of a first request, and then what a backlog has left them.
    for case in ["after the start", "after a backlog"] {
        world.trickle(10.0);
        world.partitions().for_each(|it| it.backlog = u64::MAX);
        assert_near(world.run(2.0), 10e6, 0.15, case);
        world.partitions().for_each(|it| it.backlog = 1);
    }
}

#[test]
fn a_rate_above_the_traffic_holds_no_fetcher_up() {
    for (last_size, rates) in [(0, [1000, 10, 1000]), (1000, [10, 1000, 5])] {
        let mut world = many_fetchers(last_size);
        for rate in rates {
            world.limit_node(rate * MB);
            let waiting = world.trickle(1.0);
            assert!(waiting <= 2, "{waiting} batches waited at {rate} MB/s");
        }
    }
}

#[test]
fn a_busy_control_core_neither_stalls_fetchers_nor_lets_them_loose() {
    for (rate, busy) in [(MB, 1), (MB, 8), (200 * MB, 1), (200 * MB, 8)] {
        let case = format!("{rate} B/s, {busy} busy");
        let mut world = eight_shards(7, busy, &TYPICAL);
        world.limit_node(rate);
        world.run(3.0);
        world.control_is_busy = true;
        assert_near(world.run(10.0), rate as f64, 0.05, &case);
        let from = world.now;
        for stall in 0..50 {
            world.control_is_busy = stall % 2 == 1;
            world.run(0.2);
        }
        let case = format!("{case}, busy half of the time");
        assert_near(world.rate_in(from..world.now), rate as f64, 0.1, &case);
    }
}

#[test]
fn the_extreme_rates_overflow_nothing() {
    for rate in [1, i64::MAX as u64 - 1] {
        let mut world = eight_shards(8, 2, &(1_000_000..=100_000_000));
        world.limit_node(rate);
        assert!(world.run(1.0) > 0.0);
    }
}
