package diagnose

import (
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var valueLocked = Check{
	Name:    "value-locked",
	Subject: "the key",
	When:    "It is encrypted, and the given configuration cannot open it. If that configuration is the API server's own, the API server cannot become ready.",
	Lookalike: "There is only a note for each resource, on the prefix of its keys, if no configuration is given, if none has a rule for the resource, " +
		"or if the provider is KMS, whose plugin may merely be out of reach.",
	NotesAllowDelete: true,
	run:              (*pass).checkLocked,
}

func (p *pass) checkLocked() (findings []Finding) {
	for _, resource := range p.Resources() {
		findings = append(findings, p.checkLostKeys(resource)...)
		untried := func(o *cluster.Object) bool {
			return o.Resource == resource && o.Is(cluster.Locked) && !outage.KeyIsLost(o)
		}
		opaque := cluster.Where(p.All(resource), untried)
		if len(opaque) == 0 {
			continue
		}
		note := Finding{
			Severity: Note, Key: registry.Dir(opaque[0].Key, opaque[0].Ref), covers: untried,
			// No key was tried, so none of them is known to be at fault.
			about:    noObject,
			Summary:  fmt.Sprintf("Encrypted, so opaque to every check: %s. Give --encryption-config to read them.", cluster.Tally(opaque)),
			Evidence: []string{fmt.Sprintf("%s is %v", p.Name(opaque[0].Key), opaque[0].Fault.Err)},
			Fixes:    []Fix{p.findConfigurationFix(resource)},
		}
		switch cause := opaque[0].Lock().Cause; {
		case errors.Is(cause, registry.ErrNoRule):
			// The right file probably opens them, so this note must not let them be deleted.
			note.covers = nil
			note.Summary = fmt.Sprintf("Encrypted, and no given configuration has a rule for them, so opaque to every check: %s. "+
				"Also give the file of the API server that stores them. If that one lacks the rule too, put it back: lists fail without it.", cluster.Tally(opaque))
		case cause != nil:
			note.Summary = fmt.Sprintf("Encrypted under KMS, and the plugin did not open them, so opaque to every check: %s.", cluster.Tally(opaque))
		}
		findings = append(findings, note)
	}
	return findings
}

func (p *pass) findConfigurationFix(resource registry.Resource) Fix {
	const action = "find the encryption configuration"
	if p.Catalog.Builtin(resource) && !resource.OfKubernetes() {
		return harmlessFix(ViaAPI, action, "OpenShift's own API servers each keep theirs in one of these Secrets. Give it as another --encryption-config.",
			"kubectl get secrets -A --field-selector metadata.name=encryption-config")
	}
	return harmlessFix(ViaNode, action,
		"On a control-plane node, shows the file to give as --encryption-config. Under KMS the plugin must be running too.",
		"ps -C kube-apiserver -o args= | grep -o -e '--encryption-provider-config=[^ ]*'")
}

const lostKeyRisk = "Its content is lost unless the key is found: the backup holds it encrypted."

func (p *pass) checkLostKeys(resource registry.Resource) []Finding {
	lost := cluster.Where(p.All(resource), outage.KeyIsLost)
	if len(lost) == 0 {
		return nil
	}
	// The bulk fix holds a list of all the objects, so their findings share one.
	removeAll := p.removeAllFix("Removes every such object of this resource. "+lostKeyRisk, "their encryption key is lost",
		resource, outage.KeyIsLost, "-A", "--finding", "value-locked", "--accept", "unverifiable")
	return each(lost, func(o *cluster.Object) *Finding { return p.reportLostKey(o, removeAll) })
}

func (p *pass) reportLostKey(o *cluster.Object, removeAll Fix) *Finding {
	locked := o.Lock()
	return &Finding{
		Summary:  fmt.Sprintf("It is encrypted with the %s key %q, and the encryption configuration cannot open it.", locked.Provider, locked.KeyName),
		Evidence: []string{locked.Error()},
		Fixes: append([]Fix{
			harmlessFix(ViaNode, "look for the key", "Looks for an older configuration: try every control-plane node and its backups. Adding the key back loses nothing.",
				shell.Join("grep", "-rlF", "-e", locked.KeyName, "/etc/kubernetes")),
			p.removeFix("Removes this object. "+lostKeyRisk, "its encryption key is lost", o.Key, "--accept", "unverifiable"),
			removeAll,
		}, p.unsafeDeleteFixes(o)...),
	}
}
