// What the unwinder's seeds are compiled from: frames of several shapes, and inlined calls.
typedef struct { volatile short value; } wrapped;
wrapped counter;
void outside(void *);

static inline __attribute__((always_inline)) void inlined(long n) { counter.value += n; }

__attribute__((noinline)) long leaf(long n) {
    inlined(n);
    return counter.value;
}

__attribute__((noinline)) long grows(long n) {
    _Alignas(64) char aligned[64], varying[n];
    outside(aligned);
    outside(varying);
    return leaf(n) + n;
}

__attribute__((noinline)) long recurs(long n) { return n ? recurs(n - 1) * grows(n) ^ n : leaf(n); }

__attribute__((noinline)) long jumps(long n) { return recurs(n + 1); }

void _start(void) {
    for (;;) jumps(3);
}

__attribute__((weak)) void outside(void *pointer) { (void)pointer; }
