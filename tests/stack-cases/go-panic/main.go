package main

var total uint64

type node struct{ value int }

//go:noinline
func burn() {
	for i := uint64(0); i < 300_000_000; i++ {
		total = total*31 + i
	}
}

// Its first instruction faults.
//
//go:noinline
func load(from *node) int { return from.value }

func main() {
	defer func() {
		burn()
		recover()
	}()
	load(nil)
}
