package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// TestPast adds these commands:
//
//	compact                      drop all of the running etcd's history
//	object KEY UID [METADATA]    put a small object, perhaps with more fields in its metadata
//	many DIR N                   put N ConfigMaps in the namespace DIR, then delete them one by one
//	entry ACTION KEY BY          the last output is a timeline with this entry; sets $REVISION and $TIME
func TestPast(t *testing.T) {
	runScripts(t, "testdata/past", map[string]func(*testscript.TestScript, bool, []string){
		"compact": func(ts *testscript.TestScript, _ bool, _ []string) {
			etcd := stateOf(ts).etcd
			_, err := etcd.Client.Compact(stateOf(ts).t.Context(), etcd.Put("compact_rev_key", nil))
			ts.Check(err)
		},
		"object": func(ts *testscript.TestScript, _ bool, args []string) { putObject(ts, args[0], args[1], args[2:]...) },
		"many": func(ts *testscript.TestScript, _ bool, args []string) {
			n, err := strconv.Atoi(args[1])
			ts.Check(err)
			for i := range n {
				putObject(ts, fmt.Sprintf("configmaps/%s/c%d", args[0], i), fmt.Sprint("uid-", i))
			}
			for i := range n {
				stateOf(ts).etcd.Delete(fmt.Sprintf("/registry/configmaps/%s/c%d", args[0], i))
			}
		},
		"entry": wantEntry,
	})
}

func putObject(ts *testscript.TestScript, path, uid string, metadata ...string) {
	layout, key := registry.NewLayout(), "/registry/"+path
	ref, _ := layout.Parse(key)
	apiVersion := strings.TrimPrefix(ref.Resource.Group()+"/v1", "/")
	fields := append([]string{fmt.Sprintf(`"namespace":%q,"name":%q,"uid":%q`, ref.Namespace, ref.Name, uid)}, metadata...)
	stateOf(ts).etcd.Put(key, fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{%s}}`,
		apiVersion, registry.NewCatalog(layout).Type(ref.Resource).Kind, strings.Join(fields, ",")))
}

func wantEntry(ts *testscript.TestScript, negated bool, args []string) {
	var timeline struct {
		Entries []struct {
			Time, Action, Key, By string
			Revision              int64
		}
	}
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &timeline))
	for _, e := range timeline.Entries {
		if e.Action == args[0] && e.Key == args[1] && (len(args) == 2 || e.By == args[2]) {
			if negated {
				ts.Fatalf("there is such an entry: %+v", e)
			}
			ts.Setenv("REVISION", fmt.Sprint(e.Revision))
			ts.Setenv("TIME", e.Time)
			return
		}
	}
	if !negated {
		ts.Fatalf("there is no such entry")
	}
}
