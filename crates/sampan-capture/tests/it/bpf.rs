//! Recipes in BPF: their inputs, their long loops, and their limits.

use std::io::ErrorKind;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sampan_capture::bpf::{BpfCapture, Process};
use sampan_capture::input::{BIAS, INNER_TID, SALT, SP, STACK_START, THREAD_POINTER, TID};
use sampan_capture::{Expr, Inputs, MOST_COPIED, Recipe, Table, items};
use sampan_data::Pid;
use sampan_event::bpf::{Program, ProgramKind, thread_pointer};
use sampan_event::thread;
use sampan_testkit::{Guest, require_root, rerun, tests, tool};

use crate::sampler::{Sampler, interpret, own_pid};

/// Puts out each input as the first number of an item.
pub fn inputs_recipe() -> Recipe {
    let mut recipe = Recipe::default();
    let inputs = [TID, INNER_TID, THREAD_POINTER, SP, STACK_START, BIAS, SALT];
    recipe.once(|block| inputs.into_iter().for_each(|input| block.emit(16, input, 0)));
    recipe
}

pub fn firsts(capture: &[u8]) -> Vec<u64> {
    items(capture).map(|item| item.first).collect()
}

/// Nodes of a link and a number, the last of which leads to 0.
fn list(len: u64) -> Vec<[u64; 2]> {
    let mut nodes = Vec::from_iter((0..len).map(|index| [0, index * index]));
    let start = nodes.as_ptr() as u64;
    (1..len).zip(&mut nodes).for_each(|(next, node)| node[0] = start + 16 * next);
    nodes
}

/// Searches for 300 rounds, and then walks the list at `BIAS` with a body of over 100 statements.
fn large_recipe() -> Recipe {
    let mut recipe = Recipe::default();
    let [count, node, key] = recipe.vars();
    recipe.repeat(300, |block| block.set(count, count + Expr::load(BIAS, 8).differs(0)));
    recipe.once(|block| {
        block.emit(17, count, 0);
        block.set(node, BIAS);
    });
    recipe.repeat(4096, |block| {
        block.leave_if(node.equals(0));
        block.fetch(node, 16);
        for step in 0..20 {
            block.set(key, (key ^ Expr::field(8, 8)) * 0x9e37_79b9_7f4a_7c15);
            block.set(key, key ^ (key >> 32));
            block.when((key & 63).equals(step), |block| {
                block.set(count, count + Expr::load(node + 8, 4));
                if step % 4 == 0 {
                    block.copy(18, node, count & 15, step)
                } else {
                    block.set(key, count)
                }
            });
        }
        block.emit(16, Expr::field(8, 8), key);
        block.set(node, Expr::field(0, 8));
    });
    recipe
}

fn numbers(capture: &[u8]) -> Vec<u64> {
    items(capture).filter(|item| item.tag == 16).map(|item| item.first).collect()
}

fn the_inputs_are_those_of_the_sampled_thread() {
    let check = || {
        let mut sampler = Sampler::new(&inputs_recipe());
        let (tid, pointer) = (thread::current().get().into(), thread_pointer());
        let mut check = |of_process: [u64; 3], change: &dyn Fn(&BpfCapture)| {
            change(&sampler.bpf);
            let sample = sampler.sample();
            assert_eq!(
                firsts(&sample.capture),
                [&[tid, 0, pointer, sample.sp][..], &of_process].concat()
            );
        };
        let process = Process { recipe: None, stack_start: 1, bias: 2, salt: !3 };
        check([0; 3], &|bpf| bpf.set_process(Pid::new(u32::MAX), process).unwrap());
        check([1, 2, !3], &|bpf| bpf.set_process(own_pid(), process).unwrap());
        check([0; 3], &|bpf| bpf.remove_process(own_pid()));
    };
    std::thread::spawn(check).join().unwrap();
    check();
}

fn a_list_of_a_thousand_nodes_fits_after_a_search_of_three_hundred() {
    let (nodes, recipe) = (list(1000), large_recipe());
    let (mut sampler, bias) = (Sampler::new(&Recipe::default()), nodes.as_ptr() as u64);
    sampler.use_recipe(&recipe, Process { bias, ..Process::default() });
    let sample = sampler.sample();
    assert_eq!(firsts(&sample.capture)[0], 300);
    assert_eq!(numbers(&sample.capture), Vec::from_iter(nodes.iter().map(|node| node[1])));
    let inputs = Inputs { bias, ..Inputs::default() };
    assert!(sample.capture == interpret(&recipe, &inputs, &Table::default()));
    assert!(sample.records > 1);
}

fn a_capture_that_runs_out_of_rounds_has_its_first_items() {
    let nodes = list(3000);
    let (mut sampler, bias) = (Sampler::new(&Recipe::default()), nodes.as_ptr() as u64);
    sampler.use_recipe(&large_recipe(), Process { bias, ..Process::default() });
    for _ in 0..2 {
        let numbers = numbers(&sampler.sample().capture);
        assert!((1000..1400).contains(&numbers.len()), "{}", numbers.len());
        assert!(numbers.iter().zip(&nodes).all(|(&number, node)| number == node[1]));
    }
}

