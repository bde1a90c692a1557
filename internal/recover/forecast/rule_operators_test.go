package forecast_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
)

func TestAnOperatorsFinalizer(t *testing.T) {
	const database = db + " {apiVersion: example.com/v1, kind: DB, metadata: {finalizers: [%s]}}\n"
	managed := fmt.Sprintf(database, "example.com/drop")
	for name, test := range map[string]struct {
		cluster, change   string
		destroys, mayLack bool
	}{
		"its object is deleted":    {cluster: managed, change: "delete " + db, destroys: true},
		"its namespace is deleted": {cluster: managed, change: "delete namespaces/shop", destroys: true},
		"its CRD is deleted":       {cluster: managed, change: "delete " + crd, destroys: true},
		"it is skipped":            {cluster: managed, change: "sweep " + db},
		"it is Kubernetes' own":    {cluster: bound("Retain", ""), change: "delete " + claim},
		"its object returns":       {change: "write " + managed, mayLack: true},
		"its object is updated":    {cluster: managed, change: "write " + managed},
		"an object without one":    {change: "write " + fmt.Sprintf(database, "")},
	} {
		t.Run(name, func(t *testing.T) {
			index := clustertest.Index(t, anyPod+defined+test.cluster)
			effects := forecast.New(index).Run(change(t, index, test.change)).Effects()
			destroys := slices.ContainsFunc(effects, func(e forecast.Effect) bool {
				return e.Irreversible && strings.Contains(e.Text, "may destroy what it manages")
			})
			mayLack := slices.ContainsFunc(effects, func(e forecast.Effect) bool { return strings.Contains(e.Text, "made anew, empty") })
			if destroys != test.destroys || mayLack != test.mayLack {
				t.Errorf("got %v", effects)
			}
		})
	}
}
