#include "burn.h"

void in_register(long steps), on_stack(long steps), pushes_first(long steps);

// Short calls put samples on prologues and epilogues too.
FN static void repeat(void (*kernel)(long), long steps, long calls) {
    for (long end = cpu_us() + 200000; cpu_us() < end;)
        for (long i = 0; i < calls; i++)
            kernel(steps);
}

// The kernel's copy of a stack ends at the first page that was never touched.
FN static void touch_stack(void) {
    volatile char pages[32 << 10];
    for (unsigned i = 0; i < sizeof pages; i += 1024)
        pages[i] = 0;
}

int main(void) {
    touch_stack();
    repeat(in_register, 100000, 10);
    repeat(on_stack, 100, 10000);
    repeat(pushes_first, 2, 100000);
    return 0;
}
