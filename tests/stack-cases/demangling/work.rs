use std::ffi::c_long;
use std::hint::black_box;

unsafe extern "C" {
    /// The CPU time used so far, in microseconds.
    safe fn clock() -> c_long;
}

trait Work {
    fn run(&self);
}

struct Job;

impl Work for Job {
    #[inline(never)]
    fn run(&self) {
        while clock() < 120_000 {
            for step in 0..300_000 {
                black_box(step);
            }
        }
    }
}

#[inline(always)]
fn start() {
    Job.run();
    black_box(());
}

fn main() {
    start();
}
