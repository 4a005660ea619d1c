#include "burn.h"

FN static void bottom(void) {
    BURN(200);
}

FN static void descend(int levels) {
    char pad[1000] = {0};
    KEEP(pad);
    if (levels % 20 == 0)
        BURN(15);
    if (levels > 1)
        descend(levels - 1);
    else
        bottom();
    KEEP(pad);
}

int main(void) {
    descend(200);
    return 0;
}
