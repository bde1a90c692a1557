package diagnose_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// This finds why a snapshot's namespace ledger has a stuck pod.
func ExampleScan() {
	ctx := context.Background()
	database := check(unpack.Find(ctx, "../../e2e/testdata/demo.db.gz", unpack.Options{}))
	defer database.Close()
	file := check(database.Open(ctx))
	defer file.Close()
	index := check(cluster.Load(ctx, check(registry.Open(ctx, file, registry.Options{}))))

	report := diagnose.Scan(index, diagnose.Options{StuckAfter: 5 * time.Second})
	for _, group := range report.InNamespace(index.Store.Layout, "ledger").Groups() {
		fmt.Println(group.Cause.Check, "holds up", index.Name(group.Symptoms[0].Key))
		fmt.Println(group.Cause.Fixes[0].Command)
	}
	// Output:
	// node-unreachable holds up pod/db-0 -n ledger
	// ssh node-d 'systemctl status kubelet'
}
