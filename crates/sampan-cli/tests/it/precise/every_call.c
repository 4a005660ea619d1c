// Enters and leaves functions in every way that compilers do, and does little else.
#include <alloca.h>
#include <stdlib.h>
#include <string.h>

#include "burn.h"

FN long leaf(long x) { return x * x + 1; }

FN long saves_registers(long x, long y) {
    long a = leaf(x), b = leaf(y);
    return a + b + leaf(a ^ x) + y;
}

FN long jumped_to(long x) { return x ^ 5; }
FN long jumps_on(long x) { return jumped_to(x + 3); }

FN long under_aligned(char *bytes) { return bytes[0] = 1; }
FN long aligns_its_stack(long x) {
    _Alignas(64) char bytes[64];
    return under_aligned(bytes) + x;
}

FN long under_growing(char *bytes) { return bytes[0] = 2; }
FN long grows_its_frame(long x) { return under_growing(alloca(16 + (x & 48))) + x; }

FN long first_target(long x) { return x + 7; }
FN long under_target(long x) { return x - 1; }
FN long second_target(long x) { return under_target(x) * 3; }
long (*volatile targets[2])(long) = {first_target, second_target};
FN long calls_by_pointer(long x) { return targets[x & 1](x) + 1; }

char *volatile text = "12";
FN long calls_the_library(long x) { return strlen(text) + strtol(text, NULL, 10) + x; }

FN long recurses(long depth) {
    long below = depth ? recurses(depth - 1) : 0;
    KEEP(below);
    return below + depth;
}

FN long has_a_large_frame(long x) {
    char bytes[600];
    KEEP(bytes);
    for (int i = 0; i < 3; i++) x += saves_registers(x, i);
    return x;
}

FN long one_round(long x) {
    long sum = has_a_large_frame(x) + jumps_on(x) + aligns_its_stack(x) + grows_its_frame(x);
    return sum + calls_by_pointer(x) + calls_the_library(x) + recurses(2);
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 1000, sum = 0;
    for (long i = 0; i < rounds; i++) sum += one_round(i);
    return sum == 1;
}
