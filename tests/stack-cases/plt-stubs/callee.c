void nothing(void) {
}
