#include "burn.h"

void nothing(void);

FN static void call_often(void) {
    for (long end = cpu_us() + 300000; cpu_us() < end;)
        for (int i = 0; i < 100000; i++)
            nothing();
}

int main(void) {
    call_often();
    return 0;
}
