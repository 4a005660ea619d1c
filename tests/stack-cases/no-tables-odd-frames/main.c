#include "burn.h"

void between(void), switches(void), passes_rbp(void);

FN void leaf(void) {
    BURN(100);
}

FN static void repeat(void (*function)(void)) {
    for (long end = cpu_us() + 100000; cpu_us() < end;)
        function();
}

int main(void) {
    between();
    repeat(switches);
    repeat(passes_rbp);
    return 0;
}
