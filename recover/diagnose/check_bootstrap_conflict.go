package diagnose

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var bootstrapConflict = Check{
	Name:      "bootstrap-conflict",
	Subject:   "the prefix `/bootstrap/`",
	When:      "k3s or RKE2 has more than one bootstrap key. Each is named after a hash of a server token, and a server refuses to start on several.",
	Lookalike: "One such key.",
	run: func(p *pass) []Finding {
		keys := p.BootstrapKeys()
		if len(keys) < 2 {
			return nil
		}
		return []Finding{{
			Key: cluster.BootstrapDir,
			Summary: fmt.Sprintf("There are %d bootstrap keys, so servers have been started with different tokens. Find the cluster's first token, and give every server that. "+
				"Each key holds certificate authorities that exist nowhere else in etcd: delete none on a guess.", len(keys)),
			Evidence: []string{"the keys are " + strings.Join(keys, " and ")},
			Fixes: []Fix{harmlessFix(ViaNode, "find which key a server's token opens", "Run it on each server. It prints the name of that server's key, and not the token.",
				`sed 's/.*://' /var/lib/rancher/*/server/token | tr -d '\n' | sha256sum | cut -c1-12`)},
		}}
	},
}
