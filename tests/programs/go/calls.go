package main

/*
#cgo CFLAGS: -O2
__attribute__((noipa)) static void c_leaf(long rounds) {
	while (rounds--)
		__asm__ volatile("");
}

__attribute__((noipa)) static void c_entry(long rounds) {
	c_leaf(rounds);
	__asm__ volatile("");
}

// It keeps data in the frame pointer register, as optimised C may.
__attribute__((noipa)) static void c_clobber(long rounds) {
	while (rounds--)
		__asm__ volatile("mov $8, %%ebp" ::: "rbp");
}
*/
import "C"

func init() {
	works["call"], works["clobber"] = call, clobber
}

// The short calls spend their time in the switch itself.
//
//go:noinline
func call() {
	C.c_entry(1_000_000)
	for i := 0; i < 5000; i++ {
		C.c_entry(1)
	}
}

//go:noinline
func clobber() {
	C.c_clobber(1_000_000)
}
