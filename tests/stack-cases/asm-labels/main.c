#include "burn.h"

void blur(long steps), mix(long steps);

FN static void repeat(void (*kernel)(long), long ms) {
    for (long end = cpu_us() + 1000 * ms; cpu_us() < end;)
        kernel(300000);
}

int main(void) {
    repeat(blur, 150);
    repeat(mix, 300);
    return 0;
}
