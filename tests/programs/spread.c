// Spends half of its CPU time in five large functions, and half in 200 small ones.
// Argument: the PERCENT of their usual work that the small ones get.
#include "burn.h"

#define JOB(name)                                      \
    FN void name(long steps) {                         \
        unsigned long state = 1;                       \
        for (long step = 0; step < steps; step++) {    \
            state = state * 6364136223846793005UL + 1; \
            __asm__ volatile("" : "+r"(state));        \
        }                                              \
    }

#define FIVE(each, name) each(name##0) each(name##1) each(name##2) each(name##3) each(name##4)
#define TEN(each, name) FIVE(each, name##a) FIVE(each, name##b)
#define FIFTY(each, name) \
    TEN(each, name##0) TEN(each, name##1) TEN(each, name##2) TEN(each, name##3) TEN(each, name##4)
#define SMALL(each) \
    FIFTY(each, small0) FIFTY(each, small1) FIFTY(each, small2) FIFTY(each, small3)
#define CALL(name) name(steps);

FIVE(JOB, large)
SMALL(JOB)

int main(int argc, char **argv) {
    MUST(argc == 2);
    for (int round = 0; round < 100; round++) {
        long steps = 400000;
        FIVE(CALL, large)
        steps = 100 * atol(argv[1]);
        SMALL(CALL)
    }
}
