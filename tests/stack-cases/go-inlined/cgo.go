package main

// int twice(int value) { return 2 * value; }
import "C"

func init() {
	sink = uint64(C.twice(1))
}
