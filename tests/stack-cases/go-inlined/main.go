// Command main spins in a function that is inlined, as is its caller.
package main

var sink uint64

func spin() {
	for i := 0; i < 200_000_000; i++ {
		sink = sink*5 + 3
	}
}

func inner() {
	spin()
}

//go:noinline
func outer() {
	inner()
}

func start() {
	outer()
}

func main() {
	start()
}
