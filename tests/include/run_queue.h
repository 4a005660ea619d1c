// Tells how much a busy machine has held this thread up. Include it after burn.h.
#ifndef RUN_QUEUE_H
#define RUN_QUEUE_H

#include <sys/resource.h>

// The nanoseconds for which the thread has been ready to run but has had no CPU.
static inline long time_on_run_queue(void) {
    long running, queued;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    MUST(file && fscanf(file, "%ld %ld", &running, &queued) == 2);
    fclose(file);
    return queued;
}

// How often the thread has left its CPU without being preempted.
static inline long times_asleep(void) {
    struct rusage usage;
    MUST(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_nvcsw;
}

#endif
