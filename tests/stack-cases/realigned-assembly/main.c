#include "burn.h"

void in_register(long steps), on_stack(long steps);

// Short calls of `on_stack` put samples on its prologue and epilogue too.
FN static void repeat(void (*kernel)(long), long steps, long calls) {
    for (long end = cpu_us() + 200000; cpu_us() < end;)
        for (long i = 0; i < calls; i++)
            kernel(steps);
}

int main(void) {
    repeat(in_register, 100000, 10);
    repeat(on_stack, 100, 10000);
    return 0;
}
