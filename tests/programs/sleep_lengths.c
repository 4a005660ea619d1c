// Sleeps for different lengths, each from its own caller, and measures what a profile must show.
//
// Usage: sleep_lengths ROUNDS [COUNT MICROSECONDS]...
// In each round, `nap_0` sleeps as the first pair says, `nap_1` as the second, and so on, up to four.
// It prints each one's nanoseconds off the CPU, then each one's in all, and last those on a run queue.
// The scheduler starts a thread's CPU clock at its wake-up, which can be well before the switch to it.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"
#include "run_queue.h"

static long read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// Grows only while the thread is off its CPU.
static long time_off_cpu(void) {
    return read_clock(CLOCK_MONOTONIC) - read_clock(CLOCK_THREAD_CPUTIME_ID);
}

#define NAP(name)                               \
    FN static void name(int count, int length) { \
        for (int i = 0; i < count; i++) {       \
            usleep(length);                     \
        }                                       \
    }

NAP(nap_0)
NAP(nap_1)
NAP(nap_2)
NAP(nap_3)

int main(int argc, char **argv) {
    void (*const naps[])(int, int) = {nap_0, nap_1, nap_2, nap_3};
    int callers = (argc - 2) / 2;
    MUST(callers >= 1 && callers <= 4);
    long took[4] = {0}, lasted[4] = {0}, queued = time_on_run_queue();
    for (int round = atoi(argv[1]); round > 0; round--) {
        for (int i = 0; i < callers; i++) {
            long began = read_clock(CLOCK_MONOTONIC), start = time_off_cpu();
            naps[i](atoi(argv[2 + 2 * i]), atoi(argv[3 + 2 * i]));
            took[i] += time_off_cpu() - start;
            lasted[i] += read_clock(CLOCK_MONOTONIC) - began;
        }
    }
    for (int i = 0; i < 2 * callers; i++) {
        printf("%ld ", i < callers ? took[i] : lasted[i - callers]);
    }
    printf("%ld\n", time_on_run_queue() - queued);
    return 0;
}
