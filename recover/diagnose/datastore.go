package diagnose

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/distro"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// datastoreChecks are about etcd and the control plane, and not about objects.
func datastoreChecks() []Check {
	return []Check{certificateExpired, peerURLStale, databaseUnlinked, quorumLost, memberDown, membersDisagree, spaceLow, compactionStalled, controlPlaneDown}
}

// LoadForDatastore reads what [ScanDatastore] needs: a few keys, or all if it must say what takes the space.
func LoadForDatastore(ctx context.Context, store *registry.Store, health *etcdstore.Health) (*cluster.Index, error) {
	index, err := cluster.LoadControlPlane(ctx, store)
	if err != nil {
		return nil, err
	}
	p := newPass(index, Options{Health: health})
	if slices.Contains(index.Status.Alarms, etcdstore.AlarmNoSpace) || p.fullest().nearQuota() || p.mayBeStalled() {
		return cluster.Load(ctx, store)
	}
	return index, nil
}

// ScanDatastore runs only the checks of etcd and the control plane. If etcd does not answer, the index is an empty one.
func ScanDatastore(index *cluster.Index, options Options) Report {
	p := newPass(index, options)
	// The index may hold only a few resources. One of them then has most of the keys, and would be noted as a flood.
	findings := slices.DeleteFunc(causesFirst(p.run(datastoreChecks())), func(f Finding) bool { return f.Check == spaceLow.Name && f.Severity == Note })
	p.completeFixes(findings)
	report := Report{Findings: findings, Caveats: append([]string{}, p.memberCaveats()...)}
	if len(p.Heartbeats()) == 0 && !p.Status.Sandbox && p.silence() == nil {
		report.Caveats = append(report.Caveats, "The control plane has no readable Lease, so nothing tells whether it runs.")
	}
	return report
}

func (p *pass) distribution() distro.Name {
	if p.Health == nil {
		return distro.Of("", p.BundleService())
	}
	return distro.Of(p.Health.Config.Local.Distribution, p.BundleService())
}

// blameStoppedComponents adds a stopped component to the BlockedBy of each finding that waits for it.
func blameStoppedComponents(findings []Finding) []Finding {
	for _, cause := range findings {
		if cause.holdsUp == nil {
			continue
		}
		for i, f := range findings {
			if f.Key != cause.Key && cause.holdsUp(f) {
				findings[i].BlockedBy = append(findings[i].BlockedBy, cause.Key)
				if cause.onlyRemedy {
					findings[i].Fixes = slices.DeleteFunc(f.Fixes, func(fix Fix) bool { return fix.Role == Remedy })
				}
			}
		}
	}
	return findings
}
