import maps.grid;

int main(int argc, char **) {
    sweep(maps::Cell{150 * argc}, maps::Cell{150 * argc});
}
