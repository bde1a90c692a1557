package etcdstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
)

// Every write names the revision that it expects, so the same transaction cannot apply twice.
func ExampleLive_Commit() {
	ctx := context.Background()
	server, err := embedded.Start(ctx, embedded.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	live, err := etcdstore.Dial(ctx, etcdstore.Config{Endpoints: []string{server.Endpoint()}, DialTimeout: time.Minute})
	if err != nil {
		log.Panic(err)
	}
	defer live.Close()

	create := etcdstore.Txn{Writes: []etcdstore.Write{{Guard: etcdstore.Guard{Key: "/greeting", ModRevision: 0}, Value: []byte("hello")}}}
	fmt.Println(live.Commit(ctx, create))
	fmt.Println(live.Commit(ctx, create))
	// Output:
	// 2 <nil>
	// 0 a key changed since it was read
}
