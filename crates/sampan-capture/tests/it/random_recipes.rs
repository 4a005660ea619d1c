//! Random recipes give the same items in BPF as in the interpreter.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sampan_capture::bpf::Process;
use sampan_capture::input::{BIAS, INNER_TID, SALT, STACK_START, TID};
use sampan_capture::{
    Block, Expr, Inputs, Item, Operator, Recipe, Table, Var, WINDOW, items, table,
};
use sampan_testkit::{Guest, guest, tests};

use crate::sampler::{Sampler, interpret};

/// Addresses are below this offset in the arena, which goes on for more than the longest copy.
const REACH: u64 = 4096;
const EDGES: [u64; 14] = {
    let (i31, i32, i63) = (1 << 31, 1 << 32, 1 << 63);
    [0, 1, 2, 63, 64, 65, i31 - 1, i31, i32 - 1, i32, i63 - 1, i63, !0 << 31, !0]
};

struct Generator {
    rng: TestRng,
    vars: [Var; 6],
}

impl Generator {
    fn below(&mut self, limit: u64) -> u64 {
        self.rng.next_u64() % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    fn var(&mut self) -> Var {
        self.pick(&self.vars.clone())
    }

    /// One in the arena, or one at which nothing can be read.
    fn address(&mut self, depth: u32) -> Expr {
        let base = match self.below(8) {
            0 => Expr::from(self.pick(&[0, 4096, 1 << 55, !0 << 13])),
            _ => BIAS.into(),
        };
        base + (self.value(depth) & (REACH - 1))
    }

    fn value(&mut self, depth: u32) -> Expr {
        use Operator::*;
        let size = self.pick(&[1, 2, 4, 8]);
        match self.below(if depth == 0 { 6 } else { 16 }) {
            0 | 1 => self.pick(&EDGES).into(),
            2 | 3 => self.var().into(),
            4 => self.pick(&[TID, INNER_TID, STACK_START, SALT]).into(),
            5 => Expr::field(self.below(WINDOW - u64::from(size) + 1), size),
            6 => Expr::load(self.address(depth - 1), size),
            7 => Expr::table(self.value(depth - 1)),
            8 => self.value(depth - 1).equals(0),
            9 => Expr::readable(self.address(depth - 1)),
            _ => {
                let operator =
                    self.pick(&[Add, Sub, Mul, And, Or, Xor, Shl, Shr, Equal, Less, Less]);
                Expr::Binary(operator, Box::new([self.value(depth - 1), self.value(depth - 1)]))
            }
        }
    }

    fn condition(&mut self) -> Expr {
        let (left, right) = (self.value(2), self.value(1));
        match self.below(5) {
            0 => left.below(right),
            1 => left.below(right).equals(0),
            2 => left.differs(right),
            3 => left.equals(right),
            _ => left,
        }
    }

    fn statements(&mut self, block: &mut Block, most: u64, depth: u32) {
        for _ in 0..self.below(most + 1) {
            let tag = self.pick(&[Item::FIRST_FREE_TAG, u32::MAX]);
            match self.below(if depth == 0 { 10 } else { 14 }) {
                0..=2 => block.set(self.var(), self.value(4)),
                3 => block.set_table(self.value(1), self.value(2)),
                4 => block.fetch(self.address(1), 1 + self.below(WINDOW)),
                5 | 6 => block.emit(tag, self.value(3), self.value(3)),
                7 => {
                    let len = self.value(1) & self.pick(&[7, 255, 4095]);
                    block.copy(tag, self.address(1), len, self.pick(&EDGES));
                }
                8 => block.copy_counting(tag, self.address(1), self.value(1) & 63, self.var()),
                9 if depth < 2 => block.leave(),
                9 | 10 => block.leave_if(self.condition() & self.value(1) & 1),
                _ => {
                    let (condition, mut other) = (self.condition(), self.fork());
                    block.either(
                        condition,
                        |block| self.statements(block, 3, depth - 1),
                        |block| other.statements(block, 2, depth - 1),
                    );
                }
            }
        }
    }

    fn fork(&mut self) -> Self {
        Self { rng: seeded(self.rng.next_u64()), vars: self.vars }
    }
}

fn seeded(seed: u64) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, [seed.to_le_bytes(); 4].as_flattened())
}

