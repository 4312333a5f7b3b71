use super::*;

/// A host as Linux numbers an x86 one: the first thread of every core, then the second of each.
fn host(nodes: usize, cores: usize, threads: usize) -> Vec<Cpu> {
    let cpu = |id| Cpu {
        id,
        core: id % cores,
        node: Some(id % cores / (cores / nodes)),
    };
    (0..cores * threads).map(cpu).collect()
}

fn only(allowed: &[usize], mut host: Vec<Cpu>) -> Vec<Cpu> {
    host.retain(|cpu| allowed.contains(&cpu.id));
    host
}

fn wishes(change: impl FnOnce(&mut CpuWishes)) -> CpuWishes {
    let mut wishes = CpuWishes {
        pin: true,
        ..CpuWishes::default()
    };
    change(&mut wishes);
    wishes
}

/// The shards' CPUs and the control core's.
fn plan(host: &[Cpu], change: impl FnOnce(&mut CpuWishes)) -> (Vec<usize>, Option<usize>) {
    let layout = CpuLayout::plan(&wishes(change), host, host.len()).unwrap();
    let shards = layout.shards.into_iter().map(Option::unwrap);
    (shards.collect(), layout.control)
}

#[test]
fn control_gets_its_own_cpu_from_four_up() {
    assert_eq!(plan(&host(1, 3, 1), |_| {}), (vec![0, 1, 2], None));
    let four = only(&[2, 3, 6, 7], host(1, 8, 1));
    assert_eq!(plan(&four, |_| {}), (vec![3, 6, 7], Some(2)));
}

#[test]
fn by_default_there_is_one_shard_for_each_core() {
    assert_eq!(plan(&host(1, 1, 2), |_| {}), (vec![0], None));
    assert_eq!(plan(&host(1, 2, 2), |_| {}), (vec![0, 1], Some(3)));
    assert_eq!(plan(&host(1, 4, 2), |_| {}), (vec![1, 2, 3], Some(0)));

    let mut neighbours = host(1, 4, 2);
    neighbours.iter_mut().for_each(|cpu| cpu.core = cpu.id & !1);
    assert_eq!(plan(&neighbours, |_| {}), (vec![2, 4, 6], Some(0)));
    // A core counts even if only its second thread is allowed.
    let masked = only(&[0, 4, 5], host(1, 4, 2));
    assert_eq!(plan(&masked, |_| {}), (vec![0, 5], None));
}

#[test]
fn siblings_are_used_only_once_every_core_is() {
    let host = host(1, 4, 2);
    let (shards, control) = plan(&host, |it| it.shards = Some(5));
    assert_eq!((shards, control), (vec![0, 1, 2, 3, 4], Some(7)));
    let named = plan(&host, |it| it.shard_cpus = Some(vec![4, 1]));
    assert_eq!(named, (vec![4, 1], Some(2)));
    let beside_control = plan(&host, |it| it.control_cpu = Some(5));
    assert_eq!(beside_control, (vec![0, 2, 3], Some(5)));
}

#[test]
fn numa_nodes_take_turns() {
    let (shards, _) = plan(&host(2, 8, 2), |it| it.shards = Some(4));
    assert_eq!(shards, [1, 4, 2, 5]);
}

#[test]
fn a_cgroup_quota_sets_the_shard_count_and_turns_pinning_off() {
    let layout = CpuLayout::plan(&wishes(|_| {}), &host(2, 32, 2), 2).unwrap();
    assert_eq!(layout.shards, [None, None]);
    assert_eq!(layout.control, None);
}

#[test]
fn threads_share_cpus_when_they_must_or_are_told_to() {
    assert_eq!(plan(&host(1, 2, 1), |it| it.shards = Some(3)).0, [0, 1, 0]);
    let one = only(&[5], host(1, 8, 1));
    assert_eq!(
        plan(&one, |it| it.control_cpu = Some(5)),
        (vec![5], Some(5))
    );
    let inside = |it: &mut CpuWishes| (it.shard_cpus, it.control_cpu) = (Some(vec![1, 2]), Some(1));
    assert_eq!(plan(&host(1, 4, 2), inside), (vec![1, 2], Some(1)));
}

#[test]
fn a_cpu_outside_the_mask_is_named_with_those_inside() {
    let host = only(&[0, 1, 2, 8], host(1, 16, 1));
    let refusal = |wishes| CpuLayout::plan(&wishes, &host, 4).unwrap_err().to_string();
    let shards = refusal(wishes(|it| it.shard_cpus = Some(vec![1, 9])));
    assert!(shards.starts_with("shards.cpus names CPU 9"), "{shards}");
    assert!(shards.contains("CPUs 0-2,8; choose"), "{shards}");
    let control = refusal(wishes(|it| it.control_cpu = Some(3)));
    assert!(control.starts_with("control.cpu names CPU 3"), "{control}");
}
