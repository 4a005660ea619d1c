// spin [MILLISECONDS]: burns that much CPU time, 300 ms by default, in main -> spin_leaf.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"

FN static void spin_leaf(long milliseconds) {
    BURN(milliseconds);
}

int main(int argc, char **argv) {
    spin_leaf(argc > 1 ? atol(argv[1]) : 300);
    return 0;
}
