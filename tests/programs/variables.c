// variables [now]: obeys lines of input, and answers each with "done".
//
//   write      writes `counter` 700 times in one function and 300 times in another thread's, and
//              reads it 50 times
//   level N    sets `level`, a signed byte
//   parse      has the C library write its `optind`, 5 times and more
//
// With now, it does the writes at once and exits with status 7.
#include "burn.h"

#include <pthread.h>
#include <string.h>

volatile long counter;
volatile signed char level;
volatile unsigned short limit = 40000;
volatile double ratio = 0.25;
volatile struct {
    long first, second, third;
} triple;
__thread int own;

FN void write_often(void) {
    for (int i = 0; i < 700; i++)
        counter = i;
}

// The write is the last instruction of an inlined function.
static inline __attribute__((always_inline)) void write_seldom(long value) { counter = value; }

FN void *other_thread(void *argument) {
    for (int i = 0; i < 300; i++) {
        write_seldom(i);
        KEEP(0);
    }
    return argument;
}

FN void only_read(void) {
    for (int i = 0; i < 50; i++)
        triple.second = counter;
}

FN void write_all(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, 0, other_thread, 0) == 0);
    write_often();
    pthread_join(thread, 0);
    only_read();
    KEEP(0);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        write_all();
        return 7;
    }
    for (char line[32]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        if (!strncmp(line, "write", 5))
            write_all();
        if (!strncmp(line, "level", 5))
            level = atoi(line + 5);
        for (int i = 0; i < 5 && !strncmp(line, "parse", 5); i++)
            getopt(argc, argv, "");
        puts("done");
    }
}
