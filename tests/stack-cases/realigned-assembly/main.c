#include "burn.h"

void in_register(long steps), on_stack(long steps), pushes_first(long steps);

// Short calls put samples on prologues and epilogues too.
FN static void repeat(void (*kernel)(long), long steps, long calls) {
    for (long end = cpu_us() + 200000; cpu_us() < end;)
        for (long i = 0; i < calls; i++)
            kernel(steps);
}

int main(void) {
    repeat(in_register, 100000, 10);
    repeat(on_stack, 100, 10000);
    repeat(pushes_first, 2, 100000);
    return 0;
}
