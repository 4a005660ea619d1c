// Work whose effect on a CPU's counters is known, for scripts/check-hardware.
//
// Usage: known_work [STEP NUMBER]...
// `cpu N` moves to that CPU. Each other step calls the function of its name for NUMBER million rounds.
#include "burn.h"

#include <sched.h>
#include <string.h>

// Exactly two instructions a round.
FN void counted(long rounds) {
#ifdef __x86_64__
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: subs %0, %0, 1; b.ne 1b" : "+r"(rounds) : : "cc");
#endif
}

#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#define EIGHT(step) step step step step step step step step

// Each multiplication waits for the last, so few instructions retire in a cycle.
FN void serial(long rounds) {
    for (unsigned long x = 3; rounds--;) {
        EIGHT(x *= x; OPAQUE(x);)
    }
}

// Four chains of additions, so many do.
FN void parallel(long rounds) {
    for (unsigned long a = 0, b = 0, c = 0, d = 0; rounds--;) {
        EIGHT(a += rounds; b += rounds; c += rounds; d += rounds; OPAQUE(a); OPAQUE(b); OPAQUE(c); OPAQUE(d);)
    }
}

// A branch a round that no predictor can learn.
FN void mispredict(long rounds) {
    for (unsigned long x = 1, taken = 0; rounds--;) {
        x = x * 6364136223846793005 + 1442695040888963407;
        if (x >> 63) {
            taken++;
            OPAQUE(taken);
        }
    }
}

// 1 GiB, which is more than one core gets of any cache.
enum { LINES = 1 << 24 };
static struct line { unsigned long next, unused[7]; } *lines;

// Links the lines into one cycle, in an order that no prefetcher follows.
FN void prepare(void) {
    if (lines) return;
    MUST(lines = aligned_alloc(sizeof *lines, LINES * sizeof *lines));
    for (unsigned long i = 0; i < LINES; i++) lines[i].next = (i * 1664525 + 1013904223) % LINES;
}

// A load a round that misses every cache, and that the next one waits for.
FN void chase(long rounds) {
    prepare();
    for (unsigned long at = 0; rounds--;) {
        at = lines[at].next;
        OPAQUE(at);
    }
}

// Reads 64 bytes of memory a round.
FN void stream(long rounds) {
    prepare();
    for (unsigned long sum = 0; rounds--;) {
        sum += lines[rounds % LINES].next;
        OPAQUE(sum);
    }
}

// Little but calls, returns, pushes and pops.
FN long inner(long x) { return x * x + 1; }
FN long outer(long x, long y) { return inner(x) + inner(y) * x + y; }
FN void calls(long rounds) {
    for (long sum = 0; rounds--;) {
        sum += outer(rounds, sum);
        OPAQUE(sum);
    }
}

int main(int count, char **words) {
    static const struct { const char *name; void (*run)(long); } steps[] = {
        {"counted", counted}, {"serial", serial}, {"parallel", parallel}, {"mispredict", mispredict},
        {"chase", chase},     {"stream", stream}, {"calls", calls},
    };
    for (int i = 1; i + 1 < count; i += 2) {
        long number = atol(words[i + 1]);
        if (!strcmp(words[i], "cpu")) {
            cpu_set_t set;
            CPU_ZERO(&set);
            CPU_SET(number, &set);
            MUST(sched_setaffinity(0, sizeof set, &set) == 0);
        }
        for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
            if (!strcmp(words[i], steps[step].name)) steps[step].run(number * 1000000);
    }
}
