package burst_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/recover/burst"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
)

// lines repeats a write, with each number below n in place of its #.
func lines(n int, write string) string {
	var text strings.Builder
	for i := range n {
		text.WriteString(strings.ReplaceAll(write, "#", fmt.Sprint(i)) + "\n")
	}
	return text.String()
}

func TestFind(t *testing.T) {
	const owned = "{metadata: {ownerReferences: [{apiVersion: v1, kind: Node, name: alive, uid: alive}]}}"
	const lease = "leases/kube-system/kube-controller-manager"
	at := func(clock string) string {
		return lease + ` {spec: {renewTime: "2030-01-01T` + clock + `:00.000000Z"}}` + "\n"
	}
	secrets, gone := lines(12, "secrets/shop/s# {}"), lines(12, "secrets/shop/s# deleted")
	churn := lines(1100, "leases/shop/busy raw {}")
	for name, test := range map[string]struct {
		history string
		count   int
		since   string
	}{
		"many":                       {secrets + at("11:58") + gone, 12, "11:58"},
		"behind much churn":          {secrets + at("11:40") + at("11:55") + gone + churn, 12, "11:40"},
		"those of an hour ago":       {secrets + gone + at("11:01") + at("11:50"), 0, ""},
		"the same behind much churn": {secrets + gone + at("11:01") + at("11:50") + churn, 0, ""},
		"a few":                      {secrets + lines(burst.Least-1, "secrets/shop/s# deleted"), 0, ""},
		"they came back":             {secrets + gone + secrets, 0, ""},
		"pods and Events":            {lines(12, "pods/shop/p# {}\npods/shop/p# deleted\nevents/shop/e# {}\nevents/shop/e# deleted"), 0, ""},
		"what has an owner":          {lines(250, "secrets/shop/s# "+owned+"\nsecrets/shop/s# deleted"), 0, ""},
		"a small namespace":          {"secrets/shop/s {}\n" + at("11:59") + "secrets/shop/s deleted\nnamespaces/shop deleted\n", 2, "11:59"},
		"an empty one":               {"serviceaccounts/shop/default {}\nserviceaccounts/shop/default deleted\nnamespaces/shop deleted\n", 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			found, err := burst.Find(t.Context(), clustertest.Index(t, at("11:00")+test.history+at("12:00")))
			switch {
			case err != nil:
				t.Fatal(err)
			case found == nil && test.count == 0:
			case found == nil || len(found.Gone) != test.count || found.Since.Format(time.TimeOnly) != test.since+":00":
				t.Errorf("got %+v, want %d since %s", found, test.count, test.since)
			}
		})
	}
}
