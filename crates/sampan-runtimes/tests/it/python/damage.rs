//! Damages the recorded memory of a Python. Reading it must neither panic nor hang.

use std::cell::RefCell;
use std::collections::HashMap;

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sampan_capture::{Inputs, Memory, ProcessMemory, Segments};

use super::{for_each_python, start};
use crate::live::{Live, Stack, wait_for_state};

const PAGE: u64 = 4096;

/// The pages that have been read of a process, and the words in them that were asked for.
struct Image {
    process: Option<ProcessMemory>,
    pages: HashMap<u64, Segments>,
    words: Vec<u64>,
}

impl Image {
    fn word(&mut self, address: u64) -> &mut [u8] {
        let page = self.pages.get_mut(&(address / PAGE)).unwrap();
        &mut page.0[0].1[(address % PAGE) as usize..][..8]
    }
}

impl Memory for Image {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            let at = address.wrapping_add(done as u64);
            if let Some(process) =
                self.process.as_mut().filter(|_| !self.pages.contains_key(&(at / PAGE)))
            {
                let page = (process as &mut dyn Memory).bytes(at / PAGE * PAGE, PAGE as usize);
                self.pages
                    .extend(page.map(|it| (at / PAGE, Segments(vec![(at / PAGE * PAGE, it)]))));
            }
            let Some(page) = self.pages.get_mut(&(at / PAGE)) else { break };
            done += page.read(at, &mut bytes[done..]);
        }
        if self.process.is_some() && done > 0 {
            self.words.extend((address & !7..address + done.min(256) as u64).step_by(8));
        }
        done
    }
}

/// The thread's stack, and how many thread names and tasks there are.
fn read_all(live: &mut Live, inputs: &Inputs, image: &mut Image) -> (Stack, usize) {
    let tasks = live.runtime.suspended_tasks(image, live.bias, inputs.salt);
    tasks.iter().for_each(|task| _ = live.walk(&task.capture));
    let others = tasks.len() + live.runtime.thread_names(image, live.bias).len();
    (live.stack_in(inputs, image), others)
}

fn damaged_memory_is_read_to_an_end() {
    for_each_python(|python| {
        for scene in [&["tasks"][..], &["threads", "4"]] {
            let (mut live, _) = start(python, scene);
            wait_for_state(live.pid.main_thread(), 'S');
            let inputs = live.inputs(live.pid.main_thread());
            let mut image =
                Image { process: Some(live.memory()), pages: HashMap::new(), words: Vec::new() };
            let intact = read_all(&mut live, &inputs, &mut image);
            image.process = None;
            image.words.sort_unstable();
            image.words.dedup();
            assert!(intact.0.is_whole && intact.1 >= 4);
            assert_eq!(read_all(&mut live, &inputs, &mut image), intact);

            let config = Config { cases: 40, failure_persistence: None, ..Config::default() };
            let random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
            let damages = vec((any::<Index>(), any::<Index>(), 0..6, any::<u64>()), 1..60);
            let state = RefCell::new((live, image));
            let result = TestRunner::new_with_rng(config, random).run(&damages, |damages| {
                let (live, image) = &mut *state.borrow_mut();
                let pages = image.pages.clone();
                for (place, other, kind, noise) in damages {
                    let (place, other) = (*place.get(&image.words), *other.get(&image.words));
                    let [old, copied] = [place, other]
                        .map(|at| u64::from_le_bytes(image.word(at).try_into().unwrap()));
                    let new =
                        [0, u64::MAX, noise, other, copied, old ^ 1 << (noise % 64)][kind as usize];
                    image.word(place).copy_from_slice(&new.to_le_bytes());
                }
                live.forget();
                let (stack, _) = read_all(live, &inputs, image);
                image.pages = pages;
                assert_eq!(stack.runs.last().map_or(0, |run| run.end), stack.frames.len());
                Ok(())
            });
            result.unwrap();
        }
    });
}

sampan_testkit::tests![damaged_memory_is_read_to_an_end];
