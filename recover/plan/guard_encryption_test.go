package plan_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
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

func TestUndoWritesCiphertextOnlyUnderAKeyThatHasOutlastedTheOperation(t *testing.T) {
	const before, deleted = "secrets/shop/s" + locked + "secrets/kube-system/other" + locked, "secrets/shop/s deleted\n"
	then := clustertest.Index(t, before).Store
	secret, err := then.Get(t.Context(), clustertest.Key("secrets/shop/s"))
	if err != nil {
		t.Fatal(err)
	}
	request := plan.Undo{Cluster: "kube-system", Revision: then.Revision(), Entries: []backup.Entry{{Action: backup.Delete, Key: secret.Key, Before: secret}}}
	for since, want := range map[string]string{"": "create secrets/shop/s", "secrets/kube-system/other" + locked: "unverifiable"} {
		if got := outcome(t, clustertest.Index(t, before+deleted+since), request, plan.Options{}); got != want {
			t.Errorf("after %q: got %s, want %s", since, got, want)
		}
	}
}
