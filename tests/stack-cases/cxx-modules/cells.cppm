module;
#include "burn.h"
export module maps.grid:cells;

export namespace maps {
struct Cell {
    FN void fill(const Cell &from) const {
        BURN(from.ms);
    }
    int ms;
};
} // namespace maps
