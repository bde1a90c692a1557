package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/internal/outage"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

var valueLocked = Check{
	Name:    "value-locked",
	Subject: "the key",
	When:    "It is encrypted, and the given configuration cannot open it. If that is the API server's own, the API server cannot become ready.",
	Lookalike: "With no configuration, or under KMS, where the plugin may merely be out of reach, " +
		"there is one note per resource, on the prefix of its keys.",
	NotesAllowDelete: true,
	run:              (*pass).checkLocked,
}

func (p *pass) checkLocked() (findings []Finding) {
	for _, resource := range p.Resources() {
		findings = append(findings, each(cluster.Where(p.All(resource), outage.KeyIsLost), p.reportLostKey)...)
		untried := func(o *cluster.Object) bool {
			return o.Resource == resource && o.Is(cluster.Locked) && !outage.KeyIsLost(o)
		}
		if opaque := cluster.Where(p.All(resource), untried); len(opaque) > 0 {
			findings = append(findings, Finding{
				Severity: Note, Key: registry.Dir(opaque[0].Key, opaque[0].Ref), covers: untried,
				Summary:  fmt.Sprintf("Encrypted, so opaque to every check: %s. Give --encryption-config to read them.", cluster.Tally(opaque)),
				Evidence: []string{fmt.Sprintf("%s is %v", p.Name(opaque[0].Key), opaque[0].Fault.Err)},
				Fixes: []Fix{look(ViaNode, "find the encryption configuration",
					"On a control-plane node, shows the file to give as --encryption-config. Under KMS the plugin must be running too.",
					"ps -C kube-apiserver -o args= | grep -o -e '--encryption-provider-config=[^ ]*'")},
			})
			if opaque[0].Lock().Cause != nil {
				findings[len(findings)-1].Summary = fmt.Sprintf("Encrypted under KMS, and the plugin did not open them, so opaque to every check: %s.", cluster.Tally(opaque))
			}
		}
	}
	return findings
}

func (p *pass) reportLostKey(o *cluster.Object) *Finding {
	locked := o.Lock()
	const risk = "Its content is lost unless the key is found: the backup holds it encrypted."
	return &Finding{
		Summary:  fmt.Sprintf("It is encrypted with the %s key %q, and the encryption configuration cannot open it.", locked.Provider, locked.KeyName),
		Evidence: []string{locked.Error()},
		Fixes: []Fix{
			look(ViaNode, "look for the key", "Looks for an older configuration: try every control-plane node and its backups. Adding the key back loses nothing.",
				shell.Join("grep", "-rlF", "-e", locked.KeyName, "/etc/kubernetes")),
			p.removeFix("Removes this object. "+risk, "its encryption key is lost", o.Key, "--accept", "unverifiable"),
			p.removeAllFix("Removes every such object of this resource. "+risk, "their encryption key is lost",
				o.Resource, func(other *cluster.Object) bool { return other.Is(cluster.Locked) }, "-A", "--finding", "value-locked", "--accept", "unverifiable"),
		},
	}
}
