package main

/*
#cgo CFLAGS: -O2
void calledBack(void);

__attribute__((noipa)) static void c_after(long rounds) {
	while (rounds--)
		__asm__ volatile("");
}

__attribute__((noipa)) void c_calls_back(void) {
	calledBack();
	c_after(2000000);
	__asm__ volatile("");
}
*/
import "C"
