// Command pstest serves Google's in-memory Pub/Sub on a loopback port, which it prints, until it is killed.
package main

import (
	"fmt"

	"cloud.google.com/go/pubsub/pstest"
)

func main() {
	fmt.Println("pstest is listening on", pstest.NewServer().Addr)
	select {}
}
