// The least that C can do to be told of an overflow: a breakpoint, a real-time signal and a handler
// that counts. It has no ring. Prints the nanoseconds of each write.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { TIMES = 2000 };

static volatile long watched, notified;

static void count(int signal, siginfo_t *info, void *context) {
    notified++;
}

static double time_writes(void) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < TIMES; i++)
        watched = 1;
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / TIMES;
}

int main(void) {
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_BREAKPOINT,
        .bp_type = HW_BREAKPOINT_W,
        .bp_addr = (unsigned long)&watched,
        .bp_len = sizeof watched,
        .sample_period = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
    struct sigaction action = {.sa_sigaction = count, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct f_owner_ex owner = {F_OWNER_TID, gettid()};
    int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    if (event < 0 || sigaction(SIGRTMIN, &action, NULL) || fcntl(event, F_SETOWN_EX, &owner) ||
        fcntl(event, F_SETSIG, SIGRTMIN) || fcntl(event, F_SETFL, O_ASYNC)) {
        perror("bare_handler");
        return 1;
    }
    time_writes();
    printf("%f\n", time_writes());
    return notified != 2 * TIMES;
}
