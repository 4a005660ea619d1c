#include "burn.h"

void frame_in_memory(void (*)(void));
void frame_in_r12(void (*)(void));
void frame_in_rax(void);

FN static void leaf(void) {
    __asm__ volatile("xor %%r12d, %%r12d" : : : "r12");
    BURN(150);
}

// With both an aligned and a variable array, gcc describes the frame by expressions.
FN static void realigned(int size) {
    _Alignas(64) char aligned[64];
    char variable[size];
    KEEP(aligned);
    KEEP(variable);
    leaf();
}

int main(void) {
    realigned(100);
    frame_in_memory(leaf);
    frame_in_r12(leaf);
    for (long end = cpu_us() + 150000; cpu_us() < end;)
        frame_in_rax();
    return 0;
}
