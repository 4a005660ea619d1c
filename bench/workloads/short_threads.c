// short_threads [MICROSECONDS=1500] [THREADS=2000]: threads, one at a time, that each burn that
// much CPU time. Prints the CPU time of the whole process.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long lifetime_us;

static long now_us(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

__attribute__((noinline)) static void burn(void) {
    volatile unsigned long x = 1;
    while (now_us(CLOCK_THREAD_CPUTIME_ID) < lifetime_us)
        for (int i = 0; i < 20000; i++)
            x = x * 3 + 1;
}

static void *worker(void *unused) {
    burn();
    return unused;
}

int main(int argc, char **argv) {
    lifetime_us = argc > 1 ? atol(argv[1]) : 1500;
    int threads = argc > 2 ? atoi(argv[2]) : 2000;
    for (int i = 0; i < threads; i++) {
        pthread_t thread;
        pthread_create(&thread, 0, worker, 0);
        pthread_join(thread, 0);
    }
    fprintf(stderr, "cpu_ms %ld\n", now_us(CLOCK_PROCESS_CPUTIME_ID) / 1000);
}
