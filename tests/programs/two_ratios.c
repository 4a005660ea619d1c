// Writes to two variables in known ratios, for simulated counters that count those writes.
// Arguments: STEPS. Without any, it prints the addresses of `cycle` and `instruction`.
// flags: -no-pie
#include "burn.h"

#include <sched.h>

// They are not zero at first, since the kernel would write them when it clears .bss.
static volatile long cycle = 1, instruction = 1;

#define JOB(name, cycles, instructions)                     \
    FN void name(long steps) {                              \
        for (long step = 0; step < steps; step++) {         \
            for (int i = 0; i < cycles; i++) cycle = 1;     \
            for (int i = 0; i < instructions; i++)          \
                instruction = 1;                            \
        }                                                   \
    }

JOB(flowing, 1, 3)
JOB(stalling, 2, 1)
JOB(brief, 1, 1)

static void move_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set) == 0);
}

int main(int argc, char **argv) {
    if (argc < 2) return printf("%p %p\n", (void *)&cycle, (void *)&instruction) < 0;
    long steps = atol(argv[1]);
    move_to(0);
    flowing(steps);
    stalling(steps / 2);
    move_to(1);
    stalling(steps / 2);
    brief(15);
}
