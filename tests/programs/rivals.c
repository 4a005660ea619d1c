// Computes in `contends` while another thread spins on the same CPU, until it has waited 150 ms for
// that CPU. It prints how long it waited, in nanoseconds, and how often it slept meanwhile.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"
#include "run_queue.h"

#include <pthread.h>
#include <sched.h>

static void *rival(void *unused) {
    for (;;) BURN(100);
    return unused;
}

FN static void contends(void) {
    // A sample from here gives even the first wait a stack to guess from.
    BURN(5);
    long start = time_on_run_queue(), queued;
    do BURN(5);
    while ((queued = time_on_run_queue() - start) < 150000000);
    printf("%ld ", queued);
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    MUST(sched_setaffinity(0, sizeof one, &one) == 0);
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, rival, NULL) == 0);
    MUST(pthread_setname_np(thread, "spinner") == 0);
    long asleep_before = times_asleep();
    contends();
    printf("%ld\n", times_asleep() - asleep_before);
}
