package backup_test

import (
	"fmt"
	"log"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
)

// This lists what the first operation in a state folder backed up.
func ExampleState_ReadBackup() {
	state := backup.State{Dir: "../recover/testdata/v1/state"}
	history, err := audit.Read(state.Dir)
	if err != nil {
		log.Fatal(err)
	}
	operation := history.Operations()[0]
	fmt.Println(operation.Records[0].Reason)
	if err := state.ReadBackup(operation, func(e backup.Entry) { fmt.Println(e.Action, e.Key) }); err != nil {
		log.Fatal(err)
	}
	// Output:
	// its operator was uninstalled
	// delete /registry/db.example.com/clusters/payments/main
	// delete /registry/namespaces/payments
	// delete /registry/services/specs/payments/edge
}
