#define JOIN2(a, b) a##_##b
#define JOIN(a, b) JOIN2(a, b)

__attribute__((noipa)) static void JOIN(TAG, leaf)(long steps) {
    while (steps--)
        __asm__ volatile("");
}

void entry(long steps) {
    JOIN(TAG, leaf)(steps);
}
