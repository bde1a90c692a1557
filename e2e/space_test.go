//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// floodUntilFull starts a control plane whose etcd has raised NOSPACE over a flood of Events.
func floodUntilFull(t *testing.T, version rig.EtcdVersion) *rig.Cluster {
	c := rig.Start(t, rig.Options{NoControllers: true, Etcd: rig.EtcdOptions{Version: version, Flags: []string{"--quota-backend-bytes=8388608"}}})
	c.AddConfigMap("default", "settings")
	for i := 0; ; i++ {
		_, err := c.Kube.CoreV1().Events("default").Create(t.Context(), &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("flood-%d", i), Annotations: map[string]string{"padding": strings.Repeat("x", 30<<10)}},
			InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: "default", Name: "noisy"},
		}, metav1.CreateOptions{})
		if err != nil && strings.Contains(err.Error(), "database space exceeded") {
			return c
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func TestOutOfSpace(t *testing.T) {
	for _, version := range []rig.EtcdVersion{rig.Etcd34, rig.Etcd37} {
		t.Run(string(version), func(t *testing.T) {
			c := floodUntilFull(t, version)
			u := tool{c.Etcd, t}
			u.says(4, "edit cm/settings --patch '{data: {a: b}}'"+confirmed, "first delete what can go, then run free-space")
			f := u.finds("space-low", c.Key("events")+"/")
			for _, words := range []string{"delete events", "free-space"} {
				for _, fix := range f.Fixes {
					if strings.Contains(fix.Command, words) {
						u.paste(fix.Command+" --yes", 0)
					}
				}
			}
			u.says(0, "scan", "No problems")
			c.AddConfigMap("default", "written-again")
			u.says(0, "audit show last", "free-space")
		})
	}
}
