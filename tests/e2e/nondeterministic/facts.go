// Prints one line for each thing that differs from run to run.
package main

import (
	secure "crypto/rand"
	"fmt"
	"math/rand"
	"time"
)

func main() {
	bytes := make([]byte, 16)
	secure.Read(bytes)
	fmt.Printf("crypto %x\n", bytes)
	fmt.Println("time", time.Now().UnixNano())
	fmt.Println("random", rand.New(rand.NewSource(int64(bytes[0])<<32|int64(bytes[1])<<8|int64(bytes[2]))).Int63())
	numbers := map[int]bool{}
	for number := 0; number < 40; number++ {
		numbers[number] = true
	}
	fmt.Print("map")
	for number := range numbers {
		fmt.Print(" ", number)
	}
	fmt.Println()
}
