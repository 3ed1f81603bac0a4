// Prints one line for each thing that differs from run to run. The order of a map is left out: it depends on which of
// the runtime's threads has the goroutine, which is not fixed.
package main

import (
	secure "crypto/rand"
	"fmt"
	"math/rand"
	"os"
	"time"
)

func main() {
	bytes := make([]byte, 16)
	secure.Read(bytes)
	fmt.Printf("crypto %x\n", bytes)
	fmt.Println("time", time.Now().UnixNano())
	fmt.Println("random", rand.New(rand.NewSource(int64(bytes[0])<<32|int64(bytes[1])<<8|int64(bytes[2]))).Int63())
	fmt.Println("pid", os.Getpid())
}
