// A long-lived thread works in turns with short threads or processes, and prints the CPU time of each side.
//
// Usage: short_lives threads|processes|nested SHORT_US TOTAL_MS
// The short ones are called "short". With "nested", a worker thread starts them, and not the first.
#include "burn.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SPIN_US(us)                              \
    do {                                         \
        long end_ = cpu_us() + (us);             \
        unsigned long x_ = 1;                    \
        do {                                     \
            for (int i_ = 0; i_ < 30000; i_++) { \
                x_ = x_ * 5 + 3;                 \
                __asm__ volatile("" : "+r"(x_)); \
            }                                    \
        } while (cpu_us() < end_);               \
    } while (0)

static long life_us, parent_us, total_us, long_us;
static int forks;
// The whole CPU time of the short ones, in memory that children share.
static atomic_long *short_us;

FN static void *short_work(void *unused) {
    prctl(PR_SET_NAME, "short");
    SPIN_US(life_us);
    *short_us += cpu_us();
    return unused;
}

FN static void long_work(void) {
    long start = cpu_us();
    // It stays out of the kernel, where an ordinary user's samples would not find it.
    struct timespec now;
    for (long end = 0, time = 0; !end || time < end;) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        time = now.tv_sec * 1000000L + now.tv_nsec / 1000;
        end = end ? end : time + parent_us;
    }
    long_us += cpu_us() - start;
}

FN static void *take_turns(void *unused) {
    while (long_us + *short_us < total_us) {
        if (forks) {
            pid_t child = fork();
            if (child == 0) {
                short_work(NULL);
                _exit(0);
            }
            MUST(waitpid(child, NULL, 0) == child);
        } else {
            pthread_t thread;
            MUST(!pthread_create(&thread, NULL, short_work, NULL) && !pthread_join(thread, NULL));
        }
        long_work();
    }
    return unused;
}

int main(int count, char **words) {
    MUST(count == 4);
    forks = !strcmp(words[1], "processes");
    life_us = atol(words[2]);
    parent_us = life_us * 3 / 7;
    total_us = atol(words[3]) * 1000;
    short_us = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (strcmp(words[1], "nested")) {
        take_turns(NULL);
    } else {
        pthread_t worker;
        MUST(!pthread_create(&worker, NULL, take_turns, NULL) && !pthread_join(worker, NULL));
    }
    printf("%ld %ld\n", long_us, (long)*short_us);
    return 0;
}
