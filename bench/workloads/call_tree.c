// call_tree MILLISECONDS: burns that much CPU time in 1,024 different stacks of 24 frames.
#include "burn.h"

static volatile unsigned long sink;

FN static void leaf(unsigned path) {
    for (unsigned i = 0; i < 2000 + path; i++) {
        sink += i;
    }
}

// Two functions for each level. A bit of the path chooses between them.
#define LEVEL(n, next)                                \
    FN static void left_##n(unsigned path) {          \
        next(path);                                   \
    }                                                 \
    FN static void right_##n(unsigned path) {         \
        next(path);                                   \
    }                                                 \
    FN static void level_##n(unsigned path) {         \
        (path >> n & 1 ? left_##n : right_##n)(path); \
    }

LEVEL(0, leaf)
LEVEL(1, level_0)
LEVEL(2, level_1)
LEVEL(3, level_2)
LEVEL(4, level_3)
LEVEL(5, level_4)
LEVEL(6, level_5)
LEVEL(7, level_6)
LEVEL(8, level_7)
LEVEL(9, level_8)

int main(int argc, char **argv) {
    MUST(argc == 2);
    while (cpu_us() < atol(argv[1]) * 1000) {
        for (unsigned path = 0; path < 1024; path++) {
            level_9(path);
        }
    }
    return 0;
}