fn a_long_copy_is_cut_short_and_a_failed_one_is_empty() {
    let bytes = Vec::from_iter((0..40_000_u32).map(|index| (index % 251) as u8));
    let mut recipe = Recipe::default();
    let [zero] = recipe.vars();
    let lens = [MOST_COPIED - 1, MOST_COPIED, MOST_COPIED + 1, 1 << 32, !0];
    recipe.once(|block| {
        for len in lens {
            block.copy(16, BIAS, len, 0);
            block.copy(16, BIAS, zero + len, 0);
        }
        block.copy(16, 8, 8, 0);
    });
    let mut sampler = Sampler::new(&Recipe::default());
    sampler.use_recipe(&recipe, Process { bias: bytes.as_ptr() as u64, ..Process::default() });
    let expected = lens.into_iter().flat_map(|len| [len.min(MOST_COPIED); 2]).chain([0]);
    let capture = sampler.sample().capture;
    assert!(items(&capture).map(|it| it.bytes).eq(expected.map(|len| &bytes[..len as usize])));
}

fn an_expression_may_be_deeper_than_there_are_registers() {
    let mut recipe = Recipe::default();
    let nested = (1..40).fold(Expr::from(SALT), |inner, step| (SALT * step) - inner);
    recipe.once(|block| block.emit(16, nested.clone(), nested));
    let mut sampler = Sampler::new(&Recipe::default());
    sampler.use_recipe(&recipe, Process { salt: 7, ..Process::default() });
    let expected = (1..40).fold(7_u64, |inner, step| (7_u64 * step).wrapping_sub(inner));
    let capture = sampler.sample().capture;
    assert_eq!(Vec::from_iter(items(&capture).map(|it| [it.first, it.second])), [[expected; 2]]);
}

fn a_loop_with_hundreds_of_reads_keeps_its_rounds() {
    let mut recipe = Recipe::default();
    let [sum] = recipe.vars();
    recipe.repeat(1300, |block| {
        for _ in 0..75 {
            block.set(sum, sum + Expr::load(BIAS, 8) + Expr::load(INNER_TID + 8, 8));
        }
    });
    recipe.once(|block| block.emit(16, sum, 0));
    let (mut sampler, one) = (Sampler::new(&Recipe::default()), Box::new(1_u64));
    sampler.use_recipe(&recipe, Process { bias: &raw const *one as u64, ..Process::default() });
    assert_eq!(firsts(&sampler.sample().capture), [1300 * 75]);
}

fn a_recipe_that_is_too_large_is_refused_and_does_no_harm() {
    let mut sampler = Sampler::new(&Recipe::default());
    let mut recipe = Recipe::default();
    recipe.once(|block| (0..1000).for_each(|index| block.emit(16, index, 0)));
    assert_eq!(sampler.bpf.add_recipe(&recipe).unwrap_err().kind(), ErrorKind::InvalidInput);
    sampler.use_recipe(&inputs_recipe(), Process::default());
    assert_eq!(items(&sampler.sample().capture).count(), 7);
}

fn a_refusal_has_the_end_of_the_verifiers_log() {
    require_root();
    const EXIT: u64 = 0x95;
    let error = Program::load(ProgramKind::PerfEvent, &[EXIT]).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("R0 !read_ok"), "{error}");
}

fn a_low_limit_on_locked_memory_is_no_obstacle_and_stays() {
    let limit = Rlimit { current: Some(0), ..getrlimit(Resource::Memlock) };
    setrlimit(Resource::Memlock, limit).unwrap();
    assert_eq!(items(&Sampler::new(&inputs_recipe()).sample().capture).count(), 7);
    assert_eq!(getrlimit(Resource::Memlock), limit);
}

fn an_ordinary_user_is_refused() {
    let error = BpfCapture::new(&Recipe::default(), 1, 4096).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
}

fn another_pid_namespace_is_not_supported() {
    require_root();
    rerun(&[tool("unshare").to_str().unwrap(), "--pid", "--fork"], || {
        let error = BpfCapture::new(&Recipe::default(), 1, 4096).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    });
}

tests![
    the_inputs_are_those_of_the_sampled_thread.also_in(Guest::FourCpus),
    a_list_of_a_thousand_nodes_fits_after_a_search_of_three_hundred.also_in(Guest::FourCpus),
    a_capture_that_runs_out_of_rounds_has_its_first_items.also_in(Guest::FourCpus),
    a_long_copy_is_cut_short_and_a_failed_one_is_empty.also_in(Guest::FourCpus),
    an_expression_may_be_deeper_than_there_are_registers,
    a_loop_with_hundreds_of_reads_keeps_its_rounds.also_in(Guest::FourCpus),
    a_recipe_that_is_too_large_is_refused_and_does_no_harm,
    a_refusal_has_the_end_of_the_verifiers_log.also_in(Guest::FourCpus),
    a_low_limit_on_locked_memory_is_no_obstacle_and_stays.also_in(Guest::FourCpus),
    an_ordinary_user_is_refused.as_ordinary_user(),
    another_pid_namespace_is_not_supported,
];
