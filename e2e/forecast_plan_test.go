//go:build e2e

package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// planFor gives the arguments of a plan to run in place of a request, or nothing if the request is to stand.
func (g *graph) planFor(request forecast.Request, targets []*cluster.Object, last bool) string {
	o := request.Object
	sets := cluster.Where(targets, func(o *cluster.Object) bool { return o.StatefulSet() != nil && o.Deletion == nil })
	switch {
	case len(sets) > 0 && g.chance(30):
		return fmt.Sprintf("edit %s --patch '{spec: {replicas: %d}}'", pick(g, sets...).Key, g.IntN(2))
	case request.Verb == forecast.Taint || g.chance(55):
		return ""
	case request.Verb == forecast.RemoveFinalizer && last && g.chance(25):
		// Only in the last round, as the garbage collector ignores the object from then on.
		return "cancel-delete " + o.Key
	case request.Verb == forecast.RemoveFinalizer:
		return "remove-finalizer " + o.Key + " --finalizer " + request.Finalizer
	case request.Verb == forecast.Lift:
		return "edit " + o.Key + ` --patch '[{op: add, path: /webhooks/0/failurePolicy, value: Ignore}]'`
	}
	return "delete " + o.Key + pick(g, "", "", "", " --cascade=orphan")
}

// runPlan runs the tool with every guard accepted, and returns the effects that it showed.
func (g *graph) runPlan(t *testing.T, args string) ([]forecast.Effect, error) {
	args += pick(g, "", "", "", " --retain-volumes") + " --fenced " + cmp.Or(g.node, lostNode)
	g.history = append(g.history, "etcdrescue "+args)
	for _, guard := range []string{"not-stuck", "node-alive", "volume-in-use", "volume-reclaim", "conflict"} {
		args += " --accept " + guard
	}
	if strings.Contains(args, "/persistentvolumes/") {
		args += " --accept new-problem" // a bound claim becomes Lost
	}
	state := t.TempDir()
	path := filepath.Join(t.TempDir(), "result.json")
	output, code := tool{g.c.Etcd, t}.shell(fmt.Sprintf("ETCDRESCUE_STATE_DIR=%s etcdrescue %s --no-snapshot -o json%s >%s", state, args, confirmed, path))
	var result struct {
		Operation string
		Effects   []forecast.Effect
	}
	data, err := os.ReadFile(path)
	if err = cmp.Or(err, json.Unmarshal(data, &result)); err != nil || (code != 0 && code != 6) {
		return result.Effects, errors.Join(err, fmt.Errorf("exit code %d:\n%s", code, output))
	}
	g.backedUp = map[string]bool{}
	parts, err := filepath.Glob(filepath.Join(backup.State{Dir: state}.OperationDir(result.Operation), "backup*.jsonl"))
	for _, part := range parts {
		content, readErr := os.ReadFile(part)
		err = errors.Join(err, readErr, backup.ReadPart(part, fmt.Sprintf("%x", sha256.Sum256(content)), func(entry backup.Entry) { g.backedUp[entry.Key] = true }))
	}
	return result.Effects, err
}
