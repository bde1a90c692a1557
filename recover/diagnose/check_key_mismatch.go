package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var keyMismatch = Check{
	Name:      "key-mismatch",
	Subject:   "the key",
	When:      "The name or namespace inside the value differs from the key's, so lists show an object that a get or delete cannot find.",
	Lookalike: "Keys that are no API objects, such as `masterleases/`, whose values carry no name.",
	run:       func(p *pass) []Finding { return each(p.Objects(), p.checkKey) },
}

func (p *pass) checkKey(o *cluster.Object) *Finding {
	// For a resource that is neither built in nor custom, the layout of the keys is only a guess.
	if o.Misfiled == nil || (!o.Resource.Builtin() && !p.IsCustom(o.Resource)) {
		return nil
	}
	f := &Finding{
		Summary:  fmt.Sprintf("The key says %q, but the object inside says %q.", o.Path(), o.Misfiled.Path()),
		Evidence: []string{fmt.Sprintf("the value was written at revision %d, and has UID %s", o.ModRevision, o.UID)},
		Fixes:    []Fix{p.removeKeyFix("Removes this key alone. An object under the name inside it is not touched.", "stored under the wrong key", o)},
	}
	if original := p.Find(*o.Misfiled); original != nil {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s exists too, with UID %s", original.Key, original.UID))
	}
	return f
}

// removeKeyFix gives delete the etcd key, as the name inside the value would select another key.
func (p *pass) removeKeyFix(risk, reason string, o *cluster.Object) Fix {
	return p.tool("remove the key "+o.Key, risk, reason, "delete", o.Key).causing(forecast.Change{Sweep: true, Removed: []*cluster.Object{o}})
}
