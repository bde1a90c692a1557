package recover_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

// This deletes a stuck namespace from a throwaway etcd, and takes that back.
func ExampleRescuer() {
	ctx := context.Background()
	snapshot := check(unpack.Find(ctx, "../e2e/testdata/demo.db.gz", unpack.Options{}))
	defer snapshot.Close()
	sandbox := check(embedded.Start(ctx, embedded.Options{Snapshot: snapshot.Path}))
	defer sandbox.Close()
	live := check(etcdstore.Dial(ctx, etcdstore.Config{Endpoints: []string{sandbox.Endpoint()}, DialTimeout: time.Minute}))
	defer live.Close()
	stateDir := check(os.MkdirTemp("", "state"))
	defer os.RemoveAll(stateDir)

	rescuer := recover.Rescuer{
		Store:   check(registry.Open(ctx, live, registry.Options{})),
		State:   backup.State{Dir: stateDir, Disk: durable.OS{}},
		Reason:  "its operator was uninstalled",
		Confirm: func(string) error { return nil },
		// On a cluster with controllers, also set Settle: recover.DefaultSettle.
	}
	deleted := check(rescuer.Apply(ctx, plan.Delete{Targets: []registry.Target{{Type: "namespace", Name: "payments"}}}))
	fmt.Println(deleted.Status, deleted.Changes[0])
	undone := check(rescuer.Undo(ctx, deleted.Operation))
	fmt.Println(undone.Status, undone.Changes[len(undone.Changes)-1])
	// Output:
	// done {delete /registry/namespaces/payments}
	// done {create /registry/namespaces/payments}
}