fn recipe(seed: u64) -> Recipe {
    let mut recipe = Recipe::default();
    let mut generator = Generator { rng: seeded(seed), vars: recipe.vars() };
    for _ in 0..1 + generator.below(4) {
        let rounds = generator.pick(&[0, 1, 1, 2, 5, 33, 100]);
        recipe.repeat(rounds, |block| generator.statements(block, 12, 2));
    }
    recipe.once(|block| generator.vars.iter().for_each(|&var| block.emit(16, var, 0)));
    recipe
}

fn agree_with_the_interpreter() {
    let mut rng = seeded(0);
    let arena = Vec::from_iter((0..8192).map(|_| rng.next_u64() >> (rng.next_u32() % 64)));
    let (bias, salt, stack_start) = (arena.as_ptr() as u64, rng.next_u64(), 1 << 63);
    let (mut sampler, table) = (Sampler::new(&Recipe::default()), Table::default());
    let (kernel_table, mut compared) = (sampler.bpf.table(), 0);
    let cases = if guest().is_some() { 25 } else { 250 };
    for seed in 1..=cases {
        let recipe = recipe(seed);
        sampler.use_recipe(&recipe, Process { recipe: None, bias, salt, stack_start });
        let sample = sampler.sample();
        let tid = sample.tid.get().into();
        let inputs = Inputs { tid, bias, salt, stack_start, ..Inputs::default() };
        let expected = interpret(&recipe, &inputs, &table);
        for (index, (found, expected)) in items(&sample.capture).zip(items(&expected)).enumerate() {
            assert_eq!(found, expected, "item {index} of seed {seed}: {recipe:?}");
            compared += 1;
        }
        assert!(sample.capture == expected, "seed {seed}: {recipe:?}");
    }
    assert!((0..table::LEN).all(|index| kernel_table.get(index) == table.get(index)));
    assert!(compared > 10 * cases, "{compared}");
}

fn every_operator_agrees_on_the_edges_of_its_range() {
    use Operator::*;
    let mut sampler = Sampler::new(&Recipe::default());
    let (edges, count) = (Vec::from(EDGES), EDGES.len() as u32);
    let bias = edges.as_ptr() as u64;
    for operator in [Add, Sub, Mul, And, Or, Xor, Shl, Shr, Equal, Less] {
        let mut recipe = Recipe::default();
        let [at, left, right] = recipe.vars();
        let apply = |left: Expr, right: Expr| Expr::Binary(operator, Box::new([left, right]));
        recipe.repeat(count, |block| {
            block.set(left, Expr::load(BIAS + at, 8));
            block.set(at, at + 8);
            for edge in EDGES {
                block.set(right, edge);
                let of_vars = apply(left.into(), right.into());
                block.emit(16, apply(left.into(), edge.into()), apply(edge.into(), left.into()));
                block.when(of_vars.clone(), |block| block.emit(17, of_vars, 0));
                block.when(apply(left.into(), edge.into()).equals(0), |block| block.emit(18, 0, 0));
            }
        });
        sampler.use_recipe(&recipe, Process { bias, ..Process::default() });
        let expected = interpret(&recipe, &Inputs { bias, ..Inputs::default() }, &Table::default());
        assert_eq!(items(&expected).count(), 2 * EDGES.len().pow(2));
        assert!(sampler.sample().capture == expected, "{operator:?}");
    }
}

tests![
    agree_with_the_interpreter.also_in(Guest::FourCpus),
    every_operator_agrees_on_the_edges_of_its_range.also_in(Guest::FourCpus),
];
