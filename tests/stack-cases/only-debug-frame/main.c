#include "burn.h"

void lib_entry(void);

FN static void own_leaf(void) {
    BURN(MS);
}

int main(void) {
    own_leaf();
    lib_entry();
    return 0;
}
