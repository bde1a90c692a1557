package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/amount"
)

var compactionStalled = Check{
	Name:    "compaction-stalled",
	Subject: "`etcd`",
	When: "kine keeps over 100,000 revisions of history; or over 10,000, in a database of over 256 MiB that is ten times the size of its keys. " +
		"It should keep about ten minutes' worth. See [kine](sources.md#space).",
	Lookalike: "A database that is large because its keys are, or because SQLite has not given free pages back.",
	run:       (*pass).checkCompaction,
}

const (
	longHistory  = 100_000
	heavyHistory = 10_000
	largeKine    = 256 << 20
)

// mayBeStalled goes by the status alone, so that it can be asked before the keys are loaded.
func (p *pass) mayBeStalled() bool {
	return p.Status.Kine && p.Store.Revision()-p.Status.Compacted > heavyHistory
}

func (p *pass) checkCompaction() []Finding {
	if !p.mayBeStalled() {
		return nil
	}
	history, current := p.Store.Revision()-p.Status.Compacted, int64(0)
	for _, o := range p.Objects() {
		current += int64(o.Size)
	}
	if used := p.Status.SizeInUse; history <= longHistory && (used <= largeKine || used <= 10*current) {
		return nil
	}
	compact := p.tool("have kine compact", "Drops the history that undelete reads, and has no undo. It deletes no object. If kine refuses, it says which settings to change.",
		"kine is not compacting", "free-space")
	// Reading the log first gains nothing: each hour of delay makes the batches slower, and free-space names the cause if it fails.
	compact.urgent = true
	return []Finding{{
		Key:     DatastoreKey,
		Summary: fmt.Sprintf("kine is not compacting: it keeps %d revisions of history, so its database grows and every list slows down.", history),
		Evidence: []string{
			fmt.Sprintf("its history begins at revision %d, and the newest is %d", p.Status.Compacted, p.Store.Revision()),
			fmt.Sprintf("the database takes %s, and the keys as they are now %s", amount.Size(p.Status.Size), amount.Size(current)),
		},
		Fixes: []Fix{compact, p.serviceLog("kine", "a server node")},
	}}
}
