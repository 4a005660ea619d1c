//! How large the rings and the stack copies are, given the locked-memory allowance and the CPU count.

use sampan_data::Attr;

const KIB: usize = 1024;
const MIB: usize = KIB * KIB;

const MIN_STACK_COPY: usize = 8 * KIB;
/// A generous size for a sample without a stack copy.
const PLAIN_SAMPLE: usize = KIB;
/// What the rings of all CPUs take at most, unless the user asks for more.
const TOTAL: usize = 128 * MIB;
/// A ring should hold this many milliseconds of samples, so that a late drain loses none.
const WANTED_MS: usize = 128;
/// Rather than hold less than this, copy less of each stack.
const NEEDED_MS: usize = 6;
const NEEDED_SAMPLES: usize = 16;

/// What the sizes depend on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) cpus: usize,
    /// The bytes that may be locked, if there is a limit.
    pub(crate) allowance: Option<u64>,
    pub(crate) page_size: usize,
    /// Samples a second on each CPU.
    pub(crate) rate: usize,
    pub(crate) copies_stacks: bool,
    /// The user's own choices.
    pub(crate) ring: Option<usize>,
    pub(crate) stack_copy: Option<u32>,
}

/// The bytes of each CPU's two rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingSizes {
    pub(crate) samples: usize,
    /// For mapping and task records, which a flood of samples must not push out.
    pub(crate) sideband: usize,
}

impl Demand {
    /// The sizes to try, best first. The user's other processes may hold a part of the allowance.
    pub(crate) fn ring_sizes(self) -> impl Iterator<Item = RingSizes> {
        let cpus = self.cpus.max(1);
        let per_cpu = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX) / cpus;
        let allowed = self.allowance.map_or(usize::MAX, per_cpu).saturating_sub(2 * self.page_size);
        let sample = if self.copies_stacks { 64 * KIB } else { PLAIN_SAMPLE };
        let count = self.rate.saturating_mul(WANTED_MS) / 1000;
        let wanted = count.saturating_mul(sample).clamp(MIB, TOTAL / 4).next_power_of_two();
        let fitting =
            allowed.saturating_sub(self.page_size).min((TOTAL / cpus).max(MIB)).min(wanted);
        let samples = self.ring.unwrap_or_else(|| self.round_down(fitting));
        let halved = |&size: &usize| (size / 2 >= 4 * MIN_STACK_COPY).then_some(size / 2);
        let with_sideband = move |samples: usize| {
            // Attaching to a process that is starting threads needs a little more for a moment.
            let room = allowed.saturating_sub(samples) / 3 * 2;
            let sideband = self.round_down(room.min((samples / 4).clamp(64 * KIB, 512 * KIB)));
            RingSizes { samples, sideband }
        };
        // Too small a sideband ring would lose mappings.
        let is_enough = |sizes: &RingSizes| sizes.sideband >= (sizes.samples / 32).min(64 * KIB);
        let sizes = std::iter::successors(Some(samples), halved).map(with_sideband);
        sizes.filter(move |sizes| self.ring.is_some() || is_enough(sizes))
    }

    /// The bytes of stack to copy into a ring of this size. The kernel reserves them all, however shallow the stack.
    pub(crate) fn stack_copy(self, ring: usize) -> u32 {
        let samples = (self.rate.saturating_mul(NEEDED_MS) / 1000).max(NEEDED_SAMPLES);
        let fitting =
            self.stack_copy.map_or((ring / samples).max(MIN_STACK_COPY), |chosen| chosen as usize);
        fitting.min(ring / 2).min(Attr::MAX_STACK_COPY as usize) as u32 & !7
    }

    fn round_down(self, bytes: usize) -> usize {
        1 << bytes.max(self.page_size).ilog2()
    }
}

/// The bytes of stack to copy with each hit of a watchpoint, which a loop can cause every few microseconds.
///
/// A lost hit may be the one that was looked for, so a ring should hold a whole burst even while nobody drains it.
/// Rings too small for that mean many CPUs, of which one is likely free to drain them.
pub(crate) fn stack_copy_for_bursts(ring: usize) -> u32 {
    const BURST: usize = 1024;
    const BESIDES_STACK: usize = 384;
    let fitting = (ring / BURST).saturating_sub(BESIDES_STACK);
    let bytes = if fitting >= KIB { fitting.min(16 * KIB) } else { MIN_STACK_COPY.min(ring / 2) };
    bytes as u32 & !7
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unprivileged(cpus: usize, memlock: usize, page_size: usize) -> Demand {
        let allowance = Some((memlock + cpus * (512 * KIB + page_size)) as u64);
        Demand {
            cpus,
            allowance,
            page_size,
            rate: 999,
            copies_stacks: true,
            ring: None,
            stack_copy: None,
        }
    }

    #[test]
    fn the_first_choice_fits_the_allowance_on_any_machine() {
        for cpus in [1, 2, 3, 8, 16, 64, 256, 1024] {
            for memlock in [0, 64 * KIB, 8 * MIB] {
                for page_size in [4 * KIB, 16 * KIB, 64 * KIB] {
                    let demand = unprivileged(cpus, memlock, page_size);
                    let sizes = demand.ring_sizes().next().unwrap();
                    let locked = cpus * (sizes.samples + sizes.sideband + 2 * page_size);
                    assert!(locked as u64 <= demand.allowance.unwrap(), "{demand:?}");
                    assert!(sizes.samples >= 256 * KIB && sizes.sideband >= 16 * KIB, "{demand:?}");
                    assert!(
                        sizes.samples / demand.stack_copy(sizes.samples) as usize >= NEEDED_SAMPLES
                    );
                }
            }
        }
    }

    #[test]
    fn a_small_machine_gets_whole_stack_copies_even_at_ten_kilohertz() {
        let demand = Demand { rate: 10_000, ..unprivileged(2, 8 * MIB, 4 * KIB) };
        let sizes = demand.ring_sizes().next().unwrap();
        assert_eq!(
            (sizes.samples, demand.stack_copy(sizes.samples)),
            (4 * MIB, Attr::MAX_STACK_COPY)
        );
    }

    #[test]
    fn a_sample_fits_the_smallest_ring_that_a_user_can_choose() {
        let demand = Demand { ring: Some(4 * KIB), ..unprivileged(2, 0, 4 * KIB) };
        assert_eq!(
            demand.ring_sizes().map(|sizes| demand.stack_copy(sizes.samples)).collect::<Vec<_>>(),
            [2048]
        );
    }
}
