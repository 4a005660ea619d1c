// Command main spins in a goroutine, two calls deep.
package main

var sink uint64

//go:noinline
func leaf() {
	for i := 0; i < 300_000_000; i++ {
		sink = sink*5 + 3
	}
}

//go:noinline
func outer() {
	leaf()
}

func main() {
	outer()
}
