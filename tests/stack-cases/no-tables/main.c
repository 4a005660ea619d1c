#include "burn.h"

FN static int frameless(int value) {
    return value * 3 + 1;
}

FN static int inner(int value) {
    return frameless(value) + frameless(value + 1);
}

FN static int outer(int value) {
    char pad[200];
    KEEP(pad);
    return inner(value) ^ value;
}

int main(void) {
    for (long end = cpu_us() + 300000; cpu_us() < end;)
        for (int i = 0; i < 100000; i++)
            outer(i);
    return 0;
}
