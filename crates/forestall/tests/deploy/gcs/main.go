// Serves fake-gcs-server on a free loopback port, with one bucket, and prints its URL.
//
// That emulator reads, lists and deletes by the XML API, which Forestall uses, but takes uploads
// only by the JSON API. So an XML upload is passed on as a JSON one, with its condition.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/fsouza/fake-gcs-server/fakestorage"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	// The host has no port, so that it matches behind a test's relay too.
	options := fakestorage.Options{NoListener: true, PublicHost: "127.0.0.1"}
	server, err := fakestorage.NewServerWithOptions(options)
	if err != nil {
		log.Fatal(err)
	}
	server.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: "sites"})
	emulator := server.HTTPHandler()
	fmt.Printf("listens on http://%s\n", listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			upload(emulator, w, r)
		} else {
			emulator.ServeHTTP(w, r)
		}
	})))
}

func upload(emulator http.Handler, w http.ResponseWriter, r *http.Request) {
	bucket, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	query := url.Values{"uploadType": {"media"}, "name": {name}}
	if generation := r.Header.Get("X-Goog-If-Generation-Match"); generation != "" {
		query.Set("ifGenerationMatch", generation)
	}
	target := "/upload/storage/v1/b/" + bucket + "/o?" + query.Encode()
	answer := httptest.NewRecorder()
	emulator.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, target, r.Body))

	var stored struct{ Etag, Generation string }
	if answer.Code == http.StatusOK && json.Unmarshal(answer.Body.Bytes(), &stored) == nil {
		w.Header().Set("ETag", `"`+stored.Etag+`"`)
		w.Header().Set("X-Goog-Generation", stored.Generation)
	}
	w.WriteHeader(answer.Code)
}
