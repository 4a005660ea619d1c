module;
#include "burn.h"
export module maps.grid;
export import :cells;

export template <typename T> FN void sweep(T cell, maps::Cell other) {
    BURN(cell.ms);
    cell.fill(other);
}
