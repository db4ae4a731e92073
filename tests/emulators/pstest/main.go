// Command pstest serves Google's in-memory Pub/Sub on a loopback port until it is killed.
//
// Pub/Sub's API cannot say what is unacknowledged, so a second port counts such messages
// by their testBucket attribute: GET /?bucket=NAME.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"

	"cloud.google.com/go/pubsub/pstest"
)

func main() {
	server := pstest.NewServer()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	http.HandleFunc("/", func(response http.ResponseWriter, request *http.Request) {
		unacknowledged := 0
		for _, message := range server.Messages() {
			if message.Acks == 0 && message.Attributes["testBucket"] == request.FormValue("bucket") {
				unacknowledged++
			}
		}
		fmt.Fprint(response, unacknowledged)
	})
	fmt.Printf("Pub/Sub on %s, counts on %s\n", server.Addr, listener.Addr())
	log.Fatal(http.Serve(listener, nil))
}
