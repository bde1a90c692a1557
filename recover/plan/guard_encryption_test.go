package plan_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestUnreadCiphertextReturnsOnlyUnderAKeyThatIsStillHeld(t *testing.T) {
	const (
		other   = "secrets/kube-system/other" + locked
		secret  = "secrets/shop/s" + locked
		deleted = "secrets/shop/s deleted\n"
		rotated = "secrets/kube-system/other raw k8s:enc:aescbc:v1:key2:noise\n"
	)
	byKMS := strings.ReplaceAll(other+secret, "aescbc:v1", "kms:v2")
	for name, test := range map[string]struct{ past, since, want string }{
		"an older value has the key":       {other + secret, deleted, "create secrets/shop/s"},
		"the name was given to a new key":  {other + secret, deleted + rotated + other, "unverifiable"},
		"the name is no longer in use":     {other + secret, deleted + rotated, "unverifiable"},
		"only a younger value has the key": {secret + other, deleted, "unverifiable"},
		"a KMS provider":                   {byKMS, deleted, "unverifiable"},
		"a value that never left":          {byKMS, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			request := plan.Restore{From: clustertest.Index(t, test.past), File: "past.db", Targets: key("namespaces/shop")}
			if got := outcome(t, clustertest.Index(t, test.past+test.since), request, plan.Options{}); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}
