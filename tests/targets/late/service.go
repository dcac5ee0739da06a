// Holds objects and goroutines. Each line is a command and a number, and gets a number back.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"syscall"
)

type user struct {
	id   int
	name string
	tags []int
}

var users = map[int]*user{}
var blocks [][]byte

func touch(block []byte) {
	for i := range block {
		block[i] = 1
	}
	blocks = append(blocks, block)
}

//go:noinline
func mapPlainly(size int) {
	block, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		panic(err)
	}
	touch(block)
}

func warmUp() {
	for n := 0; n < 600000; n++ {
		users[n%400000] = &user{n, fmt.Sprint("user ", n), make([]int, n%16)}
	}
	for n := 0; n < 1000; n++ {
		go func() { select {} }()
	}
	runtime.GC()
}

func run(command string, number int) uint64 {
	var stats runtime.MemStats

	switch command {
	case "warm_up":
		warmUp()
	case "allocate":
		touch(make([]byte, number))
	case "map":
		mapPlainly(number)
	}
	runtime.ReadMemStats(&stats)
	return stats.HeapSys + stats.StackInuse
}

func main() {
	fmt.Println(0)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var command string
		var number int

		fmt.Sscan(lines.Text(), &command, &number)
		fmt.Println(run(command, number))
	}
}
