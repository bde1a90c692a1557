//go:build e2e

package e2e

import (
	"bytes"
	"maps"
	"regexp"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// remadeKeys match what controllers may retire or fill in as soon as it is back.
var remadeKeys = regexp.MustCompile(`/(pods|replicasets|controllerrevisions|events|leases|endpoints|endpointslices)/|/kube-root-ca\.crt$|-token-`)

func (u tool) get(key string, options ...clientv3.OpOption) *clientv3.GetResponse {
	u.t.Helper()
	reply, err := u.Client.Get(u.t.Context(), key, options...)
	check(u.t, err)
	return reply
}

// wantOutcome holds a run that exited with 0 to what etcd has, with none of the product's code: what it deleted is gone, and what
// it brought back is there with the data that it came with. start is etcd's revision before the run.
func (u tool) wantOutcome(args string, r result, start int64) {
	u.t.Helper()
	if r.Status != "done" || len(r.Unmet) > 0 {
		u.t.Fatalf("etcdrescue %s exited with 0, and is %s with %+v unmet", args, r.Status, r.Unmet)
	}
	// An undo also puts back deletions that were under way.
	mayGoAgain := strings.HasPrefix(args, "undo")
	for _, change := range r.Changes {
		now := u.get(change.Key).Kvs
		switch {
		case change.Action == "delete":
			if len(now) > 0 && now[0].CreateRevision <= start {
				u.t.Fatalf("etcdrescue %s is done, and %s was never deleted", args, change.Key)
			}
		case change.Action != "create" || remadeKeys.MatchString(change.Key):
		case len(now) == 0:
			if !mayGoAgain {
				u.t.Fatalf("etcdrescue %s is done, and %s is gone again", args, change.Key)
			}
		case now[0].ModRevision != now[0].CreateRevision:
			first := u.get(change.Key, clientv3.WithRev(now[0].CreateRevision)).Kvs[0]
			if !maps.EqualFunc(dataOf(first.Value), dataOf(now[0].Value), bytes.Equal) {
				u.t.Fatalf("etcdrescue %s is done, and %s has other data than it returned with", args, change.Key)
			}
		}
	}
}

// dataOf is empty for all but a Secret or a ConfigMap that is stored in the clear.
func dataOf(stored []byte) map[string][]byte {
	data := map[string][]byte{}
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(stored, nil, nil)
	switch object := object.(type) {
	case *corev1.Secret:
		maps.Copy(data, object.Data)
	case *corev1.ConfigMap:
		maps.Copy(data, object.BinaryData)
		for name, text := range object.Data {
			data[name] = []byte(text)
		}
	}
	return data
}

// successCodes are those of a change that did all that it could. cancel-delete cannot bring back what a purge has already taken.
func successCodes(command string) []int {
	if slices.Contains(strings.Fields(command), "cancel-delete") {
		return []int{0, 6}
	}
	return []int{0}
}
