// Does a fixed amount of work in four functions, so that its time depends on the machine's speed.
// Arguments: ROUNDS STEPS PERCENT. Each round gives `parse` PERCENT of its usual work.
#include <stdint.h>
#include <stdlib.h>

static volatile uint64_t result;

#define JOB(name, factor)                                                                          \
    __attribute__((noinline)) void name(uint64_t steps) {                                          \
        uint64_t state = result;                                                                   \
        for (uint64_t step = 0; step < steps; step++)                                              \
            state = (state ^ state >> 29) * (factor) + step;                                       \
        result = state;                                                                            \
    }

JOB(load, 0x9e3779b97f4a7c15)
JOB(parse, 0xbf58476d1ce4e5b9)
JOB(check, 0x94d049bb133111eb)
JOB(store, 0xd6e8feb86659fd93)

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    for (long round = atol(argv[1]); round > 0; round--) {
        // Rounds of unequal length cannot fall in step with the sampling.
        uint64_t steps = atol(argv[2]) * (50 + rand() % 101) / 100;
        load(steps * 2);
        parse(steps * 3 * atol(argv[3]) / 100);
        check(steps * 3);
        store(steps * 2);
    }
}
